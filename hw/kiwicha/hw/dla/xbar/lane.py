"""One primitive's turn in a lane, with the bypass and the saturation that the Xbar adds to a user's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from amaranth import Mux, signed

from ...config import InputError
from ...pipeline import Stages, Timed
from .narrowing import clip, clipped
from .primitive import SWITCH, Array, Primitive, Sample
from .table import TABLE_WRITE
from .widths import VALUE_BITS

INPUTS = {"other": signed(VALUE_BITS), "table_write": TABLE_WRITE, "valid": 1, "pool_first": 1, "padding": 1}
"""The shapes of what a primitive may list in its `inputs`."""


def is_on(primitive: Primitive, fields: Mapping[str, Any]) -> bool:
    switches = (SWITCH,) if primitive.switches is None else primitive.switches
    return not switches or any(fields[switch] for switch in switches)


def _checked(primitive: Primitive, method: str, result: Any, kind: type) -> Any:
    if not (isinstance(result, Sample) and isinstance(result.value, kind)):
        raise InputError(
            f"`{method}` of the primitive {primitive.name!r} must return x.with_value({kind.__name__})"
        )
    return result


def apply_reference(primitive: Primitive, x: Sample[Array], fields: Mapping[str, Any]) -> Sample[Array]:
    if not is_on(primitive, fields):
        return x
    result = _checked(primitive, "reference", primitive.reference(x, fields), np.ndarray)
    if primitive.switches is not None:
        return result
    if result.value.dtype.kind not in "biu":
        raise InputError(f"`reference` of the primitive {primitive.name!r} must give integers")
    value, overflows = clipped(result.value.astype(np.int64), VALUE_BITS)
    return Sample(value, result.saturated | overflows, np.where(overflows, value < 0, result.at_low_end))


def apply_hardware(
    s: Stages, primitive: Primitive, x: Sample[Timed], fields: Mapping[str, Timed]
) -> Sample[Timed]:
    """Leaves `s` in the cycle in which the result appears."""
    result = _checked(primitive, "hardware", primitive.hardware(s, x, fields), Timed)
    s.start_after(x.value, result.value, result.saturated, result.at_low_end)
    if primitive.switches is not None:
        return result
    wide = s.wire(result.value.now, signed(len(result.value) + 1))
    kept, overflows = clip(s, wide, VALUE_BITS)
    on = fields[SWITCH].now
    value = s.register(Mux(on, kept.now, x.value.now))
    saturated = s.register(Mux(on, result.saturated.now | overflows.now, x.saturated.now))
    end = Mux(overflows.now, wide.now[-1], result.at_low_end.now)
    at_low_end = s.register(Mux(on, end, x.at_low_end.now))
    s.advance()
    return Sample(value, saturated, at_low_end)
