"""Where policies are kept: an active bank that inferences read, and a shadow bank that the host fills."""

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2, exact_log2

from ..bus.bundle import Bundle
from ..pipeline import flow, ram, register
from .activation import FIRST_TABLE, TABLE_SEGMENTS, TABLE_WRITE
from .config import ActorConfig
from .layout import OFFSET_BITS, WORD_BITS, Region
from .policy_port import POLICY_PORT


class PolicyStore(wiring.Component):
    """Both banks of each `Region`. `data[region]` follows `rows[region]` by `READ_LATENCY`.

    The lanes hold the tables, so their words leave on `segments`, and `bank` says which bank is active.
    A pending commit swaps the banks at the end of a cycle with `may_swap`. A write in the same cycle
    as `commit` still belongs to the new policy.
    """

    policy: Bundle
    may_swap: Signal
    bank: Signal
    segments: stream.Interface

    def __init__(self, config: ActorConfig) -> None:
        self._shapes, self._tables = config.memory_shapes, config.tables
        self._depths = {region: config.bank_depth(region) for region in self._shapes}
        super().__init__(
            {"policy": In(POLICY_PORT), "may_swap": In(1), "bank": Out(1), "segments": Out(flow(TABLE_WRITE))}
        )
        self.rows: dict[Region, Signal] = {}
        self.data: dict[Region, Signal] = {}
        for region, (rows, words) in self._shapes.items():
            name = region.name.lower()
            self.rows[region] = Signal(ceil_log2(rows), name=f"{name}_row")
            self.data[region] = Signal(words * WORD_BITS, name=name)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        policy, bank = self.policy, self.bank

        with m.If(policy.pending & self.may_swap):
            m.d.sync += [bank.eq(~bank), policy.pending.eq(0), policy.loaded.eq(1)]
        with m.Elif(policy.commit):
            m.d.sync += policy.pending.eq(1)

        word = Signal(WORD_BITS, reset_less=True)
        m.d.sync += word.eq(policy.word)
        offset, accepted = policy.address[:OFFSET_BITS], []
        for region, (_, words) in self._shapes.items():
            name, row = region.name.lower(), self.rows[region]
            column_bits, depth = exact_log2(words), self._depths[region]
            inside = (policy.address[OFFSET_BITS:] == region) & ~offset[column_bits + len(row) :].any()
            if depth < 1 << len(row):
                inside &= offset[column_bits:][: len(row)] < depth
            accepted.append(
                register(m, policy.write & ~policy.pending & inside, f"{name}_accepted", reset=True)
            )
            address = Signal(len(row) + 1, name=f"{name}_address", reset_less=True)
            chosen = register(m, 1 << offset[:column_bits], f"{name}_column")
            # The banks' rows alternate, so that their number need be no power of two.
            m.d.sync += address.eq(Cat(~bank, offset[column_bits:][: len(row)]))

            writes = [(accepted[-1] & chosen[column], address, word) for column in range(words)]
            columns = [
                ram(m, 2 * depth, write=write, read=Cat(bank, row), name=f"{name}{column}")
                for column, write in enumerate(writes)
            ]
            m.d.comb += self.data[region].eq(Cat(columns))

        index, table = offset[: exact_log2(TABLE_SEGMENTS)], offset[exact_log2(TABLE_SEGMENTS) :]
        inside = (policy.address[OFFSET_BITS:] == Region.TABLES) & (table < self._tables)
        accepted.append(register(m, policy.write & ~policy.pending & inside, "segment_accepted", reset=True))
        place = register(m, Cat(index, ~bank, table + FIRST_TABLE), "segment_place")
        # They cross the chip, so they get a cycle of their own. No inference reaches a table that soon.
        m.d.comb += self.segments.valid.eq(register(m, accepted[-1], "segment_valid", reset=True))
        m.d.comb += self.segments.payload.eq(register(m, Cat(word, place), "segment"))

        m.d.sync += policy.refused.eq(register(m, policy.write, "written", reset=True) & ~Cat(accepted).any())
        return m
