"""`BoardDevice` with the board's Verilog on a line that loses, changes and invents bytes.

The simulation runs inside the line's calls, so that nothing here depends on time.
"""

import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kiwicha.hw.actor import ActorConfig, ActorCore
from kiwicha.hw.boards import BoardSystem
from kiwicha.hw.config import InputError
from kiwicha.sim.board import DIVISOR, Cable
from kiwicha.sw.device import BoardDevice, Registers, board, describe_serial_board, open_component
from kiwicha.sw.device.frames import SerialWire, frame
from tests.hw.boards.toy import ToyConfig, ToyCore, leave_traces, traces
from tests.hw.link import reference as ref

MEMORY = 4096
TABLE = ToyCore.register_table(ToyConfig())


class Line:
    def __init__(self, device):
        self.device, self.pending, self.faults = device, b"", []

    @property
    def in_waiting(self):
        return len(self.pending)

    def damaged(self, data):
        """Applies the next fault, which puts some bytes in the place of some others."""
        if not self.faults or not data:
            return data
        place, removed, inserted = self.faults.pop()
        at = place % len(data)
        return data[:at] + inserted + data[at + removed :]

    def write(self, data):
        self.device.send("s_axis_line", np.frombuffer(self.damaged(data), np.uint8))
        answer, quiet = b"", 0
        while quiet < 5:  # longer than the bridge takes over any request
            self.device.step(2000)
            taken, came = (self.device.transfers(name)[0] for name in ("s_axis_line", "m_axis_line"))
            answer, quiet = answer + came.tobytes(), 0 if len(taken) + len(came) else quiet + 1
        self.pending += self.damaged(answer)

    def read(self, size):
        taken, self.pending = self.pending[:size], self.pending[size:]
        return taken

    def close(self):
        pass


@pytest.fixture(scope="module")
def verilog():
    system = BoardSystem(ToyCore(ToyConfig()), memory_bytes=MEMORY, divisor=DIVISOR, clock_hz=1)
    with open_component(Cable(system), memory_bytes=0, stall=0.3) as device:
        yield device


@pytest.fixture
def line(verilog, monkeypatch):
    verilog.reset()
    line = Line(verilog)
    monkeypatch.setattr(board, "_open_port", lambda *_: line)
    ticks = itertools.count()
    monkeypatch.setattr(SerialWire, "now", lambda _: next(ticks) / 100)
    return line


def connect(**options):
    device = BoardDevice("the line", baud=10**9, **options)
    return device, Registers(device, TABLE)


