"""The MuJoCo engine: MuJoCo supplies the rigid-body dynamics and contacts of every stage.

It holds an applied force through its own Runge-Kutta step, which would make the aerodynamics first
order, and it has no added mass. So the stages are taken outside it, by the shared integrator.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import mujoco
import mujoco.batch
import numpy as np

from flapenv.arrays import Floats, Indices, Mask
from flapenv.engine.backend import Backend
from flapenv.engine.batch import Engine
from flapenv.engine.fields import Field, Role
from flapenv.engine.kernels import equations
from flapenv.engine.layout import Block
from flapenv.engine.mujoco.world import World
from flapenv.engine.schedule import ISSUE, NOTHING, IfRunning, Repeat, Stage
from flapenv.kernels.jit import inline, kernel
from flapenv.vehicles.mjcf import mass_scale, principal

SIMULATIONS_PER_THREAD = 16
LARGEST = 1e9  # MuJoCo resets a simulation, and writes a log file, at ten times this


class MujocoBackend(Backend):
    """The backend of `engine="mujoco"`, which steps one MuJoCo simulation for each vehicle."""

    cost = 2e-3  # from docs/performance.md
    refuses: ClassVar[Mapping[str, str]] = {
        "randomize.parameters": "only the fast engine can follow a calibration's uncertainties"
    }

    def __init__(self, engine: Engine, world: World) -> None:
        self._stages = 4 * int(engine.get("substeps").max())
        self._kinds = engine.kinds
        topology = engine.layout.topology
        self._dofs = dofs = 6 + len(topology.joints)
        pairs = [(k, topology.joints[k].leader) for k in topology.followers]
        self._ties = 6 + np.array(pairs, np.int64).reshape(-1, 2)
        self._moves = _moves(self._stages)
        self._scales = engine.per_vehicle(mass_scale)
        self._models = [world.spec(design).compile() for design in engine.designs]
        for model in self._models:
            model.opt.timestep = 4 * engine.sample_period / self._stages
        self._scene_moves = self._models[0].nv > dofs or self._models[0].na > 0
        if self._scene_moves and (self._scales != 1).any():
            raise ValueError("a scene with moving parts needs a vehicle that is larger than a fly")
        self._threads = max(1, min(engine.threads, engine.size // SIMULATIONS_PER_THREAD))
        self._bodies = _bodies(engine)
        self._randomized = False
        self._moving = np.ones(dofs, bool)  # the mount holds the others
        self._moving[:6] = engine.mount == "free"
        self._moving[2] = engine.mount != "fixed"
        self._moving[self._ties[:, 0]] = False
        self._solved = np.zeros((engine.size, dofs), np.float32)
        self._connect()
        sizes = {"offered": _columns(dofs)[-1] + self._ties.size, "solved": dofs}
        engine.attach(equations("exchange"), [Field(n, Role.SCRATCH, k) for n, k in sizes.items()])
        engine.set("ground", -np.inf)  # the ground is a contact here, not the end

    def _connect(self) -> None:
        """Make the batch of simulations, which cannot be pickled."""
        model = self._models[0]
        dofs = self._dofs
        self.batch = mujoco.batch.Batch(model, len(self._kinds), self._threads)
        if len(self._models) > 1:
            self.batch.set_models([self._models[kind] for kind in self._kinds])
        batch = self.batch
        self._inputs = (batch.qpos, batch.qvel, batch.qfrc_applied)
        self._outputs = (batch.qacc, batch.M)
        rows = np.repeat(np.arange(dofs), model.M_rownnz[:dofs])
        self._entries = np.column_stack([rows, model.M_colind[: len(rows)]])
        self._sound = np.zeros(len(self._kinds), bool)
        self._system = np.zeros((dofs, dofs + 1))
        if self._randomized:
            self._set_bodies()

    def _set_bodies(self) -> None:
        if len(self._models) > 1:
            raise ValueError('engine="mujoco" takes randomize= or a list of vehicles, not both')
        scaled = self._scales[:, None] * self._bodies
        moments, attitudes = zip(*map(principal, scaled[:, 1:].reshape(-1, 3, 3)), strict=True)
        for name, values in {"mass": scaled[:, 0], "inertia": moments, "iquat": attitudes}.items():
            self.batch.expand(f"body_{name}")[:, 1] = values
        self.batch.set_const()

    def start(self, engine: Engine, mask: Mask) -> None:
        bodies = _bodies(engine)
        if (bodies != self._bodies).any():
            self._bodies = bodies
            self._randomized = True
            self._set_bodies()
        self.batch.reset(np.flatnonzero(mask), stage=mujoco.mjtStage.mjSTAGE_NONE)
        self._evaluate(engine, NOTHING, "measure")

    def sample(self, engine: Engine) -> None:
        for stage, move in enumerate(self._moves[:-1]):
            # The scene's own bodies take their step when the vehicle is halfway through its own.
            self._evaluate(engine, move, NOTHING, self._scene_moves and stage % 4 == 1)
        self._evaluate(engine, self._moves[-1], "measure")

    def accelerate(self, engine: Engine) -> None:
        self._evaluate(engine, NOTHING, NOTHING)

    def scene_positions(self, vehicle: int) -> Floats:
        return np.array(self.batch.qpos[vehicle, self._dofs + 1 :])

    def _evaluate(
        self, engine: Engine, first: Stage, then: Stage, move_scene: bool = False
    ) -> None:
        """Run `first`, have MuJoCo find the accelerations, and run `then`."""
        engine.run(first)
        engine.run("rates", "offer")
        offered = engine.get("offered")
        sound = self._sound
        count = _write_states(offered, self._dofs, self._scales, *self._inputs, sound)
        if count:
            chosen = None if count == engine.size else np.flatnonzero(sound)
            (self.batch.step if move_scene else self.batch.forward)(chosen)
        qacc, mass = self._outputs
        solving = (self._ties, self._moving, self._system, self._solved)
        _pull(offered, self._scales, qacc, mass, self._entries, sound, *solving)
        engine.set("solved", self._solved)
        engine.run("accept", then)

    def save(self) -> Any:
        return self.batch.state.copy(), self._solved.copy(), self._bodies

    def restore(self, saved: Any, sources: Indices) -> None:
        state, solved, bodies = (values[sources] for values in saved)
        if (bodies != self._bodies).any():
            self._bodies = bodies
            self._randomized = True
            self._set_bodies()
        self.batch.state[:] = state
        self._solved[:] = solved

    def __getstate__(self) -> dict[str, Any]:
        kept = {k: v for k, v in vars(self).items() if k not in ("batch", "_inputs", "_outputs")}
        return kept | {"state": self.batch.state.copy()}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        state = saved.pop("state")
        vars(self).update(saved)
        self._connect()
        self.batch.state[:] = state


def _moves(stages: int) -> list[Stage]:
    """What the engine does before each of the evaluations of a sample."""
    names = [f"stage_{stage % 4}" for stage in range(stages)]
    between = [IfRunning(name) for name in names[1:-1]]
    return [Repeat(ISSUE, names[0]), *between, IfRunning(names[-1], "tick", "wind")]


def _bodies(engine: Engine) -> Floats:
    """The mass and the inertia of each vehicle's body, which randomisation may have changed."""
    return np.column_stack([engine.get("mass")[:, 0], engine.get("inertia")[:, 0]]).astype(float)


