"""One node, as the functions that give it its form see it."""

from typing import Any, TypeVar

import numpy as np

from kiwicha.hw.config import InputError

from ..arithmetic import Array
from ..node import Node
from ..ops import Op, Shape
from .specialize import Specialized

AnyOp = TypeVar("AnyOp", bound=Op)


class NoFormError(Exception):
    """The node is none of the operations, for the reason given."""


class Reading:
    def __init__(self, model: Specialized, node: Node, used: set[str]) -> None:
        self.model, self.node, self.constants = model, node, model.graph.constants
        self.get, self._used = node.attributes.get, used

    @property
    def shape(self) -> Shape:
        """Of the first input."""
        return self.model.shapes[self.node.inputs[0]]

    @property
    def output_shape(self) -> Shape:
        return self.model.shapes[self.node.outputs[0]]

    @property
    def variables(self) -> list[int]:
        """The places of the inputs that are no constants."""
        return [at for at, name in enumerate(self.node.inputs) if name and name not in self.constants]

    def constant(self, at: int, default: Any = None) -> Any:
        """The input `at`, which must be a constant, or `default` if it is left out."""
        name = self.node.inputs[at] if at < len(self.node.inputs) else ""
        if not name:
            return default
        if name not in self.constants:
            raise NoFormError(f"its input {name!r} is not a constant")
        if self.constants[name].dtype.kind == "f" and np.isnan(self.constants[name]).any():
            source = self.model.graph.source
            raise InputError(f"{source}: the constant {name!r} of {self.node} holds NaN; export it again")
        return self.constants[name]

    def finite(self, at: int, default: Any = None, dtype: Any = np.float64) -> Array:
        array = np.asarray(self.constant(at, default), dtype)
        if not np.isfinite(array).all():
            raise NoFormError(f"its constant {self.node.inputs[at]!r} is not finite")
        return array

    def need_floats(self) -> None:
        if (dtype := self.model.dtypes[self.node.outputs[0]]).kind != "f":
            raise NoFormError(f"it computes in {dtype}")

    @property
    def used_outputs(self) -> tuple[str, ...]:
        """The node's outputs, with "" for those that nothing reads."""
        return tuple(name if name in self._used else "" for name in self.node.outputs)

    def need_one_output(self, reason: str) -> None:
        if any(self.used_outputs[1:]):
            raise NoFormError(reason)

    def make(self, op: type[AnyOp], *at: int, **fields: Any) -> AnyOp:
        """An operation on the inputs `at`, by default the first."""
        fields.setdefault("output", self.node.outputs[0])
        inputs = tuple(self.node.inputs[each] for each in at or [0])
        return op(inputs=inputs, nodes=(self.node,), **fields)
