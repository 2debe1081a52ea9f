"""The Vlasov-Fokker-Planck equation of one bunch, with its own radiation's wake and a modulated RF."""

import copy
import functools
import math
import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import constants

from kiwicha.hw.config import InputError
from kiwicha.hw.parameters import require

from . import kernel
from .kernel import MARGIN, Doubles, Singles
from .machine import Machine
from .vectors import LANES

ROWS_A_PERIOD = 25
"""In a trace."""
MAX_POINTS = 1024
HARMLESS_LOSS = 1e-3
"""The share of the charge that may cross the grid's edge without changing the result."""

_PADDING = 8  # of the profile, so that the wake does not wrap around
# At 260 uA KARA's fluctuation is 18% too low with cells of 0.108, and 55% too low with 0.126.
_LARGEST_CELL = 0.1
_SHIELDING_MULTIPLE = 10  # that the grid's highest frequency must reach
_FEWEST_STEPS = 100  # with fewer, a vector's columns drift more than a cell apart
# The Gaussian start of a strong bunch bursts far harder than the bunch ever does again.
_START_PERIODS, _NEGATIVE_AT_START, _NEGATIVE_LATER = 50, 0.05, 2e-3


class GridError(InputError):
    """The grid cannot give a true answer for this beam. `better` is the one to try next, if there is one."""

    def __init__(self, message: str, better: "Grid | None" = None) -> None:
        super().__init__(message)
        self.better = better


def largest_cell(machine: Machine) -> float:
    """Any wider would smooth the instability away."""
    shortest = constants.c / (2 * _SHIELDING_MULTIPLE * machine.shielding_hz * machine.bunch_length_m)
    return min(_LARGEST_CELL, shortest)


def points_for(extent: float, cell: float) -> int:
    return math.ceil((2 * extent / cell + 1) / LANES) * LANES


