"""The energies of a run, their drift, and their plot."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..files import PathLike
from ..plots import save_figure


@dataclass(frozen=True)
class EnergyLog:
    """The energies an atom, at the start and after each step, or after each of `steps`."""

    dt: float
    potential: NDArray[np.float64]
    kinetic: NDArray[np.float64]
    cycles: int | None = None
    """Of all steps. `None` on the reference."""
    steps: NDArray[np.int64] | None = None
    pressure: NDArray[np.float64] | None = None
    """`None` unless all axes are periodic."""
    costs: Mapping[str, float] = field(default_factory=dict)
    """`host_seconds` and `link_bytes`, and on a virtual device the traffic of its memory."""

    @property
    def total(self) -> NDArray[np.float64]:
        return self.potential + self.kinetic

    @property
    def drift(self) -> float:
        """How much a line fitted to the total energy changes over the run."""
        return float(self._line()[-1] - self._line()[0])

    @property
    def fluctuation(self) -> float:
        """The total energy's RMS distance from that line."""
        return float(np.std(self.total - self._line()))

    def plot(self, path: PathLike) -> None:
        """Draw the energies into a PNG, PDF or SVG file."""
        from matplotlib.figure import Figure

        figure, steps = Figure(figsize=(7, 5.5), layout="constrained"), self._steps()
        upper, lower = figure.subplots(2, sharex=True)
        for name in ("kinetic", "potential", "total"):
            upper.plot(steps, getattr(self, name), label=name, linewidth=1)
        upper.set(ylabel="energy an atom")
        lower.plot(steps, self.total - self.total[0], color="C2", linewidth=1, label="total")
        lower.plot(steps, self._line() - self.total[0], "k--", label=f"fitted line: drift {self.drift:.1e}")
        lower.set(xlabel=f"step (dt = {self.dt:.4g})", ylabel="change of the total energy an atom")
        lower.ticklabel_format(axis="y", scilimits=(-2, 3))
        for axes in (upper, lower):
            axes.legend(ncols=3, loc="lower right", bbox_to_anchor=(1, 1), frameon=False)
        save_figure(figure, path)

    def _steps(self) -> NDArray[Any]:
        return np.arange(len(self.total)) if self.steps is None else self.steps

    def _line(self) -> NDArray[np.float64]:
        steps = self._steps()
        return np.polynomial.Polynomial.fit(steps, self.total, 1)(steps)
