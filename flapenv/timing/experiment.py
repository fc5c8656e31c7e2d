"""Fly many delays and seeds of one controller as one batch, and judge each flight."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flapenv import checks, costs
from flapenv.control.flying import Flights, commands, fly
from flapenv.engine.ends import End
from flapenv.envs.common import episode_steps
from flapenv.envs.loop.clock import COUNTS, STAMPS
from flapenv.tasks.flight import Flight
from flapenv.timing.building import make_controller, make_env
from flapenv.timing.margin import FAIL, PASS, UNKNOWN
from flapenv.timing.study import FIRST_SEEDS, MOST_SEEDS, ControllerSettings, Point, Study

BATCH_ENVS = 2048
BATCH_STEPS = 4_000_000  # env steps flown at once, which bounds the memory of their timestamps
# The CPU seconds of one controller's first flights at every point, and of those near its margin.
SWEEP_SECONDS = 600.0
SEARCH_SECONDS = 1800.0
SEARCHED_DELAYS = 8  # about so many get all the seeds
TIMELINE_TICKS = 3
STAGES = ("sensor", "uplink", "scheduling", "compute", "command", "downlink", "actuator")
Row = dict[str, Any]


class SeedRange(NamedTuple):
    """Consecutive seeds to fly at one point."""

    point: Point
    first_seed: int
    seeds: int
    timed: bool  # whether its commands' times are kept


class Experiment:
    """One controller of a study, in its env. Making one refuses a wrong loop, env or controller.

    Unless the study gives `seeds`, costly physics gets fewer: `first_seeds` at every point, and up
    to `most_seeds` near the margin.
    """

    def __init__(self, study: Study, name: str, settings: ControllerSettings) -> None:
        self.study = study
        self.name = name
        self.settings = settings
        loops = [study.loop_at(settings, line[0]) for line in study.lines()]
        env = make_env(study, settings, loops[:1])
        core = env.core
        candidates = [
            make_controller(self.with_options(options).settings, env)
            for options in settings.candidates()
        ]
        self.has_feedback: bool = getattr(candidates[0], "has_feedback", True)
        if settings.tune and not self.has_feedback:
            raise ValueError(f"{name} has no feedback, and so no delay margin to tune for")
        make_env(study, settings, loops)
        core.reset(core.everyone)
        self.plans_ahead = np.shape(commands(core, candidates[0]))[1:-1] > (1,)
        self.vehicle = env.vehicle
        self.config = core.config
        self.sample_ms = 1000 * env.sample_period
        self._control_rate = 1 / env.dt  # which spares each batch the env that would find it
        self.steps = episode_steps(core)

        self.beats = costs.episode_beats(core)
        self.beat_cost = costs.beat_cost(core)
        largest_batch = max(FIRST_SEEDS, min(BATCH_ENVS, BATCH_STEPS // self.steps))
        self.batch = costs.batch_size(core, largest_batch)
        flight_cost = self.beats * self.beat_cost
        seed_cost = flight_cost * sum(map(len, study.lines()))  # at every point
        first = costs.affordable_flights(FIRST_SEEDS, seed_cost, SWEEP_SECONDS)
        most = costs.affordable_flights(MOST_SEEDS, SEARCHED_DELAYS * flight_cost, SEARCH_SECONDS)
        self.first_seeds = study.seeds or first
        self.most_seeds = study.seeds or max(first, most)
        self.sweep_seconds = self.first_seeds * seed_cost

        self.has_error = core.evaluator.has_error
        self.error_units = core.task.error_units
        self.tolerance = core.task.tolerance(env.vehicle)
        if study.error_bound and not self.has_error:
            raise ValueError(f"{core.config['id']} has no error: leave error_bound out")
        error_is_distance = type(core.task).error is Flight.error
        default_bound = env.vehicle.wing.length if error_is_distance else None
        self.error_bound = study.error_bound or default_bound
        self.end_reasons = env.end_reasons
        self._passing_ends = [
            env.end_reasons.index(checks.one_of("passing end", end, env.end_reasons[End.GROUND :]))
            for end in study.passing_ends
        ]

    def with_settings(self, **changes: object) -> "Experiment":
        """A copy with another controller. Its env must be the same."""
        other = copy.copy(self)
        other.settings = self.settings.model_copy(update=changes)
        return other

    def with_options(self, options: dict[str, Any]) -> "Experiment":
        """A copy whose controller has these options too."""
        return self.with_settings(options=self.settings.options | options)

    def fly(self, ranges: Sequence[SeedRange]) -> list[Row]:
        """Fly these as one batch. Returns what came of each, as JSON can hold it."""
        sizes = [each.seeds for each in ranges]
        owners = np.repeat(np.arange(len(ranges)), sizes)  # each env's range
        loops = [self.study.loop_at(self.settings, each.point) for each in ranges]
        settings = self.settings.with_env(control_rate=self._control_rate)
        env = make_env(self.study, settings, [loops[k] for k in owners])
        loop = env.core.loop
        assert loop is not None
        timed = np.flatnonzero(np.repeat([each.timed for each in ranges], sizes))
        stamps = np.full((self.steps, len(timed), len(STAMPS)), np.nan)
        ticking = np.zeros((len(timed), 1), bool)

        def keep_stamps(step: int) -> None:
            np.copyto(stamps[step - 1], loop.stamps[timed], where=ticking)
            ticking[:, 0] = loop.states["ticking"][timed]

        seeds = np.concatenate([each.first_seed + np.arange(each.seeds) for each in ranges])
        controller = make_controller(self.settings, env)
        flights = fly(env.core, controller, seeds, watch=keep_stamps if len(timed) else None)
        outcomes = self._judge(flights)
        rows = []
        for k, each in enumerate(ranges):
            own = owners == k
            row: Row = {name: values[own].tolist() for name, values in outcomes.items()}
            if each.timed:
                times_ms = stamps[:, own[timed]] * self.sample_ms
                counts = {name: float(loop.states[name][own].mean()) for name in COUNTS}
                row["timing"] = counts | _timing(times_ms, loops[k].sensor_delay_ms)
            rows.append(row)
        return rows

    def _judge(self, flights: Flights) -> dict[str, NDArray[Any]]:
        reached = np.isin(flights.end, self._passing_ends)
        finished = flights.survived | reached
        errors = np.where(finished, flights.figures.get("rms_error", 0.0), np.nan)
        passed = errors < self.error_bound if self.error_bound else flights.succeeded | reached
        verdicts = np.select([passed, flights.unknown], [PASS, UNKNOWN], FAIL)
        return {"verdicts": verdicts, "errors": errors, "ends": flights.end}


def _timing(stamps: NDArray[np.float64], sensor_ms: float) -> Row:
    """The commands' ages and each stage's mean time, from (steps, seeds, stamps)."""
    read = stamps[..., 0]
    received = stamps[..., 1]
    applied = stamps[..., -1]
    # A command that a later one overtook was never applied.
    soonest_later = np.fmin.accumulate(applied[:0:-1])[::-1]
    used = np.isfinite(applied)
    used[:-1] &= ~(soonest_later <= applied[:-1])
    median_age = high_age = np.nan
    stages = np.full(len(STAGES), np.nan)
    if used.any():
        median_age, high_age = np.percentile(applied[used] - read[used], [50, 99])
        # The first observation is handed over at the reset, and has passed no sensor or link.
        travelled = used & (received > 0)
        inbound, *later = np.diff(stamps[travelled if travelled.any() else used]).mean(axis=0)
        sensor = min(sensor_ms, inbound)
        stages = np.array([sensor, inbound - sensor, *later])
    first_flight = stamps[np.isfinite(read[:, 0]), 0]
    return {
        "age_median_ms": float(median_age),
        "age_p99_ms": float(high_age),
        **{f"{name}_ms": float(span) for name, span in zip(STAGES, stages, strict=True)},
        "timeline_ms": first_flight[len(first_flight) // 2 :][:TIMELINE_TICKS].tolist(),
    }
