"""Give LAMMPS its pair forces, energy and pressure, through `fix external`."""

import logging
from typing import Any, Self

import numpy as np
from ase import Atoms
from numpy.typing import ArrayLike, NDArray

from kiwicha.hw.config import InputError
from kiwicha.hw.lj import EngineConfig, PairConfig

from ..device import Device
from .cores import open_forces
from .forces import Forces, Latest
from .lammps_checks import (
    check_between_runs,
    check_earlier_fixes,
    check_neighbours,
    check_styles,
    special_pairs,
)
from .neighbours import AtomsError
from .potential import LennardJones

# LAMMPS's order of a symmetric tensor: xx, yy, zz, xy, xz, yz.
_ROWS, _COLUMNS = (0, 1, 2, 0, 0, 1), (0, 1, 2, 1, 2, 2)


class LammpsForces:
    """Adds the fix `fix_id` to `lmp`, a `lammps.lammps` in one process whose box exists.

    Use `pair_style zero`. The species of `potential` are LAMMPS's type numbers, and `exclude` lists pairs of
    atom IDs. `config`, `device` and `options` are as for `open_forces`. `last` holds the latest `Forces`.

    Pairs that `special_bonds` gives no weight are left out too. Whatever would make a run differ from one
    with `lj/cut` is refused by name.

    LAMMPS ignores an exception in a callback. So an error makes it stop before the next step and skip all
    later runs, and is raised by `run`, by `check`, or on leaving the `with` block.
    """

    def __init__(
        self,
        lmp: Any,
        potential: LennardJones,
        *,
        config: EngineConfig | PairConfig | None = None,
        device: str | Device = "rtl",
        exclude: ArrayLike = (),
        fix_id: str = "kiwicha",
        **options: Any,
    ) -> None:
        if lmp.extract_setting("world_size") != 1:
            raise InputError("the core needs all atoms in one place; run LAMMPS as one process")
        check_earlier_fixes(lmp)
        check_between_runs(lmp)
        self.potential = potential
        self.last: Forces | None = None
        self._lmp, self._fix_id, self._exclude = lmp, fix_id, np.asarray(exclude)
        self._core = open_forces(config, device, **options)
        self._error: BaseException | None = None
        self._atoms, self._indices = Atoms(), Latest[Any]()
        # What the last callback saw: its step and LAMMPS's count of bonds. And the IDs that are left out.
        self._seen, self._excluded = (-2, -1), self._exclude
        lmp.command(f"fix {fix_id} all external pf/callback 1 1")
        lmp.command(f"fix_modify {fix_id} energy yes virial yes")
        lmp.set_fix_external_callback(fix_id, self._callback)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        self.close()
        if kind is None:
            self.check()

    def close(self) -> None:
        self._core.close()

    def run(self, commands: str) -> None:
        """Have LAMMPS run lines of its input language, and then `check`."""
        try:
            self._lmp.commands_string(commands)
        finally:
            self.check()

    def check(self) -> None:
        """Raise the error that stopped LAMMPS, if one did."""
        if self._error is not None:
            raise self._error
        if self._lmp.lmp:
            check_between_runs(self._lmp)

    def _callback(self, _: Any, step: int, count: int, ids: Any, positions: Any, forces: Any) -> None:
        energy, virial = 0.0, np.zeros((3, 3))
        if count:
            forces[:] = 0
        try:
            if count and self._error is None:
                found = self.last = self._compute(step, np.ravel(ids), positions)
                forces[:], energy = found.forces, found.energy
                virial = found.virial_tensor + np.eye(3) * found.tail_virial / 3
        except BaseException as error:
            self._error = error
            logging.getLogger("kiwicha").error("Stopping LAMMPS: %s", error)
        if self._error is not None:
            self._lmp.force_timeout()
            energy = np.nan
        self._lmp.fix_external_set_energy_global(self._fix_id, energy)
        self._lmp.fix_external_set_virial_global(self._fix_id, virial[_ROWS, _COLUMNS].tolist())

    def _compute(self, step: int, ids: NDArray[Any], positions: NDArray[np.float64]) -> Forces:
        bonds = self._lmp.extract_global("nbonds")
        # Settings can change only between runs, and each run begins with a step that does not follow on.
        if is_new := self._seen != (step - 1, bonds):
            check_styles(self._lmp)
            special = special_pairs(self._lmp)
            self._excluded = np.vstack([each for each in (self._exclude, special) if each.size] or [special])
            self._indices = Latest[Any]()
        self._seen = step, bonds

        low, high, xy, yz, xz, periodic, _ = self._lmp.extract_box()
        cell = np.diag(np.subtract(high, low)) + np.array([[0, 0, 0], [xy, 0, 0], [xz, yz, 0]])
        pbc = np.array(periodic, bool) & (np.arange(3) < self._lmp.extract_setting("dimension"))
        types = np.ravel(self._lmp.numpy.extract_atom("type"))[: len(ids)]
        if len(self._atoms) != len(ids):
            self._atoms = Atoms(positions=positions)
        atoms = self._atoms
        atoms.positions, atoms.cell.array[:], atoms.pbc = positions, cell, pbc
        try:
            if is_new:
                check_neighbours(self._lmp, atoms, ids, self._excluded)
            excluded = self._indices.get(ids, None, lambda: self._bonds(ids))
            return self._core.compute(atoms, self.potential, species=types, exclude=excluded)
        except AtomsError as error:
            named = " and ".join(map(str, ids[list(error.atoms[:5])]))
            raise AtomsError(f"step {step}, atom IDs {named}: {error}", error.atoms) from None

    def _bonds(self, ids: NDArray[Any]) -> ArrayLike:
        """LAMMPS reorders its atoms as they move."""
        if not self._excluded.size:
            return ()
        order = np.argsort(ids)
        found = order[np.minimum(np.searchsorted(ids, self._excluded, sorter=order), len(ids) - 1)]
        for missing in self._excluded[ids[found] != self._excluded][:1]:
            raise InputError(f"exclude names the atom ID {missing}, which LAMMPS does not have")
        return found
