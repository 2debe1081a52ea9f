"""Find the nodes that together are one function of one tensor, such as ELU or `x * Sigmoid(x)`."""

import functools
from collections.abc import Callable, Collection, Mapping

import numpy as np

from ..arithmetic import Array
from ..node import Node
from ..ops import Function
from .runtime import FloatModel, submodel
from .specialize import Specialized

CURVED = frozenset(
    """Abs Acos Acosh Asin Asinh Atan Atanh Celu Cos Cosh Elu Erf Exp Gelu HardSigmoid HardSwish Log Mish Pow
    Reciprocal Selu Sigmoid Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh com.microsoft.FastGelu
    com.microsoft.Gelu com.microsoft.QuickGelu""".split()  # noqa: SIM905
)
_JUMPING = frozenset(
    """And Ceil Equal Floor Greater GreaterOrEqual Less LessOrEqual Mod Not Or Round Shrink Sign
    ThresholdedRelu Where Xor""".split()  # noqa: SIM905
)
_STRAIGHT = frozenset("Add Cast Clip Div Identity LeakyRelu Max Mean Min Mul Neg PRelu Relu Sub Sum".split())  # noqa: SIM905
NEED_A_FUNCTION = CURVED | _JUMPING
"""Operators that have no other form."""
_MOST_NODES = 64


def _is_uniform(array: Array) -> bool:
    return bool(array.size) and bool((array == array.flat[0]).all())


def _evaluator(model: Specialized, body: list[Node], argument: str) -> Callable[[Array], Array]:
    graph, dtype, result = model.graph, model.dtypes[argument], body[-1].outputs[0]

    @functools.cache
    def session() -> FloatModel:
        read = {name for node in body for name in node.inputs if name in graph.constants}
        numbers = {name: np.asarray(graph.constants[name].flat[0]) for name in read}
        return FloatModel(
            submodel(graph.model, (node.proto for node in body), {argument: dtype}, [result], numbers)
        )

    def evaluate(values: Array) -> Array:
        with np.errstate(over="ignore"):
            flat = values.astype(dtype).ravel()
        return session()({argument: flat})[result].astype(values.dtype).reshape(values.shape)

    return evaluate


def find_function(
    model: Specialized, at: int, positions: Mapping[str, int], barred: Collection[str]
) -> Function | None:
    """The node `at` and those before it as a function of the nearest tensor, unless simpler forms do.

    `positions` has the node that makes each tensor. The function makes none of the `barred` tensors.
    """
    nodes, constants = model.graph.nodes, model.graph.constants
    last, result = nodes[at], nodes[at].outputs[0]

    def variables(node: Node) -> set[str]:
        return {name for name in node.inputs if name and name not in constants}

    divides = last.op == "Div" and last.inputs[1] not in constants
    from_truth = last.op == "Cast" and model.dtypes[last.inputs[0]].kind == "b"
    if not (last.op in NEED_A_FUNCTION or divides or from_truth or len(variables(last)) > 1):
        return None
    wanted, body = {result}, list[Node]()
    while len(body) < _MOST_NODES and model.dtypes[result].kind == "f":
        name = max(wanted, key=lambda each: positions.get(each, -1))
        if name not in positions or name in barred:
            break
        node = nodes[positions[name]]
        fixed = [constants[each] for each in node.inputs if each in constants]
        if node.op not in NEED_A_FUNCTION | _STRAIGHT or not all(map(_is_uniform, fixed)):
            break
        if any(model.shapes[each] != model.shapes[result] for each in variables(node)):
            break
        body.insert(0, node)
        wanted = wanted - {name} | variables(node)
        if len(wanted) == 1 and model.dtypes[argument := min(wanted)].kind == "f":
            real = all(each.op not in _JUMPING and model.dtypes[each.outputs[0]].kind == "f" for each in body)
            evaluate = _evaluator(model, body, argument)
            return Function(
                inputs=(argument,), output=result, nodes=tuple(body), evaluate=evaluate, continuous=real
            )
    return None
