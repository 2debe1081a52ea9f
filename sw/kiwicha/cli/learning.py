"""`kiwicha actor train`, `serve` and `connect`, and the options that `kiwicha beam train` shares."""

import argparse
import contextlib
import dataclasses
import importlib
import ipaddress
import logging
import os
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kiwicha.hw.actor import ActorConfig
from kiwicha.hw.config import InputError
from kiwicha.sw.actor import StoredPolicy
from kiwicha.sw.actor.policy import require
from kiwicha.sw.files import check_writable
from kiwicha.sw.learning import DdpgSettings, PolicyServer, play_remote, train_policy
from kiwicha.sw.learning.protocol import DEFAULT_PORT
from kiwicha.sw.plots import check_plot

from .common import add_command, config_from, device_options, progress, report

_log = logging.getLogger("kiwicha")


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


def plot_path(arguments: argparse.Namespace, output: str | None) -> str | None:
    """Where to draw, checked: by default beside `output`, or with none in the current folder."""

    if output is not None:
        check_writable(output)
    beside = Path(output or "beam-evaluation")
    # A plot that nobody asked for must not fail the run, nor land beside a device such as /dev/null.
    unfit = (beside.exists() and not beside.is_file()) if output else not os.access(".", os.W_OK)
    if arguments.no_plot or (arguments.plot is None and unfit):
        return None
    path = arguments.plot or str(beside.with_suffix(".png"))
    if output is not None and Path(path).resolve() == Path(output).resolve():
        raise InputError(f"the plot would overwrite {output}; give --plot another name")
    check_plot(path)
    return path


@contextlib.contextmanager
def checkpoint_path(arguments: argparse.Namespace) -> Iterator[str]:
    """The given checkpoint; or one beside the output, which goes once the run has ended well."""
    path = arguments.checkpoint or f"{arguments.output}.checkpoint"
    if Path(path).resolve() == Path(arguments.output).resolve():
        raise InputError(f"the policy would overwrite the checkpoint {path}; give them different names")
    files = Path(path), Path(f"{path}.search")
    try:
        yield path
    except KeyboardInterrupt:
        if any(file.exists() for file in files):
            _log.info("Interrupted; the same command resumes from %s", path)
        raise
    if arguments.checkpoint is None:
        for file in files:
            file.unlink(missing_ok=True)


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
    settings, plot = settings_from(arguments, DdpgSettings()), plot_path(arguments, arguments.output)
    with checkpoint_path(arguments) as checkpoint, _environment(arguments.environment) as environment:
        with progress() as update:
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
    with PolicyServer(
        None if arguments.policy is None else StoredPolicy.load(arguments.policy),
        host=arguments.host,
        port=arguments.port,
        timeout=arguments.timeout,
        settings=settings,
        seed=arguments.seed,
        output=arguments.output,
        checkpoint=arguments.checkpoint,
        config=config,
        device=arguments.device,
        **options,
    ) as server:
        if not ipaddress.ip_address(server.address[0]).is_loopback:
            _log.warning("the server has no authentication; anyone who reaches this port can use it")
        if not (arguments.policy or arguments.output or arguments.checkpoint):
            _log.warning("what the server learns will be lost; keep it with --output or --checkpoint")
        server.serve()
    report(arguments, server.counts)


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
    serve.add_argument("-o", "--output", metavar="POLICY", help="keep the latest learnt policy here")
    serve.add_argument(
        "--timeout", type=float, default=600, metavar="SECONDS", help="drop a silent client (default: 600)"
    )
    add_learning_options(serve)

    connect.add_argument("--episodes", type=int, default=100, help="default: %(default)s")
    connect.add_argument("--seed", type=int, default=0, help="of the first episode (default: 0)")
    connect.add_argument("--no-learn", action="store_true", help="ask for no exploration and no learning")
