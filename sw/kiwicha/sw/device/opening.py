"""Open a virtual device or a board. This is the only module of the host software that knows the simulator."""

import importlib.metadata
import logging
from pathlib import Path
from typing import Any, Literal, overload

from amaranth.lib import wiring

from kiwicha.hw.boards import BoardSystem
from kiwicha.hw.config import Config, InputError
from kiwicha.hw.core import Core
from kiwicha.hw.soc.protocol import DEFAULT_PORT
from kiwicha.sim.board import DIVISOR, Cable, SimulatedBoard
from kiwicha.sim.library import build_library
from kiwicha.sim.soc import BOARD_IP, SimulatedSoc, SocModel, SocNetwork, build_soc_library
from kiwicha.sim.traffic import MemoryTraffic
from kiwicha.sim.virtual import VirtualDevice

from ..flow import Verilog, emit
from .board import BoardDevice
from .linux import LinuxDevice
from .protocol import Device
from .sources import design_digest
from .udp import UdpDevice
from .udp_link import split_address

_log = logging.getLogger("kiwicha")


def device_library(core: type[Core], config: Config, *, trace: bool = False) -> Path:
    """The shared library of a core's virtual device, built on first use. C programs load this."""

    def emit_core() -> Verilog:
        _log.info("Building the virtual device for %s, once for this configuration", core.name)
        return emit(core(config))

    return build_library(design_digest(core, config, emit), emit_core, trace=trace)


def check_device(device: str) -> None:
    """Refuse any name but `rtl`, `reference`, `serial:PORT`, `udp:HOST` and `uio:NAME`."""
    kind, _, port = device.partition(":")
    if device not in ("rtl", "reference") and not (kind in ("serial", "udp", "uio") and port):
        raise InputError(
            f"there is no device {device!r}; choose rtl, reference, serial:PORT, udp:HOST or uio:NAME"
        )
    if kind == "udp":
        split_address(port)


@overload
def open_device(
    core: type[Core], config: Config, device: Literal["rtl"] = "rtl", **options: Any
) -> VirtualDevice: ...
@overload
def open_device(
    core: type[Core], config: Config, device: str, **options: Any
) -> VirtualDevice | BoardDevice | UdpDevice | LinuxDevice: ...
def open_device(
    core: type[Core], config: Config, device: str = "rtl", **options: Any
) -> VirtualDevice | BoardDevice | UdpDevice | LinuxDevice:
    """A virtual device running the Verilog of `core`, or with `serial:PORT` a board that holds it.

    A virtual device's options are `memory` ("dram" or "ideal"), `memory_bytes`, `latency`, `beat_interval`,
    `stall`, `seed`, and `trace`, the path of a VCD file to write. A board's memory is what it is, and its
    option is `baud`. With `udp:HOST` or `udp:HOST:PORT` it is a `UdpDevice`, and with `uio:NAME` or
    `uio:NAME,BUFFER` a `LinuxDevice`.
    """
    check_device(device)
    if device == "reference":
        raise InputError("the reference is no device to open; choose rtl, serial:PORT or udp:HOST")
    if device != "rtl":
        options.pop("memory_bytes", None)
        if device.startswith("uio:"):
            name, _, buffer = device.removeprefix("uio:").partition(",")
            return LinuxDevice(name, buffer, **options)
        if device.startswith("udp:"):
            return UdpDevice(device.removeprefix("udp:"), expect=(core, config), **options)
        return BoardDevice(device.removeprefix("serial:"), expect=(core, config), **options)
    return VirtualDevice(device_library(core, config, trace=options.get("trace") is not None), **options)


def memory_traffic(device: Device | None) -> MemoryTraffic | None:
    """What a core has asked of its memory since its device was opened. Only a virtual device can tell."""
    return getattr(device, "traffic", None)


def open_component(component: wiring.Component, **options: Any) -> VirtualDevice:
    """Like `open_device`, for any component whose buses and streams are named as a core's are."""
    design = emit(component)
    library = build_library(None, lambda: design, trace=options.get("trace") is not None)
    return VirtualDevice(library, **options)


def simulate_board(core: type[Core], config: Config, *, memory_bytes: int = 0) -> SimulatedBoard:
    """The Verilog of a board's top level, without its PLL, running behind a pseudo-terminal.

    Its `port` stands in for a board's serial port until it is closed.
    """

    def emit_board() -> Verilog:
        _log.info("Building the simulated board for %s, once for this configuration", core.name)
        return emit(Cable(BoardSystem(core(config), memory_bytes=memory_bytes, divisor=DIVISOR, clock_hz=0)))

    key = design_digest(core, config, emit, Cable, BoardSystem, memory_bytes)
    return SimulatedBoard(build_library(key, emit_board))


def soc_network(
    core: type[Core],
    config: Config,
    *,
    memory_bytes: int | None = None,
    clock_mhz: float | None = None,
    delay: float = 0,
) -> SocNetwork:
    """The SoC of `simulate_soc`, whose time passes only while the caller waits for a datagram."""
    from ..soc import ecpix5, simulated  # These need LiteX.

    clock_mhz = ecpix5.DEFAULT_CLOCK_MHZ if clock_mhz is None else clock_mhz
    options = {"ip": BOARD_IP, "memory_bytes": memory_bytes, "clock_mhz": clock_mhz}

    def emit_soc() -> dict[str, str]:
        _log.info("Building the simulated SoC for %s, once for this configuration", core.name)
        return simulated.simulated_soc(core(config), **options)

    digest = design_digest(core, config, simulated.simulated_soc, options)
    versions = [importlib.metadata.version(name) for name in ("migen", "litex", "litedram", "liteeth")]
    library = build_soc_library(digest and (digest, versions), emit_soc)
    model = SocModel(library, system_mhz=ecpix5.SYSTEM_MHZ, core_mhz=clock_mhz)
    return SocNetwork(model, DEFAULT_PORT, delay=delay)


def simulate_soc(
    core: type[Core],
    config: Config,
    *,
    port: int = 0,
    memory_bytes: int | None = None,
    clock_mhz: float | None = None,
) -> SimulatedSoc:
    """The Verilog of the ECPIX-5's SoC, with LiteEth and LiteDRAM, behind a UDP `port` of this machine.

    Its `device` stands in for a board's `udp:HOST` until it is closed. Port 0 is any that is free. The DRAM
    has 128 MiB, or `memory_bytes`, and the core runs at 90 MHz, or `clock_mhz`. Needs the `soc` extra.
    """
    if not 0 <= port < 1 << 16:
        raise InputError(f"a UDP port is from 0 to 65535, not {port}")
    return SimulatedSoc(soc_network(core, config, memory_bytes=memory_bytes, clock_mhz=clock_mhz), port=port)
