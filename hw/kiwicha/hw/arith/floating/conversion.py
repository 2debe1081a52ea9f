"""The datapaths that convert between floating and fixed point."""

from amaranth import Cat, Const, Mux, Shape

from ...pipeline import Stages, Timed
from ..shifts import normalize, shift_right_sticky
from .format import FLAGS, Flag, FloatFormat
from .packing import Outcome, exceptions, fold_sticky, round_and_pack, unpack, unpack_normalized


def to_fixed(s: Stages, fmt: FloatFormat, a: Timed, *, shape: Shape, fraction_bits: int) -> Outcome:
    _check(shape, fraction_bits)
    width = shape.width
    # The exponent field of a number whose leading bit is the result's top bit.
    top = width - 1 - fraction_bits + fmt.bias
    x = unpack(s, fmt, a) if top >= 1 else unpack_normalized(s, fmt, a)
    headroom = s.register(Const(top) - x.exponent.now)
    bits = s.register(fold_sticky(Mux(x.zero.now & fmt.flush_subnormals, 0, x.significand.now), width + 2))
    s.advance()

    too_large = s.wire(((headroom.now < 0) & ~x.zero.now) | x.infinite.now | x.nan.now)
    negative = s.wire(x.sign.now & ~x.nan.now)
    shifted = shift_right_sticky(s, bits, s.wire(headroom.now[:-1], name="distance"))

    sticky, guard, kept = shifted.now[0], shifted.now[1], shifted.now[2:]
    # -(kept + up) is ~kept + ~up, so one carry chain both rounds and negates.
    up = guard & (sticky | kept[0])
    rounded = s.register(
        (Cat(kept, Const(0, 2)) ^ negative.now.replicate(width + 2)) + (up ^ negative.now), width + 2
    )
    lost = s.register(guard | sticky)
    s.advance()

    excess = rounded.now[width - shape.signed :]
    invalid = s.wire(too_large.now | (excess.any() & ~(excess.all() & shape.signed)))
    least = -(2 ** (width - 1)) if shape.signed else 0
    result = s.register(Mux(invalid.now, Mux(negative.now, least, least + 2**width - 1), rounded.now), shape)
    flags = s.register(Mux(invalid.now, int(Flag.INVALID), lost.now), FLAGS)
    s.advance()
    return Outcome(result, flags)


def from_fixed(s: Stages, fmt: FloatFormat, a: Timed, *, fraction_bits: int) -> Outcome:
    _check(a.now.shape(), fraction_bits)
    sign = s.wire(a.now[-1] & a.now.shape().signed)
    magnitude = s.register((a.now.as_unsigned() ^ sign.now.replicate(len(a))) + sign.now, len(a))
    s.advance()

    special = exceptions(s, zero=magnitude.now == 0)
    normalized, distance = normalize(s, magnitude)

    least_scale = fmt.bias - 1 - fraction_bits
    scale = s.register(Const(least_scale + len(a) - 1) - distance.now)
    significand = s.register(fold_sticky(normalized.now, fmt.precision + 2))
    s.advance()

    return round_and_pack(
        s,
        fmt,
        sign=sign,
        scale=scale,
        significand=significand,
        special=special,
        may_underflow=least_scale < 0,
    )


def _check(shape: Shape, fraction_bits: int) -> None:
    if not 2 <= shape.width <= 256:
        raise ValueError(f"a fixed-point value must have 2 to 256 bits, not {shape.width}")
    if not isinstance(fraction_bits, int):
        raise TypeError(f"fraction_bits must be an integer, not {fraction_bits!r}")
