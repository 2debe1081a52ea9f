"""`lj-md`: the engine's blocks, with images, integration and binning. Whole steps need no host."""

from .config import MdConfig
from .core import MdCore
