"""Seeded random QONNX graphs of 1 to 8 bits, and what the `qonnx` package makes of a model."""

import math
from collections.abc import Callable

import numpy as np
import onnx
from qonnx.custom_op.registry import getCustomOp

from kiwicha.sw.net.onnx import FloatModel
from kiwicha.sw.net.onnx.runtime import submodel

from .builder import Net

GENERAL = "qonnx.custom_op.general"
_MODES = ("ROUND",) * 8 + ("FLOOR", "FLOOR", "CEIL", "UP", "DOWN", "HALF_UP", "HALF_DOWN")


def run_node(model: onnx.ModelProto, node: onnx.NodeProto, values: dict[str, np.ndarray]) -> None:
    """As the `qonnx` package does: its own operators in numpy, and each other one alone in onnxruntime."""
    if node.domain:
        # The operators with the channels last have the versions of ONNX's own.
        version = (
            13 if node.domain != GENERAL else 2 if (node.op_type, len(node.input)) == ("Trunc", 6) else 1
        )
        getCustomOp(node, onnx_opset_version=version).execute_node(values, model.graph)
        values[node.output[0]] = np.asarray(values[node.output[0]], np.float32)
    else:
        feeds = {name: values[name] for name in node.input if name}
        kinds = {name: array.dtype for name, array in feeds.items()}
        values |= FloatModel(submodel(model, [node], kinds, node.output, {}))(feeds)


def constants_of(model: onnx.ModelProto) -> dict[str, np.ndarray]:
    return {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}


class _Growth:
    """A graph that grows by one block at a time. Each scale is fitted to the values that it meets."""

    def __init__(self, seed: int, powers_of_two: bool) -> None:
        self.rng, self.net, self.powers_of_two = (
            np.random.default_rng(seed),
            Net(seed, opset=13),
            powers_of_two,
        )
        shape = self.pick(
            (self.pick(5, 16, 70),), (self.pick(1, 3, 6), 14), *[(self.pick(1, 3, 8), 8, 6)] * 3
        )
        # Multiples of a power of two, so that ties are common.
        self.frames = (np.rint(self.rng.normal(0, 40, (6, *shape))) / 32).astype(np.float32)
        self.values, self._done = {self.net.input(["frames", *shape]): self.frames}, 0

    def pick(self, *choices: object) -> object:
        return choices[self.rng.integers(len(choices))]

    def value(self, name: str) -> np.ndarray:
        model = self.net.model(name)
        self.values |= constants_of(model)
        for node in self.net.nodes[self._done :]:
            run_node(model, node, self.values)
        self._done = len(self.net.nodes)
        return self.values[name]

    def scale(self, peak: np.ndarray, bits: int) -> np.ndarray:
        exponent = np.log2(np.where(peak > 0, peak, 1) / 2 ** (bits - 1)) + self.rng.uniform(-1, 0.5)
        return 2.0 ** (np.rint(exponent) if self.powers_of_two else exponent)

    def quant(
        self, x: str | np.ndarray, scale: np.ndarray, bits: int, zero: float = 0, **attributes: object
    ) -> str:
        attributes = {"signed": 1, "narrow": 0, "rounding_mode": "ROUND", **attributes}
        return self.net.Quant(x, scale, float(zero), float(bits), domain=GENERAL, **attributes)

    def weights(self, *shape: int) -> str:
        weights, bits = self.net.weights(*shape), int(self.rng.integers(1, 9))
        axes = self.pick(None, tuple(range(1, len(shape))))
        scale = self.scale(np.abs(weights).max(axes, keepdims=axes is not None), bits)
        if bits == 1 and self.rng.random() < 0.5:
            return self.net.BipolarQuant(weights, scale, domain=GENERAL)
        return self.quant(
            weights, scale, bits, narrow=self.pick(0, 1) * (bits > 1), signed=int(self.rng.random() < 0.95)
        )

    def bias(self, count: int) -> list[str | np.ndarray]:
        bias = self.net.bias(count)
        return self.pick([], [bias], *[[self.quant(bias, self.scale(np.abs(bias).max(), 8), 8)]] * 2)

    def levels(self, x: str) -> str:
        values, bits = self.value(x), int(self.rng.integers(1, 9))
        signed = int(values.min() < 0 or self.rng.random() < 0.2)
        each_channel = self.rng.random() < 0.1
        axes = (0, *range(2, values.ndim)) if each_channel else None
        scale = self.scale(np.abs(values).max(axes, keepdims=each_channel), bits + 1 - signed)
        if bits == 1 and signed and self.rng.random() < 0.5:
            return self.net.BipolarQuant(x, scale, domain=GENERAL)
        zero = self.pick(0, 0, 0, 0, 1, 3) * (bits > 2)
        narrow = self.pick(0, 0, 1) * (bits > 1)
        return self.quant(
            x, scale, bits, zero, signed=signed, narrow=narrow, rounding_mode=self.pick(*_MODES)
        )


