"""Choose the core by its configuration."""

from typing import Any

from ase import Atoms

from kiwicha.hw.lj import EngineConfig, PairConfig

from ..device import Device
from .engine import EngineForces
from .forces import CoreForces, Setup, suited
from .pair_forces import PairForces
from .resolve import Resolved


def config_for(config: Any, atoms: Atoms, resolved: Resolved, *, keep_format: bool) -> Any:
    """`config`, changed where it must be to compute this potential."""
    if keep_format and config.format != "table":
        return config
    return suited(config, Setup.of(atoms, resolved).system(atoms), may_change=True)


def open_forces(
    config: EngineConfig | PairConfig | None = None, device: str | Device = "rtl", **options: Any
) -> CoreForces:
    """`PairForces` for a `PairConfig`, and otherwise `EngineForces`."""
    return (PairForces if isinstance(config, PairConfig) else EngineForces)(config, device, **options)
