"""`lj-md` through its registers: what a job costs, what each flaw in it raises, and what a reset leaves."""

import numpy as np
import pytest

from kiwicha.hw.lj import MdCore
from kiwicha.hw.lj.md.layout import DRIFT_WORD, INSTRUCTION, MOMENTUM, MOMENTUM_BITS, POSITION, SLOTS_AHEAD
from kiwicha.sw.device import Registers, open_device
from kiwicha.sw.lj import LennardJones, MdSimulation
from tests.hw.lj.engines import TINY_MD
from tests.sw.lj.systems import jittered, moving

pytestmark = pytest.mark.long

RECORD, PAGE = 16, 512
POTENTIAL = LennardJones(cutoff=2.7, sigma=0.4)


class Job:
    """A job as the driver has left it in the registers and the memory, which can be run again."""

    def __init__(self, side=3, *, periodic=True, steps=1, memory="ideal", **options):
        self.device = open_device(MdCore, TINY_MD, memory_bytes=1 << 18, memory=memory, **options)
        self.registers = Registers(self.device, MdCore.register_table(TINY_MD))
        self.atoms = moving(jittered(0, side), speed=8)
        self.atoms.pbc, self.steps = periodic, steps
        self.load()

    def load(self):
        """Returns the job's cycles, and its result."""
        md = MdSimulation(self.atoms, POTENTIAL, dt=0.005, config=TINY_MD, device=self.device)
        md.run(self.steps)
        return self.registers["cycles_low"], md.atoms().positions.tolist()

    def flags(self):
        self.registers.start()
        self.device.wait(300_000)
        return set(self.registers.take_errors())

    def flags_of_program(self, instructions):
        """Nothing is integrated, since no load `completes` its cell."""
        words = b"".join(
            INSTRUCTION.const(each).as_bits().to_bytes(RECORD, "little") for each in instructions
        )
        pages = -(-len(words) // PAGE)
        self.device.write_memory(
            start := self.device.memory_bytes - pages * PAGE, words.ljust(pages * PAGE, b"\0")
        )
        self.registers["program"], self.registers["program_pages"], self.registers["steps"] = start, pages, 0
        return self.flags()

    def flags_with_first_atom(self, change):
        """`change` gives fields of its position from those that it has."""
        raw = self.device.read_memory(source := self.registers["source"], RECORD)
        old = POSITION.from_bits(int.from_bytes(raw, "little"))
        fields = {"axes": list(old.axes), "species": old.species, "number": old.number}
        self.device.write_memory(
            source, POSITION.const(fields | change(fields)).as_bits().to_bytes(RECORD, "little")
        )
        flags = self.flags()
        self.device.write_memory(source, raw)
        return flags


def load(cell, shift=0):
    return {"loads": 1, "operands": {"load": {"cell": cell, "shift": [shift << 27, 0, 0]}}}


def pair(*slots):
    return {"operands": {"pair": slots}}


@pytest.mark.parametrize(
    ("memory", "cycles"),
    [({}, 85_959), ({"memory": "dram"}, 95_728), ({"memory": "dram", "stall": 0.5, "seed": 1}, 98_813)],
)
def test_the_cycles_of_a_job_that_bins_anew(memory, cycles):
    """Much of the core only saves time, so no result shows whether it works."""
    job = Job(side=5, steps=2, **memory)
    assert (job.registers["cycles_low"], job.registers["rebinnings"]) == (cycles, 1)


def test_a_program_may_name_only_cells_and_slots_that_there_are():
    job = Job()
    cells = job.registers["cells"]
    for program, flags in [
        ([load(cells - 1)], set()),
        ([load(cells)], {"bad_program"}),
        ([load(0), load(0, 5), pair(0, 1, 1, 2)], set()),
        ([load(0), load(0, 5), pair(0, 1, 2, 1)], {"bad_program"}),
        ([load(0), load(0, 5) | {"retire": 1}, pair(0, 1, 1, 2)], {"bad_program"}),
    ]:
        assert job.flags_of_program(program) == flags, program


def test_only_so_many_slots_may_be_loaded():
    job = Job(side=1, periodic=False)
    empty = load(job.registers["cells"] - 1)
    assert job.flags_of_program([empty] * SLOTS_AHEAD) == set()
    assert job.flags_of_program([empty] * (SLOTS_AHEAD + 1)) == {"bad_program"}


def test_an_atom_outside_the_grid_or_the_array_is_flagged():
    job = Job(periodic=False)
    assert job.flags_with_first_atom(lambda old: {}) == set()
    assert job.flags_with_first_atom(lambda old: {"number": len(job.atoms)}) == {"bad_program"}
    for step in np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)]) * (8 << 26):
        moved = job.flags_with_first_atom(lambda old, step=step: {"axes": (old["axes"] + step).tolist()})
        assert moved == {"escaped"}, step


def test_a_kick_past_the_largest_momentum_is_flagged():
    job, largest, flags = Job(periodic=False), 2 ** (MOMENTUM_BITS - 1) - 1, []
    # With no drift, as of an endless mass, the atom is not `too_fast` first.
    job.registers["parameter_low"], job.registers["parameter_high"] = 0, 0
    job.registers["parameter_address"] = DRIFT_WORD << 16
    for sign in 1, -1:
        momentum = MOMENTUM.const([sign * largest, 0, 0]).as_bits().to_bytes(RECORD, "little")
        job.device.write_memory(job.registers["source"] + PAGE, momentum)
        flags.append(job.flags())
    # The first atom lies in a corner, and the others pull it up the axis.
    assert flags == [{"overflow"}, set()]


def test_a_start_or_a_parameter_while_busy_is_flagged_and_changes_nothing():
    job = Job(periodic=False)
    results = job.registers["results"], 3 * PAGE
    cycles, expected = job.registers["cycles_low"], job.device.read_memory(*results)
    job.registers.start()
    job.registers["parameter_low"], job.registers["parameter_address"], job.registers["steps"] = 0, 0, 9
    assert job.flags() == {"start_while_busy", "parameter_while_busy"}
    assert (job.registers["cycles_low"], job.device.read_memory(*results)) == (cycles, expected)


@pytest.mark.parametrize("memory", [{"latency": 2000}, {"beat_interval": 100}], ids=["late", "narrow"])
def test_a_slow_memory_changes_no_bit(memory):
    (usual, expected), (slow, found) = Job(periodic=False).load(), Job(periodic=False, **memory).load()
    assert found == expected and slow > 2 * usual


def test_a_reset_at_any_cycle_leaves_nothing_behind():
    job = Job(periodic=False)
    job.device.reset()
    job.device.step(1000)  # the sums are cleared
    cycles, result = job.load()
    for cycle in np.linspace(0, cycles, 80, dtype=int).tolist():
        job.registers.start()
        job.device.step(cycle)
        job.device.reset()
        traffic = job.device.traffic
        job.device.step(1000)
        assert [job.registers[name] for name in ("status", "events", "errors", "steps_done")] == [0] * 4
        assert job.device.traffic == traffic
        assert job.load() == (cycles, result)
