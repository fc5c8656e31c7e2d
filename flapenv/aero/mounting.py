"""Where a wing stands at given joint angles, on its own mounting."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from flapenv.aero.airframe import root_link
from flapenv.aero.kinematics import wing_axes
from flapenv.arrays import Floats
from flapenv.vehicles.vehicle import Vehicle
from flapenv.vehicles.wing import MountedWing, Wing


class WingPose(NamedTuple):
    """A left wing's axes, and the origin of its outline. Each is (3,) or (T, 3)."""

    chord: Floats
    span: Floats
    origin: Floats  # the hinge, or the place of a twist axis that misses it


def wing_pose(
    wing: Wing,
    flap: ArrayLike,
    twist: ArrayLike = 0.0,
    deviation: ArrayLike = 0.0,
    body_pitch: ArrayLike = 0.0,
    stroke_plane: float = np.pi / 2,
) -> WingPose:
    """The pose about a hinge at the origin, with the angles of `wing_axes`."""
    axis = wing.twist_axis if isinstance(wing, MountedWing) else None
    if axis is None:
        return WingPose(*wing_axes(flap, twist, deviation, body_pitch, stroke_plane), np.zeros(3))
    swept = np.subtract(deviation, axis.sweep)
    chord, span = wing_axes(flap, twist, swept, body_pitch, stroke_plane)
    forward, outward = wing_axes(flap, 0.0, deviation, body_pitch, stroke_plane)
    spar_axes = np.stack([forward, outward, np.cross(forward, outward)], axis=-2)
    return WingPose(chord, span, np.asarray(axis.position) @ spar_axes)


class Mounting(NamedTuple):
    """How a vehicle's main left wing is attached, in body axes.

    The links that carry the wing stand at the middle of their nominal motion.
    """

    wing: MountedWing
    hinge: Floats
    axes: Floats  # rows: chord, span and normal, at no flap and no twist. The first is flap's axis.

    @staticmethod
    def of(vehicle: Vehicle) -> "Mounting":
        tree = vehicle.tree
        topology = tree.topology
        blade = topology.wings[0]
        root = root_link(topology, blade.link)
        if vehicle.wing.twist_axis:
            root = topology.links[root].parent
        middles = [hinge.motion[1] for hinge in tree.joints]
        above = [joint.link < root for joint in topology.joints]
        origins, rotations = tree.poses(np.where(above, middles, 0.0))
        mirror = np.array([1.0, blade.side, 1.0])
        axes = rotations[root].T * np.outer(mirror, mirror)
        return Mounting(vehicle.wing, origins[root] * mirror, axes)

    def pose(self, flap: ArrayLike, twist: ArrayLike = 0.0, deviation: ArrayLike = 0.0) -> WingPose:
        """The wing's pose in body axes."""
        own = wing_pose(self.wing, flap, twist, deviation)
        origin = self.hinge + own.origin @ self.axes
        return WingPose(own.chord @ self.axes, own.span @ self.axes, origin)
