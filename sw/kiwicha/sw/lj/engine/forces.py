"""Energy, forces and stress of a configuration on an `lj-engine` core."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kiwicha.hw.lj import EngineConfig, EngineCore

from ...progress import Progress
from ..forces import CoreForces, Forces, System, too_close
from ..neighbours import AtomsError, without
from .bonds import bonded_pairs, bonded_sums
from .driver import EngineDriver
from .grid import EngineGrid, Sums, to_grid
from .reference import near_pairs, summed, terms_of
from .tables import TableReference, Tabulator

_ADVICE = "the pair core in binary64"


class EngineForces(CoreForces):
    """Forces on `lj-engine`. The host sorts the atoms into cells, and the core finds and sums the pairs.

    Results are the same to the bit for any order of the atoms, and any configuration of the same `format`.
    Successive calls share one plan while the atoms move little, and that changes no bit either.
    """

    _core = EngineCore
    _driver_type = EngineDriver
    _grid: EngineGrid | None = None
    _tabulator: tuple[EngineConfig, Tabulator] | None = None

    def _sum(self, system: System, progress: Progress | None) -> Forces:
        config = self.config
        if not len(system.atoms):
            return Forces(
                0.0, np.zeros((0, 3)), np.zeros((3, 3)), 0, None if self._device == "reference" else 0
            )
        if config.has_tables:
            return self._sum_from_tables(system, progress)
        grid = self._grid = to_grid(config, system, self._grid)
        bonds, sent = system.bonds, grid.sent() if grid.native.inert else None
        if sent is not None:
            bonds = bonds[sent[bonds].all(axis=1)]
        if driver := self._open():
            bonded = bonded_sums(config, grid, bonds) if len(bonds) else Sums.zero(0)
            sums = driver.sums(grid, close_pairs=bonded.close_pairs, progress=progress)
        else:
            bonded = summed(config, grid, bonded_pairs(grid, bonds))
            sums = summed(
                config, grid, near_pairs(config, grid, None if sent is None else np.flatnonzero(sent))
            )

        if sums.close_pairs != bonded.close_pairs:
            raise self._closest(system, grid, sums)
        # Each pipeline watches only its share of a force. We hold the whole to the same limit.
        limit = 2 ** (config.precision.sum_bits - 2)
        if sums.marks.max() & 2 or max(sums.forces.max(), -sums.forces.min()) >= limit:
            overflowed = np.flatnonzero(sums.marks & 2 | (np.abs(sums.forces) >= limit).any(axis=1))
            named = ", ".join(map(str, overflowed[:5])) + (" and more" if len(overflowed) > 5 else "")
            raise AtomsError(
                f"the force on atom {named} overflows the engine's sums; use {_ADVICE}", overflowed
            )

        sums.totals = [total - each for total, each in zip(sums.totals, bonded.totals, strict=True)]
        if len(bonds):
            sums.forces -= bonded.forces
        pairs: Any = sums.pairs - bonded.pairs
        if sent is not None:
            # The core has not seen all pairs. Counting them takes a list, so it waits until someone asks.
            self._grid, pairs = None, functools.partial(_count_pairs, config, grid, system.bonds)
        return _in_units(grid, sums, pairs)

    def _sum_from_tables(self, system: System, progress: Progress | None) -> Forces:
        config = self.config
        if self._tabulator is None or self._tabulator[0] != config:
            self._tabulator = config, Tabulator(config)
        tabulator = self._tabulator[1]
        grid, driver = tabulator.grid(system), self._open()
        sent = grid.sent() if grid.native.inert else None
        if driver:
            sums = tabulator.settled(grid, lambda: driver.sums(grid, progress=progress))
        else:
            sums = tabulator.settled(grid, lambda: TableReference(config, grid).sums(system.bonds, sent))
        if sent is None:
            return _in_units(grid, sums, sums.pairs)
        every = TableReference(config, grid)
        return _in_units(grid, sums, lambda: every.sums(system.bonds).pairs)

    def _closest(self, system: System, grid: EngineGrid, sums: Sums) -> Exception:
        """The core marks the atoms of each pair that is too close. Find the worst such pair among them."""
        marked = np.flatnonzero(sums.marks & 1)
        pairs = near_pairs(self.config, grid, marked)
        pairs = without(pairs._replace(vectors=pairs.vectors.astype(float)), system.bonds)
        exact = pairs._replace(vectors=pairs.vectors.astype(np.int64))
        pairs = pairs.take(terms_of(self.config, grid, exact).too_close)
        if not len(pairs.first):
            return OSError(f"the core counted {sums.close_pairs} pairs that are too close, and marked others")
        sigma = system.table.sigma[system.kinds[pairs.first], system.kinds[pairs.second]]
        sigmas = np.sqrt(pairs.squared_distances()) * grid.potential.length_unit / sigma
        at = sigmas.argmin()
        return too_close(int(pairs.first[at]), int(pairs.second[at]), sigmas[at], self.config, _ADVICE)


def _in_units(grid: EngineGrid, sums: Sums, pairs: Any) -> Forces:
    units, (energy, *moments, coulomb) = grid.potential, sums.totals
    length_unit, force_unit, energy_unit = units.length_unit, units.force_unit, units.energy_unit
    xx, yy, zz, xy, yz, zx = (moment * length_unit * force_unit for moment in moments)
    virial = np.array([[xx, xy, zx], [xy, yy, yz], [zx, yz, zz]])
    energy, coulomb, forces = energy * energy_unit, coulomb * energy_unit, sums.forces.astype(float)
    forces *= force_unit
    return Forces(energy + coulomb, forces, virial, pairs, sums.cycles, coulomb_energy=coulomb)


def _count_pairs(config: EngineConfig, grid: EngineGrid, bonds: NDArray[np.int64]) -> int:
    """Those inside their cutoff that are not excluded, whether they interact or not."""
    every, bonded = near_pairs(config, grid), bonded_pairs(grid, bonds)
    return summed(config, grid, every).pairs - summed(config, grid, bonded).pairs
