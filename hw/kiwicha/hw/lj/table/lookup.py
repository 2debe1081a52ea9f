"""From a pair's distances to the value of its table: the stages that every table pipeline has."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from amaranth import Cat, Const, Mux, Value, signed

from ...pipeline import READ_LATENCY, Stages, Timed
from .layout import (
    LIMITS,
    LIMITS_PART,
    MANTISSA_BITS,
    MOST_SPLIT,
    OCTAVE,
    OCTAVE_PART,
    OCTAVES,
    ROW,
    SHARE_BITS,
    SQUARE_BITS,
)

SIZE_BITS = 18
"""A distance is rounded to one operand of a DSP block."""
VALUE_BITS = ROW["value"].width + 2
"""A parabola's value has two more bits after the point than its row."""


class Distance(NamedTuple):
    """Along one axis. Sizes and signs travel apart, so that swapping the atoms changes only the signs."""

    negative: Timed
    size: Timed
    rest: Timed
    """Signed: what rounding took from the size."""


class Place(NamedTuple):
    """Where r squared lies."""

    square: Timed
    octave: Timed
    mantissa: Timed
    """The bits below the leading one."""


def rounded_sizes(s: Stages, apart: Sequence[Timed], point: int) -> tuple[list[Distance], Timed]:
    """The three distances, and whether any of them is past the cutoff."""
    low = point - SIZE_BITS
    signs = [s.wire(each.now[-1], name="negative") for each in apart]
    flipped = [s.register(each.now[:-1] ^ each.now[-1].replicate(len(each) - 1)) for each in apart]
    s.advance()

    # One adder ends the negation, and adds the half that rounds.
    sizes = [
        s.register(each.now + Cat(sign.now, Const(1 << low - 2, low - 1)), name="size")
        for each, sign in zip(flipped, signs, strict=True)
    ]
    s.advance()

    distances = [
        Distance(
            sign,
            s.wire(size.now[low:point], name="size"),
            s.wire(_centred(size.now[:low]), name="rest"),
        )
        for size, sign in zip(sizes, signs, strict=True)
    ]
    return distances, s.register(Cat(size.now[point:] for size in sizes).any(), name="far")


def sum_of_squares(s: Stages, distances: Sequence[Distance], crossed: Timed) -> Timed:
    """r squared, with two bits before the point. `crossed` adds what the sizes' rounding left out."""
    s.start_after(distances[0].size)
    # Some DSP blocks take 18 bits only with a sign. So square x - 1/2, and add x - 1/4.
    centred = [s.register(_centred(each.size.now), name="centred") for each in distances]
    sizes = s.total([each.size for each in distances], "sizes")
    s.start_after(*centred)
    squares = [s.register(each.now * each.now, name="square") for each in centred]
    s.start_after(sizes, *squares)
    linear = s.wire((sizes.now - 3 * 2 ** (SIZE_BITS - 2)).shift_left(SIZE_BITS), signed(SQUARE_BITS + 3))
    left = s.register(squares[0].now + squares[1].now, SQUARE_BITS, name="two_squares")
    right = s.register(linear.now, name="linear")
    s.advance()

    left = s.register(left.now + squares[2].now, SQUARE_BITS, name="three_squares")
    s.start_after(right, crossed)
    right = s.register(right.now + crossed.now, signed(SQUARE_BITS + 3), name="others")
    s.start_after(left, right)
    total = s.register(left.now + right.now, signed(SQUARE_BITS + 3), name="total")
    s.advance()

    # `crossed` is not exact, and can take atoms that nearly coincide below zero.
    square = s.register(Mux(total.now[-1], 0, total.now[:-1]), name="r_squared")
    s.advance()
    return square


def _centred(value: Value) -> Value:
    """An unsigned value less half its range."""
    return Cat(value[:-1], ~value[-1]).as_signed()


