"""Hide a loop's delay from any controller, by flying a model ahead of the stale observation."""

import numpy as np

from flapenv.arrays import Mask, Singles
from flapenv.control.belief import Belief, MakeBackend
from flapenv.control.protocol import BatchController, Controller
from flapenv.envs.core import BatchedEnv


class Predictor(BatchController):
    """Hands `inner` the observation expected for the moment when its command will take force.

    That comes from a `Belief`, which flies on what `make_backend` gives.
    """

    reads_env = True

    def __init__(self, core: BatchedEnv, inner: Controller, make_backend: MakeBackend) -> None:
        super().__init__(core)
        self._core = core
        self._inner = inner
        self._belief = Belief(core, make_backend, coarse=True)
        shape = (3, self.size, len(core.evaluator.observation_names))
        self._then, self._ahead, self._change = np.zeros(shape, np.float32)
        self.horizon = getattr(inner, "horizon", 1)
        self.has_feedback = getattr(inner, "has_feedback", True)
        self.forward_pass = getattr(inner, "forward_pass", None)

    def act(self, observations: Singles, fresh: Mask) -> Singles:
        predicted = self.predict(observations, fresh)
        with self._core.as_if_landed():
            return np.asarray(self._inner(predicted))

    def plan(self, observations: Singles, fresh: Mask) -> Singles:
        if not hasattr(self._inner, "chunk"):
            return self.act(observations, fresh)[:, None]
        predicted = self.predict(observations, fresh)
        with self._core.as_if_landed():
            return np.asarray(self._inner.chunk(predicted))

    def predict(self, observations: Singles, fresh: Mask) -> Singles:
        """The observations expected for the moment when a command sent now will land."""
        belief = self._belief
        observe = self._core.evaluator.observe
        if fresh.any() and hasattr(self._inner, "reset"):
            self._inner.reset(fresh.copy())
        belief.update(fresh)
        observe(belief.model, self._then)
        # Between a loop's ticks, neither the reading nor the moment of landing moves.
        loop = self._core.loop
        due = fresh | (loop.states["ticking"] != 0) if loop else self._core.everyone
        with belief.landed(due):
            observe(belief.model, self._ahead)
        np.subtract(self._ahead, self._then, out=self._change, where=due[:, None])
        # Whatever the model could not be told, such as a force, keeps its present error.
        predicted = observations.copy()
        predicted[:, : self._then.shape[1]] += self._change
        return predicted
