"""LabVIEW's and PX4's own formats as tables, each through its own library."""

import contextlib
import io
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from flaplog.importing.formats import reading
from flaplog.importing.layouts import PX4_TOPICS
from flaplog.importing.mapping import FileOptions
from flaplog.importing.workbooks import chosen, only
from flaplog.tables import Reals, Table, warn
from flaplog.text_tables import read_utf8
from flaplog.units import with_unit


def read_instrument(path: Path, options: FileOptions) -> dict[str, Table]:
    """A file's groups or topics, which are chosen as sheets are."""
    with reading(path):
        tables = INSTRUMENTS[path.suffix.lower()](path)
    wanted = chosen(path, tables, options)
    if not wanted and path.suffix.lower() == ".ulg":
        wanted = [topic for topic in PX4_TOPICS if topic in tables]
    if wanted:
        return {name: replace(tables[name], source=f"{path}:{name}") for name in wanted}
    return only(path, tables)


def _table(path: Path, names: list[str], columns: list[Any]) -> Table:
    floats: list[Reals] = [np.asarray(column, float) for column in columns]
    return Table(str(path), names, floats, np.arange(1, len(floats[0]) + 1))


def _read_lvm(path: Path) -> dict[str, Table]:
    import lvm_read

    # The library starts a segment at each empty line and nowhere else; LabVIEW omits some.
    lines = read_utf8(path).splitlines()
    text = b"".join(line.rstrip(b" ") + b"\n" for line in lines if line.strip(b"\t, ")).decode()
    text = re.sub(r"(?m)^(Notes[\t,].*\n)?Channels[\t,]", r"\n\g<0>", text)
    # Not lvm_read.read, which loads a pickle that lies beside the file whatever it is told.
    content = lvm_read.read_str(text)
    parts = [_segment(content, content[i]) for i in range(content["Segments"])]
    names = parts[0][0]
    if any(own != names for own, _ in parts):
        raise ValueError("its segments differ in their channels or units")
    table = _table(path, names, list(np.concatenate([data for _, data in parts]).T))
    # A segment whose clock starts again is a recording of its own.
    ends = np.cumsum([len(data) for _, data in parts])[:-1]
    again = ends[table.columns[0][ends] <= table.columns[0][ends - 1]]
    if len(again):
        episodes = np.searchsorted(again, table.lines - 1, "right")
        lines = table.lines - np.append(0, again)[episodes]
        table = replace(table, lines=lines, episodes=episodes + 1)
    return {"data": table}


def _segment(content: dict[Any, Any], segment: dict[str, Any]) -> tuple[list[str], Reals]:
    """Names and rows, with the time first even where only the header gives it."""
    names = list(segment["Channel names"])
    data = segment["data"]
    names = names[:-1] if names[-1] in ("Comment", "") else names
    data = np.pad(data, ((0, 0), (0, len(names))), constant_values=np.nan)[:, : len(names)]
    clocks = [i for i, name in enumerate(names) if name == "X_Value"]
    used = [i for i, count in enumerate(segment["Samples"]) if count > 0]
    apart = any((abs(data[:, i] - data[:, 0]) > 0).any() for i in clocks)
    if apart or len({(segment["X0"][i], segment["Delta_X"][i]) for i in used}) != 1:
        raise ValueError("its channels are on different clocks: save those in separate files")
    if not clocks:
        clock = segment["X0"][used[0]] + segment["Delta_X"][used[0]] * np.arange(len(data))
        names = ["X_Value", *names]
        data = np.column_stack([clock, data])
    dimension = segment.get("X_Dimension", ["Time"])[0]
    units = ["s" if dimension == "Time" else dimension, *segment.get("Y_Unit_Label", ())]
    names = [f"X_Value {i + 1}" if i in clocks[1:] else name for i, name in enumerate(names)]
    return [*map(with_unit, names, units + [""] * len(names))], data


def _read_tdms(path: Path) -> dict[str, Table]:
    from nptdms import TdmsFile

    tables = {}
    groups = TdmsFile.read(path).groups()
    began = [c.properties.get("wf_start_time") for group in groups for c in group.channels()]
    zero = min((time for time in began if time is not None), default=None)
    for group in groups:
        clocks: dict[tuple[Any, ...], list[Any]] = {}
        for channel in group.channels():
            if len(channel) and channel.dtype.kind in "fiub":
                about = channel.properties
                start = about.get("wf_start_offset", 0)
                if "wf_start_time" in about:
                    start += (about["wf_start_time"] - zero) / np.timedelta64(1, "s")
                key = len(channel), about.get("wf_increment"), start
                clocks.setdefault(key, []).append(channel)
        for (rows, step, start), channels in clocks.items():
            names = [with_unit(c.name, str(c.properties.get("unit_string", ""))) for c in channels]
            columns = [channel[:] for channel in channels]
            # LabVIEW writes a step of 1 for a waveform that was given none.
            if step and step != 1 and channels[0].properties.get("wf_xunit_string", "s") == "s":
                names.append("time (s)")
                columns.append(start + step * np.arange(rows))
            name = group.name if len(clocks) == 1 else f"{group.name}/{channels[0].name}"
            tables[name] = _table(path, names, columns)
    return tables


def _read_ulog(path: Path) -> dict[str, Table]:
    from pyulog import ULog

    with path.open("rb") as file, contextlib.redirect_stdout(io.StringIO()):  # it prints doubts
        log = ULog(file)
    if log.file_corruption:
        warn(f"{path} is damaged in places, and what stood there is lost")
    tables = {}
    for topic in log.data_list:
        # Messages from several threads may be written out of order, and 0 is a stamp never set.
        stamps = topic.data["timestamp"]
        order = np.argsort(stamps, kind="stable")
        order = order[stamps[order] > 0] if stamps.any() else order
        names = [f"{name} (us)" if name == "timestamp" else name for name in topic.data]
        label = f"{topic.name}_{topic.multi_id}" if topic.multi_id else topic.name
        tables[label] = _table(path, names, [values[order] for values in topic.data.values()])
    return tables


INSTRUMENTS: dict[str, Callable[[Path], dict[str, Table]]] = {
    ".lvm": _read_lvm,
    ".tdms": _read_tdms,
    ".ulg": _read_ulog,
}
