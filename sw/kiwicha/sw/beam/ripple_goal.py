"""Cancel the ripple: a search for a linear filter, which an actor of several layers then starts as."""

import dataclasses
from typing import Any

import gymnasium
import numpy as np

from kiwicha.hw.config import InputError

from ..actor.policy import Floats
from ..feedback import power_values
from ..learning import Agent, DdpgSettings
from ..learning.checkpoints import search_checkpoint
from ..learning.training import spaces
from .behaviour import CALM
from .environment import SETTLING_PERIODS, BeamEnv, ripple_start
from .evaluation import Evaluation, allow_for
from .goal import Defaults, Goal, Search, Task
from .grids import check_grid
from .loop import HostLoop, Loop
from .ring import Ring
from .search import search_filter
from .solver import Bunch, settled

_NEIGHBOURS = (0.96, 1.08)  # of the current
_VALIDATIONS = 6
_MEAN_MODULATION, _MEAN_POWER = 1e-3, 0.02  # the limits of a valid policy
_CALIBRATION_VALUES = 128


class _CutShort(gymnasium.Wrapper[Floats, Floats, Floats, Floats]):
    """Every reward here is negative, so passing the threshold must not look like the end of all cost."""

    def step(self, action: Floats) -> tuple[Floats, Any, bool, bool, dict[str, Any]]:
        state, reward, terminated, truncated, info = self.env.step(action)
        return state, reward, False, terminated or truncated, info


def _free_states(bunch: Bunch, loop: Loop) -> Floats:
    """What the core sees of the bunch without control."""
    turns = loop.settings.decimation * (loop.window + _CALIBRATION_VALUES)
    ring, host = Ring([bunch.copy()], loop.delay_turns + turns), HostLoop(loop)
    values = power_values(loop.digitize(ring.advance(turns)[0], 0, np.random.default_rng(0)), loop.settings)
    return np.array([seen[0] for value in values.tolist() if (seen := host.observe(value))])


def _loop_for(task: Task, bunch: Bunch) -> Loop:
    config, layers = task.config, task.settings.layers
    loop = Loop.for_bunch(bunch, raw=task.raw, window=config.window)
    # A reward for mean power would pay the actor for raising the RF voltage.
    loop = dataclasses.replace(loop, settings=dataclasses.replace(loop.settings, mean_weight=0))
    sizes = (loop.settings.state_size(config), *[task.settings.width] * layers, 1 if task.raw else 2)
    return allow_for(config.loop_latency(sizes, [False] * layers + [True], raw=task.raw), loop, bunch)


class RippleGoal(Goal):
    defaults = Defaults(
        current_ua=260,
        noise=0,
        generations=400,
        steps=24_000,
        periods=500,
        from_scratch=DdpgSettings(actor_rate=1e-4, publish_every=1000),
        # The critic must know the filter's worth before the actor may leave it.
        refining=DdpgSettings(gamma=0.98, actor_rate=1e-7, batch=128, critic_lead=10_000, publish_every=1000),
    )

    def __init__(self, task: Task) -> None:
        current, machine = task.current_ua, task.machine
        self.start = ripple_start(current, machine, task.grid)
        self.loop, grid = _loop_for(task, self.start), self.start.grid
        deviation = float(self.start.copy().advance(np.zeros(50 * grid.steps)).std())
        if deviation < CALM * self.start.power:
            raise InputError(f"at {current:g} uA the beam is calm without control; raise the current")
        if task.grid is not None:
            check_grid(current, machine, grid)
        self.identity = {"raw": task.raw, "window": self.loop.window, "delay_turns": self.loop.delay_turns}
        self.reward_size = deviation * self.loop.counts_a_watt
        self.environment = _CutShort(
            BeamEnv(current, machine=machine, grid=grid, noise=task.noise, periods=30, loop=self.loop)
        )
        self._neighbours = [
            settled(current * share, machine, grid, SETTLING_PERIODS) for share in _NEIGHBOURS
        ]
        self.calibration = tuple(_free_states(bunch, self.loop) for bunch in (self.start, *self._neighbours))

    def agent(self, settings: DdpgSettings, **options: Any) -> Agent:
        return Agent(*spaces(self.environment), settings, **options)

    def search(self, agent: Agent, search: Search) -> list[float]:
        found = search_filter(
            self.start,
            self._neighbours,
            self.loop,
            search.generations,
            run=search.run,
            checkpoint=search.checkpoint and search_checkpoint(search.checkpoint),
            progress=search.progress,
        )
        agent.start_from(found.taps, found.bias, self.calibration[0])
        return found.ratios

    def cost(self, validation: Evaluation) -> float:
        excess = abs(validation.u_mean) / _MEAN_MODULATION, abs(validation.mean_ratio - 1) / _MEAN_POWER
        return validation.std_ratio + sum(max(share - 0.8, 0) for share in excess)

    def validate_every(self, steps: int, settings: DdpgSettings) -> int:
        return steps // _VALIDATIONS
