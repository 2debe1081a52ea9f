"""Copy registers that drive many loads, each copy near its share of them.

Vendor tools do this by themselves. Yosys merges the copies that a design asks for, and nextpnr then routes
one net from load to load across the chip.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..netlist import Cell, Pin, connections, fresh_nets, inputs_of
from .cells import FLIP_FLOPS_IN_A_TILE

_MOST_LOAD = 64
# A pin of a LUT RAM is four LUTs' pins, and a block's pin is far from the next block's.
_LOADS = {"TRELLIS_DPR16X4": 4, "MULT18X18D": 4, "DP16KD": 6}
_LOGIC = ("LUT4", "CCU2C", "PFUMX", "L6MUX21", "MULT18X18D")
_CLOCKS = ("CLK", "CLKA", "CLKB", "WCK", "SCLK")


def _shares(pins: Sequence[Pin], places: NDArray[np.complex128], load: float) -> Iterator[Sequence[Pin]]:
    """`pins`, halved across their longer side until each part is light enough."""
    if load <= _MOST_LOAD:
        yield pins
        return
    spots = places[[pin.cell for pin in pins]]
    order = np.argsort(max(spots.real, spots.imag, key=np.ptp), kind="stable")
    for half in np.array_split(order, 2):
        yield from _shares([pins[n] for n in half], places, load / 2)


def _is_fed_from_elsewhere(register: Cell, cells: Sequence[Cell], drivers: dict[int, int]) -> bool:
    """Whether a pin, or anything on another clock, reaches the data or enable of `register` through logic."""
    clock = register["connections"]["CLK"]
    waiting = [net for port in ("DI", "CE") for net in register["connections"].get(port, ())]
    seen = set[int]()
    while waiting:
        if isinstance(net := waiting.pop(), str) or net in seen:
            continue
        seen.add(net)
        if net not in drivers:
            return True
        cell = cells[drivers[net]]
        inputs = inputs_of(cell)
        if cell["type"] in _LOGIC:
            waiting += [net for nets in inputs.values() for net in nets]
        elif clock not in (nets for port, nets in inputs.items() if port in _CLOCKS):
            return True
    return False


def _may_copy(net: int, cells: Sequence[Cell], drivers: dict[int, int]) -> bool:
    """Whether `net` leaves a register that another feeds directly, and that is no part of a synchroniser.

    After logic, the longer wires to the copies could cost more than they save. Copies of a synchroniser's
    first or second stage could each settle to another value.
    """

    def register_of(net: int) -> Cell | None:
        return cells[drivers[net]] if net in drivers and cells[drivers[net]]["type"] == "TRELLIS_FF" else None

    if not (register := register_of(net)) or not (feeder := register_of(register["connections"]["DI"][0])):
        return False
    # The first stage of a reset's synchroniser takes in a constant, once it is let go at any moment.
    ends_a_reset = feeder["parameters"].get("SRMODE") == "ASYNC" and not register_of(
        feeder["connections"]["DI"][0]
    )
    return not ends_a_reset and not any(
        _is_fed_from_elsewhere(each, cells, drivers) for each in (register, feeder)
    )


def replicate_registers(module: dict[str, Any], places: NDArray[np.complex128]) -> None:
    """Add the copies to `module`, whose cells are expected at `places`.

    Flip-flops on different copies of a reset cannot share a tile, so a reset's load is counted in half
    tiles, and it gets fewer copies.
    """
    names, cells = list(module["cells"]), list(module["cells"].values())
    drivers, sinks = connections(cells)
    fresh = fresh_nets(module)

    def load_of(pin: Pin) -> float:
        if pin.port == "LSR":
            return 2 / FLIP_FLOPS_IN_A_TILE
        return _LOADS.get(cells[pin.cell]["type"], 1)

    loads = {net: sum(map(load_of, sinks[net])) for net in drivers}
    busy = [net for net in drivers if loads[net] > _MOST_LOAD and _may_copy(net, cells, drivers)]
    for net in busy:
        driver, load = drivers[net], loads[net]
        for number, share in enumerate(list(_shares(sinks[net], places, load))[1:]):
            module["cells"][f"{names[driver]}_copy{number}"] = twin = copy.deepcopy(cells[driver])
            twin["connections"]["Q"] = [output := next(fresh)]
            for pin in share:
                cells[pin.cell]["connections"][pin.port][pin.bit] = output
