"""Place and route a harness that fills an ECP5-85F: nextpnr packs and routes, and we place in between."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..netlist import top_module
from ..parts import Part
from .annealing import place_logic
from .edits import refuse_difference
from .placement import BARE_PACKAGE, SynthesisReport, prepare, read_report
from .router import mend_late_wires, run_nextpnr

# The harness's clock and reset, and its two serial pins.
_PINS = "X126/Y11/PIOD", "X0/Y47/PIOC", "X126/Y50/PIOA", "X126/Y50/PIOB"


def _logic(module: dict[str, Any]) -> str:
    cells = {name: {**cell, "attributes": None} for name, cell in module["cells"].items()}
    return json.dumps([module["ports"], cells])


@contextlib.contextmanager
def _laying_out(netlist: Path) -> Iterator[dict[str, Any]]:
    """The module that nextpnr wrote, for it to go on with. Only its sites and wires may change."""
    design = json.loads(netlist.read_text())
    module = top_module(design)
    before = _logic(module)
    yield module
    refuse_difference(None if _logic(module) == before else "its placement changed its cells")
    # The settings of the last run would overrule the next one's options.
    module["settings"] = {key: value for key, value in module["settings"].items() if key.startswith("arch.")}
    netlist.write_text(json.dumps(design))


def _place(module: dict[str, Any], seed: int) -> float:
    estimate_ns = place_logic(module, seed)
    pins = (cell for _, cell in sorted(module["cells"].items()) if cell["type"] == "TRELLIS_IO")
    for pin, site in zip(pins, _PINS, strict=True):
        pin["attributes"]["BEL"] = site
    for attributes in (cell["attributes"] for cell in module["cells"].values()):
        if "BEL" in attributes:
            attributes |= {"NEXTPNR_BEL": attributes.pop("BEL"), "BEL_STRENGTH": "1"}
    return estimate_ns


def _free_pins(module: dict[str, Any]) -> None:
    """nextpnr routes the clock anew in each run, and mends late wires only once it has routed another."""
    for name, net in module["netnames"].items():
        if "ECP5_IS_GLOBAL" in net["attributes"] or name.startswith(("aclk", "serial_")):
            net["attributes"].pop("ROUTING", None)


def route_crowded(folder: Path, part: Part, *, target_mhz: float, seed: int) -> SynthesisReport:
    """As `place_and_route`, for the `netlist.json` of a `Harness`. It aims at least at `target_mhz`."""
    layout = folder / "layout.json"

    def arguments(source: str, mhz: float, *options: str) -> list[str]:
        aims = ["--freq", f"{mhz:.1f}", "--seed", str(seed), "--timing-allow-fail"]
        return [*part.nextpnr_options, *BARE_PACKAGE, "--quiet", "--json", source, *aims, *options]

    prepare(folder / "netlist.json", seed, plan=True)
    run_nextpnr(arguments("netlist.json", target_mhz, "--pack-only", "--write", layout.name), folder)
    with _laying_out(layout) as module:
        aim_mhz = max(1000 / _place(module, seed), target_mhz)

    placed = arguments(layout.name, aim_mhz, "--no-pack", "--no-place")
    run_nextpnr([*placed, "--router", "router2", "--write", layout.name, "--report", "report.json"], folder)
    with _laying_out(layout) as module:
        _free_pins(module)
    mend_late_wires(placed, folder)
    return read_report(folder)
