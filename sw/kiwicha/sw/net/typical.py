"""Measure the error of single frames, against what a model's results are typically like."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from .arithmetic import Array
from .quantize.accuracy import EXACT_DB, rms
from .quantize.outliers import FEW

Results = Mapping[str, Array]
"""One frame's outputs."""

_AMPLE, _MANY = 256, 4096
_CREST = 8
"""No noise strays this many times its deviation."""
_STILL = 1e-6
"""Of a value: a spread that is only binary32's rounding."""


@dataclass(frozen=True)
class Typical:
    """The centre and spread of an output: of each value, of each channel, or of all together."""

    centre: Array
    spread: Array
    finite: bool = True
    """Whether it never held NaN or infinity."""

    @classmethod
    def of(cls, frames: Sequence[Array]) -> Self:
        values = np.concatenate([np.ravel(each) for each in frames]).astype(np.float64)
        finite = np.isfinite(values)
        alike = len({np.shape(each) for each in frames}) == 1
        # A small probability has a small spread, but its error matters no more for that.
        shares = ((values >= 0) & (values <= 1)).all()
        if alike and finite.all() and values.size and not shares:
            table = values.reshape(len(frames), *np.shape(frames[0]))
            axes = _alike_axes(table)
            # A value that seldom leaves zero has a small deviation, but a wide range.
            spread = np.maximum(table.std(axes, keepdims=True), np.ptp(table, axes, keepdims=True) / _CREST)
            if (varies := spread > _STILL * np.abs(table).max(axes, keepdims=True)).any():
                spread = np.where(varies, spread, np.median(spread[varies]))
                return cls(np.asarray(table.mean(axes, keepdims=True)[0]), np.asarray(spread[0]))
        known = values[finite] if finite.any() else np.zeros(1)
        spread = known.std() or abs(known[0]) or 1.0
        return cls(np.asarray(known.mean()), np.asarray(spread), bool(finite.all()))

    def suits(self, shape: tuple[int, ...]) -> bool:
        own = self.spread.shape
        return not own or (
            len(own) == len(shape) and all(a in (1, b) for a, b in zip(own, shape, strict=True))
        )


def _alike_axes(table: Array) -> tuple[int, ...]:
    """The axes to take together, the frames' among them, so that each spread comes from enough values."""
    if len(table) >= FEW and table[0].size <= _MANY:
        return (0,)
    every = tuple(range(table.ndim))
    choices = [every[:at] + every[at + 1 :] for at in every[1:] if table.size >= FEW * table.shape[at]]

    def unlikeness(axes: tuple[int, ...]) -> float:
        """Of the spreads, as far as it is no chance. It is greatest along the channels."""
        spreads = np.atleast_1d(table.std(axes))
        if not spreads.any():
            return 0.0
        return float(np.log(spreads[spreads > 0]).std()) * math.sqrt(min(table.size / spreads.size, _AMPLE))

    return max([every, *choices], key=unlikeness)


@np.errstate(all="ignore")
def _size_and_error(
    truth: Array, result: Array, typical: Typical | None, faint: bool | None, local: bool
) -> tuple[float, float]:
    if np.shape(truth) != np.shape(result):
        return 1.0, math.inf
    if not np.size(truth):
        return 1.0, 0.0
    truth, defined = np.asarray(truth, np.float64), np.isfinite(truth)
    errors = np.where(defined, np.nan_to_num(np.abs(result - truth), nan=math.inf, posinf=math.inf), 0)
    truth = np.where(defined, truth, 0)
    if typical is None or not typical.suits(truth.shape):
        size = rms(truth)
    else:
        errors = errors / typical.spread
        size = max(rms((truth - typical.centre) / typical.spread), 1)
        # A few values may all be near zero by chance.
        if faint or (faint is None and truth.size >= FEW):
            size = min(size, rms(truth / typical.spread)) or size
    return size, max(rms(errors), errors.max() / _CREST * local)


def frames_snr_db(
    truths: Sequence[Results],
    results: Sequence[Results],
    typical: Mapping[str, Typical],
    *,
    faint: bool | None = None,
    local: bool = False,
) -> float:
    """How far the weakest output of these frames, taken together, is above its error.

    A result's size is its distance from a typical one, and at least the typical spread. For `faint` frames it
    is their own magnitude if that is less; by default, those of many values count so. With `local`, one large
    error cannot hide among many right values.
    """
    least = EXACT_DB
    for name in truths[0]:
        pairs = [
            _size_and_error(truth[name], result[name], typical.get(name), faint, local)
            for truth, result in zip(truths, results, strict=True)
        ]
        size, error = (math.hypot(*each) for each in zip(*pairs, strict=True))
        if error:
            ratio = size / error
            least = min(least, 20 * math.log10(ratio) if ratio > 0 else -EXACT_DB)
    return least
