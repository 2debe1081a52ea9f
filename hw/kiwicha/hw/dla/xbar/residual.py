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
    """`x + round(other * residual_scale / 2**14)`, or `round(other * x / 2**14)`. One DSP block.

    With `square`, x is its own other operand.
    """

    name = "residual"
    settings: ClassVar = {"add": 1, "multiply": 1, "square": 1}
    coefficients: ClassVar = {"residual_scale": signed(NORM_BITS)}
    inputs = ("other",)
    switches = ("add", "multiply", "square")
    input_bits = NORM_BITS

    def reference(self, x: Sample[Array], fields: Mapping[str, Any]) -> Sample[Array]:
        if fields["square"]:
            total = round_half_up(x.value * x.value, RESIDUAL_FRACTION)
        elif fields["multiply"]:
            total = round_half_up(fields["other"] * x.value, RESIDUAL_FRACTION)
        elif fields["add"]:
            total = x.value + round_half_up(fields["other"] * fields["residual_scale"], RESIDUAL_FRACTION)
        else:
            return x
        value, overflows = clipped(total, NORM_BITS)
        return x.with_value(value, x.saturated | overflows)

    def hardware(self, s: Stages, x: Sample[Timed], fields: Mapping[str, Timed]) -> Sample[Timed]:
        square, multiply = fields["square"].now, fields["multiply"].now | fields["square"].now
        other = s.register(
            Mux(square, x.value.now, Mux(fields["add"].now | multiply, fields["other"].now, 0))
        )
        factor = s.register(Mux(multiply, x.value.now, fields["residual_scale"].now))
        own = s.wire(Mux(multiply, 0, x.value.now))
        s.advance()

        product = s.register(other.now * factor.now)
        s.advance()

        halves = s.register(in_halves(product.now, RESIDUAL_FRACTION))
        s.advance()

        total = s.register(add_rounded(own.now, halves.now))
        s.advance()

        kept, overflows = clip(s, total, NORM_BITS)
        value = s.register(kept.now)
        saturated = s.register(x.saturated.now | overflows.now)
        return x.with_value(value, saturated)
