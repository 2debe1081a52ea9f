"""Loosen deep logic with LUTs that do nothing, so that the router finds room there.

nextpnr's placer does not look at congestion. It packs logic that is many LUTs deep into every site of a
patch, as that shortens the slowest paths. On a full chip such a patch, LiteX's processor above all, then
cannot be routed. An idle LUT takes a site beside the one that it listens to, and needs only one wire.
"""

import graphlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..netlist import Cell, connections
from .cells import lut_buffer
from .edits import editing

_DEEP = 5


def _longest_chains(neighbours: Mapping[int, list[int]]) -> dict[int, int]:
    """For each LUT, the most LUTs on a way from it through `neighbours`, itself included."""
    lengths: dict[int, int] = {}
    for lut in graphlib.TopologicalSorter(neighbours).static_order():
        lengths[lut] = 1 + max((lengths[each] for each in neighbours[lut]), default=0)
    return lengths


def pad_deep_logic(netlist: Path) -> int:
    """Add idle LUTs to a flat netlist in Yosys's JSON, in place. Returns how many."""
    with editing(netlist) as top:
        padded = _deep_nets(list(top["cells"].values()))
        top["cells"] |= {f"padding_{net}": lut_buffer(net, None) for net in padded}
    return len(padded)


def _deep_nets(cells: Sequence[Cell]) -> list[int]:
    _, sinks = connections(cells)
    outputs = {at: cell["connections"]["Z"][0] for at, cell in enumerate(cells) if cell["type"] == "LUT4"}
    after = {lut: [pin.cell for pin in sinks[net] if pin.cell in outputs] for lut, net in outputs.items()}
    before: dict[int, list[int]] = {lut: [] for lut in outputs}
    for lut, readers in after.items():
        for reader in readers:
            before[reader].append(lut)
    behind, ahead = _longest_chains(before), _longest_chains(after)

    # On a net with more readers, an idle LUT could lie anywhere between them.
    return [
        net
        for lut, net in outputs.items()
        if behind[lut] + ahead[lut] - 1 >= _DEEP and after[lut] and len(sinks[net]) <= 2
    ]
