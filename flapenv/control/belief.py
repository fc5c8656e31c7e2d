"""What a controller can know of its vehicles: a model that is told what the sensors saw."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from flapenv.arrays import Indices, Mask, Singles
from flapenv.control.coarse import CoarseFlight
from flapenv.control.means import StepMeans
from flapenv.engine.backend import Backend
from flapenv.engine.batch import Engine
from flapenv.engine.ends import End
from flapenv.engine.fields import INTEGRATED
from flapenv.engine.load_surrogate import LoadSurrogate
from flapenv.engine.schedule import IfRunning
from flapenv.engine.state import quaternion
from flapenv.envs.core import BatchedEnv

MakeBackend = Callable[[Engine], Backend]
DIFFERENCE_STEP = 1e-2  # in each part of the state, for the Jacobian of the observation
_GOAL_AND_CLOCKS = IfRunning("goal", "clocks")


class Dynamics(NamedTuple):
    """What a controller takes the vehicle to be."""

    backend: MakeBackend  # for a belief, which never ends
    equip: Callable[[BatchedEnv], None]  # for plans, which end where they leave a model's range

    @classmethod
    def of_loads(cls, loads: LoadSurrogate) -> Self:
        """The engine's own equations, with this load model."""

        def equip(core: BatchedEnv) -> None:
            core.engine.backend = loads.attach(core.engine)

        return cls(loads.attach, equip)


def model_of(core: BatchedEnv, envs: Sequence[int] | Indices, make_backend: MakeBackend) -> Engine:
    """The nominal vehicles of these envs in the steady wind, with the task's fields."""
    real = core.engine
    own = np.asarray(envs)
    model = Engine(
        [real.vehicles[k] for k in own],
        action=real.action,
        mount=real.mount,
        sample_rate=real.sample_rate,
        threads=real.threads,
    )
    model.set("mean_wind", core.steady_wind[own])
    for name in ("step_samples", "trimmed_pitch", "floor"):
        model.set(name, real.get(name, own))
    core.evaluator.equip(model)
    model.backend = make_backend(model)
    return model


def launch(model: Engine, mask: Mask) -> None:
    """Start at the origin, in the nominal flight."""
    envs = np.flatnonzero(mask)
    model.restart(mask)
    if model.mount == "free":
        speed = np.outer(model.get("nominal_speed", envs), [1, 0, 0])
        pitch = np.outer(model.get("trimmed_pitch", envs), [0, -1, 0])
        model.set("velocity", model.get("mean_wind", envs) + speed, envs)
        model.set("attitude", quaternion(pitch), envs)
    model.launch(mask)


