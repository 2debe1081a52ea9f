"""Small inputs that other tools got wrong, and each way of fusing and moving values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.models.builder import Net
from bench.models.compare import PRECISE, check_random_graph, float_outputs, run_both
from bench.models.node_cases import run_node_cases
from kiwicha.hw.dla import DlaConfig
from kiwicha.sw.dla import Runner, compile_model, inspect_model
from kiwicha.sw.net.quantize import snr_db
from tests.support import ROOT
from tests.sw.dla.helpers import assert_as_onnxruntime, on_rtl

ONES = np.ones
EXACT = {
    "an average does not overflow": (lambda n, x: n.GlobalAveragePool(x), np.full((1, 1, 8, 8), 127), [127]),
    "a pool's stride above its kernel": (
        lambda n, x: n.MaxPool(x, kernel_shape=[1, 1], strides=[2, 2]),
        np.arange(1, 17).reshape(1, 1, 4, 4),
        [1, 3, 9, 11],
    ),
    "dilation": (lambda n, x: n.Conv(x, ONES((1, 1, 2)), dilations=[2]), [[[1, 2, 3]]], [4]),
    "uneven pads": (
        lambda n, x: n.Conv(x, ONES((1, 1, 2, 2)), pads=[0, 0, 1, 1]),
        [[[[1, 2], [3, 4]]]],
        [10, 6, 7, 4],
    ),
    "depthwise planes": (
        lambda n, x: n.Conv(x, ONES((2, 1, 3, 3)), group=2),
        [[ONES((3, 3)), 2 * ONES((3, 3))]],
        [9, 18],
    ),
    "any leaky slope": (lambda n, x: n.LeakyRelu(x, alpha=0.3), [[-100]], [-30]),
    "flatten is channel-major": (
        lambda n, x: n.Gemm(n.Flatten(n.Relu(x)), np.eye(4)),
        [[[[1, 2]], [[3, 4]]]],
        [1, 2, 3, 4],
    ),
    "padding never wins a maximum": (
        lambda n, x: n.MaxPool(x, kernel_shape=[3], pads=[1, 1]),
        [[[-5, -7, -9]]],
        [-5, -5, -7],
    ),
}


@pytest.mark.parametrize("name", EXACT)
def test_small_whole_numbers_come_out_exact(name):
    build, x, expected = EXACT[name]
    assert on_rtl(build, x)[0].ravel().tolist() == expected


@pytest.mark.parametrize(
    ("values", "mean"), [([1, 2, 2, 2], 2), ([32767] * 64, 32767), ([-32768] * 64, -32768)]
)
def test_an_average_of_integers_rounds_and_holds_the_largest(values, mean):
    net, one, zero = Net(opset=21), np.float32(1), np.int16(0)
    real = net.DequantizeLinear(net.input([1, 1, len(values)], dtype=np.int16), one, zero)
    program = compile_model(net.model(net.QuantizeLinear(net.GlobalAveragePool(real), one, zero, name="y")))
    assert run_both(program, [[values]]).outputs["y"].item() == mean


def used_twice(net, x):
    t = net.norm(net.conv(x, 6, 5, 3, 3), 6)
    return net.Add(t, net.Relu(t))


def pixel_shuffle(net, x):
    blocks = net.Reshape(net.conv(x, 12, 5, 1, 1), [1, 3, 2, 2, 6, 7])
    return net.conv(net.Reshape(net.Transpose(blocks, perm=[0, 1, 4, 2, 5, 3]), [1, 3, 12, 14]), 4, 3, 3, 3)


def computed_shape(net, x):
    x = net.Relu(x)
    rows = net.Concat(net.Slice(net.Shape(x), [0], [1]), [-1], axis=0)
    return net.MatMul(net.Reshape(x, rows), net.weights(3, 210).T)


def gelu(net, x):
    x = net.conv(x, 4, 5, 1, 1)
    return net.Mul(net.Mul(x, net.Add(net.Erf(net.Div(x, 2**0.5)), 1.0)), 0.5)


def excite(net, x):
    return net.Mul(x, net.Sigmoid(net.conv(net.ReduceMean(x, axes=[2, 3]), 5, 5, 1, 1)))


def keras_upsampling(net, x):
    x = net.Transpose(net.Relu(x), perm=[0, 2, 3, 1])
    x = net.Reshape(net.Tile(net.Unsqueeze(x, [2]), [1, 1, 2, 1, 1]), [1, 12, 7, 5])
    x = net.Reshape(net.Tile(net.Unsqueeze(x, [3]), [1, 1, 1, 2, 1]), [1, 12, 14, 5])
    return net.conv(net.Transpose(x, perm=[0, 3, 1, 2]), 2, 5, 3, 3)


def joined_dense(net, x):
    flat = net.Concat(net.Flatten(net.conv(x, 50, 5, 1, 1)), net.Flatten(net.Relu(x)), axis=1)
    return net.Gemm(flat, net.weights(4, 55 * 42), net.bias(4), transB=1)


GRAPHS = {
    "Keras's upsampling": keras_upsampling,
    "a dense layer on joined tensors": joined_dense,
    "Gather": lambda n, x: n.Gather(n.Relu(x), [-1, 0, 0], axis=3),
    "a mean over channels": lambda n, x: n.ReduceMean(n.Relu(x), axes=[1]),
    "a tensor used twice": used_twice,
    "transposed with SAME_UPPER": lambda n, x: n.ConvTranspose(
        x, n.weights(5, 2, 3, 3), auto_pad="SAME_UPPER"
    ),
    "ceil_mode with count_include_pad": lambda n, x: n.AveragePool(
        x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1, count_include_pad=1
    ),
    "a stride above the kernel with SAME": lambda n, x: n.conv(
        x, 2, 5, 1, 1, strides=[6, 7], auto_pad="SAME_UPPER"
    ),
    "pixel shuffle": pixel_shuffle,
    "a computed shape": computed_shape,
    "GELU spelled out": gelu,
    "squeeze and excite": excite,
    "LRN": lambda n, x: n.LRN(x, size=3, alpha=0.5),
    "split and join": lambda n, x: n.conv(
        n.Concat(*n.Split(n.Relu(x), [2, 3], axis=1, outputs=2)[::-1], axis=1), 3, 5, 3, 3
    ),
    "transA": lambda n, x: n.Gemm(
        n.Transpose(n.Flatten(x)), n.weights(3, 210), n.bias(3), transA=1, transB=1, alpha=0.5
    ),
    "a pad before a convolution": lambda n, x: n.conv(n.Pad(x, [0, 0, 1, 2, 0, 0, 0, 1]), 3, 5, 3, 3),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_as_onnxruntime(name):
    assert_as_onnxruntime(GRAPHS[name], 5, 6, 7)


@pytest.mark.parametrize(
    "gate",
    [
        lambda n, x: n.Sigmoid(n.conv(n.GlobalAveragePool(x), 5, 5, 1, 1)),
        lambda n, x: n.Reshape(
            n.Sigmoid(n.MatMul(n.Flatten(n.GlobalMaxPool(x)), n.weights(5, 1))), [1, 1, 1, 1]
        ),
        lambda n, x: n.Softmax(n.GlobalAveragePool(x), axis=1),
    ],
    ids=["for each channel", "for the frame", "from the host"],
)
def test_a_gate_is_never_written_out_over_space(gate):
    net, frames = Net(), np.random.default_rng(0).normal(size=(3, 5, 6, 7)).astype("f4")
    x = net.input([1, 5, 6, 7])
    model = net.model(net.Mul(x, gate(net, x), name="y"))
    program = compile_model(model, frames)
    last = program._network.layers[-1].geometry
    assert program._network.tensors[last.other].shape == (1, 1, 1, 5)
    assert snr_db(float_outputs(model, frames)["y"], run_both(program, frames).outputs["y"]) > 40


def test_channels_that_fill_no_whole_vector():
    assert_as_onnxruntime(lambda n, x: n.MaxPool(x, kernel_shape=[2, 2]), 31, 4, 4, least_db=60)


@pytest.mark.parametrize("order", [("norm", "leaky"), ("leaky", "norm")])
def test_norm_and_activation_take_one_pass_in_either_order(order):
    net = Net()
    x = net.conv(net.input([1, 4, 6, 6]), 8, 4, 3, 3)
    for op in order:
        x = net.norm(x, 8) if op == "norm" else net.LeakyRelu(x, alpha=0.3)
    model, frames = (
        net.model(net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], name="y")),
        np.random.default_rng(0).normal(size=(4, 4, 6, 6)),
    )
    result = run_both(compile_model(model, frames), frames)
    assert len(result.layers) == 1
    assert snr_db(float_outputs(model, frames.astype("f4"))["y"], result.outputs["y"]) > 38


def test_a_transposed_convolution_multiplies_no_inserted_zero():
    net, frames = Net(), np.random.default_rng(0).normal(size=(1, 32, 8, 8))
    model = net.model(
        net.ConvTranspose(
            net.input([1, 32, 8, 8]), net.weights(32, 16, 5, 5), strides=[2, 2], pads=[1, 1, 2, 2]
        )
    )
    (layer,) = run_both(compile_model(model, frames), frames).layers
    assert layer.cycles["computing"] == layer.macs / 128


def test_a_depthwise_layer_keeps_sixteen_multipliers_busy():
    net, frames = Net(), np.random.default_rng(0).normal(size=(1, 32, 28, 28))
    program = compile_model(
        net.model(net.conv(net.input([1, 32, 28, 28]), 32, 1, 3, 3, group=32, pads=[1] * 4)), frames
    )
    assert program.macs / run_both(program, frames).cycles >= 16


def test_windows_and_pools_larger_than_the_buffers():
    assert_as_onnxruntime(
        lambda n, x: n.GlobalAveragePool(n.Relu(n.conv(x, 9, 70, 3, 3))),
        70,
        30,
        30,
        least_db=50,
        config=PRECISE,
    )


def test_more_layers_than_the_log_holds_are_all_profiled():
    net, frames = Net(), np.random.default_rng(0).normal(size=(1, 8))
    x = net.input([1, 8])
    for _ in range(70):
        x = net.MatMul(x, np.linalg.qr(net.weights(8, 8))[0])
    result = run_both(compile_model(net.model(x), frames), frames)
    assert [layer.cycles["computing"] for layer in result.layers] == [1] * 70
    assert sum(sum(layer.cycles.values()) for layer in result.layers) == result.cycles


def test_a_steep_function_goes_to_the_host(caplog):
    net, frames = Net(), np.linspace(-3, 3, 400, dtype="f4").reshape(4, 100)
    model = net.model(net.Tan(net.input([1, 100]), name="y"))
    assert not inspect_model(model)[0].on_host
    program = compile_model(model, frames)
    assert program.host_ops == ["Tan"]
    assert "too steep" in caplog.text
    assert np.allclose(Runner(program).run(frames).outputs["y"], np.tan(frames), rtol=1e-4)


@pytest.mark.parametrize("seed", range(0, 60, 10))
def test_random_graphs(seed):
    for each in range(seed, seed + 10):
        check_random_graph(each)


@given(
    st.integers(-6, 6),
    st.integers(-6, 6),
    st.integers(-3, 3),
    st.sampled_from([8, 16]),
    st.sampled_from([8, 16]),
    st.integers(0, 99),
)
def test_any_size_of_inputs_weights_and_bias_keeps_its_accuracy(
    inputs, weights, bias, activation_bits, weight_bits, seed
):
    net, frames = Net(seed), np.random.default_rng(seed).normal(size=(4, 6, 5, 5)).astype("f4") * 10.0**inputs
    y = net.Conv(
        net.input([1, 6, 5, 5]),
        net.weights(8, 6, 3, 3) * 10.0**weights,
        net.bias(8) * 10.0 ** (inputs + weights + bias),
    )
    model, config = (
        net.model(net.LeakyRelu(y, name="y")),
        DlaConfig(activation_bits=activation_bits, weight_bits=weight_bits),
    )
    result = Runner(compile_model(model, frames, config=config), "reference").run(frames)
    assert snr_db(float_outputs(model, frames)["y"], result.outputs["y"]) > (
        60 if activation_bits == weight_bits == 16 else 28
    )
    assert not any(layer.saturated for layer in result.layers) or activation_bits == 8


def test_onnx_node_tests_give_no_wrong_answer_and_the_docs_list_them():
    tally, page = run_node_cases(), (ROOT / "docs/dla-onnx.md").read_text()
    assert all(
        tally[op]["core"]
        for op in ("Conv", "ConvTranspose", "Gemm", "MaxPool", "AveragePool", "LRN", "Resize", "Concat")
    )
    assert not [op for op, places in tally.items() if places["core"] and f"`{op}`" not in page]


def count_hits(net, x):
    hits = net.NonZero(net.Greater(net.Relu(x), 0.5))
    return net.Cast(net.Reshape(net.Gather(net.Shape(hits), 1), [1, 1]), to=1)


def test_a_shape_that_depends_on_values_is_left_to_the_host():
    net = Net()
    model, frames = net.model(count_hits(net, net.input([1, 4]))), net.rng.normal(size=(16, 4)).astype("f4")
    program = compile_model(model, frames)
    assert program.host_ops == ["Greater", "NonZero", "Shape", "Gather", "Reshape", "Cast"]
    ((result,), (truth,)) = run_both(program, frames).outputs.values(), float_outputs(model, frames).values()
    assert np.array_equal(result, truth)


@pytest.mark.parametrize(
    ("op", "dtype", "scale"), [("GlobalAveragePool", np.uint8, 0.01), ("Sigmoid", np.uint16, 1 / 65535)]
)
def test_a_quantised_models_grid_is_kept_whole(op, dtype, scale):
    """The first has a ReLU folded into its zero point, and the second needs all of 16 bits."""
    net, grid = Net(opset=21), (np.float32(scale), dtype(0))
    real = net.DequantizeLinear(net.input([1, 8, 2], dtype=np.int8), np.float32(0.03), np.int8(0))
    real = net.DequantizeLinear(net.QuantizeLinear(getattr(net, op)(real), *grid), *grid)
    model, frames = (
        net.model(net.Conv(real, np.eye(8)[..., None], name="y")),
        net.rng.integers(-128, 128, (4, 8, 2), np.int8),
    )
    result = run_both(compile_model(model, allow_host=False), frames)
    assert snr_db(float_outputs(model, frames)["y"], result.outputs["y"]) > 40
