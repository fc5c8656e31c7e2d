"""The episode loop of a batch, which the single env, the vector env and `collect` all drive."""

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flapenv import checks, noise, streams
from flapenv.engine import layout as row
from flapenv.engine.batch import MAX_SAMPLES, Engine
from flapenv.engine.layout import Block
from flapenv.engine.measure import End
from flapenv.engine.memory import Mask
from flapenv.envs.conditions import Conditions, make_stiffest
from flapenv.envs.loop.clock import COUNTS
from flapenv.envs.loop.runner import LoopRunner, common_period
from flapenv.envs.loop.settings import Loop
from flapenv.envs.options import Randomization, Sensors, Wind
from flapenv.envs.sensors import Instruments
from flapenv.jit import kernel
from flapenv.tasks.base import END, TERMS, Scores, Seeds, Task
from flapenv.vehicles.vehicle import Vehicle

END_NAMES = np.array([end.name.lower() for end in End], object)
_START_FIELDS = {
    "position": row.POSITION,
    "attitude": row.ATTITUDE,
    "velocity": row.VELOCITY,
    "angular_velocity": row.SPIN,
}


class Listener(Protocol):
    def before_reset(self, mask: Mask) -> None: ...

    def after_step(self) -> None: ...


class Core:
    """`observations` and `scores` are overwritten by each call: copy what you keep."""

    def __init__(
        self,
        task: type[Task],
        vehicles: Sequence[Vehicle],
        task_options: Mapping[str, Any],
        *,
        action: str,
        mount: str,
        sample_rate: float | None,
        substeps: int | None,
        control_rate: float | None,
        duration: float | None,
        threads: int | None,
        ground: float | None,
        wind: Wind,
        randomize: Randomization,
        sensors: Sensors,
        loops: Sequence[Loop] | None,
    ) -> None:
        self.engine = engine = Engine(
            vehicles,
            action=action,
            mount=mount,
            sample_rate=sample_rate,
            substeps=substeps,
            threads=threads,
            stiffen=functools.partial(make_stiffest, randomize),
        )
        self.size = engine.size
        self.step_samples = _step_samples(engine, control_rate, loops or ())
        self.dt = self.step_samples * engine.sample_period
        self.task = task(engine, _episode_samples(task, engine, duration), **task_options)
        self.limit_samples(self.task.samples)
        if ground is not None:
            engine.set(row.MIN_HEIGHT, checks.finite("ground", ground))
        self._conditions = Conditions(engine, wind, randomize)
        names = self.task.observation_names
        self._instruments = Instruments(engine, sensors, names) if sensors != Sensors() else None

        self.config: dict[str, Any] = {}  # how to make this env again, for recordings
        self.listeners: list[Listener] = []
        self.steady_wind = self._conditions.steady
        self.loop = LoopRunner(engine, loops, self.step_samples) if loops else None
        self.observation_names = names + (self.loop.names() if self.loop else ())
        self.observations = np.zeros((self.size, len(self.observation_names)), np.float32)
        # With a loop, what the sensors read now is not yet what the controller has.
        self._reading = (
            np.zeros((self.size, len(names)), np.float32) if loops else self.observations
        )
        self._landed = False
        self.scores = np.zeros((self.size, TERMS + len(self.task.reward_terms)))
        self.seeds: Seeds = np.random.default_rng().integers(2**63, size=self.size)
        self._spare_scores = np.zeros_like(self.scores)
        self.started = np.zeros(self.size, bool)
        self.everyone = np.ones(self.size, bool)

    def limit_samples(self, samples: int) -> None:
        self.sample_limit = min(samples, self.task.samples)
        self.engine.set(row.SAMPLE_LIMIT, self.sample_limit)

    @property
    def ended(self) -> Mask:
        return np.asarray(self.scores[:, END] != End.RUNNING)

    def reset(
        self, mask: Mask, seeds: Seeds | None = None, start: Mapping[str, Any] | None = None
    ) -> None:
        """Begin new episodes. Without a seed, or with -1, an env's next follows from its last."""
        state = self._read_start(start) if start else {}
        for listener in self.listeners:
            listener.before_reset(mask)
        _next_seeds(self.seeds, mask)
        if seeds is not None:
            np.copyto(self.seeds, seeds, where=mask & (seeds >= 0))
        self.engine.restart(mask)
        self._conditions.draw(mask, self.seeds)
        self.task.start(mask, self.seeds)
        for field, values in state.items():
            self.engine.set(field, values, mask)
        self.engine.launch(mask)
        self.started |= mask
        self._observe(mask)
        if self.loop:
            self.loop.reset(mask, self.seeds)
            self.observations[mask, : self._reading.shape[1]] = self._reading[mask]
            self._deliver(self.loop, mask)

    def step(self, actions: ArrayLike) -> None:
        """Fly one step. An env whose episode has ended stands still, and scores nothing.

        With a loop, `actions` may be chunks: (envs, commands, actions).
        """
        if self.loop:
            self.loop.send(actions, self.seeds)
        else:
            self.engine.enqueue(actions)
        self.engine.advance(self.step_samples)
        self._observe(self.everyone)
        for listener in self.listeners:
            listener.after_step()
        if self.loop:
            self._deliver(self.loop, self.everyone)

    @property
    def observed_at(self) -> NDArray[np.int64]:
        """The sample at which each env's current observation was taken."""
        if self._landed or not self.loop:
            return self.lands_at
        return np.ascontiguousarray(self.loop.states["observed_at"])

    @property
    def lands_at(self) -> NDArray[np.int64]:
        """The sample from which a new command is expected to be in force."""
        if not self.loop:
            return self.engine.clock()
        return np.asarray(np.minimum(self.loop.states["lands_at"], self.sample_limit))

    def queued(self) -> Block:
        """(envs, k, actions): the commands in force on the way to the k samples up to `lands_at`.

        They reach back to `observed_at` at least, so without delay k is 1.
        """
        lands_at = self.lands_at
        return self.commands(lands_at, 1 + int((lands_at - self.observed_at).max()))

    def commands(self, last: NDArray[np.int64], count: int) -> Block:
        """Like `queued`, for any recent samples. A controller cannot know of jitter or loss."""
        if self.loop:
            return self.loop.commands(last, count)
        applied = self.engine.get(row.ACTION)[:, None, : len(self.engine.action_names)]
        return applied.repeat(count, axis=1)

    @contextlib.contextmanager
    def as_if_landed(self) -> Iterator[None]:
        """For a controller behind a predictor, whose observation belongs to `lands_at`."""
        self._landed = True
        try:
            yield
        finally:
            self._landed = False

    def details(self) -> dict[str, NDArray[Any]]:
        """What a plug-in or a loop adds to a step's `info`, one number an env."""
        details = {} if self.engine.stepper is None else self.engine.stepper.info()
        return details | {name: self.loop.states[name] for name in COUNTS} if self.loop else details

    def _observe(self, mask: Mask) -> None:
        self._sense(self.engine.flat, mask, self._reading, self.scores)

    def _sense(self, flat: Block, mask: Mask, reading: Block, scores: Scores | None = None) -> None:
        scores = self._spare_scores if scores is None else scores
        self.task.observe(flat, mask, self.step_samples, reading, scores)
        if self._instruments:
            self._instruments.corrupt(flat, mask, self.seeds, reading)

    def _deliver(self, loop: LoopRunner, mask: Mask) -> None:
        loop.deliver(mask, self.seeds, self._reading, self._sense, self.observations)

    def _read_start(self, start: Mapping[str, Any]) -> dict[int, NDArray[np.float64]]:
        state = {}
        for name, value in start.items():
            field = _START_FIELDS[checks.one_of("reset option", name, _START_FIELDS)]
            values, size = np.asarray(value, float), row.SHAPES[field][0]
            if values.shape not in ((size,), (self.size, size)) or not (abs(values) < 1e9).all():
                raise ValueError(f"{name} must be {size} finite numbers, or a row of them an env")
            if name == "attitude":
                length = np.linalg.norm(values, axis=-1, keepdims=True)
                if (abs(length - 1) > 0.01).any():
                    raise ValueError("attitude must be a unit quaternion (w, x, y, z)")
                values = values / length
            sliding = name == "velocity" and self.engine.mount == "vertical"
            held = values[..., :2] if sliding else values
            if name.endswith("velocity") and self.engine.mount != "free" and held.any():
                raise ValueError(f"the {self.engine.mount} mount does not allow that {name}")
            state[field] = values
        return state


