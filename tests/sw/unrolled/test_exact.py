"""Quantised models: the reference equals the `qonnx` package, and the Verilog equals the reference."""

import numpy as np
import onnx
import pytest
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx

from bench.models.builder import Net
from bench.models.random_qonnx import random_qonnx
from bench.models.random_quantized import faults_of, verilog_faults
from kiwicha.sw.net.onnx.runtime import FloatModel
from kiwicha.sw.unrolled import unroll
from tests.support import shared


@pytest.mark.parametrize("first", range(0, 24, 8))
def test_random_networks_equal_qonnx(first):
    assert not faults_of(range(first, first + 8), verilog=False)


@pytest.mark.long
def test_their_verilog_does_too():
    assert not faults_of(range(100, 120))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_jet_tagger_is_exact_and_small():
    path = shared("models/qonnx-jets/model.onnx")
    frames = np.clip(np.rint(np.load(path.with_name("samples.npz"))["x"][:6] * 32), -128, 127) / 32
    frames[0], frames[1] = -4, 127 / 32
    network, model = unroll(path, input_grid=(8, 5)), ModelWrapper(onnx.load(path))
    ((name, logits),) = network.output.tensors.items()
    truth = [execute_onnx(model, {"global_in": x[None]}, True)[name][0] for x in frames]
    assert np.array_equal(network.reference(network.encode(frames))[:, 0] * logits.scale, truth)
    assert (name, network.input.tensors["global_in"].scale) == (model.graph.node[-1].input[0], 1 / 32)
    assert network.interval == 1 and network.latency <= 10 and network.estimated_luts < 28_900
    assert network.host_ops == ["Softmax"]


@pytest.mark.long
def test_folding_the_jet_tagger_halves_it():
    assert (
        unroll(shared("models/qonnx-jets/model.onnx"), input_grid=(8, 5), interval=6).estimated_luts < 14_000
    )


@pytest.mark.long
@pytest.mark.parametrize("name", ["qonnx-tfc", "qonnx-tfc-binary"])
def test_ternary_and_binary_models_are_exact(name):
    network, samples = (
        unroll(shared(f"models/{name}/model.onnx")),
        np.load(shared(f"models/{name}/samples.npz")),
    )
    (outputs,) = network.run(samples["x"], "reference").outputs.values()
    assert np.array_equal(outputs, samples["y"])
    assert network.input.bits == (1 if "binary" in name else 2)


@pytest.mark.long
def test_long_intervals_use_multipliers_and_wide_images_use_rams():
    def whole(net, *shape):
        return net.rng.integers(-99, 99, shape).astype(float)

    dense, flat, wide, places = Net(), Net(), Net(), Net()
    models = [
        (dense.model(dense.MatMul(dense.input([1, 20]), whole(dense, 20, 17))), {"interval": 90, "dsps": 6}),
        (
            flat.model(
                flat.MatMul(
                    flat.Flatten(flat.Conv(flat.input([1, 2, 9, 9]), np.ones((2, 2, 1, 1)))),
                    whole(flat, 162, 3),
                )
            ),
            {},
        ),
        (
            wide.model(wide.Conv(wide.input([1, 1, 4, 40]), whole(wide, 1, 1, 3, 2), pads=[1] * 2 + [1, 0])),
            {},
        ),
        (
            places.model(
                places.Add(places.MatMul(places.input([1, 5, 2]), whole(places, 2, 2)), whole(places, 5, 2))
            ),
            {},
        ),
    ]
    networks = [unroll(model, input_grid=(8, 0), **options) for model, options in models]
    totals = [np.sum([(layer.dsps, layer.brams) for layer in network.layers], 0) for network in networks]
    assert 0 < totals[0][0] <= 6 and totals[1].all() and totals[2][1]
    random = np.random.default_rng(0)
    inputs = [
        random.choice([-128, -77, 1, 90, 127], (9, each.input.beats, each.input.lanes)) for each in networks
    ]
    assert verilog_faults(networks, inputs) == [""] * len(networks)


@pytest.mark.parametrize("seed", [3, 8, 14, 21, 24])
def test_joins_of_scales_with_no_common_unit_need_no_calibration(seed):
    """One level of any quantiser would show as far more than the last sum's rounding."""
    model, frames, values = random_qonnx(seed, powers_of_two=False)
    ((name, outputs),) = unroll(model).run(frames, "reference").outputs.items()
    assert np.abs(outputs - values[name]).max() < 1e-6 * np.abs(values[name]).max()


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_onnxs_own_quantisers_are_exact(dtype):
    net, step, zero = Net(), np.float32(1 / 32), np.uint8(120)
    x = net.input([1, 3], dtype=dtype)
    x = net.DequantizeLinear(x if dtype == np.uint8 else net.QuantizeLinear(x, step, zero), step, zero)
    weights = net.DequantizeLinear(net.rng.integers(-127, 128, (3, 2)).astype(np.int8), np.float32(1 / 128))
    model = net.model(net.QuantizeLinear(net.Relu(net.MatMul(x, weights)), np.float32(0.03), np.uint8(3)))
    frames = (
        net.rng.integers(0, 256, (50, 3)).astype(dtype)
        if dtype == np.uint8
        else net.rng.normal(0, 2, (50, 3)).astype(dtype)
    )
    ((name, outputs),) = unroll(model).run(frames, "reference").outputs.items()
    truth = np.concatenate([FloatModel(model)({"x": frame[None]})[name] for frame in frames])
    assert outputs.dtype == truth.dtype and np.array_equal(outputs, truth)
