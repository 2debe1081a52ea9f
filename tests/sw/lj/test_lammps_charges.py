"""Charges and other curves in real LAMMPS, against its own pair styles. `make lammps` runs these."""

import numpy as np
import pytest

from bench._water import CUTOFF, MOVE, OWN, PAIRS, water
from kiwicha.hw.config import InputError
from kiwicha.sw.lj import LammpsForces, Potential

pytest.importorskip("lammps", reason="LAMMPS is absent; run `make lammps`")

THERMO = ("pe", "pxx", "pyy", "pzz", "pxy", "pxz", "pyz")
SHOWN = f"thermo_style custom step {' '.join(THERMO)}\n"
# LAMMPS's own table of erfc is less exact than the core's.
EXACT = OWN + "pair_modify table 0\n" + SHOWN
IDLE = f"pair_style coul/long {CUTOFF}\npair_coeff * *\n" + SHOWN
ZERO = "pair_style zero 2 nocoeff\npair_coeff * *\n" + SHOWN
PPPM = "kspace_style pppm 1e-4\n"


def engine_in(lmp, coulomb="ewald", device="reference", **fields):
    return LammpsForces(lmp, Potential(cutoff=CUTOFF, pairs=PAIRS, coulomb=coulomb, **fields), device=device)


def assert_agree(ours, theirs, tolerance=5e-5):
    found, expected = (np.array(each.gather_atoms("f", 1, 3)) for each in (ours, theirs))
    assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)
    # The excluded pairs' term is 70 kcal/mol a molecule, and cancels most of the self term.
    assert ours.get_thermo("pe") == pytest.approx(theirs.get_thermo("pe"), abs=2e-4 * ours.get_natoms())
    found, expected = (np.array([each.get_thermo(name) for name in THERMO[1:]]) for each in (ours, theirs))
    assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("device", ["reference", pytest.param("rtl", marks=pytest.mark.long)])
def test_water_under_pppm_and_shake(device):
    ours, theirs = water(4, IDLE + PPPM), water(4, EXACT + PPPM)
    with engine_in(ours, device=device) as engine:
        # Each of these makes LAMMPS choose another gewald.
        for commands in (
            MOVE,
            "kspace_style ewald 1e-6",
            "change_box all x scale 1.1 triclinic xy final 2\n" + PPPM,
        ):
            if "triclinic" in commands:
                commands = "kspace_style none\n" + commands
            engine.run(f"{commands}\nrun 3")
            theirs.commands_string(f"{commands}\nrun 3")
            assert_agree(ours, theirs)


@pytest.mark.parametrize(
    "commands",
    [
        "special_bonds lj 0 0.5 1 coul 0 0.8333 1\n" + PPPM,
        "special_bonds lj 0 0 0 coul 1 0 0\ndielectric 2\n" + PPPM,
        "change_box all z delta -1 1 boundary p p f\n" + PPPM + "kspace_modify slab 3",
    ],
    ids=["weights", "dielectric", "slab"],
)
def test_lammps_own_settings_hold(commands):
    ours, theirs = water(4, IDLE + commands), water(4, EXACT + commands)
    engine_in(ours).run("run 0")
    theirs.command("run 0")
    assert_agree(ours, theirs)


def test_lammps_needs_no_long_neighbour_lists():
    given = PPPM + "kspace_modify gewald 0.3\n"
    ours, theirs = water(4, IDLE.replace(str(CUTOFF), "1") + given), water(4, EXACT + given)
    engine_in(ours).run(MOVE + "run 3")
    theirs.commands_string(MOVE + "run 3")
    assert_agree(ours, theirs)


@pytest.mark.parametrize(
    ("coulomb", "fields", "own"),
    [
        ("dsf", {"coulomb_alpha": 0.2}, EXACT.replace("coul/long", "coul/dsf 0.2")),
        ("ewald", {}, EXACT + "kspace_style ewald 1e-9"),
    ],
    ids=["dsf", "ewald"],
)
def test_with_no_kspace_style_all_terms_are_ours(coulomb, fields, own):
    ours, theirs = water(4, ZERO), water(4, own)
    engine = engine_in(ours, coulomb, **fields)
    for commands in "run 0", "set type 1 charge -0.5\nset type 2 charge 0.25\nrun 0":
        engine.run(commands)
        theirs.commands_string(commands)
        assert_agree(ours, theirs)


@pytest.mark.parametrize(
    ("fields", "commands", "words"),
    [
        ({"coulomb": "dsf"}, "", "coulomb='ewald'"),
        ({"coulomb_cutoff": 8}, "", "up to 9"),
        ({"coulomb_alpha": 0.3}, "", "coulomb_alpha"),
        ({}, "pair_modify compute yes", "count twice"),
        ({}, "kspace_style none\npair_style coul/cut 9\npair_coeff * *", "count twice"),
        ({}, "neigh_modify exclude type 1 1", "neigh_modify exclude"),
    ],
)
def test_what_would_lose_or_double_charges_is_refused(fields, commands, words):
    engine = engine_in(water(3, IDLE + PPPM), **fields)
    with pytest.raises(InputError, match=words):
        engine.run(f"{commands}\nrun 0")
