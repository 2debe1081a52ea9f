"""GROMACS's `.gro` and `.g96` files, which are in nm and ps."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers
from numpy.typing import NDArray

from ..source import record
from .reading import Reading
from .text import Row, Table, check_count, check_ending, numbers, rows_of
from .units import units_named

_IN_ANGSTROM = (None, "ase", "metal", "real")


def read_gro(text: str, reading: Reading) -> Atoms:
    """The last frame."""
    lines = text.split("\n")
    first, count = _last_frame(lines)
    listed, box = lines[first : first + count], Row(first + count + 1, lines[first + count].split())
    check_ending(text, box.words[:-1])
    # Any number of decimals is allowed, and the distance between two points tells the fields' width.
    points = [point.start() for point in re.finditer(r"\.", listed[0][20:])] if listed else []
    width = points[1] - points[0] if len(points) > 1 else 8
    fields = [
        Row(at, [line[start : start + width] for start in range(20, len(line.rstrip()), width)])
        for at, line in enumerate(listed, first + 1)
    ]
    table = Table(fields, 6 if fields and len(fields[0].words) > 3 else 3)
    for row in fields:
        if len({word.find(".") for word in row.words[:3]} - {-1}) != 1:
            raise ValueError(f"line {row.line} does not keep to the format's fixed columns")
    atoms = named_atoms([line[10:15].strip() for line in listed], [line[:10] for line in listed])
    return _placed(atoms, table.vectors(0), table.vectors(3) if table.width == 6 else None, box, reading)


def _last_frame(lines: list[str]) -> tuple[int, int]:
    """The index of its first atom's line, and its number of atoms."""
    at, end = 0, max(index for index, line in enumerate(lines) if line.strip())
    while True:
        while at < end and not lines[at].strip() and not lines[at + 1].strip().isdecimal():
            at += 1
        if at == end or not (declared := lines[at + 1].strip()).isdecimal():
            raise ValueError(f"line {at + 2} should give a number of atoms")
        first, at = at + 2, at + 3 + int(declared)
        listed = sum(len(line) > 20 and not _is_box(line) for line in lines[first : at - 1])
        check_count(f"atoms at line {first}", int(declared), listed)
        # For no cell, ASE writes an empty line.
        box = "".join(lines[at - 1 : at])
        if not _is_box(box) and (box.strip() or "ASE" not in lines[first - 2] or at > len(lines)):
            raise ValueError(f"line {at} should give the box, after the {declared} atoms; is it cut short?")
        if at > end:
            return first, int(declared)


def _is_box(line: str) -> bool:
    words = line.split()
    return len(words) in (3, 9) and all(re.fullmatch(r"[-+.\d]+([eE][-+]?\d+)?", word) for word in words)


def read_g96(text: str, reading: Reading) -> Atoms:
    """The last frame."""
    lines, blocks, title, had_box = text.split("\n"), {}, None, False
    for row in rows_of(lines, 1):
        if title is None:
            title = row.words[0].removesuffix("RED")
            if title not in ("TITLE", "TIMESTEP", "POSITION", "VELOCITY", "BOX"):
                reading.refuse("block", title)
            if title == "POSITION":
                had_box, blocks = "BOX" in blocks, {}
            blocks[title] = []
        elif row.words == ["END"]:
            title = None
        else:
            blocks[title].append(row)
    if title is not None or "POSITION" not in blocks or (had_box and "BOX" not in blocks):
        raise ValueError("its last frame lacks a block, or an END; is it cut short?")

    def vectors(rows: list[Row]) -> NDArray[np.float64]:
        return Table([Row(row.line, row.words[-3:]) for row in rows], 3).vectors(0)

    listed = [lines[row.line - 1] if len(row.words) > 3 else "" for row in blocks["POSITION"]]
    atoms = named_atoms([line[12:17].strip() or "X" for line in listed], [line[:11] for line in listed])
    velocities = vectors(blocks["VELOCITY"]) if "VELOCITY" in blocks else None
    if velocities is not None:
        check_count("positions, and as many velocities", len(atoms), len(velocities))
    return _placed(
        atoms, vectors(blocks["POSITION"]), velocities, [*blocks.get("BOX", []), Row(0, [])][0], reading
    )


def named_atoms(names: Sequence[str], residues: Sequence[str], symbols: Sequence[str] = ()) -> Atoms:
    """Atoms whose names are a force field's. CA may be carbon or calcium, and OW is oxygen only by custom."""
    sizes, numbers, guessed = Counter(residues), [], False
    for name, residue, symbol in zip(names, residues, symbols or [""] * len(names), strict=True):
        letters = re.sub(r"[^A-Za-z]", "", name)
        alone = sizes[residue] == 1 or re.sub(r"[^A-Za-z]", "", residue).upper() == letters.upper()
        element = symbol.capitalize() or (letters.capitalize() if alone else letters)
        if not atomic_numbers.get(element):
            element, guessed = "X" if alone else letters[:1].upper(), True
        numbers.append(atomic_numbers.get(element, 0))
    atoms = Atoms(numbers=numbers)
    atoms.arrays["label"] = np.array(names, str)
    record(atoms, *(["masses"] if guessed else []))
    return atoms


def _placed(
    atoms: Atoms, positions: NDArray[Any], velocities: NDArray[Any] | None, box: Row, reading: Reading
) -> Atoms:
    """In angstrom, as ASE has it, unless the units are GROMACS's own or reduced ones."""
    if reading.units not in (*_IN_ANGSTROM, "gromacs", "lj"):
        raise ValueError(f"it cannot be read in {reading.units} units; use --units gromacs, ase or real")
    if len(box.words) not in (0, 3, 9):
        raise ValueError(f"line {box.line} should give the box as 3 or 9 numbers")
    length, time, cell = 1.0, 1.0, np.zeros((3, 3))
    if reading.units in _IN_ANGSTROM:
        length, time = 10.0, 1000 * (units_named(reading.units or "ase").femtosecond or 0)
    cell.flat[[0, 4, 8, 1, 2, 3, 5, 6, 7][: len(box.words)]] = numbers(box)
    atoms.positions, atoms.cell, atoms.pbc = positions * length, cell * length, cell.any(axis=1)
    if reading.units == "lj":
        atoms.set_array("masses", np.ones(len(atoms)))
    if velocities is not None:
        atoms.set_velocities(velocities * length / time)
    if reading.units is None:
        record(atoms, "nm")
        logging.getLogger("kiwicha").info(
            "The file's nm became angstrom, with energies in eV; --units gromacs keeps its units"
        )
    return atoms
