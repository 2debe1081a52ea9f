"""What the lanes of `lj-md` sum, bit for bit: from a pair list, with no cell, filter or program."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from ase import Atoms
from numpy.typing import NDArray

from kiwicha.hw.lj import MdConfig
from kiwicha.hw.lj.md.lane import ARM_POINT, LOW_FORCE_BITS
from kiwicha.hw.lj.md.layout import PAIR, PAIR_PART, POINT, TABLE_SHAPE
from kiwicha.hw.lj.table.layout import WRITE

from ..c import native
from ..engine.table_reference import Words, table_terms
from ..neighbours import find_pairs
from .model import Model

Array = NDArray[Any]

_SKIN = 0.12 * 2**POINT
# Arrays of this many pairs stay in the processor's cache.
_BATCH = 2**13


def rounded_to_odd(value: Array, bits: int) -> Array:
    return value >> bits | (value & 2**bits - 1 != 0)


class ReferenceForces:
    """The forces and totals of a model's atoms, wherever they have moved."""

    def __init__(self, config: MdConfig, model: Model) -> None:
        self._species, self._stride = model.species.astype(np.intp), config.species
        self._lattice, tables = native.view(model.native.lattice).reshape(3, 3), model.native.tables
        writes = native.view(tables.writes[0 : tables.sets * tables.set_size]).reshape(tables.sets, -1, 2)
        self._sets = [(Words.of(TABLE_SHAPE, each), _pair_words(each, config.species)) for each in writes]
        self._listed_at: Array | None = None
        self._lists: list[tuple[Words, Array, Array, Array, Array]] = []

    def forces(self, positions: Array) -> tuple[Array, bool]:
        """The force on each atom, and whether a pair was too close."""
        forces, too_close = np.zeros((3, len(positions)), np.int64), False
        for words, first, second, table, apart in self._pairs(positions):
            terms = table_terms(TABLE_SHAPE, words, apart, table)
            too_close |= bool(terms.too_close.any())
            for total, force in zip(forces, terms.force, strict=True):
                np.add.at(total, second, force)
                np.subtract.at(total, first, force)
        return forces.T, too_close

    def totals(self, positions: Array) -> Array:
        """The negated energy, the virial's diagonal and its shear, each in three parts."""
        totals = np.zeros((3, 3), np.int64)
        for words, _, _, table, apart in self._pairs(positions):
            totals[0] -= table_terms(TABLE_SHAPE, words, apart, table, energy=True).force.sum(axis=1)
            force, arms = (
                table_terms(TABLE_SHAPE, words, apart, table).force,
                rounded_to_odd(apart, POINT - ARM_POINT),
            )
            for total, arm in zip(totals[1:], (arms, np.roll(arms, -1, axis=0)), strict=True):
                total += rounded_to_odd(force * arm >> LOW_FORCE_BITS, ARM_POINT - LOW_FORCE_BITS).sum(axis=1)
        return totals

    def _pairs(self, positions: Array) -> Iterator[tuple[Words, Array, Array, Array, Array]]:
        """Batches of pairs: their tables' words, their two atoms, their table, and how far apart they are."""
        if self._listed_at is None or np.linalg.norm(positions - self._listed_at, axis=1).max() > _SKIN / 2:
            self._list(positions)
        axes = np.ascontiguousarray(positions.T)
        for words, first, second, table, shift in self._lists:
            yield words, first, second, table, axes.take(second, axis=1) - axes.take(first, axis=1) + shift

    def _list(self, positions: Array) -> None:
        periodic = self._lattice.any(axis=1)
        atoms = Atoms(positions=positions - positions[0], cell=self._lattice, pbc=periodic)
        first, second, vectors = find_pairs(atoms, 2**POINT + _SKIN)
        # The vectors are in float64, which may be too coarse for them, but tells which image each leads to.
        lattice, apart = self._lattice[periodic], positions[second] - positions[first]
        shift = np.rint((vectors - apart) @ np.linalg.pinv(lattice.astype(float))).astype(np.int64) @ lattice
        kinds = self._species[first] * self._stride + self._species[second]
        self._listed_at, self._lists = positions.copy(), []
        for words, pair_words in self._sets:
            acts, table = divmod(pair_words[kinds], 2 ** PAIR["acts"].offset)
            chosen = np.flatnonzero(acts)
            for start in range(0, len(chosen), _BATCH):
                batch = chosen[start : start + _BATCH]
                pair = first[batch].astype(np.intp), second[batch].astype(np.intp)
                self._lists.append((words, *pair, table[batch], np.ascontiguousarray(shift[batch].T)))


def _pair_words(writes: Array, species: int) -> Array:
    part, index = divmod(writes[:, 0], 2 ** WRITE["index"].width)
    words = np.zeros(species**2, np.int64)
    words[index[part == PAIR_PART]] = writes[part == PAIR_PART, 1]
    return words
