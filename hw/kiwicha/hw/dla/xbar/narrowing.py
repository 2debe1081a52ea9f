"""Fewer bits, by a shift and by saturation, in numpy and in hardware."""

import enum

import numpy as np
from amaranth import Cat, Const, Mux, Value, signed

from ...pipeline import Stages, Timed
from .primitive import Array


class Shift(enum.IntEnum):
    """What a shift does about the bits that it drops."""

    FLOOR = 0
    STICKY = 1
    """The result is odd if any was set, so that a later rounding can still tell a tie."""
    TIES_TO_EVEN = 2
    """Half a step has been added. The result is even if none was set, since that was a tie."""
    DIGIT = 3
    """It drops the high bits too, and keeps one unsigned digit of a sum that is stored in several."""


def shifted(values: Array, amount: Array | int, how: int, digit_bits: int = 0) -> Array:
    kept = values >> amount
    if how == Shift.STICKY:
        return kept | (kept << amount != values)
    if how == Shift.TIES_TO_EVEN:
        return np.where((kept << amount == values) & (amount > 0), kept & ~1, kept)
    return kept & (1 << digit_bits) - 1 if how == Shift.DIGIT else kept


def clipped(values: Array, bits: int) -> tuple[Array, Array]:
    """`values` saturated to `bits`, and which of them were."""
    low, high = -1 << bits - 1, (1 << bits - 1) - 1
    if low <= values.min(initial=0) and values.max(initial=0) <= high:
        return values, np.zeros(values.shape, bool)
    kept = np.clip(values, low, high)
    return kept, kept != values


def _end(negative: Value, bits: int) -> Value:
    return Mux(negative, -1 << bits - 1, (1 << bits - 1) - 1)


def _at_most(turns: Value, most: int) -> Value:
    """`turns <= most`, which synthesis would give a carry chain."""
    return turns.matches(*range(min(most + 1, 1 << len(turns))))


def clip(s: Stages, value: Timed, bits: int) -> tuple[Timed, Timed]:
    """`clipped` of a signed value, within this cycle."""
    top = value.now[min(bits, len(value)) - 1 :]
    overflows = s.wire(top.any() & ~top.all())
    kept = s.wire(Mux(overflows.now, _end(value.now[-1], bits), value.now), signed(bits))
    return kept, overflows


def shift_and_clip(
    s: Stages, value: Timed, amount: Timed, how: Value, bits: int, digit_bits: int = 0
) -> tuple[Timed, Timed]:
    """`clipped(shifted(value, amount, how, digit_bits), bits)`, for an `amount` of 5 bits and a steady `how`.

    Each stage keeps only the bits that later ones can still reach, and notes if it dropped any at either end.
    """
    negative, lost, inexact = s.wire(value.now[-1], name="negative"), s.constant(0, 1), s.constant(0, 1)
    may_tie, digit = s.wire((how == Shift.TIES_TO_EVEN) & amount.now.any()), how == Shift.DIGIT
    for low, high in ((3, 5), (1, 3), (0, 1)):
        width, turns = min(bits + (1 << low) - 1, len(value)), amount.now[low:high]
        moved = s.wire(value.now >> Cat(Const(0, low), turns))
        # Each group of bits is tested beside the shift, not behind it. `turns` says which of them count.
        high_bits, group = value.now[width - 1 :], 1 << low
        unlike = s.wire(high_bits ^ negative.now.replicate(len(high_bits)))
        above = [
            unlike.now[at : at + group].any() & _at_most(turns, at // group)
            for at in range(0, len(unlike), group)
        ]
        lost = s.register(~digit & (lost.now | Cat(above).any()))
        below = [
            value.now[at << low : at + 1 << low].any() & ~_at_most(turns, at)
            for at in range((1 << len(turns)) - 1)
        ]
        inexact = s.register(inexact.now | Cat(below).any(), name="inexact")
        value = s.register(moved.now[:width].as_signed(), name="kept")
        amount = s.register(amount.now)
        s.advance()
    lowest = Mux(inexact.now, value.now[0] | (how == Shift.STICKY), value.now[0] & ~may_tie.now)
    kept = Mux(digit, value.now[:digit_bits], Cat(lowest, value.now[1:]).as_signed())
    result = s.register(Mux(lost.now, _end(negative.now, bits), kept), signed(bits))
    return result, lost