def normalized(s: Stages, square: Timed) -> Place:
    value, octave = s.wire(square.now[:SQUARE_BITS]), s.constant(0, 0)
    for step in (8, 4, 2, 1):
        empty = s.wire(value.now[-step:] == 0)
        value = s.register(Mux(empty.now, value.now.shift_left(step), value.now), len(value), name="shifted")
        octave = s.register(Cat(empty.now, octave.now), name="octave")
        s.advance()
    return Place(square, octave, s.wire(value.now[-1 - MANTISSA_BITS : -1], name="mantissa"))


class Tables:
    """A set of `tables` that share `rows`. The stream `writes` loads them, from its part `first_part` on."""

    def __init__(self, s: Stages, writes: Any, *, tables: int, rows: int, first_part: int = 0) -> None:
        self._s, self._writes, self._first_part = s, writes, first_part
        self._tables, self.row_bits = tables, rows.bit_length() - 1

    def read(self, part: int, depth: int, bits: int, address: Value, name: str) -> Timed:
        """A word of the memory for one part."""
        given = self._writes
        chosen = given.valid & (given.p.part == self._first_part + part)
        return self._s.ram(
            depth,
            write=(chosen, given.p.index, given.p.word[:bits]),
            read=address,
            name=f"{name}_{self._first_part + part}",
        )

    def limits(self, table: Timed, square: Timed) -> tuple[Timed, Timed]:
        """Whether r is below the table's cutoff, and whether it is below its floor."""
        s = self._s
        s.start_after(square)
        with s.earlier(READ_LATENCY):
            word = self.read(LIMITS_PART, self._tables, LIMITS.size, table.now, "limits")
        limits: Any = LIMITS(word.now)
        inside, close = (
            s.register(square.now[SQUARE_BITS - len(limit) :] < limit, name="below")
            for limit in (limits.cutoff, limits.floor)
        )
        return inside, close

    def row(self, table: Timed, place: Place) -> tuple[Timed, Timed]:
        """The number of the row, and the signed place within it."""
        s, split_bits = self._s, OCTAVE["split"].width
        s.start_after(place.octave)
        address = Cat(place.octave.now, table.now)
        entry = self.read(OCTAVE_PART, self._tables * OCTAVES, split_bits + self.row_bits, address, "octaves")
        s.advance(READ_LATENCY)

        moved = s.register(place.mantissa.now << entry.now[:split_bits], MANTISSA_BITS + MOST_SPLIT)
        s.advance()

        row = s.register(entry.now[split_bits:] + moved.now[MANTISSA_BITS:], self.row_bits, name="row")
        share = moved.now[MANTISSA_BITS - SHARE_BITS : MANTISSA_BITS]
        centred = s.register(_centred(share), name="share")
        s.advance()
        return row, centred


def parabola(s: Stages, word: Timed, share: Timed) -> tuple[Timed, Timed]:
    """A row's signed value at `share`, and its exponent. Two DSP blocks."""
    s.start_after(word)
    row: Any = ROW(word.now)
    value, slope, exponent = (s.wire(row[name], name=name) for name in ("value", "slope", "exponent"))
    bend = s.register(row.bend, name="bend")
    s.advance()

    bent = s.register(bend.now * share.now, name="bent")
    s.advance()

    steepness = s.register(slope.now + bent.now.shift_right(SHARE_BITS - 1), signed(18), name="steepness")
    s.advance(2)

    rise = s.register(steepness.now * share.now, name="rise")
    s.advance()

    total = s.register(value.now.shift_left(2) + rise.now.shift_right(SHARE_BITS - 3), signed(VALUE_BITS))
    s.advance()
    return total, exponent


def rounded_with_sign(s: Stages, flipped: Timed, negative: Timed) -> Timed:
    """A size with one bit after the point, whose bits are `flipped` where it is `negative`, as an integer."""
    # Adding the half rounds the size up whatever the sign, since -(h + 1 >> 1) is ~h + 1 >> 1.
    return s.register((Cat(flipped.now, negative.now) + 1)[1:], signed(len(flipped)), name="force")
