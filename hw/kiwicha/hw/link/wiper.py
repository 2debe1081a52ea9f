"""Make a core forget: a reset alone leaves its RAMs, and its registers that carry data, as they were.

A core in a design of its own pays nothing for this. A board adds it to the core's elaborated logic.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from amaranth import ClockSignal, Const, Module, Mux, Signal
from amaranth.hdl import Fragment, MemoryInstance, _ast
from amaranth.hdl._xfrm import LHSMaskCollector  # pyright: ignore[reportAttributeAccessIssue]
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..pipeline import Queue, delay

_DRAIN_CYCLES = 1024
"""After the last row of the deepest RAM, for the longest pipeline to empty."""
_MOST_ADDRESS_BITS = 24


class Wiper(wiring.Component):
    """From `start`, clears the blocks that it is `covering`. Hold them in reset while it is `busy`.

    It takes a cycle for each row of the deepest RAM, and 1,024 more.
    """

    start: Signal
    busy: Signal

    def __init__(self) -> None:
        super().__init__({"start": In(1), "busy": Out(1)})
        self._active, self._row, self._rows = Signal(name="wiping"), Signal(_MOST_ADDRESS_BITS), 0

    def covering(self, block: Any, platform: Any) -> Any:
        """`block`, elaborated, with a way to clear each RAM, and each register that could keep a value."""
        fragment = Fragment.get(block, platform)
        parts = list(_parts(fragment))
        lasting = _lasting_registers(parts)
        for part in parts:
            for domain in sorted(part.statements.keys() - {"comb"}):
                self._cover_registers(part, domain, lasting)
            if isinstance(part, MemoryInstance):
                self._cover_memory(part)
        return fragment

    def _cover_registers(self, part: Any, domain: str, lasting: set[int]) -> None:
        driven = LHSMaskCollector()
        driven.visit_stmt(part.statements[domain])
        clearing = [
            signal[start:stop].eq(Const(signal.init, signal.shape())[start:stop])
            for signal, start, stop in driven.chunks()
            if id(signal) in lasting
        ]
        if clearing:
            part.add_statements(domain, _ast.Switch(self._active, [(1, clearing, None)]))

    def _cover_memory(self, memory: Any) -> None:
        if not memory._write_ports:
            return
        port, depth, active = memory._write_ports[0], memory._data.depth, self._active
        row, self._rows = self._row[: len(port._addr)], max(self._rows, depth)
        # A RAM may begin with a constant table, which the core only reads.
        constants = max((at + 1 for at, word in enumerate(memory._data.init._raw) if word), default=0)
        clears = (row >= constants) & (row < depth) if constants else active
        port._en = Mux(active, clears.replicate(len(port._en)), port._en)
        port._addr, port._data = Mux(active, row, port._addr), Mux(active, 0, port._data)[: len(port._data)]
        for port in memory._read_ports:
            if port._domain != "comb":
                port._en |= active

    def elaborate(self, platform: Any) -> Module:
        m, cycles = Module(), self._rows + _DRAIN_CYCLES
        count, last = Signal(range(cycles + 1)), Signal()
        m.d.sync += [count.eq(Mux(self.busy, count + 1, 0)), last.eq(count == cycles - 1)]
        m.d.sync += self.busy.eq(self.start | self.busy & ~last)
        # Straight from one register to another, these can be copied to wherever the RAMs lie.
        m.d.comb += self._active.eq(delay(m, self.busy, 2, "active", reset=True))
        m.d.comb += self._row.eq(delay(m, count, 2, "row"))
        return m


def _parts(fragment: Any) -> Iterator[Any]:
    """`fragment` and all within it, but for queues, which give out nothing from before their reset."""
    if not any(isinstance(origin, Queue) for origin in fragment.origins or ()):
        yield fragment
        for part, *_ in fragment.subfragments:
            yield from _parts(part)


def _assignments(statements: Any, conditions: tuple[Any, ...] = ()) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    for statement in statements:
        if isinstance(statement, _ast.Assign):
            yield statement, conditions
        elif hasattr(statement, "cases"):
            for _, branch, _ in statement.cases:
                yield from _assignments(branch, (*conditions, statement.test))


def _held_registers(statements: Any) -> set[int]:
    """Those of which some bit is not assigned in every cycle."""
    ever, always = LHSMaskCollector(), LHSMaskCollector()
    for assignment, conditions in _assignments(statements):
        ever.visit_stmt(assignment)
        if not conditions and not isinstance(assignment.lhs, _ast.Part | _ast.SwitchValue):
            always.visit_stmt(assignment)
    return {id(signal) for signal, bits in ever.masks() if bits & ~always.lhs.get(signal, 0)}


def _lasting_registers(parts: list[Any]) -> set[int]:
    """The `id` of each register with no reset that is held, or feeds itself as a running sum does.

    Any other takes a new value in each cycle, and so drains by itself.
    """
    held, others = set[int](), set[int]()
    sources: defaultdict[int, set[int]] = defaultdict(set)
    for domain, statements in (each for part in parts for each in part.statements.items()):
        held_here = set[int]() if domain == "comb" else _held_registers(statements)
        for assignment, conditions in _assignments(statements):
            if isinstance(assignment.rhs, ClockSignal):  # The clock of a local domain.
                continue
            read = {id(each) for value in (assignment.rhs, *conditions) for each in value._rhs_signals()}
            for signal in assignment._lhs_signals():
                if domain == "comb":
                    sources[id(signal)] |= read
                elif signal.reset_less and id(signal) in held_here:
                    held.add(id(signal))
                elif signal.reset_less:
                    sources[id(signal)] |= read
                    others.add(id(signal))
    return held | {register for register in others if _feeds_itself(register, sources)}


def _feeds_itself(register: int, sources: defaultdict[int, set[int]]) -> bool:
    reached, newest = set[int](), sources[register]
    while newest and register not in newest:
        reached |= newest
        newest = set[int]().union(*(sources[signal] for signal in newest)) - reached
    return bool(newest)
