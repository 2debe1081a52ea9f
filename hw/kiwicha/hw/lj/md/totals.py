"""The sums that a job reports."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from ...pipeline import delay, register
from .layout import PASS, TOTAL_BITS

TERM = data.StructLayout({"turn": 3, "value": signed(37)})
"""One axis's part of a total, as in an `ELEMENT`."""
_ADDRESS_BITS = 5


class Totals(wiring.Component):
    """Adds each `term` to the total that the pass measures, or to the kinetic energy if it weighs.

    Unless the core is `busy`, `total` is the one at `address`, two cycles later. Hold `wipe` for 32 cycles to
    clear them. No job has atoms enough to make one wrap.
    """

    sweep: data.View
    term: data.View
    wipe: Signal
    busy: Signal
    address: Signal
    total: Signal

    def __init__(self) -> None:
        super().__init__(
            {"sweep": In(PASS), "term": In(TERM), "wipe": In(1), "busy": In(1)}
            | {"address": In(_ADDRESS_BITS), "total": Out(signed(TOTAL_BITS))}
        )

    def elaborate(self, platform: Any) -> Module:
        m, sweep, term = Module(), self.sweep, self.term
        m.submodules.totals = memory = Memory(shape=signed(TOTAL_BITS), depth=2**_ADDRESS_BITS, init=[])
        write, read = memory.write_port(), memory.read_port(domain="comb")
        address = Signal(_ADDRESS_BITS, reset_less=True)
        summed = Cat(term.turn[1:], sweep.measures, sweep.at_end)
        m.d.sync += address.eq(Mux(self.wipe, address + 1, Mux(self.busy, summed, self.address)))
        m.d.comb += [read.addr.eq(address), self.total.eq(register(m, read.data, "total"))]

        new = Signal(signed(TOTAL_BITS), reset_less=True)
        m.d.sync += new.eq(self.total + delay(m, term.value, 2, "term"))
        with m.If(delay(m, self.wipe, 2, "wiping")):
            m.d.sync += new.eq(0)
        m.d.comb += [write.addr.eq(delay(m, address, 2, "written")), write.data.eq(new)]
        m.d.comb += write.en.eq(delay(m, self.wipe | self.busy & term.turn.any(), 3, "writes"))
        return m
