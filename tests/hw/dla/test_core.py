"""The emitted top level: whole programs under cocotbext-axi."""

import cocotb
import numpy as np
import pytest
from cocotb.triggers import with_timeout
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiRam

from kiwicha.hw.dla import DlaCore
from kiwicha.sim.drivers import start
from tests.hw.axi import stall_at_random
from tests.hw.dla.random_layers import CONFIGS, short_programs
from tests.support import simulate

CONFIG = CONFIGS["narrow"]
BASE = 0x3F40


@cocotb.test()
async def whole_programs(dut):
    table = DlaCore.register_table(CONFIG)
    host = AxiLiteMaster(
        AxiLiteBus.from_prefix(dut, "s_axil"), dut.aclk, dut.aresetn, reset_active_level=False
    )
    memory = AxiRam(
        AxiBus.from_prefix(dut, "m_axi"), dut.aclk, dut.aresetn, reset_active_level=False, size=1 << 22
    )
    for model in (host, memory):
        stall_at_random(model, 0.3)
    await start(dut)
    assert await host.read_dword(table["identity"].offset) == int.from_bytes(b"KDLA", "big")
    for _, image, fed, expected in short_programs(CONFIG, 3):
        memory.write(BASE, image.data)
        for place in image.written:
            memory.write(
                BASE + place.address, np.append(fed[place.tensor], 0).astype("<i2")[place.index].tobytes()
            )
        await host.write_dword(table["base"].offset, BASE)
        await host.write_dword(table["size"].offset, image.memory_bytes)
        await host.write_dword(table["control"].offset, 1)
        await with_timeout(dut.irq.rising_edge, 300, "us")
        assert await host.read_dword(table["errors"].offset) == 0
        (place,) = image.read
        result = np.frombuffer(memory.read(BASE + place.address, 2 * int(place.index.max()) + 2), "<i2")
        assert np.array_equal(result[place.index], expected[0])


@pytest.mark.cocotb
def test_cocotbext_axi_runs_whole_programs():
    simulate(DlaCore(CONFIG), __file__)
