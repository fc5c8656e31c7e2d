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
from flapenv import checks, naming
from flapenv.aero.protocol import AERO_NAMES, LoadModel
from flapenv.control.flying import fly, play
from flapenv.controllers import controller
from flapenv.datasets.programs import stroke_program
from flapenv.envs.core import Core
from flapenv.envs.tape import Tape
from flapenv.evaluation import metrics
from flapenv.evaluation.page import Flight, write_report
from flapenv.learned.shipped import SURROGATES, locate
from flapenv.make import Env, VectorEnv, build
from flapenv.reports.folders import result_folder, to_json
from flapenv.tasks.signals import Unlimited
from flapenv.vehicles.vehicle import Vehicle
from flaplog.files import new_folder
from surrogates.stepwise.loads import LoadNetwork

FIRST_SEED = 2**62  # `collect` would need a seed of 2**30 to have flown one of these episodes
MANY_ENVS = 1024
SWEEP_SPEEDS, SWEEP_BEATS = np.linspace(0.25, 3, 12), 2  # nominal tip speeds, wingbeats


def evaluate(
    surrogate: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    aero: str | LoadModel | None = None,
    episodes: int = 8,
    beats: int = 100,
    seed: int = 0,
    progress: bool = False,
) -> dict[str, Any]:
    """Errors, drift, return and speed of a load model or a forward model.

    The truth is `aero`, by default that of the training data. A load model is flown in gusts, on
    asymmetric strokes. The new folder `out` gets `report.html` and `evaluation.json`.
    """
    checks.whole("episodes", episodes, 1, 1024)
    checks.whole("beats", beats, 1, 10_000)
    checks.whole("episodes x beats", episodes * beats, 1, 100_000)
    checks.whole("seed", seed, 0, 2**28)
    folder = result_folder(out, "flapenv-evaluation")
    model = surrogates.load_any(locate("surrogate", surrogate, SURROGATES))
    network, origin = model if isinstance(model, LoadNetwork) else None, model.description
    rate, config = 1 / origin.sample_period, origin.config or {}
    vehicle = build("FlapKAD-v0", 1, surrogate=surrogate, sample_rate=rate).engine.vehicles[0]
    if aero is None and (config.get("aero") not in AERO_NAMES or config.get("surrogate")):
        raise ValueError(
            f"{surrogate} did not learn from a built-in model, so its truth cannot be flown: give "
            "an aero to compare it with. Its held-out errors are in its metrics.json"
        )
    truth = config["aero"] if aero is None else naming.given(aero)
    shared = {"vehicle": vehicle, "sample_rate": rate}
    shared |= {"wind": True} if network else {"mount": config.get("mount")}
    physics: dict[str, dict[str, Any]] = {"truth": {"aero": truth}}
    physics["surrogate"] = {"surrogate": surrogate}
    if truth != "blade-element":
        physics["blade_element"] = {}
    physics = {name: shared | keywords for name, keywords in physics.items()}

    seeds = FIRST_SEED + (seed << 32) + np.arange(episodes)
    duration, beat = beats / vehicle.stroke.frequency, rate / vehicle.stroke.frequency
    task, pilot = "FlapKAD-v0", "inverse"
    if network:
        task, pilot = "FlapCruise-v0" if vehicle.stroke.speed else "FlapHover-v0", "classic"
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
        "surrogate": str(surrogate),
        "kind": "loads" if network else "forward",
        "truth": truth if isinstance(truth, str) else type(truth).__name__,
        "episodes": episodes,
        "beats": beats,
        "seed": seed,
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
    with new_folder(folder) as draft:
        (draft / "evaluation.json").write_text(to_json(result))
        write_report(draft / "report.html", result, loads, drifts, beat)
    return result | {"report": str(folder / "report.html")}


def step_cost(count: int | None, seconds: float = 0.2, **keywords: Any) -> float:
    """Microseconds of CPU for one vehicle's FlapKAD-v0 step: in a vector env, or a single one."""
    keywords |= {"action": "angles", "threads": 1}
    env = VectorEnv("FlapKAD-v0", count, **keywords) if count else Env("FlapKAD-v0", **keywords)
    engine, steps = env.core.engine, 64  # in which the wake grows to its full length
    clock = np.arange(steps, dtype=float) * engine.sample_period
    angles = stroke_program(engine.vehicles[0], clock, np.zeros(1, np.int64), False)[0]
    actions = engine.vehicles[0].tree.scale_angles(angles).astype(np.float32)
    actions = actions[:, None].repeat(count, axis=1) if count else actions
    costs, began = list[float](), time.process_time()
    while len(costs) < 2 or time.process_time() - began < seconds:
        env.reset(seed=0)
        start, done = time.process_time(), 0
        for action in actions:
            done += 1
            if env.step(action)[2] is True:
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
