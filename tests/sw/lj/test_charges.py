"""Charges, against NIST's water, Madelung's constant and the formulas."""

import csv
import math

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk
from ase.calculators.fd import calculate_numerical_stress
from scipy import constants

from kiwicha.hw.config import InputError
from kiwicha.sw.lj import LennardJonesCalculator, Potential, open_forces, run_nve
from tests.support import shared
from tests.sw.lj.systems import dimer, jittered, moving, relative_error

KELVIN_IN = {"K": 1, "kJ/mol": constants.R / 1000, "kcal/mol": constants.R / 4184}
COULOMB_IN_KELVIN = constants.e**2 / (4 * math.pi * constants.epsilon_0) / 1e-10 / constants.k


def water(name, unit, device="reference", **fields):
    atoms = ase.io.read(shared(f"atoms/spce/{name}"))
    own = [(at + a, at + b) for at in range(0, len(atoms), 3) for a, b in ((0, 1), (0, 2), (1, 2))]
    pairs = {("O", "O"): (78.19743111 * KELVIN_IN[unit], 3.16555789), ("H", "H"): (0, 0)}
    potential = Potential(pairs=pairs, coulomb_constant=COULOMB_IN_KELVIN * KELVIN_IN[unit], **fields)
    with open_forces(device=device) as core:
        return core.compute(atoms, potential, exclude=own)


