"""Read atom files as people save them."""

import io
import logging
import re
import tempfile
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from ase.data import atomic_numbers
from ase.io.formats import extension2format, filetype, get_compression, open_with_compression
from numpy.typing import NDArray

from kiwicha.hw.config import InputError

from ..files import PathLike, decode_text
from ..tables import COMMENT
from .formats import lammps
from .formats.lammps import AtomsFile
from .formats.xyz import read_xyz

MAX_TEXT_BYTES = 4 << 30
_HEAD_BYTES = 1 << 16
_log = logging.getLogger("kiwicha")


def read_atoms(path: PathLike) -> Atoms:
    """The last configuration in any file that ASE reads. A warning tells of each part that is left out.

    Velocities are in the unit of time that follows from those of length, mass and energy.
    """
    return read_file(path).atoms


def read_file(path: PathLike, units: str | None = None, likely_units: str | None = None) -> AtomsFile:
    """The same, with any coefficients. A LAMMPS file is in `units`, those it names, or `likely_units`."""
    file = Path(path).absolute()
    if not file.exists():
        raise InputError(f"cannot read {path}: there is no such file")
    try:
        return _read(file, str(path), lammps.Choice(units, likely_units))
    except InputError:
        raise
    # ASE's many readers fail with errors of every kind.
    except Exception as error:
        cause = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}".rstrip(": ")
        raise InputError(
            f"cannot read atoms from {path} ({cause}); give a file that ASE reads, such as extended XYZ"
        ) from None


def read_exclusions(path: PathLike) -> NDArray[np.int64]:
    """Two atom indices a line, counted from 0. Lines of words may come first, and `#` starts a comment."""
    try:
        lines = [COMMENT.sub("", line).strip() for line in _text(Path(path)).split("\n")]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    pairs, has_header = [], False
    for number, line in enumerate(lines, start=1):
        if not line.strip(",;"):
            continue
        values = [_number(word.strip("\"'")) for word in re.split(r"[\s,;]+", line.strip(",;"))]
        if not pairs and set(values) == {None}:
            has_header = True
            continue
        if len(values) != 2 or not all(
            value is not None and 0 <= value < 2**53 and value % 1 == 0 for value in values
        ):
            raise InputError(f"{path}, line {number}: expected two atom indices, not {line[:40]!r}")
        pairs.append(values)
    if has_header and not pairs:
        raise InputError(f"{path} has no line of two atom indices")
    return np.array(pairs, np.int64).reshape(-1, 2)


def _number(word: str) -> float | None:
    try:
        return float(word)
    except ValueError:
        return None


def _read(file: Path, name: str, units: lammps.Choice) -> AtomsFile:
    if file.is_dir():
        return AtomsFile(_through_ase(file))
    with open_with_compression(str(file), "rb") as stream:
        raw = stream.read(_HEAD_BYTES)
    if not raw:
        raise ValueError("the file is empty")
    head, suffix = decode_text(raw), Path(get_compression(file.name)[0]).suffix[1:].lower()
    if lammps.is_dump(head):
        return lammps.read_dump(_text(file), name, units)
    if lammps.is_data(head):
        return lammps.read_data(_text(file), name, units)
    if raw.startswith(lammps.RESTART_MAGIC) or suffix == "restart":
        raise InputError(
            f"{name} is a restart file, which only LAMMPS reads; use its write_data to convert it"
        )

    # ASE goes by the name's beginning first, and would take CONFIG1.xyz for a file of DL_POLY.
    by_suffix = extension2format[suffix].name if suffix in extension2format else None
    kind = by_suffix if suffix in ("xyz", "extxyz", "pdb", "gro", "cif", "traj") else filetype(str(file))
    if kind in ("xyz", "extxyz"):
        return AtomsFile(read_xyz(_text(file)))
    if kind in ("gromacs", "proteindatabank"):
        atoms = ase.io.read(io.StringIO(_text(file).rstrip() + "\n"), format=kind)
        assert isinstance(atoms, Atoms)
        return AtomsFile(_mended(atoms, kind, name))
    try:
        return AtomsFile(_through_ase(file, kind))
    except Exception:
        with tempfile.TemporaryDirectory(prefix="kiwicha-") as scratch:
            # ASE opens files in the locale's encoding, and every locale reads ASCII.
            tidy = Path(scratch) / get_compression(file.name)[0]
            tidy.write_text(_text(file).strip() + "\n", encoding="ascii", errors="replace")
            return AtomsFile(_through_ase(tidy))


def _through_ase(file: Path, kind: str | None = None) -> Atoms:
    # An absolute path keeps ASE from taking a name for standard input or for a database's address.
    atoms = ase.io.read(str(file), format=kind, do_not_split_by_at_sign=True)
    assert isinstance(atoms, Atoms)
    return atoms


def _mended(atoms: Atoms, kind: str, name: str) -> Atoms:
    """GROMACS and PDB files name atoms, not elements, and have conventions of their own for the cell."""
    if kind == "gromacs":
        _log.warning(
            "Lengths in %s were converted from nm to angstrom; give sigma and the cutoff in angstrom", name
        )
    elif np.allclose(atoms.cell.array, np.eye(3)):
        _log.warning("The cell of 1 angstrom in %s is the PDB's mark for none, so no axis is periodic", name)
        atoms.set_cell(None)
        atoms.pbc = False
    if not (atoms.has("atomtypes") and atoms.has("residuenames")):
        return atoms
    labels, velocities = np.char.strip(atoms.arrays["atomtypes"].astype(str)), atoms.get_velocities()
    atoms.arrays["label"], changes = labels, set()
    for atom, (label, residue) in enumerate(zip(labels, atoms.arrays["residuenames"], strict=True)):
        element = label.capitalize()
        # An atom that is a residue of its own is an ion or a noble gas, and its name is its element.
        if element in atomic_numbers and element == residue.strip().rstrip("+-").capitalize():
            atoms.numbers[atom] = atomic_numbers[element]
        if label != (symbol := atoms[atom].symbol) and (kind == "gromacs" or element in atomic_numbers):
            changes.add(f"{label} as {symbol}")
    if changes:
        _log.warning(
            "Names in %s were read as elements: %s. Pairs may use either",
            name,
            ", ".join(sorted(changes)[:20]),
        )
    if atoms.has("momenta"):
        atoms.set_velocities(velocities)
    return atoms


def _text(file: Path) -> str:
    with open_with_compression(str(file), "rb") as stream:
        raw = b"".join(iter(lambda: stream.read(1 << 24) if stream.tell() <= MAX_TEXT_BYTES else b"", b""))
    if len(raw) > MAX_TEXT_BYTES:
        raise OSError("the file holds more than 4 GiB of text; keep only its last frames")
    return decode_text(raw)
