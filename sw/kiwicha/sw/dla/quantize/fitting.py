"""Search for a network that is true to its model: where each node runs, and which frames calibrate."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from kiwicha.hw.config import InputError
from kiwicha.hw.dla import DlaConfig

from ...net.onnx.importer import to_net
from ...net.onnx.specialize import Specialized
from ...net.quantize.accuracy import Verdict
from ...progress import Progress
from ..lowering import IMPRECISE, FloatLayer, Lowered, find_plug_ins, lower, split_wide_concats
from ..network import Array, Feed, Network, Port
from .calibration import (
    bound_ranges,
    calibrate,
    implied_input_peaks,
    transfer_ranges,
    unlike_joins,
    wide_norms,
)
from .guard import Frames, Guard
from .quantizer import Quantizer
from .ranges import Ranges

ASSUMED_PEAK = 32.0
"""Of an input that a QONNX model does not quantise, if no frame says more. It is hls4ml's default."""
_AMPLE_DB = 20
"""With this margin over what is good enough, no better network is sought."""
_WORTHWHILE_DB = 10
"""What leaving out frames, or moving nodes to the host, must gain unless it makes poor results good."""
_MOST_MOVES = 12
_OUTLIER = 8
_NOT_WORTH_MOVING = {"Relu", "LeakyRelu", "PRelu", "BatchNormalization"}


@dataclass(frozen=True)
class Sample:
    """Frames, and the model with their shapes."""

    model: Specialized
    frames: Frames
    numbers: Array | None = None
    """The frames' places among those that the user gave, if some were left out."""


@dataclass(frozen=True)
class Task:
    model: Specialized
    config: DlaConfig
    calibration: Sample | None
    example: Sample | None
    """Frames with the shapes of `model`."""
    example_name: str
    on_host: Mapping[str, str]
    """Tensors that the host makes, with the reasons."""
    progress: Progress

    @property
    def judged(self) -> Sample | None:
        """The frames on which the result is held to the float model."""
        return self.calibration if self.calibration and self.calibration.model is self.model else self.example


@dataclass(frozen=True)
class Fit:
    """One attempt at a task."""

    task: Task
    lowered: Lowered
    ranges: Ranges
    network: Network
    guard: Guard | None
    verdict: Verdict
    warnings: tuple[str, ...]

    def improves_on(self, other: "Fit") -> bool:
        gain = self.verdict.margin_db - other.verdict.margin_db
        return gain >= _WORTHWHILE_DB or (other.verdict.poor and not self.verdict.poor and gain >= 3)


def lowered_for(
    model: Specialized, config: DlaConfig, on_host: Mapping[str, str], careful: Collection[str] = ()
) -> Lowered:
    net = to_net(split_wide_concats(model), on_host, functools.partial(find_plug_ins, config.plug_ins))
    return lower(net, on_host, careful)


def _ranges(task: Task, lowered: Lowered, careful: set[str]) -> tuple[Ranges, list[str]]:
    """From the calibration, or else the model's own grids, or else the example. Also what to warn of."""
    sample, warnings, graph = task.calibration, list[str](), task.model.graph
    if sample is None:
        peaks = implied_input_peaks(lowered, [port.name for port in graph.inputs] if graph.quantizers else [])
        if bounded := bound_ranges(lowered, {tensor: peak or 0 for tensor, peak in peaks.items()}):
            return bounded, warnings
        if sample := task.example:
            warnings.append(f"no --calibration was given, so the model is calibrated on {task.example_name}")
        elif bounded := bound_ranges(
            lowered, {tensor: peak or ASSUMED_PEAK for tensor, peak in peaks.items()}
        ):
            limits = f"-{ASSUMED_PEAK:g} and {ASSUMED_PEAK:g}"
            said = f"{graph.source} does not quantise its input, which is taken to lie between {limits}"
            return bounded, [f"{said}; for another range, give --calibration"]
        else:
            raise InputError(f"{graph.source} is a float model; give typical frames with --calibration")
    shaped = (
        lowered
        if sample.model is task.model
        else lowered_for(sample.model, task.config, task.on_host, careful)
    )
    return transfer_ranges(calibrate(shaped, sample.frames, task.progress), shaped, lowered), warnings


