"""The datagrams between a host and a board. The bridge and the host's link both follow this file.

A datagram holds a header, data padded to whole words, and the CRC-32 of both, all little-endian.

The board carries out a request only if it is of the open session and has the very `sequence` that the board
expects, which then grows by one. So no request is carried out twice or out of turn, however late it comes.

The request that opens a session has the board's key as its data. Nothing is encrypted.
"""

from amaranth.lib import data, enum

from ..boards.protocol import MAX_COUNT

DEFAULT_PORT = 19287
FORMAT = 2
"""The protocol's version, which the board's description carries."""
REQUEST_WORDS, REPLY_WORDS = 6, 4
KEY_WORDS = 4
DATA_WORDS = MAX_COUNT // 4
WINDOW = 16
"""Requests that may wait in the board at once."""
PAGE_BYTES = 4096
"""As in AXI, no access to memory may cross a multiple of this."""


class Refusal(enum.IntEnum):
    """A status after those of the serial protocol."""

    OUT_OF_TURN = 5
    """The request is too early or too late. Nothing was done."""
    WRONG_KEY = 6
    """The request would open a session, and lacks the board's key. Nothing was done."""


class MemoryState(enum.IntEnum):
    TRAINING = 0
    READY = 1
    FAILED = 2


REQUEST = data.StructLayout(
    {
        "session": 32,
        "sequence": 32,
        "address": 32,
        "write": 1,
        "space": 7,
        "first_bytes": 4,
        "last_bytes": 4,
        "count": 16,
        "secret": 64,
    }
)
"""`count` bytes follow if `write` is set. Memory is addressed in whole words, and of the first and the last
word that a request writes, only the bytes with a bit in `first_bytes` and `last_bytes` change.
The host draws `session` and `secret` at random when it opens a session, and the board compares both."""
REPLY = data.StructLayout(
    {"session": 32, "sequence": 32, "expected": 32, "status": 8, "memory": 8, "count": 16}
)
"""`count` bytes were moved, and follow unless the request was a write."""

PEER = data.StructLayout({"ip": 32, "port": 16})
INCOMING = data.StructLayout({"data": 32, "last": 1, "user": PEER})
"""A word of a datagram's payload, and who sent it."""
DESTINATION = data.StructLayout({"ip": 32, "port": 16, "length": 16})
OUTGOING = data.StructLayout({"data": 32, "last": 1, "user": DESTINATION})
