"""The array of processing elements."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..arith.packed import packed_products
from ..pipeline import adder_tree, delay, flow, register, tree_latency
from .isa import Isa


class PEArray(wiring.Component):
    """Each PE sums the products of `vector` and its own `weights` until `flush_accumulator`.

    The PEs of stage n see the vector, and need their weights, n cycles late.
    Takes one vector a cycle and never stalls. A window's sums leave as `window_words` words, the
    first `latency` cycles after the flush, so flushes must be that many cycles apart. Each word's tag
    is the window's, counted down. Uses one DSP block for each multiplier, or with
    `pack_products` one for two.
    """

    i: stream.Interface
    vector: Any
    weights: Signal
    o: stream.Interface

    def __init__(self, isa: Isa) -> None:
        self._isa, config = isa, isa.config
        self.latency = 3 + config.pe_stages + tree_latency(config.vector_size)
        sums = data.ArrayLayout(signed(config.pe_bits), config.lanes)
        super().__init__(
            {
                "i": In(flow(data.StructLayout({"flush_accumulator": 1, "tag": isa.tag}))),
                "vector": In(data.ArrayLayout(signed(config.activation_bits), config.vector_size)),
                "weights": In(config.multipliers * config.weight_bits),
                "o": Out(flow(data.StructLayout({"sums": sums, "tag": isa.tag}))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, config = Module(), self._isa.config
        vector = list(self.vector)
        weights = register(m, self.weights, "held_weights")

        valid = delay(m, self.i.valid, self.latency - 2, "valid", reset=True)
        flush = delay(m, self.i.valid & self.i.p.flush_accumulator, self.latency - 2, "flush", reset=True)
        fresh = Signal(init=1)
        with m.If(valid):
            m.d.sync += fresh.eq(flush)
        accumulators, neighbours = [], []
        for pe in range(config.pes):
            stage, place = divmod(pe, config.pes // config.pe_stages)
            if place == 0:
                vector = [register(m, value, "activation") for value in vector]
            products = []
            for lane, value in enumerate(vector):
                weight = weights.word_select(pe * config.vector_size + lane, config.weight_bits)
                if not config.pack_products:
                    products.append(register(m, value * weight.as_signed(), "product"))
                elif pe % 2:
                    products.append(neighbours.pop(0))
                else:
                    other = weights.word_select((pe + 1) * config.vector_size + lane, config.weight_bits)
                    ours, theirs = packed_products(m, value, weight.as_signed(), other.as_signed())
                    products.append(ours)
                    neighbours.append(theirs)
            dot = delay(m, adder_tree(m, products), config.pe_stages - 1 - stage, "dot")
            accumulator = Signal(signed(config.pe_bits), name=f"accumulator_{pe}", reset_less=True)
            with m.If(valid):
                m.d.sync += accumulator.eq(Mux(fresh, dot, accumulator + dot))
            accumulators.append(accumulator)

        self._drain(m, accumulators, register(m, flush, "full", reset=True))
        return m

    def _drain(self, m: Module, accumulators: list[Signal], full: Signal) -> None:
        config, lanes = self._isa.config, self._isa.config.lanes
        results = [Signal.like(accumulator, name="result") for accumulator in accumulators]
        for pe, result in enumerate(results):
            following = results[pe + lanes] if pe + lanes < config.pes else accumulators[pe]
            m.d.sync += result.eq(Mux(full, accumulators[pe], following))
        m.d.comb += self.o.p.sums.eq(Cat(results[:lanes]))

        waiting, tag = Signal(config.window_words), Signal(self._isa.tag, reset_less=True)
        window = delay(m, self.i.p.tag, self.latency - 1, "tag")
        with m.If(full):
            m.d.sync += [waiting.eq(-1), tag.eq(window)]
        with m.Else():
            m.d.sync += [waiting.eq(waiting >> 1), tag.norm.eq(tag.norm + 1)]
            m.d.sync += tag.words.eq(Mux(tag.words == 0, 0, tag.words - 1))
            m.d.sync += tag.values.eq(Mux(tag.values < lanes, 0, tag.values - lanes))
        m.d.comb += [self.o.valid.eq(waiting[0]), self.o.p.tag.eq(tag)]
        m.d.comb += self.o.p.tag.end.eq(tag.end & ~waiting[1:].any())
