"""What the edits know of an ECP5's cells."""

from ..netlist import Cell

FLIP_FLOPS_IN_A_TILE = 8
OPERAND_PINS = [f"{operand}{bit}" for operand in "AB" for bit in range(18)]
PRODUCT_PINS = [f"P{bit}" for bit in range(36)]


def lut_buffer(source: int, output: int | None) -> Cell:
    """A LUT that passes one net on, to another or to nothing."""
    nets = {"A": ["0"], "B": ["0"], "C": ["0"], "D": [source], "Z": [] if output is None else [output]}
    return {
        "type": "LUT4",
        "parameters": {"INIT": "1" * 8 + "0" * 8},
        "attributes": {},
        "port_directions": {port: "output" if port == "Z" else "input" for port in nets},
        "connections": nets,
    }
