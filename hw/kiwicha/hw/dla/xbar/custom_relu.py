"""The custom ReLU."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from amaranth import Mux, signed

from ...pipeline import Stages, Timed, add_rounded, in_halves, less, round_half_up
from .primitive import Array, Primitive, Sample
from .widths import (
    NORM_BITS,
    OFFSET_BITS,
    SLOPE_FRACTIONS,
    VALUE_BITS,
)


class CustomReluPrimitive(Primitive):
    """`clip(round(x * slope / 2**fraction) + offset, low, high)`, with one slope for each sign.

    The slopes also requantise, and with the offset they carry a norm that follows. One DSP block.
    Reaching a bound counts as saturation only if the settings say so; a zero slope clears it.
    """

    name = "custom_relu"
    settings: ClassVar = {
        "slope_fraction": 2,
        "low": signed(VALUE_BITS),
        "high": signed(VALUE_BITS),
        "low_saturates": 1,
        "high_saturates": 1,
    }
    coefficients: ClassVar = {
        "positive": signed(NORM_BITS),
        "negative": signed(NORM_BITS),
        "offset": signed(OFFSET_BITS),
    }
    switches = ()
    input_bits = NORM_BITS

    def reference(self, x: Sample[Array], fields: Mapping[str, Any]) -> Sample[Array]:
        negative = x.value < 0
        one_slope = np.array_equal(fields["negative"], fields["positive"])
        slope = (
            fields["positive"] if one_slope else np.where(negative, fields["negative"], fields["positive"])
        )
        total = round_half_up(x.value * slope, SLOPE_FRACTIONS[fields["slope_fraction"]]) + fields["offset"]
        below, above = total < fields["low"], total > fields["high"]
        saturated = x.saturated & (slope != 0)
        if not (below.any() or above.any()):
            return Sample(total, saturated, negative)
        saturated[above], saturated[below] = fields["high_saturates"], fields["low_saturates"]
        return Sample(np.clip(total, fields["low"], fields["high"]), saturated, below | negative & ~above)

    def hardware(self, s: Stages, x: Sample[Timed], fields: Mapping[str, Timed]) -> Sample[Timed]:
        negative = s.wire(x.value.now[-1])
        slope = s.register(Mux(negative.now, fields["negative"].now, fields["positive"].now))
        s.advance()

        product = s.register(x.value.now * slope.now)
        earlier = s.register(x.saturated.now & slope.now.any(), name="saturated_earlier")
        s.advance()

        code = fields["slope_fraction"].now
        cuts = [in_halves(product.now, fraction) for fraction in SLOPE_FRACTIONS]
        halves = s.register(Mux(code[1], Mux(code[0], cuts[3], cuts[2]), Mux(code[0], cuts[1], cuts[0])))
        s.advance()

        total = s.register(add_rounded(fields["offset"].now, halves.now))
        s.advance()

        low, high = fields["low"].now, fields["high"].now
        below = s.register(less(total.now, low))
        above = s.register(less(high, total.now))
        within = s.register(total.now[:VALUE_BITS].as_signed())
        s.advance()

        value = s.register(Mux(below.now, low, Mux(above.now, high, within.now)))
        unless_below = Mux(above.now, fields["high_saturates"].now, earlier.now)
        saturated = s.register(Mux(below.now, fields["low_saturates"].now, unless_below))
        at_low_end = s.register(below.now | negative.now & ~above.now)
        return Sample(value, saturated, at_low_end)

    def never_decreases(self, fields: Mapping[str, Any]) -> bool:
        return bool(np.all(fields["positive"] >= 0) and np.all(fields["negative"] >= 0))
