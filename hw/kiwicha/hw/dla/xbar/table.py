"""The table of a function."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from amaranth import Cat, Mux, signed
from amaranth.lib import data

from ...pipeline import Stages, Timed, add_rounded, in_halves, round_half_up
from .primitive import Array, Primitive, Sample
from .widths import (
    TABLE_BITS,
    VALUE_BITS,
)

_STEP_BITS = VALUE_BITS - TABLE_BITS
SEGMENT = data.StructLayout({"start": signed(VALUE_BITS), "rise": signed(VALUE_BITS)})
TABLE_WRITE = data.StructLayout({"enable": 1, "address": TABLE_BITS, "segment": SEGMENT})


class TablePrimitive(Primitive):
    """Any function of one value, as 512 straight segments from the most negative. One DSP block, one RAM.

    The reference takes the 513 `ends` of the segments, and the hardware the write port of its RAM.
    """

    name = "table"
    settings: ClassVar = {"table": 1}
    inputs = ("table_write",)
    switches = ("table",)

    def reference(self, x: Sample[Array], fields: Mapping[str, Any]) -> Sample[Array]:
        if not fields["table"]:
            return x
        ends = np.asarray(fields["ends"], np.int64)
        segment, step = (x.value >> _STEP_BITS) + (1 << TABLE_BITS - 1), x.value & (1 << _STEP_BITS) - 1
        return x.with_value(ends[segment] + round_half_up(np.diff(ends)[segment] * step, _STEP_BITS))

    def hardware(self, s: Stages, x: Sample[Timed], fields: Mapping[str, Timed]) -> Sample[Timed]:
        write, used = TABLE_WRITE(fields["table_write"].now), fields["table"].now
        entry = s.ram(
            1 << TABLE_BITS,
            write=(write.enable, write.address, write.segment.as_value()),
            read=Cat(x.value.now[_STEP_BITS:-1], ~x.value.now[-1]),
            name="segments",
        )
        s.start_after(entry)

        rise = s.register(Mux(used, SEGMENT(entry.now).rise, 0))
        start = s.register(Mux(used, SEGMENT(entry.now).start, x.value.now))
        step = s.register(x.value.now[:_STEP_BITS])
        s.advance()

        product = s.register(rise.now * step.now)
        s.advance()

        halves = s.register(in_halves(product.now, _STEP_BITS))
        s.advance()

        value = s.register(add_rounded(start.now, halves.now), signed(VALUE_BITS))
        return x.with_value(value)

    def never_decreases(self, fields: Mapping[str, Any]) -> bool:
        return bool(np.all(np.diff(np.asarray(fields["ends"], np.int64)) >= 0))
