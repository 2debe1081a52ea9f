"""DDPG: its gradients against finite differences, and what it learns."""

import dataclasses
from itertools import pairwise

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kiwicha.hw.config import InputError
from kiwicha.sw.learning import Agent, Controller, DdpgSettings, mean_return, train_policy
from kiwicha.sw.learning.ddpg import Ddpg, Replay
from kiwicha.sw.learning.network import Adam, Network
from tests.sw.learning.environments import SMALL, Aim


def evaluate(parameters, sizes, values):
    for n, (inputs, outputs) in enumerate(pairwise(sizes)):
        layer, parameters = np.split(parameters, [(inputs + 1) * outputs])
        layer = layer.reshape(-1, outputs)
        values = (np.maximum(values, 0) if n else values) @ layer[:-1] + layer[-1]
    return values


def slope(function, at):
    return np.array([function(at + step) - function(at - step) for step in 1e-6 * np.eye(len(at))]) / 2e-6


@settings(max_examples=8)
@given(st.integers(1, 3), st.integers(1, 2), st.integers(1, 3), st.integers(0, 1000))
def test_an_update_follows_the_losses_of_ddpg(states, actions, layers, seed):
    rng = np.random.default_rng(seed)
    chosen = DdpgSettings(layers=layers, width=4, batch=6, gamma=0.9, tau=0.25, reward_scale=2.0)
    learner = Ddpg(states, actions, chosen, rng)
    for name in ("actor", "critic", "actor_target", "critic_target"):
        learner.arrays[name][:] = rng.normal(0, 0.7, learner.arrays[name].shape)
    learner.normalize(rng.normal(1, 2, (9, states)))
    old = {name: array.astype(np.float64) for name, array in learner.arrays.items()}
    rows = rng.normal(size=(6, 2 * states + actions + 2)).astype(np.float32)
    rows[:, -1] = [0, 1] * 3
    state, action, following, reward, done = np.split(rows, np.cumsum([states, actions, states, 1]), axis=1)
    state, following = ((one - old["mean"].T) / old["deviation"].T for one in (state, following))

    def sums(parameters, state):
        return evaluate(parameters, [states, *[4] * layers, actions], state)

    def value(parameters, state, action):
        return evaluate(parameters, [states + actions, *[4] * layers, 1], np.hstack([state, action]))

    future = value(old["critic_target"], following, np.tanh(sums(old["actor_target"], following)))

    def critic_loss(parameters):
        return np.mean((value(parameters, state, action) - 2 * reward - 0.9 * (1 - done) * future) ** 2)

    def actor_loss(parameters):
        inner = sums(parameters, state)
        penalty = chosen.saturation_penalty * (inner**2).sum(axis=1).mean()
        return penalty - value(learner.critic.parameters.astype(np.float64), state, np.tanh(inner)).mean()

    assert learner.update(rows) == pytest.approx(critic_loss(old["critic"]), rel=1e-4)
    for name, loss in (("critic", critic_loss), ("actor", actor_loss)):
        expected = slope(loss, old[name])
        np.testing.assert_allclose(getattr(learner, name).gradient, expected, atol=1e-4 * abs(expected).max())
        mixed = 0.75 * old[f"{name}_target"] + 0.25 * learner.arrays[name]
        np.testing.assert_allclose(learner.arrays[f"{name}_target"], mixed, atol=1e-6)


def test_adam_is_the_published_algorithm():
    network, rng = Network([3, 2], 1), np.random.default_rng(0)
    adam, expected, mean, square = Adam(network, 0.01), 0, 0, 0
    for step in range(1, 200):
        network.gradient[:] = gradient = rng.normal(0.3, 1, 8) * np.logspace(-9, 2, 8)
        adam.step(step)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        expected -= 0.01 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    np.testing.assert_allclose(network.parameters, expected, rtol=1e-3)


def test_the_replay_buffer_keeps_the_latest():
    replay = Replay(1, 1, 4)
    for n in range(7):
        replay.add([n], [0], [0], 0, False)
        drawn = set(replay.sample(100, np.random.default_rng(0))[:, 0])
        assert drawn == set(range(max(n - 3, 0), n + 1))


def test_the_papers_networks_and_settings():
    paper = DdpgSettings.preset("paper")
    assert (paper.tau, paper.gamma) == (0.001, 0.9)
    assert Ddpg(8, 2, paper, np.random.default_rng(0)).policy.sizes == (8, 64, 64, 64, 64, 2)


def test_it_swings_the_pendulum_up_from_scratch():
    environment = gymnasium.make("Pendulum-v1")
    training = train_policy(environment, 8000, device="reference", validate_every=8000)
    assert training.validations[0][1] < -900
    with Controller(training.best, device="rtl") as controller:
        assert mean_return(environment, controller, range(20)) > -200


def test_any_spaces_work_and_the_verilog_learns_as_its_reference_does():
    rtl, reference = (
        train_policy(Aim(), 700, SMALL, validate_every=350, device=on) for on in ("rtl", "reference")
    )
    assert rtl.episodes == reference.episodes
    assert rtl.validations[0][1] < -8
    assert rtl.validations[-1][1] > -1.5


def test_an_interrupted_run_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr("kiwicha.sw.learning.training.CHECKPOINT_SECONDS", 0)
    chosen = dataclasses.replace(SMALL, capacity=150)

    def train(**options):
        return train_policy(Aim(), 300, chosen, validate_every=100, device="reference", **options)

    def interrupt(_, done, __):
        seen.append(done)
        if done in (50, 230):
            raise KeyboardInterrupt

    seen = []
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train(checkpoint=tmp_path / "run", progress=interrupt)
    resumed, whole = train(checkpoint=tmp_path / "run", progress=interrupt), train()
    assert seen == list(range(10, 301, 10))
    assert (resumed.episodes, resumed.validations) == (whole.episodes, whole.validations)
    np.testing.assert_array_equal(resumed.best.policy.layers[0].weights, whole.best.policy.layers[0].weights)
    assert [file.name for file in tmp_path.iterdir()] == ["run"]
    with pytest.raises(InputError, match="capacity=150, and this run has 200000"):
        train_policy(Aim(), 300, SMALL, device="reference", checkpoint=tmp_path / "run")


def test_a_linear_start_is_exact():
    rng = np.random.default_rng(0)
    weights, states = rng.normal(0, 0.01, (2, 5)), rng.normal(100, 50, (40, 5))
    with Agent(5, [-1, 0], [1, 4], device="reference") as agent:
        agent.start_from(weights, [0.5, -1], states)
        expected = np.tanh(states @ weights.T + [0.5, -1]) * [1, 2] + [0, 2]
        np.testing.assert_allclose(agent.controller.stored.policy(states), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: train_policy(gymnasium.make("CartPole-v1"), 10), "continuous"),
        (lambda: DdpgSettings(gamma=1.5), "gamma"),
        (lambda: Agent(1000, 0, 1, DdpgSettings(capacity=10**7)), "2 GiB"),
        (lambda: Agent(1, 0, 1, device="reference").observe(0, 0, np.nan, 0, False), "NaN in the reward"),
        (lambda: Agent(1, 0, 1, device="reference").explore([1e30]), "scale it"),
    ],
)
def test_what_cannot_be_learnt_is_refused(attempt, words):
    with pytest.raises(InputError, match=words):
        attempt()
