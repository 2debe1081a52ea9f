"""Files of atoms as their users write them, and runs that start from them."""

import gzip
from pathlib import Path

import ase.io
import numpy as np
import pytest

from kiwicha.sw.lj import read_atoms
from tests.cli.test_lj import DIMER, U
from tests.support import kiwicha
from tests.sw.lj.systems import assert_same_state, jittered, moving

BOX = "0 10 xlo xhi\n0 10 ylo yhi\n0 10 zlo zhi\n"
ATOMS = "Atoms # atomic\n\n2 2 1.5 0 0\n1 1 0 0 0\n"
DUMP = "ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n2\nITEM: BOX BOUNDS pp pp pp\n0 10\n0 10\n0 10\n"
FLYING = DUMP + "ITEM: ATOMS id type x y z vx vy vz\n2 1 5 5 5 0 0 0\n1 1 0 0 0 1 0 0\n"


def data(*sections, title="", box=BOX):
    return f"{title}\n\n2 atoms\n2 atom types\n{box}\n" + "\n".join(sections)


def flying(title):
    return data(
        "Masses\n\n1 40\n2 40\n",
        ATOMS.replace("1.5 0 0", "5 5 5"),
        "Velocities\n\n1 1 0 0\n2 0 0 0\n",
        title=title,
    )


@pytest.fixture
def lj(tmp_path):
    def command(name, content, *options, verb="forces"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        output = ["-o", tmp_path / "out.xyz"] if verb == "run" else []
        return kiwicha(
            "lj", verb, tmp_path / name, "--cutoff", 3, "--json", "--device", "reference", *output, *options
        )

    return command


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("types.xyz", "2\n\n1 0 0 0\n2 1.5 0 0\n"),
        ("numbers.xyz", "2\n\n18 0 0 0\n36 1.5 0 0\n"),
        ("letters.xyz", "2\nAtoms. Timestep: 0\nA 0 0 0\nB 1.5 0 0\n"),
        ("CONFIG1.xyz", DIMER),
        ("POSCAR_argon.xyz", DIMER),
        ("frames.xyz", DIMER.replace("Kr 9", "Kr 5") + "\n\n" + DIMER),
        ("packed.xyz.gz", gzip.compress(DIMER.encode(), mtime=0)),
        ("data.plain", data("Atoms\n\n1 1 0 0 0\n2 2 1.5 0 0\n")),
        ("data.molecules", data("Atoms\n\n1 7 1 0 0 0\n2 7 2 1.5 0 0\n")),
        ("data.neutral", data("Atoms\n\n1 1 0.0 0 0 0 0 0 0\n2 2 0.0 1.5 0 0 0 0 0\n")),
        (
            "labels.lmp",
            data(
                "Atom Type Labels\n\n1 A\n2 Big\n",
                "Masses\n\nA 1\nBig 2\n",
                "Atoms\n\n1 A 0 0 0\n2 Big 1.5 0 0\n",
            ),
        ),
        (
            "dump.many",
            FLYING + "ITEM: TIME\n1\n" + DUMP + "ITEM: ATOMS id type x y z\n1 200 0 0 0\n2 1 1.5 0 0\n",
        ),
        (
            "none.pdb",
            "CRYST1    1.000    1.000    1.000  90.00  90.00  90.00 P 1           1\n"
            "ATOM      1 AR    AR A   1       0.000   0.000   0.000  1.00  0.00          AR\n"
            "ATOM      2 AR    AR A   2       1.500   0.000   0.000  1.00  0.00          AR\nEND\n",
        ),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_a_pair_at_one_and_a_half(lj, name, content):
    assert lj(name, content).json["energy"] == pytest.approx(U)


@pytest.mark.parametrize(("a", "b"), [("A", "B"), ("1", "2"), ("18", "36")])
def test_pairs_name_labels(lj, a, b):
    found = lj("a.xyz", f"2\n\n{a} 0 0 0\n{b} 1.5 0 0\n", "--pair", a, a, 4, 1, "--pair", b, b, 1, 1)
    assert found.json["energy"] == pytest.approx(2 * U)


@pytest.mark.parametrize(
    ("section", "options", "energy"),
    [
        ("Pair Coeffs # lj/cut\n\n1 4 1\n2 1 1\n", [], 2 * U),
        ("PairIJ Coeffs\n\n1 1 1 1 3\n1 2 5 1 3\n2 2 1 1 3\n", [], 5 * U),
        ("PairIJ Coeffs\n\n1 1 1 1 3\n1 2 5 1 1.4\n2 2 1 1 3\n", [], 0),
        ("Pair Coeffs # lj/charmm/coul/long\n\n1 1 0.5 1 1\n2 1 1.5 1 1\n", [], U),
        ("Pair Coeffs\n\n1 4 1\n2 1 1\n", ["--pair", 2, 1, 7, 1], 7 * U),
        ("Pair Coeffs\n\n1 4 1\n2 1 1\n", ["--epsilon", 1], U),
        ("Pair Coeffs # morse\n\n1 4 1 1\n2 1 1 1\n", [], U),
    ],
)
def test_coefficients_count_unless_options_give_others(lj, section, options, energy):
    assert lj("a.data", data(section, ATOMS), *options).json["energy"] == pytest.approx(energy)


def test_what_is_left_out_or_converted_is_told(lj):
    told = lj(
        "a.data", data("Atoms # full\n\n1 1 1 -1 0 0 0\n2 1 2 1 1.5 0 0\n", "Bonds\n\n1 1 1 2\n")
    ).stderr
    assert "Bonds" in told and "charges" in told
    gro = "ions\n2\n    1NA      NA    1   0.000   0.000   0.000\n"
    gro += "    2AR      AR    2   0.150   0.000   0.000\n 1 1 1\n"
    found = lj("a.gro", gro, "--pair", "NA", "NA", 1, 1, "--pair", "AR", "AR", 1, 1)
    assert found.json["energy"] == pytest.approx(U) and "nm" in found.stderr and "NA as Na" in found.stderr


def test_two_dimensions(lj):
    flat = data(ATOMS, box=BOX.replace("0 10 z", "-0.5 0.5 z"))
    assert "--open z" in lj("a.data", flat).stderr
    assert lj("a.data", flat, "--open", "z").json["energy"] == pytest.approx(U)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.restart", b"LammpS RestartT\0" + bytes(99), "write_data"),
        ("restart.100", b"LammpS RestartT\0" + bytes(99), "write_data"),
        ("a.data", data("Atoms\n\n1 1 2 0 0 0\n2 2 1 1.5 0 0\n"), "Atoms # molecular"),
        ("a.data", data("Atoms\n\n1 1 0 0 0\n"), "declares 2 atoms"),
        ("a.xyz", DIMER + DIMER[:-9], "fewer than its 2 atoms"),
        ("a.pdb", "", "the file is empty"),
    ],
    ids=range(6),
)
def test_refusals(lj, name, content, words):
    lj(name, content).assert_refused(name, words)


