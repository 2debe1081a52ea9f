"""Cut a pass into instructions whose data fit the buffers, in the way that a cycle model finds quickest."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kiwicha.hw.dla.config import LONGEST_STORE, DlaConfig
from kiwicha.hw.dla.isa import COUNT_BITS, EXTENT_BITS
from kiwicha.hw.dla.xbar import coefficient_bits

from .layout import round_up
from .passes import Shape
from .timing import BETWEEN_WALKS, instruction_period

MOST_COUNT = 1 << COUNT_BITS
_TRAFFIC_WEIGHT = 0.04
"""Among equally quick tilings, prefer the one that reads least: real memory is slower than the model."""


@dataclass(frozen=True)
class Tiling:
    """The most that one instruction covers. Triples are (depth, height, width)."""

    positions: tuple[int, ...]
    groups: int
    pool: tuple[int, ...]
    kernel: tuple[int, ...]
    slots: int
    groups_outside: bool
    """Finish all positions of some groups before the next groups, so that weights load once."""
    cycles: float


def tile_pitch(shape: Shape, slots: int, lanes: int) -> int:
    """Values that a pixel takes in the stream buffer."""
    return shape.pitch if shape.pitch % lanes else round_up(slots, lanes)


def row_vectors(shape: Shape, taps: int, slots: int, config: DlaConfig) -> tuple[int, int]:
    """How the vectorizer reads one kernel row: (runs, vectors in each).

    One run reads across neighbouring pixels, which folds them into the channels of a thin input.
    """
    reach = (taps - 1) * shape.sweeps[2].dilation * tile_pitch(shape, slots, config.lanes) + slots
    across, each = -(-reach // config.vector_size), -(-slots // config.vector_size)
    return (1, across) if across <= taps * each else (taps, each)


def _parts(size: int, most: int) -> list[tuple[int, int]]:
    """(length, how many) of the pieces when `size` is cut every `most`."""
    whole, rest = divmod(size, most)
    return [(length, many) for length, many in ((most, whole), (rest, 1)) if length and many]


def _halvings(sizes: list[int], order: tuple[int, ...], units: list[int]) -> Iterator[tuple[int, ...]]:
    """Ever smaller boxes, halving each axis in `order` down to its unit."""
    sizes = list(sizes)
    yield tuple(sizes)
    for at in order:
        while sizes[at] > units[at]:
            sizes[at] = round_up(-(-sizes[at] // 2), units[at])
            yield tuple(sizes)


def _lengths(size: int) -> list[int]:
    pieces = (1, 2, 3, 4, 5, 6, *(scale << power for power in range(1, 20) for scale in (4, 6)))
    return sorted({1, *(-(-size // many) for many in pieces)})


@functools.lru_cache(maxsize=4096)
def best_tiling(shape: Shape, config: DlaConfig) -> Tiling | None:
    """The quickest tiling, or None if nothing fits."""
    kernel, pool = [sweep.kernel for sweep in shape.sweeps], [sweep.pool for sweep in shape.sweeps]
    unit = shape.slots if shape.pitch % config.lanes else min(config.vector_size, shape.slots)
    found: dict[tuple, Tiling | None] = {}
    for order in ((0, 1, 2, 3), (3, 0, 1, 2)):
        fitting = 0
        for *taps, slots in _halvings([*kernel, shape.slots], order, [1, 1, 1, unit]):
            for members in _halvings(pool, (0, 1, 2), [1, 1, 1]):
                key = (members, tuple(taps), slots)
                if key not in found:
                    found[key] = _Model(shape, config, *key).best()
                if found[key] is not None:
                    fitting += 1
                    break
            if fitting == 4:
                break
    return min(filter(None, found.values()), key=lambda tiling: tiling.cycles, default=None)


class _Model:
    """The cycles of all tile sizes at once, for one cut of the window and of the pool."""

    def __init__(
        self, shape: Shape, config: DlaConfig, pool: tuple[int, ...], kernel: tuple[int, ...], slots: int
    ) -> None:
        self.shape, self.config, self.pool, self.kernel, self.slots = shape, config, pool, kernel, slots
        sizes = [*(sweep.kernel for sweep in shape.sweeps), shape.slots]
        self.chunks = self.all_vectors = self.window_cycles = self.vectors = 0
        for (z, a), (y, b), (x, c), (part, d) in itertools.product(*map(_parts, sizes, (*kernel, slots))):
            vectors, many = z * y * math.prod(row_vectors(shape, x, part, config)), a * b * c * d
            self.chunks += many
            self.vectors = max(self.vectors, vectors)
            self.all_vectors += many * vectors
            self.window_cycles += many * max(vectors, config.window_words)
        self.pool_chunks = math.prod(
            -(-sweep.pool // most) for sweep, most in zip(shape.sweeps, pool, strict=True)
        )
        self.groups = -(-shape.outputs // config.pes)

    def best(self) -> Tiling | None:
        shape, config = self.shape, self.config
        if self.vectors > min(config.filter_vectors, MOST_COUNT) or max(self.pool) > MOST_COUNT:
            return None
        most = min(
            config.filter_vectors // self.vectors,
            min(config.norm_words // 2, LONGEST_STORE) // config.window_words,
        )
        options = [_lengths(sweep.count) for sweep in shape.sweeps]
        if self.pool_chunks > 1:
            # The pool block holds one position of one group between instructions.
            most, options = 1, [[1]] * 3
        groups = [
            many for many in ([self.groups] if shape.apart > 1 else _lengths(self.groups)) if many <= most
        ]
        if not groups:
            return None
        *positions, group = np.meshgrid(*options, groups, indexing="ij", sparse=True)
        cycles = self._cycles([axis.astype(np.float64) for axis in positions], group)
        outside, z, y, x, chosen = np.unravel_index(np.argmin(cycles), cycles.shape)
        if not np.isfinite(least := cycles.min()):
            return None
        tile = options[0][z], options[1][y], options[2][x]
        return Tiling(tile, groups[chosen], self.pool, self.kernel, self.slots, bool(outside), float(least))

    def _cycles(self, positions: list[Any], groups: Any) -> Any:
        """Cycles for each loop order and tile, or infinity where the tile does not fit."""
        shape, config, lanes, sweeps = self.shape, self.config, self.config.lanes, self.shape.sweeps
        spans = [
            sweep.span(*sizes)
            for sweep, *sizes in zip(sweeps, positions, self.pool, self.kernel, strict=True)
        ]
        z, y, x = (np.minimum(span, max(sweep.size, 1)) for span, sweep in zip(spans, sweeps, strict=True))
        pitch = tile_pitch(shape, self.slots, lanes)
        input_words = z * y * (np.ceil(x * pitch / lanes) + (pitch % lanes > 0))
        count, members = math.prod(positions), math.prod(self.pool)
        output_words = count * np.minimum(groups * config.window_words, shape.outputs // lanes)

        gathered = pitch != shape.pitch or sweeps[2].sample_step > 1
        fits = (input_words * lanes <= config.stream_values) & (
            spans[2] * pitch + config.vector_size <= config.stream_values
        )
        fits = fits & (np.maximum(spans[0], spans[1]) <= MOST_COUNT)
        fits = fits & (np.maximum(positions[2] * shape.apart, x * gathered) <= MOST_COUNT)
        fits = fits & (x * pitch / lanes < 1 << EXTENT_BITS)
        if self.chunks > 1:
            fits = fits & (count * members * groups * config.window_words <= config.xbar_words)
        if shape.residual:
            fits = fits & (output_words <= config.residual_words // 2)

        pieces = self.chunks * self.pool_chunks
        tiles = math.prod(np.ceil(sweep.count / tile) for sweep, tile in zip(sweeps, positions, strict=True))
        sets = np.ceil(self.groups / groups)
        instructions, period = tiles * sets * pieces, instruction_period(config)
        all_positions = math.prod(sweep.count for sweep in sweeps)
        windows = all_positions * math.prod(sweep.pool for sweep in sweeps) * self.groups
        compute = np.maximum(
            windows * self.window_cycles + instructions * BETWEEN_WALKS, instructions * period
        )
        stores = all_positions * shape.outputs / lanes

        norm_words = config.pes * coefficient_bits(config.primitives) / config.data_bits
        weights = self.groups * (self.all_vectors * config.filter_words + norm_words)
        inputs = tiles * pieces * input_words
        set_fits = groups * self.all_vectors <= config.filter_vectors
        all_fit = self.groups * self.all_vectors <= config.filter_vectors
        reloads = tiles * self.pool_chunks
        input_words_held = config.stream_values / lanes
        by_tile = (
            inputs * np.where(pieces * input_words <= input_words_held, 1, sets),
            weights * np.where(all_fit, 1, reloads),
        )
        by_group = (
            inputs * np.where(inputs <= input_words_held, 1, sets),
            weights * np.where(set_fits, 1, reloads),
        )

        first_weights = groups * (self.vectors * config.filter_words + norm_words)
        # Before the first instruction and after the last, nothing overlaps the transfers.
        ends = input_words + first_weights + np.minimum(output_words, LONGEST_STORE)
        costs = []
        for outside, (input_traffic, weight_traffic) in enumerate((by_tile, by_group)):
            loads = input_traffic + weight_traffic + stores * shape.residual + instructions * period / 2
            # A block of more than half its buffer cannot load while the one before is in use.
            exposed = np.where(2 * input_words > input_words_held, input_traffic, 0)
            exposed = exposed + np.where(2 * groups * self.vectors > config.filter_vectors, weight_traffic, 0)
            # The next layer can begin on the first tile only once that has all its channels.
            late = np.where((tiles < 3) & (outside | (tiles < 2)), 200, 0)
            busy = np.maximum(np.maximum(compute + exposed, loads), stores)
            costs.append(np.where(fits, busy + ends + late + _TRAFFIC_WEIGHT * loads, np.inf))
        return np.stack(np.broadcast_arrays(*costs))
