"""Hide a loop's delay from any controller, by flying a model ahead of the stale observation."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from flapenv.control.protocol import BatchController, Controller, Floats
from flapenv.engine import layout as row
from flapenv.engine import step
from flapenv.engine.batch import Engine, Stepper
from flapenv.engine.loads import Aerodynamics
from flapenv.engine.memory import Mask
from flapenv.envs.core import Core


class Predictor(BatchController):
    """Hands `inner` the observation expected for the moment when its command will take force.

    The model is the nominal vehicle in the steady wind: it knows nothing of gusts, randomisation,
    jitter or lost commands. `stepper` makes it a learned one. It is kept at the observation's
    sample, corrected by what was observed, and a copy flies on through the queued commands.
    """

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
        model.set(row.MEAN_WIND, core.steady_wind)
        model.stepper = stepper(model)
        # A forward model keeps the state to itself, so it cannot be told what was observed.
        self._absorbs = model.get(row.MODEL)[0] != Aerodynamics.NONE
        self._then, self._ahead = np.zeros(
            (2, self.size, len(core.task.observation_names)), np.float32
        )
        self._scores = np.zeros_like(core.scores)
        self.horizon = getattr(inner, "horizon", 1)
        self.forward_pass = getattr(inner, "forward_pass", None)

    def reset(self, mask: ArrayLike | None = None) -> None:
        super().reset(mask)
        self._inner.reset(mask)

    def act(self, observations: Floats, fresh: Mask) -> Floats:
        predicted = self.predict(observations, fresh)
        with self._core.as_if_landed():
            return self._inner(predicted)

    def plan(self, observations: Floats, fresh: Mask) -> Floats:
        if not isinstance(self._inner, BatchController):
            return self.act(observations, fresh)[:, None]
        predicted = self.predict(observations, fresh)
        with self._core.as_if_landed():
            return self._inner.chunk(predicted)

    def predict(self, observations: Floats, fresh: Mask) -> Floats:
        core, model, task = self._core, self._model, self._core.task
        if fresh.any():
            model.restart(fresh)
            model.launch(fresh)
        model.set(row.ENDED, core.ended)
        self._fly_to(core.observed_at)
        if self._absorbs:
            task.absorb(model, observations)
            model.fill(row.RUNNING, 1)
            model.run(step.SENSE)
        task.observe(model.flat, core.everyone, core.step_samples, self._then, self._scores)
        kept = model.save()
        self._fly_to(core.lands_at)
        task.observe(model.flat, core.everyone, core.step_samples, self._ahead, self._scores)
        model.restore(kept)
        # Whatever the model could not be told, such as a force, keeps its present error.
        predicted = observations.copy()
        predicted[:, : self._then.shape[1]] += self._ahead - self._then
        return predicted

    def _fly_to(self, samples: np.ndarray) -> None:
        count = int((samples - self._model.clock())[~self._core.ended].max(initial=0))
        if count > 0:
            self._model.play(self._core.commands(samples, count), samples)
