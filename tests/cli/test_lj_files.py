"""Files of atoms as their users write them: each is read whole, or refused by name."""

import gzip
import json
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms

from kiwicha.hw.config import InputError
from kiwicha.sw.lj import LennardJonesCalculator, read_atoms, run_nve
from kiwicha.sw.lj.formats.units import units_named
from kiwicha.sw.lj.source import Source
from tests.cli.atom_files import (
    ATOMS,
    BOX,
    CUBE,
    DIMER,
    FLYING,
    WATER,
    Commands,
    U,
    cryst,
    data,
    dump,
    flying,
    gro,
    model,
    pdb,
    xyz,
)

WRITTEN = Path(__file__).with_name("written")
TRUTH = json.loads((WRITTEN / "truth.json").read_text())
PAIR = ("Ar 0 0 0", "Ar 1.5 0 0")
ACROSS = ("Ar 0.5 0 0", "Ar 9 0 0")
DUMP = dump("id type x y z", "1 1 0 0 0", "2 1 1.5 0 0")
CHARGED = data("Atoms # full\n\n1 1 1 -1 0 0 0\n2 2 2 1 1.5 0 0\n")
FLAT = data(ATOMS, box=BOX.replace("0 10 z", "-0.5 0.5 z"))
SDF = (
    "\n\n\n  2  1  0  0  0  0  0  0  0  0999 V2000\n"
    "    0.0000    0.0000    0.0000 Na  0  0\n    1.5000    0.0000    0.0000 Cl  0  0\n  1  2  1  0\nM  END\n"
)


@pytest.fixture
def lj(tmp_path):
    return Commands(tmp_path)


def cases(table):
    return pytest.mark.parametrize(("name", "case"), table.items(), ids=table)


def coefficients(comment, *rows, title="Pair"):
    return data("\n".join([f"{title} Coeffs {comment}", "", *rows, ""]), ATOMS)


def styled(style, first, second):
    return data(f"Atoms {style}\n\n{first}\n{second}\n")


