"""What a network computes, with no core and no file format in mind.

Tensors have names, and the shapes that they have for one frame. A constant broadcasts as in numpy.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar, dataclass_transform

import numpy as np

from .arithmetic import Array, Step, apply_steps, step
from .node import Node

Shape = tuple[int, ...]
_Class = TypeVar("_Class", bound=type)


@dataclass_transform(frozen_default=True, eq_default=False, kw_only_default=True)
def operation(kind: _Class) -> _Class:
    """Makes a subclass of `Op` a frozen record, which equals only itself."""
    return dataclass(frozen=True, eq=False, kw_only=True)(kind)


def places(shape: Shape) -> Array:
    """Each value's place in a flattened tensor."""
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


@operation
class Op:
    inputs: tuple[str, ...]
    output: str
    nodes: tuple[Node, ...]
    """The model's own nodes that it stands for, in order."""

    @property
    def outputs(self) -> tuple[str, ...]:
        return (self.output,)

    @property
    def name(self) -> str:
        return self.nodes[-1].name

    def __str__(self) -> str:
        return str(self.nodes[-1])


@operation
class Foreign(Op):
    """A node that has no form here, so that only the host can run it."""

    reason: str

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(filter(None, self.nodes[-1].outputs))


# Sums of products.


@dataclass(frozen=True)
class Window:
    """Along one axis, tap `k` of output `j` reads the input at `(j * stride + k * dilation - before) / up`.

    It reads padding where that is outside, or no whole number. `up` above 1 makes a transposed convolution.
    """

    count: int
    taps: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    up: int = 1

    @property
    def reads(self) -> Array:
        """Before the division by `up`, as (output, tap)."""
        return (
            np.add.outer(np.arange(self.count) * self.stride, np.arange(self.taps) * self.dilation)
            - self.before
        )

    def pads(self, size: int) -> bool:
        return self.up > 1 or self.before > 0 or self.reads.max() >= size


@operation
class Conv(Op):
    """On (batch, channel, *space), padded with zeros."""

    weights: Array
    """(output, input of its group, *taps)."""
    bias: Array
    groups: int
    windows: tuple[Window, ...]


@operation
class Dense(Op):
    """`weights @ x + bias` for each vector `x` along `axis`. The results lie along `output_axis`."""

    weights: Array
    """(output, input)."""
    bias: Array
    axis: int = -1
    output_axis: int = -1
    """Like `axis`, -1 or -2."""


@operation
class MatMul(Op):
    """The product of two tensors, as numpy's `matmul`."""


@dataclass(frozen=True)
class Cell:
    """One direction of a recurrence. The arrays have a first axis for the gates.

    Those of an LSTM are input, output, forget and candidate. Those of a GRU are update, reset and candidate.
    """

    weights: Array
    """(gate, output, input)."""
    bias: Array
    state_weights: Array
    state_bias: Array
    activations: tuple[str, ...]
    """ONNX's names. For the gates, the candidate and an LSTM's memory; an RNN has only one."""
    backwards: bool


@operation
class Recurrence(Op):
    """An "LSTM", "GRU" or "RNN" on (step, batch, channel). States are (direction, batch, channel)."""

    kind: str
    cells: tuple[Cell, ...]
    initial: tuple[str, ...]
    """The state, and an LSTM's memory, before the first step. "" stands for zeros."""
    results: tuple[str, ...]
    """The states of all steps, the last state, and an LSTM's last memory. "" for one that is not used."""
    resets_product: bool = False
    """A GRU's reset gate multiplies the state's product with its weights, and not the state."""

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(filter(None, self.results))


# Each value by itself.


@operation
class Pointwise(Op):
    """Calling it on an array gives the model's own results, bit for bit."""

    @property
    def steps(self) -> tuple[Step, ...] | None:
        """The same, in a form that a program can store, if there is one."""
        return None

    def __call__(self, values: Array) -> Array:
        assert self.steps is not None
        return apply_steps(self.steps, values)


@operation
class Steps(Op):
    """The host quantises: it takes values from the places `index`, and its `steps` make them whole."""

    index: Array
    steps: tuple[Step, ...]


@operation
class Affine(Pointwise):
    """`gain * x + shift`. The constants may broadcast `x` to a larger shape."""

    gain: Array
    shift: Array
    spelled: tuple[Step, ...] = ()
    """How the model works it out, if not as a product and then a sum."""

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.spelled or (step("mul", self.gain), step("add", self.shift))


@operation
class Dequantize(Affine):
    """From a tensor of an integer type to `(x - zero) * scale`. A Cast has a scale of 1."""

    scale: Array
    zero: Array


@operation
class Levels(Affine):
    """To a tensor of an integer type, whose levels are `scale` apart. The gain is 1."""

    scale: Array


@operation
class Clip(Pointwise):
    low: Array
    high: Array

    @property
    def steps(self) -> tuple[Step, ...]:
        return step("max", self.low), step("min", self.high)


