"""A board on a serial port, as a `Device`."""

import contextlib
import errno
import os
from typing import Any

from kiwicha.hw.config import Config, InputError
from kiwicha.hw.core import Core
from kiwicha.hw.link.protocol import DEFAULT_BAUD

from .frames import SerialWire
from .link import KEY_BYTES, Link
from .remote import BoardDescription, RemoteDevice, parse_description

_FIRST_WAIT = 0.25
_BITS_A_BYTE = 20
"""On the line, if every byte needs an escape."""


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


def _link(wire: SerialWire, port: str, baud: int) -> Link:
    advice = f"; check that it holds a bitstream of this version of Kiwicha, built for {baud} baud"
    try:
        return Link(
            wire, name=port, advice=advice, first_wait=_FIRST_WAIT, seconds_a_byte=_BITS_A_BYTE / baud
        )
    except TimeoutError as error:
        raise TimeoutError(f"{error}{_other_ports(port)}") from None


def describe_serial_board(port: str, *, baud: int = DEFAULT_BAUD) -> BoardDescription:
    """What the board on `port` holds. This opens no session, and changes nothing."""
    with contextlib.closing(SerialWire(_open_port(port, baud))) as wire:
        return parse_description(_link(wire, port, baud).description, port)


class BoardDevice(RemoteDevice):
    """A `Device` on the serial port `port`. Needs pyserial.

    Opening wipes the core and the memory. With `expect`, a board that holds another core or configuration
    is refused first. The board's clock never stops, and time-outs count its cycles from the last byte that
    moved on a stream.
    """

    def __init__(
        self, port: str, *, baud: int = DEFAULT_BAUD, expect: tuple[type[Core], Config] | None = None
    ) -> None:
        self.port, self._wire = port, (wire := SerialWire(_open_port(port, baud)))
        try:
            self._learn(_link(wire, port, baud), expect)
            self._open(bytes(KEY_BYTES), expect)
        except BaseException:
            self.close()
            raise
