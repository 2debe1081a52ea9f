"""The C library for one configuration of `lj-md`."""

from pathlib import Path

from kiwicha.hw.lj import MdConfig, MdCore

from ...c.transport import transport_files
from ...device import device_library
from ...files import PathLike, check_writable, write_generated
from .engine import config_header, encoder_files, format_fields, initializer, sources

_DEVICE = "kiwicha_lj_md.so"


def build_fields(config: MdConfig) -> tuple[int, ...]:
    """The members of `kiwicha_lj_md_build` after its `numbers`."""
    return config.engine.window, config.cells, config.deepest, config.fingerprint


def md_files(config: MdConfig) -> dict[str, bytes]:
    *sizes, fingerprint = build_fields(config)
    build = initializer(initializer(*format_fields(config.engine).values()), *sizes, f"{fingerprint}u")
    return {
        **sources(
            "_md.h", "_md.c", "_md_model.h", "_md_model.c", "_md_grid.h", "_md_grid.c", "_md_program.c"
        ),
        "kiwicha_lj_md_registers.h": MdCore.register_table(config).c_header("kiwicha_lj_md").encode(),
        "kiwicha_lj_md_config.h": config_header("KIWICHA_LJ_MD", config, {"build": build}),
    }


def write_lj_md_library(
    folder: PathLike, config: MdConfig | None = None, *, virtual_device: bool = True
) -> list[Path]:
    """Write the sources, the generated headers and the virtual device into `folder`. Returns their paths."""
    config = config or MdConfig()
    check_writable(Path(folder) / _DEVICE)
    files = transport_files() | encoder_files() | md_files(config)
    if virtual_device:
        files[_DEVICE] = device_library(MdCore, config).read_bytes()
    return write_generated(folder, files)
