"""Frames that lie so far out that a calibration is better without them."""

from collections.abc import Mapping

import numpy as np

from ..arithmetic import Array

_OUTLIER = 8


def find_outliers(frames: Mapping[str, Array]) -> Array:
    """Whether each frame has a value far beyond those of most frames, in an input or in one feature."""
    found = np.zeros(len(next(iter(frames.values()))), bool)
    for array in frames.values():
        values = array.reshape(len(array), -1).astype(np.float32)
        if not values.size:
            continue
        peaks = np.abs(values - np.median(values.mean(axis=1))).max(axis=1, keepdims=True)
        if array.ndim <= 3:
            peaks = np.hstack([peaks, np.abs(values - np.median(values, axis=0))])
        usual = np.quantile(peaks, 0.8, axis=0, method="lower")
        beyond = (peaks > _OUTLIER * usual) & (usual > 0)
        found |= beyond[:, 0] if beyond.any(axis=1).mean() > 0.25 else beyond.any(axis=1)
    return found
