"""Products of two tensors, and moves, for integers and floats alike.

Tensors have the axes (frame, depth, height, width, channel). Results have the same, with a matrix's
rows along the width, and the columns of one head after another as channels.
"""

from collections.abc import Iterator

import numpy as np

from kiwicha.hw.dla.shaper import BYTE

from .network import Array, Matrices, Product

PARTS = ("whole", "high", "low")


def _each_head(tensor: Array, matrices: Matrices, rows: int, columns: int) -> Iterator[Array]:
    """Views, as (frame, row, column). Rows that are all the same are given once."""
    pixels, step = tensor.reshape(len(tensor), -1, tensor.shape[-1]), matrices.step
    for pixel, channel in matrices.starts.tolist():
        yield pixels[:, pixel : pixel + (rows - 1) * step + 1 : step or 1, channel : channel + columns]


def take(tensor: Array, matrices: Matrices, rows: int, columns: int, transposed: bool = False) -> Array:
    """As (frame, head, row, column). If `transposed`, that is their size after they have been turned."""
    if transposed:
        return take(tensor, matrices, columns, rows).swapaxes(2, 3)
    heads = np.stack(list(_each_head(tensor, matrices, rows, columns)), axis=1)
    return np.broadcast_to(heads, (*heads.shape[:2], rows, columns))


def side_by_side(heads: Array) -> Array:
    """(frame, head, row, column) in the shape of results."""
    frames, _, rows, _ = heads.shape
    return heads.swapaxes(1, 2).reshape(frames, 1, 1, rows, -1)


def part_of(values: Array, part: str) -> Array:
    """Integers as weights. A value is `256 * high + low`, but from 32,640 on, where both saturate."""
    if part == "whole":
        return values
    wide, most = values.astype(np.int32), (1 << BYTE - 1) - 1
    high = np.minimum(wide + most + 1 >> BYTE, most)
    return high if part == "high" else np.minimum(wide - (high << BYTE), most)


def multiply(source: Array, factor: Array | None, product: Product) -> Array:
    """Each head's product, or without a `factor` its source, in the type of `source`."""
    left = take(source, product.source, product.rows, product.inner, product.transposed and factor is None)
    if factor is None or product.factor is None:
        return side_by_side(left)
    right = take(factor, product.factor, product.inner, product.columns, product.transposed)
    return side_by_side(left @ right.astype(left.dtype, copy=False))


def operand(other: Array, product: Product, per_pixel: bool) -> Array:
    """The other operand of each result."""
    assert product.other
    heads = take(other, product.other, product.rows, 1 if per_pixel else product.columns)
    return side_by_side(np.broadcast_to(heads, (*heads.shape[:3], product.columns)))


def write(tensor: Array, product: Product, results: Array) -> None:
    """Put each head's results into the target, which must be contiguous."""
    heads = _each_head(tensor, product.target, product.rows, product.columns)
    for head, values in zip(heads, np.split(results[:, 0, 0], product.heads, axis=-1), strict=True):
        head[...] = values
