"""Tasks that fly the whole body after a target: hover, cruise and track.

Errors are the vehicle's value less the target's, in the target's axes: x along a forward flier's
course and z up. A hoverer's are the world's.
"""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from flapenv import checks, noise, streams
from flapenv.engine import layout as row
from flapenv.engine.batch import Engine
from flapenv.engine.commands import stroke_phase
from flapenv.engine.layout import LANES, Block, get, put
from flapenv.engine.memory import Mask
from flapenv.jit import ONE, inline, kernel, pointer
from flapenv.tasks import paths
from flapenv.tasks.base import (
    ERROR,
    TERMS,
    Scores,
    Seeds,
    Task,
    close_score,
    closeness,
    open_score,
)
from flapenv.vectors import Vec, add, apply, clip, cross, dot, mix, rotation, scale, sub
from flapenv.vehicles.vehicle import Vehicle

Floats = NDArray[np.float64]
# Starts, limits and reward scales are our choices.
HOVER_START = (0.05, 0.3, math.radians(15))  # m, m/s, rad
FORWARD_START = (1.0, 0.05, math.radians(10))  # wing lengths, share of the speed, rad
MAX_TILT = math.radians(75)
WEIGHTS = {"position": 0.55, "velocity": 0.2, "heading": 0.15, "smoothness": 0.1}
_WEIGHTS = tuple(WEIGHTS.values())
HEADING_SCALE, ACTION_SCALE = math.radians(15), 0.5
# Columns of a vehicle's settings, after its three start spreads.
FORWARD, LENGTH_SCALE, SPEED_SCALE = range(3, 6)


def _axes(*names: str) -> tuple[str, ...]:
    return tuple(f"{name}_{axis}" for name in names for axis in "xyz")


_BODY = _axes("velocity_error", "rotation", "angular_velocity", "specific_force")


class Flight(Task):
    action = "wingbeat"
    error_units = "m"
    reward_terms = tuple(WEIGHTS)
    held: ClassVar[str] = "xyz"  # the axes along which position counts
    preview: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self, engine: Engine, samples: int, speed: float, knots: paths.Knots, wander: paths.Wander
    ) -> None:
        super().__init__(engine, samples)
        self.speed = speed  # that a controller should trim for
        self.observation_names = (
            *(f"position_error_{axis}" for axis in self.held),
            *_BODY,
            *self.preview,
            *(("phase_sin", "phase_cos") if engine.action == "wingbeat" else ()),
            *(f"last_{name}" for name in engine.action_names),
        )
        self._seeds = np.zeros(engine.size, np.int64)
        self._goal = (knots, wander, self._seeds, engine.sample_period)
        self._settings = engine.per_vehicle(self._vehicle_settings)
        lengths = engine.per_vehicle(lambda vehicle: vehicle.wing.length)
        engine.set(row.MAX_DISTANCE, np.maximum(0.5, (20 if speed else 7) * lengths))
        engine.set(row.MIN_UPRIGHT, math.cos(MAX_TILT))

    def _vehicle_settings(self, vehicle: Vehicle) -> tuple[float, ...]:
        length, forward = vehicle.wing.length, self.speed > 0
        start = np.multiply(FORWARD_START, (length, self.speed, 1)) if forward else HOVER_START
        return (*start, forward, length / 2, math.sqrt(9.81 * length) / 2)

    @staticmethod
    def default_samples(vehicle: Vehicle, sample_rate: float) -> int:
        return round(10 * sample_rate)

    def start(self, mask: Mask, seeds: Seeds) -> None:
        np.copyto(self._seeds, seeds, where=mask)
        _scatter(self.engine.flat, mask, self._goal, self._settings, self.held == "z")

    def observe(
        self, flat: Block, mask: Mask, step_samples: int, observations: Block, scores: Scores
    ) -> None:
        shape = (len(self.held), len(self.preview), len(self.engine.action_names), step_samples)
        _observe(flat, mask, self._goal, self._settings, shape, observations, scores)

    def absorb(self, model: Engine, observations: Block) -> None:
        phase = len(self.held) + len(_BODY) + len(self.preview)
        _absorb(model.flat, self._goal, self._settings, len(self.held), phase, observations)

    def references(self, envs: NDArray[np.int64], rows: int) -> dict[str, Block]:
        positions = np.empty((3, len(envs), rows), np.float32)
        _trace(self._goal, envs, positions)
        return {f"reference_{axis}": positions["xyz".index(axis)] for axis in self.held}


class Hover(Flight):
    """Stay at the origin, facing along x."""

    vehicle = "hummingbird"

    def __init__(self, engine: Engine, samples: int) -> None:
        super().__init__(engine, samples, 0.0, paths.straight(0.0, 1.0), paths.STEADY)


