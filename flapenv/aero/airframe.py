"""A vehicle's wings and tail surfaces as the air sees them: which are one, and where they lie."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from flapenv.aero.wing_flow import Wake
from flapenv.arrays import Floats
from flapenv.vehicles.parts import Surface
from flapenv.vehicles.topology import Topology, WingForm
from flapenv.vehicles.tree import Tree
from flapenv.vehicles.vehicle import Vehicle
from flapenv.vehicles.wing import Wing

MIRROR = np.array([1.0, -1.0, 1.0])
FACING = 0.02  # wing lengths, within which two hinges count as mirror images: our choice


def root_gaps(tree: Tree) -> tuple[float, ...]:
    """Each hinge's distance from the plane of symmetry, infinite for a wing that faces no other."""
    hinges, _ = tree.poses(np.zeros(len(tree.joints)))
    wings = tree.topology.wings

    def gap(wing: WingForm, length: float) -> float:
        hinge = hinges[wing.link]
        facing = [hinges[other.link] * MIRROR for other in wings if other.side != wing.side]
        paired = any(math.dist(hinge, other) < FACING * length for other in facing)
        return abs(float(hinge[1])) if paired else math.inf

    return tuple(gap(w, blade.whole.length) for w, blade in zip(wings, tree.wings, strict=True))


class WholeWing(NamedTuple):
    """A wing with all its panels. The last three are as in a `MovingWing`."""

    panels: list[int]  # from its root outwards, as places in `topology.wings`
    side: int
    rounded: bool
    followed: bool

    @property
    def wake_size(self) -> int:
        return Wake.size(self.rounded, self.followed)


def whole_wings(topology: Topology) -> list[WholeWing]:
    panels = defaultdict(list)
    for k, wing in enumerate(topology.wings):
        panels[root_link(topology, wing.link)].append(k)
    roots = [topology.wings[own[0]] for own in panels.values()]
    sides = Counter(root.side for root in roots)
    return [
        WholeWing(own, root.side, root.polar == "attached", sides[root.side] > 1)
        for own, root in zip(panels.values(), roots, strict=True)
    ]


class Airframe(NamedTuple):
    """The fields of a `Motion` that never change."""

    wings: tuple[Wing, ...]
    root_gaps: tuple[float, ...]
    wing_roots: tuple[int, ...]
    surfaces: tuple[Surface, ...]


def airframe(vehicle: Vehicle) -> Airframe:
    tree = vehicle.tree
    return Airframe(
        wings=tuple(blade.outline for blade in tree.wings),
        root_gaps=root_gaps(tree),
        wing_roots=tuple(root_link(tree.topology, wing.link) for wing in tree.topology.wings),
        surfaces=tuple(plate.surface for plate in tree.plates),
    )


def part_poses(tree: Tree, angles: Floats) -> Floats:
    """The poses of the wings and then the surfaces, in body axes.

    They are (n, parts, 4, 3): each part's origin, and then its three axes.
    """
    origins, rotations = tree.poses(angles)
    parts = []
    for wing in tree.topology.wings:
        axes = rotations[:, wing.link].mT * np.array([[1], [wing.side], [1]])
        parts.append(np.concatenate([origins[:, wing.link, None], axes], axis=1))
    for link, plate in zip(tree.topology.plates, tree.plates, strict=True):
        origin = origins[:, link] + rotations[:, link] @ plate.position
        parts.append(np.concatenate([origin[:, None], plate.axes @ rotations[:, link].mT], axis=1))
    return np.stack(parts, axis=1)


def root_link(topology: Topology, link: int) -> int:
    """The link at the hinge of the wing that this link is part of."""
    while not topology.links[link].shifted:
        link = topology.links[link].parent
    return link
