"""Turn the host's program, which names only cells, into work on the atoms that those cells now hold."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...pipeline import delay, register
from ..engine.layout import span_layout
from .config import MdConfig
from .counts import Counts
from .layout import CELL_BITS, COPY, COUNT_BITS, INSTRUCTION, NUMBER_BITS, PAGE_BITS, PASS, RUN
from .pairing import Pairing


class Dispatcher(wiring.Component):
    """Gives a pass its work, from `start` until it is no longer `busy`.

    A pass that sorts gets `runs` of all atoms in the bank at `page`, and leaves their cells `empty`. One that
    computes forces follows the `instructions` until they have `ended`. A load then goes to both `copies` and
    `runs`, and pairings and retirements become `spans`. Whatever is out of range is flagged and skipped, and
    slots that the program leaves are retired, so a pass always ends.
    """

    start: Signal
    sweep: data.View
    page: Signal
    atoms: Signal
    cells: Signal
    cell_pages: Signal
    instructions: stream.Interface
    ended: Signal
    cell: Signal
    count: Signal
    empty: Signal
    copies: stream.Interface
    runs: stream.Interface
    spans: stream.Interface
    busy: Signal
    bad_program: Signal
    crowded: Signal

    def __init__(self, config: MdConfig) -> None:
        self._config = config
        super().__init__(
            {"start": In(1), "sweep": In(PASS), "page": In(PAGE_BITS), "atoms": In(NUMBER_BITS + 1)}
            | {"cells": In(CELL_BITS + 1), "cell_pages": In(6)}
            | {"instructions": In(stream.Signature(INSTRUCTION)), "ended": In(1)}
            | {"cell": Out(CELL_BITS), "count": In(COUNT_BITS), "empty": Out(1)}
            | {"copies": Out(stream.Signature(COPY)), "runs": Out(stream.Signature(RUN))}
            | {"spans": Out(stream.Signature(span_layout(config.engine)))}
            | {"busy": Out(1), "bad_program": Out(1), "crowded": Out(1)}
        )

    def elaborate(self, platform: Any) -> Module:
        m, sweep = Module(), self.sweep
        m.submodules.pairing = pairing = Pairing(self._config)
        wiring.connect(m, pairing.o, wiring.flipped(self.spans))
        instruction: Any = Signal(INSTRUCTION, reset_less=True)
        load, ending = instruction.operands.load, Signal()
        m.d.comb += [pairing.slots.eq(instruction.operands.pair), self.crowded.eq(pairing.crowded)]

        # All of these have followed the instruction by the time that its cell's count has.
        m.d.comb += [self.cell.eq(load.cell), pairing.count.eq(self.count)]
        offset = register(m, register(m, load.cell, "cell") * self.cell_pages, "offset")
        page = register(m, self.page + offset, "page")
        refused = register(m, sweep.forces & (register(m, load.cell >= self.cells) | pairing.full), "refused")
        final = register(m, sweep.from_array | (register(m, load.cell + 1) == self.cells), "final")

        send, counting = Signal(), Signal()
        counted = delay(m, counting, Counts.latency - 1, "counted", reset=True)
        self._send(m, send, load, page)
        m.d.sync += [counting.eq(0), self.bad_program.eq(pairing.bad_slot)]
        with m.FSM() as fsm:
            with m.State("idle"):
                m.d.comb += pairing.restart.eq(1)
                m.d.sync += [load.cell.eq(0), load.completes.eq(1)]
                with m.If(self.start & sweep.forces):
                    m.next = "fetch"
                with m.Elif(self.start):
                    m.d.sync += counting.eq(1)
                    m.next = "count"
            with m.State("fetch"):
                m.d.comb += self.instructions.ready.eq(1)
                m.d.sync += [instruction.eq(self.instructions.payload), ending.eq(self.ended)]
                with m.If(self.ended):
                    m.next = "retire"
                with m.Elif(self.instructions.valid):
                    m.d.sync += counting.eq(1)
                    m.next = "decode"
            with m.State("decode"):
                m.d.comb += pairing.pair.eq(~instruction.loads)
                with m.If(instruction.loads):
                    m.next = "count"
                with m.Else():
                    m.next = "retire"
            with m.State("count"), m.If(counted):
                m.next = "load"
            with m.State("load"), m.If(~self.copies.valid & ~self.runs.valid):
                m.d.comb += [send.eq(~refused), pairing.fill.eq(sweep.forces & ~refused)]
                m.d.sync += self.bad_program.eq(refused)
                with m.If(sweep.forces):
                    m.next = "retire"
                with m.Else():
                    m.next = "walk"
            with m.State("walk"):
                m.d.comb += self.empty.eq(~sweep.from_array)
                m.d.sync += [load.cell.eq(load.cell + 1), counting.eq(~final)]
                with m.If(final):
                    m.next = "idle"
                with m.Else():
                    m.next = "count"
            with m.State("retire"), m.If(pairing.idle):
                with m.If(pairing.holds & (ending | instruction.retire.any())):
                    m.d.comb += pairing.retire.eq(1)
                    m.d.sync += instruction.retire.eq(instruction.retire - 1)
                with m.Elif(ending):
                    m.next = "idle"
                with m.Else():
                    m.next = "fetch"
        m.d.sync += self.busy.eq(~fsm.ongoing("idle") | self.runs.valid)
        return m

    def _send(self, m: Module, send: Signal, load: Any, page: Signal) -> None:
        run: Any = Signal(RUN, reset_less=True)
        shift = Signal(load.shift.shape(), reset_less=True)
        m.d.comb += [
            self.runs.payload.eq(run),
            self.copies.payload.eq(Cat(run.page, run.count[:COUNT_BITS], shift)),
        ]
        with m.If(~self.copies.valid & ~self.runs.valid):
            m.d.sync += [run.page.eq(page), run.count.eq(Mux(self.sweep.from_array, self.atoms, self.count))]
            m.d.sync += [run.completes.eq(load.completes), run.corner.eq(load.corner), shift.eq(load.shift)]
        for output in (self.copies, self.runs):
            with m.If(output.ready):
                m.d.sync += output.valid.eq(0)
        with m.If(send & (self.sweep.from_array | self.count.any())):
            m.d.sync += [self.runs.valid.eq(1), self.copies.valid.eq(self.sweep.forces)]
