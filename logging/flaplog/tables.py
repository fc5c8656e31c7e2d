"""Tables of numbers in text files, as instruments, spreadsheets and people save them."""

from __future__ import annotations

import csv
import io
import re
import warnings
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from statistics import median_high
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flaplog.units import is_unit, with_unit

MAX_BYTES = 2**30
_HEAD_BYTES, _HEAD_LINES = 2**20, 500  # the header and the first numbers lie within these
_WHITESPACE = r"\s+"
_SEPARATORS = ("\t", ";", ",", "|", _WHITESPACE)
_NUMBER = re.compile(r"[-+\u2212]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.I)

# A line that starts with #, unless that is a spreadsheet's #N/A, #DIV/0! or ####.
_COMMENT = r'(?m)^[ \t"]*#(?!N/A|[A-Z/0]+[!?]|#+[,;\t])[^\r\n]*'


class TableWarning(UserWarning):
    """A file was read, but rows were dropped or something in it looks wrong."""


@dataclass(frozen=True)
class Table:
    path: Path
    names: list[str]  # as written; "column 1" and so on where the file gives none
    values: NDArray[np.float64]  # (rows, columns), NaN where a cell holds no number
    lines: NDArray[np.int64]  # (rows,) each row's number in the file, counting from 1
    decimal: str
    cells: Any  # the DataFrame of cells as read, to quote in errors

    def where(self, column: int, row: int | None = None) -> str:
        """The start of a message about a column, or about one of its cells."""
        place = f"{self.path}, column {self.names[column]!r}"
        return place if row is None else f"{place}, row {self.lines[row]}"

    def numbers(self, column: int) -> NDArray[np.float64]:
        """A column, which must hold a finite number in every row."""
        values = self.values[:, column]
        if len(bad := np.flatnonzero(~np.isfinite(values))):
            cell = str(self.cells.iat[bad[0], column]).strip()
            found = "the value is missing or NaN"
            if cell not in ("nan", ""):
                found = f"{cell[:40]!r} is not a finite number written like 1234{self.decimal}5"
            raise ValueError(
                f"{self.where(column, bad[0])}: {found} ({len(bad)} of {len(values)} rows lack one)"
            )
        return values

    def clock(self, column: int) -> NDArray[np.float64]:
        """A column of times, from zero, which must rise in every row and have no gap."""
        times = self.numbers(column)
        if len(times) < 2:
            raise ValueError(f"{self.where(column)}: a series needs at least two rows")
        steps = np.diff(times)
        usual = np.quantile(steps, 0.5, method="lower")

        def at(rows: NDArray[np.intp], fault: str) -> str:
            before, after = times[rows[0] : rows[0] + 2]
            place = self.where(column, rows[0] + 1)
            return f"{place}: time {fault}, from {before:.15g} to {after:.15g} ({len(rows)} in all)"

        if len(rows := np.flatnonzero(steps <= 0)):
            raise ValueError(at(rows, "runs backwards" if steps[rows[0]] else "stands still"))
        # Loggers drop a sample or two; a longer gap would be filled with invented motion.
        if len(rows := np.flatnonzero(steps > 3.5 * usual)):
            raise ValueError(at(rows, f"has a gap among steps of {usual:.6g}"))
        if len(rows := np.flatnonzero(steps > 1.75 * usual)):
            warn(at(rows, f"skips a sample among steps of {usual:.6g}"))
        return np.asarray(times - times[0])


def warn(message: str) -> None:
    warnings.warn(message, TableWarning, stacklevel=3)


def read_table(path: str | PathLike[str]) -> Table:
    """Read a UTF-8 table, finding its separator, decimal mark and header.

    Titles above the header, `#` comments and empty rows are skipped. Rows with no number and a
    last line that is cut short are dropped with a `TableWarning`.
    """
    import pandas as pd

    path = Path(path)
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_BYTES >> 30} GB for a table")
    content = path.read_bytes()
    if b"\0" in content[:4096]:
        raise ValueError(f"{path} is not UTF-8 text: save it as CSV (UTF-8)")
    head = content[:_HEAD_BYTES].splitlines(keepends=True)[:_HEAD_LINES]
    lines = [line.decode("utf-8-sig", "replace").strip("\r\n") for line in head]
    separator, decimal, names, first = _layout(path, lines)

    # Skipped lines are emptied, not removed, so that rows keep their numbers.
    body = content[sum(map(len, head[:first])) :]
    del content
    if b"#" in body:
        body = re.sub(_COMMENT.encode(), b"", body)
    width = max(len(names), len(_split(lines[first], separator))) + 1
    try:
        cells = pd.read_csv(
            io.BytesIO(body),
            sep=separator,
            decimal=decimal,
            names=range(width),
            index_col=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
            encoding="utf-8-sig",
            encoding_errors="replace",
        )
    except pd.errors.ParserError as error:
        cause = str(error).rpartition("error: ")[2].strip()
        cause = re.sub(r"(?<=line )\d+", lambda line: str(int(line[0]) + first), cause)
        raise ValueError(f"{path} is not a table of {len(names)} columns: {cause}") from None
    cells.index += first + 1
    cells = cells.dropna(how="all")
    values = np.stack([_numeric(cells[column], decimal) for column in cells]).T
    if len(extra := np.flatnonzero(np.isfinite(values[:, len(names) :]).any(axis=1))):
        raise ValueError(
            f"{path}, row {cells.index[extra[0]]}: more numbers than the {len(names)} columns of "
            "the header (decimal commas need another separator, such as a semicolon)"
        )

    keep = np.asarray(~np.isnan(values).all(axis=1))
    if len(dropped := cells.index[~keep]):
        warn(f"{path}: dropped {len(dropped)} row(s) with no number, the first at row {dropped[0]}")
    if keep.sum() > 1 and keep[-1] and not body.endswith((b"\n", b"\r")):
        keep[-1] = _ends_whole(path, body, separator, values[keep][-20:])
    values, cells = values[keep, : len(names)], cells[keep]
    return Table(path, names, values, cells.index.to_numpy(), decimal, cells)


