"""Excluded pairs. The core computes them with all others, and the host takes them out again, to the bit."""

import functools

import numpy as np
from numpy.typing import NDArray

from kiwicha.hw.lj import EngineConfig
from kiwicha.hw.lj.engine.powers import parabolas

from ..c import native
from ..c.native import pointer
from ..neighbours import PairList
from .grid import EngineGrid, Sums
from .reference import summed


def bonded_pairs(grid: EngineGrid, bonds: NDArray[np.int64]) -> PairList:
    """The nearest image of each bond."""
    bonds, vectors = np.ascontiguousarray(bonds), np.empty((len(bonds), 3), np.int64)
    native.library().kiwicha_lj_bond_vectors(grid.native, pointer(bonds), len(bonds), pointer(vectors))
    return PairList(bonds[:, 0], bonds[:, 1], vectors)


@functools.cache
def _tables() -> NDArray[np.int64]:
    return np.array([parabolas(3), parabolas(4)], np.int64)


def bonded_sums(config: EngineConfig, grid: EngineGrid, bonds: NDArray[np.int64]) -> Sums:
    """What `summed` gives for the bonds, but for the marks. For the fixed format C does it, much sooner."""
    bonds = np.ascontiguousarray(bonds)
    pairs = bonded_pairs(grid, bonds)
    if config.format != "fixed":
        return summed(config, grid, pairs)
    sums, arrays = Sums.zero(len(grid.positions)), map(pointer, (_tables(), bonds, pairs.vectors))
    with sums.filled_by_c() as filled:
        native.library().kiwicha_lj_bond_sums(grid.native, grid.potential, *arrays, len(bonds), filled)
    return sums
