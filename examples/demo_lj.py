"""Emit the Lennard-Jones cores. Compute a crystal, relax 13 atoms to their icosahedron, and run dynamics."""

import sys

import numpy as np
from ase import units
from ase.calculators.lj import LennardJones as AseLennardJones
from ase.cluster import Icosahedron
from ase.lattice.cubic import FaceCenteredCubic
from ase.optimize import BFGS

from kiwicha.hw.lj import EngineCore, MdCore, PairCore
from kiwicha.sw.flow import write_verilog
from kiwicha.sw.lj import LennardJones, LennardJonesCalculator, run_md

EPSILON, SIGMA = 0.0104, 3.405  # argon, in eV and angstrom
KNOWN_MINIMUM = -44.326801  # of 13 atoms, in epsilon: Cambridge Cluster Database

crystal = FaceCenteredCubic("Ar", size=(6, 6, 7), latticeconstant=5.6)
crystal.rattle(0.25, seed=0)
exact = AseLennardJones(epsilon=EPSILON, sigma=SIGMA, rc=2.5 * SIGMA).get_forces(crystal)

for core in PairCore, EngineCore:
    config = core.config_type()
    print(f"\n{core.name}: wrote {write_verilog(core(config), 'build')}")
    print("Building its simulator takes about 30 s the first time.", flush=True)
    calculator = LennardJonesCalculator(config=config, epsilon=EPSILON, sigma=SIGMA, cutoff=2.5 * SIGMA)
    error = np.linalg.norm(calculator.get_forces(crystal) - exact) / np.linalg.norm(exact)
    job = calculator.last
    assert job is not None and job.cycles is not None
    print(f"{len(crystal):,} atoms of warm argon: {job.pairs:,} pairs in {job.cycles:,} cycles, with memory")
    print(f"  {job.pairs / job.cycles:.2f} pairs a cycle; the forces differ from ASE's by {error:.1e}")
    if not error < 1e-5:
        sys.exit(f"{core.name}: the forces are wrong")

cluster = Icosahedron("Ar", noshells=2, latticeconstant=5.6)
cluster.rattle(0.25, seed=0)
cluster.calc = LennardJonesCalculator(epsilon=EPSILON, sigma=SIGMA, cutoff=np.inf)
start, optimiser = cluster.get_potential_energy() / EPSILON, BFGS(cluster, logfile=None)
optimiser.run(fmax=1e-5, steps=300)
end = cluster.get_potential_energy() / EPSILON
print(f"13 atoms relax from {start:.5f} to {end:.5f} epsilon in {optimiser.nsteps} steps")
print(f"  the known minimum is {KNOWN_MINIMUM}")
if not abs(end / KNOWN_MINIMUM - 1) < 2e-5:
    sys.exit("lj-engine: the minimum is wrong")

print(f"\n{MdCore.name}: wrote {write_verilog(MdCore(MdCore.config_type()), 'build')}")
print("Building its simulator takes about a minute the first time.", flush=True)
argon, steps = FaceCenteredCubic("Ar", size=(5, 5, 5), latticeconstant=5.72), 40
potential = LennardJones(epsilon=EPSILON, sigma=SIGMA, cutoff=2.5 * SIGMA, shift=True)
log = run_md(argon, potential, steps=steps, interval=steps // 2, dt=10 * units.fs, kt=170 * units.kB)
assert log.cycles is not None
kelvin, change = log.kinetic / 1.5 / units.kB, np.ptp(log.total) / EPSILON
print(f"{len(argon)} atoms take {steps} steps of 10 fs in the core's memory, in {log.cycles:,} cycles")
print(f"  they cool from {kelvin[0]:.0f} K to {kelvin[-1]:.0f} K as they leave their lattice sites")
print(f"  the energy an atom is kept to {change:.0e} epsilon")
if not change < 2e-3:
    sys.exit("lj-md: the energy is not kept")
