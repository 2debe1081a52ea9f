"""Policies with discrete states or actions, masks and several outputs, against onnxruntime."""

import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

from kiwicha.hw.actor import ActorConfig, FeedbackConfig
from kiwicha.hw.config import InputError
from kiwicha.sw.actor import StoredPolicy, quantize_policy, run_policy
from kiwicha.sw.actor.onnx_import import read_onnx
from kiwicha.sw.feedback import quantize_for_feedback
from kiwicha.sw.learning import Controller
from kiwicha.sw.net.onnx import FloatModel
from tests.support import kiwicha
from tests.sw.actor.policies import model, rms

rng = np.random.default_rng(0)
CONSTANTS = {
    "U": rng.normal(0, 0.7, (4, 16)),
    "W": rng.normal(0, 0.4, (16, 4)),
    "V": rng.normal(0, 0.4, (16, 1)),
    "loop": rng.normal(0, 0.3, (16, 16)),
    "gates": rng.normal(size=(1, 12, 4)),
    "table": rng.normal(size=(4, 4)),
    "moves": [-1.0, -0.999, 0.5, 1.0],
    "forbidden": [0.0, -np.inf, 0.0, 0.0],
    "off_on": [0.0, 1.0],
    "version": [3.0],
    "count": np.arange(4),
    **{"zero": 0.0, "one": 1.0, "hundred": 100.0, "huge": 1e8, "lowest": -3.4e38, "step": 0.05},
    **{"depth": 4, "at0": [0], "at1": [1], "at2": [2], "at4": [4], "at8": [8], "rows": [-1, 4]},
}
SCORES = "h = Gemm(x, U) r = Relu(h) s = Gemm(r, W)"
X = rng.normal(size=(120, 4)).astype(np.float32)
MASK = ((rng.random((120, 4)) < 0.6) | np.eye(4, dtype=bool)[rng.integers(4, size=120)]).astype(np.float32)
NUMBERS = rng.integers(4, size=120)

ENDS = {
    "ArgMax": "y = ArgMax<axis = 1, keepdims = 0>(s)",
    "Softmax": "y = Softmax(s)",
    "LogSoftmax": "y = LogSoftmax(s)",
    "Log": "p = Softmax(s) y = Log(p)",
    "Exp": "e = Exp(s) t = ReduceSum(e, at1) y = Div(e, t)",
    "ReduceLogSumExp": "t = ReduceLogSumExp<axes = [1]>(s) n = Sub(s, t) p = Softmax(n) "
    "y = ArgMax<axis = 1>(p)",
    "ReduceMean": "v = Gemm(r, V) a = Add(s, v) t = ReduceMean<axes = [1]>(s) q = Sub(a, t) "
    "y = ArgMax<axis = 1>(q)",
    "TopK": "best, y = TopK(s, at2)",
    "Gather": "a = ArgMax<axis = 1>(s) y = Gather(moves, a)",
    "Greater": "y = Greater(s, zero)",
    "Concat": "a, b = Split<axis = 1>(s) i = ArgMax<axis = 1>(a) f = Cast<to = 1>(i) t = Tanh(b) "
    "y = Concat<axis = 1>(f, t)",
    "Add": "y = Add(s, forbidden)",
}
MASKS = {
    "1e8": "b = Sub(m, one) p = Mul(b, huge) y = Add(s, p)",
    "100": "b = Sub(m, one) p = Mul(b, hundred) y = Add(s, p)",
    "subtracted": "b = Sub(one, m) p = Mul(b, hundred) y = Sub(s, p)",
    "product": "b = Sub(one, m) p = Mul(b, huge) k = Mul(s, m) y = Sub(k, p)",
    "logarithm": "l = Log(m) p = Max(l, lowest) y = Add(s, p)",
    "where": "b = Cast<to = 9>(m) y = Where(b, s, lowest)",
}


def graph(body, inputs="float[N, 4] x", outputs="y"):
    result = model(
        f"({inputs}) => ({', '.join(f'float {name}' for name in outputs.split())}) {{ {body} }}", **CONSTANTS
    )
    for output in result.graph.output:
        output.ClearField("type")
    return result


def oracle(policy, output="y", **feeds):
    return FloatModel(policy, [output])(feeds)[output].reshape(len(X), -1)


def assert_as_onnxruntime(actions, expected):
    """Choices and masked scores are equal, and the other values are close."""
    exact = (expected == np.rint(expected.astype(float))) | (abs(expected) > 1e6)
    np.testing.assert_allclose(actions[exact], expected[exact], rtol=1e-6, atol=1e-3)
    np.testing.assert_allclose(actions[~exact], expected[~exact], atol=0.05)


def run(policy, states):
    result = run_policy(policy, states, device="reference")
    assert len(result.host_frames) <= 3
    return result.actions


@pytest.mark.parametrize("op", ENDS)
def test_the_host_ends_a_policy(op):
    given = graph(f"{SCORES} {ENDS[op]}")
    policy, expected = read_onnx(given), oracle(given, x=X)
    assert op in policy.host.ops
    assert "Gemm" not in policy.host.ops
    actions = run(policy, X)
    assert actions.dtype.kind == expected.dtype.kind
    assert_as_onnxruntime(actions, expected)


