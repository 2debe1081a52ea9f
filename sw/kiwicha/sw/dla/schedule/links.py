"""A chain of layers, and where each of them finds its tensors."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from ..network import Array
from .planner import Plan
from .products import ProductPlan
from .tiling import Setting


@dataclass(frozen=True)
class Home:
    """A tensor's place in the stream buffer or the residual buffer. Each plane has a ring of `rows` rows."""

    words: range
    rows: int


@dataclass(frozen=True)
class Residuals:
    """What a layer does with the residual buffer."""

    staging: range
    """For an operand that comes from memory."""
    other: Home | None = None
    """Of its operand, if that is there already."""
    target: Home | None = None
    """Of its results, if they are a later layer's operand."""
    spread: bool = False
    """That layer takes one of them for each pixel."""


@dataclass(frozen=True)
class Link:
    """One layer of a chain."""

    number: int
    plan: Plan | ProductPlan
    source: Home | None
    target: Home | None
    staging: range
    setting: Setting
    made: Array
    """Rows of the target that are done before each band, and after the last."""
    residuals: Residuals

    @property
    def windowed(self) -> Plan:
        """The plan of a layer that is known to be no product."""
        assert isinstance(self.plan, Plan)
        return self.plan

    @property
    def band_rows(self) -> int | None:
        return int(np.diff(self.made).max()) if len(self.made) > 2 else None

    @property
    def results(self) -> Home | None:
        """What the addresses of its results count from, if they stay on chip at all."""
        held = self.residuals.target
        return self.target or (held and Home(range(len(held.words)), held.rows))


@dataclass(frozen=True)
class Chain:
    teams: tuple[tuple[Link, ...], ...]
    """The layers, in runs that take turns on bands."""
    cycles: float

    @property
    def links(self) -> list[Link]:
        return [link for team in self.teams for link in team]


def gaps(taken: Collection[range], capacity: int) -> list[range]:
    edges = [0, *sorted(edge for words in taken for edge in (words.start, words.stop)), capacity]
    return [range(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True)]
