"""Walk the graph, and give each node to the core if it can take it, or else to the host."""

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kiwicha.hw.dla.xbar import Primitive

from ...net.onnx import Node
from ...net.onnx.runtime import submodel
from ...net.onnx.specialize import Specialized
from ..network import Array, Feed, Fetch, HostStep
from . import ops_elementwise, ops_linear, ops_movement, ops_norm, ops_pool, ops_quantized, ops_resize
from .arrange import whole
from .builder import Builder
from .float_layer import FloatLayer
from .functions import TABLE_OPS, gather_functions
from .norms import gather_norms
from .plug_ins import gather_plug_ins
from .rewrites import split_wide_concats
from .values import UnsupportedError
from .work import work

OPS = ops_linear.OPS | ops_pool.OPS | ops_elementwise.OPS | ops_movement.OPS | ops_quantized.OPS
OPS |= ops_norm.OPS | ops_resize.OPS | ops_quantized.QONNX_OPS
_FREE = {ops_movement.reshape, ops_movement.transpose, ops_movement.cast, *ops_quantized.OPS.values()}
_FREE.add(ops_quantized.clip_integers)
_STAYING = {*ops_linear.OPS.values(), *ops_norm.OPS.values()}
"""Nodes that take values back to the core, where others would follow an imprecise node to the host."""
IMPRECISE = "the core's activations are too coarse for it"


@dataclass(frozen=True)
class Lowered:
    tensors: list[tuple[int, ...]]
    steps: list[Any]
    """`Feed`, `FloatLayer`, `Fetch` and `HostStep`."""
    constants: dict[str, Array]
    reasons: dict[Node, str]
    """Why the host runs each of its nodes."""
    joins: dict[int, str]
    """The name of each tensor that a Concat makes along space."""
    norms: dict[str, FloatLayer]
    """For the tensor that each norm makes, the layer whose table takes its variance."""

    @functools.cached_property
    def layers(self) -> list[FloatLayer]:
        return [step for step in self.steps if isinstance(step, FloatLayer)]

    def readers(self, tensor: int) -> list[FloatLayer]:
        return [layer for layer in self.layers if tensor in (layer.geometry.source, layer.geometry.other)]


@dataclass
class _HostNodes:
    nodes: list[Node]


def _fetch(b: Builder, name: str) -> None:
    """Have the host hold `name` before its next nodes run."""
    if name not in b.values:
        return
    value = b.values[name]
    if isinstance(value.source, int):
        value = whole(b, value)
    fetch = Fetch(value.view, name, b.dtypes[name].name)
    joins = isinstance(value.source, int) and bool(b.steps) and isinstance(b.steps[-1], _HostNodes)
    b.steps.insert(len(b.steps) - joins, fetch)


def _to_host(b: Builder, node: Node) -> None:
    for name in dict.fromkeys(node.inputs):
        _fetch(b, name)
    if not b.steps or not isinstance(b.steps[-1], _HostNodes):
        b.steps.append(_HostNodes([]))
    b.steps[-1].nodes.append(node)


def _host_step(b: Builder, nodes: list[Node]) -> HostStep:
    made = [name for node in nodes for name in node.outputs if name]
    known = {"", *made, *b.constants}
    inputs = {name: b.dtypes[name] for node in nodes for name in node.inputs if name not in known}
    model = submodel(b.graph.model, (node.proto for node in nodes), inputs, made, b.constants)
    ops, names = zip(*((node.op, node.name) for node in nodes), strict=True)
    return HostStep(
        model.SerializeToString(), tuple(inputs), ops, names, sum(work(b.shapes, each) for each in nodes)
    )


def _needed(steps: list[Any]) -> list[Any]:
    """Without the layers and feeds whose tensors nothing reads."""
    read, kept = set(), []
    for step in reversed(steps):
        if (
            isinstance(step, FloatLayer | Feed)
            and (step if isinstance(step, Feed) else step.geometry).target not in read
        ):
            continue
        if isinstance(step, FloatLayer):
            read |= {step.geometry.source, step.geometry.other}
        elif isinstance(step, Fetch):
            read.add(step.view.source)
        kept.append(step)
    return kept[::-1]


def lower(
    model: Specialized,
    on_host: Mapping[str, str],
    primitives: Sequence[type[Primitive]],
    careful: Collection[str] = (),
) -> Lowered:
    """`on_host` says why the host must make some tensors. The norms that make `careful` take two passes."""
    graph = dataclasses.replace(model.graph, constants=dict(model.graph.constants))
    model = Specialized(graph, dict(model.shapes), dict(model.dtypes), model.varying)
    nodes = split_wide_concats(model, ops_quantized.expand_integer_ops(model))
    nodes = gather_plug_ins(model, nodes, on_host, primitives)
    for gather in (ops_quantized.gather_quantizers, gather_norms, gather_functions):
        nodes = gather(model, nodes, on_host)
    b = Builder(dataclasses.replace(model, graph=dataclasses.replace(graph, nodes=tuple(nodes))), careful)

    before_products: set[str] = set()
    for node in reversed(nodes):
        if node.op in ops_linear.OPS or before_products.intersection(node.outputs):
            before_products.update(node.inputs)
    reasons: dict[Node, str] = {}
    from_host: set[str] = set()
    too_fine: set[str] = set()
    for node in nodes:
        b.node, handler = node, OPS.get(node.op)
        if node.op == "Clip" and b.dtypes[node.outputs[0]].kind != "f":
            handler = ops_quantized.clip_integers
        sources = {
            b.values[name].source if name in b.values else name
            for name in node.inputs
            if name and name not in b.constants
        }
        try:
            if node.outputs[0] in on_host:
                raise UnsupportedError(on_host[node.outputs[0]])
            if model.varying.intersection(node.outputs):
                raise UnsupportedError("its shape depends on the frame's values")
            if node.op in TABLE_OPS:
                raise UnsupportedError("it is no function of one float tensor and single numbers")
            if handler is None:
                raise UnsupportedError("the core has no such operator")
            if handler not in _FREE and sources <= from_host and before_products.isdisjoint(node.inputs):
                raise UnsupportedError("its inputs are on the host, and no convolution follows")
            if sources <= from_host and not (too_fine.isdisjoint(node.inputs) or handler in _STAYING):
                raise UnsupportedError(IMPRECISE)
            if 0 in b.output_shape:
                raise UnsupportedError("its output is empty")
            handler(b)
        except UnsupportedError as reason:
            for part in node.attributes["body"] if node.op.startswith("kiwicha.") else [node]:
                if part.outputs[0] not in from_host and part.outputs[0] not in b.values:
                    reasons[part] = str(reason)
                    from_host.update(part.outputs)
                    if str(reason) == IMPRECISE or not too_fine.isdisjoint(part.inputs):
                        too_fine.update(part.outputs)
                    _to_host(b, part)
    for name in graph.outputs:
        _fetch(b, name)

    steps = [_host_step(b, step.nodes) if isinstance(step, _HostNodes) else step for step in _needed(b.steps)]
    read = {*graph.outputs, *(step.view.source for step in steps if isinstance(step, Feed | Fetch))}
    return Lowered(
        b.tensors,
        steps,
        {name: array for name, array in b.constants.items() if name in read},
        reasons,
        b.joins,
        {name: layer for name, layer in b.norms.items() if layer in steps},
    )
