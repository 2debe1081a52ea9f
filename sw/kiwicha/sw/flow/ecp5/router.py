"""Run nextpnr, and stop it where a router would go on for hours."""

import json
import re
from pathlib import Path

from .. import tools

_MOST_ROUNDS = 400  # A full SoC that routes takes up to about 200.
_PATIENCE = 25
_FEW_WIRES = 100
_MOST_MENDED = 150
"""Thousands of wires that are routed again, before that is given up."""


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


def _finishes(arguments: list[str], folder: Path) -> bool:
    log = folder / "nextpnr.log"
    log.write_bytes(b"")

    def hopeless() -> bool:
        overused = _overused(log)
        return len(overused) >= _MOST_ROUNDS or _is_congested(overused) or _is_futile(overused)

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


def _clock(report: Path) -> float:
    return min(clock["achieved"] for clock in json.loads(report.read_text())["fmax"].values())


def mend_late_wires(arguments: list[str], folder: Path) -> None:
    """Go on with a routed design, whose `report.json` and `nextpnr.log` are replaced if that gains.

    The second router is quick, but leads a net from load to load. The first finds each wire's quickest
    way, and ends by itself after 50 rounds of that for the wires that are late.
    """
    log, report = folder / "mending.log", folder / "mending.json"
    log.write_bytes(b"")
    options = ["--router", "router1", "--tmg-ripup", "--log", log.name, "--report", report.name]

    def hopeless() -> bool:
        return len(re.findall(rb"Info: +\d+000 \|", log.read_bytes())) >= _MOST_MENDED

    try:
        tools.run("nextpnr_ecp5", [*arguments, *options], folder, hopeless=hopeless)
    except TimeoutError:
        return
    if _clock(report) > _clock(folder / "report.json"):
        report.replace(folder / "report.json")
        with (folder / "nextpnr.log").open("ab") as whole:
            whole.write(log.read_bytes())
