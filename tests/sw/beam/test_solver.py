"""The solver against Inovesa, against theory, and against the same equations in plain numpy."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import constants

from kiwicha.hw.config import InputError
from kiwicha.sw.beam import Bunch, Grid, GridError, Machine, simulate
from tests.support import shared


def inovesa(name):
    return np.loadtxt(shared(f"inovesa/{name}.csv"), delimiter=",", skiprows=1)


def test_the_impedance_is_inovesas():
    frequency, real, imaginary = inovesa("impedance_n128").T
    np.testing.assert_allclose(Machine().impedance(frequency), real + 1j * imaginary, rtol=2e-3, atol=2)
    assert Machine().bunch_length_m == pytest.approx(1.382966e-3, rel=1e-6)


@pytest.mark.filterwarnings("ignore:.*the grid's edge")
@pytest.mark.parametrize(("points", "current"), [(128, 150), (128, 245), (128, 260), (256, 260), (128, 550)])
def test_a_run_agrees_with_inovesa(points, current):
    time, length, spread, power, _ = inovesa(f"n{points}_{current}uA")[-2500:].T
    found = simulate(current, time[-1], grid=Grid(points=points, steps=points * 200 // 128)).summary()
    tolerance = 0.005 if current < 250 else 0.03
    assert found["bunch_length"] == pytest.approx(length.mean(), rel=tolerance)
    assert found["energy_spread"] == pytest.approx(spread.mean(), rel=tolerance)
    assert found["mean_power_w"] == pytest.approx(power.mean(), rel=0.05)
    if current < 250:
        assert found["fluctuation"] < (3e-4 if current == 150 else 2e-3)
    else:
        assert found["fluctuation"] == pytest.approx(power.std() / power.mean(), rel=0.3)
    if current == 260:
        assert min(abs(found["line"] - 4.2), abs(found["line"] / 2 - 4.2)) < 0.05
    if current <= 260:  # so below 1e-4 that nothing was ever rescaled
        assert found["charge_lost"] < 1e-5


def wake(profile, current, machine, grid):
    size, length = 8 * grid.points, machine.bunch_length_m
    impedance = machine.impedance(np.fft.rfftfreq(size, grid.cell * length / constants.c))
    omega, spread = 2 * np.pi * machine.synchrotron_frequency_hz, machine.energy_spread * machine.energy_ev
    scale = current * 1e-6 * constants.c / (omega * length * spread)
    return scale * np.fft.irfft(impedance * np.fft.rfft(profile, size))[: grid.points]


def shifted(rows, origins):
    """Each row's cubic interpolation at its own indices plus its origin, with zeros outside."""
    out = np.zeros_like(rows)
    for row, target, origin in zip(np.pad(rows, ((0, 0), (20, 20))), out, origins, strict=True):
        nodes = np.floor(origin) + np.arange(-1, 3)
        for node in nodes:
            weight = np.prod([(origin - other) / (node - other) for other in nodes if other != node])
            target += weight * row[20 + int(node) :][: len(target)]
    return out


@settings(max_examples=6)
@given(
    st.sampled_from(
        [Grid(), Grid(points=144, steps=100, extent=6.5), Grid(points=112, steps=325, extent=5.5)]
    ),
    st.floats(0, 300),
    st.lists(st.floats(-0.2, 0.2), min_size=3, max_size=3),
)
def test_the_compiled_steps_are_the_equations(grid, current, modulation):
    machine = Machine(damping_time_s=1.5e-3)
    bunch = Bunch(current, machine, grid)
    bunch.wait(0.2)
    psi, axis, cell, angle = bunch.density, grid.axis, grid.cell, 2 * np.pi / grid.steps
    beta = 1 / (2 * np.pi * machine.synchrotron_frequency_hz * machine.damping_time_s)
    for u in modulation:
        force = (1 + u) * axis - wake(psi.sum(axis=1) * cell, current, machine, grid)
        psi = shifted(psi, -force * angle / cell)
        flux = (axis[1:] + axis[:-1]) / 2 * (psi[:, 1:] + psi[:, :-1]) / 2 + np.diff(psi) / cell
        psi += 2 * beta * angle * np.diff(np.pad(flux, ((0, 0), (1, 1)))) / cell
        psi = shifted(psi.T, axis * angle / cell).T
    power = bunch.advance(modulation)[-1]
    np.testing.assert_allclose(bunch.density, psi, atol=3e-7)

    frequency = np.fft.rfftfreq(8 * grid.points, cell * machine.bunch_length_m / constants.c)
    spectrum = abs(np.fft.rfft(psi.sum(axis=1) * cell**2, 8 * grid.points)) ** 2
    seen = machine.impedance(frequency).real * spectrum * (1 - np.exp(-((frequency / 23e9) ** 2)))
    expected = 2 * (current * 1e-6) ** 2 / machine.revolution_frequency_hz * np.trapezoid(seen, frequency)
    assert power == pytest.approx(expected, rel=2e-4, abs=1e-12)


