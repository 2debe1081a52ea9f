"""Write out the instructions of a tiled pass."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kiwicha.hw.dla.isa import LOOPS, Target
from kiwicha.hw.dla.xbar import coefficient_bits

from ..network import Array
from .assembler import Assembler, Constants, Runs
from .encoding import coefficient_words, layer_settings, table_words
from .layout import Layout
from .passes import Pass, Splitter
from .tiling import Tiling, row_vectors, tile_pitch

Box = tuple[range, ...]


def _boxes(sizes: Sequence[int], most: Sequence[int]) -> list[Box]:
    cuts = [
        [range(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(sizes, most, strict=True)
    ]
    return list(itertools.product(*cuts))


def _marked(boxes: list[Box]) -> Iterator[tuple[Box, bool, bool]]:
    """Each box, whether one came before it, and whether one follows."""
    return ((box, at > 0, at < len(boxes) - 1) for at, box in enumerate(boxes))


class Emitter:
    """Emits the passes of one job, and remembers which store last wrote each pixel."""

    def __init__(self, job: Assembler, constants: Constants, layouts: list[Layout]) -> None:
        self._job, self._constants, self._layouts = job, constants, layouts
        self._config, self._writers = job.isa.config, dict[int, Array]()

    def _writer(self, tensor: int) -> Array:
        if tensor not in self._writers:
            self._writers[tensor] = np.zeros(self._layouts[tensor].sizes, np.int32)
        return self._writers[tensor]

    def emit(self, splitter: Splitter, of: Pass, tiling: Tiling, *, new_layer: bool) -> None:
        job, config, layer, sweeps = self._job, self._config, splitter.layer, of.shape.sweeps
        groups = -(-of.shape.outputs // config.pes)
        weights, outputs = splitter.weights(of), np.full(groups * config.pes, -1)
        outputs[: of.shape.outputs] = np.tile(of.outputs, of.fold)
        settings, segments = layer_settings(layer, config), table_words(layer, config)
        table = None if segments is None else self._constants.add(segments)

        tiles = _boxes([sweep.count for sweep in sweeps], tiling.positions)
        sets = [box[0] for box in _boxes([groups], [tiling.groups])]
        pools = _boxes([sweep.pool for sweep in sweeps], tiling.pool)
        chunks = _boxes([*(sweep.kernel for sweep in sweeps), of.shape.slots], [*tiling.kernel, tiling.slots])
        norms, filters = {}, {}
        for group in sets:
            mine = slice(group.start * config.pes, group.stop * config.pes)
            norms[group] = self._constants.add(coefficient_words(layer, outputs[mine], config))
            for chunk in chunks:
                filters[group, chunk] = self._constants.add(
                    self._filters(of, weights[mine], chunk, len(group))
                )

        order = (
            ((tile, group) for group in sets for tile in tiles)
            if tiling.groups_outside
            else itertools.product(tiles, sets)
        )
        for tile, group in order:
            for (pool, resume_pool, suspend_pool), (chunk, resume, suspend) in itertools.product(
                _marked(pools), _marked(chunks)
            ):
                if table:
                    job.need(Target.TABLE, table)
                norm = (
                    job.need(Target.NORM, norms[group])
                    * config.data_bits
                    // (coefficient_bits(config.primitives) * config.lanes)
                )
                weights_at = job.need(Target.FILTER, filters[group, chunk]) // config.filter_words
                walk = self._walk(splitter, of, tile, group, pool, chunk)
                walk |= {
                    "norm_base": norm % config.norm_words,
                    "filter_base": weights_at % config.filter_vectors,
                }
                walk |= {
                    "resume": resume,
                    "suspend": suspend,
                    "resume_pool": resume_pool,
                    "suspend_pool": suspend_pool,
                }

                store, target, other = None, layer.geometry.target, layer.geometry.other
                if not (suspend or suspend_pool):
                    store, pixels = self._results(target, of, tile, group, layer.geometry.flat)
                    if other is not None:
                        runs, _ = self._results(other, of, tile, group, layer.geometry.flat)
                        job.need(Target.RESIDUAL, runs, int(self._writer(other)[pixels].max()))
                    self._writer(target)[pixels] = job.stores + 1
                job.compute(walk, settings, new_layer, store)
                new_layer = False

    def _filters(self, of: Pass, weights: Array, chunk: Box, groups: int) -> bytes:
        """A chunk's weights in the order that the vectorizer reads them."""
        config, size = self._config, self._config.vector_size
        part = weights[(slice(None), *(slice(cut.start, cut.stop) for cut in chunk))]
        outputs, depth, height, taps, slots = part.shape
        runs, vectors = row_vectors(of.shape, taps, slots, config)
        spacing = (
            vectors * size
            if runs > 1
            else of.shape.sweeps[2].dilation * tile_pitch(of.shape, slots, config.lanes)
        )
        rows = np.zeros(
            (groups * config.pes, depth, height, runs * vectors * size), f"<i{config.weight_bits // 8}"
        )
        for tap in range(taps):
            rows[:outputs, ..., tap * spacing : tap * spacing + slots] = part[..., tap, :]
        return rows.reshape(groups, config.pes, -1, size).swapaxes(1, 2).tobytes()

    def _walk(
        self, splitter: Splitter, of: Pass, tile: Box, group: range, pool: Box, chunk: Box
    ) -> dict[str, Any]:
        """Load the tile's input, and describe the walk over it."""
        config, sweeps, slots = self._config, of.shape.sweeps, len(chunk[3])
        pitch = tile_pitch(of.shape, slots, config.lanes)
        origins, samples = [], []
        for sweep, positions, members, taps in zip(sweeps, tile, pool, chunk, strict=False):
            first = (
                sweep.origin
                + positions.start * sweep.step
                + members.start * sweep.pool_step
                + taps.start * sweep.dilation
            )
            end = first + int(sweep.span(len(positions), len(members), len(taps)))
            samples.append(range(max(first, 0), min(end, sweep.size)))
            origins.append(min(first, 0) if samples[-1] else 0)
        base, row = (
            self._input(splitter, of, samples, of.first_slot + chunk[3].start, pitch)
            if all(samples)
            else (0, 0)
        )

        runs, vectors = row_vectors(of.shape, len(chunk[2]), slots, config)
        counts = (
            vectors,
            runs,
            len(chunk[1]),
            len(chunk[0]),
            *map(len, pool[::-1]),
            len(group),
            *map(len, tile[::-1]),
        )
        count = {name: many - 1 for name, many in zip(LOOPS, counts, strict=True)}
        step = {}
        for sweep, axis, kernel, unit in zip(
            sweeps, "zyx", ("depth", "height", "width"), (1, 1, pitch), strict=True
        ):
            for name, distance in (
                (kernel, sweep.dilation),
                (f"pool_{axis}", sweep.pool_step),
                (axis, sweep.step),
            ):
                step[name] = distance * unit if count[name] else 0

        window, first_value = math.prod(counts[:4]), group.start * config.pes
        values = min(len(group) * config.pes, of.shape.outputs - first_value)
        inside = of.last_pixels * len(of.outputs) - first_value if tile[2].stop == sweeps[2].count else values
        return {
            "count": count,
            "step": step,
            "origin": {"z": origins[0], "y": origins[1], "x": origins[2] * pitch},
            "limit": {"z": len(samples[0]), "y": len(samples[1]), "x": len(samples[2]) * pitch},
            "stream_base": base % config.stream_values,
            "row_pitch": row % config.stream_values,
            "plane_pitch": row * len(samples[1]) % config.stream_values,
            "window_vectors": window % config.filter_vectors,
            "pause": max(config.window_words - window, 0),
            "last_words": (values - 1) % config.pes // config.lanes + 1,
            "last_values": min(max(inside, 0), values),
            "pool_padding": splitter.layer.geometry.pool_padding,
        }

    def _input(
        self, splitter: Splitter, of: Pass, samples: list[range], slot: int, pitch: int
    ) -> tuple[int, int]:
        """Have these samples in the stream buffer. Returns the place of the first, and the row pitch."""
        source, lanes, tensor = splitter.source, self._config.lanes, splitter.layer.geometry.source
        z, y, x = (
            range(sweep.first_sample, 1 << 40, sweep.sample_step)[part.start : part.stop]
            for sweep, part in zip(of.shape.sweeps, samples, strict=True)
        )
        offset, skew = divmod(
            z.start * source.plane + y.start * source.row + x.start * source.pitch + slot, lanes
        )
        rows = (len(y), y.step * source.row // lanes), (len(z), z.step * source.plane // lanes)
        if source.pitch % lanes:
            row_words = -(-(skew + len(x) * pitch) // lanes)
            runs = Runs(tensor, offset, row_words, rows)
        else:
            row_words = len(x) * pitch // lanes
            runs = Runs(tensor, offset, pitch // lanes, ((len(x), x.step * source.pitch // lanes), *rows))
        after = self._writer(tensor)[z.start : z.stop, y.start : y.stop, x.start : x.stop].max()
        return self._job.need(Target.STREAM, runs, int(after)) * lanes + skew, row_words * lanes

    def _results(
        self, tensor: int, of: Pass, tile: Box, group: range, flat: bool
    ) -> tuple[Runs, tuple[slice, ...]]:
        """The words of `tensor` that match an instruction's results, and the pixels that hold them."""
        layout, lanes, pes = self._layouts[tensor], self._config.lanes, self._config.pes
        offset, loops, pixels = of.first_output + group.start * pes, [], []
        for sweep, positions, stride in zip(
            of.shape.sweeps, tile, (layout.plane, layout.row, layout.pitch), strict=True
        ):
            first = sweep.target_origin + positions.start * sweep.target_step
            offset += first * stride
            loops.insert(0, (len(positions), sweep.target_step * stride // lanes))
            pixels.append(slice(None) if flat else slice(first, first + len(positions) * sweep.target_step))
        values = min(len(group) * pes, of.shape.outputs - group.start * pes)
        if of.shape.apart > 1:
            values, loops[0] = len(of.outputs), (of.fold * len(tile[2]), layout.pitch // lanes)
        return Runs(tensor, offset // lanes, values // lanes, tuple(loops)), tuple(pixels)
