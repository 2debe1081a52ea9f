"""Records of 128 bits, to and from a memory port of any width."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...bus import ReadEngine, WriteEngine
from ...bus.port import burst_options
from ...pipeline import flow, register
from ..engine.storage import gathered, registered
from .config import MdConfig
from .layout import PAGE_BITS, PAGE_SHIFT, RECORD, RECORD_BITS, REQUEST

STRETCH = data.StructLayout({"page": PAGE_BITS, "slot": 5, "count": 6, "notify": 1})
"""`count` records from `slot` on, within one page."""
OUTGOING = data.StructLayout({"data": RECORD_BITS, "slot": 5, "last": 1})


def _lane_bits(config: MdConfig) -> int:
    """Of a record's place in a word."""
    return max(config.memory_bits // RECORD_BITS, 1).bit_length() - 1


def _beats(config: MdConfig, records: Any) -> Any:
    if config.memory_bits < RECORD_BITS:
        return records.shift_left(1)
    return (records + 2 ** _lane_bits(config) - 1)[_lane_bits(config) :]


class RecordReader(wiring.Component):
    """Serves the requests of three clients, the first first, and none while `hold` is high.

    `asked` shows each one's count for a cycle, and `o` gives the records in order, one a cycle.
    """

    requests: list[stream.Interface]
    hold: Signal
    asked: Signal
    o: stream.Interface

    def __init__(self, config: MdConfig) -> None:
        self._config = config
        meta = data.StructLayout({"tag": 3, "last_lane": _lane_bits(config)})
        self.engine = ReadEngine(
            data_bits=config.memory_bits, beats_bits=7, meta=meta, **burst_options(config)
        )
        super().__init__(
            {"requests": In(stream.Signature(REQUEST)).array(3), "o": Out(flow(RECORD))}
            | {"hold": In(1), "asked": Out(6)}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.engine = self.engine
        self._ask(m)
        valid, record = self._split(m) if _lane_bits(self._config) else self._gather(m)
        m.d.comb += [self.o.valid.eq(valid), self.o.payload.eq(record)]
        return m

    def _ask(self, m: Module) -> None:
        run, request = self.engine.run, Signal(REQUEST, reset_less=True)
        m.d.comb += [run.p.address.eq(request.page << PAGE_SHIFT), run.p.meta.tag.eq(request.tag)]
        m.d.comb += [
            run.p.beats.eq(_beats(self._config, request.count)),
            run.p.meta.last_lane.eq(request.count - 1),
        ]
        m.d.sync += self.asked.eq(Mux(run.valid & run.ready, request.count, 0))
        with m.If(run.valid | self.hold):
            m.d.sync += run.valid.eq(run.valid & ~run.ready)
        for client in self.requests:
            with m.Elif(client.valid):
                m.d.comb += client.ready.eq(1)
                m.d.sync += [request.eq(client.payload), run.valid.eq(1)]

    def _gather(self, m: Module) -> tuple[Any, Any]:
        word = self.engine.o
        m.d.comb += word.ready.eq(1)
        complete, record = gathered(m, word.valid, word.p.data, RECORD_BITS // self._config.memory_bits)
        return complete, Cat(record, register(m, Cat(word.p.meta.tag, word.p.last), "about"))

    def _split(self, m: Module) -> tuple[Any, Any]:
        word, lane = self.engine.o, Signal(_lane_bits(self._config))
        last = word.p.last & (lane == word.p.meta.last_lane)
        m.d.comb += word.ready.eq(last | lane.all())
        with m.If(word.valid):
            m.d.sync += lane.eq(Mux(last, 0, lane + 1))
        record = Cat(word.p.data.word_select(lane, RECORD_BITS), word.p.meta.tag, last)
        return register(m, word.valid, "valid", reset=True), register(m, record, "record")


class RecordWriter(wiring.Component):
    """Writes the records of `i` to the `stretches`. `done` pulses when one with `notify` has landed."""

    stretches: stream.Interface
    i: stream.Interface
    done: Signal

    def __init__(self, config: MdConfig) -> None:
        self._config = config
        self.engine = WriteEngine(data_bits=config.memory_bits, beats_bits=7, meta=1, **burst_options(config))
        super().__init__(
            {"stretches": In(stream.Signature(STRETCH)), "i": In(stream.Signature(OUTGOING)), "done": Out(1)}
        )

    def elaborate(self, platform: Any) -> Module:
        m, config = Module(), self._config
        m.submodules.engine = engine = self.engine
        stretch, low = registered(m, self.stretches, "stretch"), _lane_bits(config)
        m.d.comb += [
            engine.run.p.address.eq(Cat(Const(0, 4 + low), stretch.p.slot[low:], stretch.p.page)),
            engine.run.p.beats.eq(_beats(config, stretch.p.count + stretch.p.slot[:low])),
            engine.run.p.meta.eq(stretch.p.notify),
        ]
        m.d.comb += [engine.run.valid.eq(stretch.valid), stretch.ready.eq(engine.run.ready)]
        m.d.sync += self.done.eq(engine.done.valid & engine.done.payload)
        if config.memory_bits < RECORD_BITS:
            self._halve(m)
        else:
            self._pack(m)
        return m

    def _halve(self, m: Module) -> None:
        word, upper = self.engine.i, Signal()
        m.d.comb += [word.p.data.eq(self.i.p.data.word_select(upper, 64)), word.p.strobe.eq(-1)]
        m.d.comb += [word.valid.eq(self.i.valid), self.i.ready.eq(word.ready & upper)]
        m.d.sync += upper.eq(upper ^ (word.valid & word.ready))

    def _pack(self, m: Module) -> None:
        word, low = self.engine.i, _lane_bits(self._config)
        records, live = Signal(len(word.p.data), reset_less=True), Signal(2**low)
        m.d.comb += [word.p.data.eq(records), word.p.strobe.eq(Cat(bit.replicate(16) for bit in live))]
        m.d.comb += self.i.ready.eq(word.ready | ~word.valid)
        with m.If(word.valid & word.ready):
            m.d.sync += [word.valid.eq(0), live.eq(0)]
        with m.If(self.i.valid & self.i.ready):
            lane = self.i.p.slot[:low]
            m.d.sync += word.valid.eq(self.i.p.last | (lane == 2**low - 1))
            for each in range(2**low):
                with m.If(lane == each):
                    m.d.sync += [records.word_select(each, RECORD_BITS).eq(self.i.p.data), live[each].eq(1)]
