"""The Verilog of a SoC as a shared library, with bytes on its Ethernet pins."""

import ctypes
import secrets
import shutil
from collections.abc import Callable, Mapping
from ctypes import c_char_p, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from kiwicha.hw.soc.protocol import KEY_WORDS

from .. import verilator
from ..cache import cached
from ..library import LIBRARY_OPTIONS

_PICOSECONDS = 1e12
_LONGEST_FRAME = 2048
# Migen writes combinational logic with delayed assignments.
_OPTIONS = [*LIBRARY_OPTIONS, "-Wno-COMBDLY", "-Wno-INITIALDLY", "-Wno-TIMESCALEMOD", "-Wno-LATCH"]
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "open": (c_void_p, c_uint64, c_uint64, c_char_p),
    "close": (None, c_void_p),
    "reset": (None, c_void_p),
    "send": (None, c_void_p, c_char_p, c_size_t, c_uint64),
    "run": (c_uint64, c_void_p, c_uint64),
    "receive": (c_size_t, c_void_p, c_void_p, c_size_t),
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


class SocModel:
    """A SoC whose time, `now` in seconds, passes only inside `run`. Frames are as on the wire.

    Each has a new random `key`, on pins: so no key is in the Verilog, or in the cache that holds that.
    """

    def __init__(self, library: Path, *, system_mhz: float, core_mhz: float) -> None:
        self._handle, loaded = None, ctypes.CDLL(str(library))
        self._functions = {name: getattr(loaded, f"kiwicha_soc_{name}") for name in _PROTOTYPES}
        for name, (result, *arguments) in _PROTOTYPES.items():
            self._functions[name].restype, self._functions[name].argtypes = result, arguments
        self.key = secrets.token_bytes(4 * KEY_WORDS)
        self._handle = self._functions["open"](round(1e6 / system_mhz), round(1e6 / core_mhz), self.key)
        if not self._handle:
            raise MemoryError("the simulated DRAM does not fit")
        self.now, self._frame = 0.0, ctypes.create_string_buffer(_LONGEST_FRAME)

    def __del__(self) -> None:
        self.close()

    def close(self) -> None:
        if self._handle:
            self._call("close")
            self._handle = None

    def _call(self, name: str, *arguments: Any) -> Any:
        if not self._handle:
            raise ValueError("the SoC is closed")
        return self._functions[name](self._handle, *arguments)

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
