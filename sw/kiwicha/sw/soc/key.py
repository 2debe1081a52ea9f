"""A board's key in its gates: the first rows of one block RAM.

As logic, each key would give another placement, and would stand in every netlist and log.
"""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from migen import Memory

from ..device.keys import KEY_BYTES, bitstream_key
from ..flow import tools

STAND_IN = bytes(KEY_BYTES)
"""What the tools see in place of the key."""
_ROWS = 512


def _rows(key: bytes) -> list[int]:
    """The rest is noise, by which ecpbram finds the RAM among all others."""
    noise = hashlib.shake_128(b"kiwicha").digest(4 * _ROWS - len(key))
    return np.frombuffer(key + noise, "<u4").tolist()


def add_key_memory(block: Any, domain: str) -> Any:
    """A ROM for the key's ports of `block`, which holds `STAND_IN`."""
    memory = Memory(32, _ROWS, init=_rows(STAND_IN), name="key")
    port = memory.get_port(clock_domain=domain)
    block.specials += memory, port
    block.comb += [port.adr.eq(block.ports["key_index"]), block.ports["key_word"].eq(port.dat_r)]
    return memory


def fill_when_built(platform: Any, memory: Any, ip: str, port: int) -> None:
    """Give `memory` the key once LiteX builds the SoC, in a folder that is then closed to other users."""
    build = platform.build

    def build_in_private(*arguments: Any, build_dir: str = "build", **options: Any) -> Any:
        Path(build_dir).mkdir(parents=True, exist_ok=True)
        Path(build_dir).chmod(0o700)
        memory.init = _rows(bitstream_key(ip, port))
        return build(*arguments, build_dir=build_dir, **options)

    platform.build = build_in_private


def with_key(routed: bytes, key: bytes) -> bytes:
    """The text that nextpnr wrote of a routed ECP5, with `key` in place of `STAND_IN`."""
    with tools.work_folder(None) as private:
        (private / "routed.config").write_bytes(routed)
        for name, content in ("stand-in", STAND_IN), ("key", key):
            (private / f"{name}.hex").write_text("".join(f"{row:08x}\n" for row in _rows(content)))
            files = ["-i", "routed.config", "-o", f"{name}.config"]
            tools.run("ecpbram", [*files, "-f", "stand-in.hex", "-t", f"{name}.hex"], private)
        unchanged, keyed = ((private / f"{name}.config").read_bytes() for name in ("stand-in", "key"))
    if keyed == unchanged:
        raise OSError("ecpbram did not find the RAM of the board's key, so no bitstream was written")
    return keyed
