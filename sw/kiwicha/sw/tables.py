"""Read a table of numbers, as spreadsheets, pandas and `numpy.savetxt` write them."""

import csv
import itertools
import logging
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kiwicha.hw.config import InputError

from .files import PathLike, decode_text

MAX_TABLE_BYTES = 1 << 30

COMMENT = re.compile(r"#(?!N/?[ADV]\b|[A-Z/0]+[!?]|#+[,;\t]).*")
"""A spreadsheet's errors, such as #DIV/0!, are no comments."""
_MISSING = re.compile(r"|[-?.*]+|#.*|<?n[/.]?[ad][.>]?|null|none|nil|missing|undefined|err(or)?", re.I)
_STARTS_AS_NUMBER = re.compile(r"\W*\d")
_PLAIN = str.maketrans("\N{MINUS SIGN}dD,", "-ee.")
_NUMBERS = {
    # Thousands may be parted by the other mark, an apostrophe or a space that does not break.
    mark: re.compile(
        rf"[-+\u2212]?(?:(?:[1-9]\d{{0,2}}(?P<part>[{other}'\u2019\xa0\u202f])\d{{3}}(?:(?P=part)\d{{3}})*|\d+)"
        rf"(?:[{mark}]\d+|{bare})|[{mark}]\d+)(?:[ed][-+]?\d+)?|[-+]?(?:nan|inf|infinity)",
        re.I,
    )
    for mark, other, bare in ((".", ",", r"\.?"), (",", ".", ""))
}
_log = logging.getLogger("kiwicha")


class _Row(NamedTuple):
    line: int
    cells: list[str]
    """Without the empty ones at its end."""
    is_blank: bool
    """Not even delimiters are there."""


def _number(cell: str, decimal_mark: str) -> float | None:
    if not (match := _NUMBERS[decimal_mark].fullmatch(cell)):
        return None
    return float((cell.replace(match["part"], "") if match["part"] else cell).translate(_PLAIN))


def _is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBERS.values())


def _has_mark(cell: str) -> bool:
    return "." in cell or "," in cell


