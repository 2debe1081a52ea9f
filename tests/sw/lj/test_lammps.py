"""Real LAMMPS on the engine's RTL, against its own `lj/cut`. `make lammps` provides it, and runs these."""

import numpy as np
import pytest

from kiwicha.hw.config import InputError
from kiwicha.sw.lj import LammpsForces, LennardJones

lammps = pytest.importorskip("lammps", reason="LAMMPS is absent; run `make lammps`").lammps

# Kob and Andersen's mixture.
PAIRS = {("1", "1"): (1, 1, 2.5), ("1", "2"): (1.5, 0.8, 2.0), ("2", "2"): (0.5, 0.88, 2.2)}
OWN = "pair_style lj/cut 2.5\n" + "".join(
    f"pair_coeff {a} {b} {e} {s} {c}\n" for (a, b), (e, s, c) in PAIRS.items()
)
ZERO = "pair_style zero 2.5 nocoeff\npair_coeff * *\n"
THERMO = ("pe", "press", "pxx", "pyy", "pzz", "pxy", "pxz", "pyz")


def mixture(pair_style, boundary="p p p", then=""):
    lmp = lammps(cmdargs=["-log", "none", "-screen", "none"])
    lmp.commands_string(f"""
        units lj
        boundary {boundary}
        atom_style bond
        atom_modify map yes sort 5 1.0
        lattice fcc 1.1
        region box prism -2 3 0 5 1 6 {"1 -2 1" if boundary == "p p p" else "0 0 0"}
        create_box 2 box bond/types 1 extra/bond/per/atom 2 extra/special/per/atom 8
        create_atoms 1 box
        set group all type/fraction 2 0.2 5
        displace_atoms all random 0.05 0.05 0.05 9
        mass * 1
        velocity all create 2 1 loop geom
        neigh_modify every 1 delay 0 check yes
        fix move all nve
        thermo_style custom step {" ".join(THERMO)}
        {pair_style}
        {then}
    """)
    return lmp


def assert_agree(ours, theirs):
    for name in THERMO:
        assert ours.get_thermo(name) == pytest.approx(theirs.get_thermo(name), rel=1e-5, abs=2e-5), name
    found, expected = (np.array(each.gather_atoms("f", 1, 3)) for each in (ours, theirs))
    assert np.linalg.norm(found - expected) < 2e-5 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("boundary", "option"), [("p p p", "shift"), ("p p p", "tail"), ("p p s", None), ("s s s", "shift")]
)
def test_a_binary_mixture_agrees_in_energy_pressure_and_forces(boundary, option):
    ours, theirs = (
        mixture(ZERO, boundary),
        mixture(OWN, boundary, f"pair_modify {option} yes" if option else ""),
    )
    potential = LennardJones(cutoff=2.5, pairs=PAIRS, shift=option == "shift", tail=option == "tail")
    with LammpsForces(ours, potential) as engine:
        for steps in (0, 20):
            engine.run(f"run {steps}")
            theirs.command(f"run {steps}")
            assert_agree(ours, theirs)
    assert engine.last.cycles > 1000


def test_exclusions_follow_atoms_that_lammps_reorders():
    bonds = [(1, 2), (101, 102)]
    bonding = "bond_style zero\nbond_coeff *\n" + "".join(
        f"create_bonds single/bond 1 {a} {b}\n" for a, b in bonds
    )
    ours, theirs = mixture(ZERO), mixture(OWN, then=bonding)
    with LammpsForces(ours, LennardJones(cutoff=2.5, pairs=PAIRS), exclude=bonds) as engine:
        engine.run("run 15")
    theirs.command("run 15")
    assert (np.diff(ours.numpy.extract_atom("id")[:400]) < 0).any()
    assert_agree(ours, theirs)


def test_an_error_of_the_engine_stops_lammps_and_names_the_atoms():
    lmp = mixture(ZERO)
    engine = LammpsForces(lmp, LennardJones(cutoff=2.5, pairs=PAIRS))
    engine.run("run 3\nset atom 40 x 1 y 2 z 5\nset atom 77 x 1 y 2 z 5.01")
    with pytest.raises(InputError, match=r"step 3, atom IDs (40 and 77|77 and 40)"):
        engine.run("run 100\nrun 100")
    assert lmp.extract_global("ntimestep") == 3


def test_an_error_in_mid_run_is_raised_even_if_nobody_checks():
    lmp = mixture(ZERO, then="timestep 0.04")
    with (
        pytest.raises(InputError, match="sigma apart"),
        LammpsForces(lmp, LennardJones(cutoff=2.5, pairs=PAIRS)),
    ):
        lmp.command("run 1000")
    assert 0 < lmp.extract_global("ntimestep") < 100


@pytest.mark.parametrize("weights", ["0 0 0", "0 1 1", "1 0 1", "0 0.25 0.5"])
def test_special_bonds_weigh_pairs_as_in_lammps(weights):
    chain = f"special_bonds lj {weights}\nbond_style zero\nbond_coeff *\n" + "".join(
        f"create_bonds single/bond 1 {a} {a + 1}\n" for a in (1, 2, 3)
    )
    ours, theirs = mixture(ZERO, then=chain), mixture(OWN, then=chain)
    with LammpsForces(ours, LennardJones(cutoff=2.5, pairs=PAIRS), device="reference") as engine:
        engine.run("run 2")
        theirs.command("run 2")
        assert_agree(ours, theirs)


def test_a_fix_that_needs_the_forces_must_come_after():
    frozen, potential = "fix hold all setforce 0 0 0", LennardJones(cutoff=2.5, pairs=PAIRS)
    with pytest.raises(InputError, match=r"fix hold \(setforce\)"):
        LammpsForces(mixture(ZERO, then=frozen), potential)
    lmp = mixture(ZERO)
    LammpsForces(lmp, potential, device="reference").run(f"{frozen}\nrun 1")
    assert not np.any(lmp.gather_atoms("f", 1, 3))


@pytest.mark.parametrize(
    ("pair_style", "then", "words"), [(ZERO, "run_style respa 2 2", "respa"), (OWN, "", "pair_style lj/cut")]
)
def test_what_would_be_stale_or_doubled_is_refused(pair_style, then, words):
    engine = LammpsForces(mixture(pair_style), LennardJones(cutoff=2.5, pairs=PAIRS), device="reference")
    with pytest.raises(InputError, match=words):
        engine.run(f"{then}\nrun 2")


@pytest.mark.parametrize(
    ("commands", "words"),
    [
        ("compute e all pe/atom", "pe/atom"),
        ("compute s all stress/atom NULL", "stress/atom"),
        ("neigh_modify exclude type 1 2", "neigh_modify exclude"),
        ("pair_style hybrid lj/cut 2.5\npair_coeff * * lj/cut 1 1", "sub-style lj/cut"),
    ],
)
def test_what_would_miss_or_gain_pairs_is_refused(commands, words):
    engine = LammpsForces(mixture(ZERO), LennardJones(cutoff=2.5, pairs=PAIRS), device="reference")
    engine.run("minimize 0 0 2 4\nrun 1")
    with pytest.raises(InputError, match=words):
        engine.run(f"{commands}\nrun 0")
