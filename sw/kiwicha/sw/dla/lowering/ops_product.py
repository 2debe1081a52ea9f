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
    turned = (dataclasses.replace(term, index=term.index.swapaxes(1, 2)) for term in (op.right, op.left))

    def cost(way: _Way) -> tuple[bool, bool, int]:
        source = b.picked(way.source.name, way.source.index)
        moves = isinstance(source.source, int) and in_place(b, source) is None
        constant = way.source.name in b.constants
        return way.factor.name in b.shares, constant, moves + (_laid_out(way, wanted) is None)

    return min(_Way(op.left, op.right, results), _Way(*turned, results.swapaxes(1, 2)), key=cost)


def _stretched(
    b: Builder, source: Operand, factor: Operand, *, rows_may_shift: bool, sums_to_one: bool
) -> tuple[Array, Array]:
    """Make each of the factor's channels fill its weights. Returns the results' gain and shift for that."""
    heads, _, columns = factor.index.shape
    unchanged = np.ones(heads * columns), np.zeros(heads * columns)
    found = spread(b, factor, centred=rows_may_shift if factor.transposed else sums_to_one)
    if found is None:
        return unchanged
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
    return unchanged


def _target(b: Builder, wanted: Array, like: tuple[int, ...], is_image: bool) -> int:
    """Its pixels lie as those of an operand do, if they are as many, so that a residual sum needs no move."""
    shapes = (b.tensors[tensor][:3] for tensor in like if not is_image)
    fitting = (sizes for sizes in shapes if math.prod(sizes) == math.prod(wanted.shape[:-1]))
    return b.tensor((*next(fitting, in_four_axes(wanted).shape[:3]), wanted.shape[-1]))


def _layers(b: Builder, geometry: Geometry, macs: int) -> FloatLayer:
    """One layer, or for weights of two bytes one for the low bytes and one that adds it."""
    assert geometry.product
    if geometry.product.part == "whole" or b.op.output not in b.wide:
        return b.product(geometry, macs)
    target, product = b.tensor(b.tensors[geometry.target]), geometry.product
    low = dataclasses.replace(geometry, target=target, product=dataclasses.replace(product, part="low"))
    low_bytes = b.product(low)
    low_bytes.ops, low_bytes.weights = ["low bytes"], 0 * low_bytes.weights
    low_bytes.completes = b.product(geometry, macs)
    low_bytes.completes.fuse_combine("add", target, matrices=product.target)
    return low_bytes.completes


def product(b: Builder, op: GatheredProduct) -> None:
    wanted, reader = _wanted(b)
    way, config = _best_way(b, op, wanted), b.config
    (heads, rows, columns), inner = way.results.shape, way.source.index.shape[2]
    if not config.products:
        raise UnsupportedError("it multiplies two tensors, which this core was built without")
    if inner > config.filter_vectors * config.vector_size or heads * columns > MOST_OUTPUTS:
        raise UnsupportedError("its matrices are too large for the filter buffers")
    source = operand(b, b.picked(way.source.name, way.source.index), may_turn=False)
    factor = operand(b, b.picked(way.factor.name, way.factor.index), may_turn=True)
    if (results := _laid_out(way, wanted)) is None:
        wanted, reader = way.results, None
        results = _laid_out(way, wanted)
    assert results

    shares = b.shares.get(way.source.name)
    if shares and not (source.tensor == shares.tensor and inner == b.tensors[shares.tensor][3]):
        shares = None
    source = dataclasses.replace(source, layer=None) if shares else source
    part = "whole" if config.weight_bits >= config.activation_bits else "high"
    gain, shift = np.ones(heads * columns), np.zeros(heads * columns)
    steady = b.follows_a_norm(factor.tensor)
    if part == "high":
        # A Softmax ignores what is added to a whole row.
        rows_may_shift = isinstance(reader, GatheredSoftmax) and b.net.uses[op.output] == 1
        rows_may_shift &= op.output in getattr(reader, "inputs", ()) and wanted.shape[-1] == columns
        sums_to_one = bool(shares and shares.sum_to_one)
        gain, shift = _stretched(b, source, factor, rows_may_shift=rows_may_shift, sums_to_one=sums_to_one)
        if factor.layer and steady and op.output not in b.wide:
            factor.layer.room = Room(_AFTER_A_NORM, np.zeros(b.tensors[factor.tensor][3], int))

    plan = Product(
        rows, inner, columns, source.matrices, results, factor.matrices, None, factor.transposed, part
    )
    target = _target(b, wanted, (factor.tensor, source.tensor), isinstance(reader, ops.Conv))
    macs = way.results.size * inner
    if shares and (part == "whole" or op.output not in b.wide):
        # The results are fewer than the shares, so it is they that get divided by each row's sum.
        layer = b.product(Geometry.of_product(plan, shares.unscaled, target, factor.tensor), macs)
        layer.fuse_combine("multiply", shares.scales, per_pixel=True, matrices=source.matrices)
    else:
        layer = _layers(b, Geometry.of_product(plan, source.tensor, target, factor.tensor), macs)
    layer.grows = not (shares or steady or b.follows_a_norm(source.tensor))
    both = way.source.gain * way.factor.gain
    layer.fuse_affine(both * gain, np.zeros(len(gain)))
    layer.fuse_affine(np.ones(len(gain)), both * shift)
    b.bind(Value(target, np.argsort(wanted, axis=None).astype(np.int32), sole=True))


OPS = {GatheredProduct: product}
