"""Run a timing study, and write its tables and its page."""

import json
from collections.abc import Iterator
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import tomlkit

from flapenv import intervals
from flapenv.envs.loop.settings import Compute
from flapenv.reports.folders import result_folder, to_json
from flapenv.timing import margin, truth
from flapenv.timing.linear import linear_margin
from flapenv.timing.page import timing_page
from flapenv.timing.pilots import in_whole_steps, measure_compute
from flapenv.timing.progress import open_progress
from flapenv.timing.repeating import versions, written_out
from flapenv.timing.study import Pilot, Study, StudyLike, read_study
from flapenv.timing.sweep import STAGES, Flier, Line, Row, Wanted
from flapenv.timing.tuning import tune
from flapenv.vehicles.files import VehicleLike, load_vehicle
from flapenv.vehicles.placeholder import Placeholder
from flapenv.workers import spread
from flaplog.exporting import inert
from flaplog.files import new_folder


def timing_study(
    study: StudyLike = "inverse",
    out: str | PathLike[str] | None = None,
    *,
    vehicle: VehicleLike | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    measure: bool = False,
    resume: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Sweep a study's loop delays for each of its controllers.

    Args:
        study: A shipped name, a TOML file or a dict with the keys of `Study`, or the output of an
            earlier study to repeat.
        out: A new folder for `timing.html`, `timing.csv`, `timing.json` and `study.toml`.
        vehicle: In place of the study's. Swept periods move to its nearest env step.
        seed: The first seed, in place of the study's.
        seeds: Their number, likewise.
        measure: Time each controller on this machine, from observation to command, in place of the
            study's compute time. A `scale` in the study still applies.
        resume: Finish the same study where it was interrupted in `out`.
        workers: A number of local processes.
        scheduler: Or the address of a Dask scheduler.
        progress: Show a progress bar.

    Returns:
        A dict. Under `controllers` it has each one's results, and under `points` those of each
            delay.

        - `delay_margin_ms` is the largest added delay up to which 90% of flights pass. It is None
          if the smallest delay fails, and `margin_is_lower_bound` says that none is known to.
        - `delay_margin_interval_ms` is its 95% interval, with None for an end that the sweep does
          not reach.
        - `linear_delay_margin_ms` is the added delay at which small motions about the nominal
          vehicle's trim begin to grow, at the worst phase of the stroke. It exists for a controller
          that feeds back only the body's motion, without a predictor.
        - `comparisons` has each controller's margin and error less the first one's, with intervals
          from paired seeds.
        - `truth` has the physics' flights near a surrogate's margin, and whether it `agrees`.
        - `pass_rate`, `crash_rate` and `unknown_rate` are shares of the seeds, with Wilson's
          interval. A flight that leaves a surrogate's range is unknown.
        - `rms_error` is the survivors' mean, with Student's interval.
        - `age_median_ms` and `age_p99_ms` run from a reading to its command's taking force.
        - `stage_ms` has each stage's mean, and `forward_ms` the bare forward pass.
    """
    if resume and out is None:
        raise ValueError("resume needs out, the folder of the interrupted study")
    plan = _changed(read_study(study), vehicle, seed, seeds)
    folder = result_folder(out, "flapenv-timing")
    if workers or scheduler:
        plan = plan.model_copy(update={"env": {"threads": 1} | plan.env})
    fliers = [Flier(plan, name, pilot) for name, pilot in plan.controllers.items()]
    if plan.sweep.chunk_length and not any(flier.plans_ahead for flier in fliers):
        raise ValueError("no controller of this study plans ahead, so chunk_length cannot be swept")
    settings = written_out(plan, fliers) | {"measure": measure, "version": versions()}
    with spread(workers, scheduler) as map_jobs, open_progress(folder, settings, resume) as kept:
        for k, flier in enumerate(fliers if measure else ()):
            typical = flier.with_options(flier.pilot.candidates()[0]).pilot
            times = kept.kept(("measure", k), partial(measure_compute, plan, typical))
            fliers[k] = Flier(plan, flier.name, _measured(plan, flier.pilot, *times))
        courses = [_Course(flier) for flier in fliers]
        kept.fly([course.plan() for course in courses], map_jobs, progress)
        traces = {f.name: f"trace-{k}.csv" for k, f in enumerate(fliers, 1) if measure}
        result = _result(courses, traces) | {"study": written_out(plan, fliers)}
        with new_folder(folder) as draft:
            for flier in fliers if measure else ():
                trace = pd.DataFrame({"compute_ms": (flier.pilot.compute or Compute()).trace_ms})
                trace.to_csv(draft / traces[flier.name], index=False)
            table = pd.DataFrame(result["points"])
            table["controller"] = table["controller"].map(inert)
            table.to_csv(draft / "timing.csv", index=False)
            (draft / "timing.json").write_text(to_json(result))
            (draft / "study.toml").write_text(tomlkit.dumps(result["study"]), encoding="utf-8")
            timing_page(json.loads(to_json(result))).write(draft / "timing.html")
    return result | {"out": str(folder)}


def _changed(
    plan: Study, vehicle: VehicleLike | None, seed: int | None, seeds: int | None
) -> Study:
    """Vehicles are read here, since a worker may not see their files."""

    def loaded(env: dict[str, Any]) -> dict[str, Any]:
        return env | ({"vehicle": load_vehicle(env["vehicle"])} if env.get("vehicle") else {})

    for name, pilot in plan.controllers.items():
        if vehicle is not None and "vehicle" in pilot.env:
            raise ValueError(
                f"the controller {name} has an env.vehicle of its own: take that out of the study "
                "to fly it with another vehicle"
            )
    changes: dict[str, Any] = {k: v for k, v in (("seed", seed), ("seeds", seeds)) if v is not None}
    changes["env"] = loaded(
        plan.env | ({} if vehicle is None else {"vehicle": load_vehicle(vehicle)})
    )
    changes["controllers"] = {
        name: pilot.model_copy(update={"env": loaded(pilot.env)})
        for name, pilot in plan.controllers.items()
    }
    plan = Study.parse(dict(plan) | changes, "study")
    return plan if vehicle is None else in_whole_steps(plan)


def _measured(plan: Study, pilot: Pilot, trace_ms: list[float], forward_ms: float | None) -> Pilot:
    compute = Compute(trace_ms=tuple(trace_ms), scale=(pilot.compute or plan.loop.compute).scale)
    return pilot.model_copy(update={"compute": compute, "forward_ms": forward_ms})


class _Course:
    """One controller's way through a study."""

    def __init__(self, flier: Flier) -> None:
        self.flier, self.lines, self._checked = flier, list[Line](), list[Line]()

    def plan(self) -> Iterator[Wanted]:
        study = self.flier.study
        if self.flier.pilot.tune:
            self.flier = self.flier.with_options((yield from tune(self.flier)))
        real = truth.truth_of(self.flier)
        self.lines = [Line(self.flier, study.seed, *line[0][1:]) for line in study.lines()]
        own, delays = self.lines[0], sorted(set(study.sweep.delay_ms))
        yield [(line, delay, study.first_seeds) for line in self.lines for delay in delays]
        sample_ms, counts = self.flier.sample_ms, (study.first_seeds, study.most_seeds)
        for wanted in margin.search(own.verdicts, sample_ms, *counts):
            yield [(own, delay, seeds) for delay, seeds in wanted.items()]
        if real:
            self._checked = [Line(flier, study.seed) for flier in (self.flier, real)]
            yield truth.near_margin(margin.read_margin(own.verdicts).value, *self._checked)

    def summary(self) -> Row:
        flier, line = self.flier, self.lines[0]
        found, smallest = margin.read_margin(line.verdicts), min(line.verdicts)
        stages = {stage: line.timing[smallest][f"{stage}_ms"] for stage in STAGES}
        held = [d for d in line.verdicts if found.value is not None and d <= found.value]
        return {
            "delay_margin_ms": found.value,
            "delay_margin_interval_ms": [found.low, found.high],
            "delay_margin_wingbeats": None
            if isinstance(flier.vehicle, Placeholder)  # logs show no wingbeat
            else found.value and found.value / 1000 * flier.vehicle.stroke.frequency,
            "margin_is_lower_bound": found.is_lower_bound,
            "linear_delay_margin_ms": linear_margin(flier, sum(stages.values()) - smallest),
            "seeds": max(map(len, line.verdicts.values())),
            "error_bound": flier.bound,
            "tuned": {name: flier.pilot.options[name] for name in flier.pilot.tune},
            "median_age_at_margin_ms": line.timing[max(held)]["age_median_ms"] if held else None,
            "forward_ms": flier.pilot.forward_ms,
            "stage_ms": stages,
            "timeline_ms": line.timing[smallest]["timeline_ms"],
            "truth": truth.side_by_side(*self._checked) if self._checked else None,
        }


def _result(courses: list[_Course], traces: dict[str, str]) -> dict[str, Any]:
    first = courses[0].flier
    found = {course.flier.name: course.summary() for course in courses}
    margins = ("delay_margin_ms", "delay_margin_interval_ms", "linear_delay_margin_ms")
    return {
        "task": first.config["id"],
        "seed": first.study.seed,
        "seeds": first.study.first_seeds,
        "error_bound": first.bound,
        "tolerance": None if first.bound or not first.has_error else first.tolerance,
        "error_units": first.units,
        **{key: {name: each[key] for name, each in found.items()} for key in margins},
        "controllers": {name: each | {"trace": traces.get(name)} for name, each in found.items()},
        "comparisons": [_compared(c.lines[0], courses[0].lines[0]) for c in courses[1:]],
        "points": [row for course in courses for line in course.lines for row in line.rows()],
        "versions": versions(),
    }


def _compared(line: Line, first: Line) -> Row:
    """A controller less the first one, seed by seed. The error is at the smallest delay."""
    own, other = (margin.read_margin(each.verdicts).value for each in (line, first))
    row: Row = {"controller": line.flier.name, "against": first.flier.name}
    row["margin_difference_ms"] = None if own is None or other is None else own - other
    row["margin_difference_interval_ms"] = margin.difference(line.verdicts, first.verdicts)
    if line.flier.has_error:
        errors = [each.errors[min(each.errors)] for each in (line, first)]
        change = np.subtract(*(each[: min(map(len, errors))] for each in errors))
        row |= intervals.mean(change[np.isfinite(change)]).named("rms_error_difference")
    return row
