"""The host's end of the protocol, against a line that says anything."""

import contextlib
import functools
import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiwicha.hw.boards.protocol import Space, Status
from kiwicha.hw.config import InputError
from kiwicha.sw.device import board
from kiwicha.sw.device.link import Frames, Link, frame
from kiwicha.sw.device.remote import parse_description

AWKWARD = st.lists(st.sampled_from(b"\x7d\x7e\x5d\x5e\0") | st.integers(0, 255), max_size=40).map(bytes)


class Scripted:
    """Answers each request with the next of `answers`, given the request's first three bytes."""

    def __init__(self, *answers):
        self.answers, self.requests, self.pending = iter(answers), [], b""

    @property
    def in_waiting(self):
        return len(self.pending)

    def read(self, size):
        taken, self.pending = self.pending[:size], self.pending[size:]
        return taken

    def write(self, data):
        self.requests.append(data)
        self.pending += next(self.answers, lambda _: b"")(Frames().feed(data)[0][:3])


def link(line):
    return Link(line, baud=10**9, name="the line", waits=(0, 0, 0))


def good(echoed):
    return frame(echoed + b"\0\2\0hi")


def test_a_frame_has_the_check_value_of_crc_32():
    assert frame(b"123456789") == b"~123456789" + (0xCBF43926).to_bytes(4, "little") + b"~"
    assert frame(b"~}").startswith(b"~}^}]")


@given(st.lists(st.tuples(AWKWARD, AWKWARD.filter(len)), max_size=4), st.integers(1, 30))
def test_frames_are_found_between_noise_in_any_pieces(parts, piece):
    line, frames = b"".join(noise + frame(content) for noise, content in parts), Frames()
    found = [each for at in range(0, len(line), piece) for each in frames.feed(line[at : at + piece])]
    assert found == [content for _, content in parts]


@given(AWKWARD.filter(len), st.data())
def test_a_changed_or_lost_byte_never_gives_other_content(content, data):
    line = frame(content)
    at, other = data.draw(st.integers(0, len(line) - 1)), data.draw(st.binary(max_size=1))
    assert Frames().feed(line[:at] + other + line[at + 1 :]) in ([], [content])


@given(AWKWARD, AWKWARD)
def test_any_reply_is_ignored_or_consistent(noise, rest):
    line = Scripted(lambda echoed: noise + frame(echoed + rest), good)
    reply = link(line).read(Space.MEMORY, 0, 2)
    assert len(reply.data) == reply.count <= 2
    assert reply.count == 2 or reply.status != Status.DONE
    assert len(set(line.requests)) == 1


@pytest.mark.parametrize(
    "bad",
    [
        lambda echoed: b"",
        lambda echoed: good(echoed)[:-3],
        lambda echoed: frame(bytes([echoed[0] ^ 1]) + echoed[1:] + b"\0\2\0no"),
        lambda echoed: frame(echoed + b"\0\1\0n"),
        lambda echoed: frame(echoed + b"\0\2\0nope"),
        lambda echoed: frame(echoed + b"\x09\2\0no"),
    ],
    ids=["silence", "cut short", "stale", "too few", "too long", "unknown status"],
)
def test_the_same_request_goes_again(bad):
    line = Scripted(bad, good)
    host = link(line)
    assert host.read(Space.MEMORY, 0, 2).data == b"hi"
    assert line.requests[0] == line.requests[1]
    assert host.retries == 1


def test_a_port_that_babbles_times_out_in_bounded_memory():
    line = Scripted()
    line.read = lambda size: b"$GPGGA,123519" * 500
    host = link(line)
    with pytest.raises(TimeoutError, match="the line did not answer in 3 attempts"):
        host.read(Space.DESCRIPTION, 0, 4)
    assert len(host._frames._partial) < 3000


JSON = st.recursive(
    st.none() | st.integers(-2, 2) | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
)
FACTS = {"format": 1, "core": "a", "config": {}, "clock_hz": 0, "memory_bytes": 0, "streams": {"s": 1}}


@given(st.sampled_from(list(FACTS)), JSON)
def test_a_strange_description_is_refused_or_usable(key, value):
    with contextlib.suppress(InputError):
        found = parse_description(json.dumps({**FACTS, key: value}).encode(), "port", 1)
        assert key != "format" or value == 1
        assert isinstance(found.memory_bytes, int)
        assert all(size > 0 for size in found.streams.values())


def test_a_silent_port_names_the_others(monkeypatch):
    ports = [
        SimpleNamespace(device=name, vid=vid) for name, vid in [("usb0", 1), ("usb2", 1), ("onboard", None)]
    ]
    monkeypatch.setattr("serial.tools.list_ports.comports", lambda: ports)
    silent = SimpleNamespace(write=len, read=lambda _: b"", in_waiting=0, close=lambda: None)
    monkeypatch.setattr(board, "_open_port", lambda *_: silent)
    monkeypatch.setattr(board, "Link", functools.partial(Link, waits=(0.01,)))
    with pytest.raises(TimeoutError, match=r"did not answer.*other USB serial ports are usb2$"):
        board.BoardDevice("usb0")
