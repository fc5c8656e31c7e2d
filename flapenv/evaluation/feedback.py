"""Judge a surrogate as it will be used: under feedback, beside the physics, on the same seeds."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from flapenv import naming
from flapenv.aero.protocol import AERO_NAMES
from flapenv.control.flying import Flights, fly
from flapenv.envs.core import Core
from flapenv.evaluation.pilots import Case, cases
from flapenv.make import TASKS, VectorEnv, steady_task
from flapenv.tasks.flight import Flight
from flapenv.vehicles.files import load_vehicle

Row = dict[str, Any]
FIRST_SEED = 2**62  # `collect` would need a seed of 2**30 to have flown one of these episodes
# What a faithful surrogate keeps within, as shares. They are our choices.
RETURN, ERROR, MARGIN, UNKNOWN = 0.03, 0.15, 0.15, 0.02
DELAY_BEATS = np.append(0, np.geomspace(0.1, 16, 56))  # each a tenth more than the last
MARGIN_SEEDS, MARGIN_BEATS = 6, 50
GROWTH = 1.5  # a signal is lost when its error is this many times that without delay
SLOW_EPISODES, SLOW_BEATS, SLOW_CASES = 2, 10, 3  # the most that a plug-in is asked to fly
NO_TRUTH = "it did not learn from a built-in model, so its truth cannot be flown"


@dataclass(frozen=True)
class Trial:
    """A task, the keywords that both envs share, and those that make each what it is."""

    task: str
    shared: dict[str, Any]
    physics: dict[str, dict[str, Any]]  # under "truth" and "surrogate"
    seed: int

    def env(self, which: str, count: int, **keywords: Any) -> VectorEnv:
        return VectorEnv(self.task, count, **self.shared | self.physics[which] | keywords)

    def flights(self, which: str, case: Case, seeds: Any, **keywords: Any) -> Flights:
        env = self.env(which, len(seeds), **case.env | keywords)
        return fly(env.core, case.pilot(env), FIRST_SEED + (self.seed << 32) + seeds)


def truth_of(model: Any, aero: Any) -> Any:
    """`aero`, or else the physics of the model's data; None if that cannot be flown."""
    config = model.description.config or {}
    if aero is not None:
        return naming.given(aero)
    return (
        config["aero"] if config.get("aero") in AERO_NAMES and not config.get("surrogate") else None
    )


def trials(model: Any, truth: Any, seed: int) -> Iterator[Trial]:
    """The tasks that the model's data were made for, in gusts if it has learned any."""
    about = model.description
    vehicle, kind = load_vehicle(about.vehicle), getattr(about, "kind", "forward")
    flight = steady_task(vehicle)
    configs = [{"id": flight}] if kind == "loads" else getattr(about, "tasks", [about.config or {}])
    shared = {"vehicle": vehicle, "sample_rate": 1 / about.sample_period}
    shared["wind"] = getattr(about, "gusts", kind == "loads")
    physics = {"truth": {"aero": truth}, "surrogate": {"surrogate": model}}
    seen = []
    for config in configs:
        own = {name: config.get(name) for name in ("action", "mount", "control_rate")}
        task = str(config.get("id"))
        if kind == "forward" or task not in TASKS:  # a stored name is never imported
            free = kind != "forward" and (own["action"], own["mount"]) == ("wingbeat", "free")
            task = flight if free else "FlapKAD-v0"
        if (task, own) not in seen:
            seen.append((task, own))
            yield Trial(task, shared | own, physics, seed)


def judge(
    model: Any,
    aero: Any = None,
    *,
    episodes: int = 16,
    beats: int = 100,
    seed: int = 0,
    margins: bool = True,
) -> Row:
    """`faithful`, the `reasons` for that, and the figures of each controller and delay margin.

    Flights of FlapKAD-v0 and FlapForce-v0 keep their own length, unless `beats` is shorter.
    """
    rows, delays = list[Row](), list[Row]()
    if (truth := truth_of(model, aero)) is None:
        return {"faithful": False, "reasons": [NO_TRUTH], "controllers": [], "delay_margins": []}
    if slow := truth != "blade-element":
        episodes, beats = min(episodes, SLOW_EPISODES), min(beats, SLOW_BEATS)
    for trial in trials(model, truth, seed):
        probe = trial.env("surrogate", 1)
        found, core = cases(probe), probe.core
        duration = _duration(core, beats)
        for case in found[:SLOW_CASES] if slow else found:
            pair = [
                trial.flights(k, case, np.arange(episodes), duration=duration)
                for k in trial.physics
            ]
            rows.append({"task": trial.task, "controller": case.name, "steers": case.steers})
            rows[-1] |= compare(*pair)
        if margins and not slow and found[0].steers:
            delays.append(
                _margins(trial, found[0], core, _duration(core, min(beats, MARGIN_BEATS)))
            )
    faults = [*_faults(rows), *_margin_faults(delays)]
    reasons = faults or _merits(rows, delays)
    return {
        "faithful": not faults,
        "reasons": reasons,
        "controllers": rows,
        "delay_margins": delays,
    }


def _duration(core: Core, beats: int) -> float:
    wanted = beats / core.engine.vehicles[0].stroke.frequency
    own = core.sample_limit * core.engine.sample_period
    return float(wanted if isinstance(core.task, Flight) else min(wanted, own))


