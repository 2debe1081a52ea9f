"""Seeded random integer networks like today's: deep, with depthwise layers, skips, gates and joins."""

import functools

import numpy as np

from kiwicha.sw.dla import reference
from kiwicha.sw.dla.network import Axis, Feed, Fetch, Geometry, Layer, Network, Tensor, View
from kiwicha.sw.dla.schedule import schedule
from tests.hw.dla.random_layers import random_numbers

KINDS = ("conv", "pointwise", "pointwise", "depthwise", "depthwise", "pool", "up", "gate", "join", "host")
NOTHING = np.zeros(0, int)


class Builder:
    def __init__(self, seed, config, frames):
        self.rng, self.config, self.frames = np.random.default_rng(seed), config, frames
        rng = self.rng
        depth = 1 if rng.random() < 0.85 else int(rng.integers(2, 4))
        shape = depth, int(rng.integers(1, 30)), int(rng.integers(1, 12)), int(rng.choice([1, 3, 8, 10]))
        self.tensors, self.steps, self.fed, self.joins = [], [], {}, set()
        self.expected = reference.Reference(self.network())
        self.last = self.feed(shape)

    def network(self):
        return Network((), (), tuple(self.tensors), tuple(self.steps), self.config.activation_bits)

    def tensor(self, shape):
        self.tensors.append(Tensor(tuple(map(int, shape))))
        return len(self.tensors) - 1

    def feed(self, shape):
        tensor, limit = self.tensor(shape), 1 << self.config.activation_bits - 1
        self.fed[tensor] = self.rng.integers(-limit, limit, (self.frames, *shape)).astype(np.int16)
        self.expected.write(tensor, self.fed[tensor])
        self.steps.append(Feed(View("", NOTHING), tensor))
        return tensor

    def fetch(self, tensor):
        self.steps.append(Fetch(View(tensor, NOTHING), f"y{tensor}", "float32"))

    def same_size(self, source, kernel, stride=1, dilation=1):
        """Axes that keep the size, or divide it by the stride, and their kernel."""
        sizes = self.tensors[source].shape[:3]
        kernels = [kernel if size > 1 else 1 for size in sizes]
        axes = [
            Axis(-(-size // stride), -(taps // 2) * dilation, stride, dilation) if size > 1 else Axis()
            for size, taps in zip(sizes, kernels, strict=True)
        ]
        return axes, kernels

    def layer(self, source, axes, kernel, outputs, *, groups=1, target=None, other=None, first=0, **more):
        """It reads the source's channels from `first` on."""
        rng, inputs = self.rng, self.tensors[source].shape[3] - first
        shape = (*(axis.count for axis in axes), outputs)
        pooled = any(axis.pool > 1 for axis in axes)
        if target is None:
            alike = [
                at for at, each in enumerate(self.tensors) if each.shape == shape and at not in self.joins
            ]
            if other is None and alike and not pooled and rng.random() < 0.5:
                other = int(rng.choice(alike))
            target = self.tensor(shape)
        limit = 1 << self.config.weight_bits - 1
        weights = rng.integers(-limit, limit, (outputs, inputs // groups, *kernel)).astype(np.int16)
        channels = first + np.arange(inputs).reshape(groups, -1)
        geometry = Geometry(source, target, tuple(axes), channels, other=other, **more)
        combine = "" if other is None else rng.choice(["add", "multiply"])
        maximum = geometry.pool_padding or bool(pooled and rng.random() < 0.5)
        values = self.expected.read(source)
        numbers = random_numbers(rng, self.config, values, weights, geometry, combine, maximum)
        self.append(Layer("", (), 0, geometry, weights, *numbers))
        return target

    def append(self, layer):
        self.steps.append(layer)
        known, saturated = self.expected.tensors, self.expected.saturated
        self.expected = reference.Reference(self.network())
        self.expected.tensors, self.expected.saturated = known, saturated
        self.expected.run(self.steps[-1:])

    def grow(self, kind):
        rng, source = self.rng, self.last
        *sizes, inputs = self.tensors[source].shape
        outputs, stride = int(rng.choice([2, 4, 8, 8, 12, 16, 20])), int(rng.choice([1, 1, 1, 2]))
        if kind == "depthwise":
            kernel, dilation = int(rng.choice([2, 3, 3, 3, 5, 7])), int(rng.choice([1, 1, 1, 2]))
            return self.layer(
                source, *self.same_size(source, kernel, stride, dilation), inputs, groups=inputs
            )
        if kind == "pool":
            axes = [Axis(-(-size // 2), -1, pool=3, pool_stride=2) if size > 1 else Axis() for size in sizes]
            return self.layer(source, axes, (1, 1, 1), inputs, groups=inputs, pool_padding=True)
        if kind == "up" and np.prod(sizes) < 60:
            axes = [Axis(2 * size, -2, up=2) if at else Axis(size) for at, size in enumerate(sizes)]
            return self.layer(source, axes, (1, 4, 3), outputs)
        if kind == "gate":
            axes = [Axis(pool=size) for size in sizes]
            mean = self.layer(source, axes, (1, 1, 1), inputs, groups=inputs)
            gate = self.layer(mean, *self.same_size(mean, 1), inputs)
            axes = axes if rng.random() < 0.3 else self.same_size(source, 1)[0]
            return self.layer(source, axes, (1, 1, 1), inputs, groups=rng.choice([1, inputs]), other=gate)
        if kind == "join":
            target = self.tensor((*sizes, outputs + 3))
            self.joins.add(target)
            self.layer(source, *self.same_size(source, 3), outputs, target=target)
            return self.layer(source, *self.same_size(source, 1), 3, target=target, target_channel=outputs)
        if kind == "host":
            self.fetch(source)
        if kind == "conv" and min(sizes[1:]) > 1 and rng.random() < 0.3:
            axes = [Axis(sizes[0]), *(Axis(size // 2, -1, pool=2, pool_stride=2) for size in sizes[1:])]
            return self.layer(source, axes, (1, 3, 3), outputs)
        return self.layer(source, *self.same_size(source, 3 if kind == "conv" else 1, stride), outputs)

    def grow_ragged(self):
        """A pool or a depthwise layer on any number of channels, which begin anywhere and may have a gap."""
        rng, source, sizes = self.rng, self.last, self.tensors[self.last].shape[:3]
        parts = [int(part) for part in rng.integers(1, 2 * self.config.pes + 4, rng.integers(1, 3))]
        target = self.tensor((*sizes, sum(parts)))
        self.joins.add(target)
        for at, part in enumerate(parts):
            self.layer(source, *self.same_size(source, 1), part, target=target, target_channel=at * parts[0])
        first, stride = int(rng.integers(min(sum(parts), 4))), int(rng.integers(1, 3))
        count = sum(parts) - first
        if rng.random() < 0.3:
            return self.layer(target, *self.same_size(source, 3, stride), count, groups=count, first=first)
        axes = [Axis(-(-n // stride), -1, pool=3, pool_stride=stride) if n > 1 else Axis() for n in sizes]
        padding = bool(rng.random() < 0.8)
        return self.layer(target, axes, (1, 1, 1), count, groups=count, first=first, pool_padding=padding)

    def finish(self):
        self.fetch(self.last)
        network = self.network()
        return network, schedule(network, self.config, lambda *_: None, self.frames), self.fed, self.expected


@functools.cache
def random_chain(seed, config, frames=1):
    """A network, its image for so many frames a job, the tensors to feed it, and the reference's results."""
    builder = Builder(seed, config, frames)
    for _ in range(builder.rng.integers(2, 8)):
        builder.last = builder.grow(builder.rng.choice(KINDS))
    return builder.finish()


def ragged_chain(seed, config):
    """The same, of layers whose channels fill no vector."""
    builder = Builder(seed, config, 1)
    builder.last = builder.grow_ragged()
    return builder.finish()


def short_chains(config, count):
    """Single jobs of few cycles with a depthwise layer, each with the tensors to feed it and its result."""
    for seed in range(1000):
        network, image, fed, expected = random_chain(seed, config)
        depthwise = any(layer.weights.shape[1] == 1 < layer.weights[0].size for layer in network.layers[1:])
        short = len(image.jobs) == 1 and sum(image.jobs[0].estimates) < 4000
        if depthwise and short and image.read[-1].index.size > 15:
            yield network, image, fed, expected.read(image.read[-1].tensor)
            if not (count := count - 1):
                return
