"""A forward model as the dynamics: the servos run, and the model forecasts the response."""

from collections.abc import Iterable
from os import PathLike

import numpy as np

from flapenv.engine import layout as row
from flapenv.engine import step
from flapenv.engine.batch import Engine, Stepper
from flapenv.engine.commands import ACTION_NAMES
from flapenv.engine.layout import Block
from flapenv.engine.loads import Aerodynamics
from flapenv.engine.memory import Mask
from flapenv.engine.rows import COLUMNS
from flapenv.learned.checkpoints import require_match, warn_if_unpadded
from surrogates.checkpoint import Checkpoint

ANGLES = ACTION_NAMES["angles"]
RESPONSES = ("cz_left", "cz_right", "cz_total", "vertical_velocity")
MIRROR_TOLERANCE = 1e-4


class ForwardDynamics(Stepper):
    """The body is held and no aerodynamics are computed, so the servos move unloaded wings."""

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
        self._wingbeat = engine.action == "wingbeat"
        self._stream = checkpoint.stream(engine.size)
        self._origins = engine.origins
        self._inputs = np.add.outer(self._origins, [COLUMNS[name] for name in checkpoint.inputs])
        self._signs = np.where(np.equal(checkpoint.inputs, "flap_right"), -1, 1).astype(np.float32)
        self._outputs = np.add.outer(self._origins, [COLUMNS[name] for name in RESPONSES])
        self._columns = [checkpoint.targets.index(name) for name in RESPONSES]
        self._next = np.zeros((engine.size, len(RESPONSES)), np.float32)
        for field, value in ((row.MODEL, Aerodynamics.NONE), (row.FREE, 0), (row.SLIDING, 0)):
            engine.fill(field, value)
        engine.fill(row.SURFACE_COUNT, 0)

    def check(self, actions: Block) -> None:
        if not self._mirrored_only:
            return
        values = actions.clip(-1, 1)
        if self._wingbeat:
            rule, gap = "equal left and right strokes", values[:, 1:6] - values[:, 6:]
        else:
            rule = "flap_right = -flap_left and twist_right = twist_left"
            gap = values[:, :2] + values[:, 2:] * [1, -1]
        if (wrong := np.abs(gap) > MIRROR_TOLERANCE).any():
            raise ValueError(
                f"env {wrong.any(axis=1).argmax()} has an asymmetric action, and this surrogate "
                f"knows only mirrored flight: {rule}"
            )

    def start(self, engine: Engine, mask: Mask) -> None:
        if engine.get(row.VELOCITY)[mask].any() or engine.get(row.SPIN)[mask].any():
            raise ValueError(
                "a forward surrogate starts as its training episodes did: give no start"
            )
        engine.run(step.EVALUATE)
        forecast = self._stream.reset(engine.flat[self._inputs] * self._signs, mask)
        self._next = forecast[:, 0, self._columns]
        engine.flat[self._outputs[mask]] = self._next[mask]

    def sample(self, engine: Engine) -> None:
        engine.run(step.MOVE | step.EVALUATE)
        running = engine.flat[self._origins + row.RUNNING] > 0
        engine.flat[self._outputs[running]] = self._next[running]
        forecast = self._stream.step(engine.flat[self._inputs] * self._signs, running)
        self._next = forecast[:, 0, self._columns]

    def channels(self, names: Iterable[str]) -> Iterable[str]:
        known = (*ANGLES, *RESPONSES, "stroke_phase", "action")
        return [name for name in names if name.startswith(known)]
