"""Layers that take turns on rows, as those of a recurrence do on the steps of a sequence.

Such a layer reads rows that later layers of its loop wrote at the step before. Once all steps have been
taken, it is an ordinary layer: run on whole tensors, it gives the rows that are already there.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from . import windows
from .network import Array, Axis

Step = Callable[[Array, Any], Array]
"""A layer's row of results, from the rows of its source and of its other operand, if it has one."""


def loops_and_layers(layers: Sequence[Any]) -> Iterator[list[Any]]:
    """Each loop's layers together, and every other layer alone."""
    for loop, group in itertools.groupby(layers, lambda layer: layer.geometry.loop):
        members = list(group)
        yield from [members] if loop else ([layer] for layer in members)


def for_one_step(layer: Any) -> Any:
    """The layer on tensors 0 and 1, which hold what one step reads of its source and of its operand."""
    depth, _, width = layer.geometry.axes
    other = None if layer.geometry.other is None else 1
    geometry = dataclasses.replace(layer.geometry, source=0, other=other, axes=(depth, Axis(), width))
    return dataclasses.replace(layer, geometry=geometry)


def step_sums(layer: Any, dtype: type) -> Callable[[Array], Array]:
    """As `windows.convolve` for the rows of one step, but with all that steps share done beforehand."""
    channels, (outputs, inputs, _, rows, _) = layer.geometry.channels, layer.weights.shape
    weights = layer.weights.astype(dtype).reshape(len(channels), -1, inputs * rows).swapaxes(1, 2)

    def sums(source: Array) -> Array:
        frames, _, _, columns, _ = source.shape
        read = (
            source[:, 0][..., channels].transpose(3, 0, 2, 4, 1).reshape(len(channels), frames * columns, -1)
        )
        return (read.astype(dtype) @ weights).swapaxes(0, 1).reshape(frames, 1, 1, columns, outputs)

    return sums


def _take_steps(loop: list[Any], tensors: dict[int, Array], stepper: Callable[[Any], Step]) -> None:
    steps = [stepper(layer) for layer in loop]
    targets = [
        windows.region(tensors[each.geometry.target], each.geometry, len(each.weights)) for each in loop
    ]
    for at in range(loop[0].geometry.axes[1].count)[:: loop[0].geometry.loop]:
        for layer, step, target in zip(loop, steps, targets, strict=True):
            geometry, rows = layer.geometry, layer.geometry.axes[1]
            start = rows.origin + at * rows.stride
            source = tensors[geometry.source][:, :, start : start + layer.weights.shape[3]]
            other = None if geometry.other is None else tensors[geometry.other][:, :, at : at + 1]
            target[:, :, at : at + 1] = step(source, other)


def with_steps_taken(
    layers: Sequence[Any],
    tensors: dict[int, Array],
    shapes: Sequence[tuple[int, ...]],
    stepper: Callable[[Any], Step],
) -> Iterator[Any]:
    """The layers, for an engine to run in order. Before those of a loop, its steps are taken in `tensors`."""
    for group in loops_and_layers(layers):
        if group[0].geometry.loop:
            state = tensors[group[0].geometry.source]
            for target in {layer.geometry.target for layer in group} - tensors.keys():
                tensors[target] = np.zeros((len(state), *shapes[target]), state.dtype)
            _take_steps(group, tensors, stepper)
        yield from group