@kernel
def _next_seeds(seeds: Seeds, mask: Mask) -> None:
    for n in range(len(mask)):
        if mask[n]:
            seeds[n] = noise.scramble(seeds[n], streams.NEXT_EPISODE)


def _step_samples(engine: Engine, control_rate: float | None, loops: Sequence[Loop]) -> int:
    if control_rate is None and engine.action == "angles":
        return 1
    if control_rate is None and (period := common_period(loops, engine.sample_rate)):
        return period
    rate = 2 * engine.vehicles[0].stroke.frequency if control_rate is None else control_rate
    samples = engine.sample_rate / checks.positive("control_rate", rate)
    whole = min(max(round(samples), 1), MAX_SAMPLES)
    if not math.isclose(samples, whole, rel_tol=1e-6):
        raise ValueError(
            f"a control_rate of {rate:.8g} Hz does not divide the sample rate, "
            f"{engine.sample_rate:.8g} Hz: the nearest is {engine.sample_rate / whole:.8g}"
        )
    return whole


def _episode_samples(task: type[Task], engine: Engine, duration: float | None) -> int:
    if duration is None:
        return task.default_samples(engine.vehicles[0], engine.sample_rate)
    samples = round(checks.positive("duration", duration) * engine.sample_rate)
    if not 1 <= samples <= MAX_SAMPLES:
        raise ValueError(f"duration must span 1 to {MAX_SAMPLES:,} samples, not {samples:,}")
    return samples
