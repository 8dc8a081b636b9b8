"""Numbers from CSV files as spreadsheets, pandas, R and NumPy save them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sim.errors import InputError

_SAMPLE_ROWS = 100
_MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "?", "."}
_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum|mean|average):?", re.IGNORECASE)
_SPELLING = str.maketrans({"\u2212": "-", "\u2013": "-", "\u00a0": " ", "\u202f": " ", "\u2019": "'"})
_NUMBER = {
    mark: re.compile(rf"[+-]?((\d+|[1-9]\d{{0,2}}([{group} ']\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)? ?%?")
    for mark, group in ((".", ","), (",", "."))
}


class CsvFile:
    """A CSV file's layout: its delimiter, its column `names` ("" without a header) and the `lines` that hold data."""

    def __init__(self, path: Path, header: bool | None) -> None:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            self.lines, self._rows = _records(file)
        if not self._rows:
            raise InputError("it is empty.")
        if "\0" in "".join(self._rows[:3]):
            raise InputError("it is not UTF-8 text. Save it as CSV UTF-8, or as .npy.")
        sample = _spread(self._rows[len(self._rows) // 2 :])
        self._delimiter = next(
            (d for d in "\t;|," if 2 * sum(len(_split(row, d)) > 1 for row in sample) > len(sample)), None
        )
        cells = [self._cells(row) for row in sample]
        self._width = Counter(map(len, cells)).most_common(1)[0][0]
        numeric = [k for k in range(self._width) if any(_is_number(row[k]) for row in cells if k < len(row))]
        if not numeric:
            raise InputError(
                f"line {self.lines[-1]} has no numbers: {self._rows[-1][:60]!r}. Each row should be a point."
            )
        self.names = self._take_header(numeric, header)
        if not self._rows:
            raise InputError("it has a header but no rows of numbers.")
        self._check_rows()

    def _cells(self, row: str) -> list[str]:
        return _split(row, self._delimiter)

    def _take_header(self, numeric: list[int], header: bool | None) -> list[str]:
        """Remove the titles and the header from the rows, and return the header's names."""
        names: list[str] = []
        start = 0
        for row in self._rows:
            cells = self._cells(row) + [""] * self._width
            numbers = [cells[k] for k in numeric if _is_number(cells[k])]
            words = [cells[k] for k in numeric if _is_word(cells[k])]
            filled = sum(map(bool, cells))
            if names and (numbers or not words):
                break
            if not numbers and any(map(_is_word, cells)):
                if not names and 2 * len(words) > len(numeric) and filled <= self._width:
                    names = cells
            elif words and _is_word(cells[0]) and filled <= 2 < len(numeric) - 1:
                pass  # a title with a value, such as `Year:,2024`
            elif self._is_numeric_header(cells, numbers, words, header, start):
                names = cells
            else:
                break
            start += 1
        del self._rows[:start], self.lines[:start]
        return [name.removeprefix("#").strip() or name for name in names[: self._width]] or [""] * self._width

    def _is_numeric_header(
        self, cells: list[str], numbers: list[str], words: list[str], header: bool | None, index: int
    ) -> bool:
        if header is not None:
            return header
        counts_from = [first for first in (0, 1) if numbers == [str(first + k) for k in range(max(2, len(numbers)))]]
        below = "".join(self._rows[index + 1 : index + 4])
        if counts_from and (words or not cells[0] or (counts_from == [0] and len(numbers) > 2 and "." in below)):
            return True  # pandas numbers unnamed columns from 0
        if (counts_from and len(numbers) > 2) or (words and numbers):
            raise InputError(
                f"line {self.lines[index]} ({self._rows[index][:40]!r}) may be a header or a point. "
                "Say which with header=true or header=false."
            )
        return False

    def _check_rows(self) -> None:
        for line, row in zip(self.lines, self._rows, strict=True):
            if self._delimiter and '"' not in row and row.count(self._delimiter) + 1 == self._width:
                continue
            cells = self._cells(row)
            if any(cells[self._width :]) or (
                len(cells) < self._width and not self._blank(range(len(cells), self._width))
            ):
                raise InputError(
                    f"line {line} ({row[:40]!r}) has {len(cells)} values where most rows have {self._width}. "
                    "Complete or delete it."
                )
        if len(self._rows) > 1 and any(
            _TOTAL.fullmatch(last) and last != before
            for last, before in zip(self._cells(self._rows[-1]), self._cells(self._rows[-2]), strict=False)
        ):
            raise InputError(f"line {self.lines[-1]} holds totals, not a point. Delete it.")

    def _blank(self, columns: Iterable[int]) -> bool:
        rows = [self._cells(row) for row in _spread(self._rows, 5)]
        return not any(self.names[k] or any(row[k : k + 1] not in ([], [""]) for row in rows) for k in columns)

    def used_columns(self) -> list[int]:
        """Return the columns without the empty ones that a spreadsheet leaves at either side."""
        used = list(range(self._width))
        for end in (0, -1):
            while self._blank([used[end]]) and not any(
                "".join(self._cells(row)[used[end] :][:1]) for row in self._rows
            ):
                used.pop(end)
        return used

    def read(self, columns: Sequence[int]) -> NDArray[np.float64]:
        """Return the chosen columns, or raise an error that names the first cell that is not a number."""
        mark = self._decimal_mark(_spread(self._rows, 10), columns)
        if mark == "." or (mark == "," and self._delimiter != ","):
            rows = self._rows if mark == "." else (row.replace(".", "!").replace(",", ".") for row in self._rows)
            try:
                return np.loadtxt(
                    rows, delimiter=self._delimiter, quotechar='"', comments=None, usecols=columns, ndmin=2
                )
            except ValueError:
                pass  # the careful reader knows more spellings, and names the cell if it fails too
        return self._read_carefully(columns)

    def _decimal_mark(self, rows: Iterable[str], columns: Sequence[int]) -> str | None:
        """Return the first mark that a number proves, or None if the only marks seen may separate thousands."""
        doubtful = False
        for cells in map(self._cells, rows):
            for cell in (cells[k] for k in columns if k < len(cells) and not cells[k].isdigit()):
                marks = [mark for mark in _NUMBER if _NUMBER[mark].fullmatch(cell)]
                if len(marks) == 1:
                    return marks[0]
                doubtful |= len(marks) == 2 and ("." if self._delimiter == ";" else ",") in cell
                if len(marks) == 2 and self._delimiter == ";" and "," in cell:
                    return ","
        return None if doubtful else "."

    def _read_carefully(self, columns: Sequence[int]) -> NDArray[np.float64]:
        mark = self._decimal_mark(self._rows, columns)
        values = np.empty((len(self._rows), len(columns)))
        for index, row in enumerate(self._rows):
            cells = self._cells(row) + [""] * self._width
            for position, column in enumerate(columns):
                cell = cells[column]
                if not _NUMBER[mark or "."].fullmatch(cell) or (mark is None and ("." in cell or "," in cell)):
                    raise self._bad_cell(index, column, cell, mark)
                value = float(re.sub("[ '%.]" if mark == "," else "[ '%,]", "", cell).replace(",", "."))
                values[index, position] = value / 100 if cell.endswith("%") else value
        return values

    def _bad_cell(self, index: int, column: int, cell: str, mark: str | None) -> InputError:
        name = repr(self.names[column]) if self.names[column] else column
        place = f"row {index} (line {self.lines[index]}), column {name}"
        if not _is_word(cell) and not _is_number(cell):
            return InputError(f"{place} has a missing value. Fill it in, or delete the row.")
        if _is_word(cell):
            return InputError(
                f"{place} holds {cell[:40]!r}, not a number. If the column is no feature, add drop=[{name}]."
            )
        if mark is None:
            return InputError(
                f"{place}: the mark in {cell!r} may be for decimals or thousands. "
                "Save the file with commas between values, decimal points and no thousands marks."
            )
        return InputError(f"{place} holds {cell!r}, but other numbers have {mark!r} as their decimal mark. Use one.")


def _records(file: Iterator[str]) -> tuple[list[int], list[str]]:
    """Return the rows that are neither blank nor comments among the data, each with the line it starts on."""
    lines, rows = [], []
    numbered = enumerate(file, start=1)
    for line, row in numbered:
        while row.count('"') % 2 and re.search(r'(^|[,;\t|])"[^"]*$', row):  # a quoted cell with a line break
            if (more := next(numbered, None)) is None:
                raise InputError(f"line {line} opens a quote that is never closed.")
            row = row.rstrip("\n") + " " + more[1]
        if row.strip(' \t\n,;|"\u00a0\x1a') and not (row.startswith("# ") and rows and not rows[-1].startswith("#")):
            lines.append(line)
            rows.append(row.rstrip("\n\x1a"))
    return lines, rows


def _split(row: str, delimiter: str | None) -> list[str]:
    try:
        cells = (
            next(csv.reader([row], delimiter=delimiter, skipinitialspace=True))
            if delimiter
            else row.removeprefix("# ").split()
        )
    except csv.Error as error:
        raise InputError(f"it cannot be read as CSV: {error}.") from None
    return [cell.strip() if cell.isascii() else cell.translate(_SPELLING).strip() for cell in cells]


def _spread(rows: list[str], size: int = _SAMPLE_ROWS) -> list[str]:
    return rows[:: max(1, len(rows) // size)]


def _is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def _is_word(cell: str) -> bool:
    return cell.lower() not in _MISSING and not _is_number(cell)
