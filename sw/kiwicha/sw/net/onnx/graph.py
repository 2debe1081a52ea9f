"""A model as plain Python: nodes in order, constants as arrays."""

from dataclasses import dataclass, field

import onnx

from ..arithmetic import Array
from ..node import Node, Port
from ..ops import Op


@dataclass(frozen=True, eq=False)
class Graph:
    """The nodes that the outputs depend on, in an order that can run, with constants folded away."""

    source: str
    """The file's name, for messages."""
    opset: int
    inputs: tuple[Port, ...]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    constants: dict[str, Array]
    model: onnx.ModelProto
    """The whole model as read, with external weights loaded."""
    quantizers: dict[str, Op] = field(default_factory=dict)
    """QONNX's quantisers, by the levels that each makes. `nodes` spells them in standard operators."""