class Cruise(Flight):
    """Hold height zero, heading x, and `speed` through the steady wind."""

    vehicle = "ornithopter"
    held = "z"

    def __init__(self, engine: Engine, samples: int, *, speed: float | None = None) -> None:
        first = engine.vehicles[0]
        if speed is None and not first.stroke.speed:
            raise ValueError(f"{first.name} is made to hover: give the speed= to cruise at")
        speed = checks.positive("speed", first.stroke.speed if speed is None else speed)
        knots = paths.straight(speed, samples * engine.sample_period)
        super().__init__(engine, samples, speed, knots, paths.STEADY)


class Track(Flight):
    """Follow random waypoints, a figure-eight or the user's `path`."""

    vehicle = "hummingbird"
    preview = _axes("target_velocity", "target_acceleration")

    def __init__(self, engine: Engine, samples: int, *, path: paths.Path = "waypoints") -> None:
        first = engine.vehicles[0]
        goal = paths.make_path(path, first, samples * engine.sample_period)
        super().__init__(engine, samples, first.stroke.speed, *goal)

    @staticmethod
    def default_samples(vehicle: Vehicle, sample_rate: float) -> int:
        return round(max(10, paths.lap_seconds(vehicle)) * sample_rate)


@inline
def _target(goal: Any, n: int, sample: float) -> tuple[Vec, Vec, Vec]:
    knots, wander, seeds, period = goal
    return paths.target(knots, wander, noise.scramble(seeds[n], streams.GOAL), sample * period)


@inline
def _course(velocity: Vec, forward: float) -> tuple[float, float]:
    """The cosine and sine of the target's heading."""
    speed = math.hypot(velocity[0], velocity[1]) if forward else 0.0
    return (velocity[0] / speed, velocity[1] / speed) if speed > 0 else (1.0, 0.0)


@inline
def _along(course: tuple[float, float], v: Vec) -> Vec:
    return (course[0] * v[0] + course[1] * v[1], course[0] * v[1] - course[1] * v[0], v[2] + 0.0)


@kernel
def _trace(goal: Any, envs: NDArray[np.int64], positions: Block) -> None:
    for k in range(len(envs)):
        for sample in range(positions.shape[2]):
            x, y, z = _target(goal, envs[k], float(sample))[0]
            positions[0, k, sample], positions[1, k, sample], positions[2, k, sample] = x, y, z


@kernel
def _scatter(flat: Block, mask: Mask, goal: Any, settings: Floats, drifting: bool) -> None:
    b = pointer(flat, 0)
    for n in range(len(mask)):
        at = row.origin(n)
        if not mask[n] or not b[at + row.FREE] + b[at + row.SLIDING]:
            continue
        key = noise.scramble(goal[2][n], streams.START)
        position, velocity, _ = _target(goal, n, 0.0)
        cos, sin = _course(velocity, settings[n, FORWARD])
        position = add(position, noise.in_ball(key, 0, settings[n, 0]))
        nudge, turn = noise.in_ball(key, 1, settings[n, 1]), noise.in_ball(key, 2, settings[n, 2])
        if b[at + row.SLIDING]:
            b[at + row.POSITION + 2 * LANES] = position[2]
            b[at + row.VELOCITY + 2 * LANES] = velocity[2] + nudge[2]
            continue
        angle = math.sqrt(dot(turn, turn))
        w, v = math.cos(angle / 2), scale(math.sin(angle / 2) / angle, turn)
        if settings[n, FORWARD]:  # it flies where it points
            pointing = apply(rotation(w, v), _along((cos, sin), velocity))
            velocity = _along((cos, -sin), pointing)
        if drifting:
            velocity = add(velocity, get(b, at + row.MEAN_WIND))
        put(b, at + row.POSITION, position)
        put(b, at + row.VELOCITY, add(velocity, nudge))
        _set_attitude(b, at, w, v, math.atan2(sin, cos))


@inline
def _set_attitude(b: Block, at: int, w: float, v: Vec, heading: float) -> None:
    """To the quaternion (w, v), turned about the vertical by `heading`."""
    cos, turn = math.cos(heading / 2), (0.0, 0.0, math.sin(heading / 2))
    b[at + row.ATTITUDE] = w * cos - dot(v, turn)
    put(b, at + row.ATTITUDE + LANES, add(mix(w, turn, cos, v), cross(turn, v)))


@inline
def _write(observations: Block, n: int, column: int, v: Vec) -> int:
    observations[n, column], observations[n, column + 1], observations[n, column + 2] = v
    return column + 3


