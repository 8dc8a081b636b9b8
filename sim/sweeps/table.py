"""The rows of a .npy, .npz or CSV file, with the columns that the user means."""

import fnmatch
import math
import re
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim.errors import InputError, unknown
from sim.sweeps.csv_file import CsvFile
from sim.sweeps.schema import DIGITS, DataOptions

_NOT_A_FEATURE = re.compile(
    r"(.*[ _.-])?(labels?|targets?|class|category|id|index|idx)|(label|target|class)[ _.-]?(id|name|no|num|number)"
    r"|digit|species|outcome|diagnosis|group|split|fold|row|sample|no\.?|nr\.?|#|unnamed: \d+",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Table:
    """Finite numbers with one point along the first axis. `lines` are a text file's line numbers."""

    values: NDArray[Any]
    lines: Sequence[int] | None
    description: str

    def place(self, row: int) -> str:
        """Name a row for a message."""
        return f"row {row}" if self.lines is None else f"row {row} (line {self.lines[row]})"


def read_table(source: str, options: DataOptions) -> Table:
    """Read `source`. With neither `columns` nor `drop`, a column that looks like a label or an index is refused."""
    path = Path(source)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers", ".parquet", ".gz", ".zip", ".pkl", ".pt", ".mat"):
        raise InputError(f"{path.suffix} files are not read. Save it as CSV, .npy or .npz.")
    try:
        if source == DIGITS or path.suffix.lower() in (".npy", ".npz"):
            table = _array_table(_digits() if source == DIGITS else _load_array(path, options.array), options)
        else:
            table = _csv_table(CsvFile(path, options.header), options)
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}.") from None
    for extremes in (np.min, np.max):  # unlike isfinite, these need no copy of the data
        finite = np.isfinite(extremes(table.values, axis=tuple(range(1, table.values.ndim))))
        if not finite.all():
            place = table.place(int(np.argmin(finite)))
            raise InputError(f"{place} has a missing value (NaN) or an infinite one. Fill it in, or delete the row.")
    return table


def _digits() -> NDArray[Any]:
    try:
        from sklearn.datasets import load_digits
    except ImportError:
        raise InputError("the digits come with scikit-learn. Install it, or give a file with data=FILE.") from None
    return np.column_stack(load_digits(return_X_y=True))


def _load_array(path: Path, name: str | None) -> NDArray[Any]:
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            if name is None and len(loaded.files) != 1:
                raise InputError(f"it holds the arrays {', '.join(loaded.files)}. Choose the points with array=NAME.")
            if name is not None and name not in loaded.files:
                raise unknown("array", name, loaded.files)
            return np.asarray(loaded[name or loaded.files[0]])
    except InputError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            "it is damaged, or holds pickled Python objects, which are never loaded. "
            "Save it again with numpy.save(path, numpy.asarray(points, dtype=float))."
        ) from None


def _array_table(values: NDArray[Any], options: DataOptions) -> Table:
    if values.dtype.kind not in "biuf":
        raise InputError(f"it holds {values.dtype} values, not real numbers.")
    if not 2 <= values.ndim <= 4 or not values.size:
        raise InputError(f"its shape is {values.shape}. Give (points, features), (points, n, d) or a stack of images.")
    if values.ndim > 2:
        if options.columns is not None or options.drop:
            raise InputError(f"columns and drop apply to a table, but its shape is {values.shape}.")
        return Table(values, None, f"{len(values):,} points of shape {values.shape[1:]}")
    names = [""] * values.shape[1]
    columns = _choose(names, range(len(names)), options)
    run = columns == list(range(columns[0], columns[-1] + 1))
    return _checked(values[:, slice(columns[0], columns[-1] + 1) if run else columns], None, names, columns, options)


def _csv_table(file: CsvFile, options: DataOptions) -> Table:
    columns = _choose(file.names, file.used_columns(), options)
    return _checked(file.read(columns), file.lines, file.names, columns, options)


