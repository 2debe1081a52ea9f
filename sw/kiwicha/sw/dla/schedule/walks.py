"""Describe one compute instruction's walk over a tile."""

import math
from dataclasses import dataclass
from typing import Any

from kiwicha.hw.dla.config import DlaConfig
from kiwicha.hw.dla.vectorizer import AXES, LOOPS, RESULT_LOOPS, ROW_BITS

from .depthwise import Scan
from .filters import Box
from .passes import Pass
from .tiling import Tiling, row_vectors

NO_WRAP = (1 << ROW_BITS - 1) - 1


@dataclass(frozen=True)
class Piece:
    """What one instruction computes. Boxes are (depth, height, width), and a chunk has the slots too."""

    of: Pass
    tiling: Tiling
    tile: Box
    groups: range
    pool: Box
    chunk: Box
    scan: Scan | None
    """In the depthwise mode."""

    def first_samples(self) -> list[int]:
        """Along each axis, the first sample that is read. It may lie in the padding."""
        return [
            sweep.origin
            + tile.start * sweep.step
            + pool.start * sweep.pool_step
            + taps.start * sweep.dilation
            for sweep, tile, pool, taps in zip(
                self.of.shape.sweeps, self.tile, self.pool, self.chunk, strict=False
            )
        ]

    def samples(self) -> list[range]:
        """Along each axis, the samples that are read and are no padding."""
        samples = []
        for sweep, first, *box in zip(
            self.of.shape.sweeps, self.first_samples(), self.tile, self.pool, self.chunk, strict=False
        ):
            samples.append(range(max(first, 0), min(first + int(sweep.span(*map(len, box))), sweep.size)))
        return samples

    def values(self, config: DlaConfig) -> int:
        """Results at each position."""
        return min(len(self.groups) * config.pes, self.of.shape.outputs - self.groups.start * config.pes)


@dataclass(frozen=True)
class Placed:
    """Where a piece's samples are in the stream buffer, in values."""

    base: int = 0
    pitch: int = 0
    row_pitch: int = 0
    plane_pitch: int = 0
    wrap_row: int = NO_WRAP
    ring: int = 0
    """What is taken off the address of the rows from `wrap_row` on."""


class Walk:
    """The `fields` of a piece's walk, and the `steps` and `cycles` that it takes.

    `results` gives the word at which its first result goes, then the words from one position to the
    next in depth, height and width.
    """

    def __init__(
        self, piece: Piece, source: Placed, filter_base: int, results: tuple[int, ...], config: DlaConfig
    ) -> None:
        self._piece, self._config = piece, config
        self._counts, self._steps = dict.fromkeys(LOOPS, 1), dict.fromkeys(LOOPS, 0)
        self._result_steps = dict.fromkeys(RESULT_LOOPS, 0)
        samples = piece.samples()
        self._origins = [min(first, 0) for first in piece.first_samples()]
        self._counts["group"] = len(piece.groups)
        result_base, *result_steps = results
        if piece.scan:
            mode = self._down_a_strip(piece.scan, result_steps)
            result_base -= piece.scan.y.skip * result_steps[1] + piece.scan.x.skip * result_steps[2]
        else:
            mode = self._over_a_tile(result_steps)
        self.steps = math.prod(self._counts.values())

        values, words = config.stream_values, config.stream_values // config.lanes
        steps = self._steps | {name: self._steps[name] * source.pitch for name in AXES["x"]}
        steps["group"] = piece.of.shape.diagonal
        z, y, x = self._origins if all(samples) else (0, 0, 0)
        depth, height, width = map(len, samples) if all(samples) else (0, 0, 0)
        self.fields: dict[str, Any] = {
            "count": {name: many - 1 for name, many in self._counts.items()},
            "step": {name: step if self._counts[name] > 1 else 0 for name, step in steps.items()},
            "origin": {"z": z, "y": y, "x": x * source.pitch},
            "limit": {"z": depth, "y": height, "x": width * source.pitch},
            "stream_base": source.base % values,
            "row_pitch": source.row_pitch % values,
            "plane_pitch": source.plane_pitch % values,
            "wrap_row": min(source.wrap_row, NO_WRAP),
            "wrapped_base": (source.base - source.ring) % values,
            "filter_base": filter_base,
            "window_vectors": self._window_steps() % config.filter_vectors,
            "result_base": result_base % words,
            "result_step": {name: step % words for name, step in self._result_steps.items()},
            **mode,
        }

    def _window_steps(self) -> int:
        return math.prod(self._counts[name] for name in LOOPS[:4])

    def _over_a_tile(self, result_steps: list[int]) -> dict[str, int]:
        piece, config, shape = self._piece, self._config, self._piece.of.shape
        for at, (axis, kernel) in enumerate(zip("zyx", ("depth", "height", "width"), strict=True)):
            sweep = shape.sweeps[at]
            self._counts |= {kernel: len(piece.chunk[at]), f"pool_{axis}": len(piece.pool[at])}
            self._steps |= {kernel: sweep.dilation, f"pool_{axis}": sweep.pool_step, axis: sweep.step}
            self._counts[axis], self._result_steps[axis] = len(piece.tile[at]), result_steps[at]
        self._counts["width"], self._counts["channel"] = row_vectors(
            shape, len(piece.chunk[2]), len(piece.chunk[3]), piece.tiling.on_chip, config
        )
        early = piece.tiling.pools_early
        steps = self._window_steps() * (math.prod(map(len, piece.pool)) if early else 1)
        pause = max(config.window_words - steps, 0)
        self.cycles = math.prod(self._counts.values()) // steps * (steps + pause)
        return {"skip_x": 0, "skip_y": 0, "pool_early": early, "pause": pause, "row_pause": pause}

    def _down_a_strip(self, scan: Scan, result_steps: list[int]) -> dict[str, int]:
        """The pool's loops go over the strip's positions, so that each group's history is unbroken."""
        piece, sweeps = self._piece, self._piece.of.shape.sweeps
        self._counts["depth"], self._steps["depth"] = scan.depth, sweeps[0].dilation
        for at, reuse, kernel, pool in ((1, scan.y, "height", "pool_y"), (2, scan.x, "width", "pool_x")):
            sweep = sweeps[at]
            self._counts |= {kernel: reuse.block, pool: len(piece.tile[at]) + reuse.skip}
            self._steps |= {kernel: sweep.dilation, pool: sweep.step}
            self._result_steps[pool] = result_steps[at]
            self._origins[at] += (
                len(piece.chunk[at]) - reuse.block
            ) * sweep.dilation - reuse.skip * sweep.step
        pause, row_pause = scan.pauses(self._config)
        self.cycles = len(piece.groups) * int(scan.cycles(len(piece.tile[1]), self._config))
        skips = {"skip_x": (1 << scan.x.skip) - 1, "skip_y": (1 << scan.y.skip) - 1}
        return skips | {"pool_early": False, "pause": pause, "row_pause": row_pause}
