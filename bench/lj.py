# amaranth: UnusedElaboratable=no
"""Cycles, accuracy, host time and routed clock of `lj-pair`.

python bench/lj.py [cycles] [accuracy] [host] [synth]
"""

import timeit
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
from _parts import routed, run_parts
from ase import Atoms
from ase.build import bulk

from kiwicha.cli.common import print_table
from kiwicha.hw.lj import PairConfig, PairCore, PairStream
from kiwicha.hw.lj.config import FORMATS
from kiwicha.sw.device import open_device
from kiwicha.sw.lj import LennardJones, PairForces, read_atoms
from kiwicha.sw.lj.driver import PairDriver
from kiwicha.sw.lj.encoding import encode
from kiwicha.sw.lj.forces import CoreForces
from kiwicha.sw.lj.neighbours import find_pairs
from kiwicha.sw.lj.reference import pair_results

PAPER_PAIRS = 28_599
SAMPLES = Path(__file__).parents[2] / "shared/data/atoms"


def cycles() -> None:
    """The paper's 28,599 pairs, from start to done, on memory that answers after 40 cycles."""
    rows, ones = [], np.ones(PAPER_PAIRS)
    r2 = np.random.default_rng(0).uniform(0.9, 2.5, PAPER_PAIRS) ** 2
    for preset, name in [("small", name) for name in FORMATS] + [("large", "binary32")]:
        config = PairConfig.preset(preset, format=name)
        operands = encode(config, r2, ones, ones)
        with open_device(PairCore, config, memory="ideal") as device:
            results, taken = PairDriver(device, config).run(operands)
        assert np.array_equal(results, pair_results(config, operands))
        stream = PairStream(config)
        rows.append((preset, name, stream.latency, taken, round(taken / PAPER_PAIRS, 3)))
    print_table(("preset", "format", "stream latency", "cycles", "a pair"), rows, text_columns=2)
    print(
        f"large is {rows[0][3] / rows[-1][3]:.2f} times as quick as small. The paper took 2.7 cycles a pair."
    )


def accuracy() -> None:
    """The worst errors of the RTL on NIST's samples at cutoffs 3 and 4, against numpy in float64."""
    nist_errors({name: PairForces(PairConfig(format=name)) for name in FORMATS})


def nist_errors(cores: Mapping[str, CoreForces]) -> None:
    if not SAMPLES.exists():
        print("Skipped: the outside data ../shared/data/atoms is absent.")
        return
    errors: dict[str, list[list[float]]] = {name: [] for name in cores}
    for path in sorted(SAMPLES.glob("nist*.xyz")):
        for cutoff in (3, 4):
            atoms = read_atoms(path)
            pairs = find_pairs(atoms, cutoff)
            r2, forces = pairs.squared_distances(), np.zeros((len(atoms), 3))
            energy, rf = np.sum(4 * (r2**-6 - r2**-3)), 24 * (2 * r2**-6 - r2**-3)
            np.add.at(forces, pairs.second, (rf / r2)[:, None] * pairs.vectors)
            np.subtract.at(forces, pairs.first, (rf / r2)[:, None] * pairs.vectors)
            for name, core in cores.items():
                found = core.compute(atoms, LennardJones(cutoff=cutoff))
                rms = np.linalg.norm(found.forces - forces) / np.linalg.norm(forces)
                virial = abs(found.virial - rf.sum()) / np.abs(rf).sum()
                errors[name].append([abs(found.energy / energy - 1), virial, float(rms)])
    rows = [(name, *(f"{worst:.1e}" for worst in np.max(each, axis=0))) for name, each in errors.items()]
    print_table(("format", "energy", "virial / sum |r.f|", "forces, RMS"), rows)


def _fluid(cells: int) -> Atoms:
    atoms = bulk("Ar", "fcc", a=(4 / 0.8442) ** (1 / 3), cubic=True).repeat(cells)
    atoms.rattle(0.08, seed=0)
    return atoms


def host() -> None:
    """The best of five whole calls on this machine. The simulator's time is not a board's."""
    rows, potential = [], LennardJones(cutoff=2.5)
    for atoms in map(_fluid, (6, 10, 20)):
        with PairForces() as rtl, PairForces(device="reference") as model:
            found = rtl.compute(atoms, potential)
            calls = [(find_pairs, 2.5), (model.compute, potential), (rtl.compute, potential)]
            best = [
                min(timeit.repeat(partial(call, atoms, given), number=1, repeat=5)) for call, given in calls
            ]
        rows.append((len(atoms), found.pairs, found.cycles, *(round(1e3 * each, 1) for each in best)))
    header = ("atoms", "pairs", "cycles", "pair list, ms", "call on numpy model, ms", "call on simulator, ms")
    print_table(header, rows, text_columns=0)


def synth() -> None:
    """`small`, placed and routed on the LFE5UM5G-85F-8."""
    rows = []
    for name in ("binary32", "fixed", "binary64"):
        found = routed(PairCore(PairConfig(format=name)))
        rows.append((name, found.luts, found.ffs, found.dsps, found.brams, found.fmax_mhz))
    print_table(("format", "LUTs", "FFs", "DSP", "RAM", "MHz"), rows)


if __name__ == "__main__":
    run_parts(cycles, accuracy, host, synth)
