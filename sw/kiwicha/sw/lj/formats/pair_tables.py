"""A pair's potential from a file: columns of r, U and perhaps the force, or LAMMPS's `pair_style table`."""

import math
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np

from kiwicha.hw.config import InputError

from ...files import PathLike, decode_text
from ...tables import read_table
from ..curves import Floats
from ..user_curves import Table
from . import text
from .reading import Reading
from .text import Row, check_count, check_ending, number, numbers, rows_of

MAX_BYTES = 256 << 20
_MEANINGS = {
    "r": r"r|r_?ij|x|dist|distances?|separation|radius",
    "U": r"[uvey]|[uve]_\w+|[uve](pair|pot)|pe|phi|pot|(\w+_|pair|potential)?(potential|energy|energies)",
    "F": r"f|f_\w+|(\w+_)?forces?|-d[uve]/?dr",
    "dU/dr": r"d[uve][/_]?dr|[uve]'|derivative|gradient|slope",
    "index": r"i|n|no\.?|index|idx|row",
}
_UNIT = re.compile(r"\s*(\([^)]*\)|\[[^]]*\])|\s+(/|in)\s+[^\s,;|]+")
_SUFFIX = re.compile(r"[_/ ](a|å|ang|angstroms?|nm|bohr|sigma|ev|kcal|kj|k|hartree|eps|epsilon)([_/ ].*)?$")
_PARAMETERS = {"N": 1, "R": 2, "RSQ": 2, "FPRIME": 2}
_KCAL_IN_AN_EV = 23.060549


