"""What stands on the force stand: wings, tail surfaces and a body, each in its own motion."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from flapenv.aero.airframe import MIRROR, root_gaps, root_link
from flapenv.aero.kinematics import MAX_SAMPLES, Kinematics
from flapenv.arrays import Floats
from flapenv.vehicles.parts import Surface
from flapenv.vehicles.rotations import turn
from flapenv.vehicles.tree import Tree
from flapenv.vehicles.vehicle import Vehicle
from flapenv.vehicles.wing import Wing


class Mounted(NamedTuple):
    """A wing on the stand, with its motion."""

    wing: Wing
    motion: Kinematics  # of a right wing's mirror image, in the mirror image of the wind
    side: int
    root_gap: float  # as in `Motion`
    whole: Wing  # the same, or the flexing wing of which it is a panel
    root: int  # equal in the panels of one wing

    @property
    def mirror(self) -> Floats:
        """The factors that turn a vector of `motion` into the true one.

        A spin or a moment takes `side` as a factor too.
        """
        return MIRROR if self.side < 0 else np.ones(3)


@dataclass(frozen=True)
class Rig:
    """Everything that is on the stand."""

    wings: list[Mounted]
    plates: list[tuple[Surface, Kinematics]]
    body: Kinematics | None  # None for wings alone
    drag_area: float = 0.0

    @property
    def whole_wings(self) -> list[list[Mounted]]:
        """The panels of each wing, from its root outwards."""
        roots = dict.fromkeys(each.root for each in self.wings)
        return [[each for each in self.wings if each.root == root] for root in roots]

    def changed(self, change: Callable[[Kinematics], Kinematics]) -> "Rig":
        """Copy the rig with each motion changed. Wings that share a motion still do."""
        distinct = {id(each.motion): each.motion for each in self.wings}
        new = {key: change(motion) for key, motion in distinct.items()}
        wings = [each._replace(motion=new[id(each.motion)]) for each in self.wings]
        plates = [(surface, change(motion)) for surface, motion in self.plates]
        return Rig(wings, plates, self.body and change(self.body), self.drag_area)


def wing_rig(wing: Wing, motion: Kinematics, mirrored: bool) -> Rig:
    """Mount one wing, with its mirror image if that is wanted."""
    if not mirrored:
        return Rig([Mounted(wing, motion, 1, math.inf, wing, 0)], [], None)
    image = replace(motion, wind=motion.wind * MIRROR) if motion.wind[:, 1].any() else motion
    gap = float(abs(motion.hinge[:, 1]).min())
    pair = [Mounted(wing, motion, 1, gap, wing, 0), Mounted(wing, image, -1, gap, wing, 1)]
    return Rig(pair, [], None)


def vehicle_rig(
    vehicle: Vehicle, time: ArrayLike, angles: Mapping[str, Floats], pitch: Floats, wind: ArrayLike
) -> Rig:
    """Mount a vehicle whose joints follow `angles`.

    The body's origin stands still at the world's, and the body pitches nose up about it.
    """
    tree = vehicle.tree
    topology = vehicle.tree.topology
    if np.size(time) * len(topology.links) > MAX_SAMPLES:
        raise ValueError(
            f"{vehicle.name} takes up to {MAX_SAMPLES // len(topology.links):,} samples"
        )
    to_world = turn((0, -1, 0), pitch)
    body = Kinematics.from_axes(time, to_world[..., 0], to_world[..., 1], (0, 0, 0), wind)
    origins, rotations = tree.poses(_joint_angles(tree, angles, len(body.time)))
    origins = origins @ body.axes
    rotations = rotations.mT @ body.axes[:, None]  # rows are axes

    def motion(axes: Floats, point: Floats, mirror: Floats | float = 1.0) -> Kinematics:
        fixed = (point == point[0]).all()
        vectors = axes[:, 0], axes[:, 1], point[0] if fixed else point, body.wind
        return Kinematics.from_axes(body.time, *(vector * mirror for vector in vectors))

    wings = []
    plates = []
    for wing, blade, gap in zip(topology.wings, tree.wings, root_gaps(tree), strict=True):
        mirror = np.array([1.0, wing.side, 1.0])
        own = motion(rotations[:, wing.link] * mirror[:, None], origins[:, wing.link], mirror)
        wings.append(
            Mounted(blade.outline, own, wing.side, gap, blade.whole, root_link(topology, wing.link))
        )
    for link, plate in zip(topology.plates, tree.plates, strict=True):
        point = origins[:, link] + plate.position @ rotations[:, link]
        plates.append((plate.surface, motion(plate.axes @ rotations[:, link], point)))
    return Rig(wings, plates, body, vehicle.body.drag_area)


def _joint_angles(tree: Tree, given: Mapping[str, Floats], count: int) -> Floats:
    """Arrange angles that are given by name as (count, joints).

    A name with no side is the left joint's, and the right one mirrors it.
    """
    names = [joint.name for joint in tree.topology.joints]
    twins, signs = tree.topology.mirror_joints()
    columns: dict[int, Floats] = {}
    for name, values in given.items():
        if name in names:
            new = {names.index(name): values}
        elif f"{name}_left" in names:
            k = names.index(f"{name}_left")
            new = {twins[k]: signs[k] * values, k: values}
        else:
            raise ValueError(f"there is no joint {name!r}: choose from {', '.join(names)}")
        doubled = new.keys() & columns.keys()
        if doubled:
            raise ValueError(f"the angle of {names[min(doubled)]} is given twice")
        columns |= new
    missing = [name for k, name in enumerate(names) if k not in columns]
    if missing:
        raise ValueError(
            f"angles lacks {', '.join(missing)}: the stand prescribes every joint, passive ones "
            "too, so give 0 for one that stays still"
        )
    return np.column_stack([np.broadcast_to(columns[k], count) for k in range(len(names))])
