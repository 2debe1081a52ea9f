"""Strips of the table for channels that are too small to share it with the others.

A layer has one table, but each channel has its own slope and offset before it. So those can lead a small
channel to a few entries of its own, which sample the function finely and hold it at a finer scale.
"""

from dataclasses import dataclass

import numpy as np

from kiwicha.hw.dla.xbar.widths import TABLE_BITS, VALUE_BITS

from ...net.quantize.ranges import Range
from ...net.quantize.tables import Function, fit_joined_segments
from ..network import Array

SEGMENTS = 1 << TABLE_BITS
PER_SEGMENT = 1 << VALUE_BITS - TABLE_BITS
"""Integers from one entry to the next."""
LARGEST_ENTRY = (1 << VALUE_BITS - 2) - 1
"""Half the range, so that the rise from one entry to the next always fits."""
_LAYOUTS = (4, 64), (1, 256)
"""Strips, and the entries of each: for a few small channels, or for all but a few large ones."""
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

    @property
    def knots(self) -> Array:
        return np.linspace(self.start, self.end, len(self.values))

    def __call__(self, points: Array) -> Array:
        return np.interp(points, self.knots, self.values)

    def error(self, points: Array, truth: Array) -> Array:
        """The mean square error over each row of `points`, with the rounding before and after the table."""
        rise = np.interp(points, self.knots, np.gradient(self.values)) / PER_SEGMENT
        return ((self(points) - truth) ** 2 + rise**2 / 12 + self.scale**2 / 8).mean(axis=1)


def choose_strips(
    function: Function, main: Strip, seen: Range, size: Array, least_width: Array, may_offset: bool
) -> list[tuple[Strip, Array]]:
    """Strips, each with the channels that it serves, for those that `main` serves worst.

    `size` is the change in each result that matters. A channel fits no strip narrower than `least_width`.
    """
    tried = (_best_strips(function, main, seen, size, least_width, may_offset, *each) for each in _LAYOUTS)
    (few, few_noise), (one, one_noise) = tried
    return one if one_noise < few_noise / 2 else few


@np.errstate(all="ignore")
def _best_strips(
    function: Function,
    main: Strip,
    seen: Range,
    size: Array,
    least_width: Array,
    may_offset: bool,
    most: int,
    entries: int,
) -> tuple[list[tuple[Strip, Array]], float]:
    """At `most` so many, with their channels. Also the mean of the errors that all channels have then."""
    points = seen.middle[:, None] + seen.half[:, None] * np.cos(np.linspace(0.1, 3, _SAMPLES))
    truth = function(points)
    # A range is some three deviations to either side.
    power = (size / 3) ** 2
    noise = np.nan_to_num(main.error(points, truth) / power)
    # The norm confines a channel to a power of two of its own steps, which may be half of the strip.
    margin = _HEADROOM * np.maximum(seen.half, seen.peak / 16)
    widths = np.maximum(4 * margin, least_width)

    def best_strip_for(channel: int) -> tuple[Strip, Array] | None:
        """Of the strips around a channel that help it, that which helps all most, and their noise then."""
        best, most_gained = None, -np.inf
        for width in widths[channel] * 2.0 ** np.arange(0.1, 10):
            strip = _strip(function, seen.middle[channel], width, entries, main.scale, may_offset)
            # One segment at each end keeps rounding from reaching the next strip.
            fits = (seen.middle - margin >= strip.start + strip.step) & (widths <= width)
            fits &= seen.middle + margin <= strip.end - strip.step
            if not fits[channel]:
                continue
            after = noise.copy()
            after[fits] = np.fmin(strip.error(points[fits], truth[fits]) / power[fits], noise[fits])
            gained = (np.sqrt(np.maximum(noise, _ENOUGH)) - np.sqrt(np.maximum(after, _ENOUGH))).sum()
            if after[channel] < noise[channel] / 4 and gained > most_gained:
                best, most_gained = (strip, after), gained
        return best

    strips, strip_of = list[Strip](), np.full(len(noise), -1)
    hopeful = np.ones(len(noise), bool)
    for _ in range(3 * most):
        worst = int((noise * hopeful).argmax())
        if not hopeful[worst] or noise[worst] < 10 * _ENOUGH or len(strips) == most:
            break
        if (best := best_strip_for(worst)) is None:
            hopeful[worst] = False
            continue
        strip, after = best
        moved = (after < noise / 2) & (noise > _ENOUGH)
        strip_of[moved], noise[moved] = len(strips), after[moved]
        strips.append(strip)
    used = [(strip, strip_of == at) for at, strip in enumerate(strips) if (strip_of == at).any()]
    return used, float(np.sqrt(np.maximum(noise, _ENOUGH)).mean())


def _strip(
    function: Function, middle: float, width: float, entries: int, coarsest: float, may_offset: bool
) -> Strip:
    step = width / (entries - 3)
    # With an entry at zero, where most corners are.
    knots = step * (np.rint(middle / step) + np.arange(entries) - entries // 2)
    values = fit_joined_segments(function, knots)
    low, high = values.min(), values.max()
    zero = (low + high) / 2 if may_offset and max(low, -high) > high - low else 0.0
    scale = max(np.abs(values - zero).max() / LARGEST_ENTRY, coarsest * 2.0**-30)
    return Strip(knots[0], knots[-1], values, float(scale), float(zero))
