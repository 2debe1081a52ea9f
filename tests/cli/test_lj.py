"""`kiwicha lj forces`, `kiwicha lj run`, and `kiwicha verilog` for both cores."""

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk

from tests.support import kiwicha

DIMER = '2\nLattice="10 0 0 0 10 0 0 0 10" pbc="T T T"\nAr 0.5 0 0\nKr 9 0 0\n'
U = -0.3203365943


@pytest.fixture
def dimer(tmp_path):
    path = tmp_path / "dimer.xyz"
    path.write_text(DIMER)
    return path


def forces(path, *options):
    return kiwicha("lj", "forces", path, "--cutoff", 3, "--json", *options)


@pytest.mark.parametrize(
    ("options", "core", "pipelines"), [([], "engine", 3), (["--core", "pair"], "pair", 1)]
)
def test_rtl_and_reference_agree(dimer, tmp_path, options, core, pipelines):
    rtl = forces(dimer, *options, "--output", tmp_path / "f.npy").json
    assert rtl.pop("cycles") > 100
    assert rtl["bytes_read"] > 0 and rtl["mean_write_burst"] >= 1
    assert rtl.items() > forces(dimer, *options, "--device", "reference").json.items()
    assert (rtl["core"], rtl["pipelines"]) == (core, pipelines)
    assert (rtl["pairs"], rtl["energy"]) == (1, pytest.approx(U))
    assert rtl["virial"] == pytest.approx(-1.5 * 1.158028831)
    written = np.load(tmp_path / "f.npy")
    assert written.dtype == np.float64
    assert written == pytest.approx(np.array([[-1.158028831, 0, 0], [1.158028831, 0, 0]]))


def test_options_reach_the_potential_and_the_core(dimer, tmp_path):
    like = ["--pair", "Ar", "Ar", 4, 0.5, "--pair", "Kr", "Kr", 1, 1.5, 5, "--mix", "arithmetic"]
    found = forces(
        dimer, *like, "--shift", "--format", "binary64", "--preset", "large", "--device", "reference"
    ).json
    assert (found["format"], found["pipelines"]) == ("binary64", 8)
    assert found["energy"] == pytest.approx(2 * (U - 4 * (4.0**-12 - 4.0**-6)), abs=1e-9)
    (tmp_path / "bonds.csv").write_text("# bonds\n1, 0\n")
    assert forces(dimer, "--exclude", tmp_path / "bonds.csv").json["pairs"] == 0


def test_lammps_types_name_species(tmp_path):
    path = tmp_path / "dimer.data"
    ase.io.write(
        path, Atoms("ArKr", [(0, 0, 0), (1.5, 0, 0)], cell=[10] * 3), format="lammps-data", masses=True
    )
    found = forces(path, "--pair", 1, 1, 4, 1, "--pair", 2, 2, 1, 1).json
    assert found["energy"] == pytest.approx(2 * U)


@pytest.mark.parametrize(
    "content",
    [
        DIMER.encode("utf-8-sig"),
        DIMER.encode("utf-16"),
        DIMER.replace("\n", "\r\n").encode(),
        f"\n\n{DIMER}\n\n".encode(),
        DIMER.replace("pbc", 'unit="Å" pbc').encode("cp1252"),
        (DIMER.replace("Kr 9", "Kr 5") + DIMER).encode(),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    path = tmp_path / "my atoms@300K.xyz"
    path.write_bytes(content)
    assert forces(path, "--device", "reference").json["energy"] == pytest.approx(U)


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (DIMER[:-10], [], "dimer.xyz"),
        ("", [], "dimer.xyz"),
        (None, [], "no such file"),
        (DIMER.replace("Kr 9", "Kr nan"), [], "atom 1"),
        (DIMER.replace("Kr 9", "Kr 0.5"), [], "atoms 0 and 1"),
        (DIMER.replace("Kr 9", "Kr 0.7"), ["--format", "fixed"], "atoms 0 and 1"),
        (DIMER.replace("Kr 9", "Kr 0.7"), ["--core", "pair", "--format", "fixed"], "atoms 0 and 1"),
        (DIMER, ["--cutoff", 1e4], "limit in the fixed format is 128"),
        (DIMER, ["--cutoff", -1], "cutoff"),
        (DIMER, ["--pair", "Ar", "Ar", 1, 1], "Kr"),
        (DIMER, ["--pair", "Ar", 1, 1], "--pair takes"),
        (DIMER, ["--pair", "Ar", "Ar", 1, 1, "--pair", "Ar", "Ar", 2, 1], "twice"),
        (DIMER, ["--set", "pipelines=17"], "pipelines"),
        (DIMER, ["--exclude", __file__], "line 1"),
    ],
)
def test_refusals_keep_the_old_output(tmp_path, content, options, words):
    path, output = tmp_path / "dimer.xyz", tmp_path / "f.npy"
    if content is not None:
        path.write_text(content)
    output.write_text("old")
    forces(path, "--output", output, *options).assert_refused(words)
    assert output.read_text() == "old"


