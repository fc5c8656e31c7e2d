"""Evaluate a load model: its loads on the truth's motion, and its path under feedback in gusts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from flapenv import costs
from flapenv.arrays import Floats
from flapenv.costs import Workload
from flapenv.evaluation import feedback, metrics
from flapenv.evaluation.cases import ControlCase, open_loop
from flapenv.evaluation.pairing import Episode, Flown, Pairing, fly_recorded, side_by_side
from flapenv.evaluation.plots import STYLES, drift_plot, loads_plot
from flapenv.evaluation.request import (
    EXTRA_SECONDS,
    VERDICT_SECONDS,
    EvaluationRequest,
    Findings,
    Plot,
)
from flapenv.evaluation.speed import speeds
from flapenv.evaluation.tables import label
from flapenv.kinds.loads.replay import compare
from flapenv.learned.kinds import Model
from flapenv.make import build, steady_task
from flapenv.tasks.signals import Unlimited
from flapenv.truth import BLADE_ELEMENTS
from flapenv.vehicles.files import load_vehicle
from flapenv.vehicles.vehicle import Vehicle
from surrogates.stepwise.loads import LoadNetwork

# What a faithful load model keeps within. They are our choices.
LOAD_LIMIT = 0.1  # of the truth's RMS load
PATH_LIMIT = 0.05  # wing lengths from the true path
PATH_BEATS = 20
JUDGED_LOADS = {"force": "force", "wing_moment": "wing's moment"}

EPISODES = 8
DISTURBANCE = 1e-5  # of the tip speed: a breath of wind that only chaos could make matter
FURTHER_CASES = 2  # weaker controllers, if the truth is cheap enough
TIMED_ENVS = 1024
THROW_SPEEDS = np.linspace(0.25, 3, 12)  # nominal tip speeds
THROW_BEATS = 2
THROW_COST = 3  # times that of a nominal wingbeat: a flow solver takes shorter steps at speed


def evaluate_loads(model: Model, request: EvaluationRequest) -> Findings:
    """The verdict, the errors and the speed, each with the blade elements' beside it."""
    truth = request.truth(model)
    if truth == BLADE_ELEMENTS:
        raise ValueError("the blade elements are no truth for a load model: choose another aero")
    network: LoadNetwork = model.network
    vehicle = load_vehicle(network.description.vehicle)
    shared = {"vehicle": vehicle, "sample_rate": 1 / network.description.sample_period}
    task = request.task or steady_task(vehicle)
    pair = Pairing.of(model, truth, task, shared, request.seed, request.progress)
    pair = _in_gusts(request.with_controllers(pair))
    everyone = pair.beside("blade_element", BLADE_ELEMENTS.keywords())
    cost = pair.beat_cost()
    size = costs.affordable_workload(
        request.wanted(EPISODES), cost, VERDICT_SECONDS, request.smallest
    )

    first, *others = pair.cases()
    flown = {"controlled": everyone.fly(first, *size, record=True)}
    episodes = side_by_side(flown["controlled"])
    if not episodes["truth"]:
        raise ValueError(f"every flight in {truth.name} diverged, so nothing can be compared")
    loads, scores = replayed_loads(network, vehicle, episodes["truth"])
    figures: dict[str, Any] = {
        "truth": truth.name,
        **size._asdict(),
        "flown": f"in {size.episodes} new episodes of {size.beats} wingbeats on {pair.task}, in "
        f"gusts, under {first.name}",
        "loads": metrics.errors(loads),
        "faded_share": float((scores > 1).mean()),
        "path": _paths(pair, first, flown["controlled"], min(size.beats, PATH_BEATS)),
        "speed": speeds(everyone, "FlapKAD-v0", TIMED_ENVS),
        "controlled": {"task": pair.task, "controller": first.name}
        | metrics.outcomes(flown["controlled"], pair.beat_samples),
    }
    rows = [feedback.case_row(pair, first, size, flown["controlled"])]

    # The rest is for a truth that leaves time for it.
    if FURTHER_CASES * costs.SMALLEST.seconds(cost) <= EXTRA_SECONDS:
        further = others[:FURTHER_CASES]
        rows += feedback.fly_cases(pair, further, size, EXTRA_SECONDS, costs.SMALLEST)
        strokes = replace(everyone, task="FlapKAD-v0")
        open_size = costs.affordable_workload(size, cost, EXTRA_SECONDS)
        flown["open_loop"] = strokes.fly(open_loop(asymmetric=True), *open_size, record=True)
        figures["open_loop"] = _open_loop(network, strokes, flown["open_loop"])
    delays = feedback.affordable_margins(pair, first, size.beats)
    plots = _plots(loads, flown, pair.beat_samples)
    if Workload(len(THROW_SPEEDS), THROW_BEATS).seconds(THROW_COST * cost) <= EXTRA_SECONDS:
        figures["beyond_training"] = _throws(network, pair)
        plots.append(_throws_plot(figures["beyond_training"], figures["faded_share"]))

    verdict = feedback.conclude(rows, delays, *_faults_and_merits(figures, first))
    return Findings(verdict | figures, plots)


