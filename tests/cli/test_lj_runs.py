"""`kiwicha lj run`: its units, its planes, going on from its trajectories, and the files that it leaves."""

import resource
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ase.io
import numpy as np
import pytest

from kiwicha.sw.files import claim
from kiwicha.sw.lj import read_atoms
from tests.cli.atom_files import ATOMS, DIMER, FLYING, WATER, Commands, U, data, dump, flying, gro, xyz
from tests.sw.lj.systems import assert_same_state, jittered, moving

HERE = Path(__file__).parent
SHEET = dump("x y z", *(f"{x} {y} 0" for x in (1, 2, 3) for y in (1, 2, 3)))
FAST = xyz("Ar 0 0 0 1 0 0", "Ar 5 5 5 0 0 0", columns="vel:R:3")
UNNAMED_VECTORS = xyz("Ar 0 0 0 1 0 0", "Ar 1.5 0 0 0 0 0")


@pytest.fixture
def lj(tmp_path):
    return Commands(tmp_path)


@pytest.fixture
def liquid(tmp_path):
    ase.io.write(tmp_path / "liquid.traj", moving(jittered(0, side=3)))
    return (tmp_path / "liquid.traj").read_bytes()


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.data", flying(""), "--dt 0.005"),
        ("a.data", flying("LAMMPS data file via write_data, units = lj"), "--dt 0.005 --core md"),
        ("a.data", flying("units = real"), "--dt-fs 0.005"),
        ("a.data", flying("units = metal"), "--dt 0.005"),
        ("a.data", flying(""), "--dt-fs 5 --units metal"),
        ("a.dump", FLYING, "--dt-fs 0.005 --units real --mass 40"),
        ("a.data", flying("(written by ASE)").replace("Masses\n\n1 40\n2 40\n", ""), "--dt 0.005"),
        ("a.xyz", FAST, "--dt 0.005"),
        ("a.xyz", FAST, "--dt-fs 5 --units metal"),
        ("a.xyz", FAST.replace("vel:R:3", "vx:R:1:vy:R:1:vz:R:1"), "--dt 0.005"),
        ("a.xyz", FAST.replace("vel:R:3", "v_x:R:1:v_y:R:1:v_z:R:1"), "--dt 0.005"),
        ("a.dump", FLYING, "--sigma 3.4 --dt 0.005 --units lj"),
    ],
    ids=range(12),
)
def test_velocities_are_in_the_files_units(lj, name, content, options):
    assert lj.run(name, content, options).status == 0
    assert read_atoms(lj.output).positions[0, 0] == pytest.approx(0.05, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "content", "options", "words"),
    [
        ("a.data", flying(""), "--dt-fs 1", "--units"),
        ("a.data", data(ATOMS), "--kelvin 90", "--units"),
        ("a.data", flying("(written by ASE)"), "--dt-fs 1", "--units"),
        ("a.data", flying("", mass=39.948), "", "--units"),
        ("a.data", flying("units = lj"), "--dt-fs 1", "--dt"),
        ("a.xyz", FAST, "--dt-fs 1", "--units"),
        ("a.dump", FLYING, "--units real", "--mass"),
        ("a.dump", FLYING, "--sigma 3.4 --mass 39.948", "--units"),
        ("a.xyz", FAST.replace(" Prop", "Timestep=0 Prop"), "--sigma 3.4", "--units"),
        ("a.xyz", UNNAMED_VECTORS, "", "Properties="),
        ("a.xyz", xyz("A 0 0 0", "B 4 0 0"), "--kelvin 90", "--mass"),
        ("a.gro", gro(0, 0.15, name="BEAD"), "", "--mass"),
        ("a.dump", SHEET, "--kt 1", "--open z"),
        ("a.dump", SHEET, "--core md --thermostat 1", "--open z"),
        ("a.data", WATER, "", "--bonds none"),
        ("a.data", WATER, "--core md", "--bonds none"),
        ("a.data", WATER, "--bonds 1 --coulomb none", "--bonds none"),
        ("a.xyz", DIMER, "--core md --format binary32", "--format"),
        ("a.xyz", DIMER, "--core md --cutoff inf", "finite"),
        ("a.xyz", DIMER, "--core md --damping 1", "thermostat"),
        ("a.xyz", DIMER, "--ramp-to 1", "--thermostat"),
    ],
    ids=range(21),
)
def test_a_guess_or_what_a_core_cannot_do_is_refused_by_name(lj, name, content, options, words):
    lj.run(name, content, options).assert_refused(words)
    assert [each.name for each in lj.folder.iterdir()] == [name]


