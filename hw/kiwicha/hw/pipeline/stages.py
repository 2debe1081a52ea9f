"""Pipelines whose delays balance themselves.

A datapath is a function of a `Stages` and some `Timed` values. It reads each value through `Timed.now`,
which delays it to the cycle being described, so nobody counts delays by hand.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from amaranth import Cat, Const, Module, Mux, Shape, Signal, Value
from amaranth.hdl import ShapeLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from .memories import READ_LATENCY, ram, rom
from .registers import CUTS_DELAY
from .streams import flow

T = TypeVar("T")

# A delay at least this long and this wide is cheaper in a RAM than in flip-flops.
_RAM_CYCLES = 8
_RAM_BITS = 12


@dataclass
class _Block:
    """The statements of one module."""

    comb: list[Any] = field(default_factory=list)
    sync: list[Any] = field(default_factory=list)
    rings: list[tuple[Value, Signal, int]] = field(default_factory=list)
    memories: list[tuple[Signal, Callable[[Module], Any]]] = field(default_factory=list)


class Timed:
    """A value, with the `cycle` of the pipeline in which it appears, and its `shape`. `Stages` makes them."""

    def __init__(self, stages: "Stages", value: Signal | Const, cycle: int, shape: Any = None) -> None:
        self.cycle = cycle
        self.shape: Any = value.shape() if shape is None else shape
        self.constant = value.value if isinstance(value, Const) else None
        self._stages = stages
        self._value = value
        self._is_steady = isinstance(value, Const)
        self._name = value.name if isinstance(value, Signal) else "constant"
        self._has_reset = False
        self._taps: dict[int, Value] = {cycle: value}

    def __len__(self) -> int:
        return len(self._value)

    @property
    def now(self) -> Value:
        """The value, delayed to the cycle being described."""
        if self._is_steady:
            return self._value
        cycle = self._stages.cycle
        if cycle < self.cycle:
            raise ValueError(f"{self._name} appears in cycle {self.cycle}, and was read in {cycle}")
        if cycle not in self._taps:
            nearest = max(tap for tap in self._taps if tap < cycle)
            self._taps[cycle] = self._stages._delay(
                self._taps[nearest], cycle - nearest, self._name, self._has_reset
            )
        return self._taps[cycle]


class Stages:
    """Describes a datapath one cycle at a time. It never stalls, and only valid bits have a reset."""

    def __init__(self) -> None:
        self.cycle = 0
        self._top = self._block = _Block()
        self._submodules: dict[str, _Block] = {}

    def constant(self, value: int, shape: Any) -> Timed:
        """A number, which can be read in any cycle."""
        return Timed(self, Const(value, Shape.cast(shape)), 0, shape)

    def steady(self, expression: Any, shape: Any = None, *, name: str | None = None) -> Timed:
        """Name a value that is not delayed, whenever it is read: a setting, for instance."""
        signal = _signal_for(expression, shape, name)
        self._block.comb.append(signal.eq(expression))
        timed = Timed(self, signal, 0, shape)
        timed._is_steady = True
        return timed

    def wire(
        self, expression: Any, shape: Any = None, *, name: str | None = None, reset: bool = False
    ) -> Timed:
        """Name an expression, in this cycle. With `reset`, which is for valid bits, its delays have one."""
        signal = _signal_for(expression, shape, name)
        self._block.comb.append(signal.eq(expression))
        timed = Timed(self, signal, self.cycle, shape)
        timed._has_reset = reset
        return timed

    def register(
        self, expression: Any, shape: Any = None, *, name: str | None = None, reset: bool = False
    ) -> Timed:
        """Register an expression: it appears in the next cycle."""
        signal = _signal_for(expression, shape, name, reset)
        self._block.sync.append(signal.eq(expression))
        timed = Timed(self, signal, self.cycle + 1, shape)
        timed._has_reset = reset
        return timed

    def accumulate(
        self, update: Callable[[Value], Any], shape: Any, *, when: Any, turns: int = 1, name: str = "state"
    ) -> Timed:
        """A register that becomes `update(itself)` in each cycle of `when`. It appears in the next cycle.

        With `turns`, that many such registers are updated in turn, and the result is the latest of them.
        """
        states = [Signal(shape, name=f"{name}_{turn}", reset_less=True) for turn in range(turns)]
        if turns > 2:
            states[2].attrs.update(CUTS_DELAY)
        for state, following in zip(states, [*states[1:], update(states[0])], strict=True):
            self._block.sync.append(state.eq(Mux(when, following, state)))
        return Timed(self, states[-1], self.cycle + 1)

    def ram(self, depth: int, *, write: tuple[Any, Any, Any], read: Any, name: str) -> Timed:
        """A RAM's word at `read`, two cycles later. `write` is an enable, an address and a word."""
        return self._read(write[2].shape(), name, lambda m: ram(m, depth, write=write, read=read, name=name))

    def rom(self, shape: Any, words: Sequence[int], *, read: Any, name: str) -> Timed:
        """`words[read]`, two cycles later."""
        return self._read(shape, name, lambda m: rom(m, shape, words, read=read, name=name))

    def total(self, terms: Sequence[Timed], name: str) -> Timed:
        """The exact sum of `terms`, by a tree of adders. Goes on in the cycle in which it appears."""
        self.start_after(*terms)
        while len(terms) > 1:
            pairs = [terms[at : at + 2] for at in range(0, len(terms), 2)]
            terms = [self.register(sum((b.now for b in rest), a.now), name=name) for a, *rest in pairs]
            self.advance()
        return terms[0]

    def advance(self, cycles: int = 1) -> None:
        """Go on to describe a later cycle."""
        self.cycle += cycles

    @contextmanager
    def earlier(self, cycles: int) -> Iterator[None]:
        """Go back for a while, to start what has to be ready in this cycle."""
        now = self.cycle
        self.cycle -= cycles
        try:
            yield
        finally:
            self.cycle = now

    def start_after(self, *values: Timed) -> None:
        """Go to the first cycle in which all of `values` exist, which may be an earlier one."""
        self.cycle = max(value.cycle for value in values)

    def side_by_side(self, *branches: Callable[[], T]) -> list[T]:
        """Start every branch in this cycle, and go on when the slowest has ended."""
        start, end, results = self.cycle, self.cycle, []
        for branch in branches:
            self.cycle = start
            results.append(branch())
            end = max(end, self.cycle)
        self.cycle = end
        return results

    @contextmanager
    def submodule(self, name: str) -> Iterator[None]:
        """Put the logic described inside into a module of its own, for waveforms and timing reports."""
        outer, self._block = self._block, _Block()
        self._submodules[f"{name}_{len(self._submodules)}" if name in self._submodules else name] = (
            self._block
        )
        try:
            yield
        finally:
            self._block = outer

    def module(self, m: Module | None = None) -> Module:
        """All that has been described, as hardware: added to `m`, or in a new module."""
        m = _add(Module() if m is None else m, self._top)
        for name, block in self._submodules.items():
            m.submodules[name] = _add(Module(), block)
        return m

    def _read(self, shape: Any, name: str, add_memory: Callable[[Module], Any]) -> Timed:
        word = Signal(shape, name=f"{name}_read")
        self._block.memories.append((word, add_memory))
        return Timed(self, word, self.cycle + READ_LATENCY)

    def _delay(self, value: Value, cycles: int, name: str, reset: bool) -> Value:
        if cycles >= _RAM_CYCLES and len(value) >= _RAM_BITS and not reset:
            delayed = Signal(value.shape(), name=f"{name}_delayed", reset_less=True)
            self._block.rings.append((value, delayed, cycles))
            return delayed
        for _ in range(cycles):
            delayed = Signal(value.shape(), name=f"{name}_delayed", reset_less=not reset)
            self._block.sync.append(delayed.eq(value))
            value = delayed
        return value


