"""A graph as a pipeline between two streams."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from amaranth import Cat, EnableInserter, Module, Mux, ResetSignal, Signal
from amaranth.lib.memory import Memory
from numpy.typing import NDArray

from .block import Block, Cost, Cycles, counter, counter_luts, memory_cost
from .cells import Accumulator, Adder, Bit, Cell, Word
from .graph import Graph
from .netlist import Netlist
from .schedule import PERIOD_NS, Timing

_DEEPEST_IN_LUTS = 64


class Logic(Block):
    """Takes a beat a cycle, and gives one `stages` cycles after every `run`-th.

    Make cells in `graph` from the bits `inputs`, and then say which bits are the `outputs`.
    """

    def __init__(self, width: int, label: str = "") -> None:
        self.graph = Graph()
        self.label = self.graph.label = label
        self.inputs = self.graph.wires(width)
        self.outputs: tuple[Bit, ...] = ()
        self.run = 1
        self.wanted_stages: int | None = None
        self._valid, self._gives, self._goes_on = self.graph.wires(3)
        self._recited: list[tuple[tuple[Bit, ...], NDArray[np.int64]]] = []

    @property
    def marks(self) -> tuple[Bit, Bit]:
        """That there is a beat, and that it ends a run. A reset ends a run too."""
        return self._valid, self._goes_on ^ 1

    def recite(self, values: NDArray[np.int64]) -> Word:
        """A word that is each of `values` in turn, from beat to beat. All such lists have one length."""
        most = int(values.max())
        if values.min() == most:
            return Word.constant(most)
        self._recited.append((self.graph.wires(most.bit_length()), values))
        return Word(self._recited[-1][0], int(values.min()), most)

    @property
    def width(self) -> int:
        return len(self.outputs)

    @cached_property
    def cells(self) -> list[Cell]:
        return self.graph.needed(self.outputs)

    @cached_property
    def delays(self) -> Timing:
        return Timing(self.cells)

    @property
    def stages(self) -> int:
        if self.wanted_stages is not None:
            return self.wanted_stages
        return self._chosen_stages

    @cached_property
    def _chosen_stages(self) -> int:
        return self.delays.stages(PERIOD_NS) if self.cells or self.run > 1 else 0

    def costs(self) -> dict[str, Cost]:
        counts: dict[str, list[int]] = defaultdict(lambda: [0, 0, 0])
        for cell in self.cells:
            count = counts[cell.label]
            count[0] += cell.luts
            count[1] += isinstance(cell, Adder | Accumulator)
            count[2] += cell.dsps
        own = Cost(counter_luts(self.run))
        if self._recited:
            depth, width = len(self._recited[0][1]), sum(len(bits) for bits, _ in self._recited)
            # Of few rows there are few different columns, and equal ones share a LUT.
            columns = min(width, 2 ** min(depth, 16)) * max(1, depth // 10)
            own += Cost(counter_luts(depth)) + (
                Cost(columns) if depth <= _DEEPEST_IN_LUTS else memory_cost(depth, width)
            )
        costs = {label: Cost(*count) for label, count in counts.items()}
        return costs | {self.label: costs.get(self.label, Cost()) + own}

    def timing(self, offered: Sequence[Cycles]) -> tuple[Cycles, Cycles]:
        return offered[0], offered[0][self.run - 1 :: self.run] + self.stages

    def _placed(self) -> list[int]:
        return self.delays.place(self.stages, self.outputs) if self.stages else []

    def leads(self) -> dict[str, int]:
        by_stage = sorted(zip(self._placed(), self.cells, strict=True), key=lambda pair: pair[0])
        return {cell.label: self.stages - 1 - stage for stage, cell in by_stage}

    def build(self, m: Module, inputs: Sequence[Any], o: Any) -> None:
        (i,), pipeline = inputs, Module()
        netlist, beat = Netlist(pipeline), Signal()
        m.d.comb += [i.ready.eq(o.ready | ~o.valid if self.stages else o.ready), beat.eq(i.valid & i.ready)]
        m.submodules.pipeline = EnableInserter(i.ready | ResetSignal())(pipeline)

        _, is_last = counter(m, self.run, beat, "beat_of_run")
        marks, control = Signal(3), (self._valid, self._gives, self._goes_on)
        m.d.comb += marks.eq(Cat(i.valid, i.valid & is_last, ~(i.valid & is_last | ResetSignal())))
        netlist.give(control, marks)
        netlist.give(self.inputs, i.payload)
        if self._recited:
            netlist.give([bit for bits, _ in self._recited for bit in bits], self._read_out(m, beat))

        outputs = (self._gives, *self.outputs)
        result = netlist.build(self.cells, self._placed(), outputs, self.stages, set(control))
        m.d.comb += Cat(o.valid, o.payload).eq(result)

    def _read_out(self, m: Module, beat: Signal) -> Any:
        """The recited words of the present beat, from a ROM that is read a beat ahead."""
        rows, width = np.zeros(len(self._recited[0][1]), object), 0
        for bits, values in self._recited:
            rows, width = rows + (values.astype(object) << width), width + len(bits)
        style = {"rom_style": "block" if len(rows) > _DEEPEST_IN_LUTS else "logic"}
        m.submodules.constants = memory = Memory(
            shape=width, depth=len(rows), init=rows.tolist(), attrs=style
        )
        ahead, at_end = Signal(range(len(rows)), init=1), Signal(init=len(rows) == 2)
        with m.If(beat):
            m.d.sync += [ahead.eq(Mux(at_end, 0, ahead + 1)), at_end.eq(ahead == len(rows) - 2)]
        port = memory.read_port()
        m.d.comb += [port.addr.eq(Mux(ResetSignal(), 0, ahead)), port.en.eq(beat | ResetSignal())]
        return port.data
