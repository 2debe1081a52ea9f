"""Counters of where the cycles go, and a log of them for each layer."""

from typing import Any

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..pipeline import READ_LATENCY, delay, flow, ram, register
from ..pipeline.registers import CUTS_DELAY

CAUSES = ("computing", "program", "filters", "input", "output", "pipeline")
LOG_LAYERS, LOG_STRIDE = 64, 8
LAYER_BITS = 16
TURN = data.StructLayout({"layer": LAYER_BITS, "again": 1})
"""A layer begins, or with `again` goes on after others have had their turn."""


def counter(m: Module, amount: Any, clear: Any, name: str) -> Signal:
    """The sum of `amount` since `clear`, in 32 bits. It sticks at the largest value."""
    total = Signal(33, name=name)
    with m.If(clear):
        m.d.sync += total.eq(0)
    with m.Elif(~total[-1]):
        m.d.sync += total.eq(total + amount)
    return register(m, total[:-1] | total[-1].replicate(32), f"{name}_shown")


class Profiler(wiring.Component):
    """Count the cycles of each `cause` since `clear`, and log them for 64 layers from `first_logged`.

    `index` is `8 * (layer - first_logged) + cause`. `spent` shows what that counter gained in those
    turns of the layer that another turn followed. `turns` must be 16 cycles apart.
    """

    clear: Signal
    cause: Signal
    turns: stream.Interface
    first_logged: Signal
    index: Signal
    counts: list[Signal]
    spent: Signal

    def __init__(self) -> None:
        members = {"clear": In(1), "cause": In(len(CAUSES)), "turns": In(flow(TURN)), "first_logged": In(24)}
        members |= {"index": In(range(LOG_LAYERS * LOG_STRIDE)), "spent": Out(32)}
        super().__init__(members | {"counts": Out(32).array(len(CAUSES))})

    def elaborate(self, platform: Any) -> Module:
        m, row_bits, words = Module(), LOG_LAYERS.bit_length() - 1, LOG_LAYERS * LOG_STRIDE
        # The log takes one counter a cycle, so each counter runs that much late.
        for at, (name, count) in enumerate(zip(CAUSES, self.counts, strict=True)):
            happened = delay(m, self.cause[at], at + 1, f"{name}_happened")
            m.d.comb += count.eq(counter(m, happened, self.clear, name))

        entry = data.StructLayout({"row": row_bits, "logged": 1, "again": 1})
        coming, going = (Signal(entry, name=name, reset_less=True) for name in ("coming", "going"))
        row = register(m, self.turns.p.layer - self.first_logged, "row")
        again = register(m, self.turns.p.again, "again")
        turning = register(m, self.turns.valid, "turning")
        slot, logging = Signal(range(LOG_STRIDE), reset_less=True), Signal(reset_less=True)
        first_turn, any_turn = Signal(reset_less=True), Signal(reset_less=True)
        with m.If(self.clear):
            m.d.sync += [slot.eq(0), logging.eq(0), any_turn.eq(0), coming.logged.eq(0)]
        with m.Elif(logging):
            m.d.sync += slot.eq(slot + 1)
            with m.If(slot == len(CAUSES) - 1):
                m.d.sync += [slot.eq(0), logging.eq(0)]
        with m.Elif(turning):
            m.d.sync += [logging.eq(1), going.eq(coming), first_turn.eq(~any_turn), any_turn.eq(1)]
            m.d.sync += [coming.row.eq(row), coming.logged.eq(row[row_bits:] == 0), coming.again.eq(again)]

        count = register(m, Value.cast(Array(self.counts)[slot]), "count")
        counted = register(m, logging, "counted")

        # The counters at the turn before. The wait for a job's first turn belongs to that turn.
        before = [Signal(32, name=f"{name}_before", reset_less=True) for name in CAUSES]
        before[2].attrs.update(CUTS_DELAY)
        with m.If(counted):
            m.d.sync += Cat(before).eq(Cat(*before[1:], Mux(first_turn, 0, count)))
        gained = delay(m, (count - before[0])[:32], READ_LATENCY - 1, "gained")
        address, total = Cat(slot, going.row), Signal(32, reset_less=True)
        m.d.sync += total.eq(Mux(going.again, self.spent, 0) + gained)
        write = (
            delay(m, logging & going.logged, READ_LATENCY + 1, "spent_write"),
            delay(m, address, READ_LATENCY + 1, "spent_address"),
            total,
        )
        read = Mux(logging, address, self.index)
        m.d.comb += self.spent.eq(ram(m, words, write=write, read=read, name="spent"))
        return m
