"""XYZ files, plain and extended."""

import logging
import re
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.constraints import FixAtoms, FixCartesian
from ase.data import chemical_symbols
from ase.io import extxyz

from ..source import KEY, OWN_SPECIES, Source, record
from .reading import Reading, elements, meaning, set_velocities
from .text import Row, Table, check_count, check_ending, cut_short, number, numbers, rows_of
from .units import UNITS

_PLAIN = "species:S:1:pos:R:3"
_VALUE = r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\{[^}]*\}|\[(?:\[[^]]*\]|[^][])*\]|\S*)"""
_ENTRY = re.compile(rf"""(?<![^\s,;#])"?([A-Za-z_][\w.-]*)"?\s*=\s*({_VALUE})""")
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_LOOSE_CELL = re.compile(
    rf"(?i)(?:^[\s#]*|\b(box|cell|lattice|L(?=\s*[=:]))\D{{0,20}}?)({_NUMBER}(?:[\s,x]+{_NUMBER})*)"
)
_BY_LAMMPS = re.compile(r"\s*(Atoms\. Timestep: |Timestep=\d+ )")
_COMPONENTS = re.compile(r"(?i)(?<=:)(v|vel|velocity)([_.]?)x:R:1:\1\2y:R:1:\1\2z:R:1")
_CELL_KEYS = ("lattice", "cell", "box")
_KEPT = ("masses", "forces", "id", "mol-id", "tags", OWN_SPECIES)
_WIDTHS = {
    "pos": 3,
    "velocities": 3,
    "momenta": 3,
    "dipoles": 3,
    "image": 3,
    "masses": 1,
    "initial_charges": 1,
}


class _Column(NamedTuple):
    name: str
    kind: str
    first: int
    width: int


def read_xyz(text: str, reading: Reading) -> Atoms:
    """The last frame. Names that are no elements go into the array `label`."""
    lines = text.split("\n")
    start, count, vectors = _last_frame(lines)
    comment = lines[start + 1]
    if _is_ours(comment):
        reading = Reading(reading.units, [*reading.ignore, *_carried_along(comment)])
    info = _keys(comment, start + 2, reading)
    rows = rows_of(lines[start + 2 : start + 2 + count], start + 3)
    if start + 2 + count == len(lines) and rows:
        if _is_ours(comment):
            raise cut_short(rows[-1].words[-1])
        check_ending(text, [row.words[-1] for row in rows[-21:-1]])
    properties = info.pop("Properties", None)
    columns = _columns(properties or _PLAIN, reading)
    width = columns[-1].first + columns[-1].width
    table = Table(rows, width if properties or not rows else max(width, len(rows[0].words)))
    has_more = any(number(word) != 0 for column in range(width, table.width) for word in table.words(column))
    if has_more and not _ends_in_vectors(table):
        reading.refuse("column", "5", "and those after it have no name, which Properties= would give")
    if vectors:
        cell = Table(rows_of(lines[start + 2 + count :][:vectors], start + count + 3), 4).vectors(1)
        info |= {"Lattice": np.pad(cell, ((0, 3 - vectors), (0, 0))).T, "pbc": np.arange(3) < vectors}
    columns = [each for each in columns if each.name not in reading.ignore]
    by_lammps = bool(_BY_LAMMPS.match(comment))
    atoms = _atoms(table, columns, info, reading, has_types=by_lammps)
    if has_more and "5" not in reading.ignore:
        record(atoms, "vectors")
    if by_lammps and "velocities" in Source.of(atoms).doubts:
        record(atoms, "units")
    if _gives_a_box(comment, atoms):
        reading.refuse("comment's", "box", 'may be periodic, and should then be given as Lattice="..."')
    return atoms


def _ends_in_vectors(table: Table) -> bool:
    """Velocities or forces, which matter only to a run. A species' parameters would be alike in its atoms."""
    kinds = {(row.words[0], *row.words[4:]) for row in table.rows}
    return table.width == 7 and len(kinds) > len(set(table.words(0)))


def _gives_a_box(comment: str, atoms: Atoms) -> bool:
    """Whether a comment such as `10 10 10` or `box: 10` gives lengths that the atoms about fill."""
    if not len(atoms) or atoms.cell.array.any() or "pbc" in comment:
        return False
    spans = np.ptp(atoms.positions, axis=0)
    for word, listed in _LOOSE_CELL.findall(comment):
        values = np.array(re.findall(_NUMBER, listed), float)
        if len(values) in (3, 6, 9) or (word and len(values) == 1):
            lengths = np.linalg.norm(values.reshape(3, 3), axis=1) if len(values) == 9 else values[:3]
            if (spans < 1.1 * lengths).all() and (spans > lengths / 2).any():
                return True
    return False


def _is_ours(comment: str) -> bool:
    """Whether a run of ours wrote this frame, in any version."""
    return all(mark in comment for mark in (":momenta:R:3", " step=", " time="))


def _carried_along(comment: str) -> list[str]:
    """The columns that came from the file that a run began with, and had no part in the run."""
    names = re.findall(r"([^:=\s]+):[RISL]:\d+", comment)
    return [
        name
        for name in names
        if meaning(name) in (None, "velocities", "image", "masses") and name not in _KEPT
    ]


def _last_frame(lines: list[str]) -> tuple[int, int, int]:
    """The index of its first line, and its atoms and lines of VEC. Blank lines may part frames."""
    last, at = None, 0
    while at < len(lines):
        if not (words := lines[at].partition("#")[0].split()):
            at += 1
            continue
        try:
            if not words[0].isdecimal() or any(number(word) is not None for word in words[1:]):
                raise ValueError(f"line {at + 1} should give a number of atoms, and has {lines[at][:40]!r}")
            count = int(words[0])
            listed = [line for line in lines[at + 2 : at + 2 + count] if line.partition("#")[0].strip()]
            check_count(f"atoms at line {at + 1}", count, len(listed))
            if listed and at + 2 + count == len(lines):
                Table(rows_of([listed[0], listed[-1]], len(lines) - 1))
        except ValueError:
            # A run that was killed while it wrote has a broken last frame, and restarts from the one before.
            if last is None or not _is_ours(lines[last[0] + 1]) or len(lines) - at > last[1] + 2:
                raise
            logging.getLogger("kiwicha").warning("The last frame is cut short, so the one before it is used")
            return last
        end = at + 2 + count
        vectors = sum(line.lstrip().startswith("VEC") for line in lines[end : end + 3])
        last, at = (at, count, vectors), end + vectors
    if last is None or last[0] + 1 == len(lines):
        raise ValueError("the file is empty")
    return last


def _keys(comment: str, line: int, reading: Reading) -> dict[str, Any]:
    """Only `key=value` counts, so the rest may be any text."""
    if cell := re.search(r"CELL[({]|\bLattice\s*:?\s*[\"']|\bProperties\s*:", comment):
        reading.refuse("comment's", cell[0].rstrip("({\"': "), "is not written as extended XYZ has it")
    info: dict[str, Any] = {}
    for key, value in _ENTRY.findall(comment):
        words = re.findall(r"[^\s,\"'{}\[\]]+", value)
        if key in reading.ignore:
            continue
        if key.lower() in _CELL_KEYS and (len(words) in (3, 9) or key.lower() == "lattice"):
            if len(words) not in (3, 9):
                reading.refuse("key", key, "should be nine numbers in quotes")
            values = np.array(numbers(Row(line, words)))
            if "Lattice" not in info or key.lower() == "lattice":
                info["Lattice"] = np.diag(values) if len(values) == 3 else values.reshape(3, 3).T
        elif key.lower() in _CELL_KEYS and words and number(words[0]) is not None:
            if not re.search(r"(?i)\blattice\s*=", comment):
                reading.refuse("key", key, 'may be a cell, which should be given as Lattice="..."')
        elif key.lower() == "pbc":
            info["pbc"] = _flags(Row(line, words * 3 if len(words) == 1 else words), 3)
        elif key.lower() == "properties":
            info["Properties"] = "".join(words)
        else:
            try:
                info |= extxyz.key_val_str_to_dict(f"{key}={value}")
            except ValueError:
                # Such as a stress of six numbers, which ASE refuses and which we do not use.
                if key == KEY:
                    raise
    return info


def _flags(row: Row, count: int) -> list[bool]:
    truth = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}
    flags = [truth.get(word.lower().strip(".")) for word in row.words]
    if None in flags or len(flags) != count:
        raise ValueError(f"line {row.line} has {' '.join(row.words)[:40]!r} where {count} of T or F belong")
    return flags  # pyright: ignore[reportReturnType]


def _columns(properties: str, reading: Reading) -> list[_Column]:
    if not re.fullmatch(r"([^:]+:[RISL]:[1-9]\d{0,3}:)+", properties + ":", re.IGNORECASE):
        raise ValueError(f"its Properties={properties[:80]} is no list of NAME:TYPE:COLUMNS")
    fields, columns, first = _COMPONENTS.sub("vel:R:3", properties).split(":"), [], 0
    for name, kind, width in zip(fields[::3], fields[1::3], map(int, fields[2::3]), strict=True):
        columns.append(_Column(name, kind.upper(), first, width))
        first += width
        if name not in reading.ignore and _WIDTHS.get(meaning(name) or "", width) != width:
            reading.refuse("column", name, f"has {width} numbers an atom")
    reading.check_columns(each.name for each in columns if not meaning(each.name))
    return columns


def _values(table: Table, column: _Column) -> np.ndarray:
    span = range(column.first, column.first + column.width)
    if column.kind == "R" or meaning(column.name) in _WIDTHS:
        parts = [table.floats(at) for at in span]
    elif column.kind == "I":
        parts = [table.integers(at) for at in span]
    elif column.kind == "L":
        parts = [
            np.array([_flags(Row(row.line, [row.words[at]]), 1)[0] for row in table.rows]) for at in span
        ]
    else:
        parts = [np.array(table.words(at), str) for at in span]
    return parts[0] if column.width == 1 else np.column_stack(parts)


def _atoms(
    table: Table, columns: list[_Column], info: dict[str, Any], reading: Reading, *, has_types: bool
) -> Atoms:
    arrays: dict[str, Any] = {}
    for column in columns:
        name, values = meaning(column.name) or column.name, _values(table, column)
        if name in arrays and name in _WIDTHS and arrays[name].any():
            if values.any() and not np.allclose(values, arrays[name], rtol=1e-6, atol=0):
                reading.refuse("column", column.name, f"differs from another that gives {name}")
        elif name not in arrays or name in _WIDTHS:
            arrays[name] = values
    if "pos" not in arrays:
        raise ValueError("its Properties name no column pos")
    cell, labels = info.pop("Lattice", np.zeros((3, 3))).T, arrays.pop("species", None)
    positions = arrays.pop("pos") + arrays.pop("image", np.zeros(3)) @ cell
    labels = [] if labels is None else labels.astype(str).tolist()
    numbers = elements(labels) if has_types else _atomic_numbers(labels)
    numbers = arrays.pop("Z", numbers or [0] * len(positions))
    atoms = Atoms(numbers=numbers, positions=positions, cell=cell, pbc=info.pop("pbc", cell.any()), info=info)
    if labels and labels != atoms.get_chemical_symbols():
        arrays.setdefault("label", np.array(labels))
    velocities = arrays.pop("velocities", None)
    _constrain(atoms, arrays.pop("move_mask", None))
    for key in set(extxyz.per_config_properties) & set(info):
        if isinstance(info[key], str | bool) or (key == "stress" and np.shape(info[key]) != (3, 3)):
            del atoms.info[key]
    extxyz.set_calc_and_arrays(atoms, arrays)

    if (named := str(info.get("units", "")).lower()) in UNITS and not (
        reading.units or Source.of(atoms).units
    ):
        record(atoms, units=named)
    if velocities is not None and not atoms.get_momenta().any():
        set_velocities(atoms, velocities, reading.units or Source.of(atoms).units)
    elif velocities is not None and not np.allclose(velocities, atoms.get_velocities(), rtol=1e-5, atol=1e-7):
        name = next(each.name for each in columns if meaning(each.name) == "velocities")
        reading.refuse("column", name, "differs from the momenta")
    return atoms


def _constrain(atoms: Atoms, moves: np.ndarray | None) -> None:
    if moves is None or moves.all():
        return
    fixed = ~moves.astype(bool)
    if fixed.ndim == 1:
        atoms.set_constraint(FixAtoms(mask=fixed))
    else:
        masks = [mask for mask in np.unique(fixed, axis=0) if mask.any()]
        atoms.set_constraint(
            [FixCartesian(np.flatnonzero((fixed == mask).all(axis=1)), mask) for mask in masks]
        )


def _atomic_numbers(labels: list[str]) -> list[int]:
    names = set(labels)
    are_numbers = all(name.isdecimal() and int(name) < len(chemical_symbols) for name in names)
    # Numbers that count up from 0 or 1 are types, not hydrogen and helium.
    if are_numbers and max(map(int, names), default=0) > len(names):
        return list(map(int, labels))
    return elements(labels)
