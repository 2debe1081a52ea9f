"""Hold a quantised network to onnxruntime on some frames, and find the step that is at fault."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kiwicha.hw.config import InputError

from ...net.frames import batches
from ...net.node import Node
from ...net.onnx import Graph
from ...net.onnx.specialize import Specialized, float_model
from ...net.quantize.accuracy import (
    EXACT_DB,
    POOR_DB,
    POOR_QUANTIZED_DB,
    Criterion,
    Verdict,
    judge,
    typical_snr_db,
)
from ...progress import Progress, quiet
from .. import windows
from ..lowering import FloatLayer, Lowered
from ..network import Array, Feed, Fetch, Layer, Network
from ..reference import Reference
from ..runtime.host import Scaled, batch_size, run_steps
from .calibration import FloatEngine

Frames = dict[str, Array]
_VIEWS = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast", "Transpose")
_CHANNELS_FIRST = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool")
_FEW_CHANNELS = 20
_MOST_JUDGED = 1 << 24
_LEAST_PROBED, _MOST_PROBED = 3, 64


def _channel_axes(shape: tuple[int, ...], channels: Array | None) -> tuple[int, ...]:
    """ONNX does not say which axis the channels are. `channels` has the core's, for each value."""
    if len(shape) <= 3:
        return (-1, 1) if len(shape) == 3 and shape[1] > 1 else (-1,)
    own = [] if channels is None else [at for at in range(len(shape)) if np.diff(channels, axis=at).any()]
    # The last axis is taken for a width unless it is short, and the first for a height if it is long.
    last = [len(shape) - 1] if shape[-1] < min(shape[1], 5) and not own else []
    first = [1] if shape[1] <= max(shape[-1], _FEW_CHANNELS) or not (own or last) else []
    return tuple(sorted({*first, *last, *own}))


def _channels_come_first(name: str, makers: Mapping[str, Node], model: Specialized) -> bool:
    """Whether a convolution or a pool made this tensor, or one from which it has kept its shape."""
    while (node := makers.get(name)) and node.op not in _CHANNELS_FIRST:
        source = next(iter(node.inputs), "")
        if node.op == "Transpose" or model.shapes.get(source) != model.shapes[name]:
            return False
        name = source
    return node is not None


def output_criteria(model: Specialized, network: Network | None = None) -> dict[str, Criterion]:
    """How to judge the model's outputs, and what the `network`'s core hands to the host."""
    graph = model.graph
    makers = {name: node for node in graph.nodes for name in node.outputs if name not in model.varying}
    fetched = {
        step.name: step.view.index % network.tensors[step.view.source].shape[-1]
        for step in (network.steps if network else ())
        if network and isinstance(step, Fetch) and isinstance(step.view.source, int) and step.name in makers
    }
    real = [name for name in graph.outputs if name in makers and model.dtypes[name].kind == "f"]
    quantized = any(node.outputs[0] in graph.quantizers or "Linear" in node.op for node in graph.nodes)
    if network is None:
        names = [name for name in graph.outputs if name in real or (quantized and name in makers)]
    else:
        # One step of a quantised model's own can turn a near tie, and with it all of a Softmax.
        names = [*fetched, *(real if network.layers and not quantized else ())]
    criteria = {}
    for name in names:
        node = makers[name]
        while node.op in _VIEWS and node.inputs[0] in makers:
            node = makers[node.inputs[0]]
        axes = _channel_axes(model.shapes[name], fetched.get(name))
        criteria[name] = Criterion(
            (1, *axes) if 1 not in axes and _channels_come_first(name, makers, model) else axes,
            POOR_QUANTIZED_DB if quantized else POOR_DB,
            # Classes and boxes cannot be judged by their error, so the values that decide them are.
            parts=not quantized and (name in real or len(real) < len(graph.outputs)),
            shares=node.op == "Softmax",
        )
    return criteria


def _thinned(values: Array, criterion: Criterion, frames: int) -> Array:
    """Some frames' values at even steps over space, if those of all `frames` would take too much memory."""
    shape = values.shape[1:]
    channels = {axis % len(shape) for axis in criterion.axes if shape}
    space = [axis for axis, size in enumerate(shape) if size > 1 and axis not in channels]
    excess = frames * math.prod(shape) / _MOST_JUDGED
    if excess <= 1 or not space:
        return values
    # An odd step meets every phase of an upsampled image.
    step = math.ceil(excess ** (1 / len(space))) | 1
    return values[:, *(slice(None, None, step if axis in space else 1) for axis in range(len(shape)))].copy()


def float_results(
    graph: Graph, frames: Frames, criteria: Mapping[str, Criterion], thin: bool = False
) -> Frames:
    """The tensors of `criteria` for each frame, from onnxruntime."""
    if not criteria:
        return {}
    oracle, ones = float_model(graph, list(criteria)), batches(frames, 1)
    parts: dict[str, list[Array]] = {name: [] for name in criteria}
    for one in ones:
        for name, values in oracle({key: np.asarray(array[0]) for key, array in one.items()}).items():
            parts[name].append(_thinned(values[None], criteria[name], len(ones) * thin))
    return {name: np.concatenate(each) for name, each in parts.items()}


def judge_all(truths: Frames, results: Mapping[str, Array], criteria: Mapping[str, Criterion]) -> Verdict:
    verdict = Verdict()
    for name, criterion in criteria.items():
        verdict |= judge(name, truths[name], results[name], criterion)
    return verdict


