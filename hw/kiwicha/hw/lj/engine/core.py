"""`lj-engine`: the top level."""

from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from ...bus import Axi, Control, RegisterTable
from ...bus.axi import ADDRESS_BITS
from ...core import Core
from ...pipeline import delay, register
from .config import BLOCK, EngineConfig
from .filters import FilterBanks
from .lane import Lane
from .layout import COMMAND, flow, parameter_layout
from .reader import Reader
from .registers import TOTALS, engine_registers
from .sequencer import Sequencer
from .storage import drive, forwarded
from .totals import Totals
from .writer import Writer


class EngineCore(Core):
    """Reads atoms that are sorted into cells, and writes the force on each. Energy and virial are registers.

    Finds and computes up to `config.pipelines` pairs a cycle, while atoms stream through the cell memories.
    The registers are read at `start`. A job always ends, whatever it flags, and writes only its results.
    """

    name = "lj-engine"
    config_type = EngineConfig

    m_axi: Any

    def __init__(self, config: EngineConfig) -> None:
        super().__init__(config, {"m_axi": Out(Axi(data_bits=config.memory_bits))})

    @classmethod
    def register_table(cls, config: EngineConfig) -> RegisterTable:
        return engine_registers(config)

    def elaborate(self, platform: Any) -> Module:
        m, config = Module(), self.config
        m.submodules.control = control = Control(self.registers)
        wiring.connect(m, wiring.flipped(self.s_axil), control.s_axil)
        m.d.comb += self.irq.eq(control.irq)
        errors, value = control.set["errors"], control.value
        begin, running, wipe, ended = Signal(), Signal(), Signal(), Signal()
        self._run(m, control, begin, running, wipe, ended)

        m.submodules.reader = reader = Reader(config)
        reader.engine.attach(m, self.m_axi)
        m.d.comb += [
            reader.start.eq(begin),
            reader.running.eq(running),
            errors.read_error.eq(reader.engine.error),
        ]
        m.d.comb += [
            getattr(reader, name).eq(value[name])
            for name in ("atoms", "atom_blocks", "commands", "command_blocks")
        ]

        m.submodules.sequencer = sequencer = Sequencer(config)
        wiring.connect(m, reader.o_commands, sequencer.i)
        m.d.comb += [sequencer.start.eq(begin), sequencer.atom_blocks.eq(value["atom_blocks"])]
        m.d.sync += [
            sequencer.exhausted.eq(running & reader.exhausted),
            errors.bad_command.eq(sequencer.bad_command),
        ]

        m.submodules.filters = filters = FilterBanks(config)
        drive(m, filters.i, forwarded(m, sequencer.o, "step"))
        # Atoms and parameters pass from block to block, so that no wire has to reach them all.
        load, parameters = forwarded(m, reader.o_atoms, "load"), self._parameters(m, control)
        drive(m, filters.load, load)

        m.submodules.writer = writer = Writer(config)
        m.submodules.totals = totals = Totals(config)
        lanes = [Lane(config) for _ in range(config.pipelines)]
        for index, lane in enumerate(lanes):
            m.submodules[f"lane_{index}"] = lane
            load, parameters = forwarded(m, load, "load"), forwarded(m, parameters, "parameters")
            drive(m, lane.load, load)
            drive(m, lane.parameters, parameters)
            drive(m, lane.i, forwarded(m, filters.o[index], "work"))
            m.d.comb += [
                lane.wipe.eq(wipe),
                lane.take.eq(writer.take),
                writer.drained[index].eq(lane.drained),
            ]
            m.d.comb += [writer.shares[index].eq(lane.share), totals.tallies[index].eq(lane.tally)]
        m.d.sync += [
            sequencer.room.eq(Cat(lane.room for lane in lanes).all()),
            sequencer.loaded.eq(load.valid),
        ]

        writer.engine.attach(m, self.m_axi)
        m.d.comb += [writer.start.eq(begin), writer.results.eq(value["results"])]
        m.d.comb += [writer.atom_blocks.eq(value["atom_blocks"]), errors.write_error.eq(writer.engine.error)]
        m.d.sync += [reader.freed.eq(writer.freed), ended.eq(writer.idle & sequencer.exhausted)]

        drive(m, totals.load, forwarded(m, load, "load"))
        drive(m, totals.i, writer.o)
        m.d.sync += totals.clear.eq(begin)
        m.d.comb += [value[name].eq(getattr(totals, name)) for name in ("pairs", "close_pairs")]
        for name, total in zip(TOTALS, totals.totals, strict=True):
            m.d.comb += Cat(value[f"{name}_{word}"] for word in range(len(total) // 32)).eq(total)
        too_close, overflow = (
            writer.o.valid & Cat(atom[mark] for atom in writer.o.payload).any()
            for mark in ("too_close", "overflow")
        )
        m.d.sync += [errors.too_close.eq(too_close), errors.overflow.eq(overflow | running & totals.overflow)]
        return m

    def _run(
        self, m: Module, control: Control, begin: Signal, running: Signal, wipe: Signal, ended: Signal
    ) -> None:
        """`begin` pulses for a job whose banks are good. It is `running` until it has `ended` and settled."""
        config, bad_bank = self.config, self._bad_bank(m, control)
        skip = register(m, control.start & bad_bank, "skip", reset=True)
        m.d.sync += begin.eq(control.start & ~bad_bank)
        m.d.comb += [control.set["errors"].bad_bank.eq(skip), control.finish.eq(skip)]

        # A job leaves the sums at zero. This outlives a reset, so that one in mid-job is followed by a wipe.
        dirty, pending = Signal(reset_less=True), Signal()
        wiped = Signal(range(2 * config.capacity // config.atoms_out + 1))
        settled = Signal(range(Totals.latency + 1))
        m.d.sync += wipe.eq(dirty & ~running & ~wiped[-1])
        with m.If(delay(m, begin, 4, "begun", reset=True)):
            m.d.sync += pending.eq(1)
        with m.If(running):
            m.d.sync += settled.eq(settled + ended)
            with m.If(settled[-1]):
                m.d.sync += [running.eq(0), dirty.eq(0)]
                m.d.comb += control.finish.eq(1)
        with m.Elif(dirty):
            m.d.sync += [wiped.eq(wiped + 1), dirty.eq(~wiped[-1])]
        with m.Elif(pending):
            m.d.sync += [running.eq(1), dirty.eq(1), pending.eq(0), wiped.eq(0), settled.eq(0)]

    def _bad_bank(self, m: Module, control: Control) -> Signal:
        """Follows the registers by two cycles, which is less than the write that starts a job takes."""
        config, value, faults = self.config, control.value, []
        for bank, blocks, item_bytes in (
            ("atoms", "atom_blocks", config.precision.record_bits // 8),
            ("commands", "command_blocks", COMMAND.size // 8),
            ("results", "atom_blocks", config.result_bytes),
        ):
            size = BLOCK * item_bytes
            parts = (value[blocks].shift_left(bit) for bit in range(size.bit_length()) if size >> bit & 1)
            end = register(m, sum(parts, value[bank]), "end")
            faults.append(
                value[bank][: (config.memory_bits // 8 - 1).bit_length()].any() | (end > 2**ADDRESS_BITS)
            )
        return register(m, Cat(faults).any(), "bad_bank")

    def _parameters(self, m: Module, control: Control) -> Any:
        written, address, bits = (
            control.written["parameter_address"],
            control.value["parameter_address"],
            self.config.species_bits,
        )
        given: Any = flow(parameter_layout(self.config)).create()
        known = ~address.first[bits:].any() & ~address.second[bits:].any()
        m.d.comb += [given.valid.eq(written & known & ~control.busy), given.p.word.eq(address.word)]
        m.d.comb += given.p.value.eq(Cat(control.value["parameter_low"], control.value["parameter_high"]))
        m.d.comb += given.p.pair.eq(Cat(address.first[:bits], address.second[:bits]))
        m.d.comb += control.set["errors"].parameter_while_busy.eq(written & control.busy)
        return given
