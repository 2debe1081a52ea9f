"""The loop's integer reference against floating-point numpy. These are the bounds that the docs state."""

from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiwicha.hw.actor import FeedbackConfig
from kiwicha.hw.config import InputError
from kiwicha.sw.actor import Policy
from kiwicha.sw.feedback import (
    FeedbackReference,
    FeedbackSettings,
    SlowMemoryReference,
    power_values,
    quantize_for_feedback,
    window_features,
)
from kiwicha.sw.feedback.modulator import noise_draws
from kiwicha.sw.feedback.reference import describe
from tests.sw.actor.policies import inovesa_powers

SETTINGS = FeedbackSettings(threshold=500, mean_weight=0.25, deviation_weight=3)
seeds = st.integers(0, 2**32 - 1)


def assert_features_agree(powers, size):
    windows = np.lib.stride_tricks.sliding_window_view(powers, size).astype(float)
    found = window_features(powers, SETTINGS, window=size).T
    mean, deviation, slope, frequency, amplitude, phase, _, margin = found
    np.testing.assert_array_equal(mean, windows.mean(axis=1))
    np.testing.assert_allclose(deviation, windows.std(axis=1), rtol=0, atol=1 / size)
    np.testing.assert_allclose(margin, 500 - windows.std(axis=1), rtol=0, atol=1 / size)
    np.testing.assert_allclose(
        slope, np.polyfit(np.arange(size) / size, windows.T, 1)[0], rtol=1e-5, atol=1e-4
    )

    lines = np.fft.rfft(windows)[:, : size // 2] * 2 / size
    line = lines[np.arange(len(lines)), frequency.astype(int)]
    slack = 1e-5 * np.ptp(windows, axis=1)  # from the rounded twiddle factors
    assert (abs(line) >= abs(lines[:, 1:]).max(axis=1) - 1.5 - slack).all()
    assert (abs(amplitude - abs(line)) <= 0.1 + 2e-4 * abs(line)).all()
    at_newest = line * np.exp(2j * np.pi * frequency * (size - 1) / size)
    error = abs(np.angle(np.exp(1j * np.pi * phase) * at_newest.conj()))
    assert (error * abs(line) <= 0.1 + 1e-3 * abs(line)).all()


@pytest.mark.parametrize("name", ["n128_150uA", "n128_245uA", "n128_260uA", "n128_550uA", "n256_260uA"])
def test_features_of_inovesas_traces_agree_with_numpy(name):
    assert_features_agree(np.rint(inovesa_powers(name)).astype(int), 64)


def test_the_strongest_line_of_a_bursting_beam_is_found():
    powers = np.rint(inovesa_powers("n128_260uA")).astype(int)[:400]
    frequency = window_features(powers, SETTINGS, window=256)[:, 3]
    assert np.median(frequency) * 25 / 256 == pytest.approx(4.21, abs=0.1)


@given(seeds, st.sampled_from([32, 64, 256]), st.sampled_from([1, 100, 32767]))
def test_features_of_any_trace_agree_with_numpy(seed, size, swing):
    rng = np.random.default_rng(seed)
    trace = rng.integers(-20_000, 20_000) + swing * (
        np.sin(rng.uniform(0, 3) * np.arange(size + 5)) + rng.normal(size=size + 5)
    )
    assert_features_agree(np.clip(trace, -32768, 32767).astype(int), size)


def test_reward_and_relative_phase():
    window = np.rint(1000 + 200 * np.cos(2 * np.pi * 5 * np.arange(-63, 1) / 64 + 1)).astype(int)
    state, reward = describe(window, 77, 3 << 30, SETTINGS)
    assert reward / 2**14 == pytest.approx(0.25 * window.mean() - 3 * window.std(), abs=0.05)
    assert state[6] / 2**14 == pytest.approx(1 / np.pi + 0.5, abs=1e-3)


@given(seeds, st.integers(1, 184), st.integers(1, 13), st.floats(0, 4095), st.floats(0.125, 128))
def test_power_is_the_mean_of_the_chosen_pulses(seed, bunches, average, baseline, gain):
    samples = np.random.default_rng(seed).integers(0, 4096, (27, 190, 8))
    settings = FeedbackSettings(first_bunch=2, bunches=bunches, average=average, baseline=baseline, gain=gain)
    chosen = samples[:26, 2 : 2 + bunches].reshape(2, 13, bunches, 8)[:, -average:]
    expected = gain * (chosen.sum(axis=3) - round(8 * baseline)).mean(axis=(1, 2))
    np.testing.assert_allclose(power_values(samples, settings), expected.clip(-32768, 32767), rtol=0, atol=2)


def steady_loop(steps, amplitude, frequency, **changes):
    config, settings = FeedbackConfig(), FeedbackSettings(**changes)
    policy = Policy.from_arrays([np.zeros((2, 8))], [[amplitude, frequency]], ["linear"])
    loop = FeedbackReference(config, settings, quantize_for_feedback(policy, np.ones(8), config))
    return np.concatenate([loop.step(0) for _ in range(63 + steps)])[63 * 13 :], loop.transitions


def test_the_waveform_is_a_sine():
    levels, _ = steady_loop(20, 0.03, 0.0128)
    np.testing.assert_allclose(
        levels, 0.03 * np.sin(2 * np.pi * 0.0128 * np.arange(260)), atol=0.03 * 2 * np.pi / 1024 + 2**-14
    )


def test_noise_has_the_deviation_asked_for_and_follows_its_seed():
    noise = {"amplitude_noise": 0.002, "frequency_noise": 0.01}
    actions = np.array([step.action for step in steady_loop(1000, 0.02, 0.2, **noise)[1]])
    np.testing.assert_allclose(actions.mean(axis=0), [0.02, 0.2], rtol=0.01)
    np.testing.assert_allclose(actions.std(axis=0), [0.002, 0.01], rtol=0.08)
    assert steady_loop(2, 0.02, 0.2, **noise)[1][0].action == tuple(actions[0])
    assert steady_loop(2, 0.02, 0.2, seed=1, **noise)[1][0].action != tuple(actions[0])

    draws = np.array(list(islice(noise_draws(0), 20_000)))
    correlations = np.corrcoef(np.hstack([draws[1:], draws[:-1]]).T)
    np.testing.assert_allclose(correlations, np.eye(4), atol=0.03)


@pytest.mark.parametrize(
    "changes",
    [{"average": 14}, {"bunches": 0}, {"decimation": 2.5}, {"threshold": np.nan}, {"frequency_high": -0.1}],
)
def test_bad_settings_are_refused_by_name(changes):
    with pytest.raises(InputError, match=f"{next(iter(changes))} must be"):
        FeedbackSettings(**changes)


@pytest.mark.parametrize("samples", [np.zeros((1, 1, 7), int), np.full((1, 1, 8), 4096), np.zeros((1, 1, 8))])
def test_bad_samples_are_refused(samples):
    with pytest.raises(InputError, match="the samples"):
        power_values(samples, SETTINGS)


def test_the_slow_memory_follows_scipys_filters():
    from scipy.signal import lfilter

    settings, memory = (
        FeedbackSettings(slow=True, slow_weight=2, swell_weight=1),
        SlowMemoryReference(settle=1),
    )
    powers = np.rint(inovesa_powers("n128_550uA")).astype(int)
    actions = np.rint(500 * np.sin(np.arange(len(powers)) / 90)).astype(int)
    states, penalties = zip(*map(memory.step, powers, actions, [settings] * len(powers)), strict=True)

    def mean(values, name):
        rate = settings.registers[f"{name}_rate"] / 2**16
        assert rate == pytest.approx(1 - np.exp(-1 / getattr(settings, f"{name}_time")), rel=0.01)
        return lfilter([rate], [1, rate - 1], values - values[0]) + values[0]

    def departure(values, name):
        return values - np.append(values[0], mean(values, name)[:-1])

    ripple = departure(departure(powers, "ripple"), "ripple")
    envelope = mean(np.sqrt(mean(ripple**2, "smoothing")), "smoothing")
    level = mean(mean(powers, "smoothing"), "smoothing")
    slow = [[one, departure(one, "short"), departure(one, "long")] for one in (envelope, level)]
    expected = np.column_stack([*slow[0], *slow[1], actions, mean(actions, "long")])
    np.testing.assert_allclose(np.array(states) / 2**14, expected, atol=0.3)
    np.testing.assert_allclose(
        np.array(penalties) / 2**14, abs(expected) @ [0, 1, 0, 0, 2, 0, 0, 0], atol=0.3
    )


@pytest.mark.parametrize(
    "fields", [{"raw": True, "slow": True}, {"swell_weight": 1}, {"interval": 0}, {"long_time": 1e6}]
)
def test_slow_settings_that_cannot_work_are_refused(fields):
    with pytest.raises(InputError, match=next(iter(fields))):
        FeedbackSettings(**fields)
