"""The blocks that `kiwicha verilog` emits alone, and how `--set` reaches their parameters."""

import inspect
import pkgutil
from collections.abc import Iterable
from typing import Any

from amaranth.lib import wiring

from kiwicha.hw.config import InputError, parse_settings
from kiwicha.hw.dla.xbar import import_primitives

BLOCKS: dict[str, tuple[str, dict[str, Any]]] = {
    "stream-buffer": ("kiwicha.hw.dla:StreamBuffer", {}),
    "filter-buffers": ("kiwicha.hw.dla:FilterBuffers", {}),
    "vectorizer": ("kiwicha.hw.dla:Vectorizer", {}),
    "pe-array": ("kiwicha.hw.dla:PEArray", {}),
    "xbar": ("kiwicha.hw.dla.xbar:Xbar", {}),
    "pool": ("kiwicha.hw.dla.xbar:Pool", {}),
    "norm": ("kiwicha.hw.dla.xbar:Norm", {}),
    "custom-relu": ("kiwicha.hw.dla.xbar:CustomRelu", {}),
    "read-engine": ("kiwicha.hw.bus:ReadEngine", {"data_bits": 64}),
    "policy": ("kiwicha.hw.actor.actor:plain_actor", {}),
    "policy-port": ("kiwicha.hw.actor:PolicyPort", {}),
    "detector": ("kiwicha.hw.actor:Detector", {}),
    "features": ("kiwicha.hw.actor:Features", {}),
    "slow-memory": ("kiwicha.hw.actor:SlowMemory", {}),
    "modulator": ("kiwicha.hw.actor:Modulator", {}),
    "write-engine": ("kiwicha.hw.bus:WriteEngine", {"data_bits": 64}),
}
"""By name: a class or function that makes the block, and a value for each parameter that has no default."""


def build_block(name: str, settings: Iterable[str]) -> tuple[wiring.Component, dict[str, Any]]:
    """The block `name` with `KEY=VALUE` settings, and all the plain parameters that it then has."""
    target, examples = BLOCKS[name]
    make = pkgutil.resolve_name(target)
    declared = inspect.signature(make).parameters
    defaults = {
        key: each.default for key, each in declared.items() if type(each.default) in (int, bool, float, str)
    }
    # The block works these out for itself, unless they are set.
    optional = {key: 0 for key, each in declared.items() if each.annotation == int | None}
    parameters = defaults | examples | parse_settings(settings, optional | defaults | examples)
    if "primitives" in parameters:
        parameters["primitives"] = import_primitives(parameters["primitives"])
    try:
        return make(**parameters), parameters
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None
