"""A forward model as the dynamics: the servos run, and the model forecasts the response."""

import copy
from collections.abc import Collection, Iterable
from os import PathLike
from typing import Any

import numpy as np

from flapenv.engine.batch import Engine
from flapenv.engine.layout import Block, Indices, Mask
from flapenv.engine.stepper import MOVE, Stepper
from flapenv.learned.checkpoints import require_match, warn_if_unpadded
from flaplog.channels import ANGLES
from surrogates.checkpoint import Checkpoint

RESPONSES = ("cz_left", "cz_right", "cz_total", "vertical_velocity")
MIRROR_TOLERANCE = 1e-4


class ForwardDynamics(Stepper):
    """The body is held and no aerodynamics are computed, so the servos move unloaded wings."""

    keeps_state = True

    def __init__(self, engine: Engine, checkpoint: Checkpoint, source: str | PathLike[str]) -> None:
        if not (
            set(checkpoint.inputs) <= set(ANGLES) and set(checkpoint.targets) >= set(RESPONSES)
        ):
            raise ValueError(
                f"surrogate= needs a forward model, from wing angles to {', '.join(RESPONSES)}; "
                f"{source} maps {', '.join(checkpoint.inputs)} to {', '.join(checkpoint.targets)}"
            )
        require_match(checkpoint, engine, source)
        warn_if_unpadded(checkpoint, source)
        self._mirrored_only = not {"flap_left", "flap_right"} <= set(checkpoint.inputs)
        self._mirror = engine.layout.form.mirror_actions(engine.action)
        self._wingbeat = engine.action == "wingbeat"
        self._stream = checkpoint.stream(engine.size)
        joints = [joint.name for joint in engine.layout.form.joints]
        self._inputs = [joints.index(name) for name in checkpoint.inputs]
        self._columns = [checkpoint.targets.index(name) for name in RESPONSES]
        self._next = np.zeros((engine.size, len(RESPONSES)), np.float32)
        for name in ("loaded", "free", "sliding"):
            engine.set(name, 0)

    def check(self, actions: Block) -> None:
        values = actions.clip(-1, 1)
        if (
            self._mirrored_only
            and (wrong := np.abs(values - values @ self._mirror.T) > MIRROR_TOLERANCE).any()
        ):
            rule = "flap_right = -flap_left and twist_right = twist_left"
            raise ValueError(
                f"env {wrong.any(axis=1).argmax()} has an asymmetric action, and this surrogate "
                "knows only mirrored flight: "
                + ("equal left and right strokes" if self._wingbeat else rule)
            )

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
        forecast = self._stream.reset(engine.get("angle")[:, self._inputs], mask)
        self._next = forecast[:, 0, self._columns]
        self._respond(engine, mask)

    def sample(self, engine: Engine) -> None:
        engine.run((*MOVE, "rates"))
        running = engine.get("running") > 0
        self._respond(engine, running)
        forecast = self._stream.step(engine.get("angle")[:, self._inputs], running)
        self._next = forecast[:, 0, self._columns]

    def _respond(self, engine: Engine, mask: Mask) -> None:
        envs = None if mask.all() else np.flatnonzero(mask)
        values = self._next if envs is None else self._next[envs]
        engine.set("cz", values[:, :3], envs)
        engine.set("vertical_velocity", values[:, 3], envs)

    def save(self) -> Any:
        return copy.deepcopy(self._stream), self._next.copy()

    def restore(self, saved: Any, sources: Indices) -> None:
        if len(saved[1]) != len(sources):
            raise ValueError("on a forward surrogate, a snapshot of one env cannot fill a batch")
        self._stream, self._next = copy.deepcopy(saved[0]), saved[1].copy()

    def channels(self, names: Iterable[str]) -> Iterable[str]:
        known = (*ANGLES, *RESPONSES, "stroke_phase", "action")
        return [name for name in names if name.startswith(known)]
