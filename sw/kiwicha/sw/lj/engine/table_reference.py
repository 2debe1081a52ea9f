"""What a table pipeline computes for a pair, bit for bit, in numpy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from amaranth import Shape
from amaranth.lib import data
from numpy.typing import NDArray

from kiwicha.hw.lj import EngineConfig
from kiwicha.hw.lj.engine import tabulated
from kiwicha.hw.lj.engine.tabulated import LIMB, WEIGHT_DROP, WEIGHT_GUARD
from kiwicha.hw.lj.table import TableShape, layout
from kiwicha.hw.lj.table.layout import LIMITS, MANTISSA_BITS, OCTAVE, OCTAVES, ROW, SHARE_BITS, SQUARE_BITS
from kiwicha.hw.lj.table.lookup import SIZE_BITS, VALUE_BITS
from kiwicha.hw.lj.table.pipeline import FACTOR_BITS, TOP_BITS
from kiwicha.hw.pipeline import round_half_up

from .arithmetic import Terms

Array = NDArray[Any]


def _fields(record: data.StructLayout, words: Array) -> dict[Any, Array]:
    found = {}
    for name, field in record:
        value = words >> field.offset & 2**field.width - 1
        found[name] = value - (value >> field.width - 1 << field.width) * Shape.cast(field.shape).signed
    return found


class Words:
    """The memories of one set of tables after `writes`, which has an address and a word in each row."""

    def __init__(self, writes: Array, *, tables: int, rows: int, first_part: int = 0) -> None:
        address, words = writes.astype(np.int64).T
        part, index = divmod(address, 2 ** layout.WRITE["index"].width)
        memories = [np.zeros(depth, np.int64) for depth in (tables, tables * OCTAVES, rows, rows)]
        for number, memory in enumerate(memories, first_part):
            memory[index[part == number]] = words[part == number]
        self._limits, self._octaves = _fields(LIMITS, memories[0]), _fields(OCTAVE, memories[1])
        self._rows, self._row_count = [_fields(ROW, each) for each in memories[2:]], rows

    @classmethod
    def of(cls, shape: TableShape, writes: Array) -> "Words":
        return cls(writes, tables=shape.tables, rows=shape.rows)

    def limits(self, table: Array, square: Array) -> list[Array]:
        """Whether each pair is below its table's cutoff, and below its floor."""
        return [square >> SQUARE_BITS - field.width < self._limits[name][table] for name, field in LIMITS]

    def row(self, table: Array, square: Array) -> tuple[Array, Array]:
        """The number of the row, and the signed place within it."""
        square = square & 2**SQUARE_BITS - 1
        octave = np.minimum(SQUARE_BITS - np.frexp(square)[1].astype(np.int64), OCTAVES - 1)
        mantissa = square << octave >> SQUARE_BITS - 1 - MANTISSA_BITS & 2**MANTISSA_BITS - 1
        entry = np.asarray(table, np.int64) * OCTAVES + octave
        moved = mantissa << self._octaves["split"][entry]
        row = self._octaves["first_row"][entry] + (moved >> MANTISSA_BITS) & self._row_count - 1
        return row, (moved >> MANTISSA_BITS - SHARE_BITS & 2**SHARE_BITS - 1) - 2 ** (SHARE_BITS - 1)

    def parabola(self, row: Array, share: Array, *, energy: bool) -> tuple[Array, Array]:
        """A row's value, with two more bits after the point, and its exponent."""
        value, slope, bend, exponent = (column[row] for column in self._rows[energy].values())
        steepness = slope + (bend * share >> SHARE_BITS - 1)
        return 4 * value + (steepness * share >> SHARE_BITS - 3), exponent


class Sizes(NamedTuple):
    size: Array
    rest: Array
    near: Array
    square: Array


def sizes_of(apart: Array, point: int, top_bits: int) -> Sizes:
    """Each distance's rounded size and what that left out, whether all are below 1, and r squared."""
    low = point - SIZE_BITS
    rounded = np.abs(apart) + 2 ** (low - 1)
    size, rest = rounded >> low & 2**SIZE_BITS - 1, (rounded & 2**low - 1) - 2 ** (low - 1)
    crossed = ((2 * (size >> SIZE_BITS - top_bits) + 1) * rest).sum(axis=0)
    square = (size * size).sum(axis=0) + (crossed << SQUARE_BITS >> top_bits + point)
    return Sizes(size, rest, rounded.max(axis=0) >> point == 0, np.maximum(square, 0))


class TableTerms(NamedTuple):
    force: Array
    """3 x pairs. For the energy, that is in the first row."""
    inside: Array
    too_close: Array


def table_terms(
    shape: TableShape, words: Words, apart: Array, table: Array, *, energy: bool = False
) -> TableTerms:
    """The results of a `TablePipeline`. `apart` is 3 x pairs."""
    apart = np.asarray(apart, np.int64)
    size, _, near, square = sizes_of(apart, shape.position_fraction, TOP_BITS)
    below_cutoff, below_floor = words.limits(table, square)
    inside = near & below_cutoff
    value, exponent = words.parabola(*words.row(table, square), energy=energy)

    dropped = VALUE_BITS - 1 - FACTOR_BITS
    factor = round_half_up(np.where(value < 0, ~value, value), dropped) * (inside & ~below_floor)
    negative = (apart < 0) & (not energy) ^ (value < 0)
    if energy:
        size = np.array([[2 ** (SIZE_BITS - 1)], [0], [0]])
    magnitude = round_half_up(factor * size << exponent, SIZE_BITS)
    return TableTerms(np.where(negative, -magnitude, magnitude), inside, inside & below_floor)


def tabulated_terms(
    config: EngineConfig, words: Sequence[Words], apart: Array, table: Array, charges: Array, excluded: Array
) -> Terms:
    """The results of the engine's pipeline, from its two sets of tables. `charges` are their products."""
    point = config.precision.position_fraction
    size, rest, near, square = sizes_of(apart, point, tabulated.FINE_TOP_BITS)
    tables = table, excluded.astype(np.int64)
    (pair_inside, pair_close), (coulomb_inside, coulomb_close) = map(
        Words.limits, words, tables, [square] * 2
    )
    has_pair, has_coulomb = near & pair_inside & ~excluded, near & coulomb_inside & (charges != 0)
    too_close = has_pair & pair_close | has_coulomb & coulomb_close
    pair_row, coulomb_row = map(Words.row, words, tables, [square] * 2)

    def pair_term(energy: bool) -> Array:
        value, exponent = words[0].parabola(*pair_row, energy=energy)
        return (value << exponent) * (has_pair & ~too_close)

    def coulomb_term(energy: bool) -> Array:
        value, exponent = words[1].parabola(*coulomb_row, energy=energy)
        weighted = round_half_up(value, WEIGHT_DROP) * charges >> 2 * LIMB - WEIGHT_DROP - WEIGHT_GUARD
        return (weighted << exponent >> WEIGHT_GUARD) * (has_coulomb & ~too_close)

    factor = pair_term(False) + coulomb_term(False)
    high, low = divmod(
        round_half_up(np.where(factor < 0, ~factor, factor), tabulated.FACTOR_FRACTION), 2**LIMB
    )
    rest_bits = point - SIZE_BITS
    small = (low * size >> LIMB - rest_bits) + high * rest
    magnitude = round_half_up(high * size + (small >> rest_bits), 1)
    force = np.where((apart < 0) ^ (factor < 0), -magnitude, magnitude)
    inside = near & (pair_inside | coulomb_inside) & ~excluded
    return Terms(inside, too_close, pair_term(True), force, coulomb_term(True))
