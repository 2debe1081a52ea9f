"""The two readers that feed the force array: that of the program, and that of the atoms' copies."""

from typing import Any

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ...pipeline import Queue, delay, flow, named, register
from ..engine.config import BLOCK
from ..engine.layout import load_layout
from .blocks import by_block
from .config import MdConfig
from .layout import COPY, FOR_LOADER, FOR_PROGRAM, INSTRUCTION, PAGE_BITS, POSITION, RECORD, REQUEST, SHIFT

_PAGES_AHEAD = 2
_BLOCKS_AHEAD = 4


class ProgramReader(wiring.Component):
    """From `start`, gives the instructions of `pages` pages. They have `ended` once the last has left."""

    start: Signal
    page: Signal
    pages: Signal
    request: stream.Interface
    records: stream.Interface
    o: stream.Interface
    ended: Signal

    def __init__(self) -> None:
        super().__init__(
            {"start": In(1), "page": In(PAGE_BITS), "pages": In(16), "ended": Out(1)}
            | {"request": Out(stream.Signature(REQUEST)), "records": In(flow(RECORD))}
            | {"o": Out(stream.Signature(INSTRUCTION))}
        )

    def elaborate(self, platform: Any) -> Module:
        m, request = Module(), self.request
        m.submodules.queue = queue = Queue(INSTRUCTION, depth=_PAGES_AHEAD * BLOCK)
        m.d.comb += queue.i.payload.eq(self.records.p.data)
        m.d.comb += queue.i.valid.eq(self.records.valid & (self.records.p.tag == FOR_PROGRAM))
        wiring.connect(m, queue.o, wiring.flipped(self.o))

        page, left = Signal(PAGE_BITS, reset_less=True), Signal.like(self.pages)
        asked = named(m, request.valid & request.ready, "asked")
        # Instructions that were asked for, and have not left.
        owed = Signal(range(_PAGES_AHEAD * BLOCK + 1))
        taken = register(m, self.o.valid & self.o.ready, "taken", reset=True)
        m.d.sync += owed.eq(owed + asked * BLOCK - taken)
        m.d.comb += [request.p.page.eq(page), request.p.count.eq(BLOCK), request.p.tag.eq(FOR_PROGRAM)]
        m.d.sync += request.valid.eq(~asked & left.any() & (owed <= (_PAGES_AHEAD - 1) * BLOCK))
        m.d.sync += self.ended.eq(~self.start & ~left.any() & ~owed.any())
        with m.If(self.start):
            m.d.sync += [page.eq(self.page), left.eq(self.pages)]
        with m.Elif(asked):
            m.d.sync += [page.eq(page + 1), left.eq(left - 1)]
        return m


class Loader(wiring.Component):
    """Reads the positions of each copy, and shifts them on their way into the force array.

    It asks for a block only when the array has room for it. Each pulse of `freed` gives back one atom's
    place.
    """

    i: stream.Interface
    freed: Signal
    request: stream.Interface
    records: stream.Interface
    o: stream.Interface

    def __init__(self, config: MdConfig) -> None:
        self._config = config
        super().__init__(
            {"i": In(stream.Signature(COPY)), "freed": In(1), "o": Out(flow(load_layout(config.engine)))}
            | {"request": Out(stream.Signature(REQUEST)), "records": In(flow(RECORD))}
        )

    def elaborate(self, platform: Any) -> Module:
        m, request, capacity = Module(), self.request, self._config.capacity
        m.submodules.shifts = shifts = Queue(SHIFT, depth=_BLOCKS_AHEAD)
        block, asked = by_block(m, self.i, "block"), named(m, request.valid & request.ready, "asked")
        m.d.comb += [request.p.page.eq(block.p.page), request.p.count.eq(block.p.count)]
        m.d.comb += [request.p.tag.eq(FOR_LOADER), shifts.i.payload.eq(block.p.shift)]

        # The block stays for a cycle after its request, and the next takes long enough for `room` to follow.
        sent, room = register(m, asked, "sent", reset=True), Signal(range(capacity + 1), init=capacity)
        m.d.comb += [block.ready.eq(sent), shifts.i.valid.eq(sent)]
        m.d.sync += room.eq(room + self.freed - (block.p.count & sent.replicate(6)))
        m.d.sync += request.valid.eq(block.valid & ~asked & ~sent & shifts.i.ready & (room >= BLOCK))

        arrives = register(m, self.records.valid & (self.records.p.tag == FOR_LOADER), "arrives", reset=True)
        record = register(m, self.records.payload, "record")
        atom, given = self.o.p.atoms[0], POSITION(record.data)
        m.d.comb += shifts.o.ready.eq(arrives & record.last)
        for axis in range(3):
            m.d.comb += atom.position[axis].eq(register(m, given.axes[axis] + shifts.o.p[axis], "coordinate"))
        m.d.comb += atom.species.eq(register(m, given.species, "species"))
        m.d.comb += self.o.valid.eq(delay(m, arrives, 1, "valid", reset=True))
        m.d.sync += self.o.p.address.eq(self.o.p.address + self.o.valid)
        return m
