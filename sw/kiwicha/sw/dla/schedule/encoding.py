"""Pack instructions and coefficients into memory words, by the layouts that the hardware uses."""

from collections.abc import Callable
from typing import Any

import numpy as np
from amaranth import Shape
from amaranth.lib import data

from kiwicha.hw.config import InputError
from kiwicha.hw.dla import DlaConfig
from kiwicha.hw.dla.xbar import coefficient_bits, coefficient_layout, settings_layout
from kiwicha.hw.dla.xbar.widths import TABLE_BITS, VALUE_BITS

from ..network import Array, Layer
from ..reference import layer_primitives, pools_early


def packer(layout: Any) -> Callable[[Any], int]:
    """A function from nested dicts and lists to the layout's bits. It refuses a value that does not fit."""
    if isinstance(layout, data.Layout):
        fields = [(key, field.offset, packer(field.shape)) for key, field in layout]

        def pack_fields(values: Any) -> int:
            bits = 0
            for key, offset, pack in fields:
                # Most fields are 0, which every shape holds.
                if not isinstance(value := values[key], int) or value:
                    bits |= pack(value) << offset
            return bits

        return pack_fields
    shape = Shape.cast(layout)
    least, mask = -(1 << shape.width >> 1) if shape.signed else 0, (1 << shape.width) - 1

    def pack_number(value: int) -> int:
        if not least <= value <= least + mask:
            raise OverflowError(f"{value} does not fit an instruction's field of shape {shape}")
        return int(value) & mask

    return pack_number


def layer_settings(layer: Layer, config: DlaConfig) -> dict[str, int]:
    """The fields of `settings_layout`. Refuses a layer that needs a primitive which the core lacks."""
    if missing := [kind for kind in layer_primitives(layer) if kind not in config.plug_ins]:
        raise InputError(
            f"layer {layer.name!r} needs the primitive {missing[0].name!r}, and the core has only "
            f"primitives={config.primitives}; choose a core that has it"
        )
    settings = layer.settings | {"ordered": int(pools_early(layer))}
    return {name: settings.get(name, 0) for name in settings_layout(config.primitives).members}


def coefficient_words(layer: Layer, outputs: Array, config: DlaConfig, bias_offset: Array | int = 0) -> bytes:
    """The entries of these outputs, with `bias_offset` added to their biases.

    An output of -1 gets zeros, but for an offset within the layer's bounds, so that it never saturates.
    """
    idle = {"offset": min(max(layer.settings["low"], 0), layer.settings["high"])}
    bits = np.zeros((len(outputs), coefficient_bits(config.primitives)), np.uint8)
    for name, field in coefficient_layout(config.primitives):
        if name not in layer.norm:
            continue
        values = np.where(outputs >= 0, layer.norm[name][outputs], idle.get(name, 0)).astype("<i8")
        values += bias_offset if name == "bias" else 0
        unpacked = np.unpackbits(values.view(np.uint8).reshape(-1, 8), axis=1, bitorder="little")
        bits[:, field.offset : field.offset + field.width] = unpacked[:, : field.width]
    return np.packbits(bits, axis=1, bitorder="little").tobytes()


def table_words(ends: Array, config: DlaConfig) -> bytes:
    """One word a segment: its start, then its rise."""
    words = np.zeros((len(ends) - 1, config.lanes), "<i2")
    words[:, 0], words[:, 1] = ends[:-1], np.diff(ends.astype(np.int64))
    return words.tobytes()


def table_segments(layer: Layer) -> range:
    """Those between the bounds to which the layer clips the table's inputs."""
    low, high = sorted(layer.settings[name] + (1 << VALUE_BITS - 1) for name in ("low", "high"))
    return range(low >> VALUE_BITS - TABLE_BITS, (high >> VALUE_BITS - TABLE_BITS) + 1)
