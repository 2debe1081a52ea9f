"""Drive a block that never stalls, cycle by cycle, under cocotb or in Amaranth's simulator."""

import random

import numpy as np
from amaranth import Value
from amaranth.sim import Simulator
from cocotb.triggers import RisingEdge


def pack(layout, **fields):
    return sum(
        (int(value) & (1 << layout[name].width) - 1) << layout[name].offset for name, value in fields.items()
    )


def extremes(rng, bits, shape):
    """Signed values, half of them at an end of the range."""
    limit = 1 << bits - 1
    return np.where(
        rng.random(shape) < 0.5, rng.choice([-limit, limit - 1], shape), rng.integers(-limit, limit, shape)
    )


def idle(port):
    """A cycle without a transfer, whose payload must not matter."""
    return 0, random.getrandbits(port.payload.shape().size)


async def run_verilog(dut, cycles):
    """Each cycle gives (valid, payload) by the name of an input. Returns the same of `o`."""
    seen = []
    for inputs in cycles:
        for name, (valid, payload) in inputs.items():
            getattr(dut, f"{name}_valid").value = valid
            getattr(dut, f"{name}_payload").value = payload
        await RisingEdge(dut.aclk)
        seen.append((int(dut.o_valid.value), int(dut.o_payload.value)))
    return seen


def run_amaranth(block, cycles):
    """As `run_verilog`, with no build, for property tests over many configurations."""
    seen = []

    async def bench(context):
        for inputs in cycles:
            for name, (valid, payload) in inputs.items():
                context.set(getattr(block, name).valid, valid)
                context.set(Value.cast(getattr(block, name).payload), payload)
            seen.append((context.get(block.o.valid), context.get(Value.cast(block.o.payload))))
            await context.tick()

    simulator = Simulator(block)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()
    return seen
