"""Models that are already quantised. The core keeps their scales, and takes their zero points out."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import onnx

from kiwicha.hw.dla.xbar.widths import VALUE_BITS

from ...net.onnx import Node
from ...net.onnx.graph import Rounding, live_nodes
from ...net.onnx.specialize import Specialized
from ..network import Grid
from .arrange import whole
from .builder import Builder
from .ops_elementwise import affine, affine_everywhere, laid_out_for
from .values import UnsupportedError, Value

_HAIR = 2.0**-18


def _grid(b: Builder, integers: str) -> Grid:
    dtype, scale, zero = b.dtypes[integers], np.ravel(b.constant(1)), np.ravel(b.constant(2, 0))
    # onnxruntime gives 8-bit floats as bytes, so the node's own types count too.
    named = (
        b.node.attributes.get("output_dtype", 0) >= onnx.TensorProto.BFLOAT16
        and b.node.op == "QuantizeLinear"
    )
    if named or dtype.kind not in "iu" or zero.dtype.kind not in "iu" or dtype.itemsize > 2:
        raise UnsupportedError("its type is no integer of 8 or 16 bits")
    if (scale != scale[0]).any() or (zero != zero[0]).any() or not 0 < scale[0] < np.inf:
        raise UnsupportedError("it does not have one positive scale for its whole tensor")
    return Grid(float(scale[0]), int(zero[0]), int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def _rounded(b: Builder, value: Value, grid: Grid) -> Value:
    if value.grid != grid and (value.grid or isinstance(value.source, int)):
        value = b.append(whole(b, value), lambda layer, _: layer.fuse_grid(grid))
        assert isinstance(value.source, int)
        layer = b.writers[value.source][0]
        layer.ops, layer.appended = layer.ops[:-1] or layer.ops, layer.appended[:-1]
    return dataclasses.replace(value, grid=grid)


def quantize(b: Builder) -> None:
    grid, name = _grid(b, b.node.outputs[0]), b.node.outputs[0]
    # Brevitas's QCDQ narrows the integers with a Clip.
    if b.uses[name] == 1 and name in b.readers and b.readers[name].op == "Clip":
        grid = _narrowed(b, b.readers[name], grid)
    b.bind(_rounded(b, b.input(), grid))


def _narrowed(b: Builder, clip: Node, grid: Grid) -> Grid:
    low, high = (
        b.constants.get(name) if name else own
        for name, own in zip((*clip.inputs[1:], "", ""), (grid.low, grid.high), strict=False)
    )
    if low is None or high is None or np.max(low) > np.max(high):
        return grid
    return dataclasses.replace(
        grid, low=max(grid.low, int(np.max(low))), high=min(grid.high, int(np.max(high)))
    )


def clip_integers(b: Builder) -> None:
    """A Clip whose bounds the grid already has."""
    value = b.value(b.node.inputs[0])
    constant = all(name in b.constants for name in b.node.inputs[1:] if name)
    if value.grid is None or not constant or _narrowed(b, b.node, value.grid) != value.grid:
        raise UnsupportedError("it acts on integers")
    b.bind(value)


def qonnx_quantizer(b: Builder) -> None:
    rounding: Rounding = b.node.attributes["rounding"]
    if rounding.high - rounding.low >= 1 << VALUE_BITS:
        # The core's own steps are coarser than this grid's, so only its ends matter.
        ends = [np.unique(end * rounding.gain + rounding.shift) for end in (rounding.low, rounding.high)]
        if len(ends[0]) > 1 or len(ends[1]) > 1 or not np.array_equal(rounding.gain, rounding.step):
            raise UnsupportedError(f"it has more than {VALUE_BITS} bits, and more than one scale")
        return b.bind(b.append(whole(b, b.input()), lambda layer, _: layer.fuse_clip(ends[0][0], ends[1][0])))
    low, high, value = int(rounding.low), int(rounding.high), b.input()
    step, zeros = rounding.step.flat[0], -rounding.shift / rounding.gain
    zero = round(zeros.flat[0])
    plain = (
        (rounding.step == step).all() and (rounding.gain == step).all() and np.allclose(zeros, zero, 0, 1e-4)
    )
    # The core rounds to the nearest, so other modes are a shift before that. A hair more settles ties.
    lift = rounding.lift - 0.5 - zero * plain
    lift = lift + _HAIR * (np.abs(lift) > 1e-4)
    if plain:
        if lift.any():
            value = affine(b, laid_out_for(b, 0, lift), 1, lift * step)
        return b.bind(_rounded(b, value, Grid(float(step), zero, low, high)))
    value = affine_everywhere(b, laid_out_for(b, 0, rounding.step * lift), 1 / rounding.step, lift)
    value = _rounded(b, value, Grid(1.0, 0, low, high))
    b.bind(affine_everywhere(b, value, rounding.gain, rounding.shift))


def gather_quantizers(model: Specialized, nodes: list[Node], on_host: Collection[str]) -> list[Node]:
    """The nodes, with one in place of all that spell each of QONNX's quantisers."""
    gathered, parts = list[Node](), defaultdict[str, list[Node]](list)
    for node in nodes:
        name = node.outputs[0]
        parts[node.name].append(node)
        if (rounding := model.graph.quantizers.get(name)) and name not in on_host:
            body = [
                part for part in parts[node.name] if part.outputs[0].startswith(f"{name}:") or part is node
            ]
            attributes = {"rounding": rounding, "body": body}
            node = Node(
                f"kiwicha.{rounding.op}", node.name, (rounding.argument,), (name,), attributes, node.proto
            )
        gathered.append(node)
    return live_nodes(gathered, model.graph.outputs)


