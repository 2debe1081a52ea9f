"""Counters of where the cycles go, and a log of them at each layer."""

from typing import Any

from amaranth import Array, Cat, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..pipeline import delay, ram, register

CAUSES = ("computing", "program", "filters", "input", "output", "pipeline")
LOG_LAYERS, LOG_STRIDE = 64, 8


def counter(m: Module, amount: Any, clear: Any, name: str) -> Signal:
    """The sum of `amount` since `clear`, in 32 bits. It sticks at the largest value."""
    total = Signal(33, name=name)
    with m.If(clear):
        m.d.sync += total.eq(0)
    with m.Elif(~total[-1]):
        m.d.sync += total.eq(total + amount)
    return register(m, total[:-1] | total[-1].replicate(32), f"{name}_shown")


class Profiler(wiring.Component):
    """Count the cycles of each `cause` since `clear`.

    At each `new_layer` from the `first_logged` on, the counts go into a log, for 64 layers:
    `entry` shows word `8 * layer + cause`. Layers must be 8 cycles apart.
    """

    clear: Signal
    cause: Signal
    new_layer: Signal
    first_logged: Signal
    index: Signal
    counts: list[Signal]
    entry: Signal

    def __init__(self) -> None:
        members = {"clear": In(1), "cause": In(len(CAUSES)), "new_layer": In(1), "first_logged": In(24)}
        members |= {"index": In(range(LOG_LAYERS * LOG_STRIDE)), "entry": Out(32)}
        super().__init__(members | {"counts": Out(32).array(len(CAUSES))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        clear = self.clear
        # The log takes one counter a cycle, so each counter runs that much late.
        for at, (name, count) in enumerate(zip(CAUSES, self.counts, strict=True)):
            m.d.comb += count.eq(counter(m, delay(m, self.cause[at], at + 1, reset=True), clear, name))

        row, slot, logging = Signal(25), Signal(range(LOG_STRIDE)), Signal()
        new_layer = register(m, self.new_layer, reset=True)
        row_bits = LOG_LAYERS.bit_length() - 1
        with m.If(clear):
            m.d.sync += [row.eq(-self.first_logged), slot.eq(0), logging.eq(0)]
        with m.Elif(logging):
            m.d.sync += slot.eq(slot + 1)
            with m.If(slot == len(CAUSES) - 1):
                m.d.sync += [row.eq(row + 1), slot.eq(0), logging.eq(0)]
        with m.Elif(new_layer):
            m.d.sync += logging.eq(1)
        enable = logging & (row[row_bits:] == 0)
        write = (
            register(m, part)
            for part in (enable, Cat(slot, row[:row_bits]), Value.cast(Array(self.counts)[slot]))
        )
        enable, address, count = write
        m.d.comb += self.entry.eq(
            ram(m, LOG_LAYERS * LOG_STRIDE, write=(enable, address, count), read=self.index, name="log")
        )
        return m
