"""Channels, offsets and frames of unlike size: right in every channel."""

import numpy as np
import pytest

from bench.models.builder import Net
from bench.models.compare import run_both, warnings_logged
from bench.models.modern import mean
from kiwicha.hw.config import InputError
from kiwicha.hw.dla import DlaConfig
from kiwicha.sw.dla import Runner, check_outputs, compile_model
from kiwicha.sw.net.quantize import snr_db
from kiwicha.sw.net.quantize.accuracy import Criterion, judge
from tests.support import shared
from tests.sw.dla.helpers import normal, on_reference

UNITS = np.array([1e5, 1, 1e-2, 300])
PLANES = UNITS.reshape(4, 1, 1)
PADDED = {"pads": [1] * 4}


def test_a_small_channel_beside_a_large_one():
    def build(net, x):
        return net.Mul(net.Sigmoid(net.Conv(x, np.eye(2)[..., None])), [[640.0], [1.0]])

    outcome = on_reference(build, [[[-1, 0, 1, 2], [-6, -5, -4, -3]]], allow_host=False)
    assert outcome.result[0, 1] == pytest.approx([0.00247, 0.00669, 0.01799, 0.04743], rel=0.02)
    assert not outcome.warnings


def test_an_output_on_an_offset():
    def build(net, x):
        return net.Add(net.Mul(net.Gemm(x, [[1.0]]), 3.0), 101325.0)

    outcome = on_reference(build, np.linspace(-1, 1, 7)[:, None], allow_host=False)
    assert outcome.result.ravel() == pytest.approx(range(101322, 101329), abs=0.01)
    assert not outcome.warnings


@pytest.mark.parametrize(("weight", "activation"), [(1e3, "Identity"), (-1e7, "Identity"), (1e3, "Relu")])
def test_a_large_weight_on_a_dead_channel(weight, activation):
    x = np.stack([np.linspace(0, 1, 16), np.zeros(16)], axis=1)
    outcome = on_reference(lambda n, x: n.MatMul(getattr(n, activation)(x), [[1.0], [weight]]), x)
    assert outcome.result[:, 0] == pytest.approx(x[:, 0], abs=1e-3)
    assert not outcome.warnings


def test_a_dead_channel_that_comes_alive_is_reported():
    x = np.stack([np.linspace(0, 1, 16), np.zeros(16)], axis=1)
    outcome = on_reference(lambda n, x: n.MatMul(x, [[1.0], [1e3]]), x, unseen=[[0.5, 0.5]])
    assert "is clipped" in outcome.warnings[0]


def shrunk(activation):
    """Channels of unlike size go through `activation`, and a depthwise layer brings them back."""

    def build(net, x):
        sizes = np.array([10, 0.5, 0.02, 0.002]).reshape(4, 1, 1, 1)
        x = activation(net, net.Conv(x, net.weights(4, 4, 1, 1) * sizes))
        return net.Conv(x, net.weights(4, 1, 3, 3) / sizes, group=4, **PADDED)

    return build


