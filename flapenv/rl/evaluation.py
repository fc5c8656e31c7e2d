"""Score a policy on held-out episodes, beside the classic controller and constant trim."""

from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

import surrogates
from flapenv import checks, naming
from flapenv.control.classic import ClassicController
from flapenv.control.flying import VALIDATION_SEEDS, Flights, fly, tolerance
from flapenv.control.tuning import contenders, mean_error
from flapenv.engine.batch import MAX_SAMPLES
from flapenv.envs.core import Core
from flapenv.envs.record import Recording
from flapenv.kernels import threads
from flapenv.learned.policy import PolicyController
from flapenv.learned.shipped import POLICIES, locate
from flapenv.make import build, task_id
from flapenv.tasks.flight import Flight
from flapenv.tasks.traced import TracedRunner
from flaplog.files import new_folder, refuse_existing
from surrogates.stepwise.policy import PolicyNetwork

GAINS = (0.25, 0.5, 1.0, 2.0, 3.0, 4.0, 8.0, 16.0)
# A quick flier shows in a part of an episode what a gain does.
SWEEP_EPISODES, SWEEP_BEATS = 32, 400
MAX_EPISODES = 1_000_000
BATCH_ENVS, BATCH_BYTES = 1024, 100_000_000  # flown at once, and the memory of their targets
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
        self._abandoned = False

    def make(self, count: int) -> Core:
        return build(self._task, count, **self._keywords)

    def fly(self, pilot: Pilot, episodes: int, samples: int = MAX_SAMPLES) -> Flights:
        """The first held-out episodes, cut short after `samples`."""
        goal = self.make(1).task.goal
        size = min(BATCH_BYTES // (1 + (goal.pieces.nbytes if goal else 0)), BATCH_ENVS) or 1
        parts = []
        for first in range(0, episodes, size):
            core = self.make(min(size, episodes - first))
            core.limit_samples(min(samples, core.sample_limit))
            parts.append(fly(core, pilot(core), self.seed + first, watch=self._check))
        return Flights.join(parts)

    def abandon(self) -> None:
        """End the flights of other threads at their next step."""
        self._abandoned = True

    def _check(self, _: int) -> None:
        if self._abandoned:
            raise CancelledError

    def record(self, path: Source) -> None:
        """Write the first held-out episode to a new dataset."""
        core = self.make(1)
        pilot = self.pilot(core)
        refuse_existing(Path(path))
        with new_folder(path) as draft, closing(Recording([core], draft, None, resume=True)):
            fly(core, pilot, self.seed)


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
    steerable = engine.action == "wingbeat" and engine.mount == "free" and isinstance(task, Flight)
    compared = baselines and steerable
    # A batch leaves cores idle while Python runs, so where all may be used the baselines fly beside
    # the policy. A user's task or plug-in may not bear two threads.
    ours = isinstance(core.runner, TracedRunner) and not engine.stepper
    beside = compared and ours and engine.threads >= threads.available() > 1
    trim = ClassicController(core).trim.action if compared else None  # or refuse before flying
    total = 3 + len(GAINS) if compared else 1
    with (
        tqdm(total=total, desc="controllers", leave=False, disable=not progress or None) as bar,
        ThreadPoolExecutor(1) as pool,
    ):

        def flown(pilot: Pilot, count: int = episodes, samples: int = MAX_SAMPLES) -> Flights:
            flights = trial.fly(pilot, count, samples)
            bar.update()
            return flights

        compare = partial(_baselines, flown, trim, episodes, engine.get("beat")[0])
        try:
            comparison = pool.submit(compare).result if beside else compare
            result |= flown(trial.pilot).summary() | {"baselines": {}, "env": core.config}
            return result | comparison() if compared else result
        finally:
            trial.abandon()


def _baselines(
    flown: Callable[..., Flights], trim: Any, episodes: int, beat: float
) -> dict[str, Any]:
    """The gain is tuned on the first held-out episodes, which can only favour it."""
    pilots = [partial(ClassicController, gain=gain) for gain in GAINS]
    sweep = [
        flown(pilot, min(episodes, SWEEP_EPISODES), int(SWEEP_BEATS * beat)) for pilot in pilots
    ]
    errors = [mean_error(each.survived, each.figures["rms_error"]) for each in sweep]
    best = min(contenders([each.survived for each in sweep]), key=errors.__getitem__)
    classic = {"gain": GAINS[best]} | flown(pilots[best]).summary()
    steady = flown(lambda batch: lambda _: np.tile(trim, (batch.size, 1))).summary()
    swept = [{"gain": gain} | each.summary() for gain, each in zip(GAINS, sweep, strict=True)]
    return {"baselines": {"classic": classic, "trim": steady}, "gain_sweep": swept}
