"""Fit a layer's function to the Xbar's table, and find the slopes that lead to it."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from kiwicha.hw.dla.xbar.widths import VALUE_BITS

from ...net.quantize.ranges import Range
from ..lowering import FloatLayer
from ..network import Array
from .coding import Coding
from .slopes import NORM, Slopes, Sums, linear_slopes
from .strips import LARGEST_ENTRY, PER_SEGMENT, SEGMENTS, STRIP_ENTRIES, Strip, choose_strips, tabulate

TOLERANCE = 0.02
"""Of the function's peak. A function that the table misses by more runs on the host."""
_HEADROOM, _SAMPLES = 2, 8193
_HALF = 1 << VALUE_BITS - 1
_KNEE = 2.0**-5
"""A negative power is steep near zero, so half of its table is for this share of its range."""


@dataclass(frozen=True)
class Table:
    entries: Array
    slopes: Slopes
    coding: Coding
    """Of the entries, as each channel reads them."""
    error: float = 0.0
    """The largest over the calibrated range, as a share of the function's peak there."""


def _domain(layer: FloatLayer, seen: Range, coding: Coding) -> tuple[float, float, tuple[bool, bool]]:
    """The range `seen` with headroom, less the ends at which the function is flat, and which those are."""
    function, resolution, zero = layer.function, coding.scale[0], coding.zero[0]
    assert function is not None
    least, most = seen.low.min(), seen.high.max()
    margin = (_HEADROOM - 1) * (seen.peak.max() or 1)
    low = max(least - margin if least < 0 else 0, layer.low)
    high = min(most + margin if most > 0 or least == 0 else 0, layer.high)
    points = np.linspace(low, high, _SAMPLES)
    values = function(points)
    far = function(
        np.clip(np.outer([low - margin, high + margin], 4.0 ** np.arange(8)), layer.low, layer.high)
    )

    # Stop short of where the function is undefined, or leaves the range of the results.
    wild = ~(np.abs(values - zero) <= LARGEST_ENTRY * resolution)
    first = int(np.flatnonzero(wild & (points < least)).max(initial=-1)) + 1
    last = int(np.flatnonzero(wild & (points > most)).min(initial=_SAMPLES)) - 1
    low = min(points[first], least) if first else low
    high = max(points[last], most) if last < _SAMPLES - 1 else high
    flat = [
        bool(uncut and (np.abs(far[side] - values[end]) <= resolution / 2).all())
        for side, (uncut, end) in enumerate(((first == 0, 0), (last == _SAMPLES - 1, -1)))
    ]
    changing = [np.flatnonzero(~(np.abs(values - values[end]) <= resolution / 2)) for end in (0, -1)]
    if flat[0] and len(changing[0]):
        low = points[changing[0][0] - 1]
    if flat[1] and len(changing[1]):
        high = points[changing[1][-1] + 1]
    return float(low), float(high), (flat[0], flat[1])


def _sampled(layer: FloatLayer, low: float, high: float, segments: int, coding: Coding) -> Strip:
    assert layer.function is not None
    # Most functions that have a corner have it at zero, so put the end of a segment there.
    step = (high - low) / (segments - (low < 0 < high)) or 1.0
    start = np.floor(low / step) * step if low < 0 < high else low
    knots = start + step * np.arange(segments + 1)
    values = tabulate(layer.function, knots)
    return Strip(float(start), float(knots[-1]), values, coding.scale[0], coding.zero[0])


