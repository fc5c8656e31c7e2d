"""Wingbeats as the wingbeat model takes them, and a reader for a table of CFD results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

from flaplog.headers import Quantity, Vocabulary
from flaplog.tables import Table
from flaplog.text_tables import read_table
from flaplog.units import words

Floats = NDArray[np.float64]

QUANTITIES = ("horizontal_force", "vertical_force", "normal_force", "power")
STEPS = 250  # in a beat, as in the paper
MAX_CASES = 4096
MAX_PARAMETERS = 16
WIDEST_GAP = 1 / 16  # of a beat, between two samples

# A solver's loads may be in any units, so a name with none is taken as it is.
_COLUMNS = Vocabulary(
    {
        "horizontal_force": Quantity("N", ("fh", "f h", "thrust"), implied=True),
        "vertical_force": Quantity("N", ("fv", "f v", "lift"), implied=True),
        "normal_force": Quantity("N", ("wing normal force", "fw", "f w"), implied=True),
        "power": Quantity("W", ("p",), implied=True),
        "phase": Quantity("1", ("t t",)),
        "time": Quantity("s", ("t",), implied=True),
        "frequency": Quantity("Hz", implied=True),
    }
)
_LABELS = {"case", "run", "id", "index", "cycle", "number", "no"}


@dataclass(frozen=True)
class Cycles:
    """One settled wingbeat for each of several strokes."""

    names: tuple[str, ...]  # of the parameters
    parameters: Floats  # (cases, parameters)
    curves: Floats  # (cases, steps, quantities), at phases 0, 1 / steps, ...
    quantities: tuple[str, ...] = QUANTITIES
    units: Mapping[str, str] = field(default_factory=dict)  # for plots, by name, where known

    def __post_init__(self) -> None:
        cases, count = len(self.parameters), len(self.names)
        if not 2 <= cases <= MAX_CASES or not 1 <= count <= MAX_PARAMETERS:
            raise ValueError(
                f"the wingbeat model takes 2 to {MAX_CASES:,} cases of 1 to {MAX_PARAMETERS} "
                f"parameters, not {cases:,} of {count}"
            )
        shapes = self.parameters.shape, self.curves.shape[::2], self.curves.ndim
        if shapes != ((cases, count), (cases, len(self.quantities)), 3):
            raise ValueError(
                f"parameters must have shape ({cases}, {count}) and curves ({cases}, steps, "
                f"{len(self.quantities)}), not {self.parameters.shape} and {self.curves.shape}"
            )
        if not (np.isfinite(self.parameters).all() and np.isfinite(self.curves).all()):
            raise ValueError("parameters and curves must be finite")
        distinct, repeats = np.unique(self.parameters, axis=0, return_counts=True)
        if repeats.max() > 1:  # the copy would leak from one fold into another
            twice = zip(self.names, distinct[repeats.argmax()], strict=True)
            raise ValueError(f"two cases have {', '.join(f'{k} = {v:g}' for k, v in twice)}")
        spread = (self.parameters - self.parameters[0]) / np.ptp(self.parameters, 0).clip(1e-300)
        if np.linalg.matrix_rank(spread, rtol=1e-3) < count:
            raise ValueError(
                f"the parameters {', '.join(self.names)} must each vary on their own: "
                "name only those that do"
            )


def read_cycles(path: str | PathLike[str], parameters: Sequence[str] | None = None) -> Cycles:
    """Read a table in which each case is a block of rows, and the next starts as time falls back.

    By default the parameters are the other columns that are constant in each case, but not over
    all of them. Of a case that holds several beats, the last is taken.
    """
    table = read_table(path)
    found = _recognise(table, parameters or ())
    values = {k: each.factor * table.numbers(each.place).astype(float) for k, each in found.items()}
    timed = "phase" not in values
    if not {"vertical_force", "power"} <= set(values) or (
        timed and not {"time", "frequency"} <= set(values)
    ):
        raise ValueError(
            f"{table.source} needs the columns vertical_force, power, and either phase (0 to 1) "
            f"or time and frequency. It has {', '.join(map(repr, table.names[:30]))}"
        )
    clock = "time" if timed else "phase"
    starts = np.flatnonzero(np.diff(values[clock], prepend=np.inf) < 0)
    phase = values["time"] * values["frequency"] if timed else values["phase"]
    quantities = tuple(name for name in QUANTITIES if name in values)
    loads = np.column_stack([values[name] for name in quantities])
    if len(starts) > MAX_CASES:
        raise ValueError(f"{table.source}: {clock} falls back over {MAX_CASES:,} times")
    curves = []
    for rows in np.split(np.arange(len(phase)), starts[1:]):
        place = table.where(found[clock].place, rows[0])
        if not timed and np.ptp(phase[rows]) > 1.001:
            raise ValueError(f"{place}: a case's phase may span at most 1, which is one beat")
        curves.append(_last_beat(place, phase[rows], loads[rows]))
    taken = {column.place for name, column in found.items() if name != "frequency"}
    columns = _parameter_columns(table, starts, taken, parameters)
    settings = np.array([table.columns[column][starts] for column in columns], float)
    names = tuple(table.names[column] for column in columns)
    settings = settings.reshape(-1, len(starts)).T
    units = {name: _COLUMNS.quantities[name].si for name in quantities if found[name].has_unit}
    try:
        return Cycles(names, settings, np.array(curves), quantities, units)
    except ValueError as error:
        raise ValueError(f"{table.source}: {error}") from None


class _Column(NamedTuple):
    """A column whose quantity is known."""

    place: int
    factor: float  # to SI
    has_unit: bool


def _recognise(table: Table, parameters: Sequence[str]) -> dict[str, _Column]:
    """The known columns by quantity. One that is named as a parameter is at most the frequency."""
    found: dict[str, _Column] = {}
    reserved = [words(name) for name in parameters]
    for index, named in _COLUMNS.matches(table.names).items():
        title, quantity = table.names[index], named.quantity
        if not named.factor or (words(title) in reserved and quantity != "frequency"):
            continue
        if quantity in found:
            first = table.names[found[quantity].place]
            raise ValueError(f"{table.source}: {first!r} and {title!r} are both {quantity}")
        found[quantity] = _Column(index, named.factor, not named.bare)
    return found


def _parameter_columns(
    table: Table, starts: NDArray[np.intp], taken: set[int], wanted: Sequence[str] | None
) -> list[int]:
    titles = [words(title) for title in table.names]
    for name in wanted or ():
        if words(name) not in titles:
            raise ValueError(f"{table.source} has no column {name!r}: it has {table.names[:30]}")
    chosen = []
    for column in [titles.index(words(name)) for name in wanted or ()] or range(len(titles)):
        label = set(titles[column]) <= _LABELS or table.names[column] == f"column {column + 1}"
        if not wanted and (column in taken or label or np.isnan(table.columns[column]).all()):
            continue
        values = table.numbers(column)
        changes = np.setdiff1d(np.flatnonzero(np.diff(values)) + 1, starts)
        if len(changes) and (wanted or len(changes) < len(values) / 4):
            place = table.where(column, changes[0])
            raise ValueError(f"{place}: a parameter changes in the middle of a case")
        if wanted or (not len(changes) and np.ptp(values)):
            chosen.append(column)
    return chosen


def _last_beat(place: str, phase: Floats, loads: Floats) -> Floats:
    """The last beat, at STEPS even phases. A last row that repeats the first is used once."""
    steps = np.diff(phase)
    if not len(steps) or steps.min() <= 0:
        raise ValueError(f"{place}: each case must be a block of rows, rising in time")
    usual = float(np.median(steps))
    kept = phase > phase[-1] - 1 + usual / 4
    phase = np.append(phase[kept], phase[kept][0] + 1)
    loads = loads[kept]
    gaps = np.diff(phase)
    if gaps.max() > 1.001 * WIDEST_GAP or gaps[-1] > 1.5 * steps.max():
        raise ValueError(
            f"{place}: this case has no sample over {gaps.max():.3g} of its last beat. "
            f"It needs a whole beat, in steps of at most {WIDEST_GAP:g}"
        )
    jumps = np.abs(np.diff(loads, axis=0)).max(axis=0)
    if (np.abs(loads[-1] - loads[0]) > 3 * jumps + 0.05 * np.ptp(loads, axis=0)).any():
        raise ValueError(
            f"{place}: this case's last beat does not end where it starts, so it has not settled. "
            "Run it for more beats, or give the mean of several beats at each phase"
        )
    spline = CubicSpline(phase, np.vstack([loads, loads[:1]]), bc_type="periodic")
    return np.asarray(spline(np.arange(STEPS) / STEPS))
