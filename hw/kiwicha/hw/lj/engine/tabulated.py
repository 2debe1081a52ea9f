"""The format `table`: a pair's force and energy from two sets of tables, in one pass. 28 DSP blocks.

The first set has a curve for each two species. The second has two that the product of the charges
multiplies: one for plain pairs, and one for those within a molecule, which get nothing from the first set.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from amaranth import Cat, Mux, signed

from ...pipeline import Stages, Timed
from ..table.layout import ENERGY_PART, FORCE_PART, ROW, SQUARE_BITS, WRITE
from ..table.loaded import LoadedPipeline
from ..table.lookup import (
    SIZE_BITS,
    VALUE_BITS,
    Distance,
    Place,
    Tables,
    normalized,
    parabola,
    rounded_sizes,
    rounded_with_sign,
    sum_of_squares,
)
from .config import CHARGE_BITS, EngineConfig
from .layout import force_layout, tally_layout

COULOMB_PART, COULOMB_ROWS = 4, 512
MOST_EXPONENTS = (16, 22)
"""Of a force's row, and of an energy's."""
FINE_TOP_BITS = 16
"""Of a size, where it multiplies what its rounding left out."""
LIMB = 17
"""Unsigned bits that any FPGA's DSP block takes."""
WEIGHT_DROP = VALUE_BITS - 1 - LIMB
"""Bits that a value loses before the charges multiply it."""
WEIGHT_GUARD = 6
"""Bits that a value keeps below its last, once the charges have multiplied it."""
FACTOR_FRACTION = 4
"""Of a term of the force's factor."""


class _Term(NamedTuple):
    """What one set of tables gives: a value and its exponent, for the force and for the energy."""

    inside: Timed
    close: Timed
    values: list[tuple[Timed, Timed]]


class TabulatedPipeline(LoadedPipeline):
    """As `PairPipeline`, with the two atoms' charges, and whether the pair is `excluded`.

    A charge is above ``-2**17``. The stream `writes` loads the tables.
    """

    def __init__(self, config: EngineConfig) -> None:
        self._config = config
        operands: dict[str, Any] = dict.fromkeys("xyz", signed(config.precision.difference_bits))
        operands |= dict.fromkeys(("charge", "other_charge"), signed(CHARGE_BITS))
        super().__init__(
            WRITE, {**operands, "species": 2 * config.species_bits, "excluded": 1}, self._datapath
        )

    def _datapath(
        self,
        s: Stages,
        *,
        species: Timed,
        excluded: Timed,
        charge: Timed,
        other_charge: Timed,
        **apart: Timed,
    ) -> dict[str, Timed]:
        config, point = self._config, self._config.precision.position_fraction
        charged = s.register(charge.now.any() & other_charge.now.any(), name="charged")
        distances, far = rounded_sizes(s, list(apart.values()), point)
        place = normalized(s, sum_of_squares(s, distances, _crossed(s, distances, point)))

        curves = Tables(s, self.writes, tables=config.species**2, rows=config.table_rows)
        pair = _look_up(s, curves, species, place)
        curves = Tables(s, self.writes, tables=2, rows=COULOMB_ROWS, first_part=COULOMB_PART)
        coulomb = _look_up(s, curves, excluded, place)

        s.start_after(pair.inside)
        near = s.wire(self._valid.now & ~far.now)
        has_pair = s.register(near.now & pair.inside.now & ~excluded.now, name="has_pair")
        has_coulomb = s.register(near.now & coulomb.inside.now & charged.now, name="has_coulomb")
        inside = s.register(near.now & (pair.inside.now | coulomb.inside.now) & ~excluded.now, name="inside")
        s.advance()

        too_close = s.register(
            has_pair.now & pair.close.now | has_coulomb.now & coulomb.close.now, name="too_close"
        )
        s.advance()

        pair_counts, coulomb_counts = (
            s.register(each.now & ~too_close.now) for each in (has_pair, has_coulomb)
        )
        weighted = _weighted(s, coulomb.values, charge, other_charge)
        factor, energy = _fixed_point(s, pair.values, pair_counts, guard=0)
        coulomb_factor, coulomb_energy = _fixed_point(s, weighted, coulomb_counts, guard=WEIGHT_GUARD)
        forces = _forces(
            s, s.total([factor, coulomb_factor], "factor"), distances, config.precision.force_bits
        )
        force = Cat(*(each.now for each in forces), too_close.now)
        tally = Cat(energy.now, inside.now, too_close.now, coulomb_energy.now)
        return {
            "force": s.wire(force, force_layout(config.precision.force_bits), name="force"),
            "tally": s.wire(tally, tally_layout(config), name="tally"),
        }


