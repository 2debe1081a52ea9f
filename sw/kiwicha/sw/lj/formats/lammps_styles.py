"""The columns of a data file's section Atoms, and the meaning of its pair coefficients."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .text import Row, Table, number, numbers

ATOM_STYLES = {
    "atomic": "id type x y z",
    "charge": "id type q x y z",
    **dict.fromkeys(("molecular", "bond", "angle"), "id mol type x y z"),
    "full": "id mol type q x y z",
    "sphere": "id type diameter density x y z",
    "bpm/sphere": "id mol type diameter density x y z",
    "ellipsoid": "id type shaped mass x y z",
    "dipole": "id type q x y z mux muy muz",
}
_OTHER_ATOM_STYLES = re.compile(
    r"amoeba|apip|body|dielectric|[emt]?dpd|electron|line|oxdna|peri|rheo.*|smd|sph|spin|template|tri|wavepacket"
)
_WHOLE = ("id", "mol", "type", "shaped", "ix", "iy", "iz")
_ACCELERATED = re.compile(r"(/(opt|omp|gpu|intel|kk|host|device))+$")
_PLAIN = re.compile(r"lj|lj/cut(/coul/(cut|long|long/cs|debye|dsf|wolf|msm)|/(tip4p|dipole)/(cut|long))?")
_OTHER_FORMS = re.compile(r"(morse|buck)(?:(?<=buck)/coul/(?:cut|long|long/cs|msm))?")
_OF_CHARGES = re.compile(r"\b(coul|tip4p)/")
NEARLY_PLAIN = re.compile(r"lj/(charmm|charmmfsw|long)/(coul|tip4p|dipole)/[a-z]+(/implicit)?")
"""These have our epsilon and sigma, but switch the potential off smoothly, or may sum it with no cutoff."""
UNNAMED = "unnamed"
"""The style of three coefficients with no comment: `lj/cut` with a cutoff, or Morse's, or another."""

Columns = dict[str, NDArray[Any]]


class Evidence(NamedTuple):
    """What the rest of a data file tells of its atoms."""

    types: int
    labels: dict[str, str]
    bonded: bool
    spinning: bool | None
    """Whether Velocities has more than three numbers an atom; `None` without that section."""


def atom_columns(table: Table, comment: list[str], evidence: Evidence) -> tuple[Columns, bool]:
    """The columns by name, and whether their masses are sure.

    `write_data` does not name the parts of a hybrid style, and many files name no style. So each layout that
    the numbers fit is tried, and the file is read if they all mean the same.
    """
    styles = [_ACCELERATED.sub("", word.lower()) for word in comment]
    for other in filter(_OTHER_ATOM_STYLES.fullmatch, styles if styles[:1] == ["hybrid"] else styles[:1]):
        raise ValueError(
            f"its atom style is {other}, and only {', '.join(ATOM_STYLES)} and hybrid can be read"
        )
    bare = list(dict.fromkeys(_layouts(styles, evidence)))
    layouts = [
        each for base in bare for each in (base, (*base, "ix", "iy", "iz")) if len(each) == table.width
    ]
    if not table.rows:
        return {name: np.zeros(0, int) for name in ATOM_STYLES["atomic"].split()}, True
    if not layouts:
        raise ValueError(
            f"line {table.rows[0].line} has {table.width} columns, which do not fit its atom style"
        )
    fitting, faults = [], []
    for layout in layouts:
        try:
            fitting.append(_columns(table, layout, evidence))
        except ValueError as fault:
            faults.append(fault)
    if not fitting:
        raise faults[0]
    fitting = [each for each in fitting if "ix" in each] or fitting
    if styles[:1] == ["hybrid"] or evidence.bonded:
        fitting = [each for each in fitting if not _mistakes_molecules(each, evidence)] or fitting

    def agree(*names: str) -> bool:
        return all(
            np.all(each.get(name, 0) == fitting[0].get(name, 0)) for each in fitting[1:] for name in names
        )

    if not agree("type", "x", "y", "z", "q", "mux", "muy", "muz"):
        example = "hybrid sphere molecular" if styles[:1] == ["hybrid"] else "molecular"
        raise ValueError(f"its atom style is not clear; name it in a comment, as in 'Atoms # {example}'")
    return fitting[0], agree("mass")


def _layouts(styles: list[str], evidence: Evidence) -> Iterator[tuple[str, ...]]:
    if styles and styles[0] in ATOM_STYLES:
        yield tuple(ATOM_STYLES[styles[0]].split())
    elif styles[:1] != ["hybrid"]:
        for style in ("sphere",) if evidence.spinning else ("atomic", "charge", "molecular", "full"):
            yield tuple(ATOM_STYLES[style].split())
    elif named := [style for style in styles if style in ATOM_STYLES]:
        yield _hybrid(named)
    else:
        for count in range(5):
            for parts in itertools.permutations(("molecular", "charge", "sphere", "dipole"), count):
                if evidence.spinning in (None, "sphere" in parts) and evidence.bonded <= (
                    "molecular" in parts
                ):
                    yield _hybrid(parts)


