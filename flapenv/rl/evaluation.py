"""Score a policy on held-out episodes, beside the classic controller and constant trim."""

from collections.abc import Callable
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
from tqdm import tqdm

import surrogates
from flapenv import checks, naming
from flapenv.control.classic import ClassicController
from flapenv.control.flying import VALIDATION_SEEDS, Flights, fly, tolerance
from flapenv.envs.core import Core
from flapenv.envs.record import Recording
from flapenv.learned.policy import PolicyController
from flapenv.learned.shipped import POLICIES, locate
from flapenv.make import build, task_id
from flapenv.tasks.flight import Flight
from surrogates.stepwise.policy import PolicyNetwork

GAINS = (0.25, 0.5, 1.0, 2.0, 3.0, 4.0, 8.0, 16.0)
SWEEP_EPISODES = 64
MAX_EPISODES = 1_000_000
BATCH_SAMPLES = 5_000_000  # flown at once, which bounds the memory that their targets take
Source = str | PathLike[str]
Pilot = Callable[[Core], Callable[[Any], Any]]


class Trial:
    """A policy in the env of its training, with `keywords` in place of that env's own."""

    def __init__(self, policy: Source, seed: int, keywords: dict[str, Any]) -> None:
        network = surrogates.load_any(locate("policy", policy, POLICIES))
        if not isinstance(network, PolicyNetwork):
            raise ValueError(f"{policy} is not a policy: `flapenv rl train` makes those")
        self.seed = checks.whole("seed", seed, 0, VALIDATION_SEEDS - MAX_EPISODES)
        self.pilot = partial(PolicyController, network=network, source=str(policy))
        trained = network.description
        self._keywords = {"vehicle": trained.vehicle, **(trained.config or {})}
        if keywords.keys() & {"aero", "surrogate"}:  # either takes the place of both
            self._keywords |= {"aero": "blade-element", "surrogate": None}
        self.task = self._keywords.pop("id", "")
        own = naming.given_keywords(keywords)
        self._task = task_id(own.pop("task")) if "task" in own else self.task
        self._keywords |= own

    def make(self, count: int) -> Core:
        return build(self._task, count, **self._keywords)

    def score(self, pilot: Pilot, episodes: int) -> dict[str, float]:
        parts, size = [], max(1, min(BATCH_SAMPLES // self.make(1).sample_limit, 1024))
        for first in range(0, episodes, size):
            core = self.make(min(size, episodes - first))
            parts.append(fly(core, pilot(core), self.seed + first))
        return Flights.join(parts).summary()

    def record(self, path: Source) -> None:
        """Write the first held-out episode to a new dataset."""
        core = self.make(1)
        pilot, recording = self.pilot(core), Recording([core], path, None, False)
        try:
            fly(core, pilot, self.seed)
        finally:
            recording.close()


def evaluate(
    policy: Source,
    episodes: int = 1000,
    *,
    seed: int = 0,
    baselines: bool = True,
    progress: bool = False,
    **keywords: Any,
) -> dict[str, Any]:
    """Fly a policy's folder, or a shipped policy, on the seeds from `seed` on.

    The env is the one it was trained in, except for `keywords`. Where the classic controller can
    fly that env, it and constant trim fly the same episodes. A task or an `aero` of your own is
    not in the folder: give it again, as `task=` or `aero=`.
    """
    checks.whole("episodes", episodes, 1, MAX_EPISODES)
    trial = Trial(policy, seed, keywords)
    core = trial.make(1)
    trial.pilot(core)  # a wrong env is refused before anything flies
    task, engine = core.task, core.engine
    result: dict[str, Any] = {"policy": str(policy), "task": core.config["id"]}
    result |= {"episodes": episodes, "seed": seed}
    result |= {"tolerance": tolerance(core), "error_units": task.error_units}
    compared = baselines and engine.action == "wingbeat" and engine.mount == "free"
    total = 3 + len(GAINS) if compared else 1
    with tqdm(total=total, desc="controllers", leave=False, disable=not progress) as bar:

        def score(pilot: Pilot, count: int) -> dict[str, float]:
            summary = trial.score(pilot, count)
            bar.update()
            return summary

        result |= score(trial.pilot, episodes) | {"baselines": {}, "env": core.config}
        if compared and isinstance(task, Flight):
            few, action = min(episodes, SWEEP_EPISODES), ClassicController(core).trim.action
            sweep = [{"gain": g} | score(partial(ClassicController, gain=g), few) for g in GAINS]
            classic = _best(sweep)
            if few < episodes:
                classic = classic | score(
                    partial(ClassicController, gain=classic["gain"]), episodes
                )
            steady = score(lambda batch: lambda _: np.tile(action, (batch.size, 1)), episodes)
            result |= {"baselines": {"classic": classic, "trim": steady}, "gain_sweep": sweep}
    return result


def _best(sweep: list[dict[str, float]]) -> dict[str, float]:
    """The smallest error, among the gains that do not crash clearly more often than another."""
    floor = max(entry["survival_rate_low"] for entry in sweep)
    kept = [entry for entry in sweep if entry["survival_rate"] >= floor]
    return min(kept, key=lambda entry: np.nan_to_num(entry["rms_error"], nan=np.inf))
