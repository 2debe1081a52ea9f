"""Seeded random ONNX graphs over the operators and attributes that the accelerator takes."""

import copy
import math
from collections.abc import Callable

import numpy as np
import onnx

from kiwicha.hw.config import InputError
from kiwicha.sw.net.onnx import FloatModel

from .builder import Net
from .modern import group_norm, mean, written_norm

Shape = tuple[int, ...]


class _Growth:
    """A graph that grows by one random operator at a time. onnxruntime says what is valid."""

    def __init__(self, seed: int, unlike: bool, ragged: bool) -> None:
        self.rng, self.unlike = np.random.default_rng(seed), unlike
        self.operators = [*_OPERATORS, *_UNLIKE * unlike, *_RAGGED * ragged]
        self.most_values = 20_000 if ragged else 6000
        self.net = Net(seed, opset=self.pick(13, 17, 19, 21))
        self.rank = self.pick(1, 2, 2, 2, 3)
        sizes = self.rng.integers(2, (40, 14, 7)[self.rank - 1], self.rank).tolist()
        channels, last = self.pick(1, 2, 3, 4, 6, 8, 12, 17), self.rng.random() < 0.3
        if ragged:
            # Only on an image of some size does an instruction take several groups of channels.
            channels, sizes = _any_channels(self), [size + (60, 5, 1)[self.rank - 1] for size in sizes]
        shape = (1, *sizes, channels) if last else (1, channels, *sizes)
        self.frames = self.rng.normal(0, 1, (4, *shape[1:])).astype(np.float32)
        if unlike:
            self.frames = self._unlike_frames(shape, -1 if last else 1)
        x = self.net.input([self.pick(1, "batch"), *shape[1:]])
        x = self.net.Transpose(x, perm=[0, self.rank + 1, *range(1, self.rank + 1)]) if last else x
        self.shapes: dict[str, Shape] = {x: (1, channels, *sizes)}

    def _unlike_frames(self, shape: Shape, channel_axis: int) -> np.ndarray:
        frames = self.rng.normal(0, 1, (8, *shape[1:]))
        channels = np.moveaxis(frames, channel_axis, -1)
        if self.rng.random() < 0.4:
            frames *= self.sizes(3, 8, *[1] * (len(shape) - 1))
        if self.rng.random() < 0.5:
            channels *= self.sizes(5, channels.shape[-1])
        if self.rng.random() < 0.3:
            channels += channels.std() * self.sizes(4, channels.shape[-1]) * 100
        return frames.astype(np.float32)

    def sizes(self, decades: float, *shape: int) -> np.ndarray:
        return 10 ** self.rng.uniform(-decades / 2, decades / 2, shape)

    def pick(self, *choices: object) -> object:
        return choices[self.rng.integers(len(choices))]

    def some(self, count: int, *choices: int) -> list[int]:
        return [self.pick(*choices) for _ in range(count)]

    def grow(self) -> None:
        x = self.pick(*[list(self.shapes)[-1]] * 6, *self.shapes)
        before = copy.copy(self.net.nodes)
        try:
            y = self.pick(*self.operators)(self, self.net, x, self.shapes[x])
            (result,) = FloatModel(self.net.model(y))({"x": self.frames[:1]}).values()
            least, most = (1e-6, 1e9) if self.unlike else (1e-2, 1e3)
            if 0 < result.size < self.most_values and result.ndim > 1 and least < result.std() < most:
                self.shapes[y] = result.shape
                return
        except (InputError, ValueError, IndexError):
            pass
        self.net.nodes[:] = before


