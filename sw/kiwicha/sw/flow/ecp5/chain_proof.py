"""Prove that the carry chains and LUTs of `chains.py` compute what the adders and tables did.

An adder is proved a bit at a time: for each pair of carries, the adder's and the chain's, that can reach a
bit, and for all values of that bit's operands.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..netlist import Cell

Values = dict[Any, int]
_Half = tuple[dict[str, list[Any]], str]
"""A cell's ports, and what ends the names of those of one LUT."""


class _Proof:
    def __init__(self, before: dict[str, Cell], added: Iterable[Cell]) -> None:
        inverters = (cell["connections"] for cell in before.values() if cell["type"] == "$not")
        self._inverses = {
            net: source for ports in inverters for source, net in zip(ports["A"], ports["Y"], strict=False)
        }
        self._drivers: dict[Any, _Half] = {
            ports[output][0]: (ports, side)
            for ports in (cell["connections"] for cell in added)
            for output, side in (("Z", ""), ("S0", "0"), ("S1", "1"), ("COUT", "1"))
            if output in ports
        }

    def _source(self, net: Any) -> Any:
        return self._source(self._inverses[net]) if net in self._inverses else net

    def _value(self, net: Any, values: Values) -> int:
        if net in self._inverses:
            return 1 - self._value(self._inverses[net], values)
        return int(net == "1") if isinstance(net, str) else values[net]

    def _cases(self, nets: Sequence[Any], halves: Sequence[_Half]) -> Iterator[Values]:
        """Each way to set `nets`, and whatever else `halves` read."""
        read = [*nets, *(ports[pin + side][0] for ports, side in halves for pin in "ABCD")]
        free = list({net for net in map(self._source, read) if not isinstance(net, str)})
        return (dict(zip(free, bits, strict=True)) for bits in itertools.product((0, 1), repeat=len(free)))

    def _outputs(self, half: _Half, values: Values, carry: int) -> tuple[int, int]:
        """The result and the carry out. A plain LUT leaves the carry alone."""
        ports, side = half
        row = sum(self._value(ports[pin + side][0], values) << at for at, pin in enumerate("ABCD"))
        passes, made = (int(ports[f"INIT{side}"][at]) for at in (row, row % 4))
        return (passes ^ carry, carry if passes else made) if side else (passes, carry)

    def _chain(self, last: _Half) -> list[_Half]:
        """From the chain's start to `last`."""
        ports, side = last
        if side == "1":
            return [*self._chain((ports, "0")), last]
        return [*self._chain(self._drivers[ports["CIN"][0]]), last] if "CIN" in ports else [last]

    def adds(self, cell: Cell) -> bool:
        sums, subtracts = cell["connections"]["Y"], int(cell["type"] == "$sub")
        first, *others = self._chain(self._drivers[sums[-1]])
        # The chain's first LUT gives no sum. If it takes the lowest bit, a plain LUT gives that.
        steps = [[half] for half in others]
        steps = [[self._drivers[sums[0]]], *steps] if len(steps) < len(sums) else steps
        if [halves[0] for halves in steps] != [self._drivers[net] for net in sums]:
            return False
        steps[0].insert(0, first)

        carries = {(subtracts, 0), (subtracts, 1)}
        for a, b, halves in zip(_extended(cell, "A"), _extended(cell, "B"), steps, strict=False):
            reached = set[tuple[int, int]]()
            for (right, carry), values in itertools.product(carries, self._cases((a, b), halves)):
                total, result = self._value(a, values) + (self._value(b, values) ^ subtracts) + right, None
                for half in halves:
                    result, carry = self._outputs(half, values, carry)
                if result != total % 2:
                    return False
                reached.add((total // 2, carry))
            carries = reached
        return True

    def looks_up(self, cell: Cell) -> bool:
        ports = cell["connections"]
        lut, rows = self._drivers[ports["Y"][0]], [*ports["A"], *"0" * 16]
        for values in self._cases(ports["B"], [lut]):
            row = sum(self._value(net, values) << at for at, net in enumerate(ports["B"]))
            if self._outputs(lut, values, 0)[0] != self._value(rows[row], values):
                return False
        return True


def _extended(cell: Cell, port: str) -> Iterator[Any]:
    nets = cell["connections"][port]
    is_signed = nets and int(cell["parameters"][f"{port}_SIGNED"], 2)
    return itertools.chain(nets, itertools.repeat(nets[-1] if is_signed else "0"))


def unproved(before: dict[str, Cell], after: dict[str, Cell]) -> str | None:
    """In words, the first of the cells `before` that those `after` do not stand in for."""
    proof = _Proof(before, (cell for name, cell in after.items() if cell["type"].startswith("boxed_")))
    proofs = {"$add": proof.adds, "$sub": proof.adds, "$shr": proof.looks_up}
    for name, cell in before.items():
        try:
            if after.get(name) != cell and not proofs[cell["type"]](cell):
                return f"{name} is mapped to cells that compute something else"
        except KeyError:
            return f"{name}, or a result of it, is gone"
    return None
