"""Find, or install for this user, the programs that do not come from PyPI.

`python -m kiwicha.sim.toolchain verilator gfortran` provides them, as `make install` does.
"""

import contextlib
import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import platformdirs
from filelock import FileLock

__all__ = ["find"]

# cocotb 2 needs Verilator 5.036.
_OLDEST = {"verilator": (5, 36), "gfortran": (8, 0), "iverilog": (11, 0)}
_PACKAGES = {"verilator": "verilator>=5.036", "gfortran": "gfortran", "iverilog": "iverilog"}


class ToolError(RuntimeError):
    """A program that Kiwicha needs is missing, or failed."""


def _prefix() -> Path:
    return Path(os.environ.get("KIWICHA_TOOLS") or platformdirs.user_data_path("kiwicha") / "tools")


def environment() -> dict[str, str]:
    """The environment to run tools in. Ours come last, because they bring a Python of their own."""
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), str(_prefix() / "bin")])
    # An outer make's job server is not passed on, and its flags are not meant for our builds.
    inherited = {key: value for key, value in os.environ.items() if key not in ("MAKEFLAGS", "MFLAGS")}
    return inherited | {"PATH": path}


@functools.cache
def version(program: Path) -> tuple[int, ...]:
    flag = "-V" if program.name == "iverilog" else "--version"
    text = subprocess.run([program, flag], capture_output=True, text=True, env=environment()).stdout
    found = re.search(r"(\d+)\.(\d+)", text)
    return tuple(map(int, found.groups())) if found else ()


def candidates(name: str) -> list[Path]:
    """The program of this name on `PATH`, and ours."""
    found = (shutil.which(name, path=folders) for folders in (None, _prefix() / "bin"))
    return [Path(program) for program in found if program]


def find(name: str) -> Path:
    """`verilator`, `gfortran` or `iverilog`: a new enough one on `PATH`, or else one from `provide`."""
    for program in candidates(name):
        if version(program) >= _OLDEST[name]:
            return program
    major, minor = _OLDEST[name]
    wanted = f"{major}.{minor:03}" if minor else str(major)
    raise ToolError(f"{name} {wanted} or later is missing; run: {sys.executable} -m {__spec__.name} {name}")


async def _solve_and_install(specs: Sequence[str], prefix: Path) -> None:
    import rattler

    present = [rattler.PrefixRecord.from_path(record) for record in prefix.glob("conda-meta/*.json")]
    # What is there stays, and in the version that it has if that can be.
    specs = [*specs, *(record.name.source for record in present)]
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, locked_packages=present, virtual_packages=machine)
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


def install(package: str, prefix: Path) -> None:
    """Add a package of conda-forge to the folder `prefix`. That needs no conda."""
    import asyncio

    print(f"Installing {package} from conda-forge into {prefix}", file=sys.stderr)
    try:
        asyncio.run(_solve_and_install([package], prefix))
    # py-rattler's errors share no base.
    except Exception as error:
        raise ToolError(f"could not fetch {package} ({error}); install it yourself") from None


def provide(name: str) -> Path:
    """Like `find`, but install the program from conda-forge if it is missing."""
    prefix = _prefix()
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        with contextlib.suppress(ToolError):
            return find(name)
        install(_PACKAGES[name], prefix)
        version.cache_clear()
        return find(name)


if __name__ == "__main__":
    try:
        for wanted in sys.argv[1:]:
            provide(wanted)
    except ToolError as error:
        sys.exit(f"kiwicha: {error}")
