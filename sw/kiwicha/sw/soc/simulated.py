"""The ECPIX-5's SoC as it can be simulated: with models where it has pins, and with no training."""

import re
from pathlib import Path
from typing import Any

from litedram.modules import MT41K256M16
from litedram.phy.ecp5ddrphy import ECP5DDRPHY
from litedram.phy.model import SDRAMPHYModel
from liteeth.phy.gmii import LiteEthPHYGMIIRX, LiteEthPHYGMIITX
from litex.build.generic_platform import GenericPlatform
from litex.gen import LiteXModule
from litex.gen.fhdl.verilog import convert
from litex.soc.integration.soc_core import SoCMini
from litex_boards.platforms.lambdaconcept_ecpix5 import Platform
from migen import Array, ClockDomain, ClockDomainsRenamer, ClockSignal, Record, ResetSignal, Signal

from kiwicha.hw.config import InputError
from kiwicha.hw.core import Core

from ..device.keys import KEY_BYTES
from .cores import add_udp_system, check_address
from .ecpix5 import SYSTEM_MHZ, check_clock
from .quiet import quiet_litex

_ROW_BYTES = 8 * 2048
"""Over all banks."""
_SIZES = [mib << 20 for mib in (32, 64, 128, 256, 512)]
_DEFAULT_BYTES = 128 << 20
"""LiteDRAM's model takes twice its size of the host's memory."""


class _Wire(LiteXModule):
    """A PHY that has a byte a cycle on its pins, where the board's has a nibble on each edge."""

    dw = 8

    def __init__(self, pins: Any) -> None:
        self.tx = ClockDomainsRenamer("eth_tx")(LiteEthPHYGMIITX(pins))
        self.rx = ClockDomainsRenamer("eth_rx")(LiteEthPHYGMIIRX(pins))
        self.sink, self.source = self.tx.sink, self.rx.source


def bare_soc(memory_bytes: int, *, domains: tuple[str, ...] = (), **options: Any) -> tuple[Any, list[Any]]:
    """A SoC with the board's DRAM controller and no processor, and its ports: `reset`, and `NAME_clock`s."""
    soc: Any = SoCMini(GenericPlatform("simulated", [], name="soc"), SYSTEM_MHZ * 1e6, **options)
    soc.mem_map = soc.mem_map | {"main_ram": 0x40000000}
    ports = [reset := Signal(name_override="reset")]
    for name in "sys", *domains:
        ports.append(clock := Signal(name_override=f"{name}_clock"))
        domain: Any = ClockDomain(name)
        soc.clock_domains += domain
        soc.comb += [domain.clk.eq(clock), domain.rst.eq(reset)]
    if memory_bytes:
        chip = type("Chip", (MT41K256M16,), {"nrows": memory_bytes // _ROW_BYTES})(SYSTEM_MHZ * 1e6, "1:2")
        # The model takes its latencies from the board's PHY.
        settings = ECP5DDRPHY(Platform().request("ddram"), SYSTEM_MHZ * 1e6).settings
        soc.chip = SDRAMPHYModel(chip, settings, clk_freq=SYSTEM_MHZ * 1e6)
        soc.add_sdram(phy=soc.chip, module=chip, l2_cache_size=0)
    return soc, ports


def soc_sources(soc: Any, ports: list[Any]) -> dict[str, str]:
    """The Verilog of `soc` as the module `soc`, and of the cores in it, by file name."""
    written = convert(soc, set(ports), "soc", soc.platform, regular_comb=False)
    # The comments hold the time of day, which would make each build a new one.
    files = {"soc.v": re.sub(r"^//.*\n", "", written.main_source, flags=re.MULTILINE)}
    return files | {Path(path).name: Path(path).read_text() for path, *_ in soc.platform.sources}


def simulated_soc(core: Core, *, ip: str, memory_bytes: int | None, clock_mhz: float) -> dict[str, str]:
    """The sources of the SoC that `kiwicha.sim.soc` runs."""
    check_clock(clock_mhz)
    if "m_axi" not in core.signature.members:
        if memory_bytes:
            raise InputError(f"{core.name} has no memory port; give it no memory")
        memory_bytes = 0
    elif (memory_bytes := _DEFAULT_BYTES if memory_bytes is None else memory_bytes) not in _SIZES:
        raise InputError(f"the DRAM has 32, 64, 128, 256 or 512 MiB, not {memory_bytes / 2**20:g}")

    with quiet_litex():
        soc, ports = bare_soc(memory_bytes, domains=("core", "eth_rx"))
        sending: Any = ClockDomain("eth_tx")
        soc.clock_domains += sending
        soc.comb += [sending.clk.eq(ClockSignal("eth_rx")), sending.rst.eq(ResetSignal("eth_rx"))]
        pins: Any = Record([("rx_dv", 1), ("rx_data", 8), ("tx_en", 1), ("tx_data", 8)])
        for name, _ in pins.layout:
            getattr(pins, name).name_override = name
        soc.ethphy = _Wire(pins)
        block = add_udp_system(
            soc, core, soc.ethphy, clock_domain="core", clock_mhz=clock_mhz, starts_clear=True
        )
        key = Signal(8 * KEY_BYTES, name_override="key")
        rows = Array([*(key[first : first + 32] for first in range(0, len(key), 32)), check_address(ip)])
        soc.sync.core += block.setting.eq(rows[block.setting_row])
        return soc_sources(soc, [*ports, *pins.flatten(), key])
