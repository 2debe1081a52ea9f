"""Choose what each channel's integers stand for: `real = integer * scale + zero`.

All channels of a tensor start with one scale, at which its largest fits with headroom. A channel gets a
finer one, by a power of two, only as far as its readers need that, because a few frames say less about
one channel's range than about a whole tensor's. It gets a zero of its own only if it then no longer fits.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from kiwicha.hw.dla.xbar.widths import NORM_BITS

from ...net.quantize import largest
from ...net.quantize.ranges import Range, allow_for_chance
from .. import windows
from ..lowering import FloatLayer, Lowered
from ..network import Array, Feed, Fetch, Geometry, Grid, Tensor
from .ranges import Ranges

HEADROOM = {8: 1, 16: 3}
"""For each width of activations, how many times the calibrated peak still fits."""
_OWN_HEADROOM = {8: 1, 16: 6}
"""The same for a channel with a finer scale than its tensor's."""
_STEPS = {8: 32, 16: 1024}
"""That the varying part of a channel should span."""
_FAR_HEADROOM = {8: 1.5, 16: 32}
"""How many times its varying part fits around a channel's own zero."""
_FINEST = 2.0**-80


@dataclass(frozen=True)
class Coding:
    scale: Array
    zero: Array


@dataclass(frozen=True)
class _Demand:
    """What a tensor holds, and what its readers ask of each channel."""

    extent: Range
    """That the integers must cover."""
    size: Array
    """The change in a channel that matters to its readers."""
    ceiling: Array
    """The coarsest scale at which a channel's weights leave its neighbours' their precision."""
    may_offset: bool


