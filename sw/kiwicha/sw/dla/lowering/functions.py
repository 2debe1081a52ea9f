"""Find the nodes that together are one function of one tensor, which the Xbar's table can hold."""

from collections.abc import Collection

import numpy as np

from ...net.onnx import FloatModel, Node
from ...net.onnx.graph import live_nodes
from ...net.onnx.runtime import submodel
from ...net.onnx.specialize import Specialized
from ..network import Array
from .float_layer import Function

# A function with steps (Floor, Sign, ThresholdedRelu) is left out: the table would interpolate across them.
TABLE_OPS = frozenset(
    "Abs Acos Acosh Asin Asinh Atan Atanh Celu Cos Cosh Elu Erf Exp Gelu HardSigmoid HardSwish Log Mish Pow "  # noqa: SIM905
    "Reciprocal Selu Sigmoid Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh".split()
)
_EXACT_OPS = frozenset(
    ("Add", "Sub", "Mul", "Div", "Sum", "Mean", "Min", "Max", "Neg", "Relu", "LeakyRelu", "PRelu", "Clip")
)


def _evaluator(model: Specialized, body: list[Node], argument: str) -> Function:
    graph, dtype, result = model.graph, model.dtypes[argument], body[-1].outputs[0]
    session = FloatModel(
        submodel(graph.model, (node.proto for node in body), {argument: dtype}, [result], graph.constants)
    )

    def evaluate(values: Array) -> Array:
        with np.errstate(over="ignore"):
            flat = values.astype(dtype).ravel()
        return session({argument: flat})[result].astype(values.dtype).reshape(values.shape)

    return evaluate


def gather_functions(model: Specialized, nodes: list[Node], on_host: Collection[str]) -> list[Node]:
    """The nodes, with `kiwicha.Function` for each tensor that needs a table, unless it is `on_host`."""
    constants, makers, result = model.graph.constants, dict[str, Node](), []
    # For each tensor, those that it is a function of, nearest first.
    arguments: dict[str, list[str]] = {}
    for node in nodes:
        name, variables = node.outputs[0], [name for name in node.inputs if name and name not in constants]
        scalars = all(constants[name].size == 1 for name in node.inputs if name in constants)
        same = all(
            model.shapes[other] == model.shapes[name] and model.dtypes[other].kind == "f"
            for other in variables
        )
        chains = [[variable, *arguments.get(variable, [])] for variable in variables]
        if (
            node.op in TABLE_OPS | _EXACT_OPS
            and scalars
            and same
            and chains
            and name not in on_host
            and name not in model.varying
        ):
            common = [tensor for tensor in chains[0] if all(tensor in chain for chain in chains)]
            arguments[name], makers[name] = common[:32], node
            divides = node.op == "Div" and node.inputs[1] in variables
            if common and (node.op in TABLE_OPS or divides or len(set(variables)) > 1):
                between = [makers[tensor] for tensor in makers if common[0] in arguments[tensor]]
                body = live_nodes(between, [name])
                attributes = {
                    "evaluate": _evaluator(model, body, common[0]),
                    "body": body,
                }
                node = Node("kiwicha.Function", node.name, (common[0],), (name,), attributes, node.proto)
        result.append(node)
    return live_nodes(result, model.graph.outputs)
