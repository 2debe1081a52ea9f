"""One lane of one primitive, as a component of its own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from amaranth import Module, signed
from amaranth.hdl import ShapeLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...parameters import require_whole
from ...pipeline import Stages, flow
from .chain import own_settings
from .custom_relu import CustomReluPrimitive
from .lane import INPUTS, apply_hardware, apply_reference
from .norm import NormPrimitive
from .pool import PoolPrimitive
from .primitive import Array, Primitive, Sample
from .reference import gather_in_turns
from .widths import BIAS_BITS, NORM_BITS, VALUE_BITS

_SAMPLE_FLAGS = {"saturated": 1, "at_low_end": 1}


class PrimitiveBlock(wiring.Component):
    """Any `primitive` alone. Takes a value a cycle, never stalls, and answers after `latency` cycles.

    `i` and `o` have the fields of a `Sample` and the caller's `meta`, and `i` the primitive's coefficients
    and inputs too. `settings` may change only while no value is inside. A user's primitive acts only with
    its setting `on`. One that comes before the norm takes values of `accumulator_bits`.
    """

    latency: int
    i: stream.Interface
    o: stream.Interface
    settings: data.View

    def __init__(self, primitive: Primitive, *, accumulator_bits: int = 44, meta: ShapeLike = 0) -> None:
        require_whole("accumulator_bits", accumulator_bits, NORM_BITS, BIAS_BITS)
        self._primitive, self._pools = primitive, "pool_first" in primitive.inputs
        operands = {"value": signed(primitive.input_bits or accumulator_bits), **_SAMPLE_FLAGS}
        operands |= primitive.coefficients
        operands |= {name: INPUTS[name] for name in primitive.inputs if name != "valid"}
        operands |= {"pool_last": 1} if self._pools else {}
        i, settings = (
            data.StructLayout({**operands, "meta": meta}),
            data.StructLayout(own_settings(type(primitive))),
        )

        # The shape of the result is known only once the datapath has been described.
        trial = Stages()
        results = self._describe(trial, 0, i.from_bits(0), settings.from_bits(0))
        self.latency = trial.cycle
        o = data.StructLayout({"value": results["value"].shape(), **_SAMPLE_FLAGS, "meta": meta})
        super().__init__({"i": In(flow(i)), "o": Out(flow(o)), "settings": In(settings)})

    def reference(self, settings: Mapping[str, int] | None = None, **i: Any) -> dict[str, Array]:
        """The fields of `o` but `meta`, for arrays of those of `i`. Whatever is left out is 0."""
        shape = np.shape(i["value"])
        fields: dict[str, Any] = {name: 0 for name, _ in self.settings.shape()} | dict(settings or {}) | i
        for name, _ in self.i.payload.shape():
            fields[str(name)] = np.broadcast_to(np.asarray(i.get(str(name), 0), np.int64), shape)
        if self._pools:
            fields["gather"] = gather_in_turns(
                fields["pool_first"], fields["pool_last"], self._primitive.interleave
            )
        x = Sample(fields["value"], fields["saturated"] != 0, fields["at_low_end"] != 0)
        return dict(vars(apply_reference(self._primitive, x, fields)))

    def elaborate(self, platform: Any) -> Module:
        m, s = Module(), Stages()
        results = self._describe(s, self.i.valid, self.i.payload, self.settings)
        m.d.comb += self.o.valid.eq(results.pop("valid"))
        m.d.comb += [self.o.payload[name].eq(result) for name, result in results.items()]
        return s.module(m)

    def _describe(self, s: Stages, valid: Any, i: Any, settings: Any) -> dict[str, Any]:
        fields = {name: s.wire(i[name], at.shape, name=name) for name, at in i.shape()}
        fields |= {name: s.steady(settings[name], at.shape, name=name) for name, at in settings.shape()}
        fields["valid"] = s.wire(valid, 1, name="valid", reset=True)
        x = Sample(fields["value"], fields["saturated"], fields["at_low_end"])
        results = {
            name: each.now for name, each in vars(apply_hardware(s, self._primitive, x, fields)).items()
        }
        finished = fields["valid"].now & (fields["pool_last"].now if self._pools else 1)
        return results | {"meta": fields["meta"].now, "valid": finished}


class Norm(PrimitiveBlock):
    """`saturate(value >> shift)`, from `accumulator_bits` to 18, in 4 cycles. Each value has its `shift`.

    The setting `dropped` says what becomes of the bits shifted out: 0 nothing; 1 they make the result odd;
    2 the result is even if all were zero; 3 the high bits go too, and 15 unsigned ones stay.
    """

    def __init__(self, *, accumulator_bits: int = 44, meta: ShapeLike = 0) -> None:
        super().__init__(NormPrimitive(), accumulator_bits=accumulator_bits, meta=meta)


class CustomRelu(PrimitiveBlock):
    """`clip(round(value * slope / 2**fraction) + offset, low, high)`, from 18 bits to 16, in 6 cycles.

    The slopes for `positive` and `negative` values and the `offset` come with each value. The setting
    `slope_fraction` picks a fraction of 17, 14, 11 or 8 bits. Uses one DSP block.
    """

    def __init__(self, *, meta: ShapeLike = 0) -> None:
        super().__init__(CustomReluPrimitive(), meta=meta)


class Pool(PrimitiveBlock):
    """The `maximum`, or else the sum, from a `pool_first` to a `pool_last`, over `2**output_shift`.

    `interleave` pools take the values in turn. `o` is valid 7 cycles after each `pool_last`, and its value is
    saturated to `activation_bits`.
    """

    def __init__(self, *, interleave: int = 1, activation_bits: int = 16, meta: ShapeLike = 0) -> None:
        require_whole("interleave", interleave, 1, 256)
        require_whole("activation_bits", activation_bits, 2, VALUE_BITS)
        super().__init__(PoolPrimitive(activation_bits=activation_bits, interleave=interleave), meta=meta)
