"""Datagrams on a serial line, each between two flags."""

import time
from collections import deque
from typing import Protocol

from kiwicha.hw.link.protocol import ESCAPE, FLAG, FLIP, MAX_COUNT

_FLAG, _ESCAPE = bytes([FLAG]), bytes([ESCAPE])
_LONGEST_FRAME = 3 * MAX_COUNT


class Line(Protocol):
    """A serial port whose `read` returns within a short time, with fewer bytes if need be."""

    @property
    def in_waiting(self) -> int: ...
    def read(self, size: int, /) -> bytes: ...
    def write(self, data: bytes, /) -> int | None: ...
    def close(self) -> None: ...


def frame(datagram: bytes) -> bytes:
    for special in (ESCAPE, FLAG):
        datagram = datagram.replace(bytes([special]), bytes([ESCAPE, special ^ FLIP]))
    return _FLAG + datagram + _FLAG


class SerialWire:
    """A `Wire` on a serial line."""

    def __init__(self, line: Line) -> None:
        self._line, self._partial, self._arrived = line, b"", deque[bytes]()

    def now(self) -> float:
        return time.monotonic()

    def send(self, datagram: bytes) -> None:
        self._line.write(frame(datagram))

    def receive(self, seconds: float) -> bytes | None:
        if not self._arrived:
            *whole, partial = (self._partial + self._line.read(self._line.in_waiting or 1)).split(_FLAG)
            # Whatever is longer is no datagram, and its checksum will say so.
            self._partial = partial[:_LONGEST_FRAME]
            for first, *escaped in (each.split(_ESCAPE) for each in whole if each):
                if all(escaped):
                    self._arrived.append(
                        first + b"".join(bytes([each[0] ^ FLIP]) + each[1:] for each in escaped)
                    )
        return self._arrived.popleft() if self._arrived else None

    def close(self) -> None:
        self._line.close()
