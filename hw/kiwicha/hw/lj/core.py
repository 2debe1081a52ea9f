"""`lj-pair`: pipelines between memory banks."""

from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from ..bus import Axi, Control, RegisterTable
from ..bus.axi import ADDRESS_BITS
from ..bus.bundle import Bundle
from ..core import Core
from ..pipeline import register
from .banks import BankReader, BankWriter
from .config import BANKS, OPERANDS, PairConfig, pair_registers
from .gearbox import Gearbox
from .stream import PairStream


class PairCore(Core):
    """Reads distance, epsilon and sigma from three banks, and writes energy and force factor to a fourth.

    Takes `config.pipelines` pairs a cycle if the memory port keeps up. The registers are read at `start`,
    so those of the next job may be written while this one runs. A job always ends, whatever it flags.
    """

    name = "lj-pair"
    config_type = PairConfig

    m_axi: Bundle
    """AXI4, to the memory."""

    def __init__(self, config: PairConfig) -> None:
        super().__init__(config, {"m_axi": Out(Axi(data_bits=config.memory_bits))})

    @classmethod
    def register_table(cls, config: PairConfig) -> RegisterTable:
        return pair_registers(config)

    def elaborate(self, platform: Any) -> Module:
        m, config = Module(), self.config
        m.submodules.control = control = Control(self.registers)
        wiring.connect(m, wiring.flipped(self.s_axil), control.s_axil)
        m.d.comb += self.irq.eq(control.irq)
        errors, count = control.set["errors"], control.value["count"]

        bad_bank, empty = self._bad_bank(m, control), register(m, count == 0, "empty")
        begin = register(m, control.start & ~bad_bank & ~empty, "begin", reset=True)
        skip = register(m, control.start & (bad_bank | empty), "skip", reset=True)
        m.d.comb += errors.bad_bank.eq(control.start & bad_bank)

        m.submodules.reader = reader = BankReader(config)
        reader.engine.attach(m, self.m_axi)
        m.d.comb += [
            reader.start.eq(begin),
            reader.count.eq(count),
            errors.read_error.eq(reader.engine.error),
        ]
        m.d.comb += reader.addresses.eq(Cat(*(control.value[bank] for bank in OPERANDS)))

        lanes = config.pipelines
        m.submodules.deal = deal = Gearbox(
            item_bits=len(OPERANDS) * config.operand_bits, i_items=len(reader.o.p.live), o_items=lanes
        )
        wiring.connect(m, reader.o, deal.i)

        m.submodules.pipelines = pipelines = PairStream(config, meta=lanes)
        pairs, results = pipelines.s_axis_pairs, pipelines.m_axis_results
        m.d.comb += [
            pairs.payload.eq(deal.o.payload),
            pairs.valid.eq(deal.o.valid),
            deal.o.ready.eq(pairs.ready),
        ]
        live = results.p.user.meta
        m.d.sync += errors.out_of_range.eq(results.valid & (results.p.user.out_of_range & live).any())

        m.submodules.writer = writer = BankWriter(config)
        m.submodules.pack = pack = Gearbox(
            item_bits=config.result_bits, i_items=lanes, o_items=len(writer.i.p.live)
        )
        m.d.comb += pack.i.payload.eq(Cat(results.p.data, results.p.last, live))
        m.d.comb += [pack.i.valid.eq(results.valid), results.ready.eq(pack.i.ready)]
        wiring.connect(m, pack.o, writer.i)

        writer.engine.attach(m, self.m_axi)
        m.d.comb += [writer.start.eq(begin), writer.address.eq(control.value["results"])]
        m.d.comb += [errors.write_error.eq(writer.engine.error), control.finish.eq(writer.done | skip)]
        return m

    def _bad_bank(self, m: Module, control: Control) -> Signal:
        """Follows the registers by two cycles, which is less than the write that starts a job takes."""
        config, faults = self.config, []
        for bank in BANKS:
            address = control.value[bank]
            item_bytes = (config.result_bits if bank == "results" else config.operand_bits) // 8
            end = register(m, address + control.value["count"].shift_left(item_bytes.bit_length() - 1), "end")
            misaligned = address[: (config.memory_bits // 8 - 1).bit_length()].any()
            faults.append(misaligned | (end > 2**ADDRESS_BITS))
        return register(m, Cat(*faults).any(), "bad_bank")
