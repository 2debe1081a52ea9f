"""LAMMPS's data files. Atoms come in the order of their IDs."""

import re
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from numpy.typing import NDArray

from ..source import record
from .lammps_atoms import Box, lammps_atoms, vector
from .lammps_styles import Columns, Evidence, atom_columns, pair_coefficients, type_numbers
from .reading import Reading, id_order, indices_of, set_bonds
from .text import Row, Table, check_count, check_ending, number, numbers

_ANGLES = ("Angles", "Dihedrals", "Impropers")
_SHAPES = ("Ellipsoids", "Lines", "Triangles", "Bodies")
# Sections with one row for each of what the header counts.
_COUNTED = {title: title.lower() for title in ("Atoms", "Bonds", *_ANGLES, *_SHAPES[:3])}
_PER_TYPE = ("Masses", "Atom Type Labels", "Pair Coeffs")
_OF_BONDS = re.compile(
    r"(Bond|Angle|Dihedral|Improper) Type Labels|(Bond|Angle|Dihedral|Improper|Middle|End)\w* Coeffs"
)
_COUNTS = re.compile(
    r"atoms|bonds|angles|dihedrals|impropers|ellipsoids|lines|triangles|bodies|crossterms"
    r"|(atom|bond|angle|dihedral|improper) types|extra \w+ per atom"
)
_BOX = {
    "xlo xhi": 2,
    "ylo yhi": 2,
    "zlo zhi": 2,
    "xy xz yz": 3,
    "avec": 3,
    "bvec": 3,
    "cvec": 3,
    "abc origin": 3,
}
_STYLES = "lj|real|metal|si|cgs|electron|micro|nano"


class _Section(NamedTuple):
    comment: list[str]
    rows: list[Row]


_Header = dict[str, list[float]]
_NONE = _Section([], [])


def is_data(text: str) -> bool:
    return bool(re.search(r"^[-+.\deEdD \t]+\s(xlo\s+xhi|avec|atom types)\b", text, re.MULTILINE))


def read_data(text: str, reading: Reading) -> Atoms:
    title, header, sections = _parts(text, reading)
    _check_counts(header, sections)
    if last := [*sections.values()][-1:]:
        check_ending(text, [row.words[-1] for row in last[0].rows[-21:-1]])
    labels = Table(sections.get("Atom Type Labels", _NONE).rows, 2)
    velocities = sections.get("Velocities", _NONE).rows
    evidence = Evidence(
        types=_count(header, "atom types"),
        labels=dict(zip(labels.words(1), labels.words(0), strict=True)),
        bonded=bool(_count(header, "bonds") or _count(header, "bond types")),
        spinning=len(velocities[0].words) > 4 if velocities else None,
    )
    listed = sections.get("Atoms", _NONE)
    columns, masses_are_sure = atom_columns(Table(listed.rows), listed.comment, evidence)
    order = id_order(columns["id"])
    columns = {name: column[order] for name, column in columns.items()}
    _add_types(columns, Table(sections.get("Masses", _NONE).rows, 2), evidence)
    if not masses_are_sure or np.any(columns.get("shaped", 0)):
        columns.pop("mass", None)
        masses_are_sure = False
    if velocities:
        _add_velocities(columns, Table(velocities, max(len(velocities[0].words), 4)))

    box = _box(header)
    wrapped, images = vector(columns, ""), vector(columns, "i")
    assert wrapped is not None
    named = re.search(rf"\bunits\s*[=:]?\s*({_STYLES})\b|\b({_STYLES})\s+units\b", title.lower())
    units = reading.units or (named and (named[1] or named[2]))
    # ASE converts to metal units unless it is asked for others, and does not say which.
    assumed = "metal" if not units and "written by ASE" in title else None
    atoms = lammps_atoms(
        columns, wrapped if images is None else wrapped + images @ box.cell, box, units or assumed
    )
    record(
        atoms,
        *(["units"] if assumed else []),
        *([] if masses_are_sure else ["masses"]),
        *_hugged(wrapped, box),
    )
    _add_bonds(atoms, sections)
    _add_potential(atoms, sections, evidence)
    return atoms


def _parts(text: str, reading: Reading) -> tuple[str, _Header, dict[str, _Section]]:
    """A section's title is a line with no number in it."""
    title, header, sections, rows = "", {}, {}, None
    for at, line in enumerate(text.split("\n"), 1):
        content, _, comment = line.partition("#")
        words = content.split()
        # The first line is the title whatever it says, unless a typed file has none.
        is_title = at == 1 and len(re.findall(r"(?m)^\s*\d+\s+atoms\b", text[:4096])) > 1
        if is_title or not (header or (words and _header_line(Row(at, words)))):
            title += line + "\n"
        elif not words:
            continue
        elif all(number(word) is None for word in words):
            if (name := " ".join(words)) in sections:
                raise ValueError(f"line {at} begins a second section {name}")
            rows = []
            sections[name] = _Section(comment.split(), rows)
        elif rows is not None:
            rows.append(Row(at, words))
        elif (entry := _header_line(Row(at, words))) and entry[0] not in header:
            header[entry[0]] = entry[1]
        else:
            raise ValueError(f"line {at} is not understood in a header: {line.strip()[:60]!r}")
    for name, section in list(sections.items()):
        if name in _SHAPES and section.rows:
            reading.refuse("section", name, "gives shapes, and Lennard-Jones atoms are points")
        elif not (
            name in (*_COUNTED, *_PER_TYPE, "Velocities", "PairIJ Coeffs") or _OF_BONDS.fullmatch(name)
        ):
            reading.refuse("section", name)
        if name in reading.ignore:
            del sections[name]
            header.pop(_COUNTED.get(name, ""), None)
    return title, header, sections


