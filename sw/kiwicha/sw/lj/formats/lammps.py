"""LAMMPS's data files and text dumps. Atoms come in the order of their IDs."""

import io
import logging
import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.calculators.lammps import convert
from ase.io.lammpsdata import read_lammps_data
from ase.io.lammpsrun import read_lammps_dump_text
from numpy.typing import ArrayLike

from .units import UNITS_KEY, lammps_units

RESTART_MAGIC = b"LammpS RestartT"
_log = logging.getLogger("kiwicha")
# The column of the type in each style of the section Atoms that ASE reads.
_TYPE_COLUMN = {"atomic": 1, "charge": 1, "bond": 2, "angle": 2, "molecular": 2, "full": 2}
_LEFT_OUT = ("Bonds", "Angles", "Dihedrals", "Impropers", "Ellipsoids", "Lines", "Triangles", "Bodies")


@dataclass
class AtomsFile:
    """Atoms, and any parameters that their file gives for pairs of type numbers."""

    atoms: Atoms
    pairs: dict[tuple[str, str], list[float]] = field(default_factory=dict)
    mix: str | None = None


class Choice(NamedTuple):
    """Units that the user has `given`, and those that are `likely` if the file names none either."""

    given: str | None = None
    likely: str | None = None

    def among(self, named: str | None, name: str) -> str | None:
        if self.likely and not (self.given or named):
            _log.warning(
                "%s names no units, so it is read in %s units; --units sets others", name, self.likely
            )
        return self.given or named or self.likely


@dataclass
class _Section:
    style: str = ""
    rows: list[list[str]] = field(default_factory=list)


def is_data(text: str) -> bool:
    return bool(re.search(r"^[-+.\deE \t]+\s(xlo\s+xhi|avec)\b", text, re.MULTILINE))


def is_dump(text: str) -> bool:
    return text.lstrip().startswith("ITEM:")


def read_data(text: str, name: str, units: Choice) -> AtomsFile:
    title, _, body = text.partition("\n")
    sections = _sections(body)
    if "Atoms" not in sections:
        raise ValueError("it has no section Atoms")
    labels = {row[1]: row[0] for row in sections.get("Atom Type Labels", _Section()).rows}
    style = sections["Atoms"].style = _atom_style(sections, labels)
    typed = {"Atoms": [_TYPE_COLUMN[style]], "Masses": [0], "Pair Coeffs": [0], "PairIJ Coeffs": [0, 1]}
    for section, columns in typed.items():
        for row in sections.get(section, _Section()).rows:
            for column in columns:
                row[column] = labels.get(row[column], row[column])
    if (count := _count(sections, "atoms")) != len(sections["Atoms"].rows):
        raise ValueError(f"it declares {count} atoms, and lists {len(sections['Atoms'].rows)}")

    lines = [title]
    for section in ("", "Atom Type Labels", "Masses", "Atoms", "Velocities"):
        if section in sections:
            lines += ["", section, "", *map(" ".join, sections[section].rows)]
    atoms = read_lammps_data(io.StringIO("\n".join([*lines, ""])), atom_style=style)
    masses = {int(row[0]): float(row[1]) for row in sections.get("Masses", _Section()).rows}
    if labels:
        names = {int(number): label for label, number in labels.items()}
        atoms.arrays["label"] = np.array([names.get(kind, str(kind)) for kind in atoms.arrays["type"]])
    declared = re.search(r"\bunits\s*=?\s*(lj|real|metal|si|cgs|electron|micro|nano)\b", title)
    named = declared[1] if declared else "metal" if "written by ASE" in title else None
    _restore(
        atoms,
        name,
        units.among(named, name),
        [masses[kind] for kind in atoms.arrays["type"]] if masses else None,
    )

    for section in _LEFT_OUT:
        if rows := sections.get(section, _Section()).rows:
            advice = "; bonded atoms interact as any pair does, unless excluded" if section == "Bonds" else ""
            _log.warning("The %d %s of %s are left out%s", len(rows), section, name, advice)
    return _with_coefficients(atoms, sections, name)


