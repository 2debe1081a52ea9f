"""QONNX's operators that quantise nothing: mostly standard ones with the channels last."""

from collections.abc import Callable

import numpy as np

from ..node import Node
from .folding import check_tensor_size
from .spelling import Speller


def _channels_last(s: Speller, node: Node) -> None:
    op, rank = node.proto.op_type.removesuffix("NHWC"), len(node.attributes["kernel_shape"]) + 2
    # A convolution's weights have their channels last as well.
    turned = [s("Transpose", name, perm=[0, rank - 1, *range(1, rank - 1)]) for name in node.inputs[:2]]
    s("Transpose", s(op, *turned, *node.inputs[2:], **node.attributes), perm=[0, *range(2, rank), 1])


def _batch_norm(s: Speller, node: Node) -> None:
    """In onnxruntime's order of operations, which the `qonnx` package calls."""
    values, scale, shift, mean, variance = node.inputs
    root = s("Sqrt", s("Add", variance, np.float32(node.attributes.get("epsilon", 1e-5))))
    gain = s("Mul", s("Div", np.float32(1), root), scale)
    offset = s("Sub", shift, s("Mul", mean, gain))
    s("Add", s("Mul", values, gain), offset)


def _im2col(s: Speller, node: Node) -> None:
    """Each window's values as one pixel's channels: a convolution whose weights choose."""
    get, fill = node.attributes.get, np.float32(node.attributes.get("pad_value", 0))
    height, width = node.attributes["kernel_size"]
    channels = int(node.attributes["input_shape"].strip("()[] ").split(",")[-1])
    check_tensor_size("Im2Col", node.name, [height * width * channels] * 2)
    choices = np.eye(height * width * channels, dtype=np.float32).reshape(-1, height, width, channels)
    window = {
        "strides": get("stride"),
        "dilations": get("dilations", [1, 1]),
        "pads": get("pad_amount", [0] * 4),
    }
    values = s("Sub", s("Transpose", node.inputs[0], perm=[0, 3, 1, 2]), fill)
    chosen = s("Conv", values, np.moveaxis(choices, -1, 1), **window)
    s("Transpose", s("Add", chosen, fill), perm=[0, 2, 3, 1])


def _xnor_popcount(s: Speller, node: Node) -> None:
    """How many of two vectors' bits agree: `a @ b + (1 - a) @ (1 - b)`."""
    left, right = node.inputs
    unset = s("Sub", np.float32(1), right)
    inputs = s("Gather", s("Shape", right), np.zeros(1, np.int64))
    count_unset = s("MatMul", s("Expand", np.float32(1), inputs), unset)
    s("Add", s("MatMul", left, s("Sub", right, unset)), count_unset)


def _debug_marker(s: Speller, node: Node) -> None:
    s("Identity", node.inputs[0])


LAYOUTS: dict[str, Callable[[Speller, Node], None]] = {
    **dict.fromkeys(("Conv", "MaxPool", "MaxPoolNHWC"), _channels_last),
    "BatchNormalization": _batch_norm,
    "Im2Col": _im2col,
    "XnorPopcountMatMul": _xnor_popcount,
    "DebugMarker": _debug_marker,
}
