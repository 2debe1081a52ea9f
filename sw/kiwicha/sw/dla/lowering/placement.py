"""From a model to layers: find its operations, and keep a quantised one exact."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from kiwicha.hw.dla import DlaConfig

from ...net.net import Net
from ...net.onnx.importer import to_net
from ...net.onnx.rolling import roll_a_cell
from ...net.onnx.specialize import Specialized
from ...net.ops import Dequantize
from ...net.quantize.exact import exact_form
from ...net.quantize.guard import AccuracyError
from ...net.quantize.inexact import after_quantisers, before_quantisers, has_one_truth
from ...net.quantize.ranges import Range
from .gathering import MaskingInput, gathered
from .lower import Lowered, lower
from .plug_ins import find_plug_ins
from .rewrites import split_wide_concats
from .values import NotExactError

_ROUNDED = "the core would round its values, and so change a quantiser's levels"


@dataclass(frozen=True)
class Wishes:
    """How the user, or the search for accuracy, wants a model lowered."""

    config: DlaConfig
    on_host: Mapping[str, str] = field(default_factory=dict)
    """Tensors that the host makes, with the reasons."""
    careful: Collection[str] = frozenset()
    """The norms that take two passes."""
    wide: Collection[str] = frozenset()
    """The convolutions, dense layers and products whose weights get two bytes."""
    seen: Mapping[str, Range] = field(default_factory=dict)
    """What calibration found at the `probes` of an earlier lowering."""
    masking: Mapping[str, MaskingInput] = field(default_factory=dict)
    calibrated: bool = True
    """If not, a quantised model's own scales must do, and they say too little for products of tensors."""
    allow_host: bool = True
    accept_loss: bool = False


def _exactly(net: Net, wishes: Wishes) -> Lowered | None:
    """The host takes what the core cannot do in whole numbers. None if a loss is accepted in its place."""
    on_host = dict(wishes.on_host)
    while True:
        exact = exact_form(net, wishes.config.activation_bits, on_host)
        more = dict.fromkeys(() if wishes.accept_loss else sorted(before_quantisers(exact)), _ROUNDED)
        if not more.keys() - on_host.keys():
            if wishes.allow_host and not wishes.accept_loss:
                last = dict.fromkeys(after_quantisers(exact), "only the host gives the model's own last bits")
            else:
                last = {}
            try:
                return lower(exact, wishes.config, last | on_host, wishes.careful, wishes.wide)
            except NotExactError as error:
                more = {error.tensor: f"to stay exact: {error}"}
        name = next((name for name in more if name not in on_host), None)
        if wishes.accept_loss or name is None:
            return None
        if not wishes.allow_host:
            node = next(node for node in net.model.graph.nodes if name in node.outputs)
            raise AccuracyError(
                f"{net.source} would lose its accuracy, since only the host can run {node} ({more[name]}). "
                "Leave out --no-host; or --accept-loss takes what the core makes of it"
            )
        on_host = more | on_host


def lower_model(model: Specialized, wishes: Wishes) -> Lowered:
    finder = functools.partial(find_plug_ins, wishes.config.plug_ins)
    net = to_net(model, wishes.on_host, finder, masks=True)
    if has_one_truth(net) and (lowered := _exactly(net, wishes)):
        return lowered
    while rolled := roll_a_cell(net, wishes.on_host):
        model, net = rolled, to_net(rolled, wishes.on_host, finder, masks=True)
    if (split := split_wide_concats(model)).graph.nodes != model.graph.nodes:
        net = to_net(split, wishes.on_host, finder, masks=True)
    if wishes.calibrated or not any(isinstance(op, Dequantize) for op in net.ops):
        net = gathered(net, wishes.on_host, wishes.masking)
    return lower(net, wishes.config, wishes.on_host, wishes.careful, wishes.wide, wishes.seen)
