"""Find each atom's cell: to see whether it has strayed from the one that holds it, or to sort it."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ...arith.longhand import multiply_high
from ...pipeline import Timed
from .blocks import AxisStages, chosen
from .counts import Counts
from .layout import (
    AXIS,
    CELL_BITS,
    CELL_FRACTION,
    COUNT_BITS,
    ELEMENT,
    NUMBER_BITS,
    PAGE_BITS,
    PASS,
    PLACE,
    POSITION_BITS,
)


class Binner(wiring.Component):
    """Takes one axis of an atom a cycle, and never stalls. Gives it the place that this pass writes it to.

    Along each axis of the grid, an atom lies ``offset + across . position`` cells from the first. `strayed`
    pulses for one that is more than `margin` outside its own cell. A pass to the cells takes the axis's
    `vector` from an atom that has left a `periodic` grid, and appends the atom to its cell. There atoms must
    come `Counts.interval` cycles apart, since `cell`, `count` and `add` lead to the `Counts` of new cells.

    An atom that raises a flag gets some place inside the bank at `page`. Uses 11 DSP blocks.
    """

    axes: data.View
    sweep: data.View
    page: Signal
    atoms: Signal
    cells: Signal
    depth: Signal
    i: data.View
    o: data.View
    cell: Signal
    count: Signal
    add: Signal
    strayed: Signal
    escaped: Signal
    cell_full: Signal
    bad_number: Signal

    def __init__(self) -> None:
        super().__init__(
            {"axes": In(data.ArrayLayout(AXIS, 3)), "sweep": In(PASS), "page": In(PAGE_BITS)}
            | {"atoms": In(NUMBER_BITS + 1), "cells": In(CELL_BITS + 1), "depth": In(4)}
            | {"i": In(ELEMENT), "o": Out(ELEMENT)}
            | {"cell": Out(CELL_BITS), "count": In(COUNT_BITS), "add": Out(1)}
            | {name: Out(1) for name in ("strayed", "escaped", "cell_full", "bad_number")}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        s = AxisStages(m, self.i)
        along = self._locate(s)
        self._watch(m, s, along)
        index, wraps, escapes = self._wrap(s, along)
        stride = self._of_axis(s, lambda axis: axis.stride)
        term = s.register((index.now * stride.now)[: CELL_BITS + 1], name="term")
        s.advance()

        terms, all_wraps = s.all_axes(term, wraps)
        branches: list[Any] = s.side_by_side(
            lambda: self._bring_home(s, wraps, all_wraps), lambda: self._place(m, s, terms, escapes)
        )
        (position, image), place = branches
        m.d.comb += self.o.eq(s.element(position=position, image=image, place=place))
        m.submodules.datapath = s.module()
        return m

    def _of_axis(self, s: AxisStages, field: Any) -> Timed:
        """A field of this element's axis, from a register, in the cycle being described."""
        s.cycle -= 1
        value = s.register(chosen(s.turn, [Value.cast(field(axis)) for axis in self.axes]), name="setting")
        s.advance()
        return value

    def _locate(self, s: AxisStages) -> Timed:
        """The place along this axis, in cells. A negative coefficient takes the coordinate's complement."""
        (coordinates,) = s.all_axes(s.given["position"])

        def product(k: int) -> Timed:
            negative = self._of_axis(s, lambda axis: axis.across[k].negative)
            flipped = coordinates[k].now ^ negative.now.replicate(POSITION_BITS)
            coordinate = s.register(Cat(Const(0, 1), flipped), name="coordinate")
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
        """A branch that the atom does not wait for. No step is long enough to confuse cells four apart."""
        start, low = s.cycle, CELL_FRACTION
        own = Cat(along.now[:low], (along.now[low : low + 2] - s.given["corner"].now)[:2])
        within = s.register(own + self._of_axis(s, lambda axis: axis.margin).now, low + 2, name="within")
        s.advance()

        width = self._of_axis(s, lambda axis: Cat(Const(0, 1), axis.margin) + 2**low)
        outside = s.register(s.place.completes & (within.now >= width.now), name="outside")
        s.advance()

        m.d.comb += self.strayed.eq(s.flag(self.sweep.moves & outside.now))
        s.cycle = start

    def _wrap(self, s: AxisStages, along: Timed) -> tuple[Timed, Timed, Timed]:
        """The cell along this axis; whether the atom was below or above the grid; and if it is lost."""
        index, cells = s.wire(along.now[CELL_FRACTION:].as_signed()), self._of_axis(s, lambda a: a.cells)
        below, above = (
            s.register(index.now[-1], name="below"),
            s.register(index.now >= cells.now, name="above"),
        )
        s.advance()

        change = s.register(Mux(below.now, cells.now, Mux(above.now, -cells.now, 0)), name="change")
        wraps = s.register(Mux(self.sweep.to_cells, Cat(below.now, above.now), 0), name="wraps")
        s.advance()

        index = s.register(index.now + change.now, name="index")
        s.advance()

        closed = wraps.now.any() & ~self._of_axis(s, lambda axis: axis.periodic).now
        escapes = s.register(closed | index.now[-1] | (index.now >= cells.now), name="escapes")
        index = s.register(index.now[:CELL_BITS], name="index")
        s.advance()
        return index, wraps, escapes

    def _bring_home(self, s: AxisStages, wraps: Timed, all_wraps: list[Timed]) -> tuple[Timed, Timed]:
        position = s.given["position"]
        for at, wrap in enumerate(all_wraps):
            axis, below, above = self.axes[at], wrap.now[0], wrap.now[1]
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

    def _place(self, m: Module, s: AxisStages, terms: list[Timed], escapes: Timed) -> Timed:
        """Only that of an atom's first element counts."""
        sweep, number = self.sweep, s.given["number"]
        cell = s.register(sum(term.now for term in terms), name="cell")
        s.advance()

        beyond = s.register(cell.now >= self.cells, name="beyond")
        unknown = s.register(number.now >= self.atoms, name="unknown")
        s.advance()

        m.d.comb += self.escaped.eq(s.flag(sweep.to_cells & (escapes.now | beyond.now)))
        m.d.comb += self.bad_number.eq(s.flag(~sweep.forces & unknown.now))
        cell = s.register(Mux(beyond.now, 0, cell.now), CELL_BITS, name="cell")
        s.advance()

        m.d.comb += self.cell.eq(cell.now)
        first_block = s.register(cell.now * self.depth, name="first_block")
        s.cycle += Counts.latency
        count = s.wire(self.count, name="count")
        full = s.wire(count.now[5:] >= self.depth, name="full")
        m.d.comb += self.add.eq(s.flag(sweep.to_cells & s.turn[0] & ~full.now))
        m.d.comb += self.cell_full.eq(s.flag(sweep.to_cells & s.turn[0] & full.now))
        in_cell = s.register(Cat(count.now[:5], first_block.now + count.now[5:]), name="in_cell")
        s.advance()

        spot = Mux(sweep.to_cells, Mux(full.now, 0, in_cell.now), Mux(unknown.now, 0, number.now))
        spot = s.register(spot, name="spot")
        s.advance()

        pages = s.register(spot.now[5:] + spot.now[5:].shift_left(1), name="pages")
        s.advance()

        page = s.register(self.page + pages.now, PAGE_BITS, name="page")
        s.advance()

        sorted_to = Cat(page.now, spot.now[:5], Const(1, 1), s.place.ends_block)
        place = s.register(Mux(sweep.forces, s.given["place"].now, sorted_to), PLACE.size, name="place")
        s.advance()
        return place
