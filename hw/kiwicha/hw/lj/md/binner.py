"""Find each atom's cell: to see whether it has strayed from the one that holds it, or to sort it."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...arith.longhand import multiply_high
from ...pipeline import Timed, flow, less, register
from ..table.layout import WRITE
from .blocks import AxisStages, chosen
from .counts import Counts
from .layout import (
    AXIS,
    AXIS_FIELDS,
    AXIS_PART,
    CELL_BITS,
    CELL_FRACTION,
    ELEMENT,
    NUMBER_BITS,
    PASS,
    POSITION_BITS,
)


class Binner(wiring.Component):
    """Takes one axis of an atom a cycle, and never stalls.

    Along each axis of the grid, an atom lies ``offset + across . position`` cells from the first. `strayed`
    pulses for one that is more than `margin` outside its own cell. A pass that counts or sorts adds each atom
    to its cell in `Counts`, through `entry`, `add` and `count`. One that sorts takes that count as the atom's
    index, and takes the axis's `vector` from an atom that has left a `periodic` grid. Uses 10 DSP blocks.
    """

    parameters: stream.Interface
    sweep: data.View
    cells: Signal
    i: data.View
    o: data.View
    entry: Signal
    add: Signal
    count: Signal
    strayed: Signal
    escaped: Signal

    def __init__(self) -> None:
        self._axes: Any = Signal(data.ArrayLayout(AXIS, 3), reset_less=True)
        super().__init__(
            {"parameters": In(flow(WRITE)), "sweep": In(PASS), "cells": In(CELL_BITS)}
            | {"i": In(ELEMENT), "o": Out(ELEMENT), "entry": Out(CELL_BITS), "count": In(NUMBER_BITS + 1)}
            | {name: Out(1) for name in ("add", "strayed", "escaped")}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        self._take_axes(m)
        s = AxisStages(m, self.i)
        along = self._locate(s)
        self._watch(m, s, along)
        index, wraps, escapes = self._wrap(s, along)
        stride = self._of_axis(s, lambda axis: axis.stride)
        term = s.register((index.now * stride.now)[: CELL_BITS + 1], name="term")
        s.advance()

        terms, all_wraps = s.all_axes(term, wraps)
        branches: list[Any] = s.side_by_side(
            lambda: self._bring_home(s, wraps, all_wraps), lambda: self._place(m, s, terms)
        )
        (position, image), (index, beyond) = branches
        is_lost = escapes.now | beyond.now | (image.now[-1] ^ image.now[-2])
        m.d.comb += self.escaped.eq(s.flag((self.sweep.counts | self.sweep.sorts) & is_lost))
        m.d.comb += self.o.eq(s.element(position=position, image=image, index=index))
        m.submodules.datapath = s.module()
        return m

    def _take_axes(self, m: Module) -> None:
        given = self.parameters
        word, index = register(m, given.p.word, "word"), given.p.index[:6]
        for number, axis in enumerate(self._axes):
            fields = (
                *axis.across,
                *axis.vector,
                axis.offset,
                axis.cells,
                axis.stride,
                axis.margin,
                axis.periodic,
            )
            for at, field in enumerate(fields, number * AXIS_FIELDS):
                with m.If(register(m, given.valid & (given.p.part == AXIS_PART) & (index == at), "hit")):
                    m.d.sync += Value.cast(field).eq(word)

    def _of_axis(self, s: AxisStages, field: Any) -> Timed:
        """A field of this element's axis, from a register, in the cycle being described."""
        s.cycle -= 1
        value = s.register(chosen(s.turn, [Value.cast(field(axis)) for axis in self._axes]), name="setting")
        s.advance()
        return value

    def _locate(self, s: AxisStages) -> Timed:
        """The place along this axis, in cells. A negative coefficient takes the coordinate's complement."""
        (coordinates,) = s.all_axes(s.given["position"])

        def product(k: int) -> Timed:
            negative = self._of_axis(s, lambda axis: axis.across[k].negative)
            flipped = coordinates[k].now ^ negative.now.replicate(POSITION_BITS)
            coordinate = s.register(Cat(Const(0, 36 - POSITION_BITS), flipped), name="coordinate")
            s.advance()

            cells = multiply_high(s, coordinate, self._of_axis(s, lambda axis: axis.across[k].size))
            return s.wire(cells.now[7:35], name="cells")

        x, y, z = s.side_by_side(*(lambda k=k: product(k) for k in range(3)))
        offset = self._of_axis(s, lambda axis: axis.offset)
        halves = [s.register(a.now + b.now, len(x), name="half") for a, b in ((x, y), (z, offset))]
        s.advance()

        along = s.register(halves[0].now + halves[1].now, signed(len(x)), name="along")
        s.advance()
        return along

    def _watch(self, m: Module, s: AxisStages, along: Timed) -> None:
        """A branch that the atom does not wait for. No step is long enough to confuse cells 16 apart."""
        start, low = s.cycle, CELL_FRACTION
        own = Cat(along.now[:low], (along.now[low : low + 4] - s.given["corner"].now)[:4])
        within = s.register(own + self._of_axis(s, lambda axis: axis.margin).now, low + 4, name="within")
        s.advance()

        width = self._of_axis(s, lambda axis: Cat(Const(0, 1), axis.margin) + 2**low)
        outside = s.register(~less(within.now, width.now), name="outside")
        s.advance()

        m.d.comb += self.strayed.eq(s.flag(self.sweep.moves & outside.now))
        s.cycle = start

    def _wrap(self, s: AxisStages, along: Timed) -> tuple[Timed, Timed, Timed]:
        """The cell along this axis; whether the atom was below or above the grid; and if it is lost."""
        index, cells = s.wire(along.now[CELL_FRACTION:].as_signed()), self._of_axis(s, lambda a: a.cells)
        below, above = (
            s.register(index.now[-1], name="below"),
            s.register(~less(index.now, cells.now), name="above"),
        )
        s.advance()

        change = s.register(Mux(below.now, cells.now, Mux(above.now, -cells.now, 0)), name="change")
        wraps = s.register(Cat(below.now, above.now), name="wraps")
        s.advance()

        index = s.register(index.now + change.now, name="index")
        s.advance()

        closed = wraps.now.any() & ~self._of_axis(s, lambda axis: axis.periodic).now
        escapes = s.register(closed | index.now[-1] | ~less(index.now, cells.now), name="escapes")
        index = s.register(index.now[:CELL_BITS], name="index")
        wraps = s.register(Mux(self.sweep.sorts, wraps.now, 0), name="wraps")
        s.advance()
        return index, wraps, escapes

    def _bring_home(self, s: AxisStages, wraps: Timed, all_wraps: list[Timed]) -> tuple[Timed, Timed]:
        position = s.given["position"]
        for at, wrap in enumerate(all_wraps):
            axis, below, above = self._axes[at], wrap.now[0], wrap.now[1]
            vector = chosen(s.turn, axis.vector)[:POSITION_BITS]
            term = s.register(Mux(below, vector, Mux(above, ~vector, 0)), name="term")
            s.advance()

            total = Cat(Const(1, 1), position.now) + Cat(wrap.now[1], term.now)
            position = s.register(total[1:], POSITION_BITS, name="position")
        image = s.register(
            s.given["image"].now + Cat(wraps.now.any(), wraps.now[0]).as_signed(), name="image"
        )
        s.advance()
        return position, image

    def _place(self, m: Module, s: AxisStages, terms: list[Timed]) -> tuple[Timed, Timed]:
        """The atom's index, and whether its cell is past the grid's last."""
        sweep = self.sweep
        halves = (
            s.register(terms[0].now + terms[1].now, name="half"),
            s.register(terms[2].now + 1, name="half"),
        )
        s.advance()

        entry = s.register(halves[0].now + halves[1].now, name="entry")
        s.advance()

        beyond = s.register(less(self.cells, entry.now), name="beyond")
        m.d.comb += [self.entry.eq(entry.now), self.add.eq(s.turn[0] & (sweep.counts | sweep.sorts))]
        s.advance(Counts.latency)

        index = s.accumulate(
            lambda _: Mux(sweep.sorts, self.count, s.given["index"].now), NUMBER_BITS, when=s.turn[0]
        )
        s.advance()
        return index, beyond