@pytest.mark.parametrize(
    "content",
    [
        "0.0e+00 1.000000000000000000e+00\n",
        "i,j\n0,1\n",
        "sep=;\nBonds;\n\ni;j\n0;1\n",
        '"a","b"\r\n"0","1"\r\n',
    ],
)
def test_lists_of_exclusions(lj, tmp_path, content):
    (tmp_path / "bonds").write_text(content)
    assert lj("a.xyz", DIMER, "--exclude", tmp_path / "bonds").json["pairs"] == 0


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (flying(""), ["--dt", 0.005]),
        (flying("LAMMPS data file via write_data, units = lj"), ["--dt", 0.005, "--core", "md"]),
        (flying("units = real"), ["--dt", 0.005]),
        (flying("units = real"), ["--dt-fs", 0.005]),
        (flying("units = metal"), ["--dt", 0.005]),
        (flying(""), ["--dt-fs", 5]),
        (FLYING, ["--dt", 0.005]),
        (FLYING, ["--dt-fs", 0.005, "--units", "real"]),
    ],
    ids=range(8),
)
def test_velocities_are_in_the_files_units(lj, tmp_path, content, options):
    assert lj("a.lammps", content, "--steps", 10, *options, verb="run").status == 0
    assert read_atoms(tmp_path / "out.xyz").positions[0, 0] == pytest.approx(0.05, rel=1e-5)


def test_real_units_accelerate_as_in_lammps(lj, tmp_path):
    """A kcal/mol/angstrom gives a gram/mol 4.184e-4 angstrom/fs^2."""
    assert lj("a.data", data(ATOMS, title="units = real"), "--steps", 1, "--dt", 1, verb="run").status == 0
    assert read_atoms(tmp_path / "out.xyz").positions[0, 0] == pytest.approx(
        1.158028831 * 4.184e-4 / 2, rel=1e-5
    )


