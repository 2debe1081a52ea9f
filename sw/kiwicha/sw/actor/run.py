"""From a policy and states to actions, in one call."""

import dataclasses
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kiwicha.hw.actor import ActorConfig, ActorCore
from kiwicha.hw.config import InputError

from ..device import check_device, open_device
from .curve import TANH
from .driver import ActorDriver
from .policy import Floats, Policy, as_states
from .quantizer import quantize_policy

# Sizes are rounded up to these, so that similar policies share a core.
_GRAIN = {"max_inputs": 8, "max_width": 64}
_ERROR_TO_WARN = 0.03  # of an action's swing


@dataclasses.dataclass(frozen=True, eq=False)
class PolicyRun:
    actions: Floats
    """One row a state."""
    config: ActorConfig
    """Of the core that ran."""
    saturations: int
    """States for which some value was out of range."""
    cycles: int | None
    """From state accepted to action valid, as the core counted them. `None` on the reference."""


def fit_config(config: ActorConfig, policy: Policy) -> ActorConfig:
    """`config`, enlarged with a warning if it does not hold `policy`."""
    needs = {key: value + -value % _GRAIN.get(key, 1) for key, value in config.needs(policy.sizes).items()}
    curves = (
        {curve for layer in policy.unscaled().layers for curve in layer.curves} if policy.layers else set()
    )
    if (tables := len(curves - {None, TANH})) > config.tables:
        needs["tables"] = tables
    if not needs:
        return config
    if "max_width" in needs:  # spare layers of that width would cost most of the core's memory
        needs["max_layers"] = len(policy.layers)
    network = "-".join(map(str, policy.sizes))
    try:
        fitted = dataclasses.replace(config, **needs)
    except InputError as error:
        raise InputError(f"the policy {network} is larger than any core: {error}") from None
    settings = " ".join(f"--set {key}={value}" for key, value in needs.items())
    warnings.warn(
        f"the policy {network} is larger than the preset, so the core is sized for it: {settings}",
        stacklevel=2,
    )
    return fitted


def _check_accuracy(actions: Floats, truth: Floats, config: ActorConfig) -> None:
    """Warn of an action that strays from the float policy's. Each is judged alone, on what varies."""
    if not len(truth):
        return
    error, swing = np.sqrt(np.mean((actions - truth) ** 2, axis=0)), np.ptp(truth, axis=0)
    # An action that hardly varies is judged against its size.
    shares = error / np.maximum(swing, 0.02 * abs(truth).max(axis=0) + 1e-3 * (swing == 0) + 1e-30)
    if shares.max() > _ERROR_TO_WARN:
        narrow = [key for key in ("activation_bits", "weight_bits") if getattr(config, key) < 16]
        cure = f"try {narrow[0]}=16" if narrow else "leave any outliers out of the calibration"
        warnings.warn(
            f"poor accuracy: action {shares.argmax()} differs from the float policy's by "
            f"{error[shares.argmax()]:.3g} RMS, and varies by {swing[shares.argmax()]:.3g}; {cure}",
            stacklevel=3,
        )


def run_policy(
    policy: Policy,
    states: ArrayLike,
    *,
    config: ActorConfig | None = None,
    calibration: ArrayLike | None = None,
    device: str = "rtl",
    **options: Any,
) -> PolicyRun:
    """Quantise `policy` and run it on the emitted Verilog (`rtl`), its numpy `reference` or a board.

    Without `calibration`, it is calibrated on `states`. `options` are those of `open_device`.
    """
    check_device(device)
    states = as_states(states, policy.sizes[0])
    if not len(states):
        raise InputError("there is no state to run; give at least one")
    config = fit_config(config or ActorConfig(), policy)
    quantized = quantize_policy(policy, states if calibration is None else calibration, config)
    words, saturated = quantized.infer(quantized.encode(states))
    _check_accuracy(quantized.decode(words)[~saturated], policy(states)[~saturated], config)
    if device == "reference":
        return PolicyRun(quantized.decode(words), config, int(saturated.sum()), None)
    with open_device(ActorCore, config, device, **options) as core:
        driver = ActorDriver(core, config)
        driver.load(quantized)
        return PolicyRun(driver(states), config, driver.saturations, driver.latency)
