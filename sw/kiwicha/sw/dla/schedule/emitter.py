"""Write out the instructions of a job's chains."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from kiwicha.hw.dla.isa import Target

from ..network import Array
from .assembler import Assembler, Constants
from .depthwise import best_scan
from .encoding import layer_settings
from .filters import Box, PassConstants
from .instructions import Form, Runs
from .layout import Layout
from .links import Chain, Home, Link
from .pairs import WIDTH, Pair
from .passes import Pass
from .planner import Plan
from .product_emitter import ProductEmitter
from .tiling import tile_pitch
from .walks import Piece, Placed, Walk


def _cuts(whole: range, most: int, ends: Collection[int] = ()) -> list[range]:
    """`whole` in parts of at most `most`. A part also ends at each of `ends`."""
    edges = sorted({whole.start, whole.stop, *(end for end in ends if end in whole)})
    parts = itertools.pairwise(edges)
    return [range(at, min(at + most, stop)) for start, stop in parts for at in range(start, stop, most)]


def _boxes(sizes: Sequence[int], most: Sequence[int]) -> list[Box]:
    return list(itertools.product(*map(_cuts, map(range, sizes), most)))


def _pairs_rows(pair: Pair) -> bool:
    """Whether the results of two rows, or of two planes, take turns."""
    return not pair.in_pool and pair.axis != WIDTH


def _row_for_row(piece: Piece) -> Piece:
    """The piece, as if each row of its results went to the row with the same number."""
    z, y, x = piece.of.shape.sweeps
    sweeps = z, dataclasses.replace(y, target_origin=0, target_step=1), x
    of = dataclasses.replace(piece.of, shape=dataclasses.replace(piece.of.shape, sweeps=sweeps))
    return dataclasses.replace(piece, of=of)


class Emitter:
    """Emits the chains of one job, and remembers which store last wrote each pixel.

    A job may go through its chains several times, for further frames. Each `repeat` has its own copy
    of the tensors in `repeated`.
    """

    def __init__(
        self, job: Assembler, constants: Constants, layouts: list[Layout], repeated: Collection[int]
    ) -> None:
        self._job, self._constants, self._layouts, self._repeated = job, constants, layouts, repeated
        self._config, self.repeat = job.isa.config, 0
        self._writers: dict[Hashable, Array] = {}
        self._packed: dict[int, PassConstants] = {}
        self._begun: set[int] = set()

    def emit(self, chain: Chain) -> None:
        for team in chain.teams:
            bands = range(len(team[0].made) - 1)[:: team[0].plan.geometry.loop or 1]
            for band, link in itertools.product(bands, team):
                self._turn(link, range(link.made[band], link.made[band + 1]))

    def _turn(self, link: Link, rows: range) -> None:
        """Make these rows of a layer's target."""
        job, plan, held, results = self._job, link.plan, link.residuals, link.results
        shift = held.target.words.start - results.words.start if held.target and results else 0
        layer = {
            "number": link.number,
            "again": link.number in self._begun,
            "depthwise": isinstance(plan, Plan) and plan.passes[0].shape.depthwise,
            "residual_shift": shift % self._config.residual_words,
            "spread": held.spread,
            "settings": layer_settings(plan.layer, self._config),
        }
        spaces = (job.stream, link.source, link.target), (job.residuals, held.other, held.target)
        job.stream.staging, job.residuals.staging = link.staging, held.staging
        for space, _, target in spaces:
            if target:
                space.overwrite(target.words)
        first = len(job.computes)
        if isinstance(plan, Plan):
            for piece, constants in (each for of in plan.passes for each in self._pieces(link, of, rows)):
                self._compute(
                    link, piece, constants, {"layer": layer, "new_layer": len(job.computes) == first}
                )
        else:
            ProductEmitter(job, self._constants, link, self._region, self._writer).emit(layer)
        if len(job.computes) > first:
            self._begun.add(link.number)
        for space, *homes in spaces:
            for home in filter(None, homes):
                space.use(home.words, len(job.computes))

    def _pieces(self, link: Link, of: Pass, rows: range) -> Iterator[tuple[Piece, PassConstants]]:
        config, shape, (z, y, x) = self._config, of.shape, of.shape.sweeps
        tiling = link.windowed.tiling(shape, link.setting, link.band_rows)
        assert tiling, "a chain has only layers that fit"
        groups = -(-shape.outputs // config.pes)
        # A strip's results go out group by group, in runs of one length.
        sets = _cuts(range(groups), tiling.groups, [shape.outputs // config.pes] * shape.depthwise)
        pools = _boxes([sweep.pool for sweep in shape.sweeps], tiling.pool)
        chunks = _boxes([z.kernel, y.kernel, x.kernel, shape.slots], [*tiling.kernel, tiling.slots])
        scanned = z, dataclasses.replace(y, count=tiling.positions[1]), x
        if id(of) not in self._packed:
            self._packed[id(of)] = PassConstants(
                self._constants,
                link.windowed.splitter,
                of,
                tiling,
                config,
                sets=sets,
                chunks=chunks,
                scanned=scanned,
            )

        # No tile's results may wrap round the target's ring.
        ring = link.results.rows if link.results else rows.stop + 1
        wraps = range((rows.start // ring + 1) * ring, rows.stop, ring)
        ends = [y.positions(range(row)).stop for row in wraps]
        depths, widths = (
            _cuts(range(z.count), tiling.positions[0]),
            _cuts(range(x.count), tiling.positions[2]),
        )
        heights = _cuts(y.positions(rows), tiling.positions[1], ends) if y.positions(rows) else []
        if tiling.pair and _pairs_rows(tiling.pair):
            # A run of memory cannot leave out the second row of its last pair.
            cuts = (depths, heights)[tiling.pair.axis]
            cuts[:] = [part for cut in cuts for part in _cuts(cut, len(cut) // 2 * 2 or 1)]
        tiles = list(itertools.product(depths, heights, widths))
        order = itertools.product(tiles, sets)
        if tiling.groups_outside:
            order = ((tile, each) for each in sets for tile in tiles)
        for (tile, each), pool, chunk in ((o, p, c) for o in order for p in pools for c in chunks):
            kernel = tuple(map(len, chunk[:3]))
            scan = best_scan(scanned, kernel, len(tile[2]), config) if shape.depthwise else None
            yield Piece(of, tiling, tile, each, pool, chunk, scan), self._packed[id(of)]

    def _compute(self, link: Link, piece: Piece, constants: PassConstants, fields: dict[str, Any]) -> None:
        job, config, geometry = self._job, self._config, link.plan.geometry
        job.need_table(link.plan.layer, self._constants)
        coefficients = job.need(Target.COEFFICIENTS, constants.coefficients[piece.groups], layer=link.number)
        filters = constants.filters[piece.groups, piece.chunk, piece.scan.width if piece.scan else 0]
        filter_base = job.need(Target.FILTER, filters, layer=link.number) // config.filter_words
        walk = Walk(piece, self._source(link, piece), filter_base, self._result_place(link, piece), config)

        route = self._route(piece, geometry.pool_padding)
        finishes = not (route["suspend"] or route["suspend_pool"])
        # A gate comes before the pool, so every part of a split pool needs it.
        reads_other = geometry.other is not None and not route["suspend"]
        route |= {
            "coefficient_group": coefficients // job.isa.group_coefficient_words,
            "residual_base": self._other(link, piece) if reads_other else 0,
            "second_result": walk.second_result,
            "to_buffer": finishes and link.target is not None,
            "to_residual": finishes and link.residuals.target is not None,
            "alike": constants.alike[piece.groups],
            "to_memory": finishes and link.setting.stored,
        }
        store = None
        if route["to_memory"]:
            store, pixels = self._results(geometry.target, piece, geometry.flat)
            self._writer(geometry.target)[pixels] = job.stores + 1
        kept = math.prod(map(len, piece.tile)) * piece.values(config) // config.lanes * route["to_buffer"]
        job.compute(fields | {"walk": walk.fields, "route": route}, store, walk.steps, walk.cycles, kept)

    def _route(self, piece: Piece, pool_padding: bool) -> dict[str, Any]:
        config, of, sweeps = self._config, piece.of, piece.of.shape.sweeps
        window = [*(sweep.kernel for sweep in sweeps), of.shape.slots]
        values = inside = piece.values(config)
        pair = piece.tiling.pair
        if piece.tile[2].stop == sweeps[2].count:
            inside = of.last_pixels * len(of.outputs) - piece.groups.start * config.pes
        return {
            "gate": of.shape.gate,
            "per_pixel": of.shape.per_pixel,
            "offsets": False,
            "last_words": (values - 1) % config.pes // config.lanes + 1,
            "last_values": min(max(inside, 0), values),
            "resume": any(part.start for part in piece.chunk),
            "suspend": any(part.stop < size for part, size in zip(piece.chunk, window, strict=True)),
            "resume_pool": any(part.start for part in piece.pool),
            "suspend_pool": any(
                part.stop < sweep.pool for part, sweep in zip(piece.pool, sweeps, strict=True)
            ),
            "pool_padding": pool_padding,
            "array_pools": piece.tiling.pools_early,
            "xbar_pools": pair.in_pool if pair else not (piece.tiling.pools_early or piece.scan),
        }

    def _region(self, tensor: int) -> tuple[int, int]:
        return tensor, self.repeat if tensor in self._repeated else 0

    def _writer(self, tensor: int) -> Array:
        if (region := self._region(tensor)) not in self._writers:
            self._writers[region] = np.zeros(self._layouts[tensor].sizes, np.int32)
        return self._writers[region]

    def _source(self, link: Link, piece: Piece) -> Placed:
        """Have the piece's samples in the stream buffer."""
        of, samples = piece.of, piece.samples()
        if not all(samples):
            return Placed()
        pixels = [
            range(sweep.first_sample, 1 << 40, sweep.sample_step)[part.start : part.stop]
            for sweep, part in zip(of.shape.sweeps, samples, strict=True)
        ]
        slot = of.first_slot + piece.chunk[3].start + piece.groups.start * of.shape.diagonal
        if link.source:
            return _at_home(link.source, link.windowed.splitter.source, pixels, slot)
        return self._load_tile(link, piece, pixels, slot)

    def _load_tile(self, link: Link, piece: Piece, pixels: list[range], slot: int) -> Placed:
        source, lanes, tensor = link.windowed.splitter.source, self._config.lanes, link.plan.geometry.source
        pitch = int(tile_pitch(piece.of.shape, len(piece.chunk[3]), len(piece.groups), False, lanes))
        if piece.of.shape.diagonal:
            pitch = min(pitch, source.pitch - slot)
        z, y, x = pixels
        offset, skew = divmod(
            z.start * source.plane + y.start * source.row + x.start * source.pitch + slot, lanes
        )
        rows = (len(y), y.step * source.row // lanes), (len(z), z.step * source.plane // lanes)
        if source.pitch % lanes:
            row_words = -(-(skew + len(x) * pitch) // lanes)
            runs = Runs(self._region(tensor), offset, row_words, rows)
        else:
            row_words, columns = len(x) * pitch // lanes, (len(x), x.step * source.pitch // lanes)
            runs = Runs(self._region(tensor), offset, pitch // lanes, (columns, *rows))
        columns = slice(x.start // source.unrolled, -(-x.stop // source.unrolled))
        after = self._writer(tensor)[z.start : z.stop, y.start : y.stop, columns].max()
        base = self._job.need(Target.STREAM, runs, int(after)) * lanes + skew
        return Placed(base, pitch, row_words * lanes, row_words * lanes * len(y))

    def _other(self, link: Link, piece: Piece) -> int:
        """Have the other operand in the residual buffer. Returns its address there."""
        geometry, of, config = link.plan.geometry, piece.of, self._config
        tensor, skipped = geometry.other, 0
        assert tensor is not None
        if home := link.residuals.other:
            (z, y, x), row = (part.start for part in piece.tile), self._layouts[tensor].row // config.lanes
            return (
                home.words.start + (z * home.rows + y % home.rows) * row + x * row // of.shape.sweeps[2].count
            )
        if of.shape.gate:
            layout, first = self._layouts[tensor], of.first_output - link.windowed.splitter.first_output
            frame = piece.tile[0].start if layout.sizes[0] > 1 else 0
            offset, pixels = (frame * layout.plane + first) // config.lanes, (slice(frame, frame + 1),)
            before = piece.groups.start * config.window_words
            if of.shape.fold == 1:
                runs = Runs(self._region(tensor), offset + before, piece.values(config) // config.lanes)
            else:
                words, skipped = len(of.outputs) // config.lanes, before
                runs = Runs(self._region(tensor), offset, words, ((of.shape.fold, 0),))
        else:
            runs, pixels = self._results(
                tensor, _row_for_row(piece) if geometry.loop else piece, geometry.flat
            )
        if of.shape.per_pixel:
            before = (of.first_output + piece.groups.start * config.pes) // config.lanes
            runs = dataclasses.replace(runs, offset=runs.offset - before, words=1)
        after, form = int(self._writer(tensor)[pixels].max()), Form(spread=of.shape.per_pixel)
        address = self._job.need(Target.RESIDUAL, runs, after, form=form)
        return (address + skipped) % config.residual_words

    def _result_place(self, link: Link, piece: Piece) -> tuple[int, ...]:
        """The word of the piece's first result on chip, and the words between its positions."""
        if (home := link.results) is None:
            return 0, 0, 0, 0
        layout, lanes, rows = link.windowed.splitter.target, self._config.lanes, home.rows
        sweeps, strides = piece.of.shape.sweeps, (rows * layout.row, layout.row, layout.pitch)
        z, y, x = (
            s.target_origin + part.start * s.target_step for s, part in zip(sweeps, piece.tile, strict=True)
        )
        first = z * strides[0] + y % rows * strides[1] + x * strides[2]
        first += piece.of.first_output + piece.groups.start * self._config.pes
        steps = (sweep.target_step * stride // lanes for sweep, stride in zip(sweeps, strides, strict=True))
        return home.words.start + first // lanes, *steps

    def _results(self, tensor: int, piece: Piece, flat: bool) -> tuple[Runs, tuple[slice, ...]]:
        """The words of `tensor` in memory that match a piece's results, and the pixels that hold them."""
        layout, config, of = self._layouts[tensor], self._config, piece.of
        group_step = layout.volume if layout.block else config.pes
        offset, loops, pixels = of.first_output + piece.groups.start * group_step, [], []
        for sweep, positions, stride in zip(
            of.shape.sweeps, piece.tile, (layout.plane, layout.row, layout.step), strict=True
        ):
            first = sweep.target_origin + positions.start * sweep.target_step
            offset += first * stride
            loops.insert(0, (len(positions), sweep.target_step * stride // config.lanes))
            pixels.append(slice(None) if flat else slice(first, first + len(positions) * sweep.target_step))
        values = piece.values(config)
        if of.shape.apart > 1:
            values, loops[0] = (
                len(of.outputs),
                (of.shape.fold * len(piece.tile[2]), layout.pitch // config.lanes),
            )
        elif piece.scan:
            values, loops[2] = min(values, config.pes), (len(piece.groups), group_step // config.lanes)
        elif (pair := piece.tiling.pair) and _pairs_rows(pair) and len(piece.tile[pair.axis]) > 1:
            count, stride = loops[2 - pair.axis]
            loops[2 - pair.axis] = count // 2, 2 * stride
            loops = [(2, stride), *(loop for loop in loops if loop[0] > 1)]
        runs = Runs(self._region(tensor), offset // config.lanes, values // config.lanes, tuple(loops))
        return runs, tuple(pixels)


def _at_home(home: Home, layout: Layout, pixels: list[range], slot: int) -> Placed:
    """Where these pixels of a tensor that stays on chip are."""
    (z, y, x), plane = pixels, home.rows * layout.row
    row = y.start % home.rows
    base = (
        home.words.start * layout.lanes + z.start * plane + row * layout.row + x.start * layout.pitch + slot
    )
    wrap_row = -((row - home.rows) // y.step)
    return Placed(base, x.step * layout.pitch, y.step * layout.row, z.step * plane, wrap_row, plane)
