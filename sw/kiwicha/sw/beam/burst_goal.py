"""Stop the bursts: a short search for two gains, which a regulator then starts from."""

import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from kiwicha.hw.actor.slow_memory import SLOW_STATE
from kiwicha.hw.config import InputError

from ..actor.policy import Floats
from ..learning import Agent, Controller, DdpgSettings
from ..learning.regulator import Regulator
from ..learning.training import play_episode
from ..progress import Progress
from .behaviour import BURSTS, behaviour_of
from .bursts import CURRENT_UA, NOISE, SETTLING_PERIODS, BurstEnv, burst_loop, training_grid
from .evaluation import Evaluation, allow_for
from .goal import Defaults, Goal, Search, Task
from .solver import settled

# A discount of 0.985 looks 16 periods ahead, which is most of a cycle of the bursts.
_FROM_SCRATCH = DdpgSettings(
    layers=2,
    gamma=0.985,
    tau=0.01,
    actor_rate=1e-3,
    batch=128,
    warm_up=2500,
    critic_lead=2000,
    noise=0.2,
    publish_every=50,
)

_CURRENTS = (1, 0.975, 1.025)  # of the nominal one
# Not the slow band: the modulation moves the power itself, and a gain on that would mask the bursts.
_ERRORS = [SLOW_STATE.index(name) for name in ("swell", "long_swell")]
_VALIDATIONS = 20
_MEAN_MODULATION = 5e-4  # the limit of a valid policy

_log = logging.getLogger("kiwicha")


def _search(
    cost: Callable[[Floats], float], generations: int, progress: Progress | None
) -> tuple[Floats, list[float]]:
    """A compass search from zero: the best point, and its cost after each generation.

    Each generation tries a step either way along each axis. It moves to the best, or else halves the step.
    """
    known = functools.cache(lambda point: cost(np.array(point)))
    best, step, costs = np.zeros(len(_ERRORS)), 1.0, []
    for generation in range(generations):
        moves = np.vstack([np.zeros(len(best)), np.kron(np.eye(len(best)), [[step], [-step]])])
        move = moves[np.argmin([known(tuple(best + move)) for move in moves])]
        best, step = best + move, step if move.any() else step / 2
        costs.append(known(tuple(best)))
        _log.info("Search generation %d of %d: slow_ratio %.3f", generation + 1, generations, costs[-1])
        if progress is not None:
            progress("Search", generation + 1, generations)
    return best, costs


def _idle_episode(environment: BurstEnv) -> tuple[Floats, float]:
    """The states without control, and the size of their rewards."""
    idle: list[tuple[Floats, float]] = []
    play_episode(
        environment, 0, lambda _: np.zeros(1), lambda state, _, reward, *__: idle.append((state, reward))
    )
    states, rewards = map(np.array, zip(*idle, strict=True))
    # An idle actor leaves the past action at zero, and the critic needs a scale for that too.
    usual_action = environment.loop.settings.registers["amplitude_limit"] / 3
    states[:, SLOW_STATE.index("action") :] = np.resize([usual_action, -usual_action], (len(states), 1))
    return states, abs(float(rewards.mean()))


class BurstGoal(Goal):
    defaults = Defaults(
        current_ua=CURRENT_UA,
        noise=NOISE,
        generations=3,
        steps=40_000,
        periods=120,
        from_scratch=_FROM_SCRATCH,
        refining=dataclasses.replace(_FROM_SCRATCH, actor_rate=1e-4),
    )
    fewest_periods = 9  # so that the last third has a line in the slow band

    def __init__(self, task: Task) -> None:
        currents, machine = [task.current_ua * share for share in _CURRENTS], task.machine
        grid = task.grid or training_grid(max(currents), machine)
        nominal = settled(task.current_ua, machine, grid, SETTLING_PERIODS)
        if (kind := behaviour_of(nominal.copy())) != BURSTS:
            raise InputError(
                f"at {task.current_ua:g} uA on {grid.points} points the beam has {kind}, and no bursts; "
                "raise either, or choose the goal ripple"
            )
        cycles = task.config.loop_latency((len(SLOW_STATE), 1), [True], slow=True)
        self.loop = allow_for(cycles, burst_loop(nominal, window=task.config.window), nominal)
        self.identity = {"loop": dataclasses.asdict(self.loop)}
        self.environment = BurstEnv(currents, machine=machine, grid=grid, noise=task.noise, loop=self.loop)
        self.start = settled(max(currents), machine, grid, SETTLING_PERIODS)
        self._states, self.reward_size = _idle_episode(self.environment)

    def agent(self, settings: DdpgSettings, **options: Any) -> Agent:
        return Regulator(len(SLOW_STATE), _ERRORS, settings, **options)

    def search(self, agent: Agent, search: Search) -> list[float]:
        def start_from(gains: Floats) -> Controller:
            """A gain of 1 takes the action to its limit at one deviation of the beam without control."""
            weights = np.zeros(len(SLOW_STATE))
            weights[_ERRORS] = gains / self._states[:, _ERRORS].std(axis=0)
            agent.start_from(weights, 0, self._states)
            return agent.controller

        gains, ratios = _search(
            lambda gains: -search.score(start_from(gains)), search.generations, search.progress
        )
        start_from(gains)
        return ratios

    def cost(self, validation: Evaluation) -> float:
        end = validation.last(round(validation.time[-1]) / 3)
        return end.slow_ratio + 0.1 * max(abs(end.u_mean) / _MEAN_MODULATION - 1, 0)

    def validate_every(self, steps: int, settings: DdpgSettings) -> int:
        return max(steps // _VALIDATIONS, settings.warm_up // 2)
