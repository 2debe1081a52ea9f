"""Datagrams on a serial line that says anything."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiwicha.sw.device import board, link
from kiwicha.sw.device.frames import SerialWire, frame

AWKWARD = st.lists(st.sampled_from(b"\x7d\x7e\x5d\x5e\0") | st.integers(0, 255), max_size=40).map(bytes)


def line_of(read):
    return SimpleNamespace(write=len, read=lambda _: read(), in_waiting=0, close=lambda: None)


def test_flags_and_escapes_are_those_of_rfc_1662():
    assert frame(b"a~}") == b"~a}^}]~"


@given(st.lists(AWKWARD.filter(len), max_size=4), AWKWARD, st.integers(1, 30))
def test_frames_are_found_after_noise_in_any_pieces(datagrams, noise, piece):
    line = noise + b"".join(map(frame, datagrams))
    pieces = (line[at : at + piece] for at in range(0, len(line), piece))
    wire = SerialWire(line_of(lambda: next(pieces, b"")))
    found = [each for _ in range(2 * len(line)) if (each := wire.receive(0))]
    assert found[len(found) - len(datagrams) :] == datagrams


def test_a_port_that_babbles_times_out_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(link, "PATIENCE", 0.01)
    wire = SerialWire(line_of(lambda: b"$GPGGA,123519" * 500))
    with pytest.raises(TimeoutError, match="the line did not answer"):
        link.Link(wire, name="the line")
    assert len(wire._partial) < 4000


def test_a_silent_port_names_the_others(monkeypatch):
    ports = [
        SimpleNamespace(device=name, vid=vid) for name, vid in [("usb0", 1), ("usb2", 1), ("onboard", None)]
    ]
    monkeypatch.setattr("serial.tools.list_ports.comports", lambda: ports)
    monkeypatch.setattr(board, "_open_port", lambda *_: line_of(bytes))
    monkeypatch.setattr(link, "PATIENCE", 0.01)
    with pytest.raises(TimeoutError, match=r"did not answer.*other USB serial ports are usb2$"):
        board.BoardDevice("usb0")
