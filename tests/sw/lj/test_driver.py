"""Jobs on the emitted Verilog: results, cycles and faults."""

import numpy as np
import pytest

from kiwicha.hw.config import InputError
from kiwicha.hw.lj import PairConfig, PairCore
from kiwicha.sw.device import CoreError, Registers, open_device
from kiwicha.sw.lj.driver import PairDriver
from kiwicha.sw.lj.encoding import encode
from kiwicha.sw.lj.reference import pair_results
from tests.hw.lj.pairs import hostile, ordinary

SMALL, LARGE = PairConfig(), PairConfig.preset("large")
PAPER_PAIRS = 28_599


def assert_job_is_right(driver, config, operands):
    results, cycles = driver.run(operands)
    assert results.tobytes() == pair_results(config, operands).tobytes()
    return cycles


@pytest.fixture
def device():
    with open_device(PairCore, SMALL, memory="ideal", memory_bytes=1 << 20) as opened:
        yield opened


@pytest.mark.parametrize(
    "config", [SMALL, LARGE, PairConfig(format="binary64"), PairConfig(format="fixed")], ids=repr
)
def test_rtl_equals_the_reference_under_stalls(config):
    with open_device(PairCore, config, memory="ideal", stall=0.4, seed=3) as device:
        driver = PairDriver(device, config)
        for count in (0, 1, 15, 16, 17, 64, 257, 50_000):
            assert_job_is_right(driver, config, hostile(config, count, seed=count))


def test_cycles_on_the_papers_pairs():
    cycles = []
    for config in (SMALL, LARGE):
        with open_device(PairCore, config, memory="ideal") as device:
            cycles.append(
                assert_job_is_right(PairDriver(device, config), config, ordinary(config, PAPER_PAIRS))
            )
    assert PAPER_PAIRS < cycles[0] <= 1.05 * PAPER_PAIRS
    assert cycles[0] / cycles[1] >= 3.8


def test_slow_memory_costs_only_its_latency():
    with open_device(PairCore, SMALL, memory="ideal", latency=300) as device:
        assert assert_job_is_right(PairDriver(device, SMALL), SMALL, ordinary(SMALL, 20_000)) < 21_000


def test_only_a_live_pair_is_flagged(device):
    driver, registers = PairDriver(device, SMALL), Registers(device, PairCore.register_table(SMALL))
    driver.run(encode(SMALL, np.array([1.0, 0.0]), np.ones(2), np.ones(2)))
    for count, flags in ((1, ()), (2, ("out_of_range",))):
        registers["count"] = count
        registers.start()
        device.wait(1000)
        assert registers.take_errors() == flags


@pytest.mark.parametrize(
    ("register", "value"), [("sigma", 4), ("results", 8), ("distance", 2**32 - 16), ("count", 2**29 + 1)]
)
def test_a_bad_bank_ends_the_job_untouched(device, register, value):
    registers = Registers(device, PairCore.register_table(SMALL))
    device.write_memory(0, b"\x3f" * 64)
    registers["count"] = 5
    registers[register] = value
    registers.start()
    with pytest.raises(CoreError, match="bad_bank"):
        registers.finish(100)
    assert device.read_memory(0, 64) == b"\x3f" * 64
    assert_job_is_right(PairDriver(device, SMALL), SMALL, ordinary(SMALL, 100))


@pytest.mark.parametrize(("begin", "flag"), [(0, "read_error"), (1 << 19, "write_error")])
def test_a_bus_error_is_flagged_and_the_next_job_is_right(device, begin, flag):
    driver = PairDriver(device, SMALL)
    device.fail_memory(begin, begin + (1 << 19))
    with pytest.raises(CoreError, match=flag):
        driver.run(ordinary(SMALL, 500))
    device.fail_memory(0, 0)
    assert_job_is_right(driver, SMALL, ordinary(SMALL, 500))


def test_a_running_job_ignores_its_registers_and_survives_a_reset(device):
    driver, registers = PairDriver(device, SMALL), Registers(device, PairCore.register_table(SMALL))
    cycles = assert_job_is_right(driver, SMALL, ordinary(SMALL, 999))
    registers.start()
    registers["count"] = 2
    registers.start()
    device.wait(2000)
    assert (registers.take_errors(), registers["cycles_low"]) == (("start_while_busy",), cycles)

    for delay in (3, 70, 150, 400):
        registers["count"] = 999
        registers.start()
        device.step(delay)
        device.reset()
        assert_job_is_right(driver, SMALL, ordinary(SMALL, 333, seed=delay))


def test_another_configuration_is_refused(device):
    with pytest.raises(InputError, match="another configuration"):
        PairDriver(device, LARGE)
