"""The cells of a flat netlist in Yosys's JSON, and who drives whom."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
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


def inputs_of(cell: Cell) -> dict[str, list[Any]]:
    """The nets on each port that is no output."""
    outputs = outputs_of(cell)
    return {port: nets for port, nets in cell["connections"].items() if port not in outputs}


def outputs_of(cell: Cell) -> dict[str, list[Any]]:
    return {
        port: nets for port, nets in cell["connections"].items() if cell["port_directions"][port] == "output"
    }


def top_module(design: dict[str, Any]) -> dict[str, Any]:
    return next(module for module in design["modules"].values() if "top" in module["attributes"])


def fresh_nets(module: dict[str, Any]) -> Iterator[int]:
    """Numbers that no net of `module` has."""
    wires = [wire["bits"] for wire in module["netnames"].values()]
    wires += [nets for cell in module["cells"].values() for nets in cell["connections"].values()]
    return itertools.count(1 + max(net for nets in wires for net in nets if isinstance(net, int)))
