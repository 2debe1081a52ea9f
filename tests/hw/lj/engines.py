"""The few configurations of the cores that the tests build. Between them they have every port width."""

import numpy as np

from kiwicha.hw.lj import EngineConfig, MdConfig
from kiwicha.sw.lj import LennardJones
from kiwicha.sw.lj.engine.grid import Sums, to_grid
from kiwicha.sw.lj.engine.planner import Plan
from kiwicha.sw.lj.engine.reference import near_pairs, summed
from kiwicha.sw.lj.forces import System
from tests.sw.lj.systems import jittered

TINY = EngineConfig(pipelines=2, filters=4, filter_bits=4, capacity=128, memory_bits=128)
SINGLE = EngineConfig(format="binary32", pipelines=1, filters=4, filter_bits=6, capacity=256, memory_bits=512)
DOUBLE = EngineConfig(format="binary64", pipelines=1, filters=4, filter_bits=3, capacity=256, memory_bits=256)
TINY_MD = MdConfig(
    pipelines=1, filters=4, filter_bits=4, capacity=256, cells=256, memory_bits=256, max_burst=4
)


def sample_grid(config, side=5, seed=0):
    """A cluster of two species."""
    atoms = jittered(seed, side)
    atoms.pbc = False
    table = LennardJones(cutoff=2, pairs={("a", "a"): (1, 1), ("b", "b"): (0.3, 0.9, 1.7)}).table("ab")
    return to_grid(config, System(atoms, np.arange(len(atoms)) % 2, table, True, np.zeros((0, 2), int)))


def only_job(config, grid):
    """The one job that computes `grid`, the reference's sums, and a function from its results to forces."""
    jobs = []

    def forces(results=None):
        def run(job):
            jobs.append(job)
            return results or bytes(
                8 * len(job.atoms) // config.precision.record_bits * config.result_bytes
            ), True

        sums = Sums.zero(len(grid.positions))
        Plan(config, 1 << 20).run_jobs(grid, sums, run)
        return sums.forces

    forces()
    (job,) = jobs
    return job, summed(config, grid, near_pairs(config, grid)), forces
