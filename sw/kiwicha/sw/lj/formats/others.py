"""The formats that ASE reads for us, and what its readers drop or leave lying."""

import re
from collections.abc import Callable

import numpy as np
from ase import Atoms

from ..source import Source
from .lammps_atoms import vector
from .reading import Reading, meaning, set_bonds, set_velocities
from .text import check_count


def mended(atoms: Atoms, kind: str | None, text: Callable[[], str], reading: Reading) -> Atoms:
    if not len(atoms) and kind not in ("traj", "json", "db"):
        raise ValueError(f"ASE found no atoms in it, as a file of the format {kind}")
    if kind == "lammps-dump-binary":
        raise ValueError("it is a binary dump; convert it with LAMMPS's binary2txt, or dump text")
    if kind in ("mol", "sdf"):
        _read_molecule(atoms, text())
    if kind == "cfg":
        _use_auxiliaries(atoms, text(), reading)
    if kind == "cif":
        _use_site_charges(atoms)
    results = atoms.calc.results if atoms.calc else {}
    if "charges" in results and not atoms.get_initial_charges().any() and "charges" not in reading.ignore:
        atoms.set_initial_charges(results["charges"])
    if any(min(site.values()) < 1 for site in atoms.info.get("occupancy", {}).values()):
        reading.refuse("column", "occupancy", "leaves some sites partly empty, or shares them")
    for name, names in Source.of(atoms).arrays.items():
        atoms.arrays[name] = np.array(names)
    return atoms


def _use_site_charges(atoms: Atoms) -> None:
    """As RASPA and the databases of frameworks give them. The file's other tags are dropped."""
    tags = {name: atoms.info.pop(name) for name in list(atoms.info) if name.startswith("_")}
    for name in "_atom_site_charge", "_atom_site_partial_charge", "_atom_type_partial_charge":
        if name in tags:
            sites = atoms.arrays.get("spacegroup_kinds", np.arange(len(atoms)))
            atoms.set_initial_charges(np.array(tags[name], float, ndmin=1)[sites])


def _read_molecule(atoms: Atoms, text: str) -> None:
    """MDL's bonds and formal charges, of the first molecule, which is the one that ASE reads."""
    lines = text.partition("$$$$")[0].split("\n")
    if text.partition("$$$$")[2].strip():
        raise ValueError("it holds several molecules; keep one")
    declared = int(lines[3][3:6])
    bonds = [line for line in lines[4 + len(atoms) :][:declared] if re.match(r"[ \d]{9}", line)]
    check_count("bonds", declared, len(bonds))
    set_bonds(atoms, [(int(line[:3]) - 1, int(line[3:6]) - 1, 1) for line in bonds])
    codes = [int(line[36:39].strip() or 0) for line in lines[4 : 4 + len(atoms)]]
    charges = np.array([code and 4 - code for code in codes], float)
    for words in (line.split()[3:] for line in lines if line.startswith("M  CHG")):
        charges[[int(atom) - 1 for atom in words[::2]]] = words[1::2]
    if charges.any():
        atoms.set_initial_charges(charges)


def _use_auxiliaries(atoms: Atoms, text: str, reading: Reading) -> None:
    """LAMMPS's `dump cfg` gives its other columns as these."""
    if declared := re.search(r"Number of particles\s*=\s*(\d+)", text):
        check_count("atoms", int(declared[1]), len(atoms))
    columns = {name: array for name, array in atoms.arrays.items() if name not in reading.ignore}
    if (velocities := vector(columns, "v")) is not None:
        set_velocities(atoms, velocities, reading.units)
    if (images := vector(columns, "i")) is not None:
        atoms.positions += images @ atoms.cell.array
    if "q" in columns:
        atoms.set_initial_charges(columns["q"])
    if "type" in columns:
        atoms.arrays["type"] = columns["type"].astype(int)
    reading.check_columns(name for name in columns if not (meaning(name) or re.fullmatch("[vi][xyz]", name)))
