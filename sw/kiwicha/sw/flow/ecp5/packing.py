"""Use the parts of an ECP5's cells that Yosys leaves idle, and free those that it wastes."""

from typing import Any

from ..netlist import Cell, inputs_of, outputs_of
from .cells import OPERAND_PINS, PRODUCT_PINS

_PLAIN = {"CEMUX": "1", "CLKMUX": "CLK", "LSRMUX": "LSR", "REGSET": "RESET", "GSR": "DISABLED"}


def _readers(module: dict[str, Any]) -> dict[Any, list[Cell | None]]:
    """For each net that is read, the cells that read it, and `None` for a port."""
    found: dict[Any, list[Cell | None]] = {
        net: [None] for port in module["ports"].values() for net in port["bits"]
    }
    for cell in module["cells"].values():
        for nets in inputs_of(cell).values():
            for net in nets:
                found.setdefault(net, []).append(cell)
    return found


def drop_unused_carries(module: dict[str, Any]) -> None:
    """nextpnr spends two LUTs to lead out a chain's last carry, even if nothing reads it."""
    readers = _readers(module)
    for cell in module["cells"].values():
        if cell["type"] == "CCU2C" and cell["connections"].get("COUT", ["x"])[0] not in readers:
            cell["connections"]["COUT"], cell["port_directions"]["COUT"] = ["x"], "output"


def _plain_clock(cell: Cell | None) -> Any:
    """The clock of a flip-flop that starts at zero and has no enable and no reset, or else `None`."""
    if cell is None or cell["type"] != "TRELLIS_FF" or cell["connections"].get("LSR", ["0"]) != ["0"]:
        return None
    is_plain = all(cell["parameters"].get(name, "").strip() == value for name, value in _PLAIN.items())
    return cell["connections"]["CLK"][0] if is_plain else None


def _shared_clock(registers: list[Any]) -> Any:
    clocks = set(map(_plain_clock, registers))
    return clocks.pop() if len(clocks) == 1 else None


def _switch_on(block: Cell, clock: Any, *registers: str) -> None:
    block["parameters"] |= {f"REG_{name}_CLK": "CLK0" for name in registers} | {"GSR": "DISABLED"}
    for pin, net in ("CLK0", clock), ("CE0", "1"), ("RST0", "0"):
        block["connections"][pin], block["port_directions"][pin] = [net], "input"


def _take_product_registers(block: Cell, readers: dict[Any, list[Any]]) -> list[Cell]:
    """If one flip-flop alone reads each used bit of the product, `block` takes their places."""
    ports = block["connections"]
    behind = {pin: readers[ports[pin][0]] for pin in PRODUCT_PINS if ports.get(pin, [None])[0] in readers}
    registers = [cell for cells in behind.values() for cell in cells]
    if len(registers) != len(behind) or (clock := _shared_clock(registers)) is None:
        return []
    for pin, (register,) in behind.items():
        ports[pin] = list(register["connections"]["Q"])
    _switch_on(block, clock, "OUTPUT")
    return registers


def _take_operand_registers(block: Cell, flip_flops: dict[Any, Cell]) -> list[Cell]:
    """If flip-flops drive both operands, `block` reads what they read. nextpnr cannot time one alone."""
    ports = block["connections"]
    before = {pin: flip_flops.get(ports[pin][0]) for pin in OPERAND_PINS if ports[pin] != ["0"]}
    clock = _shared_clock(list(before.values()))
    if clock is None or ports.get("CLK0", [clock]) != [clock]:
        return []
    registers = {pin: register for pin, register in before.items() if register}
    for pin, register in registers.items():
        ports[pin] = list(register["connections"]["DI"])
    _switch_on(block, clock, "INPUTA", "INPUTB")
    return list(registers.values())


def move_registers_into_multipliers(module: dict[str, Any]) -> None:
    """A product between flip-flops takes 2.5 ns and two long wires, and inside its block no time of theirs.

    A register with an enable or a reset stays outside, since four blocks share the pins for those.
    """
    blocks = [
        cell
        for cell in module["cells"].values()
        if cell["type"] == "MULT18X18D" and not cell["parameters"]  # One with parameters is the user's.
    ]
    readers = _readers(module)
    _remove(module, [cell for block in blocks for cell in _take_product_registers(block, readers)])

    flip_flops = {
        cell["connections"]["Q"][0]: cell for cell in module["cells"].values() if cell["type"] == "TRELLIS_FF"
    }
    passed = [cell for block in blocks for cell in _take_operand_registers(block, flip_flops)]
    readers = _readers(module)
    _remove(module, [cell for cell in passed if outputs_of(cell)["Q"][0] not in readers])


def _remove(module: dict[str, Any], cells: list[Cell]) -> None:
    gone = set(map(id, cells))
    module["cells"] = {name: cell for name, cell in module["cells"].items() if id(cell) not in gone}
