"""All of a board's top level that is not a pin or the PLL."""

import dataclasses
import json
from typing import Any

from amaranth import DomainRenamer, Module, ResetInserter, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..config import InputError
from ..core import Core
from ..pipeline import register
from .bridge import Bridge
from .memory import OnChipMemory
from .protocol import FORMAT, Space
from .targets import BoardControl, Description, RegisterTarget, StreamSink, StreamSource
from .uart import UartReceiver, UartTransmitter
from .wiper import Wiper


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
        m, core = Module(), self.core
        m.submodules.receiver = receiver = UartReceiver(divisor=self.divisor)
        m.submodules.bridge = bridge = Bridge()
        m.submodules.transmitter = transmitter = UartTransmitter(divisor=self.divisor)
        wiring.connect(m, receiver.o, bridge.i)
        wiring.connect(m, bridge.o, transmitter.i)
        m.d.comb += [receiver.rx.eq(self.rx), self.tx.eq(transmitter.tx), self.irq.eq(core.irq)]

        m.submodules.control = control = BoardControl()
        m.d.comb += [
            control.irq.eq(core.irq),
            control.trip.eq(bridge.gave_up & (bridge.space == Space.REGISTER)),
        ]
        m.submodules.wiper = wiper = Wiper()
        m.d.comb += [wiper.start.eq(bridge.opened), control.wiping.eq(wiper.busy)]
        m.d.sync += bridge.hold.eq(control.reset)
        with_core = ResetInserter(control.reset)
        one_clock = DomainRenamer(dict.fromkeys(core.extra_domains, "sync"))
        m.submodules.core = with_core(one_clock(wiper.covering(core, platform)))

        registers = RegisterTarget(address_bits=core.registers.address_bits)
        m.submodules.registers = with_core(registers)
        wiring.connect(m, registers.m_axil, core.s_axil)
        targets = [(bridge.space == Space.CONTROL, control), (bridge.space == Space.REGISTER, registers)]

        if self.memory_bytes:
            bus: Any = getattr(core, "m_axi")  # noqa: B009
            memory = OnChipMemory(data_bits=len(bus.rdata), size=self.memory_bytes)
            m.submodules.memory = with_core(wiper.covering(memory, platform))
            wiring.connect(m, bus, memory.s_axi)
            targets.append((bridge.space == Space.MEMORY, memory))

        streams = stream_ends(m, core)
        for number, (name, end) in enumerate(streams.items()):
            m.submodules[name] = with_core(end)
            targets.append(((bridge.space == Space.STREAM) & (bridge.port.address == number), end))

        m.submodules.description = description = Description(self._describe(streams))
        decode(m, bridge.port, [*targets, (bridge.space == Space.DESCRIPTION, description)])
        return m

    def _describe(self, streams: dict[str, StreamSource | StreamSink]) -> bytes:
        facts = {
            "format": FORMAT,
            "core": self.core.name,
            "config": dataclasses.asdict(self.core.config),
            "clock_hz": self.clock_hz,
            "memory_bytes": self.memory_bytes,
            "streams": {name: end.item_bytes for name, end in streams.items()},
        }
        return json.dumps(facts, separators=(",", ":")).encode()


def stream_ends(m: Module, core: Core) -> dict[str, StreamSource | StreamSink]:
    """A target joined to each stream of `core`. The caller makes them submodules."""
    ends: dict[str, StreamSource | StreamSink] = {}
    for name in core.signature.members:
        port = getattr(core, name)
        if name.startswith("s_axis_"):
            ends[name] = source = StreamSource(port.payload.shape())
            wiring.connect(m, source.o, port)
        elif name.startswith("m_axis_"):
            ends[name] = sink = StreamSink(port.payload.shape())
            wiring.connect(m, port, sink.i)
    return ends


def decode(m: Module, port: Any, targets: list[tuple[Any, Any]]) -> None:
    """Join `port` to the target whose condition holds. With none, the access is refused."""
    m.d.comb += [port.ready.eq(1), port.refused.eq(1)]
    for condition, target in targets:
        for name in ("write", "address", "index", "write_data"):
            m.d.comb += getattr(target.port, name).eq(getattr(port, name))
        with m.If(register(m, condition, "chosen")):
            m.d.comb += [target.port.valid.eq(port.valid), port.ready.eq(target.port.ready)]
            m.d.comb += [port.refused.eq(target.port.refused), port.read_data.eq(target.port.read_data)]
