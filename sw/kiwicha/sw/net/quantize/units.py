"""Find the unit of which some real numbers are all whole multiples."""

import numpy as np

from ..arithmetic import Array
from .weights import own_steps

_MOST_HALVINGS = 12
_ROUNDING = 2.4e-7
"""Two roundings of binary32."""
_MOST_MULTIPLES = 1 << 16


def is_power_of_two(values: Array) -> bool:
    return bool((np.abs(np.frexp(values)[0]) == 0.5).all())


def finer_unit(unit: Array, *values: Array) -> Array | None:
    """`unit`, halved until it divides all finite `values`. Unless a power of two, it may just miss."""
    tolerance = 0 if is_power_of_two(unit) else _ROUNDING
    for _ in range(_MOST_HALVINGS + 1):
        misses = np.zeros((), bool)
        for each in values:
            multiples = np.where(np.isfinite(each), each, 0) / unit
            misses = misses | (np.abs(multiples - np.rint(multiples)) > tolerance * np.abs(multiples))
        if not misses.any():
            return unit
        unit = np.where(misses, unit / 2, unit)
    return None


def _exact_units(rows: Array) -> Array:
    """The greatest power of two that divides each row, or 0 if the multiples would be too large."""
    finest = 2.0 ** np.frexp(np.abs(rows).max(axis=1))[1] / _MOST_MULTIPLES
    multiples = rows / finest[:, None]
    bits = np.bitwise_or.reduce(multiples.astype(np.int64), axis=1)
    return finest * (bits & -bits) * (multiples == np.rint(multiples)).all(axis=1)


def _units(rows: Array) -> Array:
    units = _exact_units(rows)
    units[units == 0] = own_steps(rows[units == 0], 255) if (units == 0).any() else 0
    return units


def row_units(rows: Array) -> Array | None:
    """A unit for each row of weights, the same for all if bytes still hold them. None for float weights."""
    (shared,) = _units(rows.reshape(1, -1))
    if shared and np.abs(rows).max() <= 128 * shared:
        return np.full(len(rows), shared)
    units, empty = _units(rows), ~rows.any(axis=1)
    if not (empty | (units > 0)).all():
        return None
    return np.where(empty, units.max() or 1.0, units)
