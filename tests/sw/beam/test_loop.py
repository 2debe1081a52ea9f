"""The loop's timing, the environment, and the shipped policy on the Verilog."""

import dataclasses

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st

from kiwicha.hw.actor import FeedbackConfig
from kiwicha.hw.config import InputError
from kiwicha.sw.actor import Policy
from kiwicha.sw.beam import BeamEnv, BeamPolicy, Bunch, Grid, Machine, evaluate_policy
from kiwicha.sw.beam.ring import Ring
from kiwicha.sw.feedback import FeedbackReference, power_values

CONFIG = FeedbackConfig()
TURNS_A_STEP = Machine().turns_a_period / 200


def random_policy(environment, **changes):
    rng, loop = np.random.default_rng(0), environment.loop
    loop = environment.loop = dataclasses.replace(
        loop, settings=dataclasses.replace(loop.settings, **changes)
    )
    states = [environment.reset(seed=0)[0]]
    states += [environment.step(np.zeros(environment.action_space.shape))[0] for _ in range(100)]
    states = np.array(states)
    policy = Policy.from_arrays(
        [rng.normal(0, 0.3, (*environment.action_space.shape, states.shape[1]))],
        [0],
        ["tanh"],
        state_mean=states.mean(axis=0),
        state_deviation=states.std(axis=0) + 1,
    ).with_action_range(*loop.action_range, squashed=True)
    return BeamPolicy(policy=policy, calibration=states, loop=loop, machine=Machine(), current_ua=260)


