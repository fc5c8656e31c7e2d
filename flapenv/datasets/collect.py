"""Make a FlapKAD dataset: fly open-loop programs, screen them, and keep the accepted episodes."""

import dataclasses
import functools
from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np

import flaplog
from flapenv import checks, naming
from flapenv.control.flying import play
from flapenv.datasets import collect_jobs as jobs
from flapenv.datasets.collect_controlled import collect_controlled
from flapenv.datasets.programs import stroke_program
from flapenv.envs.recorder import Recorder
from flapenv.make import build

EPISODES = 2000  # the paper's
BATCH_ROWS = 250_000  # flown at once
# The paper names its screening criteria but not their limits. These are ours.
MAX_WING_SPEED = 2.0  # nominal tip speeds
MAX_LOAD = 20.0  # |cz_total|
SCREENED = ("flow_speed_*", "cz_total")  # flown whichever channels are kept


def collect(
    path: str | PathLike[str],
    episodes: int | None = None,
    *,
    controller: Any = None,
    noise: float = 0.0,
    seed: int = 0,
    asymmetric: bool = False,
    resume: bool = False,
    channels: Sequence[str] | None = None,
    observations: bool = False,
    workers: jobs.Workers = None,
    scheduler: str | None = None,
    progress: bool = False,
    **keywords: Any,
) -> dict[str, Any]:
    """Write open-loop episodes of FlapKAD-v0 to a new dataset, and return a summary.

    With a `controller`, the episodes are flown by that instead. They are not screened, and they
    hold the observations. The dataset depends on the seed and the keywords alone, not on where it
    is flown.

    Args:
        path: The dataset's folder.
        episodes: How many must pass screening. The default is 2,000 or, with a plug-in as costly
            as the flow solver, as many as take 38 CPU minutes. Under a controller, it is as many
            as have a million rows.
        controller: As for `flapenv.controller`. A trained one flies the env that it was made for,
            unless the keywords say otherwise. If that had a dynamics model, it flies in its truth.
        noise: The standard deviation of white noise on the controller's actions.
        seed: Two seeds share no episode.
        asymmetric: Give the left and the right wing different strokes.
        resume: Continue a broken run, or extend a whole one.
        channels: The channels to keep, as for `Record`.
        observations: Record the observations too.
        workers: A number of local processes, or "auto" for one a core if a plug-in is that costly.
        scheduler: Or the address of a Dask scheduler.
        progress: Show a progress bar.
        **keywords: Those of `gym.make`. With a controller there are two more: `task`, and
            `truth_of`, a surrogate whose vehicle and whose truth are flown.
    """
    if episodes is not None:
        checks.whole("episodes", episodes, 1, jobs.MAX_EPISODES)
    checks.whole("seed", seed, 0, 2**31 - 1)
    if controller is not None:
        if asymmetric:
            raise ValueError("a controller chooses its own strokes: drop asymmetric")
        run: dict[str, Any] = {"seed": seed, "resume": resume, "channels": channels}
        run |= {"workers": workers, "scheduler": scheduler, "progress": progress}
        return collect_controlled(path, episodes, controller, noise, **run, **keywords)
    if noise or keywords.keys() & {"task", "truth_of"}:
        raise ValueError("noise, task and truth_of need a controller to fly")
    keywords = naming.given_keywords(keywords)
    core = build("FlapKAD-v0", 1, action="angles", **keywords)
    vehicle = core.engine.vehicles[0]
    beats = core.sample_limit * core.engine.sample_period * vehicle.stroke.frequency
    if episodes is None:
        episodes = jobs.affordable_episodes(core, beats) if jobs.is_costly(core) else EPISODES
    recorder = Recorder(
        core, np.arange(1), lambda _: None, channels=channels, observations=observations
    )
    limits = flaplog.Screening(
        min_rows=min(flaplog.Screening().min_rows, recorder.steps),
        max_wing_speed=MAX_WING_SPEED * vehicle.tip_speed,
        max_load=MAX_LOAD,
    )
    attrs = recorder.attributes() | {
        "seed": seed,
        "asymmetric": asymmetric,
        "screening": vars(limits),
    }
    where = jobs.Where.choose(core, workers, scheduler)
    keywords = where.keywords(keywords) | {"vehicle": vehicle}
    fly = functools.partial(_fly, keywords, asymmetric, limits, list(recorder.channels))
    batch = jobs.batch_size(core, max(1, BATCH_ROWS // core.sample_limit))
    collection = jobs.Collection(path, episodes, seed, fly, batch, beats, core, recorder, attrs)
    return collection.fill(where, resume=resume, progress=progress)


def _fly(
    keywords: dict[str, Any],
    asymmetric: bool,
    limits: flaplog.Screening,
    kept: list[str],
    batch: range,
) -> jobs.Flown:
    """The episodes of these seeds, with the `kept` channels, and why any is rejected."""
    core = build("FlapKAD-v0", len(batch), action="angles", **keywords)
    seeds = np.array(batch)
    parts: list[flaplog.Episodes] = []
    recorder = Recorder(
        core, np.arange(core.size), parts.append, wait=True, channels=[*kept, *SCREENED]
    )
    clock = np.arange(recorder.steps, dtype=float) * core.engine.sample_period
    play(core, seeds, stroke_program(core.engine.vehicles[0], clock, seeds, asymmetric))
    recorder.finish()
    recorder.detach()  # frees the rows now: the two hold each other
    return [
        (
            dataclasses.replace(part, channels={name: part.channels[name] for name in kept}),
            np.where(part.end_reason == "diverged", "non_finite", flaplog.screen(part, limits)),
        )
        for part in parts
    ]
