"""Follow a job through time on DRAM. That gives its loads their order, and estimates its cycles.

Reading, computing and writing each go on at a steady rate between two events. The latencies are
those that the hardware's blocks state.
"""

import functools
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from kiwicha.hw.dla.config import DlaConfig
from kiwicha.hw.dla.isa import CONSTANTS, FETCH_WORDS, INPUTS, OUTPUT_QUEUE_WORDS, Isa, Target
from kiwicha.hw.dla.latencies import Latencies, latencies
from kiwicha.hw.dla.shaper import Shaper

from . import memory
from .instructions import Compute, Form, Load, Runs

_PIECE_WORDS = 256
"""Constants that are not yet needed load in such pieces, so that they hold up an urgent load only briefly."""
_NEEDED_SOON = 2
"""Constants for so many computes ahead are never put off."""
_CONTENDED = memory.READ_HOLD + memory.WRITE_HOLD + memory.TURN_ROUND
_READ_AHEAD = 16
"""Cycles of the next load that DRAM serves while the shaper still holds it up."""
_TINY = 1e-6


@dataclass
class Piece:
    """Part of a load, or all of it."""

    load: Load
    runs: Runs
    after_computes: int


@functools.lru_cache(maxsize=4096)
def _run_cycles(config: DlaConfig, words: int, stride: int) -> float:
    return float(memory.run_cycles(config, words, stride))


def _is_shaped(load: Load) -> bool:
    return load.form.transposed or load.target == Target.FACTOR


class _Reader:
    """The channel's reads. Of the loads that may begin, it takes the one that is needed first."""

    def __init__(self, isa: Isa, waits: Latencies, loads: Sequence[Load]) -> None:
        self._config, self._waits = isa.config, waits
        # Fetches follow each other in memory, so they mostly find their row open.
        fetch = _run_cycles(isa.config, FETCH_WORDS, FETCH_WORDS) / FETCH_WORDS
        self._fetch = isa.words(isa.load) * fetch
        # A buffer that is full does not hold up the loads for another.
        targets = Target.COMPUTE, *CONSTANTS, *INPUTS
        self._queues = [deque(load for load in loads if load.target == target) for target in targets]
        self._put_off = dict[Load, int]()
        self._taken = dict[Load, int]()
        self.order: list[Piece] = []
        self.arrived: dict[Load, float] = {}
        self.piece: Piece | None = None
        self.left = self._passable = 0.0

    def make_way(self, compute: int) -> None:
        """This compute needs the channel for its writes, so constants that can wait for its end do."""
        for queue in filter(None, self._queues):
            if queue[0].target in CONSTANTS and queue[0].first_user > compute + _NEEDED_SOON:
                self._put_off[queue[0]] = compute + 1

    def _after_computes(self, load: Load) -> int:
        return max(load.after_computes, self._put_off.get(load, 0))

    def begin(self, now: float, retired: list[float], stored: list[float]) -> float:
        """Begin a piece if one may. Otherwise returns when one may, as far as is known."""
        queues = sorted(filter(None, self._queues), key=lambda queue: queue[0].first_user)
        soonest = math.inf
        for queue in queues:
            load, after_computes = queue[0], self._after_computes(queue[0])
            if after_computes < len(retired) and load.after_stores < len(stored):
                allowed = max(retired[after_computes], stored[load.after_stores]) + self._waits.request
                allowed = max(allowed, self._passable)
                if allowed <= now + _TINY:
                    self._take(queue, urgent=queue is queues[0])
                    return math.inf
                soonest = min(soonest, allowed)
        return soonest

    def _take(self, queue: deque[Load], *, urgent: bool) -> None:
        load, runs = queue[0], queue[0].runs
        taken = self._taken.get(load, 0)
        if load.target in CONSTANTS:
            words = runs.words - taken if urgent else min(runs.words - taken, _PIECE_WORDS)
            runs = Runs(runs.region, runs.offset + taken, words)
        self._taken[load] = taken + runs.total
        if self._taken[load] == load.runs.total:
            queue.popleft()
        self.left = runs.count * _run_cycles(self._config, runs.words, runs.stride)
        if _is_shaped(load):
            self.left = runs.count * memory.placed_run_cycles(
                self._config, runs.offset, runs.words, runs.loops
            )
        after_computes = self._after_computes(load)
        if self.order and (self.order[-1].load, self.order[-1].after_computes) == (load, after_computes):
            before = self.order.pop().runs
            runs = Runs(runs.region, before.offset, before.words + runs.words)
        else:
            self.left = max(self.left + self._fetch, self._waits.load_period)
        self.piece = Piece(load, runs, after_computes)
        self.order.append(self.piece)

    def _shaping(self, form: Form) -> int:
        """Cycles from a load's last word until it has left the shaper. No other word can pass meanwhile."""
        block = form.transposed * (form.width + 1) * (form.height + 1) * self._config.lanes
        return Shaper.cycles(self._config.lanes, transposed=form.transposed) + block

    def advance(self, work: float, now: float) -> None:
        self.left -= work
        if self.piece and self.left <= _TINY:
            load, self.piece = self.piece.load, None
            if self._taken[load] == load.runs.total:
                shaping = self._shaping(load.form) if _is_shaped(load) else 0
                self.arrived[load] = now + memory.LATENCY + self._waits.arrival + shaping
                self._passable = now + shaping - _READ_AHEAD


