"""The two ends of every unit: taking an operand apart, and rounding a result into its encoding."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from amaranth import Cat, Const, Mux, signed

from ...pipeline import Stages, Timed
from ..shifts import normalize, shift_right_sticky
from .format import FLAGS, FloatFormat


class Outcome(NamedTuple):
    result: Timed
    flags: Timed


@dataclass(frozen=True)
class Operand:
    """A finite operand is ``significand * 2**(exponent - bias - precision + 1)``, unless it is `zero`."""

    sign: Timed
    exponent: Timed
    significand: Timed
    zero: Timed
    infinite: Timed
    nan: Timed
    signalling: Timed


class Exceptions(NamedTuple):
    """What overrides the computed value: `nan` goes before `infinite`, and that before `zero`."""

    zero: Timed
    infinite: Timed
    nan: Timed
    invalid: Timed
    divide_by_zero: Timed


def exceptions(
    s: Stages, *, zero: Any, infinite: Any = 0, nan: Any = 0, invalid: Any = 0, divide_by_zero: Any = 0
) -> Exceptions:
    """Name this cycle's special cases. An invalid operation gives NaN."""
    cases = (zero, infinite, nan | invalid, invalid, divide_by_zero)
    return Exceptions(
        *(s.wire(case, 1, name=name) for name, case in zip(Exceptions._fields, cases, strict=True))
    )


def unpack(s: Stages, fmt: FloatFormat, number: Timed) -> Operand:
    """Split a number into its fields and classes, within this cycle."""
    fraction, field = number.now[: fmt.precision - 1], number.now[fmt.precision - 1 : -1]
    normal = s.wire(field.any())
    special = s.wire(field.all())
    has_fraction = s.wire(fraction.any())
    if fmt.flush_subnormals:
        # A flushed operand keeps its stray significand, which `zero` overrides.
        exponent, significand, zero = field, Cat(fraction, 1), ~normal.now
    else:
        exponent, significand = field | ~normal.now, Cat(fraction, normal.now)
        zero = ~normal.now & ~has_fraction.now
    return Operand(
        sign=s.wire(number.now[-1], name="sign"),
        exponent=s.wire(exponent, name="exponent"),
        significand=s.wire(significand, name="significand"),
        zero=s.wire(zero, name="zero"),
        infinite=s.wire(special.now & ~has_fraction.now, name="infinite"),
        nan=s.wire(special.now & has_fraction.now, name="nan"),
        signalling=s.wire(special.now & has_fraction.now & ~fraction[-1], name="signalling"),
    )


def unpack_normalized(s: Stages, fmt: FloatFormat, number: Timed) -> Operand:
    """Unpack into registers, with the significand's top bit set. A subnormal's exponent falls below 1."""
    operand = unpack(s, fmt, number)
    s.advance()
    if number.constant is not None and number.constant & fmt.infinity:
        hidden = 2 ** (fmt.precision - 1)
        return replace(operand, significand=s.constant(number.constant % hidden + hidden, fmt.precision))
    if fmt.flush_subnormals:
        return operand
    significand, distance = normalize(s, operand.significand)
    end = s.cycle
    s.start_after(distance)
    exponent = s.register(operand.exponent.now - distance.now)
    s.cycle = end
    return replace(operand, significand=significand, exponent=exponent)


def round_and_pack(
    s: Stages,
    fmt: FloatFormat,
    *,
    sign: Timed,
    scale: Timed,
    significand: Timed,
    special: Exceptions,
    may_underflow: bool = True,
) -> Outcome:
    """Round to nearest even and encode, in two cycles and the shift that a subnormal result needs.

    `significand` is normalised and ends in a guard and a sticky bit. `scale` is the biased exponent less
    one: adding the hidden bit to it gives the exponent field, and it is negative below the normal range.
    A caller whose subnormals are exact and already in place, with a `scale` of 0, clears `may_underflow`.
    """
    scale = s.wire(scale.now, signed(max(len(scale), fmt.exponent_bits) + 1))
    below = s.wire(scale.now[-1])
    carries = s.wire(significand.now[1:].all())
    tiny = s.wire(below.now & ~(scale.now.all() & carries.now))
    largest = 2**fmt.exponent_bits - 3
    huge = s.wire((scale.now > largest) | ((scale.now == largest) & carries.now))

    if may_underflow and not fmt.flush_subnormals:
        distance = s.register(Mux(below.now, -scale.now, 0), len(scale))
        scale = s.register(Mux(below.now, 0, scale.now), fmt.exponent_bits)
        s.advance()
        significand = shift_right_sticky(s, significand, distance)

    sticky, guard, kept = significand.now[0], significand.now[1], significand.now[2:]
    increment = Cat(guard & (sticky | kept[0]), Const(0, fmt.precision - 2), kept[-1])
    rounded = s.register(Cat(kept[:-1], scale.now[: fmt.exponent_bits]) + increment, fmt.size - 1)
    lost = s.register(guard | sticky)
    s.advance()

    computed = s.wire(~(special.zero.now | special.infinite.now | special.nan.now))
    overflow = s.wire(computed.now & huge.now)
    underflow = s.wire(computed.now & tiny.now & (lost.now | fmt.flush_subnormals))
    inexact = (computed.now & lost.now) | overflow.now | underflow.now
    vanishes = special.zero.now | (tiny.now & fmt.flush_subnormals)
    magnitude = Mux(special.infinite.now | overflow.now, fmt.infinity, Mux(vanishes, 0, rounded.now))
    result = s.register(Mux(special.nan.now, fmt.quiet_nan, Cat(magnitude, sign.now)), fmt)
    flags = s.register(
        Cat(inexact, underflow.now, overflow.now, special.divide_by_zero.now, special.invalid.now), FLAGS
    )
    s.advance()
    return Outcome(result, flags)


def fold_sticky(bits: Any, width: int) -> Any:
    """The top `width` bits, with all that lies below ORed into the last; zeros are appended if too few."""
    spare = len(bits) - width
    return Cat(bits[: spare + 1].any(), bits[spare + 1 :]) if spare >= 0 else Cat(Const(0, -spare), bits)
