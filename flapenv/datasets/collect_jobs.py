"""Fly batches of seeds, here or on workers, and write their episodes in the seeds' order.

How much is flown, and in which batches, follows from the backend's declared cost alone.
"""

import contextlib
import json
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import flaplog
from flapenv.aero.protocol import UNDECLARED_COST
from flapenv.envs.core import BatchedEnv
from flapenv.envs.recorder import Recorder
from flapenv.kernels import threads
from flapenv.workers import Map, spread
from flaplog.files import new_file
from flaplog.progress import progress_bar

Flown = list[tuple[flaplog.Episodes, NDArray[np.str_]]]  # in parts, with why each is rejected
Workers = int | Literal["auto"] | None
MAX_EPISODES = 10_000_000
BUFFER_BYTES = 48_000_000  # written while the next batch flies
# Costs, in CPU seconds a wingbeat. From the first on, a batch is small, since a kill loses it. From
# the second on, each flight is a job of its own, and by default a dataset has only so many.
SLOW, COSTLY = UNDECLARED_COST / 3, 1.25 * UNDECLARED_COST
SLOW_BATCH = 8
# The CPU seconds of a costly dataset. Two cores then have 20 minutes for it, with training and
# evaluation.
COSTLY_SECONDS = 38 * 60
COSTLY_EPISODES = (10, 400)  # each split needs one, and a load model gains little from more
MIN_ACCEPTANCE = 0.02  # a run gives up below this share,
PATIENCE, COSTLY_PATIENCE = 1000, 20  # after so many attempts
_WAITING = Path("seed/.waiting")  # inside an array's folder, where Zarr does not look


def is_costly(core: BatchedEnv) -> bool:
    return core.engine.backend.cost > COSTLY


def batch_size(core: BatchedEnv, usual: int) -> int:
    """How many episodes are flown at once, if `usual` would be with a fast backend."""
    if is_costly(core):
        return 1
    return SLOW_BATCH if core.engine.backend.cost >= SLOW else usual


