"""Fly with a learned load model.

It is a load plug-in like any other, but takes each wing's motion in that wing's own axes: the
detour through world axes would cost more than the network.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from flapenv import threads
from flapenv.engine.batch import Engine
from flapenv.engine.coupling import Correcting
from flapenv.engine.fields import Field, Role
from flapenv.engine.layout import Indices, Mask
from flapenv.engine.programs import equations
from flapenv.engine.stepper import Stepper
from flapenv.learned.origins import require_same_shape
from surrogates.stepwise.loads import INPUTS, LoadNetwork
from surrogates.stepwise.runtime import Runner

SCORE = "out_of_distribution"


class LearnedLoads(Correcting):
    def __init__(
        self, engine: Engine, network: LoadNetwork, source: str, body: Stepper | None = None
    ) -> None:
        super().__init__(body)
        require_same_shape(network.description, engine, source)
        self._engine, self._steady = engine, network.steady().numpy()
        self._runner = Runner(network, engine.size)
        outputs = 6 * (len(engine.layout.form.wings) + 1) + 1
        fields = [
            Field("load_inputs", Role.SCRATCH, len(INPUTS), "wing"),
            Field("load_outputs", Role.SCRATCH, outputs),  # the loads, then the score
            Field("worst_score", Role.SCRATCH),
        ]
        engine.attach(equations("load_model"), fields)

    def forget(self, engine: Engine, mask: Mask) -> None:
        engine.run(("IF_RUNNING", "gather_inputs"))
        inputs = engine.get("load_inputs", np.flatnonzero(mask))
        # Not a matrix product, whose rounding would depend on how many envs start together.
        self._runner.arrays["state"][mask] = np.einsum("nsi,ij->nsj", inputs, self._steady)

    def info(self) -> dict[str, NDArray[np.floating]]:
        """The highest score among the step's samples."""
        return {SCORE: self._engine.get("worst_score")}

    def consult(self, engine: Engine) -> str | None:
        runner, running = self._runner, engine.get("running") > 0
        if not running.any():
            return None
        inputs, state, residual, score, next_state = runner.arrays.values()
        engine.run(("IF_RUNNING", "gather_inputs"))
        inputs[:] = engine.get("load_inputs")
        if (count := min(engine.threads, runner.blocks // 2)) < 2:
            self._run(0, runner.blocks)
        else:
            runner.connect()
            threads.share(self._run, runner.blocks, count)
        np.copyto(state, next_state, where=True if running.all() else running[:, None, None])
        engine.set("load_outputs", np.column_stack([residual.reshape(engine.size, -1), score]))
        return "hold_outputs"

    def _run(self, first: int, last: int) -> None:
        for block in range(first, last):
            self._runner.run(block)

    def save(self) -> Any:
        return self._runner.arrays["state"].copy(), self._body.save()

    def restore(self, saved: Any, sources: Indices) -> None:
        self._runner.arrays["state"][:] = saved[0][sources]
        self._body.restore(saved[1], sources)
