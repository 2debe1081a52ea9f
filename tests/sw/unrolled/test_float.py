"""Float models reach their SNR on frames that they were not fitted to, against onnxruntime."""

import numpy as np
import onnx
import pytest

from bench.models.builder import Net
from bench.models.random_quantized import verilog_faults
from kiwicha.hw.config import InputError
from kiwicha.sw.net.onnx.runtime import FloatModel
from kiwicha.sw.unrolled import unroll
from tests.support import shared


def dense(net, x, inputs, outputs):
    return net.Add(net.MatMul(x, net.weights(inputs, outputs, terms=inputs)), net.bias(outputs))


def residual(net, x):
    return dense(
        net, net.Relu(net.Add(x, dense(net, net.LeakyRelu(dense(net, x, 5, 4), alpha=0.2), 4, 5))), 5, 3
    )


def skip(net, x):
    y = net.Relu(net.norm(net.conv(x, 2, 2, 3, 3, pads=[1] * 4), 2))
    return net.conv(net.Concat(net.Add(x, y), y, axis=1), 2, 4, 1, 1)


def excite(net, x):
    gate = net.Sigmoid(net.conv(net.GlobalAveragePool(x), 2, 2, 1))
    return net.GlobalMaxPool(net.Mul(x, gate))


def attention(net, x):
    scores = net.MatMul(dense(net, x, 2, 2), net.Transpose(x, perm=[0, 2, 1]))
    return net.MatMul(net.Softmax(net.Mul(scores, 0.3)), x)


def crop(net, x, start, stop, axis):
    return net.Slice(x, *(np.array([each]) for each in (start, stop, axis)))


MODELS = {
    "policy": ((4,), 1, lambda n, x: n.Tanh(dense(n, n.Tanh(dense(n, x, 4, 8)), 8, 2))),
    "classifier": ((6,), 1, lambda n, x: n.Softmax(dense(n, n.Clip(dense(n, x, 6, 8), 0.0, 1.5), 8, 3))),
    "residual": ((5,), 1, residual),
    "layer norm": ((6,), 1, lambda n, x: n.LayerNormalization(dense(n, x, 6, 8), 1 + n.bias(8), n.bias(8))),
    "score": ((4,), 1, lambda n, x: n.ReduceMean(n.Pow(n.Sub(dense(n, x, 4, 4), x), 2.0), axes=[1])),
    "largest": (
        (4,),
        1,
        lambda n, x: n.ReduceMax(n.Mul(n.Elu(dense(n, x, 4, 3)), np.array([1.0, -2, 3])), axes=[1]),
    ),
    "signal": ((2, 20), 20, lambda n, x: dense(n, n.Flatten(n.Relu(n.conv(x, 3, 2, 3, strides=[2]))), 27, 2)),
    "causal": (
        (1, 12),
        12,
        lambda n, x: crop(n, n.Relu(n.conv(x, 2, 1, 3, pads=[4, 4], dilations=[2])), 0, 12, 2),
    ),
    "last step": ((1, 9), 9, lambda n, x: crop(n, n.conv(x, 2, 1, 3), -1, 99, 2)),
    "pools": (
        (1, 7, 7),
        49,
        lambda n, x: n.AveragePool(
            n.MaxPool(n.conv(x, 2, 1, 2, 2), kernel_shape=[2, 2], strides=[2, 2]),
            kernel_shape=[3, 3],
            pads=[1] * 4,
        ),
    ),
    "channels last": ((4, 5, 2), 20, lambda n, x: n.conv(n.Transpose(x, perm=[0, 3, 1, 2]), 2, 2, 2, 2)),
    "skip": ((2, 4, 5), 20, skip),
    "excite": ((2, 6), 6, excite),
    "transposed": ((1, 4), 4, lambda n, x: n.ConvTranspose(x, n.weights(1, 2, 3), strides=[2])),
    "set": (
        (6, 3),
        6,
        lambda n, x: dense(n, n.ReduceMean(n.Relu(dense(n, x, 3, 5)), axes=[1], keepdims=0), 5, 2),
    ),
    "attention": ((3, 2), 3, attention),
}


def build(name):
    net, (shape, _, layers) = Net(), MODELS[name]
    return net.model(layers(net, net.input([1, *shape]))), net.rng.normal(0, 1, (400, *shape)).astype(
        np.float32
    )


def snr_db(model, network, frames):
    session = FloatModel(model)
    truth = np.concatenate(
        [next(iter(session({model.graph.input[0].name: x[None]}).values())) for x in frames]
    )
    (results,) = network.run(frames, "reference").outputs.values()
    assert (results.shape, results.dtype) == (truth.shape, truth.dtype)
    return 10 * np.log10(truth.var(0).mean() / np.mean((results - truth) ** 2))


