"""Clear a DRAM between sessions. Only the blocks that were written take any time."""

from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..pipeline import ram, register
from .bursts import Dram
from .memory import IN_FLIGHT, command_layout

_BLOCK_BITS = 13
"""A bit for each of 8,192 blocks fits one block RAM."""


class DramWiper(wiring.Component):
    """Passes commands from `i` to `o` and answers to writes back, and notes which blocks are written.

    Once `start` has fallen and `quiet` says that no command or answer is due, it writes zeros to those
    blocks. It is `busy` until all are answered. That takes 3 cycles a block, and a cycle a word at best.
    The first time after a reset it clears every block, unless the DRAM `starts_clear`, as a model does.
    """

    i: stream.Interface
    o: stream.Interface
    written: stream.Interface
    others_written: stream.Interface
    start: Signal
    quiet: Signal
    busy: Signal

    def __init__(self, dram: Dram, *, starts_clear: bool, block_bits: int = _BLOCK_BITS) -> None:
        self._starts_clear, self._block_bits = starts_clear, min(block_bits, dram.address_bits - 1)
        self._word_bits = dram.address_bits - self._block_bits
        commands, answers = stream.Signature(command_layout(dram)), stream.Signature(1)
        members = {"i": In(commands), "o": Out(commands), "written": In(answers)}
        members |= {"others_written": Out(answers), "start": In(1), "quiet": In(1), "busy": Out(1)}
        super().__init__(members)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        block, word = Signal(self._block_bits), Signal(self._word_bits)
        clearing, cleared = Signal(), Signal()
        knows_nothing = Signal(init=not self._starts_clear)

        # The notes outlast a reset, as the DRAM's content does.
        noting = register(m, self.i.valid & self.i.p.write | cleared, "noting", reset=True)
        noted = Signal.like(block, reset_less=True)
        m.d.sync += noted.eq(self.i.p.address[self._word_bits :])
        with m.If(clearing):
            m.d.sync += noted.eq(block)
        note = noting, noted, register(m, ~clearing, "note")
        was_written = ram(m, 1 << len(block), write=note, read=block, name="notes")

        owed = Signal(range(IN_FLIGHT))
        with m.If(clearing):
            m.d.comb += [self.o.p.address.eq(Cat(word, block)), self.o.p.mask.eq(-1), self.o.p.write.eq(1)]
            m.d.comb += self.written.ready.eq(1)
            m.d.sync += owed.eq(owed + (self.o.valid & self.o.ready) - self.written.valid)
        with m.Else():
            wiring.connect(m, wiring.flipped(self.i), wiring.flipped(self.o))
            wiring.connect(m, wiring.flipped(self.written), wiring.flipped(self.others_written))

        def next_block() -> None:
            m.d.sync += block.eq(block + 1)
            m.next = "address"
            with m.If(block.all()):
                m.d.sync += [self.busy.eq(0), knows_nothing.eq(0)]
                m.next = "idle"

        with m.FSM():
            with m.State("idle"), m.If(self.start):
                m.d.sync += self.busy.eq(1)
                m.next = "wait"
            with m.State("wait"), m.If(~self.start & self.quiet):
                m.next = "address"
            with m.State("address"):
                m.next = "read"
            with m.State("read"):
                m.next = "judge"
            with m.State("judge"):
                with m.If(was_written | knows_nothing):
                    m.d.sync += clearing.eq(1)
                    m.next = "clear"
                with m.Else():
                    next_block()
            with m.State("clear"):
                m.d.comb += self.o.valid.eq(~owed[-1])
                with m.If(self.o.valid & self.o.ready):
                    m.d.sync += word.eq(word + 1)
                    with m.If(word.all()):
                        m.next = "settle"
            with m.State("settle"), m.If(owed == 0):
                m.d.comb += cleared.eq(1)
                m.d.sync += clearing.eq(0)
                next_block()
        return m
