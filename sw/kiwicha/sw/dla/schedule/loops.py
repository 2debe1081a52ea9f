"""Find the loops of a job, and the rows of each tensor that a step of one keeps on chip."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ..network import Array, Layer


def find_loops(layers: Sequence[Layer]) -> dict[int, range]:
    """Each loop, by the first of the layers just before it that give its tensors their initial rows."""
    found = {}
    for turns, group in itertools.groupby(range(len(layers)), lambda number: layers[number].geometry.loop):
        if turns:
            first, *_ = numbers = list(group)
            targets = {layers[number].geometry.target for number in numbers}
            while first and layers[first - 1].geometry.target in targets:
                first -= 1
            found[first] = range(numbers[0], numbers[-1] + 1)
    return found


def ring_rows(loop: Sequence[Layer]) -> dict[int, int]:
    """How many rows of each tensor a step spans."""
    touched = defaultdict[int, list[int]](list)
    for layer in loop:
        geometry, rows = layer.geometry, layer.geometry.axes[1]
        touched[geometry.source] += rows.origin, rows.origin + layer.weights.shape[3] - 1
        touched[geometry.target].append(rows.target_origin)
    return {tensor: max(rows) - min(rows) + 1 for tensor, rows in touched.items()}


def rows_made(layer: Layer) -> Array:
    """The target's row at which each of the layer's turns begins, and at which the last ends."""
    rows = layer.geometry.axes[1]
    turns = np.arange(rows.count + 1) if layer.geometry.loop else np.array([0, rows.count])
    return rows.target_origin + turns * rows.target_stride
