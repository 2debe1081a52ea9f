"""Memories and registers that the engine's blocks share, added to a caller's module."""

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import stream

from ...pipeline import READ_LATENCY, delay, flow, ram, register


def cell_memory(m: Module, name: str, load: Any, items: Sequence[Value], read: Value) -> Any:
    """What `items` held for the atom at the address `read`, `READ_LATENCY` cycles later.

    `items` has one value for each atom of the stream `load`.
    """
    low = len(items).bit_length() - 1
    write = (load.valid, load.p.address[low:], Cat(*items))
    row = ram(m, 2 ** (len(read) - low), write=write, read=read[low:], name=name)
    return row.word_select(delay(m, read[:low], READ_LATENCY, "place"), len(items[0])) if low else row


def forwarded(m: Module, source: Any, name: str) -> Any:
    """A stream that never stalls, one cycle later."""
    later = flow(source.payload.shape()).create(path=(name,))
    m.d.comb += later.payload.eq(register(m, source.payload, name))
    m.d.sync += later.valid.eq(source.valid)
    return later


def drive(m: Module, sink: Any, source: Any) -> None:
    """Feed a stream that never stalls."""
    m.d.comb += [sink.payload.eq(source.payload), sink.valid.eq(source.valid)]


def registered(m: Module, source: Any, name: str) -> Any:
    """A stream behind a register with no logic before it, which a `Queue` in block RAM needs."""
    later = stream.Signature(source.payload.shape()).create(path=(name,))
    held = Signal.like(source.payload, name=name, reset_less=True)
    m.d.comb += [source.ready.eq(later.ready | ~later.valid), later.payload.eq(held)]
    with m.If(source.ready):
        m.d.sync += [held.eq(source.payload), later.valid.eq(source.valid)]
    return later


def gathered(m: Module, valid: Value, word: Value, count: int) -> tuple[Signal, Signal]:
    """Join each `count` valid words, the first lowest. Gives a pulse and the whole, a cycle later."""
    whole, complete = Signal(count * len(word), reset_less=True), Signal()
    turn = Signal(count, init=1)
    m.d.sync += complete.eq(valid & turn[-1])
    with m.If(valid):
        m.d.sync += [whole.eq(Cat(whole[len(word) :], word)), turn.eq(turn.rotate_left(1))]
    return complete, whole
