"""Whatever goes wrong, a job ends, writes only its results, and leaves the core fit for the next."""

import signal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kiwicha.hw.config import InputError
from kiwicha.hw.lj import EngineCore
from kiwicha.hw.lj.engine.config import BLOCK
from kiwicha.hw.lj.engine.registers import TOTALS
from kiwicha.sw.device import CoreError, Registers, open_device
from kiwicha.sw.lj.engine.driver import EngineDriver
from tests.hw.lj.engines import SINGLE, TINY, load_parameters, only_job, sample_grid

MEMORY = 1 << 17


class Rig:
    def __init__(self, config=TINY, **options):
        self.config, self.grid = config, sample_grid(config)
        self.job, self.expected, _ = only_job(config, self.grid)
        self.device = open_device(EngineCore, config, memory_bytes=MEMORY, **options)
        self.driver = EngineDriver(self.device, config)
        self.registers = Registers(self.device, EngineCore.register_table(config))
        load_parameters(self.registers, self.grid)

    def start(self, job):
        """As the driver does, which then would wait."""
        self.device.write_memory(0, job.atoms + job.commands)
        for name, value in {
            "atoms": 0,
            "commands": len(job.atoms),
            "results": len(job.atoms + job.commands),
            "atom_blocks": len(job.atoms) // 16 // BLOCK,
            "command_blocks": len(job.commands) // 4 // BLOCK,
        }.items():
            self.registers[name] = value
        self.registers.start()

    def flags(self):
        self.device.wait(2_000_000)
        return set(self.registers.take_errors())

    def assert_fit(self):
        found = self.driver.sums(self.grid)
        assert np.array_equal(found.forces, self.expected.forces)
        assert (found.totals, found.pairs) == (self.expected.totals, self.expected.pairs)


@pytest.mark.parametrize("config", [TINY, SINGLE], ids=["narrow", "wide"])
@pytest.mark.parametrize(
    "options", [{"stall": 0.9}, {"latency": 3000}, {"latency": 1}, {"beat_interval": 40}]
)
def test_slow_memory_changes_nothing(config, options):
    Rig(config, **options).assert_fit()


@pytest.mark.parametrize("config", [TINY, SINGLE], ids=["narrow", "wide"])
def test_a_reset_at_any_cycle(config):
    rig, rng = Rig(config), np.random.default_rng(0)
    cycles = rig.driver.sums(rig.grid).cycles
    for cycle in rng.integers(0, cycles, 25):
        rig.start(rig.job)
        rig.device.step(int(cycle))
        for _ in range(1 + cycle % 2):
            rig.device.reset()
            rig.device.step(int(rng.integers(200)))
        rig.assert_fit()


@pytest.mark.parametrize("bank", ["atoms", "commands", "results"])
def test_bus_errors_are_flagged(bank):
    rig = Rig()
    start = {"atoms": 0, "commands": len(rig.job.atoms), "results": len(rig.job.atoms + rig.job.commands)}[
        bank
    ]
    rig.device.fail_memory(start + 64, start + 65)
    with pytest.raises(CoreError, match="write_error" if bank == "results" else "read_error"):
        rig.driver.sums(rig.grid)
    rig.device.fail_memory(0, 0)
    rig.assert_fit()


@given(st.integers(0, 2**32), st.sampled_from([0.001, 0.02, 0.5]), st.booleans())
@settings(max_examples=40)
def test_a_damaged_job_ends_and_writes_only_its_results(seed, share, atoms_too):
    rig, rng = Rig(), np.random.default_rng(seed)

    def damaged(bank):
        flips = np.packbits(rng.random(8 * len(bank)) < share)
        return (np.frombuffer(bank, np.uint8) ^ flips).tobytes()

    job = rig.job._replace(atoms=damaged(rig.job.atoms) if atoms_too else rig.job.atoms)
    job = job._replace(commands=damaged(job.commands))
    rig.device.write_memory(0, b"\xa5" * MEMORY)
    rig.start(job)
    flags = rig.flags()
    assert flags <= {"bad_command", "too_close", "overflow"} and (share < 0.5 or "bad_command" in flags)
    given, memory = job.atoms + job.commands, rig.device.read_memory(0, MEMORY)
    assert memory.startswith(given)
    assert set(memory[len(given) + len(job.atoms) // 16 * TINY.result_bytes :]) == {0xA5}
    rig.assert_fit()


@pytest.mark.parametrize(
    ("bank", "address"), [("atoms", 8), ("commands", 2**32 - 16), ("results", 2**32 - 1024)]
)
def test_a_bad_bank_does_nothing(bank, address):
    rig = Rig()
    rig.assert_fit()
    before = rig.device.read_memory(0, MEMORY)
    rig.registers[bank] = address
    rig.registers.start()
    assert rig.flags() == {"bad_bank"}
    assert rig.device.read_memory(0, MEMORY) == before
    rig.assert_fit()


@pytest.mark.parametrize(("register", "flags"), [("atom_blocks", {"bad_command"}), ("command_blocks", set())])
def test_a_job_without_atoms_or_commands_ends(register, flags):
    rig = Rig()
    rig.assert_fit()
    rig.registers[register] = 0
    rig.registers.start()
    assert (rig.flags(), rig.registers["pairs"]) == (flags, 0)
    rig.assert_fit()


def test_writes_during_a_job_do_not_disturb_it():
    rig = Rig()
    rig.start(rig.job)
    for name in (
        "atoms",
        "commands",
        "results",
        "atom_blocks",
        "command_blocks",
        "parameter_low",
        "parameter_address",
    ):
        rig.registers[name] = 0
    rig.registers.start()
    assert rig.flags() == {"start_while_busy", "parameter_while_busy"}
    totals = [sum(rig.registers[f"{name}_{word}"] << 32 * word for word in range(3)) for name in TOTALS]
    assert totals == [total % 2**96 for total in rig.expected.totals[: len(TOTALS)]]


def test_an_interrupted_call_does_not_spoil_the_next():
    rig = Rig()
    rig.start(rig.job._replace(commands=b"\xff" * 128))
    rig.assert_fit()


def test_ctrl_c_passes_through_the_c_driver(request):
    # A shell has the jobs in its background ignore Ctrl-C.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    rig = Rig()
    with pytest.raises(KeyboardInterrupt):
        rig.driver.sums(rig.grid, progress=lambda *_: signal.raise_signal(signal.SIGINT))
    rig.assert_fit()


def test_too_little_memory_is_refused():
    with (
        open_device(EngineCore, TINY, memory_bytes=4096) as device,
        pytest.raises(InputError, match="8192 bytes"),
    ):
        EngineDriver(device, TINY).sums(sample_grid(TINY))