def _in_gusts(pairing: Pairing) -> Pairing:
    """The pairing in the default wind, but with a gust within the wingbeats that are judged."""
    wind = dict(pairing.env("surrogate", wind=True).core.config["wind"])
    judged_s = PATH_BEATS / pairing.vehicle.stroke.frequency
    wind["gust_interval"] = max(wind["gust_duration"], min(wind["gust_interval"], judged_s))
    return replace(pairing, shared=pairing.shared | {"wind": wind})


def replayed_loads(
    network: LoadNetwork, vehicle: Vehicle, episodes: list[Episode]
) -> tuple[metrics.Series, Floats]:
    """Each physics' loads on the true flights' own motion, and the network's scores there.

    Forces are on the whole vehicle, and moments on the first wing, in world axes.
    """
    found = compare(network, vehicle, episodes)
    names = [f"{load}_{axis}" for load in JUDGED_LOADS for axis in "xyz"]
    series = {}
    for which in ("truth", "surrogate", "blade_element"):
        by_part = getattr(found, which)
        force = by_part[..., :3].sum(axis=1)
        moment = by_part[:, 0, 3:]
        series[which] = dict(zip(names, np.hstack([force, moment]).T, strict=True))
    return series, found.scores


def _paths(
    pairing: Pairing, case: ControlCase, flown: Mapping[str, Flown], beats: int
) -> dict[str, Any]:
    """The largest distances from the true path in the first `beats`, flight by flight.

    A real wake is chaotic, so the truth is also flown again after the slightest disturbance. No
    model can be expected to stay nearer than that does.
    """
    breath = {"steady": (DISTURBANCE * pairing.vehicle.tip_speed, 0.0, 0.0)}
    disturbed = pairing.physics["truth"] | {"wind": pairing.shared["wind"] | breath}
    again = replace(pairing, physics={"disturbed_truth": disturbed})
    count = min(len(flown["truth"].scores.end), costs.FEWEST_FLIGHTS)
    flown = {**flown, **again.fly(case, count, beats, record=True)}

    rows = round(beats * pairing.beat_samples) + 1
    distances = {}
    for which in ("surrogate", "blade_element", "disturbed_truth"):
        episodes = side_by_side({name: flown[name] for name in ("truth", which)})
        largest = np.array([np.nan])  # if just those flights of the truth diverged
        if episodes["truth"]:
            drift = metrics.drifts(episodes)[which][:, :rows]
            largest = np.nanmax(drift, axis=1) / pairing.vehicle.wing.length
        distances[which] = {
            "largest": float(largest.max()),
            "mean_largest": float(largest.mean()),
            "flights": largest.tolist(),
        }
    judged = side_by_side({name: flown[name] for name in ("truth", "surrogate")})
    lasted = np.array([[len(one["time"]) >= rows for one in each] for each in judged.values()])
    whole_flights = int(lasted.all(axis=0).sum())
    return {"beats": beats, "whole_flights": whole_flights, "wing_lengths": distances}


