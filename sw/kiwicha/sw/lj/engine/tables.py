"""A configuration in the engine's format `table`. The C library does the work, and this keeps its state."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kiwicha.hw.lj import EngineConfig
from kiwicha.hw.lj.engine.config import CHARGE_BITS, TAG_BITS
from kiwicha.hw.lj.table.layout import MOST_ROWS

from ..c import native
from ..c.engine import engine_table_fields, format_fields
from ..c.native import pointer
from ..forces import System
from ..neighbours import PairList
from .arithmetic import Terms
from .bonds import bonded_pairs
from .curves import Curve, NativeCurves, writes_of
from .grid import EngineGrid, Sums, held_species
from .reference import near_pairs, summed
from .table_reference import Words, tabulated_terms


class Tabulator:
    """Fits a potential once, for all the configurations that have it."""

    def __init__(self, config: EngineConfig) -> None:
        self._config, self._library = config, native.library()
        tables = native.new("lj_tables", format=format_fields(config), shapes=engine_table_fields(config))
        self._tables = native.ffi().gc(tables, self._library.kiwicha_lj_free_tables)
        self._curves: dict[str, tuple[object, NativeCurves]] = {}
        self._parts: Sequence[object] = ()
        self._given: Any = None
        self._grid: EngineGrid | None = None

    def grid(self, system: System) -> EngineGrid:
        """`system` must have an atom. The result holds until the next call."""
        count, grid = len(system.kinds), self._grid
        if grid is None or len(grid.species) != count:
            made = native.new("lj_grid")
            arrays = (
                np.empty((count, 3), np.int64),
                np.empty(count, np.uint8),
                native.view(made.lattice).reshape(3, 3),
            )
            grid = self._grid = EngineGrid(*arrays, {}, made, native.new("lj_potential"), self._tables)
        given, positions = self._system(system), np.ascontiguousarray(system.atoms.positions, float)
        given.positions, given.cell = pointer(positions), system.atoms.cell.array.tolist()
        given.periodic = system.atoms.pbc.tolist()
        arrays = pointer(grid.positions), pointer(grid.species)
        self._call(self._library.kiwicha_lj_tabulate, given, *arrays, grid.native, grid.potential)
        return grid

    def settled(self, grid: EngineGrid, sum_up: Callable[[], Sums]) -> Sums:
        """The sums in a unit that suits them, which may take several tries. Refuses atoms too close."""
        cycles = 0
        while True:
            sums = sum_up()
            if sums.cycles is not None:
                cycles = sums.cycles = cycles + sums.cycles
            found = sums.for_c()
            if not self._library.kiwicha_lj_adjust_range(self._tables, grid.native, found, grid.potential):
                self._call(self._library.kiwicha_lj_judge, self._given, grid.native, found)
                return sums

    @property
    def rows_wanted(self) -> int:
        """By the curves of the latest system."""
        return self._tables.fitted[0].rows_wanted

    def _call(self, function: Any, *arguments: Any) -> None:
        report = native.new_report()
        status = function(self._tables, *arguments, report)
        for _, curves in self._curves.values():
            curves.check()
        if status:
            raise native.refusal(report) if native.message(report) else MemoryError()

    def _system(self, system: System) -> Any:
        """A `kiwicha_lj_system` but for the positions and the cell. The steps of a run share one."""
        parts = [each for name, each in vars(system).items() if name != "atoms"]
        if len(parts) == len(self._parts) and all(map(operator.is_, parts, self._parts)):
            return self._given
        kinds, table = held_species(self._config, system)
        members: dict[str, Any] = {"exclusion_count": len(system.bonds)}
        members["exclusions"] = np.ascontiguousarray(system.bonds, np.int64)
        if not table.is_plain:
            curves = [table.curve(a, b, system.shift) for a, b in np.ndindex(table.cutoff.shape)]
            members["curves"] = self._native("curves", curves, table.cutoff.ravel().tolist())
        if system.coulomb is not None:
            members["charges"] = np.ascontiguousarray(system.charges, float)
            members["coulomb"] = self._native("coulomb", [system.coulomb])
            if system.excluded_coulomb is not None:
                members["excluded_coulomb"] = self._native("excluded", [system.excluded_coulomb])
        self._parts, self._given = (
            parts,
            native.new_system(system.atoms, kinds, table, system.shift, **members),
        )
        return self._given

    def _native(self, role: str, curves: Sequence[Curve | None], cutoffs: list[float] | None = None) -> Any:
        """Equal curves stay the same to C, so that it keeps its fit."""
        if role not in self._curves or self._curves[role][0] != (curves, cutoffs):
            self._curves[role] = (curves, cutoffs), NativeCurves(curves, cutoffs)
        return self._curves[role][1].array


class TableReference:
    """What the core sums from a grid's tables as they are now, bit for bit."""

    def __init__(self, config: EngineConfig, grid: EngineGrid) -> None:
        self._config, self._grid = config, grid.copy()
        tags = native.view(grid.native.tags[0 : len(grid.species)], np.int32)
        self._charges = tags.astype(np.int64) >> TAG_BITS - CHARGE_BITS
        self._writes = [writes_of(fitted) for fitted in grid.tables.fitted]

    @functools.cached_property
    def words(self) -> list[Words]:
        sets = zip(self._writes, engine_table_fields(self._config), (self._config.species**2, 2), strict=True)
        return [
            Words(writes, tables=tables, rows=shape["rows"], first_part=shape["first_part"])
            for writes, shape, tables in sets
        ]

    def sums(self, bonds: Any, sent: Any = None) -> Sums:
        """Of the atoms that are `sent`, or of all. `bonds` are the excluded pairs."""
        config, grid = self._config, self._grid
        near = near_pairs(config, grid, None if sent is None else np.flatnonzero(sent))
        bonded = bonded_pairs(grid, bonds if sent is None else bonds[sent[bonds].all(axis=1)])
        sums, wrong, right = (
            summed(config, grid, pairs, functools.partial(self._terms, excluded=excluded))
            for pairs, excluded in ((near, False), (bonded, False), (bonded, True))
        )
        sums.forces += right.forces - wrong.forces
        sums.marks |= right.marks
        sums.totals = [a - b + c for a, b, c in zip(sums.totals, wrong.totals, right.totals, strict=True)]
        sums.pairs -= wrong.pairs
        sums.close_pairs += right.close_pairs - wrong.close_pairs
        return sums

    def _terms(self, pairs: PairList, excluded: bool) -> Terms:
        first, second, vectors = pairs
        species = self._grid.species.astype(np.int64)
        table, charges = (
            species[first] * self._config.species + species[second],
            self._charges[first] * self._charges[second],
        )
        apart = np.ascontiguousarray(vectors.T)
        return tabulated_terms(self._config, self.words, apart, table, charges, np.full(len(first), excluded))


def fitting_config(config: EngineConfig, system: System) -> EngineConfig:
    """`config`, which is in the format `table`, with as many more species and rows as `system` needs."""
    if not len(system.kinds):
        return config
    species = len(system.table.merged(system.kinds)[1].cutoff)
    config = dataclasses.replace(
        config, species=max(config.species, min(32, 1 << (species - 1).bit_length()))
    )
    trial = Tabulator(dataclasses.replace(config, table_rows=MOST_ROWS))
    trial.grid(system)
    rows = min(MOST_ROWS, 1 << (trial.rows_wanted - 1).bit_length())
    return dataclasses.replace(config, table_rows=max(config.table_rows, rows))
