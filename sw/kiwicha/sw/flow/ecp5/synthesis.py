"""Place and route a component on a bare ECP5."""

from amaranth.lib import wiring

from kiwicha.hw.config import InputError
from kiwicha.hw.core import Core

from ...files import PathLike
from .. import tools
from ..harness import Harness
from ..parts import DEFAULT_PART, find_part
from ..verilog import emit
from .mapping import map_ecp5, refuse_far_too_large
from .placement import BARE_PACKAGE, SynthesisReport, is_crowded, place_and_route


def synthesize(
    component: wiring.Component,
    *,
    folder: PathLike | None = None,
    target_mhz: float = 125,
    seed: int = 1,
    part: str = DEFAULT_PART,
) -> SynthesisReport:
    """Place and route `component` on a bare ECP5. All its clock domains share one clock.

    A design that fills an 85F aims as high as its placement allows, whatever `target_mhz` is.
    With `folder`, the netlist and logs stay there; `nextpnr.log` ends with the critical path.
    """
    chip = find_part(part)
    if not chip.nextpnr_options:
        raise InputError(f"the open tools cannot route the {chip.name}; choose an ECP5")
    tools.require("yosys", "nextpnr_ecp5")
    if isinstance(component, Core):
        refuse_far_too_large(component, chip)

    with tools.work_folder(folder) as work:
        design = emit(component)
        (work / "core.v").write_text(design.text)
        (work / "harness.v").write_text(emit(Harness(design), "harness").text)
        used = map_ecp5(work, "harness", ["core.v", "harness.v"], chip, design.name, few_resets=True)
        if is_crowded(chip, used) and "-85F" in chip.name:
            from .crowded import route_crowded  # It needs scipy, and emitting Verilog must not.

            return route_crowded(work, chip, seed=seed)
        return place_and_route(work, chip, used, list(BARE_PACKAGE), target_mhz, seed)
