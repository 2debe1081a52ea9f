"""The errors of the engine's format `table`, on the Verilog, against numpy in float64."""

import ase.io
import numpy as np
from _melt import liquid
from ase import Atoms
from lj import SAMPLES

from kiwicha.cli.common import print_table
from kiwicha.hw.lj import EngineConfig
from kiwicha.sw.lj import Buckingham, EngineForces, Morse, Potential
from kiwicha.sw.lj.neighbours import find_pairs


def _exact(atoms: Atoms, potential: Potential) -> tuple[float, np.ndarray]:
    names, kinds = np.unique(atoms.get_chemical_symbols(), return_inverse=True)
    table, pairs = potential.table(list(names)), find_pairs(atoms, potential.cutoff)
    energy, forces, distances = 0.0, np.zeros((len(atoms), 3)), np.sqrt(pairs.squared_distances())
    for a, b in np.ndindex(table.cutoff.shape):
        if curve := table.curve(a, b):
            chosen = (kinds[pairs.first] == a) & (kinds[pairs.second] == b) & (distances < curve.cutoff)
            (first, second, vectors), r = pairs.take(chosen), distances[chosen]
            energy += curve.energy(r).sum()
            np.add.at(forces, second, (curve.force(r) / r)[:, None] * vectors)
            np.subtract.at(forces, first, (curve.force(r) / r)[:, None] * vectors)
    return energy, forces


def table_errors() -> None:
    melt = liquid(10)
    cases = {
        "the melt": (melt, Potential(cutoff=2.5)),
        "Morse": (melt, Potential(cutoff=2.5, pair=Morse(1, 5, 1.12))),
        "Buckingham": (melt, Potential(cutoff=2.5, pair=Buckingham(1e6, 0.08, 3.5))),
    }
    if SAMPLES.exists():
        pairs = {("Ni", "Ni"): (1, 1), ("Ni", "P"): (1.5, 0.8, 2), ("P", "P"): (0.5, 0.88, 2.2)}
        cases["Kob-Andersen"] = ase.io.read(SAMPLES / "kob-andersen.xyz"), Potential(cutoff=2.5, pairs=pairs)
    rows = []
    with EngineForces(EngineConfig(format="table")) as core:
        for name, (atoms, potential) in cases.items():
            found, (energy, forces) = core.compute(atoms, potential), _exact(atoms, potential)
            errors = (
                abs(found.energy / energy - 1),
                np.linalg.norm(found.forces - forces) / np.linalg.norm(forces),
            )
            rows.append(
                (name, *(f"{each:.1e}" for each in errors), round((found.cycles or 0) / len(atoms), 2))
            )
    print_table(("potential", "energy", "forces, RMS", "cycles an atom on dram"), rows)