@settings(max_examples=10)
@given(st.integers(1, 20), st.integers(1, 13))
def test_the_ring_delays_the_modulation_and_samples_every_turn(delay, turns):
    start = Bunch(260, grid=Grid())
    ring, powers = Ring([start.copy()], delay, record=True), []
    for _ in range(60 // turns):
        ring.modulate(np.full(turns, 2.0**-5))
        powers.extend(ring.advance(turns)[0])
    (power,), (modulation,) = ring.history()
    steps = np.arange(len(power))
    np.testing.assert_allclose(modulation * 32, np.clip(steps + 0.5 - delay / TURNS_A_STEP, 0, 1), atol=1e-9)
    known = np.arange(len(power) + 1) * TURNS_A_STEP, np.append(start.power, start.advance(modulation))
    np.testing.assert_allclose(powers, np.interp(np.arange(len(powers)) + 1, *known))


def test_the_cavity_fills_with_its_time_constant():
    ring, filling = (
        Ring([Bunch(260, grid=Grid())], 1, record=True, cavity_s=7.3e-6),
        7.3e-6 * Machine().revolution_frequency_hz,
    )
    for turns in 1, 30, 69:
        ring.modulate(np.full(turns, 0.01))
        ring.advance(turns)
    (modulation,) = ring.history()[1]
    turns = np.arange(len(modulation)) * TURNS_A_STEP - 1
    np.testing.assert_allclose(modulation[2:], -0.01 * np.expm1(-turns[2:] / filling), atol=3e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("raw", [False, True])
def test_the_environment_passes_gymnasiums_checker(raw):
    check_env(gymnasium.make("kiwicha/Beam-v0", raw=raw, noise=2).unwrapped)


@pytest.mark.parametrize("raw", [False, True])
def test_states_rewards_and_modulation_are_the_cores(raw, monkeypatch):
    environment = BeamEnv(raw=raw, noise=3)
    policy, values = random_policy(environment), []
    core = FeedbackReference(CONFIG, policy.loop.settings, quantized := policy.quantize(CONFIG))

    def spy(*arguments):
        values.append(power_values(*arguments).item())
        return np.array(values[-1:])

    monkeypatch.setattr("kiwicha.sw.beam.environment.power_values", spy)
    state, _ = environment.reset(seed=1)
    levels = [core.step(value) for value in values][-1]
    low, high = policy.loop.action_range
    for _ in range(40):
        # Half a step keeps the trip through [-1, 1] from rounding the amplitude down.
        action = quantized(state)[0]
        action[0] = (np.floor(action[0] * 2**15) + 0.5) / 2**15
        following, reward, terminated, _, info = environment.step(2 * (action - low) / (high - low) - 1)
        assert info["modulation"] == levels.mean()
        levels, made = core.step(values[-1]), core.transitions[-1]
        assert (made.state, made.next_state) == (tuple(state), tuple(following))
        assert (made.reward, made.done) == (reward, terminated)
        state = following
        if terminated:
            break
    assert len(core.transitions) > 10


def test_the_detector_gives_12_bits_with_the_noise_asked_for():
    loop, rng = BeamEnv().loop, np.random.default_rng(0)
    samples = loop.digitize(np.array([0, loop.full_scale_w, 9 * loop.full_scale_w]), 0, rng)
    assert samples.shape == (3, 1, 8)
    assert (samples[0].max(), samples[1].max(), samples[2].min()) == (loop.settings.baseline, 4095, 4095)
    assert loop.digitize(np.full(5000, 0.1), 5, rng).std(axis=0) == pytest.approx(5, rel=0.05)


def test_an_episode_ends_at_the_threshold_or_is_cut_at_its_length():
    environment = BeamEnv(raw=True, periods=8)
    for gain, expected in ((0, (False, True)), (1, (True, False))):
        environment.reset(seed=0)
        for step in range(263):
            resonant = gain * np.sin(2 * np.pi * 2.03 * step * 10 / Machine().turns_a_period)
            if any(ended := environment.step(np.array([resonant]))[2:4]):
                break
        assert ended == expected


@pytest.mark.parametrize("raw", [False, True])
def test_the_verilog_closes_the_loop_as_its_reference_does(raw):
    # The low threshold ends episodes, so that restarts are compared too.
    policy = random_policy(BeamEnv(raw=raw), threshold=150 if raw else 105)
    policy = dataclasses.replace(policy, loop=dataclasses.replace(policy.loop, delay_turns=10))
    rtl, reference, floating = (
        evaluate_policy(policy, periods=7, noise=2, device=device) for device in ("rtl", "reference", "float")
    )
    assert 0.01 < rtl.u_peak <= 0.05
    assert (rtl.modulation[500:] == 0).sum() > 300
    np.testing.assert_array_equal(rtl.power, reference.power)
    np.testing.assert_allclose(floating.modulation[:450], reference.modulation[:450], atol=2e-3)


def test_no_action_comes_sooner_than_the_core_could_give_it():
    shipped = BeamPolicy.load(goal="ripple")
    hasty = dataclasses.replace(shipped, loop=dataclasses.replace(shipped.loop, delay_turns=1))
    with pytest.warns(UserWarning, match="trained with 1"):
        result = evaluate_policy(hasty, periods=3, device="reference")
    window = shipped.loop.window * shipped.loop.settings.decimation / Machine().revolution_frequency_hz
    first_kick = np.flatnonzero(result.modulation)[0] / 200 / Machine().synchrotron_frequency_hz
    assert 0 <= first_kick - window - result.cycles / 100e6 < 1e-6
    with pytest.raises(InputError, match="more multipliers"):
        evaluate_policy(config=FeedbackConfig(multipliers=16), device="reference")


@pytest.mark.filterwarnings("error")
def test_the_shipped_policy_halves_the_fluctuation_on_the_verilog():
    result = evaluate_policy(seed=1234)
    assert len(result.power) == 500 * 200
    assert result.std_ratio <= 0.5
    assert result.mean_ratio == pytest.approx(1, abs=0.02)
    assert result.u_peak <= 0.05
    assert abs(result.u_mean) <= 0.001


def test_a_soft_start_raises_the_limit_in_steps():
    loop = BeamPolicy.load(goal="ripple").loop
    limits = [loop.settings_for(value).amplitude_limit for value in range(1, 200)]
    assert limits == pytest.approx(
        [0.05 / 8] * 63 + [0.05 * (n // 8 + 1) / 8 for n in range(64)] + [0.05] * 72
    )
    result = evaluate_policy(periods=6, device="reference")
    assert abs(result.modulation[result.time < 2.4]).max() < 0.015 < 0.04 < result.u_peak
