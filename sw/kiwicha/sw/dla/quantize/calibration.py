"""The ranges inside each layer: seen on calibration frames, or bounded by a model's own scales."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from kiwicha.hw.config import InputError

from ...quantize import Moments
from .. import windows
from ..lowering import FloatLayer, Lowered
from ..network import Array, Feed, Fetch

STAGES = ("sum", "combined", "sloped", "unpooled")
SAMPLED_WINDOWS = 4096
_MOST_SAMPLED_WEIGHTS = 1 << 24


@dataclass
class Range:
    low: float = np.inf
    high: float = -np.inf

    def see(self, values: Array) -> Array:
        # numpy's minimum keeps a NaN, so that it is reported.
        self.low, self.high = (
            float(np.minimum(self.low, values.min())),
            float(np.maximum(self.high, values.max())),
        )
        return values

    @property
    def peak(self) -> float:
        return abs(float(np.maximum(-self.low, self.high)))


@dataclass
class Ranges:
    """Keys are a tensor's number, or a layer with one of the `STAGES`."""

    of: defaultdict[object, Range]
    measured: bool
    moments: dict[FloatLayer, Moments] = field(default_factory=dict)


class FloatEngine:
    """Runs float layers in binary32. Notes their ranges, and the moments of `samples` windows of each."""

    def __init__(self, lowered: Lowered, ranges: Ranges, samples: int = 0) -> None:
        self._shapes, self._ranges, self._moments, self._samples = (
            lowered.tensors,
            ranges.of,
            ranges.moments,
            samples,
        )
        self.tensors: dict[int, Array] = {}

    def write(self, tensor: int, values: Array) -> None:
        self.tensors[tensor] = self._ranges[tensor].see(values.astype(np.float32))

    def read(self, tensor: int) -> Array:
        return self.tensors[tensor]

    def run(self, layers: list[FloatLayer]) -> None:
        for layer in layers:
            with np.errstate(all="ignore"):
                values, target = self._layer(layer), layer.geometry.target
            if target not in self.tensors:
                self.tensors[target] = np.zeros((len(values), *self._shapes[target]), np.float32)
            windows.region(self.tensors[target], layer.geometry, values.shape[-1])[...] = self._ranges[
                target
            ].see(values)

    def _sample(self, layer: FloatLayer, source: Array, sums: Array) -> None:
        """Windows with large sums are drawn more often and count less, so that sparse data is seen too."""
        energy = np.einsum("...c,...c->...", sums, sums, dtype=np.float64).ravel()
        if not np.isfinite(total := energy.sum()):
            return
        moments = self._moments.setdefault(layer, Moments(layer.weights))
        if len(energy) <= self._samples:
            chosen, weights = np.arange(len(energy)), np.ones(len(energy))
        else:
            chance = 1 / len(energy) + energy / (total or 1)
            chance /= chance.sum()
            chosen = np.random.default_rng(moments.samples).choice(len(energy), self._samples, p=chance)
            weights = 1 / (chance[chosen] * self._samples)
        places = np.unravel_index(chosen, sums.shape[:4])
        moments.add(windows.patches(source, layer.geometry, layer.weights.shape[2:], places), weights)

    def _layer(self, layer: FloatLayer) -> Array:
        geometry, source = layer.geometry, self.tensors[layer.geometry.source]
        values = windows.convolve(source, layer.weights, geometry)
        if self._samples and layer.macs and layer.weights.size <= _MOST_SAMPLED_WEIGHTS:
            self._sample(layer, source, values)
        values += layer.bias.astype(np.float32)
        other = None if geometry.other is None else self.tensors[geometry.other]
        values = _xbar(layer, values, other, self._ranges)
        if geometry.pool_padding:
            values = np.where(windows.inside(geometry, source.shape[1:4]), values, np.float32(-np.inf))
        values = windows.pool(values, geometry, np.maximum if layer.pool == "max" else np.add)
        values = values / np.float32(layer.divisor) if layer.divisor != 1 else values
        return (
            np.rint(values / np.float32(layer.grid.scale)) * np.float32(layer.grid.scale)
            if layer.grid
            else values
        )


