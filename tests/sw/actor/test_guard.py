"""A policy's actions are right, right by a slower way, or refused."""

import dataclasses
import shlex
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kiwicha.hw.actor import ActorConfig, ActorCore
from kiwicha.hw.actor.layout import OFFSET_BITS, Region
from kiwicha.hw.config import InputError
from kiwicha.sw.actor import ActorDriver, Policy, StoredPolicy, policy_image, quantize_policy, run_policy
from kiwicha.sw.actor.sizing import fit_config
from kiwicha.sw.device import open_device
from kiwicha.sw.learning import Controller
from tests.support import kiwicha
from tests.sw.actor.policies import EVERY_TRAINED, random_integers, random_policy, random_words, rms, trained

pytestmark = pytest.mark.filterwarnings("ignore:the policy .* is larger than the preset")

STATES = np.random.default_rng(0).normal(size=(40, 4))


def run(policy, states, **options):
    return run_policy(policy, states, device="reference", **options)


def assert_right(actions, truth):
    assert rms(actions, truth) < 0.03 * truth.std()
    assert abs(actions - truth).max() < 0.15 * truth.std()


def difference_of_twins():
    """Two neurons that are nearly the same, and an action that is their difference."""
    rng = np.random.default_rng(0)
    row = rng.normal(size=4)
    return Policy.from_arrays([[row, row + rng.normal(0, 3e-3, 4)], [[1, -1]]], [0, 0], ["relu", "linear"])


@pytest.mark.parametrize("output", ["linear", "tanh"])
@pytest.mark.parametrize(
    "sizes", [[1e5], [1e3], [-1e9], [1e2, 1e3, 1e5], [1e5] * 12], ids=["one", "1e3", "1e9", "ladder", "many"]
)
@pytest.mark.parametrize("columns", [slice(None), slice(1, 2)], ids=["whole", "one value"])
def test_huge_states_hide_no_error_of_the_others(output, sizes, columns):
    policy, states, count = random_policy((4, 32, 2), output=output), STATES.copy(), len(sizes)
    states[:count, columns] *= np.array(sizes)[:, None]
    result, truth = run(policy, states), policy(states)
    assert_right(result.actions[count:], truth[count:])
    np.testing.assert_allclose(result.actions[:count], truth[:count], rtol=0.1, atol=0.05)
    assert set(result.host_frames) <= set(range(count))


def test_a_calibration_with_a_huge_state_is_refused_where_no_host_helps():
    policy, states = random_policy((4, 32, 2)), STATES.copy()
    states[7] = 1e5
    for use in (
        lambda: quantize_policy(policy, states, ActorConfig()),
        lambda: Controller(StoredPolicy(policy, states), device="reference"),
    ):
        with pytest.raises(InputError, match=r"accuracy.*another size \(7\).*accept-loss"):
            use()
    assert rms(quantize_policy(policy, states, ActorConfig(), accept_loss=True)(STATES), policy(STATES)) > 0.3


def test_a_large_action_hides_no_error_of_a_small_one():
    twins = difference_of_twins()
    policy = dataclasses.replace(twins, layers=twins.layers[:1], gain=np.ones(2), offset=np.zeros(2))
    policy = policy.then_dense([[1e3, 0], [1, -1]], [0, 1e4])
    assert_right(run(policy, STATES).actions[:, 1], policy(STATES)[:, 1])


@pytest.mark.parametrize("factor", [4, 10, 1e3, 1e12])
@pytest.mark.parametrize("hidden", ["relu", "tanh", "elu"])
def test_states_beyond_a_narrow_calibration_are_right(hidden, factor):
    policy = random_policy((4, 32, 1), hidden=hidden).with_action_range(-2, 2, squashed=True)
    result = run(policy, STATES, calibration=STATES / factor)
    assert_right(result.actions, policy(STATES))
    assert len(result.host_frames) <= result.saturations
    assert factor < 10 or result.host_frames


@pytest.mark.parametrize("count", [1, 40])
def test_states_far_fainter_than_the_calibration_are_right(count):
    policy = Policy.from_arrays([np.random.default_rng(1).normal(size=(2, 4))], [0], ["linear"])
    states = STATES[:count] / 1e3
    assert_right(run(policy, states, calibration=STATES * 1e3).actions, policy(states))


def test_a_policy_that_needs_more_bits_gets_them_unless_they_are_fixed(caplog):
    policy = difference_of_twins()
    result = run(policy, STATES)
    assert (result.config.weight_bits, result.host_frames) == (16, [])
    assert "--set weight_bits=16" in caplog.text
    assert_right(result.actions, policy(STATES))
    with Controller(StoredPolicy(policy, STATES), device="reference") as controller:
        assert controller.config.weight_bits == 16
    for use in run_policy, quantize_policy:
        with pytest.raises(InputError, match=r"accuracy.*set weight_bits=16"):
            use(policy, STATES, config=ActorConfig())
    assert run(policy, STATES, accept_loss=True).config == ActorConfig()


