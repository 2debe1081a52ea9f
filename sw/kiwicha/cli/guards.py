"""What holds for every command: it overwrites no input, shares no output, and Ctrl-C ends it."""

import argparse
import contextlib
import itertools
import os
import signal
import threading
from collections.abc import Iterator
from pathlib import Path

from kiwicha.hw.config import InputError
from kiwicha.sw.files import claimed_throughout, protecting

_OUTPUTS = ("output", "plot", "trace")
_READ_THEN_REPLACED = "checkpoint"
_PATIENCE_SECONDS, _ASK_EVERY_SECONDS = 3, 0.1


def _free_texts(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> Iterator[tuple[str, str]]:
    """Each argument of the chosen command that may name a file, with its destination."""
    for action in parser._actions:
        value = getattr(arguments, action.dest, None)
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from _free_texts(command, arguments)
        elif parser.get_default("handler") is not arguments.handler:
            continue
        elif action.choices is None and action.metavar != "NAME" and action.dest != "device":
            for each in value if isinstance(value, list) else [value]:
                if isinstance(each, str | Path):
                    yield "folder" if action.metavar == "DIR" else action.dest, str(each)


@contextlib.contextmanager
def inputs_protected(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> Iterator[None]:
    """Refuse outputs that are inputs or each other, now; and in the block, any other write to an input.

    An argument is an output if it is stored as `output`, `plot` or `trace`, and is no folder. Any other may
    be an input. No other run gets the outputs until the block ends.
    """
    texts = list(dict.fromkeys(_free_texts(parser, arguments)))
    written = [(role, text) for role, text in texts if role in (*_OUTPUTS, _READ_THEN_REPLACED)]
    for (role, path), (other_role, other) in itertools.combinations(written, 2):
        if os.path.realpath(path) == os.path.realpath(other) and path != os.devnull:
            raise InputError(f"--{other_role} would overwrite --{role}, {path}; they need names of their own")
    with protecting(text for role, text in texts if (role, text) not in written):
        with claimed_throughout(path for _, path in written):
            yield


def heed_interrupts() -> None:
    """End the process on Ctrl-C even inside a long call into a library, where Python would not notice."""
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    main_thread, python_runs = threading.get_ident(), threading.Event()
    signal.signal(signal.SIGURG, lambda *_: python_runs.set())

    def python_answers() -> bool:
        # Asking once is not enough: the question may come just before a system call that blocks.
        python_runs.clear()
        for _ in range(round(_PATIENCE_SECONDS / _ASK_EVERY_SECONDS)):
            signal.pthread_kill(main_thread, signal.SIGURG)
            if python_runs.wait(_ASK_EVERY_SECONDS):
                return True
        return False

    def watch() -> None:
        while True:
            if os.read(signals, 1)[0] == signal.SIGINT and not python_answers():
                os._exit(128 + signal.SIGINT)

    threading.Thread(target=watch, daemon=True).start()
