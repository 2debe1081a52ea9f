"""Every operator of QONNX, and each kind of layer between quantisers, gives the `qonnx` package's values."""

import numpy as np
import pytest

from bench.models.builder import Net
from bench.models.compare import run_both
from bench.models.random_qonnx import GENERAL
from kiwicha.sw.dla import compile_model
from tests.sw.dla.helpers import normal
from tests.sw.dla.quantised import oracle, quant, result_of


def thresholds(net, x, rows=4, **attributes):
    edges = np.sort(net.rng.uniform(-40, 40, (rows, 7)))
    return net.MultiThreshold(x, edges, out_dtype="UINT3", domain=GENERAL, name="y", **attributes)


def levels(net, x, signed=1, bits=4):
    return quant(net, net.Mul(x, 4.0), 1.0, bits, signed=signed)


def float_quant(net, x, exponent=4.0, mantissa=3.0, bias=7.0, most=448.0, **attributes):
    attributes = {"has_inf": 0, "has_nan": 1, "has_subnormal": 1, "saturation": 1, **attributes}
    return net.FloatQuant(x, 0.25, exponent, mantissa, bias, most, domain=GENERAL, name="y", **attributes)


def average(net, x, layout):
    sizes = {"kernel": 2, "stride": 2, "ibits": 4, "obits": 3, "signed": 1}
    return net.QuantAvgPool2d(levels(net, x), data_layout=layout, domain=GENERAL, name="y", **sizes)


def sums(net, x):
    return net.Conv(levels(net, x), quant(net, net.weights(4, 4, 1, 1) * 3, 1.0, 4))


WINDOW = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [0] * 4}
OTHERS = {
    "MultiThreshold of the input": (lambda n, x: thresholds(n, n.Mul(x, 20.0)), None, False),
    "MultiThreshold of sums": (
        lambda n, x: thresholds(n, sums(n, x), out_scale=2.0, out_bias=-7.0),
        None,
        True,
    ),
    "MultiThreshold for all channels": (lambda n, x: thresholds(n, sums(n, x), 1), None, True),
    "MultiThreshold, channels last": (
        lambda n, x: thresholds(n, levels(n, x), data_layout="NHWC"),
        None,
        True,
    ),
    "MultiThreshold of a vector": (lambda n, x: thresholds(n, n.Flatten(levels(n, x)), 64), None, True),
    "QuantAvgPool2d": (lambda n, x: average(n, x, "NCHW"), (1, 4, 2, 2), True),
    "QuantAvgPool2d, channels last": (lambda n, x: average(n, x, "NHWC"), (1, 2, 2, 4), True),
    "FloatQuant": (float_quant, None, False),
    "FloatQuant of 4 bits": (
        lambda n, x: float_quant(n, x, 2.0, 1.0, 1.0, 6.0, rounding_mode="FLOOR"),
        None,
        False,
    ),
    "MaxPoolNHWC": (
        lambda n, x: n.MaxPoolNHWC(levels(n, x), domain=GENERAL, name="y", **WINDOW),
        (1, 2, 2, 4),
        True,
    ),
    "XnorPopcountMatMul": (
        lambda n, x: n.XnorPopcountMatMul(
            n.Flatten(levels(n, x, 0, 1)), n.rng.integers(2, size=(64, 3)) * 1.0, domain=GENERAL
        ),
        None,
        True,
    ),
    "DebugMarker": (
        lambda n, x: n.DebugMarker(levels(n, x), export_debug_name="y", domain=GENERAL),
        None,
        True,
    ),
}


@pytest.mark.parametrize("name", OTHERS)
def test_every_other_operator_of_qonnx_runs(name):
    (build, shape, on_core), net, frames = OTHERS[name], Net(opset=11), normal(5, 4, 4, 4).astype("f4")
    model = net.model(build(net, net.input([1, 4, 4, 4])))
    result, program = result_of(model, frames, calibration=frames)
    assert np.array_equal(result, oracle(model, frames, shape and {"y": shape}))
    assert not program.host_ops or not on_core


def test_im2col():
    net, frames = Net(opset=11), normal(2, 5, 4, 3).astype("f4")
    window = {"kernel_size": [3, 2], "stride": [2, 1], "pad_amount": [1, 0, 1, 1], "pad_value": 1}
    x = levels(net, net.input([1, 5, 4, 3]))
    model = net.model(net.Im2Col(x, input_shape="(1, 5, 4, 3)", domain=GENERAL, **window))
    result, _ = result_of(model, frames, allow_host=False)
    note = model.graph.quantization_annotation.add(tensor_name=x)
    note.quant_parameter_tensor_names.add(key="finn_datatype", value="INT4")
    assert np.array_equal(result, oracle(model, frames))


def conv(net, x, outputs=4, inputs=4, **attributes):
    return net.Conv(x, quant(net, net.weights(outputs, inputs, 3, 3), 1 / 16, 5), pads=[1] * 4, **attributes)


def again(net, x, scale=0.25):
    return quant(net, x, scale, 5)


def wide_bias(net, x):
    """As Brevitas writes it: 32 bits, with the scale of each output's sums."""
    scales = 2.0 ** -np.arange(5, 9)
    weights = quant(net, net.weights(4, 4, 1, 1), scales.reshape(4, 1, 1, 1), 8, narrow=1)
    return again(net, net.Conv(x, weights, quant(net, net.bias(4), scales / 16, 32)))