@pytest.mark.parametrize("name", MASKS)
@pytest.mark.parametrize("in_the_state", [False, True])
def test_a_mask_hides_no_error(name, in_the_state):
    body = f"{SCORES} {MASKS[name]}"
    given = graph(body, "float[N, 4] x, float[N, 4] m")
    expected = oracle(given, x=X, m=MASK)
    if in_the_state:
        given = graph(f"x = Slice(o, at0, at4, at1) m = Slice(o, at4, at8, at1) {body}", "float[N, 8] o")
    assert_as_onnxruntime(run(read_onnx(given), np.hstack([X, MASK])), expected)


@pytest.mark.parametrize("penalty", [1e3, 1e8])
def test_a_penalty_that_comes_as_an_input_is_right_or_refused(penalty):
    penalties = np.float32(penalty) * (MASK - 1)
    named, unnamed = (
        graph(f"{SCORES} y = Add(s, {name})", f"float[N, 4] x, float[N, 4] {name}") for name in ("mask", "m")
    )
    assert_as_onnxruntime(
        run(read_onnx(named), np.hstack([X, penalties])), oracle(named, x=X, mask=penalties)
    )
    if penalty > 1e3:
        with pytest.raises(InputError, match="accuracy"):
            run(read_onnx(unnamed), np.hstack([X, penalties]))
    else:
        expected = oracle(unnamed, x=X, m=penalties)
        assert (
            rms(run(read_onnx(unnamed), np.hstack([X, penalties])), expected)
            < 0.03 * (expected - penalties).std()
        )


def test_a_state_that_is_added_to_the_action_is_no_mask():
    assert not read_onnx(graph(f"{SCORES} p = Mul(x, step) y = Add(s, p)")).host.ops


def test_a_near_tie_is_settled_by_the_host():
    policy = read_onnx(graph(f"{SCORES} {ENDS['ArgMax']}"))
    first, last = X[0].astype(float), X[policy(X)[:, 0] != policy(X[0])[0, 0]][0].astype(float)
    for _ in range(14):
        middle = (first + last) / 2
        first, last = (middle, last) if policy(middle) == policy(first) else (first, middle)
    result = run_policy(policy, [first, last], calibration=X, device="reference")
    np.testing.assert_array_equal(result.actions, policy([first, last]))
    assert len(result.host_frames) == 1


@pytest.mark.parametrize(
    ("inputs", "start"),
    [
        ("int64[N] n", "x = OneHot(n, depth, off_on)"),
        ("int64[1] n", "x = OneHot(n, depth, off_on)"),
        ("float[N, 1] n", "i = Cast<to = 7>(n) o = OneHot(i, depth, off_on) x = Reshape(o, rows)"),
        ("int64[N, 1] n", "e = Equal(n, count) x = Cast<to = 1>(e)"),
        ("int64[N] n", "x = Gather(table, n)"),
    ],
)
def test_the_host_spreads_a_discrete_state(inputs, start):
    policy = read_onnx(graph(f"{start} {SCORES} y = Identity(s)", inputs), state_size=len(NUMBERS))
    rows = np.float32(CONSTANTS["table"] if "table" in start else np.eye(4))[NUMBERS]
    assert (policy.state_size, policy.sizes) == (1, (4, 16, 4))
    assert_as_onnxruntime(run(policy, NUMBERS), oracle(graph(f"{SCORES} y = Identity(s)"), x=rows))
    if "int64" in inputs:
        with pytest.raises(InputError, match=r"takes int64, and a state gives it 1.5"):
            policy([1.5])


ML_AGENTS = graph(
    f"{SCORES} b = Sub(one, action_masks) p = Mul(b, huge) k = Mul(s, action_masks) l = Sub(k, p) "
    "q = Softmax(l) g = Log(q) discrete_actions = Multinomial<dtype = 7>(g) "
    "deterministic_discrete_actions = ArgMax<axis = 1>(q) version_number = Identity(version) "
    "memory_size = Identity(zero) discrete_action_output_shape = Identity(at4)",
    "float[N, 4] x, float[N, 4] action_masks",
    "version_number memory_size discrete_actions discrete_action_output_shape deterministic_discrete_actions",
)