def compare(truth: Flights, surrogate: Flights) -> Row:
    """Means over the seeds that the surrogate flew to their end."""
    known = ~surrogate.unknown
    row: Row = {"flights": len(known), "out_of_range": int((~known).sum())}
    for name, flights in (("truth", truth), ("surrogate", surrogate)):
        figures = {k: _mean(flights.figures[k][known]) for k in ("return", "rms_error")}
        row[name] = figures | {"crashes": int(flights.crashed[known].sum())}
    return row


def _mean(values: Any) -> float | None:
    return float(np.mean(values)) if len(values) else None


def gap(row: Row, figure: str) -> float | None:
    """The surrogate's figure less the truth's, as a share of that."""
    truth, own = row["truth"][figure], row["surrogate"][figure]
    return None if truth is None or own is None else (own - truth) / max(abs(truth), 1e-30)


def _faults(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        # A fixed command may earn next to nothing, of which a share would say little.
        limits = {"return": RETURN if row["steers"] else ERROR, "rms_error": ERROR}
        for figure, limit in limits.items():
            if (share := gap(row, figure)) is not None and not abs(share) <= limit:
                yield (
                    f"on {row['task']}, under {row['controller']}, its "
                    f"{figure.replace('rms_', 'RMS ')} is {row['surrogate'][figure]:.3g} for a "
                    f"true {row['truth'][figure]:.3g}: {share:+.0%}, over the limit of {limit:.0%}"
                )
    steered = [row for row in rows if row["steers"]] or rows
    left, flown = (sum(row[name] for row in steered) for name in ("out_of_range", "flights"))
    if left > UNKNOWN * flown:
        yield f"{left} of {flown} flights left what it has learned, over the limit of {UNKNOWN:.0%}"
    for better, worse in itertools.permutations(_ranked(steered), 2):
        clear = better["truth"]["return"] > (1 + RETURN / 3) * worse["truth"]["return"]
        swapped = better["surrogate"]["return"] < worse["surrogate"]["return"]
        if clear and swapped and better["task"] == worse["task"]:
            yield f"it ranks {worse['controller']} above {better['controller']}, unlike physics"


def _ranked(rows: list[Row]) -> list[Row]:
    return [row for row in rows if row["truth"]["return"] is not None]


def _margins(trial: Trial, case: Case, core: Core, duration: float) -> Row:
    """The mean over seeds of the longest delay up to which a flight stays up and on its target."""
    vehicle, count = core.engine.vehicles[0], len(DELAY_BEATS)
    delays = 1000 * DELAY_BEATS / vehicle.stroke.frequency
    delays = delays.clip(max=min(500 * duration, 10_000))
    loops = [{"actuator_delay_ms": float(delay), "chunk": "play"} for delay in delays]
    seeds, keywords = np.arange(MARGIN_SEEDS).repeat(count), {"loop": loops * MARGIN_SEEDS}
    flown = {k: trial.flights(k, case, seeds, duration=duration, **keywords) for k in trial.physics}
    undelayed = flown["truth"].figures["rms_error"][::count, None]
    bound = np.maximum(GROWTH * undelayed, vehicle.wing.length * isinstance(core.task, Flight))
    firsts = {}
    for name, flights in flown.items():
        errors = flights.figures["rms_error"].reshape(-1, count)
        firsts[name] = (flights.survived.reshape(-1, count) & (errors < bound)).cumprod(1).sum(1)
    unknown = flown["surrogate"].unknown.reshape(-1, count)
    known = ~unknown[range(MARGIN_SEEDS), firsts["surrogate"].clip(max=count - 1)]
    found = {f"{k}_ms": _mean(np.append(0, delays)[first[known]]) for k, first in firsts.items()}
    counts = {"seeds": MARGIN_SEEDS, "out_of_range": int((~known).sum())}
    return {"task": trial.task, "controller": case.name, **found, **counts}


def _margin_faults(delays: list[Row]) -> Iterator[str]:
    for row in delays:
        which = f"the delay margin of {row['controller']} on {row['task']}"
        if 2 * row["out_of_range"] > row["seeds"]:
            yield f"it cannot tell {which}: most flights leave what it has learned before that"
        elif not math.isclose(
            row["surrogate_ms"], row["truth_ms"], abs_tol=MARGIN * row["truth_ms"]
        ):
            yield _margin_words(row)


def _margin_words(row: Row) -> str:
    return (
        f"it puts the delay margin of {row['controller']} on {row['task']} at "
        f"{row['surrogate_ms']:.4g} ms, for a true {row['truth_ms']:.4g}"
    )


def _merits(rows: list[Row], delays: list[Row]) -> list[str]:
    steered = [row for row in rows if row["steers"]] or rows
    worst = [max(abs(gap(row, k) or 0) for row in steered) for k in ("return", "rms_error")]
    left, flown = (sum(row[name] for row in steered) for name in ("out_of_range", "flights"))
    return [
        f"in {len(steered)} cases that training never saw, its returns are within {worst[0]:.1%} "
        f"of the truth and its RMS errors within {worst[1]:.1%}, and it ranks them alike",
        f"{left} of {flown} of those flights left what it has learned",
        *map(_margin_words, delays),
    ]


def verdict(result: Row) -> list[str]:
    """In lines of words."""
    heading = "Faithful:" if result["faithful"] else "NOT faithful:"
    return [heading, *(f"  {reason[0].upper()}{reason[1:]}." for reason in result["reasons"])]
