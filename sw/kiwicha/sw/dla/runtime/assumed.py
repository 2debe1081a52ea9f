"""Limits for a network that has none, as far as its scales and tables tell.

Programs of versions 1 and 2 have none, and neither has one that was compiled without frames.
"""

import math
from collections.abc import Iterator

import numpy as np

from ...net.quantize import largest
from ..network import Feed, Fetch, HostStep, Limits, Network, Watch

_FAINT = 256
"""A frame is too faint if it is this far below the calibrated peaks, both going in and coming out."""
_FAINT_FOR_A_GUESS, _USUAL_OF_A_GUESS = 1024, 64
"""Or this far below a range that was guessed. Usual frames may well lie the second factor below it."""
_CHANCE = 1e-7
"""That an ordinary frame of a few values is called faint."""
_FEW_STEPS = 8
_BEND = 0.02
"""The share of a value by which a table's straight segments may miss its function."""
_DIVISOR = {"Div": 1, "Reciprocal": 0, "Log": 0}
"""The input whose relative error is the result's error."""


def free_feeds(network: Network) -> dict[int, str]:
    """The source of each tensor that the host writes, unless the model itself rounds and clips it."""
    feeds = (step for step in network.steps if isinstance(step, Feed))
    return {feed.target: str(feed.view.source) for feed in feeds if not (feed.view.grid or feed.view.steps)}


def divisors(network: Network) -> list[Fetch]:
    """The values of the core that the host divides by, or takes the logarithm of."""
    steps = [step for step in network.steps if isinstance(step, HostStep) and _DIVISOR.keys() & set(step.ops)]
    if not steps:
        return []
    import onnx

    names = {
        name
        for step in steps
        for node in onnx.load_model_from_string(step.model).graph.node
        if node.op_type in _DIVISOR
        for name in node.input[_DIVISOR[node.op_type] :]
    }
    return [step for step in rounded_fetches(network) if step.name in names]


def rounded_fetches(network: Network) -> list[Fetch]:
    """Those of the core's tensors whose scales come from calibration, and not from the model."""
    fetches = (step for step in network.steps if isinstance(step, Fetch))
    return [
        each for each in fetches if isinstance(at := each.view.source, int) and network.tensors[at].peak > 0
    ]


def _floor(network: Network, tensor: int) -> float:
    """Below this, the tensor's values have few steps, or come from a part of a table that bends too much."""
    levels = _FEW_STEPS if network.activation_bits > 8 else 1
    for layer in network.layers:
        if layer.geometry.target == tensor and layer.table is not None:
            entries = layer.table / 2.0 ** layer.settings["output_shift"]
            # Rounding alone bends the entries by up to 2.
            missed = (np.abs(np.diff(entries, 2)) - 2) / 8
            middle = np.abs(entries[1:-1])
            poor = (missed > _BEND * middle) & (middle < np.abs(entries).max() / _FEW_STEPS)
            levels = max(levels, 2 * middle[poor].max(initial=0))
    return float(levels * network.tensors[tensor].scales.min())


def by_chance(network: Network, tensors: tuple[int, ...]) -> float:
    """The share of a usual size down to which all values of these tensors may lie near zero by chance."""
    return _CHANCE ** (1 / max(sum(math.prod(network.tensors[at].shape) for at in tensors), 1))


def _watches(network: Network) -> Iterator[Watch]:
    feeds = [step for step in network.steps if isinstance(step, Feed)]
    fed, tensors = tuple(feed.target for feed in feeds), network.tensors
    ends = tuple(dict.fromkeys([*fed, *(int(step.view.source) for step in rounded_fetches(network))]))
    if 0 < (usual := min((tensors[at].peak / tensors[at].scale for at in ends), default=0)) < math.inf:
        yield Watch(ends, usual * min(1 / _FAINT, by_chance(network, fed)), math.inf, usual / 8, math.inf)
    # A quantised model may leave an input open, whose range is then a guess.
    full, inputs = largest(network.activation_bits), [port.name for port in network.inputs]
    for at, source in free_feeds(network).items():
        if source in inputs and not tensors[at].peak:
            least = full * min(1 / _FAINT_FOR_A_GUESS, by_chance(network, (at,)) / _USUAL_OF_A_GUESS)
            yield Watch((at,), least, math.inf, full / _USUAL_OF_A_GUESS, math.inf)


def limits_of(network: Network) -> Limits:
    if network.limits:
        return network.limits
    floors = {step.name: _floor(network, int(step.view.source)) for step in divisors(network)}
    return Limits(tuple(_watches(network)), floors)
