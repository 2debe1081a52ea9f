"""Whole configurations on `lj-engine`: the RTL against its reference, and that against outside truth."""

import csv
import functools

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from kiwicha.hw.config import InputError
from kiwicha.hw.lj import EngineConfig
from kiwicha.sw.lj import AtomsError, EngineForces, LennardJones, read_atoms
from tests.hw.lj.engines import DOUBLE, SINGLE, TINY
from tests.support import shared
from tests.sw.lj.systems import CASES, U, dimer, direct_sum, jittered, random_mixture

SMALL = EngineConfig()
CUTOFF_3 = LennardJones(cutoff=3)
mixtures = given(st.integers(0, 2**32), st.tuples(*[st.booleans()] * 3), st.floats(1.5, 5), st.integers(1, 5))


@functools.cache
def engine(config, device="rtl"):
    return EngineForces(config, device)


def assert_same(found, expected):
    assert (found.energy, found.pairs) == (expected.energy, expected.pairs)
    assert np.array_equal(found.forces, expected.forces)
    assert np.array_equal(found.virial_tensor, expected.virial_tensor)


def computed(config, atoms, potential, **options):
    """The RTL's results, which must be the reference's."""
    found = engine(config).compute(atoms, potential, **options)
    assert_same(found, engine(config, "reference").compute(atoms, potential, **options))
    return found


def assert_close(found, exact, tolerance=2e-5):
    energy, forces, virial, size, pairs = exact
    assert found.pairs == pairs
    assert abs(found.energy - energy) <= tolerance * (abs(energy) + 0.1)
    assert abs(found.virial - virial) <= tolerance * (size + 0.1)
    assert np.linalg.norm(found.forces - forces) <= tolerance * (np.linalg.norm(forces) + 0.1)


@pytest.mark.parametrize("row", range(6))
def test_nist_samples_wherever_they_sit(row):
    published = list(csv.DictReader(shared("atoms/nist.csv").read_text().splitlines()))[row]
    atoms, cutoff = read_atoms(shared(f"atoms/{published['file']}")), float(published["cutoff"])
    exact = direct_sum(atoms, cutoff)
    assert (exact[0], exact[4]) == (
        pytest.approx(float(published["energy"]), rel=5e-5),
        int(published["pairs"]),
    )
    for move in (0, 1e4 / 3, -1e7):
        atoms.positions += move
        assert_close(computed(SMALL, atoms, LennardJones(cutoff=cutoff)), exact, 2e-6)


@pytest.mark.parametrize(("file", "energy"), [("lj13.xyz", -44.326801), ("lj38.xyz", -173.928427)])
def test_cluster_minima(file, energy):
    atoms = read_atoms(shared(f"atoms/{file}"))
    *_, virial, size, _ = direct_sum(atoms, 99)
    atoms.positions += 1e6
    found = computed(SMALL, atoms, LennardJones(cutoff=np.inf))
    assert found.energy == pytest.approx(energy, rel=2e-7)
    assert abs(found.virial - virial) <= 2e-5 * size


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("config", [SMALL, SINGLE, DOUBLE], ids=lambda config: config.format)
def test_cases(config, case):
    atoms, options, energy = CASES[case]
    found = computed(config, atoms, LennardJones(cutoff=3, **options))
    assert found.energy == pytest.approx(energy, rel=3e-10 if config is DOUBLE else 2e-6, abs=0)
    assert found.forces.shape == (len(atoms), 3)


@mixtures
@settings(max_examples=25, phases=[Phase.generate])
def test_any_cell_and_mixture(seed, pbc, cutoff, side):
    atoms, potential, kinds, exact = random_mixture(seed, pbc, cutoff, min(side, 4))
    for config in (TINY, SINGLE, DOUBLE):
        assert_close(
            computed(config, atoms, potential, species=kinds), exact, 1e-9 if config is DOUBLE else 2e-5
        )


@mixtures
@settings(max_examples=15)
def test_order_and_pipelines_change_no_bit(seed, pbc, cutoff, side):
    atoms, potential, kinds, _ = random_mixture(seed, pbc, cutoff / 1.5, side)
    order = np.random.default_rng(seed).permutation(len(atoms))
    first = engine(TINY).compute(atoms, potential, species=kinds)
    second = engine(SMALL).compute(atoms[order], potential, species=kinds[order])
    second.forces[order] = second.forces.copy()
    assert_same(first, second)


@pytest.mark.parametrize("config", [SMALL, SINGLE], ids=lambda config: config.format)
def test_forces_on_a_cluster_sum_to_exactly_zero(config):
    atoms = jittered(5, side=6)
    atoms.pbc = False
    forces = computed(config, atoms, LennardJones(cutoff=3.3, epsilon=0.37, sigma=1.07)).forces
    assert np.abs(forces).min() > 0
    assert not forces.sum(axis=0).any()
    assert not forces[::-1].cumsum(axis=0)[-1].any()


