"""LiteEth's layers from the PHY to UDP, with registers between them.

In LiteEth's own `LiteEthUDPIPCore`, one `ready` runs through every layer in a cycle. That is some 18 LUTs
deep, and misses 75 MHz on an ECP5 that a core has filled.
"""

from types import SimpleNamespace
from typing import Any

from liteeth.core.arp import LiteEthARP
from liteeth.core.icmp import LiteEthICMP
from liteeth.core.ip import LiteEthIP
from liteeth.core.udp import LiteEthUDP
from liteeth.mac.common import LiteEthMACCrossbar, LiteEthMACDepacketizer, LiteEthMACPacketizer
from liteeth.mac.core import LiteEthMACCore
from liteeth.mac.preamble import LiteEthMACPreambleChecker
from litex.soc.interconnect import stream
from migen import ClockDomainsRenamer, Module

# At this width the stack keeps up in `sys`, which leaves little logic at the 125 MHz of the wire.
_BITS = 32


def _registered(owner: Any, port: Any) -> Any:
    """The `sink` and `source` of `port`, each behind registers in both directions."""
    inward, outward = (stream.Buffer(end.description, pipe_ready=True) for end in (port.sink, port.source))
    owner.submodules += inward, outward
    owner.comb += [inward.source.connect(port.sink), port.source.connect(outward.sink)]
    return SimpleNamespace(sink=inward.sink, source=outward.source)


def _lower_layer(owner: Any, crossbar: Any) -> Any:
    """What a layer expects of the one below it: a crossbar. The ports of this one are registered."""

    def get_port(kind: int, dw: int) -> Any:
        return _registered(owner, crossbar.get_port(kind, dw))

    return SimpleNamespace(crossbar=SimpleNamespace(get_port=get_port))


def _find_delimiter_by_bytes(mac: Any, phy: Any) -> None:
    """A switch may leave any number of the preamble's bytes, and LiteEth looks for its end in whole words."""
    stages = mac.rx_datapath.pipeline
    for checker in [stage for stage in stages if isinstance(stage, LiteEthMACPreambleChecker)]:
        stages.remove(checker)
        mac.submodules.delimiter = ClockDomainsRenamer("eth_rx")(LiteEthMACPreambleChecker(phy.dw))
        stages.insert(stages.index(phy) + 1, mac.delimiter)


def udp_stack(phy: Any, *, mac: Any, ip: Any, port: int, clock_hz: float) -> tuple[Any, Any]:
    """A module that answers ARP and ping, and LiteEth's streams of its one UDP `port`."""
    m: Any = Module()
    m.submodules.core = LiteEthMACCore(
        phy, _BITS, with_sys_datapath=True, tx_cdc_buffered=True, rx_cdc_buffered=True
    )
    _find_delimiter_by_bytes(m.core, phy)
    m.submodules.crossbar = LiteEthMACCrossbar(_BITS)
    m.submodules.packetizer = LiteEthMACPacketizer(_BITS)
    m.submodules.depacketizer = LiteEthMACDepacketizer(_BITS)
    wire = _registered(m, m.core)
    m.comb += [
        m.crossbar.master.source.connect(m.packetizer.sink),
        m.packetizer.source.connect(wire.sink),
        wire.source.connect(m.depacketizer.sink),
        m.depacketizer.source.connect(m.crossbar.master.sink),
    ]

    ethernet = _lower_layer(m, m.crossbar)
    m.submodules.arp = LiteEthARP(ethernet, mac, ip, clock_hz, dw=_BITS)
    m.submodules.ip = LiteEthIP(ethernet, mac, ip, m.arp.table, with_broadcast=False, dw=_BITS)
    internet = _lower_layer(m, m.ip.crossbar)
    m.submodules.icmp = LiteEthICMP(internet, ip, dw=_BITS)
    m.submodules.udp = LiteEthUDP(internet, ip, dw=_BITS)
    return m, m.udp.crossbar.get_port(port, dw=_BITS)
