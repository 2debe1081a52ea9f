"""Synthesise sources into an ECP5's cells, with Yosys from PyPI."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from kiwicha.hw.config import InputError
from kiwicha.hw.core import Core
from kiwicha.hw.pipeline.registers import DELAY_MARK

from .. import tools
from ..estimate import estimate_resources
from ..parts import Part, Resources
from .cells import FLIP_FLOPS_IN_A_TILE

_SURELY_TOO_LARGE = 1.25
_WIRE_PS = 1200
_FLIP_FLOPS = "DFF_?", "DFFE_??", "DFF_???", "DFFE_????", "SDFF_???", "SDFFE_????", "SDFFCE_????"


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
        f"setattr -unset keep a:{DELAY_MARK}",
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
