"""Put a policy's curves into the actor's tables, and the bit-exact reference for looking one up."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from kiwicha.hw.actor.activation import (
    FIRST_TABLE,
    GUARD_BITS,
    INNER_BITS,
    SEGMENT_BITS,
    TABLE_SEGMENTS,
    TANH_CODE,
    tanh_table,
)
from kiwicha.hw.actor.layout import VALUE_BITS
from kiwicha.hw.config import InputError

from .curve import Curve, Floats

Integers = NDArray[np.int64]

_HALF = 1 << VALUE_BITS - 1
_ZONE = TABLE_SEGMENTS // 2
_OUTER_WIDTH, _INNER_WIDTH = (1 << VALUE_BITS) // _ZONE, (1 << INNER_BITS) // _ZONE
_FIT_POINTS = 32


def fixed_tanh(values: Integers) -> Integers:
    """From Q3.12 to Q0.15."""
    first, rise = tanh_table()
    segment, fraction = np.divmod(values, 1 << SEGMENT_BITS)
    return (first[segment] + (rise[segment] * fraction >> SEGMENT_BITS)) >> GUARD_BITS


def look_up(values: Integers, table: Integers) -> Integers:
    """Interpolate in rows of a first value and a rise: coarse segments, then fine ones around zero."""
    inner = (values >= -(1 << INNER_BITS - 1)) & (values < 1 << INNER_BITS - 1)
    width = np.where(inner, _INNER_WIDTH, _OUTER_WIDTH)
    segment, fraction = np.divmod(values, width)
    row = segment % _ZONE + inner * _ZONE
    return table[row, 0] + (table[row, 1] * fraction + width // 2) // width


def activate(values: Integers, codes: Integers, tables: Integers) -> Integers:
    """Each column of `values` through the curve of its code: none, the tanh, or one of `tables`."""
    results = values.copy()
    for code in np.unique(codes[codes >= TANH_CODE]):
        part = values[..., codes == code]
        results[..., codes == code] = (
            fixed_tanh(part) if code == TANH_CODE else look_up(part, tables[code - FIRST_TABLE])
        )
    return results


@dataclass(frozen=True)
class Domain:
    """The inputs that a table provides for, and whether the curve is level past each end."""

    low: float
    high: float
    level_below: bool
    level_above: bool

    @property
    def origin(self) -> float:
        """Where the fine segments lie: at zero, where activations bend, unless that is far away."""
        middle = (self.low + self.high) / 2
        return middle if abs(middle) > 2 * (self.high - self.low) else 0.0


@dataclass(frozen=True, eq=False)
class Table:
    """An input is `domain.origin + step * integer`, and a result `result_origin + result_step * integer`."""

    code: int
    curve: Curve
    domain: Domain
    step: float
    result_step: float
    result_origin: float
    rows: Integers


def _domain(curve: Curve, seen: Floats, headroom: float) -> Domain:
    """Wider than the inputs `seen`, as far as the results stay of their size and have not levelled out."""
    least, most = float(seen.min()), float(seen.max())
    room = (headroom - 1) / 2 * (most - least) + 1e-6 * max(abs(least), abs(most), 1e-6)
    low, high = least - room, most + room
    results = curve(np.linspace(least, most, 1024))
    swing = float(np.ptp(results))
    wild = curve.x[abs(curve.y - (results.min() + swing / 2)) > 2 * headroom * swing + abs(results).max()]
    low, high = wild[wild < least].max(initial=low), wild[wild > most].min(initial=high)

    unlike_first, unlike_last = (
        np.flatnonzero(abs(curve.y - end) > swing / 2**17) for end in curve.y[[0, -1]]
    )
    if not len(unlike_first):
        return Domain(low, high, True, True)
    start, end = curve.x[max(unlike_first[0] - 1, 0)], curve.x[min(unlike_last[-1] + 1, len(curve.x) - 1)]
    # A curve that ends, as a logarithm does, is not level there.
    below, above = bool(low <= start > curve.x[0]), bool(high >= end < curve.x[-1])
    return Domain(min(start, high) if below else low, max(end, low) if above else high, below, above)


def _fit(code: int, curve: Curve, domain: Domain, step: float) -> Table:
    """Fit a line to each segment by least squares."""
    signed = np.roll(np.arange(-_ZONE // 2, _ZONE // 2), _ZONE // 2)
    widths = np.repeat([_OUTER_WIDTH, _INNER_WIDTH], _ZONE) * step
    starts = domain.origin + np.tile(signed, 2) * widths
    shares = (np.arange(_FIT_POINTS) + 0.5) / _FIT_POINTS
    rise, first = np.polyfit(shares, curve(starts + np.outer(shares, widths)), 1)

    used = (starts <= domain.high + step) & (starts + widths >= domain.low - step)
    ends = np.stack([first, first + rise])
    bottom, top = ends[:, used].min(), ends[:, used].max()
    # A rise has no more bits than a value, so a curve that jumps gets a coarser step.
    span = max(top - bottom, 2 * abs(rise[used]).max(), 1e-9 * abs(top), 1e-30)
    result_step, result_origin = span / (2 * _HALF - 512), (top + bottom) / 2
    first, last = np.rint(np.where(used, ends - result_origin, 0) / result_step).astype(np.int64)
    return Table(
        code, curve, domain, step, result_step, result_origin, np.column_stack([first, last - first])
    )


class Tables:
    """The tables of one policy. Neurons with the same curve share one, in whichever layers they are."""

    def __init__(self, inputs: Iterable[tuple[Curve, Floats]], headroom: float, most: int) -> None:
        """`inputs` has each neuron's curve, with the values that the calibration gives it."""
        seen: defaultdict[Curve, list[float]] = defaultdict(list)
        for curve, values in inputs:
            seen[curve] += [values.min(), values.max()]
        self._seen, self._headroom, self._most = seen, headroom, most
        self._tables: list[Table] = []

    def domain(self, curve: Curve) -> Domain:
        return _domain(curve, np.array(self._seen[curve]), self._headroom)

    def table(self, curve: Curve, least_step: float) -> Table:
        """One for `curve` whose input's step is no finer than the sums that feed it."""
        for table in self._tables:
            if table.curve == curve and table.step >= least_step:
                return table
        if len(self._tables) == self._most:
            raise InputError(
                f"{curve.name} needs a table, and the core's {self._most} are taken; "
                f"set tables={self._most + 1}"
            )
        domain = self.domain(curve)
        reach = max(domain.origin - domain.low, domain.high - domain.origin) / (_HALF - 1)
        # With a power of two, a kink at a whole number falls between two segments.
        step = 2.0 ** np.ceil(np.log2(max(reach, least_step)))
        # A curve may be steeper than one segment. The next segment outside then has its true limit.
        below, above = (level * _INNER_WIDTH * step for level in (domain.level_below, domain.level_above))
        domain = replace(domain, low=domain.low - below, high=domain.high + above)
        self._tables.append(_fit(FIRST_TABLE + len(self._tables), curve, domain, step))
        return self._tables[-1]

    @property
    def rows(self) -> Integers:
        """Of all tables so far."""
        return np.array([table.rows for table in self._tables], np.int64).reshape(-1, TABLE_SEGMENTS, 2)
