"""A network as fixed logic: graphs of adders, and the streams between them."""

from .core import UnrolledCore
from .matrix import ConstantMatrix

__all__ = ["ConstantMatrix", "UnrolledCore"]
