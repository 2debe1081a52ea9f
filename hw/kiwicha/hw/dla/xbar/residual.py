"""Adding a second tensor, or multiplying by one."""

from collections.abc import Mapping
from typing import Any, ClassVar

from amaranth import Mux, signed

from ...pipeline import Stages, Timed, add_rounded, in_halves, round_half_up
from .narrowing import clip, clipped
from .primitive import Array, Primitive, Sample
from .widths import (
    NORM_BITS,
    RESIDUAL_FRACTION,
)


class ResidualPrimitive(Primitive):
    """`x + round(other * residual_scale / 2**14)`, or `round(other * x / 2**14)`. One DSP block."""

    name = "residual"
    settings: ClassVar = {"add": 1, "multiply": 1}
    coefficients: ClassVar = {"residual_scale": signed(NORM_BITS)}
    inputs = ("other",)
    switches = ("add", "multiply")
    input_bits = NORM_BITS

    def reference(self, x: Sample[Array], fields: Mapping[str, Any]) -> Sample[Array]:
        if fields["multiply"]:
            total = round_half_up(fields["other"] * x.value, RESIDUAL_FRACTION)
        elif fields["add"]:
            total = x.value + round_half_up(fields["other"] * fields["residual_scale"], RESIDUAL_FRACTION)
        else:
            return x
        value, overflows = clipped(total, NORM_BITS)
        return x.with_value(value, x.saturated | overflows)

    def hardware(self, s: Stages, x: Sample[Timed], fields: Mapping[str, Timed]) -> Sample[Timed]:
        add, multiply = fields["add"].now, fields["multiply"].now
        other = s.register(Mux(add | multiply, fields["other"].now, 0))
        factor = s.register(Mux(multiply, x.value.now, fields["residual_scale"].now))
        own = s.wire(Mux(multiply, 0, x.value.now))
        s.advance()

        product = s.register(in_halves(other.now * factor.now, RESIDUAL_FRACTION))
        s.advance(2)  # the second is for the wire from the DSP block

        total = s.register(add_rounded(own.now, product.now))
        s.advance()

        kept, overflows = clip(s, total, NORM_BITS)
        value = s.register(kept.now)
        saturated = s.register(x.saturated.now | overflows.now)
        return x.with_value(value, saturated)
