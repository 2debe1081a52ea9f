"""Quantisers in whole numbers: as a shift where that is exact, and otherwise as thresholds."""

import dataclasses

import numpy as np

from .. import ops
from ..arithmetic import Array
from .edges import find_edges
from .lazy import ONE, ZERO, Lazy, Line, collapsed
from .rewriting import InexactError, Rewriting
from .units import is_power_of_two


def quantiser(r: Rewriting, op: ops.Quantize | ops.Thresholds) -> Lazy:
    lazy = r.lazy.get(op.inputs[0])
    if isinstance(op, ops.Quantize):
        low, high, zero, scale = op.low, op.high, op.zero + op.lift, op.scale
    else:
        low, high, zero, scale = op.low, op.low + op.edges.shape[-1], ZERO, None
    if lazy and lazy.is_whole and isinstance(op, ops.Quantize) and (shifted := _shift(r, lazy, op)):
        return dataclasses.replace(shifted, level_scale=scale)
    if lazy and isinstance(op, ops.Quantize) and isinstance(r.net.readers.get(op.output), ops.Quantize):
        return lazy.then(op)  # the two halves of a Trunc
    if lazy and lazy.is_whole and (found := _thresholds(r, lazy.then(op), zero)):
        base, origin = found
    elif high - low >= 1 << (r.bits or 32):
        raise InexactError
    elif lazy and not lazy.is_whole and lazy.then(op).steps:
        base, origin = r.quantised_by_host(lazy.then(op), low, high, zero)
    else:
        origin = r.origin(low, high, zero)
        moved = {"lift": op.lift - origin, "high": high - origin} if isinstance(op, ops.Quantize) else {}
        base = r.emit(op, op.inputs, (low - origin, high - origin), low=low - origin, **moved)
    return dataclasses.replace(Lazy.of(base, 1, origin), level_scale=scale)


def _shift(r: Rewriting, lazy: Lazy, op: ops.Quantize) -> Lazy | None:
    """The quantiser as a division by a power of two, if it is one."""
    if lazy.line is None or not is_power_of_two(lazy.line.gain) or not is_power_of_two(op.scale):
        return None
    line = Line(lazy.line.gain, lazy.line.offset).scaled(1 / op.scale, op.zero)
    low, high = (collapsed(op(end)) for end in (lazy.line.low, lazy.line.high))
    try:
        settled = r.settled(Lazy(lazy.base, line=line), refine=op.high - op.low > 1 << 8)
    except InexactError:
        return None
    assert settled.line
    if op.rounding == "sign" or low.size > 1 or high.size > 1 or op.lift.size > 1:
        return None
    if (settled.line.gain >= 1).all():
        whole = settled.line.scaled(ONE, op.lift).clipped(low, high)
        origin = r.origin(op.low, op.high, op.zero + op.lift)
        settled = r.settled(Lazy(settled.base, line=whole.scaled(ONE, np.array(-origin))))
        assert settled.line
        return Lazy.of(settled.base, settled.line.gain, origin)
    if op.rounding not in ("round", "floor"):
        return None
    fields = {"scale": 1 / settled.line.gain, "zero": ZERO, "low": low.item(), "high": high.item()}
    ends = [dataclasses.replace(op, **fields)(end) for end in r.whole[settled.base]]
    low, high = float(ends[0].min()), float(ends[1].max())
    origin = r.origin(low, high, op.zero + op.lift)
    fields |= {"lift": op.lift - origin, "low": low - origin, "high": high - origin}
    return Lazy.of(r.emit(op, (settled.base,), (low - origin, high - origin), **fields), 1, origin)


def _thresholds(r: Rewriting, levels: Lazy, zero: Array) -> tuple[str, int] | None:
    """A whole tensor of the `levels`, and the level that it stores as 0."""
    try:
        levels = r.rising(levels)
    except InexactError:
        return None
    if (found := find_edges(levels, *r.whole[levels.base])) is None:
        return None
    edges, least = found
    most = least + edges.shape[-1]
    origin = r.origin(least, most, zero)
    bounds = least - origin, most - origin
    return r.emit(ops.Thresholds, (levels.base,), bounds, edges=edges, low=least - origin), origin
