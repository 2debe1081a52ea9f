"""Transitions for the trainer, queued so that a slow reader never holds up the loop."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..pipeline import READ_LATENCY, Queue, Skid, delay, ram, register
from .layout import WORD_BITS
from .modulator import ACTION

# A packet is these words, then the state, then the next state.
HEADER = data.StructLayout(
    {"number": WORD_BITS, "done": WORD_BITS, "reward": signed(WORD_BITS), "action": ACTION}
)
HEADER_WORDS = HEADER.size // WORD_BITS
PACKET_WORD = data.StructLayout({"data": WORD_BITS, "last": 1})


class Recorder(wiring.Component):
    """On `start`, remember the first `size` values of `state`; with `send`, also queue a packet.

    The packet pairs the state remembered before with this one. One that the queue has no room for is
    dropped whole, and `dropped` pulses. The inputs hold while `busy`: `HEADER_WORDS + 2 * size + 3`
    cycles, whatever the reader does.
    """

    start: Signal
    send: Signal
    header: data.View
    state: data.View
    size: Signal
    busy: Signal
    dropped: Signal
    o: stream.Interface

    def __init__(self, *, max_size: int, queue_words: int) -> None:
        self._max_size, self._queue_words = max_size, queue_words
        super().__init__(
            {
                "start": In(1),
                "send": In(1),
                "header": In(HEADER),
                "state": In(data.ArrayLayout(signed(WORD_BITS), max_size)),
                "size": In(range(max_size + 1)),
                "busy": Out(1),
                "dropped": Out(1),
                "o": Out(stream.Signature(PACKET_WORD)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.queue = queue = Queue(PACKET_WORD, depth=self._queue_words)
        m.submodules.skid = skid = Skid(PACKET_WORD)
        wiring.connect(m, queue.o, skid.i)
        wiring.connect(m, skid.o, wiring.flipped(self.o))

        used, room, sending = Signal(range(self._queue_words + 1)), Signal(), Signal()
        m.d.sync += used.eq(
            used + queue.i.valid - register(m, queue.o.valid & queue.o.ready, "freed", reset=True)
        )
        m.d.sync += room.eq(used <= self._queue_words - HEADER_WORDS - 2 * self._max_size)
        m.d.sync += self.dropped.eq(self.start & self.send & ~room)

        # One-hot: the header, the old state, the new state.
        part = Signal(3)
        index = Signal(range(max(self._max_size, HEADER_WORDS)), reset_less=True)
        left = Signal.like(index, reset_less=True)
        m.d.sync += [index.eq(index + 1), left.eq(left - 1)]
        with m.If(self.start):
            m.d.sync += [part.eq(1), index.eq(0), left.eq(HEADER_WORDS - 1), sending.eq(self.send & room)]
        with m.Elif(left == 0):
            m.d.sync += [part.eq(part << 1), index.eq(0), left.eq(self.size - 1)]

        # Each of the three sources gives its word `READ_LATENCY` cycles after `index`.
        fetching = delay(m, part, READ_LATENCY - 1, "fetching", reset=True)
        fetched = register(m, fetching, "fetched", reset=True)
        field = delay(m, index[:3], READ_LATENCY - 1, "field")
        header = register(m, self.header.as_value().word_select(field, WORD_BITS), "header_word")
        new = _pick(m, self.state, index)
        write = fetched[2], delay(m, index, READ_LATENCY, "index"), new
        sources = [header, ram(m, 1 << len(index), write=write, read=index, name="previous"), new]

        word = Signal(PACKET_WORD, reset_less=True)
        m.d.sync += word.data.eq(Mux(fetched[0], sources[0], Mux(fetched[1], sources[1], sources[2])))
        m.d.sync += word.last.eq(fetched[2] & ~fetching[2])
        m.d.sync += queue.i.valid.eq(sending & fetched.any())
        m.d.comb += queue.i.payload.eq(word)
        m.d.sync += self.busy.eq(self.start | Cat(part, fetching, fetched).any())
        return m


def _pick(m: Module, values: data.View, index: Signal) -> Signal:
    """`values[index]`, `READ_LATENCY` cycles later."""
    starts = range(0, len(values), 4)
    groups = [
        register(m, values.as_value()[WORD_BITS * n :].word_select(index[:2], WORD_BITS), f"group{n}")
        for n in starts
    ]
    picked = Cat(groups).word_select(register(m, index[2:], "group"), WORD_BITS)
    return delay(m, picked, READ_LATENCY - 1, "picked")