def _network(model: Specialized, lowered: Lowered, quantized: Quantizer, config: DlaConfig) -> Network:
    inputs, outputs = (
        tuple(Port(name, model.shapes[name], model.dtypes[name].name) for name in names)
        for names in ([port.name for port in model.graph.inputs], model.graph.outputs)
    )
    bits = config.activation_bits
    return Network(inputs, outputs, quantized.tensors, quantized.steps, bits, lowered.constants)


def _moved(task: Task, tensors: set[str], reason: str) -> Task:
    return dataclasses.replace(task, on_host=dict.fromkeys(tensors, reason) | dict(task.on_host))


def attempt(task: Task) -> Fit:
    """Lower, calibrate, quantise and judge. Begins again if the ranges call for another lowering."""
    careful: set[str] = set()
    while True:
        lowered = lowered_for(task.model, task.config, task.on_host, careful)
        ranges, warnings = _ranges(task, lowered, careful)
        if wide := wide_norms(lowered, ranges) - careful:
            careful |= wide
        elif unlike := unlike_joins(lowered, ranges) - task.on_host.keys():
            task = _moved(task, unlike, "its inputs differ too much in size to share a scale")
        elif steep := (quantized := Quantizer(lowered, ranges, task.config)).too_steep - task.on_host.keys():
            task = _moved(task, steep, "it is part of a function too steep for the table")
        elif quantized.unfit:
            task = dataclasses.replace(task, on_host={**task.on_host, **quantized.unfit})
        else:
            break
    network = _network(task.model, lowered, quantized, task.config)
    if quantized.thinned:
        warnings.append(
            f"8-bit activations cost accuracy: {quantized.thinned[0]!r} has more levels than the core keeps "
            "of it, since padding or a product needs its zero to be the integer 0"
        )
    guard = task.judged and Guard(task.model, lowered, network, task.judged.frames)
    verdict = guard.judge(network, guard.every, progress=task.progress) if guard else Verdict()
    return Fit(task, lowered, ranges, network, guard, verdict, tuple(warnings))


def _outliers(frames: Frames) -> Array:
    """Whether each frame has a value far beyond those of most frames, in an input or in one feature."""
    found = np.zeros(len(next(iter(frames.values()))), bool)
    for array in frames.values():
        values = array.reshape(len(array), -1).astype(np.float32)
        if not values.size:
            continue
        peaks = np.abs(values - np.median(values.mean(axis=1))).max(axis=1, keepdims=True)
        if array.ndim <= 3:
            peaks = np.hstack([peaks, np.abs(values - np.median(values, axis=0))])
        usual = np.quantile(peaks, 0.8, axis=0, method="lower")
        beyond = (peaks > _OUTLIER * usual) & (usual > 0)
        found |= beyond[:, 0] if beyond.any(axis=1).mean() > 0.25 else beyond.any(axis=1)
    return found


def without_outliers(fit: Fit, allow_host: bool) -> Fit:
    """Calibrated without the frames that lie far out, if the others are much the better for it."""
    task = fit.task
    sample = task.calibration or task.example
    if sample is None or not fit.ranges.measured or fit.verdict.margin_db >= _WORTHWHILE_DB / 2:
        return fit
    found = _outliers(sample.frames)
    if not found.any() or len(found) < 5 * found.sum():
        return fit
    kept = Sample(
        sample.model, {name: array[~found] for name, array in sample.frames.items()}, np.flatnonzero(~found)
    )
    trial = attempt(dataclasses.replace(task, calibration=kept))
    trial = placed(trial) if allow_host else trial
    if trial.verdict.poor or not trial.improves_on(fit):
        return fit
    numbers = np.flatnonzero(found)
    listed = ", ".join(map(str, numbers[:8])) + (f" and {len(numbers) - 8} more" if len(numbers) > 8 else "")
    warning = (
        f"calibration left out frame{'s' * (len(numbers) > 1)} {listed}, whose values lie so far beyond the "
        "other frames' that those would lose their accuracy. Values as large will be clipped"
    )
    return dataclasses.replace(trial, warnings=(*fit.warnings, warning))


def _requantized(fit: Fit, **widths: int) -> Network | None:
    """The same network for a core with other widths, if there is such a core and the sums fit it."""
    try:
        config = dataclasses.replace(fit.task.config, pack_products=False, **widths)
        return _network(fit.task.model, fit.lowered, Quantizer(fit.lowered, fit.ranges, config), config)
    except InputError:
        return None


