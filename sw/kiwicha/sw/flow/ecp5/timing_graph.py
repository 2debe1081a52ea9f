"""The wires of a packed netlist, and the steps that signals take through it, with nextpnr's delays.

The delays are those of the quickest grade. Only their ratios matter, and nextpnr has the last word.
"""

import graphlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..netlist import Cell, connections, outputs_of

_PIN_NS, _BRANCH_NS = 0.38, 0.04
"""What the shortest wire takes, and what each doubling of its net's loads adds."""
_CLOCKS = ("CLK", "WCK")
_DEDICATED = ("FCI", "DI", "WD", "WAD0", "WAD1", "WAD2", "WAD3")
"""Pins of a slice that need no wire."""
_FROM_CLOCK_NS = {"TRELLIS_FF": 0.35, "DP16KD": 1.4, "MULT18X18D": 0.5}
_LUT_NS = {"F": 0.14, "FCO": 0.28}
_CARRY_NS = {"F": 0.26, "FCO": 0.022}
_MULTIPLY_NS = 2.2
_SET_UP_NS = 0.2
"""Of enables, resets and the pins of blocks."""


class Wire(NamedTuple):
    driver: int
    load: int
    net: int


class Step(NamedTuple):
    """From one net to another, over a `wire` or -1, and through a cell."""

    start: object
    end: object
    wire: int
    cell_ns: float


def _is_registered(cell: Cell, *registers: str) -> bool:
    return all(cell["parameters"].get(f"REG_{name}_CLK", "NONE") != "NONE" for name in registers)


def _onwards(index: int, cell: Cell, port: str) -> Iterator[tuple[object, float]]:
    """Where a signal at `port` goes in the same cycle, and how long that takes."""
    if cell["type"] == "TRELLIS_COMB" and not port.startswith("W"):
        for output, nets in outputs_of(cell).items():
            yield from ((net, (_CARRY_NS if port == "FCI" else _LUT_NS)[output]) for net in nets)
    elif cell["type"] == "MULT18X18D" and not _is_registered(cell, "INPUTA", "INPUTB"):
        yield "end" if _is_registered(cell, "OUTPUT") else ("product", index), _MULTIPLY_NS
    else:
        yield "end", 0 if port in ("DI", "M") else _SET_UP_NS


def _launches(index: int, cell: Cell) -> Iterator[Step]:
    """The steps to the outputs of a cell that holds registers."""
    start, delay = "clock", _FROM_CLOCK_NS[cell["type"]]
    if cell["type"] == "MULT18X18D" and not _is_registered(cell, "OUTPUT"):
        start, delay = (
            (start, delay + _MULTIPLY_NS) if _is_registered(cell, "INPUTA") else (("product", index), 0)
        )
    return (Step(start, net, -1, delay) for nets in outputs_of(cell).values() for net in nets)


def timing_graph(cells: Sequence[Cell]) -> tuple[list[Wire], list[Step]]:
    """Nets are numbered from 0 in the steps, which come in the order that signals take them."""
    drivers, sinks = connections(cells)
    wires: dict[Wire, int] = {}
    steps = [
        step
        for at, cell in enumerate(cells)
        if cell["type"] in _FROM_CLOCK_NS
        for step in _launches(at, cell)
    ]
    for net, driver in drivers.items():
        if cells[driver]["type"] == "TRELLIS_COMB" and not any(
            nets
            for port, nets in cells[driver]["connections"].items()
            if not port.startswith("F") or port == "FCI"
        ):
            continue  # A constant, which is never late.
        for load, port, _ in sinks[net]:
            cell, wire = cells[load], -1
            if port.startswith(_CLOCKS):
                continue
            if not (cell["type"].startswith("TRELLIS") and port in _DEDICATED):
                wire = wires.setdefault(Wire(driver, load, net), len(wires))
            least = _PIN_NS + _BRANCH_NS * len(sinks[net]).bit_length() if wire >= 0 else 0
            steps += [Step(net, end, wire, least + ns) for end, ns in _onwards(load, cell, port)]

    earlier = defaultdict(list)
    for step in steps:
        earlier[step.end].append(step.start)
    order = {net: at for at, net in enumerate(graphlib.TopologicalSorter(earlier).static_order())}
    return list(wires), sorted(Step(order[start], order[end], wire, ns) for start, end, wire, ns in steps)
