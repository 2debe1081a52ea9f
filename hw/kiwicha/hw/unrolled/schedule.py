"""Place the registers of a pipeline, by a model of the delay of cells and wires."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from .cells import Bit, Cell
from .graph import WIRE_NS

PERIOD_NS = 10.0
"""What the logic of a stage may take, unless the caller counts the stages."""
_SPREAD_NS = 0.32
"""What a wire takes more, each time that its loads double."""


class Timing:
    """The delays of `cells`, each of which comes after those that it reads."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        self._cells = cells
        driver = {bit: at for at, cell in enumerate(cells) for bit in cell.out}
        self._sources = [set(cell.sources()) for cell in cells]
        self._before = [{driver[bit] for bit in bits if bit in driver} for bits in self._sources]
        loads = Counter(bit for bits in self._sources for bit in bits)
        self._delays = [
            cell.delay_ns + WIRE_NS + _SPREAD_NS * math.log2(max((loads[bit] for bit in bits), default=1))
            for cell, bits in zip(cells, self._sources, strict=True)
        ]

    def _earliest(self, period: float) -> tuple[list[int], list[float]]:
        """Each cell's stage, if every stage is filled up to `period`, and when in it the cell settles."""
        stages, ends = [], []
        for before, delay in zip(self._before, self._delays, strict=True):
            stage, start = max(((stages[at], ends[at]) for at in before), default=(0, 0.0))
            if start and start + delay > period:
                stage, start = stage + 1, 0.0
            stages.append(stage)
            ends.append(start + delay)
        return stages, ends

    def stages(self, period: float) -> int:
        """How many it takes to keep to `period`."""
        return max(self._earliest(period)[0], default=0) + 1

    def period(self, stages: int) -> float:
        """The shortest that `stages` allow."""
        low, high = max(self._delays, default=0.0), max(self._earliest(math.inf)[1], default=0.0)
        while high - low > 0.1:
            middle = (low + high) / 2
            low, high = (low, middle) if self.stages(middle) <= stages else (middle, high)
        return high

    def place(self, count: int, outputs: Sequence[Bit]) -> list[int]:
        """Each cell's stage, of `count`. A cell with time to spare moves on if that saves flip-flops."""
        period = self.period(count)
        stages, _ = self._earliest(period)
        last_read = defaultdict(int, {bit & ~1: count for bit in outputs})
        for stage, bits in zip(stages, self._sources, strict=True):
            for bit in bits:
                last_read[bit] = max(last_read[bit], stage)
        # For each cell, its first reader's stage, and minus the time that must be left in that stage.
        due = [(count - 1, 0.0)] * len(stages)
        for at in reversed(range(len(stages))):
            (limit, spare), delay = due[at], self._delays[at]
            while stages[at] + 1 < limit or (stages[at] + 1 == limit and delay - spare <= period):
                held = sum(last_read[bit] <= stages[at] for bit in self._sources[at])
                if held >= len(self._cells[at].out):
                    break
                stages[at] += 1
                for bit in self._sources[at]:
                    last_read[bit] = max(last_read[bit], stages[at])
            for source in self._before[at]:
                due[source] = min(due[source], (stages[at], (spare if stages[at] == limit else 0.0) - delay))
        return stages
