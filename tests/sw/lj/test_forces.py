"""Whole configurations on the RTL, against published values and a direct sum in float64."""

import csv
import functools
import threading

import numpy as np
import pytest
from ase import Atoms
from hypothesis import given
from hypothesis import strategies as st

from kiwicha.hw.config import InputError
from kiwicha.hw.lj import PairConfig, PairCore
from kiwicha.sw.device import open_device
from kiwicha.sw.lj import LennardJones, PairForces, read_atoms
from tests.support import shared
from tests.sw.lj.systems import CASES, UNLIKE, U, dimer, direct_sum, jittered, random_mixture

FORMATS = ("binary32", "binary64", "fixed")


@functools.cache
def core(name, device="rtl"):
    return PairForces(PairConfig(format=name), device)


def assert_close(found, exact, name):
    energy, forces, virial, size, pairs = exact
    sums, rms = (1e-12, 1e-13) if name == "binary64" else (2e-5, 1e-5)
    assert found.pairs == pairs
    assert abs(found.energy - energy) <= sums * abs(energy)
    assert abs(found.virial - virial) <= sums * size
    assert np.linalg.norm(found.forces - forces) <= rms * np.linalg.norm(forces)


def assert_digits(value, published):
    """NIST gives five significant digits."""
    assert float(f"{value:.5g}") == float(published)


@pytest.mark.parametrize("row", range(6))
def test_nist_samples(row):
    published = list(csv.DictReader(shared("atoms/nist.csv").read_text().splitlines()))[row]
    atoms, cutoff = read_atoms(shared(f"atoms/{published['file']}")), float(published["cutoff"])
    exact = direct_sum(atoms, cutoff)
    for name in FORMATS:
        assert_close(core(name).compute(atoms, LennardJones(cutoff=cutoff)), exact, name)
    found = core("binary64").compute(atoms, LennardJones(cutoff=cutoff, tail=True))
    assert found.pairs == int(published["pairs"])
    assert_digits(found.energy - found.tail_energy, published["energy"])
    assert_digits(found.virial, published["virial"])
    assert_digits(found.tail_energy, published["tail_energy"])


@pytest.mark.parametrize(("file", "energy"), [("lj13.xyz", -44.326801), ("lj38.xyz", -173.928427)])
@pytest.mark.parametrize("name", FORMATS)
def test_cluster_minima(name, file, energy):
    atoms = read_atoms(shared(f"atoms/{file}"))
    found, (*_, virial, size, _) = (
        core(name).compute(atoms, LennardJones(cutoff=np.inf)),
        direct_sum(atoms, 99),
    )
    assert found.energy == pytest.approx(energy, abs=5e-7 if name == "binary64" else 2e-5 * -energy)
    assert abs(found.virial - virial) <= 2e-5 * size


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("name", FORMATS)
def test_cases(name, case):
    atoms, options, energy = CASES[case]
    found = core(name).compute(atoms, LennardJones(cutoff=3, **options))
    assert found.energy == pytest.approx(energy, rel=3e-10 if name == "binary64" else 2e-6, abs=0)
    assert found.forces.shape == (len(atoms), 3)


def test_the_shift_leaves_the_force():
    plain, shifted = (
        core("binary32").compute(dimer([0], [1.5]), LennardJones(cutoff=3, shift=s)) for s in (0, 1)
    )
    assert np.array_equal(plain.forces, shifted.forces)
    assert plain.forces[0, 0] == pytest.approx(1.158028831)


def test_a_huge_force_is_right_or_names_its_atoms():
    close, potential = dimer([0], [0.2]), LennardJones(cutoff=3)
    for name in ("binary32", "binary64"):
        assert core(name).compute(close, potential).forces[1, 0] == pytest.approx(5.8591875e10, rel=2e-6)
    with pytest.raises(InputError, match=r"atoms 0 and 1 are 0\.2 sigma apart.*fixed"):
        core("fixed").compute(close, potential)
    with pytest.raises(InputError, match=r"atoms 0 and 1 .*binary32"):
        core("binary32").compute(dimer([0], [1e-4]), potential)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(("length", "energy"), [(3.405, 0.0104), (3.405e-10, 1.65e-21), (1e9, 1e30)])
def test_any_units(name, length, energy):
    atoms = jittered(1)
    atoms.set_cell(atoms.cell * length, scale_atoms=True)
    found = core(name).compute(atoms, LennardJones(cutoff=3 * length, epsilon=energy, sigma=length))
    assert_close(found, direct_sum(atoms, 3 * length, energy, length), name)


