"""The feedback loop's run-time settings in physical terms, and the register values that they come to."""

import math
from dataclasses import dataclass
from functools import cached_property

from numpy.typing import ArrayLike

from kiwicha.hw.actor import FeedbackConfig
from kiwicha.hw.actor.detector import COUNT_BITS, GAIN_BITS, PRESHIFT, SAMPLE_BITS, SAMPLES_A_PULSE
from kiwicha.hw.actor.features import FEATURES, STATE_FRACTION, WEIGHT_FRACTION
from kiwicha.hw.actor.feedback_registers import MODE
from kiwicha.hw.actor.modulator import MODULATION_BITS, NOISE_DEVIATION
from kiwicha.hw.actor.slow_memory import PENALTY_WEIGHTS, RATE_BITS, SLOW_STATE
from kiwicha.hw.config import InputError
from kiwicha.hw.parameters import require

from ..actor.guard import quantize_policy
from ..actor.policy import Policy
from ..actor.quantized import QuantizedPolicy

STATE_STEP = 2.0**-STATE_FRACTION
ACTION_STEP = (2.0**-31, 2.0**-32)  # of full scale, and of a cycle a turn
_TIMES = ("ripple", "smoothing", "short", "long")
_LONGEST_TIME = 10_000  # at which a rate's last bit is a sixth of it


def _rate(time: float) -> int:
    """The share of the way that a leaky mean moves with each value."""
    return min(round(-math.expm1(-1 / max(time, 1e-3)) * 2**RATE_BITS), 2**RATE_BITS - 1)


