"""Write updated atoms back to memory, in bursts as long as their places allow."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...pipeline import READ_LATENCY, Queue, delay, named, ram, register
from ..engine.storage import registered
from .blocks import chosen, joined
from .fetcher import RING_BITS
from .layout import ELEMENT, IMAGES, MOMENTA, PASS, PLACE, POSITIONS
from .port import OUTGOING, STRETCH

_GROUP = data.StructLayout({"place": PLACE, "count": 6})
_RECORDS_AHEAD = 16


class Storer(wiring.Component):
    """Takes atoms on `i`, and never stalls. Atoms for successive places form a group, which is written whole.

    `room` falls when another `in_flight` atoms would fill its ring. The last stretch of an atom that
    `ends_block` asks to be notified. No group begins while `hold` is high. `waiting` says that there are
    records to write, and `urgent` that they fill half the ring.
    """

    sweep: data.View
    i: data.View
    room: Signal
    hold: Signal
    waiting: Signal
    urgent: Signal
    stretches: stream.Interface
    o: stream.Interface

    def __init__(self, *, in_flight: int) -> None:
        self._in_flight = in_flight
        super().__init__(
            {"sweep": In(PASS), "i": In(ELEMENT), "room": Out(1)}
            | {"hold": In(1), "waiting": Out(1), "urgent": Out(1)}
            | {"stretches": Out(stream.Signature(STRETCH)), "o": Out(stream.Signature(OUTGOING))}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.groups = groups = Queue(_GROUP, depth=2**RING_BITS)
        head, tail = Signal(RING_BITS), Signal(RING_BITS)
        level = register(m, (tail - head)[:RING_BITS], "level")
        m.d.sync += self.room.eq(level < 2**RING_BITS - self._in_flight)
        m.d.sync += self.urgent.eq(level[-1])
        write = self._keep(m, tail)
        self._group(m, groups.i)
        self._write(m, registered(m, groups.o, "group"), head, write)
        return m

    def _keep(self, m: Module, tail: Signal) -> tuple[Any, Any, Any]:
        """Turn an atom's three axes into its three planes. Gives the write port of the ring."""
        atom = self.i
        position, momentum, image = (
            Cat(joined(m, atom.turn[2], atom[name], name)) for name in ("position", "momentum", "image")
        )
        turn, names = delay(m, atom.turn, 3, "turn", reset=True), delay(m, Cat(atom.species, atom.number), 3)
        m.d.sync += tail.eq(tail + turn[2])
        record = register(m, chosen(turn, [Cat(position, names), momentum, image]), "record")
        return (
            register(m, turn.any(), "writes", reset=True),
            register(m, Cat(tail, turn[1:]), "address"),
            record,
        )

    def _group(self, m: Module, groups: Any) -> None:
        """Judge an atom, close the group before it or join that, and close its own: a cycle for each."""
        group: Any = Signal(_GROUP, reset_less=True)
        place: Any = Signal(PLACE, reset_less=True)
        is_open, following = Signal(), Signal(6, reset_less=True)
        with m.If(self.i.turn[0]):
            m.d.sync += place.eq(self.i.place)
        joins = register(m, is_open & (place.page == group.place.page) & (place.slot == following), "joins")
        judged = delay(m, self.i.turn[0], 2, "judged", reset=True)
        ends = register(m, judged & place.ends_block, "ends", reset=True)
        with m.If(judged):
            m.d.sync += [is_open.eq(~place.ends_block), following.eq(place.slot + 1)]
            with m.If(joins):
                m.d.sync += [group.count.eq(group.count + 1), group.place.ends_block.eq(place.ends_block)]
            with m.Else():
                m.d.sync += [group.count.eq(1), group.place.eq(place)]
        m.d.comb += groups.payload.eq(register(m, group, "closed"))
        m.d.sync += groups.valid.eq(ends | judged & is_open & ~joins)

    def _write(self, m: Module, group: Any, head: Signal, write: tuple[Any, Any, Any]) -> None:
        m.submodules.records = records = Queue(OUTGOING, depth=_RECORDS_AHEAD)
        wiring.connect(m, records.o, wiring.flipped(self.o))
        plane, at = Signal(2, reset_less=True), Signal(RING_BITS, reset_less=True)
        slot, left, last = Signal(5, reset_less=True), Signal(6, reset_less=True), Signal(reset_less=True)
        reading, owed = Signal(), Signal(range(_RECORDS_AHEAD + 1))
        taken = register(m, self.o.valid & self.o.ready, "taken", reset=True)
        m.d.sync += [owed.eq(owed + reading - taken), self.waiting.eq(group.valid | owed.any())]
        record = ram(m, 4 << RING_BITS, write=write, read=Cat(at, plane), name="ring")
        m.d.comb += records.i.payload.eq(Cat(record, delay(m, Cat(slot, last), READ_LATENCY, "about")))
        m.d.comb += records.i.valid.eq(delay(m, reading, READ_LATENCY, "read", reset=True))

        place, stretch = group.p.place, self.stretches
        final = named(m, plane == Mux(self.sweep.forces, MOMENTA, IMAGES), "final")
        m.d.comb += [stretch.p.page.eq(place.page + plane), stretch.p.slot.eq(place.slot)]
        m.d.comb += [stretch.p.count.eq(group.p.count), stretch.p.notify.eq(final & place.ends_block)]
        with m.FSM():
            with m.State("wait"), m.If(group.valid & ~self.hold):
                m.d.sync += plane.eq(Mux(place.completes, POSITIONS, MOMENTA))
                m.next = "ask"
            with m.State("ask"):
                m.d.comb += stretch.valid.eq(1)
                m.d.sync += [
                    at.eq(head),
                    slot.eq(place.slot),
                    left.eq(group.p.count),
                    last.eq(group.p.count == 1),
                ]
                with m.If(stretch.ready):
                    m.next = "read"
            with m.State("read"), m.If(~owed[-1]):
                m.d.comb += reading.eq(1)
                m.d.sync += [at.eq(at + 1), slot.eq(slot + 1), left.eq(left - 1), last.eq(left == 2)]
                with m.If(last & final):
                    m.d.comb += group.ready.eq(1)
                    m.d.sync += head.eq(at + 1)
                    m.next = "wait"
                with m.Elif(last):
                    m.d.sync += plane.eq(plane + 1)
                    m.next = "ask"
