"""The memory side of `lj-pair`: three banks of operands in, one bank of results out.

Both sides start a burst only when they can finish it without a pause, so neither holds up a shared bus.
"""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..bus import ReadEngine, WriteEngine
from ..bus.axi import ADDRESS_BITS
from ..bus.port import burst_options
from ..pipeline import Queue, Skid
from .config import OPERANDS, PairConfig
from .gearbox import group_layout

_BURST_BITS = 4
_BURST_WORDS = 2**_BURST_BITS
# This many bursts of each bank are in flight or queued, which hides some 400 cycles of memory latency.
_BURSTS_AHEAD = 8


class BankReader(wiring.Component):
    """On `start`, reads `count` pairs (at least one) from the banks at `addresses`, a burst of each in turn.

    `o` gives the pairs that one word of each bank holds.
    """

    start: Signal
    count: Signal
    addresses: data.View
    o: stream.Interface

    def __init__(self, config: PairConfig) -> None:
        self._config = config
        self._pairs = config.memory_bits // config.operand_bits
        tag = data.StructLayout({"bank": len(OPERANDS), "final": 1})
        self.engine = ReadEngine(
            data_bits=config.memory_bits,
            beats_bits=_BURST_BITS + 1,
            meta=tag,
            outstanding=32,
            **burst_options(config),
        )
        super().__init__(
            {
                "start": In(1),
                "count": In(32),
                "addresses": In(data.ArrayLayout(ADDRESS_BITS, len(OPERANDS))),
                "o": Out(stream.Signature(group_layout(len(OPERANDS) * config.operand_bits, self._pairs))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.engine = self.engine
        last_pair = Signal(32, reset_less=True)
        m.d.sync += last_pair.eq(self.count - 1)
        within_word = (self._pairs - 1).bit_length()
        burst_taken = self._join(m, last_pair[:within_word])
        self._request(m, last_pair[within_word:], burst_taken)
        return m

    def _request(self, m: Module, last_word: Any, burst_taken: Signal) -> None:
        m.submodules.runs = runs = Skid(self.engine.run.payload.shape())
        wiring.connect(m, runs.o, self.engine.run)
        run = runs.i

        # The addresses rotate, so that the bank whose turn it is comes first.
        addresses = Signal.like(self.addresses, reset_less=True)
        bank, active = Signal(len(OPERANDS), init=1), Signal()
        bursts_left = Signal(len(last_word) - _BURST_BITS, reset_less=True)
        final, final_words = Signal(reset_less=True), Signal(_BURST_BITS + 1, reset_less=True)
        ahead, round_ends = Signal(range(_BURSTS_AHEAD + 1)), Signal()
        m.d.comb += [run.valid.eq(active & ~ahead[-1]), round_ends.eq(run.valid & run.ready & bank[-1])]
        m.d.comb += [run.p.address.eq(addresses[0]), run.p.beats.eq(Mux(final, final_words, _BURST_WORDS))]
        m.d.comb += [run.p.meta.bank.eq(bank), run.p.meta.final.eq(final)]
        m.d.sync += ahead.eq(ahead + round_ends - burst_taken)

        with m.If(self.start):
            m.d.sync += [active.eq(1), addresses.eq(self.addresses), bursts_left.eq(last_word[_BURST_BITS:])]
            m.d.sync += [final.eq(last_word[_BURST_BITS:] == 0), final_words.eq(last_word[:_BURST_BITS] + 1)]
        with m.Elif(run.valid & run.ready):
            following = addresses[0] + _BURST_WORDS * self._config.memory_bits // 8
            m.d.sync += [addresses.eq(Cat(addresses[1:], following)), bank.eq(bank.rotate_left(1))]
            with m.If(bank[-1]):
                m.d.sync += [active.eq(~final), bursts_left.eq(bursts_left - 1), final.eq(bursts_left == 1)]

    def _join(self, m: Module, last_place: Any) -> Signal:
        """Queue each bank's words, and take one from all at once. Returns a pulse for each burst so taken."""
        word, config = self.engine.o, self._config
        entry = data.StructLayout({"data": config.memory_bits, "last": 1, "final": 1})
        queues = [Queue(entry, depth=_BURSTS_AHEAD * _BURST_WORDS) for _ in OPERANDS]
        m.d.comb += word.ready.eq(1)
        for index, (name, queue) in enumerate(zip(OPERANDS, queues, strict=True)):
            m.submodules[name] = queue
            m.d.comb += queue.i.payload.eq(Cat(word.p.data, word.p.last, word.p.meta.final))
            m.d.comb += queue.i.valid.eq(word.valid & word.p.meta.bank[index])

        live_at_end = Signal(self._pairs, reset_less=True)
        with m.If(self.start):
            m.d.sync += live_at_end.eq(
                Cat(Const(1), *(last_place >= place for place in range(1, self._pairs)))
            )

        # Words come in the order asked for, so when the last bank has one, all have.
        slowest, taken, burst_taken = queues[-1].o, Signal(), Signal()
        ends = slowest.p.last & slowest.p.final
        m.d.comb += [self.o.valid.eq(slowest.valid), taken.eq(self.o.valid & self.o.ready)]
        m.d.comb += [queue.o.ready.eq(taken) for queue in queues]
        m.d.comb += [self.o.p.last.eq(ends), self.o.p.live.eq(Mux(ends, live_at_end, -1))]
        for place in range(self._pairs):
            operands = (queue.o.p.data.word_select(place, config.operand_bits) for queue in queues)
            m.d.comb += self.o.p.data[place].eq(Cat(*operands))
        m.d.sync += burst_taken.eq(taken & slowest.p.last)
        return burst_taken


class BankWriter(wiring.Component):
    """Writes the live results of `i` from the `address` given at `start`.

    `done` is high for a cycle when memory has acknowledged the `last` of them.
    """

    start: Signal
    address: Signal
    i: stream.Interface
    done: Signal

    def __init__(self, config: PairConfig) -> None:
        self._config = config
        self.engine = WriteEngine(
            data_bits=config.memory_bits,
            beats_bits=_BURST_BITS + 1,
            meta=1,
            outstanding=32,
            **burst_options(config),
        )
        results = group_layout(config.result_bits, config.memory_bits // config.result_bits)
        super().__init__(
            {"start": In(1), "address": In(ADDRESS_BITS), "i": In(stream.Signature(results)), "done": Out(1)}
        )

    def elaborate(self, platform: Any) -> Module:
        m, config = Module(), self._config
        m.submodules.engine = engine = self.engine
        m.submodules.words = words = Queue(self.i.payload.shape(), depth=4 * _BURST_WORDS)
        m.submodules.runs = runs = Skid(engine.run.payload.shape())
        wiring.connect(m, runs.o, engine.run)

        m.d.comb += self.i.ready.eq(words.i.ready & runs.i.ready)
        m.d.comb += [words.i.payload.eq(self.i.payload), words.i.valid.eq(self.i.valid & runs.i.ready)]

        # A burst is asked for as its last word enters the queue.
        address, length = Signal(ADDRESS_BITS, reset_less=True), Signal(_BURST_BITS + 1, init=1)
        m.d.comb += [runs.i.p.address.eq(address), runs.i.p.beats.eq(length), runs.i.p.meta.eq(self.i.p.last)]
        with m.If(self.start):
            m.d.sync += address.eq(self.address)
        with m.Elif(self.i.valid & self.i.ready):
            m.d.sync += length.eq(length + 1)
            with m.If(length[-1] | self.i.p.last):
                m.d.comb += runs.i.valid.eq(1)
                m.d.sync += [length.eq(1), address.eq(address + _BURST_WORDS * config.memory_bits // 8)]

        strobes = Cat(*(live.replicate(config.result_bits // 8) for live in words.o.p.live))
        m.d.comb += [engine.i.p.data.eq(words.o.p.data), engine.i.p.strobe.eq(strobes)]
        m.d.comb += [engine.i.valid.eq(words.o.valid), words.o.ready.eq(engine.i.ready)]
        m.d.comb += self.done.eq(engine.done.valid & engine.done.payload)
        return m
