"""From a table and its options to runs of channels, in SI and our axes."""

import re
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from flaplog.episodes import SPLITS
from flaplog.importing.mapping import DIRECTIONS, Column, FileOptions
from flaplog.importing.runs import ACTION, Origin, Run
from flaplog.naming import EULER, SI_UNITS, SIDELESS, doubt_angles, recognise
from flaplog.tables import GAP_STEPS, LABELS, Floats, Indices, Table, usual_step
from flaplog.units import SPELLINGS, factor, words

_AXIAL = ("moment", "angular_velocity", "attitude")  # these change sign in a mirror


def locate(table: Table, key: str | int) -> int | None:
    """A column by its place, or by its name in any letter case, spacing and brackets."""
    if isinstance(key, int):
        if f"column {key}" in table.names:
            return table.names.index(f"column {key}")
        return key - 1 if key <= len(table.names) else None
    found = [i for i, name in enumerate(table.names) if name == key]
    found = found or [i for i, name in enumerate(table.names) if words(name) == words(key)]
    if len(found) > 1:
        places = " and ".join(str(i + 1) for i in found)
        raise ValueError(f"{table.source}: columns {places} are both named {key!r}: give a number")
    return found[0] if found else None


def listing(names: list[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:30]) + ", ..." * (len(names) > 30)


def table_runs(table: Table, origin: Origin) -> list[Run]:
    options = origin.options
    table = table.without_first(options.skip_rows)
    origin.dropped_rows = len(table.dropped)
    labels = {name: locate(table, name) for name in LABELS}
    if options.episode_column is not None:
        labels["episode"] = locate(table, options.episode_column)
        if labels["episode"] is None:
            raise ValueError(
                f"{table.source} has no episode column {options.episode_column!r} among "
                f"{listing(table.names)}"
            )
    picks = _choose(table, options)
    used = {column for column, _ in picks.values()} | {*labels.values(), locate(table, "step")}
    origin.unused += [name for i, name in enumerate(table.names) if i not in used]
    if not picks.keys() - {"time"}:
        raise ValueError(
            f"{table.source} has no column named like a channel, such as flap_left_deg, among "
            f"{listing(origin.unused)}: say which is which in a mapping (docs/lab-data.md)"
        )
    if "time" not in picks and options.rate_hz is None:
        raise ValueError(
            f"{table.source} has no time column, such as time_s, among {listing(origin.unused)}: "
            "name it in a mapping, or give rate_hz there"
        )

    starts = _starts(table, labels.pop("episode"))
    if "time" in picks:
        table, picks["time"] = _read_dates(table, *picks["time"])
    elif inside := [row for row in table.dropped if table.lines[0] < row < table.lines[-1]]:
        raise ValueError(
            f"{table.source}, row {inside[0]}: it holds no number, and with no time column "
            "dropping it would shift the rows after it"
        )
    # A simulated vehicle that diverged has such values on its last row.
    exempt: Any = False
    if (reasons := labels["end_reason"]) is not None:
        diverged = table.written(reasons, starts) == "diverged"
        exempt = diverged.repeat(np.diff(starts, append=len(table.lines)))
    channels: dict[str, Floats] = {}
    for name, (column, rule) in picks.items():
        size = _size(table, column, name, rule)
        target, sign = _reorient(name, options, table.where(column))
        gain = size * (rule.scale or 1.0) * rule.sign * sign
        if target in origin.columns:
            raise ValueError(
                f"{table.where(column)} and {origin.columns[target]} are both {target}"
            )
        origin.columns[target] = _formula(table.names[column], rule.zero, gain)
        if name == "time":
            if gain < 0:
                raise ValueError(
                    f"{table.where(column)}: time cannot take a negative sign or scale"
                )
            if options.split_at_gaps and len(steps := np.diff(table.numbers(column))):
                gaps = np.flatnonzero(steps > GAP_STEPS * usual_step(steps))
                starts = np.union1d(starts, gaps + 1)
            channels[name] = (table.clock(column, starts) - rule.zero) * gain
            continue
        never = name.endswith("_time") and np.isnan(table.columns[column])  # a lost action
        values = table.numbers(column, exempt | never)
        with np.errstate(over="ignore"):
            values = values if (rule.zero, gain) == (0, 1) else (values - rule.zero) * gain
        if len(rows := np.flatnonzero((abs(values) > np.finfo("f4").max) > exempt)):
            raise ValueError(f"{table.where(column, rows[0])}: {values[rows[0]]:g} is too large")
        if SI_UNITS.get(name) == "rad" and name not in ("stroke_phase", "body_yaw"):
            table.angles(column, values, exempt, 1.0 if name in EULER else 0.5)
        channels[target] = values
    doubt_angles(table.source, channels)

    time, runs = channels.pop("time", None), []
    given = {name: _labels(table, name, i, starts) for name, i in labels.items() if i is not None}
    for i, (first, last) in enumerate(pairwise([*starts, len(table.lines)])):
        series = {name: values[first:last] for name, values in channels.items()}
        clock = (
            np.arange(last - first) / (options.rate_hz or 1) if time is None else time[first:last]
        )
        own = {name: values[i] for name, values in given.items()}
        runs.append(Run(origin, clock.astype(np.float64, copy=False), series, own))
    return runs


