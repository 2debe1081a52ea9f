"""A configuration and its potential as the engine's integers. The C library makes them."""

import ctypes
from ctypes import c_double, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kiwicha.hw.config import InputError
from kiwicha.hw.lj import EngineConfig
from kiwicha.hw.lj.engine.layout import PARAMETERS

from ..c import native
from ..c.engine import MOST_ATOMS
from ..c.native import Potential, pointer
from ..forces import System


class NativeGrid(ctypes.Structure):
    """`kiwicha_lj_grid`."""

    _fields_ = (
        ("count", c_size_t),
        ("positions", c_void_p),
        ("species", c_void_p),
        ("lattice", c_int64 * 9),
        ("point", c_int32),
        ("inert", c_uint32),
        ("skin", c_int64),
        ("origin", c_double * 3),
    )


@dataclass(frozen=True)
class Grid:
    """What the pipelines compute from."""

    positions: NDArray[np.int64]
    species: NDArray[np.uint8]
    lattice: NDArray[np.int64]
    """A row of zeros for an open axis."""
    parameters: dict[str, NDArray[np.int64]]
    """For each word, a matrix over the species."""


@dataclass(frozen=True)
class EngineGrid(Grid):
    """The same as the C library holds it, with the units."""

    native: NativeGrid
    potential: Potential

    def sent(self) -> NDArray[np.bool_]:
        """Whether the core gets each atom. It does not get those that interact with none."""
        return self.native.inert >> self.species.astype(np.int64) & 1 == 0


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


def to_grid(config: EngineConfig, system: System, reused: EngineGrid | None = None) -> EngineGrid:
    """`system` must have an atom. The result may take over the memory of the grid `reused`."""
    count, kinds, table = len(system.kinds), system.kinds, system.table
    if count > MOST_ATOMS:
        raise InputError(f"there are {count:,} atoms, and the limit is {MOST_ATOMS:,}")
    if len(table.cutoff) > config.species:
        kinds, table = table.merged(kinds)
    if len(table.cutoff) > config.species:
        raise InputError(
            f"there are {len(table.cutoff)} species, and this engine holds {config.species}; "
            "set species to 16 or 32, or use the pair core"
        )
    parts: tuple[Any, ...]
    if reused is not None and len(reused.species) == count:
        parts = (reused.positions, reused.species, reused.native, reused.potential)
    else:
        parts = (np.empty((count, 3), np.int64), np.empty(count, np.uint8), NativeGrid(), Potential())
    given, report = native.System.of(system.atoms, kinds, table, system.shift), native.Report()
    if native.library().kiwicha_lj_scale(
        *map(pointer, (native.number_format(config), given, *parts, report))
    ):
        raise report.refusal()
    positions, species, grid, potential = parts
    lattice = np.frombuffer(grid.lattice, np.int64).reshape(3, 3)
    return EngineGrid(
        positions, species, lattice, dict(zip(PARAMETERS, potential.matrices(), strict=True)), grid, potential
    )