class Belief:
    """A model of the vehicles, kept at the observation's sample and corrected by what was seen.

    It knows nothing of gusts, randomisation, jitter or lost commands. Whatever the task does not
    observe, such as the wings' angles, it reckons from the commands. With `coarse`, it looks ahead
    by a `CoarseFlight` where that suits the vehicle, but for the last env step.
    """

    def __init__(self, core: BatchedEnv, make_backend: MakeBackend, coarse: bool = False) -> None:
        self._core = core
        self.model = model_of(core, range(core.size), make_backend)
        if core.task.goal is not None:
            self.model.follow(core.task.goal.knots, core.task.goal.pieces)
        self.keeps_state = self.model.backend.keeps_state
        # The model is told the parts of the state that the task's observation was made from.
        entries = core.engine.layout.places | core.engine.layout.channels
        settable = (*INTEGRATED, *core.task.variables)
        self.measured = sorted(
            n for n in core.evaluator.observed if entries[n].field.name in settable
        )
        self._means = StepMeans(self.model, core.evaluator.observed, core.step_samples)
        self._coarse = CoarseFlight(self.model) if coarse else None

    def update(self, fresh: Mask, errors: Singles | None = None) -> None:
        """Catch up with the env. `errors` is what a user has added to the task's observations."""
        core, model = self._core, self.model
        if not self.keeps_state:
            fresh = fresh | (model.end == End.DIVERGED)
        if fresh.any():
            self._begin(fresh)
        model.set("end", core.ended)
        # Under a short delay, the step that ends at the landing begins before the observation.
        self._fly_to(core.observed_at, core.lands_at - core.step_samples)
        if self.keeps_state:
            return
        seen = core.sensed_state.memory if core.sensed_state else core.engine
        observed = core.evaluator.observed
        if "mean_velocity" in observed:
            surprise = seen.get("mean_velocity") - model.get("mean_velocity")
            model.set("velocity", model.get("velocity") + surprise)
            model.set("mean_velocity", seen.get("mean_velocity"))
            self._means.shift("mean_velocity", surprise)
        for name in self.measured:
            model.set(name, seen.get(name))
        if "stroke_phase" in observed:
            self._keep_pace(seen.get("stroke_phase"))
        if errors is not None and errors.any() and self.measured:
            self._disturb(errors)
        model.set("running", 1)
        model.backend.sense(model)
        model.run("clocks")
        if self._means.names and not model.clock.all():  # the first row's means are its own values
            model.set("running", model.clock == 0)
            model.run("launch")

    @contextlib.contextmanager
    def landed(self, chosen: Mask | bool = True) -> Iterator[None]:
        """Within this, the chosen have flown the queued commands, up to where a new one lands."""
        kept, stretches = self.model.save(), self._means.stretches
        try:
            landing = np.where(chosen, self._core.lands_at, self.model.clock)
            self._fly_to(landing, coarse=self._coarse)
            yield
        finally:
            self.model.restore(kept)
            self._means.stretches = stretches

    def _keep_pace(self, stroke_phase: Singles) -> None:
        """Put the stroke generator at this phase, or else the crank that sets the beat."""
        model = self.model
        model.set("phase", stroke_phase / (2 * np.pi) * model.get("beat"))
        pacer = model.layout.topology.pacer
        if pacer is not None:
            angles = model.get("angle")
            angles[:, pacer] = stroke_phase
            model.set("angle", angles)
            model.set("running", 1)
            model.run("link_up")

    def _disturb(self, errors: Singles) -> None:
        """Change the state by as little as explains these changes of the observation."""
        model = self.model
        before, after = np.zeros((2, *errors.shape), np.float32)
        parts = {name: model.get(name) for name in self.measured}
        differences, steps = [], []
        self._core.evaluator.observe(model, before)
        for name, values in parts.items():
            for step in DIFFERENCE_STEP * np.eye(values[0].size).reshape(-1, *values.shape[1:]):
                model.set(name, values + step)
                self._core.evaluator.observe(model, after)
                differences.append(after - before)
                steps.append((name, step))
            model.set(name, values)
        jacobian = np.stack(differences, axis=2)
        counts = np.matvec(np.linalg.pinv(jacobian, rcond=DIFFERENCE_STEP), errors)
        for (name, step), count in zip(steps, counts.T, strict=True):
            parts[name] += np.multiply.outer(count, step)
        if "attitude" in parts:
            length = np.linalg.norm(parts["attitude"], axis=1, keepdims=True)
            parts["attitude"] /= np.where(errors.any(axis=1, keepdims=True), length, 1)
        for name, values in parts.items():
            model.set(name, values)

    def _begin(self, fresh: Mask) -> None:
        core, model = self._core, self.model
        envs = np.flatnonzero(fresh)
        launch(model, fresh)
        self._means.forget(fresh)
        taken = core.observed_at[envs]
        if not taken.any():
            return
        # In mid-flight, as after a restore, the loop lacks the episode's earlier commands.
        if self.keeps_state:
            raise ValueError("a predictor on a forward model must fly an episode from its start")
        real = core.engine
        beat = model.get("beat", envs)
        first = np.maximum(taken - beat.round(), 0)  # a beat earlier, for the wings to get going
        model.set("phase", (real.get("phase", envs) - (real.clock[envs] - first)) % beat, envs)
        model.set("clock", first, envs)
        model.set("running", fresh)
        model.run(_GOAL_AND_CLOCKS)

    def _fly_to(
        self, samples: Indices, pause: Indices | None = None, coarse: CoarseFlight | None = None
    ) -> None:
        """Fly the queued commands. `pause` is where the step of a later mean will begin."""
        if not self._still_to_fly(samples):
            return
        self._core.queue_commands(self.model, samples)
        last_step = samples - self._core.step_samples
        if coarse:
            coarse.fly_to(last_step)
        if self._means.names:
            self._play(last_step)
            if pause is not None:
                self._play(np.where(pause < samples, pause, last_step))
        self._play(samples)
        self._means.write()

    def _play(self, samples: Indices) -> None:
        if count := self._still_to_fly(samples):
            first = self.model.clock.copy()
            self.model.play(count, samples)
            self._means.note(first)

    def _still_to_fly(self, samples: Indices) -> int:
        return int((samples - self.model.clock)[~self._core.ended].max(initial=0))