FAULT = st.tuples(
    st.integers(-3, 60),
    st.integers(0, 2) | st.just(5000),
    st.sampled_from([b"", b"~", b"}"]) | st.binary(max_size=3),
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(st.lists(st.lists(FAULT, max_size=5), min_size=6, max_size=6), st.binary(min_size=3, max_size=40))
def test_each_side_effect_happens_once_whatever_the_line_does(line, faults, data):
    line.faults = faults.pop()
    device, registers = connect()
    items = np.frombuffer(data[: len(data) // 3 * 3], np.uint8).reshape(-1, 3)
    for step in (
        lambda: registers.write_words("add", data),
        lambda: device.write_memory(MEMORY - len(data), data),
        lambda: device.send("s_axis_in", items),
    ):
        line.faults = faults.pop()
        step()
    line.faults = faults.pop()
    assert registers["total"] == sum(data)
    assert device.read_memory(MEMORY - len(data), len(data)) == data
    line.faults = [*faults.pop(), *[(0, 0, b"")] * 4][-9:]  # past the two reads of the board's state
    assert np.array_equal(device.receive("m_axis_out", len(items), 1000), items)
    with pytest.raises(TimeoutError):
        device.receive("m_axis_out", 1, 1000)


@pytest.mark.parametrize("lost", ["request", "reply"])
def test_a_lost_byte_costs_one_retry(line, lost):
    device, registers = connect()
    line.faults = [(5, 1, b""), *[(0, 0, b"")] * (3 if lost == "reply" else 2)]
    registers["add"] = 7
    assert (registers["total"], device.retries) == (7, 1)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(st.binary(max_size=300), st.integers(0, 12))
def test_noise_changes_nothing(line, noise, repeats):
    _, registers = connect()
    registers["add"] = 3
    line.write(noise + noise.replace(b"~", b"") * repeats)
    assert not line.pending
    assert registers["total"] == 3


def test_more_than_a_frame_and_more_than_the_boards_queue(line):
    device, registers = connect()
    rng = np.random.default_rng(0)
    data, items = rng.bytes(2500), rng.integers(0, 256, (1500, 3), np.uint8)
    device.write_memory(7, data)
    assert device.read_memory(7, len(data)) == data
    registers.write_words("add", [-1, *range(600)])
    assert registers["total"] == sum(range(600)) - 1
    device.send("s_axis_in", items)
    assert np.array_equal(device.receive("m_axis_out", 1500, 1000), items)


def test_waits_count_the_boards_cycles(line):
    device, registers = connect()
    registers["length"] = 400_000
    registers.start()
    with pytest.raises(TimeoutError, match="its interrupt, after 50000 cycles"):
        device.wait(50_000)
    assert registers["status"] == 1
    assert registers.finish(400_000) == pytest.approx(400_000, abs=3)


def test_refusals_leave_the_link_working(line):
    device, registers = connect()
    for offset in (0x30, 0x42, 0x1040, -4, 1 << 32):
        with pytest.raises(OSError, match="refused a read of register"):
            device.read_register(offset)
    with pytest.raises(OSError, match="refused a write to register 0x44"):
        registers["total"] = 1
    with pytest.raises(OverflowError):
        registers["add"] = 1 << 32
    with pytest.raises(IndexError, match="4096"):
        device.write_memory(MEMORY - 1, b"ab")
    with pytest.raises(OSError, match="unknown stream m_axis_out"):
        device.send("m_axis_out", np.zeros((1, 3), np.uint8))
    with pytest.raises(ValueError, match="3 bytes"):
        device.send("s_axis_in", np.zeros((1, 4), np.uint8))
    assert (registers["total"], device.retries) == (0, 0)


def test_a_core_that_hangs_its_bus_is_reset(line):
    _, registers = connect()
    registers["hang"] = 1
    with pytest.raises(TimeoutError, match="was reset"):
        registers["total"]
    assert registers["hang"] == 0


def test_a_reset_board_does_nothing_until_it_is_opened_again(line):
    _, registers = connect()
    line.device.reset()
    with pytest.raises(OSError, match="was reset"):
        registers["add"] = 1
    assert connect()[1]["total"] == 0


def test_a_refusal_or_a_description_disturbs_no_one(line):
    _, registers = connect()
    registers["add"] = 5
    with pytest.raises(InputError, match="holds toy; load it with actor"):
        connect(expect=(ActorCore, ActorConfig()))
    with pytest.raises(InputError, match=r"with colour=red, and this needs colour=blue.* --set colour=blue"):
        connect(expect=(ToyCore, ToyConfig(colour="blue")))
    assert describe_serial_board("the line", baud=10**9).memory_bytes == MEMORY
    assert registers["total"] == 5
    with (
        mock.patch.object(ToyConfig, "fingerprint", 7),
        pytest.raises(
            InputError, match=r"another version .* `kiwicha synth toy --preset small --board BOARD`"
        ),
    ):
        connect(expect=(ToyCore, ToyConfig()))


def test_a_session_finds_nothing_of_the_last_one_which_was_never_closed(line):
    first, registers = connect()
    first.write_memory(0, b"mine" * (MEMORY // 4))
    first.send("s_axis_in", np.ones((2, 3), np.uint8))
    assert all(leave_traces(first))
    line.write(frame(ref.request(1, 0, ref.MEMORY, 0, 4)))
    assert ref.HEADER.unpack_from(SerialWire(line).receive(0))[3::2] == (ref.NO_SESSION, 0)

    second, _ = connect()
    assert (second.read_memory(0, MEMORY), any(traces(second))) == (bytes(MEMORY), False)
    with pytest.raises(TimeoutError):
        second.receive("m_axis_out", 1, 100)
    with pytest.raises(OSError, match="taken by another program"):
        registers["total"]
