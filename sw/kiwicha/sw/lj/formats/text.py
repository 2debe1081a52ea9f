"""Tables of words, whose faults are reported with their line."""

import re
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Row(NamedTuple):
    line: int
    words: list[str]


def number(word: str) -> float | None:
    """As C or Fortran writes it."""
    try:
        return float(word.replace("D", "e").replace("d", "e"))
    except ValueError:
        return None


def numbers(row: Row, words: slice = slice(None)) -> list[float]:
    values = [number(word) for word in row.words[words]]
    if None in values:
        raise ValueError(f"line {row.line} has {row.words[words][values.index(None)][:40]!r} for a number")
    return values  # pyright: ignore[reportReturnType]


def rows_of(lines: Iterable[str], first: int) -> list[Row]:
    """The lines that hold anything before a comment. `first` is the number of the first line."""
    rows = (Row(at, line.partition("#")[0].split()) for at, line in enumerate(lines, first))
    return [row for row in rows if row.words]


def check_count(what: str, declared: int, listed: int) -> None:
    if declared != listed:
        cause = "; is it cut short?" if listed < declared else ""
        raise ValueError(f"it declares {declared} {what}, and lists {listed}{cause}")


def cut_short(word: str) -> ValueError:
    return ValueError(
        f"it stops at {word[:40]!r} with no line end, so it may be cut short; if not, end its last line"
    )


def check_ending(text: str, like: Sequence[str]) -> None:
    """Typed files often lack their last line end. One that a program wrote then has digits missing."""

    def decimals(word: str) -> int:
        return len(word.partition(".")[2])

    if like and not text[-1:].isspace():
        last, usual = text[-100:].split()[-1], statistics.median_low(map(decimals, like[-20:]))
        if re.match(r"[-+.\d]", last) and decimals(last) < usual >= 4:
            raise cut_short(last)


class Table:
    """Rows of one `width`, by default that of the first."""

    def __init__(self, rows: Sequence[Row], width: int | None = None) -> None:
        self.rows = rows
        self.width = width if width is not None else len(rows[0].words) if rows else 0
        for row in rows:
            if len(row.words) != self.width:
                raise ValueError(
                    f"line {row.line} should have {self.width} columns, and has {len(row.words)}"
                )

    def words(self, column: int) -> list[str]:
        return [row.words[column] for row in self.rows]

    def floats(self, column: int) -> NDArray[np.float64]:
        try:
            return np.array(self.words(column), float)
        except ValueError:
            return np.array([numbers(row, slice(column, column + 1))[0] for row in self.rows])

    def integers(self, column: int) -> NDArray[np.int64]:
        values = self.floats(column)
        for at in np.flatnonzero(~(np.abs(values) < 2**53) | (values != np.floor(values)))[:1]:
            row = self.rows[at]
            raise ValueError(f"line {row.line} has {row.words[column][:40]!r} for a whole number")
        return values.astype(np.int64)

    def vectors(self, first: int) -> NDArray[np.float64]:
        return np.column_stack([self.floats(first + axis) for axis in range(3)])