@dataclass(frozen=True)
class Culprit:
    step: Feed | FloatLayer
    margin_db: float
    """What the verdict's margin would be, if all the error were that which this step adds."""


class _Mixed:
    """An engine that takes the first `count` feeds and layers in integers, and the rest in floats."""

    def __init__(self, lowered: Lowered, network: Network, count: int) -> None:
        self._floats, self._integers = FloatEngine(lowered), Scaled(network, Reference(network))
        self._layers, self._left = dict(zip(lowered.layers, network.layers, strict=True)), count

    def _in_integers(self) -> bool:
        self._left -= 1
        return self._left >= 0

    def write(self, tensor: int, values: Array) -> None:
        if self._in_integers():
            self._integers.write(tensor, values)
            values = self._integers.read(tensor)
        self._floats.write(tensor, values)

    def run(self, layers: list[Any]) -> None:
        for layer in layers:
            if self._in_integers():
                self._integers.run([self._layers[layer]])
                self._floats.write(layer.geometry.target, self._integers.read(layer.geometry.target))
            else:
                self._floats.run([layer])

    def read(self, tensor: int) -> Array:
        return self._floats.read(tensor)


class Guard:
    """Judges networks that come from `lowered` on `frames`. `network` is any one of them."""

    def __init__(self, model: Specialized, lowered: Lowered, network: Network, frames: Frames) -> None:
        self._lowered, self._frames = lowered, frames
        self._criteria = output_criteria(model, network)
        self._truths = float_results(model.graph, frames, self._criteria, thin=True)
        self.every = np.arange(len(next(iter(frames.values()))))
        self._batch = batch_size(lowered.tensors)

    def probed(self, verdict: Verdict) -> Array:
        """As few frames as show a verdict's fault, for a search that must run them many times."""
        some = self.every[: np.clip(self._batch, _LEAST_PROBED, _MOST_PROBED)]
        return some if verdict.frame in (None, *some) else np.append(some[:-1], verdict.frame)

    def judge(
        self, network: Network, chosen: Array, integer_steps: int | None = None, progress: Progress = quiet
    ) -> Verdict:
        """The verdict on the `chosen` frames. Only the first `integer_steps` are quantised, if given."""
        if not self._criteria:
            return Verdict()
        frames = {name: array[chosen] for name, array in self._frames.items()}
        parts, results = batches(frames, self._batch), list[Frames]()
        for done, part in enumerate(parts):
            progress("Checking", done, len(parts))
            steps, engine = network.steps, Scaled(network, Reference(network))
            if integer_steps is not None:
                steps, engine = self._lowered.steps, _Mixed(self._lowered, network, integer_steps)
            try:
                with np.errstate(all="ignore"):
                    arrays = run_steps(steps, network.constants, part, engine)
            except InputError:
                # The float model ran, so it is rounding that has left the host's nodes with no number.
                return Verdict(-EXACT_DB, -EXACT_DB, list(self._criteria)[-1])
            results.append(
                {name: _thinned(arrays[name], each, len(self.every)) for name, each in self._criteria.items()}
            )
        joined = {name: np.concatenate([part[name] for part in results]) for name in self._criteria}
        verdict = judge_all(
            {name: each[chosen] for name, each in self._truths.items()}, joined, self._criteria
        )
        frame = None if verdict.frame is None else int(chosen[verdict.frame])
        return dataclasses.replace(verdict, frame=frame)

    def blame(self, network: Network, chosen: Array) -> Culprit:
        """The step that brings the error at the outputs to half of its whole, found by bisection."""
        steps = [step for step in self._lowered.steps if isinstance(step, Feed | FloatLayer)]
        noise = {0: 0.0, len(steps): 10 ** (-self.judge(network, chosen).margin_db / 10)}
        low, high = 0, len(steps)
        while high - low > 1:
            middle = (low + high) // 2
            noise[middle] = 10 ** (-self.judge(network, chosen, middle).margin_db / 10)
            low, high = (low, middle) if noise[middle] >= noise[len(steps)] / 2 else (middle, high)
        return Culprit(steps[low], -10 * math.log10(max(noise[high] - noise[low], 1e-30)))

    @np.errstate(all="ignore")
    def with_layer_snr(self, network: Network) -> Network:
        """The network with each layer's `snr_db`, on the first few frames."""
        frames, lowered = batches(self._frames, min(self._batch, 16))[0], self._lowered
        exact, scaled = FloatEngine(lowered), Scaled(network, Reference(network))
        run_steps(lowered.steps, lowered.constants, frames, exact)
        try:
            run_steps(network.steps, network.constants, frames, scaled)
        except InputError:
            return network

        def measured(layer: Layer, source: FloatLayer) -> Layer:
            truth, result = (
                windows.region(engine.read(layer.geometry.target), layer.geometry, len(layer.weights))
                for engine in (exact, scaled)
            )
            # A norm's statistics count whole, however little they vary.
            return dataclasses.replace(
                layer, snr_db=typical_snr_db(truth, result, varying=not source.in_norm)
            )

        pairs = zip(network.steps, lowered.steps, strict=True)
        steps = tuple(measured(step, source) if isinstance(step, Layer) else step for step, source in pairs)
        return dataclasses.replace(network, steps=steps)
