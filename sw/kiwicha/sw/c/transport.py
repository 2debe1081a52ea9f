"""The files of the C library that every core shares."""

from importlib import resources
from pathlib import Path

from kiwicha.hw.bus import control_table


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
