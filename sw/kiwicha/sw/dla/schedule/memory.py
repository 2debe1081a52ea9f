"""What DRAM charges for a transfer, in the core's cycles. It is the virtual device's `dram`.

The functions take numbers or arrays, so that the tiler can price all its candidates at once.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kiwicha.hw.dla.config import DlaConfig

LATENCY = 40
TURN_ROUND = 12 + 7
"""From reading to writing and back."""
READ_HOLD, WRITE_HOLD = 32, 16
"""How long each direction keeps the channel while the other waits."""
_BURSTS_IN_FLIGHT = 8
_LEAST_BYTES = 32
_ROW_BYTES = 2048
_BANKS = 8
_ROW_OPEN = _ROW_CLOSE = 3
_REFRESH = 782 / (782 - 30 - _ROW_OPEN)


def run_cycles(config: DlaConfig, words: Any, stride: Any) -> Any:
    """Cycles for each run of `words` words, in a series whose runs begin `stride` words apart."""
    least, row = _least_words(config), _ROW_BYTES / config.word_bytes
    moved = np.where(stride == words, np.maximum(words, least), np.ceil(words / least) * least)
    return _cycles(config, words, moved, np.clip(stride, words, words + row) / row)


def placed_run_cycles(config: DlaConfig, offset: int, words: int, loops: Sequence[tuple[int, int]]) -> float:
    """The same for loops of (count, stride), whose runs may straddle transfers or return to open rows."""
    starts, least = np.array([offset]), _least_words(config)
    for count, stride in loops:
        starts = (np.arange(count)[:, None] * stride + starts).ravel()
    rows = starts * config.word_bytes // _ROW_BYTES
    by_bank = rows[np.argsort(rows % _BANKS, kind="stable")]
    opened = max(np.count_nonzero(np.diff(by_bank)) / len(rows), words * config.word_bytes / _ROW_BYTES)
    return float(_cycles(config, words, np.ceil((starts % least + words) / least).mean() * least, opened))


def _least_words(config: DlaConfig) -> int:
    return max(_LEAST_BYTES // config.word_bytes, 1)


def _cycles(config: DlaConfig, words: Any, moved: Any, rows: Any) -> Any:
    """For a run that keeps the channel for `moved` words, and opens so many `rows`."""
    channel = (moved + (_ROW_OPEN + _ROW_CLOSE) * rows) * _REFRESH
    bursts = np.ceil(words / config.max_burst)
    return np.maximum(channel, (bursts * (LATENCY + _least_words(config)) + words) / _BURSTS_IN_FLIGHT)


def word_cycles(config: DlaConfig) -> float:
    """Cycles for each word of a long run."""
    words = 1 << 16
    return float(run_cycles(config, words, words)) / words


def turn_cycles(reading: Any, writing: Any) -> Any:
    """What turning the channel round adds, when so many cycles of reads and of writes compete."""
    return TURN_ROUND * np.minimum(reading / READ_HOLD, writing / WRITE_HOLD)