@cases(
    {
        "types.xyz": xyz("1 0 0 0", "2 1.5 0 0"),
        "numbers.xyz": xyz("18 0 0 0", "36 1.5 0 0"),
        "letters.xyz": xyz("A 0 0 0", "B 1.5 0 0", comment="Atoms. Timestep: 0"),
        "CONFIG1.xyz": DIMER,
        "POSCAR_argon.xyz": DIMER,
        "frames.xyz": DIMER.replace("Kr 9", "Kr 5") + "\n\n" + DIMER,
        "packed.xyz.gz": gzip.compress(DIMER.encode(), mtime=0),
        "unended.xyz": DIMER.strip(),
        "fortran.xyz": xyz("Ar 1.0D+00 0 0", "Ar 2.5d0 0 0"),
        "stress.xyz": xyz(*PAIR, comment="argon under stress"),
        "prose.xyz": xyz(*PAIR, comment="Jo's Lattice energy, no pbc: virial = low, a=b=c [2] Properties"),
        "voigt.xyz": xyz(*PAIR, comment='stress="1 2 3 4 5 6" energy=unknown'),
        "lower.xyz": xyz(*ACROSS, comment=CUBE.lower()),
        "upper.xyz": xyz(*ACROSS, comment=CUBE.upper() + ' PBC="t t f" PROPERTIES=species:S:1:pos:R:3'),
        "nested.xyz": xyz(
            *ACROSS, comment="it's Lattice = [[10, 0, 0], [0, 10, 0], [0, 0, 1D1]] pbc=[T,T,T]"
        ),
        "cell.xyz": xyz(*ACROSS, comment='cell="10 10 10"'),
        "vectors.xyz": xyz(*ACROSS) + "VEC1 10 0 0\n",
        "results.xyz": xyz("Ar 0 0 0 1 2 3 0", "Ar 1.5 0 0 1 2 3 0", columns="REF_forces:R:3:charge:R:1"),
        "plain.data": styled("", "1 1 0 0 0", "2 2 1.5 0 0"),
        "molecules.data": styled("", "1 7 1 0 0 0", "2 7 2 1.5 0 0"),
        "neutral.data": styled("", "1 1 0.0 0 0 0 0 0 0", "2 2 0.0 1.5 0 0 0 0 0"),
        "sphere.data": styled("# sphere", "1 1 1 2 0 0 0", "2 2 1 2 1.5 0 0"),
        "hybrid.data": styled("# hybrid", "1 1 0 0 0 1.0 2.0 0", "2 2 1.5 0 0 1.0 2.0 0"),
        "named.data": styled("# hybrid sphere bond", "1 1 0 0 0 1 1 1", "2 2 1.5 0 0 1 1 1"),
        "fortran.data": data(ATOMS.replace("1.5", "1.5D+00"), box=BOX.replace("10", "1.0D1")),
        "titled.data": data(ATOMS, title="2 atoms"),
        "untitled.data": data(ATOMS).lstrip(),
        "data.labels": data(
            "Atom Type Labels\n\n1 A\n2 Big\n",
            "Masses\n\nA 1\nBig 2\n",
            "Atoms\n\n1 A 0 0 0\n2 Big 1.5 0 0\n",
        ),
        "many.dump": FLYING + "ITEM: TIME\n1\n" + DUMP.replace("1 1 0", "1 200 0"),
        "plane.dump": dump("id type x y", "1 1 0 0", "2 1 1.5 0", box="pp pp pp\n0 10\n0 10\n-0.5 0.5"),
        "elements.dump": dump("id element x y z", "1 A 0.5 0 0", "2 B 9 0 0"),
        "fortran.dump": DUMP.replace("1.5", "0.15D+01"),
        "digits.gro": gro(0.05, 0.9, decimals=6),
        "frames.gro": gro(0, 0.5) + gro(0.05, 0.9),
        "open.gro": gro(0, 0.15, box="0.0 0.0 0.0"),
        "none.pdb": cryst(1) + pdb(0, 1.5) + "END\n",
        "zeros.pdb": cryst(0) + pdb(0, 1.5),
        "model.pdb": model(0, 1.5) + "END\n",
        "models.pdb": cryst() + model(0, 5) + model(0.5, 9) + "END\n",
        "cells.pdb": cryst(20) + model(0, 5) + cryst() + model(0.5, 9),
        "vmd.pdb": cryst() + pdb(0, 5) + "END\n" + pdb(0.5, 9) + "END\n",
        "origx.pdb": "ORIGX1      2.000000  0.000000  0.000000        0.00000\n" + pdb(0, 1.5),
    }
)
def test_a_pair_at_one_and_a_half(lj, name, case):
    assert lj.forces(name, case).json["energy"] == pytest.approx(U)


