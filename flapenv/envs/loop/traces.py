"""Measured times for a loop's `trace_ms`, from a table as a board or a logger wrote it."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from flaplog.dialect import Hints
from flaplog.headers import Quantity, Vocabulary
from flaplog.tables import Table
from flaplog.text_tables import parse_table, read_table, read_utf8

# Where a table has several of these, the first is meant.
_COMPUTING = ("computation", "computing", "inference", "execution", "exec", "processing", "solve")
_COMPUTE = Vocabulary(
    {"compute": Quantity("s", (*_COMPUTING, "runtime")), "latency": Quantity("s")},
    fillers={"time", "duration", "controller", "policy", "in"},
)
_LINK = Vocabulary(
    {
        "delay": Quantity("s"),
        "round_trip": Quantity("s", ("roundtrip", "rtt", "ping")),
        "latency": Quantity("s"),
    },
    fillers={"time", "link", "downlink", "in"},
)
_LOST = re.compile(rb"\b(lost|nan|timeout|dropped)\b", re.I)
_MARK = -987654321  # stands for those words, since a row with no number would be skipped


def compute_times(value: Any) -> Any:
    """Milliseconds from an array, or from a file's column such as `compute_us`."""
    if not isinstance(value, str | os.PathLike):
        return value.tolist() if isinstance(value, np.ndarray) else value
    table = read_table(value)
    column, factor = _column(table, _COMPUTE, "compute times")
    return (table.numbers(column) * (1000 * factor)).tolist()


def round_trips(value: Any) -> Any:
    """Likewise from a column such as `delay_ms`. An empty cell, NaN or "lost" is a lost message."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return ["lost" if np.isnan(trip) else trip for trip in value.tolist()]
    if not isinstance(value, str | os.PathLike):
        return value.tolist() if isinstance(value, np.ndarray) else value
    lines = read_utf8(Path(value)).splitlines(keepends=True)
    table = parse_table(b"".join(map(_marked, lines)), str(value), Hints())
    column, factor = _column(table, _LINK, "delays")
    lost = table.empty(column) | (table.columns[column] == _MARK)
    if lost.all():
        raise ValueError(f"{table.where(column)} holds no delay: every message would be lost")
    return round_trips(np.where(lost, np.nan, table.numbers(column, lost) * (1000 * factor)))


def _marked(line: bytes) -> bytes:
    """A row with the mark for each of its words, if all of them say that a message was lost."""
    marked = _LOST.sub(b"%d" % _MARK, line)
    return line if re.search(rb"[A-Za-z]{2}", marked) else marked


def _column(table: Table, vocabulary: Vocabulary, what: str) -> tuple[int, float]:
    for quantity in vocabulary.quantities:
        if found := vocabulary.find(table, quantity):
            return found
    raise ValueError(
        f"{table.source} needs one column of {what} with its unit, such as "
        f"{next(iter(vocabulary.quantities))}_ms; it has {', '.join(table.names[:20])}"
    )
