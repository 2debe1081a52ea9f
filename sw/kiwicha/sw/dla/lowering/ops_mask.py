"""Masks outside a Softmax. They are numbers, 0 and 1."""

import numpy as np

from ...net import ops
from .builder import Builder
from .gathering import HIDING
from .ops_elementwise import affine, affine_everywhere, combine, laid_out_for, operand
from .values import UnsupportedError


def compare(b: Builder, op: ops.Compare) -> None:
    """The host compares an input as it writes it, with no runtime. The core would round it first."""
    value = b.value(op.inputs[0])
    if not isinstance(value.source, str) or value.grid:
        raise UnsupportedError("the core's rounding could change its result")
    b.bind(b.by_steps(value, op.steps, op.output))


def mask(b: Builder, op: ops.Mask) -> None:
    """`(values - fill) * kept + fill`, where `kept` is the mask or its opposite."""
    if not abs(op.fill) < HIDING:
        raise UnsupportedError("it fills with a number too large for an activation, and no Softmax follows")
    values, flags = (b.constants.get(name) for name in op.inputs)
    if flags is not None:
        kept = (flags != 0) != op.where
        return b.bind(affine_everywhere(b, laid_out_for(b, 0, kept), kept * 1.0, ~kept * op.fill))
    if values is not None:
        at_zero, at_one = (values, op.fill) if op.where else (op.fill, values)
        gain, shift = np.asarray(at_one - at_zero), np.asarray(at_zero)
        return b.bind(affine_everywhere(b, laid_out_for(b, 1, gain), gain, shift))
    value = laid_out_for(b, 0, 0)
    kept = operand(b, b.input(1), value)
    if op.where:
        opposite = b.copy_of(kept)
        opposite.weights, opposite.bias = -opposite.weights, opposite.bias + 1
        kept = opposite.geometry.target
    value = combine(b, affine(b, value, 1, -op.fill) if op.fill else value, kept, "multiply")
    return b.bind(affine(b, value, 1, op.fill) if op.fill else value)


OPS = {ops.Compare: compare, ops.Mask: mask}
