"""Policies, samples and ONNX models for the tests of both cores."""

import json
from itertools import pairwise

import numpy as np

from kiwicha.sw.actor import Policy, QuantizedPolicy
from kiwicha.sw.actor.quantized import Stage
from tests.support import shared

PAPER = (8, 64, 64, 64, 64, 2)
TRAINED = ("ddpg-lunarlander", "ddpg-pendulum", "ppo-lunarlander", "sac-pendulum")
EVERY_TRAINED = (*TRAINED, "ddpg-mountaincar", "ppo-pendulum", "sac-mountaincar")


def random_policy(sizes, seed=0, hidden="relu", output="tanh", **normaliser):
    rng = np.random.default_rng(seed)
    weights = [rng.normal(0, (1.5 / a) ** 0.5, (b, a)) for a, b in pairwise(sizes)]
    biases = [rng.normal(0, 0.1, size) for size in sizes[1:]]
    return Policy.from_arrays(weights, biases, [hidden] * (len(sizes) - 2) + [output], **normaliser)


def random_integers(config, sizes, rng):
    """A policy that no quantiser would make: any weights, shifts, limits, tables and gains."""
    stages, top = [], 1 << config.weight_bits - 1
    first, last = rng.integers(-32768, 32768, (2, config.tables, 256))
    tables = np.stack([first, np.clip(last - first, -32768, 32767)], axis=2)
    for inputs, size in zip((None, *sizes), sizes, strict=False):
        weights = None if inputs is None else rng.integers(-top, top, (size, inputs))
        typical = 14 if inputs is None else config.weight_bits + 1
        shift = np.where(
            rng.random(size) < 0.2, rng.integers(0, 32, size), typical + rng.integers(-2, 3, size)
        )
        bias = rng.integers(-(1 << 31), 1 << 31, size) >> rng.integers(0, 16, size)
        low, high = np.sort(rng.integers(-32768, 32768, (2, size)), axis=0)
        wide = rng.random(size) < 0.7
        counts = rng.random((2, size)) < 1 / sum(sizes)
        limits = np.where(wide, -32768, low), np.where(wide, 32767, high)
        curved = inputs is not None and rng.random() < 0.6
        curves = (rng.integers(2 + config.tables, size=size), tables) if curved and rng.random() < 0.6 else ()
        stages.append(Stage(weights, bias, shift, *limits, *counts, curved, *curves))
    gain, offset = rng.integers(0, 1 << 16, sizes[-1]), rng.integers(-(1 << 31), 1 << 31, sizes[-1])
    steps = np.ones(sizes[0]), np.ones(sizes[-1]), np.zeros(sizes[-1])
    return QuantizedPolicy(config.weight_bits, config.activation_bits, tuple(stages), gain, offset, *steps)


def random_words(rng, count, size):
    return rng.integers(-(1 << 31), 1 << 31, (count, size)) >> rng.integers(0, 6, (count, size))


def trained(name):
    """A Stable-Baselines3 policy with its range applied, its states, its actions, and what else is known."""
    from kiwicha.sw.actor.onnx_import import read_onnx

    folder = shared(f"policies/{name}" if name in TRAINED else f"more-policies/{name}")
    about, samples = json.loads((folder / "about.json").read_text()), np.load(folder / "samples.npz")
    squashed = about["after_graph"] == "tanh_then_rescale"
    policy = read_onnx(folder / "policy.onnx").with_action_range(
        about["low"], about["high"], squashed=squashed
    )
    return policy, samples["x"], samples["action"], about


def rms(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def model(text, **constants):
    """An ONNX model from its text form, with float32 initialisers unless they are whole numbers."""
    import onnx

    result = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> policy {text}')
    for name, value in constants.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        result.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return result


def inovesa_powers(name):
    """The last 100 periods of a run, in counts, with the peak near full scale."""
    power = np.genfromtxt(shared(f"inovesa/{name}.csv"), delimiter=",", names=True)["csr_power_W"][-2500:]
    return power / power.max() * 30_000


def samples_for(powers, turns, bunches):
    """Turns in which the eight samples of every pulse sum to the power value."""
    pulse = (np.asarray(powers)[:, None] + np.arange(8)) // 8
    return np.broadcast_to(pulse[:, None, None], (len(pulse), turns, bunches, 8))