VECTORS, IMAGES = normal(48, 4), normal(12, 4, 6, 6)
ON_THE_CORE = {
    "inputs in unlike units": (lambda n, x: n.MatMul(n.Div(x, UNITS), n.weights(4, 4)), VECTORS * UNITS),
    "the same in the weights": (lambda n, x: n.MatMul(x, n.weights(4, 4) / UNITS[:, None]), VECTORS * UNITS),
    "outputs in unlike units": (lambda n, x: n.Mul(n.MatMul(x, n.weights(4, 4)), UNITS), VECTORS),
    "boxes beside scores": (lambda n, x: n.Concat(n.Mul(x, 640.0), n.Sigmoid(x), axis=1), VECTORS),
    "inputs on offsets": (lambda n, x: n.MatMul(n.Sub(x, UNITS), n.weights(4, 4)), VECTORS + UNITS),
    "an offset through a ReLU": (lambda n, x: n.Relu(n.Add(n.MatMul(x, n.weights(4, 4)), UNITS)), VECTORS),
    "a function on an offset": (lambda n, x: n.Add(n.Tanh(x), 5000.0), VECTORS),
    "a residual on an offset": (
        lambda n, x: n.Add(x, n.MatMul(n.Sub(x, 1e4), n.weights(4, 4))),
        VECTORS + 1e4,
    ),
    "an average on an offset": (lambda n, x: n.GlobalAveragePool(x), IMAGES + PLANES),
    "a maximum of unlike planes": (lambda n, x: n.MaxPool(x, kernel_shape=[3, 3], **PADDED), IMAGES * PLANES),
    "unlike planes, gated": (
        lambda n, x: n.Mul(x, n.Sigmoid(n.Div(mean(n, x, [2, 3]), PLANES))),
        IMAGES * PLANES,
    ),
    "inside, through a ReLU": (shrunk(lambda n, x: n.Relu(x)), IMAGES),
    "inside, through a ReLU6": (shrunk(lambda n, x: n.Clip(x, 0.0, 6.0)), IMAGES),
    "inside, through a HardSwish": (shrunk(lambda n, x: n.HardSwish(x)), IMAGES),
    "inside, through a SiLU": (shrunk(lambda n, x: n.Mul(x, n.Sigmoid(x))), IMAGES),
    "inside, through an Abs": (shrunk(lambda n, x: n.Abs(x)), IMAGES),
}


