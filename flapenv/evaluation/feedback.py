"""Judge a surrogate as it will be used: under feedback, beside the physics, on the same seeds."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flapenv import costs
from flapenv.control.flying import Flights
from flapenv.costs import Workload
from flapenv.evaluation import margins as delay
from flapenv.evaluation.cases import ControlCase
from flapenv.evaluation.pairing import Flown, Pairing
from flapenv.evaluation.request import DEFAULT_BEATS
from flapenv.learned.kinds import Model, open_model
from flapenv.make import TASKS, steady_task
from flapenv.tasks.flight import Flight
from flapenv.truth import Truth, truth_of
from flapenv.vehicles.files import load_vehicle

Row = dict[str, Any]
# What a faithful surrogate keeps within, as shares. They are our choices.
RETURN_LIMIT = 0.03
ERROR_LIMIT = 0.15
UNKNOWN_LIMIT = 0.02  # of its flights, which leave what it has learned
# The verdict on a model of the whole dynamics, which training gives too, flies so many episodes
# under each controller. In a costly truth it flies what fits in so many seconds of CPU.
DYNAMICS_EPISODES, DYNAMICS_SECONDS = 32, 60.0
# Where many flights come close to a crash, a few that go the other way shift a mean by more than
# its limit. So a case is flown on further seeds, up to so many, while chance could decide it.
MOST_EPISODES = 512
NO_TRUTH = (
    "it did not learn from a built-in model, so its truth cannot be flown: give that to "
    "`flapenv evaluate` as --aero"
)


def trained_pairings(
    model: Model, truth: Truth, seed: int = 0, progress: bool = False, only: str | None = None
) -> list[Pairing]:
    """A pairing for each task that the model's data were made for, in gusts if it learned any.

    With `only`, they are for that task alone, whether or not the data were made for it.
    """
    about = model.network.description
    vehicle = load_vehicle(about.vehicle)
    shared = {"vehicle": vehicle, "sample_rate": 1 / about.sample_period}
    shared["wind"] = getattr(about, "gusts", False)
    found: list[Pairing] = []
    for config in getattr(about, "tasks", [about.config or {}]):
        own = {name: config.get(name) for name in ("action", "mount", "control_rate")}
        task = str(config.get("id"))
        if task not in TASKS:  # a stored name is never imported
            steerable = own["action"] == "wingbeat" and own["mount"] == "free"
            task = steady_task(vehicle) if steerable else "FlapKAD-v0"
        if not any(each.task == task and each.shared == shared | own for each in found):
            found.append(Pairing.of(model, truth, task, shared | own, seed, progress))
    if only is None:
        return found
    found = [each for each in found if each.task == only]
    return found or [Pairing.of(model, truth, only, shared, seed, progress)]


def judge(
    surrogate: object,
    *,
    episodes: int | None = None,
    beats: int = DEFAULT_BEATS,
    margins: bool = True,
) -> Row:
    """The verdict on a dynamics model. By default it is that of `evaluate`, from the same flights.

    A model that has failed already is spared the search for its delay margins.
    """
    model = open_model("surrogate", surrogate)
    truth = truth_of(model)
    if truth is None:
        return {"faithful": False, "reasons": [NO_TRUTH], "controllers": [], "delay_margins": []}
    pairings = trained_pairings(model, truth)
    wanted = Workload(episodes or DYNAMICS_EPISODES, beats)
    most = episodes or MOST_EPISODES
    result = judge_pairings(pairings, wanted, DYNAMICS_SECONDS, margins=False, most=most)
    if margins and result["faithful"]:
        result = conclude(result["controllers"], _first_margins(pairings, beats))
    return with_remedy(result, model)


def judge_pairings(
    pairings: Sequence[Pairing],
    wanted: Workload,
    seconds: float,
    smallest: Workload = costs.SMALLEST,
    margins: bool = True,
    most: int = 0,
) -> Row:
    """The verdict from each pairing's cases and delay margin, in `seconds` of the truth's CPU.

    A case that chance could decide is flown for up to `most` episodes.
    """
    rows: list[Row] = []
    for pairing in pairings:
        share = seconds / len(pairings)
        rows += fly_cases(pairing, pairing.cases(), wanted, share, smallest, most)
    return conclude(rows, _first_margins(pairings, wanted.beats) if margins else [])


def _first_margins(pairings: Sequence[Pairing], beats: int) -> list[Row]:
    """The delay margins of each pairing's first controller."""
    return [row for each in pairings for row in affordable_margins(each, each.cases()[0], beats)]


