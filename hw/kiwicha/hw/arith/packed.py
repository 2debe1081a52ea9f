"""Two small products from one wide multiplier."""

from typing import Any

from amaranth import Module

from ..pipeline import named, register

_SHIFT = 16
"""The lower product's width. With a bit for the sum, both factors then fill a DSP48E1's 25-bit input."""


def packed_products(m: Module, shared: Any, low: Any, high: Any) -> tuple[Any, Any]:
    """`shared * low` and `shared * high`, exact, one cycle later. All three are signed 8-bit values.

    Computes `shared * (high * 2**16 + low)`, which is one 25 x 8 product: a single DSP48E1 or DSP48E2,
    with the sum in its pre-adder. A part whose multipliers take 18 bits gains nothing.
    """
    for factor in (shared, low, high):
        if len(factor) != 8 or not factor.shape().signed:
            raise ValueError(f"packed products take signed 8-bit factors, not {factor.shape()!r}")
    both = register(m, shared * named(m, high.shift_left(_SHIFT) + low, "factors"), "products")
    # A negative lower product has borrowed one from the upper.
    upper = both[_SHIFT : _SHIFT + 16] + both[_SHIFT - 1]
    return named(m, both[:16].as_signed(), "product"), named(m, upper[:16].as_signed(), "product")
