"""`add_core`, with the virtual device's AXI4-Lite manager on the SoC's bus in place of a processor."""

import random
from dataclasses import dataclass

import numpy as np
import pytest
from amaranth import Module
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from litex.soc.cores.cpu import CPU_GCC_TRIPLE_RISCV32
from litex.soc.interconnect.axi import AXILiteInterface
from migen import Cat, Signal

from kiwicha.hw.bus import (
    Access,
    Axi,
    AxiLite,
    Control,
    ReadEngine,
    Register,
    WriteEngine,
    control_table,
)
from kiwicha.hw.config import Config, InputError
from kiwicha.hw.core import Core
from kiwicha.hw.pipeline import Skid
from kiwicha.sim.library import build_library
from kiwicha.sim.virtual import VirtualDevice
from kiwicha.sw.flow import Verilog
from kiwicha.sw.flow.tools import RISCV_TRIPLES
from kiwicha.sw.soc import add_core, add_udp_core
from kiwicha.sw.soc.simulated import bare_soc, soc_sources

RAM = 0x40000000
SOURCE, TARGET, BEATS = 0x40, 0x44, 0x48
WAIVERS = "".join(
    f"/* verilator lint_off {rule} */\n" for rule in ("COMBDLY", "INITIALDLY", "TIMESCALEMOD", "LATCH")
)


@dataclass(frozen=True, kw_only=True)
class CopyConfig(Config):
    bits: int = 64


class CopyCore(Core):
    """A job copies `beats` words of memory. Items come back."""

    name, config_type = "copy", CopyConfig

    def __init__(self, config):
        item = stream.Signature(8)
        ports = {"m_axi": Out(Axi(data_bits=config.bits)), "s_axis_in": In(item), "m_axis_out": Out(item)}
        super().__init__(config, ports)

    @classmethod
    def register_table(cls, config):
        names = {SOURCE: "source", TARGET: "target", BEATS: "beats"}
        own = [Register(offset, name, Access.READ_WRITE, "") for offset, name in names.items()]
        return control_table(identity=b"COPY", fingerprint=config.fingerprint, errors=(), registers=own)

    def elaborate(self, platform):
        m = Module()
        m.submodules.control = control = Control(self.registers)
        m.submodules.reader = reader = ReadEngine(data_bits=self.config.bits)
        m.submodules.writer = writer = WriteEngine(data_bits=self.config.bits)
        m.submodules.skid = skid = Skid(8)
        wiring.connect(m, wiring.flipped(self.s_axil), control.s_axil)
        wiring.connect(m, wiring.flipped(self.s_axis_in), skid.i)
        wiring.connect(m, skid.o, wiring.flipped(self.m_axis_out))
        for engine, address in (reader, "source"), (writer, "target"):
            engine.attach(m, self.m_axi)
            m.d.comb += [engine.run.p.address.eq(control.value[address]), engine.run.valid.eq(control.start)]
            m.d.comb += engine.run.p.beats.eq(control.value["beats"])
        m.d.comb += [writer.i.valid.eq(reader.o.valid), reader.o.ready.eq(writer.i.ready)]
        m.d.comb += [writer.i.p.data.eq(reader.o.p.data), writer.i.p.strobe.eq(-1)]
        m.d.comb += [control.finish.eq(writer.done.valid), self.irq.eq(control.irq)]
        return m


