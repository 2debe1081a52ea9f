"""Floating-point policies, and the quantiser held to them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiwicha.hw.actor import ActorConfig
from kiwicha.hw.config import InputError
from kiwicha.sw.actor import Policy, policy_image, quantize_policy, run_policy
from kiwicha.sw.actor.tables import fixed_tanh
from tests.sw.actor.policies import TRAINED, random_policy, rms, trained

PRECISE = ActorConfig(weight_bits=16)
BITS = [ActorConfig(weight_bits=w, activation_bits=a) for w in (8, 16) for a in (8, 16)]
seeds = st.integers(0, 2**32 - 1)


def test_every_tanh_is_within_one_step():
    """This covers the table's last entry, the step past it, and full scale."""
    values = np.arange(-32768, 32768)
    assert abs(fixed_tanh(values) - np.tanh(values / 4096) * 32768).max() <= 1
    assert (np.diff(fixed_tanh(values)) >= 0).all()


def test_a_sum_far_past_the_tanh_table_is_full_scale_and_no_saturation():
    states = np.array([-100, -8.001, 7.999, 8, 8.001, 100])
    run = run_policy(Policy.from_arrays([[[1]]], [0], ["tanh"]), states, config=PRECISE, device="reference")
    assert not run.host_frames
    np.testing.assert_allclose(run.actions[:, 0], np.tanh(states), atol=2**-15)
    assert run.saturations == 0


@given(seeds, st.lists(st.sampled_from(["scale", "clip", "tanh", "dense", "select"]), max_size=8))
def test_folding_operations_changes_no_result(seed, operations):
    rng = np.random.default_rng(seed)
    states = values = rng.normal(size=(30, 3))
    policy = Policy.identity(3)
    for operation in operations:
        a, b = rng.normal(size=(2, 3)) * (rng.random((2, 3)) > 0.1)
        matrix, index = rng.normal(size=(3, 3)), rng.integers(0, 3, 3)
        policy, values = {
            "scale": (policy.then_scale(a, b), values * a + b),
            "clip": (policy.then_clip(a, a + abs(b)), np.clip(values, a, a + abs(b))),
            "tanh": (policy.then_tanh(), np.tanh(values)),
            "dense": (policy.then_dense(matrix, b), values @ matrix.T + b),
            "select": (policy.then_select(index), values[:, index]),
        }[operation]
    np.testing.assert_allclose(policy(states), values, atol=1e-9)
    if policy.layers:
        run = run_policy(policy, states, config=ActorConfig(weight_bits=16, max_layers=8), device="reference")
        assert not run.host_frames
        np.testing.assert_allclose(run.actions, values, atol=5e-3 * (1 + abs(values).max()))


@given(
    seeds,
    st.lists(st.integers(1, 32), min_size=1, max_size=4),
    st.sampled_from(["relu", "tanh", "linear"]),
    st.sampled_from(["relu", "tanh", "linear"]),
    st.sampled_from(BITS),
)
def test_quantised_policies_follow_the_float_ones_in_any_units(seed, sizes, hidden, output, config):
    rng = np.random.default_rng(seed)
    deviation = 10.0 ** rng.uniform(-8, 8, sizes[0])
    mean, unit = deviation * rng.normal(0, 100, sizes[0]), 10.0 ** rng.uniform(-8, 8)
    policy = random_policy((*sizes, 3), seed, hidden, output, state_mean=mean, state_deviation=deviation)
    policy = policy.then_scale(unit, unit * rng.choice([0, 1, 1e5]))
    states = mean + deviation * rng.uniform(-2, 2, (200, sizes[0]))
    quantized = quantize_policy(policy, states[:150], config, accept_loss=config.activation_bits == 8)
    policy_image(quantized, config)
    bound = 0.1 if config.activation_bits == 8 else 0.02 if config.weight_bits == 8 else 1e-3
    assert rms(quantized(states), policy(states)) < bound * max(unit, policy(states).std(axis=0).max())


@pytest.mark.parametrize("config", BITS)
class TestCasesThatOtherToolsGotWrong:
    def test_a_squashed_zero_is_the_middle_of_the_range(self, config):
        policy = Policy.from_arrays([[[0]]], [0], ["tanh"]).with_action_range(0, 10, squashed=True)
        assert quantize_policy(policy, [-1, 1], config)([0.3]) == pytest.approx(5, abs=1e-6)

    def test_the_normaliser_is_applied(self, config):
        plain, normalised = (
            random_policy((1, 8, 1)),
            random_policy((1, 8, 1), state_mean=10, state_deviation=2),
        )
        assert quantize_policy(normalised, [4, 16], config)([10]) == pytest.approx(plain([0]), abs=0.02)

    def test_a_large_bias_fits_beside_small_weights(self, config):
        policy = Policy.from_arrays([[[0.5, -0.25], [1e-9, 0]], [[0.9, 0.1]]], [275, 275], ["relu", "linear"])
        states = np.random.default_rng(0).uniform(-1, 1, (50, 2))
        np.testing.assert_allclose(quantize_policy(policy, states, config)(states), policy(states), atol=0.02)


