"""Find the dense policy in an ONNX graph, among whatever else an exporter left there."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray

from kiwicha.hw.config import InputError

from ..files import PathLike
from ..net.node import Node, Port
from ..net.onnx import FloatModel, Graph, read_graph
from ..net.onnx.runtime import submodel
from .branches import Branch, concatenate, weighted_sum
from .curve import Curve
from .onnx_functions import ELEMENTWISE, find_function
from .policy import Floats, Policy, checked

__all__ = ["read_onnx"]

_SHAPE_ONLY = {"Shape", "Size"}
_RANDOM = ("Random", "Bernoulli", "Multinomial")
_LAYOUT = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Slice", "Gather", "Split"}
_LAYOUT |= {"Concat", "Tile"}
_UNCHANGED = {"Identity", "Dropout", "Cast", "CastLike"}
_DENSE = {"Gemm", "MatMul"}
_SCALING = {"Add", "Sub", "Mul", "Div", "Neg", "BatchNormalization"}
_CLIPPING = {"Relu", "Clip", "Min", "Max"}
_FOLDED = _UNCHANGED | _SCALING | _CLIPPING | {"Tanh", "Sigmoid"}
_SUMS = {"Add", "Sub", "Sum", "Mean"}
_SUPPORTED = _LAYOUT | _DENSE | _FOLDED | ELEMENTWISE
_MAX_PROBE_VALUES, _MAX_STATE = 1 << 22, 4096


def read_onnx(model: PathLike | onnx.ModelProto, *, state_size: int | None = None) -> Policy:
    """The policy that computes a model's first output. Other outputs and dead branches are ignored.

    The state is each input that this output depends on, flattened, in the model's order.
    `state_size` is needed only if the model leaves it open.
    """
    graph = read_graph(model, slice(1))
    with _naming(graph):
        return _Importer(graph, state_size).policy()


def state_inputs(model: PathLike) -> list[str]:
    """The names of the inputs that make up the state, in its order."""
    graph = read_graph(model, slice(1))
    with _naming(graph):
        return [port.name for port in _state_ports(graph, _sources(graph))]


@contextlib.contextmanager
def _naming(graph: Graph) -> Iterator[None]:
    """Put the file's name into a refusal."""
    try:
        yield
    except InputError as error:
        if graph.source in str(error):
            raise
        raise InputError(f"{graph.source}: {error}") from None


def _sources(graph: Graph) -> dict[Node, list[str]]:
    """The nodes that the state's values pass on their way to the action, with the inputs that carry them."""
    varying = {port.name for port in graph.inputs}
    for node in graph.nodes:
        if node.op.startswith(_RANDOM) or (node.op not in _SHAPE_ONLY and varying.intersection(_read(node))):
            varying.update(node.outputs)
    if graph.outputs[0] not in varying:
        raise InputError("its first output does not depend on the state, so it is no policy")
    wanted, sources = {graph.outputs[0]}, {}
    for node in reversed(graph.nodes):
        if wanted.isdisjoint(node.outputs):
            continue
        if node.op.startswith(_RANDOM):
            raise InputError(f"{node} makes the action random; export the deterministic policy")
        if node.op not in _SUPPORTED:
            raise InputError(
                f"{node} is no part of a dense policy; use dense layers, and functions of one value"
            )
        sources[node] = [name for name in _read(node) if name in varying]
        wanted.update(sources[node])
    if not any(node.op in _DENSE for node in sources):
        raise InputError("it has no Gemm or MatMul node, so it is no dense policy")
    return sources


def _read(node: Node) -> tuple[str, ...]:
    """The inputs whose values matter."""
    return node.inputs[:1] if node.op == "CastLike" else node.inputs


def _state_ports(graph: Graph, sources: Mapping[Node, list[str]]) -> list[Port]:
    read = {name for names in sources.values() for name in names}
    return [port for port in graph.inputs if port.name in read]


