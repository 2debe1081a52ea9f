"""The layouts of a program in memory, shared by the hardware and the compiler.

A program begins with a header and a list of loads. Loads fill the on-chip buffers, each of which is
a ring written in order from 0, and the queue of compute instructions. Memory addresses count words
from the `base` register. Every `count` and `extent` is one less than the number that it stands for.
"""

import enum as py_enum
from typing import Any

from amaranth import Shape, signed
from amaranth.lib.data import ArrayLayout, StructLayout

from ..bus.axi import ADDRESS_BITS
from .config import DlaConfig
from .xbar import settings_layout

MAGIC = int.from_bytes(b"KDL1", "little")
SEQUENCE_BITS = 24
"""Of the counts of finished instructions, by which loads and computes wait for each other."""
COUNT_BITS = 11
ROW_BITS = 13
"""Of a row or plane number inside a tile, padding included."""
EXTENT_BITS = 16
RUN_LOOPS = 3
BUDGET_BITS = 44
FETCH_WORDS = 8
FETCH_QUEUE_WORDS = 32

WINDOW_LOOPS = ("channel", "width", "height", "depth")
LOOPS = (*WINDOW_LOOPS, "pool_x", "pool_y", "pool_z", "group", "x", "y", "z")
"""The vectorizer's counters, innermost first."""


class Target(py_enum.IntEnum):
    """Where a word read from memory goes."""

    FETCH = 0
    COMPUTE = 1
    STREAM = 2
    FILTER = 3
    NORM = 4
    RESIDUAL = 5
    TABLE = 6


def _bits(limit: int) -> int:
    return Shape.cast(range(limit)).width


class Isa:
    """The layouts whose widths depend on the configuration."""

    def __init__(self, config: DlaConfig) -> None:
        self.config = config
        self.address_bits = ADDRESS_BITS - _bits(config.word_bytes)
        self.stream_bits = _bits(config.stream_values)
        self.filter_bits = _bits(config.filter_vectors)
        self.norm_bits = _bits(config.norm_words)
        self.column_bits = self.stream_bits + 2
        self.group_bits = _bits(config.norm_words * config.lanes) + 1

        self.header = StructLayout({"magic": 32, "config": 32, "budget": BUDGET_BITS})
        """`budget` bounds the cycles that read a word or compute, so that no program runs for ever."""

        self.runs = StructLayout(
            {
                "address": self.address_bits,
                "extent": EXTENT_BITS,
                "count": ArrayLayout(COUNT_BITS, RUN_LOOPS),
                "jump": ArrayLayout(self.address_bits, RUN_LOOPS),
            }
        )
        """Runs of words in nested loops, innermost first. When a loop steps, its `jump` is added."""

        self.load = StructLayout(
            {
                "runs": self.runs,
                "target": 3,
                "after_computes": SEQUENCE_BITS,
                "after_stores": SEQUENCE_BITS,
                "last": 1,
            }
        )
        self.store = StructLayout({"runs": self.runs, "last": 1})

        window = min(self.filter_bits, COUNT_BITS)
        counts = dict.fromkeys(LOOPS, COUNT_BITS) | dict.fromkeys(WINDOW_LOOPS, window)
        steps: dict[str, int] = dict.fromkeys(("width", "pool_x", "x"), self.stream_bits)
        steps |= dict.fromkeys(("height", "depth", "pool_y", "pool_z", "y", "z"), COUNT_BITS)
        self.walk = StructLayout(
            {
                "count": StructLayout(counts | {"group": self.norm_bits}),
                "step": StructLayout(steps),
                # Coordinates in the tile. Columns count values; what lies outside the limits is padding.
                "origin": StructLayout(
                    {"x": signed(self.column_bits), "y": signed(ROW_BITS), "z": signed(ROW_BITS)}
                ),
                "limit": StructLayout({"x": self.stream_bits + 1, "y": ROW_BITS - 1, "z": ROW_BITS - 1}),
                "stream_base": self.stream_bits,
                "row_pitch": self.stream_bits,
                "plane_pitch": self.stream_bits,
                "filter_base": self.filter_bits,
                "window_vectors": self.filter_bits,
                "norm_base": self.norm_bits,
                # Idle cycles after each window that is too short for its results to leave.
                "pause": _bits(config.window_words),
                # Words of the last group, and values of the last `x` that lie inside the output.
                "last_words": _bits(config.window_words + 1),
                "last_values": self.group_bits,
                # A window or a pool that is too large for the buffers spans several instructions.
                "resume": 1,
                "suspend": 1,
                "resume_pool": 1,
                "suspend_pool": 1,
                "pool_padding": 1,
            }
        )
        self.compute = StructLayout(
            {
                "walk": self.walk,
                # The first instruction of a layer waits for an empty pipeline, and applies `settings`.
                "new_layer": 1,
                "settings": settings_layout(config.primitives),
                "after_filters": SEQUENCE_BITS,
                "after_input": SEQUENCE_BITS,
                "store": self.store,
            }
        )

        self.tag = StructLayout(
            {
                "norm": self.norm_bits,
                "suspend": 1,
                "resume": 1,
                "end": 1,
                "pool_first": 1,
                "pool_last": 1,
                "padding": 1,
                "words": _bits(config.window_words + 1),
                "values": _bits(config.pes + 1),
            }
        )
        """Travels with a window's results. `words` and `values` say how many more of them are wanted."""

    def words(self, layout: Any) -> int:
        """Memory words that an instruction takes. The header takes as many as a load."""
        return -(-layout.size // self.config.data_bits)
