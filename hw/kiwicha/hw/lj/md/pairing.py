"""From slots, which the program counts in, to spans of atoms in the force array."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...pipeline import READ_LATENCY, delay, ram, register
from ..engine.layout import HOMES, RETIRE, SCAN, span_layout
from .config import MdConfig
from .layout import COUNT_BITS, PAIR, SLOT_BITS, SLOTS_AHEAD, SPANS

# Enough for all atoms that the slots can hold.
_INDEX_BITS = SLOT_BITS + COUNT_BITS + 1


class Pairing(wiring.Component):
    """Keeps the index of each slot's first atom. While it is `idle`, it takes one of four orders.

    `restart` numbers the slots from 0 again. `fill` gives the next slot `count` atoms, and must not come when
    the slots are `full`. `retire` retires the oldest slot, and needs one that it `holds`. `pair` deals the
    home atoms of `slots` to the pipelines a few at a time, and scans every span for each few. A span is left
    out if it is `crowded` out of the chip's window, or has a `bad_slot`.
    """

    restart: Signal
    fill: Signal
    count: Signal
    retire: Signal
    pair: Signal
    slots: data.View
    o: stream.Interface
    idle: Signal
    full: Signal
    holds: Signal
    crowded: Signal
    bad_slot: Signal

    def __init__(self, config: MdConfig) -> None:
        self._engine = config.engine
        bits = self._engine.index_bits
        self._atoms = data.StructLayout({"first": bits, "last": bits, "live": 1})
        super().__init__(
            {name: In(1) for name in ("restart", "fill", "retire", "pair")}
            | {
                "count": In(COUNT_BITS),
                "slots": In(PAIR),
                "o": Out(stream.Signature(span_layout(self._engine))),
            }
            | {name: Out(1) for name in ("idle", "full", "holds", "crowded", "bad_slot")}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        newest, oldest = Signal(SLOT_BITS), Signal(SLOT_BITS)
        filled, retired = Signal(_INDEX_BITS), Signal(_INDEX_BITS)
        with m.If(self.restart):
            m.d.sync += [newest.eq(0), oldest.eq(0)]
        with m.If(self.fill):
            m.d.sync += [newest.eq(newest + 1), filled.eq(filled + self.count)]
        m.d.comb += self.holds.eq(newest != oldest)
        m.d.sync += self.full.eq((newest - oldest)[:SLOT_BITS] >= SLOTS_AHEAD)

        # The slots to look up queue in `asked`, and their indices come out of the table one a cycle.
        asked, asking = Signal(PAIR.size, reset_less=True), Signal(len(self.slots))
        m.d.sync += [asked.eq(asked[SLOT_BITS:]), asking.eq(asking[1:])]
        changed = register(m, self.fill | self.restart, "changed", reset=True)
        index = ram(m, 2**SLOT_BITS, write=(changed, newest, filled), read=asked[:SLOT_BITS], name="starts")
        found = delay(m, asking[0], READ_LATENCY, "found", reset=True)

        m.submodules.spans = spans = _Spans(self._engine.pipelines, self._atoms, self.o.payload.shape())
        wiring.connect(m, spans.o, wiring.flipped(self.o))
        pairing = Signal()
        self._check(m, spans, found & pairing, index, filled, retired)
        with m.FSM() as fsm:
            with m.State("idle"):
                m.d.sync += [asked.eq(Mux(self.pair, self.slots, oldest + 1)), pairing.eq(self.pair)]
                with m.If(self.pair):
                    m.d.sync += asking.eq(-1)
                    m.next = "pair"
                with m.Elif(self.retire):
                    m.d.sync += [asking.eq(1), oldest.eq(oldest + 1)]
                    m.next = "retire"
            with m.State("retire"), m.If(found):
                m.d.sync += [
                    retired.eq(index),
                    spans.retire.eq(index != retired),
                    spans.retired.eq(index - 1),
                ]
                with m.If(index != retired):
                    m.next = "pair"
                with m.Else():
                    m.next = "idle"
            with m.State("pair"):
                m.d.sync += spans.retire.eq(0)
                with m.If(spans.done):
                    m.next = "idle"
        m.d.comb += self.idle.eq(fsm.ongoing("idle"))
        return m

    def _check(self, m: Module, spans: "_Spans", found: Any, index: Any, filled: Any, retired: Any) -> None:
        """Every two indices are a span, which must lie between the atoms retired and those filled in."""
        is_end = Signal()
        m.d.sync += is_end.eq(found & ~is_end)
        end = register(m, (index - retired)[:_INDEX_BITS], "end")
        first, held = register(m, end, "first"), register(m, (filled - retired)[:_INDEX_BITS], "held")
        bad = register(m, Cat(first > end, end > held), "bad")
        far, some = register(m, end > self._engine.window, "far"), register(m, first != end, "some")
        judged = delay(m, is_end, 2, "judged", reset=True)
        m.d.sync += [
            self.bad_slot.eq(judged & some & bad.any()),
            self.crowded.eq(judged & some & far & ~bad.any()),
        ]

        atoms, earlier = spans.i.p, delay(m, index[: self._engine.index_bits], 2, "earlier")
        m.d.comb += [spans.i.valid.eq(judged), atoms.live.eq(some & ~far & ~bad.any())]
        m.d.comb += [atoms.first.eq(register(m, earlier, "first")), atoms.last.eq(earlier - 1)]


class _Spans(wiring.Component):
    """Takes home atoms and their spans on `i`, or a pulse of `retire`. Gives commands, then `done`."""

    i: stream.Interface
    retire: Signal
    retired: Signal
    o: stream.Interface
    done: Signal

    def __init__(self, pipelines: int, atoms: data.StructLayout, span: Any) -> None:
        self._pipelines, self._atoms = pipelines, atoms
        super().__init__(
            {"i": In(stream.Signature(atoms, always_ready=True)), "o": Out(stream.Signature(span))}
            | {"retire": In(1), "retired": In(atoms["last"].width), "done": Out(1)}
        )

    def elaborate(self, platform: Any) -> Module:
        m, out = Module(), self.o
        home, *spans = (Signal(self._atoms, name="span", reset_less=True) for _ in range(1 + SPANS))
        command: Any = Signal(out.payload.shape(), reset_less=True)
        arrived, turn = Signal(1 + SPANS, init=1), Signal(SPANS, init=1)
        final = register(m, (home.last - home.first)[: len(home.last)] < self._pipelines, "final")
        was_final, free = Signal(reset_less=True), ~out.valid | out.ready
        m.d.comb += out.payload.eq(command)
        m.d.sync += self.done.eq(0)
        with m.If(out.ready):
            m.d.sync += out.valid.eq(0)

        with m.FSM():
            with m.State("gather"):
                with m.If(self.i.valid):
                    m.d.sync += [
                        Cat(home, *spans).eq(Cat(*spans, self.i.payload)),
                        arrived.eq(arrived.rotate_left(1)),
                    ]
                    with m.If(arrived[-1]):
                        m.next = "judge"
                with m.If(self.retire):
                    m.next = "retire"
            with m.State("judge"):
                m.d.sync += self.done.eq(~home.live)
                with m.If(home.live):
                    m.next = "deal"
                with m.Else():
                    m.next = "gather"
            with m.State("deal"), m.If(free):
                last = Mux(final, home.last, home.first + self._pipelines - 1)
                m.d.sync += [command.operation.eq(HOMES), command.first.eq(home.first), command.last.eq(last)]
                m.d.sync += [
                    out.valid.eq(1),
                    home.first.eq(home.first + self._pipelines),
                    was_final.eq(final),
                ]
                m.next = "scan"
            with m.State("scan"), m.If(free):
                span = spans[0]
                m.d.sync += [
                    command.operation.eq(SCAN),
                    command.first.eq(span.first),
                    command.last.eq(span.last),
                ]
                m.d.sync += [out.valid.eq(span.live), Cat(spans).eq(Cat(*spans[1:], span))]
                m.d.sync += [turn.eq(turn.rotate_left(1)), self.done.eq(turn[-1] & was_final)]
                with m.If(turn[-1] & was_final):
                    m.next = "gather"
                with m.Elif(turn[-1]):
                    m.next = "deal"
            with m.State("retire"), m.If(free):
                m.d.sync += [command.operation.eq(RETIRE), command.last.eq(self.retired)]
                m.d.sync += [out.valid.eq(1), self.done.eq(1)]
                m.next = "gather"
        return m
