"""A board on a serial port, as a `Device`."""

import contextlib
import errno
import os
from typing import Any

from kiwicha.hw.boards.protocol import DEFAULT_BAUD, DESCRIPTION_BYTES, FORMAT, Space
from kiwicha.hw.config import Config, InputError
from kiwicha.hw.core import Core

from .link import Link
from .remote import BoardDescription, RemoteDevice, parse_description


def _open_port(port: str, baud: int) -> Any:
    import serial

    if not 50 <= baud <= 20_000_000:
        raise InputError(f"baud must be from 50 to 20000000, not {baud}")
    try:
        line = serial.Serial(port, baud, timeout=0.02, write_timeout=5 + 25_000 / baud, exclusive=True)
    except (serial.SerialException, ValueError) as error:
        number = getattr(error, "errno", None)
        cause = (
            "another program has it" if number == errno.EAGAIN else os.strerror(number) if number else error
        )
        raise InputError(f"cannot open the serial port {port}: {cause}") from None
    # An FTDI adapter otherwise holds each reply back for 16 ms. Not every port has the setting.
    with contextlib.suppress(ValueError, AttributeError, NotImplementedError):
        line.set_low_latency_mode(True)
    return line


def _other_ports(port: str) -> str:
    """A board's converter has several ports, and the first is often JTAG. They are listed, not opened."""
    from serial.tools import list_ports

    others = sorted(each.device for each in list_ports.comports() if each.vid and each.device != port)
    return f". The other USB serial ports are {', '.join(others)}" if others else ""


def _describe(link: Link, port: str) -> BoardDescription:
    try:
        return parse_description(link.read(Space.DESCRIPTION, 0, DESCRIPTION_BYTES).data, port, FORMAT)
    except TimeoutError as error:
        raise TimeoutError(f"{error}{_other_ports(port)}") from None


def describe_serial_board(port: str, *, baud: int = DEFAULT_BAUD) -> BoardDescription:
    """What the board on `port` holds. This opens no session, and changes nothing."""
    with contextlib.closing(_open_port(port, baud)) as line:
        return _describe(Link(line, baud=baud, name=port), port)


class BoardDevice(RemoteDevice):
    """A `Device` on the serial port `port`. Needs pyserial.

    Opening wipes the core and the memory. With `expect`, a board that holds another core or configuration
    is refused first. The board's clock never stops, and time-outs count its cycles from the last byte that
    moved on a stream.
    """

    def __init__(
        self, port: str, *, baud: int = DEFAULT_BAUD, expect: tuple[type[Core], Config] | None = None
    ) -> None:
        self.port, self._line = port, _open_port(port, baud)
        self._link = link = Link(self._line, baud=baud, name=port)
        try:
            self._learn(_describe(link, port), expect)
            self._checked(link.write(Space.SESSION, 0, b""), "a session")
            self._await_wiping()
            if expect:
                self._require_fingerprint(*expect)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._line.close()

    def read_memory(self, address: int, length: int) -> bytes:
        replies = (self._link.read(Space.MEMORY, at, count) for at, count in self._pieces(address, length))
        return b"".join(self._checked(reply, "a read of memory").data for reply in replies)

    def write_memory(self, address: int, data: bytes) -> None:
        for at, count in self._pieces(address, len(data)):
            part = bytes(data[at - address : at - address + count])
            self._checked(self._link.write(Space.MEMORY, at, part), "a write to memory")
