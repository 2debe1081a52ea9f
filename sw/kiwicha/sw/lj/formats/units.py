"""Units of time. The cores want the one that follows from those of length, mass and energy."""

import math
from typing import NamedTuple

from ase import Atoms, units

from kiwicha.hw.config import InputError

UNITS_KEY = "lammps_units"
"""In `Atoms.info`: the units of the LAMMPS file that the atoms came from, if they are known."""


class Units(NamedTuple):
    """The input's unit of time and a femtosecond, both in the consistent unit, and Boltzmann's constant."""

    time: float
    femtosecond: float | None
    boltzmann: float | None


def _style(energy_of_mv2: float, femtosecond: float, boltzmann: float) -> Units:
    time = 1 / math.sqrt(energy_of_mv2)
    return Units(time, time * femtosecond, boltzmann)


LAMMPS_UNITS = {
    "lj": Units(1, None, None),
    "real": _style(48.88821291**2, 1, 0.0019872067),
    "metal": Units(1000 * units.fs, units.fs, units.kB),
    "si": _style(1, 1e-15, 1.3806504e-23),
    "cgs": _style(1, 1e-15, 1.3806504e-16),
    "electron": _style(1.06657236, 1, 3.16681534e-6),
    "micro": _style(1, 1e-9, 1.3806504e-8),
    "nano": _style(1, 1e-6, 0.013806504),
}


def lammps_units(name: str) -> Units:
    if name not in LAMMPS_UNITS:
        raise InputError(f"LAMMPS has no units {name!r}; choose from {', '.join(LAMMPS_UNITS)}")
    return LAMMPS_UNITS[name]


def units_of(atoms: Atoms) -> Units:
    """Those of the atoms' LAMMPS file. Other files are in consistent units, or for kelvin and fs in ASE's."""
    name = atoms.info.get(UNITS_KEY)
    return Units(1, units.fs, units.kB) if name is None else lammps_units(str(name))
