"""Let several frames share each pass, so that weights load once for all of them."""

import dataclasses
import math

import numpy as np

from ..network import Axis, Layer, Network


def can_stack(network: Network) -> bool:
    """Whether the depth axis is unused, and so free to count frames."""
    flat = all(tensor.shape[0] == 1 for tensor in network.tensors)
    return flat and all(
        (axis.count, axis.origin, axis.up, axis.pool, layer.weights.shape[2]) == (1, 0, 1, 1, 1)
        for layer in network.layers
        for axis in layer.geometry.axes[:1]
    )


def _with_more_heads(network: Network, layer: Layer, frames: int) -> Layer:
    """A product that has each frame's heads, one frame after another."""
    geometry, product, changes = layer.geometry, layer.geometry.product, {}
    assert product
    for name in ("source", "target", "factor", "other"):
        if matrices := getattr(product, name):
            pixels = math.prod(network.tensors[getattr(geometry, name)].shape[:3])
            starts = [np.add(matrices.starts, (frame * pixels, 0), dtype=np.int64) for frame in range(frames)]
            changes[name] = dataclasses.replace(matrices, starts=np.concatenate(starts))
    return dataclasses.replace(
        layer,
        geometry=dataclasses.replace(geometry, product=dataclasses.replace(product, **changes)),
        weights=np.concatenate([layer.weights] * frames),
        norm={name: np.tile(values, frames) for name, values in layer.norm.items()},
    )


def stack(network: Network, frames: int) -> Network:
    """The network on so many frames at once, one in each plane."""
    if frames == 1:
        return network

    def stacked(layer: Layer) -> Layer:
        if layer.geometry.product:
            return _with_more_heads(network, layer, frames)
        axes = (Axis(count=frames), *layer.geometry.axes[1:])
        return dataclasses.replace(layer, geometry=dataclasses.replace(layer.geometry, axes=axes))

    return dataclasses.replace(
        network,
        tensors=tuple(dataclasses.replace(each, shape=(frames, *each.shape[1:])) for each in network.tensors),
        steps=tuple(stacked(step) if isinstance(step, Layer) else step for step in network.steps),
    )


def stack_sizes(network: Network, batch: int, chip_values: int) -> list[int]:
    """The numbers of frames to a pass that are worth trying. Each divides `batch`."""
    if not can_stack(network):
        return [1]
    sizes = [tensor.shape[1] * tensor.shape[2] * tensor.shape[3] for tensor in network.tensors]
    largest = max(
        (sizes[each.geometry.source] + sizes[each.geometry.target] for each in network.layers), default=0
    )
    divisors = [frames for frames in range(1, batch + 1) if batch % frames == 0]
    on_chip = max((frames for frames in divisors if frames * largest <= chip_values), default=1)
    return sorted({on_chip, batch})
