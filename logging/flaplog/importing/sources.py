"""Reading each file that is given, with its part of the mapping and its tare."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import numpy as np

from flaplog.importing import formats, instruments, layouts, workbooks
from flaplog.importing.clocks import sample
from flaplog.importing.columns import listing, locate
from flaplog.importing.mapping import Column, FileOptions, ImportMapping
from flaplog.importing.rows import table_runs
from flaplog.importing.runs import JITTER, FileRun, Origin
from flaplog.signals import interpolate
from flaplog.tables import Table
from flaplog.text_tables import read_table

_LOAD = re.compile("force_(?!reference)|moment_|cz_")
_CONVENTIONS = ("axes", "euler_order", "flap", "tare_s", "tare_file", "tare_run", "low_pass_hz")


@dataclass
class Sources:
    """The reader of one import's files, which notes the parts of its mapping that were used."""

    mapping: ImportMapping
    folder: Path  # where paths in the mapping start from
    readers: Mapping[str, formats.Reader]
    found: set[str] = field(default_factory=set)  # channels of the top [columns] met so far
    patterns: set[str] = field(default_factory=set)  # tables under [files] used so far
    unmatched: set[str] = field(default_factory=set)  # files that none of those applies to
    seen: list[str] = field(default_factory=list)  # names of columns

    def read_all(self, paths: list[Path]) -> list[FileRun]:
        """Every file's runs. Whatever the mapping says must have applied to some file."""
        runs = [run for path in paths for run in self._tared(path)]
        idle = [pattern for pattern in self.mapping.files if pattern not in self.patterns]
        if idle:
            names = listing([path.name for path in paths])
            raise ValueError(f"the mapping's files.{idle[0]!r} matches none of {names}")
        for channel, rule in self.mapping.columns.items():
            if rule and channel not in self.found:
                raise ValueError(
                    f"{listing(list(map(str, paths)))}: no column {rule.key(channel)!r} for "
                    f"{channel} among {listing(list(dict.fromkeys(self.seen)))}"
                )
        self._refuse_strays(runs)
        return runs

    def _refuse_strays(self, runs: list[FileRun]) -> None:
        """Refuse a file that no pattern names, among like ones that a pattern reads otherwise."""
        kinds = {
            run.origin.file: (run.origin.options, {re.sub("_[xyz]$", "", n) for n in run.channels})
            for run in runs
        }
        strays = {frozenset(kinds[file][1]): file for file in kinds if file in self.unmatched}
        for (channels, stray), (file, (options, own)) in product(strays.items(), kinds.items()):
            theirs = kinds[stray][0]
            keys = [key for key in _CONVENTIONS if getattr(options, key) != getattr(theirs, key)]
            keys += [
                f"columns.{name}"
                for name, rule in options.columns.items()
                if rule and _gain(rule) != _gain(theirs.columns.get(name) or Column())
            ]
            if keys and own & channels and file not in self.unmatched:
                raise ValueError(
                    f"{stray} matches no pattern under [files], so it would lack the {keys[0]} of "
                    f"{file}, which is like it: widen the pattern, or give it a table of its own"
                )

    def _read(self, path: Path, like: Path) -> list[FileRun]:
        """A file's runs, read as the mapping says of the file `like`."""
        names = [like.name, like.as_posix()]
        options = self.mapping.own_options(*names).over(self.mapping)
        suffix = path.suffix.lower()
        if suffix in workbooks.WORKBOOKS or suffix in instruments.INSTRUMENTS:
            is_book = suffix in workbooks.WORKBOOKS
            read = workbooks.read_sheets if is_book else instruments.read_instrument
            runs = []
            for sheet, table in read(path, options).items():
                known = layouts.px4(sheet, options) if suffix == ".ulg" else None
                runs += self._runs(table, [*names, f"{like.name}:{sheet}"], known)
            return runs
        if suffix not in self.readers:
            return self._runs(read_table(path, options.hints), names)
        arrays = formats.read_arrays(path, self.readers[suffix])
        if layouts.is_export(arrays):
            self.patterns.update(self.mapping.matching(*names))
            if options.columns or {"axes", "flap", "skip_rows"} & options.model_fields_set:
                raise ValueError(f"{path} is a flapenv export: it takes no columns, axes or signs")
            origin = Origin(str(path), options, notes=["read as a flapenv export"])
            return list(layouts.exported_runs(arrays, origin))
        known = layouts.bayiz_cheng(arrays, options)
        table, unused = formats.tabulate(str(path), arrays, options.over(known or options))
        runs = self._runs(table, names, known, unused)
        if known:
            runs[0].origin.note("read as the layout of Bayiz and Cheng, with loads in wing axes")
        return runs

    def _runs(
        self,
        table: Table,
        names: list[str],
        known: FileOptions | None = None,
        unused: list[str] | None = None,
    ) -> list[FileRun]:
        own = self.mapping.own_options(*names)
        present = table.names + (unused or [])
        self.patterns.update(self.mapping.matching(*names))
        self.seen += present
        if not self.mapping.matching(*names):
            self.unmatched.add(table.source)
        options = own.over(self.mapping.over(known or FileOptions()))
        for channel, rule in options.columns.items():
            if rule is None:
                continue
            key = rule.key(channel)
            if isinstance(key, int) and unused is not None and f"column {key}" not in table.names:
                raise ValueError(f"{table.source}: say which array {channel} is in: {unused}")
            if locate(table, key) is not None:
                self.found.add(channel)
            elif channel in own.columns:
                raise ValueError(
                    f"{table.source} has no column {key!r} for {channel} among {listing(present)}"
                )
        return table_runs(table, Origin(table.source, options, unused=unused or []))

    def _tared(self, path: Path) -> list[FileRun]:
        runs = self._read(path, path)
        tares: dict[Path, FileRun] = {}
        for run in runs:
            origin = run.origin
            options = run.origin.options
            loads = [name for name in run.channels if _LOAD.match(name)]
            for file in filter(None, (options.tare_run, options.tare_file) if loads else ()):
                if file not in tares:
                    tares[file] = self._tare(self.folder / file, path, loads)
                tare = tares[file]
                if file == options.tare_run:
                    _subtract_run(run, tare, loads)
                    origin.note(f"tared row by row with {file}")
                else:
                    run.channels |= {n: run.channels[n] - tare.channels[n].mean() for n in loads}
                    origin.note(f"tared with the mean of {file}")
            if options.tare_s and loads:
                first, last = options.tare_s
                time = run.time - run.time[0]
                still = (time >= first) & (time <= last)
                if not still.any() or still.all():
                    raise ValueError(
                        f"{path}: tare_s must hold some but not all of its {time[-1]:.6g} s, "
                        "counted from the first row"
                    )
                run.channels |= {n: run.channels[n] - run.channels[n][still].mean() for n in loads}
                origin.note(f"tared with its mean from {first:g} to {last:g} s")
        return runs

    def _tare(self, path: Path, like: Path, loads: list[str]) -> FileRun:
        tare, *others = self._read(path, like)
        if others or not set(loads) <= tare.channels.keys():
            raise ValueError(f"{path}: a tare must be one episode, with {', '.join(loads)}")
        return tare


def _gain(rule: Column) -> tuple[float, float, float]:
    return rule.sign, rule.scale or 1.0, rule.zero


def _subtract_run(run: FileRun, tare: FileRun, loads: list[str]) -> None:
    """Take off the weight and inertia that the same motion gave without the fluid."""
    time = run.time - run.time[0]
    lasts = tare.time[-1] - tare.time[0]
    if lasts < time[-1] - JITTER * run.step or not run.step:
        raise ValueError(
            f"{tare.origin.file} lasts {lasts:.6g} s, too short to tare the {time[-1]:.6g} s of "
            f"{run.origin.file}"
        )
    count = round(time[-1] / run.step) + 1
    even = sample(tare, 0.0, run.step, count)
    for name in loads:
        values = even[name]
        if not run.even_step:
            values = interpolate(run.step * np.arange(count), values, time)
        run.channels[name] = run.channels[name] - values
