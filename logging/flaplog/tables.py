"""Tables of numbers in text files, as instruments, spreadsheets and people save them."""

from __future__ import annotations

import csv
import io
import re
import warnings
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from statistics import median_high
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from flaplog.units import is_unit, with_unit, words

MAX_BYTES = 2**32
GAP_STEPS = 3.5  # loggers drop a sample or two; a longer gap would be filled with invented motion
LABELS = ("episode", "split", "end_reason", "seed")  # columns that are kept as written
_CHUNK_CELLS = 2**21  # parsed at a time
_HEAD_BYTES, _HEAD_LINES = 2**20, 500  # the header and the first numbers lie within these
_WHITESPACE = r"\s+"
_SEPARATORS = ("\t", ";", ",", "|", _WHITESPACE)
_NUMBER = re.compile(r"[-+\u2212]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.I)

# A line that starts with #, unless that is a spreadsheet's #N/A, #DIV/0! or ####.
_COMMENT = r'(?m)^[ \t"]*#(?!N/A|[A-Z/0]+[!?]|#+[,;\t])[^\r\n]*'

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.intp]


class TableWarning(UserWarning):
    """A file was read, but rows were dropped or something in it looks wrong."""


class NoDataError(ValueError):
    """A file or sheet without a table of numbers."""


@dataclass(frozen=True)
class Table:
    source: str  # the file, and the sheet if it has several
    names: list[str]  # as written; "column 1" and so on where the file gives none
    columns: list[Floats]  # NaN where a cell holds no number
    lines: Indices  # each row's number in the file, or in its episode, counting from 1
    episodes: Indices | None = None  # each row's episode, counting from 1, in stacked arrays
    decimal: str = "."
    texts: dict[int, Any] = field(default_factory=dict)  # by column: a Series of cells, by line
    dropped: tuple[int, ...] = ()  # the numbers of rows that were left out, but for empty ones

    def where(self, column: int, row: int | None = None) -> str:
        """The start of a message about a column, or about one of its cells."""
        place = f"{self.source}, column {self.names[column]!r}"
        if row is not None and self.episodes is not None:
            place += f", episode {self.episodes[row]}"
        return place if row is None else f"{place}, row {self.lines[row]}"

    def without_first(self, rows: int) -> Table:
        """Less the table's first rows or, in stacked arrays, those of each episode."""
        if not rows:
            return self
        keep = np.arange(len(self.lines)) >= rows if self.episodes is None else self.lines > rows
        if not keep.any():
            raise ValueError(f"{self.source}: cannot skip {rows} rows, which would leave none")
        return self.only(keep)

    def only(self, keep: NDArray[np.bool_]) -> Table:
        return replace(
            self,
            columns=[values[keep] for values in self.columns],
            lines=self.lines[keep],
            episodes=None if self.episodes is None else self.episodes[keep],
            dropped=(*self.dropped, *self.lines[~keep].tolist()),
        )

    def written(self, column: int, rows: Indices | slice) -> NDArray[Any]:
        """Some cells of a column: text where they were not read as numbers, and "" where empty."""
        import pandas as pd

        cells = pd.Series(self.columns[column][rows], self.lines[rows], object)
        if column in self.texts:
            cells = self.texts[column].reindex(cells.index).combine_first(cells)
        return np.asarray(cells.to_numpy(object, na_value=""))

    def empty(self, column: int) -> NDArray[np.bool_]:
        """Where a column's cells are empty or NaN, as against text that is no number."""
        empty = np.isnan(self.columns[column])
        if column in self.texts and empty.any():
            cells = self.written(column, np.flatnonzero(empty))
            empty[empty] = [str(cell).strip().lower() in ("", "nan") for cell in cells]
        return empty

    def numbers(self, column: int, exempt: NDArray[np.bool_] | bool = False) -> Floats:
        """A column, which must hold a finite number in every row that is not exempt."""
        values = self.columns[column]
        if len(bad := np.flatnonzero(~(np.isfinite(values) | exempt))):
            found = "the value is missing or NaN"
            if cell := str(self.written(column, bad[:1])[0]).strip():
                found = f"{cell[:40]!r} is not a finite number written like 1234{self.decimal}5"
            raise ValueError(
                f"{self.where(column, bad[0])}: {found} ({len(bad)} of {len(values)} rows lack one)"
            )
        return values

    def angles(
        self,
        column: int,
        radians: Floats,
        exempt: NDArray[np.bool_] | bool = False,
        turns: float = 0.5,
    ) -> Floats:
        """Refuse a column whose angles, as declared, go beyond so many turns."""
        if len(rows := np.flatnonzero((abs(radians) > 6.3 * turns) > exempt)):
            raise ValueError(
                f"{self.where(column, rows[0])}: {self.columns[column][rows[0]]:g} is over "
                f"{360 * turns:g} degrees; are these degrees declared as radians?"
            )
        return radians

    def clock(
        self, column: int, starts: Indices | None = None, gap: float = GAP_STEPS
    ) -> NDArray[np.float64]:
        """A column of times, which must rise without a gap, except at episodes' `starts`."""
        times = self.numbers(column).astype(np.float64, copy=False)
        steps = np.diff(times)
        if starts is not None:
            steps[starts[1:] - 1] = np.nan
        if np.isnan(steps).all():
            raise ValueError(f"{self.where(column)}: a series needs at least two rows")
        usual = usual_step(steps[~np.isnan(steps)])

        def at(rows: Indices, fault: str) -> str:
            before, after = times[rows[0] : rows[0] + 2]
            place = self.where(column, rows[0] + 1)
            return f"{place}: time {fault}, from {before:.15g} to {after:.15g} ({len(rows)} in all)"

        if len(rows := np.flatnonzero(steps <= 0)):
            raise ValueError(at(rows, "runs backwards" if steps[rows[0]] else "stands still"))
        if len(rows := np.flatnonzero(steps > gap * usual)):
            raise ValueError(at(rows, f"has a gap among steps of {usual:.6g}"))
        if len(rows := np.flatnonzero(steps > 1.75 * usual)):
            warn(at(rows, f"skips a sample among steps of {usual:.6g}"))
        return times


