"""What Winograd's inner product leaves in the PE array's sums. It depends on the weights alone."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..config import InputError
from .minimal_filtering import stored_taps


def winograd_offset(weights: ArrayLike) -> NDArray[np.int64]:
    """What a `PEArray` with `winograd` adds to a sum: `w0 w1 + w2 w3 + ...` along the last axis."""
    lanes = np.asarray(weights)
    if lanes.dtype.kind not in "iu" or lanes.ndim == 0 or lanes.shape[-1] % 2:
        raise InputError(
            f"weights must be integers with an even last axis, not {lanes.dtype} of shape {lanes.shape}"
        )
    return (lanes[..., ::2].astype(np.int64) * lanes[..., 1::2].astype(np.int64)).sum(axis=-1)


def winograd_pair_offsets(taps: ArrayLike) -> NDArray[np.int64]:
    """The same for the two sums of a paired four. The first axis has `g0, g1, g2`, and then has those two."""
    g0, not_g2, g1 = stored_taps(taps).astype(np.int32)
    outer = g0 + ~not_g2
    p0, p1, p2, p3 = map(winograd_offset, (g0, ~not_g2, g1 - outer, g1 + outer))
    return np.stack([p0 + (p2 + p3) // 2, p1 + (p3 - p2) // 2])