def read_pair_table(
    path: PathLike,
    section: str | None = None,
    *,
    species: Collection[str] = (),
    cutoff: float = math.inf,
    units: str | None = None,
    ignore: Collection[str] = (),
) -> Table:
    """Columns with headings are read by name. Without, they are r, U and perhaps ``-dU/dr``.

    Of the sections in a file of LAMMPS this takes `section`, the only one, or the one that is named after
    the two `species`. If it names other `units` than these, its energies are converted as LAMMPS does.
    """
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise ValueError("a pair's table may have 256 MiB")
        content = decode_text(Path(path).read_bytes())
        if re.search(r"(?m)^[ \t]*N[ \t]+\d+\b", content):
            columns = _chosen(_sections(content), section, species)
            columns[1:] *= _energy_factor(content, units)
        elif section is not None:
            raise ValueError(f"it is not in LAMMPS's format, and has no section {section}")
        else:
            columns = _named(read_table(path).T, content, Reading(ignore=ignore))
    except InputError:
        raise
    except (ValueError, OSError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    return Table(*columns, name=f"the table {path}", cutoff=cutoff)


def _sections(content: str) -> dict[str, Floats]:
    """Each has a line with its name, one of parameters, and rows of an index, r, U and the force."""
    rows, sections, at = rows_of(content.split("\n"), 1), {}, 0
    while at < len(rows):
        name = rows[at].words[0]
        if at + 1 == len(rows) or "N" not in rows[at + 1].words:
            raise ValueError(
                f"line {rows[at].line} is beyond the rows that N declares, and begins no section"
            )
        if name in sections:
            raise ValueError(f"line {rows[at].line} begins a second section {name}")
        given = _parameters(rows[at + 1])
        count = int(given["N"][0])
        listed = [row for row in rows[at + 2 :][:count] if number(row.words[0]) is not None]
        check_count(f"rows in its section {name}", count, len(listed))
        columns = text.Table(listed, 4).vectors(1).T
        # LAMMPS then computes the distances, of which the rows have fewer digits.
        for key, power in ("R", 1), ("RSQ", 2):
            if key in given:
                low, high = given[key]
                even = np.linspace(low**power, high**power, count) ** (1 / power)
                if not np.allclose(even, columns[0], rtol=1e-3, atol=1e-3 * even[-1]):
                    raise ValueError(f"the distances in its section {name} are not those that {key} gives")
                columns[0] = even
        sections[name], at = columns, at + 2 + count
    check_ending(content, [row.words[-1] for row in rows[-21:-1]])
    return sections


def _parameters(row: Row) -> dict[str, list[float]]:
    given, at = {}, 0
    while at < len(row.words):
        key = row.words[at]
        count = _PARAMETERS.get(key, 0)
        if not count or at + count >= len(row.words):
            raise ValueError(
                f"line {row.line} has {key[:40]!r}; only N, R, RSQ and FPRIME with values are read"
            )
        given[key], at = numbers(row, slice(at + 1, at + 1 + count)), at + 1 + count
    if not (all(0 <= value < 1e100 for value in given.get("R", []) + given.get("RSQ", []))):
        raise ValueError(f"line {row.line} gives distances that are negative or not finite")
    if not 1 <= given["N"][0] < 2**31 or given["N"][0] % 1:
        raise ValueError(f"line {row.line} should give N as a number of rows")
    return given


def _chosen(sections: dict[str, Floats], name: str | None, species: Collection[str]) -> Floats:
    orders = {"".join(species).lower(), "".join(reversed(list(species))).lower()}
    fitting = [each for each in sections if re.sub(r"[-_:]", "", each).lower() in orders]
    names = [name] if name is not None else fitting or list(sections)
    if len(names) != 1 or names[0] not in sections:
        raise ValueError(
            f"it has the sections {', '.join(list(sections)[:20])}; name one, as in --table A B FILE SECTION"
        )
    return sections[names[0]]


def _energy_factor(content: str, units: str | None) -> float:
    named = re.search(r"\bUNITS:\s+(\w+)", content.partition("\n")[0])
    theirs, ours = named and named[1], "metal" if units == "ase" else units
    if not theirs or ours in (None, theirs):
        return 1.0
    if {theirs, ours} != {"real", "metal"}:
        raise ValueError(f"it is in {theirs} units, and the atoms are in {units} units")
    return _KCAL_IN_AN_EV if ours == "real" else 1 / _KCAL_IN_AN_EV


def _named(columns: Floats, content: str, reading: Reading) -> Floats:
    """The columns r, U and perhaps F."""
    check_ending(content, [re.split(r"[\s,;|]", line.strip())[-1] for line in content.split("\n")[-21:-1]])
    headings = _headings(content, len(columns))
    if headings is None:
        if len(columns) == 4 and (np.diff(columns[0]) == 1).all():
            return columns[1:]
        if len(columns) not in (2, 3):
            raise ValueError(f"it has {len(columns)} columns; give r, U and perhaps F, or name them so")
        return columns
    named = {}
    for heading, column in zip(headings, columns, strict=True):
        if heading in reading.ignore or not (name := _meaning(heading)):
            reading.refuse("column", heading, "is none of r, U, F and dU/dr")
        elif named.setdefault(name, column) is not column:
            reading.refuse("column", heading, f"is the second to give {name}")
    for missing in {"r", "U"} - set(named):
        raise ValueError(f"none of its columns {', '.join(headings)} is named {missing}")
    forces = [named["F"]] if "F" in named else [-named["dU/dr"]] if "dU/dr" in named else []
    return np.array([named["r"], named["U"], *forces])


def _headings(content: str, width: int) -> list[str] | None:
    """From the nearest line above the numbers that names the columns, be it a comment."""
    first_row = re.search(r"(?m)^[\s\",;|]*[-+\u2212]?[.,]?\d[-+\u2212\d.,;|\s\"eEdDinfaINFA]*?$", content)
    for line in reversed(content[: first_row.start() if first_row else 0].splitlines()):
        bare = _UNIT.sub("", line.strip().lstrip("#").rpartition(":")[2]).replace('"', "").strip()
        words = re.split(r"\s*[\t;|,]\s*" if re.search(r"[\t;|,]", bare) else r"\s+", bare)
        words = [word for word in words if word]
        meanings = [meaning for word in words if (meaning := _meaning(word))]
        if not meanings:
            continue
        if len(words) == width and ("r" in meanings or not line.lstrip().startswith("#")):
            return words
        # Such as "r against U", or headings with units that are not in brackets.
        if len(set(meanings)) == len(meanings) == width and "r" in meanings:
            return [word for word in words if _meaning(word)]
    return None


def _meaning(heading: str) -> str | None:
    name = _SUFFIX.sub("", heading.lower().replace("\N{MINUS SIGN}", "-")).replace(" ", "_")
    return next((ours for ours, names in _MEANINGS.items() if re.fullmatch(names, name)), None)
