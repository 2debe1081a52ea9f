"""The host's end of the protocol, against the reference board over a bad network."""

import contextlib
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiwicha.hw.config import InputError
from kiwicha.sw.device import Access, TaskQueue, UdpDevice, check_device
from kiwicha.sw.device.remote import parse_description
from tests.hw.link import reference as ref
from tests.sw.device.wires import FACTS, BadWire, DirectWire, reference_board


def opened(wire):
    return UdpDevice("the bench", wire=wire, key=ref.KEY)


@pytest.mark.parametrize("first", [0, 2**32 - 100])
def test_every_request_is_carried_out_once_and_in_order(first):
    for seed in range(10):
        board, draw = reference_board(), random.Random(seed)
        board.expected = first
        device, written = opened(wire := BadWire(DirectWire(board), seed)), []
        queue = TaskQueue(device)
        for _ in range(8):
            parts, words = [draw.randbytes(61) for _ in range(40)], [draw.getrandbits(32) for _ in range(40)]
            tasks = [
                queue.submit(
                    [
                        Access.store(61 * n, part),
                        Access.write(8, word),
                        Access.read(8),
                        Access.load(61 * n, 61),
                    ]
                )
                for n, (part, word) in enumerate(zip(parts, words, strict=True))
            ]
            assert [task.result() for task in tasks] == [
                list(each) for each in zip(words, parts, strict=True)
            ]
            assert queue.run([Access.load(61 * n, 61) for n in range(40)]) == parts
            device.write_register_words(8, many := [draw.getrandbits(32) for _ in range(600)])
            written += words + many
        assert board.targets.steps.written == written
        assert wire.did_every_harm() and device.retries


def test_a_good_network_needs_no_retry_and_a_task_takes_one_round_trip():
    device = opened(DirectWire(reference_board()))
    before, stores = device.round_trips, [Access.store(0, bytes(8000))] * 20
    TaskQueue(device).run([*stores, *[Access.read(0), Access.wait(9)] * 100, Access.load(0, 99)])
    assert (device.retries, device.round_trips - before) == (0, 1)


def test_step_numbers_wrap_and_a_full_queue_is_waited_for():
    board = reference_board()
    queue = TaskQueue(opened(DirectWire(board)))
    for turn in range(140):
        tasks = [queue.submit([Access.write(0, turn + n), *[Access.read(0)] * 255]) for n in range(2)]
        assert [task.result()[-1] for task in tasks] == [turn, turn + 1]
    assert len(board.targets.steps.results) > 1 << 16
    tasks = [queue.submit([Access.read(0)] * 256) for _ in range(3)]
    with pytest.raises(OSError, match="dropped"):
        tasks[0].result()


def test_loads_that_came_before_the_job_ended_are_made_again(monkeypatch):
    """The first read of results finds none and its reply is lost, so only the second tells of the end."""
    board = reference_board()
    device, steps = opened(wire := DirectWire(board)), board.targets.steps
    steps.irq, answer = False, board.answer
    task = TaskQueue(device).submit([Access.wait(10**6), Access.load(0, 4)])

    def lose_the_results_and_then_end(datagram):
        reply = answer(datagram)
        if steps.irq or datagram[12] != ref.MEMORY << 1:
            return reply if steps.irq else None
        board.memory[:4], steps.irq = b"done", True
        return reply

    monkeypatch.setattr(wire.board, "answer", lose_the_results_and_then_end)
    assert task.result() == [b"done"]


def test_a_write_that_failed_is_noticed_though_its_reply_is_lost(monkeypatch):
    board = reference_board()
    device, answer = opened(DirectWire(board)), board.answer
    del board.memory[4096:]
    monkeypatch.setattr(board, "answer", lambda sent: (answer(sent), None)[sent[12] == ref.MEMORY << 1 | 1])
    with pytest.raises(OSError, match="memory of the board on the bench does not answer"):
        TaskQueue(device).run([Access.store(4096, b"lost"), Access.read(0)])


@pytest.mark.parametrize("error", [None, KeyboardInterrupt])
def test_a_request_that_was_given_up_is_not_carried_out_under_a_later_ones_number(monkeypatch, error):
    board, held = reference_board(), []
    device = opened(wire := DirectWire(board))

    def hold(datagram):
        held.append(datagram)
        if error:
            raise error

    with monkeypatch.context() as patch, pytest.raises(error or TimeoutError):
        patch.setattr(wire, "send", hold)
        device.write_register(0, 1)
    wire.send(held[0])
    device.write_register(0, 2)
    assert (board.targets.steps.written, device.read_register(0)) == ([1, 2], 2)


def test_a_replay_of_an_old_session_does_nothing(monkeypatch):
    board, seen = reference_board(), []
    wire, send = DirectWire(board), DirectWire.send
    monkeypatch.setattr(wire, "send", lambda datagram: (seen.append(datagram), send(wire, datagram))[1])
    old = opened(wire)
    old.write_register(0, 1)
    new = opened(DirectWire(board))
    for datagram in seen:
        board.answer(datagram)
    new.write_register(0, 2)
    with pytest.raises(OSError, match="taken by another program"):
        old.write_register(0, 3)
    assert board.targets.steps.written == [1, 2]


@pytest.mark.parametrize(("state", "words"), [(0, "is still being trained"), (2, "failed its training")])
def test_dram_that_is_not_ready_is_not_used(state, words):
    board = reference_board()
    board.memory_state = state
    with pytest.raises(OSError, match=words):
        opened(DirectWire(board))
    assert board.session is None


def test_another_version_is_refused():
    with pytest.raises(InputError, match="another version of the protocol"):
        opened(DirectWire(reference_board(format=2)))


JSON = st.recursive(
    st.none() | st.integers(-2, 3) | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
)


@given(st.sampled_from(list(FACTS)), JSON)
def test_a_strange_description_is_refused_or_usable(key, value):
    with contextlib.suppress(InputError):
        found = parse_description(json.dumps({**FACTS, key: value}).encode(), "port")
        assert key != "format" or value == FACTS["format"]
        assert found.memory_bytes >= 0
        assert all(size > 0 for size in found.streams.values())


@pytest.mark.parametrize(
    "name", ["udp", "udp:", "udp::1", "udp:a:", "udp:a:0", "udp:a:65536", "udp:a:b", "udp:a:٣"]
)
def test_there_is_no_default_address_and_a_bad_one_is_refused(name):
    with pytest.raises(InputError, match="udp:HOST"):
        check_device(name)
