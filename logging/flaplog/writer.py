"""Writing a dataset so that a kill, a power cut or a full disk leaves every commit whole."""

from __future__ import annotations

import functools
import itertools
import json
import os
import threading
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from flaplog import files, reader, stopping
from flaplog.channels import CHANNELS, Channel, channels_of
from flaplog.episodes import Episodes, split_of
from flaplog.layout import FORMAT_VERSION, METADATA, Layout, check_layout, defined, encode, group

COMMIT_SECONDS, MAX_COMMIT_SECONDS = 2.0, 5.0
# Inside an array's folder: Zarr warns about strange files in a group's.
_LOCK, _DRAFT = Path("valid/.lock"), Path("valid/.partial")


@dataclass(frozen=True)
class _Batch:
    """Buffered episodes, without padding, and the progress that they bring the dataset to."""

    start: int  # index in the dataset of the first
    rows: dict[str, NDArray[Any]]  # valid rows of all, end to end
    labels: dict[str, NDArray[Any]]  # length, end_reason, seed and split of each
    progress: dict[str, Any]

    @functools.cached_property
    def size(self) -> int:
        return sum(values.nbytes for values in self.rows.values())

    @property
    def stop(self) -> int:
        return self.start + len(self.labels["length"])


class Writer:
    """Appends episodes to a new dataset or, with `resume`, to one begun with the same settings.

    An append is committed whole, together with its `progress`, or not at all. That happens within
    seconds, and before the process ends, whether or not the writer is closed.

    `steps` is the most rows of an episode, and `attrs` should hold `sample_period` in seconds.
    `channels` names standard channels and `extra_...` ones, or maps any names to their `Channel`. A
    full chunk waits for its commit until `buffer_bytes` are buffered, or those seconds are over.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        *,
        steps: int,
        channels: Iterable[str] | Mapping[str, Channel],
        attrs: Mapping[str, Any],
        action_names: Iterable[str] = (),
        resume: bool = False,
        buffer_bytes: int = 0,
    ) -> None:
        from importlib.metadata import version

        self.path, self._buffer_bytes = Path(path).absolute(), buffer_bytes
        names = defined(channels)
        actions = list(action_names) if "action" in names else []
        if "action" in names and not actions:
            raise ValueError("the action channel needs action_names")
        if steps < 1:
            raise ValueError(f"steps must be at least 1, not {steps}")
        self._layout = Layout(int(steps), names, actions)
        self._attrs = _plain(
            {**attrs, "format_version": FORMAT_VERSION, "package_version": version("flapenv")}
        )
        self._attrs.pop("progress", None)

        self._claim(resume)
        self._lock = files.lock(self.path / _LOCK, f"another writer has {self.path} open")
        try:
            for draft in self.path.glob(f"{_DRAFT}*"):
                draft.unlink()
            # The first batch is committed already: the episodes of the last, unfilled chunk.
            self._batches = [self._resume() if (self.path / METADATA).exists() else self._create()]
            self._publish(self._batches[0], (), files.in_threads)
        except BaseException:
            self._lock.release()
            raise
        self._due = time.monotonic() + COMMIT_SECONDS
        self._process, self._closed = os.getpid(), False
        # Re-entrant, since a signal handler or a finalizer may call in during a commit.
        self._mutex, self._committing = threading.RLock(), False
        self._timer: threading.Thread | None = None
        stopping.guard(self, Writer._commit_last)

    @property
    def count(self) -> int:
        """Episodes found on resuming, plus those appended since."""
        return self._batches[-1].stop

    @property
    def progress(self) -> dict[str, Any]:
        """A copy of the last progress given, which belongs with `count`. Empty at first."""
        return _plain(self._batches[-1].progress)

    def append(self, episodes: Episodes, progress: Mapping[str, Any] | None = None) -> None:
        """Copy episodes to the buffer, and commit if a chunk is full or a commit is due."""
        if self._process != os.getpid():
            raise ValueError(f"{self.path} was opened by another process: open one in each worker")
        with self._mutex:
            if self._closed:
                raise ValueError(f"the writer of {self.path} is closed")
            reached = self._batches[-1].progress if progress is None else _plain(progress)
            self._batches.append(self._pack(self.count, episodes, reached))
            exiting = not threading.main_thread().is_alive()
            if self._timer is None and not exiting:
                timer = threading.Thread(target=self._commit_when_due, daemon=False)
                timer.start()
                self._timer = timer
            full = self.count - self._batches[0].start >= self._layout.chunk_episodes
            full = full and sum(batch.size for batch in self._batches) >= self._buffer_bytes
            if full or exiting or time.monotonic() >= self._due:
                self.commit()

    def commit(self) -> None:
        """Put all appended episodes on disk. If that fails they stay buffered, to try again."""
        if self._process != os.getpid():  # a forked child's copy: the episodes are its parent's
            return
        with self._mutex:
            if not self._committing:
                try:
                    self._committing = True
                    self._commit(files.in_threads)
                finally:
                    self._committing = False

    def close(self) -> None:
        """Commit, and let another writer resume the dataset."""
        if self._process != os.getpid():
            return
        with self._mutex:
            if self._closed or self._committing:
                return
            try:
                self.commit()  # if Ctrl-C cuts this short, the timer finishes it
            except OSError:
                self._release()
                raise
            self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _release(self) -> None:
        self._closed = True
        del self._batches[1:]
        self._lock.release()
        stopping.unguard(self)

    def _commit_when_due(self) -> None:
        """The timer's thread. It is no daemon, so every orderly exit waits for it.

        That holds in a `multiprocessing` worker too, where `atexit` handlers do not run.
        """
        retry = 0.0
        while True:
            time.sleep(0.05)
            with self._mutex:
                exiting = not threading.main_thread().is_alive()
                timer, self._timer = self._timer, None
                if exiting or time.monotonic() >= max(self._due, retry):
                    try:
                        self.commit()
                    except OSError as error:  # the next append tries too, and raises
                        warnings.warn(f"episodes are not saved yet: {error}", stacklevel=1)
                        retry = time.monotonic() + COMMIT_SECONDS
                if exiting or len(self._batches) == 1:
                    return
                self._timer = timer

    def _commit_last(self) -> None:
        """As a signal ends the process. It may have broken into a commit, which never goes on."""
        if self._process == os.getpid():
            with self._mutex:
                self._commit(map)

    def _commit(self, each: files.Map) -> None:
        batches = self._batches[:]
        if len(batches) == 1:
            return
        began, size = time.monotonic(), self._layout.chunk_episodes
        start, last = batches[0].start, batches[-1]
        rows = _join([batch.rows for batch in batches])
        labels = _join([batch.labels for batch in batches])
        offsets = np.concatenate([[0], np.cumsum(labels["length"])])

        def chunks() -> Iterator[tuple[str, bytes]]:
            for first in range(0, last.stop - start, size):
                block = {name: values[first : first + size] for name, values in labels.items()}
                yield from self._chunks(start + first, block, rows, offsets[first:])

        self._publish(last, chunks(), each)
        done = (last.stop - start) // size * size
        tail = {name: values[offsets[done] :].copy() for name, values in rows.items()}
        tail_labels = {name: values[done:] for name, values in labels.items()}
        self._batches[: len(batches)] = [_Batch(start + done, tail, tail_labels, last.progress)]
        # Timed commits rewrite the unfilled chunk: keep them to about a tenth of the time.
        now = time.monotonic()
        self._due = now + min(max(COMMIT_SECONDS, 10 * (now - began)), MAX_COMMIT_SECONDS)

    def _claim(self, resume: bool) -> None:
        """Make the folder, or check that it is ours before anything is put into it."""
        try:
            self.path.mkdir(parents=True)
        except FileExistsError:
            if not resume:
                raise FileExistsError(
                    f"{self.path} exists already: choose another path, or resume it"
                ) from None
            # What a kill during creation can leave: no root file, and no episode.
            begun = {self.path / _LOCK, self.path / "action_name/c.0"}
            begun.update(self.path.glob(f"{_DRAFT}*"))
            for name in self._layout.arrays(0):
                begun |= {self.path / name, self.path / name / METADATA}
            if not self.path.is_dir() or any(file not in begun for file in self.path.rglob("*")):
                check_layout(self.path)
        (self.path / _LOCK.parent).mkdir(exist_ok=True)

    def _create(self) -> _Batch:
        layout = self._layout
        for name in layout.arrays(0):
            (self.path / name).mkdir(exist_ok=True)
        files.sync(self.path)
        files.sync(self.path.parent)
        actions = np.array(layout.action_names, object)
        if len(actions):
            self._put([("action_name/c.0", encode(actions, len(actions)))], map)
        empty = {name: np.empty((0, 0, *self._row_shape(name))) for name in layout.channels}
        none = np.empty(0, np.int64)
        return self._pack(0, Episodes(empty, none, none, none), {})

    def _resume(self) -> _Batch:
        data, layout = reader.open(self.path), self._layout
        found = dict(data.attrs)
        progress = found.pop("progress", {})
        found["steps"] = data.sizes["step"]
        found["channels"] = presence(channels_of(data))
        found["action_names"] = data["action_name"].values.tolist() if "action" in data else []
        wanted = self._attrs | vars(layout)
        wanted["channels"] = presence(layout.channels)
        if changes := differences(found, wanted, "there", "here"):
            raise ValueError(f"cannot resume {self.path}: {changes}")
        start = data.sizes["episode"] // layout.chunk_episodes * layout.chunk_episodes
        data = data.isel(episode=slice(start, None))
        labels = [data[name].values for name in ("length", "end_reason", "seed", "split")]
        data = data.isel(step=slice(labels[0].max(initial=0)))
        channels = {name: data[name].values for name in layout.channels}
        return self._pack(start, Episodes(channels, *labels), progress)

    def _row_shape(self, name: str) -> tuple[int, ...]:
        return (len(self._layout.action_names),) if name == "action" else ()

    def _pack(self, start: int, episodes: Episodes, progress: dict[str, Any]) -> _Batch:
        layout, valid, rows = self._layout, episodes.valid, {}
        if odd := sorted(episodes.channels.keys() ^ set(layout.channels)):
            raise ValueError(f"the episodes and the dataset differ in the channels {odd}")
        if episodes.rows > layout.steps:
            raise ValueError(f"an episode has {episodes.rows} rows; {layout.steps} fit the dataset")
        for name, values in episodes.channels.items():
            if values.shape[2:] != self._row_shape(name):
                raise ValueError(
                    f"a row of {name!r} has shape {values.shape[2:]}, not {self._row_shape(name)}"
                )
            dtype = layout.channels[name].dtype
            rows[name] = values[:, : valid.shape[1]][valid].astype(dtype, copy=False)
        index = start + np.arange(len(episodes))
        labels = {
            "length": episodes.length.copy(),
            "end_reason": np.array([str(reason) for reason in episodes.end_reason], object),
            "seed": episodes.seed.copy(),
            "split": (split_of(index) if episodes.split is None else episodes.split).astype(object),
        }
        return _Batch(start, rows, labels, progress)

    def _chunks(
        self,
        start: int,
        labels: dict[str, NDArray[Any]],
        rows: dict[str, NDArray[Any]],
        offsets: NDArray[np.int64],
    ) -> Iterator[tuple[str, bytes]]:
        """The files of one chunk of episodes, whose first rows lie at `offsets` in `rows`."""
        size, width = self._layout.chunk_episodes, self._layout.chunk_steps
        block, length = start // size, labels["length"][:, None]
        for name, values in labels.items():
            yield f"{name}/c.{block}", encode(values, size)
        for column, first in enumerate(range(0, self._layout.steps, width)):
            # Chunks of padding alone are all alike, so only the first is encoded.
            if first - width < length.max():
                step = np.arange(first, first + width)
                source = offsets[: len(length), None] + np.minimum(step, length - 1)
                column_files = {
                    name: encode(rows[name].take(source, axis=0), size) for name in rows
                }
                column_files["valid"] = encode(step < length, size)
            for name, content in column_files.items():
                yield f"{name}/c.{block}.{column}{'.0' * len(self._row_shape(name))}", content

    def _publish(self, last: _Batch, chunks: Iterable[tuple[str, bytes]], each: files.Map) -> None:
        """Write chunks and declare them. Replacing the root, last, is the commit."""
        arrays = self._layout.arrays(last.stop)
        shapes = ((f"{name}/{METADATA}", _json(metadata)) for name, metadata in arrays.items())
        self._put(itertools.chain(chunks, shapes), each)
        attrs = self._attrs | ({"progress": last.progress} if last.progress else {})
        self._put([(METADATA, _json(group(attrs, arrays)))], map)

    def _put(self, contents: Iterable[tuple[str, bytes]], each: files.Map) -> None:
        """Replace files, and return once they are on the disk.

        No name changes before its new content is safe: the unfilled chunk holds earlier commits.
        """
        targets: dict[Path, Path] = {}

        def drafts() -> Iterator[Path]:
            for index, (key, content) in enumerate(contents):
                draft = self.path / f"{_DRAFT}{index}"
                targets[draft] = self.path / key
                draft.write_bytes(content)
                yield draft

        try:
            list(each(files.sync, drafts()))
            for draft, target in targets.items():
                draft.replace(target)
            list(each(files.sync, {target.parent for target in targets.values()}))
        except OSError as error:
            for draft in targets:
                draft.unlink(missing_ok=True)
            raise OSError(error.errno, error.strerror, str(self.path)) from None


def _join(parts: list[dict[str, NDArray[Any]]]) -> dict[str, NDArray[Any]]:
    filled = [part for part in parts if any(map(len, part.values()))]
    if len(filled) == 1:  # spares a copy of one very long episode
        return filled[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _json(value: Mapping[str, Any]) -> bytes:
    def convert(item: object) -> Any:
        if isinstance(item, np.ndarray | np.generic):
            return item.tolist()
        if isinstance(item, PathLike):
            return str(item)
        raise ValueError(f"{item!r} cannot be stored in a dataset's attributes, which are JSON")

    return json.dumps(dict(value), default=convert).encode()


def _plain(value: Mapping[str, Any]) -> dict[str, Any]:
    """A deep copy as JSON would return it. JSON has no NaN or Infinity, so they become text."""
    return dict(json.loads(_json(value), parse_constant=str))


def presence(channels: Mapping[str, Channel]) -> dict[str, str]:
    """For `differences`: all that must agree for two sets of channels to share a dataset."""
    return {
        name: "present" + f" in {units} as {dtype}" * (name not in CHANNELS)
        for name, (units, _, dtype) in channels.items()
    }


def differences(one: Mapping[str, Any], other: Mapping[str, Any], there: str, here: str) -> str:
    """In words, how two sets of attributes differ. `there` and `here` say where each is from."""

    def walk(one: Mapping[str, Any], other: Mapping[str, Any], prefix: str) -> Iterator[str]:
        for key in {**one, **other}:
            first, second = one.get(key, "absent"), other.get(key, "absent")
            if isinstance(first, dict) and isinstance(second, dict):
                yield from walk(first, second, f"{prefix}{key}.")
            elif first != second:
                yield f"{prefix}{key} is {first} {there} but {second} {here}"

    return "; ".join(walk(one, other, ""))
