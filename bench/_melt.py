"""LAMMPS's melt benchmark, as the start of our runs and as the time to beat."""

import functools
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from _lammps import provide
from ase import Atoms

_MELT = """
units lj
lattice fcc 0.8442
region box block 0 {cells} 0 {cells} 0 {cells}
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 1.44 87287 loop geom
pair_style lj/cut/opt 2.5
pair_coeff 1 1 1.0 1.0
pair_modify shift yes
neighbor 0.3 bin
neigh_modify every 1 delay 0 check yes
timestep 0.005
fix move all nve
run {steps}
write_dump all custom melt.dump id x y z vx vy vz modify sort id format float %.17g
"""


def melt(cells: int, steps: int, then: str = "") -> tuple[Atoms, str]:
    """LAMMPS's melt after `steps`, and what LAMMPS prints as it goes on with `then`."""
    with tempfile.TemporaryDirectory() as scratch:
        script = _MELT.format(cells=cells, steps=steps) + f'print "then"\n{then}\n'
        done = subprocess.run(
            [provide()], input=script, cwd=scratch, capture_output=True, text=True, check=True
        )
        columns = np.loadtxt(Path(scratch) / "melt.dump", skiprows=9)
    side = cells * (4 / 0.8442) ** (1 / 3)
    atoms = Atoms(positions=columns[:, 1:4], masses=np.ones(len(columns)), cell=[side] * 3, pbc=True)
    atoms.set_velocities(columns[:, 4:])
    return atoms, done.stdout.partition("\nthen\n")[2]


@functools.cache
def liquid(cells: int) -> Atoms:
    return melt(cells, 200)[0]


def lammps_seconds() -> float:
    """Processor time a step of 4,000 atoms in `lj/cut/opt` and its neighbour lists: the best of five."""
    printed = melt(10, 200, "timer full\nneigh_modify every 20 check no\n" + "run 100\n" * 5)[1]

    def section(name: str) -> Any:
        # The columns are three wall times, their spread, and the share of that time spent on the CPU.
        found = re.findall(rf"^{name} *\| *(\S+) *\|(?:[^|]*\|){{3}} *(\S+) *\|", printed, re.MULTILINE)
        return np.array([float(wall) * min(float(share), 100) / 100 / 100 for wall, share in found])

    return float((section("Pair") + section("Neigh")).min())
