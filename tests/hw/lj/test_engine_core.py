"""`EngineCore` against cocotbext-axi's buses, under random stalls."""

import cocotb
import numpy as np
import pytest
from cocotb.triggers import RisingEdge
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiRam

from kiwicha.hw.config import InputError
from kiwicha.hw.lj import EngineConfig, EngineCore
from kiwicha.hw.lj.engine.layout import PARAMETERS
from kiwicha.hw.lj.engine.registers import TOTALS
from kiwicha.sim.drivers import start
from tests.hw.axi import stall_at_random
from tests.hw.lj.engines import TINY, only_job, sample_grid
from tests.support import simulate

SIZE = 1 << 16


@cocotb.test(timeout_time=2, timeout_unit="ms")
async def jobs(dut):
    table = EngineCore.register_table(TINY)
    host = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), dut.aclk, dut.aresetn, False)
    ram = AxiRam(AxiBus.from_prefix(dut, "m_axi"), dut.aclk, dut.aresetn, False, size=SIZE)
    stall_at_random(ram, 0.4)
    await start(dut)

    async def write(**values):
        for name, value in values.items():
            await host.write_dword(table[name].offset, value)

    for side in (2, 5):
        grid = sample_grid(TINY, side)
        job, expected, forces_from = only_job(TINY, grid)
        for word, name in enumerate(PARAMETERS):
            for (first, second), value in np.ndenumerate(grid.parameters[name]):
                high, low = divmod(int(value) % 2**64, 2**32)
                address = table["parameter_address"].pack(first=first, second=second, word=word)
                await write(parameter_low=low, parameter_high=high, parameter_address=address)
        ram.write(0, b"\xa5" * SIZE)
        ram.write(0x0FF0, job.atoms)
        ram.write(0x5FD0, job.commands)
        before, atoms = ram.read(0, SIZE), len(job.atoms) // 16
        await write(atoms=0x0FF0, commands=0x5FD0, results=0x8F10)
        await write(atom_blocks=atoms // 32, command_blocks=len(job.commands) // 128, control=1)
        await RisingEdge(dut.irq)

        after, end = ram.read(0, SIZE), 0x8F10 + atoms * TINY.result_bytes
        assert after[:0x8F10] + after[end:] == before[:0x8F10] + before[end:]
        assert np.array_equal(forces_from(after[0x8F10:end]), expected.forces)
        for name, total in zip(TOTALS, expected.totals[: len(TOTALS)], strict=True):
            read = await host.read(table[f"{name}_0"].offset, 12)
            assert int.from_bytes(read.data, "little", signed=True) == total, name
        for name, value in (("pairs", expected.pairs), ("close_pairs", 0), ("errors", 0)):
            assert await host.read_dword(table[name].offset) == value, name


@pytest.mark.cocotb
def test_core_writes_its_results_and_nothing_else():
    simulate(EngineCore(TINY), __file__)


@pytest.mark.parametrize(
    "changes",
    [
        {"format": "binary16"},
        {"pipelines": 17},
        {"filters": 10},
        {"capacity": 1000},
        {"species": 4},
        {"memory_bits": 32},
    ],
)
def test_bad_configurations_are_refused(changes):
    with pytest.raises(InputError, match=next(iter(changes))):
        EngineConfig(**changes)
