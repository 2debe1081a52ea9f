"""Long multiplication, division and square root of unsigned integers, as datapaths on `Stages`."""

import functools
import math
import operator

from amaranth import Cat, Const, Mux, Value

from ..pipeline import Stages, Timed

LIMB_BITS = 18
"""The operand width of one DSP block."""
_NARROW_BITS = 17
"""AMD's blocks are signed, so one of their two unsigned operands has a bit less."""

MULTIPLY_HIGH_LATENCY = 3
_LONGEST_CHAIN, _EARLY_BITS = 48, 8

# A constant with no more set bits than this costs less in adders than in DSP blocks.
_SPARSE_BITS = 3

_Row = tuple[int, Timed]
"""A term of a sum: the position of its lowest bit, and its value."""


def multiply(s: Stages, a: Timed, b: Timed, *, deep: bool = False) -> Timed:
    """The exact product. One DSP block for each pair of limbs; the operands should come from registers.

    `deep` spends cycles for the clock of AMD's parts. It gives each DSP block a second register, since their
    first leaves no time for an adder, and cuts long carry chains.
    """
    width = len(a) + len(b)
    if a.constant is not None:
        a, b = b, a
    if b.constant and b.constant.bit_count() <= _SPARSE_BITS:
        return _add_rows(s, [(bit, a) for bit in range(len(b)) if b.constant >> bit & 1], width)

    a, b = min((a, b), (b, a), key=lambda pair: _spare_bits(pair[1]))
    # Where narrow limbs would take more blocks than wide ones, the top few bits of `b` go into adders.
    in_blocks = len(b) - _spare_bits(b)

    # Products on one diagonal do not overlap, so they join into one row with no adder.
    diagonals: dict[int, list[Value]] = {}
    for i, a_limb in enumerate(_limbs(a.now)):
        for j, b_limb in enumerate(_limbs(b.now[:in_blocks], _NARROW_BITS)):
            diagonals.setdefault(i - j, []).append(a_limb * b_limb)
    rows = [
        (max(d * LIMB_BITS, -d * _NARROW_BITS), s.register(Cat(*row), name="partial"))
        for d, row in diagonals.items()
    ]
    for at in range(in_blocks, len(b), 2):
        terms = (Mux(bit, a.now, 0).shift_left(place) for place, bit in enumerate(b.now[at : at + 2]))
        rows.append((at, s.register(functools.reduce(operator.add, terms), name="spare_partial")))
    s.advance(1 + deep)
    return _add_rows(s, rows, width, deep)


def multiply_high(s: Stages, a: Timed, b: Timed, *, deep: bool = False) -> Timed:
    """The upper half of the product of two values of two limbs, in three DSP blocks.

    Leaves out the product of the low limbs and rounds to nearest, so it errs by -1.5 to +0.5 of its last bit.
    `deep` is as for `multiply`, and takes one more cycle.
    """
    (a_low, a_high), (b_low, b_high) = _limbs(a.now), _limbs(b.now)
    # The blocks take each limb of `b` without its lowest bit, and an adder takes those.
    high = s.register(a_high * b_high[1:])
    crossed = [s.register(product, name="crossed") for product in (a_low * b_high[1:], a_high * b_low[1:])]
    s.advance(deep)
    odd = s.register(Mux(b.now[LIMB_BITS], a.now, 0) + Mux(b.now[0], a.now[LIMB_BITS:], 0), name="odd")
    s.advance()

    half = Const(2 ** (LIMB_BITS - 1), LIMB_BITS + 1)
    both = s.wire(crossed[0].now + crossed[1].now)
    middle = s.register(both.now, name="middle")
    outer = s.register(Cat(half, high.now) + odd.now, name="outer")
    if deep:
        # The lowest bits only carry. Finding that now shortens the last adder.
        carry = s.register((both.now[:_EARLY_BITS] + odd.now[1 : _EARLY_BITS + 1])[-1], name="carry")
        s.advance()

        upper = Cat(1, outer.now[_EARLY_BITS + 1 :]) + Cat(carry.now, middle.now[_EARLY_BITS:])
        total = upper.shift_left(_EARLY_BITS)
    else:
        s.advance()

        total = outer.now + middle.now.shift_left(1)
    product = s.register(total[LIMB_BITS:], 2 * LIMB_BITS)
    s.advance()
    return product