def _hybrid(parts: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for style in ("atomic", *parts) for name in ATOM_STYLES[style].split()))


def _columns(table: Table, layout: tuple[str, ...], evidence: Evidence) -> Columns:
    columns: Columns = {}
    for at, name in enumerate(layout):
        if name == "type":
            columns[name] = type_numbers(table.rows, at, evidence)
        else:
            columns[name] = table.integers(at) if name in _WHOLE else table.floats(at)
        if name in ("mol", "diameter", "density"):
            for row in np.flatnonzero(columns[name] <= 0 if name == "density" else columns[name] < 0)[:1]:
                raise ValueError(f"line {table.rows[row].line} has {columns[name][row]} for its {name}")
    if "density" in columns:
        # A sphere of no size gives its mass in place of a density.
        volume = math.pi / 6 * columns["diameter"] ** 3
        columns["mass"] = columns["density"] * np.where(volume > 0, volume, 1)
    return columns


def _mistakes_molecules(columns: Columns, evidence: Evidence) -> bool:
    """Whether what this layout takes for charges or diameters is far more likely the molecules' numbers."""

    def are_whole(name: str) -> bool:
        return name in columns and not np.any((columns[name] < 0) | (columns[name] % 1 > 0))

    def differ_in_a_type(name: str) -> bool:
        return len({*zip(columns["type"], columns[name], strict=True)}) > len({*columns["type"]})

    if are_whole("diameter") and (not columns["diameter"].all() or differ_in_a_type("diameter")):
        return True
    if not (are_whole("q") and columns["q"].any()):
        return False
    return evidence.bonded or "mol" in columns or differ_in_a_type("q") or columns["q"].max() > 4


def type_numbers(rows: Sequence[Row], column: int, evidence: Evidence) -> NDArray[np.int64]:
    """A column of types, given as numbers or as labels."""
    words = [Row(row.line, [evidence.labels.get(row.words[column], row.words[column])]) for row in rows]
    types = Table(words, 1).integers(0)
    for at in np.flatnonzero((types < 1) | (types > (evidence.types or math.inf)))[:1]:
        raise ValueError(
            f"line {rows[at].line} has the type {types[at]}, and it declares {evidence.types} types"
        )
    return types


class Coefficients(NamedTuple):
    """As the fields of `Source`."""

    pairs: list[list[Any]]
    style: str | None
    charge_style: str | None


def pair_coefficients(
    rows: Sequence[Row], comment: list[str], types: int, evidence: Evidence
) -> Coefficients:
    """From rows that begin with `types` types."""
    named = _ACCELERATED.sub("", comment[0].lower()) if comment else ""
    if named.startswith(("eps", "type")):
        named = ""
    Table([Row(row.line, row.words[:types]) for row in rows], types)
    firsts, seconds = (type_numbers(rows, column, evidence) for column in (0, types - 1))
    pairs: dict[tuple[int, ...], list[Any]] = {}
    other = charges = None
    for row, *pair in zip(rows, firsts.tolist(), seconds.tolist(), strict=True):
        style, first = named, types
        if (
            named in ("", "hybrid", "hybrid/overlay")
            and row.words[types:]
            and number(row.words[types]) is None
        ):
            style, first = _ACCELERATED.sub("", row.words[types]), types + 1
        charges = style if _OF_CHARGES.search(style) else charges
        if style.startswith("coul/") and first > types:
            continue
        if not style:
            style = {2: "lj", 3: UNNAMED, 4: "lj/charmm/coul/long"}.get(
                len(row.words) - first, "an unnamed style"
            )
        if style == "none" or style.startswith("coul/"):
            values = [0.0, 0.0]
        elif form := _OTHER_FORMS.fullmatch(style):
            values = numbers(row, slice(first, None))
            if not 3 <= len(values) <= (5 if "/" in style else 4):
                raise ValueError(f"line {row.line} has {len(values)} coefficients, which do not fit {style}")
            values = [form[1], *values[:4]]
        elif _PLAIN.fullmatch(style) or NEARLY_PLAIN.fullmatch(style) or style == UNNAMED:
            values = numbers(row, slice(first, None))
            if not 2 <= len(values) <= (4 if style.count("/") > 1 else 3):
                raise ValueError(f"line {row.line} has {len(values)} coefficients, which do not fit {style}")
            # CHARMM's go on with those of 1-4 pairs, and the others with a cutoff for charges.
            values = values[: 2 if "charmm" in style else 3]
            other = other if _PLAIN.fullmatch(style) else style
        else:
            return Coefficients([], style, charges)
        if pairs.setdefault(tuple(sorted(pair)), values) is not values:
            raise ValueError(f"line {row.line} gives the types {pair[0]} and {pair[1]} a second time")
    return Coefficients([[str(a), str(b), *values] for (a, b), values in pairs.items()], other, charges)
