"""A `UdpDevice` on the simulated SoC: Ethernet frames, LiteEth, the bridge and LiteDRAM's controller."""

import random

import numpy as np
import pytest

from kiwicha.hw.config import InputError
from kiwicha.sim.soc.network import ethernet_frame
from kiwicha.sw.device import Registers, UdpDevice, check_memory
from tests.hw.boards.toy import ToyConfig, ToyCore, leave_traces, traces
from tests.hw.link import reference as ref
from tests.sw.device.wires import BadWire
from tests.sw.soc.toy import ADD, HANG, LENGTH, MEMORY_BYTES, TOTAL, open_toy, toy_network, wire_to

pytestmark = pytest.mark.long


@pytest.fixture
def network():
    network = toy_network()
    yield network
    assert network.bad_frames == 0
    network.model.close()


def test_memory_takes_any_bytes_and_loads_at_25_megabytes_a_second(network):
    device, draw = open_toy(network), random.Random(0)
    base, model = device.memory_base + MEMORY_BYTES - 2**16, bytearray(draw.randbytes(2**16))
    began = network.model.now
    device.write_memory(base, bytes(model))
    assert len(model) / (network.model.now - began) >= 25e6
    for size in 1, 2, 3, 5, 1023, 1025, 4099:
        at, data = draw.randrange(len(model) - size), draw.randbytes(size)
        device.write_memory(base + at, data)
        model[at : at + size] = data
        assert device.read_memory(base + at, size) == data
    assert (device.read_memory(base, len(model)), device.retries) == (model, 0)
    check_memory(device, 4096)
    for address in device.memory_base - 4, base + len(model) - 3:
        with pytest.raises(IndexError):
            device.read_memory(address, 4)


def test_the_board_answers_ping(network):
    host, board, text = bytes([192, 0, 2, 1]), bytes([192, 0, 2, 2]), bytes(range(56))

    def summed(before, after):
        total = sum(np.frombuffer(before + after, ">u2").tolist())
        return before + (-total % 0xFFFF).to_bytes(2, "big") + after

    open_toy(network)
    packet = summed(bytes.fromhex("45000054000040004001"), host + board) + summed(b"\x08\0", b"idno" + text)
    network.model.send(ethernet_frame(b"\x02\x4b" + board, b"\x08\0", packet), 0)
    assert summed(b"\0\0", b"idno" + text) in network.model.run(network.model.now + 1e-4)


def test_a_bad_network_gives_no_wrong_result_and_starts_no_job_twice(network):
    device, draw = open_toy(network, wire := BadWire(wire_to(network), seed=1)), random.Random(1)
    registers = Registers(device, ToyCore.register_table(ToyConfig()))
    for job in range(1, 13):
        data = draw.randbytes(9000)
        device.write_memory(device.memory_base + 3, data)
        assert device.read_memory(device.memory_base + 3, len(data)) == data
        device.write_register(ADD, 1)
        device.write_register(LENGTH, 50)
        registers.start()
        # A start that came again would raise a flag during the job, or begin another and so clear `irq`.
        registers.finish(10_000)
        assert device.read_register(TOTAL) == job
        items = np.frombuffer(draw.randbytes(60), np.uint8).reshape(-1, 3)
        device.send("s_axis_in", items)
        assert np.array_equal(device.receive("m_axis_out", len(items), 100_000), items)
    assert wire.did_every_harm() and device.retries


def test_a_second_program_takes_the_board_and_the_first_is_told(network):
    first = open_toy(network)
    first.write_register(ADD, 5)
    with pytest.raises(InputError, match="with colour=red, and this needs colour=blue"):
        UdpDevice("the toy", expect=(ToyCore, ToyConfig(colour="blue")), wire=wire_to(network, 50_001))
    assert first.read_register(TOTAL) == 5
    second = open_toy(network, wire_to(network, 50_001))
    with pytest.raises(OSError, match="taken by another program"):
        first.write_register(ADD, 1)
    assert second.read_register(TOTAL) == 0


@pytest.mark.parametrize("button", [False, True], ids=["abandoned", "reset"])
def test_a_session_finds_nothing_of_the_last_one(network, button):
    first, draw = open_toy(network), random.Random(2)
    offsets = [0, 4090, MEMORY_BYTES - 12, *(draw.randrange(MEMORY_BYTES - 12) for _ in range(20))]
    places = [first.memory_base + offset for offset in offsets]
    for address in places:
        first.write_memory(address, b"private data")
    first.send("s_axis_in", np.ones((2, 3), np.uint8))
    assert all(leave_traces(first))
    if button:
        network.model.reset()

    second = open_toy(network, wire_to(network, 50_001))
    assert {second.read_memory(address, 12) for address in places} == {bytes(12)}
    assert not any(traces(second))
    with pytest.raises(TimeoutError):
        second.receive("m_axis_out", 1, 100)


def test_a_host_that_does_not_wait_for_the_wiping_gets_nothing_sooner(network):
    first = open_toy(network)
    first.write_memory(last := first.memory_base + MEMORY_BYTES - 4, b"mine")
    network.send(50_001, ref.request(9, 0, ref.DESCRIPTION))
    expected = ref.HEADER.unpack_from(network.receive(1e-3)[1])[2]
    network.send(50_001, ref.request(9, expected, ref.SESSION, data=network.model.key))
    network.send(50_001, ref.request(9, expected + 1, ref.MEMORY, last, 4))
    assert [network.receive(1)[1][16:-4] for _ in range(2)] == [b"", bytes(4)]


def test_a_wrong_key_opens_nothing_and_disturbs_no_one(network):
    first = open_toy(network)
    first.write_register(ADD, 5)
    for key in bytes(16), network.model.key[::-1], b"":
        with pytest.raises(InputError, match="another key"):
            UdpDevice("the toy", wire=wire_to(network, 50_001), key=key)
    assert first.read_register(TOTAL) == 5


def test_the_board_hears_any_length_of_preamble(network):
    device = open_toy(network)
    for network.preamble in range(8):
        device.write_memory(device.memory_base, data := bytes([0x55, 0xD5, network.preamble]) * 33)
        assert device.read_memory(device.memory_base, len(data)) == data
    assert device.retries == 0


def test_a_reset_of_the_board_is_noticed(network):
    device = open_toy(network)
    network.model.reset()
    with pytest.raises(OSError, match="was reset"):
        device.read_memory(device.memory_base, 8192)
    assert open_toy(network).read_register(TOTAL) == 0


def test_a_core_that_hangs_is_reset_and_a_job_that_never_ends_times_out(network):
    device = open_toy(network)
    device.write_register(HANG, 1)
    with pytest.raises(TimeoutError, match="was reset"):
        device.read_register(TOTAL)
    assert device.read_register(HANG) == 0
    with pytest.raises(TimeoutError, match="its interrupt"):
        device.wait(2000)
