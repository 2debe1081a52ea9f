"""Two small products from one wide multiplier."""

from typing import Any

from amaranth import Module

from ..pipeline import named, register

_SHIFT = 18
"""Puts the upper factor at the top of a DSP48E2's 27-bit input, with a bit to spare for the sum."""


def packed_products(m: Module, shared: Any, low: Any, high: Any) -> tuple[Any, Any]:
    """`shared * low` and `shared * high`, exact, one cycle later. All three are signed 8-bit values.

    Computes `shared * (high * 2**18 + low)`, which is one 27 x 8 product: a single DSP48E2, with the sum
    in its pre-adder. A part whose multipliers take 18 bits gains nothing.
    """
    for factor in (shared, low, high):
        if len(factor) != 8 or not factor.shape().signed:
            raise ValueError(f"packed products take signed 8-bit factors, not {factor.shape()!r}")
    both = register(m, shared * named(m, high.shift_left(_SHIFT) + low, "factors"), "products")
    # A negative lower product has borrowed one from the upper.
    upper = both[_SHIFT : _SHIFT + 16] + both[_SHIFT - 1]
    return named(m, both[:16].as_signed(), "product"), named(m, upper[:16].as_signed(), "product")
