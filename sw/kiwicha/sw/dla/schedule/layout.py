"""Where a tensor's values lie in memory.

Channels come last. A pixel takes `pitch` values: a whole number of words or, in a thin tensor, a
power of two that divides a word. Every row starts on a word. So results are always written as whole,
aligned words.
"""

import dataclasses
import itertools
from dataclasses import dataclass

import numpy as np

from ..network import Array, Feed, Fetch, Geometry, Layer, Network


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


@dataclass
class Layout:
    sizes: tuple[int, ...]
    """Depth, height and width."""
    slots: Array
    """Each channel's place in a pixel."""
    pitch: int
    lanes: int
    room: int = 0
    """Pixels that a row must have room for, if a folded layer writes past its width."""
    gather: Array | None = None
    """For a tensor that the host folds: the tensor's value at each (z, y, x, channel) here, or -1."""
    block: int = 0
    """If not 0, the slots are cut into blocks of so many, and each block lies as a tensor of its own."""

    @property
    def step(self) -> int:
        """Values from one pixel to the next."""
        return self.block or self.pitch

    @property
    def row(self) -> int:
        """Values from one row to the next."""
        return round_up(max(self.sizes[2], self.room) * self.step, self.lanes)

    @property
    def plane(self) -> int:
        return self.row * self.sizes[1]

    @property
    def volume(self) -> int:
        """Values from one block to the next."""
        return self.plane * self.sizes[0]

    @property
    def words(self) -> int:
        return self.volume * -(-self.pitch // self.step) // self.lanes

    def offsets(self) -> Array:
        """The place of each (z, y, x, channel), counted in values."""
        z, y, x = (np.arange(size, dtype=np.int32) for size in self.sizes)
        pixels = z[:, None, None] * self.plane + y[:, None] * self.row + x * self.step
        blocks, slots = np.divmod(self.slots.astype(np.int32), self.step)
        return pixels[..., None] + blocks * self.volume + slots


def is_gate(geometry: Geometry, other: tuple[int, ...]) -> bool:
    """Whether an operand with the sizes `other` has one pixel that serves many windows."""
    depth, height, width = (axis.windows for axis in geometry.axes)
    return not geometry.flat and other[1:3] == (1, 1) and other[0] < depth * height * width


def lay_out(network: Network, lanes: int) -> list[Layout]:
    """A layout for each tensor, as tight as the layers that write it allow."""
    starts: list[set[int]] = [{0} for _ in network.tensors]
    wide: set[int] = set()
    for layer in network.layers:
        geometry, width = layer.geometry, layer.geometry.axes[2]
        shape = network.tensors[geometry.target].shape
        starts[geometry.target].add(geometry.target_channel)
        whole = width.count == shape[2] and len(layer.weights) == shape[3]
        # Thin pixels are written several at once, which takes whole rows, one kind of padding, and
        # an operand of the same shape.
        gated = geometry.other is not None and is_gate(geometry, network.tensors[geometry.other].shape)
        if geometry.pool_padding or gated or not (whole or geometry.flat):
            wide.add(geometry.target)
    pairs = [{layer.geometry.target, layer.geometry.other} for layer in network.layers]
    while spreading := [pair - {None} for pair in pairs if pair & wide and pair - wide - {None}]:
        wide.update(*spreading)  # pyright: ignore[reportArgumentType]

    layouts = []
    for number, tensor in enumerate(network.tensors):
        channels = tensor.shape[3]
        slots, pitch, edges = np.arange(channels), 0, [*sorted(starts[number]), channels]
        for first, end in itertools.pairwise(edges):
            slots[first:end] += pitch - first
            pitch += round_up(end - first, lanes)
        if number not in wide and channels < lanes:
            pitch = 1 << (channels - 1).bit_length()
        layouts.append(Layout(tensor.shape[:3], slots, pitch, lanes))
    return layouts


MOST_FOLDED_CHANNELS = 4


def is_private_feed(network: Network, layer: Layer) -> bool:
    """Whether the host writes this layer's source for it alone, and so may arrange it to suit."""
    source = layer.geometry.source
    fed = any(isinstance(step, Feed) and step.target == source for step in network.steps)
    readers = sum(
        (other.geometry.source == source) + (other.geometry.other == source) for other in network.layers
    )
    fetched = any(isinstance(step, Fetch) and step.view.source == source for step in network.steps)
    return fed and readers == 1 and not fetched


def is_private_result(network: Network, layer: Layer) -> bool:
    """Whether only the host reads this layer's target, and no other step writes to it."""
    target, others = layer.geometry.target, [each.geometry for each in network.layers if each is not layer]
    fed = any(isinstance(step, Feed) and step.target == target for step in network.steps)
    return not fed and all(target not in (each.source, each.other, each.target) for each in others)


def fold_feed(layer: Layer, layout: Layout, folded: tuple[int, ...]) -> tuple[Layer, Layout]:
    """Move the kernel's taps along the `folded` axes into the source's channels, and pack its pixels.

    The host then writes each value once for each such tap that reads it.
    """
    geometry, weights = layer.geometry, layer.weights
    gather = np.arange(np.prod(layout.sizes) * len(layout.slots), dtype=np.int32).reshape(*layout.sizes, -1)
    gather, axes = gather[..., geometry.channels[0]], list(geometry.axes)
    for at in folded:
        axis, taps, size = axes[at], weights.shape[2 + at], gather.shape[at]
        places = (
            axis.origin + np.arange(axis.windows) * axis.stride + np.arange(taps)[:, None] * axis.dilation
        )
        padded = np.insert(gather, size, -1, axis=at)
        rows = [padded.take(np.where((row >= 0) & (row < size), row, size), axis=at) for row in places]
        gather = np.concatenate(rows, axis=-1)
        weights = np.concatenate(np.split(weights, taps, axis=2 + at), axis=1)
        axes[at] = dataclasses.replace(axis, origin=0, stride=1, dilation=1)
    channels = np.arange(gather.shape[-1])
    geometry = dataclasses.replace(geometry, axes=tuple(axes), channels=channels[None])
    packed = Layout(gather.shape[:3], channels, len(channels), layout.lanes, gather=gather)
    return dataclasses.replace(layer, geometry=geometry, weights=weights), packed
