"""Keep the reset of a netlist's DDR primitives one net.

nextpnr refuses a pin whose primitives have different resets, and the floor plan would share them out among
the copies of the reset's register. Behind one buffer, they all move together.
"""

import re
from pathlib import Path

from ..netlist import fresh_nets
from .cells import lut_buffer
from .edits import editing

_AT_A_PIN = re.compile(r"[IO]DDR.*|TSHX2.*|DQSBUFM")


def buffer_pin_resets(netlist: Path) -> None:
    """Change a flat netlist in Yosys's JSON, in place."""
    with editing(netlist) as top:
        fresh, buffered = fresh_nets(top), dict[int, int]()
        for cell in top["cells"].values():
            net = cell["connections"].get("RST", ["0"])[0]
            if _AT_A_PIN.fullmatch(cell["type"]) and isinstance(net, int):
                cell["connections"]["RST"] = [buffered.setdefault(net, next(fresh))]
        for number, (source, output) in enumerate(buffered.items()):
            top["cells"][f"pin_reset_{number}"] = lut_buffer(source, output)
