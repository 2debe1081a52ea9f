"""What all readers share: the user's choices, the meaning of a column's name, elements and velocities."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers
from numpy.typing import NDArray

from ..source import record
from .units import units_named

_MEANINGS = {
    "pos": r"pos|positions?|coords?|coordinates",
    "species": r"species|symbols?|elements?",
    "velocities": r"v|vel|velo|vels|velocity|velocities",
    "momenta": r"momenta|momentum",
    "masses": r"r?mass|masses",
    "initial_charges": r"q|(initial_|partial_|mm)?charges?",
    "dipoles": r"mu|dipoles?|dipoleorientation",
    "image": r"images?|image_flags|periodic_?image",
    "type": r"types?|(atom|particle)_?type",
    "label": r"labels?|typelabel",
    "bonds": r"bonds",
    "move_mask": r"move_mask|selective_?dynamics",
}
# Results of other calculations, names and groupings, and what only other potentials act on.
_NO_BEARING = re.compile(
    r"[cfvid]2?_.*|f[xyz]?|pe|ke|z|numbers|(omega|angmom|tq|sp|fm)[xyz]?|proc(p1)?|radius|diameter|shape[xyz]"
    r"|quat[wijk]|mol(.?id|ecule.*)?|(.*_)?ids?|tags?|index|travel|atomtypes|occupancy|bfactor|colou?r|n_neighb"
    r"|.*(force|energ|stress|virial|magmom|kind|name|residue|group|select|identifier|structure|cluster).*"
    r"|.*(coordination|centro|displacement|velocitymagnitude).*|kiwicha_.*"
)
# Whatever else such a name says, as in `d_charge` or `group_velocity`.
_MAY_BEAR = re.compile(r"v_[xyz]|(?![cfv]_).*(charges?|velocit(y|ies)|mass(es)?|sigma|epsilon)")


@dataclass(frozen=True)
class Reading:
    """The `units` that the user gave, and the columns, keys and sections that the user wants ignored."""

    units: str | None = None
    ignore: Collection[str] = ()

    def refuse(self, what: str, name: str, why: str = "is not used") -> None:
        if name not in self.ignore:
            name = name if name.isidentifier() else repr(name)
            raise ValueError(
                f"its {what} {name} {why}; if it has no bearing on the result, add --ignore {name}"
            )

    def check_columns(self, unused: Iterable[str]) -> None:
        for name in unused:
            if _MAY_BEAR.fullmatch(name.lower()) or not _NO_BEARING.fullmatch(name.lower()):
                self.refuse("column", name)


def meaning(column: str) -> str | None:
    """Our name for a column of extended XYZ, which has no standard ones."""
    return next((ours for ours, names in _MEANINGS.items() if re.fullmatch(names, column.lower())), None)


def elements(labels: Sequence[str]) -> list[int]:
    """Atomic numbers if all labels are symbols of elements. Otherwise 0, for X, whose mass is 1."""
    known = {name: atomic_numbers.get(name.capitalize()) for name in set(labels)}
    return [0] * len(labels) if None in known.values() else [known[name] or 0 for name in labels]


def set_velocities(atoms: Atoms, velocities: NDArray[Any], units: str | None) -> None:
    """`velocities` are in the unit of time of `units`. The atoms must have their masses."""
    atoms.set_momenta(atoms.get_masses()[:, None] * (velocities / units_named(units).time), False)
    if units is None and velocities.any():
        record(atoms, "velocities")


def set_bonds(atoms: Atoms, bonds: Iterable[Sequence[int]]) -> None:
    """Rows of two indices and a type, stored as ASE stores those of LAMMPS."""
    partners: list[list[str]] = [[] for _ in range(len(atoms))]
    for first, second, kind in bonds:
        partners[first].append(f"{second}({kind})")
    if any(partners):
        atoms.arrays["bonds"] = np.array([",".join(each) or "_" for each in partners])
        atoms.arrays.setdefault("id", np.arange(1, len(atoms) + 1))
        record(atoms, count=len(atoms))


def id_order(ids: NDArray[Any]) -> NDArray[np.intp]:
    order = np.argsort(ids, kind="stable")
    # LAMMPS writes 0 for all if it keeps no IDs.
    for twice in ids[order][1:][np.diff(ids[order]) == 0][: int(ids.any())]:
        raise ValueError(f"two atoms have the ID {twice}")
    return order


def indices_of(named: NDArray[Any], ids: NDArray[Any], where: str) -> NDArray[np.intp]:
    """The places of the atoms `named` among all `ids`."""
    for missing in named[~np.isin(named, ids)][:1]:
        raise ValueError(f"{where} names the atom {missing}, which it does not have")
    order = np.argsort(ids, kind="stable")
    return order[np.searchsorted(ids, named, sorter=order)]
