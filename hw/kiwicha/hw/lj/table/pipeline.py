"""A pair's force or energy from tables, in 8 DSP blocks."""

from collections.abc import Sequence

from amaranth import Array, Cat, Const, Mux, signed
from amaranth.hdl import ShapeLike
from amaranth.lib import data

from ...pipeline import Stages, Timed
from .layout import ENERGY_PART, EXPONENT_STEP, FORCE_PART, SQUARE_BITS, WRITE, TableShape
from .loaded import LoadedPipeline
from .lookup import (
    SIZE_BITS,
    VALUE_BITS,
    Distance,
    Tables,
    normalized,
    parabola,
    rounded_sizes,
    rounded_with_sign,
    sum_of_squares,
)

TOP_BITS = 6
"""Of a size, where it multiplies what its rounding left out."""
FACTOR_BITS = 17
"""One operand of a DSP block, on any FPGA."""


class TablePipeline(LoadedPipeline):
    """The `force` on an atom that lies `x`, `y`, `z` from another, by the potential in `table`.

    One pair a cycle; it never stalls. Swapping the atoms negates the force exactly. With `energy`, the
    first axis has the pair's energy instead, and the others are zero. `inside` says that the pair is within
    its table's cutoff. If it is also below the table's floor it is `too_close`, and has no force. All
    results are zero in an idle cycle. The stream `writes` loads the tables. Uses 8 DSP blocks.
    """

    def __init__(self, shape: TableShape, *, meta: ShapeLike = 0) -> None:
        self._shape = shape
        operands = dict.fromkeys("xyz", signed(shape.distance_bits))
        super().__init__(
            WRITE, {**operands, "table": range(shape.tables), "energy": 1}, self._datapath, meta=meta
        )

    def _datapath(self, s: Stages, *, table: Timed, energy: Timed, **apart: Timed) -> dict[str, Timed]:
        shape = self._shape
        tables = Tables(s, self.writes, tables=shape.tables, rows=shape.rows)
        distances, far = rounded_sizes(s, list(apart.values()), shape.position_fraction)
        square = sum_of_squares(s, distances, _crossed(s, distances))
        place = normalized(s, square)

        below_cutoff, below_floor = tables.limits(table, square)
        s.advance()

        inside = s.register(self._valid.now & ~far.now & below_cutoff.now, name="inside")
        row, share = tables.row(table, place)

        # One memory has the rows of both, since a pair reads only one.
        given = self.writes
        chosen = given.valid & given.p.part.matches(FORCE_PART, ENERGY_PART)
        write = chosen, Cat(given.p.index[: tables.row_bits], given.p.part[0]), given.p.word
        word = s.ram(2 * shape.rows, write=write, read=Cat(row.now, energy.now), name="rows")
        value, exponent = parabola(s, word, share)

        counts = s.wire(inside.now & ~below_floor.now)
        forces = _scaled(s, shape, value, exponent, distances, energy, counts)
        return {
            "force": s.wire(Cat(each.now for each in forces), data.ArrayLayout(signed(shape.force_bits), 3)),
            "inside": inside,
            "too_close": s.wire(inside.now & below_floor.now),
        }


def _crossed(s: Stages, distances: Sequence[Distance]) -> Timed:
    """Twice each size times what its rounding left out, in LUTs. The size's top bits are enough."""
    halves = []
    for each in distances:
        top, rest = Cat(1, each.size.now[-TOP_BITS:]), each.rest.now
        rows = [top & bit.replicate(len(top)) for bit in rest]
        halves.append(s.register(rows[0] + rows[1].shift_left(1), name="crossed_low"))
        halves.append(s.register(rows[2] - rows[3].shift_left(1), name="crossed_high"))
    s.advance()

    low, high = s.side_by_side(*(lambda at=at: s.total(halves[at::2], "crossed") for at in range(2)))
    total = s.register(low.now + high.now.shift_left(2), signed(TOP_BITS + 7), name="crossed")
    s.advance()

    product_fraction = TOP_BITS + 1 + TableShape.position_fraction
    return s.wire(total.now.shift_left(SQUARE_BITS + 1 - product_fraction))


def _scaled(
    s: Stages,
    shape: TableShape,
    value: Timed,
    exponent: Timed,
    distances: Sequence[Distance],
    energy: Timed,
    counts: Timed,
) -> list[Timed]:
    """The value times each distance, rounded. For an energy, the distances are a half, 0 and 0."""
    dropped = VALUE_BITS - 1 - FACTOR_BITS
    negative = s.wire(value.now[-1])
    flipped = s.register(value.now[dropped - 1 : -1] ^ negative.now.replicate(FACTOR_BITS + 1))
    s.advance()

    factor = s.register(Mux(counts.now, (flipped.now + 1)[1:], 0), FACTOR_BITS, name="factor")
    sizes = [
        s.register(Mux(energy.now, 0 if axis else 1 << SIZE_BITS - 1, each.size.now), SIZE_BITS, name="size")
        for axis, each in enumerate(distances)
    ]
    s.advance(2)

    products = [s.register(factor.now * size.now, name="product") for size in sizes]
    signs = [s.register(each.negative.now & ~energy.now ^ negative.now, name="sign") for each in distances]
    s.advance()

    # Each keeps one bit after the point.
    shifts = range(0, shape.most_exponent + 1, EXPONENT_STEP)
    choice = exponent.now[1:][: (len(shifts) - 1).bit_length()]
    halves = [
        s.register(
            Array(Cat(Const(0, shift), each.now)[SIZE_BITS - 1 :][: shape.force_bits] for shift in shifts)[
                choice
            ]
            ^ sign.now.replicate(shape.force_bits),
            shape.force_bits,
            name="halves",
        )
        for each, sign in zip(products, signs, strict=True)
    ]
    s.advance()

    forces = [rounded_with_sign(s, each, sign) for each, sign in zip(halves, signs, strict=True)]
    s.advance()
    return forces
