"""QONNX, the format of Brevitas, FINN and hls4ml, spelled out in standard operators.

Its quantisers take and give floats. It also has forms of three operators with the channels last.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kiwicha.hw.config import InputError

from .graph import Node, Rounding
from .spelling import Speller

_GENERAL = ("qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas")
_CHANNELS_LAST = "qonnx.custom_op.channels_last"
_INPUTS = {"Quant": (4,), "IntQuant": (4,), "BipolarQuant": (2,), "Trunc": (5, 6)}
_NEAREST = ("ROUND", "HALF_EVEN", "HALF_UP", "HALF_DOWN")
_MODES = (*_NEAREST, "FLOOR", "CEIL", "UP", "DOWN")
_NO_FRACTION = 1.5 * 2.0**52
"""Adding this to a double rounds it to a whole number, ties to even. Round itself needs opset 11."""
_BELOW_ONE = 1 - 2.0**-7


def is_quantizer(node: Node) -> bool:
    return node.proto.domain in _GENERAL and node.proto.op_type in _INPUTS


def is_channels_last(node: Node) -> bool:
    return node.proto.domain == _CHANNELS_LAST and node.proto.op_type in (
        "Conv",
        "MaxPool",
        "BatchNormalization",
    )


def _whole(s: Speller, values: str, mode: str) -> str:
    if mode in ("FLOOR", "CEIL"):
        return s(mode.title(), values)
    if mode in ("ROUND", "HALF_EVEN"):
        big = np.float64(_NO_FRACTION)
        return s("Cast", s("Sub", s("Add", s("Cast", values, to=11), big), big), to=1)
    size = s("Abs", values)
    size = s("Add", size, np.float32({"HALF_UP": 0.5, "HALF_DOWN": -0.5}.get(mode, 0)))
    return s("Mul", s("Sign", values), s("Floor" if mode in ("DOWN", "HALF_UP") else "Ceil", size))


def _bipolar(s: Speller, values: str) -> str:
    """-1 below zero, and 1 from there on."""
    negative = s("Cast", s("Less", values, np.float32(0)), to=1)
    return s("Sub", np.float32(1), s("Add", negative, negative))


def _bounds(node: Node, bits: float) -> tuple[float, float]:
    narrow = node.attributes.get("narrow", node.proto.op_type != "Trunc")
    if node.attributes.get("signed", 1):
        return -(2 ** (bits - 1)) + bool(narrow), 2 ** (bits - 1) - 1
    return 0, 2**bits - 1 - bool(narrow)


def _clipped(s: Speller, values: str, low: float, high: float) -> str:
    return s("Min", s("Max", values, np.float32(low)), np.float32(high))


def spell_quantizer(
    node: Node, constants: dict[str, NDArray[Any]], source: str
) -> tuple[list[Node], Rounding | None]:
    """The nodes that compute it, and its rounding, unless that depends on the sign."""
    op, argument, s = node.proto.op_type, node.inputs[0], Speller(node, constants)
    mode = str(node.attributes.get("rounding_mode", "FLOOR" if op == "Trunc" else "ROUND")).upper()
    given = _parameters(node, constants, mode, source)
    scale, zero = given[0], given[1] if op != "BipolarQuant" else np.zeros((), np.float32)
    levels = argument if op == "BipolarQuant" else s("Add", s("Div", argument, scale), zero)
    step, gain, shift = (each.astype(np.float64) for each in (scale, scale, -zero * scale))
    lift, bits = zero.astype(np.float64), float(given[-1].flat[0])

    if op == "BipolarQuant" or (op != "Trunc" and bits == 1 and node.attributes.get("signed", 1)):
        s("Mul", s("Sub", _bipolar(s, levels), zero), scale)
        return s.finish(), Rounding(op, argument, step, lift + 1, 0, 1, 2 * gain, shift - gain)
    low, high = _bounds(node, bits)
    if op != "Trunc":
        levels = _clipped(s, levels, low, high)
    else:
        # Version 2 has the output's scale. Version 1 keeps the input's, and does not clip.
        newer = len(given) == 5
        dropped = 2 ** (np.rint(np.log2(given[3] / scale)) if newer else given[2] - given[3])
        levels = s("Div", _whole(s, levels, "ROUND"), dropped)
        step, lift = step * dropped, lift / dropped
        if newer:
            levels, zero, scale = _clipped(s, levels, low, high), zero / dropped, given[3]
            gain, shift = scale.astype(np.float64), (-zero * scale).astype(np.float64)
        else:
            low, high = -(2 ** (bits - 1)), 2**bits
        # The first rounding, to the nearest, moves the edges of the second.
        lift = lift + {"FLOOR": 0.5, "DOWN": 0.5, "CEIL": -0.5, "UP": -0.5}.get(mode, 0) / dropped
    s("Mul", s("Sub", _whole(s, levels, mode), zero), scale)
    if mode in ("UP", "DOWN") and low < 0:
        return s.finish(), None
    lift = lift + (0.5 if mode in _NEAREST else _BELOW_ONE if mode in ("CEIL", "UP") else 0)
    return s.finish(), Rounding(op, argument, step, lift, low, high, gain, shift)


def _parameters(
    node: Node, constants: Mapping[str, NDArray[Any]], mode: str, source: str
) -> list[NDArray[Any]]:
    """The node's inputs after the first, which must be sound constants."""
    op, where = node.proto.op_type, f"{source}: {node}"
    if len(node.inputs) not in _INPUTS[op] or not all(node.inputs) or len(node.outputs) != 1:
        raise InputError(f"{where} has {len(node.inputs)} inputs, not {_INPUTS[op][-1]}; export it again")
    if varying := [name for name in node.inputs[1:] if name not in constants]:
        raise InputError(f"{where} takes {varying[0]!r} from the frame; export it with constant scales")
    if mode not in _MODES:
        raise InputError(f"{where} has the rounding mode {mode!r}, not one of {', '.join(_MODES)}")
    given = [np.asarray(constants[name], np.float32) for name in node.inputs[1:]]
    if not all(each.size and np.isfinite(each).all() for each in given) or (given[0] <= 0).any():
        raise InputError(f"{where} has a scale that is not positive, or a value that is not finite")
    if op != "BipolarQuant" and not (given[-1].size == 1 and 1 <= given[-1].flat[0] <= 64):
        raise InputError(f"{where} must have one bit width, from 1 to 64")
    return given


def spell_channels_last(node: Node, constants: dict[str, NDArray[Any]], source: str) -> list[Node]:
    op, s = node.proto.op_type, Speller(node, constants)
    if op == "BatchNormalization" and len(node.inputs) == 5:
        values, gain, shift, mean, variance = node.inputs
        root = s("Sqrt", s("Add", variance, np.float32(node.attributes.get("epsilon", 1e-5))))
        s("Add", s("Mul", s("Sub", values, mean), s("Div", gain, root)), shift)
        return s.finish()
    if "kernel_shape" not in node.attributes:
        raise InputError(f"{source}: {node} lacks an input or its kernel_shape; export it again")
    rank = len(node.attributes["kernel_shape"]) + 2
    # A convolution's weights have their channels last as well.
    turned = [s("Transpose", name, perm=[0, rank - 1, *range(1, rank - 1)]) for name in node.inputs[:2]]
    s("Transpose", s(op, *turned, *node.inputs[2:], **node.attributes), perm=[0, *range(2, rank), 1])
    return s.finish()