@dataclass(frozen=True, kw_only=True)
class FeedbackSettings:
    """Power is in counts, the modulation in shares of full scale, and frequency in cycles a turn."""

    first_bunch: int = 0
    bunches: int = 1
    """How many to average, from `first_bunch` on."""
    baseline: float = 0
    """What one sample reads with no signal."""
    average: int = 1
    decimation: int = 13
    """A power value is the mean of the last `average` of each `decimation` turns."""
    gain: float = 1
    """Counts of power for each count of a pulse's summed samples."""
    raw: bool = False
    raw_samples: int = 8
    """Power values in a transition's state, in raw mode."""
    threshold: float = math.inf
    auto_restart: bool = False
    mean_weight: float = 0
    deviation_weight: float = 1
    amplitude_limit: float = 0.05
    frequency_low: float = 0
    frequency_high: float = 0.5
    amplitude_noise: float = 0
    frequency_noise: float = 0
    """The standard deviations of the exploration noise."""
    seed: int = 0
    timeout: int = 10_000
    """Cycles without a power value after which the output is zero."""
    slow: bool = False
    """The state is the slow memory's."""
    direct: bool = False
    """The first action is the modulation itself, as it always is in raw mode."""
    interval: int = 1
    """Power values from one decision to the next."""
    ripple_time: float = 2.5
    smoothing_time: float = 12.5
    short_time: float = 75
    long_time: float = 750
    """The slow memory's time constants, in power values."""
    slow_weight: float = 0
    swell_weight: float = 0
    effort_weight: float = 0
    """What the reward loses in slow mode for each count of the slow band, the swell and the action."""

    def __post_init__(self) -> None:
        most = 1 << COUNT_BITS
        require("first_bunch", self.first_bunch, 0, most - 1, whole=True)
        require("bunches", self.bunches, 1, most - self.first_bunch, whole=True)
        require("baseline", self.baseline, 0, (1 << SAMPLE_BITS) - 1)
        require("decimation", self.decimation, 1, most - 1, whole=True)
        require("average", self.average, 1, self.decimation, whole=True)
        require("gain", self.gain, 1 / 8, 128)
        require("raw_samples", self.raw_samples, 1, 32, whole=True)
        require("threshold", self.threshold, 0, math.inf)
        require("mean_weight", self.mean_weight, -127, 127)
        require("deviation_weight", self.deviation_weight, -127, 127)
        require("amplitude_limit", self.amplitude_limit, 0, 1)
        require("frequency_low", self.frequency_low, -0.5, 0.5)
        require("frequency_high", self.frequency_high, self.frequency_low, 0.5)
        require("amplitude_noise", self.amplitude_noise, 0, 1)
        require("frequency_noise", self.frequency_noise, 0, 0.5)
        require("seed", self.seed, 0, (1 << 32) - 1, whole=True)
        require("timeout", self.timeout, 1, (1 << 32) - 1, whole=True)
        require("interval", self.interval, 1, most - 1, whole=True)
        for name in _TIMES:
            require(f"{name}_time", getattr(self, f"{name}_time"), 0, _LONGEST_TIME)
        for name in PENALTY_WEIGHTS:
            require(name, getattr(self, name), 0, 127)
            if getattr(self, name) and not self.slow:
                raise InputError(f"{name} weighs a value of the slow memory; set slow too")
        if self.raw and self.slow:
            raise InputError("raw and slow each choose the state; set one of them")

    @property
    def is_direct(self) -> bool:
        """Whether the first action is the modulation, and not a sine's amplitude."""
        return bool(self.raw or self.direct)

    def state_size(self, config: FeedbackConfig) -> int:
        """Values in a transition's state."""
        if self.raw and self.raw_samples > config.max_inputs:
            raise InputError(
                f"raw_samples is {self.raw_samples}, and the core has max_inputs={config.max_inputs}"
            )
        return self.raw_samples if self.raw else len(SLOW_STATE if self.slow else FEATURES)

    @cached_property
    def registers(self) -> dict[str, int]:
        """The value of each register, signed where it is."""
        mantissa, exponent = math.frexp(self.gain / (self.bunches * self.average))
        full_scale, largest = 1 << MODULATION_BITS - 1, (1 << 31) - 1
        return {
            "mode": sum(bool(getattr(self, field.name)) << bit for bit, field in enumerate(MODE)),
            "first_bunch": int(self.first_bunch),
            "last_bunch": int(self.first_bunch + self.bunches - 1),
            "baseline": round(self.baseline * SAMPLES_A_PULSE),
            "average": int(self.average),
            "decimation": int(self.decimation),
            "power_shift": PRESHIFT - exponent,
            "power_gain": min(round(mantissa * 2**GAIN_BITS), 2**GAIN_BITS - 1),
            "threshold": round(min(self.threshold / STATE_STEP, largest)),
            "mean_weight": round(self.mean_weight * 2**WEIGHT_FRACTION),
            "deviation_weight": round(self.deviation_weight * 2**WEIGHT_FRACTION),
            "amplitude_limit": min(int(self.amplitude_limit * full_scale), full_scale - 1),
            "frequency_low": min(round(self.frequency_low / ACTION_STEP[1]), largest),
            "frequency_high": min(round(self.frequency_high / ACTION_STEP[1]), largest),
            "amplitude_noise": round(self.amplitude_noise / ACTION_STEP[0] / NOISE_DEVIATION),
            "frequency_noise": round(self.frequency_noise / ACTION_STEP[1] / NOISE_DEVIATION),
            # Neighbouring seeds would begin with nearly the same noise; an odd factor spreads them apart.
            "seed": int(self.seed) * 0x9E3779B1 % (1 << 32),
            "raw_samples": int(self.raw_samples),
            "timeout": int(self.timeout),
            "interval": int(self.interval),
            **{f"{name}_rate": _rate(getattr(self, f"{name}_time")) for name in _TIMES},
            **{name: round(getattr(self, name) * 2**WEIGHT_FRACTION) for name in PENALTY_WEIGHTS},
        }


def quantize_for_feedback(
    policy: Policy, calibration: ArrayLike, config: FeedbackConfig, *, accept_loss: bool = False
) -> QuantizedPolicy:
    """`quantize_policy` for the loop's own words. The actions are the amplitude and the frequency."""
    steps = ACTION_STEP[: policy.sizes[-1]]
    return quantize_policy(
        policy, calibration, config, state_step=STATE_STEP, action_step=steps, accept_loss=accept_loss
    )


def check_policy(policy: QuantizedPolicy, settings: FeedbackSettings, config: FeedbackConfig) -> None:
    """Refuse a policy that would misread the loop's state, or be misread by it."""
    inputs, *_, outputs = policy.sizes
    mode = "raw mode" if settings.raw else "slow mode" if settings.slow else "feature mode"
    if inputs != (size := settings.state_size(config)):
        raise InputError(f"the policy takes {inputs} values, and the state has {size} in {mode}")
    if outputs not in ((1, 2) if settings.is_direct else (2,)):
        wanted = "the modulation" if settings.is_direct else "an amplitude and a frequency"
        raise InputError(f"the policy has {outputs} actions, and {mode} needs {wanted}")
    if (policy.state_step != STATE_STEP).any() or (policy.action_step != ACTION_STEP[:outputs]).any():
        raise InputError("the policy's words are not the loop's; make it with quantize_for_feedback")
