"""Add a core to a LiteX SoC: for its processor to drive, or for a host over UDP."""

import ipaddress
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from litex.gen import LiteXModule
from litex.soc.integration.soc import SoCRegion
from litex.soc.interconnect import axi
from litex.soc.interconnect.csr import CSRStorage
from migen import Cat, Constant, If, Signal
from migen.genlib.cdc import MultiReg

from kiwicha.hw.config import InputError
from kiwicha.hw.core import Core
from kiwicha.hw.link import LinkedCore
from kiwicha.hw.link.protocol import DEFAULT_PORT, MemoryState
from kiwicha.hw.soc import MemoryPort

from ..flow.verilog import module_name
from . import settings
from .clocks import ClockConstraints
from .instance import Emitted
from .udp_stack import udp_stack
from .wiring import join_memory, join_network, open_memory

LEAST_CLOCK_MHZ = 40
"""A slower core could not keep up with a gigabit link, which allows no gap in a frame."""
_FIRST_ORIGIN = 0x80000000


def _check_name(soc: Any, core: Core, name: str | None) -> str:
    name = module_name(core, name)
    if hasattr(soc, name):
        raise InputError(f"the SoC already has a {name}; give this core another name")
    return name


def _beat_bits(core: Core) -> int:
    return len(getattr(core, "m_axi").rdata) if "m_axi" in core.signature.members else 0  # noqa: B009


def add_core(
    soc: Any,
    core: Core,
    *,
    name: str | None = None,
    origin: int | None = None,
    clock_domain: str = "sys",
    extra_domains: Mapping[str, str] | None = None,
    clock_mhz: float | None = None,
) -> Any:
    """Add `core` to a LiteX SoC as the module `name`, such as `kiwicha_dla`, and return that.

    Its registers become the bus region `name`, at `origin` if that is given, and `irq` an interrupt of the
    processor. Its memory port reaches `main_ram` at the addresses that the processor uses. Each stream is an
    attribute of the module, as a LiteX endpoint, and each other port as a signal.

    `clock_domain` must be reset whenever `sys` is, and only then. `extra_domains` gives the SoC's domain for
    each of the core's further ones, which otherwise share its clock. All these clocks are declared unrelated
    to `sys`. Give the core's `clock_mhz` if the tools cannot derive it, as they do from a PLL.
    """
    name = _check_name(soc, core, name)
    if unknown := set(extra_domains or ()) - set(core.extra_domains):
        raise InputError(f"{core.name} has no clock domain {min(unknown)!r}")
    memory = open_memory(soc, name, bits) if (bits := _beat_bits(core)) else None
    domains = dict.fromkeys(("sync", *core.extra_domains), clock_domain) | dict(extra_domains or {})
    block: Any = Emitted(soc.platform, core, name, domains)
    soc.add_module(name=name, module=block)
    rates = dict.fromkeys(domains.values()) | {clock_domain: clock_mhz and clock_mhz * 1e6}
    block.submodules += ClockConstraints(soc, rates)

    size = 1 << core.registers.address_bits
    if origin is None and soc.cpu_type is None:
        # LiteX would choose 0, where it later puts the CSRs of a SoC that has no processor.
        free: int = max([_FIRST_ORIGIN, *(each.origin + each.size_pow2 for each in soc.bus.regions.values())])
        origin = free + -free % size
    region = SoCRegion(origin=origin, size=size, cached=False)
    soc.bus.add_slave(name=name, slave=_registers(block, clock_domain), region=region)
    block.irq = Signal()
    block.specials += MultiReg(block.ports["irq"], block.irq)
    if soc.irq.enabled:
        # LiteX takes a module's interrupt from here. The core has its own registers to mask and clear it.
        block.ev = SimpleNamespace(irq=block.irq)
        soc.irq.add(name, use_loc_if_exists=True)

    if memory:
        adapter = MemoryPort(memory[0], data_bits=bits)
        block.memory = Emitted(soc.platform, adapter, f"{name}_memory", {"sync": clock_domain})
        for signal, member in adapter.s_axi.signature.members.items():
            near, far = block.ports[f"m_axi_{signal}"], block.memory.ports[f"s_axi_{signal}"]
            block.comb += near.eq(far) if member.flow.name == "Out" else far.eq(near)
        join_memory(block.memory, *memory, clock_domain)
    for port in core.signature.members:
        if port.startswith(("s_axis_", "m_axis_")):
            setattr(block, port, block.endpoint(port))
        elif port in block.ports and port != "irq":
            setattr(block, port, block.ports[port])
    return block


