"""The datapaths of addition, multiplication, division, square root and comparison."""

from amaranth import Cat, Const, Mux

from ...pipeline import Stages, Timed
from .. import longhand
from ..shifts import normalize, shift_right_sticky
from .format import FLAGS, ORDER, Flag, FloatFormat
from .packing import Operand, Outcome, exceptions, fold_sticky, round_and_pack, unpack, unpack_normalized


def add(s: Stages, fmt: FloatFormat, a: Timed, b: Timed) -> Outcome:
    x, y = unpack(s, fmt, a), unpack(s, fmt, b)
    swap = s.register(a.now[:-1] < b.now[:-1])
    x_ahead = s.register(x.exponent.now - y.exponent.now, fmt.exponent_bits)
    y_ahead = s.register(y.exponent.now - x.exponent.now, fmt.exponent_bits)
    s.advance()

    x_bits, y_bits = (
        s.wire(Mux(each.zero.now & fmt.flush_subnormals, 0, each.significand.now), name="bits")
        for each in (x, y)
    )
    subtract = s.wire(x.sign.now ^ y.sign.now)
    both_negative = s.wire(x.sign.now & y.sign.now)
    special = exceptions(
        s,
        zero=0,
        infinite=x.infinite.now | y.infinite.now,
        nan=x.nan.now | y.nan.now,
        invalid=x.signalling.now | y.signalling.now | (x.infinite.now & y.infinite.now & subtract.now),
    )
    larger_sign = s.register(Mux(swap.now, y.sign.now, x.sign.now))
    exponent = s.register(Mux(swap.now, y.exponent.now, x.exponent.now))
    larger = s.register(Mux(swap.now, y_bits.now, x_bits.now))
    # Guard, round and sticky bits are enough: only operands within one place of each other cancel further.
    smaller = s.register(Mux(swap.now, x_bits.now, y_bits.now).shift_left(3))
    distance = s.register(Mux(swap.now, y_ahead.now, x_ahead.now))
    s.advance()

    aligned = shift_right_sticky(s, smaller, distance)

    width = fmt.precision + 4
    addend = Cat(aligned.now, 0) ^ subtract.now.replicate(width)
    # The extra low bit carries a subtraction's one into the same chain.
    total = s.register((Cat(subtract.now, Const(0, 3), larger.now) + Cat(subtract.now, addend))[1:], width)
    # A subnormal sum is exact, so it is enough to stop normalising at the least exponent.
    places = range(min(width, 2**fmt.exponent_bits))
    stop = Cat(*(exponent.now == place for place in places), Const(0, width - len(places)))[::-1]
    least_exponent = None if fmt.flush_subnormals else s.register(stop, name="least_exponent")
    s.advance()

    zero = s.wire(total.now == 0)
    normalized, shift = normalize(s, total, least_exponent)
    end = s.cycle
    s.start_after(shift)
    scale = s.register(exponent.now - shift.now)
    sign = s.register(Mux(zero.now & ~special.infinite.now, both_negative.now, larger_sign.now))
    s.cycle = end

    significand = s.wire(fold_sticky(normalized.now, fmt.precision + 2))
    return round_and_pack(
        s,
        fmt,
        sign=sign,
        scale=scale,
        significand=significand,
        special=special._replace(zero=zero),
        may_underflow=False,
    )


def negate(s: Stages, fmt: FloatFormat, a: Timed) -> Timed:
    return s.wire(a.now ^ fmt.sign_bit, fmt, name="negated")


def subtract(s: Stages, fmt: FloatFormat, a: Timed, b: Timed) -> Outcome:
    return add(s, fmt, a, negate(s, fmt, b))


def multiply(s: Stages, fmt: FloatFormat, a: Timed, b: Timed) -> Outcome:
    x, y = _unpack_both(s, fmt, a, b)
    sign = s.wire(x.sign.now ^ y.sign.now)
    special = exceptions(
        s,
        zero=x.zero.now | y.zero.now,
        infinite=x.infinite.now | y.infinite.now,
        nan=x.nan.now | y.nan.now,
        invalid=x.signalling.now
        | y.signalling.now
        | (x.zero.now & y.infinite.now)
        | (x.infinite.now & y.zero.now),
    )
    exponents = s.wire(x.exponent.now + y.exponent.now)

    product = longhand.multiply(s, x.significand, y.significand)
    if exponents.cycle == s.cycle:
        # A power of two needs no adder, but the sum of the exponents needs its cycle.
        s.advance()

    scale, significand = _drop_leading_zero(s, fmt, product, exponents, -fmt.bias)
    return round_and_pack(s, fmt, sign=sign, scale=scale, significand=significand, special=special)


