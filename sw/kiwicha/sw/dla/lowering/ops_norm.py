"""InstanceNorm, GroupNorm and LayerNorm, whose statistics are each frame's own.

The passes are: the mean, the deviations from it, their squares, the mean of those, its inverse root from
the table, and the product. Squares of 16 bits span too little where variances differ much. There the
deviations are first divided by their mean magnitude, which needs no squares and need not be exact.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kiwicha.hw.dla.xbar.widths import POOL_BITS

from ..network import Array, Axis, Geometry
from .arrange import is_gapless, whole
from .builder import Builder
from .float_layer import FloatLayer, Room
from .ops_elementwise import affine_everywhere
from .values import Image, UnsupportedError, Value, places

_HEADROOM = 4


@dataclass(frozen=True)
class _Groups:
    """Which values of a tensor share their statistics."""

    pooled: tuple[bool, ...]
    """Whether they span the depth, the height and the width."""
    labels: Array
    """Each channel's group."""

    @property
    def members(self) -> Array:
        """The channels of each group, as (group, member)."""
        return np.argsort(self.labels, kind="stable").reshape(self.labels.max() + 1, -1)


def _groups(shape: tuple[int, ...], rows: Array) -> _Groups:
    """`rows` has the places of each group in a tensor of `shape`."""
    labels = np.empty(rows.size, np.int32)
    labels[rows] = np.arange(len(rows))[:, None]
    labels = labels.reshape(shape)
    pooled = tuple(not np.diff(labels, axis=axis).any() for axis in range(3))
    pixels = labels[tuple(slice(1) if each else slice(None) for each in pooled)].reshape(-1, shape[3])
    _, first, by_channel, counts = np.unique(pixels[0], True, True, True)
    window = math.prod(size for size, each in zip(shape, pooled, strict=False) if each)
    if (counts * window != rows.shape[1]).any() or not np.array_equal(pixels, pixels[:, first[by_channel]]):
        raise UnsupportedError("its groups mix channels and pixels")
    if window > 1 << POOL_BITS:
        raise UnsupportedError(f"it averages over more than 2**{POOL_BITS} pixels")
    return _Groups(pooled, by_channel)


class _Passes:
    """Adds the layers of one norm.

    Statistics over all of space are gates: one pixel, with each group's repeated for its channels.
    Others have a channel for each group.
    """

    def __init__(self, b: Builder, groups: _Groups, pixels: int) -> None:
        self._b, self._groups = b, groups
        self.gated = all(groups.pooled) and pixels > 1 and bool((np.diff(groups.labels) >= 0).all())
        self._each = groups.labels if self.gated else np.arange(len(groups.members))

    def copy(self, tensor: int, axes: Any = None) -> FloatLayer:
        *sizes, channels = self._b.tensors[tensor]
        return self._b.copy(Image(tensor, tuple(sizes), np.arange(channels), ()), axes=axes)

    def mean(self, tensor: int, headroom: float = 0, magnitudes: bool = False) -> FloatLayer:
        """The last layer of those that average each group. It pools nothing, if they have `headroom`."""
        b, groups, sizes = self._b, self._groups, self._b.tensors[tensor][:3]
        axes = [
            Axis(pool=size) if each else Axis(size) for size, each in zip(sizes, groups.pooled, strict=True)
        ]
        window = math.prod(axis.pool for axis in axes)
        if window > 1 or magnitudes:
            layer = self.copy(tensor, axes)
            layer.negative = -layer.negative if magnitudes else layer.negative
            layer.pool, layer.divisor = "average" if window > 1 else "", window
            layer.room = Room(headroom, groups.labels) if headroom else None
            if not headroom and np.array_equal(groups.labels, np.arange(len(groups.labels))):
                return layer
            tensor = layer.geometry.target
        sizes, members = b.tensors[tensor][:3], groups.members
        geometry = Geometry(tensor, b.tensor((*sizes, len(self._each))), tuple(map(Axis, sizes)), members)
        return b.layer(geometry, np.full((len(self._each), members.shape[1], 1, 1, 1), 1 / members.shape[1]))

    def combine(self, tensor: int, statistic: int, how: str) -> FloatLayer:
        """`tensor` times, or less, the statistic of each value's group."""
        if self.gated:
            layer = self.copy(tensor)
            layer.fuse_combine(how, statistic, -1 if how == "add" else 1)
            return layer
        b, (*sizes, _) = self._b, self._b.tensors[tensor]
        axes = [
            Axis(size, stride=int(not each)) for size, each in zip(sizes, self._groups.pooled, strict=True)
        ]
        layer = b.copy(Image(statistic, b.tensors[statistic][:3], self._groups.labels, ()), axes=axes)
        layer.weights = -layer.weights if how == "add" else layer.weights
        layer.fuse_combine(how, tensor)
        return layer

    def held(self, layer: FloatLayer, headroom: float, statistic: bool = False) -> int:
        """The layer's tensor, whose groups each fill their integers."""
        layer.room = Room(headroom, self._each if statistic else self._groups.labels)
        return layer.geometry.target

    def square(self, tensor: int) -> FloatLayer:
        layer = self.copy(tensor)
        layer.fuse_combine("multiply", tensor)
        return layer

    def power(self, layer: FloatLayer, plus: float, power: float, rough: bool = False) -> int:
        """The tensor that holds `(the layer's result + plus) ** power`."""
        layer.bias = layer.bias + plus
        layer.function, layer.power = (lambda values: np.maximum(values, 1e-30) ** power), power
        layer.room = Room(_HEADROOM ** (-1 / power), self._each, rough)
        return layer.geometry.target