def _registers(block: Any, domain: str) -> Any:
    """The core's `s_axil`, as LiteX's interface in `sys`."""
    near, far = axi.AXILiteInterface(), axi.AXILiteInterface()
    block.submodules += axi.AXILiteClockDomainCrossing(near, far, "sys", domain)
    channels = {"aw": ["addr"], "w": ["data", "strb"], "b": ["resp"], "ar": ["addr"], "r": ["data", "resp"]}
    for channel, payload in channels.items():
        for part in (*payload, "valid", "ready"):
            inner, outer = block.ports[f"s_axil_{channel}{part}"], getattr(getattr(far, channel), part)
            to_core = (channel in ("b", "r")) == (part == "ready")
            block.comb += inner.eq(outer) if to_core else outer.eq(inner)
    return near


class _Training(LiteXModule):
    """If a SoC has these as `ddrctrl`, LiteX's BIOS writes them once it has trained and tested the DRAM."""

    def __init__(self) -> None:
        self.init_done, self.init_error = CSRStorage(name="init_done"), CSRStorage(name="init_error")


def check_address(ip: str) -> int:
    """The number of an IPv4 address that one machine can have."""
    try:
        address = ipaddress.IPv4Address(ip)
    except ValueError:
        raise InputError(f"{ip!r} is no IPv4 address; give four numbers with dots between them") from None
    if address.is_multicast or address.is_unspecified or address.is_reserved or address.is_loopback:
        raise InputError(f"a board cannot have the address {ip}; choose a free one of your host's network")
    return int(address)


def add_udp_core(
    soc: Any,
    core: Core,
    phy: Any,
    *,
    ip: str,
    port: int = DEFAULT_PORT,
    name: str | None = None,
    clock_domain: str = "sys",
    clock_mhz: float | None = None,
) -> Any:
    """Add `core` to a LiteX SoC, for a host to drive as `udp:IP:PORT`, and return its module.

    `phy` is one of LiteEth's, and gets LiteEth's UDP stack to itself. All of `main_ram` is the host's and the
    core's. Give `clock_mhz` with any `clock_domain` but `sys`; it must be reset whenever `sys` is, and only
    then.

    Building the SoC puts this user's key for the address into it, and makes the folder of its gateware
    private. The link is not encrypted.
    """
    address = check_address(ip)
    block = add_udp_system(
        soc, core, phy, port=port, name=name, clock_domain=clock_domain, clock_mhz=clock_mhz
    )
    settings.fill_when_built(soc.platform, settings.add_memory(block, clock_domain), ip, address, port)
    return block


def add_udp_system(
    soc: Any,
    core: Core,
    phy: Any,
    *,
    clock_domain: str,
    clock_mhz: float | None,
    port: int = DEFAULT_PORT,
    name: str | None = None,
    starts_clear: bool = False,
) -> Any:
    """All of `add_udp_core` but the key and the address, which the caller gives as its `setting`."""
    name = _check_name(soc, core, name)
    if not 0 < port < 1 << 16:
        raise InputError(f"a UDP port is from 1 to 65535, not {port}")
    if clock_mhz is None and clock_domain != "sys":
        raise InputError(f"give the clock_mhz of the domain {clock_domain}")
    clock_hz = round(soc.sys_clk_freq if clock_mhz is None else clock_mhz * 1e6)
    if (slowest := min(clock_hz, soc.sys_clk_freq) / 1e6) < LEAST_CLOCK_MHZ:
        raise InputError(f"Ethernet needs clocks of {LEAST_CLOCK_MHZ} MHz or more, not {slowest:g}")

    memory = open_memory(soc, name, bits) if (bits := _beat_bits(core)) else None
    system = LinkedCore(core, memory[0] if memory else 0, clock_hz=clock_hz, starts_clear=starts_clear)
    block: Any = Emitted(soc.platform, system, name, {"sync": clock_domain})
    soc.add_module(name=name, module=block)
    block.submodules += ClockConstraints(soc, {clock_domain: clock_hz}, phy)
    block.irq = block.ports["irq"]
    if memory:
        join_memory(block, *memory, clock_domain)

    address = settings.read_settings(block, clock_domain)
    mac = Cat(address, Constant(0x024B, 16))
    block.network, datagrams = udp_stack(phy, mac=mac, ip=address, port=port, clock_hz=soc.sys_clk_freq)
    join_network(block, datagrams, port, clock_domain)

    state = Signal(2, reset=int(MemoryState.READY))
    if memory and hasattr(soc, "sdram") and soc.cpu_type is not None:
        if not hasattr(soc, "ddrctrl"):
            soc.ddrctrl = _Training()
        # Each step from `TRAINING` changes one bit, so the two may cross to the core's clock together.
        state, done, failed = Signal(2), soc.ddrctrl.init_done.storage, soc.ddrctrl.init_error.storage
        block.sync += If(failed, state.eq(int(MemoryState.FAILED))).Else(state.eq(done))
    block.specials += MultiReg(state, block.ports["memory_state"], clock_domain)
    return block
