"""Copy registers that drive many loads, each copy near its share of them.

Vendor tools do this by themselves. Yosys merges the copies that a design asks for, and nextpnr then routes
one net from load to load across the chip.
"""

import copy
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .netlist import Pin, connections
from .parts import FLIP_FLOPS_IN_A_TILE

_MOST_LOAD = 64
# A pin of a LUT RAM is four LUTs' pins, and a block's pin is far from the next block's.
_LOADS = {"TRELLIS_DPR16X4": 4, "MULT18X18D": 4, "DP16KD": 6}


def _shares(pins: Sequence[Pin], places: NDArray[np.complex128], load: float) -> Iterator[Sequence[Pin]]:
    """`pins`, halved across their longer side until each part is light enough."""
    if load <= _MOST_LOAD:
        yield pins
        return
    spots = places[[pin.cell for pin in pins]]
    order = np.argsort(max(spots.real, spots.imag, key=np.ptp), kind="stable")
    for half in np.array_split(order, 2):
        yield from _shares([pins[n] for n in half], places, load / 2)


def replicate_registers(module: dict[str, Any], places: NDArray[np.complex128], *, few_resets: bool) -> None:
    """Add the copies to `module`, whose cells are expected at `places`.

    Flip-flops on different copies of a reset cannot share a tile. With `few_resets`, a reset's load is
    counted in tiles, so it gets fewer copies.
    """
    names, cells = list(module["cells"]), list(module["cells"].values())
    drivers, sinks = connections(cells)
    named = (net for wire in module["netnames"].values() for net in wire["bits"] if isinstance(net, int))
    fresh = itertools.count(max([*drivers, *sinks, *named]) + 1)

    def is_register(net: int) -> bool:
        return net in drivers and cells[drivers[net]]["type"] == "TRELLIS_FF"

    def load_of(pin: Pin) -> float:
        if few_resets and pin.port == "LSR":
            return 1 / FLIP_FLOPS_IN_A_TILE
        return _LOADS.get(cells[pin.cell]["type"], 1)

    for net, driver in drivers.items():
        # After logic, the longer wires to the copies could cost more than they save.
        if not is_register(net) or not is_register(cells[driver]["connections"]["DI"][0]):
            continue
        load = sum(map(load_of, sinks[net]))
        for number, share in enumerate(list(_shares(sinks[net], places, load))[1:]):
            module["cells"][f"{names[driver]}_copy{number}"] = twin = copy.deepcopy(cells[driver])
            twin["connections"]["Q"] = [output := next(fresh)]
            for pin in share:
                cells[pin.cell]["connections"][pin.port][pin.bit] = output