@pytest.mark.parametrize("name", FORMATS)
def test_small_species_and_far_pairs_keep_their_accuracy(name):
    atoms = jittered(2, spacing=0.012)
    atoms.pbc = False
    atoms.extend(Atoms("Xe2", [(50, 0, 0), (0, 2000, 0)]))
    pairs = {("Ar", "Ar"): (1e-6, 0.01, 0.5), ("Xe", "Xe"): (1, 1, 3000), ("Ar", "Xe"): (0, 0, 1)}
    found = core(name).compute(atoms, LennardJones(cutoff=3, pairs=pairs))
    argon = atoms.numbers == 18
    like = [np.outer(argon, argon), np.outer(~argon, ~argon)]
    assert_close(
        found,
        direct_sum(atoms, *(np.select(like, each) for each in ((0.5, 3000), (1e-6, 1), (0.01, 1)))),
        name,
    )


@given(st.integers(0, 2**32), st.tuples(*[st.booleans()] * 3), st.floats(1.5, 5), st.integers(1, 3))
def test_any_cell_and_mixture(seed, pbc, cutoff, side):
    atoms, potential, kinds, (energy, forces, virial, _, pairs) = random_mixture(seed, pbc, cutoff, side)
    found = core("binary64", "reference").compute(atoms, potential, species=kinds)
    assert found.pairs == pairs
    assert (found.energy, found.virial) == pytest.approx((energy, virial), rel=1e-10)
    assert found.forces == pytest.approx(forces, rel=1e-9, abs=1e-9)


def test_an_exclusion_drops_only_the_nearest_image():
    found = core("binary64").compute(
        dimer([0], [1.5], cell=(4, 10, 10)), LennardJones(cutoff=3), exclude=[(1, 0)] * 2
    )
    assert (found.pairs, found.energy) == (1, pytest.approx(-0.3366534854 - U))
    assert core("binary64").compute(dimer([1], [1]), LennardJones(cutoff=3), exclude=[(0, 1)]).energy == 0


def test_the_host_prepares_a_batch_while_the_core_works(monkeypatch):
    atoms, potential, prepared = jittered(3, side=6), LennardJones(cutoff=3), threading.Semaphore(0)
    with open_device(PairCore, PairConfig(), memory_bytes=20 * 2048) as device:
        forces, waits = PairForces(device=device), []
        prepare, wait = forces._prepare, device.wait

        def counted(*arguments):
            prepared.release()
            return prepare(*arguments)

        def held(timeout):
            # The first job cannot end until the second batch has been begun.
            waits.append(bool(waits) or all(prepared.acquire(timeout=30) for _ in range(2)))
            wait(timeout)

        monkeypatch.setattr(forces, "_prepare", counted)
        monkeypatch.setattr(device, "wait", held)
        found = forces.compute(atoms, potential)
    assert waits == [True] * -(-found.pairs // 2048) and len(waits) > 2
    assert_close(found, direct_sum(atoms, 3), "binary32")


def test_a_refusal_between_batches_leaves_the_core_usable():
    atoms, potential = jittered(4, side=6), LennardJones(cutoff=3)
    clashing = atoms.copy()
    clashing.positions[1] = clashing.positions[0] + 1e-5
    with PairForces(memory_bytes=20 * 512) as forces:
        with pytest.raises(InputError, match="atoms 0 and 1"):
            forces.compute(clashing, potential)
        assert_close(forces.compute(atoms, potential), direct_sum(atoms, 3), "binary32")


@pytest.mark.parametrize(
    ("atoms", "options", "words"),
    [
        (dimer([1], [1]), {}, "atoms 0 and 1 are at the same place"),
        (dimer([0.1], [10.1]), {}, "atoms 0 and 1 are at the same place"),
        (dimer([1], [np.nan]), {}, "atom 1 is at"),
        (dimer([0], [2]), {"cutoff": 0}, "cutoff must be positive"),
        (dimer([0], [2]), {"cutoff": np.nan}, "cutoff must be positive"),
        (dimer([0], [2]), {"cutoff": np.inf}, "cutoff must be finite"),
        (dimer([0], [2]), {"cutoff": 1e5}, "limit is 50,000,000"),
        (Atoms("Ar20000", cell=[1e3] * 3, pbc=True), {}, "limit is 50,000,000"),
        (dimer([0], [2]), {"epsilon": np.nan}, "epsilon must be finite"),
        (dimer([0], [2]), {"pairs": {("Ar", "Ar"): (1, -1)}}, "sigma of the pair Ar Ar"),
        (dimer([0], [2]), {"pairs": {("Ar", "Kr"): (1, 1), ("Kr", "Ar"): (1, 2)}}, "Kr Ar is given twice"),
        (dimer([0], [2], "ArNe"), UNLIKE, "species Ne has no parameters"),
        (dimer([0], [2], cell=(10, 10, 0)), {}, "periodic vector that is zero"),
        (dimer([0], [2], pbc=False), {"tail": True}, "tail correction needs"),
    ],
)
def test_refusals(atoms, options, words):
    with pytest.raises(InputError, match=words):
        core("binary32").compute(atoms, LennardJones(**{"cutoff": 3, **options}))
