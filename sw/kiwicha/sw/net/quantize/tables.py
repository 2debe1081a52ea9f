"""Tables of straight segments for a function of one value: which inputs they need, and what they hold."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..arithmetic import Array

Function = Callable[[Array], Array]
Interval = tuple[float, float]

_SHARES = (np.arange(32) + 0.5) / 32
"""Where in a segment the function is sampled."""


@dataclass(frozen=True)
class Span:
    """The inputs that a table provides for.

    Past an end where the function is level, the table's last value is right. Past any other, it saturates.
    """

    low: float
    high: float
    level_below: bool
    level_above: bool


def _lower_end(
    points: Array, values: Array, wild: Array, wanted: float, seen: float, tolerance: float
) -> tuple[float, bool]:
    """Where a table should begin, and whether the function is level below that. The `points` rise."""
    in_the_way = np.flatnonzero(wild & (points >= wanted) & (points < seen))
    if len(in_the_way):
        first_tame = points[in_the_way[-1] + 1]
        return float(min(first_tame, seen)), False

    at_wanted = np.searchsorted(points, wanted)
    differing = np.flatnonzero(~(np.abs(values - values[at_wanted]) <= tolerance))
    if not len(differing):
        return wanted, True
    if differing[0] < at_wanted:
        return wanted, False
    return float(points[differing[0] - 1]), True


@np.errstate(all="ignore")
def find_span(
    function: Function,
    points: Array,
    *,
    wanted: Interval,
    seen: Interval,
    results: Interval,
    tolerance: float,
) -> Span:
    """The `wanted` inputs, less those at each end for which a table is useless or needless.

    It is useless where the function is wild: undefined, or outside the range of `results`. It is needless
    where the function is level, to within `tolerance`. No input in the range `seen` is given up as wild.
    The function is tried at `points`, which should cover the wanted inputs finely, and reach far past them.
    """
    points = np.union1d(points, wanted)
    values = function(points)
    wild = ~((values >= results[0]) & (values <= results[1]))
    low, level_below = _lower_end(points, values, wild, wanted[0], seen[0], tolerance)
    # The upper end is the lower end of the mirror image.
    high, level_above = _lower_end(-points[::-1], values[::-1], wild[::-1], -wanted[1], -seen[1], tolerance)
    return Span(min(low, -high), max(low, -high), level_below, level_above)


def fit_segments(function: Function, starts: Array, widths: Array | float) -> tuple[Array, Array]:
    """For each segment, the first and last value of the line that follows the function with least squares."""
    points = starts + np.outer(_SHARES, widths)
    values = function(points)
    from_middle = _SHARES - 0.5
    middle, rise = values.mean(axis=0), from_middle @ values / (from_middle @ from_middle)
    return middle - rise / 2, middle + rise / 2


@np.errstate(all="ignore")
def fit_joined_segments(function: Function, knots: Array) -> Array:
    """The same for a table whose neighbouring segments share a value: those values, at the `knots`."""
    values = np.nan_to_num(function(knots), posinf=1e30, neginf=-1e30)
    first, last = fit_segments(function, knots[:-1], np.diff(knots))
    # Each fitted line would move both of its ends. A knot moves as far as the four ends around it agree,
    # which follows a smooth bend and leaves a corner where it is.
    at_first, at_last = np.nan_to_num([first - values[:-1], last - values[1:]], posinf=0, neginf=0)
    moves = np.array([at_first[:-1], at_last[:-1], at_first[1:], at_last[1:]])
    agreed = np.maximum(moves.min(axis=0), 0) + np.minimum(moves.max(axis=0), 0)
    return values + np.pad(agreed, 1)
