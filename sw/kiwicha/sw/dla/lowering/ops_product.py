"""Products of two tensors. The *source* passes through the PE array, and the *factor* is its weights.

Weights have 8 bits and one scale. So each of the factor's channels is stretched to fill them, and what
that changes is undone in the source or in the results.
"""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from ...net import ops
from ...net.ops import places
from ..network import Array, Geometry, Matrices, Product
from .builder import Builder
from .float_layer import FloatLayer, Room
from .gathering import GatheredProduct, GatheredSoftmax, Term
from .moves import MOST_OUTPUTS, as_matrices, in_four_axes
from .operands import Operand, in_place, operand, scale_channels, spread
from .ops_softmax import LONGEST_ROW
from .values import UnsupportedError, Value

_AFTER_A_NORM = 2
"""The headroom of a factor that a louder frame does not make larger."""


@dataclass(frozen=True)
class _Way:
    """A product as it is written, or with all its matrices transposed and the operands swapped."""

    source: Term
    factor: Term
    results: Array
    """Their places in the output, as (head, row, column)."""


def _wanted(b: Builder) -> tuple[Array, ops.Op | None]:
    """The output's places as its first reader likes them, with the channels last. Also that reader."""
    name, index = b.op.output, places(b.output_shape)
    while isinstance(reader := b.net.readers.get(name), ops.View) and not isinstance(reader, ops.Take):
        name, index = reader.output, reader.moved(index).reshape(b.shapes[reader.output])
    if isinstance(reader, GatheredSoftmax):
        index = next((index.ravel()[term.index] for term in reader.terms if term.name == name), index)
    elif isinstance(reader, ops.Conv | ops.Dense):
        index = np.moveaxis(index, 1 if isinstance(reader, ops.Conv) else reader.axis, -1)
    return np.atleast_1d(index), reader


def _laid_out(way: _Way, wanted: Array) -> Matrices | None:
    """The results as matrices in a tensor that has the order `wanted`."""
    if not np.array_equal(np.sort(wanted, axis=None), np.arange(way.results.size)):
        return None
    return as_matrices(np.argsort(wanted, axis=None)[way.results], wanted.shape[-1])


def _best_way(b: Builder, op: GatheredProduct, wanted: Array) -> _Way:
    """A Softmax's shares need all their bits. After that, the fewer transposes the better."""
    results = places((*op.left.index.shape[:2], op.right.index.shape[2]))
    right, left = (dataclasses.replace(term, index=term.index.swapaxes(1, 2)) for term in (op.right, op.left))

    def cost(way: _Way) -> tuple[bool, bool, int]:
        source = b.picked(way.source.name, way.source.index)
        moves = isinstance(source.source, int) and in_place(b, source) is None
        constant = way.source.name in b.constants
        return way.factor.name in b.shares, constant, moves + (_laid_out(way, wanted) is None)

    return min(_Way(op.left, op.right, results), _Way(right, left, results.swapaxes(1, 2)), key=cost)


def _stretched(b: Builder, source: Operand, factor: Operand, centred: bool) -> tuple[Array, Array] | None:
    """Make each of the factor's channels fill its weights. Returns the results' gain and shift, if any."""
    if (found := spread(b, factor, centred=centred)) is None:
        return None
    (middle, reach), channels = found, factor.index % b.tensors[factor.tensor][3]
    if not factor.transposed:
        scale_channels(b, factor, 1 / reach, -middle / reach)
        return reach[channels[:, 0].ravel()], middle[channels[:, 0].ravel()]

    # The channels are those that are summed, so each of the source's takes the inverse of its partner's gain.
    gain, partners = np.ones(b.tensors[source.tensor][3]), reach[channels[..., 0]]
    mine = source.index[:, 0] % len(gain)
    gain[mine] = partners
    if source.layer and np.array_equal(gain[mine], partners):
        scale_channels(b, source, gain, np.zeros(len(gain)))
    else:
        reach = np.ones(len(reach))
    scale_channels(b, factor, 1 / reach, -middle / reach)
    return None


def _target(b: Builder, wanted: Array, like: tuple[int, ...], is_image: bool) -> int:
    """Its pixels lie as those of an operand do, if they are as many, so that a residual sum needs no move."""
    shapes = (b.tensors[tensor][:3] for tensor in like if not is_image)
    fitting = (sizes for sizes in shapes if math.prod(sizes) == math.prod(wanted.shape[:-1]))
    return b.tensor((*next(fitting, in_four_axes(wanted).shape[:3]), wanted.shape[-1]))


