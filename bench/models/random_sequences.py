"""Seeded random ONNX graphs on tokens: attention with masks and biases, norms, transposes and recurrences."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from .builder import Net
from .modern import mean, written_norm

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
_FRAMES = 24
_FLOAT = onnx.TensorProto.FLOAT


def recurrent_weights(net: Net, kind: str, inputs: int, size: int, directions: int = 1) -> list[np.ndarray]:
    """W, R and B of a recurrent node whose state neither dies nor grows."""
    rows = GATES[kind] * size
    matrices = [
        net.weights(directions, rows, each, terms=terms * each) for each, terms in ((inputs, 2), (size, 6))
    ]
    return [*matrices, net.rng.normal(0, 0.2, (directions, 2 * rows))]


class _Tokens:
    """A graph whose latest tensor `x` is (1, `count`, `width`)."""

    def __init__(self, seed: int) -> None:
        self.rng, self.frames = np.random.default_rng(seed), dict[str, np.ndarray]()
        self.net, self._padding = Net(seed, opset=self.pick(14, 17, 20, 23)), dict[int, str]()
        self.count, self.width = self.pick(1, 2, 3, 5, 8, 13, 16, 21, 33), self.pick(2, 3, 8, 12, 16, 20, 32)
        self.results = list[str]()
        self.x = self.pick(_features, _features, _signal, _image)(self, self.net)

    def pick(self, *choices: Any) -> Any:
        return choices[self.rng.integers(len(choices))]

    def input(self, values: np.ndarray) -> str:
        name = f"x{len(self.frames)}"
        self.frames[name] = values.astype(np.float32) if values.dtype.kind == "f" else values
        return self.net.input([1, *values.shape[1:]], name, self.frames[name].dtype)

    def normal(self, *shape: int) -> str:
        return self.input(self.rng.normal(size=(_FRAMES, *shape)))

    def dense(self, x: str, inputs: int, outputs: int) -> str:
        product = self.net.MatMul(x, self.net.weights(inputs, outputs, terms=2 * inputs))
        return self.net.Add(product, self.net.bias(outputs))

    def present(self) -> str:
        """(1, `count`), and true for a token that is no padding."""
        if self.count not in self._padding:
            mask = np.arange(self.count) < self.rng.integers(1, self.count + 1, (_FRAMES, 1))
            net, kind = self.net, self.pick(bool, np.float32, np.int64)
            name = self.input(mask.astype(kind))
            tests = lambda: net.Not(net.Equal(name, kind(0))), lambda: net.Greater(name, kind(0))
            self._padding[self.count] = name if kind is bool else self.pick(*tests)()
        return self._padding[self.count]


def _features(t: _Tokens, net: Net) -> str:
    inputs = t.pick(1, 4, 7, t.width)
    x = t.normal(t.count, inputs)
    return x if inputs == t.width else t.dense(x, inputs, t.width)


def _signal(t: _Tokens, net: Net) -> str:
    return net.Transpose(net.conv(t.normal(3, t.count), t.width, 3, 3, pads=[1, 1]), perm=[0, 2, 1])


def _image(t: _Tokens, net: Net) -> str:
    rows, columns = t.pick(2, 3, 4), t.pick(2, 3, 5)
    x, t.count = (
        net.conv(t.normal(2, 2 * rows, 2 * columns), t.width, 2, 2, 2, strides=[2, 2]),
        rows * columns,
    )
    return net.Transpose(net.Reshape(x, [1, t.width, -1]), perm=[0, 2, 1])


def _masked(t: _Tokens, net: Net, scores: str, heads: int, queries: int) -> str:
    """With any of a bias for each pair, a causal mask and a padding mask."""
    fill, shape = t.pick(-np.inf, -1e9, -1e4, float(np.finfo("f4").min)), (heads, queries, t.count)
    if t.rng.random() < 0.4:
        biases = [
            lambda: t.rng.normal(size=shape),
            lambda: t.normal(*shape),
            lambda: net.conv(t.normal(2, *shape[1:]), heads, 2, 1, 1),
        ]
        scores = net.Add(scores, t.pick(*biases)())
    if t.rng.random() < 0.3:
        future = np.triu(np.ones(shape[1:], bool), 1)
        added = t.rng.random() < 0.5
        scores = net.Add(scores, np.where(future, fill, 0)) if added else net.Where(future, fill, scores)
    if t.rng.random() < 0.5:
        present = net.Unsqueeze(t.present(), [1, 2])
        masks = [
            lambda: net.Where(present, scores, fill),
            lambda: net.Where(net.Not(present), fill, scores),
            lambda: net.Add(scores, net.Where(present, 0.0, fill)),
            lambda: net.Add(scores, net.Mul(net.Sub(1.0, net.Cast(present, to=_FLOAT)), -1e4)),
        ]
        scores = t.pick(*masks)()
    return scores


def _written_attention(
    t: _Tokens, net: Net, projected: list[str], heads: int, size: int, queries: int
) -> str:
    q, k, v = (net.Reshape(each, [1, -1, heads, size]) for each in projected)
    if einsum := t.rng.random() < 0.25:
        scores = net.Einsum(q, k, equation="bihd,bjhd->bhij")
    else:
        scores = net.MatMul(net.Transpose(q, perm=[0, 2, 1, 3]), net.Transpose(k, perm=[0, 2, 3, 1]))
    shares = net.Softmax(_masked(t, net, net.Div(scores, size**0.5), heads, queries), axis=-1)
    if t.rng.random() < 0.2:
        shares = net.Where(net.IsNaN(shares), 0.0, shares)
    if einsum:
        y = net.Einsum(shares, v, equation="bhij,bjhd->bihd")
    else:
        y = net.Transpose(net.MatMul(shares, net.Transpose(v, perm=[0, 2, 1, 3])), perm=[0, 2, 1, 3])
    return net.Reshape(y, [1, queries, -1])


def _attention(t: _Tokens, net: Net) -> None:
    heads, size, queries = t.pick(1, 2, 3, 4), t.pick(2, 4, 5, 8, 16), t.pick(t.count, t.count, t.count, 1, 4)
    asking = t.x if queries == t.count else t.normal(queries, t.width)
    own_operator = net.opset >= 23 and t.rng.random() < 0.7
    shared = t.pick(heads, 1) if own_operator else heads
    if queries == t.count and shared == heads and t.rng.random() < 0.5:
        packed = t.dense(t.x, t.width, 3 * heads * size)
        projected = net.Split(packed, [heads * size] * 3, axis=2, outputs=3)
    else:
        parts = (asking, heads), (t.x, shared), (t.x, shared)
        projected = [t.dense(x, t.width, many * size) for x, many in parts]
    if own_operator:
        mask = [net.Unsqueeze(t.present(), [1, 2])] if t.rng.random() < 0.5 else []
        y = net.Attention(*projected, *mask, q_num_heads=heads, kv_num_heads=shared, is_causal=t.pick(0, 1))
    else:
        y = _written_attention(t, net, projected, heads, size, queries)
    t.x, t.count = net.Add(asking, t.dense(y, heads * size, t.width)), queries


def _norm(t: _Tokens, net: Net) -> None:
    # A norm of a few values is all but a step function.
    if t.width < 8:
        return _widen(t, net)
    gain, x = 1 + net.bias(t.width), t.x
    norms: list[Callable[[], str]] = [
        lambda: (
            net.LayerNormalization(x, gain, net.bias(t.width))
            if net.opset >= 17
            else written_norm(net, x, [-1])
        ),
        lambda: net.Mul(net.Div(x, net.Sqrt(net.Add(mean(net, net.Pow(x, 2.0), [-1]), 1e-6))), gain),
        *[lambda: net.RMSNormalization(x, gain)] * (net.opset >= 23),
    ]
    t.x = t.pick(*norms)()


def _widen(t: _Tokens, net: Net) -> None:
    width = t.pick(8, 10, 24)
    t.x, t.width = getattr(net, t.pick("Relu", "Tanh", "Elu"))(t.dense(t.x, t.width, width)), width


def _mix_tokens(t: _Tokens, net: Net) -> None:
    count = t.pick(t.count, 4, 17)
    mixed = net.Transpose(t.dense(net.Transpose(t.x, perm=[0, 2, 1]), t.count, count), perm=[0, 2, 1])
    t.x, t.count = net.Add(t.x, mixed) if count == t.count else mixed, count


def _recurrence(t: _Tokens, net: Net) -> None:
    kind, size = t.pick("LSTM", "LSTM", "GRU", "GRU", "RNN"), t.pick(1, 2, 5, 8, 16, 19, 40, t.width)
    direction, batch_first = t.pick("forward", "forward", "reverse", "bidirectional"), t.rng.random() < 0.25
    directions, states = 1 + (direction == "bidirectional"), 1 + (kind == "LSTM")
    attributes = {"hidden_size": size, "direction": direction, "layout": int(batch_first)}
    if kind == "GRU":
        attributes["linear_before_reset"] = t.pick(0, 1)
    if kind == "RNN":
        attributes["activations"] = [t.pick("Tanh", "Relu")] * directions

    def turned(x: str) -> str:
        return x if batch_first else net.Transpose(x, perm=[1, 0, 2])

    starts = [
        lambda: "",
        lambda: turned(net.Identity(t.rng.normal(0, 0.5, (1, directions, size)))),
        lambda: turned(t.normal(directions, size)),
        lambda: turned(net.Tanh(t.dense(t.normal(directions, 3), 3, size))),
    ]
    start = t.pick(starts[0], *starts)
    weights = recurrent_weights(net, kind, t.width, size, directions)
    y, *last = getattr(net, kind)(
        turned(t.x), *weights, "", *(start() for _ in range(states)), outputs=1 + states, **attributes
    )
    t.results += map(turned, last) if t.rng.random() < 0.3 else ()
    y = net.Reshape(y if batch_first else net.Transpose(y, perm=[2, 0, 1, 3]), [1, t.count, -1])
    t.x, t.width = net.Add(t.x, y) if directions * size == t.width else y, directions * size


def _masked_mean(t: _Tokens, net: Net) -> str:
    weights = net.Cast(net.Unsqueeze(t.present(), [2]), to=_FLOAT)
    sums, counts = (net.ReduceSum(each, [1], keepdims=0) for each in (net.Mul(t.x, weights), weights))
    return net.Div(sums, t.pick(counts, net.Max(counts, 1.0)))


def _attention_pool(t: _Tokens, net: Net) -> str:
    shares = net.Softmax(t.dense(t.x, t.width, 1), axis=1)
    return net.ReduceSum(net.Mul(t.x, shares), [1], keepdims=0)


_ENDS: list[Callable[[_Tokens, Net], str]] = [
    lambda t, net: t.x,
    lambda t, net: t.dense(net.Gather(t.x, t.pick(0, -1), axis=1), t.width, 5),
    lambda t, net: t.dense(t.pick(_masked_mean, _masked_mean, _attention_pool)(t, net), t.width, 5),
    lambda t, net: net.conv(net.Transpose(t.x, perm=[0, 2, 1]), 4, t.width, 3, pads=[1, 1]),
]


def random_sequence_graph(seed: int) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """A model of up to four blocks, all of which the core should run, and frames for each of its inputs."""
    t = _Tokens(seed)
    for _ in range(t.pick(1, 2, 3, 4)):
        t.pick(*[_attention] * 3, *[_recurrence] * 2, _norm, _widen, _mix_tokens)(t, t.net)
    return t.net.model(t.pick(*_ENDS)(t, t.net), *t.results), t.frames
