"""The range of each channel, in a core's tensors and inside its layers."""

from collections import defaultdict
from dataclasses import dataclass, field

from ...net.quantize import Moments
from ...net.quantize.ranges import Range
from ..lowering import FloatLayer

STAGES = ("sum", "combined", "sloped", "unpooled", "result")
"""Places in a layer: after the bias, the add or multiply, the slopes and clip, the function, the pool."""


@dataclass
class Ranges:
    """Keys are the number of a tensor that the host writes, or a layer with one of the `STAGES`."""

    measured: bool
    """On frames. Otherwise they are worst cases."""
    of: defaultdict[object, Range] = field(default_factory=lambda: defaultdict(Range))
    moments: dict[FloatLayer, Moments] = field(default_factory=dict)
