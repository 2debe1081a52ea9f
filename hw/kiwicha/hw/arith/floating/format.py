"""Floating-point formats and exception flags, as Amaranth shapes."""

import enum
import math
from fractions import Fraction
from numbers import Rational, Real
from typing import Any

from amaranth.lib import data

from ...parameters import require_whole


class Flag(enum.IntFlag):
    """IEEE 754's exceptions, in the bit order of SoftFloat and RISC-V."""

    NONE = 0
    INEXACT = 1
    UNDERFLOW = 2
    OVERFLOW = 4
    DIVIDE_BY_ZERO = 8
    INVALID = 16


FLAGS = data.StructLayout({str(flag.name).lower(): 1 for flag in Flag})
"""The shape of a unit's `flags`: one bit for each `Flag`."""

ORDER = data.StructLayout({"less": 1, "equal": 1, "greater": 1, "unordered": 1})
"""The shape of a comparison's result. Exactly one bit is set."""


class _Decoded(float):
    """A float that remembers its encoding, so that NaN payloads and wide formats survive a round trip."""

    bits: int
    format: "FloatFormat"


class FloatFormat(data.StructLayout):
    """An IEEE 754 binary format: a shape with the fields `fraction`, `exponent` and `sign`.

    The exponent has `exponent_bits`, and the significand `precision` bits, the hidden one included. With
    `flush_subnormals`, units read a subnormal operand as zero, and give zero for a tiny result, with the
    underflow and inexact flags. Signals of this shape take and give Python floats in the simulator.
    """

    def __init__(self, *, exponent_bits: int, precision: int, flush_subnormals: bool = False) -> None:
        require_whole("exponent_bits", exponent_bits, 2, 20)
        require_whole("precision", precision, 3, 256)
        super().__init__({"fraction": precision - 1, "exponent": exponent_bits, "sign": 1})
        self.exponent_bits = exponent_bits
        self.precision = precision
        self.flush_subnormals = flush_subnormals
        self.bias = 2 ** (exponent_bits - 1) - 1
        self.sign_bit = 1 << (self.size - 1)
        self.infinity = (2**exponent_bits - 1) << (precision - 1)
        self.quiet_nan = self.infinity | 1 << (precision - 2)

    def flushing(self) -> "FloatFormat":
        """The same encoding, for units that flush subnormals to zero."""
        return FloatFormat(exponent_bits=self.exponent_bits, precision=self.precision, flush_subnormals=True)

    def encode(self, number: float | Fraction) -> int:
        """The bits of the nearest value."""
        if isinstance(number, _Decoded) and number.format == self:
            return number.bits
        if isinstance(number, Rational):
            exact = Fraction(int(number.numerator), int(number.denominator))
            return self.round(exact < 0, abs(exact))[0]
        if math.isnan(number):
            return self.quiet_nan
        negative = math.copysign(1, number) < 0
        if math.isinf(number):
            return negative * self.sign_bit | self.infinity
        return self.round(negative, Fraction(abs(float(number))))[0]

    def decode(self, bits: int) -> float:
        """The nearest Python float."""
        unsigned = bits & ~self.sign_bit
        try:
            size = math.nan if unsigned > self.infinity else float(self.magnitude(bits))
        except OverflowError:
            size = math.inf
        return math.copysign(
            math.inf if unsigned == self.infinity else size, -1 if bits & self.sign_bit else 1
        )

    def magnitude(self, bits: int) -> Fraction:
        """The exact absolute value of a finite number, as a unit reads it."""
        exponent, fraction = divmod(bits & ~self.sign_bit, 2 ** (self.precision - 1))
        if exponent:
            fraction += 2 ** (self.precision - 1)
        elif self.flush_subnormals:
            fraction = 0
        return fraction * Fraction(2) ** (max(exponent, 1) - self.bias - self.precision + 1)

    def round(self, negative: bool, magnitude: Fraction) -> tuple[int, Flag]:
        """Round an exact value to nearest even. Tininess is detected after rounding."""
        sign = negative * self.sign_bit
        if magnitude == 0:
            return sign, Flag.NONE
        exponent = magnitude.numerator.bit_length() - magnitude.denominator.bit_length()
        exponent -= magnitude < Fraction(2) ** exponent
        least = 1 - self.bias
        unbounded = round(magnitude * Fraction(2) ** (self.precision - 1 - exponent))
        tiny = exponent + (unbounded >> self.precision) < least
        if tiny and self.flush_subnormals:
            return sign, Flag.UNDERFLOW | Flag.INEXACT

        exponent = max(exponent, least)
        steps = magnitude * Fraction(2) ** (self.precision - 1 - exponent)
        bits = ((exponent - least) << (self.precision - 1)) + round(steps)
        if bits >= self.infinity:
            return sign | self.infinity, Flag.OVERFLOW | Flag.INEXACT
        if steps.denominator == 1:
            return sign | bits, Flag.NONE
        return sign | bits, Flag.UNDERFLOW | Flag.INEXACT if tiny else Flag.INEXACT

    def const(self, init: Any) -> Any:
        if isinstance(init, Real):
            return data.Const(self, self.encode(init))  # pyright: ignore[reportArgumentType]
        return super().const(init)

    def from_bits(self, raw: int) -> Any:
        number = _Decoded(self.decode(raw))
        number.bits, number.format = raw, self
        return number

    def __repr__(self) -> str:
        flush = ", flush_subnormals=True" if self.flush_subnormals else ""
        return f"FloatFormat(exponent_bits={self.exponent_bits}, precision={self.precision}{flush})"


binary16 = FloatFormat(exponent_bits=5, precision=11)
bfloat16 = FloatFormat(exponent_bits=8, precision=8)
binary32 = FloatFormat(exponent_bits=8, precision=24)
binary64 = FloatFormat(exponent_bits=11, precision=53)
