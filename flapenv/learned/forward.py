"""A forward model as the dynamics: the servos run, and the model forecasts the response."""

import copy
from collections.abc import Collection
from typing import Any

import numpy as np

from flapenv.engine.batch import Engine
from flapenv.engine.layout import Indices, Mask
from flapenv.engine.stepper import ISSUE, MOVE
from flapenv.learned.origins import require_same_vehicle, require_start
from flapenv.learned.standing_in import StandIn, Use
from flaplog.channels import ANGLES
from surrogates.checkpoint import Checkpoint
from surrogates.data import RESPONSE
from surrogates.envelope import SETTLING, Watch

MIRROR_TOLERANCE = 1e-4


class ForwardDynamics(StandIn):
    """The body is held and no aerodynamics are computed, so the servos move unloaded wings.

    An episode is out of range from the sample at which its wings move unlike any in the model's
    data: beyond their `envelope`, or not as mirror images if the model sees only one.
    """

    keeps_state = True

    def __init__(self, engine: Engine, checkpoint: Checkpoint, source: str, use: Use) -> None:
        if not (set(checkpoint.inputs) <= set(ANGLES) and set(checkpoint.targets) >= set(RESPONSE)):
            raise ValueError(
                f"surrogate= needs a forward model, from wing angles to {', '.join(RESPONSE)}; "
                f"{source} maps {', '.join(checkpoint.inputs)} to {', '.join(checkpoint.targets)}"
            )
        require_same_vehicle(checkpoint.description, engine, source)
        require_start(checkpoint, source)
        self._mirrored_only = not {"flap_left", "flap_right"} <= set(checkpoint.inputs)
        self._mirror = engine.layout.form.mirror_actions("angles")
        self._guarded, self._scaler = use.guarded, checkpoint.input_scaler
        self._watch, self._envelope = (
            Watch(engine.size, len(checkpoint.inputs)),
            checkpoint.envelope,
        )
        self._stream = checkpoint.stream(engine.size)
        joints = [joint.name for joint in engine.layout.form.joints]
        self._inputs = [joints.index(name) for name in checkpoint.inputs]
        self._columns = [checkpoint.targets.index(name) for name in RESPONSE]
        self._next = np.zeros((engine.size, len(RESPONSE)), np.float32)
        for name in ("loaded", "free", "sliding"):
            engine.set(name, 0)
        super().__init__(engine, ("angle", "rate", "cz", "vertical_velocity"))

    def check_start(self, names: Collection[str]) -> None:
        if names:
            raise ValueError(
                f"a forward surrogate starts as its training episodes did: "
                f"give no start {min(names)}"
            )

    def start(self, engine: Engine, mask: Mask) -> None:
        envs = np.flatnonzero(mask)
        engine.set("velocity", 0, envs)
        engine.set("attitude", [1, 0, 0, 0], envs)
        engine.run(("IF_RUNNING", "rates"))
        angles = engine.get("angle")[:, self._inputs]
        self._watch.reset(self._scaler.normalise(angles), mask)
        forecast = self._stream.reset(angles, mask)
        self._next = forecast[:, 0, self._columns]
        self._respond(engine, mask)

    def sample(self, engine: Engine) -> None:
        engine.run(ISSUE)
        running = engine.get("running") > 0
        if self._guarded and (left := running & self._out_of_range(engine)).any():
            running = self.truncate(engine, left)
        engine.run(("IF_RUNNING", *MOVE[len(ISSUE) :], "rates"))
        self._respond(engine, running)
        angles = engine.get("angle")[:, self._inputs]
        self._watch.step(self._scaler.normalise(angles), running)
        forecast = self._stream.step(angles, running)
        self._next = forecast[:, 0, self._columns]

    def _out_of_range(self, engine: Engine) -> Mask:
        commands = engine.get("command")
        uneven = (np.abs(commands - commands @ self._mirror.T) > MIRROR_TOLERANCE).any(axis=1)
        unknown = self._watch.outside(self._envelope, engine.clock >= SETTLING)
        return np.asarray(unknown | (uneven & self._mirrored_only))

    def _respond(self, engine: Engine, mask: Mask) -> None:
        envs = None if mask.all() else np.flatnonzero(mask)
        values = self._next if envs is None else self._next[envs]
        engine.set("cz", values[:, :3], envs)
        engine.set("vertical_velocity", values[:, 3], envs)

    def save(self) -> Any:
        return copy.deepcopy(self._stream), self._next.copy(), self._watch.memory.copy()

    def restore(self, saved: Any, sources: Indices) -> None:
        if len(saved[1]) != len(sources):
            raise ValueError("on a forward surrogate, a snapshot of one env cannot fill a batch")
        self._stream, self._next = copy.deepcopy(saved[0]), saved[1].copy()
        self._watch.memory[:] = saved[2]
