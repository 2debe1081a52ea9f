"""Pictures of a simulation, an evaluation and a training run."""

import dataclasses
import warnings

import numpy as np
from matplotlib.figure import Figure

from ..files import PathLike
from ..learning.plot import draw_curve
from ..plots import save_figure
from .evaluation import Evaluation
from .simulation import Trace
from .trainer import BeamTraining

__all__ = ["plot_evaluation"]

_TIME, _POWER = "time, synchrotron periods", "power, W"
_CLOSE_UP_PERIODS = 2


def plot_trace(trace: Trace, path: PathLike) -> None:
    """The last phase space, its micro-structure, and the power."""
    bunch, figure = trace.bunch, Figure((10, 7), layout="constrained")
    axes = figure.subplot_mosaic([["density", "structure"], ["power", "tail"]], height_ratios=(3, 2))
    later, mean = bunch.copy(), np.zeros_like(bunch.density)
    later.grid = dataclasses.replace(later.grid, max_loss=1)  # these periods are no part of the result
    with warnings.catch_warnings(action="ignore"):
        for _ in range(100):
            later.wait(0.04)
            mean += later.density / 100
    structure, reach = bunch.density - mean, bunch.grid.extent
    most = abs(structure).max()
    for name, values, title, style in (
        ("density", bunch.density, "Density at the end", {"cmap": "inferno"}),
        ("structure", structure, "Less its mean over 4 periods", {"cmap": "RdBu_r", "clim": (-most, most)}),
    ):
        image = axes[name].imshow(values.T, origin="lower", extent=(-reach, reach, -reach, reach))
        image.set(**style)
        axes[name].set(title=title, xlabel="position q", ylabel="energy p")
        figure.colorbar(image)
    for name, part in (("power", slice(None)), ("tail", trace.tail)):
        axes[name].plot(trace.time[part], trace.power[part], linewidth=0.4)
        axes[name].set(xlabel=_TIME, ylabel=_POWER)
    figure.suptitle(f"{bunch.current_ua:g} \N{MICRO SIGN}A")
    save_figure(figure, path)


def plot_evaluation(result: Evaluation, path: PathLike) -> None:
    """The power with and without control, and the modulation: the whole run, and its end."""
    figure = Figure((10, 5.5), layout="constrained")
    axes = figure.subplots(2, 2, sharex="col", sharey="row", width_ratios=(2, 1), height_ratios=(2, 1))
    end = result.time > result.time[-1] - _CLOSE_UP_PERIODS
    for (above, below), part, width in zip(axes.T, (slice(None), end), (0.4, 1.2), strict=True):
        time = result.time[part]
        above.plot(time, result.free_power[part], "0.7", linewidth=width, label="without control")
        above.plot(time, result.power[part], "C0", linewidth=width, label="with control")
        below.plot(time, 100 * result.modulation[part], "C1", linewidth=width)
        below.set_xlabel(_TIME)
    axes[0, 0].set(
        ylabel=_POWER,
        title=f"Against no control: deviation {result.std_ratio:.3f}, slow band {result.slow_ratio:.3f}",
    )
    axes[1, 0].set_ylabel("RF modulation, %")
    figure.legend(handles=axes[0, 1].lines, loc="outside upper right", ncols=2)
    save_figure(figure, path)


def plot_training(training: BeamTraining, path: PathLike) -> None:
    """The search, DDPG's returns, and its validations."""
    figure = Figure((11, 3.4), layout="constrained")
    ratio = "slow" if training.policy.goal == "bursts" else "std"
    *search, returns, validations = figure.subplots(1, 3 if training.search else 2)
    for axes in search:
        axes.plot(training.search, linewidth=0.8)
        axes.set(title="Search", xlabel="generation", ylabel=f"{ratio} ratio", ylim=(0, 1.2))
    draw_curve(returns, training.episodes, ".", "episodes")
    returns.set(title="DDPG, with exploration", ylabel="return")
    draw_curve(validations, training.validations, "o-", "validation")
    validations.set(title="Validation", ylabel=f"{ratio} ratio, plus any excess")
    save_figure(figure, path)
