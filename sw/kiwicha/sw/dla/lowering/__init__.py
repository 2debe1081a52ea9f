"""From a net to float layers in the shape of the hardware, with the rest left to the host."""

from .float_layer import FloatLayer
from .lower import IMPRECISE, Lowered, lower
from .plug_ins import find_plug_ins
from .rewrites import split_wide_concats
