"""The host's end of the UDP protocol: datagrams, a window of requests, and retries."""

import contextlib
import re
import secrets
import socket
import struct
import time
import zlib
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from kiwicha.hw.boards.protocol import CRC_BYTES, MAX_COUNT, Space, Status
from kiwicha.hw.config import InputError
from kiwicha.hw.soc.protocol import DEFAULT_PORT, WINDOW, MemoryState, Refusal

from .link import Reply

WAITS = (0.05, 0.1, 0.2, 0.4, 0.8, *[1.0] * 8)
"""Seconds that each attempt waits for any of its requests to be answered."""
# `REQUEST` and `REPLY` of the protocol. Their own layouts take too long to pack for every datagram.
_REQUEST, _REPLY = struct.Struct("<IIIBBHQ"), struct.Struct("<IIIBBH")
_NUMBERS = 1 << 32
_OPENINGS = 3


class WrongKeyError(InputError):
    """A board would not open a session with the key that it was given."""


class Wire(Protocol):
    """Datagrams to and from one board, which may be lost, late or repeated. `now` is in seconds."""

    def now(self) -> float: ...
    def send(self, datagram: bytes) -> None: ...
    def receive(self, seconds: float) -> bytes | None: ...
    def close(self) -> None: ...


def split_address(address: str) -> tuple[str, int]:
    """The host and port of `HOST` or `HOST:PORT`."""
    host, colon, port = address.partition(":")
    if not host or (colon and not (re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) < 1 << 16)):
        raise InputError(f"{address!r} is no board's address; give udp:HOST, or udp:HOST:PORT up to 65535")
    return host, int(port) if colon else DEFAULT_PORT


class SocketWire:
    """A socket that hears only the board at `address`. `peer` is that board's IPv4 address and port."""

    def __init__(self, address: str) -> None:
        target, self._socket = split_address(address), socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            self._socket.connect(target)
        except (OSError, ValueError, TypeError) as error:
            self.close()
            raise InputError(f"cannot reach {address}: {getattr(error, 'strerror', None) or error}") from None
        self.peer: tuple[str, int] = self._socket.getpeername()

    def now(self) -> float:
        return time.monotonic()

    def send(self, datagram: bytes) -> None:
        # A refusal is the answer to an earlier datagram, and only one more way to lose one.
        with contextlib.suppress(ConnectionRefusedError, TimeoutError):
            self._socket.send(datagram)

    def receive(self, seconds: float) -> bytes | None:
        self._socket.settimeout(max(seconds, 1e-3))
        with contextlib.suppress(ConnectionRefusedError, TimeoutError):
            return self._socket.recv(2 * MAX_COUNT)
        return None

    def close(self) -> None:
        self._socket.close()


class Request(NamedTuple):
    """A read of `size` bytes, or a write of `data`. `edges` has `first_bytes`, then `last_bytes`."""

    space: int
    address: int
    size: int
    data: bytes | None = None
    edges: int = 0xFF


class _Answer(NamedTuple):
    session: int
    sequence: int
    expected: int
    status: int
    memory: int
    size: int
    data: bytes


def seal(content: bytes) -> bytes:
    """`content` in whole words, with its checksum."""
    content += bytes(-len(content) % 4)
    return content + zlib.crc32(content).to_bytes(CRC_BYTES, "little")


def pack(session: int, secret: int, sequence: int, request: Request) -> bytes:
    kind = request.space << 1 | (request.data is not None)
    header = _REQUEST.pack(session, sequence, request.address, kind, request.edges, request.size, secret)
    return seal(header + (request.data or b""))


def _parse(datagram: bytes) -> _Answer | None:
    content, checksum = datagram[:-CRC_BYTES], datagram[-CRC_BYTES:]
    if len(content) < _REPLY.size or zlib.crc32(content) != int.from_bytes(checksum, "little"):
        return None
    return _Answer._make((*_REPLY.unpack_from(content), content[_REPLY.size :]))


def _reply(answer: _Answer, request: Request) -> Reply | None:
    """What `answer` says of `request`, unless that makes no sense."""
    status, size = answer.status, answer.size
    if status > max(Status) or size > request.size or (status == Status.DONE and size != request.size):
        return None
    wanted = size if request.data is None else 0
    return (
        Reply(Status(status), size, answer.data[:wanted])
        if len(answer.data) == wanted + -wanted % 4
        else None
    )


def _is_before(first: int, second: int) -> bool:
    return (first - second) % _NUMBERS >= _NUMBERS // 2


