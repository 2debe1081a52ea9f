"""The buffers, vectorizer, PE array and Xbar, with the half of the sequencer that feeds them."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..pipeline import delay, flow, register
from .config import COMPUTE_QUEUE_WORDS
from .filter_buffers import FilterBuffers
from .isa import SEQUENCE_BITS, Isa, Target
from .pe_array import PEArray
from .profiler import CAUSES
from .stream_buffer import StreamBuffer
from .transfer import Assembler
from .vectorizer import Vectorizer
from .xbar import Xbar

_PARTIALS_DELAY = 4
"""Idle cycles before an instruction that resumes windows, so that their partial sums are written."""


class Datapath(wiring.Component):
    """Run compute instructions, each once enough `loads` have arrived.

    `fill[target]` brings words for the instruction queue and the buffers. Nothing stalls between a
    step of the vectorizer and `o`, at most `latency` cycles later; `hold` stops further steps.
    `retired` marks an instruction's end at `o`. `cause` is one-hot, in the order of `CAUSES`.
    """

    fill: list[stream.Interface]
    loads: Signal
    hold: Signal
    stores: stream.Interface
    o: stream.Interface
    retired: Signal
    new_layer: Signal
    cause: Signal

    def __init__(self, isa: Isa) -> None:
        self._isa, config = isa, isa.config
        activations = StreamBuffer(
            vector_size=config.vector_size,
            values=config.stream_values,
            bits=config.activation_bits,
            lanes=config.lanes,
            meta=1 + isa.tag.size,
        )
        array = PEArray(
            pes=config.pes,
            vector_size=config.vector_size,
            activation_bits=config.activation_bits,
            weight_bits=config.weight_bits,
            sum_bits=config.pe_bits,
            lanes=config.lanes,
            stages=config.pe_stages,
            staggered=True,
            pack_products=config.pack_products,
            meta=isa.tag,
        )
        xbar = Xbar(
            lanes=config.lanes,
            sum_bits=config.pe_bits,
            accumulator_bits=config.accumulator_bits,
            activation_bits=config.activation_bits,
            interleave=config.window_words,
            partial_words=config.xbar_words,
            coefficient_words=config.norm_words,
            residual_words=config.residual_words,
            primitives=config.primitives,
            meta=data.StructLayout({"wanted": 1, "inside": config.lanes}),
        )
        self._blocks = Vectorizer(isa), activations, array, xbar
        result = data.StructLayout({"word": config.data_bits, "saturated": config.lanes})
        self.latency = sum(block.latency for block in self._blocks) + config.window_words + 1
        members = {
            "fill": In(flow(config.data_bits)).array(len(Target)),
            "loads": In(SEQUENCE_BITS),
            "hold": In(1),
        }
        members |= {"stores": Out(stream.Signature(isa.store)), "o": Out(flow(result))}
        super().__init__(members | {"retired": Out(1), "new_layer": Out(1), "cause": Out(len(CAUSES))})

    def elaborate(self, platform: Any) -> Module:
        m, isa = Module(), self._isa
        vectorizer, activations, array, xbar = self._blocks
        m.submodules.queue = queue = Assembler(
            isa.compute, data_bits=isa.config.data_bits, depth=COMPUTE_QUEUE_WORDS
        )
        m.submodules.vectorizer, m.submodules.stream_buffer = vectorizer, activations
        m.submodules.filter_buffers = filters = FilterBuffers(
            pes=array.pes,
            vector_size=array.vector_size,
            weight_bits=array.weight_bits,
            vectors=isa.config.filter_vectors,
            word_bits=isa.config.data_bits,
            stages=array.stages,
        )
        for target, ring in ((Target.STREAM, activations.fill), (Target.FILTER, filters.fill)):
            m.d.comb += [ring.valid.eq(self.fill[target].valid), ring.p.word.eq(self.fill[target].payload)]
            pointer = Signal.like(ring.p.address, name=f"{target.name.lower()}_pointer")
            m.d.comb += ring.p.address.eq(pointer)
            with m.If(ring.valid):
                m.d.sync += pointer.eq(pointer + 1)
        m.submodules.pe_array, m.submodules.xbar = array, xbar
        wiring.connect(m, wiring.flipped(self.fill[Target.COMPUTE]), queue.fill)

        self._dispatch(m, queue.o, vectorizer, xbar)

        step, read = vectorizer.o.payload, activations.o.payload
        m.d.comb += [
            activations.i.valid.eq(vectorizer.o.valid),
            activations.i.p.address.eq(step.address),
            activations.i.p.mask.eq(step.mask),
            activations.i.p.meta.eq(Cat(step.flush_accumulator, step.tag)),
            filters.i.p.address.eq(delay(m, step.filter, activations.latency - filters.latency)),
            array.i.valid.eq(activations.o.valid),
            array.i.p.vector.eq(read.vector),
            array.i.p.weights.eq(filters.o.p.weights),
            array.i.p.emit.eq(1),
            Cat(array.i.p.flush_accumulator, array.i.p.meta).eq(read.meta),
        ]

        # Each word's tag is its window's, counted down.
        sums = flow(data.StructLayout({"sums": array.o.p.sums.shape(), "tag": isa.tag})).create()
        window, word, tag = array.o.p.meta, array.o.p.word, sums.p.tag
        m.d.sync += [sums.valid.eq(array.o.valid), sums.p.sums.eq(array.o.p.sums), tag.eq(window)]
        m.d.sync += [
            tag.norm.eq(window.norm + word),
            tag.words.eq(Mux(window.words < word, 0, window.words - word)),
            tag.values.eq(Mux(window.values < word * array.lanes, 0, window.values - word * array.lanes)),
            tag.end.eq(window.end & (word == array.words - 1)),
        ]
        self._finish(m, sums, xbar)
        m.d.comb += self.retired.eq(delay(m, sums.valid & tag.end, xbar.latency, reset=True))
        return m

    def _finish(self, m: Module, sums: Any, xbar: Xbar) -> None:
        """Feed the Xbar, whose buffers are rings that are written and read in order."""
        fills = {Target.NORM: xbar.coefficient_fill, Target.RESIDUAL: xbar.residual_fill}
        for target, fill in (fills | {Target.TABLE: xbar.table_fill}).items():
            m.d.comb += [fill.valid.eq(self.fill[target].valid), fill.p.word.eq(self.fill[target].payload)]
            written = Signal.like(fill.p.address)
            m.d.sync += written.eq(written + fill.valid)
            m.d.comb += fill.p.address.eq(written)

        tag, word = sums.p.tag, xbar.i.payload
        partial, residual = Signal.like(word.partial), Signal.like(word.residual)
        with m.If(sums.valid):
            m.d.sync += partial.eq(Mux(tag.end, 0, partial + 1))
            with m.If(~tag.suspend & word.meta.wanted & (xbar.settings.add | xbar.settings.multiply)):
                m.d.sync += residual.eq(residual + 1)
        m.d.comb += [xbar.i.valid.eq(sums.valid), word.sums.eq(sums.p.sums), word.coefficients.eq(tag.norm)]
        m.d.comb += [
            word.partial.eq(partial),
            word.residual.eq(residual),
            word.meta.wanted.eq(tag.words != 0),
        ]
        m.d.comb += [
            word[name].eq(tag[name]) for name in ("suspend", "resume", "pool_first", "pool_last", "padding")
        ]
        m.d.comb += word.meta.inside.eq(Cat(tag.values > lane for lane in range(len(word.sums))))

        result = xbar.o.payload
        m.d.comb += [self.o.valid.eq(xbar.o.valid & result.meta.wanted), self.o.p.word.eq(result.word)]
        m.d.comb += self.o.p.saturated.eq(result.saturated & result.meta.inside)

    def _dispatch(self, m: Module, queue: Any, vectorizer: Vectorizer, xbar: Xbar) -> None:
        compute, walk = queue.payload, queue.p.walk
        m.d.comb += [vectorizer.i.eq(walk), queue.ready.eq(vectorizer.taken), vectorizer.hold.eq(self.hold)]

        # Cycles until the last step has left the Xbar.
        draining, empty, written = Signal(range(self.latency + 1)), Signal(), Signal()
        with m.If(~vectorizer.idle):
            m.d.sync += draining.eq(self.latency)
        with m.Elif(draining != 0):
            m.d.sync += draining.eq(draining - 1)
        m.d.sync += empty.eq(vectorizer.idle & (draining == 0))
        m.d.sync += written.eq(vectorizer.idle & (draining <= self.latency - _PARTIALS_DELAY))

        # These tests are a cycle old, so they count only for an instruction that stood then too.
        started = Signal()
        settled = register(m, queue.valid & ~started & ~vectorizer.start, "settled", reset=True)
        has_filters = register(m, self.loads >= compute.after_filters, "has_filters")
        has_input = register(m, self.loads >= compute.after_input, "has_input")
        has_room = register(m, self.stores.ready, "has_room")
        clear = register(m, ~compute.new_layer) | empty
        ready = settled & has_filters & has_input & has_room
        m.d.comb += vectorizer.start.eq(
            ready & vectorizer.idle & clear & (~register(m, walk.resume) | written)
        )
        m.d.sync += started.eq(vectorizer.start | started & ~vectorizer.taken)

        m.d.sync += self.stores.valid.eq(vectorizer.start & ~walk.suspend & ~walk.suspend_pool)
        m.d.comb += self.stores.payload.eq(compute.store)
        settings, apply = (
            Signal.like(xbar.settings, reset_less=True),
            register(m, vectorizer.start & compute.new_layer),
        )
        with m.If(apply):
            m.d.sync += settings.eq(compute.settings)
        m.d.comb += xbar.settings.eq(settings)

        # A layer's time begins when the previous one has made its last step.
        announced = Signal()
        announce = settled & compute.new_layer & vectorizer.idle & ~announced
        m.d.sync += [self.new_layer.eq(announce), announced.eq((announced | announce) & ~vectorizer.taken)]
        ended = Signal()
        with m.If(self.stores.valid & compute.store.last):
            m.d.sync += ended.eq(1)
        idle = vectorizer.idle
        tests = {
            "computing": vectorizer.stepping,
            "output": self.hold | idle & (ended | ~has_room),
            "pipeline": ~idle,
            "program": ~settled,
            "filters": ~has_filters,
            "input": ~has_input,
        }
        m.d.sync += self.cause.eq(1 << CAUSES.index("pipeline"))
        for name, test in reversed(tests.items()):
            with m.If(test):
                m.d.sync += self.cause.eq(1 << CAUSES.index(name))
