"""Read a table of numbers, as spreadsheets, pandas and `numpy.savetxt` write them."""

import csv
import logging
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kiwicha.hw.config import InputError

from .files import PathLike, decode_text

MAX_TABLE_BYTES = 1 << 30

COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")
"""A spreadsheet's errors, such as #DIV/0!, are no comments."""
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_log = logging.getLogger("kiwicha")

_Row = tuple[int, list[str]]
"""A line's number, and its cells."""


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True


def _rows(path: PathLike, text: str) -> list[_Row]:
    """The rows that hold anything."""
    lines = [(at, line.strip(" ")) for at, line in enumerate(text.splitlines(), 1)]
    lines = [(at, line) for at, line in lines if line.strip(' ,;|\t"') and not COMMENT.match(line)]
    # The middle line is data, whatever stands above and below the table.
    middle = lines[len(lines) // 2][1] if lines else ""
    delimiter = next((each for each in "\t;|," if each in middle), " ")
    rows = []
    for at, line in lines:
        try:
            (cells,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        except csv.Error as error:
            raise InputError(f"line {at} of {path} is no row of a table ({error})") from None
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        rows.append((at, cells))
    return rows


def _without_labels(path: PathLike, rows: list[_Row]) -> list[_Row]:
    """Without titles, the header, and the index that pandas and R write under an empty heading."""
    header: list[str] = []
    while rows and not any(map(_is_number, rows[0][1])):
        header, rows = rows[0][1], rows[1:]
    if len(rows) > 1 and not header:
        # Columns without names get their numbers from pandas.
        first, numbers = rows[0][1], [str(at) for at in range(len(rows[0][1]))]
        if len(first) > 1 and first == ["", *numbers[:-1]]:
            header, rows = first, rows[1:]
        elif first == numbers and any("." in cell for cell in rows[1][1]):
            _log.warning("taking line %d of %s for a header", rows[0][0], path)
            rows = rows[1:]
    return [(at, cells[1:]) for at, cells in rows] if header[:1] == [""] else rows


def _numbers(path: PathLike, row: _Row, decimal_comma: bool) -> NDArray[np.float64]:
    at, cells = row
    try:
        return np.array([float(cell.replace(",", ".") if decimal_comma else cell) for cell in cells])
    except ValueError:
        column, cell = next(
            (column, cell)
            for column, cell in enumerate(cells, 1)
            if not _is_number(cell) or ("," in cell and not decimal_comma)
        )
        raise InputError(
            f"line {at} of {path} has {cell[:30]!r} as its value {column}; write a plain number there"
        ) from None


def _warn_of_thousands(path: PathLike, rows: list[_Row], mark: str) -> None:
    """1,234 may be a whole number, unless another cell shows that `mark` is the decimal one."""
    marked = ((at, cell) for at, cells in rows for cell in cells if mark in cell)
    at, first = next(marked, (0, ""))
    if _THOUSANDS.fullmatch(first) and all(_THOUSANDS.fullmatch(cell) for _, cell in marked):
        advice = "if that mark parts thousands, save the table without it"
        _log.warning("taking %r in line %d of %s for a fraction; %s", first, at, path, advice)


def read_table(path: PathLike) -> NDArray[np.float64]:
    """Rows and columns. Cells are separated by tabs, semicolons, bars, commas or spaces.

    Lines of text above the numbers, empty lines and lines that start with `#` are ignored. A comma
    inside a cell is the decimal mark, if no cell has a point.
    """
    if Path(path).stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is larger than the limit of 1 GiB for a table; save it with numpy.save")
    text = decode_text(Path(path).read_bytes())
    if not (rows := _without_labels(path, _rows(path, text))):
        raise InputError(f"{path} holds no row of numbers; save it as CSV")
    decimal_comma = not any("." in cell for _, cells in rows for cell in cells)
    table = [_numbers(path, row, decimal_comma) for row in rows]
    # Semicolons part the cells in countries where a point parts the thousands.
    if decimal_comma or ";" in text:
        _warn_of_thousands(path, rows, "," if decimal_comma else ".")
    for (at, _), values in zip(rows, table, strict=True):
        if len(values) != len(table[0]) or not len(values):
            raise InputError(
                f"line {at} of {path} has {len(values)} values, and line {rows[0][0]} has {len(table[0])}; "
                "fill in every cell"
            )
    return np.array(table)
