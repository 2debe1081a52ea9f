"""After a wiping, nothing that a block stores depends on what it was given before."""

import random

import pytest
from amaranth import Module, Mux, ResetInserter, Signal
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In
from amaranth.sim import Simulator

from kiwicha.hw.link.wiper import Wiper
from kiwicha.hw.pipeline import delay, named

TABLE = [5, 0, 7]


class Hoarder(wiring.Component):
    """Keeps `word` in each way that a core can."""

    word: In(16)

    def __init__(self):
        super().__init__()
        self.plain, self.tabled = Memory(shape=16, depth=5, init=[]), Memory(shape=16, depth=12, init=TABLE)
        self.kept = {}

    def elaborate(self, platform):
        m, word, writes = Module(), self.word, self.word.any()
        m.submodules += self.plain, self.tabled
        for name in "held", "chosen", "sum", "there", "back", "half", "lane":
            self.kept[name] = Signal(16, init=3, reset_less=True)
        held, chosen, total, there, back, half, lane = self.kept.values()
        with m.If(writes):
            m.d.sync += [held.eq(word), half[8:].eq(word)]
        m.d.sync += [
            chosen.eq(Mux(writes, word, chosen)),
            total.eq(named(m, total + word)),
            half[:8].eq(word),
        ]
        m.d.sync += [there.eq(back ^ word), back.eq(there), lane.word_select(word[:2], 4).eq(word[4:])]
        self.kept["late"] = delay(m, held, 40)

        for memory, first in (self.plain, 0), (self.tabled, len(TABLE)):
            write, read = memory.write_port(granularity=8), memory.read_port()
            row = first + word % (memory.depth - first)
            m.d.comb += [write.addr.eq(row), write.data.eq(word), write.en.eq(writes.replicate(2))]
            m.d.comb += [read.addr.eq(first + word[8:] % 5), read.en.eq(writes)]
            self.kept[f"read{first}"] = read.data
        return m


def stored_before_and_after(seed):
    m, block, wiper, draw, found = Module(), Hoarder(), Wiper(), random.Random(seed), []
    m.submodules.block, m.submodules.wiper = ResetInserter(wiper.busy)(wiper.covering(block, None)), wiper

    def stored(context):
        memories = {"plain": block.plain, "tabled": block.tabled}
        rows = {
            name: [context.get(each.data[row]) for row in range(each.depth)]
            for name, each in memories.items()
        }
        return rows | {name: context.get(signal) for name, signal in block.kept.items()}

    async def bench(context):
        for _ in range(100):
            context.set(block.word, draw.getrandbits(16))
            await context.tick()
        context.set(block.word, 0)
        await context.tick().repeat(50)
        found.append(stored(context))
        context.set(wiper.start, 1)
        await context.tick()
        context.set(wiper.start, 0)
        await context.tick().until(~wiper.busy)
        found.append(stored(context))

    simulator = Simulator(m)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()
    return found


@pytest.mark.parametrize("seeds", [(0, 1), (2, 3)])
def test_two_histories_end_the_same(seeds):
    (first, first_wiped), (second, second_wiped) = map(stored_before_and_after, seeds)
    assert [name for name in first if first[name] == second[name]] == []
    assert first_wiped == second_wiped
    assert (first_wiped["plain"], first_wiped["tabled"]) == ([0] * 5, TABLE + [0] * 9)
