"""Let reads and writes take long turns on a memory that has one channel for both."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ...pipeline import flow, register
from .layout import RECORD

_LONG_GAP_BITS = 4
# Records that a DRAM has fetched, and that are still on their way here.
_ON_THEIR_WAY = 24
_PATIENCE = 8


class Turns(wiring.Component):
    """Holds reads or writes back, so that DRAM seldom has to turn round.

    It loses about 20 cycles each time that it turns from reading to writing and back, and while both wait it
    turns every few words. It gives itself away by breaking a read off in the middle. From then until
    `forget`, only one direction is let through at a time. A memory that does both at once is never held back.

    `asked` counts the records of each read as it is issued, and `records` are their answers. The writes' turn
    comes when some are `waiting` and no read is `wanted`, or when they are `urgent`. It lasts while any wait.
    """

    forget: Signal
    asked: Signal
    records: stream.Interface
    wanted: Signal
    waiting: Signal
    urgent: Signal
    hold_reads: Signal
    hold_writes: Signal

    def __init__(self) -> None:
        super().__init__(
            {"asked": In(6), "records": In(flow(RECORD)), "hold_reads": Out(1), "hold_writes": Out(1)}
            | {name: In(1) for name in ("forget", "wanted", "waiting", "urgent")}
        )

    def elaborate(self, platform: Any) -> Module:
        m, arrives = Module(), self.records.valid
        within, gap, shared = Signal(), Signal(_LONG_GAP_BITS + 1), Signal()
        with m.If(arrives):
            m.d.sync += within.eq(~self.records.p.last)
        m.d.sync += [gap.eq(Mux(within & ~arrives, gap + 1, 0)), shared.eq(~self.forget & (shared | gap[-1]))]

        owed, lately = Signal(10), Signal(_PATIENCE)
        m.d.sync += [owed.eq(owed + self.asked - arrives), lately.eq(Cat(self.wanted, lately))]
        fetched = register(m, owed <= _ON_THEIR_WAY, "fetched")
        with m.FSM() as fsm:
            with m.State("read"), m.If(self.waiting & (self.urgent | fetched & ~lately.any())):
                m.next = "drain"
            with m.State("drain"), m.If(fetched):
                m.next = "write"
            with m.State("write"), m.If(~self.waiting):
                m.next = "read"
        m.d.sync += self.hold_reads.eq(shared & ~fsm.ongoing("read"))
        m.d.sync += self.hold_writes.eq(shared & ~fsm.ongoing("write"))
        return m
