"""The virtual device, and with it the common registers, on a small core that copies memory."""

import dataclasses

import numpy as np
import pytest
from amaranth import Module
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from kiwicha.hw import bus
from kiwicha.hw.config import Config, InputError
from kiwicha.hw.core import Core
from kiwicha.hw.pipeline import Queue
from kiwicha.sw.device import CoreError, Registers, open_device


@dataclasses.dataclass(frozen=True, kw_only=True)
class CopyConfig(Config):
    data_bits: int = 32


class Copier(Core):
    name = "copier"
    config_type = CopyConfig

    def __init__(self, config):
        words = stream.Signature(12)
        memory = bus.Axi(data_bits=config.data_bits)
        super().__init__(config, {"m_axi": Out(memory), "s_axis_in": In(words), "m_axis_out": Out(words)})

    @classmethod
    def register_table(cls, config):
        names = ("source", "target", "beats")
        own = [
            bus.Register(0x40 + 4 * at, name, bus.Access.READ_WRITE, name) for at, name in enumerate(names)
        ]
        errors = [bus.Field("bus", "An error response")]
        return bus.control_table(
            identity=b"COPY", fingerprint=config.fingerprint, errors=errors, registers=own
        )

    def elaborate(self, platform):
        m = Module()
        m.submodules.control = control = bus.Control(self.registers)
        m.submodules.reader = reader = bus.ReadEngine(data_bits=self.config.data_bits)
        m.submodules.writer = writer = bus.WriteEngine(data_bits=self.config.data_bits)
        wiring.connect(m, wiring.flipped(self.s_axil), control.s_axil)
        for engine, address in ((reader, "source"), (writer, "target")):
            engine.attach(m, self.m_axi)
            m.d.comb += [engine.run.valid.eq(control.start), engine.run.p.beats.eq(control.value["beats"])]
            m.d.comb += engine.run.p.address.eq(control.value[address])
        m.d.comb += [writer.i.valid.eq(reader.o.valid), reader.o.ready.eq(writer.i.ready)]
        m.d.comb += [writer.i.p.data.eq(reader.o.p.data), writer.i.p.strobe.eq(-1)]
        m.d.comb += [control.finish.eq(writer.done.valid), self.irq.eq(control.irq)]
        m.d.comb += control.set["errors"].bus.eq(reader.error | writer.error)
        m.submodules.queue = queue = Queue(12, depth=4)
        wiring.connect(m, wiring.flipped(self.s_axis_in), queue.i)
        wiring.connect(m, queue.o, wiring.flipped(self.m_axis_out))
        return m


def begin_copy(beats=2000, source=4, **options):
    device = open_device(Copier, CopyConfig(), memory_bytes=1 << 16, **{"memory": "ideal", **options})
    registers = Registers(device, Copier.register_table(CopyConfig()))
    data = np.random.default_rng(0).bytes(4 * beats)
    device.write_memory(4, data)
    registers["source"], registers["target"], registers["beats"] = source, 0x8000, beats
    registers.start()
    return device, registers, data


@pytest.mark.parametrize(
    ("options", "least", "most"),
    [
        ({}, 2080, 2100),
        ({"latency": 200}, 2400, 2420),
        ({"beat_interval": 2}, 4080, 4100),
        ({"stall": 0.5}, 4000, 9000),
    ],
)
def test_memory_has_its_latency_and_bandwidth(options, least, most):
    device, registers, data = begin_copy(**options)
    assert least <= registers.finish(20_000) <= most
    assert device.read_memory(0x8000, len(data) + 4) == data + bytes(4)


def test_waiting_times_out_and_can_resume():
    device, registers, data = begin_copy()
    with pytest.raises(TimeoutError, match="100 cycles"):
        device.wait(100)
    assert registers["status"] == 1
    registers.finish(5000)
    assert (registers["status"], registers["events"]) == (0, 1)
    assert device.read_memory(0x8000, len(data)) == data


def test_errors_are_flagged_and_the_next_job_runs():
    _, registers, _ = begin_copy(source=1 << 20)
    registers.start()
    with pytest.raises(CoreError) as caught:
        registers.finish(5000)
    assert caught.value.flags == ("start_while_busy", "bus")
    registers["source"] = 4
    registers.start()
    assert registers.finish(5000) > 2000


def test_unknown_registers_and_other_configurations_are_refused():
    device, _, _ = begin_copy()
    with pytest.raises(OSError, match="refused"):
        device.read_register(0x100)
    with pytest.raises(OSError, match="refused"):
        device.write_register(0, 1)
    with pytest.raises(IndexError):
        device.write_memory((1 << 16) - 1, b"ab")
    with pytest.raises(InputError, match="another configuration"):
        Registers(device, Copier.register_table(CopyConfig(data_bits=64)))


@pytest.mark.parametrize("stall", [0, 0.5])
def test_streams_keep_their_order(stall):
    with open_device(Copier, CopyConfig(), stall=stall) as device:
        words = np.arange(3000, dtype="<u2")
        device.send("s_axis_in", words)
        items, left = device.transfers("m_axis_out", len(words), 20_000)
        assert np.array_equal(items.view("<u2").ravel(), words)
        if not stall:
            assert set(left - device.transfers("s_axis_in")[1]) == {2}


def test_trace_writes_waveforms(tmp_path):
    device, registers, _ = begin_copy(beats=4, trace=tmp_path / "waves.vcd")
    registers.finish(500)
    device.close()
    text = (tmp_path / "waves.vcd").read_text()
    assert "m_axi_wdata" in text
    assert text.count("\n#") > 200


def test_the_memory_is_dram_unless_asked_otherwise():
    with open_device(Copier, CopyConfig()) as device:
        assert device.memory == "dram"
