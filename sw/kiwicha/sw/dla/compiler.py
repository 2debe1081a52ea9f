"""ONNX in, program out: fix shapes, lower, calibrate, quantise, measure the loss, and schedule."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kiwicha.hw.config import InputError
from kiwicha.hw.dla import DlaConfig

from ..graph import Graph, read_graph
from ..graph.specialize import BatchError, Specialized, specialize
from ..progress import Progress, quiet
from .lowering import Lowered, lower
from .network import Array, Feed, Fetch, Network, Port
from .program import Program
from .quantize.accuracy import measure
from .quantize.calibration import (
    SAMPLED_WINDOWS,
    FloatEngine,
    Range,
    Ranges,
    bound_ranges,
    transfer_ranges,
    unlike_joins,
)
from .quantize.quantizer import Quantizer
from .runtime.frames import Inputs, as_frames, batches
from .runtime.host import batch_size, run_steps
from .schedule import schedule

_log = logging.getLogger("kiwicha")


@dataclass(frozen=True)
class NodePlace:
    """Where a node runs. `reason` says why that is the host."""

    name: str
    op: str
    on_host: bool
    reason: str = ""


def _graph(model: Any) -> Graph:
    return model if isinstance(model, Graph) else read_graph(model)


def _specialize(
    graph: Graph, inputs: Inputs | None, source: str
) -> tuple[Specialized, dict[str, Array] | None]:
    """The graph for the shapes of `inputs`, or else for its own, and those inputs as frames."""

    def attempt(split: bool) -> tuple[Specialized, dict[str, Array] | None]:
        if inputs is not None:
            frames = as_frames(graph.inputs, inputs, source, split=split)
            return specialize(graph, {name: array.shape[1:] for name, array in frames.items()}), frames
        shapes: dict[str, Any] = {}
        for port in graph.inputs:
            if port.shape is None or None in port.shape[1:]:
                raise InputError(
                    f"{graph.source}: the input {port.name!r} has a dynamic shape; "
                    "fix it with calibration frames"
                )
            shapes[port.name] = port.shape and (1 if split else port.shape[0] or 1, *port.shape[1:])
        return specialize(graph, shapes), None

    if not graph.inputs:
        raise InputError(f"{graph.source} has no inputs")
    try:
        return attempt(split=True)
    except BatchError as error:
        try:
            return attempt(split=False)
        except InputError:
            raise error from None


def _calibrate(lowered: Lowered, frames: dict[str, Array], progress: Progress) -> Ranges:

    ranges = Ranges(defaultdict(Range), measured=True)
    parts = batches(frames, batch_size(lowered.tensors))
    for done, part in enumerate(parts):
        progress("Calibrating", done, len(parts))
        run_steps(
            lowered.steps,
            lowered.constants,
            part,
            FloatEngine(lowered, ranges, -(-SAMPLED_WINDOWS // len(parts))),
        )
    return ranges


def _report_host(model: Specialized, lowered: Lowered, allow_host: bool) -> None:
    graph = model.graph
    readers = {name: node for node in graph.nodes for name in node.inputs}

    def is_final_softmax(node: Any) -> bool:
        later = readers.get(node.outputs[0])
        return node.op == "Softmax" and (
            later is None or later.op in ("Identity", "QuantizeLinear", "Reshape", "Cast")
        )

    listed = [f"{node} ({reason})" for node, reason in lowered.reasons.items() if not is_final_softmax(node)]
    if not listed:
        return
    named = "; ".join(listed[:8]) + (f"; and {len(listed) - 8} more" if len(listed) > 8 else "")
    if not allow_host:
        raise InputError(
            f"{graph.source}: the core cannot run {named}. Change the model, or let the host run that"
        )
    inputs = {port.name for port in graph.inputs}
    crossings = [step for step in lowered.steps if isinstance(step, Feed) and step.view.source not in inputs]
    crossings += [
        step
        for step in lowered.steps
        if isinstance(step, Fetch) and isinstance(step.view.source, int) and step.name not in graph.outputs
    ]
    moved = 2 * sum(step.view.index.size for step in crossings)
    _log.warning(
        "the host will run %s. That moves %s more bytes a frame between core and host", named, f"{moved:,}"
    )


def compile_model(
    model: Any,
    calibration: Inputs | None = None,
    *,
    config: DlaConfig | None = None,
    example: Inputs | None = None,
    allow_host: bool = True,
    progress: Progress = quiet,
    names: Mapping[str, str] | None = None,
) -> Program:
    """Compile an ONNX file or `onnx.ModelProto` for the core `config` (by default `small`).

    `calibration` holds typical frames: an array, or one for each input by name. A model that is
    already quantised needs none. `example` fixes dynamic dimensions if the calibration frames have
    other ones, and stands in for them, with a warning, if there are none. Without `allow_host`, a
    node that the core cannot run is refused, except a final Softmax. `names` says what to call
    "calibration" and "example" in messages.
    """

    config, graph = config or DlaConfig(), _graph(model)
    names = {"calibration": "the calibration", "example": "the input", **(names or {})}
    sample = None if calibration is None else _specialize(graph, calibration, names["calibration"])
    fixed, frames = sample if sample and example is None else _specialize(graph, example, names["example"])
    if sample and sample[0].shapes == fixed.shapes:
        sample = fixed, sample[1]

    inputs, outputs = (
        tuple(Port(name, fixed.shapes[name], fixed.dtypes[name].name) for name in group)
        for group in ([port.name for port in graph.inputs], graph.outputs)
    )

    # Each round that finds nodes which the core computes too coarsely gives them to the host.
    on_host: dict[str, str] = {}
    while True:
        lowered = lower(fixed, on_host)
        if not allow_host:
            _report_host(fixed, lowered, allow_host)
        if sample or (ranges := bound_ranges(lowered)) is None:
            shaped, samples = sample or (fixed, frames)
            if samples is None:
                raise InputError(f"{graph.source} is a float model; give typical frames with --calibration")
            if sample is None:
                _log.warning("no --calibration was given, so the model is calibrated on %s", names["example"])
            sample, other = (shaped, samples), lowered if shaped is fixed else lower(shaped, on_host)
            ranges = transfer_ranges(_calibrate(other, samples, progress), other, lowered)
        if unlike := unlike_joins(lowered, ranges) - on_host.keys():
            on_host |= dict.fromkeys(unlike, "its inputs differ too much in size to share a scale")
            continue
        quantized = Quantizer(lowered, ranges, config)
        if steep := quantized.too_steep - on_host.keys():
            on_host |= dict.fromkeys(steep, "it is part of a function too steep for the table")
            continue
        tensors, steps = tuple(quantized.tensors), tuple(quantized.steps)
        network = Network(inputs, outputs, tensors, steps, config.activation_bits, lowered.constants)
        if (checked := sample[1] if sample and sample[0] is fixed else frames) is None:
            break
        found = measure(network, lowered, fixed, checked, config)
        network, coarse = found.network, found.too_coarse - on_host.keys()
        if not (coarse and allow_host):
            if found.warning:
                _log.warning("%s", found.warning)
            break
        on_host |= dict.fromkeys(coarse, "its channels differ too much in size or offset to share a scale")
    _report_host(fixed, lowered, allow_host)
    return Program(config, network, schedule(network, config, progress))


def inspect_model(model: Any, example: Inputs | None = None) -> list[NodePlace]:
    """Where each node that is no constant will run. `example` fixes dynamic dimensions.

    Calibration may still move element-wise nodes to the host, if the core would lose accuracy on them.
    """

    fixed, _ = _specialize(_graph(model), example, "the input")
    reasons = {
        (node.name, node.outputs[0].partition(":real")[0]): why
        for node, why in lower(fixed, {}).reasons.items()
    }
    keys = [(node, (node.name, node.outputs[0])) for node in fixed.graph.nodes]
    return [NodePlace(node.name, node.op, key in reasons, reasons.get(key, "")) for node, key in keys]
