"""A laboratory's measurements of one pair of wings, as a load model's examples.

A measured wing may deviate from its stroke plane, as no joint of the engine can. So its blade
elements are the force stand's.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from flapenv.aero.kinematics import Kinematics, derivative
from flapenv.arrays import Floats
from flapenv.calibration.stand_episode import StandEpisode, find_start
from flapenv.datasets.measured import Measured, Measurements
from flapenv.kinds.loads.recordings import MIN_ROWS, resampled
from flapenv.vehicles.vehicle import Vehicle
from flaplog.channels import WING_AXES
from surrogates.stepwise.loads import ELEMENT_LOADS


class _Labelled(NamedTuple):
    time: Floats
    inputs: Floats  # (rows, 2, inputs)
    residuals: Floats  # (rows, parts, 6), per unit of density


def examples(
    measurements: Measurements, vehicle: Vehicle, period: float
) -> Iterator[tuple[int, Floats, Floats]]:
    """Each episode's index, inputs and residuals, resampled to `period`."""
    for episode in measurements.episodes():
        time, inputs, residuals = _labelled(episode, vehicle)
        if len(time) >= MIN_ROWS:
            at = np.arange(time[0], time[-1], period)
            yield episode.index, resampled(inputs, time, at), resampled(residuals, time, at)


def _labelled(episode: Measured, vehicle: Vehicle) -> _Labelled:
    """The residual is the smallest that explains the measurements, so none is invented in a
    direction that was not measured. A wing that was not measured at all mirrors the other.
    """
    sides = list(episode.wings)
    count = len(episode.body_axes)
    density = vehicle.air.density
    # A moment counts as much as the force that gives it at the radius of gyration.
    arms = np.tile(np.repeat([1, vehicle.wing.gyration_radius], 3), len(sides))
    names = [f"{k}_{side}_{a}" for side in sides for k in ("force", "moment") for a in WING_AXES]
    unmeasured = replace(episode, loads=dict.fromkeys(names, np.zeros(count)))
    everything = StandEpisode(unmeasured, vehicle, 0, find_start(episode, vehicle).steady)
    known = arms * everything.air_load(vehicle)
    kept = slice(count - episode.margin - len(known), count - episode.margin)
    elements = np.zeros((count, len(names)))
    elements[kept] = known

    def channels(loads: Floats) -> Floats:
        """What the rig would read under these loads."""
        rows = np.broadcast_to(loads, elements.shape).reshape(count, -1, 6).swapaxes(0, 1)
        forces, moments = (dict(zip(sides, part, strict=True)) for part in np.split(rows, 2, 2))
        return np.column_stack(list(episode.channels(forces, moments).values()))

    missing = np.column_stack(list(episode.loads.values())) - channels(elements)
    effect = np.stack([channels(unit) for unit in np.diag(arms)], axis=2)
    found = arms * np.matvec(np.linalg.pinv(effect, rcond=1e-6), missing) * effect.any(axis=(0, 1))
    residuals = np.zeros((count, 3, 6))
    residuals[:, :2] = found.reshape(count, -1, 6) / density
    own = elements.reshape(count, -1, 6)[..., ELEMENT_LOADS] / density
    inputs = np.dstack([np.stack([_motion(episode, side) for side in sides], 1), own])
    return _Labelled(episode.wings[sides[0]].time[kept], inputs[kept][:, [0, -1]], residuals[kept])


def _motion(episode: Measured, side: str) -> Floats:
    """The inputs that are not loads."""
    wing = episode.wings[side]
    seen = episode.body_axes_of(side)
    body = Kinematics.from_axes(wing.time, seen[:, 0], seen[:, 1], (0, 0, 0), wing.wind)
    origin = episode.origins[side]
    about_body = np.cross(body.spin, origin) + derivative(origin, wing.time)
    velocity = body.in_wing_axes(-body.wind) - about_body
    chord, span, normal = (body.in_wing_axes(wing.axes[:, k]) for k in range(3))
    axis, left, _ = episode.mounting.axes
    flap = np.arctan2(span @ np.cross(axis, left), span @ left)
    twist = np.arctan2(-normal @ axis, chord @ axis)
    parts = [episode.hinge_velocity(side), wing.spin, flap, twist, velocity, body.spin]
    return np.column_stack(parts)
