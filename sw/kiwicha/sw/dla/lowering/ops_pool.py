"""Pools, and reductions over space."""

import dataclasses
import itertools
import math

import numpy as np

from kiwicha.hw.config import InputError
from kiwicha.hw.dla.xbar.widths import POOL_BITS

from ..network import Array, Axis, Geometry
from .arrange import MOST_BOXES, image_of
from .builder import Builder
from .ops_linear import pads_before, spatial_attribute
from .values import Image, UnsupportedError, Value


def _fuse(b: Builder, value: Value, image: Image, axes: list[Axis], kind: str) -> bool:
    """Pool in the layer that makes the value, if no window of that layer would be needed twice."""
    layer = b.open_layer(value)
    if layer is None or value.source != image.tensor or not layer.takes_pool(kind):
        return False
    for axis, size in zip(axes, image.sizes, strict=True):
        overlapping = axis.count > 1 and axis.pool_stride <= (axis.pool - 1) * axis.pool_dilation
        if axis.origin or axis.windows > size or overlapping:
            return False
    if not np.array_equal(image.channels, np.arange(len(image.channels))):
        return False
    pooled = tuple(
        dataclasses.replace(
            own,
            count=axis.count,
            pool=axis.pool,
            pool_stride=axis.pool_stride,
            pool_dilation=axis.pool_dilation,
        )
        for own, axis in zip(layer.geometry.axes, axes, strict=True)
    )
    layer.geometry = dataclasses.replace(layer.geometry, axes=pooled)
    layer.ops.append(b.node.op)
    layer.nodes.append(b.node.outputs[0])
    b.tensors[image.tensor] = (*(axis.count for axis in axes), len(image.channels))
    return True


def _equal_runs(axis: Axis, divisors: Array) -> list[tuple[Axis, int]]:
    runs, start = [], 0
    for divisor, members in itertools.groupby(divisors.tolist()):
        count, origin = len(list(members)), axis.origin + start * axis.pool_stride
        runs.append((dataclasses.replace(axis, count=count, origin=origin, target_origin=start), divisor))
        start += count
    return runs


def _pool(b: Builder, value: Value, image: Image, kind: str, by_axis: dict[int, tuple[Axis, Array]]) -> None:
    """`by_axis` has, for some of the value's axes, the pool and each output's divisor."""
    spread = image.spread(dict(by_axis), None)
    choices = [
        _equal_runs(*each) if each else [(Axis(size), 1)]
        for each, size in zip(spread, image.sizes, strict=True)
    ]
    axes = [each[0] if each else Axis(size) for each, size in zip(spread, image.sizes, strict=True)]
    if math.prod(axis.pool for axis in axes) > 1 << POOL_BITS:
        raise UnsupportedError(f"its window has more than 2**{POOL_BITS} values")
    if math.prod(map(len, choices)) > MOST_BOXES or any(
        divisor < 1 for runs in choices for _, divisor in runs
    ):
        raise UnsupportedError("its windows have too many sizes, or are empty")

    boxes = [zip(*box, strict=True) for box in itertools.product(*choices)]
    fused = len(boxes) == 1 and _fuse(b, value, image, axes, kind)
    target = image.tensor if fused else b.tensor((*(axis.count for axis in axes), len(image.channels)))
    padded = any(
        axis.origin < 0 or axis.origin + axis.windows > size
        for axis, size in zip(axes, image.sizes, strict=True)
    )
    for box, divisors in boxes:
        layer = (
            b.writers[target][0]
            if fused
            else b.copy(image, target, box, pool_padding=padded and kind == "max")
        )
        layer.pool, layer.divisor = kind, math.prod(divisors)
        if value.grid and layer.divisor >= math.prod(axis.pool for axis in axes):
            layer.pooled_bounds = value.grid.bounds
        if kind == "max" and value.grid:
            layer.fuse_grid(value.grid)
    b.bind(b.result(image, target, grid=value.grid if kind == "max" else None))


