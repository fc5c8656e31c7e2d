"""The MuJoCo engine: MuJoCo supplies the rigid-body dynamics and contacts of every stage.

It holds an applied force through its own Runge-Kutta step, which would make the aerodynamics first
order, and it has no added mass. So the stages are taken outside it, by the shared integrator.
"""

from typing import Any

import mujoco
import mujoco.batch
import numpy as np

from flapenv.engine import layout as row
from flapenv.engine import step
from flapenv.engine.batch import Engine, Stepper
from flapenv.engine.memory import Mask
from flapenv.engine.mujoco.exchange import DOFS, Floats, integrate, pull, push
from flapenv.engine.mujoco.world import World

SIMULATIONS_PER_THREAD = 16


class MujocoStepper(Stepper):
    def __init__(self, engine: Engine, world: World) -> None:
        self._stages = 4 * int(engine.get(row.SUBSTEPS).max())
        self._models = [world.spec(design).compile() for design in engine.designs]
        for model in self._models:
            model.opt.timestep = 4 * engine.sample_period / self._stages
        self._kinds = engine.kinds
        self._threads = max(1, min(engine.threads, engine.size // SIMULATIONS_PER_THREAD))
        self._bodies = np.column_stack([engine.get(row.BODY_MASS), engine.get(row.BODY_INERTIA)])
        self._randomized = False
        self._connect()
        engine.set(row.MIN_HEIGHT, -np.inf)  # the ground is a contact here, not the end

    def _connect(self) -> None:
        model = self._models[0]
        self.batch = mujoco.batch.Batch(model, len(self._kinds), self._threads)
        if len(self._models) > 1:
            self.batch.set_models([self._models[kind] for kind in self._kinds])
        batch = self.batch
        self._inputs = (batch.qpos, batch.qvel, batch.qfrc_applied, batch.xfrc_applied)
        self._outputs = (batch.qacc, batch.M)
        rows = np.repeat(np.arange(DOFS), model.M_rownnz[:DOFS])
        self._entries = np.column_stack([rows, model.M_colind[: len(rows)]])
        self._sound = np.zeros(len(self._kinds), bool)
        self._scratch = np.zeros((DOFS + 3, DOFS + 1))
        self._scene_moves = model.nv > DOFS or model.na > 0
        if self._randomized:
            self._set_bodies()

    def _set_bodies(self) -> None:
        if len(self._models) > 1:
            raise ValueError('engine="mujoco" takes randomize= or a list of vehicles, not both')
        self.batch.expand("body_mass")[:, 1] = self._bodies[:, 0]
        self.batch.expand("body_inertia")[:, 1] = self._bodies[:, 1:]
        self.batch.set_const()

    def start(self, engine: Engine, mask: Mask) -> None:
        bodies = np.column_stack([engine.get(row.BODY_MASS), engine.get(row.BODY_INERTIA)])
        if (bodies != self._bodies).any():
            self._bodies, self._randomized = bodies, True
            self._set_bodies()
        self.batch.reset(np.flatnonzero(mask), stage=mujoco.mjtStage.mjSTAGE_NONE)
        self._evaluate(engine, step.LOADS)
        engine.run(step.MEASURE)

    def sample(self, engine: Engine) -> None:
        engine.run(step.ISSUE)
        for stage in range(self._stages):
            if stage:
                # The scene's own bodies take their step when the vehicle is halfway through its.
                self._evaluate(engine, step.LOADS, self._scene_moves and stage % 4 == 2)
            integrate(engine.flat, stage)
        self._evaluate(engine, step.TICK | step.LOADS)
        engine.run(step.MEASURE)

    def accelerate(self, engine: Engine) -> None:
        self._evaluate(engine, 0)

    def scene_positions(self, vehicle: int) -> Floats:
        return np.array(self.batch.qpos[vehicle, DOFS + 1 :])

    def _evaluate(self, engine: Engine, stages: int, move_scene: bool = False) -> None:
        engine.run(stages)
        count = push(engine.flat, *self._inputs, self._sound)
        if count:
            chosen = None if count == engine.size else np.flatnonzero(self._sound)
            (self.batch.step if move_scene else self.batch.forward)(chosen)
        pull(engine.flat, *self._outputs, self._entries, self._sound, self._scratch)

    def __getstate__(self) -> dict[str, Any]:
        live = ("batch", "_inputs", "_outputs")
        return {k: v for k, v in vars(self).items() if k not in live} | {
            "state": self.batch.state.copy()
        }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        state = saved.pop("state")
        vars(self).update(saved)
        self._connect()
        self.batch.state[:] = state