@kernel
def _observe(
    flat: Block,
    mask: Mask,
    goal: Any,
    settings: Floats,
    shape: tuple[int, int, int, int],
    observations: Block,
    scores: Scores,
) -> None:
    held, preview, actions, step_samples = shape
    b = pointer(flat, 0)
    for n in range(len(mask)):
        at = row.origin(n)
        if not mask[n] or not open_score(b, at, scores, n):
            continue
        position, velocity, acceleration = _target(goal, n, float(b[at + row.CLOCK]))
        course = _course(velocity, settings[n, FORWARD])
        here, wanted = get(b, at + row.POSITION), velocity
        if held == 1:  # only the height is held, and the target drifts with the air
            position = (here[0] + 0.0, here[1] + 0.0, position[2])
            wanted = add(velocity, get(b, at + row.MEAN_WIND))
        put(b, at + row.TARGET, position)
        offset = _along(course, sub(here, position))
        for k in range(held):
            observations[n, k] = offset[3 - held + k]
        k = _write(observations, n, held, _along(course, sub(get(b, at + row.VELOCITY), wanted)))
        x, y, z = row.get_matrix(b, at + row.BODY_AXES)
        nose = _along(course, (x[0], y[0], z[0]))
        yaw = math.atan2(nose[1], nose[0])
        angles = (math.atan2(z[1], z[2]) + 0.0, -math.asin(clip(nose[2], -1.0, 1.0)), yaw)
        k = _write(observations, n, k, angles)
        k = _write(observations, n, k, get(b, at + row.SPIN))
        count = b[at + row.SUM_COUNT]
        share = ONE / max(count, ONE)
        felt = (
            scale(share, get(b, at + row.SUM_SPECIFIC_FORCE))
            if count
            else get(b, at + row.SPECIFIC_FORCE)
        )
        k = _write(observations, n, k, felt)
        if preview:
            k = _write(observations, n, k, _along(course, velocity))
            k = _write(observations, n, k, _along(course, acceleration))
        if b[at + row.STROKE_MODE]:
            phase = stroke_phase(b, at)
            observations[n, k], observations[n, k + 1] = math.sin(phase), math.cos(phase)
            k += 2
        change = 0.0
        for index in range(actions):
            action = b[at + row.ACTION + index * LANES]
            change += (action - observations[n, k + index]) ** 2
            observations[n, k + index] = action

        slip = sub(scale(share, get(b, at + row.SUM_VELOCITY)), wanted)
        scores[n, ERROR] = math.sqrt(dot(offset, offset))
        scores[n, TERMS] = closeness(dot(offset, offset), settings[n, LENGTH_SCALE])
        scores[n, TERMS + 1] = closeness(dot(slip, slip), settings[n, SPEED_SCALE])
        scores[n, TERMS + 2] = closeness(yaw * yaw, HEADING_SCALE)
        scores[n, TERMS + 3] = closeness(change, ACTION_SCALE)
        for index in range(len(_WEIGHTS)):
            scores[n, TERMS + index] *= _WEIGHTS[index]
        close_score(b, at, scores, n, step_samples)


@inline
def _read(observations: Block, n: int, column: int) -> Vec:
    return (observations[n, column], observations[n, column + 1], observations[n, column + 2])


@kernel
def _absorb(
    flat: Block, goal: Any, settings: Floats, held: int, phase: int, observations: Block
) -> None:
    b = pointer(flat, 0)
    for n in range(len(observations)):
        at = row.origin(n)
        position, velocity, _ = _target(goal, n, float(b[at + row.CLOCK]))
        cos, sin = _course(velocity, settings[n, FORWARD])
        if held == 1:
            b[at + row.POSITION + 2 * LANES] = position[2] + observations[n, 0]
            velocity = add(velocity, get(b, at + row.MEAN_WIND))
        else:
            put(b, at + row.POSITION, add(position, _along((cos, -sin), _read(observations, n, 0))))
        slip = _along((cos, -sin), _read(observations, n, held))
        put(b, at + row.VELOCITY, add(velocity, slip))
        roll, pitch, yaw = scale(0.5, _read(observations, n, held + 3))
        tilt = (math.sin(roll) * math.cos(pitch), math.cos(roll) * math.sin(pitch))
        w, v = math.cos(roll) * math.cos(pitch), (*tilt, -math.sin(roll) * math.sin(pitch))
        _set_attitude(b, at, w, v, 2 * yaw + math.atan2(sin, cos))
        put(b, at + row.SPIN, _read(observations, n, held + 6))
        if b[at + row.STROKE_MODE]:
            turns = math.atan2(observations[n, phase], observations[n, phase + 1]) / (2 * math.pi)
            b[at + row.PHASE] = turns % 1 * b[at + row.BEAT]
