"""A core that a host drives over UDP: all of a SoC that is in the core's clock domain."""

import dataclasses
import json
from typing import Any

from amaranth import ClockDomain, ClockSignal, DomainRenamer, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..boards.protocol import Space
from ..boards.system import decode, stream_ends
from ..boards.targets import BoardControl, RegisterTarget
from ..core import Core
from ..pipeline import delay, flow
from .bridge import UdpBridge
from .bursts import Dram
from .memory import MemoryPort, controller_ports
from .protocol import FORMAT, INCOMING, OUTGOING, MemoryState


class UdpSystem(wiring.Component):
    """`core` behind the payloads of one UDP port. It shares `dram` with the host, if it has a memory port.

    The core's other inputs are held at their initial values, and all its clock domains share one clock.
    `clock_hz` only goes into the description, and `memory_state` into each reply.
    """

    s_axis_packet: stream.Interface
    m_axis_packet: stream.Interface
    memory_state: Signal
    irq: Signal

    def __init__(self, core: Core, dram: Dram | None, *, clock_hz: int) -> None:
        if (dram is None) == ("m_axi" in core.signature.members):
            raise ValueError(f"{core.name} {'has no memory port' if dram else 'needs memory'}")
        self.core, self.dram, self.clock_hz = core, dram, clock_hz
        members = {"s_axis_packet": In(flow(INCOMING)), "m_axis_packet": Out(stream.Signature(OUTGOING))}
        members |= {"memory_state": In(2, init=MemoryState.READY), "irq": Out(1)}
        super().__init__(members | (controller_ports(dram) if dram else {}))

    def elaborate(self, platform: Any) -> Module:
        m, core = Module(), self.core
        m.submodules.control = control = BoardControl()
        # Straight from one register to another, the reset can be copied to wherever the core lies.
        domain: Any = ClockDomain("core", local=True)
        m.domains += domain
        m.d.comb += [domain.clk.eq(ClockSignal()), domain.rst.eq(delay(m, control.reset, 2, "reset"))]
        with_core = DomainRenamer(dict.fromkeys(("sync", *core.extra_domains), "core"))
        m.submodules.core = with_core(core)
        m.d.sync += [self.irq.eq(core.irq), control.irq.eq(core.irq)]

        ends = stream_ends(m, core)
        m.submodules.bridge = bridge = UdpBridge(self._describe(ends), has_memory=self.dram is not None)
        wiring.connect(m, wiring.flipped(self.s_axis_packet), bridge.i)
        wiring.connect(m, bridge.o, wiring.flipped(self.m_axis_packet))
        m.d.sync += [bridge.memory_state.eq(self.memory_state), bridge.hold.eq(control.reset | domain.rst)]

        registers = RegisterTarget(address_bits=core.registers.address_bits)
        m.submodules.registers = with_core(registers)
        wiring.connect(m, registers.m_axil, core.s_axil)
        targets = [(bridge.space == Space.CONTROL, control), (bridge.space == Space.REGISTER, registers)]
        for number, (name, end) in enumerate(ends.items()):
            m.submodules[name] = with_core(end)
            targets.append(((bridge.space == Space.STREAM) & (bridge.port.address == number), end))
        decode(m, bridge.port, targets)

        # A stream that has stopped is no fault. A reset lasts until the DRAM has answered all that it owes.
        trip = bridge.gave_up & (bridge.space != Space.STREAM)
        if self.dram:
            bus: Any = getattr(core, "m_axi")  # noqa: B009
            m.submodules.memory = memory = MemoryPort(self.dram, data_bits=len(bus.rdata), host=True)
            wiring.connect(m, bus, memory.s_axi)
            wiring.connect(m, bridge.m_axi, memory.host)
            for name in controller_ports(self.dram):
                wiring.connect(m, wiring.flipped(getattr(self, name)), getattr(memory, name))
            m.d.comb += memory.flush.eq(domain.rst)
            trip |= control.reset & memory.busy
        m.d.comb += control.trip.eq(trip)
        return m

    def _describe(self, ends: dict[str, Any]) -> bytes:
        facts = {
            "format": FORMAT,
            "core": self.core.name,
            "config": dataclasses.asdict(self.core.config),
            "clock_hz": self.clock_hz,
            "memory_base": self.dram.base if self.dram else 0,
            "memory_bytes": self.dram.size if self.dram else 0,
            "streams": {name: end.item_bytes for name, end in ends.items()},
        }
        return json.dumps(facts, separators=(",", ":")).encode()