def _in_two_bytes(b: Builder, geometry: Geometry, macs: int) -> FloatLayer:
    """A layer for the factor's high bytes, which adds what one before it makes of the low ones."""
    assert geometry.product
    target, product = b.tensor(b.tensors[geometry.target]), geometry.product
    low = dataclasses.replace(geometry, target=target, product=dataclasses.replace(product, part="low"))
    low_bytes = b.product(low)
    low_bytes.ops, low_bytes.weights = ["low bytes"], 0 * low_bytes.weights
    low_bytes.completes = b.product(geometry, macs)
    low_bytes.completes.fuse_combine("add", target, matrices=product.target)
    return low_bytes.completes


def _rows_may_shift(b: Builder, reader: ops.Op | None, wanted: Array, columns: int) -> bool:
    """Whether only a Softmax reads the results, which ignores what is added to a whole row."""
    alone = (
        isinstance(reader, GatheredSoftmax) and b.op.output in reader.inputs and b.net.uses[b.op.output] == 1
    )
    return alone and wanted.shape[-1] == columns <= LONGEST_ROW


def _refuse_if_unfit(b: Builder, way: _Way) -> None:
    (heads, inner, columns), config = way.factor.index.shape, b.config
    if not config.products:
        raise UnsupportedError("it multiplies two tensors, which this core was built without")
    names = way.source.name, way.factor.name
    if b.constants.keys() & names and any(
        isinstance(b.net.makers.get(name), ops.Dequantize) for name in names
    ):
        raise UnsupportedError("its quantised weights are a stack of matrices, which would be rounded again")
    if inner > config.filter_vectors * config.vector_size or heads * columns > MOST_OUTPUTS:
        raise UnsupportedError("its matrices are too large for the filter buffers")


def product(b: Builder, op: GatheredProduct) -> None:
    wanted, reader = _wanted(b)
    _refuse_if_unfit(b, way := _best_way(b, op, wanted))
    (heads, rows, columns), inner = way.results.shape, way.source.index.shape[2]
    if _laid_out(way, wanted) is None:
        wanted, reader = way.results, None
    source = operand(b, b.picked(way.source.name, way.source.index), may_turn=False)
    factor = operand(b, b.picked(way.factor.name, way.factor.index), may_turn=True)
    shares = b.shares.get(way.source.name)
    if shares and (source.tensor, inner) == (shares.tensor, b.tensors[shares.tensor][3]):
        source = dataclasses.replace(source, layer=None)
    else:
        shares = None

    part = "high" if b.config.weight_bits < b.bits else "whole"
    one_layer, steady = part == "whole" or op.output not in b.wide, b.follows_a_norm(factor.tensor)
    gain, shift = np.ones(heads * columns), np.zeros(heads * columns)
    if part == "high":
        # K may be centred before a Softmax, and V after one.
        before, after = _rows_may_shift(b, reader, wanted, columns), bool(shares and shares.sum_to_one)
        gain, shift = _stretched(b, source, factor, before if factor.transposed else after) or (gain, shift)
        if factor.layer and steady and one_layer:
            factor.layer.room = Room(_AFTER_A_NORM, np.zeros(b.tensors[factor.tensor][3], int))

    results = _laid_out(way, wanted)
    assert results
    plan = Product(
        rows, inner, columns, source.matrices, results, factor.matrices, None, factor.transposed, part
    )
    target = _target(b, wanted, (factor.tensor, source.tensor), isinstance(reader, ops.Conv))
    geometry, macs = Geometry.of_product(plan, source.tensor, target, factor.tensor), way.results.size * inner
    if shares and one_layer:
        # The results are fewer than the shares, so it is they that get divided by each row's sum.
        layer = b.product(dataclasses.replace(geometry, source=shares.unscaled), macs)
        layer.fuse_combine("multiply", shares.scales, per_pixel=True, matrices=source.matrices)
    else:
        layer = b.product(geometry, macs) if one_layer else _in_two_bytes(b, geometry, macs)
    layer.grows = not (shares or steady or b.follows_a_norm(source.tensor))
    both = way.source.gain * way.factor.gain
    layer.fuse_affine(both * gain, np.zeros(len(gain)))
    layer.fuse_affine(np.ones(len(gain)), both * shift)
    b.bind(Value(target, np.argsort(wanted, axis=None).astype(np.int32), sole=True))


OPS = {GatheredProduct: product}
