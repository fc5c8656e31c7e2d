"""Check a flight log against physics, to find a unit, a sign or an axis that was mapped wrongly.

A flier is held up by a force of about its weight, along a direction that is nearly fixed in its
body. So it accelerates the way that it tilts, apart from drag. A log is refused if that is far
truer of it with one common slip undone than as it stands. The limits are our choice.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.transform import Rotation

from flapenv.arrays import Floats

BAND_HZ = 1.5  # below any wingbeat, and where a tracker's noise is small
RATE_HZ = 10  # of the rows that are kept
MIN_SECONDS, MAX_SECONDS = 2.0, 600.0  # of a flight that is checked, and of all that are
MIN_ROWS = 150  # from which a tilt is compared with an acceleration
FORCES = (0.5, 2.0)  # the least and most that the usual specific force may be, in g
# For this share of the time at least, that force leans no further from the body's up axis.
UPRIGHT_SHARE, MAX_LEAN = 0.4, math.radians(70)
# Undoing a slip must leave a mismatch under EXPLAINED, under BETTER times the former one, and less
# than that by SURE.
EXPLAINED, BETTER, SURE = 0.8, 0.6, 0.25
STILL = 1e-4  # g: an acceleration below this shows nothing
AS_GOOD = 1.15  # times the least mismatch, within which the logs cannot choose between slips


class _Motion(NamedTuple):
    """The slow motion of all the flights, with a row for each instant. Axes are the world's."""

    flight: NDArray[np.int64]
    velocity: Floats
    acceleration: Floats
    attitude: Rotation


def check_flights(
    period: float,
    positions: Sequence[Floats],
    attitudes: Sequence[Floats],
    up: ArrayLike = (0, 0, 1),
    gravity: float = 9.81,
) -> None:
    """Raise a ValueError, which names the likely slip, if no robot can have flown like this.

    Each flight is unbroken and airborne. It has (rows, 3) positions in m, and (rows, 3, 3)
    rotations from body to world. `up` is the body's axis that points up in steady flight.
    """
    motion = _slow_motion(period, positions, attitudes)
    if motion is None:
        return
    slips = _likely_slips(motion, gravity)
    force = motion.attitude.apply(motion.acceleration + np.array([0, 0, gravity]), inverse=True)
    size = np.median(np.linalg.norm(force, axis=1)) / gravity
    along = force @ np.asarray(up)
    leans = np.arctan2(np.linalg.norm(np.cross(force, np.asarray(up)), axis=1), along)
    lean = np.quantile(leans, UPRIGHT_SHARE)
    if not FORCES[0] <= size <= FORCES[1]:
        problem = f"the force on the robot is usually {size:.3g} times its weight"
        suspects = "the units of position and of time"
    elif lean > MAX_LEAN:
        problem = f"the force that holds it up is {math.degrees(lean):.0f} degrees from its up axis"
        suspects = "which axis is up, and whether angles in degrees were declared as radians"
    elif slips:
        problem = "the robot does not accelerate the way that it tilts"
        suspects = "the mapping and the clock"
    else:
        return
    likely = f" They fit physics if {', or if '.join(slips)}." if slips else ""
    raise ValueError(
        f"these logs cannot be of a flight: {problem}.{likely} Check {suspects}, and import again"
    )


def _slow_motion(
    period: float, positions: Sequence[Floats], attitudes: Sequence[Floats]
) -> _Motion | None:
    """None if no flight is long enough to tell."""
    band = scipy.signal.butter(4, min(BAND_HZ, 0.3 / period), fs=1 / period, output="sos")
    step = max(1, round(1 / (RATE_HZ * period)))
    edge = math.ceil(0.5 / BAND_HZ / period)  # in which the filter settles
    tables, seconds = [], 0.0
    for flight, (position, axes) in enumerate(zip(positions, attitudes, strict=True)):
        if len(position) < max(MIN_SECONDS / period, 4 * edge, 20) or seconds > MAX_SECONDS:
            continue
        seconds += len(position) * period
        pose = np.hstack([position, axes.reshape(-1, 9)])
        pose = scipy.signal.sosfiltfilt(band, pose, axis=0, padlen=len(pose) - 1)
        velocity = np.gradient(pose[:, :3], period, axis=0)
        acceleration = np.gradient(velocity, period, axis=0)
        table = np.column_stack([np.full(len(pose), flight), velocity, acceleration, pose[:, 3:]])
        tables.append(table[edge:-edge:step])
    if not tables:
        return None
    flights, velocity, acceleration, matrices = np.hsplit(np.vstack(tables), [1, 4, 7])
    # The rotations nearest to the filtered matrices.
    left, _, right = np.linalg.svd(matrices.reshape(-1, 3, 3))
    left[..., 2] *= np.linalg.det(left @ right)[:, None]
    numbers = np.unique(flights.ravel(), return_inverse=True)[1]
    return _Motion(numbers, velocity, acceleration, Rotation.from_matrix(left @ right))


def _likely_slips(motion: _Motion, gravity: float) -> list[str]:
    """Those whose undoing mends one direction by far and harms neither, the likeliest first."""
    if len(motion.flight) < MIN_ROWS:
        return []
    given, mending = _mismatch(motion, gravity), {}
    for slip, undo in _SLIPS.items():
        undone = _mismatch(undo(motion), gravity)
        mended = undone < np.minimum(BETTER * given, given - SURE).clip(max=EXPLAINED)
        if mended.any() and (undone < given + SURE / 2).all():
            mending[slip] = undone.mean()
    ranked = sorted(mending, key=mending.__getitem__)
    return [slip for slip in ranked if mending[slip] <= AS_GOOD * mending[ranked[0]]]