def affordable_episodes(core: BatchedEnv, beats: float) -> int:
    """The default size of a dataset in a costly backend, if its flights have so many beats."""
    return int(np.clip(COSTLY_SECONDS // (core.engine.backend.cost * beats), *COSTLY_EPISODES))


@dataclass(frozen=True)
class Where:
    """Where the jobs are flown: in this process, on local `workers`, or on a Dask cluster."""

    workers: int | None
    scheduler: str | None
    chosen: bool = False  # whether the workers stand in for the env's threads

    @staticmethod
    def choose(core: BatchedEnv, workers: Workers, scheduler: str | None) -> "Where":
        """With "auto", costly flights get a process for each of the env's threads."""
        if workers != "auto":
            return Where(workers, scheduler)
        if is_costly(core) and core.engine.threads > 1 and scheduler is None:
            return Where(core.engine.threads, None, chosen=True)
        return Where(None, scheduler)

    def keywords(self, given: dict[str, Any]) -> dict[str, Any]:
        """An env's keywords for each job. A worker has one thread, unless a user gave it more."""
        if self.chosen:
            return given | {"threads": 1}
        return {"threads": 1} | given if self.workers or self.scheduler else given


@dataclass(frozen=True)
class Collection:
    """A dataset to be filled.

    Attributes:
        episodes: How many it must hold.
        seed: Each seed owns 2**32 episode seeds, so two datasets share no episode.
        fly: Flies the episodes of some seeds. Each depends on its own seed alone.
        batch: How many seeds `fly` is given at once.
        beats: The mean length of an episode, in nominal wingbeats.
        core: An env like those that it flies.
        recorder: Says which channels it records.
        attrs: The dataset's attributes.
    """

    path: str | PathLike[str]
    episodes: int
    seed: int
    fly: Callable[[range], Flown]
    batch: int
    beats: float
    core: BatchedEnv
    recorder: Recorder
    attrs: dict[str, Any]

    def fill(self, where: Where, *, resume: bool, progress: bool) -> dict[str, Any]:
        """Fly until enough episodes are accepted, and return a summary."""
        began, costly = time.perf_counter(), is_costly(self.core)
        with (
            spread(where.workers, where.scheduler, ordered=not costly) as map_jobs,
            open_writer(self.path, self.core, self.recorder, self.attrs, resume) as writer,
        ):
            if writer.count > self.episodes:
                raise ValueError(
                    f"{self.path} already holds {writer.count:,} episodes, over {self.episodes:,}"
                )
            if progress and costly:
                print(self._forecast(self.episodes - writer.count, where), file=sys.stderr)
            counts: dict[str, Any] = {"total": self.episodes, "initial": writer.count}
            with progress_bar("collect", progress, unit="episode", **counts) as bar:
                tally = self._write(writer, map_jobs, bar)
        seconds = time.perf_counter() - began
        return {"path": str(self.path), "episodes": self.episodes, **tally, "seconds": seconds}

    def _write(self, writer: flaplog.Writer, map_jobs: Map, bar: "tqdm[Any]") -> dict[str, Any]:
        costly = is_costly(self.core)
        tally: dict[str, Any] = {"attempted": 0, "rejected": {}} | writer.progress
        while writer.count < self.episodes:
            first = (self.seed << 32) + tally["attempted"]
            seeds = range(first, first + self.episodes - writer.count)
            if costly:
                results = _one_by_one(self.fly, seeds, map_jobs, writer.path / _WAITING)
            else:
                batches = (seeds[k : k + self.batch] for k in range(0, len(seeds), self.batch))
                results = map_jobs(self.fly, batches)
            for parts in results:
                for flown, reasons in parts:
                    accepted, tally = _count(flown, reasons, self.episodes - writer.count, tally)
                    writer.append(accepted.packed(copy=False), tally)
                    if costly:
                        writer.commit()
                    bar.update(len(accepted))
                    _check_acceptance(writer.count, tally, COSTLY_PATIENCE if costly else PATIENCE)
        return tally

    def _forecast(self, flights: int, where: Where) -> str:
        minutes = flights * self.beats * self.core.engine.backend.cost / 60
        if where.scheduler:
            span = f"{minutes:.0f} CPU minutes, shared among the cluster's workers"
        else:
            cores = min(where.workers or 1, threads.available(), max(flights, 1))
            span = f"{max(minutes / cores, 1):.0f} min on {cores} core{'s' * (cores > 1)}"
        return (
            f"{flights} flights will take about {span}. Each is saved as it ends, and --resume "
            "continues a run that was stopped."
        )


def open_writer(
    path: str | PathLike[str],
    core: BatchedEnv,
    recorder: Recorder,
    attrs: dict[str, Any],
    resume: bool,
) -> flaplog.Writer:
    return flaplog.Writer(
        path,
        steps=recorder.steps,
        channels=recorder.channels,
        attrs=attrs,
        action_names=core.engine.action_names,
        resume=resume,
        buffer_bytes=BUFFER_BYTES,
    )


def _one_by_one(
    fly: Callable[[range], Flown], seeds: range, map_jobs: Map, folder: Path
) -> Iterator[Flown]:
    """Each seed's flight, in order. The caller must have committed one before it asks for more.

    A flight that ends before an earlier one waits in `folder`, where a resumed run finds it.
    """
    waiting = {int(file.stem) for file in folder.glob("*.npz")}
    finished = map_jobs(partial(_with_seed, fly), [seed for seed in seeds if seed not in waiting])
    for due in seeds:
        flown = _load(folder / f"{due}.npz") if due in waiting else None
        while flown is None:
            seed, result = next(finished)
            if seed == due:
                flown = result
            else:
                _save(result, folder / f"{seed}.npz")
                waiting.add(seed)
        yield flown
    for file in folder.glob("*"):  # with any that a kill left half written
        if file.suffix != ".npz" or int(file.stem) < seeds.stop:
            file.unlink()
    with contextlib.suppress(OSError):  # it is absent, or holds flights for a larger dataset
        folder.rmdir()


def _with_seed(fly: Callable[[range], Flown], seed: int) -> tuple[int, Flown]:
    return seed, fly(range(seed, seed + 1))


def _save(flown: Flown, path: Path) -> None:
    ((flight, reasons),) = flown
    labels = [each.tolist() for each in (flight.length, flight.end_reason, flight.seed, reasons)]
    with new_file(path) as file:
        np.savez(file, json.dumps([list(flight.channels), *labels]), *flight.channels.values())


def _load(path: Path) -> Flown:
    with np.load(path) as file:
        about, *channels = file.values()
    names, length, end_reason, seed, reasons = json.loads(str(about))
    flight = flaplog.Episodes(dict(zip(names, channels, strict=True)), length, end_reason, seed)
    return [(flight, np.array(reasons))]


def _count(
    flown: flaplog.Episodes, reasons: NDArray[np.str_], wanted: int, tally: dict[str, Any]
) -> tuple[flaplog.Episodes, dict[str, Any]]:
    """The first `wanted` accepted episodes, and the tally up to the last of them."""
    reasons = reasons[: np.searchsorted(np.cumsum(reasons == ""), wanted) + 1]
    rejected = Counter(tally["rejected"]) + Counter(reasons[reasons != ""].tolist())
    after = {
        "attempted": tally["attempted"] + len(reasons),
        "rejected": dict(sorted(rejected.items())),
    }
    accepted = np.flatnonzero(reasons == "")
    return flown if len(accepted) == len(flown) else flown.select(accepted), after


def _check_acceptance(accepted: int, tally: dict[str, Any], patience: int) -> None:
    if tally["attempted"] >= patience and accepted < MIN_ACCEPTANCE * tally["attempted"]:
        raise ValueError(
            f"only {accepted} of {tally['attempted']:,} episodes passed screening "
            f"({tally['rejected']}): a vehicle that is unstable open loop needs the vertical or "
            "the fixed mount"
        )
