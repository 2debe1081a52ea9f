"""`lj-md`: pair forces from tables, with images, integration and binning. Whole steps need no host."""

from .config import MdConfig
from .core import MdCore
