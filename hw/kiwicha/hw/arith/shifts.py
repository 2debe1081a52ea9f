"""Pipelined barrel shifts, as datapaths on `Stages`."""

from amaranth import Cat, Const, Mux, Value

from ..pipeline import Stages, Timed

# Three levels of two-way multiplexers fit two levels of LUTs.
_LEVELS_A_CYCLE = 3


def shift_right_sticky(s: Stages, value: Timed, distance: Timed) -> Timed:
    """``value >> distance``, with every bit that falls off ORed into bit 0. `distance` is unsigned."""
    width = len(value)
    levels = min(len(distance), (width - 1).bit_length())
    all_out = s.wire(distance.now[levels:].any())
    for done, level in enumerate(reversed(range(levels)), start=1):
        step, bits = 2**level, value.now
        moved = Cat(bits[: step + 1].any(), bits[step + 1 :])
        shifted = Mux(distance.now[level], moved, bits)
        if level == 0:
            shifted = Mux(all_out.now, bits.any(), shifted)
        if level == 0 or done % _LEVELS_A_CYCLE == 0:
            value = s.register(shifted, name="shifted")
            s.advance()
        else:
            value = s.wire(shifted, name="shifted")
    return value


def normalize(s: Stages, value: Timed, stop: Timed | None = None) -> tuple[Timed, Timed]:
    """Shift left until the top bit is set, or until a set bit of `stop` would have reached the top.

    Returns the shifted value and the distance. The distance of a zero means nothing.
    """
    width = len(value)
    levels = (width - 1).bit_length()
    watched = s.wire(value.now if stop is None else value.now | stop.now)
    _, count = _leading_zeros(s, Cat(Const(0, 2**levels - width), watched.now))
    distance = s.register(count)
    s.advance()

    for done, level in enumerate(reversed(range(levels)), start=1):
        shifted = Mux(distance.now[level], value.now.shift_left(2**level)[:width], value.now)
        if level == 0 or done % _LEVELS_A_CYCLE == 0:
            value = s.register(shifted, name="normalized")
            s.advance()
        else:
            value = s.wire(shifted, name="normalized")
    return value, distance


def _leading_zeros(s: Stages, bits: Value) -> tuple[Value, Value]:
    """Whether all of 2**n bits are zero, and otherwise how many lead."""
    if len(bits) == 1:
        return ~bits, Const(0, 0)
    low_empty, low_count = _leading_zeros(s, bits[: len(bits) // 2])
    high_empty, high_count = _leading_zeros(s, bits[len(bits) // 2 :])
    empty = s.wire(low_empty & high_empty)
    zeros = s.wire(Cat(Mux(high_empty, low_count, high_count), high_empty) if len(bits) > 2 else high_empty)
    return empty.now, zeros.now
