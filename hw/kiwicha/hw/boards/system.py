"""All of a board's top level that is not a pin or the PLL."""

from typing import Any

from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..config import InputError
from ..core import Core
from ..link import LinkedCore
from ..link.framing import Deframer, Framer
from .uart import UartReceiver, UartTransmitter


class BoardSystem(wiring.Component):
    """`core` behind a UART, whose bits last `divisor` cycles.

    A host reaches the core's registers and streams, and `memory_bytes` of block RAM on its `m_axi`. Its
    other inputs are held at their initial values, and all its clock domains share one clock. Each session
    begins with core and memory wiped. `clock_hz` only goes into the description.
    """

    rx: Signal
    """The serial line from the host."""
    tx: Signal
    """The serial line to the host."""
    irq: Signal
    """The core's."""

    def __init__(self, core: Core, *, memory_bytes: int, divisor: int, clock_hz: int) -> None:
        members = core.signature.members
        if "m_axi" in members and (memory_bytes <= 0 or memory_bytes % 1024):
            raise InputError(f"{core.name} needs whole KiB of memory, not {memory_bytes} bytes")
        if "m_axi" not in members and memory_bytes:
            raise InputError(f"{core.name} has no memory port; give it no memory")
        self.core, self.memory_bytes, self.divisor, self.clock_hz = core, memory_bytes, divisor, clock_hz
        super().__init__({"rx": In(1, init=1), "tx": Out(1, init=1), "irq": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.receiver = receiver = UartReceiver(divisor=self.divisor)
        m.submodules.deframer = deframer = Deframer()
        m.submodules.linked = linked = LinkedCore(self.core, self.memory_bytes, clock_hz=self.clock_hz)
        m.submodules.framer = framer = Framer()
        m.submodules.transmitter = transmitter = UartTransmitter(divisor=self.divisor)
        wiring.connect(m, receiver.o, deframer.i)
        wiring.connect(m, deframer.o, linked.s_axis_packet)
        wiring.connect(m, linked.m_axis_packet, framer.i)
        wiring.connect(m, framer.o, transmitter.i)
        m.d.comb += [receiver.rx.eq(self.rx), self.tx.eq(transmitter.tx), self.irq.eq(linked.irq)]
        return m