@pytest.mark.parametrize("name", MODELS)
def test_a_model_reaches_its_snr_at_a_beat_a_cycle(name):
    model, frames = build(name)
    network = unroll(model, frames[:100])
    assert snr_db(model, network, frames[100:]) >= 30
    assert network.interval == network.input.beats == MODELS[name][1]


@pytest.mark.long
def test_their_verilog_equals_their_reference():
    cases = [build(name) for name in MODELS]
    networks = [unroll(model, frames[:100], snr_db=20) for model, frames in cases]
    inputs = [network.encode(frames[:12]) for network, (_, frames) in zip(networks, cases, strict=True)]
    for network, numbers in zip(networks, inputs, strict=True):
        # Far beyond the calibration, where everything must saturate.
        numbers[:4] = np.random.default_rng(0).choice([0, (1 << network.input.bits) - 1], numbers[:4].shape)
        numbers[:4] -= network.input.signed << network.input.bits - 1
    assert dict(zip(MODELS, verilog_faults(networks, inputs), strict=True)) == dict.fromkeys(MODELS, "")


def test_accuracy_costs_luts():
    model, frames = build("residual")
    networks = {snr: unroll(model, frames[:100], snr_db=snr) for snr in (22, 36, 60)}
    assert networks[22].estimated_luts < networks[36].estimated_luts < networks[60].estimated_luts
    assert all(snr <= snr_db(model, network, frames[100:]) < snr + 5 for snr, network in networks.items())


def test_features_of_any_size_and_offset_keep_their_accuracy():
    net, sizes, middles = Net(), np.array([1e-4, 1, 1e5]), np.array([0, 3000, -1e5])
    model = net.model(dense(net, net.Div(net.Sub(net.input([1, 3]), middles), sizes), 3, 2))
    frames = (net.rng.normal(0, 1, (300, 3)) * sizes + middles).astype(np.float32)
    network = unroll(model, frames[:100])
    assert snr_db(model, network, frames[100:]) >= 30 and network.input.bits <= 12


def test_several_inputs_and_outputs():
    net = Net()
    signal, extra = net.input([1, 1, 8], "signal"), net.input([1, 2], "extra")
    maps = net.conv(signal, 2, 1, 3)
    model = net.model(dense(net, net.Concat(net.Flatten(net.GlobalMaxPool(maps)), extra, axis=1), 4, 2), maps)
    frames = {
        "signal": net.rng.normal(0, 1, (99, 1, 8)).astype("f4"),
        "extra": net.rng.normal(0, 1, (99, 2)).astype("f4"),
    }
    outputs = unroll(model, frames).run(frames, "reference").outputs
    for name, truth in FloatModel(model)({key: values[:1] for key, values in frames.items()}).items():
        assert np.allclose(outputs[name][:1], truth, atol=0.15)


def test_frames_beyond_the_calibration_are_refused():
    model, frames = build("residual")
    network = unroll(model, frames[:100])
    with pytest.raises(InputError, match="accuracy"):
        network.run(20 * frames, "reference")
    assert network.run(20 * frames, "reference", accept_loss=True).outputs
    assert network.run(frames[-1:], "reference").outputs


def test_an_snr_that_the_input_grid_cannot_give_is_refused():
    model, frames = build("residual")
    with pytest.raises(InputError, match="accuracy"):
        unroll(model, frames, input_grid=(4, 1))
    assert unroll(model, frames, input_grid=(4, 1), accept_loss=True).snr_db < 30
    assert unroll(model, frames, input_grid=(14, 10)).input.tensors["x"].scale == 2**-10


@pytest.mark.long
@pytest.mark.parametrize(("name", "interval"), [("jet-mlp", 1), ("deep-sets", 32), ("mnist", 784)])
def test_trained_models(name, interval):
    model, samples = (
        onnx.load(shared(f"models/{name}/float.onnx")),
        np.load(shared(f"models/{name}/samples.npz")),
    )
    network = unroll(model, samples["x"][:64])
    assert network.interval == interval and network.estimated_luts < 60_000
    if "label" in samples:
        (scores,) = network.run(samples["x"], "reference").outputs.values()
        assert np.mean(scores.argmax(1) == samples["label"]) >= 0.98
    else:
        assert snr_db(model, network, samples["x"][64:]) >= 30


@pytest.mark.long
@pytest.mark.parametrize("name", ["policies/sac-pendulum", "more-policies/ppo-pendulum"])
def test_trained_policies(name):
    model, states = onnx.load(shared(f"{name}/policy.onnx")), np.load(shared(f"{name}/samples.npz"))["x"]
    network = unroll(model, states[::2])
    assert network.run(states[1::2], "reference").snr_db >= 27
    # At rest, and alone.
    assert network.run(states[-1:], "reference").outputs
