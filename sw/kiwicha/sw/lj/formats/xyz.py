"""XYZ files, plain and extended."""

import io
import re
from typing import Any

import ase.io
import numpy as np
from ase import Atoms
from ase.constraints import FixAtoms
from ase.data import atomic_numbers, chemical_symbols
from ase.io.extxyz import key_val_dict_to_str
from ase.stress import voigt_6_to_full_3x3_stress

_KINDS = {"f": "R", "i": "I", "u": "I", "b": "L", "U": "S"}


def read_xyz(text: str) -> Atoms:
    """The last frame. Names that are no elements go into the array `label`."""
    count, comment, *rows = _last_frame(text.split("\n"))
    properties = re.search(r"\bProperties\s*=\s*\"?([\w:]+)", comment)
    fields = properties[1].split(":") if properties else ["species", "S", "1"]
    labels, symbols = [], []
    if "species" in fields[::3]:
        column = sum(map(int, fields[2 : 3 * fields[::3].index("species") : 3]))
        words = [row.split() for row in rows[: int(count)]]
        labels = [row[column] for row in words]
        symbols = _elements(labels)
        rows[: len(words)] = (
            " ".join([*row[:column], symbol, *row[column + 1 :]])
            for row, symbol in zip(words, symbols, strict=True)
        )
    atoms = ase.io.read(io.StringIO("\n".join([count, comment, *rows, ""])), format="extxyz")
    assert isinstance(atoms, Atoms)
    if labels != symbols:
        atoms.arrays["label"] = np.array(labels)
    return atoms


def _last_frame(lines: list[str]) -> list[str]:
    """Blank lines may stand between frames, and after the last."""
    frame, at = [], 0
    while at < len(lines):
        if not (words := lines[at].split()):
            at += 1
            continue
        if not words[0].isdecimal():
            raise ValueError(f"line {at + 1} should give a number of atoms, and has {lines[at][:40]!r}")
        end = at + 2 + int(words[0])
        if end > len(lines) or not all(line.strip() for line in lines[at + 2 : end]):
            raise ValueError(f"the frame at line {at + 1} has fewer than its {words[0]} atoms")
        while end < len(lines) and lines[end].lstrip().startswith("VEC"):
            end += 1
        frame, at = [words[0], *lines[at + 1 : end]], end
    if not frame:
        raise ValueError("the file is empty")
    return frame


def _elements(labels: list[str]) -> list[str]:
    """Elements if all labels are their symbols or numbers. Otherwise X, whose mass is 1."""
    names = set(labels)
    if all(name.capitalize() in atomic_numbers for name in names):
        return [label.capitalize() for label in labels]
    if all(name.isdecimal() and int(name) < len(chemical_symbols) for name in names):
        numbers = {int(name) for name in names}
        # Numbers that count up from 0 or 1 are types, not hydrogen and helium.
        if max(numbers) > len(numbers):
            return [chemical_symbols[int(label)] for label in labels]
    return ["X"] * len(labels)


def xyz_frame(atoms: Atoms) -> str:
    """Extended XYZ with all digits. ASE writes eight decimals, which in metres is nothing at all."""
    results: dict[str, Any] = dict(atoms.calc.results) if atoms.calc else {}
    arrays = {"species": np.array(atoms.get_chemical_symbols())} | atoms.arrays
    del arrays["numbers"]
    if "forces" in results:
        arrays["forces"] = results.pop("forces")
    if fixed := [each.index for each in atoms.constraints if isinstance(each, FixAtoms)]:
        arrays["move_mask"] = ~np.isin(np.arange(len(atoms)), np.concatenate(fixed))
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
    info = key_val_dict_to_str(atoms.info | results | {"pbc": atoms.pbc})
    comment = f"{lattice}Properties={':'.join(properties)} {' '.join(info.splitlines())}"
    return "\n".join([str(len(atoms)), comment, *map(" ".join, zip(*columns, strict=True)), ""])
