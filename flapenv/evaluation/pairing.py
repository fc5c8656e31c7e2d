"""Fly a surrogate beside its truth: the same task, controller and seeds in each."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

import flaplog
from flapenv import costs
from flapenv.control.flying import Act, Flights, Watch, fly
from flapenv.engine.ends import End
from flapenv.envs.common import episode_steps
from flapenv.envs.core import BatchedEnv
from flapenv.envs.recorder import Recorder
from flapenv.evaluation.cases import ControlCase, cases, named_case
from flapenv.learned.kinds import Model
from flapenv.make import TaskLike, VectorEnv
from flapenv.truth import Truth, load_model_of
from flapenv.vehicles.vehicle import Vehicle
from flaplog.progress import progress_bar

FIRST_SEED = 2**62  # `collect` would need a seed of 2**30 to have flown one of these episodes
MOST_ENVS = 1024  # in one batch
Keywords = dict[str, Any]
Episode = dict[str, NDArray[Any]]  # a recorded flight's rows, by channel


class Flown(NamedTuple):
    """One physics' flights."""

    scores: Flights
    episodes: dict[int, Episode]  # by env, if recorded; one that ended at its start is missing


def first_seed(seed: int) -> int:
    """The first episode's seed in an evaluation of this seed. No dataset holds such episodes."""
    return FIRST_SEED + (seed << 32)


def fly_recorded(
    core: BatchedEnv,
    controller: Act,
    seeds: ArrayLike,
    start: Keywords | None = None,
    watch: Watch | None = None,
) -> Flown:
    """`fly`, keeping every channel."""
    parts: list[flaplog.Episodes] = []
    recorder = Recorder(core, np.arange(core.size), parts.append, wait=True)
    scores = fly(core, controller, seeds, start, watch)
    stepped = np.flatnonzero(core.engine.clock > 0).tolist()
    recorder.finish()
    episodes = [
        {name: values[k, :length] for name, values in part.channels.items()}
        for part in parts
        for k, length in enumerate(part.length)
    ]
    return Flown(scores, dict(zip(stepped, episodes, strict=True)))


@dataclass(frozen=True)
class Pairing:
    """A task, the keywords that its envs share, and those that give each its physics."""

    task: TaskLike
    shared: Keywords  # with the `Vehicle` itself, and the `sample_rate`
    physics: dict[str, Keywords]  # under "truth", "surrogate", and any that is shown beside them
    first_seed: int = FIRST_SEED
    progress: bool = False
    load_model: Model | None = None  # on which the controllers of every physics are designed
    controllers: tuple[Any, ...] = ()  # the user's own, which come before our cases

    @classmethod
    def of(
        cls, model: Model, truth: Truth, task: str, shared: Keywords, seed: int, progress: bool
    ) -> Self:
        """The model beside this truth, on seeds that no dataset holds."""
        physics = {"truth": truth.keywords(), "surrogate": {"surrogate": model}}
        return cls(task, shared, physics, first_seed(seed), progress, load_model_of(model, truth))

    @property
    def vehicle(self) -> Vehicle:
        vehicle: Vehicle = self.shared["vehicle"]
        return vehicle

    @property
    def beat_samples(self) -> float:
        """The samples in a nominal wingbeat."""
        return float(self.shared["sample_rate"] / self.vehicle.stroke.frequency)

    def beside(self, name: str, keywords: Keywords) -> Self:
        """The pairing with one more physics."""
        return replace(self, physics=self.physics | {name: keywords})

    def env(self, which: str, count: int = 1, **keywords: Any) -> VectorEnv:
        return VectorEnv(self.task, count, **self.shared | self.physics[which] | keywords)

    def cases(self) -> list[ControlCase]:
        """The controllers that can fly it, and then the fixed commands."""
        own = [named_case(str(source), source) for source in self.controllers]
        return own + cases(self.env("surrogate"), self.load_model)

    def beat_cost(self) -> float:
        """The CPU seconds of a wingbeat in the truth."""
        return costs.beat_cost(self.env("truth").core)

    def fly(
        self, case: ControlCase, episodes: int, beats: float | None = None, *, record: bool = False
    ) -> dict[str, Flown]:
        """The first seeds in each physics, for `beats` or else for the task's own length."""
        keywords = dict(case.env)
        if beats is not None:
            keywords["duration"] = beats / self.vehicle.stroke.frequency
        # The truth comes last, so that an error elsewhere wastes none of its time.
        flown = {
            which: self._fly(which, case, episodes, keywords, record)
            for which in reversed(self.physics)
        }
        return {which: flown[which] for which in self.physics}

    def _fly(
        self, which: str, case: ControlCase, count: int, keywords: Keywords, record: bool
    ) -> Flown:
        env = self.env(which, min(count, costs.FEWEST_FLIGHTS), **keywords)
        batch = costs.batch_size(env.core, MOST_ENVS)
        scores: list[Flights] = []
        episodes: dict[int, Episode] = {}
        steps = count * episode_steps(env.core)
        label = f"{which}, {case.name}"
        with progress_bar(label, self.progress, total=steps, unit=" steps", delay=1) as bar:

            def watch(step: int) -> None:
                bar.update(env.num_envs if step else 0)

            for first in range(0, count, batch):
                env = self.env(which, min(batch, count - first), **keywords)
                controller = case.make_controller(env)
                if record:
                    part = fly_recorded(env.core, controller, self.first_seed + first, watch=watch)
                    scores.append(part.scores)
                    episodes |= {first + k: each for k, each in part.episodes.items()}
                else:
                    scores.append(fly(env.core, controller, self.first_seed + first, watch=watch))
        return Flown(Flights.join(scores), episodes)


def side_by_side(flown: Mapping[str, Flown]) -> dict[str, list[Episode]]:
    """Each physics' recordings of the seeds that all have flown, and that the truth did soundly."""
    diverged = flown["truth"].scores.end == End.DIVERGED
    shared = [
        k
        for k in flown["truth"].episodes
        if not diverged[k] and all(k in each.episodes for each in flown.values())
    ]
    return {which: [each.episodes[k] for k in shared] for which, each in flown.items()}
