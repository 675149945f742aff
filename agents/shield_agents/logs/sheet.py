"""A CSV file as spreadsheets and loggers save it. Every fault is named by its row and column."""

import csv
import io
import re
from collections.abc import Callable
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NoReturn, SupportsIndex

import numpy as np

from shield_client.errors import UsageError

MAX_BYTES = 2**28
_TITLE_ROWS = 50
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_LARGEST = float(np.finfo(np.float32).max)


def plain(name: str) -> str:
    """Column names match whatever their case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


class Sheet:
    def __init__(self, path: Path, is_header: Callable[[list[str]], bool], wanted: str) -> None:
        """The header is the first row, under any separator, that `is_header` accepts."""
        self.path = path
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB; split it")
        try:
            text = path.read_text(encoding="utf-8-sig")
            separator, skipped = _find_header(text, is_header) or self._refuse(f"no row names {wanted}")
            header, *rows = islice(enumerate(_reader(text, separator), 1), skipped, None)
        except (UnicodeError, csv.Error) as error:
            raise UsageError(f"{path} is not a CSV file in UTF-8: {error}") from None
        self._titles = [title.strip() for title in header[1]]
        self.names = [plain(title) for title in self._titles]
        filled = [(number, row) for number, row in rows if "".join(row).strip() and row != header[1]]
        self.numbers = [number for number, _ in filled]
        """Of the rows that hold data, counted as a spreadsheet does."""
        self._rows = [row for _, row in filled]
        for number, row in filled:
            if "".join(row[len(self.names) :]).strip():
                self._refuse(f"row {number} has {len(row)} cells, but the header has {len(self.names)}")
        self._marks: dict[str, list[tuple[int, str, str]]] = {}

    def texts(self, name: str) -> list[str]:
        if self.names.count(name) != 1:
            self._refuse(
                f"there must be one column {name!r}; there are: {', '.join(map(repr, self._titles[:40]))}"
            )
        at = self.names.index(name)
        return [row[at].strip() if at < len(row) else "" for row in self._rows]

    def values(self, name: str) -> np.ndarray:
        """NaN where a cell is empty."""
        cells = self.texts(name)
        values = list(map(cache(_number), cells))
        if None in values:
            self.fault(values.index(None), name, f"{cells[values.index(None)][:40]!r} is not a usable number")
        for mark in ".,":
            marked = [(row, name, cell) for row, cell in enumerate(cells) if mark in cell]
            # The first, and the first that cannot be a group of thousands.
            self._marks.setdefault(mark, []).extend(
                [*marked[:1], *islice((found for found in marked if not _GROUPED.fullmatch(found[2])), 1)]
            )
        return np.array(values)

    def require_one_decimal_mark(self) -> None:
        """Among the columns read so far."""
        points, commas = (self._marks.get(mark) for mark in ".,")
        if commas and (points or all(_GROUPED.fullmatch(cell) for *_, cell in commas)):
            row, name, cell = commas[0]
            self.fault(
                row,
                name,
                f"the comma in {cell!r} could mark decimals or thousands; use one mark, for decimals",
            )

    def fault(self, row: SupportsIndex, name: str, problem: str) -> NoReturn:
        self._refuse(f"row {self.numbers[row]}, column {self._titles[self.names.index(name)]!r}: {problem}")

    def _refuse(self, problem: str) -> NoReturn:
        raise UsageError(f"{self.path}: {problem}")


def _reader(text: str, separator: str) -> "csv.Reader":  # type: ignore[name-defined]
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _find_header(text: str, is_header: Callable[[list[str]], bool]) -> tuple[str, int] | None:
    for separator in ",;\t|":
        for index, row in enumerate(islice(_reader(text, separator), _TITLE_ROWS)):
            if is_header([plain(cell) for cell in row]):
                return separator, index
    return None


def _number(cell: str) -> float | None:
    if not cell:
        return np.nan
    cell = cell.replace("−", "-")
    value = float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else _TRUTH.get(cell.casefold())
    return value if value is not None and abs(value) <= _LARGEST else None