def test_the_command_guards_a_stored_policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    StoredPolicy(difference_of_twins(), STATES).save("twins.policy")
    np.save("x.npy", STATES)
    command = shlex.split("actor run twins.policy --input x.npy --output a.npy --json --device reference")
    kiwicha(*command, "--set", "weight_bits=8").assert_refused("accuracy", "--accept-loss")
    assert not (tmp_path / "a.npy").exists()
    assert kiwicha(*command, "--set", "weight_bits=8", "--accept-loss").json["weight_bits"] == 8
    assert kiwicha(*command).json["weight_bits"] == 16


@pytest.mark.parametrize("name", EVERY_TRAINED)
def test_trained_policies_need_no_cure(name):
    policy, states, actions, about = trained(name)
    result = run(policy, states)
    assert (result.config.weight_bits, result.host_frames, policy.host.ops) == (8, [], [])
    assert rms(result.actions, actions) < 0.01 * (about["high"][0] - about["low"][0])


@pytest.mark.parametrize("name", [name for name in EVERY_TRAINED if "pendulum" in name])
def test_a_calibration_from_long_episodes_that_are_mostly_at_rest_is_ordinary(name):
    policy, states, *_ = trained(name)
    distances = abs((states - np.median(states, axis=0)) / states.std(axis=0)).max(axis=1)
    at_rest = states[distances < np.quantile(distances, 0.4)]
    calibration = np.concatenate([states, *[at_rest] * 20])
    config = fit_config(ActorConfig(), policy)
    assert rms(quantize_policy(policy, calibration, config)(states), policy(states)) < 0.04
    assert not run(policy, calibration).host_frames


@settings(max_examples=25)
@given(
    st.integers(0, 2**32 - 1),
    st.sampled_from(["relu", "tanh", "elu"]),
    st.sampled_from(["relu", "tanh", "linear"]),
    st.sampled_from([1, 2, 5, 40]),
    st.sampled_from([0.01, 1, 30]),
)
@example(274080, "relu", "relu", 1, 0.01)
def test_an_ordinary_policy_is_not_refused(seed, hidden, output, count, size):
    states = size * np.random.default_rng(seed).normal(size=(count, 4))
    quantize_policy(random_policy((4, 16, 16, 2), seed, hidden, output), states, ActorConfig())


@pytest.mark.parametrize("sizes", [(48, 512, 256, 128, 12), (376, 256, 256, 17), (8, 1024, 64, 64, 2)])
def test_a_core_is_about_the_size_of_its_policy(sizes):
    policy = random_policy(sizes)
    with pytest.warns(UserWarning, match="max_weights=.*Mbit"):
        config = fit_config(ActorConfig(), policy)
    bank = config.bank_depth(Region.WEIGHTS) * config.multipliers
    assert bank < sum(layer.weights.size for layer in policy.layers) + 45_000
    assert config.memory_bits < 2 * 8 * bank + 1.1e6


def test_a_core_that_fits_no_ecp5_says_so():
    with pytest.warns(UserWarning, match="more than any ECP5 has"):
        fit_config(ActorConfig(), random_policy((8, 512, 512, 2)))


@given(st.lists(st.integers(1, 64), max_size=4), st.integers(1, 32), st.sampled_from([4, 32, 1024]))
def test_any_policy_within_max_weights_has_room_for_its_program(hidden, inputs, multipliers):
    sizes, config = (inputs, *hidden, 4), ActorConfig(multipliers=multipliers)
    config = dataclasses.replace(config, max_weights=config.weights_for(sizes))
    program = config.schedule(sizes, [True] * (len(sizes) - 1)).instructions
    assert len(program) < config.memory_shapes[Region.PROGRAM][0]


@pytest.mark.long
def test_a_bank_that_is_no_power_of_two_deep_is_used_to_its_last_row_and_no_further():
    config = ActorConfig(multipliers=4, max_inputs=16, max_actions=4, max_weights=3072)
    sizes, rng = (14, 64, 32, 4), np.random.default_rng(0)
    assert config.weights_for(sizes) == 4 * config.bank_depth(Region.WEIGHTS) == 4 * 768
    with open_device(ActorCore, config) as device:
        driver = ActorDriver(device, config)
        for _ in range(3):
            policy, words = random_integers(config, sizes, rng), random_words(rng, 4, sizes[0])
            driver.stage(policy)
            driver.registers["policy_address"] = Region.WEIGHTS << OFFSET_BITS | 768
            driver.registers["policy_data"] = 1
            device.step(2)
            assert "write_refused" in driver.registers.take_errors()
            driver.commit()
            np.testing.assert_array_equal(driver.infer(words), policy.infer(words)[0])
    with pytest.raises(InputError, match="needs max_weights"):
        policy_image(random_integers(config, (16, 64, 32, 2), rng), config)


@pytest.mark.long
def test_a_policy_from_arrays_needs_no_onnx():
    code = "import sys, kiwicha.sw.actor; assert 'onnx' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
