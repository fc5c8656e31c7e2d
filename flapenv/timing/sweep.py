"""Fly every delay and seed of a sweep as one batch, and find the delay margin."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from flapenv import intervals
from flapenv.control.flying import Flights, fly
from flapenv.envs.loop.clock import COUNTS, STAMPS
from flapenv.tasks.flight import Flight
from flapenv.timing.pilots import make_env, make_pilot
from flapenv.timing.study import Pilot, Point, Study

PASSING_SHARE = 0.9
BATCH_STEPS = 4_000_000  # env steps flown at once, which bounds the memory of their timestamps
REFINING_POINTS = 6
TIMELINE_TICKS = 12
STAGES = ("sensor", "uplink", "scheduling", "compute", "command", "downlink", "actuator")
Row = dict[str, Any]


class Sweeper:
    def __init__(self, study: Study, name: str, pilot: Pilot, progress: bool = False) -> None:
        self._study, self._name, self._pilot, self._progress = study, name, pilot, progress
        # So that a wrong loop or controller is refused before any other has flown.
        loops = [study.loop_at(pilot, line[0]) for line in study.lines()]
        make_pilot(pilot, make_env(study, pilot, loops[:1]))
        env = make_env(study, pilot, loops)
        core, self._vehicle = env.core, env.vehicle
        self._sample_ms = 1000 * env.sample_period
        self._steps = math.ceil(core.sample_limit / core.step_samples)
        if study.error_bound is None and not isinstance(core.task, Flight):
            raise ValueError(
                f"a study of {study.task} needs an error_bound, in {core.task.error_units}"
            )
        self.bound = study.error_bound or env.vehicle.wing.length
        self.units = core.task.error_units

    def fly_line(self, points: Sequence[Point]) -> list[Row]:
        """A row for each point. In the study's own loop, more are added around the margin."""
        line = self._fly(points)
        if points[0].axis:
            return line
        while (gap := _bracket(line)) and (delays := self._between(*gap)):
            line = sorted(
                line + self._fly([Point(d) for d in delays]), key=lambda row: row["delay_ms"]
            )
        return line

    def summary(self, line: list[Row]) -> Row:
        failing = [row["delay_ms"] for row in line if not row["passes"]]
        held = [row for row in line if row["delay_ms"] < min(failing, default=math.inf)]
        margin = held[-1]["delay_ms"] if held else None
        return {
            "delay_margin_ms": margin,
            "delay_margin_wingbeats": margin and margin / 1000 * self._vehicle.stroke.frequency,
            "margin_is_lower_bound": not failing,
            "median_age_at_margin_ms": held[-1]["age_median_ms"] if held else None,
            "forward_ms": self._pilot.forward_ms,
            "stage_ms": {stage: line[0][f"{stage}_ms"] for stage in STAGES},
            "timeline_ms": line[0]["timeline_ms"],
        }

    def _between(self, low: float, high: float) -> list[float]:
        """Delays between these, whole samples above `low`."""
        inside = math.ceil((high - low) / self._sample_ms - 1e-6) - 1
        steps = np.linspace(0, inside + 1, min(inside, REFINING_POINTS) + 2).round()[1:-1]
        return list(map(float, low + steps * self._sample_ms))

    def _fly(self, points: Sequence[Point]) -> list[Row]:
        size = max(1, BATCH_STEPS // (self._steps * self._study.seeds))
        return [
            row for k in range(0, len(points), size) for row in self._batch(points[k : k + size])
        ]

    def _batch(self, points: Sequence[Point]) -> list[Row]:
        study, seeds = self._study, self._study.seeds
        loops = [study.loop_at(self._pilot, point) for point in points]
        env = make_env(study, self._pilot, [each for each in loops for _ in range(seeds)])
        core, loop = env.core, env.core.loop
        assert loop is not None
        stamps = np.full((self._steps, core.size, len(STAMPS)), np.nan)
        ticking, label = np.zeros(core.size, bool), f"{self._name}: {core.size:,} flights"

        def watch(step: int) -> None:
            if step:
                np.copyto(stamps[step - 1], loop.stamps, where=ticking[:, None])
                bar.update()
            ticking[:] = loop.states["ticking"] > 0

        with tqdm(desc=label, total=self._steps, leave=False, disable=not self._progress) as bar:
            pilot, flown = make_pilot(self._pilot, env), np.tile(np.arange(seeds), len(points))
            flights = fly(core, pilot, flown, watch=watch)
        rows = []
        for k, point in enumerate(points):
            own = slice(k * seeds, (k + 1) * seeds)
            counts = {name: float(loop.states[name][own].mean()) for name in COUNTS}
            timing = _timing(stamps[:, own] * self._sample_ms, loops[k].sensor_delay_ms)
            outcome = _outcome(flights.select(own), self.bound)
            rows.append(
                {"controller": self._name, **point._asdict(), **outcome, **counts, **timing}
            )
        return rows


def _bracket(line: list[Row]) -> tuple[float, float] | None:
    """The last delay before the first that fails, and that one."""
    first = next((k for k, row in enumerate(line) if not row["passes"]), 0)
    return (line[first - 1]["delay_ms"], line[first]["delay_ms"]) if first else None


def _outcome(flights: Flights, bound: float) -> Row:
    errors = flights.figures["rms_error"]
    share = intervals.rate(flights.survived & (errors < bound), flights.unknown).value
    return {
        "passes": share >= PASSING_SHARE,
        "pass_rate": share,
        **intervals.mean(errors[flights.survived]).named("rms_error"),
        **intervals.rate(flights.crashed, flights.unknown).named("crash_rate"),
    }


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
