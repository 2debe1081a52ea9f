"""Kiwicha's streams joined to LiteDRAM and LiteEth, across clock domains."""

from typing import Any

from litedram.common import LiteDRAMNativePort
from litedram.frontend.wishbone import LiteDRAMNative2Wishbone
from litex.soc.interconnect import stream, wishbone
from migen import ClockDomainsRenamer, If

from kiwicha.hw.config import InputError
from kiwicha.hw.link.protocol import DESTINATION, PEER
from kiwicha.hw.soc.bursts import Dram
from kiwicha.hw.soc.memory import IN_FLIGHT, command_layout

from .instance import fields

_ZYNQS = "xc7z", "xczu", "xck2"
"""How the names of their parts begin. The last are the Krias."""


def _queue(owner: Any, layout: Any, source: str, sink: str, depth: int) -> Any:
    """A queue of `depth` items and one more, from one clock domain to another or the same."""
    if source == sink:
        queue = ClockDomainsRenamer(source)(stream.SyncFIFO(layout, depth, buffered=True))
    else:
        queue = stream.ClockDomainCrossing(layout, source, sink, depth, buffered=True)
    owner.submodules += queue
    return queue


def open_memory(soc: Any, name: str, beat_bits: int) -> tuple[Dram, Any]:
    """The SoC's `main_ram`, and a port to it: one of LiteDRAM's own if it has that, or else its bus."""
    region = soc.bus.regions.get("main_ram")
    if region is None and soc.platform.device.lower().startswith(_ZYNQS):
        raise InputError(
            f"{name} needs memory, and this SoC's is its processor's, which LiteX does not reach; put the "
            "core on a high-performance port, as docs/linux.md describes for a Zynq or Kria"
        )
    if region is None:
        raise InputError(f"{name} needs memory, and the SoC has no main_ram; add its SDRAM first")
    if hasattr(soc, "l2_cache"):
        raise InputError(f"{name} would bypass the SoC's L2 cache; build the SoC with l2_size=0")
    if hasattr(soc, "sdram"):
        # LiteDRAM's converter to a narrower port keeps one read in flight, so `MemoryPort` does that itself.
        bits = max(soc.sdram.crossbar.controller.data_width, beat_bits)
        return Dram(bits, region.origin, region.size), soc.sdram.crossbar.get_port(data_width=bits)
    dram = Dram(beat_bits, region.origin, region.size)
    port = LiteDRAMNativePort("both", dram.address_bits, beat_bits)
    bus = wishbone.Interface(data_width=beat_bits, address_width=32, addressing="word")
    soc.submodules += LiteDRAMNative2Wishbone(port, bus, region.origin)
    soc.bus.add_master(name=name, master=bus)
    return dram, port


def join_memory(block: Any, dram: Dram, port: Any, domain: str) -> None:
    """Join the `controller_ports` of `block`, which is in `domain`, to a native `port`."""
    command, read, written = map(block.endpoint, ("m_axis_command", "s_axis_read", "s_axis_written"))
    asked = fields(command.data, command_layout(dram))
    commands = _queue(block, [("we", 1), ("addr", dram.address_bits)], domain, "sys", 8)
    words = _queue(block, port.wdata.description, domain, "sys", 16)
    reads = _queue(block, port.rdata.description, "sys", domain, IN_FLIGHT - 1)
    writes = _queue(block, [("data", 1)], "sys", domain, IN_FLIGHT - 1)
    # The controller's `ready` comes late in the cycle, so it stops at these.
    skid, held = stream.PipeReady(commands.source.description), stream.PipeValid(commands.source.description)
    block.submodules += skid, held
    block.comb += [
        # The controller takes a write's data when it likes, so that must be queued along with its command.
        command.ready.eq(commands.sink.ready & words.sink.ready),
        commands.sink.valid.eq(command.valid & command.ready),
        commands.sink.we.eq(asked["write"]),
        commands.sink.addr.eq(asked["address"]),
        commands.source.connect(skid.sink),
        skid.source.connect(held.sink),
        held.source.connect(port.cmd),
        words.sink.valid.eq(command.valid & command.ready & asked["write"]),
        words.sink.data.eq(asked["data"]),
        words.sink.we.eq(asked["mask"]),
        words.source.connect(port.wdata),
        port.rdata.connect(reads.sink),
        reads.source.connect(read),
        writes.sink.valid.eq(port.wdata.valid & port.wdata.ready),
        writes.source.connect(written, keep={"valid", "ready"}),
    ]


def join_network(block: Any, port: Any, number: int, domain: str) -> None:
    """Join the packets of `block`, which is in `domain`, to LiteEth's 32-bit `port` with this `number`."""
    incoming, outgoing = block.endpoint("s_axis_packet"), block.endpoint("m_axis_packet")
    received = _queue(block, incoming.description, "sys", domain, 16)
    sent = _queue(block, outgoing.description, domain, "sys", 16)
    peer, destination = fields(received.sink.user, PEER), fields(sent.source.user, DESTINATION)
    block.comb += [
        port.source.connect(received.sink, keep={"valid", "ready", "last", "data"}),
        peer["ip"].eq(port.source.ip_address),
        peer["port"].eq(port.source.src_port),
        received.source.connect(incoming),
        outgoing.connect(sent.sink),
        sent.source.connect(port.sink, keep={"valid", "ready", "last", "data"}),
        If(sent.source.last, port.sink.last_be.eq(0b1000)),
        port.sink.ip_address.eq(destination["ip"]),
        port.sink.dst_port.eq(destination["port"]),
        port.sink.length.eq(destination["length"]),
        port.sink.src_port.eq(number),
    ]
