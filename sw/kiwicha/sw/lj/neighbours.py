"""Pair lists for any cell and periodicity, from vesin."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import vesin
from ase import Atoms
from ase.geometry import find_mic
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from kiwicha.hw.config import InputError

MAX_PAIRS = 50_000_000
"""A list takes about 100 bytes a pair while it is built."""

# The library and we may round a distance differently, so it searches a little further, and we decide.
_MARGIN = 1 + 1e-9


class AtomsError(InputError):
    """Refused input that concerns certain atoms. `atoms` has their indices."""

    def __init__(self, message: str, atoms: Iterable[Any] = ()) -> None:
        super().__init__(message)
        self.atoms = tuple(map(int, atoms))


class PairList(NamedTuple):
    """Each pair once. `vectors` point from the atom `first` to an image of the atom `second`."""

    first: NDArray[Any]
    second: NDArray[Any]
    vectors: NDArray[Any]

    def take(self, chosen: Any) -> "PairList":
        return PairList(*(each[chosen] for each in self))

    def squared_distances(self) -> NDArray[np.float64]:
        return np.einsum("ij,ij->i", self.vectors, self.vectors)


def check_positions(positions: NDArray[np.float64]) -> None:
    if not np.abs(positions).max(initial=0) < 1e100:
        atom = np.flatnonzero(~(np.abs(positions) < 1e100).all(axis=1))[0]
        raise AtomsError(f"atom {atom} is at {positions[atom].tolist()}; give it a finite position", [atom])


def find_pairs(atoms: Atoms, cutoff: float) -> PairList:
    """All pairs within `cutoff`, periodic images included, and perhaps a few that lie just beyond it."""
    positions, periodic = atoms.positions, atoms.pbc
    if len(atoms) == 0:
        return PairList(np.zeros(0, int), np.zeros(0, int), np.zeros((0, 3)))
    if not periodic.any():
        cutoff = min(cutoff, 2 * float(np.linalg.norm(np.ptp(positions, axis=0))) or 1.0)
    if not cutoff < 1e100:
        raise InputError(f"cutoff must be finite in a periodic cell, not {cutoff}")

    # The library has absolute tolerances, so it gets units near the cutoff. A power of two scales exactly.
    unit = 2.0 ** math.frexp(cutoff)[1]
    positions, cutoff = positions / unit, cutoff / unit
    cell = completed_cell(atoms.cell.array / unit, periodic)
    fractions = np.linalg.solve(cell.T, positions.T).T
    _check_size(fractions, cell, periodic, cutoff)
    # The library counts images in 32 bits. Nearer atoms stay put, since wrapping would round their distances.
    positions = positions - np.where(periodic & (np.abs(fractions) > 1000), np.floor(fractions), 0) @ cell

    search = vesin.NeighborList(cutoff=cutoff * _MARGIN, full_list=False, n_threads=1)
    first, second, vectors = search.compute(positions, cell, periodic, quantities="ijD")
    vectors *= unit
    return PairList(first, second, vectors)


def checked_bonds(excluded: ArrayLike, atoms: int) -> NDArray[np.int64]:
    """Each excluded pair once."""
    bonds = np.asarray(excluded)
    if bonds.size == 0:
        return np.zeros((0, 2), np.int64)
    if bonds.ndim != 2 or bonds.shape[1] != 2 or bonds.dtype.kind not in "iu":
        raise InputError("exclude must be pairs of atom indices, such as [(0, 1), (1, 2)]")
    for a, b in bonds[((bonds < 0) | (bonds >= atoms)).any(axis=1) | (bonds[:, 0] == bonds[:, 1])][:1]:
        raise InputError(f"exclude has the pair {a} {b}; it needs two different atoms from 0 to {atoms - 1}")
    return np.unique(np.sort(bonds.astype(np.int64), axis=1), axis=0)


def bond_shells(bonds: NDArray[Any]) -> Iterator[NDArray[np.int64]]:
    """The pairs of atoms that are one bond apart by the shortest way, then two, and so on."""
    ids, ends = np.unique(bonds.ravel(), return_inverse=True)
    step = sparse.csr_array((np.ones(len(bonds), bool), (ends[::2], ends[1::2])), shape=(len(ids),) * 2)
    step = step + step.T
    reached = shell = sparse.eye_array(len(ids), dtype=bool, format="csr")
    while True:
        shell = (shell @ step) > reached
        reached = reached + shell
        yield ids[np.column_stack(sparse.triu(shell).nonzero())].astype(np.int64)


def pair_keys(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.int64]:
    """One number for each pair of atoms, whichever comes first."""
    return np.minimum(a, b).astype(np.int64) << 32 | np.maximum(a, b).astype(np.int64)


def without(pairs: PairList, bonds: NDArray[np.int64]) -> PairList:
    """Drop the nearest image of each excluded pair, which is the bonded one. Its other images stay."""
    if not len(bonds):
        return pairs

    listed = pair_keys(pairs.first, pairs.second)
    matches = np.flatnonzero(np.isin(listed, pair_keys(*bonds.T)))
    matches = matches[np.argsort(pairs.take(matches).squared_distances(), kind="stable")]
    kept = np.ones(len(listed), bool)
    kept[matches[np.unique(listed[matches], return_index=True)[1]]] = False
    return pairs.take(kept)


def nearest_vectors(atoms: Atoms, first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.float64]:
    """From each atom of `first` to the nearest image of its partner in `second`."""
    vectors = atoms.positions.take(second, axis=0) - atoms.positions.take(first, axis=0)
    cell = completed_cell(atoms.cell.array, atoms.pbc)
    inverse = np.linalg.inv(cell) * atoms.pbc
    vectors -= np.rint(vectors @ inverse) @ cell
    # In a tilted cell, that is surely the nearest only within half of the least height.
    unsure = np.einsum("ij,ij->i", vectors, vectors) * np.square(inverse).sum(axis=0).max() > 0.25
    if unsure.any():
        vectors[unsure] = find_mic(vectors[unsure], cell, atoms.pbc)[0]  # pyright: ignore[reportArgumentType]
    return vectors


def completed_cell(cell: NDArray[np.float64], periodic: NDArray[np.bool_]) -> NDArray[np.float64]:
    """The periodic vectors, and for each open axis a unit vector at right angles to them."""
    vectors = cell[periodic]
    if not np.isfinite(vectors).all() or (len(vectors) and np.linalg.matrix_rank(vectors) < len(vectors)):
        raise InputError(
            "the cell has a periodic vector that is zero, not finite or in the plane of the others; "
            "mend the cell, or turn pbc off for that axis"
        )
    completed = np.eye(3)
    if len(vectors):
        completed[periodic], completed[~periodic] = vectors, np.linalg.svd(vectors)[2][len(vectors) :]
    return completed


def _check_size(
    fractions: NDArray[Any], cell: NDArray[Any], periodic: NDArray[np.bool_], cutoff: float
) -> None:
    """Estimate the pairs from how the atoms fill bins about as wide as the cutoff."""
    heights = 1 / np.linalg.norm(np.linalg.inv(cell), axis=0)
    bins = np.where(periodic, np.maximum(np.floor(heights / cutoff), 1), heights / cutoff)
    places = np.floor(np.where(periodic, fractions % 1, fractions - fractions.min(axis=0)) * bins)
    # Irrational weights give each bin a key of its own, which sorts far quicker than rows do.
    filling = np.unique(places @ [1, math.pi, math.e**3], return_counts=True)[1].astype(float)
    bins_in_reach = 4 / 3 * math.pi * cutoff**3 * bins.prod() / abs(np.linalg.det(cell))
    estimate = filling @ filling / 2 * bins_in_reach
    if not periodic.any():
        estimate = min(estimate, len(fractions) ** 2 / 2)
    if estimate > MAX_PAIRS:
        raise InputError(
            f"the cutoff takes in about {estimate:.2g} pairs, and the limit is {MAX_PAIRS:,}; "
            "check that cutoff and positions have the same unit, or use fewer atoms"
        )
