"""The whole loop in one run: fly, log, learn, plug back in, report."""

import time
from os import PathLike
from typing import Any

import numpy as np

import flaplog
import surrogates
from flapenv import checks
from flapenv.datasets.collect import collect
from flapenv.evaluation.plugged_in import follow_flights, replay_commands
from flapenv.reports.folders import result_folder
from flapenv.tour.page import demo_page


def demo(
    out: str | PathLike[str] | None = None,
    *,
    episodes: int = 1000,
    seconds: float = 30.0,
    progress: bool = False,
) -> dict[str, Any]:
    """Leave a dataset, two TCNs trained for `seconds` each, and report.html in a new folder."""
    began = time.perf_counter()
    checks.whole("episodes", episodes, 10, 100_000)
    checks.positive("seconds", seconds)
    folder = result_folder(out, "flapenv-demo")
    data = folder / "flights.zarr"
    collected = collect(data, episodes, progress=progress)
    for task in ("forward", "inverse"):
        surrogates.train(data, task=task, out=folder / task, seconds=seconds, progress=progress)

    physics, surrogate = (replay_commands(data, model) for model in (None, folder / "forward"))
    tracking = follow_flights(data, folder / "inverse")
    result = {
        "report": str(folder / "report.html"),
        "episodes": episodes,
        "collect_seconds": collected["seconds"],
        "training_seconds": seconds,
        "test_episodes": len(tracking.scored),
        "surrogate": surrogate.errors(),
        "controller": tracking.errors(),
        "step_us": {
            "physics": 1e6 * physics.seconds_per_step,
            "surrogate": 1e6 * surrogate.seconds_per_step,
        },
    }
    dataset = flaplog.open(data)
    flight = dataset.isel(episode=int(np.argmax(dataset["split"].values == "test"))).load()
    models = {task: surrogates.load(folder / task) for task in ("forward", "inverse")}
    traces = [(part.time, part.logged, part.flown) for part in (surrogate, tracking)]
    demo_page(result, flight, models, *traces).write(folder / "report.html")
    return result | {"seconds": time.perf_counter() - began}
