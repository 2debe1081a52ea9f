"""Policies as people export them, from ONNX to the core's integers, against onnxruntime."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kiwicha.hw.actor import ActorConfig
from kiwicha.hw.config import InputError
from kiwicha.sw.actor import Policy, StoredPolicy, policy_image, quantize_policy, run_policy
from kiwicha.sw.actor.onnx_import import read_onnx
from kiwicha.sw.net.onnx import FloatModel
from tests.support import kiwicha
from tests.sw.actor.policies import PAPER, model, random_policy, rms

rng = np.random.default_rng(0)
CONSTANTS = {
    "U": rng.normal(0, 0.7, (4, 8)),
    "V": rng.normal(0, 0.4, (8, 8)),
    "W": rng.normal(0, 0.4, (8, 2)),
    "wide": rng.normal(0, 0.3, (12, 2)),
    "half_U": rng.normal(0, 0.7, (2, 4)),
    "b": rng.normal(0, 0.5, 8),
    "slopes": rng.uniform(-0.2, 0.5, 8),
    "pair": [[0.5, -2.0]],
    **{"zero": 0.0, "half": 0.5, "one": 1.0, "root": 2**0.5, "three": 3.0, "six": 6.0, "minus": -1.0},
}
ACTIVATIONS = {
    "elu": "a = Elu(h)",
    "elu with alpha": "a = Elu<alpha = 0.3>(h)",
    "selu": "a = Selu(h)",
    "swish": "s = Sigmoid(h) a = Mul(h, s)",
    "leaky": "a = LeakyRelu<alpha = 0.2>(h)",
    "leaky by max": "s = Mul(h, half) a = Max(h, s)",
    "leaky by where": "p = Greater(h, zero) s = Mul(h, half) a = Where(p, h, s)",
    "prelu": "a = PRelu(h, half)",
    "prelu with a slope each": "a = PRelu(h, slopes)",
    "gelu": "d = Div(h, root) e = Erf(d) p = Add(e, one) m = Mul(h, p) a = Mul(m, half)",
    "mish": "s = Softplus(h) t = Tanh(s) a = Mul(h, t)",
    "hard swish": "p = Add(h, three) c = Clip(p, zero, six) m = Mul(h, c) a = Div(m, six)",
    "softsign": "a = Softsign(h)",
    "sine": "a = Sin(h)",
    "typed like its input": "k = CastLike(half, h) s = Mul(h, k) e = Erf(s) a = Mul(e, h)",
    "square": "a = Mul(h, h)",
    "exponential": "s = Mul(h, half) a = Exp(s)",
    "gaussian": "s = Mul(h, h) n = Neg(s) a = Exp(n)",
    "elu, clipped": "e = Elu(h) a = Min(e, one)",
    "residual": "r = Relu(h) g = Gemm(r, V) s = Add(g, r) a = Relu(s)",
    "two curves": "e = Elu(h) g = Gemm(e, V) a = Softsign(g)",
}
JOINS = {
    "one tensor": "h = Gemm(x, U) r = Relu(h) g = Gemm(r, W) y = Concat<axis = 1>(g)",
    "one input": "c = Concat<axis = 1>(x) h = Gemm(c, U) y = Gemm(h, W)",
    "skip": "h = Gemm(x, U) r = Relu(h) c = Concat<axis = -1>(r, x) y = Gemm(c, wide)",
    "heads": "h = Gemm(x, U) r = Relu(h) g = Gemm(r, W) t = Tanh(g) p = Softplus(g) "
    "y = Concat<axis = 1>(t, g, p)",
    "negated curve": "h = Gemm(x, U) g = Gemm(h, W) e = Elu(g) y = Mul(e, pair)",
    "clipped two ways": "p = Relu(x) n = Min(x, zero) c = Concat<axis = 1>(p, n) y = Gemm(c, W)",
}
DICTS = {
    "flat": "c = Concat<axis = 1>(q, p) h = Gemm(c, U) t = Tanh(h) y = Gemm(t, W)",
    "normalised": "s = Sub(p, pair) k = Clip(s, minus, one) c = Concat<axis = 1>(k, q) "
    "h = Gemm(c, U) y = Gemm(h, W)",
    "encoders": "g = Gemm(p, half_U) e = Elu(g) h = Gemm(q, half_U) r = Relu(h) "
    "c = Concat<axis = 1>(e, r) y = Gemm(c, W)",
}


def graph(body, inputs="float[N, 4] x"):
    return model(f"({inputs}) => (float y) {{ {body} }}", **CONSTANTS)


def states_like(size, count=400, seed=1):
    return np.random.default_rng(seed).normal(size=(count, size)).astype(np.float32)


def assert_follows(policy, states, expected, device="reference"):
    """In floating point, and on the core for states outside the calibration."""
    np.testing.assert_allclose(policy(states), expected, atol=1e-3, rtol=1e-4)
    run = run_policy(policy, states[1::2], calibration=states[::2], device=device)
    assert run.saturations <= 1
    assert run.config.weight_bits == 8
    assert len(run.host_frames) <= run.saturations
    assert (np.sqrt(np.mean((run.actions - expected[1::2]) ** 2, axis=0)) < 0.02 * expected.std(axis=0)).all()


@pytest.mark.parametrize(
    "body",
    [f"h = Gemm(x, U, b) {body} y = Gemm(a, W)" for body in ACTIVATIONS.values()] + [*JOINS.values()],
    ids=[*ACTIVATIONS, *JOINS],
)
def test_activations_and_joins_run_as_in_onnxruntime(body):
    states = states_like(4)
    assert_follows(read_onnx(graph(body)), states, FloatModel(graph(body))({"x": states})["y"])


@pytest.mark.parametrize("name", DICTS)
@pytest.mark.parametrize("batch", ["N", "1"])
def test_several_inputs_make_one_state_in_the_models_order(name, batch):
    inputs = "float[{0}, 2] p, float[{0}, 3] unused, float[{0}, 2] q"
    states = states_like(4)
    feeds = {"p": states[:, :2], "unused": states[:, :3], "q": states[:, 2:]}
    expected = FloatModel(graph(DICTS[name], inputs.format("N")))(feeds)["y"]
    assert_follows(read_onnx(graph(DICTS[name], inputs.format(batch))), states, expected)


def test_the_command_takes_an_array_for_each_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    policy, states = graph(DICTS["encoders"], "float[N, 2] p, float[N, 2] q"), states_like(4)
    Path("policy.onnx").write_bytes(policy.SerializeToString())
    expected = FloatModel(policy)(feeds := {"q": states[:, 2:], "p": states[:, :2]})["y"]
    np.savez("named.npz", **feeds)
    np.savetxt("joined.csv", states, delimiter=",")
    np.savez("short.npz", p=feeds["p"], q=feeds["q"][:5])
    command = "actor", "run", "policy.onnx", "--output", "a.npy", "--json", "--input"
    for file in "named.npz", "joined.csv":
        assert kiwicha(*command, file).json["saturations"] == 0
        assert rms(np.load("a.npy"), expected) < 0.02 * expected.std()
    kiwicha(*command, "short.npz").assert_refused("as many for each input")


def test_a_shared_trunk_is_computed_once():
    assert read_onnx(graph(JOINS["heads"])).sizes == (4, 8, 6)


@pytest.mark.parametrize("last", [True, False])
@pytest.mark.parametrize(("weight", "bias"), [(1, 0), (50, 0), (1e3, 0), (1, 1e7), (-3, 100)])
def test_a_saturated_tanh_gives_its_limits(weight, bias, last):
    policy = Policy.from_arrays([[[weight]]], [[bias]], ["tanh"])
    policy, states = policy if last else policy.then_dense([[2.0]], 0), [[-400], [20], [400]]
    run = run_policy(policy, states, device="reference", accept_loss=True)
    np.testing.assert_allclose(run.actions, policy(states), atol=2e-3)
    assert run.saturations == 0


def test_a_saturated_tanh_keeps_its_slope():
    policy, states = Policy.from_arrays([[[1.0]]], [[0]], ["tanh"]), np.linspace(-3, 3, 99)[:, None]
    run = run_policy(policy, states, calibration=[[-400], [400]], accept_loss=True)
    np.testing.assert_allclose(run.actions, np.tanh(states), atol=0.025)


@pytest.mark.parametrize("hidden", ["relu", "tanh", "elu"])
@pytest.mark.parametrize(
    ("value", "deviation"), [(0, 1), (0, 1e-8), (1, 1e-4), (1e6, 1), (101325, 1e-8), (1e-9, 1e-9), (-3, 1e3)]
)
def test_an_input_that_never_varied_costs_the_others_nothing(hidden, value, deviation):
    states = states_like(4).astype(float)
    states[:, 2] = value
    for clip in np.inf, 10:
        scaling = {
            "state_mean": [0, 0, value, 0],
            "state_deviation": [1, 1, deviation, 1],
            "state_clip": clip,
        }
        policy = random_policy((4, 16, 16, 2), hidden=hidden, **scaling)
        assert_follows(policy, states, policy(states))


@pytest.mark.parametrize("value", [100, 1e4])
def test_a_constant_input_that_no_normaliser_removes_acts_as_a_bias(value):
    states = np.column_stack([states_like(3), np.full(400, value)])
    policy = random_policy((4, 64, 2), hidden="tanh", output="linear", state_deviation=[1, 1, 1, value / 5])
    assert_follows(policy, states, policy(states))


def test_an_input_that_never_varied_and_then_does_is_followed_or_counted():
    policy, states = random_policy((4, 16, 2)), states_like(4)
    calibration = states * [1, 1, 0, 1]
    for size, counted in (0.5, False), (50, True):
        changed = states * [1, 1, size, 1]
        run = run_policy(policy, changed, calibration=calibration, device="reference", accept_loss=True)
        assert (run.saturations > 0) == counted
        assert counted or rms(run.actions, policy(changed)) < 0.02


@settings(max_examples=15)
@given(st.sampled_from(["elu", "swish", "leaky_relu", "softplus"]), st.floats(0.03, 30), st.integers(0, 99))
def test_a_table_costs_little_more_than_relu_at_any_size_of_input(name, size, seed):
    policy, states = random_policy((4, 16, 16, 2), seed, name, "linear"), size * states_like(4, seed=seed)
    quantized = quantize_policy(policy, states, ActorConfig(weight_bits=16))
    assert rms(quantized(states), policy(states)) < 0.005 * policy(states).std(axis=0).max()


def test_tables_run_on_the_verilog_in_the_time_of_a_tanh():
    policy, states, config = random_policy(PAPER, hidden="elu"), states_like(8), ActorConfig()
    run = run_policy(policy, states)
    np.testing.assert_array_equal(run.actions, run_policy(policy, states, device="reference").actions)
    assert (run.cycles, config.latency(PAPER)) == (config.latency(PAPER, [True] * 5), 160)


def test_more_curves_than_tables_get_a_larger_core_or_a_refusal():
    policy, states = random_policy((4, 8, 8, 2), hidden="elu", output=np.sin), states_like(4)
    policy = policy.then_dense(np.eye(2), 0).then_function(np.arctan)
    with pytest.warns(UserWarning, match="--set tables=3"):
        run = run_policy(policy, states, device="reference")
    with pytest.raises(InputError, match=r"arctan needs a table.*tables=3"):
        quantize_policy(policy, states, ActorConfig())
    with pytest.raises(InputError, match="needs tables=3"):
        policy_image(quantize_policy(policy, states, run.config), ActorConfig())


def test_an_input_past_a_tables_range_is_counted_unless_the_curve_is_level_there():
    policy = Policy.from_arrays([[[1.0]]], [[0]], ["elu"])
    quantized = quantize_policy(policy, [[-20], [20]], ActorConfig())
    narrow = dataclasses.replace(
        quantized.stages[0], count_low=np.zeros(1, bool), count_high=np.zeros(1, bool)
    )
    quantized = dataclasses.replace(quantized, stages=(narrow, *quantized.stages[1:]))
    assert quantized([[-55]]) == pytest.approx(-1, abs=0.01)
    assert not quantized.infer(quantized.encode([[-55]]))[1].any()
    steep = quantize_policy(Policy.from_arrays([[[1.0]]], [[0]], [np.exp]), [[-4], [4]], ActorConfig())
    assert steep.infer(steep.encode([[4.5], [9]]))[1].tolist() == [False, True]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("h = Gemm(x, U) g = Gemm(h, V) a = Mul(h, g) y = Gemm(a, W)", "Mul node 'a' is no part.*dla run"),
        ("h = Gemm(x, U) a = Pow(h, b) y = Gemm(a, W)", "Pow node 'a' is no part"),
        ("h = Gemm(x, U) a = Softmax(h) y = Gemm(a, W)", "Softmax node 'a' is no part"),
        ("h = Gemm(x, U) t = Transpose(h) y = MatMul(h, t)", "batch"),
        ("h = Gemm(x, U) y = Concat<axis = 0>(h, h, h)", None),
    ],
)
def test_what_no_chain_of_layers_can_do_is_refused(body, words):
    with pytest.raises(InputError, match=words):
        read_onnx(graph(body, "float[2, 4] x"))


def test_a_policy_with_curves_is_stored_and_format_2_opens(tmp_path):
    policy, states = read_onnx(graph(JOINS["heads"])), states_like(4)
    StoredPolicy(policy, states).save(tmp_path / "policy")
    np.testing.assert_array_equal(StoredPolicy.load(tmp_path / "policy").policy(states), policy(states))
    stored = StoredPolicy.load(Path(__file__).with_name("format2.policy"))
    np.testing.assert_allclose(stored.policy([[-2], [1]]), [[-0.5], [2]])
