"""Have LiteX write a SoC's sources, with its BIOS compiled into the ROM."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

from litex.soc.integration.builder import Builder

from ..flow.tools import RISCV_ADVICE, find_riscv_compiler

_PACKAGES = (
    *("pythondata_cpu_vexriscv", "pythondata_software_picolibc", "pythondata_software_compiler_rt"),
    *("mesonbuild", "ninja"),
)


def require_compiler() -> None:
    """Refuse at once what would stop the BIOS's build."""
    for package in _PACKAGES:
        if importlib.util.find_spec(package) is None:
            raise ModuleNotFoundError(f"No module named {package!r}", name=package)
    if find_riscv_compiler() is None:
        raise OSError(f"LiteX's BIOS needs {RISCV_ADVICE}")
    if shutil.which("make") is None:
        raise OSError("LiteX's BIOS needs make; on Debian: apt install build-essential")


class _Builder(Builder):
    def _generate_rom_software(self, compile_bios: bool = True) -> None:
        """As LiteX's own, but the tools' output is shown only if they fail."""
        for name, sources in self.software_packages:
            command = ["make", "-C", Path(self.software_dir, name), "-f", Path(sources, "Makefile")]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                raise OSError(f"LiteX's BIOS did not build:\n{(done.stdout + done.stderr)[-2000:]}")


def write_gateware(soc: Any, folder: Path) -> list[str]:
    """Write `top.lpf`, and the Verilog of `top` with its memories' contents. Returns the Verilog's names."""
    # Meson, Ninja and the BIOS's scripts are those of this Python, whether or not it is on `PATH`.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    # Make cannot build in a path with spaces, which `folder` may have.
    with tempfile.TemporaryDirectory(prefix="kiwicha-") as scratch, mock.patch.dict(os.environ, PATH=path):
        builder = _Builder(
            soc, output_dir=scratch, compile_gateware=False, bios_console="disable", bios_lto=True
        )
        builder.build(build_name="top")
        written = Path(builder.gateware_dir)
        sources = [written / name for name, *_ in soc.platform.sources]
        for file in *sources, *written.glob("*.init"), written / "top.lpf":
            shutil.copy(file, folder)
    return [source.name for source in sources]