@pytest.mark.parametrize(
    ("name", "cutoff", "k_squared"),
    [
        *((f"spce{at}.xyz", cutoff, 26.5 * (math.pi / 10) ** 2) for at in (1, 2, 3) for cutoff in (9, 10)),
        ("spce-triclinic1.xyz", 10, 2.3037),
    ],
)
def test_each_term_that_nist_publishes(name, cutoff, k_squared):
    with shared("atoms/spce/spce.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if (row["file"], row["cutoff"]) == (name, str(cutoff))]
    waves = {"coulomb_alpha": float(rows[0]["alpha"]), "ewald_k_cutoff": math.sqrt(k_squared)}
    found = water(name, rows[0]["unit"], cutoff=cutoff, tail=True, **waves)
    terms = found.coulomb_terms
    ours = {
        "real": terms["real"],
        "fourier": terms["reciprocal"],
        "self": terms["self"],
        "intra": terms["excluded"],
    }
    ours |= {"disp": found.energy - found.coulomb_energy - found.tail_energy, "lrc": found.tail_energy}
    published = {row["term"]: float(row["published"]) for row in rows if row["published"]}
    assert len(published) > 1
    assert {term: ours.get(term, found.energy) for term in published} == pytest.approx(published, rel=2e-5)


@pytest.mark.parametrize("device", ["reference", pytest.param("rtl", marks=pytest.mark.long)])
def test_nists_water_has_the_forces_of_lammps(device):
    expected = np.loadtxt(shared("atoms/spce/spce1-forces.csv"), delimiter=",", skiprows=1)
    assert relative_error(water("spce1.xyz", "kcal/mol", device, cutoff=10).forces, expected) < 5e-5


def charges_alone(atoms, **fields):
    return open_forces(device="reference").compute(atoms, Potential(epsilon=0, coulomb_constant=1, **fields))


@pytest.mark.parametrize(("repeat", "cubic", "cutoff"), [(1, False, 1.3), (1, True, 4.1), (3, False, 2.5)])
def test_madelungs_constant_of_rock_salt(repeat, cubic, cutoff):
    atoms = bulk("NaCl", "rocksalt", a=2, cubic=cubic).repeat(repeat)
    atoms.set_initial_charges(np.where(atoms.numbers == 11, 1, -1))
    found = charges_alone(atoms, cutoff=cutoff)
    assert -2 * found.energy / len(atoms) == pytest.approx(1.747564595, abs=2e-5)
    assert found.virial_tensor == pytest.approx(np.eye(3) * found.energy / 3, abs=1e-4 * len(atoms))


@pytest.mark.parametrize("cutoff", [0.7, 1.6])
def test_one_charge_in_its_background_is_wigners_cubic_lattice(cutoff):
    found = charges_alone(Atoms("H", cell=[1, 1, 1], pbc=True, charges=[1]), cutoff=cutoff)
    assert (found.energy, found.virial) == pytest.approx((-2.837297479 / 2,) * 2, rel=5e-5)


def salt(net=0.0):
    atoms = jittered(2, side=4, spacing=1.15)
    atoms.set_initial_charges((-1.0) ** np.indices((4, 4, 4)).sum(axis=0).ravel() + net)
    atoms.set_cell(atoms.cell.array @ [[1, 0, 0], [0.1, 1, 0], [0.05, -0.1, 1]], scale_atoms=True)
    return atoms


@pytest.mark.parametrize("coulomb", ["ewald", "dsf", "reaction-field"])
def test_forces_and_stress_are_the_slopes_of_the_energy(coulomb):
    atoms, fields = salt(net=0.1), {"cutoff": 2.5, "switch": 2, "coulomb": coulomb, "coulomb_constant": 5}
    atoms.calc = LennardJonesCalculator(**fields, exclude=[(0, 1), (0, 3), (5, 9)], device="reference")
    assert relative_error(atoms.get_stress(), calculate_numerical_stress(atoms, eps=1e-3)) < 2e-3
    forces, ends = atoms.get_forces(), []
    for step in 1e-3, -2e-3:
        atoms.positions += step * forces / np.abs(forces).max()
        ends.append(atoms.get_potential_energy())
    assert (ends[1] - ends[0]) / 2e-3 == pytest.approx(np.sum(forces**2) / np.abs(forces).max(), rel=1e-3)


@pytest.mark.parametrize(
    ("fields", "energy"),
    [
        ({"cutoff": 3}, -(1 / 1.5 + 1.5**2 / 54 - 0.5) - 0.5),
        ({"cutoff": 3, "dielectric": 1}, -1 / 1.5),
        ({"cutoff": 1, "coulomb_cutoff": 3, "dielectric": 1}, -1 / 1.5),
        ({"cutoff": math.inf}, -1 / 1.5),
        ({"cutoff": math.inf, "coulomb": "dsf"}, -1 / 1.5),
    ],
)
def test_two_ions_in_no_cell(fields, energy):
    atoms = dimer([0], [1.5], cell=None, pbc=False)
    atoms.set_initial_charges([1, -1])
    found = charges_alone(atoms, **{"coulomb": "reaction-field"} | fields)
    assert found.energy == pytest.approx(energy, rel=2e-5)


def test_the_constant_is_by_default_that_of_ev_and_angstrom():
    calculator = LennardJonesCalculator(cutoff=2.5, epsilon=0, device="reference")
    ratio = calculator.get_potential_energy(salt()) / charges_alone(salt(), cutoff=2.5).energy
    assert ratio == pytest.approx(units.Hartree * units.Bohr, rel=1e-5)


def test_a_molten_salt_keeps_its_energy_at_the_default_step():
    atoms = moving(salt(), speed=1.5)
    log = run_nve(atoms, LennardJonesCalculator(cutoff=2.5, shift=True, device="reference"), steps=60)
    assert np.ptp(log.total) < 3e-3 * np.ptp(log.kinetic)


@pytest.mark.parametrize(
    ("pbc", "fields", "words"),
    [
        ((1, 1, 0), {}, "--coulomb dsf"),
        (False, {"coulomb": "ewald"}, "periodic on all axes"),
        (True, {"dielectric": 80}, "dielectric goes with coulomb reaction-field"),
        (True, {"coulomb_cutoff": 0.01}, "waves"),
        (True, {"coulomb": "pme"}, "ewald, dsf"),
        (True, {"coulomb_alpha": -1}, "coulomb_alpha"),
    ],
)
def test_refusals(pbc, fields, words):
    atoms = salt()
    atoms.pbc = pbc
    with pytest.raises(InputError, match=words):
        charges_alone(atoms, cutoff=2.5, **fields)
