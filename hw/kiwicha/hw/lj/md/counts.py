"""How many atoms each cell holds."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ...pipeline import READ_LATENCY, delay, ram, register
from .config import MdConfig
from .layout import CELL_BITS, COUNT_BITS


class Counts(wiring.Component):
    """Two tables. The one at `side` is of the cells that are read, and the other of those that a sort fills.

    `count` follows `cell` by `latency` cycles. `empty` sets that cell to zero, and `empty_both` does so in
    both tables. `new_count` follows `new_cell` likewise, and `add`, one cycle later still, raises it by one.
    """

    latency = READ_LATENCY + 2
    interval = latency + 2
    """The least cycles from one `new_cell` to the next, which must see its addition."""
    side: Signal
    cell: Signal
    count: Signal
    empty: Signal
    empty_both: Signal
    new_cell: Signal
    new_count: Signal
    add: Signal

    def __init__(self, config: MdConfig) -> None:
        self._config = config
        super().__init__(
            {
                "side": In(1),
                "cell": In(CELL_BITS),
                "count": Out(COUNT_BITS),
                "empty": In(1),
                "empty_both": In(1),
            }
            | {"new_cell": In(CELL_BITS), "new_count": Out(COUNT_BITS), "add": In(1)}
        )

    def elaborate(self, platform: Any) -> Module:
        m, counts = Module(), []
        adding, added = delay(m, self.new_cell, self.latency + 1, "adding"), register(m, self.new_count + 1)
        for table in range(2):
            is_old = register(m, self.side == table, "is_old")
            enable = register(m, self.empty_both | Mux(is_old, self.empty, self.add), "enable", reset=True)
            emptied = self.empty_both | is_old
            address = register(m, Mux(emptied, self.cell, adding), "write_address")
            write = (enable, address, register(m, Mux(emptied, 0, added)[:COUNT_BITS], "word"))
            read = register(m, Mux(is_old, self.cell, self.new_cell), "read_address")
            counts.append(ram(m, self._config.cells, write=write, read=read, name=f"table_{table}"))
        m.d.comb += self.count.eq(register(m, Mux(self.side, counts[1], counts[0]), "count"))
        m.d.comb += self.new_count.eq(register(m, Mux(self.side, counts[0], counts[1]), "new_count"))
        return m
