"""Fly a surrogate beside the physics that it learned from, on the same seeds."""

import time
from collections.abc import Callable
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import flaplog
import surrogates
from flapenv import checks
from flapenv.aero.protocol import LoadModel
from flapenv.control.flying import fly, play
from flapenv.controllers import controller
from flapenv.datasets.programs import stroke_program
from flapenv.envs.core import Core
from flapenv.envs.tape import Tape
from flapenv.evaluation import metrics
from flapenv.evaluation.feedback import (
    FIRST_SEED,
    SLOW_BEATS,
    SLOW_EPISODES,
    judge,
    trials,
    truth_of,
)
from flapenv.evaluation.page import Flight, Series, write_report
from flapenv.evaluation.pilots import cases
from flapenv.learned.shipped import SURROGATES, locate
from flapenv.make import Env, VectorEnv, build, steady_task
from flapenv.reports.folders import result_folder, to_json
from flapenv.tasks.signals import Unlimited
from flapenv.vehicles.vehicle import Vehicle
from flaplog.files import new_folder
from surrogates.logged.model import LoggedDynamics
from surrogates.stepwise.dynamics import DynamicsModel
from surrogates.stepwise.loads import LoadNetwork

MANY_ENVS = 1024
Plotted = tuple[Series, Series, float]  # loads, drifts, and the samples in a wingbeat
SWEEP_SPEEDS, SWEEP_BEATS = np.linspace(0.25, 3, 12), 2  # nominal tip speeds, wingbeats


def evaluate(
    surrogate: Any,
    out: str | PathLike[str] | None = None,
    *,
    aero: str | LoadModel | None = None,
    episodes: int | None = None,
    beats: int = 100,
    seed: int = 0,
    progress: bool = False,
) -> dict[str, Any]:
    """Whether a surrogate is `faithful` under feedback, the `reasons`, its errors and its speed.

    Args:
        surrogate: A checkpoint's folder, a shipped model's name or a loaded checkpoint.
        out: A new folder for `report.html` and `evaluation.json`.
        aero: The truth, by default that of the training data.
        episodes: The seeds that each controller flies: by default 32 of a dynamics model, and 8 of
            a load model or a forward model, which are also flown open loop.
        beats: The length of a flight, in wingbeats.
        seed: The first seed.
        progress: Show a progress bar.
    """
    model = surrogate
    if isinstance(surrogate, str | PathLike):
        model = surrogates.load_any(locate("surrogate", surrogate, SURROGATES))
    if isinstance(model, LoggedDynamics):
        raise ValueError(
            "this model was learned from flight logs, so there is no physics to fly beside it: "
            "give --flights, a dataset of logged flights for it to forecast"
        )
    if not isinstance(model, surrogates.Checkpoint | LoadNetwork | DynamicsModel):
        raise ValueError("evaluate takes a trained model of a vehicle's dynamics or of its loads")
    dynamics = isinstance(model, DynamicsModel)
    episodes = (32 if dynamics else 8) if episodes is None else episodes
    checks.whole("episodes", episodes, 1, 1024)
    checks.whole("beats", beats, 1, 10_000)
    checks.whole("episodes x beats", episodes * beats, 1, 100_000)
    checks.whole("seed", seed, 0, 2**28)
    folder = result_folder(out, "flapenv-evaluation")
    name = type(model).__name__ if model is surrogate else str(surrogate)
    if (truth := truth_of(model, aero)) is None:
        raise ValueError(
            f"{name} did not learn from a built-in model, so its truth cannot be flown: give "
            "an aero to compare it with. Its held-out errors are in its metrics.json"
        )
    sizes: dict[str, Any] = {"episodes": episodes, "beats": beats, "seed": seed}
    result = {"surrogate": name, "truth": truth if isinstance(truth, str) else type(truth).__name__}
    study = _in_flight if dynamics else _open_and_closed
    figures, plotted = study(model, truth, progress, **sizes)
    whole: dict[str, Any] = result | sizes | judge(model, truth, **sizes) | figures
    with new_folder(folder) as draft:
        (draft / "evaluation.json").write_text(to_json(whole))
        write_report(draft / "report.html", whole, *plotted)
    return whole | {"report": str(folder / "report.html")}


