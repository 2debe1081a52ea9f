"""The `actor` core on the virtual device: the paper's network, trained policies, and the registers."""

import dataclasses

import numpy as np
import pytest

from kiwicha.hw.actor import ActorConfig, ActorCore
from kiwicha.hw.config import InputError
from kiwicha.sw.actor import ActorDriver, policy_image, quantize_policy
from kiwicha.sw.device import open_device
from kiwicha.sw.flow import emit
from tests.sw.actor.policies import PAPER, TRAINED, random_integers, random_policy, random_words, rms, trained

SMALL = ActorConfig()
# What `fit_config` makes for the widest trained policy, so that one build runs them all.
WIDE = ActorConfig(max_width=448, max_layers=3)


@pytest.fixture
def driver():
    with open_device(ActorCore, SMALL, stall=0.3) as device:
        yield ActorDriver(device, SMALL)


@pytest.mark.parametrize(
    ("config", "cycles", "multipliers", "error"),
    [
        (SMALL, 192, 156, 0.005),
        (ActorConfig(activation_bits=8), 192, 156, 0.02),
        (ActorConfig.preset("large"), 84, 1100, 0.005),
    ],
    ids=["small", "int8", "large"],
)
def test_the_papers_network(config, cycles, multipliers, error):
    policy, states = random_policy(PAPER), np.random.default_rng(1).normal(size=(50, 8))
    quantized = quantize_policy(policy, states, config)
    with open_device(ActorCore, config) as device:
        driver = ActorDriver(device, config)
        driver.load(quantized)
        device.send("s_axis_state", np.pad(quantized.encode(states), ((0, 0), (0, 24))).astype("<i4"))
        answers, answered = device.transfers("m_axis_action", 50, 50 * cycles)
        assert {*(answered - device.transfers("s_axis_state")[1]).tolist()} == {driver.latency}
        assert driver.latency == config.latency(PAPER) <= cycles
    assert config.total_multipliers <= multipliers
    actions = quantized.decode(answers.view("<i4")[:, :2])
    np.testing.assert_array_equal(actions, quantized(states))
    assert rms(actions, policy(states)) < 2 * error


def test_policies_of_any_shape_follow_each_other(driver):
    rng, saturations = np.random.default_rng(2), 0
    for sizes in SMALL.max_sizes, (1, 1), (17, 33, 7, 3), (32, 4):
        policy, words = random_integers(SMALL, sizes, rng), random_words(rng, 20, sizes[0])
        driver.load(policy)
        actions, saturated = policy.infer(words)
        np.testing.assert_array_equal(driver.infer(words), actions)
        saturations += saturated.sum()
        assert (driver.latency, driver.saturations) == (SMALL.latency(sizes, policy.tanh), saturations)
    assert driver.registers["inferences"] == 80


def test_a_policy_loads_while_states_flow():
    rng = np.random.default_rng(3)
    old, new = (random_integers(SMALL, PAPER, rng) for _ in range(2))
    words = random_words(rng, 200, 32)
    with open_device(ActorCore, SMALL) as device:
        driver = ActorDriver(device, SMALL)
        driver.load(old)
        device.send("s_axis_state", words.astype("<i4"))
        driver.load(new)
        answers, cycles = device.transfers("m_axis_action", 200, 50_000)
    actions, before, after = answers.view("<i4")[:, :2], *(p.infer(words[:, :8])[0] for p in (old, new))
    swap = int((actions != before).any(axis=1).argmax())
    assert swap > 10
    np.testing.assert_array_equal(actions[swap:], after[swap:])
    latencies = [SMALL.latency(PAPER, (old if n < swap else new).tanh) + 1 for n in range(1, 200)]
    assert np.diff(cycles).tolist() == latencies


def test_a_state_ten_times_the_range_saturates_and_is_counted(driver):
    policy = random_policy((1, 1), output="linear")
    driver.load(quantize_policy(policy, [-1, 1], SMALL))
    inside = driver([-1, 1])
    assert (driver.saturations, driver.registers.take_errors()) == (0, ())
    outside = driver([-10, 10, 1e300])
    assert (driver.saturations, driver.registers.take_errors()) == (3, ("saturated",))
    assert np.diff(outside[:2, 0]) / np.diff(inside[:, 0]) == pytest.approx(3, rel=0.01)
    assert outside[2] == outside[1]