@dataclass(frozen=True, kw_only=True)
class Grid:
    """`points` by `points` over `extent` natural deviations each way, and `steps` a synchrotron period."""

    points: int = 128
    steps: int = 200
    extent: float = 6.0
    max_loss: float = 0.1
    """The share of the charge that may cross the edge before a run is refused."""

    def __post_init__(self) -> None:
        require("points", self.points, 2, MAX_POINTS, whole=True)
        require("steps", self.steps, 1, 100_000, whole=True)
        require("extent", self.extent, 4, 48)
        require("max_loss", self.max_loss, 0, 1)

    def __str__(self) -> str:
        return f"{self.points} points over an extent of {self.extent:g}, with {self.steps} steps a period"

    @classmethod
    def for_machine(
        cls, machine: Machine, *, fineness: float = 2, extent: float = 6.0, points: int | None = None
    ) -> Self:
        """With cells `fineness` times as fine as the machine needs at least, or with these `points`.

        At KARA the default has 256 points. The 128 of a fineness of 1 hide its bursts from 270 to 300 uA.
        """
        require("extent", extent, 4, 48)
        if points is None:
            points = min(points_for(extent, largest_cell(machine) / fineness), MAX_POINTS)
        grid = cls(points=points, extent=extent)
        return replace(
            grid, steps=max(grid.steps, points // LANES * ROWS_A_PERIOD, grid._fewest_steps(machine))
        )

    def _fewest_steps(self, machine: Machine) -> int:
        diffusion = 2 / (machine.synchrotron_frequency_hz * machine.damping_time_s * self.cell**2)
        needed = max(_FEWEST_STEPS, 1.5 * math.pi * self.points / kernel.MAX_SHIFT, 4 * diffusion)
        return math.ceil(needed / ROWS_A_PERIOD) * ROWS_A_PERIOD

    def enlarged(self, *, points: float = 1, steps: float = 1, extent: float = 1) -> Self | None:
        """By these factors, unless that passes the limits."""
        try:
            return replace(
                self,
                points=math.ceil(self.points * points / LANES) * LANES,
                steps=math.ceil(self.steps * steps / ROWS_A_PERIOD) * ROWS_A_PERIOD,
                extent=self.extent * extent,
            )
        except InputError:
            return None

    def check(self, machine: Machine) -> None:
        """Refuse a grid that would smooth the instability away, or that the time step does not suit."""
        needed = points_for(self.extent, largest_cell(machine))
        if self.points < needed:
            raise GridError(
                f"a grid of {self.points} points over +-{self.extent:g} is too coarse for this machine, and "
                f"would hide its micro-bunching; use {needed} points or more"
            )
        if self.points % LANES:
            raise InputError(f"points must be a multiple of {LANES}, not {self.points}")
        if self.steps < (needed := self._fewest_steps(machine)):
            raise GridError(f"{self.steps} steps a period are too few for this grid; use {needed} or more")
        if self.steps % ROWS_A_PERIOD:
            raise InputError(f"steps must be a multiple of {ROWS_A_PERIOD}, not {self.steps}")

    @property
    def axis(self) -> Doubles:
        """The values of q, and of p."""
        return np.linspace(-self.extent, self.extent, self.points)

    @property
    def cell(self) -> float:
        return 2 * self.extent / (self.points - 1)


def _aligned(rows: int, columns: int) -> Singles:
    """Zeros that begin on a cache line, so that no vector spans two."""
    room = np.zeros(rows * columns + LANES, np.float32)
    start = -room.ctypes.data // 4 % LANES
    return room[start : start + rows * columns].reshape(rows, columns)


@functools.lru_cache(maxsize=8)
def _responses(machine: Machine, grid: Grid) -> tuple[Doubles, Doubles]:
    """For one ampere: the wake's kick in cells, and the power's form, by distance in cells."""
    size, length = grid.points * _PADDING, machine.bunch_length_m
    frequency = np.fft.rfftfreq(size, grid.cell * length / constants.c)
    impedance = machine.impedance(frequency)
    distances = np.arange(1 - grid.points, grid.points)
    omega = 2 * np.pi * machine.synchrotron_frequency_hz
    force = constants.c / (omega * length * machine.energy_spread * machine.energy_ev)
    wake = np.fft.irfft(impedance)[distances] * force * (2 * np.pi / grid.steps) / grid.cell**2
    detected = impedance.real * -np.expm1(-((frequency / machine.detector_cutoff_hz) ** 2))
    return wake, np.fft.irfft(detected)[distances] * size * frequency[1] / machine.revolution_frequency_hz


def _drift_tables(grid: Grid) -> tuple[np.ndarray, Singles]:
    origin = grid.axis * (2 * np.pi / grid.steps) / grid.cell
    whole = np.floor(origin).astype(np.int32)
    offsets, weights = whole[::LANES] - 1, _aligned(kernel.DRIFT_TAPS, grid.points)
    for column in range(grid.points):
        first = whole[column] - 1 - offsets[column // LANES]
        weights[first : first + 4, column] = kernel.cubic(origin[column] - whole[column])
    return offsets, weights


def _damping_table(machine: Machine, grid: Grid) -> Singles:
    """The weights of each cell's two neighbours and itself, from fluxes that vanish at the edges."""
    rate = 2 / (machine.synchrotron_frequency_hz * machine.damping_time_s * grid.steps)
    between = (grid.axis[1:] + grid.axis[:-1]) / 2
    up, down = (
        np.array([kernel.exact(rate * (1 / grid.cell + sign * p / 2) / grid.cell) for p in between])
        for sign in (-1, 1)
    )
    table = _aligned(3, grid.points)
    table[0, 1:], table[2, :-1] = up, down
    table[1] = 1 - np.append(up, 0) - np.append(0, down)
    return table


class Bunch:
    """A bunch's density in phase space. It begins as the Gaussian that it would be with no current.

    q is the position in natural bunch lengths, and p the energy in natural energy spreads.
    """

    def __init__(self, current_ua: float, machine: Machine | None = None, grid: Grid | None = None) -> None:
        require("the current in uA", current_ua, 0, 1e7)
        self.current_ua, self.machine = current_ua, machine or Machine()
        self.grid = grid or Grid.for_machine(self.machine)
        self.grid.check(self.machine)
        grid, amperes = self.grid, current_ua * 1e-6
        wake, power = _responses(self.machine, grid)
        self._tables = (
            grid.axis * (2 * np.pi / grid.steps) / grid.cell,
            (wake * amperes).astype(np.float32),
            (power * amperes**2).astype(np.float32),
            *_drift_tables(grid),
            _damping_table(self.machine, grid),
        )
        gaussian = np.exp(-(grid.axis**2) / 2)
        self._place(np.outer(gaussian, gaussian) / gaussian.sum() ** 2)
        self._profile = self._cells.sum(axis=1)
        self.power: float = kernel.radiated(self._profile, self._tables[2], np.empty_like(self._profile))
        """In watts, as the detector sees it."""
        self.steps = 0
        """Taken so far."""
        self._restored, self._warned = 0.0, False

    def _place(self, cells: ArrayLike) -> None:
        # A row's left margin is also the right margin of the row before.
        shape = self.grid.points + 2 * MARGIN, self.grid.points + MARGIN
        self._density, self._band = _aligned(*shape), _aligned(kernel.RING, shape[1])
        self._cells = self._density[MARGIN:-MARGIN, MARGIN:]
        self._cells[:] = cells

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._place(self._cells)
        twin._profile = self._profile.copy()
        return twin

    def __deepcopy__(self, _: object) -> Self:
        return self.copy()

    @property
    def density(self) -> Doubles:
        """Indexed by q, then p. Its integral is 1."""
        return self._cells.astype(np.float64) / self.grid.cell**2

    @property
    def charge_lost(self) -> float:
        """The share that has crossed the grid's edge. Rescaling makes it up, in steps of 1e-4."""
        return self._restored + abs(1 - float(self._profile.sum(dtype=np.float64)))

    def moments(self) -> tuple[float, float, float]:
        """The bunch length, the energy spread and the centroid."""
        axis, shares = self.grid.axis, np.stack([self._profile, self._cells.sum(axis=0)]).astype(np.float64)
        shares /= shares.sum(axis=1, keepdims=True)
        means = shares @ axis
        length, spread = np.sqrt(shares @ axis**2 - means**2).tolist()
        return length, spread, float(means[0])

    def advance(self, modulation: ArrayLike) -> Doubles:
        """Take a step for each relative change of the RF amplitude. Returns the power after each."""
        modulation = np.ascontiguousarray(modulation, np.float64)
        if modulation.ndim != 1:
            raise InputError(f"the modulation has shape {modulation.shape}; give one value a step")
        power, done, period = np.empty(len(modulation)), 0, self.grid.steps
        while done < len(power):
            end = min(len(power), done + period - self.steps % period)
            part = modulation[done:end]
            state = self._density, self._band, self._profile
            self._restored += kernel.advance(*state, *self._tables, part, power[done:end])
            self.steps, self.power, done = self.steps + end - done, float(power[end - 1]), end
            if self._restored == math.inf and not (abs(part) <= 1).all():
                raise InputError("the modulation must be a share of the RF amplitude, from -1 to 1")
            if self.steps % period == 0 or not self._restored <= self.grid.max_loss:
                self._check()
        return power

    def wait(self, periods: float) -> None:
        """Advance with no modulation."""
        require("periods", periods, 0, 1e9)
        for left in range(round(periods * self.grid.steps), 0, -(1 << 16)):
            self.advance(np.zeros(min(left, 1 << 16)))

    def _outgrown(self, how: str, better: Grid | None) -> GridError:
        when = f"by period {self.steps / self.grid.steps:.3g}"
        cure = f"try {better}" if better else "no grid can follow it"
        return GridError(f"{self.current_ua:g} uA is too high for this grid: {when} {how}; {cure}", better)

    def _check(self) -> None:
        grid = self.grid
        if self._restored == math.inf:
            raise self._outgrown("the wake moves charge too far in a step", grid.enlarged(steps=2))
        if not self._restored <= grid.max_loss:
            wider = grid.enlarged(points=1.5, steps=1.5, extent=1.5)
            raise self._outgrown(f"over {100 * grid.max_loss:g}% of the charge has left it", wider)
        allowed = _NEGATIVE_AT_START if self.steps < _START_PERIODS * grid.steps else _NEGATIVE_LATER
        if (negative := -np.minimum(self._cells, 0).sum()) > allowed:
            how = f"its structure is finer than a cell, and {negative:.1%} of the charge is negative"
            raise self._outgrown(how, grid.enlarged(points=2, steps=2))
        if self._restored > HARMLESS_LOSS and not self._warned:
            self._warned = True
            warnings.warn(
                f"at {self.current_ua:g} uA the bunch reaches the grid's edge in period "
                f"{self.steps // grid.steps}, and the charge that leaves is made up by rescaling; "
                f"check the result on an extent of {1.5 * grid.extent:g}, or leave the grid to Kiwicha",
                stacklevel=3,
            )


@functools.lru_cache(maxsize=8)
def _settled(current_ua: float, machine: Machine, grid: Grid, periods: int) -> Bunch:
    bunch = Bunch(current_ua, machine, grid)
    bunch.wait(periods)
    return bunch


def settled(current_ua: float, machine: Machine | None, grid: Grid, periods: int) -> Bunch:
    """A bunch after `periods` with no modulation. The last few are remembered."""
    return _settled(current_ua, machine or Machine(), grid, periods).copy()
