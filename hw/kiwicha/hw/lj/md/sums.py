"""A lane's sums of forces: on its own atoms, and on the home atoms."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from ...pipeline import READ_LATENCY, delay, named, ram, register
from .blocks import chosen
from .config import MdConfig
from .layout import FORCE_BITS, SUM_BITS
from .work import OUTBOX_WORDS, slot_layout

SUM = data.ArrayLayout(signed(SUM_BITS), 3)


def _is_large(total: Any) -> Value:
    """A sum is flagged on passing half its range, which is before it can wrap."""
    return Cat(axis[-1] ^ axis[-2] for axis in total).any()


class OwnSums(wiring.Component):
    """Takes each slot's `term` from the sum of its row, if it `keeps` them. Never stalls.

    `term` comes `lead` cycles after its slot, and is zero unless that has a pair. A slot that collects finds
    the sum in `collected` then, and clears it. Hold `wipe` for as many cycles as there are rows to clear all.
    """

    lead = READ_LATENCY
    i: data.View
    term: data.View
    keeps: Signal
    wipe: Signal
    collected: data.View
    overflow: Signal

    def __init__(self, config: MdConfig) -> None:
        self._config = config
        super().__init__(
            {"i": In(slot_layout(config)), "term": In(data.ArrayLayout(signed(FORCE_BITS + 1), 3))}
            | {"keeps": In(1), "wipe": In(1), "collected": Out(SUM), "overflow": Out(1)}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        slot = delay(m, self.i, self.lead, "slot")
        new: Any = Signal(SUM, reset_less=True)
        row = Signal.like(slot.row, reset_less=True)
        m.d.sync += row.eq(Mux(self.wipe, row + 1, slot.row))
        writes = register(m, self.wipe | slot.acts & self.keeps, "writes")
        old = ram(m, 2 ** len(row), write=(writes, row, new), read=self.i.row, name="sums")
        m.d.comb += self.collected.eq(old)
        m.d.sync += [
            new[axis].eq(Mux(slot.first, old[axis], new[axis]) - self.term[axis]) for axis in range(3)
        ]
        with m.If(register(m, self.wipe | register(m, self.i.collects), "clears")):
            m.d.sync += new.eq(0)
        m.d.sync += self.overflow.eq(writes & _is_large(new))
        return m


class HomeSums(wiring.Component):
    """Adds each slot's `term`, which comes `lead` cycles later, to its home atom. Never stalls.

    Groups use two banks in turn. When one ends, its sums go into an outbox, an axis a cycle, and `left`
    pulses for each atom. `share` is the outbox's word at `address`, `READ_LATENCY` cycles later.
    """

    lead = 2
    i: data.View
    term: data.View
    left: Signal
    address: Signal
    share: Signal
    overflow: Signal

    def __init__(self, config: MdConfig) -> None:
        self._config = config
        super().__init__(
            {"i": In(slot_layout(config)), "term": In(SUM), "left": Out(1), "overflow": Out(1)}
            | {"address": In(range(OUTBOX_WORDS)), "share": Out(signed(SUM_BITS))}
        )

    def elaborate(self, platform: Any) -> Module:
        m, slot, places = Module(), self.i, self._config.filters
        bank, used = Signal(), Signal(places)
        now_used = named(m, Cat(used[at] | slot.acts & (slot.home == at) for at in range(places)), "now_used")
        m.d.sync += [bank.eq(bank ^ slot.ends_group), used.eq(Mux(slot.ends_group, 0, now_used))]
        before, read_bank = register(m, slot, "before"), register(m, bank, "read_bank")
        is_fresh = register(m, ~used.bit_select(slot.home, 1), "is_fresh")
        is_same = register(m, before.acts & ~before.ends_group & (before.home == slot.home), "is_same")
        leaver, turn, leaver_used = self._leave(m, before, register(m, now_used, "was_used"))

        old: Any = Signal(SUM, reset_less=True)
        total = named(m, Cat((old[axis] + self.term[axis])[:SUM_BITS] for axis in range(3)), "total")
        written, words = register(m, before.home, "written"), []
        for number in range(2):
            m.submodules[f"bank_{number}"] = memory = Memory(shape=SUM.size, depth=places, init=[])
            write, read = memory.write_port(), memory.read_port(domain="comb")
            m.d.comb += [write.addr.eq(written), write.data.eq(total)]
            m.d.comb += write.en.eq(register(m, before.acts & (read_bank == number), "writes"))
            m.d.comb += read.addr.eq(register(m, Mux(bank == number, slot.home, leaver), "address"))
            words.append(read.data)
        m.d.sync += old.eq(Mux(is_same, total, Mux(read_bank, words[1], words[0])))
        with m.If(is_fresh):
            m.d.sync += old.eq(0)
        m.d.sync += self.overflow.eq(register(m, before.acts, "added") & _is_large(old))

        turn, tail = register(m, turn, "read_turn", reset=True), Signal(range(OUTBOX_WORDS))
        word = Signal(signed(SUM_BITS), reset_less=True)
        m.d.sync += word.eq(chosen(turn, SUM(named(m, Mux(read_bank, words[0], words[1]), "leaving"))))
        with m.If(register(m, ~leaver_used, "is_unused")):
            m.d.sync += word.eq(0)
        stores = register(m, turn.any(), "stores", reset=True)
        m.d.sync += [tail.eq(tail + stores), self.left.eq(turn[2])]
        m.d.comb += self.share.eq(
            ram(m, OUTBOX_WORDS, write=(stores, tail, word), read=self.address, name="outbox")
        )
        return m

    def _leave(self, m: Module, slot: Any, was_used: Signal) -> tuple[Signal, Signal, Value]:
        """The home atom whose sum leaves next, the axis, and whether anything was added to it."""
        leaver, last = (Signal.like(slot.home, name=name, reset_less=True) for name in ("leaver", "last"))
        turn, used = Signal(3), Signal.like(was_used, reset_less=True)
        m.d.sync += turn.eq(Cat(turn[2] & (leaver != last), turn[:2]))
        with m.If(turn[2]):
            m.d.sync += [leaver.eq(leaver + 1), used.eq(used[1:])]
        with m.If(slot.ends_group):
            m.d.sync += [turn.eq(1), leaver.eq(0), last.eq(slot.last_home), used.eq(was_used)]
        return leaver, turn, used[0]