def _xbar(layer: FloatLayer, values: Array, other: Array | None, ranges: defaultdict[object, Range]) -> Array:
    gain, positive, negative, offset = (
        array.astype(np.float32) for array in (layer.other_gain, layer.positive, layer.negative, layer.offset)
    )
    values = ranges[layer, "sum"].see(np.maximum(values, 0) if layer.relu else values)
    if other is not None:
        values = values * other if layer.combine == "multiply" else values + gain * other
    ranges[layer, "combined"].see(values)
    values = np.clip(values * np.where(values < 0, negative, positive) + offset, layer.low, layer.high)
    ranges[layer, "sloped"].see(values)
    return ranges[layer, "unpooled"].see(layer.function(values) if layer.function else values)


def unlike_joins(lowered: Lowered, ranges: Ranges) -> set[str]:
    """Concatenations whose pieces differ too much in size to share a scale, as boxes and scores do."""
    peaks = defaultdict[int, list[float]](list)
    for step in lowered.steps:
        if isinstance(step, FloatLayer) and step.geometry.target in lowered.joins and ranges.measured:
            peaks[step.geometry.target] += filter(None, [ranges.of[step, "unpooled"].peak])
    # The host sees each piece for itself, while a next layer sums them.
    fetched = {step.view.source for step in lowered.steps if isinstance(step, Fetch)}
    return {
        lowered.joins[tensor]
        for tensor, pieces in peaks.items()
        if pieces and max(pieces) > min(pieces) * (32 if tensor in fetched else 512)
    }


def transfer_ranges(ranges: Ranges, measured: Lowered, wanted: Lowered) -> Ranges:
    """The ranges of a model, for the same model with other dynamic dimensions."""
    if wanted is measured:
        return ranges
    ours, theirs = (
        [step for step in each.steps if isinstance(step, FloatLayer | Feed)] for each in (wanted, measured)
    )
    if [getattr(step, "ops", None) for step in ours] != [getattr(step, "ops", None) for step in theirs]:
        raise InputError(
            "the model lowers differently for the calibration's shape; "
            "calibrate on frames of the input's shape"
        )
    moved, moments = defaultdict[object, Range](Range), {}
    for mine, other in zip(ours, theirs, strict=True):
        to, out_of = ((step if isinstance(step, Feed) else step.geometry).target for step in (mine, other))
        moved[to] = ranges.of[out_of]
        if isinstance(mine, FloatLayer):
            moved |= {(mine, stage): ranges.of[other, stage] for stage in STAGES}
            if (
                isinstance(other, FloatLayer)
                and other in ranges.moments
                and other.weights.shape == mine.weights.shape
            ):
                moments[mine] = ranges.moments[other]
    return Ranges(moved, True, moments)


def bound_ranges(lowered: Lowered) -> Ranges | None:
    """The worst cases, if the model's own scales keep them tight enough to need no calibration."""
    ranges, loose = defaultdict[object, Range](Range), set()
    for step in lowered.steps:
        if isinstance(step, Feed):
            constant = lowered.constants.get(str(step.view.source))
            if constant is None and step.view.grid is None:
                return None
            ranges[step.target].see(np.array(step.view.grid.bounds if step.view.grid else constant))
        elif isinstance(step, FloatLayer):
            geometry, weights = step.geometry, step.weights.reshape(len(step.weights), -1)
            if step.macs and geometry.source in loose:
                return None
            # Padding adds zeros, and each channel's own sums lie between its two extremes.
            low, high = min(ranges[geometry.source].low, 0), max(ranges[geometry.source].high, 0)
            up, down = np.maximum(weights, 0).sum(axis=1), np.minimum(weights, 0).sum(axis=1)
            sums = np.linspace(up * low + down * high, up * high + down * low, 257) + step.bias
            other = None if geometry.other is None else ranges[geometry.other]
            ends = None if other is None else np.array([other.low, other.high]).reshape(2, 1, 1)
            with np.errstate(all="ignore"):
                values = _xbar(step, sums, ends, ranges)
            gain = windows.pool_size(geometry) / step.divisor if step.pool == "average" else 1
            ranges[geometry.target].see(np.array(step.grid.bounds) if step.grid else values * max(gain, 1))
            if not step.grid and (step.macs or geometry.source in loose):
                loose.add(geometry.target)
    return Ranges(ranges, measured=False) if all(np.isfinite(each.peak) for each in ranges.values()) else None
