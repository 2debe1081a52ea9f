"""Keep the reset of a netlist's DDR primitives one net.

nextpnr refuses a pin whose primitives have different resets, and the floor plan would share them out among
the copies of the reset's register. Behind one buffer, they all move together.
"""

import json
import re
from pathlib import Path

from ..flow.netlist import lut_buffer

_AT_A_PIN = re.compile(r"[IO]DDR.*|TSHX2.*|DQSBUFM")


def buffer_pin_resets(netlist: Path) -> None:
    """Change the module `top` of a flat netlist in Yosys's JSON, in place."""
    design = json.loads(netlist.read_text())
    top, buffered = design["modules"]["top"], dict[int, int]()
    fresh = 1 + max(net for wire in top["netnames"].values() for net in wire["bits"] if isinstance(net, int))
    for cell in top["cells"].values():
        if _AT_A_PIN.fullmatch(cell["type"]) and isinstance(
            net := cell["connections"].get("RST", ["0"])[0], int
        ):
            cell["connections"]["RST"] = [buffered.setdefault(net, fresh + len(buffered))]
    for number, (source, output) in enumerate(buffered.items()):
        top["cells"][f"pin_reset_{number}"] = lut_buffer(source, output)
    netlist.write_text(json.dumps(design))