def windowed(b: Builder) -> None:
    if any(b.uses[name] for name in b.node.outputs[1:] if name):
        raise UnsupportedError("the indices of its maxima are used")
    value, get, counts = b.input(), b.node.attributes.get, b.output_shape[2:]
    kernel, rank, sizes = b.node.attributes["kernel_shape"], len(counts), value.shape[2:]
    strides, dilations = (spatial_attribute(b, name, 1, rank) for name in ("strides", "dilations"))
    if get("auto_pad", "").startswith("SAME") and any(
        gap > 1 < taps for gap, taps in zip(dilations, kernel, strict=True)
    ):
        raise InputError(
            f"{b.graph.source}: {b.node} has both auto_pad and dilations, "
            "on which ONNX and onnxruntime disagree; "
            "give it explicit pads"
        )
    totals = [
        (-(-size // stride) - 1) * stride + taps - size
        for size, stride, taps in zip(sizes, strides, kernel, strict=True)
    ]
    before, mode = pads_before(b, totals), get("auto_pad", "NOTSET")
    after = (
        np.subtract(totals, before) * (mode != "VALID")
        if mode != "NOTSET"
        else (get("pads") or [0] * 2 * rank)[rank:]
    )
    by_axis = {}
    for at in range(rank):
        axis = Axis(
            counts[at], -before[at], pool=kernel[at], pool_stride=strides[at], pool_dilation=dilations[at]
        )
        read = (
            axis.origin + np.arange(axis.count)[:, None] * strides[at] + np.arange(kernel[at]) * dilations[at]
        )
        # A stride far above the kernel makes an automatic padding negative, which runtimes treat differently.
        if (mode.startswith("SAME") and totals[at] < -1) or (
            read.max() >= sizes[at] + after[at] and not get("ceil_mode")
        ):
            raise UnsupportedError("its window does not fit its padded input")
        counted = (read >= 0) & (read < sizes[at])
        if not counted.any(axis=1).all() and not get("count_include_pad"):
            raise UnsupportedError("one of its windows holds only padding")
        if get("count_include_pad"):
            counted = read < sizes[at] + after[at]
        by_axis[2 + at] = (
            axis,
            counted.sum(axis=1) if b.node.op == "AveragePool" else np.ones(axis.count, int),
        )
    _pool(b, value, image_of(b, value, 1), "max" if b.node.op == "MaxPool" else "average", by_axis)


def reduction(b: Builder) -> None:
    value, op = b.input(), b.node.op
    rank = len(value.shape)
    listed = range(2, rank) if op.startswith("Global") else b.node.attributes.get("axes", b.constant(1, ()))
    if not len(listed) and (b.node.attributes.get("noop_with_empty_axes") or op.startswith("Global")):
        return b.bind(value)
    axes = [
        axis for axis in sorted({int(axis) % rank for axis in listed}) or range(rank) if value.shape[axis] > 1
    ]
    kept = [axis for axis in (1, *reversed(range(rank))) if axis < rank and axis not in axes]
    if not axes:
        return b.bind(value)
    if not kept:
        raise UnsupportedError("it reduces every axis")
    image = image_of(b, value, kept[0] if isinstance(value.source, str) else None)
    mean = op in ("ReduceMean", "GlobalAveragePool")
    if [image.axes[axis] for axis in axes] == [3] and "Max" not in op:
        target, count = b.tensor((*image.sizes, 1)), len(image.channels)
        geometry = Geometry(image.tensor, target, tuple(map(Axis, image.sizes)), image.channels[None])
        b.layer(geometry, np.full((1, count, 1, 1, 1), 1 / count if mean else 1))
        return b.bind(b.result(image, target))
    if any(image.axes[axis] == 3 for axis in axes):
        raise UnsupportedError("it takes a maximum over channels, or reduces them together with space")
    by_axis = {
        axis: (Axis(pool=value.shape[axis]), np.array([value.shape[axis] if mean else 1])) for axis in axes
    }
    _pool(b, value, image, "max" if "Max" in op else "average", by_axis)


OPS = dict.fromkeys(("MaxPool", "AveragePool"), windowed)
OPS |= dict.fromkeys(
    ("GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax", "ReduceSum"), reduction
)