@cases(
    {
        "a.restart": (b"LammpS RestartT\0" + bytes(99), "write_data"),
        "restart.100": (b"LammpS RestartT\0" + bytes(99), "write_data"),
        "empty.pdb": ("", "the file is empty"),
        "atomless.pdb": (cryst() + "END\n", "no line ATOM"),
        "short.dump": (DUMP + dump("id type x y z", *["1 1 0 0 0"] * 3, count=4), "declares 4 atoms"),
        "long.dump": (dump("x y z", "0 0 0", "1 1 1", count=1), "declares 1 atoms"),
        "early.dump": (dump("x y z", "0 0 0", count=2) + DUMP, "declares 2 atoms"),
        "number.dump": (DUMP[:-1] + ".2", "cut short"),
        "header.dump": (DUMP + "ITEM: TIMESTEP\n10\n", "cut short"),
        "twice.dump": (DUMP.replace("2 1 1.5", "1 1 1.5"), "ID 1"),
        "column.dump": (dump("x y z speed", "0 0 0 1"), "--ignore speed"),
        "local.dump": (DUMP.replace("OF ATOMS", "OF ENTRIES"), "ENTRIES"),
        "short.xyz": (DIMER + DIMER[:-9], "declares 2 atoms"),
        "long.xyz": (DIMER + "Ar 5 5 5\n", "line 5"),
        "number.xyz": (xyz("Ar 0 0 0.12345678", "Ar 0 0 1.62345678")[:-8], "cut short"),
        "wide.xyz": (xyz("Ar 0 0 0 1 0 0", "Ar 1.5 0 0 1 0 0"), "Properties="),
        "narrow.xyz": (xyz("Ar 0 0 0 1 0 0", "Ar 1.5 0 0", columns="vel:R:3"), "line 4"),
        "column.xyz": (xyz("Ar 0 0 0 1", columns="weight:R:1"), "--ignore weight"),
        "both.xyz": (xyz("X 0 0 0 1 0 0 2 0 0", columns="vel:R:3:momenta:R:3"), "vel differs"),
        "comma.xyz": (xyz("Ar 0 0 0", "Ar 1,5 0 0"), "'1,5'"),
        "lattice.xyz": (xyz(*ACROSS, comment=CUBE.replace('"', "")), "Lattice"),
        "ipi.xyz": (xyz(*ACROSS, comment="# CELL(abcABC): 10 10 10 90 90 90"), "CELL"),
        "newer.xyz": (xyz(*PAIR, comment=r'kiwicha="_JSON {\"version\": 4}"'), "newer"),
        "short.data": (data("Atoms\n\n1 1 0 0 0\n"), "declares 2 atoms"),
        "velocities.data": (flying("")[:-8], "Velocities"),
        "bonds.data": (WATER[:-8], "declares 2 bonds"),
        "unbonded.data": (WATER.partition("Bonds")[0], "declares 2 bonds"),
        "stranger.data": (WATER.replace("1 1 3\n", "1 1 9\n"), "atom 9"),
        "masses.data": (data("Masses\n\n1 1\n", ATOMS), "Masses"),
        "type.data": (data(ATOMS.replace("2 2", "2 3")), "type 3"),
        "unclear.data": (styled("", "1 1 2 0 0 0", "2 2 1 1.5 0 0"), "Atoms # molecular"),
        "ions.data": (styled("# hybrid", "1 1 0 0 0 1", "2 2 1.5 0 0 1"), "Atoms # hybrid"),
        "template.data": (styled("# template", "1 1 1 1 1 0 0 0", "2 1 1 2 2 1.5 0 0"), "template"),
        "section.data": (data(ATOMS, "extra # q\n\n1 1\n2 -1\n"), "--ignore extra"),
        "shapes.data": (data(ATOMS, "Ellipsoids\n\n1 1 2 3 1 0 0 0\n"), "Ellipsoids"),
        "header.data": (data(ATOMS, box=BOX + "1 2 tilt\n"), "1 2 tilt"),
        "short.gro": (gro(0, 0.15).replace("\n2\n", "\n3\n"), "declares 3 atoms"),
        "long.gro": (gro(0, 0.15, 0.3).replace("\n3\n", "\n2\n"), "box"),
        "boxless.gro": (gro(0, 0.15)[:-6], "box"),
        "number.gro": (gro(0, 0.15, box="12.00000 12.00000 12.00000")[:-8], "cut short"),
        "short.pdb": (model(0, 1.5) + model(0, 1.5)[:-7], "ENDMDL"),
        "number.pdb": (pdb(0, 1.5)[:-29], "cut short"),
        "vmd.pdb": (pdb(0, 1.5) + "END\n" + pdb(0), "cut short"),
        "models.pdb": ("NUMMDL    2\n" + model(0, 1.5), "declares 2 models"),
        "group.pdb": (cryst(group="P 21 21 21") + pdb(0, 1.5), "P212121"),
        "places.pdb": (
            pdb(0).replace("AR    AR", "AR  A AR") + pdb(1).replace("AR    AR", "AR  B AR"),
            "altLoc",
        ),
        "record.pdb": (pdb(0) + " " + pdb(1.5), "line 2"),
        "short.g96": ((WRITTEN / "frames.g96").read_text()[:-4], "cut short"),
    }
)
def test_what_cannot_be_accounted_for_is_refused(lj, name, case):
    lj.forces(name, case[0]).assert_refused(name, case[1])


