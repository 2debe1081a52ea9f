"""The RAMs that hold each channel's coefficients."""

from typing import Any

from amaranth import Cat, Module
from amaranth.lib import data

from ...pipeline import READ_LATENCY, Stages, Timed, named
from .chain import Primitives, coefficient_bits, coefficient_layout
from .fills import Write, deal, whole_entries

_RAM_BITS = 72
"""Coefficients that are needed at about the same time share a RAM, up to two block RAMs' width."""


def entry_writes(m: Module, fill: Any, primitives: Primitives, lanes: int) -> list[Write]:
    """Each lane's write port. A wide memory word holds the entries of several lanes."""
    bits, layout = coefficient_bits(primitives), coefficient_layout(primitives)
    write = whole_entries(m, fill, bits)
    together = len(write[2]) // bits
    return [
        (enable, row, layout(named(m, word.word_select(at, bits)[: layout.size], "entry")))
        for enable, row, word in deal(m, write, lanes // together, "coefficient")
        for at in range(together)
    ]


class Coefficients:
    """Reads each RAM just in time for the first primitive that needs it."""

    def __init__(self, s: Stages, address: Timed, writes: list[Write], depth: int) -> None:
        self._s, self._address, self._writes, self._depth = s, address, writes, depth
        self._unread = dict(writes[0][2].shape().members)
        self._read: dict[str, list[Timed]] = {}

    def read(self, name: str) -> list[Timed]:
        """One for each lane, by the cycle being described. They must be asked for in their layout's order."""
        if name not in self._read:
            self._read_next_ram(name.replace(".", "_"))
        return self._read[name]

    def _read_next_ram(self, label: str) -> None:
        s, members = self._s, {}
        for name, shape in list(self._unread.items()):
            if members and data.StructLayout(members | {name: shape}).size > _RAM_BITS:
                break
            members[name], self._read[name] = self._unread.pop(name), []
        for lane, (enable, row, entry) in enumerate(self._writes):
            write = enable, row, Cat(entry[name] for name in members)
            with s.earlier(READ_LATENCY):
                word = s.ram(self._depth, write=write, read=self._address.now, name=f"{label}_{lane}")
            for name in members:
                field = data.StructLayout(members)(word.now)[name]
                self._read[name].append(s.wire(field, name=name.replace(".", "_")))