def test_real_units_accelerate_as_in_lammps(lj):
    """A kcal/mol/angstrom gives a gram/mol 4.184e-4 angstrom/fs^2."""
    assert lj.run("a.data", data(ATOMS, title="units = real"), "--steps 1 --dt 1 --mass 1").status == 0
    assert read_atoms(lj.output).positions[0, 0] == pytest.approx(1.158028831 * 4.184e-4 / 2, rel=1e-5)


def test_gromacs_units_are_nm_ps_and_kj(lj):
    options = "--units gromacs --sigma 0.34 --epsilon 0.996 --cutoff 1 --dt-fs 5 --kelvin 90"
    assert lj.run("a.gro", gro(0, 0.51, box="3 3 3"), options).json["dt"] == pytest.approx(0.005)
    first = ase.io.read(lj.output, 0)
    assert first.get_kinetic_energy() == pytest.approx(1.5 * 0.0083144626 * 90)
    assert first.get_potential_energy() == pytest.approx(0.996 * U, rel=1e-5)


def test_a_trajectory_in_metres_has_all_digits(lj):
    options = "--sigma 3.4e-10 --epsilon 1.65e-21 --cutoff 1e-9 --mass 6.6e-26 --steps 5"
    assert lj.run("a.xyz", xyz("Ar 0 0 0", "Ar 5.1e-10 0 0"), options).status == 0
    first, last = ase.io.read(lj.output, ":")
    assert first.positions[1, 0] == 5.1e-10 > last.positions[1, 0] > 5e-10
    assert first.get_potential_energy() / 1.65e-21 == pytest.approx(U, rel=1e-5)


@pytest.mark.parametrize("options", ["--kt 0.7", "--kt 0.7 --core md --thermostat 2"])
def test_a_plane_stays_one_and_has_two_degrees_of_freedom(lj, options):
    assert lj.run("a.data", (HERE / "written/plane.data").read_bytes(), "--open z", options).status == 0
    first, last = ase.io.read(lj.output, ":")
    assert first.get_kinetic_energy() == pytest.approx(0.7 * (len(first) - 1))
    assert not last.positions[:, 2].any()
    assert lj.run("b.xyz", lj.output.read_bytes(), "--core md --thermostat 1").status == 0
    assert not read_atoms(lj.output).positions[:, 2].any()


@pytest.mark.parametrize("core", ["engine", "pair", "md"])
def test_a_run_that_explodes_stops_and_names_the_step(lj, liquid, core):
    lj.run("a.traj", liquid, "--dt 0.2 --steps 1000 --core", core).assert_refused("step ")
    assert not lj.output.exists()


@pytest.mark.parametrize("suffix", ["xyz", pytest.param("traj", marks=pytest.mark.long)])
@pytest.mark.parametrize(
    ("name", "first", "again"),
    [
        ("cross.data", "", "--thermostat 2"),
        ("real.data", "", "--dt-fs 0.1 --thermostat-kelvin 900"),
        ("labels.data", "", "--pair Big Small 2 0.9 --epsilon 0.8"),
        ("full.data", "--coulomb none --mix arithmetic", ""),
        ("nocoeff.data", "--epsilon 0.5 --sigma 0.9", ""),
        ("still-lammps.xyz", "--pair A A 1 1 --pair B B 0.5 0.88", ""),
    ],
)
def test_md_goes_on_from_its_trajectory_to_the_bit(lj, suffix, name, first, again):
    """The options `first` are not repeated, since the trajectory carries what they said."""

    def run(name, content, steps, *options):
        lj.output = lj.folder / f"{steps}.{suffix}"
        assert lj.run(name, content, "--core md --interval 4 --steps", steps, again, *options).json
        return lj.output

    start = (HERE / "written" / name).read_bytes()
    whole = ase.io.read(run(name, start, 11, first), ":")
    resumed = ase.io.read(run(run(name, start, 5, first).name, None, 6))
    assert [frame.info["step"] for frame in whole] == [0, 4, 8, 11] and resumed.info == whole[-1].info
    assert_same_state(resumed, whole[-1])
    pressure = -resumed.get_stress(include_ideal_gas=True)[:3].mean()
    assert resumed.info["pressure"] == pytest.approx(pressure, rel=1e-5)