def test_eight_species_with_their_own_pairs():
    rng, atoms = np.random.default_rng(0), jittered(6, side=5)
    kinds = rng.integers(8, size=len(atoms))
    table = rng.uniform([0.1, 0.6, 1.5], [3, 1.2, 3], (8, 8, 3))
    table[2, 5, 0] = 0
    table = np.where(np.tri(8, dtype=bool)[..., None], table.transpose(1, 0, 2), table)
    pairs = {(str(a), str(b)): table[a, b] for a in range(8) for b in range(a, 8)}
    epsilon, sigma, cutoff = table[kinds][:, kinds].transpose(2, 0, 1)
    exact = direct_sum(atoms, cutoff, epsilon, sigma)
    assert_close(computed(SMALL, atoms, LennardJones(cutoff=3, pairs=pairs), species=kinds), exact, 2e-6)

    inside = atoms.get_all_distances(mic=True) + 9 * np.eye(len(atoms)) < cutoff
    shift = np.sum(inside * 2 * epsilon * ((sigma / cutoff) ** 12 - (sigma / cutoff) ** 6))
    shifted = computed(SMALL, atoms, LennardJones(cutoff=3, pairs=pairs, shift=True), species=kinds)
    assert shifted.energy == pytest.approx(exact[0] - shift, rel=1e-6)


def test_species_with_equal_parameters_need_no_room():
    atoms = jittered(7)
    expected = computed(SMALL, atoms, CUTOFF_3)
    assert_same(computed(SMALL, atoms, CUTOFF_3, species=range(len(atoms))), expected)
    distinct = LennardJones(cutoff=3, pairs={(str(kind),) * 2: (1 + kind, 1) for kind in range(9)})
    with pytest.raises(InputError, match="9 species, and this engine holds 8"):
        engine(SMALL).compute(atoms, distinct, species=np.arange(len(atoms)) % 9)


@pytest.mark.parametrize(("length", "energy"), [(3.405, 0.0104), (3.405e-10, 1.65e-21), (1e9, 1e30)])
def test_any_units(length, energy):
    atoms = jittered(1)
    expected = direct_sum(atoms, 3)
    atoms.set_cell(atoms.cell * length, scale_atoms=True)
    found = computed(SMALL, atoms, LennardJones(cutoff=3 * length, epsilon=energy, sigma=length))
    assert found.energy / energy == pytest.approx(expected[0], rel=1e-6)
    assert found.forces * length / energy == pytest.approx(expected[1], abs=1e-4)


