"""What a study needs of `kiwicha lj run`: a temperature that ramps, and files that MDAnalysis opens."""

from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms

from kiwicha.sw.lj import read_atoms
from tests.cli.atom_files import DIMER, Commands, xyz
from tests.sw.lj.systems import jittered, moving

HERE = Path(__file__).parent


@pytest.fixture
def lj(tmp_path):
    return Commands(tmp_path)


@pytest.mark.parametrize("core", ["engine", "pair", "md"])
@pytest.mark.parametrize(("start", "end"), [(0.2, 3), (3, 0)])
def test_the_temperature_follows_its_ramp(lj, core, start, end):
    ase.io.write(lj.folder / "gas.xyz", jittered(0, side=6, spacing=2))
    options = f"--kt {start} --thermostat {start} --ramp-to {end} --damping 0.005 --dt 0.005 --cutoff 1.2"
    assert lj.run("gas.xyz", None, options, "--mass 1 --steps 200 --interval 20 --core", core).status == 0
    kts = [frame.get_kinetic_energy() / 1.5 / len(frame) for frame in ase.io.read(lj.output, ":")]
    assert kts == pytest.approx(np.linspace(start, end, 11), rel=0.2, abs=0.1)


def test_a_ramp_in_kelvin(lj):
    ase.io.write(lj.folder / "gas.xyz", jittered(0, side=7, spacing=5))
    options = "--epsilon 0.01 --sigma 3 --thermostat-kelvin 10 --ramp-to-kelvin 300 --dt-fs 5 --damping 0.5"
    assert lj.run("gas.xyz", None, options, "--steps 40").status == 0
    assert ase.io.read(lj.output).get_temperature() == pytest.approx(300, rel=0.15)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(("suffix", "tilt"), [("gsd", 0), ("pdb", 0), ("pdb", 1.5)])
@pytest.mark.parametrize("names", [["Ar", "Kr"], ["A", "Big"]])
def test_mdanalysis_opens_a_trajectory_with_its_cell_and_species(lj, suffix, tilt, names):
    import MDAnalysis

    cell = f'Lattice="0 5 0 {-6} {tilt} 0 0 {tilt} 7"'
    content = xyz(f"{names[0]} 0 0 0", f"{names[1]} 0 6.5 0", f"{names[0]} 1 1 2", comment=cell)
    for name in "out.xyz", f"out.{suffix}":
        lj.output = lj.folder / name
        assert lj.run("a.xyz", content, "--kt 1 --interval 5").status == 0
    universe, frames = MDAnalysis.Universe(str(lj.output)), ase.io.read(lj.folder / "out.xyz", ":")
    assert universe.atoms.names.tolist() == [*names, names[0]] and len(frames) == 3
    for step, frame in zip(universe.trajectory, frames, strict=True):
        assert step.dimensions == pytest.approx(frame.cell.cellpar(), abs=0.01)
        distances = MDAnalysis.lib.distances.distance_array(step.positions, step.positions, step.dimensions)
        assert distances == pytest.approx(frame.get_all_distances(mic=True), abs=3e-3)


def test_gsd_holds_a_tilted_cell_as_its_schema_says(lj):
    import gsd.hoomd

    atoms = moving(jittered(0, side=2))
    atoms.set_cell([[0, 3, 1], [3, 1, 0], [1, 0, 4]])
    atoms.positions[0] += 3 * atoms.cell[1]
    ase.io.write(lj.folder / "a.traj", atoms)
    lj.output = lj.folder / "out.gsd"
    assert lj.run("a.traj", None, "--epsilon 0").status == 0
    with gsd.hoomd.open(lj.output) as file:
        (a, b, c, xy, xz, yz), particles = file[0].configuration.box, file[0].particles
    box = np.array([[a, 0, 0], [xy * b, b, 0], [xz * c, yz * c, c]])
    assert np.abs(particles.position @ np.linalg.inv(box)).max() <= 0.5
    theirs = Atoms(positions=particles.position + particles.image @ box, cell=box, pbc=True)
    for mic in True, False:
        assert theirs.get_all_distances(mic) == pytest.approx(atoms.get_all_distances(mic), abs=1e-5)


@pytest.mark.parametrize("suffix", ["gsd", "xyz"])
def test_a_stored_trajectory_of_version_3_opens_whole(lj, suffix):
    """Of `written/ions.data`, after `lj run --cutoff 2.5 --steps 4 --interval 2`."""
    atoms = read_atoms(path := HERE / f"ions.{suffix}")
    assert (atoms.info["step"], atoms.get_kinetic_energy()) == pytest.approx(
        (4, 8 * (2.05661705 - 0.13302056))
    )
    found = lj.forces(path.name, path.read_bytes(), "--cutoff 2.5").json
    assert (found["coulomb"], found["energy"]) == ("ewald", pytest.approx(8 * -2.05661705, rel=2e-5))


def test_gsd_of_others_or_that_is_cut_short_is_refused(lj):
    import gsd.hoomd

    with gsd.hoomd.open(lj.folder / "theirs.gsd", "w") as file:
        file.append(gsd.hoomd.Frame())
    lj.forces("theirs.gsd", None).assert_refused("Kiwicha's own")
    lj.forces("short.gsd", (HERE / "ions.gsd").read_bytes()[:-300]).assert_refused("short.gsd")


def test_what_pdb_cannot_hold_is_refused(lj):
    lj.output = lj.folder / "out.pdb"
    lj.run("a.xyz", DIMER.replace("Kr", "Solvent")).assert_refused("four letters", ".gsd")
    assert not lj.output.exists()
