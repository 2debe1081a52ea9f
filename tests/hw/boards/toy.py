"""A core small enough to build in a moment, with a side effect that shows each repeated write."""

from dataclasses import dataclass

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from kiwicha.hw.bus import Access, Axi, Control, Register, control_table
from kiwicha.hw.config import Config
from kiwicha.hw.core import Core
from kiwicha.hw.pipeline import Skid, ram


@dataclass(frozen=True, kw_only=True)
class ToyConfig(Config):
    colour: str = "red"


class ToyCore(Core):
    """`total` sums what is written to `add`, a job lasts `length` cycles, and items come back.

    No reset clears `logged`, a RAM of what was added, `largest`, which is held, or `mixed`, which circles.
    """

    name, config_type = "toy", ToyConfig

    def __init__(self, config):
        item = stream.Signature(24)
        super().__init__(
            config, {"m_axi": Out(Axi(data_bits=32)), "s_axis_in": In(item), "m_axis_out": Out(item)}
        )

    @classmethod
    def register_table(cls, config):
        own = [
            Register(0x40, "add", Access.READ_WRITE, ""),
            Register(0x44, "total", Access.READ, ""),
            Register(0x48, "length", Access.READ_WRITE, ""),
            Register(0x4C, "hang", Access.READ_WRITE, "Stop answering reads", width=1),
            Register(0x50, "logged", Access.READ, "The last `add` whose low byte was `length`"),
            Register(0x54, "largest", Access.READ, ""),
            Register(0x58, "mixed", Access.READ, ""),
        ]
        return control_table(identity=b"TOY1", fingerprint=config.fingerprint, errors=(), registers=own)

    def elaborate(self, platform):
        m, elapsed = Module(), Signal(32)
        m.submodules.control = control = Control(self.registers)
        m.submodules.skid = skid = Skid(24)
        wiring.connect(m, wiring.flipped(self.s_axil), control.s_axil)
        wiring.connect(m, wiring.flipped(self.s_axis_in), skid.i)
        wiring.connect(m, skid.o, wiring.flipped(self.m_axis_out))
        value = control.value
        with m.If(control.written["add"]):
            m.d.sync += value["total"].eq(value["total"] + value["add"])
        added = Mux(control.written["add"], value["add"], 0)
        write = control.written["add"], value["add"][:8], value["add"]
        largest, mixed, halfway = (Signal(32, reset_less=True) for _ in range(3))
        with m.If(added > largest):
            m.d.sync += largest.eq(added)
        m.d.sync += [halfway.eq(mixed | added), mixed.eq(halfway | added)]
        m.d.comb += [value["largest"].eq(largest), value["mixed"].eq(mixed)]
        m.d.comb += value["logged"].eq(ram(m, 256, write=write, read=value["length"][:8], name="log"))
        with m.If(value["hang"]):
            m.d.comb += control.s_axil.arvalid.eq(0)
        m.d.sync += elapsed.eq((elapsed + 1) * control.busy)
        m.d.comb += [control.finish.eq(elapsed == value["length"]), self.irq.eq(control.irq)]
        return m


def traces(device):
    """All that a toy's registers give back of `leave_traces`."""
    found = [device.read_register(offset) for offset in (0x40, 0x44, 0x54, 0x58)]
    for row in 0, 1, 255:
        device.write_register(0x48, row)
        found.append(device.read_register(0x50))
    return found


def leave_traces(device):
    for row in 0, 1, 255:
        device.write_register(0x40, 0x5EC2E700 | row)
    return traces(device)
