"""Map a component onto a Xilinx or Intel family with Yosys, which counts resources but gives no clock."""

import re
from collections.abc import Mapping

from amaranth.lib import wiring

from kiwicha.hw.config import InputError

from ..files import PathLike
from . import tools
from .parts import Resources
from .verilog import emit

_SCRIPTS = {
    "7series": "synth_xilinx -family xc7 -flatten -noiopad -noclkbuf -abc9",
    "ultrascale+": "synth_xilinx -family xcup -flatten -noiopad -noclkbuf -nowidelut",
    "cyclonev": "synth_intel_alm -family cyclonev -noiopad -noclkbuf",
}
# For each resource, the cells that use it, and how much each does.
_COSTS: Mapping[str, Mapping[str, int]] = {
    "luts": {
        r"LUT\d|SRL.*|RAM\d+X1S|MISTRAL_(ALUT.*|MLAB)": 1,
        r"RAM(32|64)X1D": 2,
        r"RAM(32|64)M|RAM128X1D": 4,
        r"RAM32M16|RAM64M8|RAM32X16DR8|RAM64X8SW|RAM256X1D": 8,
    },
    "ffs": {r"FD[RSCP]E|MISTRAL_FF": 1},
    "dsps": {r"DSP48E[12]|MISTRAL_MUL(9X9|18X18)": 1, r"MISTRAL_MUL27X27": 2},
    "brams": {r"RAMB18E[12]|MISTRAL_M10K": 1, r"RAMB36E[12]": 2},
}


def mapping_script(family: str) -> str:
    """Yosys's command for a family, but for its `-top`."""
    if family not in _SCRIPTS:
        raise InputError(f"there is no family {family!r}; choose from {', '.join(_SCRIPTS)}")
    return _SCRIPTS[family]


def map_resources(component: wiring.Component, family: str, *, folder: PathLike | None = None) -> Resources:
    """What `component` takes of a `7series`, an `ultrascale+` or a `cyclonev`, as Yosys maps its Verilog.

    With `folder`, the log and `cells.json`, which has the count of each primitive, stay there.
    """
    script = mapping_script(family)
    tools.require("yosys")
    with tools.work_folder(folder) as work:
        design = emit(component)
        (work / "core.v").write_text(design.text)
        cells = tools.run_yosys(f"{script} -top {design.name}", ["core.v"], work)

    def total(costs: Mapping[str, int]) -> int:
        matches = ((kind, cell) for kind in costs for cell in cells if re.fullmatch(kind, cell))
        return sum(costs[kind] * cells[cell] for kind, cell in matches)

    return Resources(**{resource: total(costs) for resource, costs in _COSTS.items()})
