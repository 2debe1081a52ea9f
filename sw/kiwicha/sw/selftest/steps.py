"""The steps of the self-test, in the order in which each relies on the last."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from kiwicha.hw.config import Config, InputError
from kiwicha.hw.core import Core

from ..device import check_memory, open_device
from ..progress import Progress, quiet
from .jobs import JOBS


@dataclass(frozen=True)
class SelfTestReport:
    """Of a board that passed. `retries` counts requests that had to be sent again: a good link has few."""

    memory_bytes_checked: int
    megabytes_a_second: float | None
    """Of the memory's check, both directions together."""
    values_compared: int
    retries: int


def self_test(
    core: type[Core],
    config: Config,
    device: str,
    *,
    memory_bytes: int | None = None,
    progress: Progress = quiet,
    **options: Any,
) -> SelfTestReport:
    """Check the first `memory_bytes` of a board's memory, or all of it, and then run a small job on its core.

    Raises `OSError` at the first fault. `device` and `options` are those of `open_device`.
    """
    if core.name not in JOBS:
        raise InputError(f"there is no self-test for {core.name}; check its memory with `check_memory`")
    if memory_bytes is not None and memory_bytes < 0:
        raise InputError(f"cannot check {memory_bytes} bytes of memory; give 0 or more")
    # This comes first, so that a missing extra is not found out after the long check of the memory.
    expected = JOBS[core.name](config, None)
    with open_device(core, config, device, **options) as board:
        length = board.memory_bytes if memory_bytes is None else min(board.memory_bytes, memory_bytes)
        began = time.perf_counter()
        check_memory(board, length, progress=progress)
        rate = round(4 * length / (time.perf_counter() - began) / 1e6, 3) if length else None
        found = JOBS[core.name](config, board)
        if wrong := np.count_nonzero(found != expected):
            raise OSError(
                f"{core.name} got {wrong:,} of {expected.size:,} values wrong, though its link and memory "
                "passed; check the board's power, and build the bitstream again with a lower --clock-mhz"
            )
        return SelfTestReport(length, rate, expected.size, getattr(board, "retries", 0))
