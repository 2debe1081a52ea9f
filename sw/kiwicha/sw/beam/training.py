"""Train a policy for a beam: a search for a linear filter, then DDPG."""

import dataclasses
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from kiwicha.hw.actor import ActorConfig, FeedbackConfig
from kiwicha.hw.config import InputError

from ..actor import StoredPolicy
from ..actor.policy import Floats, require
from ..device import check_device
from ..feedback import power_values
from ..files import PathLike, check_writable
from ..learning import Agent, Controller, DdpgSettings
from ..learning.training import spaces, train_agent
from ..progress import Progress
from .behaviour import CALM, check_grid
from .environment import SETTLING_PERIODS, BeamEnv
from .evaluation import MAX_STEPS, Evaluation, compare, delay_turns
from .loop import HostLoop, Loop
from .machine import Machine
from .policy import BeamPolicy
from .ring import Ring
from .search import search_filter
from .solver import Bunch, Grid, GridError, settled

GENERATIONS, STEPS = 400, 24_000

# The critic must know the filter's worth before the actor may leave it.
REFINING = DdpgSettings(gamma=0.98, actor_rate=1e-7, batch=128, critic_lead=10_000, publish_every=1000)
FROM_SCRATCH = DdpgSettings(actor_rate=1e-4, publish_every=1000)

_NEIGHBOURS = (0.96, 1.08)  # of the current
_VALIDATIONS = 6
_MEAN_MODULATION, _MEAN_POWER = 1e-3, 0.02  # the limits of a valid policy
_CALIBRATION_VALUES = 128
_FAILED = -1e3


@dataclasses.dataclass(frozen=True, eq=False)
class BeamTraining:
    policy: BeamPolicy
    """The best that was validated."""
    search: list[float]
    """Each generation's median `std_ratio`, from its short runs; or for bursts, its best `slow_ratio`."""
    episodes: list[tuple[int, float]]
    """The step at which each of DDPG's episodes ended, and its return."""
    validations: list[tuple[int, float]]
    """Steps of DDPG from 0, and `std_ratio` or `slow_ratio`, plus any excess over the means' limits."""


class _CutShort(gymnasium.Wrapper[Floats, Floats, Floats, Floats]):
    """Every reward here is negative, so passing the threshold must not look like the end of all cost."""

    def step(self, action: Floats) -> tuple[Floats, Any, bool, bool, dict[str, Any]]:
        state, reward, terminated, truncated, info = self.env.step(action)
        return state, reward, False, terminated or truncated, info


def search_checkpoint(checkpoint: PathLike) -> Path:
    return Path(f"{checkpoint}.search")


def _free_states(bunch: Bunch, loop: Loop) -> Floats:
    """What the core sees of the bunch without control."""
    turns = loop.settings.decimation * (loop.window + _CALIBRATION_VALUES)
    ring, host = Ring([bunch.copy()], loop.delay_turns + turns), HostLoop(loop)
    values = power_values(loop.digitize(ring.advance(turns)[0], 0, np.random.default_rng(0)), loop.settings)
    return np.array([seen[0] for value in values.tolist() if (seen := host.observe(value))])


def _cost(result: Evaluation) -> float:
    excess = abs(result.u_mean) / _MEAN_MODULATION, abs(result.mean_ratio - 1) / _MEAN_POWER
    return result.std_ratio + sum(max(share - 0.8, 0) for share in excess)


def check_run(device: str, checkpoint: PathLike | None, **counts: int) -> None:
    """Refuse now what would otherwise fail after the search."""
    for name, value in counts.items():
        require(name, value, 0, 2**62, whole=True)
    check_device(device)
    if checkpoint is not None:
        check_writable(checkpoint)


