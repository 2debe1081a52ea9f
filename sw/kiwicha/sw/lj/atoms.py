"""Read atom files as people save them."""

import io
import re
import tempfile
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from numpy.typing import NDArray

from kiwicha.hw.config import InputError

from ..files import PathLike, decode_text

_TEXT_BYTES = 1 << 28


def read_atoms(path: PathLike) -> Atoms:
    """The last configuration in any file that ASE reads."""
    file = Path(path)
    if not file.exists():
        raise InputError(f"cannot read {path}: there is no such file")
    try:
        return _read(file)
    # ASE's many readers fail with errors of every kind.
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".rstrip(": ")
    try:
        with tempfile.TemporaryDirectory(prefix="kiwicha-") as scratch:
            tidy, text = Path(scratch) / file.name, _plain_text(file)
            # LAMMPS's data files have no usual suffix, and a title line that may be empty.
            lammps = re.search(r"\sxlo\s+xhi\b", text)
            # ASE opens files in the locale's encoding, and every locale reads ASCII.
            tidy.write_text(text if lammps else text.strip() + "\n", encoding="ascii", errors="replace")
            return _read(tidy, "lammps-data" if lammps else None)
    except Exception:
        raise InputError(
            f"cannot read atoms from {path} ({cause}); give a file that ASE reads, such as extended XYZ"
        ) from None


def read_exclusions(path: PathLike) -> NDArray[np.int64]:
    """Two atom indices a line, counted from 0, with spaces or a comma between. `#` starts a comment."""
    try:
        lines = io.StringIO(_plain_text(Path(path)))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    pairs = []
    for number, line in enumerate(lines, start=1):
        if content := line.partition("#")[0].strip():
            if not (found := re.fullmatch(r"([0-9]{1,18})[\s,;]+([0-9]{1,18})", content)):
                raise InputError(f"{path}, line {number}: expected two atom indices, not {content[:40]!r}")
            pairs.append([int(index) for index in found.groups()])
    return np.array(pairs, np.int64).reshape(-1, 2)


def _read(file: Path, kind: str | None = None) -> Atoms:
    # An absolute path keeps ASE from taking a name for standard input or for a database's address.
    atoms = ase.io.read(str(file.absolute()), format=kind, do_not_split_by_at_sign=True)
    assert isinstance(atoms, Atoms)
    return atoms


def _plain_text(file: Path) -> str:
    """The text, whatever its encoding, byte-order mark and line ends."""
    if file.stat().st_size > _TEXT_BYTES:
        raise OSError("the file is larger than 256 MiB")
    return decode_text(file.read_bytes())
