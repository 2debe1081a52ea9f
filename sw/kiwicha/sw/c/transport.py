"""The files of the C library that every core shares."""

from importlib import resources
from pathlib import Path

from kiwicha.hw.bus import control_table
from kiwicha.hw.config import Config
from kiwicha.hw.core import Core

from ..device import device_library
from ..files import PathLike, check_writable, write_generated


def packaged(package: str, *names: str) -> dict[str, bytes]:
    """Source files that ship in `package`, by file name."""
    return {Path(name).name: resources.files(package).joinpath(name).read_bytes() for name in names}


def transport_files() -> dict[str, bytes]:
    common = control_table(identity=b"", fingerprint=0, errors=(), registers=())
    return {
        **packaged(
            "kiwicha.sw.c", "kiwicha.h", "kiwicha_try.h", "kiwicha.c", "kiwicha_virtual.c", "kiwicha_linux.c"
        ),
        **packaged("kiwicha.sim", "harness/kiwicha_device.h"),
        "kiwicha_control_registers.h": common.c_header("kiwicha").encode(),
    }


def write_library(
    folder: PathLike, core: type[Core], config: Config, files: dict[str, bytes], virtual_device: bool
) -> list[Path]:
    """Write a core's own `files` beside the shared ones. Returns the paths of all."""
    device = f"kiwicha_{core.name.replace('-', '_')}.so"
    check_writable(Path(folder) / device)
    files = transport_files() | files
    if virtual_device:
        files[device] = device_library(core, config).read_bytes()
    return write_generated(folder, files)
