# amaranth: UnusedElaboratable=no
"""The engine's format `table`: water beside LAMMPS and GROMACS, accuracy, and Ewald's sum on the host.

python bench/lj_charges.py [water] [accuracy] [waves]
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from _melt import liquid
from _parts import routed, run_parts
from ase import Atoms
from ase.neighborlist import neighbor_list

from kiwicha.cli.common import print_table
from kiwicha.hw.lj import EngineConfig, EngineCore
from kiwicha.sw.lj import Buckingham, Morse, Potential, open_forces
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


def accuracy() -> None:
    """Forces on the melt of 4,000 as a liquid, in the format `table` on the Verilog, against float64."""
    atoms, rows = liquid(10), []
    first, r, vectors = neighbor_list("idD", atoms, 2.5)
    fall = np.exp(-5 * (r - 1.12))
    curves = {
        "Lennard-Jones": (None, 48 / r**13 - 24 / r**7),
        "Morse": (Morse(1, 5, 1.12), 10 * fall * (fall - 1)),
        "Buckingham": (Buckingham(1e6, 0.08, 3.5), 1e6 / 0.08 * np.exp(-r / 0.08) - 21 / r**7),
    }
    with open_forces(EngineConfig(format="table")) as core:
        for name, (pair, sizes) in curves.items():
            expected = np.zeros((len(atoms), 3))
            np.subtract.at(expected, first, (sizes / r)[:, None] * vectors)
            found = core.compute(atoms, Potential(cutoff=2.5, pair=pair)).forces
            rows.append((name, f"{np.linalg.norm(found - expected) / np.linalg.norm(expected):.1e}"))
    print_table(("potential", "relative RMS error"), rows)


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
    run_parts(water, accuracy, waves)