@cases(
    {
        "charges.xyz": (xyz("Ar 0 0 0 1", "Ar 1.5 0 0 -1", columns="initial_charges:R:1"), "--coulomb none"),
        "charge.xyz": (xyz("Ar 0 0 0 1", "Ar 1.5 0 0 -1", columns="Charge:R:1"), "--coulomb none"),
        "q.dump": (dump("x y z q", "0 0 0 1", "1.5 0 0 -1"), "--coulomb none"),
        "dipoles.dump": (dump("x y z mux", "0 0 0 1", "1.5 0 0 1"), "--coulomb none"),
        "full.data": (CHARGED, "--coulomb none"),
        "unnamed.data": (CHARGED.replace("# full", ""), "--coulomb none"),
        "hybrid.data": (styled("# hybrid", "1 1 0 0 0 1 1", "2 2 1.5 0 0 1 -1"), "--coulomb none"),
        "ions.pdb": (pdb(0, 1.5, end="NA1+"), "--coulomb none"),
        "ions.sdf": (SDF.replace("M  END", "M  CHG  1   1   1\nM  END"), "--coulomb none", "--bonds none"),
        "charmm.data": (
            coefficients("# lj/charmm/coul/long", "1 1 0.5 1 1", "2 1 1.5 1 1"),
            "--coulomb none",
        ),
        "flat.data": (FLAT, "--open z"),
        "thicker.data": (FLAT.replace("0.5", "0.6"), "--open z"),
        "flat.dump": (DUMP.replace("0 10\nITEM", "-0.5 0.5\nITEM"), "--open z"),
        "flat.xyz": (xyz(*PAIR, comment='Lattice="10 0 0 0 1 0 0 0 10"'), "--open y"),
        "column.xyz": (xyz("Ar 0 0 0 1", "Ar 1.5 0 0 1", columns="mine:R:1"), "--ignore mine"),
        "section.data": (data(ATOMS, "extra\n\n1 1\n2 -1\n"), "--ignore extra"),
        "my-charge.dump": (dump("x y z d_charge", "0 0 0 1", "1.5 0 0 -1"), "--ignore d_charge"),
        "plane.xyz": (
            xyz("Ar 0 0 0 1 0", "Ar 1.5 0 0 1 0", columns="v_x:R:1:v_y:R:1"),
            "--ignore v_x",
            "--ignore v_y",
        ),
        "nm.gro": (gro(0, 0.51, box="3 3 3"), "--units gromacs", "--sigma 0.34 --cutoff 1"),
        "reduced.gro": (gro(0, 1.5, box="9 9 9"), "--units gromacs"),
    }
)
def test_a_refusal_names_the_option_that_settles_it(lj, name, case):
    content, option, *others = case
    lj.forces(name, content, *others).assert_refused(name, option)
    assert lj.forces(name, content, option, *others).json["energy"] == pytest.approx(U)


@pytest.mark.parametrize(
    "comment",
    [
        "10 10 10",
        "10.0 0 0 0 10.0 0 0 0 10.0",
        "Box size: 10 x 10 x 10",
        "T=1 L=10",
        "cell 10 10 10 90 90 90",
    ],
)
def test_a_box_in_a_plain_comment_is_not_dropped(lj, comment):
    lj.forces("a.xyz", xyz("Ar 0.5 0 0", "Ar 9 0 0", comment=comment)).assert_refused("Lattice=", "box")
    assert lj.forces("a.xyz", None, "--ignore box").json["energy"] == 0