class Codings:
    """Chooses the codings in the order that tensors are written."""

    def __init__(self, lowered: Lowered, ranges: Ranges, bits: int) -> None:
        self._shapes, self._ranges, self._bits, self._most = lowered.tensors, ranges, bits, largest(bits)
        self.headroom = HEADROOM[bits] if ranges.measured else 1
        self._chosen = [Coding(*np.zeros((2, shape[-1]))) for shape in lowered.tensors]
        self._demands: dict[int, _Demand] = {}
        self._grids: dict[int, Grid] = {}
        self._fetched = {step.view.source for step in lowered.steps if isinstance(step, Fetch)}
        self._writers, self._readers = (defaultdict[int | None, list[FloatLayer]](list) for _ in range(2))
        for layer in lowered.layers:
            self._writers[layer.geometry.target].append(layer)
            for tensor in set(layer.geometry.reads):
                self._readers[tensor].append(layer)
        self.thinned: list[str] = []
        """Layers and inputs whose values are on a model's own grid, and of which the core loses levels."""

    def __getitem__(self, tensor: int) -> Coding:
        return self._chosen[tensor]

    def tensors(self) -> tuple[Tensor, ...]:
        tensors = []
        for number, (shape, coding) in enumerate(zip(self._shapes, self._chosen, strict=True)):
            calibrated = self._ranges.measured and number in self._demands and number not in self._grids
            peak = float(self._demands[number].extent.peak.max()) if calibrated else 0.0
            scales = coding.scale if (coding.scale != coding.scale[0]).any() else None
            zeros = coding.zero if coding.zero.any() else None
            tensors.append(Tensor(shape, float(coding.scale.max()) or 1.0, peak, scales, zeros))
        return tuple(tensors)

    def for_feed(self, feed: Feed) -> None:
        demand, every = self.demand(feed.target), np.arange(self._shapes[feed.target][-1])
        if grid := feed.view.grid:
            coding = self._on_grid(feed.target, grid, 0.0, str(feed.view.source))
        else:
            coding = self._free(demand, every, demand.size, np.zeros(len(every)), demand.may_offset)
        self._chosen[feed.target].scale[:], self._chosen[feed.target].zero[:] = coding.scale, coding.zero

    def for_layer(self, layer: FloatLayer, least: Array) -> Coding:
        """The coding of each of the layer's outputs. Scales below `least` would resolve nothing more."""
        channels, chosen = self.channels(layer), self._chosen[layer.geometry.target]
        if not chosen.scale[channels].all():
            own, floor = np.unique(channels), np.zeros(len(chosen.scale))
            np.maximum.at(floor, channels, least)
            coding = self._choose(layer, own, floor[own])
            chosen.scale[own], chosen.zero[own] = coding.scale, coding.zero
            self._note_thinned_copy(layer)
        return Coding(chosen.scale[channels], chosen.zero[channels])

    def replace(self, layer: FloatLayer, coding: Coding) -> None:
        """For a layer whose table turned out to give its outputs other codings."""
        channels, chosen = self.channels(layer), self._chosen[layer.geometry.target]
        chosen.scale[channels], chosen.zero[channels] = coding.scale, coding.zero

    def channels(self, layer: FloatLayer) -> Array:
        """The target's channel for each of the layer's outputs."""
        return layer.target_channels(self._shapes[layer.geometry.target][-1])

    def has_one_scale(self, tensor: int) -> bool:
        """Whether all its channels must be coded alike, since a reader takes one for another."""
        return any(layer.one_scale for layer in self._writers[tensor]) or any(
            _mixes_channels(layer.geometry, tensor) for layer in self._readers[tensor]
        )

    def steps(self, seen: Range) -> float:
        """That a channel's varying part should span: fewer if a few values are all that was seen of it."""
        return min(_STEPS[self._bits], 16 * seen.count**2)

    def _choose(self, layer: FloatLayer, own: Array, least: Array) -> Coding:
        target = layer.geometry.target
        demand = self.demand(target)
        if layer.grid and len(self._writers[target]) == 1:
            # What a pool sums must fit 16 bits, and what a table holds 15.
            room = self.headroom / layer.divisor if layer.pool == "average" else 2 * bool(layer.function)
            unpooled = self._ranges.of[layer, "unpooled"].peak.max()
            return self._on_grid(target, layer.grid, unpooled * room / largest(16), layer.name)
        if layer.room:
            peak = np.zeros(len(own))
            np.maximum.at(peak, layer.room.groups, demand.extent.peak[own])
            peak = np.where(peak > 0, peak, peak.max() or 1.0)[layer.room.groups]
            headroom = layer.room.headroom if self._bits > 8 else 1
            least = least * (layer.function is None or bool(layer.power))
            least = least.max() if self.has_one_scale(target) else least
            return Coding(np.maximum(peak * headroom / self._most, least), np.zeros(len(own)))
        if layer.plug_in:
            # Its input has the same coding, and its settings are for all channels alike.
            peak = (demand.extent.peak[own].max() or 1.0) * self.headroom
            return Coding(
                np.full(len(own), self._nice(max(peak / self._most, least.max()))), np.zeros(len(own))
            )
        if layer.function:
            return self._shared(demand, own)
        size = np.maximum(demand.size[own], self._least_size(layer, own))
        if not layer.clips:
            return self._free(demand, own, size, least, demand.may_offset, firing=self._firing(layer))
        # A clip's bounds are the same integers in every channel, so only that at zero suits any scale.
        peak = demand.extent.peak[own].max() * self.headroom
        top = self._nice(max(min(peak or 1.0, max(-layer.low, layer.high) or 1.0) / self._most, least.max()))
        plain = layer.high == np.inf or not (layer.combine or layer.offset.any() or layer.high <= 0)
        if plain and layer.low in (0, -np.inf) and layer.pool != "average":
            if layer.high < np.inf:
                # A finer channel must saturate in the norm before the clip can cut it short.
                least = 4.1 * least * largest(NORM_BITS) / min(layer.high / top, self._most)
            return self._free(demand, own, size, least, may_offset=False, top=top, firing=self._firing(layer))
        return Coding(np.full(len(own), top), np.zeros(len(own)))

    def _firing(self, layer: FloatLayer) -> Array | float:
        """What each channel might reach, by the spread of its sums, though it rarely passed its ReLU."""
        sums = self._ranges.of[layer, "combined" if layer.combine else "sum"]
        if layer.geometry.flat or layer.geometry.product or layer.pool == "average" or self._bits == 8:
            return 0.0
        return np.where(sums.low < 0, np.maximum(sums.high + 6 * sums.half, 0), 0) * abs(layer.positive)

    def _least_size(self, layer: FloatLayer, own: Array) -> Array | float:
        """A channel that rarely passed its ReLU may yet pass by much, and so may a copy of it."""
        if layer.geometry.flat:
            return 0.0
        if layer.geometry.product:
            # Its channels are often places in a sequence, and one is like another.
            return (
                np.inf if layer.geometry.factor is None else self._ranges.of[layer, "result"].half.max() / 8
            )
        slope = np.maximum(abs(layer.positive), abs(layer.negative))
        size = slope * self._ranges.of[layer, "combined" if layer.combine else "sum"].half / 8
        if layer.pool == "average" or layer.clips:
            size = np.minimum(size, self._ranges.of[layer, "unpooled"].peak.max()) * (layer.pool != "average")
        if _is_copy(layer):
            source = self._chosen[layer.geometry.source].scale[layer.geometry.channels[:, 0]]
            gain = np.abs(layer.weights).reshape(len(own), -1).max(axis=1) * slope
            size = np.maximum(size, source * gain * self.steps(self.demand(layer.geometry.target).extent))
        return size

    def _nice(self, scale: float) -> float:
        """A short binary fraction for its inverse keeps whole numbers, halves and so on exact."""
        if self._bits == 8:
            return scale
        if 1 <= 1 / scale < 16:
            return 1 / math.floor(1 / scale)
        mantissa, exponent = math.frexp(1 / scale)
        return 1 / math.ldexp(math.floor(mantissa * 16) / 16, exponent)

    def _free(
        self,
        demand: _Demand,
        own: Array,
        size: Array,
        least: Array,
        may_offset: bool,
        *,
        top: float = 0.0,
        firing: Array | float = 0.0,
    ) -> Coding:
        whole, bits = demand.extent, self._bits
        seen = Range(whole.low[own], whole.high[own], whole.count)
        # At 8 bits the sign is too much to spare.
        unsigned = may_offset and bits == 8 and whole.low.min() >= 0
        most = 2 * self._most + 1 if unsigned else self._most
        top = top or self._nice(max((whole.peak.max() or 1.0) * self.headroom / most, least.max()))
        scale, far = np.full(len(own), top), np.zeros(len(own), bool)
        if self._ranges.measured:
            wanted = np.maximum(np.minimum(size / self.steps(whole), demand.ceiling[own]), least)
            finest = np.maximum(seen.peak * _OWN_HEADROOM[bits], firing) / most
            around = seen.half * _FAR_HEADROOM[bits] / self._most
            far = may_offset & (seen.half > 0) & (finest > 4 * np.maximum(wanted, around))
            finest = np.maximum(np.where(far, around, finest), np.maximum(least, top * _FINEST))
            halvings = np.ceil(np.log2(top / np.clip(wanted, top * _FINEST, top)) - 1e-6)
            scale = top / 2 ** np.clip(np.floor(np.log2(top / finest)), 0, halvings)
        return Coding(scale, scale * np.where(far, np.rint(seen.middle / scale), unsigned * (self._most + 1)))

    def _shared(self, demand: _Demand, own: Array) -> Coding:
        """One scale and one zero, for the outputs of a table."""
        seen = Range(demand.extent.low[own], demand.extent.high[own], demand.extent.count).merged()
        size = np.where(seen.half > 0, seen.half, np.inf)
        alone = _Demand(seen, size, np.full(1, np.inf), demand.may_offset)
        coding = self._free(alone, np.arange(1), size, np.zeros(1), demand.may_offset and self._bits > 8)
        return Coding(coding.scale.repeat(len(own)), coding.zero.repeat(len(own)))

    def _on_grid(self, tensor: int, grid: Grid, least: float, name: str) -> Coding:
        most, zero = self._most, 0.0
        # Without its zero point, a grid may need a bit more than the core has.
        need = max(grid.high - grid.zero, (grid.zero - grid.low) * most / (most + 1)) / most
        if need > 1 and grid.high - grid.low <= 2 * most + 1 and self.demand(tensor).may_offset:
            need, zero = 1, (grid.low + most + 1 - grid.zero) * grid.scale
        scale = grid.scale * max(need, 1)
        if least > 1.001 * scale:
            scale *= 2 ** math.ceil(math.log2(least / scale))
        if need > 1 and self._bits == 8:
            self.thinned.append(name)
        self._grids[tensor] = grid
        channels = self._shapes[tensor][-1]
        return Coding(np.full(channels, scale), np.full(channels, zero))

    def _note_thinned_copy(self, layer: FloatLayer) -> None:
        grid, target = self._grids.get(layer.geometry.source), layer.geometry.target
        if grid and self._bits == 8 and _is_copy(layer) and target not in self._grids:
            step = grid.scale * np.abs(layer.weights).max() * np.abs(layer.positive).max()
            if self._chosen[target].scale.max() > 1.5 * step > 0:
                self.thinned.append(layer.name)

    def demand(self, tensor: int) -> _Demand:
        if tensor not in self._demands:
            results, extent = self._seen(tensor)
            if self.has_one_scale(tensor):
                any_size = np.full(len(extent.low), np.inf)
                return self._demands.setdefault(tensor, _Demand(extent, any_size, any_size, may_offset=False))
            varying = results.half > 0
            varied = np.where(varying, results.half, results.peak)
            varied = allow_for_chance(varied, results.count - bool(varying.any()))
            may_offset = all(self._takes_offset(layer, tensor) for layer in self._readers[tensor])
            most, typical = self._importance(tensor, varied)

            # A scale multiplies the next layer's weights, whose largest sets the step of all.
            reach = np.minimum(extent.peak * _OWN_HEADROOM[self._bits], extent.peak.max() * self.headroom)
            if may_offset:
                reach = np.where(varying, np.minimum(reach, extent.half * _FAR_HEADROOM[self._bits]), reach)
            level = (reach * typical).max() / self._most or np.inf
            with np.errstate(divide="ignore"):
                ceiling = level / typical * np.where(extent.peak > 0, 2, 1)
                self._demands[tensor] = _Demand(extent, 1 / most, ceiling, may_offset)
        return self._demands[tensor]

    def _seen(self, tensor: int) -> tuple[Range, Range]:
        """The tensor's values, and the wider range that the values before a pool call for."""
        if not self._writers[tensor]:
            return self._ranges.of[tensor], self._ranges.of[tensor]
        count = self._shapes[tensor][-1]
        results, extent = (Range(np.full(count, np.inf), np.full(count, -np.inf)) for _ in range(2))
        counts = np.zeros(count, int)
        for layer in self._writers[tensor]:
            result, unpooled = (self._ranges.of[layer, stage] for stage in ("result", "unpooled"))
            low, high = (unpooled.low, unpooled.high) if layer.pool == "max" else (result.low, result.high)
            if layer.pool == "average":
                # The values that are summed have 16 bits too, and all channels share one shift after the sum.
                gain = windows.pool_size(layer.geometry) / layer.divisor
                share = (32 if layer.room else 8) << 16 - self._bits
                reach = unpooled.distance(result.middle / gain) * gain / share
                low, high = np.minimum(low, result.middle - reach), np.maximum(high, result.middle + reach)
            channels = self.channels(layer)
            for into, lows, highs in ((results, result.low, result.high), (extent, low, high)):
                np.minimum.at(into.low, channels, lows)
                np.maximum.at(into.high, channels, highs)
            np.add.at(counts, channels, result.count)
        results.count = extent.count = int(counts.min())
        return results, extent

    def _takes_offset(self, layer: FloatLayer, tensor: int) -> bool:
        """Whether the layer's bias can stand in for the tensor's zeros. Padding is the integer 0."""
        geometry = layer.geometry
        if tensor == geometry.other and (layer.combine != "add" or layer.relu):
            return False
        if tensor != geometry.source or geometry.product or geometry.pool_padding or not layer.weights.any():
            return True
        return not windows.reads_padding(geometry, layer.weights.shape[2:], self._shapes[tensor])

    def _importance(self, tensor: int, varied: Array) -> tuple[Array, Array]:
        """How much a change of 1 in each channel moves a reader, as a share of how that reader varies.

        The first is for the reader that is moved most. The second is a mean over sums of several channels.
        """
        most, typical = np.zeros((2, len(varied)))
        alone = np.divide(1, varied, out=np.zeros(len(varied)), where=varied > 0)
        if tensor in self._fetched:
            most = alone.copy()
        for layer in self._readers[tensor]:
            channels = layer.geometry.channels
            if tensor == layer.geometry.other or layer.geometry.product:
                most = np.maximum(most, alone)
            if layer.geometry.product:
                continue
            if tensor == layer.geometry.source and channels.shape[1] == 1:
                most[channels] = np.maximum(most[channels], alone[channels])
            elif tensor == layer.geometry.source:
                weights = layer.weights.reshape(
                    len(channels), -1, channels.shape[1], layer.weights[0, 0].size
                )
                shares = np.maximum(weights.max(axis=3), -weights.min(axis=3)).astype(np.float64)
                outputs = np.sqrt(np.einsum("goi,goi,gi->go", shares, shares, varied[channels] ** 2))
                shares /= np.where(outputs > 0, outputs, np.inf)[..., None]
                np.maximum.at(most, channels, shares.max(axis=1))
                np.square(shares, out=shares)
                np.maximum.at(typical, channels, np.square(shares, out=shares).mean(axis=1) ** 0.25)
        return most, typical


def _mixes_channels(geometry: Geometry, tensor: int) -> bool:
    if product := geometry.product:
        return tensor == geometry.factor or (
            tensor == geometry.source and (product.transposed or geometry.factor is not None)
        )
    return tensor == geometry.source and geometry.channel_pool > 1


def _is_copy(layer: FloatLayer) -> bool:
    """Whether each output is one input, at most scaled, shifted or clipped."""
    one_each = layer.geometry.channels.shape == (len(layer.weights), 1)
    return one_each and not (
        layer.macs or layer.combine or layer.function or layer.plug_in or layer.pool == "average"
    )
