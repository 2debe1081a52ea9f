"""Run a policy on the beam, against the same start without control."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from kiwicha.hw.actor import FeedbackConfig
from kiwicha.hw.config import InputError

from ..actor.policy import Floats, require
from ..progress import Progress
from .controllers import open_controller
from .loop import CLOCK_HZ
from .machine import Machine
from .policy import BeamPolicy
from .ring import Ring, lookahead
from .solver import Bunch, Grid, settled

MAX_STEPS = 4_000_000
_EARLIEST_START, _START_SPREAD = 300, 100  # periods
CALM = 2e-3
"""The std / mean of the power below which there is nothing to control."""


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The arrays have a value for each solver step."""

    time: Floats
    """In synchrotron periods since the loop was closed."""
    power: Floats
    free_power: Floats
    """In watts, with and without control."""
    modulation: Floats
    u_peak: float
    """The largest modulation in any turn."""
    cycles: int
    """The core's latency."""
    delay_s: float
    """From the last sample of a power value to the action's effect on the beam."""

    @property
    def std_ratio(self) -> float:
        free = float(self.free_power.std())
        return float(self.power.std()) / free if free else math.inf

    @property
    def mean_ratio(self) -> float:
        free = float(self.free_power.mean())
        return float(self.power.mean()) / free if free else math.inf

    @property
    def u_mean(self) -> float:
        return float(self.modulation.mean())


def delay_turns(cycles: int, bunch: Bunch) -> int:
    """The least delay at which no part of an action reaches the solver before a core could give it."""
    return math.ceil(cycles / CLOCK_HZ * bunch.machine.revolution_frequency_hz + lookahead(bunch))


def _loop_delay(policy: BeamPolicy, start: Bunch, cycles: int) -> int:
    """The policy's own, unless the core is too slow for that."""
    loop, turns = policy.loop, cycles / CLOCK_HZ * start.machine.revolution_frequency_hz
    if turns > loop.settings.decimation:
        raise InputError(
            f"the core takes {cycles} cycles, and power values come every {loop.settings.decimation} turns, "
            "which is sooner; use a core with more multipliers"
        )
    least = delay_turns(cycles, start)
    if least > loop.delay_turns:
        warnings.warn(
            f"this core needs a delay of {least} turns, and the policy was trained with {loop.delay_turns}",
            stacklevel=4,
        )
    return max(least, loop.delay_turns)


def compare(
    policy: BeamPolicy,
    start: Bunch,
    periods: int,
    config: FeedbackConfig,
    device: str,
    *,
    noise: float = 0,
    seed: int = 0,
    progress: Progress | None = None,
    **options: Any,
) -> Evaluation:
    """Close the loop on a copy of `start`."""
    loop, steps, quantized = policy.loop, periods * start.grid.steps, policy.quantize(config)
    cycles = config.loop_latency(
        quantized.sizes, quantized.tanh, raw=loop.settings.raw, slow=loop.settings.slow
    )
    delay = _loop_delay(policy, start, cycles)
    ring, generator = (
        Ring([start.copy()], delay, record=True, cavity_s=loop.cavity_s),
        np.random.default_rng([seed, 1]),
    )
    peak, done = 0.0, 0
    with open_controller(policy, quantized, config, device, **options) as (respond, turns):
        levels = np.zeros(turns)
        while ring.step < steps:
            ring.modulate(levels)
            peak = max(peak, float(abs(levels).max()))
            samples = loop.digitize(ring.advance(turns)[0], noise, generator)
            levels = respond(samples, loop.settings_for(ring.turn // loop.settings.decimation))
            if progress is not None and done != (done := min(ring.step, steps) // start.grid.steps):
                progress("Periods", done, periods)
    power, modulation = (part[0, :steps] for part in ring.history())
    time, free = np.arange(1, steps + 1) / start.grid.steps, start.copy().advance(np.zeros(steps))
    return Evaluation(
        time, power, free, modulation, peak, cycles, delay / start.machine.revolution_frequency_hz
    )


def evaluate_policy(
    policy: BeamPolicy | None = None,
    *,
    seed: int = 0,
    current_ua: float | None = None,
    machine: Machine | None = None,
    grid: Grid | None = None,
    periods: int = 500,
    noise: float = 0,
    config: FeedbackConfig | None = None,
    device: str = "rtl",
    progress: Progress | None = None,
    **options: Any,
) -> Evaluation:
    """Close the loop after 300 uncontrolled periods and a seeded 0 to 100 more, for `periods`.

    The policy is by default the shipped one, and the current and machine are by default those that it was
    trained for. `device` is `rtl` for the `feedback` core's Verilog, `reference` for its numpy model, or
    `float` for the policy unquantised. `noise` is in counts a sample; `options` are those of `open_device`.
    """
    policy, grid = policy or BeamPolicy.load(), grid or Grid()
    require("seed", seed, 0, 2**63, whole=True)
    require("periods", periods, 1, MAX_STEPS // grid.steps, whole=True)
    require("noise", noise, 0, 4096)
    config = config or FeedbackConfig(window=policy.loop.window)
    current_ua = policy.current_ua if current_ua is None else current_ua
    start = settled(current_ua, machine or policy.machine, grid, _EARLIEST_START)
    start.wait(np.random.default_rng(seed).uniform(0, _START_SPREAD))
    result = compare(
        policy, start, periods, config, device, noise=noise, seed=seed, progress=progress, **options
    )
    if result.free_power.std() <= CALM * result.free_power.mean():
        warnings.warn(
            f"at {current_ua:g} uA the beam is calm without control, so std_ratio says little", stacklevel=2
        )
    if result.power.max() > policy.loop.full_scale_w:
        warnings.warn(
            f"the power passed the detector's full scale of {policy.loop.full_scale_w:.3g} W; "
            "train a policy for this beam",
            stacklevel=2,
        )
    return result
