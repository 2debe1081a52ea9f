"""The C calls of `lj-engine` and `lj-md` under the sanitizers, against Python on the reference."""

import itertools
import subprocess
from pathlib import Path

import numpy as np
import pytest

from kiwicha.sw.lj import EngineForces, LennardJones, MdSimulation
from kiwicha.sw.lj.c import write_lj_engine_library, write_lj_md_library
from tests.hw.lj.engines import SINGLE, TINY, TINY_MD, TINY_TABLE
from tests.sw.lj.systems import moving, random_mixture


def described(atoms, potential, kinds):
    table = potential.table("012")
    integers = np.concatenate([[len(atoms)], atoms.pbc, kinds]).astype(np.int32).tobytes()
    return (
        integers
        + np.vstack([atoms.cell, table.epsilon, table.sigma, table.cutoff, atoms.positions]).tobytes()
    )


def checked(tmp_path, core, given, checks=None):
    """What the core's checks print, once they have passed."""
    options = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-I."]
    options += ["-fsanitize=address,undefined", "-fno-sanitize-recover"]
    sources = [Path(__file__).with_name(f"{checks or core}_checks.c"), *tmp_path.glob("*.c")]
    subprocess.run(["cc", *options, *sources, "-ldl", "-lm", "-o", "checks"], cwd=tmp_path, check=True)
    done = subprocess.run(
        ["./checks", f"./kiwicha_lj_{core}.so"], cwd=tmp_path, input=given, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return np.frombuffer(done.stdout)


@pytest.mark.parametrize("config", [TINY, SINGLE], ids=lambda config: config.format)
def test_c_agrees_with_python(tmp_path, config):
    write_lj_engine_library(tmp_path, config)
    given, expected = b"", []
    for seed, pbc in enumerate(itertools.product([False, True], repeat=3)):
        atoms, potential, kinds, _ = random_mixture(seed, pbc, 2.5 + seed / 3, 5 - seed % 4)
        potential = LennardJones(**{**vars(potential), "shift": True})
        given += described(atoms, potential, kinds)
        found = EngineForces(config, "reference").compute(atoms, potential, species=kinds)
        expected += [found.energy, found.pairs, *found.virial_tensor.ravel(), *found.forces.ravel()]
    assert checked(tmp_path, "engine", given).tolist() == expected


@pytest.mark.long
def test_c_takes_any_curve_with_charges_and_exclusions(tmp_path):
    write_lj_engine_library(tmp_path, TINY_TABLE)
    checked(tmp_path, "engine", b"", "table")


@pytest.mark.long
def test_c_moves_atoms_as_python_does(tmp_path):
    write_lj_md_library(tmp_path, TINY_MD)
    given, expected = b"", []
    for seed, pbc in enumerate(itertools.product([False, True], repeat=3)):
        atoms, potential, kinds, _ = random_mixture(seed, pbc, 2.5 + seed / 5, 3 + seed % 2)
        atoms = moving(atoms, masses=kinds + 1)
        given += described(atoms, potential, kinds) + atoms.get_momenta().tobytes()
        md = MdSimulation(atoms, potential, dt=0.005, kt=1, damping=0.1, species=kinds, device="reference")
        last, end = md.run(3), md.atoms()
        expected += [md.first_sample().potential, last.potential, last.kinetic]
        expected += [*end.positions.ravel(), *end.get_momenta().ravel()]
    assert checked(tmp_path, "md", given).tolist() == expected