def _choose(table: Table, options: FileOptions) -> dict[str, tuple[int, Column]]:
    """Each channel's column: the mapped ones, then others that are named like channels."""
    picks = {}
    for name, rule in options.columns.items():
        if rule and (column := locate(table, rule.key(name))) is not None:
            picks[name] = column, rule
    mapped, taken = set(picks), {column for column, _ in picks.values()}
    for column, header in enumerate(table.names):
        if named := recognise(header):
            name = SIDELESS.get(named.channel, named.channel)
        elif (
            header.lower().startswith(ACTION) and locate(table, "end_reason") is not None
        ):  # an export
            name = ACTION + header[len(ACTION) :]
        else:
            continue
        if column in taken or name in mapped or options.columns.get(name, True) is None:
            continue
        if name in picks:
            both = " and ".join(repr(table.names[i]) for i in (picks[name][0], column))
            raise ValueError(f"{table.source}: columns {both} are both {name}: map one of them")
        picks[name] = column, Column()
    return picks


def _read_dates(table: Table, column: int, rule: Column) -> tuple[Table, tuple[int, Column]]:
    """Times written as 2025-03-14 09:26:53.589, or as 09:26:53.589, in seconds."""
    import pandas as pd

    first = str(table.written(column, slice(1))[0])
    if re.search(r"\d:\d\d:\d\d", first):
        cells = pd.Series(table.written(column, slice(None))).astype(str).str.replace(",", ".")
        if re.match(r"\s*\d+:", first):
            since = pd.to_timedelta(cells.where(cells.str.contains(":")), errors="coerce")
        else:
            dates = pd.to_datetime(cells.str.strip(), format="ISO8601", utc=True, errors="coerce")
            since = dates - pd.Timestamp(0, tz="UTC")
        columns = table.columns.copy()
        columns[column] = since.dt.total_seconds().to_numpy()
        table, rule = replace(table, columns=columns), rule.model_copy(update={"unit": "s"})
    return table, (column, rule)


def _size(table: Table, column: int, name: str, rule: Column) -> float:
    """The column's unit in SI: the declared one, or else the one in its name."""
    si = SI_UNITS.get(name, "1")
    if rule.unit is not None:
        if (size := factor(words(rule.unit), si)) is None:
            raise ValueError(
                f"{table.where(column)}: {name} cannot be in {rule.unit!r}; give {SPELLINGS[si]}"
            )
        return size
    parts = words(table.names[column])[1:]
    endings = [parts[-count:] for count in (3, 2, 1)]
    if si in ("s", "rad"):  # as in beta_deg_fore; other units look like too many other words
        endings += [[part] for part, after in pairwise(parts) if after != "s"]
    sizes = [size for ending in endings if (size := factor(ending, si))]
    if not sizes and si != "1" and rule.scale is None:
        raise ValueError(
            f"{table.where(column)}: the name gives no unit for {name}; end it in one "
            f"({SPELLINGS[si]}), or give a unit in the mapping"
        )
    return sizes[0] if sizes else 1.0


def _reorient(name: str, options: FileOptions, where: str) -> tuple[str, int]:
    """The channel of ours that a channel in the file's conventions is, and its sign."""
    if name.startswith("flap_right"):
        return name, -1 if options.flap == "unmirrored" else 1
    if name not in SI_UNITS or not re.search("_[xyz]$", name):
        return name, 1
    axis, sign = DIRECTIONS[options.axes["xyz".index(name[-1])]]
    if name.startswith(_AXIAL):
        turn = [
            [s * (a == ours) for ours in "xyz"]
            for a, s in map(DIRECTIONS.__getitem__, options.axes)
        ]
        sign *= round(np.linalg.det(turn))
    if (target := name[:-1] + axis) not in SI_UNITS:
        raise ValueError(f"{where}: in our axes this is {target}, which is not a channel")
    return "vertical_velocity" if target == "velocity_z" else target, sign


def _formula(header: str, zero: float, gain: float) -> str:
    reading = f"({header!r} - {zero:.12g})" if zero else repr(header)
    return reading if gain == 1 else f"{reading} x {gain:.6g}"


def _starts(table: Table, column: int | None) -> Indices:
    """The first row of each episode."""
    if not len(table.lines):
        raise ValueError(f"{table.source} holds no rows")
    first = np.zeros(len(table.lines), bool)
    first[0] = True
    if table.episodes is not None:
        first[1:] = np.diff(table.episodes) != 0
    elif column is not None:
        names = table.columns[column]
        names = names if np.isfinite(names).all() else table.written(column, slice(None))
        first[1:] = names[1:] != names[:-1]
        seen = set()
        for row in np.flatnonzero(first).tolist():
            if names[row] in seen or names[row] == "":
                fault = "comes back after another" if names[row] in seen else "has no name"
                raise ValueError(f"{table.where(column, row)}: this episode {fault}")
            seen.add(names[row])
    return np.flatnonzero(first)


def _labels(table: Table, name: str, column: int, starts: Indices) -> list[Any]:
    """Each episode's split, end reason or seed."""
    labels: list[Any] = []
    for row, cell in zip(starts, map(str, table.written(column, starts)), strict=True):
        if name == "end_reason":  # without the mark that keeps a spreadsheet from running it
            labels.append(re.sub(r"^'(?=\s*[=+@-])", "", cell))
        elif name == "split" and cell.strip().lower() in SPLITS:
            labels.append(cell.strip().lower())
        elif name == "seed" and re.fullmatch(r"-?\d{1,19}\s*", cell) and abs(int(cell)) < 2**63:
            labels.append(int(cell))
        else:
            valid = " or ".join(SPLITS) if name == "split" else "a whole number"
            raise ValueError(f"{table.where(column, row)}: {cell[:40]!r} is not {valid}")
    return labels
