"""Fit a layer's function to the Xbar's table, and find the slopes that lead to it."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from kiwicha.hw.dla.xbar.widths import VALUE_BITS

from ...net.quantize.ranges import Range
from ...net.quantize.tables import Span, find_span, fit_joined_segments
from ..lowering import FloatLayer
from ..network import Array
from .coding import Coding
from .slopes import NORM, Slopes, Sums, linear_slopes
from .strips import LARGEST_ENTRY, PER_SEGMENT, SEGMENTS, Strip, choose_strips

TOLERANCE = 0.02
"""Of the function's peak. A function that the table misses by more runs on the host."""
_SAMPLES = 8193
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


def _span(layer: FloatLayer, seen: Range, coding: Coding, headroom: float) -> Span:
    """The range `seen` with headroom, within the layer's clip, as far as the function needs a table."""
    assert layer.function is not None
    least, most = float(seen.low.min()), float(seen.high.max())
    margin = (headroom - 1) * (seen.peak.max() or 1)
    # Inputs that were never negative, or never positive, are taken to stay so.
    low = max(least - margin if least < 0 else 0, layer.low)
    high = min(most + margin if most > 0 or least == 0 else 0, layer.high)
    far = np.outer([low - margin, high + margin], 4.0 ** np.arange(8)).clip(layer.low, layer.high)
    step, zero = coding.scale[0], coding.zero[0]
    return find_span(
        layer.function,
        np.append(np.linspace(low, high, _SAMPLES), far),
        wanted=(float(low), float(high)),
        seen=(least, most),
        results=(zero - LARGEST_ENTRY * step, zero + LARGEST_ENTRY * step),
        tolerance=step / 2,
    )


def _main_strip(layer: FloatLayer, span: Span, segments: int, coding: Coding) -> Strip:
    """The part of the table that covers the whole span."""
    assert layer.function is not None
    start, step = span.low, (span.high - span.low) / segments or 1.0
    if span.low < 0 < span.high:
        # Most functions that have a corner have it at zero, so one segment is spent on putting a knot there.
        step = (span.high - span.low) / (segments - 1)
        start = np.floor(span.low / step) * step
    knots = start + step * np.arange(segments + 1)
    values = fit_joined_segments(layer.function, knots)
    return Strip(float(start), float(knots[-1]), values, coding.scale[0], coding.zero[0])


def _largest_error(layer: FloatLayer, main: Strip, seen: Range) -> float:
    """Over the range `seen`, as a share of the function's peak there."""
    assert layer.function is not None
    points = np.linspace(seen.low.min(), seen.high.max(), _SAMPLES)
    truth = layer.function(points)
    reach = LARGEST_ENTRY * main.scale
    held = np.clip(main(np.clip(points, layer.low, layer.high)), main.zero - reach, main.zero + reach)
    missed = np.abs(held - truth).max()
    peak = max(np.abs(truth - main.zero).max(), main.scale)
    return float(np.nan_to_num(missed / peak, nan=np.inf))


@np.errstate(all="ignore")
def fit_table(
    layer: FloatLayer,
    sums: Sums,
    seen: Range,
    coding: Coding,
    size: Array | None,
    may_offset: bool,
    headroom: float = 2,
) -> Table:
    """For inputs up to `headroom` times the range `seen`, and entries with one `coding` for all channels.

    With `size`, the change in each channel's result that matters, small channels get strips of their own.
    """
    assert layer.function is not None
    span = _span(layer, seen, coding, headroom)
    main = _main_strip(layer, span, SEGMENTS, coding)

    # Strips take each channel's slopes and offset, so the layer must have no other use for them.
    slopes_taken = layer.relu or layer.combine or layer.has_slopes or layer.clips or layer.geometry.flat
    sums_are_fine = (sums.step < 4 * main.step / PER_SEGMENT).all()
    if size is not None and sums_are_fine and not slopes_taken:
        strips = choose_strips(layer.function, main, seen, size, 2 * NORM * sums.step, may_offset)
        if strips:
            rest = _main_strip(layer, span, SEGMENTS - sum(len(strip.values) for strip, _ in strips), coding)
            if (error := _largest_error(layer, rest, seen)) <= TOLERANCE:
                return dataclasses.replace(_with_strips(sums, rest, strips, span), error=error)

    count = len(layer.weights)
    into = Coding(np.full(count, main.step / PER_SEGMENT), np.full(count, (main.start + main.end) / 2))
    slopes = linear_slopes(layer, sums, into, (-_HALF, _HALF - 1), (span.level_below, span.level_above))
    return Table(main.entries, slopes, coding, _largest_error(layer, main, seen))


def _with_strips(sums: Sums, main: Strip, strips: list[tuple[Strip, Array]], span: Span) -> Table:
    """The strips come first in the table. No channel may stray from its own part into another."""
    entries = len(strips[0][0].values)
    count, first = len(sums.step), entries * len(strips) * PER_SEGMENT - _HALF
    positive, width = np.full(count, PER_SEGMENT / main.step), main.end - main.start
    if span.level_below:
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
        offset[own] = (at * entries + (pivot[own] - strip.start) / strip.step) * PER_SEGMENT - _HALF
        scale[own], zero[own] = strip.scale, strip.zero
    slopes = Slopes(pivot, reach, positive, negative, offset, -_HALF, _HALF - 1, (True, not span.level_above))
    return Table(
        np.concatenate([*(strip.entries for strip, _ in strips), main.entries]), slopes, Coding(scale, zero)
    )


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
    values = fit_joined_segments(lambda x: x**layer.power, knots[first:])
    values = np.pad(values, (first, 0), "edge")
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
