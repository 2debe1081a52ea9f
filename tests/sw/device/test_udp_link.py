"""The host's end of the UDP protocol, against the reference board over a bad network."""

import random

import pytest

from kiwicha.hw.boards.protocol import Space, Status
from kiwicha.hw.config import InputError
from kiwicha.sw.device import UdpDevice, check_device
from kiwicha.sw.device.udp_link import WAITS, Request, UdpLink
from tests.hw.soc import reference as ref
from tests.sw.soc.wires import BadWire, DirectWire

DESCRIPTION = b'{"format":2,"core":"toy","config":{},"clock_hz":1,"memory_bytes":0,"streams":{}}'


def opened(wire):
    link = UdpLink(wire, name="the bench")
    link.open(ref.KEY)
    return link


@pytest.mark.parametrize("first", [0, 2**32 - 100])
def test_every_request_is_carried_out_once_and_in_order(first):
    for seed in range(10):
        board, draw = ref.ReferenceBoard(), random.Random(seed)
        board.expected = first
        link, written = opened(wire := BadWire(DirectWire(board), seed)), []
        for _ in range(8):
            parts = [draw.randbytes(64) for _ in range(40)]
            link.exchange([Request(Space.MEMORY, 64 * n, 64, part) for n, part in enumerate(parts)])
            assert board.memory[: 64 * 40] == b"".join(parts)
            replies = link.exchange([Request(Space.MEMORY, 64 * n, 64) for n in range(40)])
            assert [reply.data for reply in replies] == parts
            for word in (draw.randbytes(4) for _ in range(5)):
                assert link.write(Space.REGISTER, 0, word).status == Status.DONE
                # A read has its effect once too: this one gives the number of accesses so far.
                written += [*word, None, None, None, None]
                assert link.read(Space.REGISTER, 0, 4).data[-1] == len(written) % 256
        assert [byte for *_, byte in board.targets.log] == written
        assert wire.did_every_harm() and link.retries


def test_a_good_network_needs_no_retry():
    link = opened(DirectWire(ref.ReferenceBoard()))
    link.exchange([Request(Space.MEMORY, 0, 1024)] * 100)
    assert link.retries == 0


def test_a_request_that_timed_out_is_not_carried_out_under_a_later_ones_number(monkeypatch):
    board, held = ref.ReferenceBoard(), []
    link = opened(wire := DirectWire(board))
    with monkeypatch.context() as patch, pytest.raises(TimeoutError, match=f"{len(WAITS)} attempts"):
        patch.setattr(wire, "send", held.append)
        link.write(Space.REGISTER, 0, b"once")
    wire.send(held[0])
    assert link.write(Space.REGISTER, 0, b"next").status == Status.DONE
    assert bytes(byte for *_, byte in board.targets.log) == b"oncenext"


def test_a_replay_of_an_old_session_does_nothing(monkeypatch):
    board, seen = ref.ReferenceBoard(), []
    wire, send = DirectWire(board), DirectWire.send
    monkeypatch.setattr(wire, "send", lambda datagram: (seen.append(datagram), send(wire, datagram)))
    old = opened(wire)
    old.write(Space.REGISTER, 0, b"old!")
    new = opened(DirectWire(board))
    for datagram in seen:
        board.answer(datagram)
    assert new.write(Space.REGISTER, 0, b"new!").status == Status.DONE
    assert old.write(Space.REGISTER, 0, b"late").status == Status.NO_SESSION
    assert bytes(byte for *_, byte in board.targets.log) == b"old!new!"


@pytest.mark.parametrize(("state", "words"), [(0, "is still being trained"), (2, "failed its training")])
def test_dram_that_is_not_ready_is_not_used(state, words):
    class Untrained(ref.ReferenceBoard):
        def answer(self, datagram):
            reply = super().answer(datagram)
            return ref.sealed(reply[:13] + bytes([state]) + reply[14:-4])

    board = Untrained(DESCRIPTION)
    with pytest.raises(OSError, match=words):
        UdpDevice("the bench", wire=DirectWire(board))
    assert board.session is None


def test_another_version_is_refused():
    with pytest.raises(InputError, match="another version of the protocol"):
        UdpDevice("the bench", wire=DirectWire(ref.ReferenceBoard(DESCRIPTION.replace(b":2", b":1", 1))))


@pytest.mark.parametrize(
    "name", ["udp", "udp:", "udp::1", "udp:a:", "udp:a:0", "udp:a:65536", "udp:a:b", "udp:a:٣"]
)
def test_there_is_no_default_address_and_a_bad_one_is_refused(name):
    with pytest.raises(InputError, match="udp:HOST"):
        check_device(name)
