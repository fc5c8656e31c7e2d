"""Train one policy for each of several seeds."""

import functools
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from flapenv import checks, rl
from flapenv.make import TaskLike
from flapenv.reports.folders import result_folder
from flapenv.vehicles.files import load_vehicle
from flapenv.workers import spread
from flaplog.files import made_elsewhere, write_folder


def train_seeds(
    task: TaskLike,
    out: str | PathLike[str],
    seeds: Sequence[int],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    resume: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Each goes to `out`/seed-N when it has finished. `resume` trains those that are missing.

    `options` are those of `flapenv.rl.train`.
    """
    folder = Path(out) if resume else result_folder(out, "")
    wanted = {checks.whole("each of seeds", seed, 0, 2**32 - 1): f"seed-{seed}" for seed in seeds}
    missing = [seed for seed, name in wanted.items() if not (folder / name).exists()]
    if options.get("vehicle"):
        options["vehicle"] = load_vehicle(options["vehicle"])
    if workers or scheduler:
        options = {"threads": 1} | options | {"progress": False}
    runs = []
    with spread(workers, scheduler) as map_jobs:
        finished = map_jobs(functools.partial(_train, task, options), missing)
        for seed, (result, files) in zip(missing, finished, strict=True):
            write_folder(folder / wanted[seed], files)
            runs.append(result | {"policy": str(folder / wanted[seed])})
    return {"runs": runs, "policies": [str(folder / name) for name in wanted.values()]}


def _train(task: TaskLike, options: dict[str, Any], seed: int) -> tuple[Any, dict[str, bytes]]:
    return made_elsewhere(lambda out: rl.train(task, out, seed=seed, **options))