def train_beam_policy(
    current_ua: float = 260,
    *,
    machine: Machine | None = None,
    grid: Grid | None = None,
    raw: bool = True,
    noise: float = 0,
    generations: int = GENERATIONS,
    steps: int = STEPS,
    periods: int = 500,
    settings: DdpgSettings | None = None,
    seed: int = 0,
    config: FeedbackConfig | None = None,
    device: str = "rtl",
    checkpoint: PathLike | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> BeamTraining:
    """`generations` of search, in raw mode only, then `steps` of DDPG, with validations of `periods`.

    DDPG acts through the `actor` core on `device`, and validations run on the `feedback` core's reference.
    The run resumes from `checkpoint`, and from a second file whose name adds `.search`.
    """
    machine, grid, config = machine or Machine(), grid or Grid(), config or FeedbackConfig()
    check_run(device, checkpoint, generations=generations, steps=steps, seed=seed)
    require("periods", periods, 1, MAX_STEPS // grid.steps, whole=True)
    generations = generations if raw else 0
    settings = settings or (REFINING if generations else FROM_SCRATCH)

    nominal = settled(current_ua, machine, grid, SETTLING_PERIODS)
    loop = Loop.for_bunch(nominal, raw=raw, window=config.window)
    # A reward for mean power would pay the actor for raising the RF voltage.
    loop = dataclasses.replace(loop, settings=dataclasses.replace(loop.settings, mean_weight=0))
    sizes = (loop.settings.state_size(config), *[settings.width] * settings.layers, 1 if raw else 2)
    loop = allow_for(config.loop_latency(sizes, [False] * settings.layers + [True], raw=raw), loop, nominal)
    deviation = float(nominal.copy().advance(np.zeros(50 * grid.steps)).std()) * loop.counts_a_watt
    if deviation < CALM * nominal.power * loop.counts_a_watt:
        raise InputError(f"at {current_ua:g} uA the beam is calm without control; raise the current")
    check_grid(current_ua, machine, grid)
    environment = BeamEnv(current_ua, machine=machine, grid=grid, noise=noise, periods=30, loop=loop)
    neighbours = [settled(current_ua * share, machine, grid, SETTLING_PERIODS) for share in _NEIGHBOURS]
    free = [_free_states(bunch, loop) for bunch in (nominal, *neighbours)]

    run = {
        "seed": seed,
        "current_ua": current_ua,
        "machine": dataclasses.asdict(machine),
        "grid": dataclasses.asdict(grid),
        "raw": raw,
        "window": loop.window,
        "delay_turns": loop.delay_turns,
        "generations": generations,
    }

    def for_core(stored: StoredPolicy, **notes: Any) -> BeamPolicy:
        low, high = loop.action_range
        return BeamPolicy(
            policy=stored.policy.then_scale((high - low) / 2, (high + low) / 2),
            calibration=np.concatenate([stored.calibration, *free]),
            loop=loop,
            machine=machine,
            current_ua=current_ua,
            notes=notes,
        )

    def score(controller: Controller) -> float:
        try:
            return -_cost(
                compare(for_core(controller.stored), nominal, periods, config, "reference", noise=noise)
            )
        except GridError:  # the policy drove the bunch off the grid
            return _FAILED

    # Values near 1 suit the critic's initial weights and its learning rate.
    scale = settings.reward_scale * max(1 - settings.gamma, 1e-3) / deviation
    settings = dataclasses.replace(settings, reward_scale=float(f"{scale:.2g}"))
    core = actor_of(config)
    with Agent(*spaces(environment), settings, seed=seed, config=core, device=device, **options) as agent:
        ratios = []
        if generations:
            file = None if checkpoint is None else search_checkpoint(checkpoint)
            found = search_filter(
                nominal, neighbours, loop, generations, run=run, checkpoint=file, progress=progress
            )
            agent.start_from(found.taps, found.bias, free[0])
            ratios = found.ratios
        training = train_agent(
            agent,
            _CutShort(environment),
            steps,
            score=score,
            validate_every=max(steps // _VALIDATIONS, 1),
            run=run | {"noise": noise, "periods": periods},
            checkpoint=checkpoint,
            progress=progress,
        )
    validations = [(step, -value) for step, value in training.validations]
    policy = for_core(training.best, seed=seed, generations=generations, validations=validations)
    return BeamTraining(policy, ratios, training.episodes, validations)


def actor_of(config: FeedbackConfig) -> ActorConfig:
    """An `actor` core with the loop's arithmetic."""
    shared = ("multipliers", "weight_bits", "activation_bits", "max_layers", "max_width")
    return ActorConfig(**{name: getattr(config, name) for name in shared})


def allow_for(cycles: int, loop: Loop, bunch: Bunch) -> Loop:
    """`loop`, slowed down if a core of that latency needs it."""
    delay = max(loop.delay_turns, delay_turns(cycles, bunch))
    turns = max(loop.settings.decimation, delay)
    settings = dataclasses.replace(loop.settings, decimation=turns, average=turns)
    return dataclasses.replace(loop, settings=settings, delay_turns=delay)
