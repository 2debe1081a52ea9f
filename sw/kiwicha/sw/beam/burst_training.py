"""Train a policy that stops the bursts: a short search for two gains, then DDPG."""

import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from kiwicha.hw.actor import FeedbackConfig
from kiwicha.hw.actor.slow_memory import SLOW_STATE
from kiwicha.hw.config import InputError

from ..actor import StoredPolicy
from ..actor.policy import Floats, require
from ..files import PathLike
from ..learning import Controller, DdpgSettings
from ..learning.regulator import Regulator
from ..learning.training import play_episode, train_agent
from ..progress import Progress
from .behaviour import BURSTS, behaviour_of
from .bursts import CURRENT_UA, NOISE, SETTLING_PERIODS, TRAINING_GRID, BurstEnv, burst_loop
from .evaluation import MAX_STEPS, compare
from .machine import Machine
from .policy import BeamPolicy
from .solver import Grid, GridError, settled
from .training import BeamTraining, actor_of, allow_for, check_run

GENERATIONS, STEPS, PERIODS = 3, 40_000, 120
# A discount of 0.985 looks 16 periods ahead, which is most of a cycle of the bursts.
FROM_SCRATCH = DdpgSettings(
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
REFINING = dataclasses.replace(FROM_SCRATCH, actor_rate=1e-4)

_CURRENTS = (1, 0.975, 1.025)  # of the nominal one
# Not the slow band: the modulation moves the power itself, and a gain on that would mask the bursts.
_ERRORS = [SLOW_STATE.index(name) for name in ("swell", "long_swell")]
_VALIDATIONS = 20
_FEWEST_PERIODS = 9  # so that the last third has a line in the slow band
_MEAN_MODULATION = 5e-4  # the limit of a valid policy
_FAILED = -1e3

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


def train_burst_policy(
    current_ua: float = CURRENT_UA,
    *,
    machine: Machine | None = None,
    grid: Grid | None = None,
    noise: float = NOISE,
    generations: int = GENERATIONS,
    steps: int = STEPS,
    periods: int = PERIODS,
    settings: DdpgSettings | None = None,
    seed: int = 0,
    config: FeedbackConfig | None = None,
    device: str = "rtl",
    checkpoint: PathLike | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> BeamTraining:
    """`generations` of search, then `steps` decisions of DDPG around `current_ua`.

    The search and the validations run for `periods` at the highest current, on the `feedback` core's
    reference. DDPG acts through the `actor` core on `device`, and resumes from `checkpoint`.
    """
    machine, grid, config = machine or Machine(), grid or TRAINING_GRID, config or FeedbackConfig()
    check_run(device, checkpoint, generations=generations, steps=steps, seed=seed)
    require("periods", periods, _FEWEST_PERIODS, MAX_STEPS // grid.steps, whole=True)

    nominal = settled(current_ua, machine, grid, SETTLING_PERIODS)
    if (kind := behaviour_of(nominal.copy())) != BURSTS:
        raise InputError(
            f"at {current_ua:g} uA on {grid.points} points the beam has {kind}, and no bursts; raise either"
        )
    loop = burst_loop(nominal, window=config.window)
    loop = allow_for(config.loop_latency((len(SLOW_STATE), 1), [True], slow=True), loop, nominal)
    currents = [current_ua * share for share in _CURRENTS]
    environment = BurstEnv(currents, machine=machine, grid=grid, noise=noise, loop=loop)
    hardest = settled(max(currents), machine, grid, SETTLING_PERIODS)
    free = hardest.copy().advance(np.zeros(periods * grid.steps))

    def for_core(stored: StoredPolicy, **notes: Any) -> BeamPolicy:
        policy = stored.policy.then_scale(loop.settings.amplitude_limit, 0)
        beam = {"loop": loop, "machine": machine, "current_ua": current_ua}
        return BeamPolicy(policy=policy, calibration=stored.calibration, notes=notes, **beam)

    def score(controller: Controller) -> float:
        try:
            run = compare(
                for_core(controller.stored), hardest, periods, config, "reference", noise=noise, free=free
            )
        except GridError:  # the policy drove the bunch off the grid
            return _FAILED
        end = run.last(periods / 3)
        return -(end.slow_ratio + 0.1 * max(abs(end.u_mean) / _MEAN_MODULATION - 1, 0))

    idle: list[tuple[Floats, float]] = []
    play_episode(
        environment, 0, lambda _: np.zeros(1), lambda state, _, reward, *__: idle.append((state, reward))
    )
    states, rewards = map(np.array, zip(*idle, strict=True))
    # An idle actor leaves the past action at zero, and the critic needs a scale for that too.
    usual_action = loop.settings.registers["amplitude_limit"] / 3
    states[:, SLOW_STATE.index("action") :] = np.resize([usual_action, -usual_action], (len(states), 1))
    # Values near 1 suit the critic's initial weights and its learning rate.
    settings = settings or (REFINING if generations else FROM_SCRATCH)
    scale = settings.reward_scale * max(1 - settings.gamma, 1e-3) / abs(rewards.mean())
    settings = dataclasses.replace(settings, reward_scale=float(f"{scale:.2g}"))

    run = {
        "goal": "bursts",
        "seed": seed,
        "current_ua": current_ua,
        "noise": noise,
        "periods": periods,
        "generations": generations,
    }
    run |= {
        "machine": dataclasses.asdict(machine),
        "grid": dataclasses.asdict(grid),
        "loop": dataclasses.asdict(loop),
    }
    with Regulator(
        len(SLOW_STATE), _ERRORS, settings, seed=seed, config=actor_of(config), device=device, **options
    ) as agent:

        def start_from(gains: Floats) -> Controller:
            """A gain of 1 takes the action to its limit at one deviation of the beam without control."""
            weights = np.zeros(len(SLOW_STATE))
            weights[_ERRORS] = gains / states[:, _ERRORS].std(axis=0)
            agent.start_from(weights, 0, states)
            return agent.controller

        gains, ratios = _search(lambda gains: -score(start_from(gains)), generations, progress)
        if generations:
            start_from(gains)
        every = max(steps // _VALIDATIONS, settings.warm_up // 2, 1)
        training = train_agent(
            agent,
            environment,
            steps,
            score=score,
            validate_every=every,
            run=run,
            checkpoint=checkpoint,
            progress=progress,
        )
    validations = [(step, -value) for step, value in training.validations]
    return BeamTraining(
        for_core(training.best, seed=seed, generations=generations, validations=validations),
        ratios,
        training.episodes,
        validations,
    )
