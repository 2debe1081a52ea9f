"""`lj-md`: the top level."""

from typing import Any

from amaranth import Cat, ClockDomain, ClockSignal, DomainRenamer, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from ...bus import Axi, Control, RegisterTable
from ...bus.bundle import Bundle
from ...core import Core
from ...pipeline import register
from ..engine.storage import drive
from .config import MdConfig
from .counts import Counts
from .datapath import FLAGS, Datapath
from .passes import Passes, settings_layout
from .port import Port
from .registers import SETTINGS, md_registers
from .runner import PassRunner
from .totals import Totals


class MdCore(Core):
    """Takes a bank of atoms through any number of steps of molecular dynamics, and leaves another.

    The registers are read at `start`. A job always ends, and writes only its `spare` and `results`. One that
    raises a flag stops with `source` as it was, and the same job with `steps_done` steps, or one fewer, gives
    the last good state.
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
        m.submodules.runner = runner = PassRunner(config)
        # Each pass starts from a reset, so that a fault can end one at any point.
        sweep: Any = ClockDomain("sweep", local=True)
        m.domains += sweep
        m.d.comb += [sweep.clk.eq(ClockSignal()), sweep.rst.eq(register(m, runner.resting, "resting"))]
        datapath = Datapath(config)
        m.submodules.datapath = DomainRenamer("sweep")(datapath)

        settings: Any = Signal(settings_layout(config), reset_less=True)
        with m.If(~register(m, control.busy, "busy", reset=True)):
            m.d.sync += [settings[name].eq(control.value[name]) for name in SETTINGS]
        m.d.comb += [
            passes.settings.eq(settings),
            passes.start.eq(control.start),
            control.finish.eq(passes.finish),
        ]
        m.d.comb += [control.value[name].eq(getattr(passes, name)) for name in ("steps_done", "rebinnings")]
        m.d.comb += [
            runner.start.eq(passes.launch),
            runner.dirty.eq(passes.dirty),
            passes.done.eq(runner.done),
        ]
        m.d.comb += [
            getattr(datapath, name).eq(getattr(passes, name))
            for name in ("settings", "sweep", "planes", "script")
        ]
        m.d.comb += [datapath.wipe.eq(runner.wipe), datapath.begin.eq(runner.begin)]
        m.d.comb += [runner.ended.eq(datapath.ended), runner.progress.eq(datapath.progress)]

        m.submodules.counts = counts = Counts(config)
        m.d.comb += counts.address.eq(Mux(passes.clear | passes.total, passes.entry, datapath.entry))
        m.d.comb += [
            counts.clear.eq(passes.clear),
            counts.total.eq(passes.total),
            counts.add.eq(datapath.add),
        ]
        m.d.comb += datapath.count.eq(counts.value)

        port = self._connect(m, datapath, runner)
        self._report(m, control, passes, runner, datapath)
        flags = {name: datapath.flags[name] & ~runner.resting for name in FLAGS}
        m.d.sync += passes.strayed.eq(flags.pop("strayed"))
        flags["crowded"] |= runner.stuck
        flags |= {"read_error": port.reader.error, "write_error": port.writer.error}
        raised = {name: register(m, flag, name, reset=True) for name, flag in flags.items()}
        m.d.comb += [control.set["errors"][name].eq(flag) for name, flag in raised.items()]
        m.d.comb += control.set["errors"].bad_setting.eq(passes.bad_setting)
        fault = register(m, Cat(*raised.values()).any(), "fault", reset=True)
        m.d.comb += [passes.fault.eq(fault), runner.fault.eq(fault)]
        return m

    def _connect(self, m: Module, datapath: Datapath, runner: PassRunner) -> Port:
        m.submodules.port = port = Port(self.config)
        port.reader.attach(m, self.m_axi)
        port.writer.attach(m, self.m_axi)
        for source, sink in zip(datapath.reads, port.reads, strict=True):
            wiring.connect(m, source, sink)
        for source, sink in zip(port.answers, datapath.answers, strict=True):
            drive(m, sink, source)
        wiring.connect(m, datapath.writes, port.writes)
        wiring.connect(m, datapath.outgoing, port.outgoing)
        m.d.comb += [port.waiting.eq(datapath.waiting), port.urgent.eq(datapath.urgent)]
        m.d.comb += [port.hold.eq(runner.hold), runner.idle.eq(port.idle)]
        return port

    def _report(
        self, m: Module, control: Control, passes: Passes, runner: PassRunner, datapath: Datapath
    ) -> None:
        m.submodules.totals = totals = Totals()
        address = control.value["total_address"]
        m.d.comb += [
            totals.sweep.eq(passes.sweep),
            totals.term.eq(datapath.term),
            totals.busy.eq(control.busy),
        ]
        m.d.comb += totals.address.eq(Cat(address.axis, address.total, address.at_end))
        m.d.sync += totals.wipe.eq(runner.wipe & passes.first)
        m.d.comb += control.value["total"].eq(Mux(address.word, totals.total.shift_right(32), totals.total))
