"""One job of the accelerator, from its first fetch to its last write response."""

from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..bus import ReadEngine, WriteEngine
from ..bus.axi import ADDRESS_BITS, Axi
from ..pipeline import adder_tree, delay, register
from .datapath import Datapath
from .isa import BUDGET_BITS, EXTENT_BITS, SEQUENCE_BITS, Isa, Target
from .loader import Loader
from .profiler import CAUSES
from .transfer import Fence, Storer

FAULTS = ("bus", "not_a_program", "wrong_config", "out_of_bounds", "damaged_program")
OUTSTANDING = 64
_PATIENCE_BITS = 9
"""No legal pause lasts 2**9 cycles with nothing on the bus and no step made."""


class Sequencer(wiring.Component):
    """Run the program at `base`, beginning when reset ends.

    Loads, computes and stores each proceed in order, and wait on counts of the others. On a fault no
    new request is made. Either way `finished` rises only once the bus is quiet, so reset may follow.
    """

    m_axi: Any
    base: Signal
    size: Signal
    finished: Signal
    faults: Any
    cause: Signal
    new_layer: Signal
    saturated: Signal

    def __init__(self, isa: Isa) -> None:
        self._isa = isa
        members = {
            "m_axi": Out(Axi(data_bits=isa.config.data_bits)),
            "base": In(ADDRESS_BITS),
            "size": In(ADDRESS_BITS),
        }
        members |= {"finished": Out(1), "faults": Out(data.StructLayout(dict.fromkeys(FAULTS, 1)))}
        members |= {
            "cause": Out(len(CAUSES)),
            "new_layer": Out(1),
            "saturated": Out(range(isa.config.lanes + 1)),
        }
        super().__init__(members)

    def elaborate(self, platform: Any) -> Module:
        m, isa, faults = Module(), self._isa, self.faults
        m.submodules.loader = loader = Loader(isa)
        m.submodules.datapath = datapath = Datapath(isa)
        m.submodules.storer = storer = Storer(isa, slack=datapath.latency + 8)
        complete = Signal()
        halt = register(m, complete | faults.as_value().any(), "halt", reset=True)
        reader, read_fence = self._engine(m, ReadEngine, loader.runs, halt, "reader")
        writer, write_fence = self._engine(m, WriteEngine, storer.runs, halt, "writer")

        # The program reserves room for every word that it loads, so reads never stall.
        word = reader.o.payload
        m.d.comb += reader.o.ready.eq(1)
        arrived = register(m, word.data, "arrived")
        for target in Target:
            sink = loader.fill if target == Target.FETCH else datapath.fill[target]
            m.d.sync += sink.valid.eq(reader.o.valid & (word.meta.meta == target))
            m.d.comb += sink.payload.eq(arrived)
        run_read = register(m, reader.o.valid & word.last, "run_read", reset=True)
        m.d.comb += datapath.loads.eq(_tally(m, run_read & register(m, word.meta.last), "loads"))
        m.d.comb += loader.computes.eq(_tally(m, datapath.retired, "computes"))

        wiring.connect(m, datapath.stores, storer.i)
        m.d.comb += [storer.fill.valid.eq(datapath.o.valid), storer.fill.payload.eq(datapath.o.p.word)]
        m.d.sync += datapath.hold.eq(storer.crowded | halt)
        m.d.comb += [writer.i.valid.eq(storer.words.valid), storer.words.ready.eq(writer.i.ready)]
        m.d.comb += [writer.i.p.data.eq(storer.words.payload), writer.i.p.strobe.eq(-1)]
        stored = writer.done.valid & writer.done.p.last
        m.d.comb += loader.stores.eq(_tally(m, stored, "stores"))

        m.d.comb += [self.cause.eq(datapath.cause), self.new_layer.eq(datapath.new_layer)]
        flags = datapath.o.p.saturated & datapath.o.valid.replicate(isa.config.lanes)
        m.d.comb += self.saturated.eq(adder_tree(m, list(register(m, flags, "flags", reset=True))))

        reading = _in_flight(m, read_fence.passed, run_read, "reading")
        writing = _in_flight(m, write_fence.passed, writer.done.valid, "writing")
        computing = datapath.cause[CAUSES.index("computing")]
        budget, idle = Signal(BUDGET_BITS + 1, init=(1 << BUDGET_BITS) - 1), Signal(_PATIENCE_BITS + 1)
        working = register(m, computing | reader.o.valid, "working", reset=True)
        with m.If(loader.budget.valid):
            m.d.sync += budget.eq(loader.budget.payload)
        with m.Elif(working):
            m.d.sync += budget.eq(budget - 1)
        m.d.sync += idle.eq(idle + 1)
        with m.If(register(m, reading | writing | computing, "active")):
            m.d.sync += idle.eq(0)

        causes = {
            "bus": reader.error | writer.error,
            "not_a_program": loader.not_a_program,
            "wrong_config": loader.wrong_config,
            "out_of_bounds": read_fence.violation | write_fence.violation,
            "damaged_program": budget[-1] | idle[-1],
        }
        # Only the first fault is told: what follows from it would mislead.
        with m.If(~faults.as_value().any()):
            m.d.sync += faults.eq(Cat(causes[name] for name in FAULTS))
        m.d.sync += complete.eq(complete | stored & writer.done.p.meta)
        stopped = delay(m, halt, 4, "stopped", reset=True)
        m.d.sync += self.finished.eq(stopped & ~reading & ~writing)
        return m

    def _engine(
        self, m: Module, kind: Any, runs: stream.Interface, halt: Signal, name: str
    ) -> tuple[Any, Fence]:
        isa = self._isa
        m.submodules[f"{name}_fence"] = fence = Fence(isa, len(runs.p.meta))
        meta = fence.o.p.meta.shape()
        engine = kind(
            data_bits=isa.config.data_bits, beats_bits=EXTENT_BITS + 1, meta=meta, outstanding=OUTSTANDING
        )
        m.submodules[name] = engine
        m.d.comb += [fence.base.eq(self.base), fence.size.eq(self.size), fence.halt.eq(halt)]
        wiring.connect(m, runs, fence.i)
        wiring.connect(m, fence.o, engine.run)
        engine.attach(m, self.m_axi)
        return engine, fence


def _tally(m: Module, event: Any, name: str) -> Signal:
    count = Signal(SEQUENCE_BITS, name=name)
    with m.If(register(m, event, f"{name}_event", reset=True)):
        m.d.sync += count.eq(count + 1)
    return count


def _in_flight(m: Module, began: Any, ended: Any, name: str) -> Signal:
    runs = Signal(range(4 * OUTSTANDING), name=f"{name}_runs")
    m.d.sync += runs.eq(runs + began - ended)
    return register(m, runs != 0, name, reset=True)
