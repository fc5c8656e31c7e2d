"""Where a flight task's target is: a cubic path through timed knots, plus random waypoints."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flapenv import checks, noise
from flapenv.jit import inline
from flapenv.vectors import Mat, Vec, add, mat_add, mix, scale, sub, times
from flapenv.vehicles.vehicle import Vehicle

Knots = NDArray[np.float64]  # (knots, 7): time, position, velocity
Wander = tuple[float, float, float, float]  # reach along x, y, z; seconds between waypoints
Path = str | ArrayLike | Callable[[float], ArrayLike]
STEADY: Wander = (0.0, 0.0, 0.0, 1.0)
MAX_KNOTS = 1_000_000
_FORMS = "(x, y, z) or (time, x, y, z) rows, or a function from time to (x, y, z)"


def straight(speed: float, seconds: float) -> Knots:
    return np.array([[t, speed * t, 0, 0, speed, 0, 0] for t in (0.0, seconds)])


def make_path(path: Path, vehicle: Vehicle, seconds: float) -> tuple[Knots, Wander]:
    """The named paths' sizes are our choice: gentle for a hoverer, and wide for a forward flier."""
    length, speed = vehicle.wing.length, vehicle.stroke.speed
    if not isinstance(path, str):
        return _through(_points(path, seconds), seconds), STEADY
    if checks.one_of("path", path, ("waypoints", "figure-eight")) == "waypoints":
        reach = (0, 4 * length, length, 3.0) if speed else (3 * length, 3 * length, 2 * length, 2.0)
        return straight(speed, seconds), (float(reach[0]), *reach[1:])
    return _figure_eight(vehicle, seconds), STEADY


def lap_seconds(vehicle: Vehicle) -> float:
    """Of the figure-eight. A forward flier's keeps its bank under 20 degrees."""
    return max(
        5.0, 2 * math.pi * 2.405 * vehicle.stroke.speed / (9.81 * math.tan(math.radians(20)))
    )


def _figure_eight(vehicle: Vehicle, seconds: float) -> Knots:
    lap, length, speed = lap_seconds(vehicle), vehicle.wing.length, vehicle.stroke.speed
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
    """Without overshoot between the points, so that a landing never aims below the ground."""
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


@inline
def _cubic(start: Vec, end: Vec, leaving: Vec, arriving: Vec, span: float, elapsed: float) -> Mat:
    """Position, velocity and acceleration on Hermite's cubic."""
    mean, s = scale(1 / span, sub(end, start)), elapsed / span
    second = sub(scale(3.0, mean), mix(2.0, leaving, 1.0, arriving))
    third = sub(add(leaving, arriving), scale(2.0, mean))
    return (
        add(start, scale(elapsed, add(leaving, mix(s, second, s * s, third)))),
        add(leaving, mix(2 * s, second, 3 * s * s, third)),
        mix(2 / span, second, 6 * s / span, third),
    )


@inline
def _knot(knots: Knots, k: int, column: int) -> Vec:
    return (knots[k, column], knots[k, column + 1], knots[k, column + 2])


@inline
def _waypoint(key: int, number: int, wander: Wander) -> Vec:
    return times(noise.in_cube(key, abs(number)), wander[:3]) if number else (0.0, 0.0, 0.0)


@inline
def target(knots: Knots, wander: Wander, key: int, time: float) -> Mat:
    """Position, velocity and acceleration. After its last knot the target stands still."""
    low, high = 0, len(knots) - 1
    if time > knots[high, 0] * (1 + 1e-6):
        return (_knot(knots, high, 1), (0.0, 0.0, 0.0), (0.0, 0.0, 0.0))
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if knots[middle, 0] <= time else (low, middle)
    ends = (
        _knot(knots, low, 1),
        _knot(knots, high, 1),
        _knot(knots, low, 4),
        _knot(knots, high, 4),
    )
    state = _cubic(*ends, knots[high, 0] - knots[low, 0], time - knots[low, 0])
    if wander[1] == 0:
        return state
    leg, number = wander[3], int(time / wander[3])
    before, start = _waypoint(key, number - 1, wander), _waypoint(key, number, wander)
    end, after = _waypoint(key, number + 1, wander), _waypoint(key, number + 2, wander)
    leaving, arriving = scale(0.5 / leg, sub(end, before)), scale(0.5 / leg, sub(after, start))
    return mat_add(state, _cubic(start, end, leaving, arriving, leg, time - number * leg))
