"""Edit a flat netlist in Yosys's JSON, and check that it still computes the same.

The flow edits only to help the placer: it adds buffers and copies of registers, and moves readers onto them.
The check knows nothing of how an edit chose them. It undoes whatever was added, and compares what is left.
"""

import contextlib
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .netlist import Cell, inputs_of, outputs_of, top_module

_LUT_INPUTS = "ABCD"


@contextlib.contextmanager
def editing(netlist: Path) -> Iterator[dict[str, Any]]:
    """The top module, to change. It is saved only if it means what it did."""
    text = netlist.read_text()
    design = json.loads(text)
    yield top_module(design)
    if fault := difference(top_module(json.loads(text)), top_module(design)):
        raise OSError(f"an edit of the netlist changed its meaning, which is a fault in Kiwicha: {fault}")
    netlist.write_text(json.dumps(design))


def _buffered_net(cell: Cell) -> Any:
    """The one net that a LUT passes on unchanged, if that is what it does."""
    inputs = [cell["connections"][port][0] for port in _LUT_INPUTS]
    nets = {net for net in inputs if net not in ("0", "1")}
    table = int(cell["parameters"]["INIT"], 2)
    for level in 0, 1:
        row = sum((level if net in nets else int(net)) << place for place, net in enumerate(inputs))
        if len(nets) != 1 or table >> row & 1 != level:
            return None
    return nets.pop()


def difference(before: dict[str, Any], after: dict[str, Any]) -> str | None:
    """In words, the first way in which the module `after` may not behave as `before`."""
    old, new = before["cells"], after["cells"]
    if after["ports"] != before["ports"]:
        return "the ports differ"
    if lost := old.keys() - new.keys():
        return f"{min(lost)} is gone"
    added = {name: cell for name, cell in new.items() if name not in old}
    outputs = {
        name: [net for nets in outputs_of(cell).values() for net in nets] for name, cell in added.items()
    }
    uses = Counter(net for nets in outputs.values() for net in nets)
    uses.update(net for cell in old.values() for nets in cell["connections"].values() for net in nets)
    uses.update(net for port in before["ports"].values() for net in port["bits"])

    # Each new net stands for an old one. A copy says which, and is then held to being its equal.
    stands_for: dict[Any, Any] = {}
    originals = {name: name for name in old}
    for name, cell in added.items():
        if any(uses[net] > 1 for net in outputs[name]):
            return f"{name} drives a net that is in use"
        if cell["type"] == "TRELLIS_FF" and cell["attributes"].get("copy_of") in old:
            originals[name] = cell["attributes"]["copy_of"]
            stands_for[outputs[name][0]] = old[originals[name]]["connections"]["Q"][0]
        elif cell["type"] == "LUT4" and (source := _buffered_net(cell)) is not None:
            stands_for |= dict.fromkeys(outputs[name], source)
        else:
            return f"{name} is neither a buffer nor a copy of a register"

    def old_net(net: Any) -> Any:
        for _ in stands_for:
            if net not in stands_for:
                break
            net = stands_for[net]
        return net

    for name, original in originals.items():
        cell, model = new[name], old[original]
        inputs = {port: list(map(old_net, nets)) for port, nets in inputs_of(cell).items()}
        if any(cell[key] != model[key] for key in ("type", "parameters")) or inputs != inputs_of(model):
            return f"{name} no longer computes what {original} did"
        if name in old and outputs_of(cell) != outputs_of(model):
            return f"{name} drives another net"
    return None
