"""Learning curves. This needs matplotlib."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..files import PathLike
from ..plots import save_figure
from .training import Training


def draw_curve(axes: Axes, points: Sequence[tuple[int, float]], style: str, label: str) -> None:
    axes.plot(*np.reshape(points, (-1, 2)).T, style, label=label)
    axes.set_xlabel("DDPG step")


def plot_learning(training: Training, path: PathLike) -> None:
    """The return of each episode, and of each validation."""
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    draw_curve(axes, training.episodes, ".", "episodes, with exploration")
    draw_curve(axes, training.validations, "o-", "validation")
    axes.set_ylabel("return")
    axes.legend()
    save_figure(figure, path)