@operation
class Relu(Pointwise):
    """`x` above zero, and `slope * x` below."""

    slope: Array

    @property
    def steps(self) -> tuple[Step, ...] | None:
        return None if self.slope.any() else (step("max", 0),)

    def __call__(self, values: Array) -> Array:
        return np.where(values < 0, values * self.slope.astype(values.dtype), values)


@operation
class Function(Pointwise):
    """Any one function for all values, such as a tanh or `x * sigmoid(x)`."""

    evaluate: Callable[[Array], Array]
    continuous: bool
    """False if it may jump, as a floor does."""

    def __call__(self, values: Array) -> Array:
        return self.evaluate(values)


@operation
class Quantize(Pointwise):
    """To the levels of a grid: `clip(rounding(x / scale + zero) + lift, low, high)`.

    `rounding` is one of `arithmetic.ROUNDINGS`, or "sign" for -1 below zero and 1 from there on.
    """

    scale: Array
    zero: Array
    lift: Array
    low: float
    high: float
    rounding: str = "round"

    @property
    def steps(self) -> tuple[Step, ...]:
        whole = [step("not_negative"), step("mul", 2), step("add", -1)] if self.rounding == "sign" else []
        return (
            step("div", self.scale),
            *([step("add", self.zero)] if self.zero.any() else []),
            *(whole or [step(self.rounding)]),
            *([step("add", self.lift)] if self.lift.any() else []),
            *([step("max", self.low), step("min", self.high)] if math.isfinite(self.low) else []),
        )


@operation
class Thresholds(Pointwise):
    """`low`, and one more for each of the value's `edges` that is no greater than it."""

    edges: Array
    """They rise along the last axis. The axes before it broadcast over the values."""
    low: int = 0

    def __call__(self, values: Array) -> Array:
        passed = sum((values >= edge for edge in np.moveaxis(self.edges, -1, 0)), np.zeros((), np.int64))
        return (self.low + passed).astype(values.dtype)


@operation
class Compare(Pointwise):
    """1 where `x` stands in a relation to a constant, and otherwise 0."""

    spelled: tuple[Step, ...]

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.spelled


@operation
class Mask(Op):
    """The first input, but `fill` where the truth of the second is `where`.

    They broadcast, and either may be a constant. `fill` may be infinite.
    """

    fill: float
    where: bool


@operation
class Elementwise(Op):
    """The sum of its inputs, each times its gain, or their product. They broadcast, and may be constants."""

    kind: str
    """Either "add" or "multiply"."""
    gains: tuple[Array, ...]


# Over several values.


@operation
class Pool(Op):
    """The "max" of each window of (batch, channel, *space), or its "sum" over the product of `divisors`."""

    kind: str
    windows: tuple[Window, ...]
    divisors: tuple[Array, ...]
    """For each axis of space, one for each output."""


@operation
class Reduce(Op):
    """The "max", "sum" or "mean" over `axes`, none of which has a size of 1. The output may lack them."""

    kind: str
    axes: tuple[int, ...]


@operation
class Norm(Op):
    """`gain * (x - mean) / sqrt(variance + epsilon) + shift`, with a frame's own statistics over `axes`."""

    axes: tuple[int, ...]
    gain: Array
    shift: Array
    epsilon: float
    groups: int = 0
    """If not 0, axis 1 is among the `axes`, and is cut into this many parts with statistics of their own."""
    centred: bool = True
    """False for an RMS norm, which takes the mean to be zero."""


@operation
class Lrn(Op):
    """`x / (bias + alpha * mean(x**2)) ** beta`, where the mean is over `size` neighbouring channels."""

    size: int
    alpha: float
    beta: float
    bias: float


@operation
class Softmax(Op):
    axes: tuple[int, ...]
    empty_is_zero: bool = False
    """A row of nothing but minus infinity gives zeros, and not NaN."""


@operation
class Resample(Op):
    """Interpolation: for some axes, the weights as (output, input)."""

    matrices: dict[int, Array]


# Values that only move.


@operation
class Concat(Op):
    axis: int


@operation
class View(Op):
    """The same values in the same order, with the output's shape. Subclasses move them."""

    def moved(self, values: Array) -> Array:
        """An array of the input's shape, in the output's order. Reshape it to the output's shape."""
        return values


@operation
class Transpose(View):
    order: tuple[int, ...]

    def moved(self, values: Array) -> Array:
        return values.transpose(self.order)


@operation
class Rearrange(View):
    index: Array
    """For each output, its place in the flattened input."""

    def moved(self, values: Array) -> Array:
        return values.ravel()[self.index]


@operation
class Take(View):
    """A slice, a padding or a repetition: each axis takes some of the input's entries."""

    entries: dict[int, Array]
    """For some axes, the entry that each output takes, or -1 for `fill`."""
    fill: float = 0.0

    @property
    def fills(self) -> bool:
        return any(entries.min() < 0 for entries in self.entries.values())

    def moved(self, values: Array) -> Array:
        """Where the output is `fill`, this repeats the last entry."""
        for axis, entries in self.entries.items():
            values = values.take(entries, axis)
        return values
