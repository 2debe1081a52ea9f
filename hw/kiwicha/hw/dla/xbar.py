"""The path from the PE array to the output queue."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..pipeline import READ_LATENCY, delay, flow, ram, register
from .buffers import NormBuffer, ring
from .config import TABLE_BITS, VALUE_BITS
from .isa import SETTINGS, Isa
from .stages import Activation, CustomRelu, Norm, Pool, Residual, Table

# The cycle at which a word reaches each block.
_ACTIVATION = READ_LATENCY + 2
_NORM = _ACTIVATION + Activation.latency
_RESIDUAL = _NORM + Norm.latency
_RELU = _RESIDUAL + Residual.latency
_TABLE = _RELU + CustomRelu.latency
_POOL = _TABLE + Table.latency


class Xbar(wiring.Component):
    """Partial sums and bias, then activation, norm, residual, custom ReLU, table and pool.

    Takes one word a cycle and never stalls. `settings` choose the blocks that act, and may change
    only while no word is inside. `o` gives finished memory words, and which of their values saturated.
    """

    latency = _POOL + Pool.latency + 1
    i: stream.Interface
    settings: Any
    norm_fill: stream.Interface
    residual_fill: stream.Interface
    table_fill: stream.Interface
    o: stream.Interface

    def __init__(self, isa: Isa) -> None:
        self._config = config = isa.config
        sums = data.ArrayLayout(signed(config.pe_bits), config.lanes)
        members = {"i": In(flow(data.StructLayout({"sums": sums, "tag": isa.tag}))), "settings": In(SETTINGS)}
        members |= {f"{name}_fill": In(flow(config.data_bits)) for name in ("norm", "residual", "table")}
        result = data.StructLayout({"word": config.data_bits, "saturated": config.lanes})
        super().__init__(members | {"o": Out(flow(result))})

    def elaborate(self, platform: Any) -> Module:
        m, config = Module(), self._config
        tags, valid = [self.i.p.tag], [self.i.valid & ~self.i.p.tag.suspend]
        for _ in range(self.latency - 1):
            tags.append(register(m, tags[-1], "tag"))
            valid.append(register(m, valid[-1], "valid", reset=True))

        m.submodules.coefficients = coefficients = NormBuffer(config)
        wiring.connect(m, wiring.flipped(self.norm_fill), coefficients.fill)
        m.d.comb += coefficients.address[0].eq(tags[0].norm)
        m.d.comb += coefficients.address[1].eq(tags[_RELU - READ_LATENCY].norm)
        totals = self._totals(m, tags, [entry.bias for entry in coefficients.entries])
        at = _RESIDUAL - READ_LATENCY
        others = self._residuals(m, valid[at] & (tags[at].words != 0))
        (table_write,) = ring(
            m,
            self.table_fill.valid,
            self.table_fill.payload[: 2 * VALUE_BITS],
            banks=1,
            depth=1 << TABLE_BITS,
        )

        results = []
        for lane, entry in enumerate(coefficients.entries):
            blocks: list[tuple[Any, dict[str, Any]]] = [
                (Activation(bits=config.accumulator_bits), {}),
                (Norm(bits=config.accumulator_bits), {"shift": delay(m, entry.shift, _NORM - READ_LATENCY)}),
                (Residual(), {"other": others[lane], "scale": delay(m, entry.residual_scale, at)}),
                (CustomRelu(), {name: entry[name] for name in NormBuffer.GROUPS[1]}),
                (Table(), dict(zip(("write", "address", "entry"), table_write, strict=True))),
                (
                    Pool(interleave=config.window_words, bits=config.activation_bits),
                    {"valid": valid[_POOL], "first": tags[_POOL].pool_first, "padding": tags[_POOL].padding},
                ),
            ]
            value: Any = totals[lane]
            for block, inputs in blocks:
                m.submodules[f"{type(block).__name__.lower()}_{lane}"] = block
                m.d.comb += [block.settings.eq(self.settings), block.i.eq(value)]
                m.d.comb += [getattr(block, name).eq(source) for name, source in inputs.items()]
                value = block.o
            results.append(value)

        out, tag = Signal.like(self.o.payload, reset_less=True), tags[-1]
        for lane, result in enumerate(results):
            m.d.sync += out.word.word_select(lane, VALUE_BITS).eq(result.value)
            m.d.sync += out.saturated[lane].eq(result.saturated & (tag.values > lane))
        m.d.sync += self.o.valid.eq(valid[-1] & tag.pool_last & (tag.words != 0))
        m.d.comb += self.o.payload.eq(out)
        return m

    def _totals(self, m: Module, tags: list[Any], biases: list[Any]) -> list[Signal]:
        """Add the bias, or what an earlier instruction left of the same window, and keep the result."""
        config = self._config
        totals = [Signal(signed(config.accumulator_bits), name="total", reset_less=True) for _ in biases]
        index = Signal(range(config.xbar_words))
        with m.If(self.i.valid):
            m.d.sync += index.eq(Mux(tags[0].end, 0, index + 1))
        write = (
            delay(m, self.i.valid & tags[0].suspend, _ACTIVATION),
            delay(m, index, _ACTIVATION),
            Cat(totals),
        )
        partials = ram(m, config.xbar_words, write=write, read=index, name="partials")

        for lane, (total, bias) in enumerate(zip(totals, biases, strict=True)):
            earlier = Mux(
                tags[READ_LATENCY].resume, partials.word_select(lane, len(total)), bias[: len(total)]
            )
            m.d.sync += total.eq(
                delay(m, self.i.p.sums[lane], READ_LATENCY + 1) + register(m, earlier, "earlier")
            )
        return totals

    def _residuals(self, m: Module, wanted: Any) -> list[Any]:
        """The next word of the residual buffer, with 8-bit values moved to the top of their 16."""
        config, fill = self._config, self.residual_fill
        bits, index = config.activation_bits, Signal(range(config.residual_words))
        with m.If(wanted & (self.settings.add | self.settings.multiply)):
            m.d.sync += index.eq(index + 1)
        packed = Cat(fill.payload.word_select(lane, VALUE_BITS)[:bits] for lane in range(config.lanes))
        (write,) = ring(m, fill.valid, packed, banks=1, depth=config.residual_words)
        word = ram(m, config.residual_words, write=write, read=index, name="residuals")
        return [
            Cat(Const(0, VALUE_BITS - bits), word.word_select(lane, bits)) for lane in range(config.lanes)
        ]
