"""Convolutions and dense layers."""

import dataclasses
import functools
import math

import numpy as np
import onnx

from ...net.onnx import FloatModel
from ...net.onnx.runtime import submodel
from ..network import Array, Axis, Geometry
from .arrange import image_of, whole
from .builder import Builder
from .values import Image, UnsupportedError, Value, places


def spatial_attribute(b: Builder, name: str, default: int, rank: int) -> list[int]:
    return list(b.node.attributes.get(name) or [default] * rank)


@functools.cache
def _crop(mode: str, total: int) -> int:
    """The pixels that onnxruntime skips when a stride above the kernel makes the padding negative.

    ONNX leaves this open, so ask it.
    """
    helper, size = onnx.helper, 1 - total
    node = helper.make_node("Conv", ["x", "w"], ["y"], auto_pad=mode, strides=[size])
    parent = onnx.ModelProto(opset_import=[helper.make_opsetid("", 13)])
    model = submodel(parent, [node], {"x": np.dtype("f4")}, ["y"], {"w": np.ones((1, 1, 1), "f4")})
    return int(FloatModel(model)({"x": np.arange(2 * size, dtype="f4")[None, None]})["y"].flat[0])


def pads_before(b: Builder, totals: list[int]) -> list[int]:
    """The padding before each spatial axis. `totals` is what an automatic padding must add up to."""
    mode = b.node.attributes.get("auto_pad", "NOTSET")
    if mode in ("SAME_UPPER", "SAME_LOWER"):
        return [
            (total + (mode == "SAME_LOWER")) // 2 if total >= 0 else -_crop(mode, total) for total in totals
        ]
    return (
        [0] * len(totals) if mode == "VALID" else spatial_attribute(b, "pads", 0, len(totals))[: len(totals)]
    )


def _finite(b: Builder, at: int, default: float | None = None) -> Array:
    array = np.asarray(b.constant(at, default), np.float32)
    if not np.isfinite(array).all():
        raise UnsupportedError(f"its constant {b.node.inputs[at]!r} is not finite")
    return array


def _convolution(b: Builder, image: Image, axes: list[Axis], weights: Array, macs: int) -> None:
    spread = image.spread(dict(enumerate(axes, start=2)), None)
    full = tuple(axis or Axis(size) for axis, size in zip(spread, image.sizes, strict=True))
    order = [at for at in image.spread({at: at for at in range(2, weights.ndim)}, None) if at]
    kernel = image.spread(dict(enumerate(weights.shape[2:], start=2)), 1)
    weights = weights.transpose(0, 1, *order).reshape(*weights.shape[:2], *kernel)
    target = b.tensor((*(axis.count for axis in full), len(weights)))
    channels = image.channels.reshape(b.node.attributes.get("group", 1), -1)
    bias = np.broadcast_to(_finite(b, 2, 0.0), len(weights))
    outputs = np.arange(len(weights)).reshape(len(channels), -1)
    if channels.shape[1] == 1 and math.prod(kernel) > 1:
        # After a channel shuffle, neighbouring outputs would read channels that lie far apart. So a depthwise
        # layer works in the order of memory, and its result is seen through the same shuffle.
        groups = np.argsort(channels[:, 0])
        channels, outputs = channels[groups], outputs[groups]
        weights, bias = weights[outputs.ravel()], bias[outputs.ravel()]
    b.layer(Geometry(image.tensor, target, full, channels), weights, bias, macs)
    b.bind(b.in_place(dataclasses.replace(image, tensor=target, channels=outputs.argsort(None)), sole=True))


def _window(b: Builder, weights: Array) -> tuple[list[int], list[int], list[int]]:
    """Strides, dilations, and the distance from a window's first tap to its last."""
    strides, dilations = (
        spatial_attribute(b, name, 1, weights.ndim - 2) for name in ("strides", "dilations")
    )
    return (
        strides,
        dilations,
        [(taps - 1) * gap for taps, gap in zip(weights.shape[2:], dilations, strict=True)],
    )


def conv(b: Builder) -> None:
    value, weights, counts = b.input(), _finite(b, 1), b.output_shape[2:]
    strides, dilations, reaches = _window(b, weights)
    sizes = b.shapes[b.node.inputs[0]][2:]
    totals = [
        (n - 1) * stride + reach + 1 - size
        for n, stride, reach, size in zip(counts, strides, reaches, sizes, strict=True)
    ]
    pads = np.add(pads_before(b, totals), [before for before, _ in value.pads[2:]] or 0).tolist()
    axes = [
        Axis(n, -pad, stride, gap)
        for n, pad, stride, gap in zip(counts, pads, strides, dilations, strict=True)
    ]
    _convolution(
        b, image_of(b, value, 1), axes, weights, b.output_shape[0] * math.prod(counts) * weights.size
    )