def _faults_and_merits(figures: dict[str, Any], case: ControlCase) -> tuple[list[str], list[str]]:
    faults: list[str] = []
    merits: list[str] = []
    for name, called in JUDGED_LOADS.items():
        own, plain = (figures["loads"][k][name]["relative_error"] for k in figures["loads"])
        if own is None:
            faults.append(f"the truth has no {called}, so its error cannot be judged")
            continue
        within = own < LOAD_LIMIT
        (merits if within else faults).append(
            f"the error of its {called} is {own:.1%} of the truth's RMS, "
            f"{'under' if within else 'over'} the limit of {LOAD_LIMIT:.0%}; that of the blade "
            f"elements is {plain:.1%}"
        )
    path = figures["path"]
    own, plain, itself = (each["largest"] for each in path["wing_lengths"].values())
    within = own <= PATH_LIMIT
    if not case.steers:
        faults.append("no controller can be designed for it, so its path cannot be judged")
    elif within and not path["whole_flights"]:
        faults.append(f"no flight lasted {path['beats']} wingbeats, so its path cannot be judged")
    else:
        (merits if within else faults).append(
            f"in {path['beats']} wingbeats under feedback in gusts it strays at most {own:.3f} "
            f"wing lengths from the true path, {'under' if within else 'over'} the limit of "
            f"{PATH_LIMIT:g}; the blade elements stray {plain:.3f}, and the truth itself "
            f"{itself:.3f} after the slightest disturbance"
            + ". So much of the distance is the flow's own chaos, which no model can follow"
            * (not within and itself > own / 2)
        )
    return faults, [*merits, _speed_words(figures["speed"])]


def _speed_words(speed: dict[str, dict[str, float]]) -> str:
    own, plain = (speed[which]["speedup"] for which in ("surrogate", "blade_element"))
    return f"it is {own:,.0f} times as fast as its truth, and the blade elements {plain:,.0f} times"


def _open_loop(
    network: LoadNetwork, pairing: Pairing, flown: Mapping[str, Flown]
) -> dict[str, Any]:
    """The drift and the load errors on asymmetric strokes, which the verdict does not count."""
    loads, _ = replayed_loads(network, pairing.vehicle, side_by_side(flown)["truth"])
    return metrics.outcomes(flown, pairing.beat_samples) | {"loads": metrics.errors(loads)}


def _throws(network: LoadNetwork, pairing: Pairing) -> list[dict[str, Any]]:
    """The nominal stroke, thrown at speeds that reach well beyond any flight's."""
    vehicle = pairing.vehicle
    throws = THROW_SPEEDS * vehicle.tip_speed
    keywords = pairing.shared | pairing.physics["truth"]
    keywords |= {"action": "wingbeat", "duration": THROW_BEATS / vehicle.stroke.frequency}
    core = build(Unlimited, len(throws), **keywords)
    nominal = np.zeros((core.size, len(core.engine.action_names)))
    seeds = np.full(core.size, pairing.first_seed)
    flown = fly_recorded(core, lambda _: nominal, seeds, {"velocity": np.outer(throws, [1, 0, 0])})
    rows = []
    for k, episode in flown.episodes.items():
        if flown.scores.survived[k]:
            loads, scores = replayed_loads(network, vehicle, [episode])
            forces = {n: each["force"]["rms_error"] for n, each in metrics.errors(loads).items()}
            rows.append({"speed": float(throws[k]), "score": float(np.median(scores)), **forces})
    return rows


def _plots(
    loads: metrics.Series, flown: Mapping[str, Mapping[str, Flown]], beat_samples: float
) -> list[Plot]:
    about = (
        "the first episode under a controller. Every model is given the true flight's motion. "
        "Forces are on the whole vehicle and moments on the left wing, in world axes. A share is "
        "of the truth's RMS."
    )
    drifts = {way: metrics.drifts(side_by_side(each)) for way, each in flown.items()}
    return [loads_plot(loads, beat_samples, about), drift_plot(drifts, beat_samples)]


def _throws_plot(rows: list[dict[str, Any]], faded_share: float) -> Plot:
    figure = Figure((10, 3.2), layout="constrained")
    scores, errors = figure.subplots(1, 2)
    throws = [row["speed"] for row in rows]
    medians = [row["score"] for row in rows]
    scores.plot(throws, medians, marker="o", label="score", **STYLES["surrogate"])
    scores.axhline(1, color="#8a94a3", linewidth=1, label="limit")
    scores.set(xlabel="speed (m/s)", ylabel="out-of-distribution score (median)", ylim=0)
    for which in ("surrogate", "blade_element"):
        values = [row[which] for row in rows]
        errors.plot(throws, values, marker=".", label=label(which), **STYLES[which])
    errors.set(xlabel="speed (m/s)", ylabel="RMS force error (N)", ylim=0)
    errors.legend()
    caption = (
        "The nominal stroke, thrown at each speed. From a score of 1 the residual fades, and the "
        "surrogate's error becomes that of the blade elements. Under the controller, "
        f"{faded_share:.2%} of samples scored over 1."
    )
    return Plot("Beyond the training range", "beyond-training", figure, caption)