@pytest.mark.parametrize("name", ON_THE_CORE)
def test_each_channel_keeps_its_accuracy_on_the_core(name):
    build, x = ON_THE_CORE[name]
    outcome = on_reference(build, x[: len(x) // 2], unseen=x[len(x) // 2 :])
    assert not outcome.program.host_ops
    assert not outcome.accuracy_warnings
    assert outcome.worst_db > 35


@pytest.mark.parametrize("name", ["a residual on an offset", "inside, through a HardSwish"])
def test_the_verilog_and_c_follow_scales_offsets_and_strips(name):
    build, x = ON_THE_CORE[name]
    outcome = on_reference(build, x)
    assert np.array_equal(*run_both(outcome.program, x[:2]).outputs.values(), outcome.result[:2])


@pytest.mark.parametrize("name", ["inside, through a ReLU6", "inside, through a HardSwish"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_small_channel_that_outgrows_its_scale_saturates_and_says_so(name, sign):
    """Nothing else may clip it, or lead it into another's part of the table."""
    activation = (lambda n, x: n.Clip(x, 0.0, 6.0)) if "ReLU6" in name else (lambda n, x: n.HardSwish(x))
    weights = np.array([[8, 0], [0.1 * sign, -0.1 * sign]])[..., None]
    x = normal(4, 1, 64) + normal(4, 2, 64, seed=1) * 0.01
    outcome = on_reference(lambda n, x: activation(n, n.Conv(x, weights)), x, unseen=normal(2, 2, 64, seed=2))
    assert "saturates" in outcome.warnings[-1]
    assert (outcome.result * outcome.truth >= -1e-6).all()
    assert (np.abs(outcome.result) <= np.abs(outcome.truth) + 0.05).all()


def rms_norm(net, x):
    return net.Div(x, net.Sqrt(net.Add(mean(net, net.Mul(x, x), [1]), 1e-6)))


def fourth_norm(net, x):
    return net.Div(x, net.Pow(net.Add(mean(net, net.Pow(x, 4.0), [1]), 1e-12), 0.25))


FADE = np.array([1, 0.1, 0.01, 0])[:, None]
FADING = normal(1, 16) * FADE
FRAGILE = {
    "a division": (fourth_norm, FADING),
    "and a dense layer": (
        lambda n, x: n.MatMul(fourth_norm(n, x), n.weights(16, 16)),
        normal(4, 16) * FADE,
    ),
    "a logarithm": (lambda n, x: n.Log(n.Add(mean(n, n.Pow(x, 2.0), [1]), 1e-9)), FADING),
    "an exponential": (lambda n, x: n.Exp(x), normal(6, 16) + np.arange(-10, 14, 4)[:, None]),
}


@pytest.mark.parametrize("name", FRAGILE)
def test_what_sixteen_bits_cannot_hold_goes_to_the_host(name):
    outcome = on_reference(*FRAGILE[name])
    assert outcome.program.host_ops
    assert "MatMul" not in outcome.program.host_ops
    assert not outcome.accuracy_warnings
    assert min(map(snr_db, outcome.truth, outcome.result)) > 35


def test_the_same_nodes_stay_on_the_core_where_they_lose_nothing():
    assert not on_reference(rms_norm, normal(8, 64)).program.host_ops
    assert not on_reference(lambda n, x: n.Exp(x), normal(8, 16) / 2).program.host_ops


def masked(fill, tail, blocks=1):
    net, rng = Net(), np.random.default_rng(0)
    x, mask = net.input([1, 12]), net.input([1, 12], "mask")
    for _ in range(blocks):
        x = net.Add(net.MatMul(x, 2 * net.weights(12, 12)), net.Mul(net.Sub(1.0, mask), np.float32(fill)))
        x = net.Softmax(x) if tail == "Softmax" else net.MatMul(net.ReduceMax(x, axes=[1]), [[1.0, -2.0]])
    frames = {"x": normal(16, 12), "mask": np.arange(12) < rng.integers(2, 13, (16, 1))}
    return net.model(net.Identity(x, name="y")), {name: each.astype("f4") for name, each in frames.items()}


@pytest.mark.parametrize(
    ("fill", "tail", "blocks"),
    [(fill, tail, 1) for fill in (-1e4, -1e9, np.finfo("f4").min) for tail in ("Softmax", "ReduceMax")]
    + [(-1e9, "Softmax", 14)],
)
def test_a_padding_mask_costs_nothing(fill, tail, blocks):
    model, frames = masked(fill, tail, blocks)
    with warnings_logged() as said:
        program = compile_model(model, frames)
        assert check_outputs(model, frames, Runner(program, "reference").run(frames).outputs) > 30
    assert "MatMul" not in program.host_ops
    assert not [message for message in said if "accuracy" in message]


def test_without_the_host_a_mask_is_refused_with_a_cure_that_was_tried():
    with pytest.raises(InputError, match=r"accuracy.*leaving out --no-host cures it"):
        compile_model(*masked(-1e9, "Softmax"), allow_host=False)


@pytest.mark.parametrize("hot", [65535, -1e9])
def test_one_hot_pixel_is_left_out_of_the_calibration(hot):
    samples = np.load(shared("models/mnist/samples.npz"))
    frames = samples["x"][:100].astype("f4")
    frames[7, 0, 3, 3] = hot
    with warnings_logged() as said:
        program = compile_model(shared("models/mnist/float.onnx"), frames)
        result = Runner(program, "reference", float_model=shared("models/mnist/float.onnx")).run(frames)
    (scores,) = result.outputs.values()
    assert result.host_frames == [7]
    assert (scores.argmax(axis=1) == samples["label"][:100]).sum() >= 97
    assert "left out frame 7," in said[0]


def test_a_glitch_in_one_feature_is_an_outlier_too():
    x = VECTORS * UNITS
    x[5, 2] = 1e4
    outcome = on_reference(ON_THE_CORE["the same in the weights"][0], x, unseen=x[6:])
    assert "left out frame 5," in outcome.warnings[0]
    assert outcome.worst_db > 35


def test_a_large_frame_that_harms_nothing_is_kept():
    x = normal(16, 32)
    x[3] *= 30
    outcome = on_reference(lambda n, x: n.MatMul(x, n.weights(32, 32)), x)
    assert not outcome.warnings


def test_a_node_or_an_operator_can_be_pinned_to_the_host():
    def build(net, x):
        return net.MatMul(net.Tanh(net.MatMul(x, net.weights(4, 4), name="first")), net.weights(4, 12))

    assert on_reference(build, VECTORS).program.host_share == 0
    assert on_reference(build, VECTORS, on_host=["Tanh"]).program.host_ops == ["Tanh"]
    assert on_reference(build, VECTORS, on_host=["first"]).program.host_share == 16 / (16 + 4 + 48)
    with pytest.raises(InputError, match="no node or operator 'second'"):
        on_reference(build, VECTORS, on_host=["second"])


@pytest.mark.parametrize("form", ["Cast", "QDQ", "float"])
@pytest.mark.parametrize("padded", [False, True])
def test_unsigned_values_at_eight_bits_keep_all_levels(form, padded):
    net, grid = Net(), (np.float32(1), np.uint8(0))
    x = net.input([1, 1, 256], dtype=np.float32 if form == "float" else np.uint8)
    if form == "QDQ":
        x = net.DequantizeLinear(net.QuantizeLinear(net.Relu(net.DequantizeLinear(x, *grid)), *grid), *grid)
    else:
        x = net.Relu(net.Cast(x, to=1))
    model = net.model(net.Conv(x, [[[0.0, 1.0, 0.0]]], pads=[1, 1]) if padded else x)
    frames = np.arange(256).reshape(1, 1, 256)
    program = compile_model(model, frames if form == "float" else None, config=DlaConfig(activation_bits=8))
    (result,) = Runner(program, "reference").run(frames).outputs.values()
    assert np.abs(result - frames).max() <= (2.1 if padded and form == "float" else 0)
    assert padded or not program.host_ops


def test_the_judge_is_fooled_by_no_large_neighbour():
    truth, criterion = normal(20, 1, 6, 30), Criterion(axes=(1,))
    truth[:, :, 0] *= 1e6
    truth[0] *= 1e3
    assert not judge("y", truth, truth * 1.01, criterion).poor
    for place, part in ((np.s_[:, :, 4], "channel"), (np.s_[9, :, 1:], "frame")):
        result = truth.copy()
        result[place] = 0
        assert snr_db(truth, result) > 60
        verdict = judge("y", truth, result, criterion)
        assert verdict.poor
        assert (verdict.channel, verdict.frame) == ((4, None) if part == "channel" else (None, 9))
    assert judge("y", normal(20, 1, 6, 30) + 1e4, np.full(truth.shape, 1e4), criterion).poor


def attention(net, x):
    query, key, value = (net.MatMul(x, net.weights(8, 8)) for _ in range(3))
    shares = net.Softmax(net.Div(net.MatMul(query, net.Transpose(key, perm=[0, 2, 1])), 8**0.5))
    x = net.Add(x, net.MatMul(net.MatMul(shares, value), net.weights(8, 8)))
    return net.LayerNormalization(x, np.ones(8))


def recurrent(op, gates):
    def build(net, x):
        x = net.Transpose(net.MatMul(x, net.weights(8, 8)), perm=[1, 0, 2])
        weights = (net.weights(1, gates * 6, size, terms=16) for size in (8, 6))
        x = net.Transpose(net.Squeeze(getattr(net, op)(x, *weights, hidden_size=6), [1]), perm=[1, 0, 2])
        return net.MatMul(x, net.weights(6, 4))

    return build


@pytest.mark.parametrize(
    ("build", "host_ops"),
    [(attention, ["Softmax"]), (recurrent("LSTM", 4), ["LSTM"]), (recurrent("GRU", 3), ["GRU"])],
)
def test_attention_and_recurrent_layers_are_right_on_the_host(build, host_ops):
    outcome = on_reference(build, normal(16, 5, 8), unseen=normal(8, 5, 8, seed=1), on_host=host_ops[-1:])
    assert outcome.program.host_ops == host_ops
    assert 0 < outcome.program.host_share < 0.9
    assert outcome.worst_db > 35