def _signal_for(expression: Any, shape: Any, name: str | None, reset: bool = False) -> Signal:
    plain = Value.cast(expression).shape() if shape is None else Shape.cast(shape)
    return Signal(plain, name=name, reset_less=not reset, src_loc_at=2)


def _add(m: Module, block: _Block) -> Module:
    m.d.comb += block.comb
    m.d.sync += block.sync
    m.d.comb += [word.eq(add_memory(m)) for word, add_memory in block.memories]
    for source, delayed, cycles in block.rings:
        # The RAM's read and the register after it take two of the cycles. The two addresses never meet.
        address_bits = (cycles - 2).bit_length()
        ring = Memory(shape=len(source), depth=2**address_bits, init=[], attrs={"no_rw_check": "1"})
        m.submodules += ring
        write, read = ring.write_port(), ring.read_port()
        head = Signal(address_bits, reset_less=True)
        tail = Signal(address_bits, reset_less=True, init=(2 - cycles) % 2**address_bits)
        m.d.comb += [write.addr.eq(head), write.data.eq(source), write.en.eq(1), read.addr.eq(tail)]
        m.d.sync += [head.eq(head + 1), tail.eq(head - (cycles - 3)), delayed.eq(read.data)]
    return m


class Pipeline(wiring.Component):
    """A datapath as a component: one result a cycle, `latency` cycles after its operands. It never stalls.

    `datapath(stages, **operands)` returns its results by name. Both payloads also have a field `meta`, of
    the caller's shape, which travels beside the data. `Elastic` adds back-pressure.
    """

    latency: int
    i: stream.Interface
    """A field for each of `operands`, which gives their shapes by name."""
    o: stream.Interface
    """A field for each result."""

    def __init__(
        self,
        operands: Mapping[str, ShapeLike],
        datapath: Callable[..., Mapping[str, Timed]],
        *,
        meta: ShapeLike = 0,
    ) -> None:
        stages = self._stages = Stages()
        shapes = {**operands, "meta": meta}
        self._operands = {name: Signal(Shape.cast(shape), name=name) for name, shape in shapes.items()}
        timed = {name: Timed(stages, self._operands[name], 0, shape) for name, shape in shapes.items()}
        self._given = Signal(name="given")
        self._valid = stages.wire(self._given, name="valid", reset=True)
        results = dict(datapath(stages, **{name: timed[name] for name in operands}))
        if "meta" in operands or "meta" in results:
            raise ValueError("the name 'meta' is taken by the caller's field; choose another")
        results["meta"] = timed["meta"]

        stages.start_after(*results.values())
        self.latency = stages.cycle
        self._results = {name: result.now for name, result in results.items()}
        self._finished = self._valid.now
        result_layout = data.StructLayout({name: result.shape for name, result in results.items()})
        super().__init__(
            {
                "i": In(flow(data.StructLayout(shapes))),
                "o": Out(flow(result_layout)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = self._stages.module()
        m.d.comb += Cat(*self._operands.values()).eq(self.i.payload)
        m.d.comb += self.o.payload.eq(Cat(*self._results.values()))
        m.d.comb += [self._given.eq(self.i.valid), self.o.valid.eq(self._finished)]
        return m