def test_the_command_runs_an_export_like_ml_agents_on_the_verilog(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(ML_AGENTS, "policy.onnx")
    np.savez("x.npz", action_masks=MASK, x=X)
    command = shlex.split("actor run policy.onnx --input x.npz --output a.npy --json")
    outcome = kiwicha(*command)
    expected = oracle(ML_AGENTS, "deterministic_discrete_actions", x=X, action_masks=MASK)
    np.testing.assert_array_equal(np.load("a.npy"), expected, strict=True)
    assert {"Softmax", "ArgMax"} <= set(outcome.json["host_ops"])
    assert len(outcome.json["host_frames"]) <= 3
    assert outcome.json["cycles"] == ActorConfig().latency((4, 16, 4))
    assert "'deterministic_discrete_actions'" in outcome.stderr
    kiwicha(*command, "--action-output", "discrete_actions").assert_refused("random")
    kiwicha(*command, "--action-output", "act").assert_refused("no output 'act'", "version_number")


@pytest.mark.parametrize(
    ("outputs", "found"),
    [
        ("s value", "s"),
        ("number s", "s"),
        ("value action", "action"),
        ("noisy value action", "action"),
        ("noisy value", "makes the action random"),
        ("number noisy value", "makes the action random"),
        ("number s value", "'s' or 'value'; name one with --action-output"),
        ("number action logits", "'action' or 'logits'"),
    ],
)
def test_the_action_is_found_or_asked_for(outputs, found):
    body = f"{SCORES} value = Gemm(r, V) action = Tanh(s) logits = Neg(s) number = Identity(version) "
    given = graph(body + "n = RandomNormalLike(s) noisy = Add(s, n)", outputs=outputs)
    if found in outputs.split():
        np.testing.assert_allclose(read_onnx(given)(X), oracle(given, found, x=X), atol=1e-5)
    else:
        with pytest.raises(InputError, match=found):
            read_onnx(given)
    if "value" in outputs:
        assert read_onnx(given, output="value").sizes == (4, 16, 1)


def test_a_memory_that_the_action_does_not_use_is_ignored():
    """RLlib passes one through, for any policy."""
    given = graph(
        f"{SCORES} state_outs = Identity(state_ins)", "float[N, 4] x, float[1] state_ins", "s state_outs"
    )
    assert read_onnx(given).state_size == 4


def test_a_recurrent_policy_is_sent_to_dla():
    gru = (
        "u = Unsqueeze(x, at0) g = GRU<hidden_size = 4>(u, gates, gates) f = Reshape(g, rows) y = Gemm(f, U)"
    )
    with pytest.raises(InputError, match=r"GRU node 'g' is recurrent.*kiwicha dla run"):
        read_onnx(graph(gru))
    body = "h = Gemm(x, U) g = Gemm(old, loop) a = Add(h, g) new = Tanh(a) y = Gemm(new, W)"
    written_out = graph(body, "float[N, 4] x, float[N, 16] old", "y new")
    with pytest.raises(InputError, match=r"'new' is the next value of its input 'old'.*kiwicha dla run"):
        read_onnx(written_out)
    assert read_onnx(written_out, output="y").state_size == 20


@pytest.mark.parametrize(
    "quantizer",
    [
        "q = QuantizeLinear(h, step) r = DequantizeLinear(q, step)",
        "r = qonnx.custom_op.general.Quant(h, step, zero, version)",
        "r = qonnx.custom_op.general.BipolarQuant(h, step)",
        "q, scale, point = DynamicQuantizeLinear(h) r = DequantizeLinear(q, scale, point)",
    ],
)
def test_a_quantised_policy_is_sent_to_the_cores_that_keep_its_grid(quantizer):
    with pytest.raises(InputError, match=r"unrolled run.*dla run"):
        read_onnx(graph(f"h = Gemm(x, U) {quantizer} y = Gemm(r, W)"))


def test_a_policy_with_only_its_weights_quantised_runs():
    given = graph(
        "p = Abs(U) q = QuantizeLinear(p, step) u = DequantizeLinear(q, step) h = Gemm(x, u) y = Gemm(h, W)"
    )
    expected = oracle(given, x=X)
    assert rms(run(read_onnx(given), X), expected) < 0.02 * expected.std()


def test_an_action_range_follows_the_hosts_steps():
    given = graph(f"{SCORES} y = Softmax(s)")
    policy, expected = read_onnx(given), oracle(given, x=X)
    twice = policy.with_action_range(0.1, np.inf).with_action_range(0, 10, squashed=True)
    np.testing.assert_allclose(twice(X), 5 + 5 * np.maximum(expected, 0.1), atol=1e-5)
    with pytest.raises(InputError, match="ends in Softmax on the host"):
        policy.then_tanh()


def test_a_discrete_policy_is_stored_and_acts_in_a_loop(tmp_path):
    policy, states = read_onnx(ML_AGENTS), np.hstack([X, MASK])
    StoredPolicy(policy, states[:8]).save(tmp_path / "policy")
    for path in tmp_path / "policy", Path(__file__).with_name("format3.policy"):
        stored = StoredPolicy.load(path)
        np.testing.assert_array_equal(stored.policy(states), policy(states))
    quantized = quantize_policy(policy, states, ActorConfig())
    assert (quantized(states) == policy(states)).mean() > 0.97
    with Controller(StoredPolicy(stored.policy, states)) as controller:
        np.testing.assert_array_equal([controller.act(state) for state in states[:9]], quantized(states[:9]))
    with pytest.raises(InputError, match="needs a host"):
        quantize_for_feedback(read_onnx(graph(f"{SCORES} {ENDS['ArgMax']}")), X, FeedbackConfig())
