"""The solver's inner loop.

The density is `[q, p]` in float32, inside a margin of zeros, so that no stencil needs a special edge. A step
sweeps it once, in place: the kick runs one band of rows ahead of the drift, so both work in the cache.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from .vectors import LANES, load, slide, spread, store, total

MARGIN = LANES
MAX_SHIFT = MARGIN - 4
"""In cells a step."""
CHARGE_TOLERANCE = 1e-4
BAND = LANES
"""Rows that are kicked, or drifted, at a time. No drift reaches further."""
RING = 4 * BAND
"""Kicked rows that are kept, by their number modulo this."""
FLOOR = 1e-24
"""Added to each cell. Empty cells would else decay to denormal numbers, which processors are slow at."""
DRIFT_TAPS = 5
"""The cubic's four, and one more because the columns of a vector may straddle a whole shift."""

Singles = NDArray[np.float32]
Doubles = NDArray[np.float64]
Vector = Any
"""Exists only in compiled code."""


def _compiled(function: Callable[..., Any]) -> Any:
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # there is no writable folder for the cache
        return numba.njit(function, **options)


_inlined: Any = numba.njit(inline="always")


@_compiled
def exact(weight: float) -> float:
    """Round so that float32 holds the weights and their sum; else charge drifts by 1e-8 a step."""
    return np.rint(weight * 2.0**23) * 2.0**-23


@_compiled
def cubic(x: float) -> tuple[float, float, float, float]:
    """Lagrange's weights for the points -1, 0, 1 and 2."""
    before = exact(x * (x - 1) * (x - 2) * (-1 / 6))
    after = exact((x + 1) * x * (x - 2) * -0.5)
    last = exact((x + 1) * x * (x - 1) * (1 / 6))
    return before, 1 - before - after - last, after, last


@_compiled
def _convolve(taps: Singles, profile: Singles, out: Singles) -> None:
    """`out[i] = sum(taps[i - j + size - 1] * profile[j])`"""
    size = len(profile)
    for block in range(0, size, LANES):
        a = b = c = d = spread(0.0)
        for j in range(0, size, 4):
            at = block - j + size - 1
            a = a + load(taps, at) * spread(profile[j])
            b = b + load(taps, at - 1) * spread(profile[j + 1])
            c = c + load(taps, at - 2) * spread(profile[j + 2])
            d = d + load(taps, at - 3) * spread(profile[j + 3])
        store(out, block, (a + b) + (c + d))


@_inlined
def _interpolate(row: Singles, at: int, w0: Vector, w1: Vector, w2: Vector, w3: Vector) -> Vector:
    return w0 * load(row, at) + w1 * load(row, at + 1) + w2 * load(row, at + 2) + w3 * load(row, at + 3)


@_inlined
def _damp(before: Vector, here: Vector, after: Vector, damping: Singles, block: int, size: int) -> Vector:
    sides = load(damping, block) * slide(before, here, 15)
    sides = sides + load(damping, 2 * size + block) * slide(here, after, 1)
    return sides + load(damping, size + block) * here


@_compiled
def _kick_and_damp(
    density: Singles,
    band: Singles,
    first: int,
    offsets: NDArray[np.int32],
    weights: Singles,
    damping: Singles,
) -> None:
    """Shift `BAND` rows from `first` on along p, and apply the Fokker-Planck stencil, into `band`."""
    size, stride = len(offsets), density.shape[1]
    zero = spread(0.0)
    for row in range(first, first + BAND):
        at, to = (row + MARGIN) * stride + MARGIN + offsets[row] - 1, row % RING * stride
        w0, w1 = spread(weights[0, row]), spread(weights[1, row])
        w2, w3 = spread(weights[2, row]), spread(weights[3, row])
        before, here = zero, _interpolate(density, at, w0, w1, w2, w3)
        for block in range(0, size - LANES, LANES):
            after = _interpolate(density, at + block + LANES, w0, w1, w2, w3)
            store(band, to + block, _damp(before, here, after, damping, block, size))
            before, here = here, after
        store(band, to + size - LANES, _damp(before, here, zero, damping, size - LANES, size))


@_compiled
def _drift(
    band: Singles, density: Singles, first: int, offsets: NDArray[np.int32], weights: Singles, sums: Singles
) -> None:
    """Shift each column along q, for `BAND` rows from `first` on. Each row's sum is a vector of `sums`."""
    size, stride = weights.shape[1], density.shape[1]
    sums[:] = 0
    for block in range(0, size, LANES):
        w0, w1, w2 = load(weights, block), load(weights, size + block), load(weights, 2 * size + block)
        w3, w4 = load(weights, 3 * size + block), load(weights, 4 * size + block)
        start, top = (first + MARGIN) * stride + MARGIN + block, first + offsets[block // LANES]
        a, b = load(band, top % RING * stride + block), load(band, (top + 1) % RING * stride + block)
        c, d = load(band, (top + 2) % RING * stride + block), load(band, (top + 3) % RING * stride + block)
        for row in range(BAND):
            e = load(band, (top + row + 4) % RING * stride + block)
            value = w0 * a + w4 * e + w1 * b + w3 * d + w2 * c + spread(FLOOR)
            store(density, start + row * stride, value)
            store(sums, row * LANES, load(sums, row * LANES) + value)
            a, b, c, d = b, c, d, e


@_compiled
def radiated(profile: Singles, taps: Singles, work: Singles) -> float:
    """The power, as a quadratic form of the profile."""
    _convolve(taps, profile, work)
    power = 0.0
    for row in range(len(profile)):
        power += np.float64(work[row]) * profile[row]
    return power


@_compiled
def advance(
    density: Singles,
    band: Singles,
    profile: Singles,
    rf: Doubles,
    wake_taps: Singles,
    power_taps: Singles,
    drift_offsets: NDArray[np.int32],
    drift_weights: Singles,
    damping: Singles,
    modulation: Doubles,
    power: Doubles,
) -> float:
    """One step for each value of `modulation`. Returns the share of charge that had to be made up.

    Stops, and returns infinity, if a kick passes `MAX_SHIFT`.
    """
    size, lost = len(profile), 0.0
    wake, sums = np.empty(size, np.float32), np.empty(BAND * LANES, np.float32)
    offsets, weights = np.empty(size, np.int32), np.empty((4, size), np.float32)
    for step in range(len(modulation)):
        _convolve(wake_taps, profile, wake)
        voltage, inside = 1 + modulation[step], True
        for row in range(size):
            origin = wake[row] - voltage * rf[row]
            inside &= abs(origin) < MAX_SHIFT
            whole = np.floor(origin)
            offsets[row] = np.int32(whole)
            weights[0, row], weights[1, row], weights[2, row], weights[3, row] = cubic(origin - whole)
        if not inside:
            return np.inf
        band[RING - BAND :] = 0
        _kick_and_damp(density, band, 0, offsets, weights, damping)
        charge = 0.0
        for first in range(0, size, BAND):
            if first + BAND < size:
                _kick_and_damp(density, band, first + BAND, offsets, weights, damping)
            else:
                band[size % RING : size % RING + BAND] = 0
            _drift(band, density, first, drift_offsets, drift_weights, sums)
            for row in range(BAND):
                profile[first + row] = total(load(sums, row * LANES))
                charge += profile[first + row]
        if abs(charge - 1) > CHARGE_TOLERANCE:  # what crosses the edge would in truth damp back
            lost += abs(charge - 1)
            density /= np.float32(charge)
            profile /= np.float32(charge)
        power[step] = radiated(profile, power_taps, wake)
    return lost
