"""The norm."""

from collections.abc import Mapping
from typing import Any, ClassVar

from ...pipeline import Stages, Timed
from .narrowing import Shift, clipped, shift_and_clip, shifted
from .primitive import Array, Primitive, Sample
from .widths import NORM_BITS


class NormPrimitive(Primitive):
    """Bring an accumulator to a multiplier's width: `saturate(x >> shift)`.

    The channel's bias is already in the accumulator, and the rest of its gain is in the slopes.
    The setting `dropped` is a `Shift`. A digit has one bit less than an activation.
    """

    name = "norm"
    settings: ClassVar = {"dropped": 2}
    coefficients: ClassVar = {"shift": 5}
    switches = ()
    input_bits = None

    def reference(self, x: Sample[Array], fields: Mapping[str, Any]) -> Sample[Array]:
        value, overflows = clipped(
            shifted(x.value, fields["shift"], fields["dropped"], self.activation_bits - 1), NORM_BITS
        )
        return x.with_value(value, x.saturated | overflows)

    def hardware(self, s: Stages, x: Sample[Timed], fields: Mapping[str, Timed]) -> Sample[Timed]:
        how, digit_bits = fields["dropped"].now, self.activation_bits - 1
        value, overflows = shift_and_clip(s, x.value, fields["shift"], how, NORM_BITS, digit_bits)
        saturated = s.register(x.saturated.now | overflows.now)
        return x.with_value(value, saturated)

    def never_decreases(self, fields: Mapping[str, Any]) -> bool:
        return fields["dropped"] != Shift.DIGIT
