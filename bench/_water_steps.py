"""The timings of part `water` of `lj_charges.py`, as JSON. They need LAMMPS's Python module."""

import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from _gromacs import provide
from _water import CUTOFF, EPSILON, MOVE, OWN, PAIRS, SIGMA, water

from kiwicha.sw.lj import LammpsForces, Potential

SIDE, STEPS, GROMACS_STEPS = 12, 30, 1000
_TOPOLOGY = f"""
[ defaults ]
1 2
[ atomtypes ]
O 15.9994 0 A {SIGMA / 10} {EPSILON * 4.184}
H 1.008 0 A 0 0
[ moleculetype ]
W 2
[ atoms ]
1 O 1 W O 1 -0.8476
2 H 1 W H 1 0.4238
3 H 1 W H 1 0.4238
[ settles ]
1 1 0.1 0.16330
[ exclusions ]
1 2 3
2 3
[ system ]
water
[ molecules ]
W {SIDE**3}
"""
_SETTINGS = f"dt = 0.002\ncoulombtype = pme\nrvdw = {CUTOFF / 10}\nrcoulomb = {CUTOFF / 10}\n"


class _Timed(LammpsForces):
    """Counts the callback's processor time without the simulator's, and the core's cycles."""

    seconds, cycles = 0.0, 0

    def _callback(self, *arguments: Any) -> None:
        began = time.process_time()
        super()._callback(*arguments)
        self.seconds += time.process_time() - began
        self.cycles += self._last[0].cycles

    def clocks(self) -> np.ndarray:
        simulated = self._core._meter.seconds
        return np.array([time.process_time() - self.seconds, self.seconds - simulated, self.cycles])


def _run(lmp: Any, steps: int) -> None:
    """With no new setup, which a long run would not notice."""
    lmp.command(f"run {steps} pre no post no")


def _with_engine(lmp: Any, commands: str) -> tuple[dict[str, float], float]:
    """The costs of a step, and the error of the first forces against LAMMPS's own."""

    def forces() -> np.ndarray:
        lmp.command("run 0 post no")
        return np.array(lmp.gather_atoms("f", 1, 3))

    lmp.commands_string(f"unfix hold\nunfix move\n{OWN}pair_modify table 0")
    expected = forces()
    lmp.commands_string(commands)
    with _Timed(lmp, Potential(cutoff=CUTOFF, pairs=PAIRS, coulomb="ewald")) as engine:
        error = np.linalg.norm(forces() - expected) / np.linalg.norm(expected)
        engine.run(MOVE + "run 2 post no")
        before = engine.clocks()
        _run(lmp, STEPS)
        costs = (engine.clocks() - before) / STEPS
    lmp.commands_string("unfix kiwicha\ncomm_modify cutoff 0")
    return dict(zip(("program", "kiwicha", "cycles"), costs.tolist(), strict=True)), float(error)


def _gromacs_seconds(lmp: Any, scratch: Path) -> float:
    """With its defaults for PME and its lists: the best of three runs, less the best of three of no steps."""

    def gmx(*arguments: object) -> float:
        before = sum(os.times()[2:4])
        subprocess.run(
            [provide(), "-nobackup", *map(str, arguments)], cwd=scratch, capture_output=True, check=True
        )
        return sum(os.times()[2:4]) - before

    # From angstrom and fs to nm and ps.
    states = np.hstack(
        [np.reshape(lmp.gather_atoms(name, 1, 3), (-1, 3)) * unit for name, unit in (("x", 0.1), ("v", 100))]
    )
    rows = [
        f"{at // 3 + 1:5}W    {'OHH'[at % 3]:>5}{at + 1:5}" + "".join(f"{each:8.3f}" for each in state)
        for at, state in enumerate(states)
    ]
    box = f"{lmp.get_thermo('lx') / 10} " * 3
    (scratch / "conf.gro").write_text("\n".join(["water", str(len(rows)), *rows, box, ""]))
    (scratch / "topol.top").write_text(_TOPOLOGY)
    (scratch / "grompp.mdp").write_text(_SETTINGS)
    gmx("grompp")
    idle, busy = (
        min(gmx("mdrun", "-nt", 1, "-pin", "off", "-noconfout", "-nsteps", steps) for _ in range(3))
        for steps in (0, GROMACS_STEPS)
    )
    return (busy - idle) / GROMACS_STEPS


def main(scratch: Path) -> None:
    melting = f"{MOVE}fix cool all temp/rescale 5 300 300 1 1\nrun 300 post no\nunfix cool\nrun 0\nlog none"
    quickest = OWN.replace("coul/long", "coul/long/opt")
    lmp = water(SIDE, f"{quickest}kspace_style pppm 1e-4\n{melting}", ("-log", str(scratch / "log")))
    began = time.process_time()
    _run(lmp, 3 * STEPS)
    steps = {"LAMMPS": {"program": (time.process_time() - began) / (3 * STEPS)}}

    # The engine's runs keep the screening and the mesh that LAMMPS chose.
    alpha, mesh = re.findall(r"G vector.*= (\S+)\s+grid = (.*)", (scratch / "log").read_text())[-1]
    lmp.command(f"kspace_modify gewald {alpha} mesh {mesh}")
    steps["the engine, beside LAMMPS's lists"], _ = _with_engine(
        lmp, f"pair_style coul/long {CUTOFF}\npair_coeff * *"
    )
    steps["the engine"], error = _with_engine(lmp, "pair_style coul/long 1\npair_coeff * *")
    steps["GROMACS"] = {"program": _gromacs_seconds(lmp, scratch)}
    print(json.dumps({"steps": steps, "error": error}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