def test_a_trajectory_carries_exclusions_bonds_and_units(lj):
    assert lj.run("a.data", WATER, "--bonds none").status == 0
    assert lj.run("b.xyz", lj.output.read_bytes()).json["potential_per_atom"] < -0.1
    assert lj.run("a.xyz", DIMER, "--units real --exclude", lj.file("bonds", "0 1\n")).status == 0
    assert lj.forces("out.xyz", None).json["pairs"] == 0
    lj.forces("out.xyz", None, "--units metal").assert_refused("real")


@pytest.mark.parametrize("core", ["engine", "md"])
def test_a_trajectory_carries_its_shift_and_tail(lj, core):
    def energy(name, *options):
        return lj.forces(name, None, *options).json["energy"]

    first = lj.run("a.xyz", DIMER, "--shift --tail --core", core).json
    again = lj.run("b.xyz", lj.output.read_bytes(), "--core", core).json
    assert again["shift"] and again["tail"]
    assert again["energy_per_atom"] == pytest.approx(first["energy_per_atom"], abs=1e-5)
    assert energy("b.xyz") == pytest.approx(2 * first["potential_per_atom"], rel=1e-5)
    assert energy("b.xyz", "--no-tail") - energy("b.xyz", "--no-tail --no-shift") == pytest.approx(
        -0.3148571525 - U, rel=1e-4
    )


@pytest.mark.parametrize("carried", ["species", "exclusions"])
def test_atoms_that_were_sorted_do_not_keep_what_goes_by_their_places(lj, carried):
    lj.output = lj.folder / "out.traj"
    pairs = "--pair A A 1 1 --pair B B 2 1"
    options = [pairs] if carried == "species" else ["--exclude", lj.file("pairs", "0 1\n")]
    energy = lj.run("a.xyz", xyz("A 0 0 0", "A 1.5 0 0", "B 3.5 0 0"), *options).json["potential_per_atom"]
    frame = ase.io.read(lj.output)
    ase.io.write(lj.folder / "same.xyz", frame)
    assert lj.forces("same.xyz", None).json["energy"] == pytest.approx(3 * energy, rel=1e-5)
    for name in "sorted.xyz", "sorted.traj":
        ase.io.write(lj.folder / name, frame[::-1])
        lj.forces(name, None).assert_refused("lost their array" if carried == "species" else "reordered")


def test_three_unnamed_columns_matter_only_to_a_run_that_keeps_velocities(lj):
    assert lj.forces("a.xyz", UNNAMED_VECTORS).json["energy"] == pytest.approx(U)
    for option in "--kt 0", "--ignore 5":
        assert lj.run("a.xyz", None, option).json["energy_per_atom"] == pytest.approx(U / 2, rel=1e-4)


def test_the_numbers_in_an_xyz_dump_are_types_and_no_elements(lj):
    assert lj.run("a.xyz", xyz("2 0 0 0", "3 1.5 0 0", comment=" Atoms. Timestep: 0")).status == 0
    assert read_atoms(lj.output).get_masses().tolist() == [1, 1]


def test_selective_dynamics_hold_atoms(lj):
    content = xyz("Ar 0 0 0 F F F", "Ar 1.5 0 0 T T T", columns="selective_dynamics:L:3")
    assert lj.run("a.xyz", content).status == 0
    held, free = read_atoms(lj.output).positions[:, 0]
    assert held == 0 and free < 1.5


def assert_near_state(found, stored):
    """The release that stored it had other arithmetic."""
    assert found.positions == pytest.approx(stored.positions, abs=1e-5)
    largest = np.abs(stored.get_momenta()).max()
    assert found.get_momenta() == pytest.approx(stored.get_momenta(), abs=1e-4 * largest)


