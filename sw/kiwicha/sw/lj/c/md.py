"""The C library for one configuration of `lj-md`."""

from pathlib import Path
from typing import Any

from kiwicha.hw.lj import MdConfig, MdCore

from ...c.transport import write_library
from ...files import PathLike
from .engine import encoder_files, format_fields, generated_headers, sources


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
    return write_library(folder, MdCore, config, md_files(config), virtual_device)
