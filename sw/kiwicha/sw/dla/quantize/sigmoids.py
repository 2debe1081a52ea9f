"""Let all the sigmoids of recurrences share one table, which then stays on chip."""

import numpy as np

from ...net.quantize.ranges import Range
from ..lowering import Lowered
from ..lowering.ops_recurrent import sigmoid
from .ranges import Ranges

_LEVEL_FROM = 12.0
"""Beyond this, the sigmoid is within half a step of its limits."""
_ENDS = {"sloped": (-_LEVEL_FROM, _LEVEL_FROM), "unpooled": (0.0, 1.0), "result": (0.0, 1.0)}


def share_sigmoids(lowered: Lowered, ranges: Ranges) -> None:
    """A table follows from its layer's ranges. These layers all get the whole range of the function."""
    for layer in (layer for layer in lowered.layers if layer.function is sigmoid):
        ranges.widened.discard(layer)
        for stage, ends in _ENDS.items():
            low, high = (np.full(len(layer.weights), end) for end in ends)
            ranges.of[layer, stage] = Range(low, high, ranges.of[layer, stage].count)
