"""QONNX models, held to the `qonnx` package, and Brevitas's QCDQ, held to onnxruntime."""

import numpy as np
import onnx
import pytest
from qonnx.custom_op.registry import getCustomOp

from bench.models.builder import Net
from bench.models.compare import float_outputs, run_both, through_file, warnings_logged
from kiwicha.hw.config import InputError
from kiwicha.sw.dla import Runner, compile_model
from kiwicha.sw.net.onnx import read_graph
from kiwicha.sw.net.onnx.specialize import float_model
from tests.support import shared
from tests.sw.dla.helpers import normal

GENERAL, LAST = "qonnx.custom_op.general", "qonnx.custom_op.channels_last"


def quant(net, x, scale, bits, zero=0.0, signed=1, narrow=0, mode="ROUND"):
    attributes = {"signed": signed, "narrow": narrow, "rounding_mode": mode, "domain": GENERAL}
    return net.Quant(x, scale, zero, float(bits), **attributes)


def oracle(model, frame, shapes=()):
    """Runs each node with the `qonnx` package. It must be told the `shapes` of channels-last results."""
    values = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    values, shapes = values | {"x": frame[None]}, iter(shapes)
    for node in model.graph.node:
        values[node.output[0]] = np.zeros(next(shapes) if node.domain == LAST else (), "f4")
        version = 13 if node.domain == LAST else 2 if len(node.input) == 6 else 1
        getCustomOp(node, onnx_opset_version=version).execute_node(values, model.graph)
        values[node.output[0]] = np.asarray(values[node.output[0]], "f4")
    return values[model.graph.output[0].name][0]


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
def test_each_quantiser_gives_the_oracles_levels(name):
    net, frames = Net(opset=9), normal(4, 3, 100).astype("f4")
    model = net.model(QUANTIZERS[name](net, net.input([1, 3, 100])))
    truth, graph = np.stack([oracle(model, frame) for frame in frames]), read_graph(model)
    (spelled,) = float_model(graph, list(graph.outputs))({"x": frames}).values()
    assert np.array_equal(spelled, truth)
    by_sign = name in ("UP, signed", "DOWN, signed")
    program = compile_model(model, frames if by_sign else None)
    assert bool(program.host_ops) == by_sign
    (result,) = Runner(program, "reference").run(frames).outputs.values()
    # Only a value within the core's own rounding of an edge may fall to its other side.
    low, high = (np.stack([oracle(model, frame + move) for frame in frames]) for move in (-0.003, 0.003))
    assert ((low - 3e-3 < result) & (result < high + 3e-3)).all()


def test_channels_last():
    net, frames = Net(opset=13), normal(4, 8, 8, 3).astype("f4")
    weights = quant(net, net.weights(6, 3, 3, 3), np.logspace(-1, -2, 6).reshape(6, 1, 1, 1), 4)
    window = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [1, 1], "dilations": [1, 1], "group": 1}
    x = net.Conv(quant(net, net.input([1, 8, 8, 3]), 1 / 32, 8), weights, domain=LAST, **window)
    x = net.BatchNormalization(x, *net.rng.uniform(0.5, 1.5, (4, 6)), domain=LAST)
    x = net.MaxPool(quant(net, x, 0.3, 3, signed=0), kernel_shape=[2, 2], strides=[2, 2], domain=LAST)
    model, shapes = net.model(x), [(1, 8, 8, 6), (1, 8, 8, 6), (1, 4, 4, 6)]
    (result,) = run_both(compile_model(model, allow_host=False), frames).outputs.values()
    truth = np.stack([oracle(model, frame, shapes) for frame in frames])
    assert np.isclose(result, truth, 0, 1e-3).mean() > 0.99


@pytest.mark.parametrize("folder", ["qonnx-tfc", "qonnx-jets"])
def test_trained_models_give_the_oracles_class(folder):
    samples = np.load(shared(f"models/{folder}/samples.npz"))
    with warnings_logged() as said:
        program = through_file(compile_model(shared(f"models/{folder}/model.onnx"), allow_host=False))[0]
        (scores,) = Runner(program, "reference").run(samples["x"]).outputs.values()
    assert (scores.argmax(axis=1) == samples["y"].argmax(axis=1)).sum() >= 98
    assert ["does not quantise its input" in message for message in said] == [True] * ("jets" in folder)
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
    assert np.allclose(result.outputs["y"], float_outputs(model, frames)["y"], 0, 2e-3)