def _movable(lowered: Lowered, culprit: Feed | FloatLayer) -> list[FloatLayer]:
    """The layers whose nodes the host could take over, to do without the culprit's rounding."""
    if isinstance(culprit, FloatLayer):
        layers = [culprit]
    else:
        layers = [
            layer
            for layer in lowered.layers
            if culprit.target == layer.geometry.other
            or (culprit.target == layer.geometry.source and not layer.macs)
        ]
    return [
        layer
        for layer in layers
        if not layer.in_norm and not (layer.macs and _NOT_WORTH_MOVING.issuperset(layer.ops[1:]))
    ]


def placed(fit: Fit) -> Fit:
    """With those nodes on the host that the activations' bits cannot hold, where that gains much."""
    best, blamed = fit, Counter[tuple[str, ...]]()
    # At 8 bits nothing is precise, and the host is no cure for that.
    ample = _AMPLE_DB if fit.task.config.activation_bits > 8 else 0
    for _ in range(_MOST_MOVES):
        if fit.guard is None or fit.verdict.margin_db >= ample:
            break
        # With wide weights, all the error that is left is the activations'.
        wide, frames = _requantized(fit, weight_bits=16) or fit.network, fit.guard.probed(fit.verdict)
        margin = fit.guard.judge(wide, frames).margin_db
        # The host can gain much only if that is most of the error.
        if margin >= ample or margin > fit.guard.judge(fit.network, frames).margin_db + 3:
            break
        culprit = fit.guard.blame(wide, frames)
        # Where good results have many small causes, none is worth the search.
        layers = _movable(fit.lowered, culprit.step) if culprit.margin_db < max(margin + 6, 0) else []
        # A fault that comes twice, as in the blocks of a deep model, is likely in all the others too.
        blamed.update({tuple(layer.ops) for layer in layers})
        layers += [each for each in fit.lowered.layers if blamed[tuple(each.ops)] > 1 and not each.in_norm]
        tensors = {name for layer in layers for name in (layer.appended if layer.macs else layer.nodes)}
        if not tensors - fit.task.on_host.keys():
            break
        try:
            fit = dataclasses.replace(attempt(_moved(fit.task, tensors, IMPRECISE)), warnings=fit.warnings)
        except InputError:
            break
        best = fit if fit.improves_on(best) else best
    return best


def _cures(fit: Fit, guard: Guard, culprit: Feed | FloatLayer, allow_host: bool) -> Iterator[str]:
    """Options that have been tried, and that leave no result poor."""
    if not allow_host and not placed(fit).verdict.poor:
        yield "leaving out --no-host"
    narrow = [key for key in ("weight_bits", "activation_bits") if getattr(fit.task.config, key) < 16]
    for keys in [[key] for key in narrow] + [narrow] * (len(narrow) > 1):
        network = _requantized(fit, **dict.fromkeys(keys, 16))
        if network and not guard.judge(network, guard.every).poor:
            yield " ".join(f"--set {key}=16" for key in keys)
    layers = [culprit] if isinstance(culprit, FloatLayer) else fit.lowered.readers(culprit.target)
    if allow_host:
        nodes = [node for node in fit.task.model.graph.nodes if node.name in {each.name for each in layers}]
        try:
            trial = placed(attempt(_moved(fit.task, {node.outputs[0] for node in nodes}, "it is pinned")))
        except InputError:
            return
        if nodes and not trial.verdict.poor:
            yield " ".join(f"--on-host {node.name}" for node in nodes)


def accuracy_warning(fit: Fit, allow_host: bool) -> str:
    """What is poor, where the error arises, and a cure if one was found. Empty if nothing is poor."""
    if fit.guard is None or not fit.verdict.poor:
        return ""
    culprit = fit.guard.blame(fit.network, fit.guard.probed(fit.verdict)).step
    where = (
        f"layer {culprit.name!r}" if isinstance(culprit, FloatLayer) else f"rounding {culprit.view.source!r}"
    )
    verdict, sample = fit.verdict, fit.task.judged
    if verdict.frame is not None and sample and sample.numbers is not None:
        verdict = dataclasses.replace(verdict, frame=int(sample.numbers[verdict.frame]))
    cure = next(_cures(fit, fit.guard, culprit, allow_host), None)
    advice = f"On these frames, {cure} cures it" if cure else "No option that was tried cures it"
    return (
        f"quantisation costs much accuracy: {verdict} against onnxruntime. "
        f"The error arises in {where}. {advice}"
    )
