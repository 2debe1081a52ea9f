"""A configuration and its potential as the engine's integers. The C library makes them."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kiwicha.hw.config import InputError
from kiwicha.hw.lj import EngineConfig

from ..c import native
from ..c.native import pointer
from ..forces import System
from ..potential import PairTable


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

    native: Any
    """`kiwicha_lj_grid`."""
    potential: Any
    """`kiwicha_lj_potential`."""

    tables: Any = None
    """`kiwicha_lj_tables`, in the format `table`."""

    def copy(self) -> "EngineGrid":
        """The atoms and the cell, which later calls leave alone."""
        positions, lattice = self.positions.copy(), self.lattice.copy()
        grid = native.new("lj_grid", count=len(positions), positions=positions, lattice=lattice.tolist())
        return EngineGrid(positions, self.species.copy(), lattice, self.parameters, grid, None)

    def sent(self) -> NDArray[np.bool_]:
        """Whether the core gets each atom. It does not get those that interact with none."""
        return self.native.inert >> self.species.astype(np.int64) & 1 == 0


@dataclass
class Sums:
    """The engine's output. `marks` has 1 for an atom in a pair that was too close, and 2 for an overflow."""

    forces: NDArray[np.int64]
    marks: NDArray[np.uint8]
    totals: list[int] = field(default_factory=lambda: [0] * 8)
    """The energy, six of the virial, and in `table` the charges' energy."""
    pairs: int = 0
    close_pairs: int = 0
    cycles: int | None = None

    @classmethod
    def zero(cls, atoms: int) -> "Sums":
        return cls(np.zeros((atoms, 3), np.int64), np.zeros(atoms, np.uint8))

    def for_c(self) -> Any:
        """A `kiwicha_lj_sums` that holds these."""
        words = [[*(total >> at & 2**32 - 1 for at in (0, 32, 64)), total >> 96] for total in self.totals]
        counts = {"totals": words, "pairs": self.pairs, "close_pairs": self.close_pairs}
        return native.new("lj_sums", forces=self.forces, marks=self.marks, **counts)

    @contextlib.contextmanager
    def filled_by_c(self, **members: Any) -> Iterator[Any]:
        """A `kiwicha_lj_sums`, whose results become these when the block ends."""
        sums = native.new("lj_sums", forces=self.forces, marks=self.marks, **members)
        yield sums
        words = native.view(sums.totals).reshape(len(self.totals), -1).tolist()
        self.totals = [a + (b << 32) + (c << 64) + (d << 96) for a, b, c, d in words]
        self.pairs, self.close_pairs = sums.pairs, sums.close_pairs


def held_species(config: EngineConfig, system: System) -> tuple[NDArray[Any], PairTable]:
    """Each atom's row and the table, with no more species than the engine holds."""
    count, kinds, table = len(system.kinds), system.kinds, system.table
    if count > (most := native.library().KIWICHA_LJ_MOST_ATOMS):
        raise InputError(f"there are {count:,} atoms, and the limit is {most:,}")
    if len(table.cutoff) > config.species:
        kinds, table = table.merged(kinds)
    if len(table.cutoff) > config.species:
        raise InputError(
            f"there are {len(table.cutoff)} species, and this engine holds {config.species}; "
            "set species to 16 or 32, or use the pair core"
        )
    return kinds, table


def to_grid(config: EngineConfig, system: System, reused: EngineGrid | None = None) -> EngineGrid:
    """`system` must have an atom. The result may take over the memory of the grid `reused`."""
    count, (kinds, table) = len(system.kinds), held_species(config, system)
    if reused is not None and len(reused.species) == count:
        positions, species, grid, potential = (
            reused.positions,
            reused.species,
            reused.native,
            reused.potential,
        )
    else:
        positions, species = np.empty((count, 3), np.int64), np.empty(count, np.uint8)
        grid, potential = native.new("lj_grid"), native.new("lj_potential")
    given, report = native.new_system(system.atoms, kinds, table, system.shift), native.new_report()
    if native.library().kiwicha_lj_scale(
        native.number_format(config), given, pointer(positions), pointer(species), grid, potential, report
    ):
        raise native.refusal(report)
    lattice = native.view(grid.lattice).reshape(3, 3)
    return EngineGrid(positions, species, lattice, native.parameters(potential), grid, potential)
