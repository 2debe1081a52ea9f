"""What DRAM charges for a transfer, in the core's cycles. It is the virtual device's `dram`.

The functions take numbers or arrays, so that the tiler can price all its candidates at once.
"""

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
_ROW_OPEN = _ROW_CLOSE = 3
_REFRESH = 782 / (782 - 30 - _ROW_OPEN)


def run_cycles(config: DlaConfig, words: Any, stride: Any) -> Any:
    """Cycles for each run of `words` words, in a series whose runs begin `stride` words apart."""
    least, row = max(_LEAST_BYTES // config.word_bytes, 1), _ROW_BYTES / config.word_bytes
    rows = np.clip(stride, words, words + row) / row
    moved = np.where(stride == words, np.maximum(words, least), np.ceil(words / least) * least)
    channel = (moved + (_ROW_OPEN + _ROW_CLOSE) * rows) * _REFRESH
    bursts = np.ceil(words / config.max_burst)
    return np.maximum(channel, (bursts * (LATENCY + least) + words) / _BURSTS_IN_FLIGHT)


def word_cycles(config: DlaConfig) -> float:
    """Cycles for each word of a long run."""
    words = 1 << 16
    return float(run_cycles(config, words, words)) / words


def turn_cycles(reading: Any, writing: Any) -> Any:
    """What turning the channel round adds, when so many cycles of reads and of writes compete."""
    return TURN_ROUND * np.minimum(reading / READ_HOLD, writing / WRITE_HOLD)
