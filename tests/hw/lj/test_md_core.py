"""`MdCore` against cocotbext-axi's buses, under random stalls."""

import cocotb
import pytest
from cocotb.task import bridge, resume
from cocotb.triggers import RisingEdge
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiRam

from kiwicha.hw.config import InputError
from kiwicha.hw.lj import MdConfig, MdCore
from kiwicha.sim.drivers import start
from kiwicha.sw.lj import LennardJones, MdSimulation
from tests.hw.axi import stall_at_random
from tests.hw.lj.engines import TINY_MD
from tests.support import simulate
from tests.sw.lj.systems import assert_same_state, jittered, moving


class BenchDevice:
    """The bench's buses as a `Device`, for a driver that runs in a thread beside the simulator."""

    memory_bytes = 1 << 17

    def __init__(self, dut):
        host = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), dut.aclk, dut.aresetn, False)
        ram = AxiRam(AxiBus.from_prefix(dut, "m_axi"), dut.aclk, dut.aresetn, False, size=self.memory_bytes)
        stall_at_random(ram, 0.4)
        for side in (host.read_if, host.write_if):
            side.log.setLevel("WARNING")

        async def wait(timeout):
            await RisingEdge(dut.irq)

        self.read_register, self.write_register, self.wait = map(
            resume, (host.read_dword, host.write_dword, wait)
        )
        self.read_memory, self.write_memory = lambda *at: bytes(ram.read(*at)), ram.write


@cocotb.test(timeout_time=2, timeout_unit="ms")
async def steps(dut):
    device = BenchDevice(dut)
    await start(dut)

    def run(device):
        atoms, options = moving(jittered(0, side=3), speed=6, masses=(1, 2)), {"kt": 2, "damping": 0.1}
        md = MdSimulation(atoms, LennardJones(cutoff=1.6), dt=0.005, config=TINY_MD, device=device, **options)
        return md.run(3), md.atoms()

    (found, atoms), (expected, model) = await bridge(run)(device), run("reference")
    assert (found.potential, found.kinetic, found.pressure) == (
        expected.potential,
        expected.kinetic,
        expected.pressure,
    )
    assert_same_state(atoms, model)


@pytest.mark.long
@pytest.mark.cocotb
def test_steps_equal_the_reference():
    simulate(MdCore(TINY_MD), __file__)


@pytest.mark.parametrize("changes", [{"cells": 100}, {"memory_bits": 32}, {"pipelines": 3}, {"max_burst": 3}])
def test_bad_configurations_are_refused(changes):
    with pytest.raises(InputError, match=next(iter(changes))):
        MdConfig(**changes)