def conv_transpose(b: Builder) -> None:
    value, weights, counts = b.input(), _finite(b, 1), b.output_shape[2:]
    strides, dilations, reaches = _window(b, weights)
    extra = spatial_attribute(b, "output_padding", 0, len(counts))
    fulls = [
        (size - 1) * stride + reach + 1
        for size, stride, reach in zip(value.shape[2:], strides, reaches, strict=True)
    ]
    totals = [max(full + more - count, 0) for full, more, count in zip(fulls, extra, counts, strict=True)]
    pads = pads_before(b, totals)
    if b.node.attributes.get("output_shape"):
        upper = b.node.attributes.get("auto_pad") == "SAME_UPPER"
        pads = [(total + (not upper)) // 2 for total in totals]
    axes = [
        Axis(count, pad - reach, dilation=gap, up=stride)
        for count, pad, reach, gap, stride in zip(counts, pads, reaches, dilations, strides, strict=True)
    ]
    groups = b.node.attributes.get("group", 1)
    swapped = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
    flipped = np.flip(swapped.reshape(-1, *swapped.shape[2:]), tuple(range(2, weights.ndim)))
    _convolution(b, image_of(b, value, 1), axes, flipped, value.index.size // value.shape[1] * weights.size)


def _dense(b: Builder, value: Value, weights: Array, bias: Array) -> Value:
    """`value @ weights.T + bias`."""
    outputs, inputs = weights.shape
    macs, rows = value.index.size * outputs, value.shape[:-1]
    if value.index.size > inputs:
        image = image_of(b, value, len(rows))
        target = b.tensor((*image.sizes, outputs))
        geometry = Geometry(image.tensor, target, tuple(map(Axis, image.sizes)), image.channels[None])
        b.layer(geometry, weights[..., None, None, None], bias, macs)
        return b.result(image, target)
    value = b.on_core(value, len(rows))
    assert isinstance(value.source, int)
    shape = b.tensors[value.source]
    if math.prod(shape) > 4 * inputs:
        return _dense(b, whole(b, value), weights, bias)
    # One window covers the whole tensor, with the weights wherever the view puts their inputs.
    in_weights = np.moveaxis(places((shape[3], *shape[:3])), 0, -1).ravel()[value.index.ravel()]
    if np.array_equal(in_weights, np.arange(math.prod(shape))):
        scattered = weights
    else:
        scattered = np.zeros((outputs, math.prod(shape)), np.float32)
        scattered[:, in_weights] = weights
    target = b.tensor((1, 1, 1, outputs))
    geometry = Geometry(value.source, target, (Axis(),) * 3, np.arange(shape[3])[None])
    b.layer(geometry, scattered.reshape(outputs, shape[3], *shape[:3]), bias, macs)
    return Value(target, places((*rows, outputs)), sole=True)


def _turned(value: Value) -> Value:
    return Value(value.source, value.index.swapaxes(-1, -2), value.decode, value.grid, value.sole)


def _product(b: Builder, turn: tuple[bool, bool], gain: float, bias: Array) -> None:
    """`gain * A @ B + bias`, where one of the two is a constant matrix."""
    left = b.node.inputs[0] in b.constants
    matrix, value = _finite(b, 1 - left), b.input(int(left))
    if matrix.ndim > 2 and math.prod(matrix.shape[:-2]) > 1:
        raise UnsupportedError("its constant is a stack of matrices")
    matrix = (
        matrix.reshape(matrix.shape[-2:]) if matrix.ndim > 1 else matrix[None] if left else matrix[:, None]
    )
    matrix = matrix.T if turn[1 - left] == left else matrix
    if turn[left] != left and value.index.ndim > 1:
        value = _turned(value)
    bias = np.atleast_2d(bias).T if left else np.atleast_2d(bias)
    if (bias != bias[0]).any():
        raise UnsupportedError("its bias differs between rows")
    result = _dense(b, value, matrix if gain == 1 else matrix * np.float32(gain), bias[0])
    b.bind(_turned(result) if left and result.index.ndim > 1 else result)


def gemm(b: Builder) -> None:
    get = b.node.attributes.get
    turn = bool(get("transA", 0)), bool(get("transB", 0))
    _product(b, turn, get("alpha", 1.0), _finite(b, 2, 0.0) * get("beta", 1.0))


def matmul(b: Builder) -> None:
    _product(b, (False, False), 1.0, np.zeros(1))


OPS = {"Conv": conv, "ConvTranspose": conv_transpose, "Gemm": gemm, "MatMul": matmul}
