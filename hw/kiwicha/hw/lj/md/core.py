"""`lj-md`: the top level."""

from typing import Any

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import Out

from ...bus import Axi, Control, RegisterTable
from ...bus.bundle import Bundle
from ...core import Core
from ...pipeline import delay, register
from ..engine.array import ForceArray
from ..engine.core import parameter_stream
from ..engine.stepper import Stepper
from ..engine.storage import drive, forwarded
from .binner import Binner
from .blocks import queued
from .config import MdConfig
from .counts import Counts
from .dispatcher import Dispatcher
from .fetcher import Fetcher
from .integrator import Integrator
from .layout import AXIS, AXIS_WORD, PAGE_SHIFT, SLOT_BITS
from .passes import Passes, settings_layout
from .port import RecordReader, RecordWriter
from .readers import Loader, ProgramReader
from .registers import SETTINGS, md_registers
from .storer import Storer
from .turns import Turns

# The integrator and the binner take under 90 cycles together, and an atom takes three.
_ATOMS_IN_FLIGHT = 36


class MdCore(Core):
    """Takes an array of atoms through any number of steps of molecular dynamics, and leaves another.

    The registers are read at `start`. A job always ends, and writes only its `bins` and `results`. One that
    raises a flag stops with `source` as it was, and the same job with `steps_done` steps gives the last good
    state.
    """

    name = "lj-md"
    config_type = MdConfig

    m_axi: Bundle
    """AXI4, to the memory."""

    def __init__(self, config: MdConfig) -> None:
        super().__init__(config, {"m_axi": Out(Axi(data_bits=config.memory_bits))})

    @classmethod
    def register_table(cls, config: MdConfig) -> RegisterTable:
        return md_registers(config)

    def elaborate(self, platform: Any) -> Module:
        m, config = Module(), self.config
        m.submodules.control = control = Control(self.registers)
        wiring.connect(m, wiring.flipped(self.s_axil), control.s_axil)
        m.d.comb += self.irq.eq(control.irq)
        m.submodules.passes = passes = Passes(config)
        m.submodules.reader = reader = RecordReader(config)
        m.submodules.counts = counts = Counts(config)
        m.submodules.dispatcher = dispatcher = Dispatcher(config)
        m.submodules.array = array = ForceArray(config.engine)
        m.submodules.fetcher = fetcher = Fetcher(config, lead=array.latency + 1)
        m.submodules.integrator = integrator = Integrator(config)
        m.submodules.binner = binner = Binner()
        m.submodules.writer = writer = RecordWriter(config)
        reader.engine.attach(m, self.m_axi)
        writer.engine.attach(m, self.m_axi)

        settings: Any = Signal(settings_layout(config), reset_less=True)
        with m.If(~register(m, control.busy, "busy", reset=True)):
            m.d.sync += [settings[name].eq(control.value[name]) for name in SETTINGS]
        sweep = register(m, passes.sweep, "sweep")
        m.d.comb += [block.sweep.eq(sweep) for block in (dispatcher, fetcher, integrator, binner)]
        m.d.comb += [
            passes.settings.eq(settings),
            passes.start.eq(control.start),
            control.finish.eq(passes.finish),
        ]
        m.d.comb += [passes.dirty.eq(array.dirty), array.working.eq(passes.working)]

        parameters = forwarded(m, parameter_stream(m, control, config.engine), "parameters")
        drive(m, array.parameters, parameters)
        drive(m, integrator.parameters, parameters)
        m.d.comb += binner.axes.eq(self._axes(m, control))

        self._dispatch(m, settings, passes, dispatcher, counts, reader)
        self._load(m, passes, dispatcher, reader, array)
        runs = queued(m, dispatcher.runs, "runs", depth=2**SLOT_BITS)
        wiring.connect(m, runs, fetcher.i)
        wiring.connect(m, fetcher.request, reader.requests[0])
        drive(m, fetcher.records, reader.o)
        m.d.comb += [fetcher.drained.eq(array.drained), array.take.eq(fetcher.take)]
        m.d.sync += passes.busy.eq(dispatcher.busy | fetcher.busy)

        m.d.comb += [
            integrator.i.eq(fetcher.o),
            integrator.force.eq(register(m, array.o.p[0].force[0], "force")),
        ]
        m.d.comb += [
            getattr(integrator, name).eq(settings[name])
            for name in ("friction", "seed", "still_axes", "move_limit")
        ]
        m.d.comb += [binner.i.eq(integrator.o), binner.page.eq(passes.write_page)]
        m.d.comb += [getattr(binner, name).eq(settings[name]) for name in ("atoms", "cells", "depth")]
        m.d.comb += [
            counts.new_cell.eq(binner.cell),
            binner.count.eq(counts.new_count),
            counts.add.eq(binner.add),
        ]
        m.d.comb += passes.strayed.eq(binner.strayed)

        m.submodules.storer = storer = Storer(in_flight=_ATOMS_IN_FLIGHT)
        m.d.comb += [storer.sweep.eq(sweep), storer.i.eq(binner.o), fetcher.room.eq(storer.room)]
        wiring.connect(m, storer.stretches, writer.stretches)
        wiring.connect(m, storer.o, writer.i)
        m.d.comb += fetcher.stored.eq(writer.done)

        m.submodules.turns = turns = Turns()
        drive(m, turns.records, reader.o)
        m.d.comb += [turns.forget.eq(control.start), turns.asked.eq(reader.asked)]
        m.d.comb += turns.wanted.eq(Cat(request.valid for request in reader.requests).any())
        m.d.comb += [turns.waiting.eq(storer.waiting), turns.urgent.eq(storer.urgent)]
        m.d.comb += [reader.hold.eq(turns.hold_reads), storer.hold.eq(turns.hold_writes)]

        self._report(m, control, passes, array, integrator)
        force = array.o.p[0]
        faults = {
            "bad_setting": passes.bad_setting,
            "read_error": reader.engine.error,
            "write_error": writer.engine.error,
            "bad_program": dispatcher.bad_program | binner.bad_number,
            "too_close": array.o.valid & force.too_close,
            "overflow": array.o.valid & force.overflow | integrator.overflow,
            "too_fast": integrator.too_fast,
            "escaped": binner.escaped,
            "cell_full": binner.cell_full,
            "crowded": dispatcher.crowded,
        }
        faults["overflow"] |= passes.busy & sweep.forces & array.totals.overflow
        raised = {name: register(m, fault, name, reset=True) for name, fault in faults.items()}
        m.d.comb += [control.set["errors"][name].eq(fault) for name, fault in raised.items()]
        m.d.sync += passes.fault.eq(Cat(*raised.values()).any())
        return m

    def _axes(self, m: Module, control: Control) -> Any:
        """The grid's axes. The host writes their fields as parameters, a vector as three."""
        axes: Any = Signal(data.ArrayLayout(AXIS, 3), reset_less=True)
        address = control.value["parameter_address"]
        written = control.written["parameter_address"] & ~control.busy & (address.word == AXIS_WORD)
        word = register(m, Cat(control.value["parameter_low"], control.value["parameter_high"]), "word")
        for first, axis in enumerate(axes):
            fields = (
                *axis.across,
                *axis.vector,
                axis.offset,
                axis.cells,
                axis.stride,
                axis.margin,
                axis.periodic,
            )
            for second, field in enumerate(fields):
                hit = written & (address.first == first) & (address.second == second)
                with m.If(register(m, hit, "hit", reset=True)):
                    m.d.sync += Value.cast(field).eq(word)
        return axes

    def _dispatch(
        self,
        m: Module,
        settings: Any,
        passes: Passes,
        dispatcher: Dispatcher,
        counts: Counts,
        reader: RecordReader,
    ) -> None:
        m.submodules.program = program = ProgramReader()
        m.d.comb += [program.page.eq(settings.program[PAGE_SHIFT:]), program.pages.eq(settings.program_pages)]
        m.d.comb += program.start.eq(passes.begin & passes.sweep.forces)
        wiring.connect(m, program.request, reader.requests[1])
        drive(m, program.records, reader.o)
        wiring.connect(m, program.o, dispatcher.instructions)

        m.d.sync += dispatcher.start.eq(passes.begin)
        m.d.comb += [dispatcher.ended.eq(program.ended), dispatcher.page.eq(passes.read_page)]
        m.d.comb += [dispatcher.atoms.eq(settings.atoms), dispatcher.cells.eq(settings.cells)]
        m.d.comb += [dispatcher.cell_pages.eq(passes.cell_pages), dispatcher.count.eq(counts.count)]
        m.d.comb += [
            counts.side.eq(passes.side),
            counts.cell.eq(Mux(passes.emptying, passes.cell, dispatcher.cell)),
        ]
        m.d.comb += [counts.empty.eq(dispatcher.empty), counts.empty_both.eq(passes.emptying)]

    def _load(
        self, m: Module, passes: Passes, dispatcher: Dispatcher, reader: RecordReader, array: ForceArray
    ) -> None:
        m.submodules.loader = loader = Loader(self.config)
        wiring.connect(m, queued(m, dispatcher.copies, "copies", depth=2**SLOT_BITS), loader.i)
        wiring.connect(m, loader.request, reader.requests[2])
        drive(m, loader.records, reader.o)
        drive(m, array.load, loader.o)
        # The virial reads an atom's position as its force passes, so its place is free only after that.
        part = Signal(3, init=1)
        with m.If(array.o.valid):
            m.d.sync += part.eq(part.rotate_left(1))
        m.d.comb += loader.freed.eq(delay(m, array.o.valid & part[2], 2, "freed", reset=True))

        m.submodules.stepper = stepper = Stepper(self.config.engine)
        wiring.connect(m, queued(m, dispatcher.spans, "spans", depth=64), stepper.i)
        m.d.comb += [
            stepper.start.eq(passes.begin),
            stepper.loaded.eq(array.loaded),
            stepper.room.eq(array.room),
        ]
        drive(m, array.i, stepper.o)

    def _report(
        self, m: Module, control: Control, passes: Passes, array: ForceArray, integrator: Integrator
    ) -> None:
        """A job's first two passes give the totals at its start, and its last two those at its end."""
        m.d.comb += [control.value[name].eq(getattr(passes, name)) for name in ("steps_done", "rebinnings")]
        m.d.sync += [
            array.totals.clear.eq(passes.begin & passes.sweep.forces),
            integrator.clear.eq(passes.begin),
        ]
        totals = [*array.totals.totals, integrator.kinetic]
        at_start = [Signal.like(total, name="at_start", reset_less=True) for total in totals]
        with m.If(register(m, passes.first & passes.sweep.forces, "first_forces")):
            m.d.sync += Cat(at_start[:-1]).eq(Cat(totals[:-1]))
        with m.If(register(m, passes.first & passes.sweep.from_array, "first_sort")):
            m.d.sync += at_start[-1].eq(totals[-1])

        address = control.value["total_address"]
        words = [
            register(
                m, Array(total.as_unsigned().word_select(address.word, 32) for total in group)[address.total]
            )
            for group in (totals, at_start)
        ]
        m.d.comb += control.value["total"].eq(Mux(address.at_start, words[1], words[0]))
