"""Resize that interpolates. It works on one axis after another, as short depthwise convolutions."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from ...net.ops import Resample
from ..network import Array, Axis
from .arrange import image_of, take
from .builder import Builder
from .values import Image, UnsupportedError, Value

_MOST_RUNS, _LONGEST_PERIOD = 64, 16


@dataclass(frozen=True)
class _Run:
    """Outputs at even steps that apply the same taps, at even steps of the input."""

    axis: Axis
    taps: Array


def _ends(matrix: Array) -> tuple[Array, Array]:
    """The first and the last input of each output."""
    used = matrix != 0
    return used.argmax(axis=1), matrix.shape[1] - 1 - used[:, ::-1].argmax(axis=1)


def _runs(matrix: Array) -> list[_Run]:
    """The fewest runs that make all outputs."""
    firsts, lasts = (each.tolist() for each in _ends(matrix))
    taps = [row[first : last + 1] for row, first, last in zip(matrix, firsts, lasts, strict=True)]

    def follows(run: _Run, output: int) -> _Run | None:
        axis, moved = run.axis, firsts[output] - run.axis.origin
        alike = run.taps.shape == taps[output].shape and np.abs(run.taps - taps[output]).max() < 2e-4
        if not alike or moved < 0 or (axis.count > 1 and moved != axis.count * axis.stride):
            return None
        return _Run(dataclasses.replace(axis, count=axis.count + 1, stride=moved // axis.count), run.taps)

    def with_period(period: int) -> list[_Run]:
        runs: list[_Run] = []
        for phase in range(period):
            for output in range(phase, len(matrix), period):
                if output > phase and (longer := follows(runs[-1], output)):
                    runs[-1] = longer
                else:
                    start = Axis(1, firsts[output], target_origin=output, target_stride=period)
                    runs.append(_Run(start, taps[output]))
        return runs

    return min(map(with_period, range(1, min(len(matrix), _LONGEST_PERIOD) + 1)), key=len)


def _convolved(b: Builder, image: Image, along: int, runs: list[_Run], count: int) -> Value:
    shape = [*image.sizes, len(image.channels)]
    shape[along] = count
    target = b.tensor(tuple(shape))
    for run in runs:
        layer = b.copy(image, target, [run.axis if at == along else Axis(shape[at]) for at in range(3)])
        layer.weights = layer.weights * run.taps.reshape([-1 if at == along else 1 for at in range(3)])
    return b.result(image, target)


def _blended(b: Builder, value: Value, axis: int, matrix: Array) -> Value:
    """For weights that never repeat, as with `align_corners`: a product with a constant for each tap."""
    firsts, lasts = _ends(matrix)
    total = None
    for tap in range(int((lasts - firsts).max()) + 1):
        inputs = np.minimum(firsts + tap, matrix.shape[1] - 1)
        taken = take(b, value, {axis: inputs})
        image = image_of(b, taken, None)
        if taken.source == value.source:
            image = image_of(b, b.result(image, b.copy(image).geometry.target), None)
        along = image.axes[axis]
        weights = matrix[np.arange(len(matrix)), inputs] * (firsts + tap <= lasts)
        line = b.constant(weights, f"weights{axis}:{tap}")
        fed = b.feed(line, line.index.reshape([-1 if at == along else 1 for at in range(4)]))
        spread = Image(fed, b.tensors[fed][:3], np.zeros_like(image.channels), ())
        layer = b.copy(
            spread, axes=[Axis(size, stride=int(at == along)) for at, size in enumerate(image.sizes)]
        )
        layer.fuse_combine("multiply", image.tensor)
        if total is not None:
            layer = b.copy(dataclasses.replace(image, tensor=layer.geometry.target))
            layer.fuse_combine("add", int(total.source))
        total = b.result(image, layer.geometry.target)
    assert total is not None
    return total


def resize(b: Builder, op: Resample) -> None:
    value, matrices = b.input(), op.matrices
    kept = [axis for axis in (1, *reversed(range(len(value.shape)))) if axis not in matrices]
    if not kept:
        raise UnsupportedError("it resizes every axis")
    channel_axis = kept[0] if isinstance(value.source, str) else None
    # Shrinking comes first, so that later passes have less to do.
    for axis, matrix in sorted(matrices.items(), key=lambda each: len(each[1]) / each[1].shape[1]):
        image = image_of(b, value, channel_axis)
        if image.axes[axis] in (None, 3):
            image = image_of(b, value, kept[0])
        along, runs = image.spread({axis: axis}, None).index(axis), _runs(matrix)
        if len(runs) <= _MOST_RUNS:
            value = _convolved(b, image, along, runs, len(matrix))
        else:
            value = _blended(b, b.in_place(image), axis, matrix)
        channel_axis = image.axes.index(3) if 3 in image.axes else None
    b.bind(value)


OPS = {Resample: resize}
