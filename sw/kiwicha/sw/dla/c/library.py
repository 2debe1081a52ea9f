"""The C library that runs compiled programs."""

from pathlib import Path

from kiwicha.hw.dla import DlaConfig, DlaCore

from ...c.transport import packaged, transport_files
from ...device import device_library
from ...files import PathLike, check_writable, write_generated

_DEVICE = "kiwicha_dla.so"
_SOURCES = "kiwicha_dla.h", "kiwicha_dla_file.h", "kiwicha_dla_steps.h", "kiwicha_dla.c"


def write_c_library(
    folder: PathLike, config: DlaConfig | None = None, *, virtual_device: bool = True
) -> list[Path]:
    """Write the sources, the register header and the virtual device into `folder`. Returns their paths."""
    config = config or DlaConfig()
    check_writable(Path(folder) / _DEVICE)
    files = transport_files() | packaged("kiwicha.sw.dla.c", *_SOURCES)
    files["kiwicha_dla_registers.h"] = DlaCore.register_table(config).c_header("kiwicha_dla").encode()
    if virtual_device:
        files[_DEVICE] = device_library(DlaCore, config).read_bytes()
    return write_generated(folder, files)