def fly_cases(
    pairing: Pairing,
    found: list[ControlCase],
    wanted: Workload,
    seconds: float,
    smallest: Workload,
    most: int = 0,
) -> list[Row]:
    """A row for each of the first cases that fit in `seconds`, and for one at least."""
    cost = pairing.beat_cost()
    longest = _task_beats(pairing, wanted.beats)
    wanted = wanted._replace(beats=math.ceil(longest))
    count = costs.affordable(len(found), smallest.seconds(cost), seconds, fewest=1)
    size = costs.affordable_workload(wanted, cost, seconds / count, smallest)
    beats = min(size.beats, longest)
    most = min(most, int(seconds / count / (beats * cost)))
    rows = [
        case_row(pairing, case, size, _fly_until_clear(pairing, case, size.episodes, most, beats))
        for case in found[:count]
    ]
    # Two cases may have flown different seeds, or too few to tell which is the better.
    doubted = {row["controller"] for pair in _swapped(rows) for row in pair}
    for k, case in enumerate(found[:count]):
        if case.name in doubted and rows[k]["flights"] < most:
            rows[k] = case_row(pairing, case, size, pairing.fly(case, most, beats))
    return rows


def _fly_until_clear(
    pairing: Pairing, case: ControlCase, episodes: int, most: int, beats: float
) -> dict[str, Flown]:
    """These episodes, and then four times as many for as long as chance could decide the case."""
    flown = pairing.fly(case, episodes, beats)
    while 4 * episodes <= most and is_close_call(
        flown["truth"].scores, flown["surrogate"].scores, case.steers
    ):
        later = replace(pairing, first_seed=pairing.first_seed + episodes)
        more = later.fly(case, 3 * episodes, beats)
        flown = {k: Flown(Flights.join([flown[k].scores, more[k].scores]), {}) for k in flown}
        episodes *= 4
    return flown


def is_close_call(truth: Flights, surrogate: Flights, steers: bool) -> bool:
    """Whether a gap lies within two standard errors of its limit, on either side."""
    known = ~surrogate.unknown
    if known.sum() < costs.FEWEST_FLIGHTS:
        return False
    for figure, limit in _limits(steers).items():
        true = truth.figures[figure][known]
        gaps = surrogate.figures[figure][known] - true
        error = gaps.std(ddof=1) / math.sqrt(len(gaps))
        if abs(abs(gaps.mean()) - limit * abs(true.mean())) < 2 * error:
            return True
    return False


def _limits(steers: bool) -> dict[str, float]:
    # A fixed command may earn next to nothing, of which a share would say little.
    return {"return": RETURN_LIMIT if steers else ERROR_LIMIT, "rms_error": ERROR_LIMIT}


def affordable_margins(pairing: Pairing, case: ControlCase, beats: int) -> list[Row]:
    """The row of this case's delay margins, unless it has none or the truth is too costly."""
    length = affordable_margin_beats(pairing, beats)
    return [delay.compare_margins(pairing, case, length)] if case.steers and length else []


def affordable_margin_beats(pairing: Pairing, beats: int) -> float | None:
    """The length of the flights that find a delay margin, unless the truth is too costly."""
    length = _task_beats(pairing, min(beats, delay.BEATS))
    return length if delay.is_affordable(pairing, length) else None


def _task_beats(pairing: Pairing, beats: int) -> float:
    """A signal's episode keeps its own length, unless `beats` is shorter."""
    core = pairing.env("truth").core
    if isinstance(core.task, Flight):
        return beats
    return min(beats, costs.episode_beats(core))


def case_row(
    pairing: Pairing, case: ControlCase, size: Workload, flown: Mapping[str, Flown]
) -> Row:
    named = {"task": pairing.task, "controller": case.name, "steers": case.steers}
    return named | {"beats": size.beats} | compare(flown["truth"].scores, flown["surrogate"].scores)


