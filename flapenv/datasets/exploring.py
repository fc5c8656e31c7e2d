"""The starts and the disturbed commands of exploring flights. Every figure is our choice.

Sizes are drawn evenly in their logarithm, so that there is as much to learn of near-perfect flight
as of wild flight.
"""

import math
from typing import Any

import numpy as np

from flapenv.arrays import Floats
from flapenv.engine.state import quaternion
from flapenv.envs.core import Core
from flapenv.kernels import streams
from flapenv.tasks.chance import Random, Seeds
from flapenv.tasks.flight import Flight

MIRRORED = {"wingbeat": 0.1, "angles": 0.6}  # the share of flights that stay in their plane
TUMBLING, RANDOM, IDLE = 0.05, 0.04, 0.06  # shares: at any attitude, on white noise, holding still
MAX_TILT = math.radians(70)


def _in_plane(seeds: Seeds, core: Core) -> Any:
    return Random(seeds, streams.PLANE).uniform() < MIRRORED[core.engine.action]


class Chances:
    """Random series of actions, (steps, envs, actions), each env's from its own seed."""

    def __init__(self, random: Random, core: Core) -> None:
        self.random, self.engine = random, core.engine
        self._mirror = core.engine.layout.form.mirror_actions(core.engine.action)
        self._in_plane = _in_plane(random.seeds, core)[:, None]

    def size(self, low: float, high: float, count: int = 1) -> Any:
        return np.exp(self.random.uniform(math.log(low), math.log(high), count))

    def chosen(self, share: float) -> Any:
        return self.random.uniform(size=1) < share

    def mirrored(self, actions: Floats) -> Floats:
        return np.where(self._in_plane, (actions + actions @ self._mirror.T) / 2, actions)

    def noise(self, steps: int, sizes: tuple[float, float], memory: tuple[float, float]) -> Any:
        """Of a size, and a correlation time in steps, from these ranges. Some actions get more."""
        count = len(self._mirror)
        series = self.random.normal(size=(steps, count)).swapaxes(0, 1).copy()
        keep = np.exp(-1 / self.size(*memory))
        for k in range(1, steps):
            series[k] = keep * series[k - 1] + np.sqrt(1 - keep**2) * series[k]
        return series * self.size(*sizes) * self.size(0.5, 1.4, count)

    def uniform(self, steps: int) -> Any:
        return self.random.uniform(-1, 1, (steps, len(self._mirror))).swapaxes(0, 1)


def draw_starts(seeds: Seeds, core: Core) -> dict[str, Floats]:
    """From close to level flight up to a throw, as far as the mount allows."""
    engine, vehicle, random = core.engine, core.engine.vehicles[0], Random(seeds, streams.THROW)
    assert isinstance(core.task, Flight)
    speed, bold = core.task.speed(vehicle), np.exp(random.uniform(math.log(0.03), 0))
    reach, beat_rate = (
        max(0.2 * vehicle.tip_speed, 0.5 * speed),
        math.tau * vehicle.stroke.frequency,
    )
    nudge, turn, spin, offset = (random.ball(bold * random.uniform(0.5, 1.3)) for _ in range(4))
    turn = np.where(random.uniform(size=1) < TUMBLING, random.ball(math.pi), MAX_TILT * turn)
    sideways = ~_in_plane(seeds, core)
    for vector in (nudge, offset):
        vector[:, 1] *= sideways
    for vector in (turn, spin):
        vector[:, ::2] *= sideways[:, None]
    if engine.mount != "free":
        return {"velocity": reach * nudge * [0, 0, 1]} if engine.mount == "vertical" else {}
    return {
        "position": 3 * vehicle.wing.length * offset,
        "velocity": reach * nudge + [speed, 0, 0],
        "attitude": quaternion(turn),
        "angular_velocity": 0.06 * beat_rate * spin * random.uniform(size=1),
    }


def stroke_noise(chances: Chances, steps: int) -> Floats:
    """What is added to a controller's "wingbeat" actions."""
    noise = chances.noise(steps, (0.01, 0.7), (0.1, 1)) + chances.noise(
        steps, (0.005, 0.4), (1, 30)
    )
    noise = np.where(chances.chosen(RANDOM), chances.uniform(steps), noise)
    return chances.mirrored(np.where(chances.chosen(IDLE), 1.3 * chances.uniform(1), noise))


def angle_commands(chances: Chances, strokes: Floats) -> Floats:
    """The "angles" actions of variations on (envs, rows, drives) commands, and of idle wings."""
    engine, random = chances.engine, chances.random
    actions = engine.vehicles[0].tree.scale_angles(strokes).swapaxes(0, 1)
    steps, centre, beat = len(actions) - 1, actions.mean(axis=0), float(engine.get("beat")[0])
    swing = np.abs(actions - centre).max(axis=0).clip(0.25, 0.5)
    # Each pair of drives swings more or less than it would, or the other way, or not at all.
    pairs = np.abs(engine.layout.form.mirror_actions("angles")) + np.eye(actions.shape[2])
    scales = random.uniform(-0.4, 1.6, actions.shape[2])[:, (pairs > 0).argmax(axis=1)]
    scales = np.where(chances.chosen(0.4), 1, scales * ~chances.chosen(0.25))
    varied = centre + scales * (actions[1:] - centre)
    varied += swing * chances.noise(steps, (0.01, 1.0), (beat / 4, 8 * beat))
    varied += swing * chances.noise(steps, (0.005, 1.0), (beat / 160, beat / 4))
    varied = np.where(chances.chosen(RANDOM), chances.uniform(steps), varied)
    poses = np.where(chances.chosen(0.5), actions[0] * chances.chosen(0.5), chances.uniform(1) / 2)
    varied = chances.mirrored(np.where(chances.chosen(IDLE), poses, varied))
    # As behind a loop: the first command comes late, and each is held for some samples.
    late = (chances.chosen(0.3) * chances.size(1, 2 * beat)).astype(int).T
    held = np.where(chances.chosen(0.25), chances.size(2, beat / 2), 1).astype(int).T
    rows = (np.arange(steps)[:, None] - late) // held * held
    shown = np.take_along_axis(varied, rows.clip(min=0)[..., None], axis=0)
    return np.where(rows[..., None] < 0, actions[0], shown)
