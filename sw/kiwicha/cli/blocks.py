"""The blocks that `kiwicha verilog` emits alone, and how `--set` reaches their parameters."""

import inspect
import pkgutil
from collections.abc import Iterable
from typing import Any

from amaranth.lib import wiring

from kiwicha.hw.config import InputError, parse_settings

BLOCKS: dict[str, tuple[str, dict[str, Any]]] = {
    "read-engine": ("kiwicha.hw.bus:ReadEngine", {"data_bits": 64}),
    "write-engine": ("kiwicha.hw.bus:WriteEngine", {"data_bits": 64}),
}
"""By name: a class or function that makes the block, and a value for each parameter that has no default."""


def build_block(name: str, settings: Iterable[str]) -> tuple[wiring.Component, dict[str, Any]]:
    """The block `name` with `KEY=VALUE` settings, and all the plain parameters that it then has."""
    target, examples = BLOCKS[name]
    make = pkgutil.resolve_name(target)
    defaults = {
        key: parameter.default
        for key, parameter in inspect.signature(make).parameters.items()
        if type(parameter.default) in (int, bool, float, str)
    }
    parameters = defaults | examples | parse_settings(settings, defaults | examples)
    try:
        return make(**parameters), parameters
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None
