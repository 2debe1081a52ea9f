"""`kiwicha actor train`, `serve` and `connect`, and the options that `kiwicha beam train` shares."""

import argparse
import contextlib
import dataclasses
import importlib
import os
import statistics
from pathlib import Path
from typing import Any

from kiwicha.hw.actor import ActorConfig
from kiwicha.hw.config import InputError
from kiwicha.hw.parameters import require
from kiwicha.sw.actor import StoredPolicy
from kiwicha.sw.files import is_special, side_file
from kiwicha.sw.learning import DdpgSettings, PolicyServer, play_remote, train_policy
from kiwicha.sw.learning.checkpoints import passing_checkpoint
from kiwicha.sw.learning.protocol import DEFAULT_PORT
from kiwicha.sw.plots import check_plot

from .common import add_command, config_from, device_options, progress, report

_SERVED = "served.policy"


def add_learning_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, help="of the whole run (default: 0)")
    parser.add_argument(
        "--ddpg", metavar="KEY=VALUE", action="append", default=[], help="change a field of DdpgSettings"
    )
    parser.add_argument("--paper", action="store_true", help="the paper's tau of 0.001 and gamma of 0.9")
    parser.add_argument("--checkpoint", metavar="FILE", help="resume from it, and keep it afterwards")


def settings_from(arguments: argparse.Namespace, defaults: DdpgSettings) -> DdpgSettings:
    paper = DdpgSettings.presets["paper"] if arguments.paper else {}
    return dataclasses.replace(defaults, **{**paper, **DdpgSettings.parse_settings(arguments.ddpg)})


def add_plot_options(parser: argparse.ArgumentParser, what: str, default: str) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--plot", metavar="FILE", help=f"{what}, as PNG, SVG or PDF (default: {default})")
    group.add_argument("--no-plot", action="store_true", help="draw nothing")


def plot_path(arguments: argparse.Namespace) -> contextlib.AbstractContextManager[Path | None]:
    """Where to draw: by default beside the output, or with none in the current folder."""
    if arguments.plot is not None:
        check_plot(arguments.plot)
        return contextlib.nullcontext(Path(arguments.plot))
    beside = Path(arguments.output or "beam-evaluation")
    # A plot that nobody asked for must not fail the run, nor land beside a device such as /dev/null.
    if arguments.no_plot or (is_special(beside) if arguments.output else not os.access(".", os.W_OK)):
        return contextlib.nullcontext()
    if beside.suffix == ".png":
        raise InputError(f"the plot would overwrite {beside}; give --plot another name")
    return side_file(beside.with_suffix(".png"))


def checkpoint_path(arguments: argparse.Namespace) -> contextlib.AbstractContextManager[Path | None]:
    """The given checkpoint; or one beside the output, which goes once the run has ended well."""
    if arguments.checkpoint is None:
        return passing_checkpoint(arguments.output)
    return contextlib.nullcontext(Path(arguments.checkpoint))


def _environment(name: str) -> Any:
    import gymnasium

    if name.startswith("kiwicha/"):
        importlib.import_module("kiwicha.sw.beam")
    try:
        return gymnasium.make(name)
    except (gymnasium.error.Error, ImportError, ValueError) as error:
        raise InputError(f"cannot make the environment {name}: {error}") from None


def _train(arguments: argparse.Namespace) -> None:
    from kiwicha.sw.learning.plot import plot_learning

    config, options = config_from(arguments, ActorConfig), device_options(arguments)
    settings = settings_from(arguments, DdpgSettings())
    with plot_path(arguments) as plot, checkpoint_path(arguments) as checkpoint:
        with _environment(arguments.environment) as environment, progress() as update:
            training = train_policy(
                environment,
                arguments.steps,
                settings,
                seed=arguments.seed,
                validate_every=arguments.validate_every,
                checkpoint=checkpoint,
                progress=update,
                config=config,
                device=arguments.device,
                **options,
            )
        training.best.save(arguments.output)
        if plot is not None:
            plot_learning(training, plot)
    step, best = max(training.validations, key=lambda validation: validation[1])
    figures = {"return": best, "best_step": step, "steps": training.episodes[-1][0]}
    report(arguments, figures | {"episodes": len(training.episodes), "plot": plot})


