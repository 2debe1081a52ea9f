"""A pass's weights and coefficients, in the order that the core reads them."""

from collections.abc import Sequence

import numpy as np

from kiwicha.hw.dla.config import DlaConfig
from kiwicha.hw.dla.pe_array import winograd_offset

from ..network import Array
from .assembler import Constants
from .depthwise import best_scan
from .encoding import coefficient_words, table_words
from .instructions import Runs
from .passes import Pass, Shape, Splitter
from .sweeps import Sweep
from .tiling import Tiling, row_vectors, tile_pitch

Box = tuple[range, ...]


class PassConstants:
    """Where each part of a pass's constants is in memory.

    `filters` has the keys (set, chunk, strip's width), where the width is 0 outside the depthwise mode.
    `scanned` are the sweeps for which scans are chosen.
    """

    def __init__(
        self,
        constants: Constants,
        splitter: Splitter,
        of: Pass,
        tiling: Tiling,
        config: DlaConfig,
        *,
        sets: Sequence[range],
        chunks: Sequence[Box],
        scanned: tuple[Sweep, ...],
    ) -> None:
        shape, pes, layer = of.shape, config.pes, splitter.layer
        weights, outputs = splitter.weights(of), np.full(sets[-1].stop * pes, -1)
        outputs[: shape.outputs] = np.tile(of.outputs, shape.fold)
        strip = tiling.positions[2]
        widths = {strip, shape.sweeps[2].count % strip or strip} if shape.depthwise else {0}

        table = table_words(layer, config)
        self.table = None if table is None else constants.add(table)
        self.coefficients: dict[range, Runs] = {}
        self.filters: dict[tuple[range, Box, int], Runs] = {}
        for groups in sets:
            mine, offset = slice(groups.start * pes, groups.stop * pes), np.zeros(len(groups) * pes, np.int64)
            for chunk in chunks:
                part = weights[(mine, *(slice(cut.start, cut.stop) for cut in chunk))]
                for width in widths:
                    if width:
                        scan = best_scan(scanned, part.shape[1:4], width, config)
                        filters = scan.filters(part.sum(axis=-1, dtype=part.dtype), config)
                    else:
                        filters = _vectors(shape, part, tiling.on_chip, config)
                    if config.winograd and not width:
                        offset[: len(filters)] += winograd_offset(filters).sum(axis=1)
                    self.filters[groups, chunk, width] = constants.add(_words(filters, len(groups), config))
            self.coefficients[groups] = constants.add(
                coefficient_words(layer, outputs[mine], config, -offset)
            )


def _vectors(shape: Shape, weights: Array, on_chip: bool, config: DlaConfig) -> Array:
    """Weights (output, depth, height, width, slot) as (output, step, lane)."""
    outputs, depth, height, taps, slots = weights.shape
    runs, vectors = row_vectors(shape, taps, slots, on_chip, config)
    pitch = int(tile_pitch(shape, slots, 1, on_chip, config.lanes))
    spacing = vectors * config.vector_size if runs > 1 else shape.sweeps[2].dilation * pitch
    rows = np.zeros((outputs, depth, height, runs * vectors * config.vector_size), weights.dtype)
    for tap in range(taps):
        rows[..., tap * spacing : tap * spacing + slots] = weights[..., tap, :]
    return rows.reshape(outputs, -1, config.vector_size)


def _words(filters: Array, groups: int, config: DlaConfig) -> bytes:
    """Filters (output, step, lane) as the filter buffers hold them: by group, step, PE and lane."""
    padded = np.zeros((groups * config.pes, *filters.shape[1:]), f"<i{config.weight_bits // 8}")
    padded[: len(filters)] = filters
    return padded.reshape(groups, config.pes, -1, config.vector_size).swapaxes(1, 2).tobytes()
