"""Configurations for the tests of both cores, and a direct sum in float64 to judge them by."""

import itertools

import numpy as np
from ase import Atoms

from kiwicha.sw.lj import LennardJones

U = -0.3203365943


def direct_sum(atoms, cutoff, epsilon=1.0, sigma=1.0):
    """Energy, forces, virial, sum of |r.f| and pairs, over every image of every pair, with no list."""
    x, cell = atoms.get_positions(wrap=True), atoms.cell.complete().array
    reach = np.where(atoms.pbc, np.ceil(np.max(cutoff) * np.linalg.norm(np.linalg.inv(cell), axis=0)), 0)
    energy, forces, virial, size, pairs = 0.0, np.zeros_like(x), 0.0, 0.0, 0
    for image in itertools.product(*(range(-int(n), int(n) + 1) for n in reach)):
        d = x[:, None] - x[None] + image @ cell
        r2 = np.einsum("ijk,ijk->ij", d, d)
        i, j = np.nonzero((r2 > 0) & (r2 < np.square(cutoff)))
        e, s = (np.broadcast_to(each, r2.shape)[i, j] for each in (epsilon, sigma))
        s6 = (s**2 / r2[i, j]) ** 3
        rf = 24 * e * s6 * (2 * s6 - 1)
        np.add.at(forces, i, (rf / r2[i, j])[:, None] * d[i, j])
        energy, virial = energy + np.sum(2 * e * s6 * (s6 - 1)), virial + rf.sum() / 2
        size, pairs = size + np.abs(rf).sum() / 2, pairs + len(i) / 2
    return energy, forces, virial, size, pairs


def dimer(a, b, symbols="Ar2", cell=(10, 10, 10), pbc=True):
    return Atoms(symbols, [np.pad(each, (0, 3 - len(each))) for each in (a, b)], cell=cell, pbc=pbc)


UNLIKE = {"pairs": {("Ar", "Ar"): (1, 1), ("Kr", "Kr"): (1, 2)}}
CASES = {
    "cutoff above half the box": (dimer([0], [1.5], cell=(4, 10, 10)), {}, -0.3366534854),
    "atoms outside the box": (dimer([10.2], [1.7]), {}, U),
    "atoms very far outside": (dimer([1e11 + 0.25], [1.75]), {}, U),
    "an open axis": (dimer([0, 0, -0.5], [0, 0, 1], pbc=(1, 1, 0)), {}, U),
    "an open axis is not wrapped": (dimer([0, 0, 0.5], [0, 0, 9], pbc=(1, 1, 0)), {}, 0),
    "an open axis with no vector": (dimer([0.5], [9], cell=(10, 0, 0), pbc=(1, 0, 0)), {}, U),
    "no cell": (dimer([0], [1.5], cell=None, pbc=False), {}, U),
    "a tilted cell": (dimer([1, 0.5, 5], [6, 9, 5], cell=[[10, 0, 0], [5, 10, 0], [0, 0, 10]]), {}, U),
    "geometric mixing": (dimer([0], [2], "ArKr"), UNLIKE, -0.4375),
    "arithmetic mixing": (dimer([0], [2], "ArKr"), {**UNLIKE, "mix": "arithmetic"}, -0.5852086544),
    "an explicit pair": (
        dimer([0], [3], "ArKr"),
        {"pairs": {**UNLIKE["pairs"], ("Kr", "Ar"): (2, 2, 4)}},
        2 * U,
    ),
    "shifted": (dimer([0], [1.5]), {"shift": True}, -0.3148571525),
    "exactly at the cutoff": (dimer([0], [3]), {}, 0),
    "overlap with no interaction": (dimer([1], [1]), {"epsilon": 0}, 0),
    "one atom": (Atoms("Ar"), {}, 0),
    "no atoms": (Atoms(), {}, 0),
}


def jittered(seed, side=4, spacing=1.2):
    places = np.indices((side,) * 3).reshape(3, -1).T + np.random.default_rng(seed).uniform(
        -0.1, 0.1, (side**3, 3)
    )
    return Atoms(f"Ar{side**3}", places * spacing, cell=[side * spacing] * 3, pbc=True)


def random_mixture(seed, pbc, cutoff, side):
    """Three species, scattered over the images of a tilted cell: atoms, potential, species and direct sum."""
    rng, atoms = np.random.default_rng(seed), jittered(seed, side, spacing=1.6)
    atoms.set_cell(atoms.cell.array @ (np.eye(3) + rng.uniform(-0.25, 0.25, (3, 3))), scale_atoms=True)
    atoms.set_cell(np.array([[1, 0, 0], [rng.integers(-2, 3), 1, 0], [0, 0, -1]]) @ atoms.cell.array)
    atoms.pbc, kinds = pbc, rng.integers(3, size=len(atoms))
    atoms.positions += rng.integers(-3, 4, (len(atoms), 3)) * pbc @ atoms.cell.array
    like = rng.uniform([0.2, 0.7, cutoff / 2], [2, 1.2, cutoff], (3, 3))
    potential = LennardJones(cutoff=cutoff, pairs={(str(kind),) * 2: each for kind, each in enumerate(like)})
    epsilon, sigma, cutoffs = (np.sqrt(np.outer(each, each)) for each in like[kinds].T)
    return atoms, potential, kinds, direct_sum(atoms, cutoffs, epsilon, sigma)


def moving(atoms, speed=1.0, masses=(1,)):
    """A copy with these masses in turn, and random velocities."""
    atoms = atoms.copy()
    atoms.set_masses(np.resize(masses, len(atoms)))
    atoms.set_velocities(np.random.default_rng(len(atoms)).normal(0, speed, (len(atoms), 3)))
    return atoms


def assert_same_state(found, expected):
    assert np.array_equal(found.positions, expected.positions)
    assert np.array_equal(found.get_momenta(), expected.get_momenta())


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)
