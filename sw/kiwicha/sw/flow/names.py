"""Give the ports and registers of a netlist names that lead back to the source.

Amaranth numbers what it cannot name: `product$17` for the second `product` of a module, `$signal` for a
signal made in a list, and `port$3411$0` for a port that is part of a signal. Here those become
`product_2`, `sum_after_1` and `weights__3`. No logic changes.
"""

# Amaranth's stubs leave out its netlist.
# pyright: reportAttributeAccessIssue=false

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from amaranth.hdl import _nir

_COPY = re.compile(r"\$\d+$")


class _Names:
    """The identifiers of one module, each given out once."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken, self._copies = set(taken), Counter[str]()

    def claim(self, wanted: str) -> str:
        name = wanted = re.sub(r"\W", "_", wanted)
        while name in self._taken:
            self._copies[wanted] += 1
            name = f"{wanted}_{self._copies[wanted] + 1}"
        self._taken.add(name)
        return name


class _Place(NamedTuple):
    """A bit of a signal, or of one of its fields, in a module."""

    module: int
    name: str
    value: Any
    bit: int


def _names_in(netlist: Any, module: Any) -> _Names:
    cells = (netlist.cells[index] for index in module.cells)
    memories = [cell.name for cell in cells if isinstance(cell, _nir.Memory | _nir.Instance)]
    instances = [netlist.modules[index].name[-1] for index in module.submodules]
    return _Names([*module.signal_names.values(), *module.ports, *memories, *instances])


def _places(netlist: Any) -> dict[Any, list[_Place]]:
    """Where each net has a name from the source."""
    places: defaultdict[Any, list[_Place]] = defaultdict(list)
    for index, module in enumerate(netlist.modules):
        for signal, name in module.signal_names.items():
            if name.startswith("$"):
                continue
            for path, field in netlist.signal_fields[signal].items():
                full_name = "__".join([_COPY.sub("", name), *map(str, path)])
                for bit, net in enumerate(field.value):
                    if not net.is_const:
                        places[net].append(_Place(index, full_name, field.value, bit))
    return places


def _describe(value: Any, places: list[_Place], module: int) -> str:
    """`value` by the smallest field that holds it, if possible one of this module."""

    def holds_all(place: _Place) -> bool:
        return tuple(place.value[place.bit : place.bit + len(value)]) == tuple(value)

    best = min(places, key=lambda place: (place.module != module, not holds_all(place), len(place.value)))
    if best.value == value or not holds_all(best):
        return best.name
    return f"{best.name}_bit_{best.bit}" if len(value) == 1 else f"{best.name}_from_bit_{best.bit}"


def _origin(netlist: Any, value: Any, places: dict[Any, list[_Place]], module: int) -> str:
    """A name for a value that has none: that of the nearest named value that it is made from."""
    nets = [net for net in value if not net.is_const]
    if nets and nets[0] in places:
        return _describe(value, places[nets[0]], module)
    waiting, seen = deque((net, 0) for net in nets), {0}
    while waiting:
        net, registers = waiting.popleft()
        if net in places:
            place = min(places[net], key=lambda place: (place.module != module, len(place.value)))
            return f"{place.name}_after_{registers}" if registers else f"from_{place.name}"
        if net.cell not in seen:
            seen.add(net.cell)
            cell = netlist.cells[net.cell]
            registers += isinstance(cell, _nir.FlipFlop)
            waiting.extend((source, registers) for source in _data_of(cell) if not source.is_const)
    return "constant"


def _data_of(cell: Any) -> list[Any]:
    """The nets that a cell computes with, ahead of those that only control it."""
    if isinstance(cell, _nir.FlipFlop):
        return list(cell.data)
    if isinstance(cell, _nir.AssignmentList):
        return [*(net for assignment in cell.assignments for net in assignment.value), *cell.default]
    if isinstance(cell, _nir.Operator) and cell.operator == "m":
        return [*cell.inputs[1], *cell.inputs[2], *cell.inputs[0]]
    return sorted(cell.input_nets())


def name_signals(netlist: Any) -> None:
    """Rename the signals that Amaranth numbered. Call this before it makes ports of them."""
    places = _places(netlist)
    for index, module in enumerate(netlist.modules):
        names = _names_in(netlist, module)
        for signal, name in list(module.signal_names.items()):
            if name.startswith("$"):
                module.signal_names[signal] = names.claim(
                    _origin(netlist, netlist.signals[signal], places, index)
                )
            elif _COPY.search(name):
                module.signal_names[signal] = names.claim(_COPY.sub("", name))


def name_ports(netlist: Any) -> None:
    """Rename the ports that Amaranth numbered, because they are not exactly one signal."""
    places = _places(netlist)
    for index, module in enumerate(netlist.modules):
        names = _names_in(netlist, module)
        module.ports = {
            names.claim(_origin(netlist, port[0], places, index)) if name.startswith("port$") else name: port
            for name, port in module.ports.items()
        }