def _split(line: str, separator: str) -> list[str]:
    if separator == _WHITESPACE:  # a unit in brackets stays with its name
        return [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+(?: [(\[]\S+[)\]])?', line)]
    reader = csv.reader(
        [line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True
    )
    return [cell.strip() for cell in next(reader)]


def _numbers(line: str, separator: str) -> list[str]:
    cells = [] if re.match(_COMMENT, line) else _split(line, separator)
    return [cell for cell in cells if _NUMBER.fullmatch(cell)]


def _layout(path: Path, lines: list[str]) -> tuple[str, str, list[str], int]:
    """The separator, the decimal mark, the column names and the index of the first row."""

    def fit(separator: str) -> float:
        rows = ((len(_numbers(line, separator)), _split(line, separator)) for line in lines)
        return sum(count / sum(map(bool, cells)) for count, cells in rows if count > 1)

    separator = max(_SEPARATORS, key=fit)
    numbers = [_numbers(line, separator) for line in lines]
    counts = [len(row) for row in numbers if len(row) > 1]
    if not counts:
        raise ValueError(f"{path} holds no data: no row of two or more numbers near its top")
    usual = median_high(counts)
    first = next(i for i, row in enumerate(numbers) if len(row) >= usual)
    written = "".join(cell for row in numbers[first:] for cell in row)
    decimal = "," if written.count(",") > written.count(".") else "."

    # The header is the last line of words, above the numbers, that could name them all.
    names: list[str] = []
    for index, line in enumerate(lines[:first]):
        line = line.removeprefix("#").removeprefix("%")
        cells = _split(line, separator)
        if _numbers(line, separator):
            continue
        if names and index == first and any(cells) and all(is_unit(c) for c in cells if c):
            units = cells + [""] * len(names)
            names = [with_unit(name, unit) for name, unit in zip(names, units, strict=False)]
            first = index + 1
        elif sum(map(bool, cells)) >= max(2, usual // 2):  # stray decimal commas double a row
            names, first = cells, index + 1
    while not lines[first].strip() or re.match(_COMMENT, lines[first]):
        first += 1
    names = names or [""] * len(_split(lines[first], separator))
    return separator, decimal, [name or f"column {i + 1}" for i, name in enumerate(names)], first


def _numeric(cells: Any, decimal: str) -> NDArray[np.float64]:
    import pandas as pd

    if cells.dtype.kind not in "fiu":
        cells = cells.astype(str).str.strip().str.replace("\u2212", "-")
        if decimal == ",":  # a point then marks thousands or is a slip: neither is guessed
            cells = cells.str.replace(".", "?").str.replace(",", ".")
    return np.asarray(pd.to_numeric(cells, errors="coerce"), np.float64)


def _ends_whole(path: Path, body: bytes, separator: str, values: NDArray[np.float64]) -> bool:
    """Whether to keep a last line that has no line end, as when a logger was stopped."""
    if np.isfinite(values[-1]).sum() < np.isfinite(values[:-1]).sum(axis=1).min():
        warn(f"{path}: dropped 1 row, the last, which is cut short")
        return False
    lines = body[-_HEAD_BYTES:].decode(errors="replace").splitlines()[-20:]
    *above, last = [(_numbers(line, separator) or [""])[-1] for line in lines]
    if len(last) + 2 < min(map(len, above), default=0):
        warn(f"{path}: kept the last row, but its last number, {last}, may be cut short")
    return True
