"""Write a core's C library into a folder."""

from pathlib import Path

from kiwicha.hw.config import Config
from kiwicha.hw.core import Core

from ..device import device_library
from ..files import PathLike, check_writable, write_generated
from .sources import transport_files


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
