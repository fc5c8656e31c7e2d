"""Fly many delays and seeds of one controller as one batch, and keep what came of them."""

import copy
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flapenv import checks, intervals
from flapenv.control.flying import Flights, commands, fly
from flapenv.engine.ends import End
from flapenv.envs.common import episode_steps
from flapenv.envs.loop.clock import COUNTS, STAMPS
from flapenv.tasks.flight import Flight
from flapenv.timing.margin import FAIL, PASS, PASSING_SHARE, UNKNOWN
from flapenv.timing.pilots import make_env, make_pilot
from flapenv.timing.study import FIRST_SEEDS, Pilot, Point, Study

BATCH_ENVS = 2048
BATCH_STEPS = 4_000_000  # env steps flown at once, which bounds the memory of their timestamps
TIMELINE_TICKS = 3
STAGES = ("sensor", "uplink", "scheduling", "compute", "command", "downlink", "actuator")
Row = dict[str, Any]


class Piece(NamedTuple):
    point: Point
    first_seed: int
    seeds: int
    timed: bool  # whether its commands' times are kept


class Flier:
    """A controller in its env. Making one refuses a wrong loop, env or controller."""

    def __init__(self, study: Study, name: str, pilot: Pilot) -> None:
        self.study, self.name, self.pilot = study, name, pilot
        loops = [study.loop_at(pilot, line[0]) for line in study.lines()]
        env = make_env(study, pilot, loops[:1])
        core, task = env.core, env.core.task
        made, *_ = [make_pilot(self.with_options(each).pilot, env) for each in pilot.candidates()]
        make_env(study, pilot, loops)
        core.reset(core.everyone)
        self.plans_ahead = np.shape(commands(core, made))[1:-1] > (1,)
        self.vehicle, self.config, self.units = env.vehicle, core.config, task.error_units
        self.sample_ms, self.steps = 1000 * env.sample_period, episode_steps(core)
        self.batch = max(FIRST_SEEDS, min(BATCH_ENVS, BATCH_STEPS // self.steps))
        self.has_error, self.tolerance = core.runner.has_error, task.tolerance(env.vehicle)
        if study.error_bound and not self.has_error:
            raise ValueError(f"{core.config['id']} has no error: leave error_bound out")
        followed = type(task).error is Flight.error
        self.bound = study.error_bound or (env.vehicle.wing.length if followed else None)
        own = env.end_reasons[End.GROUND :]
        self._ends = [
            env.end_reasons.index(checks.one_of("passing end", reason, own))
            for reason in study.passing_ends
        ]

    def with_options(self, options: dict[str, Any]) -> "Flier":
        other = copy.copy(self)
        other.pilot = self.pilot.model_copy(update={"options": self.pilot.options | options})
        return other

    def fly(self, pieces: Sequence[Piece]) -> list[Row]:
        """What came of each piece, as JSON can hold it."""
        study, sizes = self.study, [piece.seeds for piece in pieces]
        loops = [study.loop_at(self.pilot, piece.point) for piece in pieces]
        each = [loop for loop, size in zip(loops, sizes, strict=True) for _ in range(size)]
        env = make_env(study, self.pilot, each)
        core, loop = env.core, env.core.loop
        assert loop is not None
        timed = np.flatnonzero(np.repeat([piece.timed for piece in pieces], sizes))
        stamps = np.full((self.steps, len(timed), len(STAMPS)), np.nan)
        ticking = np.zeros((len(timed), 1), bool)

        def watch(step: int) -> None:
            np.copyto(stamps[step - 1], loop.stamps[timed], where=ticking)
            ticking[:, 0] = loop.states["ticking"][timed]

        seeds = np.concatenate([piece.first_seed + np.arange(piece.seeds) for piece in pieces])
        flights = fly(core, make_pilot(self.pilot, env), seeds, watch=watch if len(timed) else None)
        outcomes, found = self._judge(flights), []
        for k, own in enumerate(np.split(np.arange(core.size), np.cumsum(sizes)[:-1])):
            found.append({name: values[own].tolist() for name, values in outcomes.items()})
            if pieces[k].timed:
                times = stamps[:, np.isin(timed, own)] * self.sample_ms
                counts = {name: float(loop.states[name][own].mean()) for name in COUNTS}
                found[-1]["timing"] = counts | _timing(times, loops[k].sensor_delay_ms)
        return found

    def _judge(self, flights: Flights) -> dict[str, NDArray[Any]]:
        reached = np.isin(flights.end, self._ends)
        finished = flights.survived | reached
        errors = np.where(finished, flights.figures.get("rms_error", 0.0), np.nan)
        passed = errors < self.bound if self.bound else flights.succeeded | reached
        verdicts = np.select([passed, flights.unknown], [PASS, UNKNOWN], FAIL)
        return {"verdicts": verdicts, "errors": errors}


@dataclass(eq=False)
class Line:
    """A controller's flights by delay, in the study's loop or at one value of another axis."""

    flier: Flier
    first_seed: int
    axis: str = ""
    value: float | None = None
    verdicts: dict[float, NDArray[np.int8]] = field(default_factory=dict)
    errors: dict[float, NDArray[np.float64]] = field(default_factory=dict)  # NaN if unfinished
    timing: dict[float, Row] = field(default_factory=dict)

    def missing(self, delay: float, seeds: int) -> list[Piece]:
        point, flown = Point(delay, self.axis, self.value), len(self.verdicts.get(delay, ()))
        cuts = {flown, seeds, FIRST_SEEDS, *range(FIRST_SEEDS, seeds, self.flier.batch)}
        kept = sorted(cut for cut in cuts if flown <= cut <= seeds)
        return [
            Piece(point, self.first_seed + first, last - first, not first)
            for first, last in itertools.pairwise(kept)
        ]

    def add(self, delay: float, found: Row) -> None:
        for name, kind in (("verdicts", np.int8), ("errors", np.float64)):
            table = getattr(self, name)
            table[delay] = np.append(table.get(delay, ()), found[name]).astype(kind)
        if "timing" in found:
            self.timing[delay] = found["timing"]

    def row(self, delay: float) -> Row:
        """Rates are shares of all seeds. Their upper ends allow for those whose end is unknown."""
        verdicts, errors = self.verdicts[delay], self.errors[delay]
        unknown, finished = verdicts == UNKNOWN, np.isfinite(errors)
        row: Row = {"controller": self.flier.name, **Point(delay, self.axis, self.value)._asdict()}
        row |= {"seeds": len(verdicts), "passes": bool((verdicts == PASS).mean() >= PASSING_SHARE)}
        for name, happened in (("pass", verdicts == PASS), ("crash", ~finished & ~unknown)):
            share = intervals.rate(happened, unknown)._replace(value=float(happened.mean()))
            row |= share.named(f"{name}_rate")
        row["unknown_rate"] = float(unknown.mean())
        if self.flier.has_error:
            row |= intervals.mean(errors[finished]).named("rms_error")
        return row | {k: v for k, v in self.timing[delay].items() if k != "timeline_ms"}

    def rows(self) -> list[Row]:
        return [self.row(delay) for delay in sorted(self.verdicts)]


Wanted = list[tuple[Line, float, int]]  # that each line have so many seeds at this delay


def _timing(stamps: NDArray[np.float64], sensor_ms: float) -> Row:
    """From (steps, seeds, stamps). A command that a later one overtook was never applied."""
    applied = stamps[..., -1]
    soonest_later = np.fmin.accumulate(applied[:0:-1])[::-1]
    used = np.isfinite(applied)
    used[:-1] &= ~(soonest_later <= applied[:-1])
    ages, stages = np.full(2, np.nan), np.full(len(STAGES), np.nan)
    if used.any():
        ages = np.percentile(stamps[used, -1] - stamps[used, 0], [50, 99])
        # The first observation is handed over at the reset, and has passed no sensor or link.
        travelled = used & (stamps[..., 1] > 0)
        spans = np.diff(stamps[travelled if travelled.any() else used]).mean(axis=0)
        sensor = min(sensor_ms, spans[0])
        stages = np.array([sensor, spans[0] - sensor, *spans[1:]])
    first = stamps[np.isfinite(stamps[:, 0, 0]), 0]
    return {
        "age_median_ms": float(ages[0]),
        "age_p99_ms": float(ages[1]),
        **{f"{name}_ms": float(span) for name, span in zip(STAGES, stages, strict=True)},
        "timeline_ms": first[len(first) // 2 :][:TIMELINE_TICKS].tolist(),
    }