@pytest.mark.parametrize("count", [TINY.window // 2, TINY.window, TINY.capacity + 1, 343])
def test_more_atoms_within_the_cutoff_than_the_chip_holds(count):
    atoms = jittered(8, side=7)[:count]
    atoms.pbc = False
    assert_close(computed(TINY, atoms, LennardJones(cutoff=15)), direct_sum(atoms, 15), 5e-6)


@pytest.mark.parametrize(
    ("atoms", "cutoff"),
    [
        (bulk("Ar", a=1.55), 12),
        (jittered(9, spacing=0.65), 2.5),
        (jittered(10, side=5, spacing=1.1).repeat((1, 1, 6)), 1.3),
        (Atoms("Ar400", [(1.1 * at, 0.3 * np.sin(at), 0) for at in range(400)]), 1.5),
        (Atoms("Ar4", [(0, 0, 0), (0, 1.1, 0), (3e7, 2e7, 1e7), (3e7, 2e7, 1e7 + 1.25)]), 2.5),
        (Atoms("Ar2", [(0, 0, 0), (1.1, 0, 0)], cell=[[3, 0, 0], [-21, 3, 0], [9, 15, 3]], pbc=True), 1.5),
        (Atoms("Ar3", [(0, 0, 0), (1.1, 0, 0), (15, 15, 15)]), np.inf),
    ],
    ids=["one atom", "compressed", "long", "chain", "far apart", "very tilted", "long cutoff"],
)
def test_any_density_and_shape(atoms, cutoff):
    assert_close(computed(TINY, atoms, LennardJones(cutoff=cutoff)), direct_sum(atoms, min(cutoff, 1e9)))


@pytest.mark.parametrize("memory_bytes", [8192, 1 << 17])
def test_a_small_memory_takes_more_jobs_and_changes_no_bit(memory_bytes):
    atoms, shares = jittered(11, side=11), []
    with EngineForces(memory_bytes=memory_bytes) as core:
        found = core.compute(atoms, CUTOFF_3, progress=lambda _, done, total: shares.append(done / total))
    assert_same(found, engine(SMALL, "reference").compute(atoms, CUTOFF_3))
    assert len(shares) > 1 and shares == sorted(shares) and shares[-1] == 1


@pytest.mark.parametrize("rattle", [0, 0.1])
def test_the_melt_keeps_the_pipelines_full(rattle):
    atoms = bulk("Ar", a=(4 / 0.8442) ** (1 / 3), cubic=True).repeat(10)
    atoms.rattle(rattle, seed=1)
    with EngineForces(SMALL, memory="ideal") as core:
        found = core.compute(atoms, LennardJones(cutoff=2.5))
    assert_same(found, engine(SMALL, "reference").compute(atoms, LennardJones(cutoff=2.5)))
    assert found.pairs >= 0.8 * SMALL.pipelines * found.cycles


def test_excluded_pairs_cancel_to_the_bit_however_close():
    assert computed(SMALL, dimer([0], [0.6]), CUTOFF_3, exclude=[(0, 1)]).forces.tolist() == [[0] * 3] * 2
    found = computed(SMALL, dimer([0], [1.5], cell=(4, 10, 10)), CUTOFF_3, exclude=[(1, 0)] * 2)
    assert (found.pairs, found.energy) == (1, pytest.approx(-0.3366534854 - U, abs=1e-7))

    atoms = jittered(12, spacing=1.5)
    twins = atoms + atoms
    twins.positions[64:] += np.linspace(0, 0.35, 64)[:, None]
    bonds = [(atom, atom + 64) for atom in range(64)]
    epsilon = 1 - np.eye(128, k=64) - np.eye(128, k=-64)
    *exact, pairs = direct_sum(twins, 2.9, epsilon)
    assert_close(computed(SMALL, twins, LennardJones(cutoff=2.9), exclude=bonds), (*exact, pairs - 63))
    with pytest.raises(AtomsError, match="atoms 7 and 71 are"):
        engine(SMALL).compute(twins, CUTOFF_3, exclude=bonds[:7] + bonds[8:])


@pytest.mark.parametrize("device", ["rtl", "reference"])
@pytest.mark.parametrize(
    ("atoms", "options", "words"),
    [
        (dimer([0], [0.2]), {}, r"atoms 0 and 1 are 0\.2 sigma apart"),
        (dimer([0], [0.499]), {}, r"atoms 0 and 1 are 0\.499 sigma apart"),
        (dimer([0], [0.002]), {}, "atoms 0 and 1 are"),
        (dimer([0.1], [10.1]), {}, "atoms 0 and 1 are at the same place"),
        (Atoms("Ar", cell=(0.4, 9, 9), pbc=True), {}, "atom 0 and its own image"),
        (dimer([1], [np.nan]), {}, "atom 1 is at"),
        (dimer([0], [2]), {"cutoff": np.inf}, "cutoff must be finite"),
        (dimer([0], [2]), {"cutoff": 129}, "limit in the fixed format is 128"),
        (dimer([0], [1e12], pbc=False), {}, "span 3.33e\\+11 cutoffs"),
        (dimer([0], [2], cell=(10, 10, 0)), {}, "periodic vector that is zero"),
        (dimer([0], [2], cell=(10, 10, 1e-3)), {}, "256 times thinner|own image"),
        (dimer([0], [2]), {"cutoff": 0.7, "shift": True}, "0.75 sigma or more"),
    ],
)
def test_refusals_leave_the_core_usable(device, atoms, options, words):
    with pytest.raises(InputError, match=words):
        engine(SMALL, device).compute(atoms, LennardJones(**{"cutoff": 3, **options}))
    found = engine(SMALL, device).compute(dimer([0], [0.501]), CUTOFF_3)
    assert found.forces[1, 0] == pytest.approx(48 / 0.501**13 - 24 / 0.501**7, rel=2e-6)


@pytest.mark.parametrize("device", ["rtl", "reference"])
@pytest.mark.parametrize("count", [8, 100])
def test_a_sum_that_overflows_names_its_atom(device, count):
    """Atoms that do not feel one another push the last with nearly the largest force each."""
    atoms = Atoms(f"He{count}Ar", [(0, 0, 0)] * count + [(0.505, 0, 0)])
    pairs = {("He", "He"): (0, 1), ("Ar", "Ar"): (1, 1), ("He", "Ar"): (1, 1)}
    with pytest.raises(AtomsError, match=f"force on atom {count} overflows") as raised:
        engine(SMALL, device).compute(atoms, LennardJones(cutoff=3, pairs=pairs))
    assert raised.value.atoms == (count,)
