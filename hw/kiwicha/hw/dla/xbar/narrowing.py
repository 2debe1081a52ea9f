"""Saturation to fewer bits, in numpy and in hardware."""

import numpy as np
from amaranth import Cat, Const, Mux, Value, signed

from ...pipeline import Stages, Timed
from .primitive import Array


def clipped(values: Array, bits: int) -> tuple[Array, Array]:
    """`values` saturated to `bits`, and which of them were."""
    kept = np.clip(values, -1 << bits - 1, (1 << bits - 1) - 1)
    return kept, kept != values


def _end(negative: Value, bits: int) -> Value:
    return Mux(negative, -1 << bits - 1, (1 << bits - 1) - 1)


def clip(s: Stages, value: Timed, bits: int) -> tuple[Timed, Timed]:
    """`clipped` of a signed value, within this cycle."""
    top = value.now[min(bits, len(value)) - 1 :]
    overflows = s.wire(top.any() & ~top.all())
    kept = s.wire(Mux(overflows.now, _end(value.now[-1], bits), value.now), signed(bits))
    return kept, overflows


def shift_and_clip(s: Stages, value: Timed, amount: Timed, bits: int) -> tuple[Timed, Timed]:
    """`clipped(value >> amount, bits)`, for an `amount` of 5 bits.

    Each stage keeps only the bits that later ones can still reach, and notes if it dropped any.
    """
    negative, lost = s.wire(value.now[-1], name="negative"), s.constant(0, 1)
    for low, high in ((3, 5), (1, 3), (0, 1)):
        width = min(bits + (1 << low) - 1, len(value))
        shifted = s.wire(value.now >> Cat(Const(0, low), amount.now[low:high]))
        above = shifted.now[width - 1 :]
        lost = s.register(lost.now | (above ^ negative.now.replicate(len(above))).any())
        value = s.register(shifted.now[:width].as_signed(), name="kept")
        amount = s.register(amount.now)
        s.advance()
    result = s.register(Mux(lost.now, _end(negative.now, bits), value.now), signed(bits))
    return result, lost
