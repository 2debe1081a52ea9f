"""The range of each channel, in a core's tensors and inside its layers."""

from collections import defaultdict
from dataclasses import dataclass, field

from ...net.quantize import Moments
from ...net.quantize.ranges import Range
from ..lowering import FloatLayer
from ..network import Array

STAGES = ("sum", "combined", "sloped", "unpooled", "result")
"""Places in a layer: after the bias, the add or multiply, the slopes and clip, the function, the pool."""


@dataclass
class Ranges:
    """Keys are the number of a tensor that the host writes, or a layer with one of the `STAGES`."""

    measured: bool
    """On frames. Otherwise they are worst cases."""
    of: defaultdict[object, Range] = field(default_factory=lambda: defaultdict(Range))
    moments: dict[FloatLayer, Moments] = field(default_factory=dict)
    widened: set[FloatLayer] = field(default_factory=set)
    """Layers whose ranges are wider than those seen, to keep room for louder frames."""
    rounded: dict[tuple[FloatLayer, bytes], tuple[Array, Array]] = field(default_factory=dict)
    """Weights that have been rounded with these moments, by the codings that they took in."""
