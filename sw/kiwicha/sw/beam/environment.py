"""The beam as a gymnasium environment."""

import math
from typing import Any

import gymnasium
import numpy as np

from kiwicha.hw.actor import FeedbackConfig
from kiwicha.hw.parameters import require

from ..actor.policy import Floats
from ..feedback import power_values
from ..learning.agent import bounded
from .grids import ripple_grid, settled_on_a_grid_that_holds
from .loop import HostLoop, Loop
from .machine import Machine
from .ring import Ring, lookahead
from .solver import Bunch, Grid, settled

SETTLING_PERIODS = 401
"""Past every start of `evaluate_policy`, so that none of those is trained on."""
_START_SPREAD = 20  # periods
_LARGEST_STATE = 2.0**17


def ripple_start(current_ua: float, machine: Machine, grid: Grid | None) -> Bunch:
    """The bunch that training starts from, by default on a grid that shows what it does."""
    if grid is not None:
        return settled(current_ua, machine, grid, SETTLING_PERIODS)
    grid = ripple_grid(current_ua, machine)
    return settled_on_a_grid_that_holds(current_ua, machine, grid, SETTLING_PERIODS)


class BeamEnv(gymnasium.Env[Floats, Any]):
    """One step is one decision of the `feedback` core, whose state, reward and threshold it shares.

    The state is the eight features, or with `raw` the latest power values. Actions are from -1 to 1, and map
    onto `loop.action_range`. `noise` is the deviation of each 12-bit sample, in counts. An episode is
    truncated after `periods`. A `loop` replaces the one that is scaled to the beam, and `raw` with it.
    """

    def __init__(
        self,
        current_ua: float = 260,
        *,
        machine: Machine | None = None,
        grid: Grid | None = None,
        raw: bool = False,
        noise: float = 0,
        periods: float = 50,
        loop: Loop | None = None,
    ) -> None:
        require("noise", noise, 0, 4096)
        require("periods", periods, 1e-3, 1e6)
        self._start = ripple_start(current_ua, machine or Machine(), grid)
        self.loop, self._noise = loop or Loop.for_bunch(self._start, raw=raw), noise
        require("delay_turns", self.loop.delay_turns, math.floor(lookahead(self._start)) + 1, math.inf)
        settings = self.loop.settings
        self._length = math.ceil(
            periods * self._start.machine.turns_a_period / settings.decimation / settings.interval
        )
        size = settings.state_size(FeedbackConfig())
        self.observation_space = gymnasium.spaces.Box(-_LARGEST_STATE, _LARGEST_STATE, (size,), np.float64)
        self.action_space = gymnasium.spaces.Box(-1, 1, (len(self.loop.action_range[0]),), np.float32)
        self._ring: Ring | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        """Begin at a random moment of the uncontrolled beam, with the window just filled."""
        super().reset(seed=seed)
        self.bunch = self._start.copy()
        """The episode's, which changes with each step."""
        self.bunch.wait(self.np_random.uniform(0, _START_SPREAD))
        self._ring, self._host = (
            Ring([self.bunch], self.loop.delay_turns, cavity_s=self.loop.cavity_s),
            HostLoop(self.loop),
        )
        self._left, seen, info = self._length, None, {}
        while seen is None:
            seen, info = self._apply(np.zeros(self.loop.settings.decimation))
        return seen[0], info

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        """`info` has the step's mean `power_w` and mean `modulation`."""
        if self._ring is None:
            raise gymnasium.error.ResetNeeded("call reset before the first step")
        low, high = self.loop.action_range
        share = (bounded(action, len(low), "the action") + 1) / 2
        seen, info = self._apply(self._host.levels(low + np.clip(share, 0, 1) * (high - low)))
        while seen is None:
            seen, info = self._apply(self._host.levels(None))
        self._left -= 1
        return *seen, self._left <= 0, info

    def _apply(self, levels: Floats) -> tuple[tuple[Floats, float, bool] | None, dict[str, Any]]:
        assert self._ring is not None
        self._ring.modulate(levels)
        power = self._ring.advance(len(levels))[0]
        samples = self.loop.digitize(power, self._noise, self.np_random)
        seen = self._host.observe(power_values(samples, self.loop.settings).item())
        return seen, {"power_w": float(power.mean()), "modulation": float(levels.mean())}
