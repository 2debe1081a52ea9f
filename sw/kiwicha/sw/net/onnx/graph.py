"""A model as plain Python: nodes in order, constants as arrays."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray


@dataclass(frozen=True)
class Port:
    """A graph input as declared. A dynamic dimension is `None`, and so is a shape of unknown rank."""

    name: str
    shape: tuple[int | None, ...] | None
    dtype: np.dtype[Any]


@dataclass(frozen=True, eq=False)
class Node:
    """One operator. A left-out optional input is `""`. Tensor attributes are arrays, and texts `str`."""

    op: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    proto: onnx.NodeProto

    def __str__(self) -> str:
        return f"{self.op} node {self.name!r}"


@dataclass(frozen=True, eq=False)
class Rounding:
    """`clip(floor(argument / step + lift), low, high) * gain + shift`, but for the direction of ties."""

    op: str
    argument: str
    step: NDArray[np.float64]
    lift: NDArray[np.float64]
    low: float
    high: float
    gain: NDArray[np.float64]
    shift: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Graph:
    """The nodes that the outputs depend on, in an order that can run, with constants folded away."""

    source: str
    """The file's name, for messages."""
    opset: int
    inputs: tuple[Port, ...]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    constants: dict[str, NDArray[Any]]
    model: onnx.ModelProto
    """The whole model as read, with external weights loaded."""
    quantizers: dict[str, Rounding] = field(default_factory=dict)
    """The tensors that QONNX's quantisers made. `nodes` spells each out in standard operators."""


def live_nodes(nodes: Iterable[Node], outputs: Iterable[str]) -> list[Node]:
    """Those of the ordered `nodes` that `outputs` depend on."""
    needed, live = set(outputs), []
    for node in reversed(list(nodes)):
        if needed.intersection(node.outputs):
            live.append(node)
            needed.update(filter(None, node.inputs))
    return live[::-1]
