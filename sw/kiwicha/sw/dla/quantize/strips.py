"""Strips of the table for channels that are too small to share it with the others.

A layer has one table, but each channel has its own slope and offset before it. So those can lead a small
channel to a few entries of its own, which sample the function finely and hold it at a finer scale.
"""

from dataclasses import dataclass

import numpy as np

from kiwicha.hw.dla.xbar.widths import TABLE_BITS, VALUE_BITS

from ...net.quantize.ranges import Range
from ..lowering.float_layer import Function
from ..network import Array

SEGMENTS = 1 << TABLE_BITS
PER_SEGMENT = 1 << VALUE_BITS - TABLE_BITS
"""Integers from one entry to the next."""
LARGEST_ENTRY = (1 << VALUE_BITS - 2) - 1
"""Half the range, so that the rise from one entry to the next always fits."""
STRIP_ENTRIES = 64
_MOST_STRIPS = 4
_ENOUGH = 1e-6
"""A channel's noise, as a share of its power, that is not worth lowering."""
_HEADROOM, _SAMPLES = 2.5, 24


@dataclass(frozen=True)
class Strip:
    """Entries at even steps from `start` to `end`, which stand for `entry * scale + zero`."""

    start: float
    end: float
    values: Array
    scale: float
    zero: float = 0.0

    @property
    def step(self) -> float:
        return (self.end - self.start) / (len(self.values) - 1)

    @property
    def entries(self) -> Array:
        return np.rint((self.values - self.zero) / self.scale)

    def error(self, points: Array, truth: Array) -> Array:
        """The mean square error over each row of `points`, with the rounding before and after the table."""
        knots = np.linspace(self.start, self.end, len(self.values))
        missed = np.interp(points, knots, self.values) - truth
        rise = np.interp(points, knots, np.gradient(self.values)) / PER_SEGMENT
        return (missed**2 + rise**2 / 12 + self.scale**2 / 8).mean(axis=1)


@np.errstate(all="ignore")
def choose_strips(
    function: Function, main: Strip, seen: Range, size: Array, least_width: Array, may_offset: bool
) -> list[tuple[Strip, Array]]:
    """Strips, each with the channels that it serves, for those that `main` serves worst.

    `size` is the change in each result that matters. A channel fits no strip narrower than `least_width`.
    """
    points = seen.middle[:, None] + seen.half[:, None] * np.cos(np.linspace(0.1, 3, _SAMPLES))
    truth = function(points)
    # A range is some three deviations to either side.
    power = (size / 3) ** 2
    noise = np.nan_to_num(main.error(points, truth) / power)
    # The norm confines a channel to a power of two of its own steps, which may be half of the strip.
    margin = _HEADROOM * np.maximum(seen.half, seen.peak / 16)
    widths = np.maximum(4 * margin, least_width)
    strips, owner, untried = list[Strip](), np.full(len(noise), -1), np.ones(len(noise), bool)
    for _ in range(3 * _MOST_STRIPS):
        worst = int((noise * untried).argmax())
        if noise[worst] * untried[worst] < 10 * _ENOUGH or len(strips) == _MOST_STRIPS:
            break
        best = None
        for width in widths[worst] * 2.0 ** np.arange(0.1, 10):
            strip = _strip(function, seen.middle[worst], width, main.scale, may_offset)
            # One segment at each end keeps rounding from reaching the next strip.
            inside = (seen.middle - margin >= strip.start + strip.step) & (widths <= width)
            inside &= seen.middle + margin <= strip.end - strip.step
            if not inside[worst]:
                continue
            after = noise.copy()
            after[inside] = np.fmin(strip.error(points[inside], truth[inside]) / power[inside], noise[inside])
            gain = (np.sqrt(np.maximum(noise, _ENOUGH)) - np.sqrt(np.maximum(after, _ENOUGH))).sum()
            if after[worst] < noise[worst] / 4 and (best is None or gain > best[0]):
                best = gain, strip, after
        untried[worst] = best is not None
        if best:
            moved = (best[2] < noise / 2) & (noise > _ENOUGH)
            owner[moved], noise[moved] = len(strips), best[2][moved]
            strips.append(best[1])
    return [(strip, owner == at) for at, strip in enumerate(strips) if (owner == at).any()]


def tabulate(function: Function, knots: Array) -> Array:
    """Values at even `knots`, between which straight lines follow the function without bias."""
    values = np.nan_to_num(function(knots), posinf=1e30, neginf=-1e30)
    # A chord misses a curve to one side, by a twelfth of the second difference on average.
    bends = np.pad(np.diff(values, 2), 2)
    near = np.array([bends[:-2], bends[1:-1], bends[2:]])
    smooth = np.maximum(near.min(axis=0), 0) + np.minimum(near.max(axis=0), 0)
    return values - smooth / 12


def _strip(function: Function, middle: float, width: float, coarsest: float, may_offset: bool) -> Strip:
    step = width / (STRIP_ENTRIES - 3)
    # With an entry at zero, where most corners are.
    knots = step * (np.rint(middle / step) + np.arange(STRIP_ENTRIES) - STRIP_ENTRIES // 2)
    values = tabulate(function, knots)
    low, high = values.min(), values.max()
    zero = (low + high) / 2 if may_offset and max(low, -high) > high - low else 0.0
    scale = max(np.abs(values - zero).max() / LARGEST_ENTRY, coarsest * 2.0**-30)
    return Strip(knots[0], knots[-1], values, float(scale), float(zero))
