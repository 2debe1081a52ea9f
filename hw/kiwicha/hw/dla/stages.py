"""The activation block and the Xbar's arithmetic blocks, one lane each.

Each takes a value a cycle, never stalls, and answers after its `latency`. A `Sample` carries a flag
that says whether the value has saturated on its way. All rounding is to nearest, ties upward.
"""

import itertools
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..pipeline import READ_LATENCY, delay, named, ram, register, saturate
from .config import (
    NORM_BITS,
    OFFSET_BITS,
    POOL_BITS,
    RESIDUAL_FRACTION,
    SLOPE_FRACTIONS,
    TABLE_BITS,
    VALUE_BITS,
)
from .isa import SETTINGS


def sample(bits: int) -> data.StructLayout:
    return data.StructLayout({"value": signed(bits), "saturated": 1})


def _shift_and_saturate(m: Module, value: Any, amount: Any, bits: int) -> Any:
    """`value >> amount` (5 bits) as a `sample(bits)`, 4 cycles later.

    Each stage keeps only the bits that later ones can still reach, and notes if it dropped any.
    """
    negative, lost = value[-1], Const(0)
    for low, high in ((3, 5), (1, 3), (0, 1)):
        kept = min(bits + (1 << low) - 1, len(value))
        shifted = named(m, value >> Cat(Const(0, low), amount[low:high]), "shifted")
        dropped = (shifted[kept - 1 :] ^ negative.replicate(len(shifted) - kept + 1)).any()
        value, lost = register(m, shifted[:kept].as_signed(), "kept"), register(m, lost | dropped, "lost")
        negative, amount = register(m, negative, "negative"), register(m, amount, "amount")
    result, limit = Signal(sample(bits), reset_less=True), 1 << bits - 1
    m.d.sync += [
        result.value.eq(Mux(lost, Mux(negative, -limit, limit - 1), value)),
        result.saturated.eq(lost),
    ]
    return result


class Stage(wiring.Component):
    latency: int
    settings: Any
    i: Any
    o: Any

    def __init__(self, i: Any, o: Any, **inputs: Any) -> None:
        members = {name: In(shape) for name, shape in inputs.items()}
        super().__init__({"settings": In(SETTINGS), "i": In(i), **members, "o": Out(o)})


class Activation(Stage):
    """ReLU on an accumulator, or a bypass."""

    latency = 1

    def __init__(self, *, bits: int) -> None:
        super().__init__(signed(bits), signed(bits))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.d.comb += self.o.eq(register(m, Mux(self.settings.relu & self.i[-1], 0, self.i), "activated"))
        return m


class Norm(Stage):
    """Bring an accumulator to a multiplier's width: `saturate(i >> shift)`.

    The channel's bias is already in the accumulator, and the rest of its gain is in the slopes.
    """

    latency = 4
    shift: Signal

    def __init__(self, *, bits: int) -> None:
        super().__init__(signed(bits), sample(NORM_BITS), shift=5)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.d.comb += self.o.eq(_shift_and_saturate(m, self.i, self.shift, NORM_BITS))
        return m


class Residual(Stage):
    """`i + round(other * scale / 2**14)`, or `round(other * i / 2**14)`, or a bypass. One DSP block."""

    latency = 5
    other: Signal
    scale: Signal

    def __init__(self) -> None:
        super().__init__(
            sample(NORM_BITS), sample(NORM_BITS), other=signed(VALUE_BITS), scale=signed(NORM_BITS)
        )

    def elaborate(self, platform: Any) -> Module:
        m, add, multiply = Module(), self.settings.add, self.settings.multiply
        other = register(m, Mux(add | multiply, self.other, 0), "other")
        factor = register(m, Mux(multiply, self.i.value, self.scale), "factor")
        halves = delay(m, (other * factor)[RESIDUAL_FRACTION - 1 :].as_signed(), 2, "product")
        own = delay(m, Mux(multiply, 0, self.i.value), 3, "own")
        total = register(m, (halves + Cat(1, own).as_signed())[1:].as_signed(), "total")
        value, clipped = saturate(m, total, signed(NORM_BITS))
        m.d.comb += self.o.value.eq(register(m, value))
        m.d.comb += self.o.saturated.eq(register(m, clipped | delay(m, self.i.saturated, 4)))
        return m


