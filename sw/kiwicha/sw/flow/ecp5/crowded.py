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
from .router import route_at_best, run_nextpnr

# The harness's clock and reset, and its two serial pins.
_PINS = "X126/Y11/PIOD", "X0/Y47/PIOC", "X126/Y50/PIOA", "X126/Y50/PIOB"
_SLOWNESS = {"5G": 1, "8": 1.15, "7": 1.35, "6": 1.55}
"""Roughly, of each speed grade."""
_AIMS = 0.95, 0.85
"""Of the clock that the placer expects."""


def _grade(part: Part) -> str:
    return "5G" if "5G" in part.name else part.name[-1]


def _logic(module: dict[str, Any]) -> str:
    cells = {name: {**cell, "attributes": None} for name, cell in module["cells"].items()}
    return json.dumps([module["ports"], cells])


@contextlib.contextmanager
def _laying_out(netlist: Path) -> Iterator[dict[str, Any]]:
    """The module that nextpnr wrote, for it to go on with. Only its sites may change."""
    design = json.loads(netlist.read_text())
    module = top_module(design)
    before = _logic(module)
    yield module
    refuse_difference(None if _logic(module) == before else "its placement changed its cells")
    # The settings of the last run would overrule the next one's options. Its chip and its steps stay.
    kept = "arch.", "synth", "pack"
    module["settings"] = {key: value for key, value in module["settings"].items() if key.startswith(kept)}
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


def route_crowded(folder: Path, part: Part, *, seed: int) -> SynthesisReport:
    """As `place_and_route`, for the `netlist.json` of a `Harness`, at the best clock that it can find."""
    common = [*part.nextpnr_options, *BARE_PACKAGE, "--quiet", "--seed", str(seed), "--timing-allow-fail"]
    prepare(folder / "netlist.json", seed, plan=True)
    run_nextpnr([*common, "--json", "netlist.json", "--pack-only", "--write", "placed.json"], folder)
    with _laying_out(folder / "placed.json") as module:
        expected_mhz = 1000 / (_place(module, seed) * _SLOWNESS[_grade(part)])
    routing = [
        "--json",
        "placed.json",
        "--no-pack",
        "--no-place",
        "--router",
        "router2",
        "--report",
        "report.json",
    ]
    route_at_best([*common, *routing], folder, [share * expected_mhz for share in _AIMS])
    return read_report(folder)
