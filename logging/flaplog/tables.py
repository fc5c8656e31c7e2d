"""A table of numbers from any file, with checks that point at the faulty cell."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flaplog.dialect import (
    GROUPED,
)

MAX_BYTES = 2**32
GAP_STEPS = 3.5  # loggers drop a sample or two; a longer gap would be filled with invented motion
LABELS = ("episode", "split", "end_reason", "seed")  # columns that are kept as written

Reals = NDArray[np.floating[Any]]  # of either precision
Indices = NDArray[np.intp]


class TableWarning(UserWarning):
    """A file was read, but rows were dropped or something in it looks wrong."""


@dataclass(frozen=True)
class Table:
    """Named columns of numbers, with what it takes to point at a cell in a message."""

    source: str  # the file, and the sheet if it has several
    names: list[str]  # as written; "column 1" and so on where the file gives none
    columns: list[Reals]  # NaN where a cell holds no number
    lines: Indices  # each row's number in the file, or in its episode, counting from 1
    episodes: Indices | None = None  # each row's episode, counting from 1, in stacked arrays
    decimal: str = "."
    texts: dict[int, Any] = field(default_factory=dict)  # by column: a Series of cells, by line
    dropped: tuple[int, ...] = ()  # the numbers of rows that were left out, but for empty ones
    blank: tuple[int, ...] = ()  # and those of the empty ones

    def where(self, column: int, row: int | None = None) -> str:
        """The start of a message about a column, or about one of its cells."""
        place = f"{self.source}, column {self.names[column]!r}"
        if row is not None and self.episodes is not None:
            place += f", episode {self.episodes[row]}"
        return place if row is None else f"{place}, row {self.lines[row]}"

    def without_first(self, rows: int) -> Table:
        """Drop the table's first rows or, in stacked arrays, those of each episode."""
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
        """Mark where a column's cells are empty or NaN, as against text that is no number."""
        empty = np.isnan(self.columns[column])
        if column in self.texts and empty.any():
            cells = self.written(column, np.flatnonzero(empty))
            empty[empty] = [str(cell).strip().lower() in ("", "nan") for cell in cells]
        return empty

    def numbers(self, column: int, exempt: NDArray[np.bool_] | bool = False) -> Reals:
        """Read a column, which must hold a finite number in every row that is not exempt."""
        values = self.columns[column]
        bad = np.flatnonzero(~(np.isfinite(values) | exempt))
        if len(bad):
            found = "the value is missing or NaN"
            cell = str(self.written(column, bad[:1])[0]).strip()
            if cell:
                found = f"{cell[:40]!r} is not a finite number written like 1234{self.decimal}5"
            if GROUPED.fullmatch(cell):
                found = (
                    f"the mark in {cell!r} could set off thousands or decimals: save the file "
                    "with none for thousands, or name the decimal mark with decimal in a mapping"
                )
            raise ValueError(
                f"{self.where(column, bad[0])}: {found} ({len(bad)} of {len(values)} rows lack one)"
            )
        return values

    def angles(
        self,
        column: int,
        radians: Reals,
        exempt: NDArray[np.bool_] | bool = False,
        turns: float = 0.5,
    ) -> Reals:
        """Refuse a column whose angles, as declared, go beyond so many turns."""
        rows = np.flatnonzero(beyond(radians, 6.3 * turns) > exempt)
        if len(rows):
            raise ValueError(
                f"{self.where(column, rows[0])}: {self.columns[column][rows[0]]:g} is over "
                f"{360 * turns:g} degrees; are these degrees declared as radians?"
            )
        return radians

    def clock(
        self, column: int, starts: Indices | None = None, gap: float = GAP_STEPS, advice: str = ""
    ) -> NDArray[np.float64]:
        """Read a column of times, which must rise without a gap, except at episodes' `starts`."""
        times = self.numbers(column).astype(np.float64, copy=False)
        steps = np.diff(times)
        if starts is not None:
            steps[starts[1:] - 1] = np.nan
        inside = steps[~np.isnan(steps)]
        if not len(inside):
            raise ValueError(f"{self.where(column)}: a series needs at least two rows")
        usual = usual_step(inside)

        def at(rows: Indices, fault: str) -> str:
            before, after = times[rows[0] : rows[0] + 2]
            place = self.where(column, rows[0] + 1)
            return f"{place}: time {fault}, from {before:.15g} to {after:.15g} ({len(rows)} in all)"

        rows = np.flatnonzero(steps <= 0)
        if len(rows):
            raise ValueError(at(rows, "runs backwards" if steps[rows[0]] else "stands still"))
        rows = np.flatnonzero(steps > gap * usual)
        if len(rows):
            raise ValueError(at(rows, f"has a gap among steps of {usual:.6g}") + advice)
        rows = np.flatnonzero(steps > 1.75 * usual)
        if len(rows):
            warn(at(rows, f"skips a sample among steps of {usual:.6g}"))
        return times


def beyond(values: Reals, limit: float) -> NDArray[np.bool_]:
    """Mark where the magnitude is over a limit, with no copy of a long column."""
    return (values > limit) | (values < -limit)


def usual_step(steps: Reals) -> float:
    """The median step, which of an even number is the lower of the middle two."""
    middle = (len(steps) - 1) // 2
    return float(np.partition(steps, middle)[middle])


def warn(message: str) -> None:
    warnings.warn(message, TableWarning, stacklevel=3)


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"{path} holds over the limit of {MAX_BYTES >> 30} GB for one file")
