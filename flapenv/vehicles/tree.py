"""A vehicle as the engine sees it: links, hinges, wings and plates, with both sides spelled out."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flapenv.vehicles.parts import Joint, Surface
from flapenv.vehicles.wing import MountedWing

Floats = NDArray[np.float64]
MAX_LINKS = 64  # with both sides counted, and one for each joint of a wing
ACTION_MODES = ("angles", "wingbeat")


class LinkForm(NamedTuple):
    """All of a link that is compiled in. It follows from which keys are given, not their values."""

    name: str
    parent: int  # its index, which is the lower; -1 for the body
    twin: int  # the index of its mirror image, or its own
    shifted: bool  # whether its origin may differ from its parent's
    rotated: str  # from its parent's axes: "", "pitch" or "any"
    solid: str  # its mass: "", a "plate" in its x-y plane, or "any"


class JointForm(NamedTuple):
    name: str
    link: int  # that it carries
    axis: tuple[int, int, int]  # in that link's axes
    drive: str  # "" if it is passive
    stops: bool
    sprung: bool  # whether it may have a spring or damping of its own
    wave: tuple[str, str, str]  # the "wingbeat" action, if any, for its amplitude, bias and phase


class WingForm(NamedTuple):
    name: str  # "left", or such as "hind_left"
    link: int
    side: int  # 1 or -1. A wing's own axes are its link's, with y times this.
    polar: str


class Form(NamedTuple):
    """The structure of a tree. Vehicles of one form share their compiled code."""

    links: tuple[LinkForm, ...]  # depth first, the body at 0, and each left limb before its twin
    joints: tuple[JointForm, ...]
    wings: tuple[WingForm, ...]
    plates: tuple[int, ...]  # the link of each

    @property
    def drives(self) -> list[int]:
        """The joints that take a command."""
        return [k for k, joint in enumerate(self.joints) if joint.drive]

    def action_names(self, mode: str) -> tuple[str, ...]:
        driven = [self.joints[k] for k in self.drives]
        if mode == "angles":
            return tuple(joint.name for joint in driven)
        return ("frequency", *(name for joint in driven for name in joint.wave if name))

    def mirror_joints(self) -> tuple[list[int], list[int]]:
        """Which joint takes each one's place in a motion's mirror image, and with what sign."""
        carried = [joint.link for joint in self.joints]
        twins = [carried.index(self.links[link].twin) for link in carried]
        return twins, [1 if joint.axis[1] else -1 for joint in self.joints]

    def mirror_actions(self, mode: str) -> Floats:
        """The matrix that turns an action into that of the mirror-image flight."""
        names, (twins, signs) = self.action_names(mode), self.mirror_joints()
        mirror = np.eye(len(names))
        for k in self.drives:
            own, twin = self.joints[k], self.joints[twins[k]]
            pairs = (
                [(own.name, twin.name)]
                if mode == "angles"
                else zip(own.wave, twin.wave, strict=True)
            )
            # A right joint's wave is mirrored already.
            sign = signs[k] if mode == "angles" or twins[k] == k else 1
            for first, second in pairs:
                if first:
                    mirror[names.index(first)] = sign * np.equal(names, second)
        return mirror


@dataclass(frozen=True)
class Rigid:
    """A link's numbers."""

    position: Floats  # of its origin, in its parent's axes
    rotation: Floats  # columns: its axes in its parent's, at a joint angle of zero
    mass: float
    centre: Floats  # of mass
    inertia: Floats  # about that centre

    @property
    def spatial_inertia(self) -> Floats:
        """About its origin, on (angular, linear) velocity."""
        arm = skew(self.centre)
        moment = self.mass * arm
        return np.block([[self.inertia - moment @ arm, moment], [-moment, self.mass * np.eye(3)]])


@dataclass(frozen=True)
class Hinge:
    """A joint's numbers, with the signs of its own side."""

    joint: Joint  # as it was written, for the left
    sign: int  # of its angle, in the mirror image of the left one's motion
    wave: Floats  # the nominal command's amplitude, bias and phase
    authority: Floats  # what an action of 1 adds to each

    @property
    def range(self) -> tuple[float, float]:
        low, high = self.joint.range or (-np.inf, np.inf)
        return (low, high) if self.sign > 0 else (-high, -low)

    @staticmethod
    def command(wave: Any, authority: Any, actions: Any, phase: Any, sin: Any) -> Any:
        """The stroke generator's formula, on numbers or on symbols."""
        amplitude, bias, lead = (wave[k] + authority[k] * actions[k] for k in range(3))
        return bias + amplitude * sin(phase + lead)


@dataclass(frozen=True)
class Blade:
    """A wing's numbers."""

    outline: MountedWing
    amplitude: float  # of its nominal stroke


@dataclass(frozen=True)
class Plate:
    surface: Surface
    position: Floats  # in its link's axes
    axes: Floats  # rows: to the leading edge, along the span, the normal


