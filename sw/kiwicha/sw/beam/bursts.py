"""The bursts as a problem of control: the loop that meets them, and a gymnasium environment."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from kiwicha.hw.actor.slow_memory import SLOW_STATE
from kiwicha.hw.config import InputError
from kiwicha.hw.parameters import require

from ..actor.policy import Floats
from ..feedback import FeedbackSettings, power_values
from ..learning.agent import bounded
from .grids import settled_on_a_grid_that_holds
from .loop import BASELINE, DELAY_S, HostLoop, Loop
from .machine import Machine
from .ring import Ring, lookahead
from .solver import Bunch, Grid, settled

CURRENT_UA = 275
CAVITY_S = 7.3e-6
"""KARA's filling time, for an assumed coupling of 2.5."""
NOISE, FULL_SCALE_W = 16, 0.3
"""Counts in each sample at that full scale, which make 0.2 mW in a power value."""
SETTLING_PERIODS = 200
"""Training starts within `_STARTS` pairs of periods after this, long before any start of an evaluation."""

_STARTS, _START_SPACING = 12, 2  # which span a cycle of the bursts
_FINENESS = 1.5  # 192 points: the fewest on which KARA bursts as it does on more
_VALUES_A_PERIOD = 25
_LARGEST_STATE = 2.0**17


def training_grid(highest_ua: float, machine: Machine) -> Grid:
    """One that shows the bursts, and holds them up to this current."""
    grid = Grid.for_machine(machine, fineness=_FINENESS)
    return settled_on_a_grid_that_holds(highest_ua, machine, grid, SETTLING_PERIODS).grid


def burst_loop(bunch: Bunch, *, window: int = 64) -> Loop:
    """The loop in slow mode, with its times scaled to the bunch's period and its detector to the power."""
    machine = bunch.machine
    mean_w = float(bunch.copy().advance(np.zeros(_STARTS * _START_SPACING * bunch.grid.steps)).mean())
    if not mean_w > 1e-20:
        raise InputError(f"a current of {bunch.current_ua:g} uA radiates too little to detect; raise it")
    delay = math.ceil(max(DELAY_S * machine.revolution_frequency_hz, lookahead(bunch) + 1))
    turns = max(round(machine.turns_a_period / _VALUES_A_PERIOD), delay)
    values = machine.turns_a_period / turns
    settings = FeedbackSettings(
        baseline=BASELINE,
        average=turns,
        decimation=turns,
        slow=True,
        direct=True,
        # Steps of the action at under four a period would set the bunch's length ringing, at two a period.
        interval=max(int(values / 4), 1),
        ripple_time=0.1 * values,
        smoothing_time=0.5 * values,
        short_time=3 * values,
        long_time=30 * values,
        amplitude_limit=0.025,
        # The modulation moves the power itself. A reward for a level power teaches the actor to mask the
        # bursts, whereas only stopping them steadies the ripple's envelope.
        deviation_weight=0,
        swell_weight=1,
        effort_weight=0.008,
    )
    full_scale_w = float(f"{3 * mean_w:.1g}")
    return Loop(
        settings=settings, full_scale_w=full_scale_w, delay_turns=delay, window=window, cavity_s=CAVITY_S
    )


@functools.lru_cache(maxsize=8)
def _starts(current_ua: float, machine: Machine | None, grid: Grid) -> list[Bunch]:
    bunch, starts = settled(current_ua, machine, grid, SETTLING_PERIODS), []
    for _ in range(_STARTS):
        starts.append(bunch.copy())
        bunch.wait(_START_SPACING)
    return starts


class BurstEnv(gymnasium.Env[Floats, Any]):
    """One step is one decision of the `feedback` core in slow mode, whose state and reward it shares.

    The action, from -1 to 1, is the modulation as a share of its limit. Each episode draws one of
    `currents_ua`, a moment of the bursts, and a noise of up to twice `noise` counts a sample. It is truncated
    after `periods`. The default `loop` is scaled to the first current.
    """

    def __init__(
        self,
        currents_ua: Sequence[float] = (CURRENT_UA,),
        *,
        machine: Machine | None = None,
        grid: Grid | None = None,
        noise: float = NOISE,
        periods: float = 70,
        loop: Loop | None = None,
    ) -> None:
        require("noise", noise, 0, 2048)
        require("periods", periods, 1e-3, 1e6)
        require("the number of currents", len(currents_ua), 1, 8, whole=True)
        grid = grid or training_grid(max(currents_ua), machine or Machine())
        self._starts = [_starts(current, machine, grid) for current in currents_ua]
        self.loop, self._most_noise = loop or burst_loop(self._starts[0][0]), 2 * noise
        settings = self.loop.settings
        if not (settings.slow and settings.direct):
            raise InputError("the bursts need a loop with slow and direct set")
        self._turns = settings.decimation * settings.interval
        self._length = math.ceil(periods * self._starts[0][0].machine.turns_a_period / self._turns)
        self.observation_space = gymnasium.spaces.Box(
            -_LARGEST_STATE, _LARGEST_STATE, (len(SLOW_STATE),), np.float64
        )
        self.action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)
        self._ring: Ring | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        """Begin with the window just filled."""
        super().reset(seed=seed)
        draw, loop = self.np_random, self.loop
        self.bunch = self._starts[draw.integers(len(self._starts))][draw.integers(_STARTS)].copy()
        """The episode's, which changes with each step."""
        self.bunch.wait(draw.uniform(0, _START_SPACING))
        self._ring, self._host = Ring([self.bunch], loop.delay_turns, cavity_s=loop.cavity_s), HostLoop(loop)
        self._left, self._noise = self._length, draw.uniform(0, self._most_noise)
        state, _, _, info = self._hold(0.0, loop.window * loop.settings.decimation)
        return state, info

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        """`info` has the step's mean `power_w` and its `modulation`."""
        if self._ring is None:
            raise gymnasium.error.ResetNeeded("call reset before the first step")
        wanted = np.clip(bounded(action, 1, "the action"), -1, 1) * self.loop.settings.amplitude_limit
        state, reward, ended, info = self._hold(self._host.levels(wanted)[0], self._turns)
        self._left -= 1
        return state, reward, ended, self._left <= 0, info

    def _hold(self, level: float, turns: int) -> tuple[Floats, float, bool, dict[str, Any]]:
        assert self._ring is not None
        self._ring.modulate(np.full(turns, level))
        power = self._ring.advance(turns)[0]
        values = power_values(self.loop.digitize(power, self._noise, self.np_random), self.loop.settings)
        seen = next(filter(None, map(self._host.observe, values.tolist())))
        return *seen, {"power_w": float(power.mean()), "modulation": float(level)}
