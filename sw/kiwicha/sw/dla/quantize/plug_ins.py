"""Ask a user's primitive for its settings and coefficients, and check what it gives."""

from typing import Any

import numpy as np
from amaranth import Shape

from kiwicha.hw.config import InputError
from kiwicha.hw.dla.xbar.chain import key
from kiwicha.hw.dla.xbar.primitive import SWITCH

from ..lowering import FloatLayer
from ..network import Array


class UnfitError(InputError):
    """A number is too large for the primitive's field, so the nodes must go elsewhere."""


def plug_in_fields(
    layer: FloatLayer, scale: float, other_scale: Array | None
) -> tuple[dict[str, int], dict[str, Array]]:
    """What the layer's primitive adds to its settings, and to its coefficients."""
    assert layer.plug_in
    kind = layer.plug_in.kind
    given = kind().quantize(layer.plug_in.attributes | layer.plug_in.constants, scale, other_scale)
    where = f"`quantize` of the primitive {kind.name!r}, for layer {layer.name!r},"
    if odd := given.keys() ^ {*kind.settings, *kind.coefficients}:
        raise InputError(f"{where} must give just its settings and coefficients; check {min(odd)!r}")

    def integers(name: str, shape: Any, size: tuple[int, ...]) -> Array:
        shape, values = Shape.cast(shape), np.rint(np.asarray(given[name], np.float64))
        if values.shape not in (size, ()):
            raise InputError(f"{where} gives {name!r} the shape {values.shape}, not {size}")
        least = -(1 << shape.width - 1) if shape.signed else 0
        if (outside := values[~((least <= values) & (values < least + (1 << shape.width)))]).size:
            raise UnfitError(
                f"the primitive {kind.name!r} needs {name}={outside[0]:g}, which does not fit {shape}"
            )
        return np.broadcast_to(values, size).astype(np.int64)

    settings = {key(kind, name): int(integers(name, shape, ())) for name, shape in kind.settings.items()}
    outputs = (len(layer.weights),)
    coefficients = {
        key(kind, name): integers(name, shape, outputs) for name, shape in kind.coefficients.items()
    }
    return {key(kind, SWITCH): 1} | settings, coefficients
