"""Queue what the filters passed, and hand it to a pipeline one pair a cycle."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...pipeline import Queue, Skid, flow, named, register
from .config import EngineConfig
from .layout import HOMES, SCAN, slot_layout, work_layout
from .storage import registered

SUM_CYCLES = 4
"""Two additions to one atom's force must be this far apart."""

_DEPTH = 512
# Entries that may still arrive after `room` has fallen.
_IN_FLIGHT = 32


def summed_atom(m: Module, valid: Value, slot: Any) -> tuple[Value, Value]:
    """Whether a slot adds to an atom's force, and that atom's address.

    A pair adds to its neighbour. Any other slot hands in the sum of the home atom before it.
    """
    address = slot.index[:-1]
    home, has_home = Signal(len(address), reset_less=True), Signal()
    pair = named(m, slot.operation == SCAN, "pair")
    with m.If(valid & ~pair):
        m.d.sync += [home.eq(address), has_home.eq(slot.operation == HOMES)]
    return pair | has_home, Mux(pair, address, home)


def _at_least(m: Module, bits: Value, most: int) -> Value:
    """Bit n says that more than n of `bits` are set. There are `most` such bits."""
    if len(bits) == 1:
        return named(m, Cat(bits, Const(0, most - 1)), "count")
    low, high = (_at_least(m, half, most) for half in (bits[: len(bits) // 2], bits[len(bits) // 2 :]))
    shared = (Cat(low[at] & high[n - 1 - at] for at in range(n)).any() for n in range(most))
    return named(m, low | high | Cat(shared), "count")


class Picker(wiring.Component):
    """Gives one slot a cycle, and idles where two would add to one atom within `SUM_CYCLES`.

    The source must pause soon after `room` falls.
    """

    i: stream.Interface
    room: Signal
    o: stream.Interface

    def __init__(self, config: EngineConfig) -> None:
        self._config = config
        super().__init__(
            {"i": In(flow(work_layout(config))), "room": Out(1), "o": Out(flow(slot_layout(config)))}
        )

    def elaborate(self, platform: Any) -> Module:
        m, config = Module(), self._config
        m.submodules.queue = queue = Queue(work_layout(config), depth=_DEPTH)
        m.d.comb += [queue.i.payload.eq(self.i.payload), queue.i.valid.eq(self.i.valid)]
        level = Signal(range(_DEPTH + 1))
        m.d.sync += level.eq(level + self.i.valid - register(m, queue.o.valid & queue.o.ready, reset=True))
        m.d.sync += self.room.eq(level < _DEPTH - _IN_FLIGHT)
        head = registered(m, queue.o, "head")
        m.submodules.skid = skid = Skid(data.StructLayout({"work": work_layout(config), "several": 1}))
        m.d.comb += [skid.i.valid.eq(head.valid), head.ready.eq(skid.i.ready), skid.i.p.work.eq(head.payload)]
        m.d.comb += skid.i.p.several.eq(_at_least(m, head.p.columns, 2)[-1])

        pause = Signal(SUM_CYCLES - 1)
        moving = named(m, ~pause[0], "moving")

        def stage(value: Any, name: str, *, reset: bool = False) -> Any:
            signal = Signal(value.shape(), name=name, reset_less=not reset)
            with m.If(moving):
                m.d.sync += signal.eq(value)
            return signal

        work: Any = Signal(work_layout(config), reset_less=True)
        # That more columns follow is known a cycle ahead, since all that comes before waits on it.
        working, more = Signal(), Signal()
        rest = named(m, work.columns & (work.columns - 1)[: config.filters], "rest")
        m.d.comb += skid.o.ready.eq(moving & ~more)
        with m.If(skid.o.ready):
            m.d.sync += [work.eq(skid.o.p.work), working.eq(skid.o.valid)]
            m.d.sync += more.eq(skid.o.valid & skid.o.p.several)
        with m.Elif(moving):
            m.d.sync += [work.columns.eq(rest), more.eq(_at_least(m, work.columns, 3)[-1])]

        chosen, valid = stage(work.columns & ~rest, "chosen"), stage(working, "valid", reset=True)
        operation, index = stage(work.operation, "operation"), stage(work.index, "index")
        low = config.filters.bit_length() - 1
        column = Cat(
            Cat(bit for at, bit in enumerate(chosen) if at >> place & 1).any() for place in range(low)
        )
        index = Cat(Mux(operation == SCAN, column, index[:low]), index[low:])
        slot = stage(slot_layout(config)(Cat(operation, index)), "slot")
        valid = stage(valid, "valid", reset=True)

        adds, address = summed_atom(m, valid & moving, slot)
        recent = [(stage(valid & adds, "adds", reset=True), stage(address, "address"))]
        for _ in range(SUM_CYCLES - 1):
            recent.append((stage(recent[-1][0], "added", reset=True), stage(recent[-1][1], "earlier")))
        (adds, address), *earlier = recent
        clash = adds & Cat(added & (other == address) for added, other in earlier).any()
        m.d.sync += pause.eq(Mux(moving, clash.replicate(len(pause)), pause[1:]))

        slot = stage(stage(slot, "checked"), "issued")
        valid = stage(stage(valid, "valid", reset=True), "valid", reset=True)
        m.d.comb += self.o.payload.eq(register(m, slot, "out"))
        m.d.sync += self.o.valid.eq(valid & moving)
        return m
