"""A robot as CAD poses it: rigid segments on revolute joints, all in one set of axes."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flapenv.arrays import Floats
from flapenv.vehicles.rotations import skew

PARALLEL = 0.5  # the sine of the angle under which two axes have no useful crossing
BROADEST = 0.6  # the least ratio of a twisting wing's length to its chord


class CoordinateFrame(NamedTuple):
    """An origin, and axes as the columns of a rotation, or of a reflection."""

    origin: Floats
    axes: Floats

    def local(self, points: Floats) -> Floats:
        return np.asarray((points - self.origin) @ self.axes)


IDENTITY = CoordinateFrame(np.zeros(3), np.eye(3))
MIRROR = CoordinateFrame(np.zeros(3), np.diag([1.0, -1.0, 1.0]))


class Mass(NamedTuple):
    """A rigid part's mass, its centre, and its inertia about that."""

    mass: float
    centre: Floats
    inertia: Floats

    def seen_from(self, frame: CoordinateFrame) -> "Mass":
        return Mass(self.mass, frame.local(self.centre), frame.axes.T @ self.inertia @ frame.axes)

    def scaled(self, metres: float, kilograms: float) -> "Mass":
        return Mass(
            kilograms * self.mass, metres * self.centre, kilograms * metres**2 * self.inertia
        )


def combined(parts: Iterable[Mass]) -> Mass:
    """Parts fixed together, by the parallel axis theorem."""
    solid = [part for part in parts if part.mass]
    if not solid:
        return Mass(0.0, np.zeros(3), np.zeros((3, 3)))
    mass = sum(part.mass for part in solid)
    centre = np.sum([part.mass * part.centre for part in solid], axis=0) / mass
    arms = [skew(part.centre - centre) for part in solid]
    shifted = [part.inertia - part.mass * arm @ arm for part, arm in zip(solid, arms, strict=True)]
    return Mass(mass, centre, np.sum(shifted, axis=0))


class Mimic(NamedTuple):
    """A joint's angle is `offset` plus `ratio` times that of the joint `leader`."""

    leader: str
    ratio: float
    offset: float


@dataclass(frozen=True)
class Revolute:
    """A joint of the CAD file. Its angles count from the pose in which it is drawn."""

    name: str
    anchor: Floats
    axis: Floats
    limits: tuple[float, float] | None = None
    spring: float = 0.0
    rest: float = 0.0
    damping: float = 0.0
    armature: float = 0.0
    friction: float = 0.0
    max_torque: float = 0.0  # if the file gives one
    mimic: Mimic | None = None

    def seen_from(self, frame: CoordinateFrame) -> "Revolute":
        # In a mirror the axis turns round, so that the same angle gives the mirrored motion.
        axis = np.linalg.det(frame.axes) * self.axis @ frame.axes
        return dataclasses.replace(self, anchor=frame.local(self.anchor), axis=axis)

    def scaled(self, metres: float, kilograms: float) -> "Revolute":
        torque = kilograms * metres**2
        return dataclasses.replace(
            self,
            anchor=metres * self.anchor,
            spring=torque * self.spring,
            damping=torque * self.damping,
            armature=torque * self.armature,
            friction=torque * self.friction,
            max_torque=torque * self.max_torque,
        )

    @property
    def travel(self) -> float:
        return self.limits[1] - self.limits[0] if self.limits else math.tau

    def nearest(self, point: Floats) -> Floats:
        """The point of its axis that is nearest to `point`."""
        return np.asarray(self.anchor + self.axis * (self.axis @ (point - self.anchor)))

    def crosses(self, other: "Revolute") -> bool:
        return bool(np.linalg.norm(np.cross(self.axis, other.axis)) > PARALLEL)

    def crossing(self, other: "Revolute") -> Floats:
        """The point of its axis that is nearest to another's, or if parallel, to that's anchor."""
        if not self.crosses(other):
            return self.nearest(other.anchor)
        across = np.cross(other.axis, np.cross(self.axis, other.axis))
        along = (other.anchor - self.anchor) @ across / (self.axis @ across)
        return np.asarray(self.anchor + along * self.axis)


@dataclass(frozen=True)
class Membrane:
    """The shape of a wing or a tail, as (n, 3, 3) triangles, and the link that has it."""

    name: str
    triangles: Floats

    def seen_from(self, frame: CoordinateFrame) -> "Membrane":
        return Membrane(self.name, frame.local(self.triangles))

    @functools.cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        """The centre of its surface's area, and the covariance about that."""
        first, second, third = self.triangles.transpose(1, 0, 2)
        areas = np.linalg.norm(np.cross(second - first, third - first), axis=1)
        if not areas.sum() > 0:
            raise ValueError(f"the shape of {self.name} has no area")
        shares = areas / areas.sum()
        centre = shares @ self.triangles.mean(axis=1)
        corners = self.triangles - centre
        points = np.concatenate([corners, corners.sum(axis=1, keepdims=True)], axis=1)
        return centre, np.einsum("n,nki,nkj->ij", shares, points, points, optimize=True) / 12

    @property
    def centre(self) -> Floats:
        return self._moments[0]

    @property
    def normal(self) -> Floats:
        """That of the plane which fits it best."""
        return np.asarray(np.linalg.eigh(self._moments[1]).eigenvectors[:, 0])

    @property
    def spreads(self) -> Floats:
        """Its standard deviations across that plane, and along its width and its length."""
        return np.asarray(np.sqrt(np.linalg.eigvalsh(self._moments[1]).clip(min=0)))

    @property
    def size(self) -> float:
        """The length of a rectangle that is as spread out."""
        return float(np.sqrt(12) * self.spreads[2])


@dataclass(frozen=True)
class Segment:
    """Links that are fixed together, the joint on which they turn, and what hangs from them."""

    links: tuple[str, ...]  # the first has the joint
    mass: Mass
    joint: Revolute | None  # the body has none
    wing: Membrane | None
    surfaces: tuple[Membrane, ...]
    children: tuple["Segment", ...]

    @property
    def name(self) -> str:
        return self.links[0]

    def seen_from(self, frame: CoordinateFrame) -> "Segment":
        return Segment(
            self.links,
            self.mass.seen_from(frame),
            self.joint and self.joint.seen_from(frame),
            self.wing and self.wing.seen_from(frame),
            tuple(sheet.seen_from(frame) for sheet in self.surfaces),
            tuple(child.seen_from(frame) for child in self.children),
        )

    def walk(self) -> Iterator["Segment"]:
        """Itself and all that it carries, depth first."""
        yield self
        for child in self.children:
            yield from child.walk()

    @property
    def wings(self) -> list[Membrane]:
        return [segment.wing for segment in self.walk() if segment.wing]

    def twists_on(self, parent: Revolute | None) -> bool:
        """Whether it is a wing that lies along its joint's axis, and does not stand out from it."""
        if not (self.wing and self.joint and parent):
            return False
        # The last of the panels that it carries, since the first may be broader than it is long.
        centre = self.wings[-1].centre
        beside = self.joint.nearest(centre)
        along = np.linalg.norm(beside - self.joint.crossing(parent))
        return bool(along > BROADEST * np.linalg.norm(centre - beside))


def unit(vector: Floats) -> Floats:
    return np.asarray(vector / np.linalg.norm(vector))


def toward(vector: Floats, direction: Floats) -> Floats:
    """The vector or its opposite, whichever goes with `direction`."""
    return vector if vector @ direction >= 0 else -vector
