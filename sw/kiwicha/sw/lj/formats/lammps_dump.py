"""LAMMPS's text dumps. Atoms come in the order of their IDs."""

import itertools
import re
from typing import Any

import numpy as np
from ase import Atoms
from ase.io.lammpsrun import construct_cell
from numpy.typing import NDArray

from .lammps_atoms import Box, Columns, lammps_atoms
from .reading import Reading, id_order
from .text import Row, Table, check_count, cut_short, rows_of

_ITEM = re.compile(r"^[ \t]*ITEM:[ \t]*(.*)\n?", re.MULTILINE)
_TITLE = re.compile(r"UNITS|TIMESTEP|TIME|NUMBER OF ATOMS|BOX BOUNDS|ATOMS")
_WHOLE = re.compile(r"id|mol|type|i[xyz]")
_REAL = re.compile(r"[xyz]s?u?|(v|mu)[xyz]|mass|q")
_Frame = dict[str, tuple[list[str], int, str]]
"""For each item's title: the words after it, its line, and the text below it."""


def is_dump(text: str) -> bool:
    return bool(_ITEM.search(text))


def read_dump(text: str, reading: Reading) -> Atoms:
    """The last frame."""
    if not text[-1].isspace():
        raise cut_short(text[-100:].split()[-1])
    frame, named = _last_frame(text)
    names = frame["ATOMS"][0]
    columns = _columns(names, Table(_rows(frame, "ATOMS"), len(names)), reading)
    box = _box(frame["BOX BOUNDS"][0], _rows(frame, "BOX BOUNDS"))
    if not any(name.startswith("z") for name in columns):
        box.periodic[2] = False
    return lammps_atoms(columns, _positions(columns, box), box, reading.units or named)


def _rows(frame: _Frame, title: str) -> list[Row]:
    _, line, body = frame[title]
    return rows_of(body.split("\n"), line + 1)


def _last_frame(text: str) -> tuple[_Frame, str | None]:
    """That, and the units that the file names. Every frame must be whole."""
    items = list(_ITEM.finditer(text))
    if before := rows_of(text[: items[0].start()].split("\n"), 1):
        raise ValueError(f"line {before[0].line} stands before the first ITEM")
    frame: _Frame = {}
    last, units, line = frame, None, text.count("\n", 0, items[0].start()) + 1
    for item, following in itertools.zip_longest(items, items[1:]):
        heading, body = " ".join(item[1].split()), text[item.end() : following and following.start()]
        if not (title := _TITLE.match(heading)):
            raise ValueError(f"line {line} has ITEM: {heading[:40]}, which is no part of a dump of atoms")
        if title[0] in frame:
            raise ValueError(f"the frame before line {line} has no ITEM: ATOMS; is it cut short?")
        frame[title[0]] = heading[title.end() :].split(), line, body
        if title[0] == "UNITS":
            units = body.strip()
        if title[0] == "ATOMS":
            _check_whole(frame, line)
            last, frame = frame, {}
        line += 1 + body.count("\n")
    if frame:
        raise ValueError("its last frame has no ITEM: ATOMS; is it cut short?")
    return last, units


def _check_whole(frame: _Frame, line: int) -> None:
    for title in ("NUMBER OF ATOMS", "BOX BOUNDS"):
        if title not in frame or not _rows(frame, title):
            raise ValueError(f"the frame at line {line} has no {title}")
    declared = Table(_rows(frame, "NUMBER OF ATOMS"), 1).integers(0)
    listed = len(re.findall(r"^[ \t]*[^#\s]", frame["ATOMS"][2], re.MULTILINE))
    check_count(f"atoms at line {line}", declared.sum(), listed)


def _columns(names: list[str], table: Table, reading: Reading) -> Columns:
    columns: dict[str, NDArray[Any]] = {}
    for at, name in enumerate(names):
        if name in reading.ignore:
            continue
        if name == "type" and not all(word[0].isdigit() for word in table.words(at)):
            name = "typelabel"
        if name in ("element", "typelabel"):
            columns[name] = np.array(table.words(at), str)
        elif _WHOLE.fullmatch(name):
            columns[name] = table.integers(at)
        elif _REAL.fullmatch(name):
            columns[name] = table.floats(at)
        elif name != "mu":
            reading.check_columns([name])
        elif table.floats(at).any() and "mux" not in names:
            reading.refuse("column", name, "gives dipoles, which are not computed")
    order = id_order(columns["id"]) if "id" in columns else slice(None)
    return {name: column[order] for name, column in columns.items()}


def _box(words: list[str], rows: list[Row]) -> Box:
    flags = [word for word in words if re.fullmatch(r"[pfsm]{2}", word)]
    shape = [word for word in words if word not in flags]
    widths = {"": 2, "xy xz yz": 3, "abc origin": 4}
    if " ".join(shape) not in widths or len(flags) not in (0, 3) or len(rows) != 3:
        raise ValueError(f"its BOX BOUNDS {' '.join(words)} before line {rows[0].line} are not LAMMPS's")
    table = Table(rows, widths[" ".join(shape)])
    bounds = np.column_stack([table.floats(column) for column in range(table.width)])
    if table.width == 4:
        cell, origin = bounds[:, :3], bounds[:, 3]
    else:
        cell, origin = construct_cell(bounds[:, :2].ravel(), bounds[:, 2] if shape else np.zeros(3))
    return Box(cell, origin, [flag == "pp" for flag in flags or ["pp"] * 3])


def _positions(columns: Columns, box: Box) -> NDArray[np.float64]:
    """Unwrapped where the file allows. Each axis takes the best of its columns."""
    count, kinds = len(next(iter(columns.values()), ())), set()
    positions, fractions = np.zeros((2, count, 3))
    for at, axis in enumerate("xyz"):
        kind = next((each for each in ("u", "", "su", "s") if axis + each in columns), None)
        if "i" + axis not in columns and kind == "" and axis + "su" in columns:
            kind = "su"
        if kind is None:
            if axis == "z":
                break
            raise ValueError(f"it has no column {axis}, {axis}s, {axis}u or {axis}su")
        if "s" in kind:
            positions[:, at], fractions[:, at] = box.origin[at], columns[axis + kind]
        else:
            positions[:, at] = columns[axis + kind]
        if "u" not in kind:
            fractions[:, at] += columns.get("i" + axis, 0)
        kinds.add(kind)
    if len(kinds) > 1 and np.count_nonzero(box.cell) > 3:
        raise ValueError("its box is tilted, and its axes have unlike columns; dump x y z, or xu yu zu")
    return positions + fractions @ box.cell
