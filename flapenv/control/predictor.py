"""Hide a loop's delay from any controller, by flying a model ahead of the stale observation."""

from collections.abc import Callable

import numpy as np

from flapenv.control.protocol import BatchController, Controller, Floats
from flapenv.engine.batch import Engine
from flapenv.engine.fields import INTEGRATED
from flapenv.engine.layout import Mask
from flapenv.engine.stepper import Stepper
from flapenv.envs.core import Core


class Predictor(BatchController):
    """Hands `inner` the observation expected for the moment when its command will take force.

    The model is the nominal vehicle in the steady wind: it knows nothing of gusts, randomisation,
    jitter or lost commands. `stepper` makes it a learned one. It is kept at the observation's
    sample, corrected by what was observed, and a copy flies on through the queued commands.
    """

    reads_env = True

    def __init__(
        self, core: Core, inner: Controller, stepper: Callable[[Engine], Stepper | None]
    ) -> None:
        super().__init__(core)
        self._core, self._inner, real = core, inner, core.engine
        self._model = model = Engine(
            real.vehicles,
            action=real.action,
            mount=real.mount,
            sample_rate=real.sample_rate,
            threads=real.threads,
        )
        model.set("mean_wind", core.steady_wind)
        model.set("step_samples", core.step_samples)
        core.runner.equip(model)
        if core.task.goal is not None:
            model.follow(core.task.goal.knots, core.task.goal.pieces)
        model.stepper = stepper(model)
        # The model is told the parts of the state that the task's observation was made from.
        entries = real.layout.places | real.layout.channels
        told = (*INTEGRATED, *core.task.variables)
        self._told = sorted(
            name for name in core.runner.observed if entries[name].field.name in told
        )
        shape = (2, self.size, len(core.runner.observation_names))
        self._then, self._ahead = np.zeros(shape, np.float32)
        self.horizon = getattr(inner, "horizon", 1)
        self.forward_pass = getattr(inner, "forward_pass", None)

    def act(self, observations: Floats, fresh: Mask) -> Floats:
        predicted = self.predict(observations, fresh)
        with self._core.as_if_landed():
            return np.asarray(self._inner(predicted))

    def plan(self, observations: Floats, fresh: Mask) -> Floats:
        if not hasattr(self._inner, "chunk"):
            return self.act(observations, fresh)[:, None]
        predicted = self.predict(observations, fresh)
        with self._core.as_if_landed():
            return np.asarray(self._inner.chunk(predicted))

    def predict(self, observations: Floats, fresh: Mask) -> Floats:
        core, model = self._core, self._model
        if fresh.any():
            self._begin(fresh)
        model.set("end", core.ended)
        self._fly_to(core.observed_at)
        if not (model.stepper and model.stepper.keeps_state):
            seen = core.sight.memory if core.sight else core.engine
            for name in self._told:
                model.set(name, seen.get(name))
            if "stroke_phase" in core.runner.observed:
                model.set("phase", seen.get("stroke_phase") / (2 * np.pi) * model.get("beat"))
            model.set("running", 1)
            (model.stepper or Stepper()).sense(model)
            model.run(("clocks",))
        core.runner.observe(model, self._then)
        kept = model.save()
        self._fly_to(core.lands_at)
        core.runner.observe(model, self._ahead)
        model.restore(kept)
        # Whatever the model could not be told, such as a force, keeps its present error.
        predicted = observations.copy()
        predicted[:, : self._then.shape[1]] += self._ahead - self._then
        return predicted

    def _begin(self, fresh: Mask) -> None:
        core, model, envs = self._core, self._model, np.flatnonzero(fresh)
        if hasattr(self._inner, "reset"):
            self._inner.reset(fresh.copy())
        model.restart(fresh)
        if model.mount == "free":
            speed = np.outer(model.get("nominal_speed", envs), [1, 0, 0])
            model.set("velocity", core.steady_wind[envs] + speed, envs)
        model.launch(fresh)
        if not (taken := core.observed_at[envs]).any():
            return
        # In mid-flight, as after a restore, the loop no longer knows the episode's commands.
        if model.stepper and model.stepper.keeps_state:
            raise ValueError("a predictor on a forward model must fly an episode from its start")
        real, beat = core.engine, model.get("beat", envs)
        first = np.maximum(taken - beat.round(), 0)  # a beat earlier, for the wings to get going
        model.set("phase", (real.get("phase", envs) - (real.clock[envs] - first)) % beat, envs)
        model.set("clock", first, envs)
        model.set("running", fresh)
        model.run(("IF_RUNNING", "goal", "clocks"))

    def _fly_to(self, samples: np.ndarray) -> None:
        count = int((samples - self._model.clock)[~self._core.ended].max(initial=0))
        if count > 0:
            self._model.play(self._core.commands(samples, count), samples)
