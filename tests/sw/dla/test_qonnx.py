"""Quantised models are exact: QONNX is held to the `qonnx` package, and ONNX's own forms to onnxruntime."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.transformation.infer_shapes import InferShapes

from bench.models.builder import Net
from bench.models.compare import (
    check_other_scales,
    check_qonnx_graph,
    float_outputs,
    run_both,
    warnings_logged,
)
from bench.models.random_qonnx import GENERAL, random_qonnx
from kiwicha.hw.config import InputError
from kiwicha.hw.dla import DlaConfig
from kiwicha.hw.dla.xbar.chain import chain
from kiwicha.hw.dla.xbar.reference import run_chain
from kiwicha.sw.dla import Runner, compile_model
from kiwicha.sw.dla.lowering.staircase import Edges, fit_staircase
from kiwicha.sw.net.onnx import read_graph
from kiwicha.sw.net.onnx.specialize import float_model
from tests.support import shared
from tests.sw.dla.helpers import normal
from tests.sw.dla.quantised import oracle, quant, result_of

LAST = "qonnx.custom_op.channels_last"


def trunc(net, x, *parameters, mode="FLOOR"):
    return net.Trunc(
        quant(net, x, 1 / 32, 8), 1 / 32, 0.0, 8.0, *parameters, rounding_mode=mode, domain=GENERAL
    )


BY_CHANNEL = np.array([0.5, 0.1, 0.03]).reshape(3, 1)
QUANTIZERS = {
    **{
        f"{mode}, {'signed' if signed else 'unsigned'}": lambda n, x, mode=mode, signed=signed: quant(
            n, x, 0.25, 4, signed=signed, mode=mode
        )
        for mode in ("ROUND", "FLOOR", "CEIL", "UP", "DOWN", "HALF_UP", "HALF_DOWN")
        for signed in (0, 1)
    },
    "narrow": lambda n, x: quant(n, x, 0.7, 2, narrow=1),
    "a zero point": lambda n, x: quant(n, x, 0.1, 5, zero=7.0, signed=0),
    "a scale for each channel": lambda n, x: quant(n, x, BY_CHANNEL, 6),
    "one signed bit": lambda n, x: quant(n, x, 0.5, 1),
    "BipolarQuant": lambda n, x: n.BipolarQuant(x, 0.3, domain=GENERAL),
    "BipolarQuant of exact zeros": lambda n, x: n.BipolarQuant(quant(n, x, 1.0, 3), 1.0, domain=GENERAL),
    "Trunc 1": lambda n, x: trunc(n, x, 5.0),
    "Trunc 2": lambda n, x: trunc(n, x, 0.25, 4.0),
    "Trunc 2, CEIL": lambda n, x: trunc(n, x, 0.25, 4.0, mode="CEIL"),
}


@pytest.mark.parametrize("name", QUANTIZERS)
@pytest.mark.parametrize("after", ["the input", "a sum"])
def test_each_quantiser_gives_the_oracles_levels(name, after):
    # On a grid, so that many values are ties.
    net, frames = Net(opset=9), np.rint(normal(4, 3, 100) * 16).astype("f4") / 16
    x = net.input([1, 3, 100])
    if after == "a sum":
        x = net.Conv(quant(net, x, 1 / 16, 8), quant(net, net.weights(3, 3, 1), 0.25, 4))
    model = net.model(QUANTIZERS[name](net, x))
    truth, graph = oracle(model, frames), read_graph(model)
    (spelled,) = float_model(graph, list(graph.outputs))({"x": frames}).values()
    assert np.array_equal(spelled, truth)
    assert np.array_equal(result_of(model, frames, allow_host=False)[0], truth)


@pytest.mark.parametrize("form", ["Quant", "QuantizeLinear", "integers", "a float layer"])
def test_the_core_rounds_ties_to_even(form):
    net, frames = Net(), np.arange(-3.5, 4, dtype="f4").reshape(1, 1, 8)
    x, zero = net.input([1, 1, 8]), np.int8(0)
    if form != "a float layer":
        x = net.DequantizeLinear(net.QuantizeLinear(x, 0.5, zero), 0.5, zero)
    x = net.Conv(x, [[[1.0]]])
    y = quant(net, x, 1.0, 8) if form in ("Quant", "a float layer") else net.QuantizeLinear(x, 1.0, zero)
    y = net.DequantizeLinear(y, 1.0, zero) if form == "QuantizeLinear" else y
    (result,) = run_both(compile_model(net.model(y), frames, allow_host=False), frames).outputs.values()
    assert result.ravel().tolist() == [-4, -2, -2, 0, 0, 2, 2, 4]


def test_narrow_is_off_unless_it_is_given():
    net = Net()
    model = net.model(net.Quant(net.input([1, 2]), 1.0, 0.0, 3.0, signed=1, domain=GENERAL))
    assert result_of(model, np.array([[-9, 9]], "f4"))[0].tolist() == [[-4, 3]]


def normed(bits, gain):
    net = Net(opset=13)
    x = net.MatMul(
        quant(net, net.input([1, 40]), 1 / 32, 8), quant(net, net.weights(40, 6), 1 / 128, 8, narrow=1)
    )
    x = net.BatchNormalization(
        x, gain * net.rng.uniform(-2, 2, 6), *net.rng.uniform(0.2, 1, (3, 6)) * [[gain], [1], [1]]
    )
    return net.model(quant(net, x, 2.0 ** (3 - bits), bits))


@pytest.mark.parametrize(("bits", "gain"), [(1, 7.6e-7), (1, 1), (2, 1), (4, 1), (8, 1), (8, 30)])
def test_a_norm_before_a_quantiser_becomes_exact_thresholds(bits, gain):
    model, frames = normed(bits, gain), normal(300, 40).astype("f4")
    result, program = result_of(model, frames, allow_host=False)
    assert np.array_equal(result, oracle(model, frames))
    assert len(program._network.layers) == 1 or bits > 1


@given(st.integers(0, 10_000), st.integers(1, 7), st.floats(0.3, 3000))
def test_a_staircase_that_is_found_meets_every_edge(seed, count, spacing):
    rng = np.random.default_rng(seed)
    at = np.ceil(rng.uniform(-1e4, 1e4, (3, 1)) + np.arange(count) * spacing * rng.uniform(1, 2, (3, 1)))
    low, high = np.full((3, 1), -(10**6)), np.full((3, 1), 10**6)
    fitted = fit_staircase(Edges(at.astype(np.int64), low, high), -1)
    assert fitted or count > 1
    if fitted:
        sums = np.hstack([at - 1, at, low, high]).astype(np.int64).T
        fields = fitted.settings | fitted.coefficients | {"gather": lambda each, _: each, "padding": False}
        levels = run_chain(chain("norm,custom_relu,pool"), sums + fitted.coefficients["bias"], fields, 16)
        assert np.array_equal(levels.value, (sums[..., None] >= at).sum(axis=-1) - 1)
        assert not levels.saturated.any()


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("relu", [False, True])
def test_a_sum_wider_than_an_activation_reaches_the_host_whole(bits, relu):
    net, frames = Net(), (normal(3, 200) * 60).astype("f4")
    x = net.MatMul(quant(net, net.input([1, 200]), 1.0, 8), quant(net, net.weights(200, 5) * 60, 1.0, 8))
    model = net.model(net.Relu(x) if relu else x)
    program = compile_model(model, allow_host=False, config=DlaConfig(activation_bits=bits))
    result = run_both(program, frames) if bits == 16 else Runner(program, "reference").run(frames)
    truth = oracle(model, frames)
    assert np.abs(truth).max() > 1 << 15
    assert np.array_equal(*result.outputs.values(), truth)


def test_sixteen_bit_levels_and_weights_are_exact():
    net, frames = Net(), normal(8, 12).astype("f4")
    x = net.MatMul(quant(net, net.input([1, 12]), 2.0**-4, 7), quant(net, net.weights(12, 7), 2.0**-11, 14))
    model = net.model(quant(net, x, 2.0**-12, 16))
    assert np.array_equal(result_of(model, frames, allow_host=False)[0], oracle(model, frames))


def test_what_only_the_host_can_keep_exact_goes_there_or_is_refused():
    net, frames = Net(), normal(50, 16).astype("f4")
    x = quant(net, net.input([1, 16]), 0.07, 6)
    model = net.model(
        quant(
            net,
            net.Add(x, quant(net, net.MatMul(x, quant(net, net.weights(16, 16), 0.03, 6)), 0.11, 6)),
            0.13,
            6,
        )
    )
    result, program = result_of(model, frames)
    assert "Add" in program.host_ops
    assert np.array_equal(result, oracle(model, frames))
    with pytest.raises(InputError, match=r"accuracy.*--no-host"):
        compile_model(model, allow_host=False)
    assert np.abs(result_of(model, frames, allow_host=False, accept_loss=True)[0] - result).max() < 0.14


def test_channels_last():
    net, frames = Net(opset=13), normal(4, 8, 8, 3).astype("f4")
    weights = quant(net, net.weights(6, 3, 3, 3), 2.0 ** -np.arange(2, 8).reshape(6, 1, 1, 1), 4)
    window = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [1, 1], "dilations": [1, 1], "group": 1}
    x = net.Conv(quant(net, net.input([1, 8, 8, 3]), 1 / 32, 8), weights, domain=LAST, name="conv", **window)
    x = net.BatchNormalization(x, *net.rng.uniform(0.5, 1.5, (4, 6)), domain=LAST, name="norm")
    x = net.MaxPool(
        quant(net, x, 0.3, 3, signed=0), kernel_shape=[2, 2], strides=[2, 2], domain=LAST, name="y"
    )
    model, shapes = net.model(x), {"conv": (1, 8, 8, 6), "norm": (1, 8, 8, 6), "y": (1, 4, 4, 6)}
    (result,) = run_both(compile_model(model, allow_host=False), frames).outputs.values()
    assert np.array_equal(result, oracle(model, frames, shapes))


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(at, marks=pytest.mark.long) for at in range(6, 40))]
)
def test_random_graphs_equal_the_qonnx_package_on_the_verilog(seed):
    check_qonnx_graph(seed)


@pytest.mark.parametrize("seed", range(100, 108))
def test_random_graphs_are_exact_with_activations_of_eight_bits(seed):
    check_qonnx_graph(seed, DlaConfig(activation_bits=8), verilog=False)


@pytest.mark.parametrize("seed", [*range(6), 8, 20, 28])
def test_with_other_scales_only_binary32s_rounding_differs(seed):
    check_other_scales(seed)


def test_running_node_by_node_is_what_the_qonnx_package_does():
    model, frames, truth = random_qonnx(3)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = len(frames)
    name = model.graph.output[0].name
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info(name, 1, truth[name].shape))
    model.opset_import.append(onnx.helper.make_opsetid(GENERAL, 1))
    wrapped = ModelWrapper(model).transform(InferShapes())
    assert np.array_equal(execute_onnx(wrapped, {"x": frames})[name], truth[name])


@pytest.mark.parametrize("folder", ["tfc", "tfc-binary", pytest.param("branched", marks=pytest.mark.long)])
def test_trained_models_equal_the_qonnx_package_in_every_value(folder):
    samples = np.load(shared(f"models/qonnx-{folder}/samples.npz"))
    result, program = result_of(shared(f"models/qonnx-{folder}/model.onnx"), samples["x"], allow_host=False)
    assert np.array_equal(result, samples["y"])
    assert np.array_equal(*run_both(program, samples["x"][:4]).outputs.values(), samples["y"][:4])


def test_the_jet_tagger_whose_input_is_open_gives_the_oracles_class():
    samples = np.load(shared("models/qonnx-jets/samples.npz"))
    with warnings_logged() as said:
        scores, program = result_of(shared("models/qonnx-jets/model.onnx"), samples["x"], allow_host=False)
    assert (scores.argmax(axis=1) == samples["y"].argmax(axis=1)).sum() >= 98
    assert ["does not quantise its input" in message for message in said] == [True]
    run_both(program, samples["x"][:2])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda n, x: quant(n, x, x, 4), "constant scales"),
        (lambda n, x: quant(n, x, 0.0, 4), "not positive"),
        (lambda n, x: quant(n, x, 1.0, 0), "bit width"),
        (lambda n, x: quant(n, x, 1.0, 4, mode="STOCHASTIC"), "rounding mode"),
        (lambda n, x: n.Quant(x, 1.0, domain=GENERAL), "2 inputs, not 4"),
    ],
)
def test_a_bad_quantiser_is_refused_with_the_cause(build, message):
    net = Net()
    with pytest.raises(InputError, match=message):
        compile_model(net.model(build(net, net.input([1, 4]))))


def test_qcdq_runs_on_its_own_grids():
    net, frames = Net(), normal(8, 16).astype("f4")

    def qcdq(x, scale, low, high):
        dtype = np.int8 if low < 0 else np.uint8
        grid = np.float32(scale), dtype(0)
        return net.DequantizeLinear(net.Clip(net.QuantizeLinear(x, *grid), dtype(low), dtype(high)), *grid)

    x = qcdq(net.input([1, 16]), 0.23, -7, 7)
    x = qcdq(net.Relu(net.MatMul(x, qcdq(net.weights(16, 16), 0.11, -3, 3))), 0.31, 0, 7)
    model = net.model(net.MatMul(x, qcdq(net.weights(16, 4), 0.2, -3, 3), name="y"))
    result = run_both(compile_model(model, allow_host=False), frames)
    assert len(result.layers) == 2
    assert np.allclose(result.outputs["y"], float_outputs(model, frames)["y"], 0, 1e-5)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_onnxs_own_integer_operators_are_exact_with_powers_of_two(dtype):
    net, zero = Net(), dtype(3 + 128 * (dtype == np.uint8))
    frames = np.random.default_rng(0).integers(256, size=(4, 5, 9)).astype(dtype)
    x = net.input([1, 5, 9], dtype=dtype)
    for _ in range(2):
        weights = net.rng.integers(-20, 20, (5, 5, 3)).astype(np.int8)
        x = net.QLinearConv(x, 0.125, zero, weights, 2.0**-5, np.int8(0), 0.125, zero, pads=[1, 1])
    model = net.model(net.MaxPool(x, kernel_shape=[2], name="y"))
    result = run_both(compile_model(model, allow_host=False), frames).outputs["y"]
    assert result.dtype == dtype
    assert np.array_equal(result, float_outputs(model, frames)["y"])