@pytest.mark.parametrize("output", ["tanh", "linear"])
@pytest.mark.parametrize("squashed", [False, True])
def test_actions_reach_their_range_and_never_leave_it(output, squashed):
    low, high = np.array([0, -0.7]), np.array([0.3, 0.1])
    policy = random_policy((4, 16, 2), output=output).with_action_range(low, high, squashed=squashed)
    states = np.random.default_rng(0).normal(0, 30, (500, 4))
    actions = quantize_policy(policy, states, PRECISE)(states)
    assert (actions >= low - 1e-8).all()
    assert (actions <= high + 1e-8).all()
    np.testing.assert_allclose([actions.min(axis=0), actions.max(axis=0)], [low, high], atol=3e-4)


def test_a_clip_that_the_policy_asks_for_is_no_saturation():
    policy = random_policy((2, 8, 1), state_clip=1.0)
    run = run_policy(policy, [[50, -50]], calibration=[[-1, -1], [1, 1]], device="reference")
    assert (run.saturations, run.host_frames) == (0, [])
    assert run.actions == pytest.approx(policy([[1, -1]]), abs=0.02)


def test_one_state_is_enough_of_a_calibration_for_itself():
    policy, state = (
        random_policy((3, 16, 2), state_mean=[0, 1e6, 0], state_deviation=[1e-8, 1, 1]),
        [0, 1e6, -2],
    )
    np.testing.assert_allclose(quantize_policy(policy, state, PRECISE)(state), policy(state), atol=2e-3)


def test_given_steps_are_kept():
    policy, counts = random_policy((2, 8, 1), state_deviation=1000), np.array([[-2000, 5], [2047, 900]])
    quantized = quantize_policy(policy, counts, PRECISE, state_step=2**-16, action_step=2**-30)
    np.testing.assert_allclose(quantized.infer(counts << 16)[0] / 2**30, policy(counts), atol=1e-3)
    with pytest.raises(InputError, match="state_step"):
        quantize_policy(policy, counts, PRECISE, state_step=2**-30)
    with pytest.raises(InputError, match="action_step"):
        quantize_policy(policy, counts, PRECISE, action_step=2**-40)


@pytest.mark.parametrize("name", TRAINED)
def test_imported_policies_act_as_stable_baselines3_does(name):
    policy, states, actions, about = trained(name)
    assert list(policy.sizes) == about["sizes"]
    np.testing.assert_allclose(policy(states), actions, atol=5e-5)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Policy.from_arrays([[[np.nan]]], [0], ["relu"]), "NaN in the weights of layer 0"),
        (lambda: Policy.from_arrays([[[1]]], [np.inf], ["relu"]), "infinity in the bias of layer 0"),
        (lambda: Policy.from_arrays([[[1]]], [0], ["gelu"]), "'gelu'"),
        (lambda: Policy.from_arrays([[[1]], [[1, 2]]], [0, 0], ["relu"] * 2), r"layer 1 have shape \(1, 2\)"),
        (lambda: Policy.from_arrays([[[1]]], [0, 0], ["relu"]), "2 biases"),
        (lambda: random_policy((2, 1), state_deviation=0), "state_deviation must be positive"),
        (lambda: random_policy((2, 1))([[1, 2, 3]]), "has 3 values, and the policy takes 2"),
        (lambda: random_policy((2, 1))([[1, 2], [3, np.nan]]), r"NaN in the states at \[1, 1\]"),
        (lambda: random_policy((2, 1)).with_action_range(1, 1), "is empty"),
        (lambda: run_policy(random_policy((2, 3000, 1)), [1, 2]), "larger than any core"),
        (lambda: quantize_policy(random_policy((2, 1)), np.empty((0, 2)), PRECISE), "no state"),
    ],
)
def test_bad_input_is_refused(make, words):
    with pytest.raises(InputError, match=words):
        make()


def test_an_action_step_too_coarse_for_a_tanh_is_never_silent():
    policy = Policy.from_arrays([[[1.0]]], [[0.0]], ["tanh"]).with_action_range(-2000, 2000, squashed=True)
    states = np.linspace(-2, 2, 50)[:, None]
    with pytest.raises(InputError, match="action 0 would lose 100% of its range"):
        quantize_policy(policy, states, ActorConfig(), action_step=1)
    with pytest.warns(UserWarning, match="would lose 4%"):
        quantize_policy(policy, states, ActorConfig(), action_step=2**-8)
    fine = quantize_policy(policy, states, ActorConfig(), action_step=2**-16)
    assert fine(states) == pytest.approx(policy(states), abs=20)
