"""Place and route a netlist on an ECP5, with nextpnr from PyPI."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..parts import Part, Resources
from .edits import editing
from .packing import drop_unused_carries, move_registers_into_multipliers
from .router import run_nextpnr

BARE_PACKAGE = "--package", "CABGA381"


@dataclass(frozen=True)
class SynthesisReport:
    """The routed clock rate and resources, harness included. `luts` counts carry and RAM cells too."""

    fmax_mhz: float
    luts: int
    ffs: int
    dsps: int
    brams: int


def is_crowded(part: Part, used: Resources) -> bool:
    """Whether the design has to span the chip."""
    return used.dsps > part.capacity.dsps // 2 or used.brams > part.capacity.brams // 2


def prepare(netlist: Path, seed: int, *, plan: bool) -> None:
    """Pack the cells of `netlist` better than Yosys does, and with `plan` give its blocks their sites."""
    with editing(netlist) as top:
        drop_unused_carries(top)
        move_registers_into_multipliers(top)
        if plan:
            from .floorplan import plan_floor  # It needs scipy, and emitting Verilog must not.

            plan_floor(top, seed=seed)


def place_and_route(
    folder: Path,
    part: Part,
    used: Resources,
    options: list[str],
    target_mhz: float,
    seed: int,
    *,
    insist: bool = False,
    router_options: Sequence[str] | None = None,
) -> SynthesisReport:
    """Run nextpnr on the `netlist.json` of `map_ecp5`, with further `options`, as `run_nextpnr` does.

    `router_options` stand in place of the floor plan, and of the placer's and router's usual settings.
    """
    arguments = [*part.nextpnr_options, *options, "--json", "netlist.json", "--quiet"]
    arguments += ["--freq", str(target_mhz), "--seed", str(seed), "--timing-allow-fail"]
    if router_options is None:
        prepare(folder / "netlist.json", seed, plan=is_crowded(part, used) and "-85F" in part.name)
    if router_options is not None:
        arguments += router_options
    elif is_crowded(part, used):
        # Left at 10, the weight lets a few paths of control logic cross the chip twice.
        arguments += ["--router", "router2", "--placer-heap-timingweight", "40"]
    else:
        # The first router finds the better clock, but is very slow on a design that spans the chip.
        arguments += ["--router", "router1"]
    run_nextpnr([*arguments, "--report", "report.json"], folder, insist=insist)
    return read_report(folder)


def read_report(folder: Path) -> SynthesisReport:
    report = json.loads((folder / "report.json").read_text())
    cells = {cell: counts["used"] for cell, counts in report["utilization"].items()}
    fmax = min(clock["achieved"] for clock in report["fmax"].values())
    return SynthesisReport(
        round(fmax, 2), cells["TRELLIS_COMB"], cells["TRELLIS_FF"], cells["MULT18X18D"], cells["DP16KD"]
    )
