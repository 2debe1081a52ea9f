"""Map the adders and small tables of a netlist onto an ECP5's cells, one for one.

Left to itself, Yosys merges adders into compressors of LUTs, which are larger, and nextpnr spends two LUTs
to start each carry chain and two to end it. Here a chain takes one LUT more than its sum has bits.
"""

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .chain_proof import unproved
from .edits import refuse_difference

Net = int | str
"""As in Yosys's JSON: a number, or one of the constants "0", "1" and "x"."""
Pin = tuple[Net, bool]
"""A net, and whether it is inverted."""

BLACK_BOXES = """\
(* blackbox *) module boxed_CCU2C(
  input [15:0] INIT0, INIT1, input CIN, A0, B0, C0, D0, A1, B1, C1, D1, output S0, S1, COUT
);
endmodule
(* blackbox *) module boxed_LUT4(input [15:0] INIT, input A, B, C, D, output Z);
endmodule
"""
"""The cells go through synthesis as these, so that it leaves them alone."""
_LOW: Pin = "0", False
_SHORTEST_CHAIN = 3


def _truth(function: Callable[..., int], pins: Sequence[Pin]) -> list[Net]:
    """The INIT of a LUT that computes `function` of four `pins`, constant or inverted as they may be."""

    def seen(row: int) -> Iterator[int]:
        for at, (net, inverted) in enumerate(pins):
            yield (net == "1" if isinstance(net, str) else row >> at & 1) ^ inverted

    return [str(function(*seen(row)) & 1) for row in range(16)]


def _ports(pins: Sequence[Pin], suffix: str, unused: str) -> dict[str, list[Net]]:
    nets = (unused if isinstance(net, str) else net for net, _ in pins)
    return {f"{port}{suffix}": [net] for port, net in zip("ABCD", nets, strict=True)}


class _Mapper:
    def __init__(self, module: dict[str, Any]) -> None:
        self.cells: dict[str, Any] = module["cells"]
        ports = [nets for cell in self.cells.values() for nets in cell["connections"].values()]
        named = (wire["bits"] for wire in module["netnames"].values())
        self.fresh = itertools.count(
            1 + max(net for net in itertools.chain(*ports, *named) if isinstance(net, int))
        )
        self.inverses = {
            output: source
            for cell in self.cells.values()
            if cell["type"] == "$not"
            for source, output in zip(cell["connections"]["A"], cell["connections"]["Y"], strict=False)
        }

    def operand(self, cell: dict[str, Any], port: str, width: int) -> list[Pin]:
        nets = cell["connections"][port]
        signed = nets and int(cell["parameters"][f"{port}_SIGNED"], 2)
        nets = (nets + [nets[-1] if signed else "0"] * width)[:width]
        return [(self.inverses.get(net, net), net in self.inverses) for net in nets]

    def lut(self, name: str, function: Callable[..., int], pins: Sequence[Pin], output: Net) -> None:
        # The last pins are the quickest.
        spare = 4 - len(pins)
        pins = [*[_LOW] * spare, *pins]
        ports = _ports(pins, "", "0") | {
            "INIT": _truth(lambda *bits: function(*bits[spare:]), pins),
            "Z": [output],
        }
        self.cells[name] = {"type": "boxed_LUT4", "connections": ports}

    def table(self, name: str, cell: dict[str, Any]) -> None:
        ports = cell["connections"]
        rows = [net == "1" for net in ports["A"]] + [False] * 16
        index = self.operand(cell, "B", len(ports["B"]))
        self.lut(
            name, lambda *bits: rows[sum(bit << at for at, bit in enumerate(bits))], index, ports["Y"][0]
        )

    def adder(self, name: str, cell: dict[str, Any]) -> None:
        sums, carry = list(cell["connections"]["Y"]), cell["type"] == "$sub"
        right = [(net, inverted ^ carry) for net, inverted in self.operand(cell, "B", len(sums))]
        pairs = list(zip(self.operand(cell, "A", len(sums)), right, strict=True))
        # A chain has an even number of LUTs. Its first can make the carry of the lowest bit, but not the sum.
        first = (_LOW, _LOW) if len(sums) % 2 else pairs.pop(0)
        if len(sums) % 2 == 0:
            self.lut(f"{name}.low", lambda a, b: a ^ b ^ carry, first, sums.pop(0))
        start = _truth(
            lambda a, b, *_: int(carry) if first == (_LOW, _LOW) else int(a + b + carry > 1),
            [*first, _LOW, _LOW],
        )
        # With D high, INIT's upper half says whether the carry passes. If not, its lowest bits give it.
        halves = [([*start[:8], *"0" * 8], [*first, _LOW, _LOW], None)]
        for (a, b), output in zip(pairs, sums, strict=True):
            # Only A and B, or C and D, can swap. One operand on each pair leaves the router a choice.
            pins = [a, _LOW, b, _LOW]
            passes, made = _truth(lambda a, _, b, __: a ^ b, pins), _truth(lambda a, *_: a, pins)
            halves.append((made[:8] + passes[8:], pins, output))
        link: dict[str, list[Net]] = {}
        for at in range(0, len(halves), 2):
            ports = dict(link)
            for side, (truth, pins, output) in enumerate(halves[at : at + 2]):
                ports[f"INIT{side}"] = truth
                ports |= _ports(pins, str(side), "1") | ({} if output is None else {f"S{side}": [output]})
            if at + 2 < len(halves):
                link = {"CIN": [next(self.fresh)]}
                ports["COUT"] = link["CIN"]
            self.cells[f"{name}.{at}"] = {"type": "boxed_CCU2C", "connections": ports}


def map_chains(module: dict[str, Any]) -> None:
    """Replace the adders and tables of the flat `module`, which is in Yosys's JSON, by `BLACK_BOXES`."""
    before, mapper = copy.deepcopy(module["cells"]), _Mapper(module)
    for name, cell in list(mapper.cells.items()):
        ports = cell["connections"]
        if cell["type"] in ("$add", "$sub") and len(ports["Y"]) >= _SHORTEST_CHAIN:
            mapper.adder(name, mapper.cells.pop(name))
        elif (
            cell["type"] == "$shr"
            and len(ports["Y"]) == 1
            and len(ports["B"]) <= 4
            and not int(cell["parameters"]["A_SIGNED"], 2)
            and all(isinstance(net, str) for net in ports["A"])
        ):
            mapper.table(name, mapper.cells.pop(name))
    refuse_difference(unproved(before, mapper.cells))


def open_boxes(module: dict[str, Any]) -> None:
    """After synthesis, turn the `BLACK_BOXES` in `module` into the cells that they stand for."""
    for cell in module["cells"].values():
        if not cell["type"].startswith("boxed_"):
            continue
        cell["type"], ports = cell["type"].removeprefix("boxed_"), cell["connections"]
        for port in [port for port in ports if port.startswith("INIT")]:
            cell["parameters"][port] = "".join(reversed(ports.pop(port)))
            del cell["port_directions"][port]
        if cell["type"] == "CCU2C":
            cell["parameters"] |= {"INJECT1_0": "NO", "INJECT1_1": "NO"}
            # A carry that is tied to a constant, or led nowhere, would cost two LUTs.
            for port, direction in ("CIN", "input"), ("COUT", "output"), ("S0", "output"):
                ports.setdefault(port, ["x"])
                cell["port_directions"][port] = direction
