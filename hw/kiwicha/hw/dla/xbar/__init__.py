"""The Xbar and its primitives. `docs/dla-xbar.md` says how to add one."""

from .blocks import CustomRelu, Norm, Pool, PrimitiveBlock
from .chain import (
    DEFAULT_PRIMITIVES,
    Primitives,
    UnknownPrimitiveError,
    coefficient_bits,
    coefficient_layout,
    describe_primitives,
    primitive_names,
    settings_layout,
)
from .importing import import_primitives
from .primitive import Primitive, Sample
from .xbar import Xbar, xbar_latency

__all__ = ["CustomRelu", "Norm", "Pool", "Primitive", "PrimitiveBlock", "Xbar"]
