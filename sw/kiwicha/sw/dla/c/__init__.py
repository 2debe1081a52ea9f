"""The C library that runs saved programs."""

from .library import write_c_library