def _in_flight(
    model: Any, truth: Any, progress: bool, episodes: int, beats: int, seed: int
) -> tuple[dict[str, Any], Plotted]:
    """A dynamics model's speed, and its loads and drift under the first of its controllers."""
    trial, flights, speed = next(trials(model, truth, seed)), {}, {}
    vehicle, slow = trial.shared["vehicle"], truth != "blade-element"
    duration = min(beats, SLOW_BEATS) / vehicle.stroke.frequency
    seeds = FIRST_SEED + (seed << 32) + np.arange(min(episodes, SLOW_EPISODES if slow else 8))
    for name in tqdm(trial.physics, "evaluate", disable=None if progress else True):
        env = trial.env(name, len(seeds), duration=duration)
        flights[name] = _piloted(env.core, seeds, cases(env)[0].pilot(env))
        many = 8 if slow and name == "truth" else 4 * MANY_ENVS
        keywords: dict[str, Any] = (
            trial.shared | trial.physics[name] | {"task": trial.task, "wind": None}
        )
        speed[name] = {"envs": many, "vehicle_step_us": step_cost(many, **keywords)}
        speed[name]["single_step_us"] = step_cost(None, **keywords)
    figures: dict[str, Any] = {"kind": "dynamics", "speed": speed}
    beat = trial.shared["sample_rate"] / vehicle.stroke.frequency
    if len(flights["surrogate"]) < len(seeds):  # some were out of range from their start
        return figures, ({}, {}, beat)
    loads = metrics.forecast(flights)
    return figures | {"loads": metrics.errors(loads)}, (
        loads,
        {"controlled": metrics.drifts(flights)},
        beat,
    )


def _open_and_closed(
    model: Any, truth: Any, progress: bool, episodes: int, beats: int, seed: int
) -> tuple[dict[str, Any], Plotted]:
    """A load model is flown in gusts on asymmetric strokes, and a forward model without."""
    network, origin = model if isinstance(model, LoadNetwork) else None, model.description
    rate, config = 1 / origin.sample_period, origin.config or {}
    vehicle = build("FlapKAD-v0", 1, surrogate=model, sample_rate=rate).engine.vehicles[0]
    shared = {"vehicle": vehicle, "sample_rate": rate}
    shared |= {"wind": True} if network else {"mount": config.get("mount")}
    physics: dict[str, dict[str, Any]] = {"truth": {"aero": truth}}
    physics["surrogate"] = {"surrogate": model}
    if truth != "blade-element":
        physics["blade_element"] = {}
    physics = {name: shared | keywords for name, keywords in physics.items()}

    seeds = FIRST_SEED + (seed << 32) + np.arange(episodes)
    duration, beat = beats / vehicle.stroke.frequency, rate / vehicle.stroke.frequency
    task, pilot = "FlapKAD-v0", "inverse"
    if network:
        task, pilot = steady_task(vehicle), "classic"
    flights: dict[str, dict[str, list[Flight]]] = {"open_loop": {}, "controlled": {}}
    speed, unpiloted = {}, None
    for name, keywords in tqdm(physics.items(), "evaluate", disable=None if progress else True):
        core = build("FlapKAD-v0", episodes, duration=duration, **keywords)
        flights["open_loop"][name] = _open_loop(core, seeds, asymmetric=bool(network))
        envs = VectorEnv(task, episodes, duration=duration, **keywords)
        try:
            act = controller(pilot, envs)
        except ValueError as error:  # the vehicle cannot be trimmed, or has no such controller
            unpiloted = str(error)
        else:
            flights["controlled"][name] = _piloted(envs.core, seeds, act)
        many = MANY_ENVS if name != "truth" or truth == "blade-element" else 8
        speed[name] = {"envs": many, "vehicle_step_us": step_cost(many, **keywords)}
        speed[name]["single_step_us"] = step_cost(None, **keywords)

    truths = flights["open_loop"]["truth"]
    result: dict[str, Any] = {
        "kind": "loads" if network else "forward",
        "speed": speed,
        "open_loop": metrics.outcomes(flights["open_loop"], beat),
        "controlled": {"task": task, "controller": pilot, "skipped": unpiloted},
    }
    if not unpiloted:
        result["controlled"] |= metrics.outcomes(flights["controlled"], beat)
    if network:
        loads, scores = metrics.replayed(network, vehicle, truths)
        result["faded_share"] = float((scores > 1).mean())
        result["beyond_training"] = _sweep(network, vehicle, physics["truth"], seeds[0])
    else:
        loads = metrics.forecast(flights["open_loop"])
    result["loads"] = metrics.errors(loads)
    drifts = {way: metrics.drifts(flown) for way, flown in flights.items() if flown}
    return result, (loads, drifts, beat)