def _serve(arguments: argparse.Namespace) -> None:
    config, options = config_from(arguments, ActorConfig), device_options(arguments)
    settings = settings_from(arguments, DdpgSettings()) if arguments.ddpg or arguments.paper else None
    unkept = not (arguments.policy or arguments.output or arguments.checkpoint)
    with (
        side_file(_SERVED, precious=True) if unkept else contextlib.nullcontext(arguments.output) as output,
        PolicyServer(
            None if arguments.policy is None else StoredPolicy.load(arguments.policy),
            host=arguments.host,
            port=arguments.port,
            timeout=arguments.timeout,
            settings=settings,
            seed=arguments.seed,
            output=output,
            checkpoint=arguments.checkpoint,
            config=config,
            device=arguments.device,
            accept_loss=arguments.accept_loss,
            **options,
        ) as server,
    ):
        server.serve()
    report(arguments, server.counts | ({"policy": output} if unkept and output.exists() else {}))


def _connect(arguments: argparse.Namespace) -> None:
    require("--episodes", arguments.episodes, 1, 10**7, whole=True)
    require("--seed", arguments.seed, 0, 2**62, whole=True)
    seeds = range(arguments.seed, arguments.seed + arguments.episodes)
    with _environment(arguments.environment) as environment, progress() as update:
        address = {"host": arguments.host, "port": arguments.port}
        returns = play_remote(environment, seeds, learn=not arguments.no_learn, progress=update, **address)
    figures = {"mean_return": statistics.fmean(returns), "last_return": returns[-1], "episodes": len(returns)}
    report(arguments, figures | ({"returns": returns} if arguments.json else {}))


def register(commands: Any) -> None:
    train = add_command(commands, "train", _train, "train a policy by DDPG on an environment", device=True)
    serve = add_command(commands, "serve", _serve, "act, and learn, for environments over TCP", device=True)
    connect = add_command(commands, "connect", _connect, "run an environment as the server's client")
    for parser in (train, connect):
        parser.add_argument("environment", metavar="ENV", help="a gymnasium id, such as Pendulum-v1")
    for parser in (serve, connect):
        parser.add_argument("--host", default="127.0.0.1", help="the server's address (default: %(default)s)")
        parser.add_argument("--port", type=int, default=DEFAULT_PORT, help="its port (default: %(default)s)")

    train.add_argument("-o", "--output", required=True, metavar="POLICY", help="the best validated policy")
    train.add_argument("--steps", type=int, default=20_000, help="of the environment (default: %(default)s)")
    train.add_argument("--validate-every", type=int, default=2000, metavar="STEPS", help="default: 2000")
    add_learning_options(train)
    add_plot_options(train, "the learning curve", "a PNG beside the policy")

    serve.add_argument("policy", nargs="?", metavar="POLICY", help="a trained policy (default: learn one)")
    serve.add_argument(
        "-o", "--output", metavar="POLICY", help=f"the latest learnt policy (default: {_SERVED})"
    )
    serve.add_argument(
        "--timeout", type=float, default=600, metavar="SECONDS", help="drop a silent client (default: 600)"
    )
    serve.add_argument(
        "--accept-loss", action="store_true", help="serve a policy even if the core is poor at it"
    )
    add_learning_options(serve)

    connect.add_argument("--episodes", type=int, default=100, help="default: %(default)s")
    connect.add_argument("--seed", type=int, default=0, help="of the first episode (default: 0)")
    connect.add_argument("--no-learn", action="store_true", help="ask for no exploration and no learning")