def dequantize(b: Builder) -> None:
    value, grid = b.value(b.node.inputs[0]), _grid(b, b.node.inputs[0])
    if value.grid is None:
        value = dataclasses.replace(value, decode=grid, grid=grid)
    elif (value.grid.scale, value.grid.zero) != (grid.scale, grid.zero):
        value = affine(
            b, whole(b, value), grid.scale / value.grid.scale, (value.grid.zero - grid.zero) * grid.scale
        )
    b.bind(value)


OPS = {"QuantizeLinear": quantize, "DequantizeLinear": dequantize}
OPS |= {f"com.microsoft.{op}": handler for op, handler in OPS.items()}
QONNX_OPS = {f"kiwicha.{op}": qonnx_quantizer for op in ("Quant", "IntQuant", "BipolarQuant", "Trunc")}

# For each operator on integers: its float form, where its (tensor, scale, zero) inputs begin, and
# where its output's scale is.
_FORMS: dict[str, tuple[str, Any, int]] = {
    "QLinearConv": ("Conv", (0, 3), 6),
    "QLinearMatMul": ("MatMul", (0, 3), 6),
    "com.microsoft.QGemm": ("Gemm", (0, 3), 7),
    "com.microsoft.QLinearConcat": ("Concat", range(2, 3000, 3), 0),
    **{f"com.microsoft.QLinear{op}": (op, (0, 3), 6) for op in ("Add", "Mul")},
    **{
        f"com.microsoft.QLinear{op}": (op, (0,), 3)
        for op in ("Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool", "Softmax")
    },
}
_BIAS = {"Conv": 8, "Gemm": 6}


def _expand(node: Node, model: Specialized) -> Iterator[Node]:
    op, starts, output_at = _FORMS[node.op]
    constants, inputs, stem = model.graph.constants, [*node.inputs, *[""] * 9], node.outputs[0]

    def make(op: str, reads: list[str], name: str, like: str, **attributes: Any) -> Node:
        model.shapes[name] = model.shapes[like]
        model.dtypes.setdefault(name, np.dtype(np.float32))
        proto = onnx.helper.make_node(op, reads, [name], **attributes)
        return Node(op, node.name, tuple(reads), (name,), attributes, proto)

    def constant(name: str, array: Any) -> str:
        constants[name] = np.asarray(array, np.float32)
        model.shapes[name], model.dtypes[name] = constants[name].shape, np.dtype(np.float32)
        return name

    reals = []
    for at in (at for at in starts if at < len(node.inputs)):
        integers, scale, zero = inputs[at : at + 3]
        reals.append(f"{stem}:real{at}")
        if integers not in constants:
            yield make("DequantizeLinear", [integers, scale, zero], reals[-1], integers)
            continue
        leading = op == "Conv" or node.attributes.get("transB") or (op == "MatMul" and at == 0)
        shape = (-1, *[1] * (constants[integers].ndim - 1)) if leading else np.shape(constants[scale])
        levels = constants[integers].astype(np.float32) - np.reshape(
            constants.get(zero, 0), shape if zero else ()
        )
        constant(reals[-1], levels * constants[scale].reshape(shape))
    if op in _BIAS and (bias := inputs[_BIAS[op]]):
        scale = constants[inputs[1]] * constants[inputs[4]] * node.attributes.get("alpha", 1.0)
        reals.append(constant(f"{stem}:bias", constants[bias] * scale))
    attributes = {
        key: value for key, value in node.attributes.items() if key not in ("channels_last", "opset")
    }
    if not inputs[output_at]:
        yield make(op, reals, stem, stem, **attributes)
        return
    yield make(op, reals, f"{stem}:real", stem, **attributes)
    yield make("QuantizeLinear", [f"{stem}:real", *inputs[output_at : output_at + 2]], stem, stem)


def expand_integer_ops(model: Specialized) -> list[Node]:
    """The nodes, with each QLinear operator as its float form between dequantise and quantise nodes."""
    nodes = []
    for node in model.graph.nodes:
        data = (
            [node.inputs[at] for at in _FORMS[node.op][1] if at < len(node.inputs)]
            if node.op in _FORMS
            else []
        )
        fixed = all(name in model.graph.constants or name in data for name in node.inputs if name)
        same_softmax = "opset" not in node.attributes or (node.attributes["opset"] < 13) == (
            model.graph.opset < 13
        )
        expands = data and fixed and same_softmax and not node.attributes.get("channels_last")
        nodes += _expand(node, model) if expands else [node]
    return nodes
