"""How a host drives a core on a board: one bridge and one protocol, over UDP or a serial line."""

from .system import LinkedCore