class CustomRelu(Stage):
    """`clip(round(i * slope / 2**fraction) + offset, low, high)`, with one slope for each sign.

    The slopes also requantise, and with the offset they carry a norm that follows. One DSP block.
    Reaching a bound counts as saturation only if the settings say so; a zero slope clears it.
    """

    latency = 6
    positive: Signal
    negative: Signal
    offset: Signal

    def __init__(self) -> None:
        slopes = {"positive": signed(NORM_BITS), "negative": signed(NORM_BITS)}
        super().__init__(sample(NORM_BITS), sample(VALUE_BITS), **slopes, offset=signed(OFFSET_BITS))

    def elaborate(self, platform: Any) -> Module:
        m, settings = Module(), self.settings
        slope = register(m, Mux(self.i.value[-1], self.negative, self.positive), "slope")
        product = register(m, register(m, self.i.value) * slope, "product")
        saturated = delay(m, register(m, self.i.saturated) & slope.any(), 4, "saturated")

        halves = Signal(signed(2 * NORM_BITS - min(SLOPE_FRACTIONS) + 1), reset_less=True)
        with m.Switch(settings.slope_fraction):
            for code, fraction in enumerate(SLOPE_FRACTIONS):
                with m.Case(code):
                    m.d.sync += halves.eq(product >> fraction - 1)
        total = register(m, (halves + Cat(1, delay(m, self.offset, 3)).as_signed())[1:].as_signed(), "total")

        below, above = register(m, total < settings.low, "below"), register(m, total > settings.high, "above")
        value = Mux(below, settings.low, Mux(above, settings.high, register(m, total[:VALUE_BITS])))
        flag = Mux(below, settings.low_saturates, Mux(above, settings.high_saturates, saturated))
        m.d.comb += [self.o.value.eq(register(m, value)), self.o.saturated.eq(register(m, flag))]
        return m


class Table(Stage):
    """Any function, as 512 straight segments, or a bypass. One DSP block and one RAM.

    Entry n holds the value at the start of the n-th segment from the most negative, then its rise.
    """

    latency = READ_LATENCY + 4
    write: Signal
    address: Signal
    entry: Signal

    def __init__(self) -> None:
        writing = {"write": 1, "address": TABLE_BITS, "entry": 2 * VALUE_BITS}
        super().__init__(sample(VALUE_BITS), sample(VALUE_BITS), **writing)

    def elaborate(self, platform: Any) -> Module:
        m, value, low_bits = Module(), self.i.value, VALUE_BITS - TABLE_BITS
        segment = Cat(value[low_bits:-1], ~value[-1])
        entry = ram(
            m, 1 << TABLE_BITS, write=(self.write, self.address, self.entry), read=segment, name="table"
        )
        passed = delay(m, value, READ_LATENCY, "passed")

        rise = register(m, Mux(self.settings.table, entry[VALUE_BITS:], 0).as_signed(), "rise")
        start = delay(m, Mux(self.settings.table, entry[:VALUE_BITS].as_signed(), passed), 3, "start")
        halves = delay(m, (rise * register(m, passed[:low_bits]))[low_bits - 1 :].as_signed(), 2, "product")
        m.d.comb += self.o.value.eq(register(m, (halves + Cat(1, start).as_signed())[1 : 1 + VALUE_BITS]))
        m.d.comb += self.o.saturated.eq(delay(m, self.i.saturated, self.latency))
        return m


class Pool(Stage):
    """The maximum or the sum of the values since `first`, then `saturate(round(that / 2**output_shift))`.

    `interleave` pools take turns, one for each `valid`. The sum cannot overflow for 2**20 values.
    An average's divisor is `2**output_shift`: the compiler puts the remaining factor in the scales.
    """

    latency = 7
    valid: Signal
    first: Signal
    padding: Signal

    def __init__(self, *, interleave: int, bits: int) -> None:
        self._interleave, self._bits = interleave, bits
        super().__init__(sample(VALUE_BITS), sample(bits), valid=1, first=1, padding=1)

    def elaborate(self, platform: Any) -> Module:
        m, settings, wide = Module(), self.settings, VALUE_BITS + POOL_BITS
        value = register(m, Mux(self.padding, -1 << VALUE_BITS - 1, self.i.value), "value")
        saturated = register(m, self.i.saturated & ~self.padding, "saturated")
        valid, first = register(m, self.valid, "valid"), register(m, self.first, "first")

        pools = [Signal(sample(wide), name="pool", reset_less=True) for _ in range(self._interleave)]
        oldest, newest = pools[0], pools[-1]
        larger = named(m, value > oldest.value[:VALUE_BITS].as_signed(), "larger")
        total = named(m, oldest.value + Mux(settings.maximum, 0, value), "total")
        with m.If(valid):
            m.d.sync += [pool.eq(following) for pool, following in itertools.pairwise(pools)]
            m.d.sync += newest.value.eq(Mux(first | settings.maximum & larger, value, total))
            m.d.sync += newest.saturated.eq(saturated | ~first & oldest.saturated)

        half = register(m, (1 << settings.output_shift)[1 : wide - 1], "half")
        rounded = register(m, newest.value + half, "rounded")
        result = _shift_and_saturate(m, rounded, settings.output_shift, self._bits)
        m.d.comb += self.o.value.eq(result.value)
        m.d.comb += self.o.saturated.eq(result.saturated | delay(m, newest.saturated, 5))
        return m
