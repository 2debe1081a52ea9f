"""Systems of units. The cores want the unit of time that follows from those of length, mass and energy."""

import math
from typing import NamedTuple

from ase import units

from kiwicha.hw.config import InputError


class Units(NamedTuple):
    """The input's unit of time and a femtosecond, both in the consistent unit, and Boltzmann's constant."""

    time: float
    femtosecond: float | None
    boltzmann: float | None


def _style(energy_of_mv2: float, femtosecond: float, boltzmann: float) -> Units:
    time = 1 / math.sqrt(energy_of_mv2)
    return Units(time, time * femtosecond, boltzmann)


UNITS = {
    "lj": Units(1, None, None),
    "real": _style(48.88821291**2, 1, 0.0019872067),
    "metal": Units(1000 * units.fs, units.fs, units.kB),
    "si": _style(1, 1e-15, 1.3806504e-23),
    "cgs": _style(1, 1e-15, 1.3806504e-16),
    "electron": _style(1.06657236, 1, 3.16681534e-6),
    "micro": _style(1, 1e-9, 1.3806504e-8),
    "nano": _style(1, 1e-6, 0.013806504),
    "gromacs": Units(1, 1e-3, 0.0083144626),
    "ase": Units(1, units.fs, units.kB),
}
"""LAMMPS's styles; nm, ps and kJ/mol; and angstrom, eV and amu."""

# The energy of two unit charges at unit distance, with LAMMPS's digits.
_COULOMB = {
    "lj": 1.0,
    "real": 332.06371,
    "metal": 14.399645,
    "si": 8.9876e9,
    "cgs": 1.0,
    "electron": 1.0,
    "micro": 8.987556e6,
    "nano": 230.7078669,
    "gromacs": 138.935458,
    "ase": 14.399645,
}


def coulomb_constant(name: str) -> float:
    units_named(name)
    return _COULOMB[name]


def units_named(name: str | None) -> Units:
    """Atoms with no named units are in consistent ones."""
    if (name or "lj") not in UNITS:
        raise InputError(f"there are no units {name!r}; choose from {', '.join(UNITS)}")
    return UNITS[name or "lj"]
