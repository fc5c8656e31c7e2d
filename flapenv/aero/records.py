"""A record: one vehicle's `Motion` with time in the place of the batch."""

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from flapenv.aero.airframe import airframe, part_poses
from flapenv.aero.protocol import Loads, Motion
from flapenv.aero.sampling import samples_per_beat, spline
from flapenv.arrays import Floats, Reals
from flapenv.vehicles.vehicle import Vehicle


def beat_samples(record: Motion, time: Reals) -> float:
    """The samples in a wingbeat of this record, as `sampling.samples_per_beat` counts them."""
    hinges = record.hinge_position / np.array([wing.length for wing in record.wings])[:, None]
    return samples_per_beat(*(np.asarray(v, float) for v in (record.wing_axes, hinges, time)))


def resample(record: Motion, time: Reals, new_time: Floats) -> Motion:
    """The motion at other times, on splines through the poses."""
    through = functools.partial(spline, time.astype(np.float64), degree=min(5, len(time) - 1))
    changes: dict[str, Any] = {
        "active": np.ones(len(new_time), bool),
        "density": through(record.density, degree=1)(new_time),
        "wind": through(record.wind, degree=1)(new_time),  # a higher degree would ring after a step
    }
    for part, point in (("wing", "hinge"), ("surface", "surface"), ("body", "body")):
        turning = through(getattr(record, f"{part}_axes"))
        u, _, v = np.linalg.svd(turning(new_time))
        axes = u @ v
        changes[f"{part}_axes"] = axes
        changes[f"{part}_angular_velocity"] = np.cross(axes, turning(new_time, 1)).sum(axis=-2) / 2
        path = through(getattr(record, f"{point}_position"))
        changes[f"{point}_position"] = path(new_time)
        changes[f"{point}_velocity"] = path(new_time, 1)
    held = np.searchsorted(time, new_time, side="right") - 1
    return replace(record, blade_element=record.blade_element[held], **changes)


def posed_record(
    vehicle: Vehicle,
    position: Floats,
    body_axes: Floats,
    angles: Floats,
    wind: Floats,
    floor: float,
) -> Motion:
    """A record of a vehicle's poses, with no velocities or loads. `resample` gives velocities."""
    tree = vehicle.tree
    poses = part_poses(tree, angles) @ body_axes[:, None]
    poses[:, :, 0] += position[:, None]
    wings, surfaces = np.split(poses, [len(tree.wings)], axis=1)
    on_wings, on_surfaces = np.zeros(wings[:, :, 0].shape), np.zeros(surfaces[:, :, 0].shape)
    on_body = np.zeros(position.shape)
    return Motion(
        active=np.ones(len(position), bool),
        dt=math.nan,
        density=np.full(len(position), vehicle.air.density),
        kinematic_viscosity=vehicle.air.kinematic_viscosity,
        wind=wind,
        floor=floor,
        wing_axes=wings[:, :, 1:],
        hinge_position=wings[:, :, 0],
        hinge_velocity=on_wings,
        wing_angular_velocity=on_wings,
        surface_axes=surfaces[:, :, 1:],
        surface_position=surfaces[:, :, 0],
        surface_velocity=on_surfaces,
        surface_angular_velocity=on_surfaces,
        body_axes=body_axes,
        body_position=position,
        body_velocity=on_body,
        body_angular_velocity=on_body,
        blade_element=Loads(on_wings, on_wings, on_body, on_body),
        **airframe(vehicle)._asdict(),
    )
