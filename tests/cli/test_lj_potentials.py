"""`kiwicha lj` with other potentials and with charges: options, files of tables, and going on from a run."""

from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from tests.cli.atom_files import ATOMS, CUBE, DIMER, Commands, U, data, xyz

WRITTEN = Path(__file__).with_name("written")
ARGON = DIMER.replace("Kr", "Ar")
R = np.linspace(0.8, 3, 221)
ENERGIES, FORCES = 4 * (R**-12 - R**-6), 24 * (2 * R**-13 - R**-7)
IONS = xyz("Na 0 0 0 1", "Cl 1.5 0 0 -1", comment=CUBE, columns="initial_charges:R:1")
BARE = "--epsilon 0 --coulomb reaction-field --dielectric 1"


@pytest.fixture
def lj(tmp_path):
    return Commands(tmp_path)


def columns(heading, *values, between=" "):
    return heading + "".join(
        between.join(f"{each:.9g}" for each in row) + "\n" for row in zip(*values, strict=True)
    )


def section(name, factor=1, parameters="N 221"):
    return columns(f"{name}\n{parameters}\n\n", range(1, 222), R, factor * ENERGIES, factor * FORCES) + "\n"


TABLES = {
    "bare": columns("", R, ENERGIES),
    "with forces": columns("", R, ENERGIES, FORCES),
    "numbered": columns("", range(221), R, ENERGIES, FORCES),
    "a title": columns("# energy of argon\n", R, ENERGIES, FORCES),
    "by name": columns("force,r,energy\n", FORCES, R, ENERGIES, between=","),
    "savetxt": columns("# from a fit\n# U(r)  r [A]  F(r)\n", ENERGIES, R, FORCES),
    "units": columns("Energy (eV);Distance / nm\n", ENERGIES, R, between=";").replace(".", ","),
    "suffixes": columns("U_LJ\tr_A\n", ENERGIES, R, between="\t"),
    "prose": columns("# columns: U against r\n", ENERGIES, R),
    "a slope": columns("r dU/dr V\n", R, -FORCES, ENERGIES),
    "pandas": columns(",U,r\n", range(221), ENERGIES, R, between=","),
    "LAMMPS": "# a comment\n\n" + section("LJ", parameters="N 221 R 0.8 3 FPRIME 0 0"),
    "sections": section("Kr-Kr", 2) + section("Ar_Ar") + section("Ar-Kr", 3),
}


@pytest.mark.parametrize("name", TABLES)
def test_tables_as_users_save_them(lj, name):
    found = lj.forces("a.xyz", ARGON, "--table Ar Ar", lj.file("table", TABLES[name])).json
    assert (found["energy"], found["virial"]) == pytest.approx((U, -1.7370432), rel=2e-5)
    assert found["format"] == "table"


BAD_TABLES = {
    "--ignore error": columns("r U error\n", R, ENERGIES, 0 * R),
    "is named r": columns("r2,U\n", R**2, ENERGIES, between=",").replace("r2,U", "F,U"),
    "sign of dU/dr": columns("", R, ENERGIES, -FORCES),
    "5 columns": columns("", R, ENERGIES, FORCES, R, R),
    "the cutoff is 3": columns("", R[:-9], ENERGIES[:-9]),
    "cut short": section("LJ")[:-200],
    "begins no section": section("LJ", parameters="N 220"),
    "BITMAP": section("LJ", parameters="N 221 BITMAP 0.8 3"),
    "RSQ gives": section("LJ", parameters="N 221 RSQ 0.8 3"),
    "sections one, two": section("one") + section("two"),
}


@pytest.mark.parametrize("words", BAD_TABLES)
def test_a_table_that_cannot_be_accounted_for_is_refused(lj, words):
    lj.forces("a.xyz", ARGON, "--table Ar Ar", lj.file("mine", BAD_TABLES[words])).assert_refused(
        "mine", words
    )


def test_a_table_takes_a_section_a_cutoff_and_its_units(lj):
    def energy(*options):
        return lj.forces("a.xyz", ARGON, "--table Ar Ar", path, *options).json["energy"]

    path = lj.file("table", "# UNITS: metal\n" + section("one") + section("two", 2))
    assert [energy("two"), energy("two 1.4"), energy("one --units real")] == pytest.approx(
        [2 * U, 0, 23.060549 * U], rel=2e-5
    )


def test_tables_that_lammps_wrote_equal_their_formula(lj):
    content, table = (WRITTEN / "morse.data").read_bytes(), WRITTEN / "morse.table"
    expected = lj.forces("a.data", content, "--cutoff 2.5").json["energy"]
    tables = ["--table 1 1", table, "--table 2 1", table, "2", "--table 2 2", table, "1-1"]
    assert lj.forces("a.data", None, "--cutoff 2.5", *tables).json["energy"] == pytest.approx(
        expected, rel=2e-5
    )


