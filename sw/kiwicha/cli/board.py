"""`kiwicha board info` and `simulate`."""

import argparse
import dataclasses
import logging
import sys
import threading
from typing import Any

from kiwicha.hw.boards import BOARDS, find_board
from kiwicha.hw.boards.protocol import DEFAULT_BAUD
from kiwicha.hw.config import InputError
from kiwicha.sw.device import BoardDevice, simulate_board
from kiwicha.sw.flow.bitstream import default_memory_bytes

from .common import add_command, report
from .generate import CORES, core_from


def _info(arguments: argparse.Namespace) -> None:
    with BoardDevice(arguments.port.removeprefix("serial:"), baud=arguments.baud, reset=False) as board:
        facts = dataclasses.asdict(board.description)
    if not arguments.json:
        for key in ("config", "streams"):
            facts[key] = [f"{name}={value}" for name, value in facts[key].items()]
    report(arguments, facts)


def _simulate(arguments: argparse.Namespace) -> None:
    core, board = core_from(arguments), find_board(arguments.board)
    if arguments.memory_kib is not None and not 0 <= arguments.memory_kib <= 4096:
        raise InputError(f"--memory-kib must be from 0 to 4096, not {arguments.memory_kib}")
    memory = default_memory_bytes(core, board) if arguments.memory_kib is None else arguments.memory_kib << 10
    with simulate_board(type(core), core.config, memory_bytes=memory) as simulated:
        report(arguments, {"device": f"serial:{simulated.port}", "memory_bytes": memory})
        sys.stdout.flush()
        logging.getLogger("kiwicha").info("Give that to --device in another terminal. Ctrl-C ends this")
        threading.Event().wait()


def register(subparsers: Any) -> None:
    summary = "boards on a serial port"
    group = subparsers.add_parser("board", help=summary, description=summary)
    commands = group.add_subparsers(title="commands", metavar="COMMAND", required=True)

    summary = "show what a board holds, without disturbing it"
    info = commands.add_parser("info", help=summary, description=summary)
    info.set_defaults(handler=_info)
    info.add_argument("port", metavar="PORT", help="such as /dev/ttyUSB2")
    info.add_argument("--baud", type=int, default=DEFAULT_BAUD, help="(default: %(default)s)")
    info.add_argument("--json", action="store_true", help="print one JSON object instead of a table")

    simulate = add_command(commands, "simulate", _simulate, "run a board's Verilog behind a pseudo-terminal")
    simulate.add_argument("core", choices=CORES)
    simulate.add_argument("--board", default="ecpix5", metavar="NAME", help=" or ".join(BOARDS))
    simulate.add_argument(
        "--memory-kib", type=int, metavar="KIB", help="(default: as `synth` gives the board)"
    )
