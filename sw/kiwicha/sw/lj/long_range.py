"""The host's share of the charges: Ewald's waves, and the terms of self, net charge and excluded pairs."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from ase import Atoms
from numpy.typing import NDArray

from kiwicha.hw.config import InputError

from .coulomb import Coulomb, Ewald
from .curves import Floats
from .neighbours import nearest_vectors

MAX_WAVES = 30_000_000
"""They take about 150 bytes each. 100,000 atoms of water with a cutoff of 10 angstrom need half a million."""


class Term(NamedTuple):
    energy: float
    forces: Floats | float
    virial_tensor: Floats | float


class LongRange:
    """Keeps its plans while the cell changes little."""

    def __init__(self, coulomb: Coulomb, charges: Floats, excluded: NDArray[np.int64]) -> None:
        self._coulomb, self._charges = coulomb, charges
        self._excluded = excluded[charges[excluded].all(axis=1)]
        self._products = charges[self._excluded].prod(axis=1)
        self._self = Term(coulomb.self_energy(charges), 0.0, 0.0)
        self._waves = _Waves(coulomb) if isinstance(coulomb, Ewald) else None

    def terms(self, atoms: Atoms) -> dict[str, Term]:
        terms = {"self": self._self}
        if len(self._excluded):
            terms["excluded"] = pair_term(atoms, self._excluded, self._excluded_at)
        if isinstance(self._coulomb, Ewald) and self._waves:
            terms["reciprocal"] = self._waves.term(atoms, self._charges)
            # A net charge sits in a uniform background that cancels it.
            energy = -math.pi / 2 * (self._charges.sum() / self._coulomb.alpha) ** 2 / atoms.get_volume()
            energy *= self._coulomb.constant
            terms["background"] = Term(float(energy) or 0.0, 0.0, energy * np.eye(3))
        return terms

    def _excluded_at(self, r: Floats) -> tuple[Floats, Floats]:
        """The core leaves these pairs out, and they lack only ``1 / r``."""
        coulomb = self._coulomb
        products = self._products * (coulomb.is_ewald or r < coulomb.cutoff)
        return products * coulomb.smooth_energy(r), products * coulomb.smooth_force(r)


def pair_term(atoms: Atoms, pairs: NDArray[np.int64], at: Callable[[Floats], tuple[Floats, Floats]]) -> Term:
    """Of each pair's nearest image. `at` gives the energies and forces for their distances."""
    first, second = pairs.T
    vectors = nearest_vectors(atoms, first, second)
    r = np.sqrt(np.einsum("ij,ij->i", vectors, vectors)) + 1e-100
    energies, sizes = at(r)
    on_second, count = vectors.T * (sizes / r), len(atoms)
    forces = [np.bincount(second, each, count) - np.bincount(first, each, count) for each in on_second]
    return Term(float(energies.sum()), np.array(forces, float).T, on_second @ vectors)


class _Waves:
    """The reciprocal sum, by FINUFFT's fast Fourier transforms between atoms and waves.

    That is the method of particle-mesh Ewald, with a window that needs fewer points than its splines.
    """

    def __init__(self, ewald: Ewald) -> None:
        self._ewald, self._cell, self._shape = ewald, np.zeros((3, 3)), ()

    def term(self, atoms: Atoms, charges: Floats) -> Term:
        if not np.array_equal(atoms.cell.array, self._cell):
            self._prepare(atoms.cell.array)
        phases = np.ascontiguousarray((atoms.positions @ self._inverse % 1).T * (2 * math.pi))
        for plan in self._to_waves, self._to_atoms:
            plan.setpts(*phases)
        structure = self._to_waves.execute(charges.astype(complex)).ravel()[self._kept]
        energies = self._weights * (structure.real**2 + structure.imag**2)
        virial = energies.sum() * np.eye(3) - (self._k * (energies * self._softening)) @ self._k.T

        # The field is real, so one transform carries two of its components.
        potential = -2j * self._weights * structure
        self._field[0, self._kept] = potential * (self._k[0] + 1j * self._k[1])
        self._field[1, self._kept] = potential * self._k[2]
        xy, z = self._to_atoms.execute(self._field.reshape(2, *self._shape))
        return Term(
            float(energies.sum()), charges[:, None] * np.column_stack([xy.real, xy.imag, z.real]), virial
        )

    def _prepare(self, cell: Floats) -> None:
        import finufft

        ewald = self._ewald
        reach = np.floor(ewald.k_cutoff * np.linalg.norm(cell, axis=1) / (2 * math.pi))
        if not (count := np.prod(2 * reach + 1)) <= MAX_WAVES:
            raise InputError(
                f"Ewald's sum needs {count:.2g} waves in this cell, and the limit is {MAX_WAVES:,}; "
                "lengthen the cutoff, check that it has the cell's unit, or use --coulomb dsf"
            )
        if (shape := tuple(2 * int(each) + 1 for each in reach)) != self._shape:
            options = {"eps": ewald.accuracy, "nthreads": 1}
            self._to_waves = finufft.Plan(1, shape, isign=-1, **options)
            self._to_atoms = finufft.Plan(2, shape, n_trans=2, isign=1, **options)
        self._shape, self._cell, self._inverse = shape, cell.copy(), np.linalg.inv(cell)
        k = 2 * math.pi * self._inverse @ (np.indices(shape).reshape(3, -1) - reach[:, None])
        squares = np.einsum("ij,ij->j", k, k)
        self._kept = np.flatnonzero((squares > 0) & (squares < ewald.k_cutoff**2))
        self._k, squares = k[:, self._kept], squares[self._kept]
        spread = 1 / (4 * ewald.alpha**2)
        self._weights = (
            2 * math.pi * ewald.constant / abs(np.linalg.det(cell)) * np.exp(-spread * squares) / squares
        )
        self._softening = 2 / squares + 2 * spread
        self._field = np.zeros((2, math.prod(shape)), complex)