def _products(g: _Growth, x: str, outputs: int | None = None) -> str:
    net, (_, channels, *sizes) = g.net, g.value(x).shape
    same, outputs = outputs is not None, outputs or g.pick(2, 5, 8, 19)
    if not sizes:
        weights = g.weights(outputs, channels)
        if g.rng.random() < 0.5:
            return net.Gemm(x, weights, *g.bias(outputs), transB=1)
        y = net.MatMul(x, net.Transpose(weights))
        return next((net.Add(y, bias) for bias in g.bias(outputs)), y)
    groups, taps = channels if g.rng.random() < 0.2 else 1, g.pick(1, 3, 3)
    outputs = channels if groups > 1 else outputs
    pad = taps // 2 if same or min(sizes) < taps else g.pick(0, taps // 2)
    window = {"pads": [pad] * 2 * len(sizes), "strides": [1 if same else g.pick(1, 1, 2)] * len(sizes)}
    weights = g.weights(outputs, channels // groups, *[taps] * len(sizes))
    return net.Conv(x, weights, *g.bias(outputs), group=groups, **window)


def _norm(g: _Growth, x: str) -> str:
    values = np.moveaxis(g.value(x), 1, 0).reshape(g.value(x).shape[1], -1)
    gain = g.rng.uniform(0.3, 2, len(values)) * g.rng.choice([1, 1, 1, -1], len(values))
    return g.net.BatchNormalization(
        x, gain, g.net.bias(len(values)), values.mean(axis=1), values.var(axis=1) + 0.01
    )


def _activation(g: _Growth, x: str) -> str:
    net = g.net
    choices: list[Callable[[], str]] = [
        *[lambda: x, lambda: net.Relu(x)] * 3,
        lambda: net.LeakyRelu(x, alpha=g.pick(0.125, 0.1015625, 0.01)),
        lambda: net.Clip(x, 0.0, 6.0),
    ]
    return g.pick(*choices)()


def _pool(g: _Growth, x: str) -> str:
    net, sizes = g.net, g.value(x).shape[2:]
    if not sizes or min(sizes) < 2:
        return x
    halving = {"kernel_shape": [2] * len(sizes), "strides": [2] * len(sizes)}
    choices: list[Callable[[], str]] = [
        *[lambda: net.MaxPool(x, **halving)] * 3,
        lambda: net.MaxPool(x, kernel_shape=[3] * len(sizes), pads=[1] * 2 * len(sizes)),
        lambda: net.AveragePool(x, **halving),
        lambda: net.GlobalAveragePool(x),
    ]
    return g.pick(*choices)()


def _layer(g: _Growth, x: str) -> str:
    y = _products(g, x)
    y = _activation(g, _norm(g, y) if g.rng.random() < 0.5 else y)
    return g.levels(_pool(g, y) if g.rng.random() < 0.1 else y)


def _residual(g: _Growth, x: str) -> str:
    y = _products(g, x, g.value(x).shape[1])
    y = g.levels(y) if g.rng.random() < 0.7 else y
    return g.levels(_activation(g, g.pick(g.net.Add, g.net.Add, g.net.Sub)(x, y)))


def _join(g: _Growth, x: str) -> str:
    return g.net.Concat(x, g.levels(_products(g, x, g.pick(3, 8))), axis=1)


def _truncated(g: _Growth, x: str) -> str:
    scale = g.scale(np.abs(g.value(x)).max(), 8)
    return g.net.Trunc(
        g.quant(x, scale, 8),
        scale,
        0.0,
        8.0,
        scale * 8,
        5.0,
        rounding_mode=g.pick("FLOOR", "ROUND"),
        domain=GENERAL,
    )


_BLOCKS: list[Callable[[_Growth, str], str]] = [
    *[_layer] * 6,
    *[_residual] * 2,
    *[lambda g, x: g.levels(_pool(g, x))] * 2,
    _join,
    _truncated,
    lambda g, x: g.net.Flatten(x) if math.prod(g.value(x).shape[1:]) < 600 else x,
]


def random_qonnx(
    seed: int, *, powers_of_two: bool = True
) -> tuple[onnx.ModelProto, np.ndarray, dict[str, np.ndarray]]:
    """A model, frames for it, and every tensor as the `qonnx` package computes it."""
    g = _Growth(seed, powers_of_two)
    x = g.levels(g.pick("x", "x", g.net.Sub(g.net.Mul("x", 2.0), 0.25)))
    for _ in range(g.rng.integers(1, 5)):
        x = g.pick(*_BLOCKS)(g, x)
    if g.rng.random() < 0.5:
        x = _products(g, x)
        x = g.pick(lambda: x, lambda: x, lambda: _norm(g, x), lambda: g.net.Relu(x))()
    g.value(x)
    return g.net.model(x), g.frames, g.values
