"""From the columns of LAMMPS's data files and dumps to atoms."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.data import atomic_masses
from numpy.typing import NDArray

from ..source import record
from .reading import elements, set_velocities

Columns = Mapping[str, NDArray[Any]]


class Box(NamedTuple):
    cell: NDArray[np.float64]
    origin: NDArray[np.float64]
    periodic: list[bool]


def vector(columns: Columns, prefix: str) -> NDArray[np.float64] | None:
    """Such as `vx vy vz`. A system of two dimensions may leave one out."""
    given = [columns.get(prefix + axis) for axis in "xyz"]
    if not (present := [each for each in given if each is not None]):
        return None
    return np.column_stack([np.zeros(len(present[0])) if each is None else each for each in given])


def lammps_atoms(columns: Columns, positions: NDArray[Any], box: Box, units: str | None) -> Atoms:
    """`columns` go by their names in a dump."""
    masses, names = columns.get("mass"), columns.get("element", columns.get("typelabel"))
    numbers = np.zeros(len(positions), int) if names is None else np.array(elements(names.tolist()), int)
    if masses is not None and not numbers.any():
        numbers = _elements_of(masses, 0.11)
    atoms = Atoms(numbers=numbers, positions=positions, cell=box.cell, celldisp=box.origin, pbc=box.periodic)
    record(atoms, "plane", *(() if units else ("units",)), units=units)
    for ours, theirs in ("id", "id"), ("type", "type"), ("mol-id", "mol"), ("initial_charges", "q"):
        if theirs in columns:
            atoms.arrays[ours] = columns[theirs]
    if (labels := columns.get("typelabel", names)) is not None:
        atoms.arrays["label"] = labels
    if (dipoles := vector(columns, "mu")) is not None and dipoles.any():
        atoms.arrays["dipoles"] = dipoles
    if masses is not None:
        atoms.set_array("masses", masses.astype(float))
    elif units == "lj" and numbers.any():
        # In reduced units an element is only a colour for pictures.
        atoms.set_array("masses", np.ones(len(atoms)))
    if (velocities := vector(columns, "v")) is not None:
        set_velocities(atoms, velocities, units)
    weights = atoms.get_masses()
    if units is None and len(atoms) and ((_elements_of(weights, 0.006) > 0) & (weights % 1 > 0)).all():
        record(atoms, "reduced")
    return atoms


def _elements_of(masses: NDArray[Any], tolerance: float) -> NDArray[np.intp]:
    """For each mass, the nearest element's number, or 0 if none is near."""
    distinct, each = np.unique(masses, return_inverse=True)
    numbers = []
    for mass in distinct:
        errors = np.abs(atomic_masses[1:] - mass)
        numbers.append(errors.argmin() + 1 if errors.min() < tolerance else 0)
    return np.array(numbers, np.intp)[each]