@pytest.mark.parametrize(("core", "setting"), [("pair", "format=fixed"), ("engine", "pipelines=1")])
def test_verilog(tmp_path, core, setting):
    assert kiwicha("verilog", f"lj-{core}", "--set", setting, "-o", tmp_path).status == 0
    assert f"module kiwicha_lj_{core}(" in (tmp_path / f"kiwicha_lj_{core}.v").read_text()


def run(path, output, *options):
    return kiwicha("lj", "run", path, "--cutoff", 3, "--shift", "--json", "-o", output, *options)


@pytest.mark.parametrize("name", ["run.traj", "run.xyz"])
def test_a_run_keeps_its_energy_and_writes_frames_and_a_plot(tmp_path, name):
    crystal = bulk("Ar", a=1.6, cubic=True).repeat(2)
    ase.io.write(tmp_path / "crystal.xyz", crystal)
    options = ("--steps", 25, "--dt", 0.002, "--mass", 1, "--kt", 0.5)
    found = run(tmp_path / "crystal.xyz", tmp_path / name, *options).json
    frames = ase.io.read(tmp_path / name, ":")
    assert [frame.info["step"] for frame in frames] == [0, 10, 20, 25]
    assert frames[0].get_kinetic_energy() == pytest.approx(1.5 * 0.5 * (len(crystal) - 1))
    assert frames[-1].get_potential_energy() - frames[0].get_potential_energy() > 5
    assert frames[-1].get_total_energy() == pytest.approx(frames[0].get_total_energy(), abs=0.02)
    assert frames[-1].get_total_energy() == pytest.approx(found["energy_per_atom"] * len(crystal))
    assert abs(found["drift"]) < 1e-3 and found["cycles"] > 26 * 1000
    assert found["link_bytes"] > 26 * 40 * len(crystal) and found["host_seconds"] > 0
    assert (tmp_path / "run-energy.png").read_bytes().startswith(b"\x89PNG")
    assert not list(tmp_path.glob("*partial*"))


@pytest.mark.parametrize(
    ("output", "options", "words"),
    [
        ("run.dcd", [], ".traj"),
        ("run.xyz", ["--plot", "run.bmp"], ".png"),
        ("run.xyz", ["--steps", 0], "steps"),
        ("run.xyz", ["--dt", "nan"], "dt"),
        ("run.xyz", ["--kelvin", -1], "temperature"),
        ("run.xyz", ["--mass", 0], "mass"),
        ("run.xyz", ["--sigma", 4], "atoms 0 and 1"),
    ],
)
def test_a_refused_run_writes_nothing(dimer, tmp_path, output, options, words):
    run(dimer, tmp_path / output, "--device", "reference", *options).assert_refused(words)
    assert list(tmp_path.iterdir()) == [dimer]


def test_a_run_that_blows_up_keeps_its_frames_and_the_old_file(dimer, tmp_path):
    (tmp_path / "run.xyz").write_text("old")
    run(dimer, tmp_path / "run.xyz", "--mass", 1, "--dt", 1.1).assert_refused(
        "step 1 failed", "atoms 0 and 1"
    )
    assert (tmp_path / "run.xyz").read_text() == "old"
    assert len(ase.io.read(tmp_path / "run.partial.xyz", ":")) == 1