@pytest.mark.parametrize(
    ("options", "energy"),
    [
        ("--morse Ar Ar 2 3 1.5", -2),
        ("--morse Ar Ar 2 3 1.5 1.4", 0),
        ("--buckingham Ar Ar 1000 0.25 2", 1000 * np.exp(-6) - 2 / 1.5**6),
        ("--format table", U),
        ("--switch 1", U * 6.75**2 * 10.5 / 8**3),
    ],
)
def test_formulas(lj, options, energy):
    assert lj.forces("a.xyz", ARGON, options).json["energy"] == pytest.approx(energy, rel=2e-5)


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (IONS, "--format fixed", "format table"),
        (IONS, "--set format=binary32", "format table"),
        (IONS, "--core pair", "--core engine"),
        (DIMER, "--core pair --format table", "--core engine"),
        (DIMER, "--morse Ar Ar 1 2", "DEPTH ALPHA R0"),
        (DIMER, "--morse Ar Ar 1 2 1 --pair Ar Ar 1 1", "twice"),
        (DIMER, "--table Ar Ar absent", "absent"),
        (data("Pair Coeffs # morse\n\n1 1 5 1\n2 1 5 1\n", ATOMS), "", "pair ij"),
        (data("Pair Coeffs # morse\n\n1 1 5 1\n2 1 5 1\n", ATOMS), "--epsilon 1", "morse"),
        (data("Pair Coeffs # buck\n\n1 1 5\n2 1 5\n", ATOMS), "", "do not fit buck"),
    ],
)
def test_what_cannot_be_computed_is_refused_by_name(lj, content, options, words):
    lj.forces("a.data" if "Atoms" in content else "a.xyz", content, options).assert_refused(words)


def charged(title, style="lj/cut/coul/long"):
    atoms = "Atoms # charge\n\n1 1 1 0 0 0\n2 2 -1 1.5 0 0\n"
    return data(f"Pair Coeffs # {style}\n\n1 0 1\n2 0 1\n", atoms, title=title)


@pytest.mark.parametrize(
    ("name", "content", "options", "constant"),
    [
        ("a.xyz", IONS, "", 14.399645),
        ("a.xyz", IONS, "--coulomb-constant 3", 3),
        ("a.xyz", IONS, "--units gromacs", 138.935458),
        ("a.data", charged("units = real"), "", 332.06371),
        ("a.data", charged("units = lj"), "", 1),
        ("a.data", charged(""), "--units metal", 14.399645),
    ],
    ids=range(6),
)
def test_the_constant_is_that_of_the_units(lj, name, content, options, constant):
    assert lj.forces(name, content, BARE, options).json["energy"] == pytest.approx(-constant / 1.5, rel=2e-5)


@pytest.mark.parametrize("style", ["lj/cut/coul/debye", "lj/cut/tip4p/long"])
def test_charges_that_act_otherwise_are_refused(lj, style):
    lj.forces("a.data", charged("units = real", style)).assert_refused(style)


def test_charges_of_a_cif_file_and_of_a_calculation(lj):
    atoms = Atoms("NaCl", [(0, 0, 0), (1.5, 0, 0)], cell=[10] * 3, pbc=True)
    atoms.calc = SinglePointCalculator(atoms, charges=[1, -1])
    ase.io.write(lj.folder / "a.traj", atoms)
    cell = "".join(
        f"_cell_length_{a} 10\n_cell_angle_{b} 90\n"
        for a, b in zip("abc", ("alpha", "beta", "gamma"), strict=True)
    )
    sites = "".join(f"_atom_site_{name}\n" for name in ("label", "fract_x", "fract_y", "fract_z", "charge"))
    lj.file("a.cif", f"data_salt\n{cell}loop_\n{sites}Na 0 0 0 1\nCl 0.15 0 0 -1\n")
    for name in "a.traj", "a.cif":
        assert lj.forces(name, None, BARE).json["energy"] == pytest.approx(-14.399645 / 1.5, rel=2e-5)


@pytest.mark.parametrize("suffix", ["xyz", "traj", "gsd"])
@pytest.mark.parametrize(
    ("name", "first"), [("ions.data", "--coulomb dsf --coulomb-alpha 0.3"), ("morse.data", "--switch 1.8")]
)
def test_a_trajectory_carries_its_curves_and_charges(lj, suffix, name, first):
    def run(name, content, steps, *options):
        lj.output = lj.folder / f"{steps}.{suffix}"
        return lj.run(name, content, "--thermostat 1 --steps", steps, *options).json["energy_per_atom"]

    whole = run(name, (WRITTEN / name).read_bytes(), 5, first)
    run(name, None, 2, first)
    assert run(lj.output.name, None, 3) == pytest.approx(whole, rel=1e-9)


def test_a_table_must_be_given_again(lj):
    table = ["--table Ar Ar", lj.file("table", TABLES["bare"])]
    assert lj.run("a.xyz", ARGON, *table).status == 0
    lj.forces("out.xyz", None).assert_refused("table", "again")
    assert lj.forces("out.xyz", None, *table).status == 0
