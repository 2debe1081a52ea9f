"""Models that the reader must widen, or must refuse before they cost much."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from bench.models.builder import Net
from bench.models.compare import float_outputs
from kiwicha.hw.config import InputError
from kiwicha.sw.dla import Runner, compile_model, inspect_model
from kiwicha.sw.net.onnx import read_graph, runtime
from kiwicha.sw.net.quantize import snr_db

FRAMES = np.random.default_rng(0).normal(size=(8, 6)).astype("f4")


def assert_runs_on_the_core(model):
    (result,) = (
        Runner(compile_model(model, FRAMES, allow_host=False), "reference").run(FRAMES).outputs.values()
    )
    assert snr_db(*float_outputs(model, FRAMES).values(), result) > 35


def nibbles(kind):
    def build(net, x):
        grid = np.float32(0.3), np.array(2, kind)
        weights = net.DequantizeLinear(net.rng.integers(0, 8, (6, 4)).astype(kind), *grid)
        return net.MatMul(net.DequantizeLinear(net.QuantizeLinear(x, *grid), *grid), weights)

    return build


NARROW = {
    "int4": nibbles(ml_dtypes.int4),
    "uint4": nibbles(ml_dtypes.uint4),
    "int4 by its attribute": lambda n, x: n.Neg(
        n.DequantizeLinear(n.QuantizeLinear(x, 0.2, output_dtype=TensorProto.INT4), 0.2)
    ),
    "bfloat16": lambda n, x: n.Relu(n.Cast(n.Cast(x, to=TensorProto.BFLOAT16), to=TensorProto.FLOAT)),
    "bfloat16 weights": lambda n, x: n.MatMul(x, n.Cast(n.weights(6, 4).astype(ml_dtypes.bfloat16), to=1)),
}


@pytest.mark.parametrize("name", NARROW)
def test_types_that_numpy_lacks_may_lie_between_nodes(name):
    net = Net(opset=21)
    assert_runs_on_the_core(net.model(NARROW[name](net, net.input([1, 6]))))


def with_sparse_weights(places, dims=(6, 2)):
    net = Net()
    model = net.model(net.MatMul(net.input([1, 6]), "w"))
    values, places = numpy_helper.from_array(np.float32([1, -2, 3]), "w"), np.array(places)
    model.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(places), dims)
    )
    return model


@pytest.mark.parametrize("places", [[0, 5, 8], [[0, 0], [2, 1], [4, 0]]])
def test_sparse_initializers(places):
    assert_runs_on_the_core(with_sparse_weights(places))


def test_a_bad_sparse_initializer_is_refused():
    with pytest.raises(InputError, match="damaged"):
        read_graph(with_sparse_weights([0, 5, 12]))
    with pytest.raises(InputError, match="limit"):
        read_graph(with_sparse_weights([0, 5, 8], (28_000, 28_000)))


def computed(net, *sizes):
    """A shape that ONNX's inference cannot follow."""
    return net.Cast(net.Sqrt(np.square(sizes, dtype=float)), to=TensorProto.INT64)


def from_the_input(net, x):
    sizes = net.Cast(net.Add(net.Cast(net.Shape(x), to=1), 1e6), to=TensorProto.INT64)
    return net.ConstantOfShape(sizes)


# Each is terabytes, so the test fails at once if the reader tries to make it.
GIANTS = {
    "Tile": lambda n, x: n.Tile(np.ones((28, 28)), [10**5, 10**5]),
    "Tile by computed repeats": lambda n, x: n.Tile(np.ones((28, 28)), computed(n, 10**5, 10**5)),
    "ConstantOfShape": lambda n, x: n.ConstantOfShape(computed(n, 10**6, 10**6)),
    "broadcasting": lambda n, x: n.Add(n.ConstantOfShape([10**6, 1]), n.ConstantOfShape([1, 10**6])),
    "Range": lambda n, x: n.Range(0.0, n.Pow(10.0, 12.0), 1.0),
    "from the input's shape": from_the_input,
}


@pytest.mark.parametrize("name", GIANTS)
def test_a_small_model_that_makes_a_giant_is_refused(name):
    net = Net()
    x = net.input([1, 6])
    with pytest.raises(InputError, match=r"limit of 2\*\*28 values"):
        inspect_model(net.model(net.Add(x, net.ReduceSum(GIANTS[name](net, x), keepdims=0))))


def test_many_constants_within_the_limit_may_pass_the_models():
    net = Net()
    parts = [net.ConstantOfShape([1 << 28]) for _ in range(3)]
    with pytest.raises(InputError, match="limit of 2 GiB"):
        read_graph(net.model(net.Sum(net.input([1]), *parts)))


def looping(trips, go_on):
    """`go_on` is the operator that makes the next condition from the last."""
    net, value = Net(), helper.make_tensor_value_info
    kinds = (TensorProto.INT64, TensorProto.BOOL, TensorProto.FLOAT)
    nodes = [
        helper.make_node(go_on, ["on"] * (1 + (go_on == "And")), ["next"]),
        helper.make_node("Neg", ["v"], ["w"]),
    ]
    inputs = [
        value(name, kind, None if name == "v" else [])
        for name, kind in zip(("at", "on", "v"), kinds, strict=True)
    ]
    body = helper.make_graph(
        nodes, "body", inputs, [value("next", kinds[1], []), onnx.ValueInfoProto(name="w")]
    )
    return net.model(net.Loop(trips, np.array(True), net.input([1, 6]), body=body))


@pytest.mark.parametrize("trips", ["", np.int64(2**63 - 1)])
def test_a_loop_that_plainly_never_ends_is_refused(trips):
    with pytest.raises(InputError, match="never ends"):
        read_graph(looping(trips, "Identity"))


def test_any_other_endless_loop_is_stopped(monkeypatch):
    monkeypatch.setattr(runtime, "LONGEST_LOOP_SECONDS", 0.2)
    with pytest.raises(InputError, match="had not ended"):
        compile_model(looping("", "And"), FRAMES)


def test_a_loop_that_ends_runs():
    program = compile_model(looping(np.int64(3), "And"), FRAMES)
    assert np.array_equal(*Runner(program, "reference").run(FRAMES).outputs.values(), -FRAMES)