def step_cost(
    count: int | None, seconds: float = 0.2, task: str = "FlapKAD-v0", **keywords: Any
) -> float:
    """Microseconds of CPU for one vehicle's env step: in a vector env, or a single one."""
    keywords = {"action": "angles"} | keywords | {"threads": 1}
    env = VectorEnv(task, count, **keywords) if count else Env(task, **keywords)
    engine, samples = env.core.engine, 64  # in which the wake grows to its full length
    clock = np.arange(samples, dtype=float) * engine.sample_period
    angles = stroke_program(engine.vehicles[0], clock, np.zeros(1, np.int64), False)[0]
    actions = engine.vehicles[0].tree.scale_angles(angles).astype(np.float32)
    if engine.action == "wingbeat":  # not zeros, which a dynamics model would skip
        shape = (samples, len(engine.action_names))
        actions = np.random.default_rng(0).uniform(-0.05, 0.05, shape).astype(np.float32)
    actions = actions[:: env.core.step_samples]
    actions = actions[:, None].repeat(count, axis=1) if count else actions
    costs, began = list[float](), time.process_time()
    while len(costs) < 2 or time.process_time() - began < seconds:
        env.reset(seed=0)
        start, done = time.process_time(), 0
        for action in actions:
            done += 1
            if any(ended is True for ended in env.step(action)[2:4]):
                break
        costs.append((time.process_time() - start) / done)
    return 1e6 * float(np.median(costs[1:])) / (count or 1)


def _taped(core: Core, flight: Callable[[], object]) -> list[Flight]:
    parts = list[flaplog.Episodes]()
    tape = Tape(core, np.arange(core.size), parts.append, wait=True)
    flight()
    tape.finish()
    return [
        {name: values[k, :length] for name, values in part.channels.items()}
        for part in parts
        for k, length in enumerate(part.length)
    ]


def _open_loop(core: Core, seeds: NDArray[np.int64], asymmetric: bool) -> list[Flight]:
    clock = np.arange(core.sample_limit + 1, dtype=float) * core.engine.sample_period
    angles = stroke_program(core.engine.vehicles[0], clock, seeds, asymmetric)
    return _taped(core, lambda: play(core, seeds, angles))


def _piloted(
    core: Core, seeds: NDArray[np.int64], act: Callable[[Any], Any], **start: Any
) -> list[Flight]:
    return _taped(core, lambda: fly(core, act, seeds, start))


def _sweep(
    network: LoadNetwork, vehicle: Vehicle, truth: dict[str, Any], seed: int
) -> list[dict[str, float]]:
    """The nominal stroke, thrown at speeds that reach well beyond any flight's."""
    speeds, duration = SWEEP_SPEEDS * vehicle.tip_speed, SWEEP_BEATS / vehicle.stroke.frequency
    core = build(Unlimited, len(speeds), action="wingbeat", duration=duration, **truth)
    nominal = np.zeros((core.size, len(core.engine.action_names)))
    velocity = np.outer(speeds, [1, 0, 0])
    flights = _piloted(core, np.full(core.size, seed), lambda _: nominal, velocity=velocity)
    rows = []
    for speed, flight in zip(speeds.tolist(), flights, strict=True):
        loads, scores = metrics.replayed(network, vehicle, [flight])
        forces = {
            name: found["force"]["rms_error"] for name, found in metrics.errors(loads).items()
        }
        rows.append({"speed": speed, "score": float(np.median(scores)), **forces})
    return rows