@pytest.mark.parametrize("comment", ["2", "100 0.5 -0.32", "in a box, T = 0.8", "lattice constant 5.26"])
def test_other_numbers_in_a_comment_are_no_box(lj, comment):
    content = xyz("Ar 0 0 0", "Ar 1.5 0 0", comment=comment)
    assert lj.forces("a.xyz", content).json["energy"] == pytest.approx(U)


def test_a_thin_box_may_be_meant(lj):
    assert lj.forces("a.data", FLAT, "--open none").json["pairs"] > 5


@cases(
    {
        "like": (coefficients("# lj/cut", "1 4 1", "2 1 1"), 2),
        "lj": (coefficients("# lj", "1 4 1", "2 1 1"), 2),
        "accelerated": (coefficients("# lj/cut/coul/long/omp", "1 4 1", "2 1 1"), 2),
        "hybrid": (coefficients("# hybrid", "1 lj/cut 4 1", "2 lj/cut/opt 1 1"), 2),
        "overlay": (coefficients("# hybrid/overlay", "1 lj/cut 4 1", "1 coul/cut", "2 lj/cut 1 1"), 2),
        "none": (coefficients("# hybrid", "1 1 lj/cut 1 1", "1 2 none", "2 2 lj/cut 1 1", title="PairIJ"), 0),
        "unlike": (coefficients("", "1 1 1 1 3", "1 2 5 1 3", "2 2 1 1 3", title="PairIJ"), 5),
        "cutoffs": (coefficients("", "1 1 1 1 3", "1 2 5 1 1.4", "2 2 1 1 3", title="PairIJ"), 0),
        "pair": (coefficients("", "1 4 1", "2 1 1"), 7, "--pair 2 1 7 1"),
        "epsilon": (coefficients("", "1 4 1", "2 1 1"), 1, "--epsilon 1"),
        "instead": (coefficients("# morse", "1 4 1 1", "2 1 1 1"), 3, "--epsilon 3 --sigma 1"),
        "all": (coefficients("# morse", "1 4 1 1", "2 1 1 1"), 3, "--pair 1 1 9 1 --pair 2 2 1 1"),
    }
)
def test_coefficients_count_unless_options_give_others(lj, name, case):
    content, times, *options = case
    assert lj.forces("a.data", content, *options).json["energy"] == pytest.approx(times * U)


@cases(
    {
        "morse/soft": ("# morse/soft", "1 1 1 1"),
        "lj/smooth/linear": ("# lj/smooth/linear", "1 1"),
        "lj/cut/soft": ("# lj/cut/soft", "1 1 1"),
        "lj/cut/coul/long/soft": ("# lj/cut/coul/long/soft", "1 1 1"),
        "lj/cut/sphere": ("# lj/cut/sphere", "1"),
        "lj/gromacs": ("# lj/gromacs", "1 1"),
        "lj/class2": ("# lj/class2", "1 1"),
        "lj/long/coul/long": ("# lj/long/coul/long", "1 1"),
        "born": ("# hybrid", "born 1 1 1 1 1"),
        "hybrid/scaled": ("# hybrid/scaled", "lj/cut 1 1"),
        "name no style": ("", "1 1 2"),
    }
)
@pytest.mark.parametrize("options", ["", "--epsilon 1"])
def test_another_potential_is_refused_by_name(lj, name, case, options):
    lj.forces("a.data", coefficients(case[0], f"1 {case[1]}", f"2 {case[1]}"), options).assert_refused(name)


def test_the_report_says_which_pairs_were_mixed_and_how(lj):
    content = coefficients("# lj/cut", "1 1 1", "2 0.5 0.88")
    for found in lj.forces("a.data", content), lj.run("a.data", content):
        assert (found.json["mixed_pairs"], found.json["mix"]) == (["1 2"], "geometric")
        assert found.stderr.count("pair ij") == 1
    assert "mixed_pairs" not in lj.forces("a.data", content, "--pair 1 2 1.5 0.8").json


