"""Find where ONNX nodes make up a function of one value, such as ELU or `x * Sigmoid(x)`, and sample it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..net.node import Node
from ..net.onnx import FloatModel, Graph
from ..net.onnx.runtime import submodel
from .curve import Curve

ELEMENTWISE = frozenset(
    """Abs Acos Acosh Add And Asin Asinh Atan Atanh Cast CastLike Ceil Celu Clip Cos Cosh Div Elu Equal Erf
    Exp FastGelu Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish Identity LeakyRelu Less LessOrEqual
    Log Max Mean Min Mish Mod Mul Neg Not Or PRelu Pow QuickGelu Reciprocal Relu Round Selu Shrink Sigmoid
    Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where Xor""".split()  # noqa: SIM905
)


def find_function(
    graph: Graph, last: Node, sources: Mapping[Node, list[str]], values: Mapping[str, NDArray[Any]]
) -> tuple[str, Curve] | None:
    """The nearest tensor of which `last`'s result is one function for all values, and that function.

    `sources` has each node's inputs that vary with the state, and `values` an example of every tensor.
    """
    wanted, nodes = {last.outputs[0]}, []
    for node in reversed(graph.nodes):
        if wanted.isdisjoint(node.outputs):
            continue
        fixed = [values[name] for name in node.inputs if name and name not in sources[node]]
        if node.op not in ELEMENTWISE or (node.op != "CastLike" and not all(map(_is_uniform, fixed))):
            return None
        if any(values[name].shape != values[last.outputs[0]].shape for name in sources[node]):
            return None
        nodes.insert(0, node)
        wanted = wanted.difference(node.outputs).union(sources[node])
        if len(wanted) == 1 and values[source := next(iter(wanted))].dtype.kind == "f":
            return source, _sample(graph, nodes, source, values)
    return None


def _is_uniform(array: NDArray[Any]) -> bool:
    return bool(array.size) and bool((array == array.flat[0]).all())


def _sample(graph: Graph, nodes: list[Node], source: str, values: Mapping[str, NDArray[Any]]) -> Curve:
    made, result, kind = {node.outputs[0] for node in nodes}, nodes[-1].outputs[0], values[source].dtype
    read = {name for node in nodes for name in node.inputs} - made - {source, ""}
    scalars = {name: np.asarray(values[name].flat[0]) for name in read}
    part = submodel(graph.model, [node.proto for node in nodes], {source: kind}, [result], scalars)
    run = FloatModel(part, source=graph.source)
    return Curve.of(lambda x: run({source: x.astype(kind)})[result], str(nodes[-1]))
