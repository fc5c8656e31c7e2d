"""Compare a controller's delay margin on a surrogate and in its truth, by a timing study."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from flapenv.envs.loop.settings import read_loop
from flapenv.evaluation.cases import ControlCase
from flapenv.evaluation.pairing import Pairing
from flapenv.tasks.flight import Flight
from flapenv.timing.experiment import Experiment, Row
from flapenv.timing.margin import FAIL, PASSING_SHARE
from flapenv.timing.study import Study
from flapenv.timing.sweep import DelayCurve, Need, fly_needs
from flapenv.timing.wording import margin_ms, span

TOLERANCE = 0.15  # of the true margin: our choice
SEEDS = 50
BEATS = 50  # at most, in a flight
FLIGHTS = 12 * SEEDS  # about so many find one margin
# The first sweep, which only has to bracket the margin.
DELAY_BEATS = (0, 0.25, 0.5, 1, 2, 4, 8, 16)
FIRST_SEEDS = 8
ERROR_GROWTH = 1.5  # the target is lost when the error is this many times that without delay
LONGEST_DELAY_MS = 5000.0


def study_keys(pairing: Pairing, **keywords: Any) -> dict[str, Any]:
    """The task, the env and the loop of a timing study of this pairing."""
    env = pairing.shared | keywords
    loop = read_loop(env.pop("loop", None) or {})
    return {"task": pairing.task, "env": env, "loop": loop.replace(chunk="play")}


def margin_study(pairing: Pairing, case: ControlCase, beats: float, seeds: int = SEEDS) -> Study:
    """The timing study that compares the margins. It has a controller for each physics."""
    vehicle = pairing.vehicle
    undelayed = pairing.fly(case, seeds, beats)["truth"].scores
    errors = undelayed.figures["rms_error"][undelayed.survived]
    bound = ERROR_GROWTH * float(np.quantile(errors, PASSING_SHARE)) if len(errors) else 0.0
    if isinstance(pairing.env("truth").core.task, Flight):
        bound = max(bound, vehicle.wing.length)
    beat_ms = 1000 / vehicle.stroke.frequency
    longest_ms = min(beats * beat_ms / 2, LONGEST_DELAY_MS)
    study = study_keys(pairing, duration=beats / vehicle.stroke.frequency) | {
        "controllers": {
            which: {"source": case.make_controller, "env": keywords}
            for which, keywords in pairing.physics.items()
        },
        "sweep": {"delay_ms": sorted({min(late * beat_ms, longest_ms) for late in DELAY_BEATS})},
        "seeds": seeds,
        "error_bound": bound or None,
    }
    return Study.parse(study, "study")


def margin_curve(study: Study, name: str, first_seed: int) -> DelayCurve:
    """Fly one controller of a study, until its margin is found."""
    curve = DelayCurve(Experiment(study, name, study.controllers[name]), first_seed)
    fly_needs(Need(curve, delay, FIRST_SEEDS) for delay in study.sweep.delay_ms)
    for needs in curve.search_margin():
        fly_needs(needs)
    return curve


def compare_margins(pairing: Pairing, case: ControlCase, beats: float) -> Row:
    """Both margins on the same seeds, in milliseconds. None fails without any delay.

    If the surrogate's is only a lower bound, `surrogate_at_most_ms` is an upper one, or None.
    """
    study = margin_study(pairing, case, beats)
    row: Row = {"task": pairing.task, "controller": case.name}
    for which in ("truth", "surrogate"):
        curve = margin_curve(study, which, pairing.first_seed)
        margin = curve.margin()
        row[f"{which}_ms"] = margin.value
        row[f"{which}_interval_ms"] = [margin.low, margin.high]
        row[f"{which}_is_lower_bound"] = margin.is_lower_bound
    # Of the surrogate, which came last: the seeds whose end it does not know, just past its margin.
    ends = (curve.first_failure() or {}).get("ended_early", {})
    row |= {"seeds": SEEDS, "out_of_range": ends.get("out_of_range", 0), "beats": beats}
    row |= {"error_bound": study.error_bound, "resolution_ms": curve.experiment.sample_ms}
    bounded = margin.is_lower_bound and not row["truth_is_lower_bound"]
    return row | {"surrogate_at_most_ms": _upper_bound(curve, _allowed(row)[1]) if bounded else None}


def _upper_bound(curve: DelayCurve, allowed_ms: float) -> float | None:
    """The most that a margin can be, even if every flight that left the range would have passed.

    The first delay past `allowed_ms` is flown too, since that one decides the verdict.
    """
    sample_ms = curve.experiment.sample_ms
    fly_needs([Need(curve, (allowed_ms // sample_ms + 1) * sample_ms, SEEDS)])
    failing = [
        delay
        for delay, verdicts in curve.verdicts.items()
        if len(verdicts) >= SEEDS and (verdicts != FAIL).mean() < PASSING_SHARE
    ]
    return min(failing) - sample_ms if failing else None


def _allowed(row: Row) -> tuple[float, float]:
    """The least and the most margin that agree with the truth's."""
    true = row["truth_ms"] or 0.0
    slack = max(TOLERANCE * true, row["resolution_ms"]) + 1e-9  # delays are sums of samples
    return true - slack, true + slack


def margin_faults(rows: list[Row]) -> Iterator[str]:
    """A margin that is only a lower bound agrees only if it has an upper bound that does too."""
    for row in rows:
        least, most = _allowed(row)
        learned, words = row["surrogate_ms"] or 0.0, margin_words(row)
        open_ended = row["surrogate_is_lower_bound"]
        if learned < least and row["out_of_range"]:
            yield f"{words}, since flights leave what it has learned before that"
        elif learned < least or (learned > most and not row["truth_is_lower_bound"]):
            yield f"{words}, which differ by over {TOLERANCE:.0%}"
        elif row["truth_is_lower_bound"]:
            if not open_ended:
                yield f"{words}, in which no delay that was flown fails"
        elif open_ended and not (row["surrogate_at_most_ms"] or math.inf) <= most:
            yield f"{words}, so they may differ by over {TOLERANCE:.0%}"


def margin_said(row: Row, which: str, form: str = ".1f") -> str:
    """The margin of the "truth" or of the "surrogate", with the bounds that it has."""
    value, most = row[f"{which}_ms"] or 0.0, row.get(f"{which}_at_most_ms")
    if most is not None:
        return f"{span([value, most], form)} ms"
    return margin_ms(value, row[f"{which}_is_lower_bound"], form)


def margin_words(row: Row) -> str:
    learned, true = (margin_said(row, which, ".4g") for which in ("surrogate", "truth"))
    return (
        f"the delay margin of {row['controller']} on {row['task']} is {learned} on it, "
        f"and {true} in the truth"
    )