def _header_line(row: Row) -> tuple[str, list[float]] | None:
    for count in (1, 2, 3):
        keyword = " ".join(row.words[count:])
        if _BOX.get(keyword) == count:
            return keyword, numbers(row, slice(count))
        if count == 1 and _COUNTS.fullmatch(keyword) and row.words[0].isdecimal():
            return keyword, [int(row.words[0])]
    return None


def _count(header: _Header, what: str) -> int:
    return int(header.get(what, [0])[0])


def _check_counts(header: _Header, sections: dict[str, _Section]) -> None:
    if "atoms" not in header:
        raise ValueError("its header gives no number of atoms")
    for title, what in _COUNTED.items():
        check_count(what, _count(header, what), len(sections.get(title, _NONE).rows))
    types = _count(header, "atom types")
    rows = dict.fromkeys(_PER_TYPE, types) | {"PairIJ Coeffs": types * (types + 1) // 2}
    for title, declared in (rows | {"Velocities": _count(header, "atoms")}).items():
        if title in sections and declared and "hybrid/overlay" not in sections[title].comment:
            check_count(f"rows of {title} by its header", declared, len(sections[title].rows))


def _add_types(columns: Columns, masses: Table, evidence: Evidence) -> None:
    types = columns["type"].tolist()
    if evidence.labels:
        names = {int(kind): label for label, kind in evidence.labels.items()}
        columns["typelabel"] = np.array([names.get(kind, str(kind)) for kind in types], str)
    if masses.rows and "mass" not in columns:
        given = dict(zip(type_numbers(masses.rows, 0, evidence).tolist(), masses.floats(1), strict=True))
        for missing in set(types) - set(given):
            raise ValueError(f"its section Masses has no row for the type {missing}")
        columns["mass"] = np.array([given[kind] for kind in types])


def _add_velocities(columns: Columns, table: Table) -> None:
    """Any columns beyond them are spins, which central forces leave as they are."""
    ids = table.integers(0)
    indices_of(ids, columns["id"], "its section Velocities")
    columns.update(zip(("vx", "vy", "vz"), table.vectors(1)[id_order(ids)].T, strict=True))


def _box(header: _Header) -> Box:
    """A data file does not say which axes are periodic. By LAMMPS's default, all are."""
    if "avec" in header:
        needed = [header.get("avec"), header.get("bvec"), header.get("cvec", [0, 0, 1])]
    else:
        needed = [header.get("xlo xhi"), header.get("ylo yhi"), header.get("zlo zhi", [-0.5, 0.5])]
    if None in needed:
        raise ValueError("its header gives only a part of the box")
    rows = np.array(needed, float)
    if "avec" in header:
        return Box(rows, np.array(header.get("abc origin", [0.0] * 3)), [True] * 3)
    cell = np.diag(rows[:, 1] - rows[:, 0])
    cell[[1, 2, 2], [0, 0, 1]] = header.get("xy xz yz", 0)
    return Box(cell, rows[:, 0], [True] * 3)


def _hugged(positions: NDArray[Any], box: Box) -> list[str]:
    """The axes on which the box leaves the same tiny gap at both ends, as one that is shrink-wrapped does."""
    if len(positions) < 2:
        return []
    lengths = np.diag(box.cell)
    below, above = positions.min(axis=0) - box.origin, box.origin + lengths - positions.max(axis=0)
    hugs = (below > 0) & (below < lengths.max() / 500) & (np.abs(above - below) < 1e-6 * below)
    return [axis for axis, is_hugged in zip("xyz", hugs, strict=True) if is_hugged]


def _add_bonds(atoms: Atoms, sections: dict[str, _Section]) -> None:
    table = Table(sections.get("Bonds", _NONE).rows, 4)
    ends = [indices_of(table.integers(column), atoms.arrays["id"], "its section Bonds") for column in (2, 3)]
    kinds = np.unique(table.words(1), return_inverse=True)[1] + 1
    set_bonds(atoms, zip(*ends, kinds, strict=True))
    record(atoms, has_angles=any(sections.get(title, _NONE).rows for title in _ANGLES))


def _add_potential(atoms: Atoms, sections: dict[str, _Section], evidence: Evidence) -> None:
    pairs, other, charges, settings = {}, None, None, {}
    for title, types in ("Pair Coeffs", 1), ("PairIJ Coeffs", 2):
        comment, rows = sections.get(title, _NONE)
        found = pair_coefficients(rows, comment, types, evidence)
        pairs |= {(a, b): values for a, b, *values in found.pairs}
        other, charges = other or found.style, charges or found.charge_style
    if other and "charmm" in other:
        settings["mix"] = "arithmetic"
    # FENE chains are run with `special_bonds fene`, which leaves out only neighbours.
    if "".join(sections.get("Bond Coeffs", _NONE).comment[:1]).startswith("fene"):
        settings["bonds"] = 1
    rows = [[*pair, *values] for pair, values in pairs.items()]
    record(
        atoms,
        pairs=rows,
        naming="type" if rows else None,
        style=other,
        charge_style=charges,
        settings=settings,
    )
