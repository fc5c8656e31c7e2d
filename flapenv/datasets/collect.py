"""Make a FlapKAD dataset: fly open-loop programs, screen them, and keep the accepted episodes."""

import dataclasses
import functools
import itertools
import time
from collections import Counter
from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import flaplog
from flapenv import checks, naming
from flapenv.control.flying import play
from flapenv.datasets.programs import stroke_program
from flapenv.envs.core import Core
from flapenv.envs.tape import Tape
from flapenv.make import build
from flapenv.workers import spread

Flown = list[tuple[flaplog.Episodes, NDArray[np.str_]]]  # in parts, with why each is rejected
MAX_EPISODES = 10_000_000
BATCH_ROWS = 250_000  # flown at once
BUFFER_BYTES = 48_000_000  # written while the next batch flies
PLUG_IN_BATCH = 8  # episodes: few, since a kill loses the batch in flight
# The paper names its screening criteria but not their limits. These are ours.
MAX_WING_SPEED = 2.0  # nominal tip speeds
MAX_LOAD = 20.0  # |cz_total|
SCREENED = ("flow_speed_*", "cz_total")  # flown whichever channels are kept
MIN_ACCEPTANCE, PATIENCE = 0.02, 1000  # give up below this share, after this many attempts


def collect(
    path: str | PathLike[str],
    episodes: int = 2000,
    *,
    seed: int = 0,
    asymmetric: bool = False,
    resume: bool = False,
    channels: Sequence[str] | None = None,
    observations: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
    **keywords: Any,
) -> dict[str, Any]:
    """Write open-loop episodes of FlapKAD-v0 to a new dataset, and return a summary.

    The dataset depends on the seed and the keywords alone, not on where it is flown.

    Args:
        path: The dataset's folder.
        episodes: How many must pass screening.
        seed: Two seeds share no episode.
        asymmetric: Give the left and the right wing different strokes.
        resume: Continue a broken run, or extend a whole one.
        channels: The channels to keep, as for `Record`.
        observations: Record the observations too.
        workers: A number of local processes.
        scheduler: Or the address of a Dask scheduler.
        progress: Show a progress bar.
        **keywords: Those of `gym.make`.
    """
    checks.whole("episodes", episodes, 1, MAX_EPISODES)
    checks.whole("seed", seed, 0, 2**31 - 1)
    keywords = naming.given_keywords(keywords)
    core = build("FlapKAD-v0", 1, action="angles", **keywords)
    tape = Tape(core, np.arange(1), lambda _: None, channels=channels, observations=observations)
    vehicle = core.engine.vehicles[0]
    limits = flaplog.Screening(
        min_rows=min(flaplog.Screening().min_rows, tape.steps),
        max_wing_speed=MAX_WING_SPEED * vehicle.tip_speed,
        max_load=MAX_LOAD,
    )
    attrs = tape.attributes() | {"seed": seed, "asymmetric": asymmetric, "screening": vars(limits)}
    keywords = ({"threads": 1} if workers or scheduler else {}) | keywords | {"vehicle": vehicle}
    fly = functools.partial(_fly, keywords, asymmetric, limits, list(tape.channels))
    size = PLUG_IN_BATCH if core.engine.stepper else max(1, BATCH_ROWS // core.sample_limit)
    places: dict[str, Any] = {"workers": workers, "scheduler": scheduler, "progress": progress}
    return fill(path, episodes, seed, fly, size, core, tape, attrs, resume=resume, **places)


def fill(
    path: str | PathLike[str],
    episodes: int,
    seed: int,
    fly: Callable[[range], Flown],
    size: int,
    core: Core,
    tape: Tape,
    attrs: dict[str, Any],
    *,
    resume: bool,
    workers: int | None,
    scheduler: str | None,
    progress: bool,
) -> dict[str, Any]:
    """Fly batches of `size` seeds, and write the accepted episodes, until there are enough."""
    began = time.perf_counter()
    with (
        spread(workers, scheduler) as map_jobs,
        open_writer(path, core, tape, attrs, resume) as writer,
    ):
        if writer.count > episodes:
            raise ValueError(f"{path} already holds {writer.count:,} episodes, over {episodes:,}")
        state: dict[str, Any] = {"attempted": 0, "rejected": {}} | writer.progress
        with tqdm(
            total=episodes, initial=writer.count, unit="episode", disable=not progress or None
        ) as bar:
            while writer.count < episodes:
                # Each seed owns 2**32 episode seeds, so two datasets share no episode.
                first = (seed << 32) + state["attempted"]
                seeds = range(first, first + episodes - writer.count)
                batches = (seeds[k : k + size] for k in range(0, len(seeds), size))
                for flown, reasons in itertools.chain.from_iterable(map_jobs(fly, batches)):
                    accepted, state = _tally(flown, reasons, episodes - writer.count, state)
                    writer.append(accepted.packed(copy=False), state)
                    bar.update(len(accepted))
                    _check_acceptance(writer.count, state)
    return {
        "path": str(path),
        "episodes": episodes,
        **state,
        "seconds": time.perf_counter() - began,
    }


def _fly(
    keywords: dict[str, Any],
    asymmetric: bool,
    limits: flaplog.Screening,
    kept: list[str],
    batch: range,
) -> Flown:
    core, seeds = build("FlapKAD-v0", len(batch), action="angles", **keywords), np.array(batch)
    parts: list[flaplog.Episodes] = []
    tape = Tape(core, np.arange(core.size), parts.append, wait=True, channels=[*kept, *SCREENED])
    clock = np.arange(tape.steps, dtype=float) * core.engine.sample_period
    play(core, seeds, stroke_program(core.engine.vehicles[0], clock, seeds, asymmetric))
    tape.finish()
    tape.detach()  # frees the rows now: the two hold each other
    return [
        (
            dataclasses.replace(part, channels={name: part.channels[name] for name in kept}),
            np.where(part.end_reason == "diverged", "non_finite", flaplog.screen(part, limits)),
        )
        for part in parts
    ]


def open_writer(
    path: str | PathLike[str], core: Core, tape: Tape, attrs: dict[str, Any], resume: bool
) -> flaplog.Writer:
    return flaplog.Writer(
        path,
        steps=tape.steps,
        channels=tape.channels,
        attrs=attrs,
        action_names=core.engine.action_names,
        resume=resume,
        buffer_bytes=BUFFER_BYTES,
    )


def _tally(
    flown: flaplog.Episodes, reasons: NDArray[np.str_], wanted: int, state: dict[str, Any]
) -> tuple[flaplog.Episodes, dict[str, Any]]:
    """The first `wanted` accepted episodes, and the counts up to the last of them."""
    reasons = reasons[: np.searchsorted(np.cumsum(reasons == ""), wanted) + 1]
    rejected = Counter(state["rejected"]) + Counter(reasons[reasons != ""].tolist())
    tally = {
        "attempted": state["attempted"] + len(reasons),
        "rejected": dict(sorted(rejected.items())),
    }
    accepted = np.flatnonzero(reasons == "")
    return flown if len(accepted) == len(flown) else flown.select(accepted), tally


def _check_acceptance(accepted: int, state: dict[str, Any]) -> None:
    if state["attempted"] >= PATIENCE and accepted < MIN_ACCEPTANCE * state["attempted"]:
        raise ValueError(
            f"only {accepted} of {state['attempted']:,} episodes passed screening "
            f"({state['rejected']}): a vehicle that is unstable open loop needs the vertical or "
            "the fixed mount"
        )
