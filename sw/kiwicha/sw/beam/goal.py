"""What a goal tells the trainer."""

import abc
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from kiwicha.hw.actor import FeedbackConfig

from ..actor.policy import Floats
from ..files import PathLike
from ..learning import Agent, Controller, DdpgSettings
from ..progress import Progress
from .evaluation import Evaluation
from .loop import Loop
from .machine import Machine
from .solver import Bunch, Grid


@dataclass(frozen=True, kw_only=True)
class Defaults:
    current_ua: float
    noise: float
    generations: int
    steps: int
    periods: int
    """Of a validation."""
    from_scratch: DdpgSettings
    refining: DdpgSettings
    """After a search."""


@dataclass(frozen=True, kw_only=True)
class Task:
    """The beam and the core that a policy is wanted for."""

    current_ua: float
    machine: Machine
    grid: Grid | None
    noise: float
    config: FeedbackConfig
    settings: DdpgSettings
    raw: bool


@dataclass(frozen=True, kw_only=True)
class Search:
    generations: int
    score: Callable[[Controller], float]
    """Of a validation."""
    run: Mapping[str, Any]
    """What a checkpoint must match."""
    checkpoint: PathLike | None
    progress: Progress | None


class Goal(abc.ABC):
    """Making one sets up the beam, and refuses a task that has nothing to calm."""

    defaults: ClassVar[Defaults]
    fewest_periods: ClassVar[int] = 1

    loop: Loop
    environment: Any
    start: Bunch
    """Of each validation."""
    reward_size: float
    """Without control."""
    identity: Mapping[str, Any]
    """What of the loop a checkpoint must match."""
    calibration: tuple[Floats, ...] = ()
    """States that the policy must cover, besides those that DDPG saw."""

    @abc.abstractmethod
    def __init__(self, task: Task) -> None: ...

    @abc.abstractmethod
    def agent(self, settings: DdpgSettings, **options: Any) -> Agent: ...

    @abc.abstractmethod
    def search(self, agent: Agent, search: Search) -> list[float]:
        """Start `agent` from the best simple policy. Returns each generation's ratio."""

    @abc.abstractmethod
    def cost(self, validation: Evaluation) -> float:
        """The goal's ratio, plus a penalty for calming the beam by another route."""

    @abc.abstractmethod
    def validate_every(self, steps: int, settings: DdpgSettings) -> int: ...
