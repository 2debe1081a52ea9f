"""Read the atoms that are to be updated, and start each when its force is ready."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...pipeline import READ_LATENCY, Queue, delay, flow, named, ram, register
from ..engine.config import BLOCK
from ..engine.sums import OUTBOX_ROWS
from .blocks import by_block, chosen, joined
from .config import MdConfig
from .counts import Counts
from .layout import (
    CORNER,
    ELEMENT,
    IMAGE,
    IMAGES,
    MOMENTA,
    MOMENTUM,
    PAGE_BITS,
    PASS,
    PLACE,
    PLANES,
    POSITION,
    POSITIONS,
    RECORD,
    REQUEST,
    RUN,
)

RING_BITS = 7
"""Atoms wait in a ring of 2 to this power places, on their way in and again on their way out."""
_BLOCKS_UNDER_WAY = 8
_BLOCK = data.StructLayout({"page": PAGE_BITS, "last": 5, "completes": 1, "corner": CORNER})


class Fetcher(wiring.Component):
    """Gives the atoms of each run on `o`, at most one every three cycles, while there is `room`.

    In a pass with forces, an atom waits until every lane has `drained` its sum. `take` then asks for that,
    and the atom comes `lead` cycles later. Copies of a cell share their momenta, so a block is not read while
    it is still under way: until a pulse of `stored` says that its last atom is back in memory.
    """

    sweep: data.View
    i: stream.Interface
    request: stream.Interface
    records: stream.Interface
    drained: Signal
    room: Signal
    take: Signal
    o: data.View
    stored: Signal
    busy: Signal

    def __init__(self, config: MdConfig, *, lead: int) -> None:
        self._config, self._lead = config, lead
        super().__init__(
            {"sweep": In(PASS), "i": In(stream.Signature(RUN)), "request": Out(stream.Signature(REQUEST))}
            | {"records": In(flow(RECORD)), "drained": In(config.pipelines), "room": In(1), "take": Out(1)}
            | {"o": Out(ELEMENT), "stored": In(1), "busy": Out(1)}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.blocks = blocks = Queue(_BLOCK, depth=_BLOCKS_UNDER_WAY)
        head, arrived = Signal(RING_BITS + 1), Signal(RING_BITS + 1)
        self._ask(m, blocks.i, head)
        write = self._receive(m, arrived)
        go, about = self._start(m, blocks.o, head, arrived)
        self._give(m, go, about, head, write)
        return m

    def _ask(self, m: Module, asked_for: Any, head: Signal) -> None:
        block, request = by_block(m, self.i, "block"), self.request
        pages = [Signal(PAGE_BITS, name="page", reset_less=True) for _ in range(_BLOCKS_UNDER_WAY)]
        under_way, newest, oldest = Signal(len(pages)), Signal(len(pages), init=1), Signal(len(pages), init=1)
        same = register(m, Cat(page == block.p.page for page in pages), "same")
        tail = Signal.like(head)
        fits = register(m, (tail - head)[: len(head)] <= 2**RING_BITS - BLOCK, "fits")
        clear = register(m, fits & ~((same | newest) & under_way).any(), "clear")
        m.d.sync += self.busy.eq(self.i.valid | ~self.i.ready | under_way.any())

        plane, page = Signal(2, reset_less=True), Signal(PAGE_BITS, reset_less=True)
        m.d.comb += [request.p.page.eq(page), request.p.count.eq(block.p.count), request.p.tag.eq(plane)]
        m.d.comb += asked_for.payload.eq(
            Cat(block.p.page, (block.p.count - 1)[:5], block.p.completes, block.p.corner)
        )
        with m.FSM():
            # A block is held for two cycles before it is valid, in which `clear` has followed it.
            with m.State("wait"), m.If(block.valid & clear):
                m.d.sync += plane.eq(Mux(block.p.completes, POSITIONS, MOMENTA))
                m.next = "address"
            with m.State("address"):
                m.d.sync += [page.eq(block.p.page + plane), request.valid.eq(1)]
                m.next = "ask"
            with m.State("ask"), m.If(request.ready):
                # The momenta come last, so they show that the block is whole.
                m.d.sync += [
                    request.valid.eq(0),
                    plane.eq(Mux(self.sweep.forces | plane[1], MOMENTA, IMAGES)),
                ]
                with m.If(plane == MOMENTA):
                    m.next = "note"
                with m.Else():
                    m.next = "address"
            with m.State("note"):
                m.d.comb += [asked_for.valid.eq(1), block.ready.eq(1)]
                m.d.sync += [tail.eq(tail + block.p.count), newest.eq(newest.rotate_left(1))]
                m.next = "wait"

        for at, kept in enumerate(pages):
            with m.If(newest[at] & ~under_way[at]):
                m.d.sync += [kept.eq(block.p.page), under_way[at].eq(block.ready)]
            with m.If(oldest[at] & self.stored):
                m.d.sync += under_way[at].eq(0)
        with m.If(self.stored):
            m.d.sync += oldest.eq(oldest.rotate_left(1))

    def _receive(self, m: Module, arrived: Signal) -> tuple[Any, Any, Any]:
        """The write port of the ring, which has a row for each plane."""
        record, at = self.records, Signal.like(arrived)
        mine = named(m, record.valid & (record.p.tag < len(PLANES)), "mine")
        with m.If(mine):
            m.d.sync += at.eq(at + 1)
            with m.If(record.p.last & (record.p.tag == MOMENTA)):
                m.d.sync += arrived.eq(at + 1)
            with m.Elif(record.p.last):
                m.d.sync += at.eq(arrived)
        address = register(m, Cat(at[:RING_BITS], record.p.tag[:2]), "address")
        return register(m, mine, "writes", reset=True), address, register(m, record.p.data, "record")

    def _start(self, m: Module, block: Any, head: Signal, arrived: Signal) -> tuple[Signal, Any]:
        """A pulse for each atom, with its place and corner. What it changes is seen two cycles later."""
        go, slot, forces = Signal(), Signal(5), []
        for lane in range(self._config.pipelines):
            waiting = Signal(range(OUTBOX_ROWS + 1))
            arrives = register(m, self.drained[lane], "arrives", reset=True)
            m.d.sync += waiting.eq(waiting + arrives - (go & self.sweep.forces))
            forces.append(waiting.any())
        ready = Cat(head != arrived, block.valid, self.room, Cat(forces).all() | ~self.sweep.forces)
        since = Signal(Counts.interval - 2)
        resting = go | Mux(self.sweep.to_cells, since.any(), since[0])
        m.d.sync += [
            since.eq(Cat(go, since)),
            go.eq(register(m, ready, "ready", reset=True).all() & ~resting),
        ]
        m.d.sync += self.take.eq(self.sweep.forces & (go | since[:2].any()))

        ends = register(m, slot == block.p.last, "ends")
        m.d.comb += block.ready.eq(go & ends)
        with m.If(go):
            m.d.sync += [head.eq(head + 1), slot.eq(Mux(ends, 0, slot + 1))]
        return go, Cat(block.p.page, slot, block.p.completes, ends, block.p.corner)

    def _give(self, m: Module, go: Signal, about: Any, head: Signal, write: tuple[Any, Any, Any]) -> None:
        """Read an atom's three planes in turn, and give its three axes in turn."""
        turn, at, held = Signal(3), Signal(RING_BITS, reset_less=True), Signal(len(about), reset_less=True)
        m.d.sync += turn.eq(Cat(go, turn))
        with m.If(go):
            m.d.sync += [at.eq(head), held.eq(about)]
        record = ram(m, 4 << RING_BITS, write=write, read=Cat(at, turn[1:]), name="ring")
        turn = delay(m, turn, READ_LATENCY, "turn", reset=True)
        planes = joined(m, turn[2], record, "planes")
        turn, held = delay(m, turn, 3, "turn", reset=True), delay(m, held, READ_LATENCY + 3, "about")

        position, momentum = POSITION(planes[POSITIONS]), MOMENTUM(planes[MOMENTA][: MOMENTUM.size])
        image, corner = IMAGE(planes[IMAGES][: IMAGE.size]), CORNER(held[PLACE.size :])
        element: Any = Signal(ELEMENT, reset_less=True)
        for name, axes in (
            ("position", position.axes),
            ("momentum", momentum),
            ("image", image),
            ("corner", corner),
        ):
            m.d.sync += element[name].eq(chosen(turn, axes))
        m.d.sync += [
            element.species.eq(position.species),
            element.number.eq(position.number),
            element.place.eq(held),
        ]
        # `take` rises a cycle after `go`, as `turn` first did.
        spare = self._lead - (READ_LATENCY + 4)
        m.d.comb += self.o.eq(delay(m, element, spare, "element"))
        m.d.comb += self.o.turn.eq(delay(m, turn, 1 + spare, "turn", reset=True))