@dataclass(frozen=True, eq=False)
class Tree:
    """The numbers of each part, in the order of `form`."""

    form: Form
    links: tuple[Rigid, ...]
    joints: tuple[Hinge, ...]
    wings: tuple[Blade, ...]
    plates: tuple[Plate, ...]
    symmetric: bool  # whether it is its own mirror image

    @property
    def driven(self) -> list[Hinge]:
        return [self.joints[k] for k in self.form.drives]

    def scale_angles(self, commands: ArrayLike) -> Floats:
        """The "angles" action that gives these (..., drives) commands. Past 1, it is clipped."""
        low, high = np.array([hinge.range for hinge in self.driven]).T
        return np.asarray((2 * np.asarray(commands) - (high + low)) / (high - low))

    def stroke_actions(self) -> Floats:
        """(3, drives): the nominal stroke's "angles" actions, from 1 and the sine and cosine of
        the phase since its end.
        """
        amplitude, bias, phase = np.array([hinge.wave for hinge in self.driven]).T
        waves = self.scale_angles([bias, -amplitude * np.sin(phase), amplitude * np.cos(phase)])
        return waves - np.outer([0, 1, 1], self.scale_angles(0 * bias))

    def stroke_commands(self, actions: ArrayLike, phase: ArrayLike) -> Floats:
        """(..., drives) under (..., actions) of the "wingbeat" kind, at these phases."""
        values, names = np.asarray(actions, float), self.form.action_names("wingbeat")
        commands = []
        for k, hinge in zip(self.form.drives, self.driven, strict=True):
            own = [values[..., names.index(n)] if n else 0 for n in self.form.joints[k].wave]
            commands.append(hinge.command(hinge.wave, hinge.authority, own, phase, np.sin))
        return np.stack(np.broadcast_arrays(*commands), axis=-1)

    def poses(self, angles: ArrayLike) -> tuple[Floats, Floats]:
        """Each link's origin (..., links, 3) and rotation (..., links, 3, 3) in body axes."""
        values = np.asarray(angles, float)
        origins = np.zeros((*values.shape[:-1], len(self.links), 3))
        rotations = np.zeros((*origins.shape, 3)) + np.eye(3)
        carried = {joint.link: k for k, joint in enumerate(self.form.joints)}
        for index, (form, link) in list(enumerate(zip(self.form.links, self.links, strict=True)))[
            1:
        ]:
            above = rotations[..., form.parent, :, :]
            origins[..., index, :] = origins[..., form.parent, :] + above @ link.position
            rotations[..., index, :, :] = above @ link.rotation
            if (k := carried.get(index)) is not None:
                rotations[..., index, :, :] @= turn(self.form.joints[k].axis, values[..., k])
        return origins, rotations

    def joint_motions(self, angles: ArrayLike) -> Floats:
        """(links, 6, joints): each link's spin and velocity, in its own axes, for a unit rate."""
        origins, rotations = self.poses(angles)
        motions = np.zeros((len(self.links), 6, len(self.joints)))
        for k, joint in enumerate(self.form.joints):
            axis, moved = rotations[joint.link] @ joint.axis, self._below[joint.link]
            motions[moved, :3, k] = axis @ rotations[moved]
            arms = (origins[moved] - origins[joint.link]) @ skew(axis).T
            motions[moved, 3:, k] = np.einsum("li,lij->lj", arms, rotations[moved])
        return motions

    def joint_inertia(self, angles: ArrayLike, added: Floats | float = 0.0) -> Floats:
        """The joints' mass matrix with the body held. `added` joins the links' (6, 6) inertias."""
        motions = self.joint_motions(angles)
        inertias = np.array([link.spatial_inertia for link in self.links]) + added
        armatures = np.diag([hinge.joint.armature for hinge in self.joints])
        return np.asarray((motions.mT @ inertias @ motions).sum(axis=0) + armatures)

    @functools.cached_property
    def _below(self) -> NDArray[np.bool_]:
        """Row k marks link k and all that it carries."""
        below = np.eye(len(self.links), dtype=bool)
        for index in range(len(self.links) - 1, 0, -1):
            below[self.form.links[index].parent] |= below[index]
        return below


def mirror_halves(mirror: Floats, sign: int) -> Floats:
    """Rows that span what a mirror matrix leaves as it is (`sign` = 1), or reverses (-1)."""
    rows = np.sign(np.eye(len(mirror)) + sign * mirror)
    return np.asarray(rows[rows.any(axis=1) & ~np.tril(rows, -1).any(axis=1)])


def skew(vector: ArrayLike) -> Floats:
    x, y, z = np.asarray(vector, float)
    return np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])


def turn(axis: ArrayLike, angle: ArrayLike) -> Floats:
    """The rotation matrix of each angle about a unit axis, by Rodrigues's formula."""
    cross, angles = skew(axis), np.asarray(angle, float)[..., None, None]
    return np.asarray(np.eye(3) + np.sin(angles) * cross + (1 - np.cos(angles)) * (cross @ cross))
