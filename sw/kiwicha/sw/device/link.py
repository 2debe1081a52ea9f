"""The host's end of the serial protocol: frames, time-outs and retries."""

import secrets
import time
import zlib
from dataclasses import dataclass
from typing import Protocol

from kiwicha.hw.boards.protocol import (
    CRC_BYTES,
    ESCAPE,
    FLAG,
    FLIP,
    MAX_COUNT,
    REPLY,
    REQUEST,
    Space,
    Status,
)

_FLAG, _ESCAPE = bytes([FLAG]), bytes([ESCAPE])
_REQUEST_BYTES, _REPLY_BYTES = REQUEST.size // 8, REPLY.size // 8
_LONGEST_FRAME = 2 * (_REQUEST_BYTES + MAX_COUNT + CRC_BYTES)
WAITS = (0.25, 0.25, 0.5, 0.5, 1.0, 1.0, 1.0, 1.0)
"""Seconds that each attempt waits for its reply, beyond the time that the bytes take."""


class Line(Protocol):
    """A serial port whose `read` returns within a short time, with fewer bytes if need be."""

    @property
    def in_waiting(self) -> int: ...
    def read(self, size: int, /) -> bytes: ...
    def write(self, data: bytes, /) -> int | None: ...


def frame(content: bytes) -> bytes:
    """`content` as it goes on the line."""
    body = content + zlib.crc32(content).to_bytes(CRC_BYTES, "little")
    for special in (ESCAPE, FLAG):
        body = body.replace(bytes([special]), bytes([ESCAPE, special ^ FLIP]))
    return _FLAG + body + _FLAG


class Frames:
    """Finds the contents of the undamaged frames in bytes that come in any pieces."""

    def __init__(self) -> None:
        self._partial = b""

    def feed(self, received: bytes) -> list[bytes]:
        *whole, partial = (self._partial + received).split(_FLAG)
        # Whatever is longer is no frame, and its checksum will say so.
        self._partial = partial[: _LONGEST_FRAME + 1]
        found = []
        for first, *escaped in (each.split(_ESCAPE) for each in whole):
            if all(escaped):
                body = first + b"".join(bytes([piece[0] ^ FLIP]) + piece[1:] for piece in escaped)
                content, checksum = body[:-CRC_BYTES], body[-CRC_BYTES:]
                if content and zlib.crc32(content) == int.from_bytes(checksum, "little"):
                    found.append(content)
        return found


@dataclass(frozen=True)
class Reply:
    status: Status
    count: int
    data: bytes


class Link:
    """One request at a time, sent again until its reply comes. The board carries it out once."""

    def __init__(self, line: Line, *, baud: int, name: str, waits: tuple[float, ...] = WAITS) -> None:
        self._line, self._baud, self._name, self._waits = line, baud, name, waits
        self._frames = Frames()
        # A reply to an earlier session may still be on its way.
        self._sequence, self._session = secrets.randbits(16), secrets.randbits(64)
        self.retries = 0

    def read(self, space: Space, address: int, count: int) -> Reply:
        return self._exchange(space, address, count, None)

    def write(self, space: Space, address: int, data: bytes) -> Reply:
        return self._exchange(space, address, len(data), data)

    def _exchange(self, space: Space, address: int, count: int, data: bytes | None) -> Reply:
        self._sequence = (self._sequence + 1) % (1 << 16)
        echoed = {"sequence": self._sequence, "write": int(data is not None), "space": int(space)}
        header = REQUEST.const({**echoed, "address": address, "count": count, "session": self._session})
        request = frame(header.as_bits().to_bytes(_REQUEST_BYTES, "little") + (data or b""))
        on_line = 10 * (len(request) + 2 * (_REPLY_BYTES + CRC_BYTES + (0 if data else count))) / self._baud

        for attempt, wait in enumerate(self._waits):
            self.retries += attempt > 0
            self._line.write(request)
            deadline = time.monotonic() + on_line + wait
            while True:
                # What has already come counts, even if this process was held up past the deadline.
                late = time.monotonic() > deadline
                for content in self._frames.feed(self._line.read(self._line.in_waiting or 1)):
                    if reply := _parse(content, echoed, count):
                        return reply
                if late:
                    break
        raise TimeoutError(
            f"the board on {self._name} did not answer in {len(self._waits)} attempts; check that it holds "
            f"a Kiwicha bitstream built for {self._baud} baud"
        )


def _parse(content: bytes, echoed: dict[str, int], asked: int) -> Reply | None:
    """The reply in `content`, unless that answers another request or makes no sense."""
    header, data = REPLY.from_bits(int.from_bytes(content[:_REPLY_BYTES], "little")), content[_REPLY_BYTES:]
    status, count = header["status"], header["count"]
    if len(content) < _REPLY_BYTES or any(header[name] != value for name, value in echoed.items()):
        return None
    if status not in list(Status) or count > asked or (status == Status.DONE and count != asked):
        return None
    return Reply(Status(status), count, data) if len(data) == (0 if echoed["write"] else count) else None
