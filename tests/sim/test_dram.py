"""Each property of the memory `dram`, seen at its port by a manager that does only what a test asks."""

import functools

import numpy as np
import pytest
from amaranth import Module
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from kiwicha.hw.bus import Axi
from kiwicha.hw.config import InputError
from kiwicha.sim.virtual import VirtualDevice
from kiwicha.sw.device import open_component

LATENCY, OPEN, ROW, BANKS = 40, 3, 2048, 8


class Manager(wiring.Component):
    """Each channel of the bus as a stream, so that the device notes the cycle of each transfer."""

    def __init__(self, bits):
        self.bits = bits
        members = {f"s_axis_{name}": In(stream.Signature(64)) for name in ("ar", "aw", "w")}
        members |= {f"m_axis_{name}": Out(stream.Signature(8)) for name in ("r", "b")}
        super().__init__({"m_axi": Out(Axi(data_bits=bits)), **members})

    def elaborate(self, platform):
        m, bus = Module(), vars(self.m_axi)
        for name in "ar", "aw", "w":
            port = getattr(self, f"s_axis_{name}")
            m.d.comb += [bus[f"{name}valid"].eq(port.valid), port.ready.eq(bus[f"{name}ready"])]
            if name != "w":
                m.d.comb += [bus[f"{name}addr"].eq(port.payload), bus[f"{name}len"].eq(port.payload[32:])]
                m.d.comb += [
                    bus[f"{name}size"].eq((self.bits // 8).bit_length() - 1),
                    bus[f"{name}burst"].eq(1),
                ]
        m.d.comb += bus["wlast"].eq(self.s_axis_w.payload)
        for name in "r", "b":
            port = getattr(self, f"m_axis_{name}")
            m.d.comb += [port.valid.eq(bus[f"{name}valid"]), bus[f"{name}ready"].eq(port.ready)]
            m.d.comb += port.payload.eq(bus[f"{name}resp"])
        return m


@functools.cache
def library(bits):
    return open_component(Manager(bits)).library


class Memory(VirtualDevice):
    """Bursts are pairs of an address and a length in words. Cycles count from the end of reset."""

    def __init__(self, bits=64, **options):
        super().__init__(library(bits), **{"memory_bytes": 1 << 20, "memory": "dram"} | options)
        self.zero = self.cycle

    def ask(self, channel, bursts):
        self.send(f"s_axis_{channel}", np.array([at | words - 1 << 32 for at, words in bursts], np.uint64))
        if channel == "aw":
            lasts = [word == words - 1 for _, words in bursts for word in range(words)]
            self.send("s_axis_w", np.array(lasts, np.uint64))

    def cycles(self, name, count):
        return self.transfers(name, count, 100_000)[1].astype(int) - self.zero

    def read(self, *bursts):
        """When each word came, from the request."""
        start = self.cycle - self.zero
        self.ask("ar", bursts)
        return self.cycles("m_axis_r", sum(words for _, words in bursts)) - start

    def write(self, *bursts):
        start = self.cycle - self.zero
        self.ask("aw", bursts)
        return self.cycles("m_axis_b", len(bursts)) - start


def test_latency_and_a_word_a_cycle():
    memory = Memory()
    memory.read((0, 1))
    assert memory.read((0, 64), (512, 64)).tolist() == list(range(LATENCY, LATENCY + 128))


def test_the_least_transfer_is_32_aligned_bytes():
    assert set(np.diff(Memory().read(*[(0, 1)] * 8))) == {4}
    assert set(np.diff(Memory().read(*[(24, 2)] * 8)[::2])) == {8}
    assert set(np.diff(Memory().write(*[(8, 1)] * 8))) == {4}


def test_on_512_bits_it_is_one_word():
    assert set(np.diff(Memory(512).read(*[(64 * word, 1) for word in range(8)]))) == {1}


@pytest.mark.parametrize(("request_", "answer"), [("ar", "r"), ("aw", "b")])
def test_eight_bursts_are_in_flight(request_, answer):
    memory = Memory()
    memory.hold(f"m_axis_{answer}")
    memory.ask(request_, [(0, 1)] * 12)
    memory.step(300)
    assert len(memory.transfers(f"s_axis_{request_}")[1]) == 8


def test_rows_open_and_close_in_eight_banks():
    memory = Memory()
    costs = [memory.read((row * ROW, 1))[0] - LATENCY for row in [*range(BANKS), 0, 7, BANKS, 1, 0]]
    assert costs == [OPEN] * BANKS + [0, 0, 2 * OPEN, 0, 2 * OPEN]
    assert memory.read((ROW - 32, 8)).tolist() == list(range(LATENCY, LATENCY + 8))


def test_turning_round_takes_12_and_7():
    memory = Memory()
    memory.read((0, 4))
    turned, straight = memory.write((0, 4))[0], memory.write((0, 4))[0]
    assert turned - straight == 12
    assert memory.read((0, 1))[0] - LATENCY == 7


def test_when_both_wait_reads_hold_the_channel_for_32_and_writes_for_16():
    memory = Memory()
    memory.ask("aw", [(0, 256)])
    words = memory.read((0, 256))
    gaps = np.flatnonzero(np.diff(words) > 1)
    assert set(np.diff(gaps)) == {32}
    assert set(np.diff(words)[gaps]) == {1 + 12 + 16 + 7}


def test_refresh_takes_30_of_782_and_closes_the_rows():
    words = Memory().read(*[(0, 256)] * 60)
    gaps = np.flatnonzero(np.diff(words) > 1)
    assert set(np.diff(words)[gaps]) == {1 + 30 + OPEN}
    # A refresh waits for the transfer in progress, but does not drift.
    assert len(gaps) > 15 and np.ptp(words[gaps] - 782 * np.arange(len(gaps))) < 4


def test_a_reset_starts_it_afresh():
    memory = Memory()
    first = memory.read(*[(0, 256)] * 4)
    memory.ask("aw", [(0, 64)])
    memory.step(20)
    memory.reset()
    assert memory.read(*[(0, 256)] * 4).tolist() == first.tolist()


@pytest.mark.parametrize("kind", ["ideal", "dram"])
def test_faults_and_traffic_under_stalls(kind):
    memory = Memory(memory=kind, stall=0.4)
    memory.read((0, 5))
    before = memory.traffic
    memory.fail_memory(64, 65)
    memory.ask("ar", [(0, 1), (56, 2), (1 << 20, 1)])
    memory.ask("aw", [(64, 256), (0, 2)])
    assert memory.receive("m_axis_r", 4, 5000).ravel().tolist() == [0, 2, 2, 3]
    assert memory.receive("m_axis_b", 2, 5000).ravel().tolist() == [2, 0]
    traffic = memory.traffic - before
    assert (traffic.read_bursts, traffic.write_bursts) == ({1: 2, 2: 1}, {2: 1, 256: 1})
    assert traffic.figures() == {
        "bytes_read": 32,
        "bytes_written": 2064,
        "read_bursts": 3,
        "mean_read_burst": 1.33,
        "write_bursts": 2,
        "mean_write_burst": 129,
    }


def test_an_unknown_memory_is_refused():
    with pytest.raises(InputError, match="ideal or dram"):
        Memory(memory="ddr3")