def truncated_average(net, x):
    means = net.AveragePool(x, kernel_shape=[3, 3])
    return net.Trunc(net.Mul(means, 9.0), 1 / 16, 0.0, 12.0, 8.0, rounding_mode="FLOOR", domain=GENERAL)


UP = [1.0, 1.0, 2.0, 2.0]
ON_THE_CORE = {
    "a transposed convolution": lambda n, x: again(
        n, n.ConvTranspose(x, again(n, n.weights(4, 3, 2, 2)), strides=[2, 2])
    ),
    "groups and dilation": lambda n, x: again(n, conv(n, x, 6, 2, group=2, dilations=[2, 1])),
    "a bias of 32 bits": wide_bias,
    "a tanh": lambda n, x: again(n, n.Tanh(conv(n, x)), 1 / 16),
    "a sigmoid after a norm": lambda n, x: again(n, n.Sigmoid(n.norm(conv(n, x), 4)), 1 / 16),
    "a slope for each channel": lambda n, x: again(
        n, n.PRelu(conv(n, x), np.array([0.5, 0.1, 0, 2]).reshape(4, 1, 1))
    ),
    "upsampling": lambda n, x: again(n, conv(n, n.Resize(x, "", UP))),
    "a padding": lambda n, x: again(n, conv(n, n.Pad(x, [0, 0, 1, 0, 0, 0, 2, 1], 0.5))),
    "a mirrored padding": lambda n, x: again(n, conv(n, n.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect"))),
    "a split": lambda n, x: again(n, n.Add(*n.Split(again(n, conv(n, x)), axis=1, outputs=2))),
    "depth to space": lambda n, x: again(
        n, conv(n, n.DepthToSpace(again(n, conv(n, x, 8)), blocksize=2), 2, 2)
    ),
    "a pool before its norm": lambda n, x: again(
        n, n.norm(n.MaxPool(conv(n, x), kernel_shape=[2, 2], strides=[2, 2]), 4)
    ),
    "an average that is truncated": truncated_average,
    "a mean over space": lambda n, x: again(n, n.ReduceMean(x, axes=[2, 3], keepdims=0), 1 / 32),
    "a sum over channels": lambda n, x: again(n, n.ReduceSum(x, [1])),
    "a sum that two quantisers read": lambda n, x: n.Concat(
        again(n, y := conv(n, x)), again(n, n.Relu(y), 0.5), axis=1
    ),
    "a residual from before a quantiser": lambda n, x: again(
        n, n.Relu(n.Add(conv(n, again(n, conv(n, x))), x))
    ),
    "two sums added": lambda n, x: again(n, n.Add(conv(n, x), conv(n, x))),
    "a dense layer on each row": lambda n, x: again(n, n.MatMul(x, again(n, n.weights(6, 3)))),
    "a matrix on the left": lambda n, x: again(n, n.MatMul(again(n, n.weights(5, 6)), x)),
    "a finer grid": lambda n, x: quant(n, x, 1 / 128, 8),
    "a join along space": lambda n, x: again(n, conv(n, n.Concat(x, again(n, x, 1 / 16), axis=2))),
}
ANYWHERE = {
    "a gate": lambda n, x: again(
        n, n.Mul(x, quant(n, n.Sigmoid(n.GlobalAveragePool(x)), 1 / 16, 4, signed=0))
    ),
    "a SiLU": lambda n, x: again(n, n.Mul(y := conv(n, x), n.Sigmoid(y))),
    "an absolute value": lambda n, x: again(n, n.Abs(conv(n, x))),
    "interpolation": lambda n, x: again(n, n.Resize(x, "", UP, mode="linear")),
    "an instance norm": lambda n, x: again(n, n.InstanceNormalization(conv(n, x), np.ones(4), np.zeros(4))),
    "a Softmax inside": lambda n, x: again(n, conv(n, again(n, n.Softmax(conv(n, x), axis=1), 1 / 32))),
    "a last Softmax": lambda n, x: n.Softmax(n.Flatten(conv(n, x))),
    "a last sigmoid": lambda n, x: n.Sigmoid(conv(n, x)),
    "an average without its padding": lambda n, x: again(
        n, n.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4)
    ),
    "a constant for each value": lambda n, x: again(n, n.Add(conv(n, x), n.rng.normal(size=(4, 6, 6)))),
    "a product of two tensors": lambda n, x: again(n, n.MatMul(x, again(n, conv(n, x))), 2.0),
    "a pool of the input": lambda n, x: again(n, conv(n, again(n, n.MaxPool("x", kernel_shape=[2, 2])))),
}


@pytest.mark.parametrize("name", [*ON_THE_CORE, *ANYWHERE])
def test_each_kind_of_layer_between_quantisers_is_exact(name):
    net, frames = Net(opset=13), normal(12, 4, 6, 6).astype("f4")
    model = net.model((ON_THE_CORE | ANYWHERE)[name](net, quant(net, net.input([1, 4, 6, 6]), 1 / 16, 7)))
    result, _ = result_of(model, frames, allow_host=name in ANYWHERE)
    assert np.array_equal(result, oracle(model, frames))


@pytest.mark.parametrize("name", ["a sigmoid after a norm", "two sums added", "an average that is truncated"])
def test_exact_layers_share_a_job_on_the_verilog(name):
    net, frames = Net(opset=13), normal(5, 4, 6, 6).astype("f4")
    model = net.model(conv(net, ON_THE_CORE[name](net, quant(net, net.input([1, 4, 6, 6]), 1 / 16, 7))))
    assert np.array_equal(
        *run_both(compile_model(model, batch=3), frames).outputs.values(), oracle(model, frames)
    )
