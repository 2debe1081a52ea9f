"""Estimate a program's cycles by following its loads, computes and stores in time."""

import functools

from kiwicha.hw.dla.config import OUTPUT_QUEUE_WORDS, DlaConfig
from kiwicha.hw.dla.isa import Isa

MEMORY_LATENCY = 40
BETWEEN_WALKS = 3

# Cycles through the hardware, as read from its waveforms.
_FIRST_LOAD = MEMORY_LATENCY + 25
_LOAD_TO_DATA = MEMORY_LATENCY + 17
_DATA_TO_STEP = 9
_STEP_TO_RESULT = 63
_RESULT_TO_STORED = MEMORY_LATENCY + 16
_TO_DONE = 8


def load_period(isa: Isa) -> int:
    """The fewest cycles between two loads."""
    return isa.words(isa.load) + 8


@functools.cache
def instruction_period(config: DlaConfig) -> int:
    """The fewest cycles between two compute instructions."""
    isa = Isa(config)
    return isa.words(isa.compute) + 10


class Timeline:
    """When each instruction of a job ends. They must be added in the order of the program."""

    def __init__(self, isa: Isa) -> None:
        self._isa, self._period = isa, instruction_period(isa.config)
        self._loaded, self._retired, self._stored = [0], [0], [0]
        self._issue = _FIRST_LOAD
        self._began = self.stepped = 0

    def load(self, words: int, runs: int, after_computes: int, after_stores: int) -> None:
        begin = max(self._issue, self._retired[after_computes], self._stored[after_stores])
        self._issue = begin + load_period(self._isa) + runs - 1
        bus = self._loaded[-1] + self._isa.words(self._isa.load)
        self._loaded.append(max(begin + _LOAD_TO_DATA, bus) + words)

    def compute(self, cycles: int, after_loads: int, new_layer: bool) -> None:
        free = self.stepped + (_STEP_TO_RESULT + 5 if new_layer else BETWEEN_WALKS)
        self._began = max(free, self._began + self._period, self._loaded[after_loads] + _DATA_TO_STEP)
        self.stepped = self._began + cycles
        self._retired.append(self.stepped + _STEP_TO_RESULT)

    def store(self, words: int, run: int) -> None:
        """The store of the last compute."""
        written = max(self._retired[-1] + run, self._stored[-1] - _RESULT_TO_STORED + words)
        self.stepped = max(self.stepped, written - OUTPUT_QUEUE_WORDS)
        self._stored.append(written + _RESULT_TO_STORED)

    @property
    def total(self) -> int:
        return self._stored[-1] + _TO_DONE
