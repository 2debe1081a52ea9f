"""The Verilog of a SoC as a shared library, with bytes on its Ethernet pins."""

import ctypes
import secrets
import shutil
from collections.abc import Callable, Mapping
from ctypes import c_char_p, c_size_t, c_uint64, c_void_p
from pathlib import Path

from kiwicha.hw.link.protocol import KEY_WORDS

from .. import verilator
from ..cache import cached
from ..library import LIBRARY_OPTIONS
from ..loaded import Loaded, Prototypes

_PICOSECONDS = 1e12
_LONGEST_FRAME = 2048
# Migen writes combinational logic with delayed assignments.
_OPTIONS = [*LIBRARY_OPTIONS, "-Wno-COMBDLY", "-Wno-INITIALDLY", "-Wno-TIMESCALEMOD", "-Wno-LATCH"]
_PROTOTYPES: Prototypes = {
    "open": (c_void_p, c_uint64, c_uint64, c_char_p),
    "close": (None,),
    "reset": (None,),
    "send": (None, c_char_p, c_size_t, c_uint64),
    "run": (c_uint64, c_uint64),
    "receive": (c_size_t, c_void_p, c_size_t),
}


def build_soc_library(key: object, emit: Callable[[], Mapping[str, str]]) -> Path:
    """As `build_library`, for the sources of a module `soc`."""
    harness = (Path(__file__).parent / "harness.cpp").read_text()
    tools = harness, _OPTIONS, verilator.identity()

    def verilated() -> Path:
        files = {**emit(), "harness.cpp": harness}

        def compile_into(store: Path) -> None:
            verilator.build(store / "soc.so", top="soc", files=files, options=_OPTIONS, optimise="-O1")

        return cached("verilated", (files, *tools), compile_into) / "soc.so"

    if key is None:
        return verilated()
    return cached("soc", (key, *tools), lambda folder: shutil.copy(verilated(), folder)) / "soc.so"


class SocModel(Loaded):
    """A SoC whose time, `now` in seconds, passes only inside `run`. Frames are as on the wire.

    Each has a new random `key`, on pins: so no key is in the Verilog, or in the cache that holds that.
    """

    def __init__(self, library: Path, *, system_mhz: float, core_mhz: float) -> None:
        self.key = secrets.token_bytes(4 * KEY_WORDS)
        periods = round(1e6 / system_mhz), round(1e6 / core_mhz)
        if not self._open(library, "kiwicha_soc_", _PROTOTYPES, *periods, self.key):
            raise MemoryError("the simulated DRAM does not fit")
        self.now, self._frame = 0.0, ctypes.create_string_buffer(_LONGEST_FRAME)

    def reset(self) -> None:
        self._call("reset")

    def send(self, frame: bytes, due: float) -> None:
        """Queue a frame, to begin at the time `due` or once the wire is free."""
        self._call("send", frame, len(frame), round(due * _PICOSECONDS))

    def run(self, end: float) -> bytes | None:
        """Run until the time `end`, or until a frame has left the SoC, which this returns."""
        self.now = self._call("run", int(end * _PICOSECONDS) + 1) / _PICOSECONDS
        length = self._call("receive", self._frame, _LONGEST_FRAME)
        return self._frame.raw[:length] if length else None