def _split(path: PathLike, text: str) -> tuple[list[_Row], str]:
    """The rows down to the last that holds anything, and their delimiter."""
    lines = [(at, line.strip(" ")) for at, line in enumerate(text.split("\n"), 1)]
    lines = [(at, line) for at, line in lines if not COMMENT.match(line)]
    while lines and not lines[-1][1].strip(' ,;|\t"'):
        lines.pop()
    delimiter = next((each for each in "\t;|," if lines and each in lines[-1][1]), " ")
    rows = []
    for at, line in lines:
        try:
            (cells,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        except csv.Error as error:
            raise InputError(f"line {at} of {path} is no row of a table ({error})") from None
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        rows.append(_Row(at, cells, is_blank=not line))
    return rows, delimiter


def _header_and_body(rows: list[_Row]) -> tuple[list[str], list[_Row]]:
    """The header is the last line of words above the numbers. Titles may stand above it."""
    header: list[str] = []
    start, width = 0, len(rows[-1].cells) if rows else 0
    for at, (_, cells, _) in enumerate(rows):
        if all(_MISSING.fullmatch(cell) for cell in cells):
            continue
        # 400nm may name a column, but not below its name: there it is a spoilt value.
        is_spoilt = len(cells) == width in (1, len(header)) and all(map(_STARTS_AS_NUMBER.match, cells))
        if not (is_spoilt or any(map(_is_number, cells))):
            header, start = cells, at + 1
        elif _is_number(cells[0]) or len(cells) == width:
            break
    # Empty cells may follow a title. Below a header they are a frame that is missing.
    is_title = len(header) == 1 < width
    body = itertools.dropwhile(lambda row: row.is_blank or (is_title and not row.cells), rows[start:])
    return header, list(body)


def _is_numbered_header(path: PathLike, rows: list[_Row]) -> bool:
    """Whether the first row holds the numbers that pandas gives to columns without names."""
    first, below = rows[0].cells, [row.cells for row in rows[1:] if row.cells]
    numbers = [str(at) for at in range(len(first))]
    if len(first) > 1 and first == ["", *numbers[:-1]]:
        return any(cells[0] for cells in below)
    if not first or first != numbers or not below or below[0][0] == str(len(first)):
        return False  # or the table just counts on
    marks = [set(map(_has_mark, column)) for column in zip(*below, strict=False)]
    if len(first) > 2 and any(True in column for column in marks):
        _log.info("line %d of %s numbers the columns", rows[0].line, path)
        return True
    if {True, False} in marks:  # pandas writes all of a column alike
        return False
    raise InputError(
        f"line {rows[0].line} of {path} may be values, or the numbers of the columns as pandas writes them; "
        "delete it if it is a header, or else put a line of names above it"
    )


def _data_rows(path: PathLike, rows: list[_Row]) -> list[_Row]:
    """Without titles, the header, the index that pandas and R write, and empty columns at the left."""
    header, rows = _header_and_body(rows)
    if not rows:
        raise InputError(f"{path} holds no row of numbers; save it as CSV")
    if not header and _is_numbered_header(path, rows):
        header, rows = rows[0].cells, rows[1:]
    width = len(rows[-1].cells)
    # In a single column, a blank line is all that is left of a missing value.
    rows = [row for row in rows if width == 1 or not row.is_blank]
    for row in rows:
        if not row.cells:
            raise InputError(
                f"line {row.line} of {path} has no values, and leaving it out would shift the later rows; "
                "fill it in or delete it"
            )
        if len(row.cells) != len(rows[0].cells):
            raise InputError(
                f"line {row.line} of {path} has {len(row.cells)} values, and line {rows[0].line} has "
                f"{len(rows[0].cells)}; fill in every cell, and delete lines that are not data"
            )
    left = next(at for at in range(width) if any(row.cells[at] for row in rows))
    if len(header) == width and not header[left]:
        left += 1
    return [row._replace(cells=row.cells[left:]) for row in rows]


def _values(path: PathLike, rows: list[_Row], decimal_mark: str) -> NDArray[np.float64]:
    table = np.empty((len(rows), len(rows[0].cells)))
    for row, values in zip(rows, table, strict=True):
        numbers = [_number(cell, decimal_mark) for cell in row.cells]
        if None in numbers:
            column = numbers.index(None)
            raise InputError(
                f"line {row.line} of {path} has {row.cells[column][:30]!r} as its value {column + 1}; "
                "write a plain number there, with the same decimal mark as the others"
            )
        values[:] = numbers
    return table


def _decimal_mark(path: PathLike, rows: list[_Row], delimiter: str) -> str:
    """The first cell that only one mark explains settles it. 1,200 and 1.200 alone do not."""
    doubt = None
    for row in rows:
        for cell in filter(_has_mark, row.cells):
            marks = [mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(cell)]
            if len(marks) < 2:
                return marks[0] if marks else "."
            doubt = doubt or (row.line, cell)
    if doubt is None:
        return "."
    # Where a point parts thousands, no comma parts cells. And a program that writes three decimals in every
    # cell, with no semicolons between, is no spreadsheet from there.
    all_alike = all(_has_mark(cell) for row in rows for cell in row.cells)
    only_points = not any("," in cell for row in rows for cell in row.cells)
    if only_points and (delimiter == "," or (all_alike and delimiter != ";")):
        return "."
    raise InputError(
        f"line {doubt[0]} of {path} has {doubt[1]!r}, whose mark may part thousands or begin a fraction; "
        "save the table with no marks for thousands, or with a fourth decimal in fractions"
    )


def read_table(path: PathLike) -> NDArray[np.float64]:
    """Rows and columns. Cells are separated by tabs, semicolons, bars, commas or spaces.

    Lines of text above the numbers, blank lines and lines that start with `#` are ignored. The decimal mark
    is a point or a comma. A table that can be read in two ways, or lacks a value, is refused.
    """
    if Path(path).stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is larger than the limit of 1 GiB for a table; save it with numpy.save")
    rows, delimiter = _split(path, decode_text(Path(path).read_bytes()))
    rows = _data_rows(path, rows)
    return _values(path, rows, _decimal_mark(path, rows, delimiter))