def usual_step(steps: Floats) -> float:
    return float(np.partition(steps, middle := (len(steps) - 1) // 2)[middle])


def warn(message: str) -> None:
    warnings.warn(message, TableWarning, stacklevel=3)


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"{path} holds over the limit of {MAX_BYTES >> 30} GB for one file")


def read_table(path: str | PathLike[str]) -> Table:
    """Read a UTF-8 table, finding its separator, decimal mark and header.

    Titles above the header, `#` comments and empty rows are skipped. Rows with no number and a
    last line that is cut short are dropped with a `TableWarning`.
    """
    path = Path(path)
    check_size(path, path.stat().st_size)
    with path.open("rb") as file:
        return parse_table(file, str(path))


def parse_table(file: BinaryIO, path: str, separators: tuple[str, ...] = _SEPARATORS) -> Table:
    import pandas as pd

    start = file.read(_HEAD_BYTES)
    if b"\0" in start[:4096]:
        raise ValueError(f"{path} is not UTF-8 text: save it as CSV (UTF-8)")
    head = start.splitlines(keepends=True)[:_HEAD_LINES]
    lines = [line.decode("utf-8-sig", "replace").strip("\r\n") for line in head]
    separator, decimal, names, first = _layout(path, lines, separators)

    # Skipped lines are emptied, not removed, so that rows keep their numbers.
    file.seek(sum(map(len, head[:first])))
    body = file.read(-1)
    if b"#" in body:
        body = re.sub(_COMMENT.encode(), b"", body)
    width = max(len(names), len(_split(lines[first], separator))) + 1
    blocks, numbered, wordy = [], [], []
    texts: dict[int, list[Any]] = {}
    try:
        for cells in pd.read_csv(
            io.BytesIO(body),
            sep=separator,
            decimal=decimal,
            names=range(width),
            dtype={i: object for i, name in enumerate(names) if "_".join(words(name)) in LABELS},
            index_col=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            chunksize=max(_CHUNK_CELLS // width, 1),
            low_memory=False,
            encoding="utf-8-sig",
            encoding_errors="replace",
        ):
            cells.index += first + 1
            values = [_numeric(cells[column], decimal) for column in cells]
            if len(extra := np.flatnonzero(np.isfinite(values[len(names) :]).any(axis=0))):
                raise ValueError(
                    f"{path}, row {cells.index[extra[0]]}: more numbers than the {len(names)} "
                    "columns of the header (decimal commas need another separator, such as ;)"
                )
            keep = ~np.all([np.isnan(column) for column in values], axis=0)
            wordy += cells.index[~keep].tolist()
            blocks.append([column[keep] for column in values[: len(names)]])
            numbered.append(cells.index.to_numpy()[keep])
            for column in (column for column in cells if cells[column].dtype.kind not in "fiu"):
                texts.setdefault(column, []).append(cells[column].astype(object))
    except pd.errors.ParserError as error:
        cause = str(error).rpartition("error: ")[2].strip()
        cause = re.sub(r"(?<=line )\d+", lambda line: str(int(line[0]) + first), cause)
        raise ValueError(f"{path} is not a table of {len(names)} columns: {cause}") from None
    if wordy:  # of the rows with no number, the empty ones go without saying
        written = body.splitlines()
        wordy = [row for row in wordy if written[row - first - 1].strip(b' \t,;|"')]
        del written
    end, body = body[-_HEAD_BYTES:], b""
    columns = [np.concatenate([block.pop(0) for block in blocks]) for _ in names]

    rows = np.concatenate(numbered)
    if wordy:
        warn(f"{path}: dropped {len(wordy)} row(s) with no number, the first at row {wordy[0]}")
    open_end = len(rows) > 1 and rows[-1] == cells.index[-1] and end[-1:] not in b"\r\n"
    cut = open_end and not _ends_whole(path, end, separator, [c[-20:] for c in columns])
    kept = slice(len(rows) - cut)
    return Table(
        path,
        names,
        [column[kept] for column in columns],
        rows[kept],
        decimal=decimal,
        texts={column: pd.concat(parts) for column, parts in texts.items()},
        dropped=(*wordy, *rows[kept.stop :].tolist()),
    )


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


def _layout(
    path: str, lines: list[str], separators: tuple[str, ...]
) -> tuple[str, str, list[str], int]:
    """The separator, the decimal mark, the column names and the index of the first row."""

    def fit(separator: str) -> tuple[float, int, int]:
        rows = [(len(_numbers(line, separator)), _split(line, separator)) for line in lines]
        share = sum(count / sum(map(bool, cells)) for count, cells in rows if count > 1)
        return share, sum(count for count, _ in rows), sum(len(cells) for n, cells in rows if n)

    separator = max(separators, key=fit)
    numbers = [_numbers(line, separator) for line in lines]
    counts = [len(row) for row in numbers if len(row) > 1]
    lone = [1 for row in numbers if row]
    # A number or two among several lines of words are notes, not a column.
    if not counts and (len(lone) > 2 or sum(bool(line.strip()) for line in lines) == len(lone) + 1):
        counts = lone
    if not counts:
        raise NoDataError(f"{path} holds no data: no rows of numbers near its top")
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
        elif sum(map(bool, cells)) >= min(usual, max(2, usual // 2)):  # stray commas double a row
            names, first = cells, index + 1
    while not names and first and 2 * len(numbers[first - 1]) > usual:
        first -= 1  # a row that lacks a number, not a title
    while not lines[first].strip() or re.match(_COMMENT, lines[first]):
        first += 1
    names = names or [""] * len(_split(lines[first], separator))
    return separator, decimal, [name or f"column {i + 1}" for i, name in enumerate(names)], first


def _numeric(cells: Any, decimal: str) -> NDArray[np.float64]:
    import pandas as pd

    if cells.dtype.kind in "fiu":
        return np.asarray(cells, np.float64)
    codes, unique = pd.factorize(cells, use_na_sentinel=False)
    unique = unique.astype(str).str.strip().str.replace("\u2212", "-")
    if decimal == ",":  # a point then marks thousands or is a slip: neither is guessed
        unique = unique.str.replace(".", "?").str.replace(",", ".")
    return np.asarray(pd.to_numeric(unique, errors="coerce").take(codes), np.float64)


def _ends_whole(path: str, end: bytes, separator: str, columns: list[Floats]) -> bool:
    """Whether to keep a last line that has no line end, as when a logger was stopped."""
    filled = np.isfinite(columns).sum(axis=0)
    if filled[-1] < filled[:-1].min():
        warn(f"{path}: dropped 1 row, the last, which is cut short")
        return False
    lines = end.decode(errors="replace").splitlines()[-20:]
    *above, last = [(_numbers(line, separator) or [""])[-1] for line in lines]
    if len(last) + 2 < min(map(len, above), default=0):
        warn(f"{path}: kept the last row, but its last number, {last}, may be cut short")
    return True
