"""The transport that every core's C library shares, and the writers of the Lennard-Jones libraries."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..lj.c import write_lj_engine_library, write_lj_pair_library

__all__ = ["write_lj_engine_library", "write_lj_pair_library"]


def __getattr__(name: str) -> Any:
    # The writers build on this package, and other cores must not load them, so they come on first use.
    if name in __all__:
        return getattr(importlib.import_module("kiwicha.sw.lj.c"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
