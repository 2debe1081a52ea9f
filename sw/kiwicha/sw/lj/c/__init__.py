"""The Lennard-Jones cores' C library: its sources, and the functions that write them out for a core."""

from .engine import write_lj_engine_library
from .md import write_lj_md_library
from .pair import write_lj_pair_library

__all__ = ["write_lj_engine_library", "write_lj_md_library", "write_lj_pair_library"]
