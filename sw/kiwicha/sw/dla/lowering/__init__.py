"""From a net to float layers in the shape of the hardware, with the rest left to the host."""

from .float_layer import FloatLayer
from .lower import IMPRECISE, Lowered
from .placement import Wishes, lower_model
