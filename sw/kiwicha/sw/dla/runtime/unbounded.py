"""What a network would give if nothing saturated. The difference from its own results is the harm done."""

import numpy as np

from kiwicha.hw.dla.xbar.widths import NORM_BITS, RESIDUAL_FRACTION, SLOPE_FRACTIONS, TABLE_BITS, VALUE_BITS

from .. import windows
from ..loops import Step, for_one_step, with_steps_taken
from ..network import Array, Layer, Network
from ..reference import added_primitives, run_layer, totals

WIDE_BITS = 25
"""Of a value here. The sums of such values still fit 64 bits."""
_FEW_STEPS = 4
_PER_SEGMENT = 1 << VALUE_BITS - TABLE_BITS
_KNOTS = np.arange((1 << TABLE_BITS) + 1) * _PER_SEGMENT - (1 << VALUE_BITS - 1)


def _past_the_end(entries: Array, distance: Array) -> Array:
    """A guess at how far a function moves, over a `distance` past the last of these entries.

    It errs on the large side, and more so the farther it goes, since a pole may be near.
    """
    rises = np.diff(entries.astype(np.float64))
    near = rises[-max(len(rises) // 4, 1) :]
    rises = near if near.any() else rises if rises.any() else np.full(1, _PER_SEGMENT)
    straight = distance * rises[np.abs(rises).argmax()] / _PER_SEGMENT
    share = np.abs(straight) / max(abs(float(entries[-1])), 1)
    return straight * 2 ** (1 + 16 * np.minimum(share, 1))


def _after_the_clip(layer: Layer, values: Array, past_the_norm: Array) -> Array:
    """Through the bounds that the model asks for, and the table."""
    settings, low, high = layer.settings, layer.settings["low"], layer.settings["high"]
    below = np.maximum(low - values, 0) * settings["low_saturates"]
    above = np.maximum(values - high, 0) * settings["high_saturates"]
    clipped = np.clip(values, low, high)
    if layer.table is None or not settings["table"]:
        # A channel with a finer scale saturates in the norm, since the model's bound is not at its `high`.
        return np.where(past_the_norm, values, clipped - below + above)
    used = layer.table[(low - _PER_SEGMENT < _KNOTS) & (max(low, high) + _PER_SEGMENT > _KNOTS)]
    return (
        np.interp(clipped, _KNOTS, layer.table)
        + _past_the_end(used[::-1], below)
        + _past_the_end(used, above)
    )


def _estimate(layer: Layer, tensors: dict[int, Array], bits: int) -> Array:
    """The layer's results by the Xbar's steps in real numbers."""
    geometry, norm, settings = layer.geometry, layer.norm, layer.settings
    source = tensors[geometry.source]
    values = totals(layer, tensors)
    values = (np.maximum(values, 0) if settings["relu"] else values) / 2.0 ** norm["shift"]
    past_the_norm = np.abs(values) >= 1 << NORM_BITS - 1
    if settings.get("square"):
        values = values * values / 2.0**RESIDUAL_FRACTION
    elif geometry.other is not None and (settings["multiply"] or settings["add"]):
        other = tensors[geometry.other] * 2.0 ** (VALUE_BITS - bits - RESIDUAL_FRACTION)
        other = windows.operand(other, geometry)
        values = values * other if settings["multiply"] else values + other * norm["residual_scale"]
    slopes = np.where(values < 0, norm["negative"], norm["positive"])
    values = values * slopes / 2.0 ** SLOPE_FRACTIONS[settings["slope_fraction"]] + norm["offset"]
    values = _after_the_clip(layer, values, past_the_norm)
    if geometry.pool_padding:
        values = np.where(windows.inside(geometry, source.shape[1:4]), values, -np.inf)
    pooled = windows.pool(values, geometry, np.maximum if settings["maximum"] else np.add)
    return pooled / 2.0 ** settings["output_shift"]


def _guess(values: Array, flags: Array, bits: int) -> Array:
    """Nothing says what a user's primitive would have given. The more that saturate, the farther they go."""
    share = flags.mean(axis=(1, 2, 3, 4), keepdims=True)
    return values * (np.minimum(1 + 20 * share, 4) if bits == 8 else 4)


class Unbounded:
    """Runs layers as the reference does, but puts an estimate in the place of each value that saturates."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._tensors: dict[int, Array] = {}
        self.first_saturated: dict[int, str] = {}
        """For each frame in which a value saturated, the first such layer."""
        self.too_faint = set[int]()
        """Frames with a pixel that rounded to nothing and then met a saturated factor, as in a norm.

        What it held is lost, so nothing tells the harm.
        """
        self._saturated_pixels: dict[int, Array] = {}

    def write(self, tensor: int, values: Array) -> None:
        self._tensors[tensor] = values

    def read(self, tensor: int) -> Array:
        return self._tensors[tensor]

    def _results(self, layer: Layer, tensors: dict[int, Array]) -> Array:
        bits, most = self._network.activation_bits, 1 << WIDE_BITS - 1
        values, flags = run_layer(layer, tensors, bits)
        if not flags.any():
            return values
        self._saturated_pixels[layer.geometry.target] = flags.max(axis=-1)
        for frame in np.flatnonzero(flags.reshape(len(flags), -1).any(axis=1)).tolist():
            self.first_saturated.setdefault(frame, layer.name)
        wide = _guess(values, flags, bits) if added_primitives(layer) else _estimate(layer, tensors, bits)
        return np.where(flags, np.clip(np.rint(wide), -most, most), values)

    def _look_for_faint_pixels(self, layer: Layer) -> None:
        factors = layer.geometry.source, layer.geometry.other
        for loud, faint in (factors, factors[::-1]) if layer.settings["multiply"] else ():
            if loud in self._saturated_pixels and faint in self._tensors:
                saturated, lost = (
                    self._saturated_pixels[loud],
                    abs(self._tensors[faint]).max(axis=-1) <= _FEW_STEPS,
                )
                if saturated.shape == lost.shape:
                    self.too_faint.update(np.flatnonzero((saturated & lost).any(axis=(1, 2, 3))).tolist())

    def _stepper(self, layer: Layer) -> Step:
        alone = for_one_step(layer)
        return lambda *rows: self._results(alone, dict(enumerate(rows)))

    def run(self, layers: list[Layer]) -> None:
        tensors, shapes = self._tensors, [tensor.shape for tensor in self._network.tensors]
        for layer in with_steps_taken(layers, tensors, shapes, self._stepper):
            self._look_for_faint_pixels(layer)
            values, target = self._results(layer, tensors), layer.geometry.target
            if target not in tensors:
                tensors[target] = np.zeros((len(values), *shapes[target]), np.int32)
            windows.write(tensors[target], layer.geometry, values)