@pytest.mark.parametrize(("a", "b"), [("A", "B"), ("1", "2"), ("18", "36"), ("ar", "KR")])
def test_pairs_name_labels(lj, a, b):
    pairs = f"--pair {a} {a} 4 1 --pair {b} {b} 1 1 --pair Xe Xe 1 1"
    assert lj.forces("a.xyz", xyz(f"{a} 0 0 0", f"{b} 1.5 0 0"), pairs).json["energy"] == pytest.approx(2 * U)


@pytest.mark.parametrize(
    "wrong", ["--pair Ar Kt 2 1", "--pair Kt Ar 2 1 --pair Kt Kt 1 1", "--pair Kt Kt 1 1 --pair Kr Kt 1 1"]
)
def test_a_misspelt_species_is_refused(lj, wrong):
    lj.forces("a.xyz", DIMER, "--pair Ar Ar 1 1 --pair Kr Kr 1 1", wrong).assert_refused("Kt", "Ar, Kr")
    lj.forces("a.data", coefficients("", "1 1 1", "2 1 1"), "--pair 3 3 2 1").assert_refused("species 3")


def test_bonded_pairs_are_left_out(lj):
    water = lj.forces("a.data", WATER).json
    assert (water["energy"], water["excluded_pairs"]) == (0, 3)
    assert lj.forces("a.data", WATER, "--bonds 1").json["pairs"] == 1
    assert lj.forces("a.data", WATER + "\nBond Coeffs # fene\n\n1 30 1.5 1 1\n").json["pairs"] == 1
    assert lj.forces("a.data", WATER, "--bonds none").json["pairs"] == 3
    assert lj.forces("a.pdb", pdb(0, 1.5) + "CONECT    1    2\nCONECT    2    1\n").json["pairs"] == 0
    assert lj.forces("a.sdf", SDF).json["pairs"] == 0


@cases(
    {
        "origin.dump": (dump("xs ys zs", "0.6 0.5 0.5", box="pp pp pp\n-5 5\n-5 5\n-5 5"), [1, 0, 0]),
        "images.dump": (dump("x y z ix iy iz", "1 2 3 1 0 -2"), [11, 2, -17]),
        "one.dump": (dump("x y z iy", "1 2 3 1"), [1, 12, 3]),
        "unwrapped.dump": (dump("x y z xu yu zu ix", "1 2 3 11 2 3 1"), [11, 2, 3]),
        "images.xyz": (xyz("Ar 1 2 3 1 0 -2", comment=CUBE, columns="image:I:3"), [11, 2, -17]),
    }
)
def test_positions(lj, name, case):
    assert read_atoms(lj.file(name, case[0])).positions[0] == pytest.approx(case[1])


@cases(
    {
        "velo.xyz": xyz("Ar 0 0 0 3 1 2 0", columns="mass:R:1:velo:R:3"),
        "vel.xyz": xyz("Ar 0 0 0 1 2 0 3", columns="vel:R:3:masses:R:1"),
        "ovito.xyz": xyz("Ar 0 0 0 1 2 0 3", columns="Velocity:R:3:Mass:R:1"),
        "both.xyz": xyz("Ar 0 0 0 1 2 0 3 6 0 3", columns="vel:R:3:momenta:R:3:mass:I:1"),
        "plane.dump": dump("x y z vx vy mass", "0 0 0 1 2 3"),
    }
)
def test_velocities_and_masses(lj, name, case):
    atoms = read_atoms(lj.file(name, case))
    assert (atoms.get_masses().tolist(), atoms.get_velocities().tolist()) == ([3], [[1, 2, 0]])


