"""The C library for one configuration of `lj-md`."""

from pathlib import Path
from typing import Any

from kiwicha.hw.lj import MdConfig, MdCore

from ...c.transport import transport_files
from ...device import device_library
from ...files import PathLike, check_writable, write_generated
from .engine import encoder_files, format_fields, generated_headers, sources

_DEVICE = "kiwicha_lj_md.so"


def build_fields(config: MdConfig) -> dict[str, Any]:
    """The members of `kiwicha_lj_md_build`, in order."""
    sizes = {"window": config.engine.window, "cells": config.cells, "deepest": config.deepest}
    return {"numbers": format_fields(config.engine), **sizes, "fingerprint": config.fingerprint}


def md_files(config: MdConfig) -> dict[str, bytes]:
    parts = (f"_md{part}.{suffix}" for part in ("", "_model", "_grid") for suffix in "hc")
    headers = generated_headers("kiwicha_lj_md", MdCore.register_table(config), config, build_fields(config))
    return encoder_files() | sources(*parts, "_md_program.c") | headers


def write_lj_md_library(
    folder: PathLike, config: MdConfig | None = None, *, virtual_device: bool = True
) -> list[Path]:
    """Write the sources, the generated headers and the virtual device into `folder`. Returns their paths."""
    config = config or MdConfig()
    check_writable(Path(folder) / _DEVICE)
    files = transport_files() | md_files(config)
    if virtual_device:
        files[_DEVICE] = device_library(MdCore, config).read_bytes()
    return write_generated(folder, files)
