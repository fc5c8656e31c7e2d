"""Where a flight task's target is: a path of cubic pieces through timed points."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flapenv.arrays import Floats, Indices, Singles
from flapenv.kernels import noise, streams
from flapenv.kernels.jit import inline, kernel
from flapenv.tasks import scales
from flapenv.tasks.base import Goal, Setup
from flapenv.tasks.random import Seeds
from flapenv.vehicles.vehicle import Vehicle

Knots = NDArray[np.float64]  # (knots, 7): time, position, velocity
Path = str | ArrayLike | Callable[[float], ArrayLike]
NAMES = ("waypoints", "figure-eight")
MAX_KNOTS = 1_000_000
# Our choices: gentle for a hoverer, and wide for a forward flier. Seconds between waypoints, and
# their reach along x, y and z in wing lengths.
HOVER_WAYPOINTS, FORWARD_WAYPOINTS = (2.0, (3, 3, 2)), (3.0, (0, 4, 1))
_CHANNELS = {"reference_x": 0, "reference_y": 1, "reference_z": 2}
_FORMS = "(x, y, z) or (time, x, y, z) rows, or a function from time to (x, y, z)"


def still() -> Goal:
    return Goal(np.zeros(0), np.zeros((0, 0, 0), np.float32), _CHANNELS)


def make_goal(path: Path, setup: Setup, samples: int) -> Goal:
    """The goal that follows a path. Random waypoints are left for `draw_waypoints`."""
    period = setup.sample_period
    if not isinstance(path, str):
        knots = _through(_points(path, samples * period), samples * period)
    elif path == "figure-eight":
        setup.common(lambda v: (v.wing.length, v.stroke.speed), "size and speed", "give a path")
        knots = _figure_eight(setup.vehicle, samples * period)
    else:
        setup.common(lambda v: v.stroke.speed > 0, "way of flying", "give a path")
        setup.common(scales.pace, "frequency", "give a path")
        leg = waypoint_sizes(setup.vehicle)[0]
        starts = np.arange(1 + int(samples * period / leg)) * leg / period
        return Goal(starts, np.zeros((setup.num_envs, len(starts), 12), np.float32), _CHANNELS)
    spans = np.diff(knots[:, :1], axis=0)
    points = knots[:, 1:4]
    velocities = knots[:, 4:]
    pieces = np.hstack(_cubic(spans, points[:-1], points[1:], velocities[:-1], velocities[1:]))
    waiting = np.append(knots[-1, 1:4], np.zeros(9))  # after its last point it stands still
    starts = np.append(knots[:-1, 0], knots[-1, 0] * (1 + 1e-6)) / period
    return Goal(starts, np.vstack([pieces, waiting], dtype=np.float32)[None], _CHANNELS)


def waypoint_sizes(vehicle: Vehicle) -> list[float]:
    """The seconds of a leg between waypoints, the speed, and the reach along each axis."""
    leg, reach = FORWARD_WAYPOINTS if vehicle.stroke.speed else HOVER_WAYPOINTS
    lengths = [vehicle.wing.length * along for along in reach]
    return [leg * scales.pace(vehicle), vehicle.stroke.speed, *lengths]


@inline
def _waypoint(key: int, sizes: Floats, number: int, axis: int) -> float:
    ahead = sizes[1] * sizes[0] * number if axis == 0 else 0.0
    return ahead + (noise.in_cube(key, abs(number))[axis] * sizes[2 + axis] if number else 0.0)


@kernel
def draw_waypoints(pieces: Singles, envs: Indices, seeds: Seeds, sizes: Floats) -> None:
    """Draw new random paths for these envs, about straight flight at the nominal speed."""
    for index in range(len(envs)):
        n = envs[index]
        key = noise.scramble(seeds[index], streams.GOAL)
        own = sizes[n]
        leg = sizes[n, 0]
        for axis in range(3):
            before = _waypoint(key, own, -1, axis)
            first = 0.0
            last = _waypoint(key, own, 1, axis)
            for k in range(pieces.shape[1]):
                beyond = _waypoint(key, own, k + 2, axis)
                leaving = (last - before) / (2 * leg)
                arriving = (beyond - first) / (2 * leg)
                cubic = _cubic(leg, first, last, leaving, arriving)
                for power in range(4):
                    pieces[n, k, 3 * power + axis] = cubic[power]
                before = first
                first = last
                last = beyond


@inline
def _cubic(span: Any, first: Any, last: Any, leaving: Any, arriving: Any) -> tuple[Any, ...]:
    """Hermite's cubic between two points with these velocities: of numbers, or of arrays."""
    mean = (last - first) / span
    square = 3 * mean - 2 * leaving - arriving
    cube = leaving + arriving - 2 * mean
    return first, leaving, square / span, cube / span**2


def lap_seconds(vehicle: Vehicle) -> float:
    """The time of one figure-eight. A forward flier's keeps its bank under 20 degrees."""
    banked = 2 * math.pi * 2.405 * vehicle.stroke.speed / (9.81 * math.tan(math.radians(20)))
    return max(5.0 * scales.pace(vehicle), banked)


def _figure_eight(vehicle: Vehicle, seconds: float) -> Knots:
    lap = lap_seconds(vehicle)
    length = vehicle.wing.length
    speed = vehicle.stroke.speed
    time = np.linspace(0, seconds, min(2 + math.ceil(200 * seconds / lap), MAX_KNOTS))
    turn = 2 * np.pi * time / lap
    if speed:  # at a steady speed; 2.405, the first zero of Bessel's J0, closes the figure
        course = 2.405 * (1 - np.cos(turn))
        velocity = speed * np.exp(1j * course)
        level = np.cumsum(np.append(0, np.diff(time) * (velocity[1:] + velocity[:-1]) / 2))
    else:
        level = length * (3 * np.sin(turn) + 1.5j * np.sin(2 * turn))
    points = np.column_stack([level.real, level.imag, length * np.sin(turn)])
    return np.column_stack([time, points, np.gradient(points, time, axis=0)])


def _points(path: Path, seconds: float) -> NDArray[np.float64]:
    if callable(path):
        time = np.linspace(0, seconds, min(2 + math.ceil(200 * seconds), MAX_KNOTS))
        path = np.column_stack([time, [path(float(t)) for t in time]])
    points = np.asarray(path)
    if points.dtype.kind not in "iuf" or points.shape[1:] not in ((3,), (4,)):
        raise ValueError(f"path must be waypoints, figure-eight, {_FORMS}; not {points.shape}")
    if not 2 <= len(points) <= MAX_KNOTS or not (np.abs(points) < 1e9).all():
        raise ValueError(f"path needs 2 to {MAX_KNOTS:,} rows of finite numbers")
    return points.astype(float)


def _through(points: NDArray[np.float64], seconds: float) -> Knots:
    """Knots through the points, without overshoot, so a landing never aims below the ground."""
    from scipy.interpolate import PchipInterpolator

    if points.shape[1] == 3:  # spread over the episode at a steady pace
        travelled = np.append(0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum())
        if not np.diff(travelled).all():
            raise ValueError("path repeats a point: give (time, x, y, z) rows to wait there")
        points = np.column_stack([seconds * travelled / travelled[-1], points])
    time = points[:, 0]
    if time[0] != 0 or (np.diff(time) <= 0).any():
        raise ValueError("path's times must start at 0 and rise from row to row")
    return np.column_stack([points, PchipInterpolator(time, points[:, 1:])(time, 1)])