def test_md_resumes_from_a_trajectory_of_version_1(lj):
    """The file has steps 0, 4 and 8 of one run. From the second, this release must reach the third."""
    lines = (HERE / "md-trajectory.xyz").read_text().splitlines(keepends=True)
    options = "--core md --thermostat 2 --steps 4 --interval 4"
    assert lj.run("a.xyz", "".join(lines[: len(lines) * 2 // 3]), options).status == 0
    assert ase.io.read(lj.output).info["step"] == 8
    assert_near_state(ase.io.read(lj.output), ase.io.read(HERE / "md-trajectory.xyz"))


def test_version_1_kept_its_units_but_needs_its_potential_again(lj):
    """These are steps 0, 4 and 8 from `written/real.data`, whose coefficients they do not hold."""
    options, pairs = "--core md --cutoff 2.5 --steps 4 --dt 0.1", "--pair 1 1 1 1 --pair 2 2 0.5 0.88"
    lj.run("a.traj", (HERE / "md-real.traj").read_bytes(), options).assert_refused("version 1", "--pair")
    assert lj.run("a.traj", None, options, "--epsilon 1 --sigma 0.9").status == 0
    lines = (HERE / "md-real.xyz").read_text().splitlines(keepends=True)
    lj.run("a.xyz", "".join(lines[: len(lines) * 2 // 3]), options).assert_refused("version 1", "--pair")
    assert lj.run("a.xyz", None, options, pairs).status == 0
    assert_near_state(ase.io.read(lj.output), ase.io.read(HERE / "md-real.xyz"))


CRASH = xyz("X 0 0 0 12 0 0", "X 4 0 0 -12 0 0", columns="momenta:R:3")


def test_a_run_that_stops_leaves_a_state_that_no_later_run_destroys(lj):
    lj.run("a.xyz", CRASH, "--core md --dt 0.02").assert_refused("step 7 failed")
    partial = lj.folder / "out.partial.xyz"
    left = partial.read_bytes()
    assert [frame.info["step"] for frame in ase.io.read(partial, ":")] == [0, 6]
    lj.run("a.xyz", CRASH, "--core md --dt 0.021").assert_refused("out.partial-2.xyz")
    assert lj.run(partial.name, None, "--core md --dt 5e-4 --steps 99").status == 0
    assert np.sign(read_atoms(lj.output).get_momenta()[0, 0]) == -1
    assert partial.read_bytes() == left


@pytest.mark.parametrize("missing", [9, 30, 200])
def test_a_run_that_was_killed_in_mid_frame_goes_on_from_the_one_before(lj, caplog, missing):
    assert lj.run("a.xyz", DIMER, "--steps 20").status == 0
    assert read_atoms(lj.file("b.xyz", lj.output.read_bytes()[:-missing])).info["step"] == 10
    assert "cut short" in caplog.text
    lj.forces("b.xyz", lj.output.read_bytes()[:-2]).assert_refused("cut short")


def test_only_files_that_were_named_are_replaced_and_those_keep_their_mode(lj):
    mine = [lj.file(name, "mine") for name in ("out-energy.png", "out.partial.xyz")]
    lj.file("out.xyz", "old").chmod(0o600)
    for _ in range(2):
        assert Path(lj.run("a.xyz", DIMER).json["plot"]).name == "out-energy-2.png"
    assert [each.read_text() for each in mine] == ["mine"] * 2
    assert stat.S_IMODE(lj.output.stat().st_mode) == 0o600 and len(ase.io.read(lj.output, ":")) == 2


def test_a_second_run_with_the_same_output_is_refused(lj):
    with ThreadPoolExecutor(1) as other, claim(lj.output):
        other.submit(lj.run, "a.xyz", DIMER).result().assert_refused("another run")


@pytest.mark.parametrize("name", ["out.xyz", "out.traj"])
@pytest.mark.parametrize("room", [9000, 9700, 12_345])
def test_a_full_disk_leaves_whole_frames(lj, liquid, name, room):
    lj.output, limits = lj.folder / name, resource.getrlimit(resource.RLIMIT_FSIZE)
    assert lj.forces("a.traj", liquid).status == 0
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        stopped = lj.run("a.traj", None, "--interval 1")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert stopped.status == 1 and "cannot write" in stopped.stderr
    frames = ase.io.read(lj.folder / name.replace(".", ".partial."), ":")
    assert [frame.info["step"] for frame in frames] == list(range(len(frames))) != []
    assert f"The {len(frames)} frames" in stopped.stderr
