"""The Xbar: lanes that turn the PE array's sums into activations."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from amaranth import Cat, Const, Module, Mux, Shape, Signal, signed
from amaranth.hdl import ShapeLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...config import InputError
from ...parameters import powers_of_two, require_among, require_whole
from ...pipeline import READ_LATENCY, Stages, Timed, flow
from ..banks import fill_flow
from .chain import (
    DEFAULT_PRIMITIVES,
    Kind,
    Primitives,
    chain,
    coefficient_bits,
    key,
    own_settings,
    settings_layout,
)
from .coefficients import Coefficients, entry_writes
from .fills import FILL_LATENCY, deal, entry_words, whole_entries
from .lane import INPUTS, apply_hardware
from .primitive import Array, Sample
from .reference import gather_in_turns, run_chain
from .table import SEGMENT
from .widths import BIAS_BITS, NORM_BITS, TABLE_BITS, VALUE_BITS

_TO_TOTAL = READ_LATENCY + 2
"""Cycles to read a bias or a partial sum, choose between them, and add."""
_FLAGS = ("suspend", "resume", "pool_first", "pool_last", "padding")


@functools.cache
def _latency(kinds: tuple[Kind, ...]) -> int:
    s = Stages()
    value, no = s.wire(Signal(signed(BIAS_BITS))), s.constant(0, 1)
    x = Sample(value, no, no)
    for kind in kinds:
        shapes = {**own_settings(kind), **kind.coefficients, **{name: INPUTS[name] for name in kind.inputs}}
        fields = {name: s.wire(0, Shape.cast(shape)) for name, shape in shapes.items()}
        x = apply_hardware(s, kind(), x, fields)
    return _TO_TOTAL + s.cycle + 1


def xbar_latency(primitives: Primitives = DEFAULT_PRIMITIVES) -> int:
    """Cycles from `i` to `o` of an Xbar with these primitives, whatever its other parameters."""
    return _latency(chain(primitives))


class Xbar(wiring.Component):
    """Adds each channel's bias to its sum, and passes the total through the `primitives` in turn.

    Takes a word of `lanes` sums each cycle, and never stalls. With ours, a lane has three DSP blocks.

    `i` names three words of its RAMs: the `coefficients` of its channels, the `residual` that is added or
    multiplied, and a `partial` sum. `suspend` keeps the total there and ends the word's way; `resume`
    takes that in the place of the bias, `resume_distance` cycles later or more. The other words go to
    `interleave` pools in turn, each from a `pool_first` to a `pool_last`.
    `padding` leaves a word out of a maximum.

    `o` is valid `latency` cycles after each `pool_last`. Its `word` has 16 bits for each lane, and its `meta`
    is that of `i`, valid or not. `settings` may change only while no word is inside.

    Each fill writes a memory word of `16 * lanes` bits, which can be read `fill_latency` cycles later. The
    words of one channel's coefficients, or of one segment of the table, must come in order.

    A sum has `sum_bits`, a total `accumulator_bits` and a result `activation_bits`. The RAMs have
    `partial_words`, `coefficient_words` and `residual_words`.
    """

    resume_distance = _TO_TOTAL + 1
    fill_latency = FILL_LATENCY
    latency: int
    i: stream.Interface
    o: stream.Interface
    settings: data.View
    """What a layer sets once, in `settings_layout(primitives)`."""
    coefficient_fill: stream.Interface
    """Writes the channels' coefficients, each in `coefficient_layout(primitives)`."""
    residual_fill: stream.Interface
    """Writes the second tensor."""
    table_fill: stream.Interface
    """Writes the segments of the table."""

    def __init__(
        self,
        *,
        lanes: int = 4,
        sum_bits: int = 32,
        accumulator_bits: int = 44,
        activation_bits: int = 16,
        interleave: int = 1,
        partial_words: int = 512,
        coefficient_words: int = 128,
        residual_words: int = 1024,
        primitives: Primitives = DEFAULT_PRIMITIVES,
        meta: ShapeLike = 0,
    ) -> None:
        require_among("lanes", lanes, powers_of_two(1, 256))
        require_whole("accumulator_bits", accumulator_bits, NORM_BITS, BIAS_BITS)
        require_whole("sum_bits", sum_bits, 2, accumulator_bits)
        require_whole("activation_bits", activation_bits, 2, VALUE_BITS)
        require_whole("interleave", interleave, 1, 256)
        depths = {"coefficients": coefficient_words, "residual": residual_words, "partial": partial_words}
        for name, depth in depths.items():
            require_whole(f"{name.removesuffix('s')}_words", depth, 2, 1 << 20)
        self._lanes, self._accumulator_bits, self._depths = lanes, accumulator_bits, depths
        self._activation_bits, self._interleave = activation_bits, interleave
        self._kinds = kinds = chain(primitives)
        self.latency = _latency(kinds)

        word_bits, sums = lanes * VALUE_BITS, data.ArrayLayout(signed(sum_bits), lanes)
        addresses = {name: range(depth) for name, depth in depths.items()}
        i = data.StructLayout({"sums": sums, **addresses, **dict.fromkeys(_FLAGS, 1), "meta": meta})
        o = data.StructLayout({"word": word_bits, "saturated": lanes, "meta": meta})
        row_words = coefficient_bits(kinds) // VALUE_BITS
        super().__init__(
            {
                "i": In(flow(i)),
                "o": Out(flow(o)),
                "settings": In(settings_layout(kinds)),
                "coefficient_fill": In(fill_flow(words=coefficient_words * row_words, word_bits=word_bits)),
                "residual_fill": In(fill_flow(words=residual_words, word_bits=word_bits)),
                "table_fill": In(
                    fill_flow(words=entry_words(SEGMENT.size, word_bits) << TABLE_BITS, word_bits=word_bits)
                ),
            }
        )

    def reference(
        self,
        words: Mapping[str, Any],
        settings: Mapping[str, int],
        coefficients: Mapping[str, Array],
        residuals: Array | None = None,
        table: Array | None = None,
    ) -> tuple[Array, Array]:
        """The values and the `saturated` flags that `o` gives, as (words, lanes).

        `words` has an array for each field of `i`, where one that is left out is 0. Each of `coefficients`,
        and `residuals`, is (address, lanes). `table` holds the 513 ends of the segments.
        """
        totals, partials = np.array(words["sums"], np.int64), dict[int, Array]()
        i = {name: np.broadcast_to(words.get(name, 0), len(totals)) for name in (*self._depths, *_FLAGS)}
        for at, total in enumerate(totals):
            total += (
                partials[i["partial"][at]] if i["resume"][at] else coefficients["bias"][i["coefficients"][at]]
            )
            if i["suspend"][at]:
                partials[i["partial"][at]] = total
        finished = i["suspend"] == 0
        i = {name: array[finished] for name, array in i.items()}
        fields = {**settings, **{name: array[i["coefficients"]] for name, array in coefficients.items()}}
        fields |= {"ends": table, "padding": i["padding"][:, None] != 0}
        fields["gather"] = gather_in_turns(i["pool_first"], i["pool_last"], self._interleave)
        if residuals is not None:
            fields["other"] = residuals[i["residual"]].astype(np.int64) << VALUE_BITS - self._activation_bits
        result = run_chain(self._kinds, totals[finished], fields, self._activation_bits)
        return result.value, result.saturated

    def elaborate(self, platform: Any) -> Module:
        m, s = Module(), Stages()
        i = {name: s.wire(self.i.p[name], name=name) for name in (*self._depths, *_FLAGS, "meta")}
        i["valid"] = s.wire(self.i.valid & ~self.i.p.suspend, name="valid", reset=True)
        i["table_write"] = s.steady(self._table_write(m), name="table_write")
        settings = {
            name: s.steady(self.settings[name], name=str(name).replace(".", "_"))
            for name, _ in self.settings.shape()
        }
        writes = entry_writes(m, self.coefficient_fill, self._kinds, self._lanes)
        coefficients = Coefficients(s, i["coefficients"], writes, self._depths["coefficients"])

        samples, others = self._totals(m, s, i, coefficients), []
        for kind in self._kinds:
            if "other" in kind.inputs and not others:
                others = self._others(m, s, i["residual"])
            shared = {name: settings[key(kind, name)] for name in own_settings(kind)}
            shared |= {name: i[name] for name in kind.inputs if name != "other"}
            own = {name: coefficients.read(key(kind, name)) for name in kind.coefficients}
            own |= {"other": others} if "other" in kind.inputs else {}
            primitive, start = (
                kind(activation_bits=self._activation_bits, interleave=self._interleave),
                s.cycle,
            )
            for lane, x in enumerate(samples):
                s.cycle = start
                with s.submodule(f"{kind.name}_{lane}"):
                    fields = shared | {name: each[lane] for name, each in own.items()}
                    samples[lane] = apply_hardware(s, primitive, x, fields)

        # The lanes lie all over the chip, so their results have a cycle to come together.
        values = [s.register(x.value.now, signed(VALUE_BITS), name="result") for x in samples]
        saturated = s.register(Cat(x.saturated.now for x in samples))
        valid = s.register(i["valid"].now & i["pool_last"].now, name="finished", reset=True)
        s.advance()
        if s.cycle != self.latency:
            raise InputError("a primitive's latency must not depend on the Xbar's parameters")
        m.d.comb += [self.o.valid.eq(valid.now), self.o.p.word.eq(Cat(value.now for value in values))]
        m.d.comb += [self.o.p.saturated.eq(saturated.now), self.o.p.meta.eq(i["meta"].now)]
        return s.module(m)

    def _totals(
        self, m: Module, s: Stages, i: dict[str, Timed], coefficients: Coefficients
    ) -> list[Sample[Timed]]:
        """Add the bias, or what an earlier word left of the same window, and keep the result."""
        bits = self._accumulator_bits
        sums = [s.wire(value, name="sum") for value in self.i.p.sums]
        suspended = s.wire(self.i.valid & self.i.p.suspend)
        keep = (
            Signal(name="keep"),
            Signal.like(i["partial"].now, name="keep_at"),
            Signal(bits * self._lanes, name="kept"),
        )
        partials = s.ram(self._depths["partial"], write=keep, read=i["partial"].now, name="partials")
        s.start_after(partials)

        earlier = [
            s.register(
                Mux(i["resume"].now, partials.now.word_select(lane, bits), bias.now[:bits]), name="earlier"
            )
            for lane, bias in enumerate(coefficients.read("bias"))
        ]
        s.advance()

        totals = [
            s.register(a.now + b.now, signed(bits), name="total") for a, b in zip(sums, earlier, strict=True)
        ]
        s.advance()

        m.d.comb += Cat(keep).eq(Cat(suspended.now, i["partial"].now, *(total.now for total in totals)))
        no = s.constant(0, 1)
        return [Sample(total, no, no) for total in totals]

    def _others(self, m: Module, s: Stages, address: Timed) -> list[Timed]:
        """A word of the residual buffer, with narrow values moved to the top of their 16 bits."""
        fill, bits, lanes = self.residual_fill, self._activation_bits, range(self._lanes)
        packed = Cat(fill.p.word.word_select(lane, VALUE_BITS)[:bits] for lane in lanes)
        (write,) = deal(m, (fill.valid, fill.p.address, packed), 1, "residual")
        with s.earlier(READ_LATENCY):
            word = s.ram(self._depths["residual"], write=write, read=address.now, name="residuals")
        zeros = Const(0, VALUE_BITS - bits)
        return [
            s.wire(Cat(zeros, word.now.word_select(lane, bits)).as_signed(), name="other") for lane in lanes
        ]

    def _table_write(self, m: Module) -> Any:
        enable, address, entry = whole_entries(m, self.table_fill, SEGMENT.size)
        return Cat(deal(m, (enable, address, entry[: SEGMENT.size]), 1, "table")[0])
