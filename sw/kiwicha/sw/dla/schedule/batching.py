"""Let several frames share each pass, so that weights load once for all of them."""

import dataclasses

from ..network import Axis, Layer, Network


def can_stack(network: Network) -> bool:
    """Whether the depth axis is unused, and so free to count frames."""
    flat = all(tensor.shape[0] == 1 for tensor in network.tensors)
    return flat and all(
        (axis.count, axis.origin, axis.up, axis.pool, layer.weights.shape[2]) == (1, 0, 1, 1, 1)
        for layer in network.layers
        for axis in layer.geometry.axes[:1]
    )


def stack(network: Network, frames: int) -> Network:
    """The network on so many frames at once, one in each plane."""
    if frames == 1:
        return network

    def stacked(layer: Layer) -> Layer:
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
