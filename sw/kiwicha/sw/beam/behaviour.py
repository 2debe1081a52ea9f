"""What kind of motion a bunch has, and whether a finer grid would show another."""

import dataclasses
import math
import warnings
from pathlib import Path

import numpy as np
from scipy import constants

from kiwicha.sim.cache import cached

from ..actor.policy import Floats
from . import kernel, solver
from .machine import Machine
from .solver import ROWS_A_PERIOD, Bunch, Grid, GridError, largest_cell, points_for

STEADY, RIPPLE, BURSTS = "a steady power", "a ripple", "bursts"
CALM = 2e-3
"""The std / mean of the power below which there is nothing to control."""
SLOW_BAND = 0.5
"""Its upper end, over the synchrotron frequency."""

_BURSTING = 0.01  # the slow band's RMS over the mean power
_WATCHED_PERIODS = 50
_DAMPING_TIMES, _LONGEST_WAIT = 2.5, 500  # that a start takes to fade, and a limit on that in periods
_SURELY_STEADY = 0.9  # of the threshold's law


def slow_rms(power: Floats, periods: float) -> float:
    """The RMS of the spectrum below `SLOW_BAND`, for values that span `periods`. The mean does not count."""
    lines = np.fft.rfft(power)[1 : math.ceil(round(SLOW_BAND * periods, 6))]
    return math.sqrt(2 * float(np.sum(abs(lines) ** 2))) / len(power)


def behaviour_of(bunch: Bunch) -> str:
    """`STEADY`, `RIPPLE` or `BURSTS`, from the next periods of a settled bunch, which this advances."""
    power = bunch.advance(np.zeros(_WATCHED_PERIODS * bunch.grid.steps))
    if power.std() <= CALM * power.mean():
        return STEADY
    return BURSTS if slow_rms(power, _WATCHED_PERIODS) > _BURSTING * power.mean() else RIPPLE


def threshold_ua(machine: Machine) -> float:
    """Where the instability begins, by the law of Bane, Cai and Stupakov. The solver puts it higher."""
    length, radius = machine.bunch_length_m, machine.bending_radius_m
    strength = 0.5 + 0.12 * length * radius**0.5 / (machine.gap_m / 2) ** 1.5
    spread_ev, omega = (
        machine.energy_spread * machine.energy_ev,
        2 * math.pi * machine.synchrotron_frequency_hz,
    )
    return (
        1e6
        * strength
        * 4
        * math.pi
        * constants.epsilon_0
        * omega
        * spread_ev
        * length ** (4 / 3)
        / radius ** (1 / 3)
    )


def _finer_grid(machine: Machine, grid: Grid) -> Grid | None:
    """One with half the widest cell that is allowed, unless `grid` is that fine already."""
    points = points_for(grid.extent, largest_cell(machine) / 2)
    if grid.points >= points or points > 1024:
        return None
    steps = math.ceil(grid.steps * points / grid.points / ROWS_A_PERIOD) * ROWS_A_PERIOD
    return dataclasses.replace(grid, points=points, steps=steps)


def _disagreement(current_ua: float, machine: Machine, grid: Grid, finer: Grid) -> str:
    """How the two grids' kinds of motion differ, in words; empty if they do not."""
    wait = min(_DAMPING_TIMES * machine.damping_time_s * machine.synchrotron_frequency_hz, _LONGEST_WAIT)
    seen = truth = STEADY
    try:
        with warnings.catch_warnings(action="ignore"):
            coarse, fine = Bunch(current_ua, machine, grid), Bunch(current_ua, machine, finer)
            # Near a threshold the start fades slowly, so a difference has to show twice.
            for _ in range(2):
                coarse.wait(wait)
                if (seen := behaviour_of(coarse)) == BURSTS:
                    return ""
                fine.wait(wait)
                if (truth := behaviour_of(fine)) == seen:
                    return ""
    except GridError:  # which the run itself reports, if it gets that far
        return ""
    return f"shows {seen}, where a finer one shows {truth}"


def check_grid(current_ua: float, machine: Machine, grid: Grid) -> None:
    """Warn if the beam moves in another way on a finer grid.

    Unless the grid is fine or the current far too low, this runs the beam on both, and caches what it finds.
    """
    finer = _finer_grid(machine, grid)
    if finer is None or current_ua < _SURELY_STEADY * threshold_ua(machine):
        return
    case = float(current_ua), machine, grid, finer
    key = case, [Path(file).read_bytes() for file in (__file__, solver.__file__, kernel.__file__)]
    try:
        folder = cached("grid", key, lambda folder: (folder / "found").write_text(_disagreement(*case)))
        found = (folder / "found").read_text()
    except OSError:  # there is nowhere to keep it
        found = _disagreement(*case)
    if found:
        warnings.warn(
            f"at {current_ua:g} uA a grid of {grid.points} points {found}; "
            f"use --points {finer.points} --steps-per-period {finer.steps}",
            stacklevel=3,
        )
