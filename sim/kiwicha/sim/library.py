"""Build a design and the C++ harness into a virtual device's shared library."""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Protocol

from . import verilator
from .cache import cached

HARNESS = Path(__file__).parent / "harness"
"""The harness's sources. C callers include its `kiwicha_device.h`."""
LIBRARY_OPTIONS = [
    *("-O3", "--x-assign", "fast", "--x-initial", "fast", "--no-timing", "--timescale", "1ns/1ns"),
    *("--output-split", "12000", "--output-split-cfuncs", "600"),
    *("-CFLAGS", "-std=c++17 -fPIC -fvisibility=hidden"),
    # The compiler that came with Verilator may be newer than the C++ library that the host has loaded,
    # so the device must bring its own and use no other.
    *("-LDFLAGS", "-shared -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL,-Bsymbolic"),
]


class Design(Protocol):
    """Emitted Verilog."""

    @property
    def name(self) -> str: ...
    @property
    def text(self) -> str: ...
    @property
    def widths(self) -> Mapping[str, int]: ...


def build_library(key: object, emit: Callable[[], Design], *, trace: bool = False) -> Path:
    """The library for the design that `key` stands for. `emit` is called only if the key is new, or `None`.

    Verilator runs only if the Verilog is new too: most edits to the sources leave most cores as they were.
    """
    harness = {path.name: path.read_text() for path in sorted(HARNESS.iterdir())}
    options = [*LIBRARY_OPTIONS, "--trace"] if trace else LIBRARY_OPTIONS

    tools = harness, options, verilator.identity()

    def verilated() -> Path:
        design = emit()
        ports = "".join(f"PORT({name}, {bits})\n" for name, bits in design.widths.items())
        files = {"design.v": design.text, "port_list.h": ports, "model.cpp": harness["model.cpp"]}
        shared = {name: text for name, text in harness.items() if name not in files}

        def compile_into(store: Path) -> None:
            verilator.build(
                store / "device.so",
                top=design.name,
                files=files,
                shared=shared,
                options=options,
                optimise="-O1",
            )

        return cached("verilated", (design.text, *tools), compile_into) / "device.so"

    if key is None:
        return verilated()
    return cached("device", (key, *tools), lambda folder: shutil.copy(verilated(), folder)) / "device.so"
