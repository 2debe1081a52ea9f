"""Layers that take turns on rows, as those of a recurrence do on the steps of a sequence.

Such a layer reads rows that later layers of its loop wrote at the step before. Once all steps have been
taken, it is an ordinary layer: run on whole tensors, it gives the rows that are already there.
"""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from . import windows
from .network import Array, Axis

_SOURCE, _OTHER = 0, 1


def loops_and_layers(layers: Sequence[Any]) -> Iterator[list[Any]]:
    """Each loop's layers together, and every other layer alone."""
    for loop, group in itertools.groupby(layers, lambda layer: layer.geometry.loop):
        members = list(group)
        yield from [members] if loop else ([layer] for layer in members)


def _for_one_step(layer: Any) -> Any:
    """The layer on tensors that hold only the rows of one step."""
    depth, _, width = layer.geometry.axes
    other = None if layer.geometry.other is None else _OTHER
    geometry = dataclasses.replace(layer.geometry, source=_SOURCE, other=other, axes=(depth, Axis(), width))
    alone = copy.copy(layer)
    object.__setattr__(alone, "geometry", geometry)
    return alone


def _take_steps(
    loop: list[Any], tensors: dict[int, Array], results: Callable[[Any, dict[int, Array]], Array]
) -> None:
    first, alone = loop[0].geometry, [_for_one_step(layer) for layer in loop]
    for step in range(first.axes[1].count)[:: first.loop]:
        for layer, one in zip(loop, alone, strict=True):
            geometry, rows = layer.geometry, layer.geometry.axes[1]
            start = rows.origin + step * rows.stride
            reads = {_SOURCE: tensors[geometry.source][:, :, start : start + layer.weights.shape[3]]}
            if geometry.other is not None:
                reads[_OTHER] = tensors[geometry.other][:, :, step : step + 1]
            written = windows.region(tensors[geometry.target], geometry, len(layer.weights))
            written[:, :, step : step + 1] = results(one, reads)


def with_steps_taken(
    layers: Sequence[Any],
    tensors: dict[int, Array],
    shapes: Sequence[tuple[int, ...]],
    results: Callable[[Any, dict[int, Array]], Array],
) -> Iterator[Any]:
    """The layers, for an engine to run in order. Before those of a loop, its steps are taken in `tensors`.

    `results` gives what a layer makes of some tensors.
    """
    for group in loops_and_layers(layers):
        if group[0].geometry.loop:
            state = tensors[group[0].geometry.source]
            for target in {layer.geometry.target for layer in group} - tensors.keys():
                tensors[target] = np.zeros((len(state), *shapes[target]), state.dtype)
            _take_steps(group, tensors, results)
        yield from group