def open_soc(soc, ports, blocks):
    """Its registers are the SoC's bus, its `irq` is any core's, and its streams are the first core's."""
    (reset, *clocks), bus = ports, AXILiteInterface()
    soc.bus.add_master(name="host", master=bus)
    inputs, outputs = {}, {}

    def expose(name, inner, is_input):
        (inputs if is_input else outputs)[name] = outer = Signal(len(inner), name_override=name)
        soc.comb += inner.eq(outer) if is_input else outer.eq(inner)

    expose("aclk", clocks[0], True)
    expose("aresetn", running := Signal(), True)
    expose("irq", Cat(block.irq for block in blocks) != 0, False)
    soc.comb += [reset.eq(~running), *(clock.eq(clocks[0]) for clock in clocks[1:])]
    for name, member in AxiLite(address_bits=32).members.items():
        channel = name[:2] if name.startswith("a") else name[0]
        expose(
            f"s_axil_{name}",
            getattr(getattr(bus, channel), name[len(channel) :], Signal(3)),
            member.flow == Out,
        )
    for name in "s_axis_in", "m_axis_out":
        for part in "data", "valid", "ready":
            expose(
                f"{name}_t{part}",
                getattr(getattr(blocks[0], name), part),
                (name[0] == "s") != (part == "ready"),
            )
    text = WAIVERS + "".join(soc_sources(soc, [*inputs.values(), *outputs.values()]).values())
    design = Verilog(
        "soc", text, *({name: len(port) for name, port in each.items()} for each in (inputs, outputs))
    )
    return VirtualDevice(build_library(None, lambda: design))


def assert_copies(device, origin, bits):
    draw, words = random.Random(bits), 320
    values, source, target = [draw.getrandbits(32) for _ in range(words)], RAM + 3968, RAM + 8192 + bits // 8
    for at, value in enumerate(values):
        device.write_register(source + 4 * at, value)
    for edge in target - 4, target + 4 * words:
        device.write_register(edge, 7)
    assert device.read_register(origin).to_bytes(4, "big") == b"COPY"
    for offset, value in (SOURCE, source), (TARGET, target), (BEATS, 32 * words // bits):
        device.write_register(origin + offset, value)
    table = CopyCore.register_table(CopyConfig(bits=bits))
    device.write_register(origin + table["control"].offset, table["control"].pack(start=1))
    device.step(10)
    device.wait(20_000)
    assert [device.read_register(target + 4 * at) for at in range(-1, words + 1)] == [7, *values, 7]
    device.reset()


@pytest.mark.long
def test_two_cores_share_litedram_with_the_bus():
    soc, ports = bare_soc(32 << 20, domains=("fast",))
    narrow = add_core(soc, CopyCore(CopyConfig()), origin=0x90000000, clock_domain="fast")
    wide = add_core(soc, CopyCore(CopyConfig(bits=256)), name="wide")
    with open_soc(soc, ports, [narrow, wide]) as device:
        assert_copies(device, 0x90000000, 64)
        assert_copies(device, soc.bus.regions["wide"].origin, 256)
        device.send("s_axis_in", np.arange(9, dtype=np.uint8))
        assert device.receive("m_axis_out", 9, 100).ravel().tolist() == list(range(9))


@pytest.mark.long
def test_a_core_reaches_block_ram_over_the_bus():
    soc, ports = bare_soc(0)
    soc.add_ram("main_ram", RAM, 16384)
    with open_soc(soc, ports, [add_core(soc, CopyCore(CopyConfig()))]) as device:
        assert_copies(device, soc.bus.regions["kiwicha_copy"].origin, 64)


def test_refusals():
    (soc, _), core = bare_soc(0), CopyCore(CopyConfig())
    for words, options in (
        ("has no main_ram", {}),
        ("cannot name a Verilog module", {"name": "a; b"}),
        ("already has a bus", {"name": "bus"}),
        ("no clock domain 'other'", {"extra_domains": {"other": "sys"}}),
    ):
        with pytest.raises(InputError, match=words):
            add_core(soc, core, **options)
    for words, options in (
        ("no IPv4 address", {"ip": "board"}),
        ("from 1 to 65535", {"port": 0}),
        ("give the clock_mhz", {"clock_domain": "fast"}),
        ("40 MHz or more", {"clock_domain": "slow", "clock_mhz": 25}),
    ):
        with pytest.raises(InputError, match=words):
            add_udp_core(soc, core, None, **{"ip": "192.0.2.2", **options})
    soc.add_ram("main_ram", RAM, 4096)
    soc.l2_cache = None
    with pytest.raises(InputError, match="l2_size=0"):
        add_core(soc, core)


def test_doctor_looks_for_the_compilers_that_litex_takes():
    assert set(RISCV_TRIPLES) == set(CPU_GCC_TRIPLE_RISCV32)
