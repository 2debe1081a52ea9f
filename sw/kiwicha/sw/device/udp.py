"""A board on the network, as a `Device`."""

import contextlib
import re
import select
import socket
import time

from kiwicha.hw.config import Config, InputError
from kiwicha.hw.core import Core
from kiwicha.hw.link.protocol import DEFAULT_PORT, MAX_COUNT

from .keys import find_key, key_file
from .link import Link, Wire, WrongKeyError
from .memory_check import check_wiring
from .remote import BoardDescription, RemoteDevice, parse_description

_ADVICE = "; check that it holds a Kiwicha bitstream with that address, and that its link is up at 1 Gbit/s"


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
        self._socket.setblocking(False)
        self.peer: tuple[str, int] = self._socket.getpeername()

    def now(self) -> float:
        return time.monotonic()

    def send(self, datagram: bytes) -> None:
        # A refusal is the answer to an earlier datagram, and only one more way to lose one.
        with contextlib.suppress(ConnectionRefusedError, BlockingIOError):
            self._socket.send(datagram)

    def receive(self, seconds: float) -> bytes | None:
        select.select([self._socket], [], [], max(seconds, 1e-3))
        with contextlib.suppress(ConnectionRefusedError, BlockingIOError):
            return self._socket.recv(2 * MAX_COUNT)
        return None

    def close(self) -> None:
        self._socket.close()


def describe_udp_board(address: str) -> tuple[BoardDescription, str]:
    """What the board at `address` holds, and the state of its memory. This disturbs no one."""
    with contextlib.closing(SocketWire(address)) as wire:
        link = Link(wire, name=address, advice=_ADVICE)
    return parse_description(link.description, address), link.memory_state.name.lower()


class UdpDevice(RemoteDevice):
    """A `Device` at `address`, which is `HOST` or `HOST:PORT`. The link is not encrypted.

    Opening needs the board's `key`, by default the one among this user's settings. It waits until the DRAM is
    trained, takes the board from any other program, wipes the core and the memory, and checks the memory's
    wiring. With `expect`, a board that holds another core or configuration is refused first. `wire` stands in
    for the socket.
    """

    _build_options = "--board BOARD --ip ADDRESS"

    def __init__(
        self,
        address: str,
        *,
        expect: tuple[type[Core], Config] | None = None,
        wire: Wire | None = None,
        key: bytes | None = None,
    ) -> None:
        self.port, self._wire = address, wire or SocketWire(address)
        try:
            self._learn(Link(self._wire, name=address, advice=_ADVICE), expect)
            if key is None:
                self._open_with_users_key(expect)
            else:
                self._open(key, expect)
            if self.memory_bytes:
                check_wiring(self)
        except BaseException:
            self.close()
            raise

    def _open_with_users_key(self, expect: tuple[type[Core], Config] | None) -> None:
        if not isinstance(self._wire, SocketWire):
            raise InputError("a wire has no address by which to find the board's key; give the key too")
        try:
            self._open(find_key(*self._wire.peer), expect)
        except WrongKeyError as error:
            raise InputError(
                f"{error} than the one in {key_file(*self._wire.peer)}; copy that file from whoever built "
                "its bitstream, or load a bitstream of your own"
            ) from None
