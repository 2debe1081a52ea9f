"""Compile Verilog with Verilator, reusing its run-time objects between designs."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import toolchain
from .cache import cached

_WAIVED = ["-Wno-WIDTH", "-Wno-CASEINCOMPLETE", "-Wno-UNOPTFLAT", "-Wno-UNSIGNED", "-Wno-CMPCONST"]

# Verilator's own rules parse its headers again for each design, which is most of a small design's build.
# Here they are precompiled once. Code that runs only at the start is not worth optimising.
_RULES = """\
COMPILE = $(CXX) $(CXXFLAGS) $(CPPFLAGS) -c -o $@
JOIN = printf '\\043include "%s.cpp"\\n'
ifeq ($(VM_PARALLEL_BUILDS),1)
PARTS = $(addsuffix .part,$(VM_FAST) $(VM_USER_CLASSES)) start.part
else
PARTS = whole.part
endif
common.h.gch: ; $(COMPILE) $(OPT_FAST) -x c++-header common.h
runtime.kept: $(VK_GLOBAL_OBJS) ; $(LINK) -r -nostdlib $^ -o $@
shared.kept: $(SHARED) ; $(LINK) -r -nostdlib $^ -o $@
whole.cpp: ; $(JOIN) $(VM_FAST) $(VM_SLOW) $(VM_USER_CLASSES) > $@
start.cpp: ; $(JOIN) $(VM_SLOW) > $@
start.part: start.cpp ; $(COMPILE) -O0 $(if $(filter -O0,$(OPT_FAST)),-include common.h) $<
%.part: %.cpp ; $(COMPILE) $(OPT_FAST) -include common.h $<
linked: $(PARTS) ; $(LINK) $(LDFLAGS) $^ $(wildcard *.kept) $(LDLIBS) -o $@
"""
_COMMON_HEADER = '#include "verilated.h"\n'


def identity() -> tuple[object, ...]:
    """What a cache key needs to know about the tool."""
    # Asking for its version takes a tenth of a second, so that is done once for each set of such files.
    files = [(str(each), each.stat().st_mtime_ns) for each in toolchain.candidates("verilator")]

    def ask(folder: Path) -> None:
        program = toolchain.find("verilator")
        (folder / "found.json").write_text(json.dumps([str(program), toolchain.version(program)]))

    program, version = json.loads((cached("verilator", files, ask) / "found.json").read_text())
    return program, tuple(version), _RULES, _COMMON_HEADER


def _jobs() -> int:
    """The processors that are idle, and at least one."""
    return max(1, round((os.cpu_count() or 1) - os.getloadavg()[0]))


def _run(command: Sequence[str | Path], folder: Path) -> None:
    try:
        done = subprocess.run(
            command, cwd=folder, env=toolchain.environment(), text=True, capture_output=True
        )
    except FileNotFoundError:
        raise toolchain.ToolError(f"{command[0]} is missing; install it and a C++ compiler") from None
    if done.returncode:
        raise toolchain.ToolError(f"{Path(command[0]).name} failed:\n{done.stderr[-3000:]}")


def build(
    product: Path,
    *,
    top: str,
    files: Mapping[str, str],
    options: Sequence[str],
    optimise: str,
    shared: Mapping[str, str] | None = None,
) -> None:
    """Build `files` (Verilog, C++ and configuration, by name) into `product`. The model is `Vtop`.

    The C++ of `shared` knows no design, so it is compiled once for all, as Verilator's own is.
    """
    shared = shared or {}
    # Make cannot build in a path with spaces, which a user's cache may have.
    with tempfile.TemporaryDirectory(prefix="kiwicha-") as scratch:
        folder = Path(scratch)
        for name, text in {**files, **shared, "rules.mk": _RULES, "common.h": _COMMON_HEADER}.items():
            (folder / name).write_text(text)
        sources = [name for name in files if not name.endswith(".h")]
        naming = ["--Mdir", ".", "--prefix", "Vtop", "--top-module", top]
        _run([toolchain.find("verilator"), "--cc", "--exe", *naming, *_WAIVED, *options, *sources], folder)

        make = ["make", "-f", "Vtop.mk", "-f", "rules.mk", f"-j{_jobs()}", f"OPT_FAST={optimise}"]
        make.append(f"OPT_GLOBAL={optimise}")

        def once(kind: str, key: object, goal: str) -> None:
            def make_goal(store: Path) -> None:
                _run([*make, goal], folder)
                shutil.move(folder / goal, store)

            store = cached(kind, (identity(), list(options), key), make_goal)
            (folder / goal).symlink_to(store / goal)

        once("runtime", optimise, "runtime.kept")
        once("header", optimise, "common.h.gch")
        if objects := [name.replace(".cpp", ".o") for name in shared if name.endswith(".cpp")]:
            make.append(f"SHARED={' '.join(objects)}")
            once("harness", shared, "shared.kept")
        _run([*make, "linked"], folder)
        shutil.copy(folder / "linked", product)
