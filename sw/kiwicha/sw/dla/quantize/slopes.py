"""The Xbar's two slopes and clip, which take a layer's sums to the integers of its results or its table."""

from dataclasses import dataclass

import numpy as np

from kiwicha.hw.dla.xbar.widths import NORM_BITS

from ...net.quantize import largest
from ...net.quantize.ranges import Range
from ..lowering import FloatLayer
from ..network import Array
from .coding import Coding

NORM = largest(NORM_BITS)


@dataclass
class Slopes:
    """`clip(slope * (sum - pivot) + offset, low, high)`, in integers for real sums, for each channel.

    The slope is `positive` above the pivot. The norm before it must hold `reach` on either side of that.
    """

    pivot: Array
    reach: Array
    positive: Array
    negative: Array
    offset: Array
    low: int
    high: int
    saturates: tuple[bool, bool]
    """Whether passing `low` and `high` is a loss, and not what the model asks for."""
    relu: bool = False


@dataclass(frozen=True)
class Sums:
    """A layer's values before its slopes."""

    step: Array
    """Of the accumulator."""
    alone: Range
    """Before the add or multiply."""
    combined: Range
    headroom: float

    def within(self, reach: Array | float) -> Array:
        """The largest reach up to `reach` at which the norm can saturate: its shift is a power of two."""
        finest = self.step * NORM
        return finest * 2 ** np.floor(np.log2(reach / finest))


def linear_slopes(
    layer: FloatLayer,
    sums: Sums,
    coding: Coding,
    limits: tuple[int, int],
    flat: tuple[bool, bool] = (False, False),
) -> Slopes:
    """For integers within `limits`, with this coding. Past a `flat` end, clipping them loses nothing."""
    coarsest = int(coding.scale.argmax())
    ends = [(bound - coding.zero[coarsest]) / coding.scale[coarsest] for bound in (layer.low, layer.high)]
    low, high = (int(np.rint(np.clip(end, *limits))) for end in ends)
    saturates = bool(ends[0] < limits[0] - 1 and not flat[0]), bool(ends[1] > limits[1] + 2 and not flat[1])
    positive, offset = layer.positive / coding.scale, (layer.offset - coding.zero) / coding.scale
    negative = layer.negative / coding.scale * (not layer.relu or bool(layer.combine))

    # Values that stay far to one side of zero are taken from their middle, and then meet only one slope.
    middle = sums.combined.middle
    slope = np.where(middle < 0, negative, positive)
    with np.errstate(divide="ignore"):
        wanted = np.maximum(sums.headroom * sums.combined.half, (high - low + 1) / 2 / np.abs(slope))
    far = (np.abs(middle) > 4 * wanted) & layer.bias_reaches_slopes
    pivot, offset = np.where(far, middle, 0.0), np.where(far, offset + slope * middle, offset)
    positive, negative = np.where(far, slope, positive), np.where(far, slope, negative)

    # The norm should not saturate before the result does, nor span sums that are all clipped alike.
    farthest = np.maximum(np.abs(high - offset), np.abs(low - offset)) + 1
    slopes = np.abs([positive, negative])
    steepest, gentlest = slopes.max(axis=0), np.where(slopes > 0, slopes, np.inf).min(axis=0)
    reach = sums.headroom * np.maximum(sums.alone.distance(pivot), sums.combined.distance(pivot))
    if layer.multiplies:
        reach = sums.headroom * sums.combined.peak
    elif not layer.combine:
        reach = np.minimum(reach, 1.01 * farthest / gentlest)
    reach = np.maximum(reach, farthest / np.where(steepest > 0, steepest, np.inf))
    if not saturates[1] and (finer := (coding.scale < coding.scale[coarsest]) & (steepest > 0)).any():
        # The clip would cut a finer channel short unnoticed. The norm does so first, and counts it.
        reach[finer] = sums.within(np.where(finer, high / np.where(finer, steepest, 1), 1))[finer]
    relu = layer.relu and not far.any()
    return Slopes(pivot, reach, positive, negative, offset, low, high, saturates, relu)
