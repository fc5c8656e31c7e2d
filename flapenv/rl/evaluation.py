"""Score a policy on held-out episodes, beside the classic controller and constant trim."""

import math
import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from flapenv import checks, costs, naming
from flapenv.arrays import Singles
from flapenv.control.classic import ClassicController
from flapenv.control.flying import VALIDATION_SEEDS, Act, Flights, fly, tolerance
from flapenv.control.tuning import contenders, mean_error
from flapenv.costs import Workload
from flapenv.engine.batch import MAX_SAMPLES
from flapenv.envs.core import BatchedEnv
from flapenv.envs.record import Recording
from flapenv.kernels import threads
from flapenv.kinds.policy.controller import PolicyController
from flapenv.learned.kinds import open_model
from flapenv.learned.shipped import POLICIES
from flapenv.make import build, task_id
from flapenv.tasks.flight import Flight
from flapenv.truth import BLADE_ELEMENTS, with_physics
from flaplog.files import new_folder, refuse_existing
from flaplog.progress import progress_bar

GAINS = (0.25, 0.5, 1.0, 2.0, 3.0, 4.0, 8.0, 16.0)
# For each gain. A quick flier shows in a part of an episode what a gain does.
SWEEP = Workload(episodes=32, beats=400)
EPISODES = 1000
MAX_EPISODES = 1_000_000
SECONDS = 600.0  # of CPU, for the policy and its baselines together, unless more is asked for
SETTLING_BEATS = 50  # the shortest episode, in which a policy comes in from its start
BATCH_ENVS = 1024
BATCH_BYTES = 100_000_000  # the memory of a batch's targets
Source = str | PathLike[str]
MakeController = Callable[[BatchedEnv], Act]


