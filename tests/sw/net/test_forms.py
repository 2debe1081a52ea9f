"""Nodes that are written out anew must still compute what onnxruntime, or numpy, makes of the model."""

import numpy as np
import pytest

from bench.models.builder import Net
from bench.models.modern import mean
from kiwicha.sw.net import ops
from kiwicha.sw.net.onnx import FloatModel, read_graph
from kiwicha.sw.net.onnx.importer import to_net
from kiwicha.sw.net.onnx.specialize import float_model, specialize

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def read(build, *arrays, opset=23):
    """The operations of `build(net, *inputs)`, whose nodes are held to the model's own on these arrays."""
    net, given = Net(opset=opset), {f"x{at}": each for at, each in enumerate(arrays)}
    made = build(net, *(net.input(each.shape, name, each.dtype) for name, each in given.items()))
    model = net.model(*([made] if isinstance(made, str) else made))
    found = to_net(
        specialize(read_graph(model), {name: each.shape for name, each in given.items()}), masks=True
    )
    results = float_model(found.model.graph, list(found.outputs))(given)
    for name, truth in FloatModel(model)(given).items():
        np.testing.assert_allclose(results[name], truth, 1e-4, 1e-5, strict=True)
    return found.ops


def all_have_forms(found):
    return not any(isinstance(op, ops.Foreign) for op in found)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bihd,bjhd->bhij", [(1, 3, 2, 4), (1, 5, 2, 4)]),
        ("...ij,...jk", [(1, 2, 3, 4), (1, 2, 4, 5)]),
        ("bi, bj -> bji", [(1, 3), (1, 4)]),
        ("bchw,bdhw->bcd", [(1, 3, 2, 4), (1, 5, 2, 4)]),
        ("bnc,bnc->bn", [(1, 3, 4), (1, 3, 4)]),
    ],
)
def test_einsum(equation, shapes):
    found = read(lambda net, a, b: net.Einsum(a, b, equation=equation), *(normal(*each) for each in shapes))
    assert all_have_forms(found)


def test_an_einsum_with_weights_is_a_dense_layer_and_a_diagonal_has_no_form():
    found = read(lambda net, x: net.Einsum(normal(4, 2, 5), x, equation="chd,bnc->bhnd"), normal(1, 3, 4))
    assert any(isinstance(op, ops.Dense) for op in found)
    assert not all_have_forms(read(lambda net, x: net.Einsum(x, x, equation="bii,bij->bj"), normal(1, 3, 3)))


def test_a_gemm_of_two_tensors():
    arrays = normal(1, 4), normal(1, 3), normal(1, 3)
    assert all_have_forms(read(lambda net, *x: net.Gemm(*x, transA=1, alpha=0.5, beta=2.0), *arrays))


MASKS = {
    "none": [],
    "one row": [np.array([[[[True, True, False, True, False]]]])],
    "an empty row": [np.tril(np.ones((1, 1, 3, 5), bool), -1)],
    "a bias": [normal(1, 4, 3, 5)],
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("attributes", [{}, {"is_causal": 1}, {"scale": 0.3, "softcap": 2.0}])
@pytest.mark.parametrize("flat", [False, True])
def test_attention_with_grouped_heads(flat, attributes, mask):
    shapes = [(1, 3, 8), (1, 5, 4), (1, 5, 6)] if flat else [(1, 4, 3, 2), (1, 2, 5, 2), (1, 2, 5, 3)]
    heads = {"q_num_heads": 4, "kv_num_heads": 2} if flat else {}
    arrays = *(normal(*each) for each in shapes), *MASKS[mask]
    assert all_have_forms(read(lambda net, *x: net.Attention(*x, **heads, **attributes), *arrays))


def test_attention_with_a_cache():
    def build(net, q, k, v, *past):
        return net.Attention(q, k, v, "", *past, is_causal=1, outputs=3)

    assert all_have_forms(read(build, *normal(3, 1, 2, 2, 4), *normal(2, 1, 2, 3, 4)))


@pytest.mark.parametrize("relation", ["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"])
@pytest.mark.parametrize("order", [1, -1])
def test_comparisons(relation, order):
    x = np.float32([[-3, 0.25, 0.5, np.nextafter(np.float32(0.5), 1), 7]])
    (op,) = read(lambda net, x: getattr(net, relation)(*(x, 0.5)[::order]), x)
    truth = getattr(np, relation.lower().replace("or", "_"))(*(x, 0.5)[::order])
    assert op(x).tolist() == truth.tolist()


def test_masks_in_logic():
    def build(net, x, a, b):
        return net.Where(net.Or(net.Not(a), b), -np.inf, x)

    *logic, mask = read(build, normal(1, 4), *(RNG.random((2, 1, 4)) < 0.5))
    assert all_have_forms(logic)
    assert (mask.fill, mask.where) == (-np.inf, True)


@pytest.mark.parametrize(("fill", "is_guard"), [(0.0, True), (0.25, False)])
def test_only_zeros_for_an_empty_row_are_a_guard(fill, is_guard):
    def build(net, x):
        empty = net.ReduceMin(net.Cast(net.Equal(x, -np.inf), to=1), [-1])
        return net.Where(net.Cast(empty, to=9), fill, net.Softmax(x))

    found = read(build, normal(1, 3, 4))
    assert any(getattr(op, "empty_is_zero", False) for op in found) == is_guard


@pytest.mark.parametrize(("power", "is_norm"), [(2.0, True), (4.0, False)])
def test_an_rms_norm_is_found_by_what_it_computes(power, is_norm):
    def build(net, x):
        return net.Div(net.Mul(x, 3.0), net.Sqrt(net.Add(mean(net, net.Pow(x, power), [-1]), 1e-3)))

    norms = [op for op in read(build, normal(1, 3, 8)) if isinstance(op, ops.Norm)]
    found = [(op.centred, op.gain.item(), op.epsilon) for op in norms]
    assert found == [pytest.approx((False, 3, 1e-3), rel=0.01)] * is_norm
