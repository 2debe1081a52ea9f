"""A configuration and its potential as the engine's integers.

Each atom is rounded by itself, and an image is an atom plus whole lattice vectors, each rounded once. So a
pair's distance is the same integers whatever the order of the atoms, and however the work is cut up.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kiwicha.hw.config import InputError
from kiwicha.hw.lj import EngineConfig
from kiwicha.hw.lj.engine.fixed_point import PARAMETER_BITS, SIGNIFICAND_BITS

from ..c.engine import limits
from ..forces import System
from ..neighbours import completed_cell
from ..potential import PairTable

MAX_IMAGES = 256
"""A periodic cell may be this many times thinner than the cutoff."""
CUTOFF_MARGIN = 3
"""Steps of the grid by which the cutoff ends early, so that a pair exactly on it is always left out."""


@dataclass(frozen=True)
class Grid:
    """The engine's input. The three units are what 1 stands for."""

    positions: NDArray[np.int64]
    species: NDArray[np.uint8]
    lattice: NDArray[np.int64]
    """A row of zeros for an open axis."""
    parameters: dict[str, NDArray[np.int64]]
    """For each word, a matrix over the species."""
    length_unit: float
    force_unit: float
    energy_unit: float


@dataclass
class Sums:
    """The engine's output. `marks` has 1 for an atom in a pair that was too close, and 2 for an overflow."""

    forces: NDArray[np.int64]
    marks: NDArray[np.uint8]
    totals: list[int] = field(default_factory=lambda: [0] * 7)
    pairs: int = 0
    close_pairs: int = 0
    cycles: int | None = None

    @classmethod
    def zero(cls, atoms: int) -> "Sums":
        return cls(np.zeros((atoms, 3), np.int64), np.zeros(atoms, np.uint8))


def to_grid(config: EngineConfig, system: System) -> Grid:
    """`system` must have an atom."""
    atoms, precision, limit = system.atoms, config.precision, limits(config)
    if len(atoms) > limit.atoms:
        raise InputError(f"there are {len(atoms):,} atoms, and the limit is {limit.atoms:,}")
    species, table = _merged(config, system)
    reach = float(table.cutoff.max())
    columns, lattice = (
        np.array(atoms.positions.T, order="C"),
        np.where(atoms.pbc[:, None], atoms.cell.array, 0),
    )
    if not atoms.pbc.any():
        diagonal = float(np.linalg.norm(np.ptp(columns, axis=1)))
        reach = min(reach, max(1.01 * diagonal, float(table.sigma.max())) or 1.0)
    elif not reach < 1e100:
        raise InputError(f"cutoff must be finite in a periodic cell, not {reach}")
    smallest = float(table.sigma[table.interacts].min(initial=np.inf))
    if reach > limit.sigmas * smallest:
        raise InputError(
            f"the cutoff reaches {reach / smallest:.4g} sigma, and the engine's limit in the {config.format} "
            f"format is {limit.sigmas}; check the units, shorten it, or use the pair core"
        )

    # No matrix product here: its rounding may depend on an atom's place in the array.
    dual = np.linalg.inv(completed_cell(lattice / reach, atoms.pbc)).T / reach
    images = [
        np.floor(sum(dual[axis, k] * columns[k] for k in range(3))) for axis in np.flatnonzero(atoms.pbc)
    ]
    for image, vector in zip(images, lattice[atoms.pbc], strict=True):
        if image.any():
            columns -= vector[:, None] * image
    columns -= columns.min(axis=1, keepdims=True)
    if (width := max(columns.max(), np.abs(lattice).max()) / reach) > limit.cutoffs:
        raise InputError(
            f"the atoms or the cell span {width:.3g} cutoffs, and the engine's limit in the {config.format} "
            f"format is {limit.cutoffs:,}; check the units, or use the pair core"
        )

    step = reach / 2**precision.position_fraction
    positions, lattice = (np.rint(each / step).astype(np.int64, order="C") for each in (columns.T, lattice))
    if not lattice[atoms.pbc].any(axis=1).all():
        raise too_thin()
    parameters, force, energy = _parameters(config, table, system.shift, reach)
    units = (step, force / 2**precision.force_fraction, energy / 2**precision.energy_fraction)
    return Grid(positions, species, lattice, parameters, *units)