def read_dump(text: str, name: str, units: Choice) -> AtomsFile:
    """The last frame."""
    frame = text[text.rindex("ITEM: TIMESTEP") :]
    head, _, table = frame.partition("ITEM: ATOMS")
    names, *rows = (line.split() for line in table.split("\n") if line.strip())
    # What opens the next frame may follow, before its step.
    rows = rows[: int(head.partition("ITEM: NUMBER OF ATOMS")[2].split()[0])]
    columns = dict(zip(names, np.array(rows).reshape(-1, len(names)).T, strict=True))
    order = np.argsort(columns["id"].astype(int)) if "id" in columns else slice(None)

    # ASE takes a type for an atomic number, so it gets only types that are.
    kinds = columns.get("type", columns.get("typelabel", np.full(len(rows), "1")))
    given = {key: column for key, column in columns.items() if key != "typelabel"}
    given["type"] = np.array([kind if kind.isdecimal() and int(kind) <= 118 else "0" for kind in kinds])
    table = "\n".join(map(" ".join, [list(given), *zip(*given.values(), strict=True)]))
    atoms = read_lammps_dump_text(io.StringIO(f"{head}ITEM: ATOMS {table}\n"))
    assert isinstance(atoms, Atoms)
    atoms.calc = None
    if all(kind.isdecimal() for kind in kinds):
        atoms.arrays["type"] = kinds.astype(int)[order]
    if "typelabel" in columns or not all(kind.isdecimal() for kind in kinds):
        atoms.arrays["label"] = columns.get("typelabel", kinds)[order]
    masses = atoms.get_masses() if "element" in columns else None
    if "mass" in columns:
        masses = columns["mass"].astype(float)[order]
    declared = re.search(r"ITEM: UNITS\s+(\w+)", text)
    _restore(atoms, name, units.among(declared[1] if declared else None, name), masses)
    return AtomsFile(atoms)


def _restore(atoms: Atoms, name: str, units: str | None, masses: ArrayLike | None) -> None:
    """ASE converts as if all files were in metal units, and guesses masses. Give the file's own numbers."""
    velocities = (
        atoms.get_velocities() / convert(1.0, "velocity", "metal", "ASE") if atoms.has("momenta") else None
    )
    atoms.set_array("masses", np.ones(len(atoms)) if masses is None else np.array(masses, float))
    if masses is None:
        atoms.info["masses_unknown"] = True
    if units:
        atoms.info[UNITS_KEY] = units
    time = lammps_units(units or "lj").time
    if velocities is not None:
        atoms.set_velocities(velocities / time)
    if atoms.get_initial_charges().any():
        _log.warning("The charges of %s are left out: the cores compute only Lennard-Jones forces", name)


def _sections(body: str) -> dict[str, _Section]:
    """The header is the section with no name. A name starts with a capital, and has no number in it."""
    sections = {"": (section := _Section())}
    for line in body.split("\n"):
        content, _, comment = line.partition("#")
        if re.fullmatch(r"\s*[A-Z]\w*(\s+[A-Z][a-z]+)*\s*", content):
            section = sections[" ".join(content.split())] = _Section("".join(comment.split()[:1]))
        elif words := content.split():
            section.rows.append(words)
    return sections


def _count(sections: dict[str, _Section], what: str) -> int:
    return next((int(row[0]) for row in sections[""].rows if row[1:] == what.split()), 0)


def _atom_style(sections: dict[str, _Section], labels: dict[str, str]) -> str:
    """As the comment after Atoms says, or else the only one that fits the columns."""
    rows, style = sections["Atoms"].rows, sections["Atoms"].style.removesuffix("/kk")
    if style in _TYPE_COLUMN:
        return style
    if style in (
        "sphere",
        "ellipsoid",
        "dipole",
        "hybrid",
        "body",
        "line",
        "tri",
        "spin",
        "peri",
        "template",
    ):
        raise ValueError(f"its atom style is {style}, and only {', '.join(_TYPE_COLUMN)} can be read")
    types = {*map(str, range(1, _count(sections, "atom types") + 1)), *labels}
    styles = {5: ["atomic"], 6: ["charge", "molecular"], 7: ["full"]}
    width = len(rows[0]) if rows else 5
    fitting = [
        each
        for each in styles.get(width, styles.get(width - 3, []))
        if all(row[_TYPE_COLUMN[each]] in types for row in rows) or not types
    ]
    if len(fitting) == 2 and ("Bonds" in sections or all(row[1] == row[2] for row in rows)):
        return "molecular"
    if len(fitting) != 1:
        raise ValueError("its atom style is not clear; name it in a comment, as in 'Atoms # molecular'")
    return fitting[0]


def _with_coefficients(atoms: Atoms, sections: dict[str, _Section], name: str) -> AtomsFile:
    found = AtomsFile(atoms)
    for title, types in (("Pair Coeffs", 1), ("PairIJ Coeffs", 2)):
        section = sections.get(title, _Section())
        # Only these mean the 12-6 potential, with epsilon and sigma first. CHARMM's go on with 1-4 values.
        if not re.match(r"$|lj/(cut|long|charmm)", section.style):
            _log.warning("The %s of %s are for %s, and are left out", title, name, section.style)
            continue
        if "charmm" in section.style:
            found.mix = "arithmetic"
        for row in section.rows:
            charmm = "charmm" in section.style or (not section.style and len(row) == types + 4)
            found.pairs[row[0], row[types - 1]] = [
                float(word) for word in row[types : types + (2 if charmm else 3)]
            ]
    return found
