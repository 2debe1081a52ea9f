"""`kiwicha explore`."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from kiwicha.hw.config import InputError
from kiwicha.hw.dla import DlaConfig
from kiwicha.sw.files import is_special, named_or_side_file
from kiwicha.sw.flow import Part, find_part
from kiwicha.sw.flow.parts import DEFAULT_PART
from kiwicha.sw.plots import check_plot

from .common import add_common_options, print_table, progress, report

_TABLE = "explore.csv"
_COLUMNS = {
    "estimated_cycles": "cycles",
    "estimated_luts": "LUTs",
    "estimated_dsps": "DSPs",
    "estimated_brams": "RAMs",
    "fmax_mhz": "routed MHz",
    "estimated_frames_per_second": "frames/s",
}


def _configs(arguments: argparse.Namespace, part: Part) -> list[dict[str, Any]]:
    from kiwicha.sw.explore import default_configs, swept_configs

    fixed, sweep = DlaConfig.parse_settings(arguments.set), {}
    for text in arguments.sweep:
        key, equals, values = (piece.strip() for piece in text.partition("="))
        if not equals or key in sweep or key in fixed:
            raise InputError(f"cannot sweep {text!r}; write KEY=VALUE,VALUE,... and name each key once")
        sweep[key] = [DlaConfig.parse_settings([f"{key}={value}"])[key] for value in values.split(",")]
    if not sweep and arguments.preset is None:
        return default_configs(part, fixed)
    return swept_configs(dataclasses.asdict(DlaConfig.preset(arguments.preset or "small")) | fixed, sweep)


def _explore(arguments: argparse.Namespace) -> None:
    from kiwicha.sw.explore import explore, plot_pareto, write_csv
    from kiwicha.sw.explore.report import describe, row
    from kiwicha.sw.net.images import read_inputs
    from kiwicha.sw.net.onnx import read_graph

    part = find_part(arguments.part)
    if arguments.plot is not None:
        check_plot(arguments.plot)
    elif arguments.output is not None and Path(arguments.output).suffix == ".png":
        raise InputError(f"the table {arguments.output} and its plot need names of their own")
    configs, graph = _configs(arguments, part), read_graph(arguments.model)
    frames = arguments.calibration and read_inputs(arguments.calibration, graph.inputs, None)
    options = {key: getattr(arguments, key) for key in ("route", "seed", "jobs", "scheduler", "cache")}
    with named_or_side_file(arguments.output, _TABLE) as table:
        beside = Path(_TABLE) if is_special(table) else table
        with named_or_side_file(arguments.plot, beside.with_suffix(".png")) as plot, progress() as update:
            points = explore(graph, part.name, configs, calibration=frames, progress=update, **options)
            write_csv(points, table)
            plot_pareto(points, plot, f"{Path(arguments.model).name} on the {part.name}")

    front = sorted((point for point in points if point.pareto), key=lambda point: point.cycles or 0)
    figures: dict[str, Any] = {"part": part.name, "csv": str(table), "plot": str(plot), "points": len(points)}
    for status in ("fits", "too large", "invalid", "failed"):
        figures[status.replace(" ", "_")] = sum(point.status == status for point in points)
    if arguments.json:
        figures["pareto"] = [row(point) for point in front]
    else:
        rows = ([describe(point, points), *(row(point)[key] for key in _COLUMNS)] for point in front)
        print_table(["Pareto front (estimates)", *_COLUMNS.values()], rows)
        print()
    report(arguments, figures)
    if figures["failed"] and not front:
        raise OSError(f"no point gave a result; {table} says why")


def register(command: argparse.ArgumentParser) -> None:
    add_common_options(command, _explore)
    add = command.add_argument
    add("model", metavar="MODEL.onnx")
    add("--part", default=DEFAULT_PART, help="an ECP5 (default: %(default)s), XCZU3EG, XCZU9EG or 5CSEBA6")
    add(
        "--sweep",
        action="append",
        default=[],
        metavar="KEY=VALUE,...",
        help="try these values on the preset, instead of a grid that suits the part (repeatable)",
    )
    add("--calibration", action="append", metavar="FILE", help="typical frames (default: random ones)")
    add(
        "--route", type=int, default=0, metavar="N", help="place and route the N quickest of the Pareto front"
    )
    add("--seed", type=int, default=1, help="of the placer (default: 1)")
    add("-o", "--output", metavar="FILE.csv", help=f"(default: {_TABLE})")
    add("--plot", metavar="FILE.png", help="(default: beside the CSV file)")
    add("--jobs", type=int, metavar="N", help="local processes (default: one for each processor)")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster instead")
    add("--cache", metavar="DIR", help="where results are kept (default: in KIWICHA_CACHE)")
