"""What a file says holds in Python as it does on the command line."""

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.constraints import FixBondLengths, FixCartesian

from kiwicha.hw.config import InputError
from kiwicha.sw.lj import LennardJones, LennardJonesCalculator, MdSimulation, read_atoms, run_md, run_nve
from tests.cli.atom_files import ATOMS, BOX, DIMER, WATER, Commands, U, data, gro, xyz

ON = {"device": "reference"}
WAYS = {
    "calculator": lambda atoms, **given: LennardJonesCalculator(**given, **ON).get_potential_energy(atoms),
    "simulation": lambda atoms, **given: (
        MdSimulation(atoms, LennardJones(**given), dt=1e-3, **ON).run(0).potential
    ),
    "run_md": lambda atoms, **given: (
        run_md(atoms, LennardJones(**given), steps=1, **ON).potential[0] * len(atoms)
    ),
    "run_nve": lambda atoms, **given: (
        run_nve(atoms, LennardJonesCalculator(**given, **ON), steps=1).potential[0] * len(atoms)
    ),
}
COEFFICIENTS = data("Pair Coeffs # lj/cut\n\n1 4 1\n2 1 1\n", ATOMS)


@pytest.fixture
def read(tmp_path):
    return lambda name, content, **options: read_atoms(Commands(tmp_path).file(name, content), **options)


@pytest.mark.parametrize("way", WAYS)
def test_the_files_potential_counts(read, way):
    assert WAYS[way](read("a.data", COEFFICIENTS), cutoff=3) == pytest.approx(2 * U, rel=1e-4)
    found = WAYS[way](read("a.data", COEFFICIENTS), cutoff=3, pairs={(2, 1): (5, 1)})
    # The tables of `lj-md` hold one pair's energy less closely.
    assert found == pytest.approx(5 * U, rel=1e-4 if way in ("simulation", "run_md") else 1e-5)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("name", "content", "given", "words"),
    [
        ("a.xyz", xyz("Ar 0 0 0 1", "Ar 1.5 0 0 -1", columns="initial_charges:R:1"), {}, "coulomb"),
        ("a.data", COEFFICIENTS.replace("lj/cut", "lj/gromacs"), {}, "lj/gromacs"),
        ("a.data", data(ATOMS, box=BOX.replace("0 10 z", "-0.5 0.5 z")), {}, "--open z"),
        ("a.gro", gro(0, 0.5), {"sigma": 0.34}, "--units"),
        ("a.xyz", DIMER, {"pairs": {("Ar", "Ar"): (1, 1), ("Kr", "Kr"): (1, 1), ("Ar", "Kt"): (2, 1)}}, "Kt"),
    ],
    ids=range(5),
)
def test_the_same_is_refused(read, way, name, content, given, words):
    with pytest.raises(InputError, match=words):
        WAYS[way](read(name, content), cutoff=3, **given)


@pytest.mark.parametrize("way", list(WAYS)[1:])
def test_molecules_move_only_as_free_atoms(read, way):
    with pytest.raises(InputError, match="bonds=0"):
        WAYS[way](read("a.data", WATER), cutoff=3)
    assert WAYS[way](read("a.data", WATER), cutoff=3, bonds=0) < -0.1


def test_bonds_count_if_ase_read_them_and_not_once_they_are_stale(read, tmp_path):
    ours, theirs = read("a.data", WATER), ase.io.read(tmp_path / "a.data", format="lammps-data")
    for atoms in ours, theirs:
        assert WAYS["calculator"](atoms, cutoff=3) == 0
        with pytest.raises(InputError, match="reordered"):
            WAYS["calculator"](atoms.repeat((2, 1, 1)), cutoff=3)


def test_a_calculator_follows_its_atoms(read):
    calculator = LennardJonesCalculator(cutoff=3, **ON)
    assert calculator.get_potential_energy(read("a.data", COEFFICIENTS)) == pytest.approx(2 * U)
    atoms = read("a.data", data(ATOMS))
    assert calculator.get_potential_energy(atoms) == pytest.approx(U)
    atoms.set_initial_charges([1, -1])
    with pytest.raises(InputError, match="charges, and their file names no units"):
        calculator.get_potential_energy(atoms)


@pytest.mark.parametrize("suffix", ["xyz", "traj"])
@pytest.mark.parametrize("reader", [read_atoms, ase.io.read])
def test_a_trajectory_carries_species_that_the_caller_named(read, tmp_path, suffix, reader):
    names, path = ['"Å\\', "b"], tmp_path / f"run.{suffix}"
    potential = LennardJones(cutoff=3, pairs={(names[0],) * 2: (4, 1), (names[1],) * 2: (1, 1)})
    log = run_md(read("a.xyz", DIMER), potential, steps=2, species=names, trajectory=path, **ON)
    assert WAYS["run_nve"](reader(path), cutoff=3) == pytest.approx(2 * log.potential[-1], rel=3e-5)


def test_a_trajectory_keeps_its_constraints_or_is_refused(read, tmp_path):
    atoms, calculator = read("a.xyz", DIMER), LennardJonesCalculator(cutoff=3, **ON)
    atoms.set_constraint(FixCartesian([0], (1, 0, 0)))
    run_nve(atoms, calculator, steps=1, trajectory=tmp_path / "run.xyz")
    resumed = read_atoms(tmp_path / "run.xyz")
    run_nve(resumed, calculator, steps=3)
    assert resumed.positions[0, 0] == 0.5 and resumed.positions[1, 0] > 9
    atoms.set_constraint(FixBondLengths([(0, 1)]))
    with pytest.raises(InputError, match=r"\.traj"):
        run_nve(atoms, calculator, steps=1, trajectory=tmp_path / "run.xyz")


def plane(side):
    places = np.indices((side, side, 1)).reshape(3, -1).T * 1.2
    return Atoms(f"X{side**2}", places, cell=[side * 1.2, side * 1.2, 0], pbc=(1, 1, 0))


def test_the_thermostat_holds_a_plane_at_two_degrees_of_freedom():
    atoms = plane(8)
    log = run_md(atoms, LennardJones(cutoff=2.5), steps=400, kt=1, thermostat=1, damping=0.05, **ON)
    assert not atoms.positions[:, 2].any() and log.kinetic[5:].mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("still", range(3))
def test_the_verilog_leaves_a_still_axis_alone(still):
    atoms = plane(3)
    turn = np.roll(np.arange(3), still + 1)
    atoms.positions, atoms.cell, atoms.pbc = (
        atoms.positions[:, turn],
        atoms.cell.lengths()[turn],
        atoms.pbc[turn],
    )
    momenta = []
    for device in ("rtl", "reference"):
        with MdSimulation(atoms, LennardJones(cutoff=2.5), dt=0.005, kt=1, damping=0.1, device=device) as md:
            md.run(3)
            momenta.append(md.atoms().get_momenta())
    assert np.array_equal(*momenta) and momenta[0].any(axis=0).tolist() == atoms.pbc.tolist()


def test_two_free_atoms_are_no_plane():
    atoms = Atoms("X2", [(0, 0, 0), (1.1, 0.3, 0)])
    run_md(atoms, LennardJones(cutoff=2.5), steps=2, kt=1, **ON)
    assert atoms.get_momenta().all()
