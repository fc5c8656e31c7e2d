"""Compare a controller's delay margin on a surrogate and in its truth, by a timing study."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from flapenv.envs.loop.settings import read_loop
from flapenv.evaluation.cases import ControlCase
from flapenv.evaluation.pairing import Pairing
from flapenv.evaluation.request import EXTRA_SECONDS
from flapenv.tasks.flight import Flight
from flapenv.timing.experiment import Experiment, Row
from flapenv.timing.margin import FAIL, PASS, PASSING_SHARE, Margin, read_margin
from flapenv.timing.study import Study
from flapenv.timing.sweep import DelayCurve, Need, fly_needs
from flapenv.timing.wording import margin_ms, span

TOLERANCE = 0.15  # of the true margin: our choice
SEEDS, MORE_SEEDS = 50, 200  # the latter where the true margin is vague on the former
BEATS = 50  # at most, in a flight
DELAYS = 12  # about so many are flown to find one margin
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
    study, true = _true_curve(pairing, case, beats, SEEDS)
    if _is_vague(true.margin()) and is_affordable(pairing, beats, MORE_SEEDS):
        study, true = _true_curve(pairing, case, beats, MORE_SEEDS)
    row: Row = {"task": pairing.task, "controller": case.name}
    learned = margin_curve(study, "surrogate", pairing.first_seed)
    for which, curve in (("truth", true), ("surrogate", learned)):
        margin = curve.margin()
        row[f"{which}_ms"] = margin.value
        row[f"{which}_interval_ms"] = [margin.low, margin.high]
        row[f"{which}_is_lower_bound"] = margin.is_lower_bound
    # The seeds whose end the surrogate does not know, just past its margin.
    ends = (learned.first_failure() or {}).get("ended_early", {})
    row |= {"seeds": study.seeds, "out_of_range": ends.get("out_of_range", 0), "beats": beats}
    row |= {"error_bound": study.error_bound, "resolution_ms": learned.experiment.sample_ms}
    is_open = row["surrogate_is_lower_bound"] and not row["truth_is_lower_bound"]
    at_most = _upper_bound(learned, _allowed(row)[1]) if is_open else None
    return row | {"surrogate_at_most_ms": at_most}


def is_affordable(pairing: Pairing, beats: float, seeds: int = SEEDS) -> bool:
    """Whether the truth is cheap enough to find a margin on so many seeds."""
    return DELAYS * seeds * beats * pairing.beat_cost() <= EXTRA_SECONDS


def _true_curve(
    pairing: Pairing, case: ControlCase, beats: float, seeds: int
) -> tuple[Study, DelayCurve]:
    study = margin_study(pairing, case, beats, seeds)
    return study, margin_curve(study, "truth", pairing.first_seed)


def _is_vague(margin: Margin) -> bool:
    """Whether it may be under half of what was found. No surrogate can be held to such a one."""
    return (margin.low or 0.0) < (margin.value or 0.0) / 2


def _upper_bound(curve: DelayCurve, allowed_ms: float) -> float | None:
    """The margin if every flight passed that left the range, or that was not flown.

    The first delay past `allowed_ms` is flown too, since that one decides the verdict.
    """
    sample_ms, seeds = curve.experiment.sample_ms, curve.experiment.first_seeds
    fly_needs([Need(curve, (allowed_ms // sample_ms + 1) * sample_ms, seeds)])
    hopeful = {}
    previous = 0.0
    for delay in sorted(delay for delay, each in curve.verdicts.items() if len(each) >= seeds):
        if delay - previous > 1.01 * sample_ms:
            hopeful[delay - sample_ms] = np.full(seeds, PASS, np.int8)
        hopeful[delay] = np.where(curve.verdicts[delay] == FAIL, FAIL, PASS).astype(np.int8)
        previous = delay
    margin = read_margin(hopeful)
    return None if margin.is_lower_bound else margin.value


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