@dataclass
class _Store:
    done_at: float
    """The writer's total of work at which this store is done."""
    run: float
    """The work of one run."""
    word: float
    earliest: float = math.inf
    """When its last run can have been written, once its compute has ended."""


class Timeline:
    """`order` holds the job's loads, `ends` the time of each compute's last step, and `total` its cycles."""

    def __init__(self, isa: Isa, loads: Sequence[Load], computes: Sequence[Compute]) -> None:
        self._config, self._computes = isa.config, computes
        self._waits = waits = latencies(isa.config)
        self._reader = _Reader(isa, waits, loads)
        self._now = 0.0
        self._retired: list[float] = [
            waits.start + waits.request + memory.LATENCY + waits.arrival + 2 * waits.load_period
        ]
        self._stored = [0.0]
        self._stores = deque[_Store]()
        self._promised = self._backlog = self._written = 0.0
        self._began = -math.inf
        self._left = self._store_work = 0.0
        """Of the compute that is running."""
        self.ends: list[float] = []
        while len(self.ends) < len(computes) or self._stores:
            self._advance()
        self.order = self._reader.order
        self.total = self._stored[-1] + waits.finish

    def _start_compute(self) -> float:
        """Start the next compute if it may. Otherwise returns when it may, as far as is known."""
        compute, waits = self._computes[len(self.ends)], self._waits
        arrived = max(self._reader.arrived.get(load, math.inf) for load in compute.needs)
        resumes = compute.fields["route"]["resume"]
        gap = waits.turn if compute.fields["new_layer"] else waits.resume if resumes else waits.between_walks
        free = max(self.ends[-1] + gap, self._began + waits.compute_period) if self.ends else 0
        allowed = max(arrived + waits.dispatch, free)
        if allowed > self._now + _TINY:
            return allowed
        self._began, self._left, self._store_work = self._now, compute.cycles, 0.0
        if store := compute.store:
            run = _run_cycles(self._config, store.words, store.stride)
            self._store_work = run * store.count
            self._promised += self._store_work
            self._stores.append(_Store(self._promised, run, run / store.words))
        return math.inf

    def _rates(self, compute: Compute | None) -> tuple[float, float, float]:
        """The shares of each cycle in which the core computes, writes and reads."""
        piece = self._reader.piece
        making = self._store_work / compute.cycles if compute else 0.0
        most = memory.WRITE_HOLD / _CONTENDED if piece else 1.0
        writing = most if self._backlog > _TINY else min(making, most)
        computing = writing / making if making > writing and self._room() <= _TINY else 1.0

        reading = 1.0
        if writing:
            turns = memory.TURN_ROUND / min(self._stores[0].run, memory.WRITE_HOLD)
            reading = max(1 - writing * (1 + turns), memory.READ_HOLD / _CONTENDED)
        if compute and piece and piece.load.target == Target.STREAM:
            reading = min(reading, 1 - computing * compute.kept_words / compute.cycles)
        return computing, writing, reading

    def _is_busy_writing(self) -> bool:
        """Whether reads beside the running compute would make it wait for its writes."""
        spare = self._store_work - self._computes[len(self.ends)].cycles * memory.WRITE_HOLD / _CONTENDED
        return self._store_work > 0 and spare > self._room()

    def _room(self) -> float:
        """The work that the output queue can still take."""
        return (OUTPUT_QUEUE_WORDS - self._waits.turn) * self._stores[-1].word - self._backlog

    def _advance(self) -> None:
        """Go to the next event."""
        reader, now, spans = self._reader, self._now, []
        if not self._left and len(self.ends) < len(self._computes):
            spans.append(self._start_compute() - now)
        if not reader.piece:
            if self._left and self._is_busy_writing():
                reader.make_way(len(self.ends))
            spans.append(reader.begin(now, self._retired, self._stored) - now)
        compute = self._computes[len(self.ends)] if self._left else None
        computing, writing, reading = self._rates(compute)
        growth = (computing * self._store_work / compute.cycles if compute else 0) - writing

        if compute:
            spans.append(self._left / computing)
        if reader.piece and reading > _TINY:
            spans.append(reader.left / reading)
        if growth > _TINY:
            spans.append(self._room() / growth)
        elif growth < -_TINY:
            spans.append(self._backlog / -growth)
        if writing and self._stores[0].earliest < math.inf:
            spans.append((self._stores[0].done_at - self._written) / writing)
        span = max(min(spans, default=math.inf), _TINY)
        if span == math.inf:
            raise RuntimeError("the job's instructions wait for each other")

        self._now += span
        self._backlog, self._written = max(self._backlog + growth * span, 0), self._written + writing * span
        reader.advance(reading * span, self._now)
        if compute:
            self._left -= computing * span
            if self._left <= _TINY:
                self._end_compute(compute)
        self._end_stores()

    def _end_compute(self, compute: Compute) -> None:
        self._left = 0.0
        self.ends.append(self._now)
        self._retired.append(self._now + self._waits.retirement)
        if compute.store:
            self._stores[-1].earliest = self._now + self._stores[-1].run

    def _end_stores(self) -> None:
        while self._stores and (store := self._stores[0]).earliest < math.inf:
            if store.done_at - self._written > 0.01 and self._backlog > _TINY:
                return
            written = max(self._now, store.earliest) + self._waits.retirement
            self._stored.append(written + self._waits.store + memory.LATENCY)
            self._stores.popleft()
        if not self._stores:
            self._backlog, self._written = 0.0, self._promised
