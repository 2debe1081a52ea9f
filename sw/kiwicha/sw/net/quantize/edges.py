"""Turn any chain of operations that ends in a quantiser into thresholds on the whole number before it."""

from collections.abc import Callable

import numpy as np

from ..arithmetic import Array
from ..ops import Function, Pointwise, Relu

MOST_EDGES = 1 << 12
"""For one value."""
_MOST_IN_ALL = 1 << 23
_PROBES = np.sinh(np.linspace(-22, 22, 8193), dtype=np.float32) / 4


def is_monotonic(op: Pointwise) -> bool:
    """Whether it only rises or only falls, for each value."""
    if isinstance(op, Relu):
        return bool((op.slope >= 0).all())
    if isinstance(op, Function):
        with np.errstate(all="ignore"):
            results = op(_PROBES)
            # onnxruntime's curves ripple by a rounding of their values near zero, even far out on a tail.
            near_zero = np.abs(results[np.abs(_PROBES) <= 1]).max()
            rises, slack = np.diff(results), 1e-6 * (np.abs(results[1:]) + near_zero)
        return bool((rises >= -slack).all() or (rises <= slack).all())
    return True


def find_edges(levels: Callable[[Array], Array], low: Array, high: Array) -> tuple[Array, int] | None:
    """For `levels` that never fall from `low` to `high`: where each but the least begins, and the least.

    The edges lie along a new last axis. A level that a value never reaches begins above its `high`.
    None if they would be too many.
    """
    bottom, top = levels(low), levels(high)
    if not np.isfinite([bottom.min(), top.max()]).all():
        return None
    least, shape = int(bottom.min()), np.broadcast_shapes(bottom.shape, top.shape)
    count = max(int(top.max()) - least, 1)
    if count > MOST_EDGES or count * np.prod(shape) > _MOST_IN_ALL:
        return None
    wanted = least + 1 + np.arange(count).reshape(-1, *[1] * len(shape))
    first, last = (np.broadcast_to(end, (count, *shape)).astype(np.int64) for end in (low, high + 1))
    while (first < last).any():
        middle = (first + last) // 2
        reached = (levels(middle) >= wanted) | (first == last)
        first, last = np.where(reached, first, middle + 1), np.where(reached, middle, last)
    return np.moveaxis(first, 0, -1), least
