"""The cells of a flat netlist in Yosys's JSON, and who drives whom."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

Cell = dict[str, Any]


class Pin(NamedTuple):
    cell: int
    port: str
    bit: int


def connections(cells: Sequence[Cell]) -> tuple[dict[int, int], dict[int, list[Pin]]]:
    """For each net, the index of the cell that drives it, and the pins that read it."""
    drivers: dict[int, int] = {}
    sinks: defaultdict[int, list[Pin]] = defaultdict(list)
    for index, cell in enumerate(cells):
        for port, nets in cell["connections"].items():
            for bit, net in enumerate(nets):
                if isinstance(net, str):  # A constant.
                    continue
                if cell["port_directions"][port] == "output":
                    drivers[net] = index
                else:
                    sinks[net].append(Pin(index, port, bit))
    return drivers, sinks


def top_module(design: dict[str, Any]) -> dict[str, Any]:
    return next(module for module in design["modules"].values() if "top" in module["attributes"])


def lut_buffer(source: int, output: int | None) -> Cell:
    """A LUT that passes one net on, to another or to nothing."""
    nets = {"A": ["0"], "B": ["0"], "C": ["0"], "D": [source], "Z": [] if output is None else [output]}
    return {
        "type": "LUT4",
        "parameters": {"INIT": "1" * 8 + "0" * 8},
        "attributes": {},
        "port_directions": {port: "output" if port == "Z" else "input" for port in nets},
        "connections": nets,
    }