def divide(s: Stages, dividend: Timed, divisor: Timed, bits: int) -> tuple[Timed, Timed]:
    """``divmod(dividend << (bits - 1), divisor)`` for ``dividend < 2 * divisor``, one bit a cycle."""
    quotient, remainder = s.constant(0, 0), dividend
    for step in range(bits):
        partial = remainder.now.shift_left(1) if step else remainder.now
        quotient, remainder = _restoring_step(s, quotient, partial, divisor.now, len(divisor))
    return quotient, remainder


def square_root(s: Stages, radicand: Timed, bits: int) -> tuple[Timed, Timed]:
    """Root and remainder of `radicand` with zeros appended to make ``2 * bits`` bits, one bit a cycle."""
    root, remainder = s.constant(0, 0), s.constant(0, 0)
    for step in range(bits):
        padded = Cat(Const(0, 2), radicand.now)
        radicand = s.wire(radicand.now[:-2], name="radicand")
        partial = Cat(padded[-2:], remainder.now)
        root, remainder = _restoring_step(s, root, partial, Cat(Const(1, 2), root.now), step + 2)
    return root, remainder


def _restoring_step(
    s: Stages, digits: Timed, partial: Value, trial: Value, width: int
) -> tuple[Timed, Timed]:
    difference = s.wire(partial - trial)
    short = difference.now[-1]
    digits = s.register(Cat(~short, digits.now))
    remainder = s.register(Mux(short, partial, difference.now), width)
    s.advance()
    return digits, remainder


def _limbs(value: Value, bits: int = LIMB_BITS) -> list[Value]:
    return [value[start : start + bits] for start in range(0, len(value), bits)]


def _spare_bits(value: Timed) -> int:
    """Those that narrow limbs do not hold, if there are only as many as it takes wide ones."""
    return max(len(value) - math.ceil(len(value) / LIMB_BITS) * _NARROW_BITS, 0)


def _add_rows(s: Stages, rows: list[_Row], width: int, deep: bool = False) -> Timed:
    """An adder tree with one carry chain a cycle, each only as long as the rows overlap."""
    while len(rows) > 1:
        rows.sort(key=lambda row: -row[0])
        pairs = zip(rows[::2], rows[1::2], strict=False)
        sums = s.side_by_side(*(functools.partial(_add_two, s, *pair, width, deep) for pair in pairs))
        rows = sums + rows[2 * len(sums) :]
    position, row = rows[0]
    return s.wire(row.now.shift_left(position), width, name="product")


def _add_two(s: Stages, upper: _Row, lower: _Row, width: int, deep: bool) -> _Row:
    (high_at, high), (low_at, low) = upper, lower
    gap = high_at - low_at
    if deep and min(max(len(low) - gap, len(high)), width - high_at) > _LONGEST_CHAIN:
        cut = gap + _LONGEST_CHAIN
        first = s.register(low.now[gap:cut] + high.now[:_LONGEST_CHAIN], _LONGEST_CHAIN + 1, name="first_sum")
        s.advance()

        # The carry enters below both operands, which makes it the adder's own.
        added = Cat(
            first.now[:-1], (Cat(1, low.now[cut:]) + Cat(first.now[-1], high.now[_LONGEST_CHAIN:]))[1:]
        )
    else:
        added = low.now[gap:] + high.now
    below = Cat(low.now, Const(0, max(0, gap - len(low))))[:gap]
    total = s.register(Cat(below, added)[: width - low_at], name="partial_sum")
    s.advance()
    return low_at, total