def compare(truth: Flights, surrogate: Flights) -> Row:
    """Both sides' means, over the seeds that the surrogate flew to their end."""
    known = ~surrogate.unknown
    row: Row = {"flights": len(known), "out_of_range": int((~known).sum())}
    for which, flights in (("truth", truth), ("surrogate", surrogate)):
        row[which] = {
            name: float(np.mean(flights.figures[name][known])) if known.any() else None
            for name in ("return", "rms_error")
        }
        row[which]["crashes"] = int(flights.crashed[known].sum())
    return row


def gap(row: Row, figure: str) -> float | None:
    """The surrogate's figure less the truth's, as a share of that."""
    true, learned = row["truth"][figure], row["surrogate"][figure]
    if true is None or learned is None:
        return None
    return float((learned - true) / max(abs(true), 1e-30))


def conclude(
    rows: list[Row], delays: list[Row], faults: Sequence[str] = (), merits: Sequence[str] = ()
) -> Row:
    """`faithful` and its `reasons`, from these figures and a kind's own faults and merits."""
    found = [*faults, *_faults(rows), *delay.margin_faults(delays)]
    return {
        "faithful": not found,
        "reasons": found or [*merits, *_merits(rows), *map(delay.margin_words, delays)],
        "controllers": rows,
        "delay_margins": delays,
    }


def with_remedy(result: Row, model: Model) -> Row:
    """The result, whose last reason says what to do next if the model is not faithful."""
    if result["faithful"]:
        return result
    remedy = model.kind.remedy.format(model=model.source or "DIR")
    return result | {"reasons": [*result["reasons"], f"what to do next: {remedy}"]}


def steered(rows: list[Row]) -> list[Row]:
    """The rows of controllers or, if none could fly, those of the fixed commands."""
    return [row for row in rows if row["steers"]] or rows


def _faults(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        for figure, limit in _limits(row["steers"]).items():
            share = gap(row, figure)
            if share is not None and not abs(share) <= limit:
                yield (
                    f"on {row['task']}, under {row['controller']}, its "
                    f"{figure.replace('rms_', 'RMS ')} is {row['surrogate'][figure]:.3g} for a "
                    f"true {row['truth'][figure]:.3g}: {share:+.0%}, over the limit of {limit:.0%}"
                )
    judged = steered(rows)
    left = sum(row["out_of_range"] for row in judged)
    flown = sum(row["flights"] for row in judged)
    if left > UNKNOWN_LIMIT * flown:
        yield (
            f"{left} of {flown} flights left what it has learned, over the limit of "
            f"{UNKNOWN_LIMIT:.0%}"
        )
    for better, worse in _swapped(rows):
        yield f"it ranks {worse['controller']} above {better['controller']}, unlike physics"


def _swapped(rows: list[Row]) -> Iterator[tuple[Row, Row]]:
    """The pairs of which the truth clearly prefers the first, and the surrogate the second."""
    ranked = [row for row in steered(rows) if row["truth"]["return"] is not None]
    for better, worse in itertools.permutations(ranked, 2):
        alike = all(better[name] == worse[name] for name in ("task", "beats"))
        clear = better["truth"]["return"] > (1 + RETURN_LIMIT / 3) * worse["truth"]["return"]
        swapped = better["surrogate"]["return"] < worse["surrogate"]["return"]
        if alike and clear and swapped:
            yield better, worse


def _merits(rows: list[Row]) -> list[str]:
    judged = steered(rows)
    returns, errors = (
        max(abs(gap(row, figure) or 0) for row in judged) for figure in ("return", "rms_error")
    )
    left = sum(row["out_of_range"] for row in judged)
    flown = sum(row["flights"] for row in judged)
    if len(judged) == 1:
        where, ranks = f"under {judged[0]['controller']}", ""
    else:
        where, ranks = (
            f"in {len(judged)} cases that training never saw",
            ", and it ranks them alike",
        )
    return [
        f"{where}, its returns are within {returns:.1%} of the truth and its RMS errors within "
        f"{errors:.1%}{ranks}",
        f"{left} of {flown} of those flights left what it has learned",
    ]


def verdict(result: Row) -> list[str]:
    """The verdict of a result, in lines of words."""
    heading = "Faithful:" if result["faithful"] else "NOT faithful:"
    return [heading, *(f"  {reason[0].upper()}{reason[1:]}." for reason in result["reasons"])]