def _choose(names: list[str], used: Sequence[int], options: DataOptions) -> list[int]:
    """Return the features' places among `names`. The user counts positions among the `used` columns."""
    chosen = [k for entry in options.columns or ["all"] for k in _find(entry, names, used)]
    dropped = {k for entry in options.drop or () for k in _find(entry, names, used)}
    if columns := [k for k in dict.fromkeys(chosen) if k not in dropped]:
        return columns
    raise InputError("columns and drop leave no column.")


def _find(entry: int | str, names: list[str], used: Sequence[int]) -> Sequence[int]:
    if isinstance(entry, int):
        if not -len(used) <= entry < len(used):
            raise InputError(f"there is no column {entry}. Its {len(used)} columns count from 0.")
        return [used[entry]]
    lowered = entry.strip().lower()
    if found := [k for k in used if names[k] == entry] or [k for k in used if names[k].lower() == lowered]:
        return found
    if lowered == "all":
        return used
    if ends := re.fullmatch(r"(-?\d+)?:(-?\d+)?", lowered):
        start, stop = (None if end is None else int(end) for end in ends.groups())
        if (stop or 0) > len(used) or not used[start:stop]:
            raise InputError(f"the slice {entry} does not fit its {len(used)} columns, which count from 0.")
        return used[start:stop]
    if not any(names):
        raise InputError(
            f"it has no column names, so {entry!r} is unknown. Use positions from 0 or a slice such as 0:64."
        )
    if found := [k for k in used if fnmatch.fnmatchcase(names[k].lower(), lowered)]:
        return found
    raise unknown("column", entry, names)


def _checked(
    values: NDArray[Any], lines: Sequence[int] | None, names: list[str], columns: list[int], options: DataOptions
) -> Table:
    def title(column: int) -> str:
        return repr(names[column]) if names[column] else str(column)

    if options.columns is None:
        for position, reason in _suspects(values, [names[k] for k in columns], any(names)):
            column = title(columns[position])
            raise InputError(
                f"column {column} may be a label or an index: {reason}. Leave it out with "
                f"drop=[{', '.join([*map(repr, options.drop or ()), column])}], or keep it with columns=all."
            )
    shown = [title(k) for k in columns] if len(columns) <= 6 else [*map(title, columns[:2]), "...", title(columns[-1])]
    return Table(values, lines, f"{len(values):,} rows of {len(columns):,} columns ({', '.join(shown)})")


def _suspects(values: NDArray[Any], names: list[str], has_header: bool) -> list[tuple[int, str]]:
    """Return the positions of columns that do not look like features, each with the evidence."""
    lowered = [name.lower() for name in names]
    suspects = [
        (position, "its name says so")
        for position, name in enumerate(lowered)
        if _NOT_A_FEATURE.fullmatch(name) or (name == "y" and "x" not in lowered)
    ]
    if has_header and not names[0]:
        suspects.append((0, "it has no name"))
    head = np.asarray(values[:2000], dtype=float)
    whole = (head == np.round(head)).all(axis=0)
    varies = np.ptp(head, axis=0) > 0 if np.isfinite(head).all() else np.zeros(len(names), dtype=bool)
    features = len(names) - 1
    image_and_one = features >= 16 and any(math.isqrt(features // c) ** 2 * c == features for c in (1, 3))
    for end in sorted((0, features), key=lambda end: -np.count_nonzero(head[:, end])):
        if not (whole[end] and varies[end]):
            continue
        if len(head) >= 4 and (np.diff(head[:, end]) == 1).all():
            suspects.append((end, "it counts the rows"))
        elif len(head) >= 4 and not whole[1:-1].any() and not whole.all():
            suspects.append((end, "it holds whole numbers, unlike the others"))
        elif image_and_one:
            suspects.append((end, f"the other {features} columns would make a square image"))
    return suspects
