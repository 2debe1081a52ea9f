"""Fewer bits: rounding at the low end of a value, and saturation at the high end.

Rounding is to nearest, with ties upward. It looks at one bit below the result, so a pipeline can cut a
product down to `in_halves` at once, and round later in the carry chain of an addition that it needs anyway.
"""

from typing import Any

from amaranth import Cat, Module, Mux, Shape, Signal, Value

from .registers import named


def in_halves(value: Value, fraction_bits: int) -> Value:
    """The signed `value / 2**fraction_bits`, cut to one bit after the point."""
    return value[fraction_bits - 1 :].as_signed()


def add_rounded(whole: Value, halves: Value) -> Value:
    """`whole + round(halves / 2)`, both signed, in one adder."""
    return (halves + Cat(1, whole).as_signed())[1:].as_signed()


def round_half_up(value: Any, fraction_bits: int) -> Any:
    """`round(value / 2**fraction_bits)`, of an Amaranth value, an integer or a numpy array alike."""
    if fraction_bits == 0:
        return value
    return ((value >> fraction_bits - 1) + 1) >> 1


def saturate(m: Module, value: Value, shape: Shape, name: str = "saturated") -> tuple[Signal, Signal]:
    """The signed `value` clipped to the signed `shape`, and whether it was. Combinational."""
    result, clipped = Signal(shape, name=name), Signal(name=f"{name}_clipped")
    wide = named(m, value, f"{name}_wide")
    top, limit = wide[min(shape.width, len(wide)) - 1 :], 1 << shape.width - 1
    m.d.comb += clipped.eq(top.any() & ~top.all())
    m.d.comb += result.eq(Mux(clipped, Mux(wide[-1], -limit, limit - 1), wide))
    return result, clipped
