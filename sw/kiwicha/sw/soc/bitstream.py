"""From a core to the bitstream of a SoC with DRAM and Ethernet."""

import json
import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kiwicha.hw.boards import Board, find_board
from kiwicha.hw.config import InputError
from kiwicha.hw.core import Core
from kiwicha.hw.soc.protocol import DEFAULT_PORT

from ..files import PathLike, atomic_write, check_writable
from ..flow import SynthesisReport, find_part, tools
from ..flow.bitstream import slowest_path
from ..flow.padding import pad_deep_logic
from ..flow.synthesis import map_ecp5, place_and_route, refuse_far_too_large
from ..flow.verilog import module_name
from . import ecpix5
from .bios import require_compiler, write_gateware
from .cores import check_address
from .pin_resets import buffer_pin_resets
from .quiet import quiet_litex

_log = logging.getLogger("kiwicha")
_OPTIONS = ["--package", "CABGA554", "--lpf", "top.lpf", "--textcfg", "top.config"]
_MARGIN = 1.08


@dataclass(frozen=True)
class SocReport(SynthesisReport):
    """Of the whole SoC. `fmax_mhz` is the most for the core, which runs at `clock_mhz`.

    The DRAM controller runs at `system_mhz`, and the Ethernet PHY at 125 MHz.
    """

    bitstream: str
    board: str
    device: str
    clock_mhz: float
    system_mhz: float
    system_fmax_mhz: float
    ethernet_fmax_mhz: float
    memory_bytes: int


def build_soc_bitstream(
    core: Core,
    board: Board | str,
    path: PathLike,
    *,
    ip: str,
    clock_mhz: float = ecpix5.DEFAULT_CLOCK_MHZ,
    folder: PathLike | None = None,
    seed: int = 1,
) -> SocReport:
    """As `build_bitstream`, for a SoC that has the board's DRAM and answers at `udp:IP`.

    LiteX's BIOS, which trains the DRAM, needs a C compiler for RISC-V.
    """
    board = find_board(board) if isinstance(board, str) else board
    if board.name != "ecpix5":
        raise InputError(f"the {board.name} has no Ethernet; choose the ecpix5, or leave out the address")
    check_address(ip)
    ecpix5.check_clock(clock_mhz)
    check_writable(path)
    tools.require("yosys", "nextpnr_ecp5")
    require_compiler()
    part, what = find_part(board.part), f"{core.name} with DRAM and Ethernet"
    refuse_far_too_large(core, part)

    _log.info("Building %s for the %s, which takes up to half an hour", what, board.name)
    with tools.work_folder(folder) as work:
        with quiet_litex():
            soc = ecpix5.board_soc(core, ip=ip, clock_mhz=clock_mhz)
            sources = write_gateware(soc, work.absolute())
        used = map_ecp5(work, "top", sources, part, what, few_resets=True, apart=[module_name(core, None)])
        buffer_pin_resets(work / "netlist.json")
        idle_luts = pad_deep_logic(work / "netlist.json")
        add_margins(work / "top.lpf")
        routed = place_and_route(work, part, used, _OPTIONS, clock_mhz, seed, insist=True, few_resets=True)
        reached = check_timing(work, what, clock_mhz)
        tools.run("ecppack", ["--compress", "--input", "top.config", "--bit", "top.bit"], work)
        bitstream = (work / "top.bit").read_bytes()
    with atomic_write(path) as file:
        file.write(bitstream)
    return SocReport(
        reached["core_clk"],
        *(routed.luts - idle_luts, routed.ffs, routed.dsps, routed.brams),
        bitstream=str(Path(path)),
        board=board.name,
        device=f"udp:{ip}:{DEFAULT_PORT}",
        clock_mhz=clock_mhz,
        system_mhz=ecpix5.SYSTEM_MHZ,
        system_fmax_mhz=reached["sys_clk"],
        ethernet_fmax_mhz=reached["eth_clocks_rx"],
        memory_bytes=soc.bus.regions["main_ram"].size if "m_axi" in core.signature.members else 0,
    )


def add_margins(constraints: Path) -> None:
    """Ask for faster clocks than the board has, since the final delays exceed the router's by up to 7%.

    nextpnr derives the clocks of the core and the DRAM's controller from the oscillator's.
    """

    def raised(line: re.Match[str]) -> str:
        return f'FREQUENCY PORT "{line[1]}" {float(line[2]) * _MARGIN:g} MHz'

    constraints.write_text(re.sub(r'FREQUENCY PORT "(\w+)" ([\d.]+) MHz', raised, constraints.read_text()))


def check_timing(work: Path, what: str, clock_mhz: float) -> dict[str, float]:
    """The highest rate of the SoC's clocks, by net. Raises `OSError` if any of all is too slow."""
    report = json.loads((work / "report.json").read_text())
    nets = json.loads((work / "netlist.json").read_text())["modules"]["top"]["netnames"]
    needed = {"core_clk": clock_mhz, "sys_clk": ecpix5.SYSTEM_MHZ, "eth_clocks_rx": ecpix5.ETHERNET_MHZ}
    reached: dict[str, float] = {}
    missed = []
    for clock, rates in report["fmax"].items():
        # A net has many names, and nextpnr adds to the one that it picks.
        bits: Any = nets.get(clock.removeprefix("$glbnet$").removesuffix("$TRELLIS_IO_IN"), {}).get("bits")
        name = next((name for name in needed if nets[name]["bits"] == bits), clock)
        reached[name], mhz = round(rates["achieved"], 2), needed.get(name, rates["constraint"])
        if rates["achieved"] < mhz:
            missed.append((name, mhz, clock))
    if untimed := needed.keys() - reached.keys():
        raise OSError(f"nextpnr did not time {min(untimed)}, so no bitstream was written")
    if missed:
        name, mhz, clock = missed[0]
        # A core that lacks its margin makes the router give up on all clocks.
        cure = "a lower clock, another seed" if reached["core_clk"] < _MARGIN * clock_mhz else "another seed"
        raise OSError(
            f"{what} reaches {reached[name]:g} MHz on {name}, short of {mhz:g}, so no bitstream was "
            f"written. {slowest_path(report, clock)} Choose {cure} or a smaller configuration"
        )
    return reached
