"""Collect one job's instructions: place blocks in the on-chip rings, and work out who waits for whom."""

import math
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from kiwicha.hw.config import InputError
from kiwicha.hw.dla.config import COMPUTE_QUEUE_WORDS, LONGEST_STORE, TABLE_BITS
from kiwicha.hw.dla.isa import (
    EXTENT_BITS,
    FETCH_QUEUE_WORDS,
    MAGIC,
    RUN_LOOPS,
    Isa,
    Target,
)
from kiwicha.hw.dla.xbar import coefficient_bits

from .encoding import packer
from .tiling import MOST_COUNT
from .timing import Timeline

MOST_INSTRUCTIONS = 1_000_000
_BATCH = 8
"""Compute instructions that one load brings."""


@dataclass(frozen=True)
class Runs:
    """Runs of `words` words from `offset` in a region, in loops of (count, stride), innermost first.

    A region is a tensor's number, "constants" or "computes". Its address is known only at the end.
    """

    region: int | str
    offset: int
    words: int
    loops: tuple[tuple[int, int], ...] = ()

    @property
    def count(self) -> int:
        return math.prod(count for count, _ in self.loops)

    def merged(self, longest: int) -> "Runs":
        """The same words in runs of up to `longest`, for fewer and longer bursts."""
        words, loops = self.words, [loop for loop in self.loops if loop[0] > 1]
        while loops and loops[0][1] == words:
            count = loops[0][0]
            factor = next(n for n in range(min(count, max(longest // words, 1)), 0, -1) if count % n == 0)
            words *= factor
            if factor < count:
                loops[0] = count // factor, words
                break
            del loops[0]
        return Runs(self.region, self.offset, words, tuple(loops))


@dataclass
class Block:
    """Words in a ring: where they start, and the counts of loads and computes that concern them."""

    key: Hashable
    start: int
    words: int
    loaded: int = 0
    used: int = 0


class _Ring:
    def __init__(self, capacity: int) -> None:
        self._capacity, self._blocks, self._end = capacity, deque[Block](), 0
        self.resident: dict[Hashable, Block] = {}

    def place(self, key: Hashable, words: int) -> tuple[Block, int]:
        """A new block, and the computes that must finish before it may overwrite older ones."""
        if words > self._capacity:
            raise OverflowError(f"a block of {words} words does not fit a buffer of {self._capacity}")
        block, after = Block(key, self._end, words), 0
        self._end += words
        while self._blocks and self._blocks[0].start < self._end - self._capacity:
            old = self._blocks.popleft()
            self.resident.pop(old.key, None)
            after = max(after, old.used)
        self._blocks.append(block)
        if key is not None:
            self.resident[key] = block
        return block, after


class Constants:
    """Weights, coefficients and tables, each stored once."""

    def __init__(self, word_bytes: int) -> None:
        self._word_bytes, self._runs, self.words = word_bytes, dict[bytes, Runs](), 0

    def add(self, blob: bytes) -> Runs:
        if blob not in self._runs:
            self._runs[blob] = Runs("constants", self.words, len(blob) // self._word_bytes)
            self.words += len(blob) // self._word_bytes
        return self._runs[blob]

    def __iter__(self) -> Any:
        return iter(self._runs)


class Assembler:
    """One job. For each compute instruction, call `need` for its blocks and then `compute`."""

    def __init__(self, isa: Isa) -> None:
        self.isa, config = isa, isa.config
        self._compute_words = isa.words(isa.compute)
        capacities = {
            Target.COMPUTE: COMPUTE_QUEUE_WORDS,
            Target.STREAM: config.stream_values // config.lanes,
            Target.FILTER: config.filter_vectors * config.filter_words,
            Target.NORM: config.norm_words
            * config.lanes
            * coefficient_bits(config.primitives)
            // config.data_bits,
            Target.RESIDUAL: config.residual_words,
            Target.TABLE: 1 << TABLE_BITS,
        }
        self._rings = {target: _Ring(capacity) for target, capacity in capacities.items()}
        self._loads: list[dict[str, Any]] = []
        self._computes: list[dict[str, Any]] = []
        self._needed: dict[Target, Block] = {}
        self._batch = Block(None, 0, 0)
        self._budget = self.stores = 0
        self.timeline = Timeline(isa)

    def _load(self, target: Target, runs: Runs, after_stores: int, key: Hashable) -> Block:
        block, after_computes = self._rings[target].place(key, runs.words * runs.count)
        if runs.words > 1 << EXTENT_BITS:
            runs = Runs(runs.region, runs.offset, 1, ((runs.words, 1),))
        runs = runs.merged(1 << EXTENT_BITS)
        waits = {"after_computes": after_computes, "after_stores": after_stores}
        self._loads.append({"runs": runs, "target": target, "last": 0, **waits})
        self.timeline.load(block.words, runs.count, after_computes, after_stores)
        self._budget += block.words + self.isa.words(self.isa.load)
        block.loaded = len(self._loads)
        return block

    def need(self, target: Target, runs: Runs, after_stores: int = 0) -> int:
        """Have these words on chip for the next compute. Returns their place in the ring, unwrapped."""
        done = len(self._computes)
        if not self._needed and done % _BATCH == 0:
            batch = Runs("computes", done * self._compute_words, _BATCH * self._compute_words)
            self._batch = self._load(Target.COMPUTE, batch, 0, None)
            self._batch.used = done + _BATCH
        # The Xbar reads residuals once, in the order that they came.
        key = None if target is Target.RESIDUAL else runs
        block = self._rings[target].resident.get(key) or self._load(target, runs, after_stores, key)
        block.used = done + 1
        self._needed[target] = block
        return block.start

    def compute(self, walk: dict[str, Any], settings: Any, new_layer: bool, store: Runs | None) -> None:
        loaded = {target: block.loaded for target, block in self._needed.items()}
        after_input = max(loaded.pop(Target.STREAM, 0), loaded.pop(Target.RESIDUAL, 0))
        waits = {"after_input": after_input, "after_filters": max(loaded.values())}
        self._needed.clear()
        runs = store.merged(LONGEST_STORE // 2) if store else Runs("constants", 0, 1)
        instruction = {"walk": walk, "new_layer": new_layer, "settings": settings, **waits}
        self._computes.append(instruction | {"store": {"runs": runs, "last": 0}})
        if len(self._computes) > MOST_INSTRUCTIONS:
            raise InputError(
                f"the model needs more than {MOST_INSTRUCTIONS} instructions; give the core larger buffers"
            )

        counts = [count + 1 for count in walk["count"].values()]
        steps, windows = math.prod(counts), math.prod(counts[4:])
        self._budget += steps
        self.timeline.compute(
            steps + windows * walk["pause"], max(self._batch.loaded, *waits.values()), new_layer
        )
        if store:
            self.stores += 1
            self.timeline.store(runs.words * runs.count, runs.words)

    @property
    def load_words(self) -> int:
        """The header and the loads."""
        return (1 + len(self._loads)) * self.isa.words(self.isa.load)

    @property
    def compute_words(self) -> int:
        return -(-len(self._computes) // _BATCH) * _BATCH * self._compute_words

    def encode(self, address_of: Callable[[int | str], int]) -> tuple[bytes, bytes]:
        """The header with the loads, and the computes. `address_of` places a region, from `base`."""
        isa, word_bytes = self.isa, self.isa.config.word_bytes
        self._loads[-1]["last"] = self._computes[-1]["store"]["last"] = 1

        def fields(runs: Runs) -> dict[str, Any]:
            loops, jumps, covered = [*runs.loops, *[(1, 0)] * (RUN_LOOPS - len(runs.loops))], [], 0
            if len(loops) > RUN_LOOPS or max(count for count, _ in loops) > MOST_COUNT:
                raise OverflowError(f"{runs} does not fit an instruction")
            for count, stride in loops:
                jumps.append((stride - covered) % (1 << isa.address_bits))
                covered += (count - 1) * stride
            place = {"address": address_of(runs.region) + runs.offset, "extent": runs.words - 1}
            return place | {"count": [count - 1 for count, _ in loops], "jump": jumps}

        def pack(layout: Any, size: Any, instructions: Sequence[dict[str, Any]]) -> bytes:
            bits, length = packer(layout), isa.words(size) * word_bytes
            return b"".join(bits(instruction).to_bytes(length, "little") for instruction in instructions)

        budget = self._budget + 2 * FETCH_QUEUE_WORDS
        header = {"magic": MAGIC, "config": isa.config.fingerprint, "budget": budget}
        loads = [load | {"runs": fields(load["runs"])} for load in self._loads]
        computes = [
            compute | {"store": compute["store"] | {"runs": fields(compute["store"]["runs"])}}
            for compute in self._computes
        ]
        return (
            pack(isa.header, isa.load, [header]) + pack(isa.load, isa.load, loads),
            # Ones fill the last batch. They wait for more loads than there are, and so never start.
            pack(isa.compute, isa.compute, computes).ljust(self.compute_words * word_bytes, b"\xff"),
        )
