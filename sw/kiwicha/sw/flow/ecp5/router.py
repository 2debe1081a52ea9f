"""Run nextpnr, and stop it where its second router would go on for hours."""

import re
from collections.abc import Sequence
from pathlib import Path

from .. import tools

_MOST_ROUNDS = 400  # A full SoC that routes takes up to about 200.
_PATIENCE = 25
_FEW_WIRES = 100
_MOST_ROUNDS_FOR_SPEED = 100
"""Where any clock is an answer, and a lower aim is the cure."""


def _overused(log: Path) -> list[int]:
    """After each round, how many wires were wanted by two nets."""
    return [int(count) for count in re.findall(rb" iter=\d+ wires=\d+ overused=(\d+)", log.read_bytes())]


def _is_congested(overused: list[int]) -> bool:
    """Whether many wires are still shared, and the last rounds have not made them fewer."""
    earlier = overused[:-_PATIENCE]
    return bool(earlier) and _FEW_WIRES < min(earlier) == min(overused)


def _is_futile(overused: list[int]) -> bool:
    """Whether slow wires have long been routed again with nothing in their way, and are still too slow."""
    return overused[-2 * _PATIENCE :] == [0] * 2 * _PATIENCE


def _finishes(arguments: list[str], folder: Path, most_rounds: int = _MOST_ROUNDS) -> bool:
    log = folder / "nextpnr.log"
    log.write_bytes(b"")

    def hopeless() -> bool:
        overused = _overused(log)
        return len(overused) >= most_rounds or _is_congested(overused) or _is_futile(overused)

    try:
        tools.run("nextpnr_ecp5", [*arguments, "--log", log.name], folder, hopeless=hopeless)
    except TimeoutError:
        return False
    return True


def run_nextpnr(arguments: list[str], folder: Path, *, insist: bool = False) -> None:
    """With `insist`, wires that miss their clock are routed again until none does, or hope of that ends."""
    if _finishes([*arguments, "--tmg-ripup"] if insist else arguments, folder):
        return
    # A run that does not insist ends with a report, which names the path that is too slow.
    if insist and not _is_congested(_overused(folder / "nextpnr.log")) and _finishes(arguments, folder):
        return
    raise OSError(
        f"nextpnr cannot route this design: {min(_overused(folder / 'nextpnr.log')):,} wires stay shared "
        "between nets. Choose another seed or a smaller configuration"
    )


def route_at_best(arguments: list[str], folder: Path, aims_mhz: Sequence[float]) -> None:
    """Route late wires again until none misses the first aim. Failing that, the next, and at last none."""
    for aim in aims_mhz:
        if _finishes([*arguments, "--freq", f"{aim:.1f}", "--tmg-ripup"], folder, _MOST_ROUNDS_FOR_SPEED):
            return
        if _is_congested(_overused(folder / "nextpnr.log")):
            break
    run_nextpnr([*arguments, "--freq", f"{aims_mhz[-1]:.1f}"], folder)
