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
from ..boards.wiper import Wiper
from ..core import Core
from ..pipeline import delay, flow
from .bridge import UdpBridge
from .bursts import Dram
from .dram_wiper import DramWiper
from .memory import MemoryPort, controller_ports
from .protocol import FORMAT, INCOMING, KEY_WORDS, OUTGOING, MemoryState


class UdpSystem(wiring.Component):
    """`core` behind the payloads of one UDP port. It shares `dram` with the host, if it has a memory port.

    The core's other inputs are held at their initial values, and all its clock domains share one clock.
    `clock_hz` only goes into the description, and `memory_state` into each reply.

    The key is no part of this Verilog: `key_word` must be its word at `key_index`, at most a cycle late. Each
    session begins with core and memory wiped. `starts_clear` is that of `DramWiper`.
    """

    s_axis_packet: stream.Interface
    m_axis_packet: stream.Interface
    memory_state: Signal
    key_index: Signal
    key_word: Signal
    irq: Signal

    def __init__(self, core: Core, dram: Dram | None, *, clock_hz: int, starts_clear: bool = False) -> None:
        if (dram is None) == ("m_axi" in core.signature.members):
            raise ValueError(f"{core.name} {'has no memory port' if dram else 'needs memory'}")
        self.core, self.dram, self.clock_hz, self._starts_clear = core, dram, clock_hz, starts_clear
        members = {"s_axis_packet": In(flow(INCOMING)), "m_axis_packet": Out(stream.Signature(OUTGOING))}
        members |= {"memory_state": In(2, init=MemoryState.READY), "irq": Out(1)}
        members |= {"key_index": Out(range(KEY_WORDS)), "key_word": In(32)}
        super().__init__(members | (controller_ports(dram) if dram else {}))

    def elaborate(self, platform: Any) -> Module:
        m, core = Module(), self.core
        m.submodules.control = control = BoardControl()
        # Straight from one register to another, the reset can be copied to wherever the core lies.
        domain: Any = ClockDomain("core", local=True)
        m.domains += domain
        m.d.comb += [domain.clk.eq(ClockSignal()), domain.rst.eq(delay(m, control.reset, 2, "reset"))]
        with_core = DomainRenamer(dict.fromkeys(("sync", *core.extra_domains), "core"))
        m.submodules.wiper = wiper = Wiper()
        m.submodules.core = with_core(wiper.covering(core, platform))
        m.d.sync += [self.irq.eq(core.irq), control.irq.eq(core.irq)]

        ends = stream_ends(m, core)
        m.submodules.bridge = bridge = UdpBridge(self._describe(ends), has_memory=self.dram is not None)
        wiring.connect(m, wiring.flipped(self.s_axis_packet), bridge.i)
        wiring.connect(m, bridge.o, wiring.flipped(self.m_axis_packet))
        m.d.sync += [bridge.memory_state.eq(self.memory_state), bridge.hold.eq(control.reset | domain.rst)]
        m.d.comb += [self.key_index.eq(bridge.key_index), bridge.key_word.eq(self.key_word)]
        m.d.comb += wiper.start.eq(bridge.opened)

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
        wiping = wiper.busy
        if self.dram:
            memory, dram_wiper = self._add_memory(m, self.dram, bridge.m_axi)
            m.d.comb += [memory.flush.eq(domain.rst), dram_wiper.start.eq(wiper.busy)]
            trip |= control.reset & memory.busy
            wiping |= dram_wiper.busy
        m.d.comb += [control.trip.eq(trip), control.wiping.eq(wiping)]
        return m

    def _add_memory(self, m: Module, dram: Dram, host: Any) -> tuple[MemoryPort, DramWiper]:
        bus: Any = getattr(self.core, "m_axi")  # noqa: B009
        m.submodules.memory = memory = MemoryPort(dram, data_bits=len(bus.rdata), host=True)
        m.submodules.dram_wiper = wiper = DramWiper(dram, starts_clear=self._starts_clear)
        commands, read, written = (wiring.flipped(getattr(self, name)) for name in controller_ports(dram))
        wiring.connect(m, bus, memory.s_axi)
        wiring.connect(m, host, memory.host)
        wiring.connect(m, memory.m_axis_command, wiper.i)
        wiring.connect(m, wiper.o, commands)
        wiring.connect(m, read, memory.s_axis_read)
        wiring.connect(m, written, wiper.written)
        wiring.connect(m, wiper.others_written, memory.s_axis_written)
        # A DRAM that is being trained drops what is written to it.
        m.d.sync += wiper.quiet.eq(~memory.busy & (self.memory_state == MemoryState.READY))
        return memory, wiper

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
