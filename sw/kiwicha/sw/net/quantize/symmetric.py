"""Symmetric fixed point: a real value is an integer times a scale."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def largest(bits: int) -> int:
    """The largest signed integer of `bits` bits."""
    return (1 << bits - 1) - 1


def quantize(values: ArrayLike, scale: ArrayLike, bits: int) -> tuple[NDArray[np.int64], int]:
    """The nearest integers of `bits` bits (ties to even), and how many of them saturated."""
    rounded = np.rint(np.asarray(values, np.float64) / np.asarray(scale, np.float64))
    clipped = np.clip(rounded, -largest(bits) - 1, largest(bits))
    return clipped.astype(np.int64), int(np.count_nonzero(clipped != rounded))


def snr_db(truth: ArrayLike, result: ArrayLike) -> float:
    """The power of `truth` over that of the error, in decibels. Infinite if they are equal."""
    truth = np.asarray(truth, np.float64)
    signal, noise = np.sum(truth**2), np.sum((np.asarray(result, np.float64) - truth) ** 2)
    with np.errstate(divide="ignore"):
        return float(10 * np.log10(signal / noise)) if noise else float("inf")
