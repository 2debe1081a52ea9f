"""The read and write engines against cocotbext-axi's memories, which check burst rules themselves."""

import random

import cocotb
import pytest
from cocotbext.axi import AddressSpace, AxiReadBus, AxiSlaveRead, AxiSlaveWrite, AxiWriteBus, MemoryRegion

from kiwicha.hw.bus import ReadEngine, WriteEngine
from kiwicha.sim.bench import parameters
from kiwicha.sim.drivers import pauses, receive, send, start
from tests.hw.resets import check_reset
from tests.support import simulate

SIZE = 1 << 15


def memory():
    """Random bytes, with nothing mapped above them."""
    space, region = AddressSpace(1 << 32), MemoryRegion(SIZE)
    space.register_region(region, 0)
    region[:] = random.randbytes(SIZE)
    return space, region


def random_runs(width):
    runs = [(4096 - width, 2), (4096, 1), (0, 8192 // width + 1)]
    for _ in range(30):
        beats = random.choice([1, 1, 2, 5, 64, 65, 130])
        runs.append((random.randrange(SIZE // width - beats) * width, beats))
    return [(address, beats, index % 8) for index, (address, beats) in enumerate(runs)]


def packed(runs):
    return [address | beats << 32 | meta << 56 for address, beats, meta in runs]


async def count_errors(dut, errors):
    while True:
        await dut.error.rising_edge
        errors.append(1)


async def watch_bursts(dut, channel, lengths):
    valid, length = (getattr(dut, f"m_axi_{channel}{name}") for name in ("valid", "len"))
    while True:
        await dut.aclk.rising_edge
        if valid.value:
            lengths.add(int(length.value) + 1)


@cocotb.test()
async def reads(dut):
    await check_reset(dut, "error")
    width, (space, region), errors = parameters()["bits"] // 8, memory(), []
    slave = AxiSlaveRead(AxiReadBus.from_prefix(dut, "m_axi"), dut.aclk, dut.aresetn, space, False)
    slave.ar_channel.set_pause_generator(pauses(0.3))
    slave.r_channel.set_pause_generator(pauses(0.3))
    await start(dut)
    cocotb.start_soon(count_errors(dut, errors))
    cocotb.start_soon(watch_bursts(dut, "ar", lengths := set()))
    runs = random_runs(width)
    cocotb.start_soon(send(dut, "run", packed(runs)))
    expected = [
        int.from_bytes(region[address + beat * width : address + (beat + 1) * width], "little")
        | (beat == beats - 1) << 8 * width
        | meta << 8 * width + 1
        for address, beats, meta in runs
        for beat in range(beats)
    ]
    assert await receive(dut, "o", len(expected)) == expected
    assert not errors
    assert max(lengths) == min(parameters()["longest"], 4096 // width)
    cocotb.start_soon(send(dut, "run", packed([(SIZE, 3, 0)])))
    await receive(dut, "o", 3)
    assert errors


@cocotb.test()
async def writes(dut):
    await check_reset(dut, "error")
    width, (space, region), errors = parameters()["bits"] // 8, memory(), []
    slave = AxiSlaveWrite(AxiWriteBus.from_prefix(dut, "m_axi"), dut.aclk, dut.aresetn, space, False)
    for channel in (slave.aw_channel, slave.w_channel, slave.b_channel):
        channel.set_pause_generator(pauses(0.3))
    await start(dut)
    cocotb.start_soon(count_errors(dut, errors))
    cocotb.start_soon(watch_bursts(dut, "aw", lengths := set()))
    runs, expected, words = random_runs(width), bytearray(region[:]), []
    for address, beats, _ in runs:
        for at in range(address, address + beats * width, width):
            word, strobe = random.randbytes(width), random.getrandbits(width)
            words.append(int.from_bytes(word, "little") | strobe << 8 * width)
            for byte in range(width):
                if strobe >> byte & 1:
                    expected[at + byte] = word[byte]
    cocotb.start_soon(send(dut, "run", packed(runs)))
    cocotb.start_soon(send(dut, "i", words))
    assert await receive(dut, "done", len(runs)) == [meta for _, _, meta in runs]
    assert region[:] == expected
    assert not errors
    assert max(lengths) == min(parameters()["longest"], 4096 // width)
    cocotb.start_soon(send(dut, "run", packed([(SIZE, 1, 0)])))
    cocotb.start_soon(send(dut, "i", [1 << 8 * width]))
    await receive(dut, "done", 1)
    assert errors


@pytest.mark.cocotb
@pytest.mark.parametrize(
    ("bits", "longest"),
    [(64, 16), *(pytest.param(*each, marks=pytest.mark.long) for each in [(1024, 64), (32, 256), (512, 1)])],
)
@pytest.mark.parametrize(("engine", "test"), [(ReadEngine, "reads"), (WriteEngine, "writes")])
def test_engine(engine, test, bits, longest):
    simulate(
        engine(data_bits=bits, meta=3, outstanding=4, longest_burst=longest),
        __file__,
        test,
        bits=bits,
        longest=longest,
    )
