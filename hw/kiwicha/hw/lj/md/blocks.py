"""Pieces that the blocks of `lj-md` share, added to a caller's module."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream

from ...pipeline import Queue, Stages, Timed, named, register
from ..engine.config import BLOCK
from .layout import ELEMENT, PLACE, PLANES


def by_block(m: Module, runs: Any, name: str) -> Any:
    """Cut a stream of runs of atoms, each with a `page` and a `count`, into one item for each block."""
    blocks: Any = stream.Signature(runs.payload.shape()).create(path=(name,))
    run: Any = Signal(runs.payload.shape(), name=f"{name}_run", reset_less=True)
    held, judged = Signal(name=f"{name}_held"), Signal(name=f"{name}_judged")
    final = register(m, run.count <= BLOCK, f"{name}_final")
    count = register(m, Mux(final, run.count[:6], BLOCK), f"{name}_count")
    m.d.comb += [runs.ready.eq(~held), blocks.payload.eq(run), blocks.p.count.eq(count)]
    m.d.sync += [judged.eq(held), blocks.valid.eq(held & judged)]
    with m.If(~held):
        m.d.sync += [run.eq(runs.payload), held.eq(runs.valid)]
    with m.If(blocks.valid & blocks.ready):
        m.d.sync += [run.page.eq(run.page + len(PLANES)), run.count.eq(run.count - BLOCK)]
        m.d.sync += [held.eq(~final), judged.eq(0), blocks.valid.eq(0)]
    return blocks


def queued(m: Module, source: Any, name: str, *, depth: int) -> Any:
    """The stream `source`, behind a queue."""
    m.submodules[name] = queue = Queue(source.payload.shape(), depth=depth)
    m.d.comb += [queue.i.payload.eq(source.payload), queue.i.valid.eq(source.valid)]
    m.d.comb += source.ready.eq(queue.i.ready)
    return queue.o


def chosen(turn: Value, values: Any) -> Value:
    """The one of three values whose bit of `turn` is set."""
    return Mux(turn[2], values[2], Mux(turn[1], values[1], values[0]))


def joined(m: Module, third: Value, value: Value, name: str) -> list[Signal]:
    """Three values of successive cycles, side by side for the three cycles after the `third`."""
    second = register(m, value, f"{name}_second")
    parts = (register(m, second, f"{name}_first"), second, value)
    held = [Signal(value.shape(), name=f"{name}_{at}", reset_less=True) for at in range(3)]
    with m.If(third):
        m.d.sync += Cat(held).eq(Cat(parts))
    return held


class AxisStages(Stages):
    """A datapath on an `ELEMENT`. The three axes of an atom take turns, and so share each multiplier."""

    def __init__(self, m: Module, element: Any) -> None:
        super().__init__()
        self._parent, self._turns = m, [element.turn]
        self.given = {
            name: self.wire(Value.cast(element[name]), name=name) for name, _ in ELEMENT if name != "turn"
        }

    @property
    def turn(self) -> Value:
        """In the cycle being described. Unlike the data beside it, it is reset."""
        while len(self._turns) <= self.cycle:
            self._turns.append(register(self._parent, self._turns[-1], "turn", reset=True))
        return self._turns[self.cycle]

    @property
    def place(self) -> Any:
        return PLACE(self.given["place"].now)

    def all_axes(self, *values: Timed) -> list[list[Timed]]:
        """What each value is on x, y and z, for each element of the atom. Takes three cycles."""
        held = [joined(self._parent, self.turn[2], value.now, "axes") for value in values]
        self.cycle += 3
        return [[self.wire(axis, name="axis") for axis in axes] for axes in held]

    def flag(self, condition: Value) -> Signal:
        """A pulse after each element for which `condition` holds."""
        return register(self._parent, self.turn.any() & condition, "flag", reset=True)

    def element(self, **changed: Timed) -> Any:
        """The given element, with some fields changed."""
        fields = self.given | changed
        bits = (self.turn if name == "turn" else fields[name].now[: field.width] for name, field in ELEMENT)
        return named(self._parent, ELEMENT(Cat(bits)), "element")