class UdpLink:
    """Numbers requests, and sends each again until the board has carried it out, which it does once."""

    def __init__(self, wire: Wire, *, name: str) -> None:
        self._wire, self._name, self._waits = wire, name, WAITS
        self._session = self._secret = self._next = 0
        # A number that has been sent keeps its request, since a late copy might yet be carried out.
        self._pending: dict[int, tuple[int, Request]] = {}
        self.retries, self.memory_state = 0, int(MemoryState.TRAINING)

    def describe(self) -> bytes:
        """The board's description. Asking for it disturbs no one who uses the board."""
        return self._describe().data

    def open(self, key: bytes) -> None:
        """Take the board, from any program that has it and is not using it at this moment."""
        for _ in range(_OPENINGS):
            self._pending.clear()
            self._session, self._secret = secrets.randbits(32), secrets.randbits(64)
            self._next = self._describe().expected
            if self.write(Space.SESSION, 0, key).status == Status.DONE:
                return
        raise InputError(f"cannot open the board on {self._name}: another program is using it")

    def read(self, space: Space, address: int, count: int) -> Reply:
        return self.exchange([Request(space, address, count)])[0]

    def write(self, space: Space, address: int, data: bytes) -> Reply:
        return self.exchange([Request(space, address, len(data), data)])[0]

    def exchange(self, requests: Sequence[Request]) -> list[Reply]:
        """The reply to each request. Several must be such that their order and any repeats do not matter.

        The board keeps only its last reply. If an earlier one is lost, that request gets a new number.
        """
        if self._pending:  # An exchange was interrupted.
            self._send(*self._pending)
            self._settle(deque(), {})
        replies: dict[int, Reply] = {}
        self._settle(deque(enumerate(requests)), replies)
        return [replies[index] for index in range(len(requests))]

    def _settle(self, waiting: deque[tuple[int, Request]], replies: dict[int, Reply]) -> None:
        pending, attempt, gap = self._pending, 0, None
        deadline = self._wire.now() + self._waits[0]
        while waiting or pending:
            while waiting and len(pending) < WINDOW:
                number, self._next = self._next, (self._next + 1) % _NUMBERS
                pending[number] = waiting.popleft()
                self._send(number)
            answer, before = self._receive(self._session, deadline), len(pending)
            if answer is None:
                attempt, gap = attempt + 1, None
                if attempt == len(self._waits):
                    raise self._silence()
                # The answer to the newest tells what became of all. Sending all would swamp a slow board.
                self._resend(next(reversed(pending)))
            elif answer.sequence not in pending:
                continue
            elif answer.status == Refusal.WRONG_KEY:
                raise WrongKeyError(f"the board on {self._name} has another key")
            elif answer.status == Refusal.OUT_OF_TURN:
                self._requeue(answer.expected, waiting)
                # Every request after a lost one is refused, and the first refusal is enough.
                if answer.expected in pending and answer.expected != gap:
                    gap = answer.expected
                    self._resend(*pending)
            elif reply := _reply(answer, pending[answer.sequence][1]):
                replies[pending.pop(answer.sequence)[0]] = reply
                if reply.status != Status.NO_SESSION:
                    self._requeue(answer.expected, waiting)
            if len(pending) < before:
                attempt = 0
            elif answer:
                continue
            deadline = self._wire.now() + self._waits[attempt]

    def _requeue(self, expected: int, waiting: deque[tuple[int, Request]]) -> None:
        """Give up the numbers whose replies the board no longer has."""
        if _is_before(self._next, expected):  # No sound board expects what follows a number not yet sent.
            return
        while self._pending and _is_before(oldest := next(iter(self._pending)), expected - 1):
            waiting.append(self._pending.pop(oldest))
            self.retries += 1

    def _send(self, *numbers: int) -> None:
        for number in numbers:
            self._wire.send(pack(self._session, self._secret, number, self._pending[number][1]))

    def _resend(self, *numbers: int) -> None:
        self.retries += len(numbers)
        self._send(*numbers)

    def _receive(self, session: int, deadline: float) -> _Answer | None:
        while True:
            # What has already come counts, even if this process was held up past the deadline.
            left = deadline - self._wire.now()
            answer = _parse(self._wire.receive(left) or b"")
            if answer and answer.session == session:
                return answer
            if left <= 0:
                return None

    def _describe(self) -> _Answer:
        # With a session of its own, no earlier description can pass for this one.
        session, request = secrets.randbits(32), Request(Space.DESCRIPTION, 0, MAX_COUNT)
        for attempt, wait in enumerate(self._waits):
            self.retries += attempt > 0
            self._wire.send(pack(session, 0, 0, request))
            answer = self._receive(session, self._wire.now() + wait)
            if answer and answer.status == Status.DONE and _reply(answer, request):
                self.memory_state = answer.memory
                return answer
        raise self._silence()

    def _silence(self) -> TimeoutError:
        return TimeoutError(
            f"the board on {self._name} did not answer in {len(self._waits)} attempts; check that it holds a "
            "Kiwicha bitstream with that address, and that its link is up at 1 Gbit/s"
        )