class HeldOutFlights:
    """A policy's env as it was in training, with `keywords` in place of that env's own.

    Attributes:
        compared: Whether the baselines are wanted, and can fly this env.
        episodes: How many each controller flies by default. In costly physics they are few, and
            cut short unless `keywords` has a `duration`.
    """

    def __init__(
        self, policy: Source, seed: int, keywords: dict[str, Any], baselines: bool
    ) -> None:
        model = open_model("policy", policy, POLICIES)
        if model.kind.name != "policy":
            raise ValueError(f"{policy} is not a policy: `flapenv rl train` makes those")
        self.seed = checks.whole("seed", seed, 0, VALIDATION_SEEDS - MAX_EPISODES)
        self.make_policy = partial(PolicyController, model=model)
        trained = model.network.description
        stored = {"vehicle": trained.vehicle, **(trained.config or {})}
        self.task = stored.pop("id", "")
        own = naming.given_keywords(keywords)
        self._task = task_id(own.pop("task")) if "task" in own else self.task
        self._keywords = with_physics(stored, own)
        self._abandoned = False

        core = self.make(1)
        engine = core.engine
        self.make_policy(core)  # a wrong env is refused before anything flies
        steerable = engine.action == "wingbeat" and engine.mount == "free"
        self.compared = baselines and steerable and isinstance(core.task, Flight)
        beat_cost = costs.beat_cost(core)
        whole = Workload(EPISODES, math.ceil(costs.episode_beats(core)))
        fewest_beats = whole.beats if keywords.get("duration") else SETTLING_BEATS
        size = costs.affordable_workload(
            whole,
            beat_cost * (3 if self.compared else 1),
            SECONDS,
            Workload(costs.FEWEST_FLIGHTS, fewest_beats),
        )
        self.episodes = size.episodes
        if size.beats < whole.beats:
            self._keywords["duration"] = size.beats / engine.vehicles[0].stroke.frequency
        sweep = SWEEP._replace(beats=min(SWEEP.beats, size.beats))
        self._sweep_is_costly = len(GAINS) * sweep.seconds(beat_cost) > SECONDS / 3
        self._sweep_samples = int(SWEEP.beats * engine.get("beat")[0])

    def make(self, count: int, **keywords: Any) -> BatchedEnv:
        return build(self._task, count, **self._keywords | keywords)

    def fly(
        self, make: MakeController, episodes: int, samples: int = MAX_SAMPLES, **keywords: Any
    ) -> Flights:
        """The first held-out episodes, cut short after `samples`."""
        probe = self.make(1, **keywords)
        goal_bytes = probe.task.goal.pieces.nbytes if probe.task.goal else 0
        size = costs.batch_size(probe, min(BATCH_BYTES // (1 + goal_bytes), BATCH_ENVS) or 1)
        parts = []
        for first in range(0, episodes, size):
            core = self.make(min(size, episodes - first), **keywords)
            core.limit_samples(min(samples, core.sample_limit))
            parts.append(fly(core, make(core), self.seed + first, watch=self._check))
        return Flights.join(parts)

    def try_gain(self, gain: float, episodes: int) -> Flights:
        """A few short flights of the classic controller: on blade elements, if these cost much."""
        make = partial(ClassicController, gain=gain)
        if self._sweep_is_costly:
            return self.fly(make, SWEEP.episodes, self._sweep_samples, **BLADE_ELEMENTS.keywords())
        return self.fly(make, min(episodes, SWEEP.episodes), self._sweep_samples)

    def abandon(self) -> None:
        """End the flights of other threads at their next step."""
        self._abandoned = True

    def _check(self, _: int) -> None:
        if self._abandoned:
            raise CancelledError

    def record(self, path: Source) -> None:
        """Write the first held-out episode to a new dataset."""
        core = self.make(1)
        refuse_existing(Path(path))
        with new_folder(path) as draft, closing(Recording([core], draft, None, resume=True)):
            fly(core, self.make_policy(core), self.seed)


def evaluate(
    policy: Source,
    episodes: int | None = None,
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

    By default it flies 1,000 whole episodes. Costly physics, such as the flow solver, gets as many
    and as long as fit in about ten minutes of CPU: the result has their number and `duration`.
    """
    if episodes is not None:
        checks.whole("episodes", episodes, 1, MAX_EPISODES)
    flights = HeldOutFlights(policy, seed, keywords, baselines)
    episodes = episodes or flights.episodes
    core = flights.make(1)
    engine = core.engine
    result: dict[str, Any] = {
        "policy": str(policy),
        "task": core.config["id"],
        "episodes": episodes,
        "duration": core.sample_limit * engine.sample_period,
        "seed": seed,
        "tolerance": tolerance(core),
        "error_units": core.task.error_units,
    }
    # A batch leaves cores idle while Python runs, so where all may be used the baselines fly beside
    # the policy. A task or a plug-in that runs Python of its own may not bear two threads.
    compiled = core.evaluator.compiled and engine.backend.schedule(engine, 1) is not None
    beside = flights.compared and compiled and engine.threads >= threads.available() > 1
    trim = _trimmed_action(core) if flights.compared else None
    total = 1 if trim is None else 3 + len(GAINS)
    with (
        progress_bar("controllers", progress, total=total) as bar,
        ThreadPoolExecutor(1) as pool,
    ):
        compare = partial(_baselines, flights, trim, episodes, bar.update)
        try:
            comparison = pool.submit(compare).result if beside else compare
            result |= flights.fly(flights.make_policy, episodes).summary()
            bar.update()
            return result | {"env": core.config} | comparison()
        finally:
            flights.abandon()


def _trimmed_action(core: BatchedEnv) -> Singles | None:
    """That of the classic controller, or None if it cannot be designed for this env."""
    try:
        return np.asarray(ClassicController(core).trimmed_actions[0])
    except ValueError as error:
        warnings.warn(f"the policy is scored without baselines, since {error}", stacklevel=3)
        return None


def _baselines(
    flights: HeldOutFlights, trim: Singles | None, episodes: int, note_done: Callable[[], object]
) -> dict[str, Any]:
    """The scores of the classic controller and of constant `trim`, if there is one.

    The gain is tuned on the first held-out episodes, which can only favour it.
    """
    if trim is None:
        return {"baselines": {}}
    sweep = []
    for gain in GAINS:
        sweep.append(flights.try_gain(gain, episodes))
        note_done()
    errors = [mean_error(each.survived, each.figures["rms_error"]) for each in sweep]
    best = GAINS[min(contenders([each.survived for each in sweep]), key=errors.__getitem__)]
    classic = flights.fly(partial(ClassicController, gain=best), episodes)
    note_done()
    steady = flights.fly(lambda core: lambda _: np.tile(trim, (core.size, 1)), episodes)
    note_done()
    scores = {"classic": {"gain": best} | classic.summary(), "trim": steady.summary()}
    swept = [{"gain": gain} | each.summary() for gain, each in zip(GAINS, sweep, strict=True)]
    return {"baselines": scores, "gain_sweep": swept}