def _crossed(s: Stages, distances: Sequence[Distance], point: int) -> Timed:
    """Twice each size times what its rounding left out."""
    products = [s.register(Cat(1, each.size.now[-FINE_TOP_BITS:]) * each.rest.now) for each in distances]
    total = s.total(products, "crossed")
    return s.wire(total.now.shift_right(FINE_TOP_BITS + point - SQUARE_BITS))


def _look_up(s: Stages, tables: Tables, table: Timed, place: Place) -> _Term:
    inside, close = tables.limits(table, place.square)
    row, share = tables.row(table, place)
    words = [
        tables.read(part, 2**tables.row_bits, ROW.size, row.now, "rows") for part in (FORCE_PART, ENERGY_PART)
    ]
    return _Term(inside, close, [parabola(s, word, share) for word in words])


def _weighted(
    s: Stages, values: Sequence[tuple[Timed, Timed]], charge: Timed, other: Timed
) -> list[tuple[Timed, Timed]]:
    """Each value, rounded to one operand, times the two charges as fractions of ``2**17``."""
    s.start_after(values[0][0])
    with s.earlier(1):
        # The last cycle of a long delay is a register of its own.
        with s.earlier(1):
            operands = [s.register(each.now, name="charge") for each in (charge, other)]
        both = s.register(operands[0].now * operands[1].now, name="charges")
    rounded = [s.register((value.now[WEIGHT_DROP - 1 :] + 1)[1:], signed(LIMB + 1)) for value, _ in values]
    s.advance()

    limbs = both.now[:LIMB], both.now[LIMB : 2 * LIMB + 1].as_signed()
    products = [[s.register(value.now * limb, name="weighted") for limb in limbs] for value in rounded]
    s.advance()

    sums = [s.register(high.now + low.now.shift_right(LIMB), signed(2 * LIMB + 1)) for low, high in products]
    s.advance()

    kept = [s.wire(each.now.shift_right(LIMB - WEIGHT_DROP - WEIGHT_GUARD)) for each in sums]
    return [(value, exponent) for value, (_, exponent) in zip(kept, values, strict=True)]


def _fixed_point(s: Stages, values: Sequence[tuple[Timed, Timed]], counts: Timed, guard: int) -> list[Timed]:
    """Each value shifted by its exponent, less its `guard` bits. It is zero unless it `counts`."""
    terms = []
    for (value, exponent), most in zip(values, MOST_EXPONENTS, strict=True):
        s.start_after(value)
        partly = s.register(value.now << exponent.now[:3], name="partly_shifted")
        s.advance()

        shifted = (partly.now << Cat(0, 0, 0, exponent.now[3:])).shift_right(guard)
        terms.append(s.register(Mux(counts.now, shifted, 0), signed(VALUE_BITS + most), name="term"))
    return terms


def _forces(s: Stages, factor: Timed, distances: Sequence[Distance], bits: int) -> list[Timed]:
    """The factor times each distance, rounded. Three DSP blocks for each axis."""
    negative = s.wire(factor.now[-1])
    flipped = s.register(factor.now[FACTOR_FRACTION - 1 : -1] ^ negative.now.replicate(2 * LIMB + 1))
    s.advance()

    size = s.register((flipped.now + 1)[1:], 2 * LIMB, name="factor_size")
    s.advance(2)

    start, low, high, forces = s.cycle, size.now[:LIMB], size.now[LIMB:], []
    for each in distances:
        s.cycle, rest_bits = start, len(each.rest)
        main, minor, crossed = (
            s.register(product, name="product")
            for product in (high * each.size.now, low * each.size.now, high * each.rest.now)
        )
        s.advance()

        small = s.register(minor.now[LIMB - rest_bits :] + crossed.now, name="small")
        s.advance()

        halves = s.register(main.now + small.now.shift_right(rest_bits), LIMB + SIZE_BITS, name="halves")
        sign = s.register(each.negative.now ^ negative.now, name="sign")
        s.advance()

        flipped = s.register(halves.now[:bits] ^ sign.now.replicate(bits), name="flipped")
        s.advance()

        forces.append(rounded_with_sign(s, flipped, sign))
        s.advance()
    return forces