def test_below_the_threshold_it_settles_to_the_haissinski_equilibrium():
    assert simulate(150, 400, grid=Grid()).summary()["bunch_length"] == pytest.approx(1.0712, rel=0.005)


def test_a_stronger_rf_shortens_the_bunch_as_its_square_root():
    bunch = Bunch(0, Machine(damping_time_s=6e-4), Grid())
    bunch.advance(np.full(40 * 200, 0.21))
    assert bunch.moments() == pytest.approx((1 / 1.1, 1, 0), abs=0.003)


@settings(max_examples=10)
@given(st.lists(st.integers(0, 450), max_size=4))
def test_how_the_steps_are_grouped_changes_nothing(cuts):
    modulation, whole = 0.05 * np.sin(np.arange(450) / 7), Bunch(260, grid=Grid())
    twin = whole.copy()
    parts = [twin.advance(part) for part in np.split(modulation, sorted(cuts))]
    np.testing.assert_array_equal(np.concatenate(parts), whole.advance(modulation))


@pytest.mark.parametrize(
    ("current", "options", "words"),
    [
        (260, {"grid": Grid(points=64)}, "too coarse.*128 points"),
        (260, {"grid": Grid(extent=9)}, "too coarse.*192 points"),
        (260, {"machine": Machine(gap_m=0.016), "grid": Grid()}, "too coarse"),
        (260, {"grid": Grid(steps=50)}, "too few.*100"),
        (260, {"machine": Machine(damping_time_s=1e-4), "grid": Grid()}, "too few"),
        (900, {"grid": Grid()}, "too high.*192 points over an extent of 9"),
        (5000, {"grid": Grid()}, "too high.*400 steps"),
    ],
)
def test_a_grid_that_cannot_tell_the_truth_is_refused(current, options, words):
    with pytest.raises(GridError, match=words), warnings.catch_warnings(action="ignore"):
        simulate(current, 10, **options)


def test_structure_finer_than_the_cells_is_refused(monkeypatch):
    monkeypatch.setattr(Grid, "check", lambda *_: None)
    with pytest.raises(GridError, match="finer than a cell"):
        simulate(260, 60, grid=Grid(points=80))


def test_charge_that_leaves_is_made_up_with_a_warning():
    with pytest.warns(UserWarning, match="grid's edge") as caught:
        bunch = simulate(550, 10, grid=Grid()).bunch
    assert len(caught) == 1
    assert 0.01 < bunch.charge_lost < 0.1
    assert bunch.density.sum() * bunch.grid.cell**2 == pytest.approx(1, abs=1.1e-4)


@pytest.mark.filterwarnings("error")
def test_the_default_grid_grows_with_the_bunch():
    bunch = simulate(550, 10).bunch
    assert (bunch.grid.points, bunch.grid.extent) == (384, 9)
    assert bunch.charge_lost < 1e-3


@pytest.mark.parametrize("machine", [Machine(gap_m=0.016), Machine(damping_time_s=1e-4)])
def test_the_default_grid_suits_another_machine(machine):
    assert simulate(0, 0.2, machine=machine).summary()["bunch_length"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("modulation", [[np.nan], [np.inf], [[0.0]]])
def test_a_modulation_that_is_no_number_is_refused(modulation):
    with pytest.raises(InputError, match="modulation"):
        Bunch(100).advance(modulation)


@pytest.mark.parametrize(
    "text",
    [b"gap_m = 0.03\nenergy_ev = 1300000000", b"\xef\xbb\xbf# ring\r\ngap_m=3e-2\r\nenergy_ev=1.3e9\r\n"],
)
def test_a_machine_file_is_read_however_it_was_saved(tmp_path, text):
    (tmp_path / "ring.toml").write_bytes(text)
    assert Machine.read(tmp_path / "ring.toml") == Machine(gap_m=0.03, energy_ev=1.3e9)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"gap = 0.03", "no field 'gap'; use gap_m"),
        (b"gap_m = 32", "gap_m must be"),
        (b"gap_m = '0.03'", "gap_m must be"),
        (b"gap_m = nan", "gap_m must be"),
        (b"gap_m = 0,03", "not TOML.*line 1"),
        (b"\xff\xfd", "UTF-8"),
        (b"", "sets no field"),
        (b"energy_ev = 2.9e9", "rf_voltage_v must exceed"),
        (b"#" * (2 << 20), "larger than"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_bad_machine_file_is_refused_by_name(tmp_path, text, words):
    (tmp_path / "ring.toml").write_bytes(text)
    with pytest.raises(InputError, match=f"ring.toml.*{words}"):
        Machine.read(tmp_path / "ring.toml")