def divide(s: Stages, fmt: FloatFormat, a: Timed, b: Timed) -> Outcome:
    x, y = _unpack_both(s, fmt, a, b)
    sign = s.wire(x.sign.now ^ y.sign.now)
    special = exceptions(
        s,
        zero=x.zero.now | y.infinite.now,
        infinite=x.infinite.now | y.zero.now,
        nan=x.nan.now | y.nan.now,
        invalid=x.signalling.now
        | y.signalling.now
        | (x.zero.now & y.zero.now)
        | (x.infinite.now & y.infinite.now),
        divide_by_zero=y.zero.now & ~(x.zero.now | x.infinite.now | x.nan.now),
    )
    exponents = s.register(x.exponent.now - y.exponent.now)

    quotient, remainder = longhand.divide(s, x.significand, y.significand, fmt.precision + 2)

    bits = s.wire(Cat(remainder.now.any(), quotient.now))
    scale, significand = _drop_leading_zero(s, fmt, bits, exponents, fmt.bias - 1)
    return round_and_pack(s, fmt, sign=sign, scale=scale, significand=significand, special=special)


def square_root(s: Stages, fmt: FloatFormat, a: Timed) -> Outcome:
    x = unpack_normalized(s, fmt, a)
    special = exceptions(
        s,
        zero=x.zero.now,
        infinite=x.infinite.now,
        nan=x.nan.now,
        invalid=x.signalling.now | (x.sign.now & ~x.zero.now & ~x.nan.now),
    )
    scale = s.register((x.exponent.now + Const(fmt.bias) - 2).shift_right(1))
    # The bias is odd, so an even field is an odd power of two, which moves into the radicand.
    radicand = s.register(Mux(x.exponent.now[0], x.significand.now, x.significand.now.shift_left(1)))
    s.advance()

    root, remainder = longhand.square_root(s, radicand, fmt.precision + 1)

    significand = s.register(Cat(remainder.now.any(), root.now))
    s.advance()

    return round_and_pack(
        s,
        fmt,
        sign=x.sign,
        scale=scale,
        significand=significand,
        special=special,
        may_underflow=fmt.precision > fmt.bias,
    )


def compare(s: Stages, fmt: FloatFormat, a: Timed, b: Timed, *, signalling: bool) -> Outcome:
    x, y = unpack(s, fmt, a), unpack(s, fmt, b)
    smaller = s.register(a.now[:-1] < b.now[:-1])
    same = s.register(a.now == b.now)
    s.advance()

    unordered = s.wire(x.nan.now | y.nan.now)
    equal = s.wire(~unordered.now & (same.now | (x.zero.now & y.zero.now)))
    differ = ~unordered.now & ~equal.now
    before = s.wire(Mux(x.sign.now == y.sign.now, smaller.now ^ x.sign.now, x.sign.now))
    order = s.register(Cat(differ & before.now, equal.now, differ & ~before.now, unordered.now), ORDER)
    invalid = unordered.now if signalling else x.signalling.now | y.signalling.now
    flags = s.register(Mux(invalid, int(Flag.INVALID), 0), FLAGS)
    s.advance()
    return Outcome(order, flags)


def _unpack_both(s: Stages, fmt: FloatFormat, a: Timed, b: Timed) -> list[Operand]:
    return s.side_by_side(lambda: unpack_normalized(s, fmt, a), lambda: unpack_normalized(s, fmt, b))


def _drop_leading_zero(
    s: Stages, fmt: FloatFormat, bits: Timed, exponents: Timed, offset: int
) -> tuple[Timed, Timed]:
    """Normalise a product or quotient, whose scale is ``exponents + offset`` if its top bit is set."""
    top, width = bits.now[-1], fmt.precision + 2
    scale = s.register(exponents.now + Mux(top, Const(offset), Const(offset - 1)))
    significand = s.register(Mux(top, fold_sticky(bits.now, width), fold_sticky(bits.now[:-1], width)))
    s.advance()
    return scale, significand