def _window(g: _Growth, rank: int) -> dict:
    window = {
        "strides": g.some(rank, 1, 1, 2, 3),
        "auto_pad": g.pick("NOTSET", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"),
    }
    if window["auto_pad"] == "NOTSET":
        window["pads"] = g.some(2 * rank, 0, 0, 1, 1, 2)
    return window | (
        {"dilations": g.some(rank, 1, 1, 2)} if g.rng.random() < 0.4 and "pads" in window else {}
    )


def _groups(g: _Growth, channels: int) -> int:
    return g.pick(1, 1, 1, *(n for n in (2, 3, channels) if channels % n == 0))


def _conv(g: _Growth, net: Net, x: str, shape: Shape) -> str:
    groups, rank = _groups(g, shape[1]), len(shape) - 2
    outputs = groups * (g.pick(1, 2) if groups > 3 else g.pick(1, 2, 3, 5, 8, 16))
    return net.conv(
        x, outputs, shape[1] // groups, *g.some(rank, 1, 2, 3, 3, 5), group=groups, **_window(g, rank)
    )


def _conv_transpose(g: _Growth, net: Net, x: str, shape: Shape) -> str:
    groups, rank, outputs = _groups(g, shape[1]), len(shape) - 2, g.pick(1, 2, 3, 8)
    window = _window(g, rank) | {"output_padding": g.some(rank, 0, 0, 1)}
    if g.rng.random() < 0.2:
        window["output_shape"] = [
            size * stride + g.pick(-1, 0, 1)
            for size, stride in zip(shape[2:], window["strides"], strict=True)
        ]
    weights = net.weights(shape[1], outputs, *g.some(rank, 1, 2, 3, 4), terms=shape[1])
    return net.ConvTranspose(x, weights, net.bias(outputs * groups), group=groups, **window)


def _pool(g: _Growth, net: Net, x: str, shape: Shape) -> str:
    rank = len(shape) - 2
    kernel = g.some(rank, 1, 2, 2, 3)
    window = {"strides": kernel} if g.rng.random() < 0.4 else _window(g, rank) | {"ceil_mode": g.pick(0, 1)}
    if g.rng.random() < 0.5:
        return net.MaxPool(x, kernel_shape=kernel, **window)
    return net.AveragePool(x, kernel_shape=kernel, count_include_pad=g.pick(0, 1), **window)


def _reduce(g: _Growth, net: Net, x: str, shape: Shape) -> str:
    op = g.pick("GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax", "ReduceSum")
    axes, keep = [axis for axis in range(2, len(shape)) if g.rng.random() < 0.7] or [-1], g.pick(0, 1)
    if op.startswith("Global"):
        return getattr(net, op)(x)
    as_input = net.opset >= 18 or op == "ReduceSum"
    return (
        getattr(net, op)(x, axes, keepdims=keep)
        if as_input
        else getattr(net, op)(x, axes=axes, keepdims=keep)
    )


def _activation(g: _Growth, net: Net, x: str, shape: Shape) -> str:
    choices: list[Callable[[], str]] = [
        lambda: net.Relu(x),
        lambda: net.LeakyRelu(x, alpha=g.pick(0.01, 0.3, -0.5, 2.0)),
        lambda: net.PRelu(x, g.rng.normal(0, 0.5, (shape[1], *[1] * (len(shape) - 2)))),
        lambda: net.Clip(x, g.pick(-1.0, 0.0, 0.5), g.pick(1.0, 6.0)),
        lambda: net.Max(x, 0.25),
        lambda: net.norm(x, shape[1]),
        lambda: getattr(
            net, g.pick("Tanh", "Sigmoid", "Elu", "Softplus", "Abs", "Neg", "HardSigmoid", "Erf")
        )(x),
        lambda: net.Mul(x, net.Sigmoid(x)),
    ]
    return g.pick(*choices)()


def _arithmetic(g: _Growth, net: Net, x: str, shape: Shape) -> str:
    op = g.pick("Add", "Sub", "Mul", "Div")
    size = g.pick((), (shape[1], *[1] * (len(shape) - 2)), shape[-1:], shape[1:])
    constant = g.rng.uniform(0.5, 2, size) * g.rng.choice([-1, 1], size)
    return getattr(net, op)(*((x, constant) if op == "Div" or g.rng.random() < 0.7 else (constant, x)))


def _join(g: _Growth, net: Net, x: str, shape: Shape) -> str:
    rank = len(shape) - 2
    other = g.pick(*g.shapes)
    if other == x or g.rng.random() < 0.5:
        other = net.conv(x, shape[1], shape[1], *[3] * rank, pads=[1] * 2 * rank)
        other = net.Sigmoid(net.GlobalAveragePool(other)) if g.rng.random() < 0.2 else other
    pair = g.pick((x, other), (other, x))
    op = g.pick("Add", "Add", "Sub", "Mul", "Concat", "Concat")
    return net.Concat(*pair, axis=g.pick(1, 1, 1, -1, 2)) if op == "Concat" else getattr(net, op)(*pair)


def _move(g: _Growth, net: Net, x: str, shape: Shape) -> str:
    rank, axis = len(shape) - 2, g.pick(1, 1, len(shape) - 1)
    pads = [0, g.pick(0, 0, 1), *g.some(rank, 0, 1, 2), 0, g.pick(0, 0, 2), *g.some(rank, 0, 1, -1)]
    scales = [1.0, 1.0, *(g.pick(1.0, 2.0, 2.0, 3.0, 0.5, 1.5) for _ in range(rank))]
    mapping = {"coordinate_transformation_mode": g.pick("asymmetric", "half_pixel", "align_corners")}
    choices: list[Callable[[], str]] = [
        lambda: net.Slice(x, [g.pick(0, 1, 2)], [g.pick(-1, 5, 99)], [axis], [g.pick(1, 1, 2)]),
        lambda: g.pick(*net.Split(x, [1, shape[axis] - 1], axis=axis, outputs=2)),
        lambda: net.Pad(
            x, pads, g.pick(0.0, 0.0, 1.5), mode=g.pick("constant", "constant", "edge", "reflect")
        ),
        lambda: net.Resize(x, "", scales, nearest_mode=g.pick("floor", "round_prefer_floor"), **mapping),
        lambda: net.Resize(x, "", scales, mode="linear", **mapping),
        lambda: net.DepthToSpace(x, blocksize=2, mode=g.pick("DCR", "CRD")),
        lambda: net.SpaceToDepth(x, blocksize=2),
        lambda: net.Transpose(x, perm=[0, *(g.rng.permutation(rank + 1) + 1).tolist()]),
        lambda: net.Reshape(
            net.Transpose(net.Reshape(x, [1, 2, -1, *shape[2:]]), perm=[0, 2, 1, *range(3, rank + 3)]), shape
        ),
        lambda: net.Reshape(x, [1, shape[1], -1]),
        lambda: net.Unsqueeze(x, [g.pick(2, -1)]),
    ]
    return g.pick(*choices)()


def _dense(g: _Growth, net: Net, x: str, shape: Shape) -> str:
    outputs, inputs = g.pick(3, 10, 24, 48), math.prod(shape)
    if g.rng.random() < 0.3:
        return net.MatMul(x, net.weights(outputs, shape[-1]).T)
    weights, turned = net.weights(outputs, inputs), g.pick(0, 1)
    y = net.Gemm(
        net.Flatten(x),
        weights if turned else weights.T,
        net.bias(outputs),
        transB=turned,
        alpha=0.5,
        beta=2.0,
    )
    return net.Reshape(y, [1, -1, 2, 3]) if outputs % 6 == 0 else y


def _other(g: _Growth, net: Net, x: str, shape: Shape) -> str:
    if len(shape) == 4 and g.rng.random() < 0.6:
        return net.LRN(x, size=g.pick(3, 5), alpha=g.pick(1e-4, 0.1), bias=g.pick(1.0, 2.0))
    return net.Softmax(x, axis=1)


def _norm(g: _Growth, net: Net, x: str, shape: Shape) -> str:
    channels, rank = shape[1], len(shape) - 2
    # A norm of a few values is all but a step function.
    if g.rng.random() < 0.6 and math.prod(shape[2:]) >= 8:
        if g.rng.random() < 0.5:
            return group_norm(net, x, channels, _groups(g, channels), rank)
        return net.InstanceNormalization(x, 1 + net.bias(channels), net.bias(channels))
    axis = g.pick(1, -1)
    if shape[axis] < 8:
        raise ValueError
    if axis == -1 and net.opset >= 17:
        return net.LayerNormalization(x, 1 + net.bias(shape[-1]), net.bias(shape[-1]))
    return written_norm(net, x, [axis])


def _rescale(g: _Growth, net: Net, x: str, shape: Shape) -> str:
    each = (shape[1], *[1] * (len(shape) - 2))
    if g.rng.random() < 0.6:
        return net.Mul(x, g.sizes(5, *each))
    return net.Add(x, 100 * g.sizes(5, *g.pick(each, ())))


def _steep(g: _Growth, net: Net, x: str, shape: Shape) -> str:
    power = mean(net, net.Mul(x, x), [g.pick(1, -1)])
    choices: list[Callable[[], str]] = [
        lambda: net.Log(net.Add(power, 1e-8)),
        lambda: net.Div(x, net.Sqrt(net.Add(power, 1e-6))),
        lambda: net.Exp(net.Neg(net.Abs(x))),
    ]
    return g.pick(*choices)()


def _any_channels(g: _Growth) -> int:
    return int(g.rng.integers(1, 50))


def _shifted_channels(g: _Growth, net: Net, x: str, shape: Shape) -> tuple[str, int]:
    """A tensor whose channels have a gap in memory, or begin inside a word, and how many it has."""
    counts = _any_channels(g), _any_channels(g)
    parts = [net.conv(x, count, shape[1], *[1] * (len(shape) - 2)) for count in counts]
    if g.rng.random() < 0.5:
        return net.Concat(*parts, axis=1), sum(counts)
    first = int(g.rng.integers(min(counts[0], 6)))
    return net.Slice(parts[0], [first], [counts[0]], [1]), counts[0] - first


def _each_channel(g: _Growth, net: Net, x: str, shape: Shape) -> str:
    """A window over each channel alone, so that each group of PEs reads other channels."""
    x, channels = _shifted_channels(g, net, x, shape) if g.rng.random() < 0.6 else (x, shape[1])
    rank = len(shape) - 2
    window = {"pads": g.some(2 * rank, 0, 1, 1, 1), "strides": g.some(rank, 1, 1, 1, 2)}
    kernel, op = g.some(rank, 2, 3, 3), g.pick("MaxPool", "MaxPool", "AveragePool", "Conv")
    if op == "Conv":
        return net.conv(x, channels * g.pick(1, 1, 2), 1, *kernel, group=channels, **window)
    return getattr(net, op)(x, kernel_shape=kernel, **window)


_RAGGED = [_each_channel, _each_channel, lambda *operands: _shifted_channels(*operands)[0]] * 6
_UNLIKE = [_rescale] * 6 + [_steep]
_OPERATORS = [
    _norm,
    *[_conv, _activation, _join, _move] * 3,
    *[_pool] * 2,
    _conv_transpose,
    _reduce,
    _arithmetic,
    _dense,
    _other,
]


def random_graph(
    seed: int, *, unlike: bool = False, ragged: bool = False
) -> tuple[onnx.ModelProto, np.ndarray]:
    """A model of up to about ten operators with one or two outputs, and frames for it.

    With `unlike`, its channels, offsets and frames differ in size by up to five decades. With `ragged`, it
    has any number of channels, which it often joins and cuts, so that they fill no vector or word.
    """
    growth = _Growth(seed, unlike, ragged)
    wanted = 1 + growth.rng.integers(1, 8)
    while len(growth.shapes) < wanted:
        growth.grow()
    *others, last = list(growth.shapes)[1:]
    return growth.net.model(
        last, *([growth.pick(*others)] if others and growth.rng.random() < 0.3 else [])
    ), growth.frames