def _shapes(ports: list[Port], state_size: int | None) -> tuple[int, list[tuple[int, ...]]]:
    """The size of the batch, and each input's shape with nothing left open."""
    declared = [
        (None, None) if port.shape is None or (not port.shape and len(ports) == 1) else port.shape
        for port in ports
    ]
    batch = next((shape[0] for shape in declared if len(shape) > 1 and shape[0]), 1)
    batched = any(len(shape) > 1 for shape in declared)
    inner = [
        shape[batched:] if len(shape) > 1 or shape in ((None,), (batch,)) else shape for shape in declared
    ]
    sizes = [math.prod(size or 1 for size in shape) for shape in inner]
    unknown = [n for n, shape in enumerate(inner) for size in shape if size is None]
    if unknown and (state_size is None or len(unknown) > 1):
        name = ports[unknown[0]].name
        raise InputError(f"input {name!r} leaves the state's size open; export it with a fixed size")
    open_size = max(((state_size or 1) - sum(sizes)) // sizes[unknown[0]] + 1, 1) if unknown else 1
    shapes = [
        (*[batch] * (len(whole) - len(shape)), *(size or open_size for size in shape))
        for whole, shape in zip(declared, inner, strict=True)
    ]
    for port, shape in zip(ports, shapes, strict=True):
        if math.prod(shape) > _MAX_PROBE_VALUES or math.prod(shape) > _MAX_STATE * batch:
            raise InputError(
                f"input {port.name!r} has shape {shape}, which is too large for a policy's state"
            )
    return batch, shapes


class _Importer:
    """Runs the graph once, to learn each tensor's shape and every operand that depends only on shapes."""

    def __init__(self, graph: Graph, state_size: int | None) -> None:
        self._graph, self._sources = graph, _sources(graph)
        self._ports = _state_ports(graph, self._sources)
        self._batch, shapes = _shapes(self._ports, state_size)
        zeros = {
            port.name: np.zeros(shape, port.dtype) for port, shape in zip(self._ports, shapes, strict=True)
        }
        made = [name for node in self._sources for name in (*node.inputs, *node.outputs[:1]) if name]
        wanted = [
            name
            for name in dict.fromkeys([*made, graph.outputs[0]])
            if name not in (*zeros, *graph.constants)
        ]
        kinds = {port.name: port.dtype for port in self._ports}
        part = submodel(graph.model, (node.proto for node in graph.nodes), kinds, wanted, graph.constants)
        self._run = FloatModel(part, source=graph.source)
        self._values: dict[str, NDArray[Any]] = {**graph.constants, **self._run(zeros), **zeros}

    def policy(self) -> Policy:
        branches, size = {}, 0
        for port in self._ports:
            branches[port.name] = Branch.of_state(size, self._values[port.name].size // self._batch)
            size += branches[port.name].size
        steps = self._steps()
        for node, result, function in steps:
            if function is None:
                branches[result] = self._apply(node, branches, result)
            else:
                branches[result] = branches[function[0]].then(
                    partial(Policy.then_function, function=function[1])
                )
            if branches[result].size * self._batch != self._values[result].size:
                raise InputError(
                    f"{node} does not work on the state as one vector, so this is no dense policy"
                )
        action = branches[self._graph.outputs[0]]
        if any(self._joins(node) and not function for node, _, function in steps):
            action = action.simplified()
        policy = action.over_state(size)
        self._verify(policy)
        return policy

    def _joins(self, node: Node) -> bool:
        return len(self._sources[node]) > 1 or node.op == "PRelu"

    def _steps(self) -> list[tuple[Node, str, tuple[str, Curve] | None]]:
        """In order, each tensor to work out: its node, and if it is a curve of another tensor, which."""
        wanted, steps = {self._graph.outputs[0]}, []
        for node in self._sources:
            for result in wanted.intersection(node.outputs):
                sources, function = self._sources[node], None
                real = all(self._values[name].dtype.kind != "b" for name in sources)
                if node.op in ELEMENTWISE and not (
                    node.op in _FOLDED and len(sources) == 1 and real and not self._inverts(node)
                ):
                    function = find_function(self._graph, node, self._sources, self._values)
                steps.append((node, result, function))
                wanted.update(function[:1] if function else sources)
        return steps[::-1]

    def _inverts(self, node: Node) -> bool:
        return node.op == "Div" and node.inputs[1] in self._sources[node]

    def _verify(self, policy: Policy) -> None:
        """Whatever was misread, such as a product along another axis, shows as a different action."""
        generator, states, truth = np.random.default_rng(0), [], []
        tolerance = 0.05 if any(value.dtype == np.float16 for value in self._values.values()) else 0.01
        for _ in range(8):
            feeds = {}
            for port in self._ports:
                probe = generator.normal(size=self._values[port.name].shape)
                feeds[port.name] = (probe if port.dtype.kind == "f" else abs(probe).round()).astype(
                    port.dtype
                )
            states.append(np.hstack([feed.reshape(self._batch, -1) for feed in feeds.values()]))
            truth.append(self._run(feeds)[self._graph.outputs[0]].reshape(self._batch, -1))
        expected = np.concatenate(truth).astype(np.float64)
        known = np.isfinite(expected)  # a probe may lie outside the domain of a root or a logarithm
        error = abs(policy(np.concatenate(states)) - expected)[known]
        if known.any() and not np.median(error) <= tolerance * np.median(abs(expected[known])) + 1e-4:
            raise InputError(
                "its nodes do not act on each state as a chain of dense layers, so it is no dense policy"
            )

    def _operand(self, node: Node, position: int, default: Any = None) -> Floats:
        name = node.inputs[position] if position < len(node.inputs) else ""
        value = self._values[name] if name else default
        return checked(value, f"{name!r}, which {node} uses", infinite=node.op in _CLIPPING)

    def _for_each_value(self, operand: ArrayLike, result: str) -> Floats:
        return np.broadcast_to(operand, self._values[result].shape).reshape(self._batch, -1)[0]

    def _apply(self, node: Node, branches: Mapping[str, Branch], result: str) -> Branch:
        sources = self._sources[node]
        if node.op in _LAYOUT:
            return self._move(node, branches, result)
        if node.op in _SUMS and (len(sources) > 1 or node.op not in _FOLDED):
            share = 1 / len(node.inputs) if node.op == "Mean" else 1
            weights = [1, -1] if node.op == "Sub" else [share] * len(node.inputs)
            return weighted_sum(
                [self._spread(node, n, branches, result) for n in range(len(node.inputs))], weights
            )
        if len(sources) > 1:
            raise InputError(f"{node} joins two branches; a dense policy can only add or concatenate them")
        branch = branches[sources[0]]
        if node.op == "PRelu" and sources[0] == node.inputs[0]:
            # A slope for each neuron would take a table each. Two neurons for each take none.
            slopes = self._for_each_value(self._operand(node, 1), result)
            below = branch.policy.then_clip(-np.inf, 0).then_scale(slopes, 0)
            halves = branch.policy.then_clip(0, np.inf), below
            return weighted_sum([Branch(branch.index, half) for half in halves], [1, 1])
        return Branch(branch.index, self._extend(branch.policy, node, sources[0], result))

    def _spread(self, node: Node, position: int, branches: Mapping[str, Branch], result: str) -> Branch:
        """An operand, broadcast to the result's shape."""
        if (name := node.inputs[position]) not in self._sources[node]:
            return Branch.constant(self._for_each_value(self._operand(node, position), result))
        places = np.arange(self._values[name].size).reshape(self._values[name].shape)
        return branches[name].select(
            self._within(node, self._for_each_value(places, result), branches[name].size)
        )

    def _extend(self, policy: Policy, node: Node, source: str, result: str) -> Policy:
        if node.op in _DENSE:
            return self._dense(policy, node, source, result)
        if node.op not in _FOLDED:
            raise InputError(f"{node} is another function for each value; give it one constant for all")
        if self._values[result].size != self._values[source].size:
            raise InputError(f"{node} spreads its input over a larger shape, so this is no dense policy")
        if node.op in _SCALING:
            return policy.then_scale(*self._scaling(node, source, result))
        if node.op in _CLIPPING:
            return self._clip(policy, node, source, result)
        if node.op == "Tanh":
            return policy.then_tanh()
        if node.op == "Sigmoid":
            return policy.then_scale(0.5, 0).then_tanh().then_scale(0.5, 0.5)
        if self._values[result].dtype.kind != "f":
            raise InputError(
                f"{node} rounds to {self._values[result].dtype}; a policy's values must stay real"
            )
        return policy

    def _dense(self, policy: Policy, node: Node, source: str, result: str) -> Policy:
        if source not in node.inputs[:2]:
            raise InputError(f"{node} takes the state as its bias, so this is no dense policy")
        on_left = node.inputs[0] == source
        matrix = self._operand(node, int(on_left))
        if node.attributes.get("transB" if on_left else "transA"):
            matrix = matrix.T
        weights = np.atleast_2d(matrix.T if on_left else matrix) * node.attributes.get("alpha", 1.0)
        if weights.shape[-1] != policy.sizes[-1] or len(weights) * self._batch != self._values[result].size:
            raise InputError(f"{node} does not work on the state as one vector, so this is no dense policy")
        bias = self._for_each_value(self._operand(node, 2, 0.0), result) * node.attributes.get("beta", 1.0)
        return policy.then_dense(weights, bias, name=str(node))

    def _move(self, node: Node, branches: Mapping[str, Branch], result: str) -> Branch:
        """Find where each value of a layout node's result comes from, by running it on their positions."""
        moved = list(dict.fromkeys(node.inputs if node.op == "Concat" else node.inputs[:1]))
        if not set(moved).issuperset(self._sources[node]):
            raise InputError(f"{node} uses the state as an index or a shape, so this is no dense policy")
        parts = [
            branches[name]
            if name in self._sources[node]
            else Branch.constant(self._operand(node, node.inputs.index(name)).reshape(self._batch, -1)[0])
            for name in moved
        ]
        # A state's values are numbered through all the inputs, and then come those of the next state.
        ends = np.cumsum([part.size for part in parts])
        numbers = np.arange(self._batch * ends[-1], dtype=np.float32).reshape(self._batch, -1)
        positions = {
            name: own.reshape(self._values[name].shape)
            for name, own in zip(moved, np.split(numbers, ends[:-1], axis=1), strict=True)
        }
        others = {name: self._values[name] for name in node.inputs if name and name not in moved}
        part = submodel(
            self._graph.model, [node.proto], dict.fromkeys(moved, numbers.dtype), [result], others
        )
        after = FloatModel(part, source=self._graph.source)(positions)[result]
        index = self._within(node, after.ravel()[: after.size // self._batch], ends[-1])
        return concatenate([part for part in parts if part.size]).select(index)

    @staticmethod
    def _within(node: Node, index: NDArray[Any], size: int) -> NDArray[np.intp]:
        if not len(index) or index.max() >= size:
            raise InputError(f"{node} mixes the states of a batch, so this is no dense policy")
        return index.astype(np.intp)

    def _scaling(self, node: Node, source: str, result: str) -> tuple[Any, Any]:
        if node.op == "Neg":
            return -1, 0
        if node.op == "BatchNormalization":
            channels = (-1, *[1] * (self._values[result].ndim - 2))
            scale, bias, mean, variance = (
                self._for_each_value(self._operand(node, n).reshape(channels), result) for n in range(1, 5)
            )
            gain = scale / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
            return gain, bias - mean * gain
        on_left = node.inputs[0] == source
        other = self._for_each_value(self._operand(node, int(on_left)), result)
        if node.op == "Div":
            if not on_left or not other.all():
                raise InputError(
                    f"{node} divides by {'zero' if on_left else 'the state'}, so this is no dense policy"
                )
            return 1 / other, 0
        return {"Add": (1, other), "Mul": (other, 0), "Sub": (1, -other) if on_left else (-1, other)}[node.op]

    def _clip(self, policy: Policy, node: Node, source: str, result: str) -> Policy:
        if node.op == "Relu":
            return policy.then_clip(0, np.inf)
        if node.op == "Clip":
            low = self._operand(node, 1, node.attributes.get("min", -np.inf))
            high = self._operand(node, 2, node.attributes.get("max", np.inf))
            return policy.then_clip(low, high)
        for position, name in enumerate(node.inputs):
            if name != source:
                bound = self._for_each_value(self._operand(node, position), result)
                policy = (
                    policy.then_clip(bound, np.inf) if node.op == "Max" else policy.then_clip(-np.inf, bound)
                )
        return policy
