"""The host's part of a frame: quantise and reorder, run its own nodes, and hand layers to an engine."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from kiwicha.hw.config import InputError

from ...net.arithmetic import apply_steps
from ...net.quantize import largest
from ..network import Array, Feed, Fetch, HostStep, Network, Tensor, View

_VALUES_AT_ONCE = 1 << 21


class Engine(Protocol):
    """Runs layers on real-valued tensors, whose first axis counts frames."""

    def write(self, tensor: int, values: Array) -> None: ...
    def run(self, layers: list[Any]) -> None: ...
    def read(self, tensor: int) -> Array: ...


def _for_each(frames: Array, of_channels: Array) -> Array:
    """A whole frame of them, since numpy is slow to broadcast along a few channels."""
    return np.tile(of_channels, (*frames.shape[1:-1], 1))


def in_steps(frames: Array, coding: Tensor) -> Array:
    scales = coding.scale if coding.channel_scales is None else _for_each(frames, coding.channel_scales)
    return np.divide(frames, scales, dtype=np.float64)


class Scaled:
    """An `Engine` on top of one that takes the network's integers."""

    def __init__(self, network: Network, integers: Engine) -> None:
        self._network, self._integers = network, integers
        self.bits = network.activation_bits
        self.written_bits = self.bits

    def write(self, tensor: int, values: Array) -> None:
        coding, most = self._network.tensors[tensor], largest(self.written_bits)
        centred = values if coding.channel_offsets is None else values - _for_each(values, coding.offsets)
        levels = np.rint(in_steps(centred, coding))
        if not -most - 1 <= levels.min(initial=0) <= levels.max(initial=0) <= most:
            unclipped, levels = levels, np.clip(levels, -most - 1, most)
            self._on_clip(tensor, levels != unclipped)
        self._integers.write(tensor, levels.astype(np.int16 if self.written_bits <= 16 else np.int32))

    def _on_clip(self, tensor: int, clipped: Array) -> None:
        """Told which of the values written the tensor cannot hold."""

    def run(self, layers: list[Any]) -> None:
        self._integers.run(layers)

    def read(self, tensor: int) -> Array:
        coding = self._network.tensors[tensor]
        return self._integers.read(tensor) * coding.scales + coding.offsets


def batch_size(tensors: Iterable[tuple[int, ...]]) -> int:
    """Frames that numpy should work on at once."""
    return max(_VALUES_AT_ONCE // (1 + sum(map(math.prod, tensors))), 1)


@functools.lru_cache(maxsize=256)
def _session(model: bytes) -> Callable[[Mapping[str, Array]], dict[str, Array]]:
    import onnx

    from ...net.onnx import FloatModel

    return FloatModel(onnx.load_model_from_string(model), source="the host's nodes")


def _stack(arrays: list[Array]) -> Any:
    """One array, unless the frames' shapes differ."""
    return np.array(arrays) if all(array.shape == arrays[0].shape for array in arrays) else arrays


def _gather(view: View, source: Array, bits: int) -> Array:
    flat = source.reshape(len(source), -1)
    values = flat.take(view.index, axis=1)
    for place, digit in enumerate(view.digits, 1):
        values = values + flat[:, digit] * 2.0 ** (place * (bits - 1))
    if view.decode:
        return (values.astype(np.float32) - view.decode.zero) * np.float32(view.decode.scale)
    return values


def _rounded(view: View, values: Array) -> Array:
    """The nearest values of the view's grid. Those of the core, and decoded ones, are on it already."""
    if view.grid and isinstance(view.source, str) and not view.decode:
        return (view.grid.integers(values) - view.grid.zero) * np.float32(view.grid.scale)
    return values


def _fed(view: View, values: Array, only_finite: bool) -> Array:
    values = apply_steps(view.steps, values) if view.steps else _rounded(view, values)
    if only_finite and not np.isfinite(values).all():
        raise InputError(f"{view.source!r} holds NaN or infinity, which the core cannot take")
    return values


def _fetched(fetch: Fetch, values: Array) -> Array:
    view = fetch.view
    values = _rounded(view, values)
    if view.grid and np.dtype(fetch.dtype).kind != "f":
        values = view.grid.integers(values)
    return (apply_steps(view.steps, values) if view.steps else values).astype(fetch.dtype)


def run_steps(
    steps: Sequence[Any],
    constants: Mapping[str, Array],
    frames: Mapping[str, Array],
    engine: Engine,
    bits: int = 16,
    *,
    only_finite: bool = True,
) -> dict[str, Array]:
    """Every array of the host after these steps, each with the frames along a new first axis.

    `bits` is the width of an activation, for an engine that does not know it. `only_finite` refuses
    to write NaN or infinity to the engine.
    """
    count = len(next(iter(frames.values())))
    bits = engine.bits if isinstance(engine, Scaled) else bits
    arrays = {
        name: np.broadcast_to(array, (count, *array.shape)) for name, array in constants.items()
    } | dict(frames)
    for on_host, group in itertools.groupby(steps, lambda step: isinstance(step, Feed | Fetch | HostStep)):
        if not on_host:
            engine.run(list(group))
        for step in group if on_host else ():
            if isinstance(step, HostStep):
                session = _session(step.model)
                results = [
                    session({name: np.asarray(arrays[name][at]) for name in step.inputs})
                    for at in range(count)
                ]
                arrays |= {name: _stack([result[name] for result in results]) for name in results[0]}
                continue
            view = step.view
            source = arrays[view.source] if isinstance(view.source, str) else engine.read(view.source)
            values = _gather(view, source, bits)
            if isinstance(step, Feed):
                engine.write(step.target, _fed(view, values, only_finite))
            else:
                arrays[step.name] = _fetched(step, values)
    return arrays