def test_64_products_of_the_most_negative_values_sum_exactly(driver):
    policy = random_integers(SMALL, (1, 64, 1), np.random.default_rng(0))
    lowest, one = np.full(64, -32768), np.ones(1, int)
    hidden = dataclasses.replace(policy.stages[1], low=lowest, high=lowest, tanh=False)
    # A bias takes away all but the last 1,000, which then pass with no shift.
    limits = {"low": -32768 * one, "high": 32767 * one, "tanh": False}
    bias = one * (1000 - 64 * 128 * 32768)
    last = dataclasses.replace(
        policy.stages[2], weights=np.full((1, 64), -128), bias=bias, shift=0 * one, **limits
    )
    driver.load(
        dataclasses.replace(policy, stages=(policy.stages[0], hidden, last), gain=one, offset=0 * one)
    )
    assert driver.infer(np.zeros((1, 1), int)).item() == 1000


def test_a_job_raises_irq_at_the_next_action(driver):
    driver.load(random_integers(SMALL, (1, 1), np.random.default_rng(0)))
    driver.registers.start()
    with pytest.raises(TimeoutError):
        driver.device.wait(300)
    driver.infer(np.zeros((1, 1), int))
    driver.device.wait(10)


def test_misuse_is_flagged_or_refused(driver):
    driver.device.send("s_axis_state", np.ones((1, 32), "<i4"))
    assert not driver.device.receive("m_axis_action", 1, 1000).any()
    driver.registers["policy_address"] = 0xFF << 24
    driver.registers["policy_data"] = 1
    driver.device.step(2)
    assert driver.registers.take_errors() == ("no_policy", "write_refused")
    with pytest.raises(InputError, match="load one first"):
        driver([[0.0]])
    with pytest.raises(InputError, match="no policy is staged"):
        driver.commit()
    rng = np.random.default_rng(0)
    with pytest.raises(InputError, match="weight_bits=16"):
        policy_image(random_integers(ActorConfig(weight_bits=16), (1, 1), rng), SMALL)
    with pytest.raises(InputError, match="needs max_width=65"):
        policy_image(random_integers(SMALL, (1, 65, 1), rng), SMALL)


@pytest.mark.parametrize(("weight_bits", "share"), [(8, 0.04), (16, 0.001)])
@pytest.mark.parametrize("name", TRAINED)
def test_trained_policies_keep_their_actions(name, weight_bits, share):
    policy, states, actions, about = trained(name)
    config = dataclasses.replace(WIDE, weight_bits=weight_bits)
    quantized = quantize_policy(policy, states[::2], config)
    with open_device(ActorCore, config) as device:
        driver = ActorDriver(device, config)
        driver.load(quantized)
        found = driver(states)
    np.testing.assert_array_equal(found, quantized(states))
    assert rms(found, actions) < share * (about["high"][0] - about["low"][0])


@pytest.mark.parametrize(("name", "config"), [("ddpg-pendulum", WIDE), ("sac-pendulum", SMALL)])
def test_pendulum_keeps_its_return(name, config):
    gymnasium = pytest.importorskip("gymnasium")
    policy, states, _, about = trained(name)
    environments = gymnasium.make_vec("Pendulum-v1", 20, vectorization_mode="sync")
    observations, total = environments.reset(seed=0)[0], 0
    with open_device(ActorCore, config) as device:
        driver = ActorDriver(device, config)
        driver.load(quantize_policy(policy, states, config))
        for _ in range(200):
            observations, rewards, *_ = environments.step(driver(observations))
            total += rewards.mean()
    assert total == pytest.approx(about["mean_return"], rel=0.05)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"multipliers": 100}, "multipliers must be a power of two"),
        ({"weight_bits": 4}, "weight_bits"),
        ({"max_width": 2048, "max_layers": 16}, "the limit"),
    ],
)
def test_a_bad_configuration_is_refused(changes, words):
    with pytest.raises(InputError, match=words):
        ActorConfig(**changes)


@pytest.mark.long
def test_tlast_ends_a_packet_with_each_action():
    config = ActorConfig(max_inputs=2, max_layers=1, max_actions=1, multipliers=4, tables=0, tlast=True)
    rng = np.random.default_rng(0)
    policy, words = random_integers(config, (2, 1), rng), random_words(rng, 5, 2)
    assert emit(ActorCore(config)).outputs["m_axis_action_tlast"] == 1
    with open_device(ActorCore, config, stall=0.3) as device:
        driver = ActorDriver(device, config)
        driver.load(policy)
        np.testing.assert_array_equal(driver.infer(words), policy.infer(words)[0])
        device.send("s_axis_state", words.astype("<i4"))
        assert device.receive("m_axis_action", 5, 1000)[:, -1].tolist() == [1] * 5
