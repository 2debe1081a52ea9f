"""Seeded random integer networks like attention's: products, moves, transposes and each row's statistics."""

import functools
import math

import numpy as np

from kiwicha.sw.dla import reference
from kiwicha.sw.dla.network import Axis, Geometry, Layer, Matrices, Product
from tests.hw.dla.random_chains import Builder
from tests.hw.dla.random_layers import numbers_for_peak

KINDS = ("product", "product", "product", "move", "transpose", "transpose", "row", "per_pixel")
SIZES = (1, 2, 3, 4, 6, 8, 9, 16, 17, 24, 33, 50)


class ProductBuilder(Builder):
    def size(self):
        return int(self.rng.choice(SIZES))

    def room(self, heads, rows, columns, *, shared=False):
        """A tensor's shape, and matrices that fill it: side by side, one after another, or row by row."""
        way, each = self.rng.integers(4 if shared else 3), np.arange(heads)
        pixels, channels, starts, step = [
            (rows, heads * columns, (0 * each, each * columns), 1),
            (heads * rows, columns, (each * rows, 0 * each), 1),
            (heads * rows, columns, (each, 0 * each), heads),
            (1, columns, (0 * each, 0 * each), 0),
        ][way]
        height = int(self.rng.choice([n for n in range(1, pixels + 1) if pixels % n == 0]))
        return (1, height, pixels // height, channels), Matrices(np.stack(starts, axis=1), step)

    def operand(self, heads, rows, columns, *, shared=False):
        """From the host, or made by an ordinary layer, which may have an operand of its own."""
        shape, matrices = self.room(heads, rows, columns, shared=shared)
        if self.rng.random() < 0.3:
            return self.early_feed(shape), matrices
        source = self.early_feed((*shape[:3], self.size()))
        other = self.early_feed(shape) if self.rng.random() < 0.3 else None
        return self.layer(source, *self.same_size(source, 1), shape[3], other=other), matrices

    def early_feed(self, shape):
        """Mostly before all layers, so that they make one job."""
        tensor = self.feed(shape)
        if self.rng.random() < 0.9:
            self.steps.insert(0, self.steps.pop())
        return tensor

    def add(self, geometry, weights):
        rng, outputs = self.rng, len(weights)
        unbiased = Layer("", (), 0, geometry, weights, {"bias": 0}, {})
        peak = int(np.abs(reference.totals(unbiased, self.expected.tensors)).max()) + 1
        combine = "" if geometry.other is None else rng.choice(["add", "multiply"])
        maximum = geometry.channel_pool > 1 and rng.random() < 0.6
        norm, settings, table = numbers_for_peak(rng, self.config, peak, outputs, geometry, combine, maximum)
        if geometry.product and rng.random() < 0.4:
            columns = geometry.product.columns
            norm = {name: values[::columns].repeat(columns) for name, values in norm.items()}
        if not combine and rng.random() < 0.2:
            settings["square"], norm["shift"] = 1, norm["shift"] + 1
        if rng.random() < 0.3:
            settings["low"], settings["high"] = sorted(map(int, rng.integers(-32000, 32000, 2)))
        self.append(Layer("", (), 0, geometry, weights, norm, settings, table))
        return geometry.target

    def product(self, kind):
        rng, config = self.rng, self.config
        heads, rows, columns = int(rng.choice([1, 1, 2, 3])), self.size(), self.size()
        longest = config.filter_vectors * config.vector_size
        inner = min(self.size(), longest) if kind == "product" else columns
        transposed = kind == "transpose" or (kind == "product" and rng.random() < 0.5)
        *sizes, channels = self.tensors[self.last].shape
        if (
            self.last not in self.joins
            and channels <= longest
            and math.prod(sizes) < 200
            and rng.random() < 0.6
        ):
            # Go on from the last result, as one matrix.
            source, left, heads = self.last, Matrices(np.zeros((1, 2), int)), 1
            rows, inner = (math.prod(sizes), channels)[:: -1 if kind == "transpose" else 1]
            columns = columns if kind == "product" else inner
        else:
            source, left = self.operand(heads, *(rows, inner)[:: -1 if kind == "transpose" else 1])
        factor = right = other = beside = None
        if kind == "product":
            factor, right = self.operand(heads, *(inner, columns)[:: -1 if transposed else 1])
        per_pixel = rng.random() < 0.3
        if per_pixel or rng.random() < 0.4:
            other, beside = self.operand(heads, rows, 1 if per_pixel else columns, shared=True)
        parts = ["whole"] * (config.weight_bits >= config.activation_bits) + ["high", "low"]
        shape, result = self.room(heads, rows, columns)
        product = Product(
            rows, inner, columns, left, result, right, beside, transposed, str(rng.choice(parts))
        )
        target = self.tensor(shape)
        if shape[3] > columns:
            self.joins.add(target)
        geometry = Geometry.of_product(product, source, target, factor, other=other, per_pixel=per_pixel)
        return self.add(geometry, np.zeros((heads * columns, 0, 1, 1, 1), np.int8))

    def grow(self, kind):
        if kind not in ("row", "per_pixel"):
            return self.product(kind)
        rng, source, limit = self.rng, self.last, 1 << self.config.weight_bits - 1
        if source in self.joins:
            source = self.layer(source, *self.same_size(source, 1), self.size())
        *sizes, channels = self.tensors[source].shape
        if kind == "per_pixel":
            axes, kernel = self.same_size(source, int(rng.choice([1, 3])), int(rng.choice([1, 1, 2])))
            pixels, outputs = [axis.count for axis in axes], self.size()
            other = self.early_feed((*pixels, 1))
            if pixels == sizes and rng.random() < 0.7:
                other = self.layer(source, *self.same_size(source, 1), 1)
            inputs, more = np.arange(channels), {"other": other, "per_pixel": True}
        else:
            axes, kernel, pixels = tuple(map(Axis, sizes)), (1, 1, 1), sizes
            first, stride = int(rng.integers(min(channels, 3))), int(rng.integers(1, 9))
            inputs = first + np.arange(rng.integers(1, min(channels - first, 16) + 1))
            outputs = int(rng.choice([1, len(inputs)]))
            more = {"channel_pool": int(channels - 1 - inputs[-1]) // stride + 1, "channel_stride": stride}
        weights = rng.integers(-limit, limit, (outputs, len(inputs), *kernel)).astype(np.int16)
        target = self.tensor((*pixels, outputs))
        return self.add(Geometry(source, target, tuple(axes), inputs[None], **more), weights)


@functools.cache
def random_products(seed, config, frames=1):
    """A network, its image for so many frames a job, the tensors to feed it, and the reference's results."""
    builder = ProductBuilder(seed, config, frames)
    made = []
    for _ in range(builder.rng.integers(1, 5)):
        builder.last = builder.grow(builder.rng.choice(KINDS))
        made.append(builder.last)
    read = {tensor for layer in builder.network().layers for tensor in layer.geometry.reads}
    for tensor in made[:-1]:
        if tensor not in read:
            builder.fetch(tensor)
    return builder.finish()
