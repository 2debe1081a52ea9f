"""The ONNX importer against onnxruntime."""

import numpy as np
import pytest

from kiwicha.hw.config import InputError
from kiwicha.sw.actor.onnx_import import read_onnx
from kiwicha.sw.net.onnx import FloatModel
from tests.sw.actor.policies import model

rng = np.random.default_rng(0)
CONSTANTS = {
    "W": rng.normal(size=(2, 2)),
    "shifted": [[0.0, 1.0], [0.0, 0.0]],
    "b": [0.5, -2.0],
    "positive": [0.5, 3.0],
    "rows": [[0.5, -2.0]] * 8,
    "low": -0.5,
    "high": 0.75,
    "nan": [[0.0, np.nan], [0.0, 0.0]],
    "zero": [0],
    "one": [1],
    "two": [2],
    "column": [2, 1],
    "last": [-1],
}


def graph(body, state="float[N, 2]"):
    return model(f"({state} x) => (float y) {{ {body} }}", **CONSTANTS)


@pytest.mark.parametrize(
    "body",
    [
        "y = Gemm(x, shifted)",
        "y = Gemm<transB = 1>(x, shifted)",
        "y = Gemm<alpha = 0.3, beta = -2.0>(x, W, b)",
        "h = MatMul(x, W) g = Add(b, h) r = Relu(g) y = MatMul(r, W)",
        "c = Sub(x, b) n = Div(c, positive) k = Clip(n, low, high) y = Gemm(k, W, b)",
        "h = Gemm(x, W) t = Tanh(h) s = Mul(t, b) a = Sub(positive, s) y = Clip(a, low, high)",
        "h = Gemm(x, W) n = Neg(h) c = Max(n, b) y = Min(positive, c)",
        "h = Gemm(x, W) n = BatchNormalization(h, b, b, b, positive) r = Relu(n) y = Gemm(r, W)",
        "t = Tanh(x) h = Gemm(t, W) s = Sigmoid(h) y = Tanh(s)",
        "h = Gemm(x, W, b) y = Slice(h, one, two, one)",
        "h = Gemm(x, W, b) mean, y = Split<axis = 1>(h)",
        "t = Transpose(x) h = MatMul(W, t) y = Transpose(h)",
        "u = Unsqueeze(x, one) h = MatMul(u, W) d = Dropout(h) y = Squeeze(d, one)",
        "h = Gemm(x, W) s = Shape(h) z = ConstantOfShape(s) a = Add(z, h) y = Expand(a, s)",
        "h = Gemm(x, W) y = Add(h, x)",
        "h = Gemm(x, W) r = Relu(h) s = Sub(x, r) y = Mean(s, h, b)",
        "y = Gemm(x, W) dead = Softmax(y)",
    ],
)
def test_graphs_import_as_onnxruntime_runs_them(body):
    states = rng.normal(0, 2, (20, 2)).astype(np.float32)
    expected = FloatModel(graph(body))({"x": states})["y"]
    np.testing.assert_allclose(read_onnx(graph(body))(states), expected, atol=1e-5)


@pytest.mark.parametrize(
    "state", ["float[2]", "float[1, 2]", "float[32, 2]", "float[N, M]", "double[N, 1, 2]"]
)
def test_any_declared_shape_works(state):
    policy = read_onnx(graph("f = Cast<to = 1>(x) h = MatMul(f, W) y = Add(h, b)", state), state_size=2)
    np.testing.assert_allclose(policy([[1, 0]])[0], CONSTANTS["W"][0] + CONSTANTS["b"], atol=1e-6)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("h = Gemm(x, W) p = Mul(h, x) y = Gemm(p, W)", "Mul node 'p' is no part"),
        ("h = Gemm(x, W) n = RandomNormalLike(h) y = Add(h, n)", "export the deterministic policy"),
        ("y = Relu(x)", "no Gemm or MatMul"),
        ("y = Gemm(W, W)", "does not depend on the state"),
        ("y = Gemm(x, nan)", "'nan' of Gemm node 'y' holds NaN"),
        ("h = Gemm(x, W) d = Div(b, h) y = Gemm(d, W)", "Div node 'd' is no part"),
        ("h = Gemm(x, W) i = Cast<to = 7>(h) f = Cast<to = 1>(i) y = Gemm(f, W)", "node '[if]' is no part"),
        ("h = Gemm(x, W) y = Clip(h, nan)", "the model"),
        ("c = Reshape(x, column) r = Reshape(b, column) y = Gemm<transB = 1>(c, r)", "as one vector"),
    ],
)
def test_what_is_no_dense_policy_is_refused(body, words):
    with pytest.raises(InputError, match=words):
        read_onnx(graph(body))


@pytest.mark.parametrize("body", ["y = Gemm(x, W, rows)", "h = Gemm(x, W) y = Add(h, rows)"])
def test_a_constant_that_an_exporter_repeated_for_its_batch_works(body):
    policy = read_onnx(graph(body, "float[8, 2]"))
    np.testing.assert_allclose(policy([[1, 0]])[0], CONSTANTS["W"][0] + CONSTANTS["b"], atol=1e-6)


def test_a_product_across_the_batch_is_refused():
    with pytest.raises(InputError, match="cannot run one frame of its batch"):
        read_onnx(graph("y = MatMul(W, x)", "float[2, 2]"))
