"""Run cocotb test benches on emitted Verilog, through cocotb-test, with cached builds."""

import json
import os
import re
import signal
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cocotb
from cocotb_test.simulator import Verilator

from . import verilator
from .cache import cached
from .library import Design

__all__ = ["run_bench"]

_PARAMETERS = "KIWICHA_BENCH_PARAMETERS"


def _build(design: Design, waves: bool) -> Path:
    home = Path(cocotb.__file__).parent
    options = ["--vpi", "--timescale", "1ns/1ps", "-DCOCOTB_SIM=1"]
    options += ["-LDFLAGS", f"-Wl,-rpath,{home / 'libs'} -L{home / 'libs'} -lcocotbvpi_verilator"]
    options += ["--trace"] if waves else []
    # Opening only the ports to cocotb, and not every signal, makes the build several times quicker.
    public = [f'public_flat_rw -module "{design.name}" -var "{port}"' for port in design.widths]
    files = {
        "ports.vlt": "\n".join(["`verilator_config", *public, ""]),
        "design.v": design.text,
        "main.cpp": (home / "share/lib/verilator/verilator.cpp").read_text(),
    }

    def build(folder: Path) -> None:
        verilator.build(folder / "bench", top=design.name, files=files, options=options, optimise="-O0")

    return cached("bench", (files, options, verilator.identity()), build) / "bench"


class _Prebuilt(Verilator):
    command: list[str]

    def build_command(self) -> list[list[str]]:
        return [self.command]


def run_bench(
    design: Design,
    file: str | Path,
    *,
    test: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    seed: int = 1,
) -> None:
    """Run the cocotb tests in `file`, or only the one named `test`. Fails if none ran.

    `parameters` reach the tests as JSON. `WAVES=1` in the environment writes `MODULE.vcd` here.
    """
    waves = os.environ.get("WAVES") == "1"
    # Or cocotb would load pytest's plugins, and rewrite the assertions of numpy and Amaranth, for seconds.
    quick_start = {"COCOTB_REWRITE_ASSERTION_FILES": Path(file).name, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    with tempfile.TemporaryDirectory(prefix="kiwicha-") as scratch:
        simulator = _Prebuilt(
            toplevel=design.name,
            module=Path(file).stem,
            python_search=[str(Path(file).parent)],
            verilog_sources=[],
            sim_build=scratch,
            testcase=test and rf"\.{re.escape(test)}(/|$)",
            seed=seed,
            extra_env={_PARAMETERS: json.dumps(parameters or {}), **quick_start},
        )
        tracing = ["--trace", "--trace-file", str(Path(f"{design.name}.vcd").absolute())] if waves else []
        simulator.command = [str(_build(design, waves)), *tracing]
        try:
            results = ElementTree.parse(str(simulator.run()))
        except SystemExit as failure:
            raise AssertionError(str(failure)) from None
        finally:
            # cocotb-test leaves its own in place.
            for number, handler in handlers.items():
                if signal.getsignal(number) is not handler:
                    signal.signal(number, handler)
    cases = [case for case in results.iter("testcase") if case.find("skipped") is None]
    if not cases or any(case.find("error") is not None for case in cases):
        raise AssertionError(f"the cocotb tests in {file} did not run")


def parameters() -> dict[str, Any]:
    """Inside a cocotb test: what `run_bench` was given."""
    return json.loads(os.environ[_PARAMETERS])