@pytest.mark.parametrize("name", TRUTH)
def test_files_that_lammps_and_gromacs_wrote(lj, name):
    truth = TRUTH[name]
    found = lj.forces(name, (WRITTEN / name).read_bytes(), truth["options"]).json
    assert found["energy"] == pytest.approx(truth["energy"], rel=truth.get("tolerance", 3e-5))


@pytest.mark.parametrize("name", [name for name in TRUTH if "x" in TRUTH[name]])
def test_a_run_goes_on_as_in_lammps(name):
    words = TRUTH[name]["options"].split()
    atoms = read_atoms(WRITTEN / name, open_axes="z" if "--open" in words else None)
    pairs = {("1", "1"): (1, 1), ("2", "2"): (0.5, 0.88)} if "--pair" in words else {}
    coulomb = "none" if "--coulomb" in words else None
    calculator = LennardJonesCalculator(cutoff=2.5, pairs=pairs, coulomb=coulomb, device="reference")
    run_nve(atoms, calculator, steps=10, dt=TRUTH[name]["dt"] * units_named(Source.of(atoms).units).time)
    assert atoms.positions[:, 0] == pytest.approx(TRUTH[name]["x"], abs=1e-5)


@pytest.mark.parametrize("name", ["plane.data", "shrunk.data"])
def test_a_data_file_does_not_say_which_axes_are_open(lj, name):
    lj.forces(name, (WRITTEN / name).read_bytes()).assert_refused("--open z")


@pytest.mark.parametrize("name", ["images.dump", "atomic.data", "frames.gro", "frames.pdb", "frames.g96"])
def test_a_file_that_is_cut_anywhere_is_refused_or_has_whole_atoms(lj, name):
    """Cuts that leave a whole frame, or only round a last number, cannot be told from a whole file."""
    content, count = (WRITTEN / name).read_bytes(), len(read_atoms(WRITTEN / name))
    for end in range(len(content) // 2, len(content), 7):
        try:
            atoms = read_atoms(lj.file(name, content[:end]))
        except InputError:
            continue
        assert len(atoms) == count and (atoms.pbc.all() or name.endswith("g96"))


@pytest.mark.parametrize(
    "suffix", ["xyz", "traj", "pdb", "gro", "g96", "cif", "vasp", "json", "cfg", "xsf", "data"]
)
def test_files_that_ase_wrote(lj, suffix):
    atoms = Atoms(
        "ArKr", [(1, 0.5, 5), (6, 9, 5)], cell=[[10, 0, 0], [5, 10, 0], [0, 0, 10]], pbc=True, tags=[1, 2]
    )
    atoms.set_velocities([(0.01, 0, 0), (0, 0.02, 0)])
    options = {"format": "lammps-data", "masses": True, "velocities": True} if suffix == "data" else {}
    ase.io.write(lj.folder / f"a.{suffix}", atoms, **options)
    found = lj.forces(f"a.{suffix}", None, "--pair Ar Ar 4 1 --pair Kr Kr 1 1").json
    assert found["energy"] == pytest.approx(2 * U, rel=1e-2 if suffix == "pdb" else 1e-4)
    if suffix in ("xyz", "traj", "gro", "data"):
        assert np.allclose(
            read_atoms(lj.folder / f"a.{suffix}").get_velocities(), atoms.get_velocities(), atol=1e-5
        )


@pytest.mark.parametrize(
    "content",
    [
        "0.0e+00 1.000000000000000000e+00\n",
        "i,j\n0,1\n",
        "sep=;\nBonds;\n\ni;j\n0;1\n",
        '"a","b"\r\n"0","1"\r\n',
    ],
)
def test_lists_of_exclusions(lj, content):
    assert lj.forces("a.xyz", DIMER, "--exclude", lj.file("bonds", content)).json["pairs"] == 0


def test_a_spreadsheets_error_is_no_comment(lj):
    lj.forces("a.xyz", DIMER, "--exclude", lj.file("bonds", "i,j\n,\n#N/A,1\n")).assert_refused("line 3")