@np.errstate(all="ignore")
def fit_table(
    layer: FloatLayer, sums: Sums, seen: Range, coding: Coding, size: Array | None, may_offset: bool
) -> Table:
    """For inputs in the range `seen`, and entries with `coding`, which is the same for all channels.

    With `size`, the change in each channel's result that matters, small channels get strips of their own.
    """
    function, count = layer.function, len(layer.weights)
    assert function is not None
    low, high, flat = _domain(layer, seen, coding)
    main, strips = _sampled(layer, low, high, SEGMENTS, coding), []
    plain = not (layer.relu or layer.combine or layer.has_slopes or layer.clips or layer.geometry.flat)
    if size is not None and plain and (sums.step < 4 * main.step / PER_SEGMENT).all():
        strips = choose_strips(function, main, seen, size, 2 * NORM * sums.step, may_offset)
    if strips:
        main = _sampled(layer, low, high, SEGMENTS - STRIP_ENTRIES * len(strips), coding)

    checked = np.linspace(seen.low.min(), seen.high.max(), _SAMPLES)
    knots, truth = np.linspace(main.start, main.end, len(main.values)), function(checked)
    missed = np.abs(np.interp(np.clip(checked, layer.low, layer.high), knots, main.values) - truth).max()
    error = float(np.nan_to_num(missed / max(np.abs(truth - main.zero).max(), main.scale), nan=np.inf))
    if strips and error > TOLERANCE:
        return fit_table(layer, sums, seen, coding, None, may_offset)
    if strips:
        return dataclasses.replace(_with_strips(sums, main, strips, flat), error=error)
    into = Coding(np.full(count, main.step / PER_SEGMENT), np.full(count, (main.start + main.end) / 2))
    return Table(main.entries, linear_slopes(layer, sums, into, (-_HALF, _HALF - 1), flat), coding, error)


def _with_strips(
    sums: Sums, main: Strip, strips: list[tuple[Strip, Array]], flat: tuple[bool, bool]
) -> Table:
    """The strips come first in the table. No channel may stray from its own part into another."""
    count, first = len(sums.step), STRIP_ENTRIES * len(strips) * PER_SEGMENT - _HALF
    positive, width = np.full(count, PER_SEGMENT / main.step), main.end - main.start
    if flat[0]:
        # A slope of zero holds the values below the start.
        pivot, reach, negative = np.full(count, main.start), np.full(count, 1.01 * width), np.zeros(count)
    else:
        # The norm saturates just above the start.
        reach, negative = sums.within(1.01 * width), positive.copy()
        pivot = main.start + main.step / 8 + reach
    offset = first + (pivot - main.start) * positive
    scale, zero = np.full(count, main.scale), np.full(count, main.zero)
    for at, (strip, own) in enumerate(strips):
        start, end = strip.start + strip.step, strip.end - strip.step
        reach[own] = sums.within((end - start) / 2)[own]
        pivot[own] = np.clip(sums.combined.middle, start + reach, end - reach)[own]
        positive[own] = negative[own] = PER_SEGMENT / strip.step
        offset[own] = (at * STRIP_ENTRIES + (pivot[own] - strip.start) / strip.step) * PER_SEGMENT - _HALF
        scale[own], zero[own] = strip.scale, strip.zero
    slopes = Slopes(pivot, reach, positive, negative, offset, -_HALF, _HALF - 1, (True, not flat[1]))
    entries = np.concatenate([*(strip.entries for strip, _ in strips), main.entries])
    return Table(entries, slopes, Coding(scale, zero))


def fit_power(layer: FloatLayer, seen: Range, headroom: float, margin: float) -> Table:
    """For `x ** layer.power`. A factor on `x` is a factor on the result, so every channel fills the table.

    It holds `headroom` times a channel's largest value, and if it can, `margin` times less than its least.
    """
    assert layer.room is not None
    top, groups = np.zeros(len(seen.high)), layer.room.groups
    np.maximum.at(top, groups, seen.high * headroom)
    top = np.where(top > 0, top, 1.0)[groups]
    half = SEGMENTS // 2
    knots = np.concatenate([np.linspace(0, _KNEE, half, endpoint=False), np.linspace(_KNEE, 1, half + 1)])
    # The least input has the largest result, and the largest input should keep some steps of it.
    least = max((seen.low / top).min() / margin, 2.0 ** (10 / layer.power), knots[1])
    first = min(int(np.searchsorted(knots, least * 1.0001)) - 1, half)
    values = np.maximum(knots, knots[first]) ** layer.power
    step = values[0] / LARGEST_ENTRY
    slopes = Slopes(
        pivot=top * _KNEE,
        reach=top,
        positive=_HALF / (top * (1 - _KNEE)),
        negative=_HALF / (top * _KNEE),
        offset=np.zeros(len(top)),
        low=first * PER_SEGMENT - _HALF,
        high=_HALF - 1,
        saturates=(not layer.room.rough, True),
    )
    return Table(np.rint(values / step), slopes, Coding(step * top**layer.power, np.zeros(len(top))))
