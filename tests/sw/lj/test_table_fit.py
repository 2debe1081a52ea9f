"""The fitter and the table pipeline's reference, against float64 and ASE."""

import numpy as np
import pytest
from ase.calculators.morse import MorsePotential
from ase.neighborlist import neighbor_list
from hypothesis import given, settings
from hypothesis import strategies as st

from kiwicha.hw.config import InputError
from kiwicha.hw.lj.table import TableShape
from kiwicha.sw.lj.engine.curves import fit
from kiwicha.sw.lj.engine.table_reference import Words, table_terms
from tests.sw.lj.systems import jittered
from tests.sw.lj.tabulated import BUCKINGHAM, GAUSSIAN, KOB_ANDERSEN, MORSE, Formula, lennard_jones

SHAPE, REACH, UNIT = TableShape(), 2.5, 2.0**-14
STEP = REACH / 2**SHAPE.position_fraction


def on_rows(curves, vectors, table=0, shape=SHAPE):
    """The force and energy of each pair, and whether it is too close."""
    fitted = fit(shape, curves, REACH, UNIT)
    words, apart = Words.of(shape, fitted.writes), np.rint(vectors.T / STEP).astype(np.int64)
    forces, energies = (table_terms(shape, words, apart, table, energy=each) for each in (False, True))
    return forces.force.T * UNIT, energies.force[0] * fitted.energy_unit, forces.too_close


def on_atoms(atom, forces):
    return np.stack([np.bincount(atom, each) for each in forces.T], axis=1)


def relative(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def along_diagonal(r):
    return np.outer(r, [0.48, -0.6, 0.64])


@pytest.mark.parametrize(
    "curves", [[lennard_jones()], [MORSE], [BUCKINGHAM], KOB_ANDERSEN], ids=lambda c: str(c[-1])
)
def test_forces_and_energy_are_those_of_float64(curves):
    first, second, r, vectors = neighbor_list("ijdD", jittered(0, 7, 1.06), REACH)
    table = (first + second) % len(curves)
    energy, force = (
        np.choose(table, [getattr(each, name)(r) * (r < each.cutoff) for each in curves])
        for name in ("energy", "force")
    )
    forces, energies, close = on_rows(
        curves, vectors, table, TableShape(rows=256 if len(curves) == 1 else 512)
    )
    assert not close.any()
    assert relative(on_atoms(second, forces), on_atoms(second, vectors * (force / r)[:, None])) < 1.5e-5
    assert energies.sum() == pytest.approx(energy.sum(), abs=2e-6 * np.abs(energy).sum())


def test_morse_is_that_of_ase():
    atoms = jittered(1, 5, 1.1)
    atoms.calc = MorsePotential(epsilon=1, r0=1.12, rho0=5 * 1.12, rcut1=2.5 / 1.12 - 1e-9, rcut2=2.5 / 1.12)
    second, vectors = neighbor_list("jD", atoms, REACH)
    forces, energies, _ = on_rows([MORSE], vectors)
    assert relative(on_atoms(second, forces), atoms.get_forces()) < 2e-5
    assert energies.sum() / 2 == pytest.approx(atoms.get_potential_energy(), rel=2e-6)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(0.3, 4), st.floats(0.6, 1.3), st.floats(1.5, 2.5))
def test_a_pair_is_right_or_flagged_and_swapping_negates_it(epsilon, sigma, cutoff):
    curve, r = lennard_jones(epsilon, sigma, cutoff), np.geomspace(1e-7, 4, 3000)
    forces, _, close = on_rows([curve], along_diagonal(np.concatenate([r, -r])))
    assert np.array_equal(forces[: len(r)], -forces[len(r) :])
    expected = curve.force(r) * (r < cutoff)
    close = close[: len(r)]
    assert close[np.abs(expected) > 2**25 * UNIT].all()
    assert not close[np.abs(expected) < 2**23 * UNIT].any()
    assert np.allclose(forces[: len(r), 2] / 0.64, expected * ~close, rtol=1e-4, atol=4e-4)


def test_soft_atoms_may_overlap():
    r = np.linspace(0, 2.49, 2000)
    forces, energies, close = on_rows([GAUSSIAN], along_diagonal(r))
    assert not close.any()
    assert np.allclose(forces, along_diagonal(GAUSSIAN.force(r)), atol=2e-4)
    assert np.allclose(energies, GAUSSIAN.energy(r), atol=4e-4)


def test_a_pair_below_the_start_of_its_curve_is_too_close():
    curve = Formula("a short table", lennard_jones().energy, 2.5, inner=0.95)
    assert on_rows([curve], along_diagonal([0.9499, 0.9502]))[2].tolist() == [True, False]


@pytest.mark.parametrize(
    ("energy", "words"),
    [
        (lambda r: np.sin(900 * r) / 900, "cannot follow odd near r = .* accuracy"),
        (lambda r: lennard_jones().energy(r) - (r.real < 1.5), r"cannot follow odd near r = 1\.5"),
        (lambda r: r * np.nan, "odd has no finite value"),
    ],
)
def test_what_the_rows_cannot_follow_is_refused(energy, words):
    with pytest.raises(InputError, match=words):
        fit(SHAPE, [Formula("odd", energy, 2.5)], REACH, UNIT)


def test_equal_curves_share_rows_and_too_many_are_refused():
    assert fit(SHAPE, [MORSE] * 4, REACH, UNIT).error < 1e-5
    with pytest.raises(InputError, match=r"want \d+ rows .* has 256"):
        fit(SHAPE, [lennard_jones(sigma=1 - at / 20) for at in range(4)], REACH, UNIT)


def test_an_exception_in_a_curve_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        fit(SHAPE, [Formula("broken", lambda r: 1 // 0, 2.5)], REACH, UNIT)
