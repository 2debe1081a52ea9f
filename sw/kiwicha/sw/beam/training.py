"""Train a policy for a beam: a search for a simple one, then DDPG. A `Goal` says what to calm."""

import dataclasses
from typing import Any

import numpy as np

from kiwicha.hw.actor import ActorConfig, FeedbackConfig
from kiwicha.hw.config import InputError
from kiwicha.hw.parameters import require

from ..actor.stored import StoredPolicy
from ..device import check_device
from ..files import PathLike
from ..learning import Controller, DdpgSettings
from ..learning.training import claimed, train_agent
from ..progress import Progress
from .burst_goal import BurstGoal
from .evaluation import MAX_STEPS, compare
from .goal import Goal, Search, Task
from .machine import Machine
from .policy import BeamPolicy
from .ripple_goal import RippleGoal
from .solver import Grid, GridError

GOALS: dict[str, type[Goal]] = {"bursts": BurstGoal, "ripple": RippleGoal}
_FAILED = -1e3


@dataclasses.dataclass(frozen=True, eq=False)
class BeamTraining:
    policy: BeamPolicy
    """The best that was validated."""
    search: list[float]
    """Each generation's best `slow_ratio`; or for the ripple, its median `std_ratio`, from its short runs."""
    episodes: list[tuple[int, float]]
    """The step at which each of DDPG's episodes ended, and its return."""
    validations: list[tuple[int, float]]
    """Steps of DDPG from 0, and `slow_ratio` or `std_ratio`, plus any excess over the means' limits."""


def train_beam_policy(
    current_ua: float | None = None,
    *,
    goal: str = "bursts",
    machine: Machine | None = None,
    grid: Grid | None = None,
    raw: bool = True,
    noise: float | None = None,
    generations: int | None = None,
    steps: int | None = None,
    periods: int | None = None,
    settings: DdpgSettings | None = None,
    seed: int = 0,
    config: FeedbackConfig | None = None,
    device: str = "rtl",
    checkpoint: PathLike | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> BeamTraining:
    """`generations` of search, then `steps` of DDPG, with validations of `periods`.

    The `goal` is `bursts` or `ripple`, and gives the defaults. Without `raw`, a policy for the ripple sees
    the eight features, and there is no search. DDPG acts through the `actor` core on `device`, and
    validations run on the `feedback` core's reference. The run resumes from `checkpoint`.
    """
    if goal not in GOALS:
        raise InputError(f"there is no goal {goal!r}; choose {' or '.join(GOALS)}")
    if goal == "bursts" and not raw:
        raise InputError("a policy for the bursts sees the slow memory; the features are for the goal ripple")
    given = {"current_ua": current_ua, "noise": noise, "steps": steps, "periods": periods}
    given["generations"] = generations if raw else 0
    plan = dataclasses.replace(GOALS[goal].defaults, **{k: v for k, v in given.items() if v is not None})
    for name, count in ("generations", plan.generations), ("steps", plan.steps), ("seed", seed):
        require(name, count, 0, 2**62, whole=True)
    require("periods", plan.periods, GOALS[goal].fewest_periods, MAX_STEPS, whole=True)
    check_device(device)
    task = Task(
        current_ua=plan.current_ua,
        machine=machine or Machine(),
        grid=grid,
        noise=plan.noise,
        config=config or FeedbackConfig(),
        settings=settings or (plan.refining if plan.generations else plan.from_scratch),
        raw=raw,
    )
    with claimed(checkpoint):
        problem = GOALS[goal](task)
        judge = _Judge(problem, task, plan.periods)
        run = {"goal": goal, "seed": seed, "generations": plan.generations, **_identity(problem, task)}
        settings = _with_values_near_one(task.settings, problem.reward_size)
        core = _actor_of(task.config)
        with problem.agent(settings, seed=seed, config=core, device=device, **options) as agent:
            common = {"score": judge.score, "checkpoint": checkpoint, "progress": progress}
            search = Search(generations=plan.generations, run=run, **common)
            ratios = problem.search(agent, search) if plan.generations else []
            training = train_agent(
                agent,
                problem.environment,
                plan.steps,
                validate_every=max(problem.validate_every(plan.steps, settings), 1),
                run=run | {"noise": plan.noise, "periods": plan.periods},
                **common,
            )
    validations = [(step, -score) for step, score in training.validations]
    policy = judge.for_core(training.best, seed=seed, generations=plan.generations, validations=validations)
    return BeamTraining(policy, ratios, training.episodes, validations)


class _Judge:
    """Validates the agent's policies on the `feedback` core's reference."""

    def __init__(self, goal: Goal, task: Task, periods: int) -> None:
        require("periods", periods, 1, MAX_STEPS // goal.start.grid.steps, whole=True)
        self._goal, self._task, self._periods = goal, task, periods
        self._free = goal.start.copy().advance(np.zeros(periods * goal.start.grid.steps))

    def for_core(self, stored: StoredPolicy, **notes: Any) -> BeamPolicy:
        low, high = self._goal.loop.action_range
        return BeamPolicy(
            policy=stored.policy.then_scale((high - low) / 2, (high + low) / 2),
            calibration=np.concatenate([stored.calibration, *self._goal.calibration]),
            loop=self._goal.loop,
            machine=self._task.machine,
            current_ua=self._task.current_ua,
            notes=notes,
        )

    def score(self, controller: Controller) -> float:
        policy, start, task = self.for_core(controller.stored), self._goal.start, self._task
        try:
            run = compare(
                policy, start, self._periods, task.config, "reference", noise=task.noise, free=self._free
            )
        except GridError:  # the policy drove the bunch off the grid
            return _FAILED
        return -self._goal.cost(run)


def _identity(goal: Goal, task: Task) -> dict[str, Any]:
    """What a checkpoint must match."""
    machine, grid = dataclasses.asdict(task.machine), dataclasses.asdict(goal.start.grid)
    return {"current_ua": task.current_ua, "machine": machine, "grid": grid, **goal.identity}


def _with_values_near_one(settings: DdpgSettings, reward_size: float) -> DdpgSettings:
    """Those suit the critic's initial weights and its learning rate."""
    scale = settings.reward_scale * max(1 - settings.gamma, 1e-3) / reward_size
    return dataclasses.replace(settings, reward_scale=float(f"{scale:.2g}"))


def _actor_of(config: FeedbackConfig) -> ActorConfig:
    """An `actor` core with the loop's arithmetic."""
    shared = ("multipliers", "weight_bits", "activation_bits", "max_layers", "max_width")
    return ActorConfig(**{name: getattr(config, name) for name in shared})
