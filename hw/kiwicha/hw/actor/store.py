"""Where policies are kept: an active bank that inferences read, and a shadow bank that the host fills."""

from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2, exact_log2

from ..pipeline import register
from .config import ActorConfig
from .layout import OFFSET_BITS, WORD_BITS, Region

# `write` stores `word` at `address` of the shadow bank. `commit` asks for a swap, and `pending` is high until
# it happens. `refused` pulses after a write that was dropped: outside the memories, or made while pending.
POLICY_PORT = wiring.Signature(
    {
        "write": Out(1),
        "address": Out(WORD_BITS),
        "word": Out(WORD_BITS),
        "commit": Out(1),
        "pending": In(1),
        "loaded": In(1),
        "refused": In(1),
    }
)


class PolicyStore(wiring.Component):
    """Both banks of each `Region`. `data[region]` follows `rows[region]` by two cycles.

    A pending commit swaps the banks at the end of a cycle with `may_swap`. A write in the same cycle
    as `commit` still belongs to the new policy.
    """

    policy: Any
    may_swap: Signal

    def __init__(self, config: ActorConfig) -> None:
        self._shapes = config.memory_shapes
        super().__init__({"policy": In(POLICY_PORT), "may_swap": In(1)})
        self.rows: dict[Region, Signal] = {}
        self.data: dict[Region, Signal] = {}
        for region, (rows, words) in self._shapes.items():
            name = region.name.lower()
            self.rows[region] = Signal(ceil_log2(rows), name=f"{name}_row")
            self.data[region] = Signal(words * WORD_BITS, name=name, reset_less=True)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        policy = self.policy

        bank = Signal()
        with m.If(policy.pending & self.may_swap):
            m.d.sync += [bank.eq(~bank), policy.pending.eq(0), policy.loaded.eq(1)]
        with m.Elif(policy.commit):
            m.d.sync += policy.pending.eq(1)

        word = Signal(WORD_BITS, reset_less=True)
        m.d.sync += word.eq(policy.word)
        offset, accepted = policy.address[:OFFSET_BITS], []
        for region, (_, words) in self._shapes.items():
            name, row = region.name.lower(), self.rows[region]
            column_bits = exact_log2(words)
            inside = (policy.address[OFFSET_BITS:] == region) & ~offset[column_bits + len(row) :].any()
            accepted.append(register(m, policy.write & ~policy.pending & inside, reset=True))
            address = Signal(len(row) + 1, name=f"{name}_address", reset_less=True)
            chosen = register(m, 1 << offset[:column_bits], f"{name}_column")
            m.d.sync += address.eq(Cat(offset[column_bits:][: len(row)], ~bank))

            columns = []
            for column in range(words):
                # No address is read while it is written, so tools need add no logic for that case.
                ram = memory.Memory(shape=WORD_BITS, depth=2 << len(row), init=[], attrs={"no_rw_check": "1"})
                m.submodules[f"{name}{column}"] = ram
                write, read = ram.write_port(), ram.read_port()
                m.d.comb += [write.addr.eq(address), write.data.eq(word)]
                m.d.comb += write.en.eq(accepted[-1] & chosen[column])
                m.d.comb += read.addr.eq(Cat(row, bank))
                columns.append(read.data)
            m.d.sync += self.data[region].eq(Cat(columns))

        m.d.sync += policy.refused.eq(register(m, policy.write, reset=True) & ~Cat(accepted).any())
        return m