@inline
def _columns(dofs: int) -> tuple[int, int, int, int, int]:
    """Where the parts of the field `offered` begin, after its first number, `running`.

    They are the positions, the velocities, the forces, the entrained air's inertia, and each
    follower's ratio and bias.
    """
    positions = 1
    velocities = positions + dofs + 1  # a quaternion has one number more than a spin
    forces = velocities + dofs
    inertia = forces + dofs
    return positions, velocities, forces, inertia, inertia + dofs * dofs


@kernel
def _write_states(
    offered: Block, dofs: int, scales: Floats, qpos: Floats, qvel: Floats, qfrc: Floats, sound: Mask
) -> int:
    """Hand MuJoCo the running vehicles whose numbers it can take, and count these `sound` ones."""
    positions, velocities, forces, inertia, _ = _columns(dofs)
    count = 0
    for n in range(len(sound)):
        size = 0.0
        for k in range(inertia):
            size += abs(offered[n, k]) * (scales[n] if k >= forces else 1.0)
        sound[n] = offered[n, 0] > 0 and size < LARGEST
        count += sound[n]
        for k in range(dofs + 1 if sound[n] else 0):
            qpos[n, k] = offered[n, positions + k]
        for k in range(dofs if sound[n] else 0):
            qvel[n, k] = offered[n, velocities + k]
            qfrc[n, k] = scales[n] * offered[n, forces + k]
    return count


@kernel
def _pull(
    offered: Block,
    scales: Floats,
    qacc: Floats,
    mass: Floats,
    entries: Indices,
    sound: Mask,
    ties: Indices,
    moving: Mask,
    system: Floats,
    solved: Block,
) -> None:
    """Correct MuJoCo's accelerations for the entrained air and the linkages.

    MuJoCo solved M a = f. With the entrained air's inertia A, this solves (M + A) a = f instead,
    with each follower in `ties` written in terms of its leader.
    """
    dofs = len(moving)
    _, _, _, inertia, linkages = _columns(dofs)
    for n in range(len(sound)):
        if not offered[n, 0]:
            continue
        for r in range(dofs):
            system[r, dofs] = 0.0 if sound[n] else np.nan
            for c in range(dofs):
                system[r, c] = scales[n] * offered[n, inertia + r * dofs + c]
        for k in range(len(entries)):
            r = entries[k, 0]
            c = entries[k, 1]
            system[r, c] += mass[n, k]
            system[r, dofs] += mass[n, k] * qacc[n, c]
            if r != c:
                system[c, r] += mass[n, k]
                system[c, dofs] += mass[n, k] * qacc[n, r]
        tied = offered[n, linkages:]
        for k in range(len(ties)):
            follower, leader = ties[k]
            for r in range(dofs):
                system[r, leader] += tied[2 * k] * system[r, follower]
                system[r, dofs] -= tied[2 * k + 1] * system[r, follower]
            for c in range(dofs + 1):
                system[leader, c] += tied[2 * k] * system[follower, c]
        for pivot in range(dofs):  # by Gauss and Jordan, with what is held at zero
            factor = 1 / system[pivot, pivot] if moving[pivot] else 0.0
            for c in range(pivot, dofs + 1):
                system[pivot, c] *= factor
            for r in range(dofs):
                share = system[r, pivot] if r != pivot else 0.0
                for c in range(pivot, dofs + 1):
                    system[r, c] -= share * system[pivot, c]
        for r in range(dofs):
            solved[n, r] = system[r, dofs]
        for k in range(len(ties)):
            solved[n, ties[k, 0]] = tied[2 * k] * solved[n, ties[k, 1]] + tied[2 * k + 1]
