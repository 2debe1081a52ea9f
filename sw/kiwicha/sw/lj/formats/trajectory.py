"""Write a run's frames. Each carries the run's potential and units, so another run can go on from it."""

import contextlib
import dataclasses
import io
import json
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms, FixCartesian
from ase.io.extxyz import key_val_dict_to_str
from ase.io.proteindatabank import write_proteindatabank
from ase.io.trajectory import TrajectoryWriter
from ase.stress import voigt_6_to_full_3x3_stress
from numpy.typing import NDArray

from kiwicha.hw.config import InputError

from ...files import PathLike, growing_file, whole_record
from ..resolve import Resolved
from ..source import KEY, OWN_SPECIES, order_marks
from .gsd_frames import append_gsd

_SUFFIXES = (".traj", ".xyz", ".extxyz", ".gsd", ".pdb")
_KINDS = {"f": "R", "i": "I", "u": "I", "b": "L", "U": "S", "O": "S"}


@contextlib.contextmanager
def trajectory_writer(
    path: PathLike | None, start: Atoms, resolved: Resolved
) -> Iterator[Callable[[Atoms], None]]:
    """A function that appends a frame. The file gets its name only when the run has ended."""
    if path is None:
        yield lambda atoms: None
        return
    if (suffix := Path(path).suffix.lower()) not in _SUFFIXES:
        raise InputError(f"cannot write {path}; end the trajectory's name in {', '.join(_SUFFIXES)}")
    source, frames = resolved.source(start), 0
    species = {
        name: start.arrays.get(name, source.arrays.get(name)) for name in ("type", "label", OWN_SPECIES)
    }
    if source.naming == OWN_SPECIES:
        species[OWN_SPECIES] = resolved.species
    species = {name: np.asarray(names) for name, names in species.items() if names is not None}
    # ASE's format has no room for arrays of our own.
    arrays = {name: names.tolist() for name, names in species.items() if suffix == ".traj"}
    if suffix in (".xyz", ".extxyz"):
        _move_mask(start)
    names = _shown_names(start, species, source.naming)
    stored = dataclasses.replace(source, arrays=arrays).stored()

    def write(atoms: Atoms) -> None:
        nonlocal frames
        frame = atoms.copy()
        frame.arrays |= species
        frame.info.pop("lammps_units", None)
        frame.info[KEY] = stored | ({"order": order_marks(frame)} if arrays or source.exclude else {})
        if atoms.calc is not None:
            frame.calc = SinglePointCalculator(frame, **atoms.calc.results)
        with whole_record(partial):
            if suffix == ".traj":
                with TrajectoryWriter(partial, "a") as file:
                    file.write(frame)
            elif suffix == ".gsd":
                append_gsd(partial, frame, names, is_first=not frames)
            else:
                with partial.open("a", encoding="utf-8") as text:
                    text.write(_pdb_frame(frame, names) if suffix == ".pdb" else _xyz_frame(frame))
        frames += 1

    with growing_file(path) as partial:
        try:
            yield write
        except BaseException:
            if frames:
                logging.getLogger("kiwicha").warning("The %d frames so far are in %s", frames, partial)
            raise


def _shown_names(atoms: Atoms, species: dict[str, NDArray[Any]], naming: str | None) -> NDArray[np.str_]:
    """For formats with one name an atom: those that tell most species apart, with words before numbers."""
    symbols = np.array(atoms.get_chemical_symbols())
    namings = [species.get("label"), symbols if atoms.numbers.all() else None, species.get(naming or "type")]
    every = [each.astype(str) for each in namings if each is not None] or [symbols]
    return max(every, key=lambda names: len(set(names)))


def _pdb_frame(atoms: Atoms, names: NDArray[np.str_]) -> str:
    """Only for viewing: it has three decimals, and no velocities or potential."""
    if not 0.1 < max(np.abs(atoms.positions).max(), *atoms.cell.lengths()) < 1000:
        raise InputError("these coordinates do not fit the columns of PDB; write a .gsd or .xyz file")
    if max(map(len, names)) > 4:
        raise InputError("the species' names do not fit the four letters of PDB; write a .gsd or .xyz file")
    shown = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell.complete(), pbc=atoms.pbc)
    shown.arrays["atomtypes"] = names
    write_proteindatabank(text := io.StringIO(), shown)
    return text.getvalue()


def _move_mask(atoms: Atoms) -> NDArray[np.bool_]:
    """The only constraints that extended XYZ holds."""
    moves = np.ones((len(atoms), 3), bool)
    for each in atoms.constraints:
        if not isinstance(each, FixAtoms | FixCartesian):
            raise InputError(
                f"extended XYZ would lose the constraint {type(each).__name__}; write a .traj file"
            )
        moves[each.index] &= ~np.asarray(each.mask) if isinstance(each, FixCartesian) else False
    return moves[:, 0] if (moves == moves[:, :1]).all() else moves


def _xyz_frame(atoms: Atoms) -> str:
    """Extended XYZ with all digits. ASE writes eight decimals, which in metres is nothing at all."""
    results: dict[str, Any] = dict(atoms.calc.results) if atoms.calc else {}
    arrays = {"species": np.array(atoms.get_chemical_symbols())} | atoms.arrays
    del arrays["numbers"]
    if "forces" in results:
        arrays["forces"] = results.pop("forces")
    if atoms.constraints:
        arrays["move_mask"] = _move_mask(atoms)
    if "stress" in results:
        results["stress"] = voigt_6_to_full_3x3_stress(results["stress"])

    properties, columns = [], []
    for name, array in arrays.items():
        if (kind := _KINDS.get(array.dtype.kind)) and array.ndim <= 2:
            array = array.reshape(len(atoms), -1)
            properties.append(f"{'pos' if name == 'positions' else name}:{kind}:{array.shape[1]}")
            spell = (lambda value: "".join(str(value).split()) or "_") if kind == "S" else str
            columns += [map(spell, column) for column in array.T.tolist()]
    lattice = (
        f'Lattice="{" ".join(map(str, atoms.cell.array.ravel().tolist()))}" '
        if atoms.cell.array.any()
        else ""
    )
    # ASE escapes the quotes in JSON, but not its backslashes.
    source = {KEY: "_JSON " + json.dumps(atoms.info[KEY]).replace("\\", "\\\\")}
    info = key_val_dict_to_str(atoms.info | source | results | {"pbc": atoms.pbc})
    comment = f"{lattice}Properties={':'.join(properties)} {' '.join(info.splitlines())}"
    return "\n".join([str(len(atoms)), comment, *map(" ".join, zip(*columns, strict=True)), ""])
