"""The bridge against a model of the protocol, with a target and a line that stall at random."""

import random
import struct
import zlib

import cocotb
import pytest
from cocotb.triggers import ClockCycles, FallingEdge

from kiwicha.hw.boards.bridge import PATIENCE, Bridge
from kiwicha.hw.boards.protocol import Space, Status
from kiwicha.sim.drivers import receive, send, start
from tests.support import simulate

REFUSING, SILENT = 0xBAD, 0xDEAD


def on_line(content):
    """Written from RFC 1662, apart from the host's code."""
    body = content + struct.pack("<I", zlib.crc32(content))
    return [0x7E, *(each for b in body for each in ([0x7D, b ^ 0x20] if b in b"\x7d\x7e" else [b])), 0x7E]


def content_at(address, index):
    return (address + index) % 5 + 0x7B


async def target(dut, accesses):
    """Two bytes of `REFUSING` and of `SILENT` work. Reads give flags, escapes and their neighbours."""
    while True:
        await FallingEdge(dut.aclk)
        address, index = int(dut.port_address.value), int(dut.port_index.value)
        ready = bool(dut.port_valid.value) and random.random() < 0.6 and (address, index) != (SILENT, 2)
        dut.port_ready.value, dut.port_refused.value = ready, (address, index) == (REFUSING, 2)
        dut.port_read_data.value = content_at(address, index)
        if ready and (address, index) != (REFUSING, 2):
            written = int(dut.port_write_data.value) if dut.port_write.value else None
            accesses.append((int(dut.space.value), address, index, written))


@cocotb.test()
async def follows_the_protocol(dut):
    dut.i_valid.value = dut.o_ready.value = dut.hold.value = 0
    await start(dut)
    accesses, sequence = [], 0xFFF0
    cocotb.start_soon(target(dut, accesses))

    async def ask(space, address, count, data=None, *, status=Status.DONE, moved=None, retry=True, session=7):
        nonlocal sequence
        sequence, moved = (sequence + 1) % 65536, count if moved is None else moved
        echoed = struct.pack("<HB", sequence, space << 1 | (data is not None))
        request = on_line(echoed + struct.pack("<IHQ", address, count, session) + (data or b""))
        read = bytes(content_at(address, at) for at in range(moved)) if data is None else b""
        reply = on_line(echoed + struct.pack("<BH", status, moved) + read)

        lost, flipped, at = request.copy(), request.copy(), random.randrange(1, len(request) - 1)
        del lost[at]
        flipped[at] ^= 1 << random.randrange(8)
        await send(dut, "i", random.choice([lost, flipped, request[:at], random.randbytes(20)]))
        await send(dut, "i", [0x7D, 0x7E])  # aborts whatever is under way
        await ClockCycles(dut.aclk, 10)
        assert not accesses and not dut.o_valid.value

        for _ in range(1 + retry):
            await send(dut, "i", request)
            assert await receive(dut, "o", len(reply), patience=PATIENCE + 10 * count + 50) == reply
            assert accesses == [(space, address, at, data[at] if data else None) for at in range(moved)]
        accesses.clear()

    await ask(Space.MEMORY, 0, 1, b"a", status=Status.NO_SESSION, moved=0)
    await ask(Space.DESCRIPTION, 0, 3, retry=False)
    await ask(Space.MEMORY, 0, 1, status=Status.NO_SESSION, moved=0)
    await ask(Space.SESSION, 0, 0, b"")
    for bit in 0, 31, 63:
        await ask(Space.MEMORY, 0, 1, status=Status.NO_SESSION, moved=0, session=7 ^ 1 << bit)
    for _ in range(30):
        count, address = random.choice([0, 1, 2, 9, 30]), random.getrandbits(32)
        data = bytes(random.choice([0x7D, 0x7E, 0x5D, 0x5E, 0, 0xFF]) for _ in range(count))
        await ask(
            random.choice([Space.MEMORY, Space.STREAM, 99]), address, count, random.choice([None, data])
        )
    await ask(Space.MEMORY, 1, 1024, random.randbytes(1024), retry=False)
    await ask(Space.MEMORY, 1, 1024, retry=False)
    await ask(Space.MEMORY, REFUSING, 5, status=Status.REFUSED, moved=2)
    await ask(Space.STREAM, SILENT, 5, b"hello", status=Status.STALLED, moved=2)
    for space, count, data in (3, 1025, None), (3, 2, b"a"), (3, 1, b"ab"), (Space.REGISTER, 3, None):
        await ask(space, 0, count, data, status=Status.MALFORMED, moved=0)

    # A reset ends the session.
    dut.aresetn.value = 0
    await ClockCycles(dut.aclk, 1)
    dut.aresetn.value = 1
    await ask(Space.MEMORY, 0, 1, status=Status.NO_SESSION, moved=0)


@pytest.mark.cocotb
def test_bridge():
    simulate(Bridge(), __file__)
