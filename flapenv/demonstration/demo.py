"""The whole story in one run: see the flow, fly, log, learn, close the loop, and time it."""

import time
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

import flaplog
import surrogates
from flapenv import checks
from flapenv.datasets.collect import collect
from flapenv.datasets.explore import explore
from flapenv.demonstration.comparisons import close_the_loop, follow_flights, replay_commands
from flapenv.demonstration.flow import fly_in_the_flow
from flapenv.demonstration.page import ENVS, Traces, demo_page
from flapenv.demonstration.wording import PLACES
from flapenv.evaluation.speed import step_cost
from flapenv.kinds.control.training import train_control
from flapenv.kinds.dynamics.training import train_dynamics
from flapenv.reports.folders import result_folder
from flapenv.timing.run import timing_study
from flapenv.timing.study import Sweep, read_study

# Each training's budget, by its model's folder.
WINDOWS = {"forward": 3_000_000, "control": 2_500_000, "inverse": 1_000_000}
EXPLORED = 2  # times as many flights as of FlapKAD's
TRIED = 100  # flights under feedback, at most
SEEDS = 400  # at each delay, at most: with 100, a margin is only known to a fifth
DELAYS_MS = (0, 25, 50, 75, 100, 125, 150, 200)


def demo(
    out: str | PathLike[str] | None = None,
    *,
    episodes: int = 1000,
    seconds: float | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Leave two datasets, three models, a timing study and report.html in a new folder.

    `episodes` flights follow FlapKAD's protocol, and twice as many explore. Each model trains for
    `seconds`, or by default for a fixed number of steps. The folder `forward` gets a dynamics
    model, `control` a control model, and `inverse` FlapKAD's inverse forecaster.
    """
    began = time.perf_counter()
    checks.whole("episodes", episodes, 10, 100_000)
    if seconds is not None:
        checks.positive("seconds", seconds)
    folder = result_folder(out, "flapenv-demo")
    data = folder / "flights.zarr"
    explored = folder / "explored.zarr"
    collect(data, episodes, progress=progress)
    explore(explored, "kad", EXPLORED * episodes, progress=progress)
    collect_seconds = time.perf_counter() - began

    def budget(name: str) -> dict[str, Any]:
        limit = {"seconds": seconds} if seconds else {"windows": WINDOWS[name]}
        return {"out": folder / name, "progress": progress, **limit}

    trained = {
        "forward": train_dynamics(explored, **budget("forward")),
        "control": train_control(data, **budget("control")),
        "inverse": surrogates.train(data, task="inverse", **budget("inverse")),
    }
    forward = folder / "forward"
    loop = close_the_loop(folder / "control", forward, min(TRIED, max(2, episodes // 10)))
    timing = _study(folder, min(SEEDS, 2 * episodes // 5), progress)
    replay = replay_commands(data, forward)
    tracking = follow_flights(data, folder / "inverse")
    both = follow_flights(data, folder / "inverse", surrogate=forward).against(tracking)
    flow = fly_in_the_flow()
    result = {
        "report": str(folder / "report.html"),
        "flow": flow.figures(),
        "closed_loop": loop.agreement(),
        "delay_margin_ms": timing["delay_margin_ms"],
        "margin_is_lower_bound": timing["margin_is_lower_bound"],
        "delay_margin_interval_ms": timing["delay_margin_interval_ms"],
        **{name: trained["forward"][name] for name in ("faithful", "reasons")},
        "episodes": episodes,
        "explored_episodes": EXPLORED * episodes,
        "collect_seconds": collect_seconds,
        "training_seconds": sum(each["training"]["seconds"] for each in trained.values()),
        "test_episodes": len(tracking.scored),
        "surrogate": replay.errors(),
        "controller": tracking.errors(),
        "both": both.errors(),
        "step_us": _speeds("FlapKAD-v0", "angles", forward),
        "hover_step_us": _speeds("FlapHover-v0", "wingbeat", "hummingbird-dynamics"),
    }
    dataset = flaplog.open(data)
    flight = dataset.isel(episode=int(np.argmax(dataset["split"].values == "test"))).load()
    traces = Traces(flow, flight, loop, both, replay, tracking)
    demo_page(result, trained, timing, traces).write(folder / "report.html")
    return result | {"seconds": time.perf_counter() - began}


def _study(folder: Path, seeds: int, progress: bool) -> dict[str, Any]:
    """The new control model in the shipped study's loop, in the physics and on the surrogate."""
    study = read_study("inverse")
    control = dict(study.controllers["inverse"]) | {"source": str(folder / "control")}
    envs: tuple[dict[str, Path], ...] = ({}, {"surrogate": folder / "forward"})
    controllers = {name: control | {"env": env} for name, env in zip(PLACES, envs, strict=True)}
    changes = {"controllers": controllers, "sweep": Sweep(delay_ms=DELAYS_MS)}
    return timing_study(dict(study) | changes, folder / "timing", seeds=seeds, progress=progress)


def _speeds(task: str, action: str, model: str | Path) -> dict[str, float]:
    models = zip(PLACES, (None, model), strict=True)
    return {name: step_cost(ENVS, 0.1, task, action=action, surrogate=m) for name, m in models}
