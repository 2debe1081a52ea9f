# amaranth: UnusedElaboratable=no
"""Charges on `lj-engine`: water in LAMMPS beside LAMMPS and GROMACS alone, and Ewald's sum on the host.

python bench/lj_charges.py [water] [waves]
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from _parts import routed, run_parts
from ase import Atoms

from kiwicha.cli.common import print_table
from kiwicha.hw.lj import EngineConfig, EngineCore
from kiwicha.sw.lj import Potential
from kiwicha.sw.lj.charges import coulomb_of
from kiwicha.sw.lj.long_range import LongRange


def water() -> None:
    """A step of 1,728 rigid waters with PPPM and SHAKE, on `small` in the format `table` with `dram`."""
    script = Path(__file__).with_name("_water_steps.py")
    command = [sys.executable, script.with_name("_lammps.py"), sys.executable, script]
    found = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    mhz = routed(EngineCore(EngineConfig(format="table"))).fmax_mhz
    rows = []
    for name, parts in found["steps"].items():
        times = [parts.get("program", 0), parts.get("kiwicha", 0), parts.get("cycles", 0) / mhz / 1e6]
        ratio = found["steps"]["LAMMPS"]["program"] / sum(times)
        rows.append((name, *(round(1e3 * each, 2) for each in (*times, sum(times))), round(ratio, 2)))
    print_table(
        ("pairs by", "program, ms", "our host, ms", f"core at {mhz} MHz, ms", "all", "over LAMMPS"), rows
    )
    print(f"The forces differ from LAMMPS's own by {found['error']:.1e}, relative RMS.")


def waves() -> None:
    """The host's share of Ewald's sum, for random charges as dense as water's and a cutoff of 10."""
    rows, rng = [], np.random.default_rng(0)
    for count in 1_000, 10_000, 100_000:
        side = (count / 0.1) ** (1 / 3)
        atoms = Atoms(positions=rng.uniform(0, side, (count, 3)), cell=[side] * 3, pbc=True)
        row = []
        for accuracy in 1e-6, 1e-4:
            ewald = coulomb_of(
                Potential(cutoff=10, coulomb="ewald", coulomb_constant=1, ewald_accuracy=accuracy)
            )
            assert ewald
            host, seconds = LongRange(ewald, np.resize([1.0, -1.0], count), np.zeros((0, 2), int)), []
            for _ in range(4):
                began = time.process_time()
                host.terms(atoms)
                seconds.append(time.process_time() - began)
            row.append(round(1e3 * min(seconds), 1))
        rows.append((count, *row))
    print_table(("atoms", "ms at the accuracy 1e-6", "at 1e-4"), rows)


if __name__ == "__main__":
    run_parts(water, waves)
