"""The frames between a host and a board. The bridge and the host's link both follow this file.

A frame lies between two `FLAG` bytes. Inside, `FLAG` and `ESCAPE` are sent as `ESCAPE` and then the byte
XOR `FLIP`. It holds a header, data and the CRC-32 of both, all little-endian, as in RFC 1662.
"""

from amaranth.lib import data, enum

FLAG, ESCAPE, FLIP = 0x7E, 0x7D, 0x20
CRC_BYTES = 4
MAX_COUNT = 1024
"""Bytes of data in a frame."""
FORMAT = 2
"""The protocol's version, which the board's description carries."""
DESCRIPTION_BYTES = 1024
DEFAULT_BAUD = 1_000_000


class Space(enum.IntEnum):
    """What a request reads or writes."""

    DESCRIPTION = 0
    """JSON text about the board, padded with spaces. Reading it needs no session."""
    CONTROL = 1
    """Reads as `BOARD_STATE`. Writing a byte resets the core and empties its streams."""
    REGISTER = 2
    """The core's register at `address`, once for every four bytes."""
    MEMORY = 3
    STREAM = 4
    """The stream whose number is `address`. Moves as many bytes as it can without waiting."""
    SESSION = 5
    """A write opens the request's session and ends any other. The board then wipes the core and memory."""


class Status(enum.IntEnum):
    DONE = 0
    STALLED = 1
    """The target stopped answering after `count` bytes. A core that does so on a register is reset."""
    REFUSED = 2
    """There is no such address, or it cannot be used in this direction."""
    MALFORMED = 3
    """The request's `count` is too large, or does not match its length. Nothing was done."""
    NO_SESSION = 4
    """The request is not of the open session, or a reset has ended that. Nothing was done."""


REQUEST = data.StructLayout(
    {"sequence": 16, "write": 1, "space": 7, "address": 32, "count": 16, "session": 64}
)
"""`count` bytes follow if `write` is set."""
REPLY = data.StructLayout({"sequence": 16, "write": 1, "space": 7, "status": 8, "count": 16})
"""`count` bytes were moved, and follow unless `write` is set."""
BOARD_STATE = data.StructLayout({"cycle": 64, "irq": 8, "wiping": 8})
"""While the board is `wiping`, it carries out no request for the core or for memory."""
