"""The activation that comes before the norm."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from amaranth import Mux

from ...pipeline import Stages, Timed
from .primitive import Array, Primitive, Sample


class ActivationPrimitive(Primitive):
    """ReLU on an accumulator. A layer whose norm comes first leaves it off, and uses the custom ReLU."""

    name = "activation"
    settings: ClassVar = {"relu": 1}
    switches = ("relu",)
    input_bits = None

    def reference(self, x: Sample[Array], fields: Mapping[str, Any]) -> Sample[Array]:
        return x.with_value(np.maximum(x.value, 0)) if fields["relu"] else x

    def hardware(self, s: Stages, x: Sample[Timed], fields: Mapping[str, Timed]) -> Sample[Timed]:
        activated = s.register(Mux(fields["relu"].now & x.value.now[-1], 0, x.value.now))
        return x.with_value(activated)

    def never_decreases(self, fields: Mapping[str, Any]) -> bool:
        return True
