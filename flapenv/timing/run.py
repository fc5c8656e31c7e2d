"""Run a timing study, and write its tables and its page."""

import itertools
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from flapenv.envs.loop.settings import Compute
from flapenv.reports.folders import result_folder, to_json
from flapenv.timing.page import timing_page
from flapenv.timing.pilots import in_whole_steps, measure_compute
from flapenv.timing.study import Point, StudyLike, read_study
from flapenv.timing.sweep import Row, Sweeper
from flapenv.vehicles.files import VehicleLike, load_vehicle
from flapenv.workers import spread
from flaplog.exporting import inert
from flaplog.files import new_folder


def timing_study(
    study: StudyLike = "inverse",
    out: str | PathLike[str] | None = None,
    *,
    vehicle: VehicleLike | None = None,
    measure: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Sweep a study's loop delays for each of its controllers. `out` is a new folder.

    `vehicle` takes the place of the study's, and swept periods move to its nearest env step.
    `measure` times each controller on this machine, in place of the study's compute time, and
    saves the traces so that the run can be repeated. A `scale` in the study still applies.
    """
    plan = read_study(study)
    if design := vehicle or plan.env.get("vehicle"):  # read here: a worker may not see its file
        plan = plan.model_copy(update={"env": plan.env | {"vehicle": load_vehicle(design)}})
    if vehicle:
        plan = in_whole_steps(plan)
    folder, pilots, traces = result_folder(out, "flapenv-timing"), dict(plan.controllers), {}
    for number, (name, pilot) in enumerate(plan.controllers.items() if measure else (), 1):
        trace, forward_ms = measure_compute(plan, pilot)
        compute = Compute(
            trace_ms=tuple(trace.round(4)), scale=(pilot.compute or plan.loop.compute).scale
        )
        pilots[name] = pilot.model_copy(update={"compute": compute, "forward_ms": forward_ms})
        traces[name] = f"trace-{number}.csv"
    if workers or scheduler:
        plan = plan.model_copy(update={"env": {"threads": 1} | plan.env})
    shown = progress and not (workers or scheduler)
    sweepers = {name: Sweeper(plan, name, pilot, shown) for name, pilot in pilots.items()}
    jobs = list(itertools.product(sweepers.values(), plan.lines()))
    with spread(workers, scheduler) as map_jobs:
        lines = list(
            tqdm(map_jobs(_fly, jobs), "sweeps", len(jobs), leave=False, disable=not progress)
        )
    own = zip(sweepers.items(), lines[:: len(plan.lines())], strict=True)
    found = {name: sweeper.summary(line) for (name, sweeper), line in own}
    first = next(iter(sweepers.values()))
    result = {
        "task": plan.task,
        "seeds": plan.seeds,
        "error_bound": first.bound,
        "error_units": first.units,
        "delay_margin_ms": {name: each["delay_margin_ms"] for name, each in found.items()},
        "controllers": {name: each | {"trace": traces.get(name)} for name, each in found.items()},
        "points": [
            {k: v for k, v in row.items() if k != "timeline_ms"} for line in lines for row in line
        ],
    }
    with new_folder(folder) as draft:
        for name, file in traces.items():
            measured = pilots[name].compute or Compute()
            pd.DataFrame({"compute_ms": measured.trace_ms}).to_csv(draft / file, index=False)
        table = pd.DataFrame(result["points"])
        table["controller"] = table["controller"].map(inert)
        table.to_csv(draft / "timing.csv", index=False)
        (draft / "timing.json").write_text(to_json(result))
        timing_page(result).write(draft / "timing.html")
    return result | {"out": str(Path(folder))}


def _fly(job: tuple[Sweeper, list[Point]]) -> list[Row]:
    return job[0].fly_line(job[1])
