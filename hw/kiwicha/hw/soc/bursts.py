"""AXI bursts as reads and writes of a DRAM controller's wider words.

Bursts have the ID 0, increment, move whole beats and cross no 4 KiB, as those of every core do. One that lies
outside the memory touches nothing, and is answered with SLVERR and zeros.
"""

from dataclasses import dataclass
from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..bus import Axi
from ..parameters import powers_of_two, require_among
from ..pipeline import Queue, Skid

PAGE_BYTES = 4096
"""No burst may cross a multiple of this."""
_PAGE_BITS = exact_log2(PAGE_BYTES)


@dataclass(frozen=True)
class Dram:
    """`size` bytes from the bus address `base`, in words of `word_bits`."""

    word_bits: int
    base: int
    size: int

    def __post_init__(self) -> None:
        require_among("word_bits", self.word_bits, powers_of_two(32, 1024))
        if self.base % PAGE_BYTES or self.size % PAGE_BYTES or not 0 <= self.base < self.end <= 1 << 32:
            raise ValueError(f"memory must be whole pages below 4 GiB, not {self.size} at {self.base:#x}")

    @property
    def end(self) -> int:
        return self.base + self.size

    @property
    def address_bits(self) -> int:
        """Of a word's number, which is 0 at `base`."""
        return (self.size * 8 // self.word_bits - 1).bit_length()

    @property
    def write(self) -> data.StructLayout:
        """`mask` has a bit for each byte to change."""
        return data.StructLayout(
            {"address": self.address_bits, "data": self.word_bits, "mask": self.word_bits // 8}
        )


def _next_burst(m: Module, bus: Any, channel: str, dram: Dram, take: Any) -> tuple[Any, Any, Any]:
    """Whether a burst is coming on `channel`, whether it is decoded, and that burst until `take`."""
    beat_bits = len(bus.rdata if channel == "ar" else bus.wdata)
    if beat_bits > dram.word_bits:
        raise ValueError(f"a beat of {beat_bits} bits does not fit a word of {dram.word_bits}")
    low, high = exact_log2(beat_bits // 8), exact_log2(dram.word_bits // 8)
    address, length = Signal(32, reset_less=True), Signal(8, reset_less=True)
    held, decoded = Signal(), Signal()
    m.d.comb += getattr(bus, channel + "ready").eq(~held)
    with m.If(~held):
        m.d.sync += [address.eq(getattr(bus, channel + "addr")), length.eq(getattr(bus, channel + "len"))]
        m.d.sync += held.eq(getattr(bus, channel + "valid"))

    fields = {"word": dram.address_bits, "more_words": 8, "lane": high - low, "length": 8, "outside": 1}
    burst: Any = Signal(data.StructLayout(fields), reset_less=True)
    page, lane = address[_PAGE_BITS:], address[low:high]
    with m.If(~decoded):
        m.d.sync += burst.word.eq(Cat(address[high:_PAGE_BITS], page - (dram.base >> _PAGE_BITS)))
        m.d.sync += [burst.more_words.eq(lane + length >> len(lane)), burst.lane.eq(lane)]
        m.d.sync += burst.outside.eq((page < dram.base >> _PAGE_BITS) | (page >= dram.end >> _PAGE_BITS))
        m.d.sync += [burst.length.eq(length), decoded.eq(held)]
        with m.If(held):
            m.d.sync += held.eq(0)
    with m.Elif(take):
        m.d.sync += decoded.eq(0)
    return held | decoded, decoded, burst


class BurstReader(wiring.Component):
    """Asks on `o` for each word of the bursts on `s_axi`, and cuts the words on `i` into beats.

    A beat a cycle, and a burst every two. `eager` is high while there are words to ask for.
    """

    s_axi: Any
    o: stream.Interface
    i: stream.Interface
    eager: Signal

    def __init__(self, dram: Dram, *, data_bits: int, bursts: int) -> None:
        self._dram, self._bursts = dram, bursts
        super().__init__(
            {
                "s_axi": In(Axi(data_bits=data_bits, write=False)),
                "o": Out(stream.Signature(dram.address_bits)),
                "i": In(stream.Signature(dram.word_bits)),
                "eager": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, bus, take = Module(), self.s_axi, Signal()
        coming, decoded, burst = _next_burst(m, bus, "ar", self._dram, take)
        note = data.StructLayout({"lane": len(burst.lane), "length": 8, "outside": 1})
        m.submodules.notes = notes = Queue(note, depth=self._bursts)
        m.d.comb += [notes.i.p[name].eq(burst[name]) for name, _ in note]
        m.d.comb += [take.eq(decoded & ~self.o.valid & notes.i.ready), notes.i.valid.eq(take)]
        m.d.sync += self.eager.eq(self.o.valid | coming & notes.i.ready)

        word, more = Signal.like(burst.word, reset_less=True), Signal(8, reset_less=True)
        m.d.comb += self.o.payload.eq(word)
        with m.If(~self.o.valid):
            m.d.sync += [word.eq(burst.word), more.eq(burst.more_words)]
            m.d.sync += self.o.valid.eq(take & ~burst.outside)
        with m.Elif(self.o.ready):
            m.d.sync += [word.eq(word + 1), more.eq(more - 1), self.o.valid.eq(more != 0)]

        beat = data.StructLayout({"data": len(bus.rdata), "last": 1, "outside": 1})
        m.submodules.beats = beats = Skid(beat)
        now: Any = Signal(note, reset_less=True)
        active, last = Signal(), Signal(reset_less=True)
        m.d.comb += beats.i.valid.eq(active & (now.outside | self.i.valid))
        with m.If(~now.outside):
            m.d.comb += beats.i.p.data.eq(self.i.payload.word_select(now.lane, len(bus.rdata)))
        m.d.comb += [beats.i.p.last.eq(last), beats.i.p.outside.eq(now.outside)]
        m.d.comb += self.i.ready.eq(active & ~now.outside & beats.i.ready & (last | now.lane.all()))
        m.d.comb += notes.o.ready.eq(~active)
        with m.If(~active):
            m.d.sync += [now.eq(notes.o.payload), active.eq(notes.o.valid), last.eq(notes.o.p.length == 0)]
        with m.Elif(beats.i.valid & beats.i.ready):
            m.d.sync += [now.lane.eq(now.lane + 1), now.length.eq(now.length - 1)]
            m.d.sync += [last.eq(now.length == 1), active.eq(~last)]

        m.d.comb += [bus.rvalid.eq(beats.o.valid), beats.o.ready.eq(bus.rready), bus.rdata.eq(beats.o.p.data)]
        m.d.comb += [bus.rlast.eq(beats.o.p.last), bus.rresp.eq(beats.o.p.outside << 1)]
        return m


class BurstWriter(wiring.Component):
    """Packs the beats on `s_axi` into words on `o`, and answers a burst once `i` has told of each of them.

    A beat a cycle, and a burst every two. Up to `words` wait here, so that they leave in runs: the DRAM is
    slow to turn round. `eager` is high while one waits, and over the gap to the next.
    """

    s_axi: Any
    o: stream.Interface
    i: stream.Interface
    eager: Signal

    def __init__(self, dram: Dram, *, data_bits: int, words: int) -> None:
        self._dram, self._words = dram, words
        super().__init__(
            {
                "s_axi": In(Axi(data_bits=data_bits, read=False)),
                "o": Out(stream.Signature(dram.write)),
                "i": In(stream.Signature(1)),
                "eager": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, bus, active = Module(), self.s_axi, Signal()
        _, decoded, burst = _next_burst(m, bus, "aw", self._dram, ~active)
        bits, lanes = len(bus.wdata), 1 << len(burst.lane)
        m.submodules.beats = beats = Skid(data.StructLayout({"data": bits, "mask": bits // 8, "last": 1}))
        m.d.comb += [beats.i.valid.eq(bus.wvalid), bus.wready.eq(beats.i.ready)]
        m.d.comb += beats.i.payload.eq(Cat(bus.wdata, bus.wstrb, bus.wlast))

        m.submodules.notes = notes = Queue(data.StructLayout({"last": 1, "outside": 1}), depth=32)
        packed: Any = Signal(self._dram.write, reset_less=True)
        now: Any = Signal.like(burst, reset_less=True)
        full, room, pack, fresh = Signal(), Signal(), Signal(), Signal(init=1)
        beat, ends_word = beats.o.payload, beats.o.p.last | now.lane.all()
        m.d.comb += beats.o.ready.eq(active & notes.i.ready & (room | ~full))
        m.d.comb += [pack.eq(beats.o.valid & beats.o.ready), notes.i.valid.eq(pack & ends_word)]
        m.d.comb += [notes.i.p.last.eq(beat.last), notes.i.p.outside.eq(now.outside)]
        with m.If(room):
            m.d.sync += full.eq(0)
        with m.If(~active):
            m.d.sync += [now.eq(burst), active.eq(decoded)]
        with m.Elif(pack):
            m.d.sync += [now.lane.eq(now.lane + 1), active.eq(~beat.last), fresh.eq(ends_word)]
            m.d.sync += [packed.address.eq(now.word), full.eq(ends_word & ~now.outside)]
            with m.If(ends_word):
                m.d.sync += now.word.eq(now.word + 1)
            for lane in range(lanes):
                with m.If(now.lane == lane):
                    m.d.sync += packed.data.word_select(lane, bits).eq(beat.data)
                    m.d.sync += packed.mask.word_select(lane, bits // 8).eq(beat.mask)
                with m.Elif(fresh):
                    m.d.sync += packed.mask.word_select(lane, bits // 8).eq(0)

        words: Any = self.o
        if self._words:
            m.submodules.queue = queue = Queue(self._dram.write, depth=self._words)
            wiring.connect(m, queue.o, wiring.flipped(self.o))
            words = queue.i
        m.d.comb += [words.valid.eq(full), words.payload.eq(packed), room.eq(words.ready)]
        lately = Signal(lanes)
        m.d.sync += [lately.eq(Cat(self.o.valid, lately)), self.eager.eq(self.o.valid | lately.any())]

        note = notes.o
        m.d.comb += self.i.ready.eq(note.valid & ~note.p.outside & ~bus.bvalid)
        m.d.comb += note.ready.eq((note.p.outside | self.i.valid) & ~bus.bvalid)
        with m.If(~bus.bvalid):
            m.d.sync += [
                bus.bvalid.eq(note.valid & note.ready & note.p.last),
                bus.bresp[1].eq(note.p.outside),
            ]
        with m.Elif(bus.bready):
            m.d.sync += bus.bvalid.eq(0)
        return m
