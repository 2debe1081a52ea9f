"""Lennard-Jones pipelines side by side, as a stream component."""

from functools import partial
from typing import Any

from amaranth import Cat, Module, Signal, Value, unsigned
from amaranth.hdl import ShapeLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..arith.floating import FloatFormat, Formula, binary32, binary64
from ..pipeline import Elastic, Pipeline
from . import fixed_point, floating_point
from .config import OPERANDS, PairConfig


def pair_pipeline(config: PairConfig, *, meta: ShapeLike = 0) -> Pipeline:
    """One pipeline that never stalls: `distance`, `epsilon` and `sigma` in, `energy` and `force` out."""
    if config.format == "fixed":
        operands: dict[str, Any] = dict.fromkeys(OPERANDS, unsigned(fixed_point.OPERAND_BITS))
        return Pipeline(operands, partial(fixed_point.lennard_jones, squared=config.squared), meta=meta)

    def equation(distance: Any, epsilon: Any, sigma: Any) -> dict[str, Any]:
        return floating_point.lennard_jones(distance if config.squared else distance**2, epsilon, sigma)

    fmt = binary32 if config.format == "binary32" else binary64
    return Formula(equation, format=fmt.flushing() if config.flush_subnormals else fmt, meta=meta)


class _Lanes(wiring.Component):
    """The pipelines in step, with the payloads of `PairStream`. Never stalls."""

    i: stream.Interface
    o: stream.Interface

    def __init__(self, config: PairConfig, meta: ShapeLike) -> None:
        carried = data.StructLayout({"last": 1, "user": meta})
        count = config.pipelines
        self._lanes = [pair_pipeline(config, meta=0 if index else carried) for index in range(count)]
        first = self._lanes[0]
        self.latency = first.latency + 1

        pair = data.StructLayout({name: first.i.p[name].shape() for name in OPERANDS})
        result = data.StructLayout({name: first.o.p[name].shape() for name in ("energy", "force")})
        user = data.StructLayout({"out_of_range": count, "meta": meta})
        pairs = data.StructLayout({"data": data.ArrayLayout(pair, count), "last": 1, "user": meta})
        results = data.StructLayout({"data": data.ArrayLayout(result, count), "last": 1, "user": user})
        super().__init__(
            {
                "i": In(stream.Signature(pairs, always_ready=True)),
                "o": Out(stream.Signature(results, always_ready=True)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, first = Module(), self._lanes[0]
        m.d.comb += [first.i.valid.eq(self.i.valid), first.i.p.meta.eq(Cat(self.i.p.last, self.i.p.user))]
        result: Any = Signal(self.o.payload.shape(), reset_less=True)
        m.d.comb += self.o.payload.eq(result)
        m.d.sync += [self.o.valid.eq(first.o.valid), Cat(result.last, result.user.meta).eq(first.o.p.meta)]
        for index, lane in enumerate(self._lanes):
            m.submodules[f"lane_{index}"] = lane
            m.d.comb += [lane.i.p[name].eq(self.i.p.data[index][name]) for name in OPERANDS]
            energy, force = lane.o.p.energy, lane.o.p.force
            m.d.sync += result.data[index].eq(Cat(energy, force))
            m.d.sync += result.user.out_of_range[index].eq(_out_of_range(energy) | _out_of_range(force))
        return m


def _out_of_range(result: Any) -> Value:
    if isinstance(result.shape(), FloatFormat):
        return result.exponent.all()
    # Of all fixed-point results, only the saturated one has top bits that differ.
    return result[-1] ^ result[-2]


class PairStream(wiring.Component):
    """Pairs in, energies and force factors out: `config.pipelines` of them a cycle, with back-pressure.

    `s_axis_pairs` carries `data[lane].distance`, `.epsilon` and `.sigma`, and `m_axis_results` carries
    `data[lane].energy` and `.force`, which is the force divided by r. `last` travels beside the data, and so
    does `user`, of the shape `meta`, which comes out as `user.meta`. `user.out_of_range` has a bit for each
    lane whose result is infinite, NaN or saturated. An unhindered result takes `latency` cycles.
    """

    latency: int
    s_axis_pairs: stream.Interface
    m_axis_results: stream.Interface

    def __init__(self, config: PairConfig, *, meta: ShapeLike = 0) -> None:
        self._elastic = elastic = Elastic(_Lanes(config, meta))
        self.latency = elastic.latency
        pairs, results = (stream.Signature(port.payload.shape()) for port in (elastic.i, elastic.o))
        super().__init__({"s_axis_pairs": In(pairs), "m_axis_results": Out(results)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.pipelines = self._elastic
        wiring.connect(m, wiring.flipped(self.s_axis_pairs), self._elastic.i)
        wiring.connect(m, self._elastic.o, wiring.flipped(self.m_axis_results))
        return m
