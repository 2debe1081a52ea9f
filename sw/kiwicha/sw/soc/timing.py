"""The verdict on a routed SoC: its clocks, and the paths between them."""

import json
import re
from pathlib import Path
from typing import Any

from ..flow.ecp5.bitstream import describe_path, slowest_path
from . import ecpix5

_MARGIN = 1.08


def add_margins(constraints: Path) -> None:
    """Ask for faster clocks than the board has, since the final delays exceed the router's by up to 7%.

    nextpnr derives the clock of the DRAM's controller from the oscillator's.
    """

    def raised(line: re.Match[str]) -> str:
        return f'FREQUENCY PORT "{line[1]}" {float(line[2]) * _MARGIN:g} MHz'

    constraints.write_text(re.sub(r'FREQUENCY PORT "(\w+)" ([\d.]+) MHz', raised, constraints.read_text()))


def check_timing(work: Path, what: str, clock_mhz: float) -> dict[str, float]:
    """The highest rate of the SoC's clocks, by net. Raises `OSError` if any clock or crossing is too slow."""
    report = json.loads((work / "report.json").read_text())
    nets = json.loads((work / "netlist.json").read_text())["modules"]["top"]["netnames"]
    needed = {"core_clk": clock_mhz, "sys_clk": ecpix5.SYSTEM_MHZ, "eth_clocks_rx": ecpix5.ETHERNET_MHZ}
    reached: dict[str, float] = {}
    running: dict[str, float] = {}
    with_queues: dict[str, float] = {}
    missed = []
    for clock, rates in report["fmax"].items():
        # A net has many names, and nextpnr adds to the one that it picks.
        bits: Any = nets.get(clock.removeprefix("$glbnet$").removesuffix("$TRELLIS_IO_IN"), {}).get("bits")
        name = next((name for name in needed if nets[name]["bits"] == bits), clock)
        reached[name], running[clock] = round(rates["achieved"], 2), needed.get(name, rates["constraint"])
        if name in needed:
            with_queues[clock] = needed[name]
        if rates["achieved"] < running[clock]:
            missed.append((name, clock))
    if untimed := needed.keys() - reached.keys():
        raise OSError(f"nextpnr did not time {min(untimed)}, so no bitstream was written")
    if missed:
        name, clock = missed[0]
        # A core that lacks its margin makes the router give up on all clocks.
        cure = "a lower clock, another seed" if reached["core_clk"] < _MARGIN * clock_mhz else "another seed"
        raise OSError(
            f"{what} reaches {reached[name]:g} MHz on {name}, short of {running[clock]:g}, so no bitstream "
            f"was written. {slowest_path(report, clock)} Choose {cure} or a smaller configuration"
        )
    _check_crossings(report, with_queues, what)
    return reached


def _check_crossings(report: dict[str, Any], running: dict[str, float], what: str) -> None:
    """nextpnr reports the slowest path from each clock to each other, and holds it to nothing.

    A queue's Gray counter crosses whole only if each of its steps arrives before the next is made. The
    clocks that are not in `running` only send resets, whose delay does not matter.
    """
    for crossing in report["critical_paths"]:
        source, target = (crossing[end].rpartition(" ")[2] for end in ("from", "to"))
        if source == target or source not in running or target == "<async>":
            continue
        if sum(step["delay"] for step in crossing["path"]) > (period := 1000 / running[source]):
            raise OSError(
                f"{what} has a path from the clock {source} to {target} that is slower than the first one's "
                f"period of {period:.1f} ns, so no bitstream was written. It "
                f"{describe_path(crossing['path'])}. Choose another seed"
            )