def _mismatch(motion: _Motion, gravity: float) -> Floats:
    """Forwards and sideways: 0 if the robot accelerates just as it tilts, and 1 if regardless.

    In body axes and across the usual force, the acceleration cancels the change in gravity.
    """
    to_body = motion.attitude.inv()
    upward = to_body.apply([0, 0, gravity])
    to_level = Rotation.align_vectors([0, 0, 1], np.median(upward, axis=0) + 1e-12)[0]
    # Without each flight's means, which hold its trim and any steady wind.
    velocity, acceleration, tilt = (
        _about_means(to_level.apply(vectors), motion.flight)
        for vectors in (to_body.apply(motion.velocity), to_body.apply(motion.acceleration), upward)
    )
    mismatches = []
    for axis in (0, 1):
        parts = np.column_stack([acceleration[:, axis], tilt[:, axis]])
        force = parts.sum(axis=1)
        drag = np.linalg.lstsq(velocity, parts)[0]
        whole = np.linalg.norm(parts - velocity @ drag, axis=1)
        damping = drag.sum(axis=1)
        damping[axis] = min(damping[axis], 0)  # drag does not push a body along
        # Medians, since for a part of the time the robot may be held or its tracker misled.
        left = np.median(np.abs(force - velocity @ damping))
        mismatches.append((left + STILL * gravity) / (np.median(whole) + STILL * gravity))
    return np.array(mismatches)


def _about_means(values: Floats, flight: NDArray[np.int64]) -> Floats:
    sums = np.column_stack([np.bincount(flight, column) for column in values.T])
    return np.asarray(values - (sums / np.bincount(flight)[:, None])[flight])


def _positions_times(matrix: ArrayLike, motion: _Motion) -> _Motion:
    change = np.transpose(matrix)
    return motion._replace(
        velocity=motion.velocity @ change, acceleration=motion.acceleration @ change
    )


def _angles_times(matrix: ArrayLike, motion: _Motion) -> _Motion:
    """The matrix acts on roll, pitch and yaw, of which pitch is positive with the nose up."""
    signs = np.array([1, -1, 1])
    angles = signs * motion.attitude.as_euler("xyz", suppress_warnings=True)
    changed = signs * (angles @ np.transpose(matrix))
    return motion._replace(attitude=Rotation.from_euler("xyz", changed))


def _inverted(motion: _Motion) -> _Motion:
    return motion._replace(attitude=motion.attitude.inv())


def _scalar_moved(places: int, motion: _Motion) -> _Motion:
    moved = np.roll(motion.attitude.as_quat(), places, axis=1)
    return motion._replace(attitude=Rotation.from_quat(moved))


def _axes_turned(degrees: float, motion: _Motion) -> _Motion:
    """Both the world's and the body's, about x."""
    turn = Rotation.from_euler("x", degrees, degrees=True)
    turned = _positions_times(turn.as_matrix(), motion)
    return turned._replace(attitude=turn * motion.attitude * turn.inv())


_SWAP = np.eye(3)[[1, 0, 2]]
_QUARTER_TURN = np.diag([-1, 1, 1]) @ _SWAP
# What may be so of a log, and how to undo it.
_SLIPS: dict[str, Callable[[_Motion], _Motion]] = {
    "the positions are in mm, not m": partial(_positions_times, 1e-3 * np.eye(3)),
    "the positions are in cm, not m": partial(_positions_times, 1e-2 * np.eye(3)),
    "the positions are in mm, not cm": partial(_positions_times, 0.1 * np.eye(3)),
    "the positions are in inches, not m": partial(_positions_times, 0.0254 * np.eye(3)),
    "the positions are in feet, not m": partial(_positions_times, 0.3048 * np.eye(3)),
    "the positions are in cm, not mm": partial(_positions_times, 10 * np.eye(3)),
    "the positions are in m, not cm": partial(_positions_times, 1e2 * np.eye(3)),
    "the positions are in m, not mm": partial(_positions_times, 1e3 * np.eye(3)),
    "x is reversed": partial(_positions_times, np.diag([-1, 1, 1])),
    "y is reversed": partial(_positions_times, np.diag([1, -1, 1])),
    "x and y are swapped": partial(_positions_times, _SWAP),
    "the yaw is 90 degrees too large": partial(_positions_times, _QUARTER_TURN),
    "the yaw is 90 degrees too small": partial(_positions_times, _QUARTER_TURN.T),
    "the yaw is 180 degrees off": partial(_positions_times, np.diag([-1, -1, 1])),
    "the angles are in radians, not degrees": partial(_angles_times, math.degrees(1) * np.eye(3)),
    "the roll is reversed": partial(_angles_times, np.diag([-1, 1, 1])),
    "the pitch is reversed": partial(_angles_times, np.diag([1, -1, 1])),
    "the yaw is reversed": partial(_angles_times, np.diag([1, 1, -1])),
    "pitch and yaw are reversed": partial(_angles_times, np.diag([1, -1, -1])),
    "roll and pitch are swapped": partial(_angles_times, _SWAP),
    "roll and yaw are swapped": partial(_angles_times, np.eye(3)[::-1]),
    "the attitude is that of the world in the body's axes": _inverted,
    "the quaternion's w comes last, not first": partial(_scalar_moved, 1),
    "the quaternion's w comes first, not last": partial(_scalar_moved, -1),
    "the y axis is up": partial(_axes_turned, 90),
    "the axes are north, east and down": partial(_axes_turned, 180),
}