def test_a_trajectory_in_metres_has_all_digits(lj, tmp_path):
    options = ["--sigma", 3.4e-10, "--epsilon", 1.65e-21, "--cutoff", 1e-9, "--mass", 6.6e-26, "--steps", 5]
    assert lj("a.xyz", "2\n\nAr 0 0 0\nAr 5.1e-10 0 0\n", *options, verb="run").status == 0
    first, last = ase.io.read(tmp_path / "out.xyz", ":")
    assert first.positions[1, 0] == 5.1e-10 > last.positions[1, 0] > 5e-10
    assert first.get_potential_energy() / 1.65e-21 == pytest.approx(U, rel=1e-5)


@pytest.fixture
def liquid(tmp_path):
    ase.io.write(tmp_path / "liquid.traj", moving(jittered(0, side=3)))
    return (tmp_path / "liquid.traj").read_bytes()


@pytest.mark.parametrize("core", ["engine", "pair", "md"])
def test_a_run_that_explodes_stops_and_names_the_step(lj, tmp_path, liquid, core):
    lj("a.traj", liquid, "--dt", 0.2, "--core", core, verb="run").assert_refused("step ")
    assert not (tmp_path / "out.xyz").exists()


@pytest.mark.parametrize("suffix", ["xyz", "traj"])
def test_md_resumes_from_its_trajectory_to_the_bit(lj, tmp_path, liquid, suffix):
    def run(name, content, steps):
        output = tmp_path / f"{steps}.{suffix}"
        options = ["--core", "md", "--thermostat", 2, "--steps", steps, "--interval", 4, "-o", output]
        assert lj(name, content, *options, verb="run").json["host_seconds"] > 0
        return output

    whole = ase.io.read(run("a.traj", liquid, 11), ":")
    resumed = ase.io.read(run(f"b.{suffix}", run("a.traj", liquid, 5).read_bytes(), 6))
    assert [frame.info["step"] for frame in whole] == [0, 4, 8, 11] and resumed.info == whole[-1].info
    assert_same_state(resumed, whole[-1])
    assert resumed.info["pressure"] == pytest.approx(
        -resumed.get_stress(include_ideal_gas=True)[:3].mean(), rel=1e-5
    )


def test_md_resumes_from_a_stored_trajectory(lj, tmp_path):
    """The file has steps 0, 4 and 8 of one run. From the second, this release must reach the third."""
    stored = Path(__file__).with_name("md-trajectory.xyz")
    lines = stored.read_text().splitlines(keepends=True)
    options = ["--core", "md", "--thermostat", 2, "--steps", 4, "--interval", 4]
    assert lj("a.xyz", "".join(lines[: len(lines) * 2 // 3]), *options, verb="run").status == 0
    resumed, expected = ase.io.read(tmp_path / "out.xyz"), ase.io.read(stored)
    assert resumed.info["step"] == 8
    assert_same_state(resumed, expected)


def test_md_that_stops_leaves_a_state_to_restart_from(lj, tmp_path):
    crash = "2\nProperties=species:S:1:pos:R:3:momenta:R:3\nX 0 0 0 12 0 0\nX 4 0 0 -12 0 0\n"
    lj("a.xyz", crash, "--core", "md", "--dt", 0.02, verb="run").assert_refused("step 7 failed")
    partial = tmp_path / "out.partial.xyz"
    assert [frame.info["step"] for frame in ase.io.read(partial, ":")] == [0, 6]
    assert (
        lj("b.xyz", partial.read_text(), "--core", "md", "--dt", 5e-4, "--steps", 99, verb="run").status == 0
    )
    assert np.sign(read_atoms(tmp_path / "out.xyz").get_momenta()[0, 0]) == -1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--core", "md", "--format", "binary32"], "--format"),
        (["--core", "md", "--cutoff", "inf"], "finite"),
        (["--core", "md", "--damping", 1], "thermostat"),
        (["--thermostat", 1], "--core md"),
    ],
)
def test_what_a_core_cannot_do_is_refused_by_name(lj, options, words):
    lj("a.xyz", DIMER, *options, verb="run").assert_refused(words)


def test_a_spreadsheets_error_is_no_comment(lj, tmp_path):
    (tmp_path / "bonds").write_text("i,j\n,\n#N/A,1\n")
    lj("a.xyz", DIMER, "--exclude", tmp_path / "bonds").assert_refused("line 3")
