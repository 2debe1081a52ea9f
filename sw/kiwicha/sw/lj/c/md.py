"""The C library for one configuration of `lj-md`."""

from pathlib import Path
from typing import Any

from kiwicha.hw.lj import MdConfig, MdCore
from kiwicha.hw.lj.engine.config import FORMATS
from kiwicha.hw.lj.md import dispatcher, integrator, layout, pairing, registers

from ...c.transport import write_library
from ...files import PathLike
from .engine import encoder_files, generated_headers, sources, table_fields
from .layout import layout_header

_RECORDS = {
    "MD": layout.INSTRUCTION,
    "MD_MOTION": layout.MOTION,
    "MD_LABEL": layout.LABEL_PART,
    "MD_PAIR": layout.PAIR,
    "MD_COEFFICIENT": layout.COEFFICIENT,
}
_CONSTANTS = {
    layout: "POINT POSITION_BITS MOMENTUM_BITS NUMBER_BITS TABLES SEGMENT_BITS CELL_FRACTION AXIS_FIELDS "
    "PAIR_PART DRIFT_PART NOISE_PART AXIS_PART KINETIC ENERGY DIAGONAL SHEAR",
    registers: "FRICTION_BITS STEP_BITS INSTRUCTION_BITS BANK_ALIGNMENT",
    integrator: "FACTOR_BITS SIZE_SHIFT MOVE_FRACTION KINETIC_SHIFT NOISE_BITS NOISE_SHIFT",
    dispatcher: "MOST_BOUNDARIES",
    pairing: "MOST_PARTNERS",
}


def build_fields(config: MdConfig) -> dict[str, Any]:
    """The members of `kiwicha_lj_md_build`, in order."""
    numbers = {"format": FORMATS.index("table"), "species": config.species, "position_fraction": layout.POINT}
    numbers |= {"force_fraction": 0, "energy_fraction": 0, "most_sigmas": 128, "most_cutoffs": 2**30}
    sizes = {name: getattr(config, name) for name in ("capacity", "cells", "filters", "fingerprint")}
    return {"numbers": numbers, "table": table_fields(layout.TABLE_SHAPE), **sizes}


def md_files(config: MdConfig) -> dict[str, bytes]:
    modules = ("", "_model", "_tables", "_grid", "_tiles", "_program", "_memory")
    headers = generated_headers("kiwicha_lj_md", MdCore.register_table(config), config, build_fields(config))
    constants = {
        f"MD_{name}": getattr(owner, name) for owner, names in _CONSTANTS.items() for name in names.split()
    }
    headers["kiwicha_lj_md_layout.h"] = layout_header("KIWICHA_LJ_MD_LAYOUT_H", _RECORDS, constants)
    return (
        encoder_files() | sources(*(f"_md{part}.{suffix}" for part in modules for suffix in "hc")) | headers
    )


def write_lj_md_library(
    folder: PathLike, config: MdConfig | None = None, *, virtual_device: bool = True
) -> list[Path]:
    """Write the sources, the generated headers and the virtual device into `folder`. Returns their paths."""
    config = config or MdConfig()
    return write_library(folder, MdCore, config, md_files(config), virtual_device)
