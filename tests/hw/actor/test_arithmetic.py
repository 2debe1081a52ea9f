"""The arithmetic blocks that the actor and its loop use, each against its reference."""

import math
import random

import cocotb
import numpy as np
import pytest
from cocotb.triggers import ClockCycles, RisingEdge

from kiwicha.hw.actor.activation import FIRST_TABLE, TABLE_WRITE, Activation
from kiwicha.hw.arith.cordic import ANGLE_BITS, Polar
from kiwicha.hw.arith.serial import SerialMultiplier, SerialRoot
from kiwicha.sim.drivers import send, start
from kiwicha.sw.actor.tables import activate
from kiwicha.sw.feedback.reference import polar
from tests.hw.resets import check_reset
from tests.support import simulate


async def pipe(dut, inputs, rows, outputs, latency):
    """Give a row of inputs each cycle, and collect the signed outputs `latency` cycles later."""
    results = []
    for row in rows + rows[:latency]:
        for name, value in zip(inputs, row, strict=True):
            getattr(dut, name).value = value
        await RisingEdge(dut.aclk)
        results.append(tuple(getattr(dut, name).value.to_signed() for name in outputs))
    return results[latency:]


async def operate(dut, latency, **operands):
    """Start once with rubbish, so that the real start interrupts it, and check when `done` comes."""
    for values in dict.fromkeys(operands, 1), operands:
        await ClockCycles(dut.aclk, random.randrange(1, latency + 2))
        for name, value in {**values, "start": 1}.items():
            getattr(dut, name).value = value
        await RisingEdge(dut.aclk)
        for name in (*operands, "start"):
            getattr(dut, name).value = 0
    for cycle in range(1, latency + 3):
        await RisingEdge(dut.aclk)
        assert dut.done.value == (cycle == latency)


@cocotb.test()
async def activation(dut):
    rng = np.random.default_rng(0)
    first, last = rng.integers(-32768, 32768, (2, 2, 2, 256))
    banks = np.stack([first, np.clip(last - first, -32768, 32767)], axis=-1)
    await start(dut)
    writes = [
        {
            "segment": {"first": int(row[0]), "rise": int(row[1])},
            "index": index,
            "bank": bank,
            "code": FIRST_TABLE + table,
        }
        for bank, table, index in np.ndindex(banks.shape[:3])
        for row in [banks[bank, table, index]]
    ]
    await send(dut, "write", [TABLE_WRITE.const(write).as_bits() for write in writes])
    values = np.array([-32768, 32767, -4097, -4096, -1, 0, 4095, 4096] * 8 + [*range(-32768, 32768, 17)])
    codes, bank = rng.integers(4, size=len(values)), rng.integers(2, size=len(values))
    expected = np.choose(bank, [activate(values, codes, tables) for tables in banks])
    rows = np.column_stack([values, codes, bank]).tolist()
    results = await pipe(dut, ("i", "code", "bank"), rows, ("o",), Activation(tables=2).latency)
    assert np.ravel(results).tolist() == expected.tolist()


@cocotb.test()
async def cordic(dut):
    await start(dut)
    edges = [-2048, -1, 0, 1, 2047]
    vectors = [(x, y) for x in edges for y in edges] + np.random.default_rng(0).integers(
        -2048, 2048, (500, 2)
    ).tolist()
    rows = [(x, y, random.getrandbits(ANGLE_BITS)) for x, y in vectors]
    results = await pipe(dut, ("x", "y", "turn"), rows, ("length", "angle"), Polar.latency)
    assert [(length % (1 << 13), angle) for length, angle in results] == [polar(*row) for row in rows]


@cocotb.test()
async def multiplier(dut):
    await check_reset(dut, "done")
    await start(dut)
    for a in range(-16, 16):
        for b in range(-4, 4):
            await operate(dut, 4, a=a, b=b)
            assert dut.product.value.to_signed() == a * b


@cocotb.test()
async def root(dut):
    await check_reset(dut, "done")
    await start(dut)
    for square in range(256):
        await operate(dut, 5, square=square)
        assert dut.root.value == math.isqrt(square)


BLOCKS = {
    "activation": lambda: Activation(tables=2),
    "cordic": lambda: Polar(bits=12),
    "multiplier": lambda: SerialMultiplier(a_bits=5, b_bits=3),
    "root": lambda: SerialRoot(root_bits=4),
}


@pytest.mark.cocotb
@pytest.mark.parametrize("name", BLOCKS)
def test_block(name):
    simulate(BLOCKS[name](), __file__, name)
