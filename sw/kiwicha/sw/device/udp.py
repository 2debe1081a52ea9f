"""A board on the network, as a `Device`."""

from kiwicha.hw.boards.protocol import Space
from kiwicha.hw.config import Config, InputError
from kiwicha.hw.core import Core
from kiwicha.hw.soc.protocol import FORMAT, MemoryState

from .keys import find_key, key_file
from .memory_check import check_wiring
from .remote import BoardDescription, RemoteDevice, parse_description
from .udp_link import Request, SocketWire, UdpLink, Wire, WrongKeyError

_TRAINING_SECONDS, _ASK_EVERY_SECONDS = 20, 0.05
_BATCH = 4096
"""Requests that are held in memory at once."""


def describe_udp_board(address: str) -> tuple[BoardDescription, str]:
    """What the board at `address` holds, and the state of its memory. This disturbs no one."""
    wire = SocketWire(address)
    try:
        link = UdpLink(wire, name=address)
        description = parse_description(link.describe(), address, FORMAT)
    finally:
        wire.close()
    return description, MemoryState(min(link.memory_state, MemoryState.FAILED)).name.lower()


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
        self._link = self._udp = UdpLink(self._wire, name=address)
        try:
            self._learn(parse_description(self._udp.describe(), address, FORMAT), expect)
            self._await_training()
            self._open_session(key)
            self._await_wiping()
            if expect:
                self._require_fingerprint(*expect)
            if self.memory_bytes:
                check_wiring(self)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._wire.close()

    def read_memory(self, address: int, length: int) -> bytes:
        pieces, parts = self._pieces(address, length), []
        for first in range(0, len(pieces), _BATCH):
            batch = pieces[first : first + _BATCH]
            requests = [
                Request(Space.MEMORY, at & ~3, (at + size + 3 & ~3) - (at & ~3)) for at, size in batch
            ]
            for (at, size), reply in zip(batch, self._udp.exchange(requests), strict=True):
                parts.append(self._checked(reply, "a read of memory").data[at % 4 :][:size])
        return b"".join(parts)

    def write_memory(self, address: int, data: bytes) -> None:
        pieces = self._pieces(address, len(data))
        for first in range(0, len(pieces), _BATCH):
            requests = []
            for at, size in pieces[first : first + _BATCH]:
                before, after = at % 4, -(at + size) % 4
                words = b"".join((bytes(before), data[at - address : at - address + size], bytes(after)))
                edges = 15 << before & 15 | 15 >> after << 4
                requests.append(Request(Space.MEMORY, at - before, len(words), words, edges))
            for reply in self._udp.exchange(requests):
                self._checked(reply, "a write to memory")

    def _open_session(self, key: bytes | None) -> None:
        if key is not None:
            return self._udp.open(key)
        if not isinstance(self._wire, SocketWire):
            raise InputError("a wire has no address by which to find the board's key; give the key too")
        try:
            self._udp.open(find_key(*self._wire.peer))
        except WrongKeyError as error:
            raise InputError(
                f"{error} than the one in {key_file(*self._wire.peer)}; copy that file from whoever built "
                "its bitstream, or load a bitstream of your own"
            ) from None

    def _await_training(self) -> None:
        deadline = self._wire.now() + _TRAINING_SECONDS
        while self._udp.memory_state == MemoryState.TRAINING and self._wire.now() < deadline:
            self._wire.receive(_ASK_EVERY_SECONDS)  # Nothing is due, so this only waits.
            self._udp.describe()
        if (state := self._udp.memory_state) != MemoryState.READY:
            how = "is still being trained" if state == MemoryState.TRAINING else "failed its training"
            raise OSError(
                f"the DRAM of the board on {self.port} {how}; press the board's reset button, and read what "
                "LiteX's BIOS prints on its serial port"
            )
