"""Fit a layer's function to the Xbar's table."""

from dataclasses import dataclass

import numpy as np

from kiwicha.hw.dla.config import TABLE_BITS, VALUE_BITS

from ..lowering import FloatLayer
from ..network import Array
from .calibration import Range

SEGMENTS = 1 << TABLE_BITS
LARGEST_ENTRY = (1 << VALUE_BITS - 2) - 1
"""Half the range, so that the rise from one entry to the next always fits."""
TOLERANCE = 0.02
"""Of the function's peak. A function that the table misses by more runs on the host."""
_HEADROOM, _SAMPLES = 2, 8193


@dataclass(frozen=True)
class Table:
    """A function at even steps from `start`. Beyond a flat end, holding its last value is no error."""

    start: float
    step: float
    values: Array
    flat: tuple[bool, bool]
    error: float
    """The largest over the calibrated range, as a share of the function's peak there."""


@np.errstate(all="ignore")
def fit_table(layer: FloatLayer, seen: Range, resolution: float) -> Table:
    """Cover the range `seen` with headroom, but spend no segment where nothing changes by `resolution`."""
    function = layer.function
    assert function is not None
    margin = (_HEADROOM - 1) * (seen.peak or 1)
    low = max(seen.low - margin if seen.low < 0 else 0, layer.low)
    high = min(seen.high + margin if seen.high > 0 or seen.low == 0 else 0, layer.high)
    points = np.linspace(low, high, _SAMPLES)
    values = function(points)
    far = function(
        np.clip(np.outer([low - margin, high + margin], 4.0 ** np.arange(8)), layer.low, layer.high)
    )

    # Stop short of where the function is undefined, or leaves the range of the results.
    wild = ~(np.abs(values) <= LARGEST_ENTRY * resolution)
    first = int(np.flatnonzero(wild & (points < seen.low)).max(initial=-1)) + 1
    last = int(np.flatnonzero(wild & (points > seen.high)).min(initial=_SAMPLES)) - 1
    low = min(points[first], seen.low) if first else low
    high = max(points[last], seen.high) if last < _SAMPLES - 1 else high
    flat = [
        bool(uncut and (np.abs(far[side] - values[end]) <= resolution / 2).all())
        for side, (uncut, end) in enumerate(((first == 0, 0), (last == _SAMPLES - 1, -1)))
    ]
    changing = [np.flatnonzero(~(np.abs(values - values[end]) <= resolution / 2)) for end in (0, -1)]
    if flat[0] and len(changing[0]):
        low = points[changing[0][0] - 1]
    if flat[1] and len(changing[1]):
        high = points[changing[1][-1] + 1]

    # Most functions that have a corner have it at zero, so put the end of a segment there.
    step = float(high - low) / (SEGMENTS - (low < 0 < high)) or 1.0
    start = float(np.floor(low / step) * step if low < 0 < high else low)
    knots, checked = start + step * np.arange(SEGMENTS + 1), np.linspace(seen.low, seen.high, _SAMPLES)
    table, truth = np.nan_to_num(function(knots), posinf=1e30, neginf=-1e30), function(checked)
    fitted = np.interp(np.clip(checked, layer.low, layer.high), knots, table)
    error = np.abs(fitted - truth).max() / max(np.abs(truth).max(), resolution)
    return Table(start, float(step), table, (flat[0], flat[1]), float(np.nan_to_num(error, nan=np.inf)))