def _normalised(b: Builder, value: Value, rows: Array, epsilon: float) -> Value:
    """The whole `value`, with mean 0 and variance 1 over each of the `rows` of its places."""
    assert isinstance(value.source, int)
    shape, first, tensor = b.tensors[value.source], len(b.steps), value.source
    passes = _Passes(b, _groups(shape, rows), math.prod(shape[:3]))
    if not (passes.gated or is_gapless(b, tensor)):
        tensor = passes.copy(tensor).geometry.target
    deviations = passes.held(passes.combine(tensor, passes.mean(tensor).geometry.target, "add"), _HEADROOM)
    scaled_epsilon = None
    if b.node.outputs[0] in b.careful:
        magnitude = passes.mean(deviations, _HEADROOM, magnitudes=True)
        rough = passes.power(magnitude, math.sqrt(epsilon), -1, rough=True)
        deviations = passes.held(passes.combine(deviations, rough, "multiply"), _HEADROOM)
        layer = passes.square(rough)
        layer.weights = layer.weights * np.float32(epsilon)
        scaled_epsilon, epsilon = layer.geometry.target, 0.0
    variance = passes.mean(passes.held(passes.square(deviations), _HEADROOM**2), _HEADROOM**2)
    if scaled_epsilon is not None:
        variance.fuse_combine("add", scaled_epsilon)
    last = passes.combine(deviations, passes.power(variance, epsilon, -0.5), "multiply")
    b.norms[b.node.outputs[0]] = variance
    for layer in b.steps[first:]:
        layer.in_norm = True
    return Value(last.geometry.target, value.index, sole=True)


def _input(b: Builder, channel_axis: int) -> Value:
    value = b.input()
    if isinstance(value.source, str) and np.array_equal(value.index.ravel(), np.arange(value.index.size)):
        # PyTorch's GroupNorm is an InstanceNorm between two reshapes. The shape before them has the channels.
        before = b.shapes[value.source]
        if len(before) > len(value.shape) == 3 and math.prod(before) == value.index.size:
            laid = b.on_core(dataclasses.replace(value, index=places(before)), 1)
            return dataclasses.replace(laid, index=laid.index.reshape(value.shape))
    return whole(b, value, channel_axis)


def _norm(b: Builder, value: Value, rows: Array, gain: Any, shift: Any) -> None:
    gain, shift = np.asarray(gain, np.float64), np.asarray(shift, np.float64)
    if not (np.isfinite(gain).all() and np.isfinite(shift).all()):
        raise UnsupportedError("its constant is not finite")
    result = _normalised(b, value, rows, b.node.attributes.get("epsilon", 1e-5))
    b.bind(affine_everywhere(b, result, gain, shift))


def by_channels(b: Builder) -> None:
    """InstanceNormalization and GroupNormalization."""
    constants, value = [np.ravel(b.constant(at)) for at in (1, 2)], _input(b, 1)
    frames, channels, *sizes = value.shape
    # Before opset 21, GroupNormalization has a gain and a shift for each group.
    gain, shift = (each.repeat(channels // len(each)).reshape(-1, *[1] * len(sizes)) for each in constants)
    rows = value.index.reshape(frames * b.node.attributes.get("num_groups", channels), -1)
    _norm(b, value, rows, gain, shift)


def layer_norm(b: Builder) -> None:
    if any(b.uses[name] for name in b.node.outputs[1:] if name):
        raise UnsupportedError("its statistics are used")
    gain, shift, rank = b.constant(1), b.constant(2, 0.0), len(b.output_shape)
    axis = b.node.attributes.get("axis", -1) % rank
    value = whole(b, b.input(), max(axis, min(1, rank - 1)))
    _norm(b, value, value.index.reshape(math.prod(value.shape[:axis]), -1), gain, shift)


def written_out(b: Builder) -> None:
    get, rank = b.node.attributes.__getitem__, len(b.output_shape)
    value = _input(
        b, rank - 1 if get("axes") == (rank - 1,) and b.node.inputs[0] not in b.values else min(1, rank - 1)
    )
    moved = np.moveaxis(value.index, get("axes"), range(-len(get("axes")), 0))
    rows = moved.reshape(-1, math.prod(value.shape[axis] for axis in get("axes")))
    _norm(b, value, rows, get("gain"), get("shift"))


OPS = dict.fromkeys(("InstanceNormalization", "GroupNormalization"), by_channels)
OPS |= {"LayerNormalization": layer_norm, "kiwicha.Norm": written_out}