def too_thin() -> InputError:
    return InputError(
        f"the cell is more than {MAX_IMAGES} times thinner than the cutoff; check the units of both"
    )


def _merged(config: EngineConfig, system: System) -> tuple[NDArray[np.uint8], PairTable]:
    """Where the core has too few species, those with equal parameters become one."""
    table, kinds = system.table, system.kinds
    if len(table.cutoff) > config.species:
        matrices = (table.epsilon, table.sigma, table.cutoff)
        _, kept, merged = np.unique(np.hstack(matrices), axis=0, return_index=True, return_inverse=True)
        table, kinds = PairTable(*(each[np.ix_(kept, kept)] for each in matrices)), merged.ravel()[kinds]
    if len(table.cutoff) > config.species:
        raise InputError(
            f"there are {len(table.cutoff)} species, and this engine holds {config.species}; "
            "set species to 16 or 32, or use the pair core"
        )
    return kinds.astype(np.uint8), table


def _parameters(
    config: EngineConfig, table: PairTable, shifted: bool, reach: float
) -> tuple[dict[str, NDArray[np.int64]], float, float]:
    """The words, and the units of force and of energy. Lengths are in units of `reach`."""
    epsilon, sigma = (
        np.where(table.interacts, table.epsilon, 0),
        np.where(table.interacts, table.sigma / reach, 1),
    )
    margin = CUTOFF_MARGIN / 2**config.precision.position_fraction
    cutoff2 = np.clip(table.cutoff / reach - margin, 0, 1 - margin) ** 2
    # A shift this large is refused below, and the clip keeps its powers finite until then.
    s6 = np.where(table.interacts & shifted, np.minimum(table.sigma / table.cutoff, 2), 0) ** 6
    # With a power of two as their unit, forces stay exact in float64, and so do their sums.
    strongest = float((epsilon / np.where(table.interacts, table.sigma, 1)).max()) or 1.0
    force = math.ldexp(1, math.frexp(math.nextafter(strongest, 0))[1])
    shift, unit = 4 * epsilon * s6 * (s6 - 1), force * reach
    if s6.max() > 6:
        raise InputError(
            "the engine shifts the energy only at a cutoff of 0.75 sigma or more; use the pair core"
        )

    if config.format != "fixed":
        kind, word = (np.float32, np.int32) if config.format == "binary32" else (np.float64, np.int64)
        values = {"cutoff": cutoff2 * (1 - 2.5 * float(np.finfo(kind).eps)), "sigma": np.minimum(sigma, 1e30)}
        values |= {"epsilon": np.minimum(epsilon / unit, 1e30), "shift": shift / unit}
        words = {name: each.astype(kind).view(word).astype(np.int64) for name, each in values.items()}
        return words, force, unit

    # The largest epsilon fills one DSP operand exactly, so that its products lose nothing.
    energy = 4 * (float(epsilon.max()) or 1.0) / (1 - 2**-18)
    sigma6 = np.where(table.interacts, np.minimum(sigma, 4), 0) ** 6
    values = {
        "cutoff": np.floor(cutoff2 * 2**36),
        "epsilon": np.rint(4 * epsilon / energy * 2**36),
        "sigma": _significand_and_shift(sigma6, 7, PARAMETER_BITS["sigma"]),
        "shift": np.rint(shift / energy * 2**config.precision.energy_fraction),
        "slope": _significand_and_shift(48 * epsilon * sigma6 / unit, 19, PARAMETER_BITS["slope"]),
    }
    return {name: each.astype(np.int64) for name, each in values.items()}, force, energy


def _significand_and_shift(value: NDArray[Any], bias: int, bits: int) -> NDArray[Any]:
    """``value = significand * 2**(bias - shift)``. Too large a one saturates, and always overflows."""
    fraction, exponent = np.frexp(np.minimum(value, 2.0**bias * (1 - 2.0**-SIGNIFICAND_BITS)))
    significand = np.minimum(np.rint(fraction * 2**SIGNIFICAND_BITS), 2**SIGNIFICAND_BITS - 1)
    furthest = 2 ** (bits - SIGNIFICAND_BITS) - 1
    return (
        significand
        + np.where(value > 0, np.minimum(bias - exponent, furthest), furthest) * 2.0**SIGNIFICAND_BITS
    )
