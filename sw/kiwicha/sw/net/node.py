"""A model's inputs and nodes as its file has them. Messages name them, and the host can run any node."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx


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
    spells: str = ""
    """The file's own operator, if this is one of several nodes that stand for it."""

    @property
    def kind(self) -> str:
        """The operator, as the user knows it."""
        return self.spells or self.op

    def __str__(self) -> str:
        return f"{self.kind} node {self.name!r}"


def live_nodes(nodes: Iterable[Node], outputs: Iterable[str]) -> list[Node]:
    """Those of the ordered `nodes` that `outputs` depend on."""
    needed, live = set(outputs), []
    for node in reversed(list(nodes)):
        if needed.intersection(node.outputs):
            live.append(node)
            needed.update(filter(None, node.inputs))
    return live[::-1]
