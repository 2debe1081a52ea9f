"""Place and route a component on a bare ECP5, with Yosys and nextpnr from PyPI."""

import dataclasses
import json
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from amaranth import Cat, ClockSignal, Instance, Module, ResetSignal, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from kiwicha.hw.config import InputError
from kiwicha.hw.core import Core
from kiwicha.hw.pipeline import register

from ..files import PathLike
from . import tools
from .estimate import estimate_resources
from .parts import DEFAULT_PART, FLIP_FLOPS_IN_A_TILE, Part, Resources, find_part
from .router import run_nextpnr
from .verilog import Verilog, emit

_log = logging.getLogger("kiwicha")
_SURELY_TOO_LARGE = 1.25
_PACKAGE = ["--package", "CABGA381"]
_WIRE_PS = 1200
_FLIP_FLOPS = "DFF_?", "DFFE_??", "DFF_???", "DFFE_????", "SDFF_???", "SDFFE_????", "SDFFCE_????"
_POOR = 0.9  # of the target clock


@dataclass(frozen=True)
class SynthesisReport:
    """The routed clock rate and resources, harness included. `luts` counts carry and RAM cells too."""

    fmax_mhz: float
    luts: int
    ffs: int
    dsps: int
    brams: int


class Harness(wiring.Component):
    """A shift register behind every input, and a signature register after every output: nothing is pruned."""

    serial_in: Signal
    serial_out: Signal

    def __init__(self, design: Verilog) -> None:
        self._design = design
        super().__init__({"serial_in": In(1), "serial_out": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        reset = register(m, ~ResetSignal(), "reset")
        ports: dict[str, Any] = {}
        previous = self.serial_in
        for name, width in self._design.inputs.items():
            if name.endswith(("aclk", "aresetn")):
                ports[f"i_{name}"] = ClockSignal() if name.endswith("aclk") else reset
                continue
            ports[f"i_{name}"] = held = Signal(width, name=name, reset_less=True)
            # Feeding back keeps these from being copies of registers in the core, which would merge.
            m.d.sync += held.eq(Cat(previous, held[:-1]) ^ held)
            previous = held[-1]
        outputs = {f"o_{name}": Signal(width, name=name) for name, width in self._design.outputs.items()}
        m.submodules.core = Instance(self._design.name, **ports, **outputs)

        # Each output enters the signature at its own stage, so that equal outputs cannot cancel.
        seen = register(m, Cat(outputs.values()), "seen")
        folded = Signal(len(seen), reset_less=True)
        m.d.sync += folded.eq(Cat(0, folded[:-1]) ^ seen)
        m.d.comb += self.serial_out.eq(folded[-1])
        return m


def refuse_far_too_large(core: Core, part: Part) -> None:
    """Spare the long synthesis of a core that even a rough estimate rules out."""
    needed = estimate_resources(type(core)(core.config), part.family)
    blocks = dataclasses.replace(needed, luts=0, ffs=0)
    if max(part.shares(blocks).values()) > _SURELY_TOO_LARGE:
        raise InputError(f"{core.name} needs about {part.shortage(blocks)}; choose a smaller configuration")


def map_ecp5(
    folder: Path,
    top: str,
    sources: list[str],
    part: Part,
    what: str,
    *,
    few_resets: bool = False,
    apart: Sequence[str] = (),
) -> Resources:
    """Synthesise `sources` into `netlist.json`. Refuses `what` they are if that does not fit `part`.

    The flip-flops of a tile share one reset, so many different resets leave the placer little room. With
    `few_resets`, one that has fewer flip-flops than a tile goes into their LUTs.

    To save LUTs, ABC lets every path grow as deep as the deepest that it sees, whatever their clocks. The
    modules in `apart` are therefore mapped each alone.
    """
    synth = f"synth_ecp5 -nowidelut -top {top}"
    any_kind = " ".join(f"-cell $_{kind}_ 01" for kind in _FLIP_FLOPS)
    script = (
        f"{synth} -run :coarse",
        *(f"setattr -mod -set keep_hierarchy 1 {module}" for module in apart),
        f"{synth} -run coarse:map_ffs",
        *([f"dfflegalize -minsrst {FLIP_FLOPS_IN_A_TILE} {any_kind}"] if few_resets else []),
        f"{synth} -run map_ffs:map_luts",
        # Yosys tells ABC that a wire takes 300 ps, which on a full chip is far too little.
        f"abc9 -maxlut 4 -W {_WIRE_PS}",
        *(["setattr -mod -unset keep_hierarchy", "flatten"] if apart else []),
        "clean",
        f"{synth} -run map_cells: -json netlist.json",
    )
    cells = Counter(tools.run_yosys("; ".join(script), sources, folder))
    luts = cells["LUT4"] + 2 * cells["CCU2C"] + 6 * cells["TRELLIS_DPR16X4"]
    used = Resources(luts, cells["TRELLIS_FF"], cells["MULT18X18D"], cells["DP16KD"])
    if shortage := part.shortage(used):
        raise InputError(f"{what} needs {shortage}; choose a smaller configuration")
    return used


def _is_crowded(part: Part, used: Resources | SynthesisReport) -> bool:
    return used.dsps > part.capacity.dsps // 2 or used.brams > part.capacity.brams // 2


def place_and_route(
    folder: Path,
    part: Part,
    used: Resources,
    options: list[str],
    target_mhz: float,
    seed: int,
    *,
    insist: bool = False,
    few_resets: bool = False,
    router_options: Sequence[str] | None = None,
) -> SynthesisReport:
    """Run nextpnr on the `netlist.json` of `map_ecp5`, with further `options`, as `run_nextpnr` does.

    `router_options` stand in place of the floor plan, and of the placer's and router's usual settings.
    """
    arguments = [*part.nextpnr_options, *options, "--json", "netlist.json", "--quiet"]
    arguments += ["--freq", str(target_mhz), "--seed", str(seed), "--timing-allow-fail"]
    if router_options is not None:
        arguments += router_options
    elif _is_crowded(part, used):
        if "-85F" in part.name:
            from .floorplan import plan_floor  # It needs scipy, and emitting Verilog must not.

            plan_floor(folder / "netlist.json", seed=seed, few_resets=few_resets)
        # Left at 10, the weight lets a few paths of control logic cross the chip twice.
        arguments += ["--router", "router2", "--placer-heap-timingweight", "40"]
    else:
        # The first router finds the better clock, but is very slow on a design that spans the chip.
        arguments += ["--router", "router1"]
    run_nextpnr([*arguments, "--report", "report.json"], folder, insist=insist)
    report = json.loads((folder / "report.json").read_text())
    cells = {cell: counts["used"] for cell, counts in report["utilization"].items()}
    fmax = min(clock["achieved"] for clock in report["fmax"].values())
    return SynthesisReport(
        round(fmax, 2), cells["TRELLIS_COMB"], cells["TRELLIS_FF"], cells["MULT18X18D"], cells["DP16KD"]
    )


def synthesize(
    component: wiring.Component,
    *,
    folder: PathLike | None = None,
    target_mhz: float = 125,
    seed: int = 1,
    part: str = DEFAULT_PART,
) -> SynthesisReport:
    """Place and route `component` on a bare ECP5. All its clock domains share one clock.

    With `folder`, the netlist and logs stay there; `nextpnr.log` ends with the critical path.
    """
    chip = find_part(part)
    if not chip.nextpnr_options:
        raise InputError(f"the open tools cannot route the {chip.name}; choose an ECP5")
    tools.require("yosys", "nextpnr_ecp5")
    if isinstance(component, Core):
        refuse_far_too_large(component, chip)

    def attempt(work: Path, design: Verilog, *, few_resets: bool) -> SynthesisReport:
        work.mkdir(exist_ok=True)
        (work / "core.v").write_text(design.text)
        (work / "harness.v").write_text(emit(Harness(design), "harness").text)
        used = map_ecp5(work, "harness", ["core.v", "harness.v"], chip, design.name, few_resets=few_resets)
        return place_and_route(work, chip, used, _PACKAGE, target_mhz, seed, few_resets=few_resets)

    with tools.work_folder(folder) as work:
        design = emit(component)
        first = attempt(work, design, few_resets=False)
        if first.fmax_mhz >= _POOR * target_mhz or not _is_crowded(chip, first):
            return first
        # On a crowded chip one unlucky wire, most often a reset, can cost a third of the clock.
        try:
            second = attempt(work / "again", design, few_resets=True)
        except (OSError, InputError) as error:
            _log.info("A second try for a better clock failed, so the first stands: %s", error)
            return first
        return max(first, second, key=lambda report: report.fmax_mhz)
