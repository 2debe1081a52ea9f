"""Measure what quantisation costs, layer by layer and against onnxruntime, and say if that is much."""

import dataclasses
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from kiwicha.hw.dla import DlaConfig

from ...graph.specialize import Specialized, float_model
from ...quantize import snr_db
from .. import windows
from ..lowering import FloatLayer, Lowered
from ..network import Array, Feed, Fetch, Layer, Network
from ..reference import Reference
from ..runtime.frames import batches
from ..runtime.host import Scaled, batch_size, run_steps
from .calibration import FloatEngine, Range, Ranges

POOR_DB = 20
"""Results that the core hands to the host should be this far above their error."""
POOR_QUANTIZED_DB = 12
"""A quantised model's own rounding makes runtimes disagree by more."""
_POOR_ELEMENTWISE_DB = 30
_MOST_FRAMES = 16


@dataclass(frozen=True)
class Measurement:
    network: Network
    """With each layer's `snr_db`."""
    warning: str
    too_coarse: set[str]
    """Tensors of element-wise nodes at the model's ends, whose channels no one scale serves."""


def measure(
    network: Network, lowered: Lowered, model: Specialized, frames: dict[str, Array], config: DlaConfig
) -> Measurement:
    """Compare the reference with the float layers and with onnxruntime, on the first few frames."""
    frames = batches(frames, min(batch_size(lowered.tensors), _MOST_FRAMES))[0]
    exact, reference = FloatEngine(lowered, Ranges(defaultdict(Range), measured=True)), Reference(network)
    run_steps(lowered.steps, lowered.constants, frames, exact)
    scaled = Scaled(network, reference)
    with np.errstate(all="ignore"):
        results = run_steps(network.steps, network.constants, frames, scaled)

    def measured(layer: Layer) -> Layer:
        target = layer.geometry.target
        truth, result = (
            windows.region(engine.read(target), layer.geometry, len(layer.weights))
            for engine in (exact, scaled)
        )
        return dataclasses.replace(layer, snr_db=min(max(snr_db(truth, result), -200.0), 200.0))

    network = dataclasses.replace(
        network, steps=tuple(measured(step) if isinstance(step, Layer) else step for step in network.steps)
    )

    floats = [step for step in lowered.steps if isinstance(step, FloatLayer)]
    fed = {step.target for step in network.steps if isinstance(step, Feed) and not step.view.grid}
    warning, too_coarse = _against_onnxruntime(network, model, frames, results, config), set[str]()
    for layer, float_layer in zip(network.layers, floats, strict=True) if config.activation_bits > 8 else ():
        geometry = layer.geometry
        if geometry.source in fed and not layer.macs and (layer.snr_db or 0) < _POOR_ELEMENTWISE_DB:
            too_coarse.update(float_layer.appended)
        if _loses_outputs(network, float_layer, exact.read(geometry.target)):
            too_coarse.update(float_layer.appended)
            warning = warning or (
                f"quantisation costs much accuracy: some outputs of layer {layer.name!r} are too small "
                "beside the "
                "others to share their scale. Train on outputs of like size, and rescale them afterwards"
            )
    return Measurement(network, warning, too_coarse)


def _loses_outputs(network: Network, layer: FloatLayer, truth: Array) -> bool:
    """Whether the layer gives the host a vector with an entry that is always just a few steps."""
    target = layer.geometry.target
    fetched = any(isinstance(step, Fetch) and step.view.source == target for step in network.steps)
    if not fetched or layer.function or layer.grid or len(truth) < 2 or truth[0].size != truth.shape[-1]:
        return False
    steps = np.abs(truth) / network.tensors[target].scale
    return bool(((steps > 0) & (steps < 8)).all(axis=0).any())


def _against_onnxruntime(
    network: Network,
    model: Specialized,
    frames: dict[str, Array],
    results: dict[str, Array],
    config: DlaConfig,
) -> str:
    """A warning if what the core hands to the host, or one of the model's outputs, is poor."""
    made = {name for node in model.graph.nodes for name in node.outputs} - model.varying
    fetches = [
        step for step in network.steps if isinstance(step, Fetch) and isinstance(step.view.source, int)
    ]
    least = {fetch.name: POOR_QUANTIZED_DB if fetch.view.grid else POOR_DB for fetch in fetches}
    if not any(fetch.view.grid for fetch in fetches):
        least |= {port.name: POOR_DB for port in network.outputs if np.dtype(port.dtype).kind == "f"}
    names = [name for name in least if name in made]
    if not (names and network.layers):
        return ""
    oracle = float_model(model.graph, names)
    truths = [
        oracle({key: np.asarray(array[0]) for key, array in frame.items()}) for frame in batches(frames, 1)
    ]
    for name in names:
        truth = np.stack([each[name] for each in truths])
        defined = np.isfinite(truth)
        with np.errstate(all="ignore"):
            snr = snr_db(truth[defined], results[name][defined])
        if not snr >= least[name]:
            narrow = [
                f"--set {key}=16" for key in ("activation_bits", "weight_bits") if getattr(config, key) < 16
            ]
            cures = " or ".join(
                [*narrow, "calibration frames without outliers", "channels of like size in that layer"]
            )
            return (
                f"quantisation costs much accuracy: {name!r} is only {snr:.1f} dB above its error against "
                f"onnxruntime. Layer {_noisiest(network).name!r} adds the most error. Try {cures}"
            )
    return ""


def _noisiest(network: Network) -> Layer:
    noise, added = defaultdict[int | None, float](float), []
    for layer in network.layers:
        geometry, own = layer.geometry, 10 ** (-(layer.snr_db or 0) / 10)
        added.append(own - max(noise[geometry.source], noise[geometry.other]))
        noise[geometry.target] = max(noise[geometry.target], own)
    return network.layers[int(np.argmax(added))]
