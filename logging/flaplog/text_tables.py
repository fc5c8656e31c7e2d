"""Tables of numbers in text files, as instruments, spreadsheets and people save them."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flaplog.dialect import (
    COMMENT,
    SPACES,
    Dialect,
    Hints,
    NoDataError,
    filled,
    find_dialect,
    is_word,
    ragged,
    records,
)
from flaplog.tables import LABELS, Indices, Reals, Table, check_size, warn
from flaplog.units import words

_CHUNK_CELLS = 2**21  # parsed at a time
_HEAD_BYTES, _HEAD_LINES = 2**20, 500  # the header and the first numbers lie within these
_FOOTER_ROWS = 20
_ENCODINGS = ["utf-8", "windows-1252"]  # after a byte-order mark's
_VECTOR = re.compile(rb"(?m)^[-+.\de]+[ \t]+\(+([-+.\de]+ ){2}[-+.\de]+\)")  # as OpenFOAM's (1 2 3)
_SUMMARY = re.compile(r"(mean|average|median|m(in|ax)(imum)?|count|sum|total|std|sd|stdev)\b", re.I)
_DIGITS = re.compile(r"[-+\u2212(]?[.,]?\d")


def read_utf8(path: Path) -> bytes:
    """Read a file in UTF-8, or as Excel saves it on Windows, into the form that pandas reads."""
    from bs4 import UnicodeDammit

    check_size(path, path.stat().st_size)
    found = UnicodeDammit(path.read_bytes() or b"\n", user_encodings=_ENCODINGS)
    text = found.unicode_markup or ""
    encoding = found.original_encoding or ""
    exact = encoding.startswith(("utf", *_ENCODINGS)) and not found.contains_replacement_characters
    if not exact or "\0" in text[:4096]:
        raise ValueError(f"{path} is not text in UTF-8 or Windows-1252: save it as CSV (UTF-8)")
    return found.markup if encoding == "utf-8" else text.encode()


def read_table(path: str | PathLike[str], hints: Hints | None = None) -> Table:
    """Read a table, finding its separator, decimal mark and header unless they are given.

    Titles above the header, `#` comments and empty rows are skipped. Rows with no number, a
    summary at the foot and a last line that is cut short are dropped with a `TableWarning`.
    """
    return parse_table(read_utf8(Path(path)), str(path), hints or Hints())


def parse_table(body: bytes, path: str, hints: Hints) -> Table:
    if re.search(_VECTOR, body[: 2**14]):
        body = body.translate(bytes.maketrans(b"()\t", b"   "))
    head = body[:_HEAD_BYTES].splitlines(keepends=True)
    head = head[: min(_HEAD_LINES + (hints.header_row or 0), len(head) - (len(body) > _HEAD_BYTES))]
    lines = [line.decode().strip("\r\n") for line in head]
    dialect = find_dialect(path, lines, hints)
    start = sum(map(len, head[: dialect.first]))
    if body.find(b"#", start) >= 0:  # cut short, not removed, so that rows keep their numbers
        body = re.sub(COMMENT.encode(), b"#", body[start:])
        start = 0
    table, odd = _parse(body, start, path, dialect, thousands=hints.decimal is not None)
    written = _odd_rows(body, start, table, odd, dialect)
    return _samples(table, written, body[-(2**16) :], dialect, hints.skip_rows)


def _parse(
    body: bytes, start: int, path: str, dialect: Dialect, thousands: bool
) -> tuple[Table, NDArray[np.bool_]]:
    """Parse every line under the header, and say which of them may not be whole rows."""
    import pandas as pd

    names = dialect.names
    file = io.BytesIO(body)
    file.seek(start)
    blocks = []
    odd = []
    texts: dict[int, list[Any]] = {}
    try:
        for cells in pd.read_csv(
            file,
            sep=r"\s+" if dialect.separator == SPACES else dialect.separator,
            decimal=dialect.decimal,
            names=range(dialect.width + 1),
            dtype={i: object for i, name in enumerate(names) if "_".join(words(name)) in LABELS},
            na_values=["#"],
            index_col=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            chunksize=max(_CHUNK_CELLS // (dialect.width + 1), 1),
            low_memory=False,
        ):
            cells.index += dialect.first + 1
            block = [_numeric(cells[i], dialect.decimal, thousands) for i in range(len(names))]
            void = cells.iloc[:, len(names) - 1 :].isna().to_numpy()
            odd.append(np.isnan(block[dialect.lead]) | void[:, 0] | ~void[:, 1:].all(axis=1))
            blocks.append(block)
            for column in (i for i in range(len(names)) if cells[i].dtype.kind not in "fiu"):
                texts.setdefault(column, []).append(cells[column].astype(object))
    except pd.errors.ParserError as error:
        cause = str(error).rpartition("error: ")[2].strip()
        line = re.search(r"in line (\d+), saw (\d+)", cause)
        if line:
            raise ragged(path, int(line[1]) + dialect.first, int(line[2]), len(names)) from None
        raise ValueError(f"{path} is not a table of {len(names)} columns: {cause}") from None
    columns: list[Reals] = [np.concatenate([block.pop(0) for block in blocks]) for _ in names]
    rows = dialect.first + 1 + np.arange(len(columns[0]))
    kept = {column: pd.concat(parts) for column, parts in texts.items()}
    return Table(path, names, columns, rows, None, dialect.decimal, kept), np.concatenate(odd)


def _numeric(cells: Any, decimal: str, thousands: bool) -> NDArray[np.float64]:
    import pandas as pd

    if cells.dtype.kind in "fiu":
        return np.asarray(cells, np.float64)
    codes, unique = pd.factorize(cells, use_na_sentinel=False)
    unique = unique.astype(str).str.strip().str.replace("\u2212", "-")
    other = "." if decimal == "," else ","
    if thousands:
        grouped = unique.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}([{other}]\d{{3}})+([{decimal}]\d*)?")
        unique = unique.where(~grouped, unique.str.replace(other, ""))
    unique = unique.str.replace(other, "?").str.replace(",", ".")
    return np.asarray(pd.to_numeric(unique, errors="coerce").take(codes), np.float64)


def _odd_rows(
    body: bytes, start: int, table: Table, odd: NDArray[np.bool_], dialect: Dialect
) -> Iterator[tuple[int, list[str]]]:
    """The odd rows as they are written, since pandas pads a short row without a word."""
    if not odd.any():
        return
    file = io.BytesIO(body)
    file.seek(start)
    text = io.TextIOWrapper(file, "utf-8", newline="")
    try:
        for row, cells in compress(enumerate(records(text, dialect.separator)), odd.tolist()):
            yield row, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise ValueError(f"{table.source} is not a table: {error}") from None


def _samples(
    table: Table, odd: Iterator[tuple[int, list[str]]], end: bytes, dialect: Dialect, skip: int
) -> Table:
    """Drop the rows that are no samples. A sample must have a cell under each name."""
    path = table.source
    names = table.names
    lines = table.lines
    keep = np.ones(len(lines), bool)
    blank: list[int] = []
    wordy: list[int] = []
    errors = {}
    for row, cells in odd:
        if not any(map(_DIGITS.match, cells)):
            keep[row] = False
            if cells != ["#"]:
                (wordy if any(cells) else blank).append(int(lines[row]))
            if len(names) == filled(cells) > 1 and all(map(is_word, cells[: len(names)])):
                pairs = zip(cells, names, strict=False)
                if any(set(words(cell)) - set(words(name)) for cell, name in pairs):
                    errors[row] = ValueError(
                        f"{path}, row {lines[row]}: another header begins here. Keep one table to "
                        "a file, or skip to it with header_row in a mapping"
                    )
        elif filled(cells) > len(names) or len(cells) < dialect.width:
            errors[row] = ragged(path, lines[row], len(cells), len(names))
    if wordy:
        warn(f"{path}: dropped {len(wordy)} row(s) with no number, the first at row {wordy[0]}")

    rows = np.flatnonzero(keep)
    if not len(rows):
        raise NoDataError(f"{path} holds no data: no rows of numbers")
    foot = _footer(table, rows, dialect)
    if foot:
        warn(f"{path}: dropped {foot} row(s) that sum up the others, from row {lines[rows[-foot]]}")
    elif len(rows) > 1 and keep[-1] and end[-1:] not in b"\r\n":
        foot = _is_cut(table, rows[-20:], end, dialect.separator, len(lines) - 1 in errors)
    tail = rows[len(rows) - foot :]
    keep[tail] = False
    for row, error in errors.items():
        if (rows[:skip][-1] if skip else -1) < row <= rows[-foot - 1]:
            raise error
    table = table if keep.all() else table.only(keep)
    return replace(table, dropped=(*wordy, *lines[tail].tolist()), blank=tuple(blank))


def _footer(table: Table, rows: Indices, dialect: Dialect) -> int:
    """Count the last rows that start, unlike the rest, with a word such as Mean or with nothing."""
    first, *last = map(str, table.written(0, np.append(rows[0], rows[:0:-1][:_FOOTER_ROWS])))
    unlike = [
        (is_word(cell) and not is_word(first))
        or (not cell and dialect.lead == 0)
        or bool(_SUMMARY.match(cell) and not _SUMMARY.match(first))
        for cell in last
    ]
    return unlike.index(False) if False in unlike else 0


def _is_cut(table: Table, rows: Indices, end: bytes, separator: str, short: bool) -> bool:
    """Whether a last line that has no line end lacks cells or digits, as when a logger stops."""
    counts = np.isfinite([column[rows] for column in table.columns]).sum(axis=0)
    if short or counts[-1] < counts[:-1].min():
        warn(f"{table.source}: dropped 1 row, the last, which is cut short")
        return True
    cells = [line.rpartition(separator.encode())[2] for line in end.splitlines()[-len(rows) :]]
    *above, last = (cell.strip() for cell in cells)
    if last[-1:].isdigit() and len(last) + 2 < min(map(len, above), default=0):
        warn(
            f"{table.source}: dropped 1 row, the last, as {last.decode()} at its end may be cut "
            "short. If it is whole, add a line end"
        )
        return True
    return False
