"""`kiwicha beam`."""

import argparse
from typing import Any

from kiwicha.hw.actor import FeedbackConfig
from kiwicha.hw.config import InputError
from kiwicha.sw.actor.policy import require

from .common import add_command, config_from, device_options, progress, report
from .learning import add_learning_options, add_plot_options, checkpoint_path, plot_path, settings_from


def _given(arguments: argparse.Namespace, *keys: str) -> dict[str, Any]:
    """Those options that were given. The others keep the goal's defaults."""
    return {key: value for key in keys if (value := getattr(arguments, key)) is not None}


def _beam(arguments: argparse.Namespace, default_points: int = 128) -> dict[str, Any]:
    from kiwicha.sw.beam import Grid, Machine

    points = default_points if arguments.points is None else arguments.points
    steps = arguments.steps_per_period
    if steps is None:
        steps = 25 * max(points // 16, 8)
    return {
        **_given(arguments, "current_ua", "periods"),
        "machine": None if arguments.machine is None else Machine.read(arguments.machine),
        "grid": Grid(points=points, steps=steps, extent=arguments.extent),
    }


def _core(arguments: argparse.Namespace) -> dict[str, Any]:
    config = config_from(arguments, FeedbackConfig)
    return {
        "config": config,
        "device": arguments.device,
        **_given(arguments, "noise"),
        "seed": arguments.seed,
        **device_options(arguments),
    }


def _simulate(arguments: argparse.Namespace) -> None:
    from kiwicha.sw.beam import plots, simulate

    plot, (amplitude, frequency) = plot_path(arguments, arguments.output), arguments.modulation
    with progress() as update:
        trace = simulate(
            **_beam(arguments),
            amplitude=amplitude,
            frequency=frequency,
            progress=update,
        )
    trace.save(arguments.output)
    if plot is not None:
        plots.plot_trace(trace, plot)
    report(arguments, trace.summary() | {"plot": plot})


def _train(arguments: argparse.Namespace) -> None:
    from kiwicha.sw.beam import burst_training, bursts, plots, train_beam_policy, train_burst_policy, training

    plot, given = plot_path(arguments, arguments.output), _given(arguments, "generations", "steps")
    searching = not arguments.features and arguments.generations != 0
    if arguments.goal == "bursts":
        if arguments.features:
            raise InputError("--goal bursts learns on the slow memory; leave out --features")
        train, stages = train_burst_policy, burst_training
        given |= _beam(arguments, bursts.TRAINING_GRID.points)
    else:
        train, stages = train_beam_policy, training
        given |= {"raw": not arguments.features, **_beam(arguments)}
    with checkpoint_path(arguments) as checkpoint, progress() as update:
        settings = settings_from(arguments, stages.REFINING if searching else stages.FROM_SCRATCH)
        result = train(**given, **_core(arguments), settings=settings, checkpoint=checkpoint, progress=update)
        result.policy.save(arguments.output)
    if plot is not None:
        plots.plot_training(result, plot)
    step, best = min(result.validations, key=lambda validation: validation[1])
    figures = {"before_ddpg": result.validations[0][1], "after_ddpg": result.validations[-1][1]}
    report(arguments, figures | {"best": best, "best_step": step, "plot": plot})


def _evaluate(arguments: argparse.Namespace) -> None:
    from kiwicha.sw.beam import BeamPolicy, evaluate_bursts, evaluate_policy, evaluation, plots

    policy = BeamPolicy.load(arguments.policy, goal=arguments.goal or "ripple")
    core, plot = _core(arguments), plot_path(arguments, arguments.output)
    if arguments.float:
        core["device"] = "float"
    if arguments.cavity_us is not None:
        require("--cavity-us", arguments.cavity_us, 0, 1e6)
        core["cavity_s"] = arguments.cavity_us * 1e-6
    with progress() as update:
        if (arguments.goal or policy.goal) == "bursts":
            result = evaluate_bursts(
                policy, **_beam(arguments, evaluation.BURST_GRID.points), **core, progress=update
            )
        else:
            result = evaluate_policy(policy, **_beam(arguments), **core, progress=update)
    if arguments.output is not None:
        result.save(arguments.output)
    if plot is not None:
        plots.plot_evaluation(result, plot)
    figures = {
        key: getattr(result, key)
        for key in ("slow_ratio", "std_ratio", "mean_ratio", "u_mean", "u_rms", "u_peak")
    }
    figures["late_slow_ratio"] = result.last(100).slow_ratio
    cycles = {"cycles": result.cycles} if core["device"] not in ("reference", "float") else {}
    report(arguments, figures | cycles | {"delay_us": result.delay_s * 1e6, "plot": plot})


def _add_beam_options(parser: argparse.ArgumentParser, **current: Any) -> None:
    group = parser.add_argument_group("the beam")
    group.add_argument("--current-ua", type=float, metavar="I", **current)
    group.add_argument("--machine", metavar="FILE.toml", help="another storage ring's parameters")
    group.add_argument(
        "--points", type=int, help="of the grid, each way (default: 128, or more for --goal bursts)"
    )
    group.add_argument(
        "--steps-per-period", type=int, metavar="N", help="default: 200 for 128 points, and in proportion"
    )
    group.add_argument("--extent", type=float, default=6, help="the grid's half width in sigmas (default: 6)")


def register(subparsers: Any) -> None:
    summary = "simulate a bunch's micro-bunching, and calm it with the feedback core"
    group = subparsers.add_parser("beam", help=summary, description=summary)
    commands = group.add_subparsers(title="commands", metavar="COMMAND", required=True)

    simulate = add_command(commands, "simulate", _simulate, "run a bunch without feedback")
    _add_beam_options(simulate, required=True, help="the bunch current")
    simulate.add_argument("--periods", type=float, required=True, metavar="N", help="synchrotron periods")
    simulate.add_argument("-o", "--output", required=True, metavar="TRACE.csv", help="25 rows a period")
    simulate.add_argument(
        "--modulation",
        nargs=2,
        type=float,
        default=(0, 0),
        metavar=("AMPLITUDE", "FREQUENCY"),
        help="of the RF amplitude: a share of it, and a multiple of the synchrotron frequency",
    )
    add_plot_options(simulate, "the phase space and the power", "a PNG beside the trace")

    train = add_command(commands, "train", _train, "train a policy for the feedback core", device=True)
    _add_beam_options(train, help="the bunch current (default: 260; for bursts, 275)")
    train.add_argument("-o", "--output", required=True, metavar="POLICY", help="the best validated policy")
    start = train.add_mutually_exclusive_group()
    start.add_argument(
        "--generations", type=int, help="of the search before DDPG (default: 400; for bursts, 3)"
    )
    start.add_argument("--features", action="store_true", help="the paper's eight features, and no search")
    train.add_argument("--steps", type=int, help="of DDPG (default: 24000; for bursts, 40000)")
    train.add_argument("--periods", type=int, help="of a validation (default: 500; for bursts, 120)")
    add_learning_options(train)
    add_plot_options(train, "the learning curves", "a PNG beside the policy")

    evaluate = add_command(commands, "evaluate", _evaluate, "close the loop with a policy", device=True)
    _add_beam_options(evaluate, help="the bunch current (default: the one that the policy was trained at)")
    evaluate.add_argument("policy", nargs="?", metavar="POLICY", help="default: the one shipped, for KARA")
    evaluate.add_argument("--seed", type=int, default=0, metavar="N", help="picks the start (default: 0)")
    evaluate.add_argument("--periods", type=int, help="with the loop closed (default: 500; for bursts, 800)")
    evaluate.add_argument(
        "-o", "--output", metavar="TRACE.csv", help="the power and the modulation, 25 rows a period"
    )
    evaluate.add_argument(
        "--cavity-us", type=float, metavar="T", help="the cavity's filling time (default: 0; for bursts, 7.3)"
    )
    evaluate.add_argument("--float", action="store_true", help="run the policy unquantised, on the host")
    add_plot_options(
        evaluate, "the power with and without control", "beside the trace, or beam-evaluation.png"
    )
    for parser in (train, evaluate):
        parser.add_argument(
            "--noise", type=float, metavar="COUNTS", help="of each 12-bit sample (default: 0; for bursts, 16)"
        )
        parser.add_argument(
            "--goal",
            choices=("ripple", "bursts"),
            help="what to calm (default: ripple, or a given policy's own)",
        )
