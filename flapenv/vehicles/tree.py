"""A vehicle as the engine sees it: links, hinges, wings and plates, with both sides spelled out."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flapenv.arrays import Floats
from flapenv.vehicles.hinge import Hinge
from flapenv.vehicles.parts import Surface
from flapenv.vehicles.rotations import skew, turn
from flapenv.vehicles.topology import COMMAND_UNITS, Topology
from flapenv.vehicles.wing import MountedWing


@dataclass(frozen=True)
class Rigid:
    """A link's numbers."""

    position: Floats  # of its origin, in its parent's axes
    rotation: Floats  # columns: its axes in its parent's, at a joint angle of zero
    mass: float
    centre: Floats  # of mass
    inertia: Floats  # about that centre
    volume: float | None  # as it was given
    volume_centre: Floats

    @property
    def spatial_inertia(self) -> Floats:
        """The 6 x 6 inertia about its origin, on (angular, linear) velocity."""
        arm = skew(self.centre)
        moment = self.mass * arm
        return np.block([[self.inertia - moment @ arm, moment], [-moment, self.mass * np.eye(3)]])


@dataclass(frozen=True)
class Blade:
    """A wing's numbers."""

    outline: MountedWing
    amplitude: float  # of its nominal stroke
    whole: MountedWing  # the same, or the flexing wing of which it is a panel: that sets its polar


@dataclass(frozen=True)
class Plate:
    surface: Surface
    position: Floats  # in its link's axes
    axes: Floats  # rows: to the leading edge, along the span, the normal


@dataclass(frozen=True, eq=False)
class Tree:
    """The numbers of each part, in the order of `topology`."""

    topology: Topology
    links: tuple[Rigid, ...]
    joints: tuple[Hinge, ...]
    wings: tuple[Blade, ...]
    plates: tuple[Plate, ...]
    symmetric: bool  # whether it is its own mirror image

    @property
    def driven(self) -> list[Hinge]:
        return [self.joints[k] for k in self.topology.drives]

    def scale_angles(self, commands: ArrayLike) -> Floats:
        """The "angles" action that gives these (..., drives) commands. Past 1, it is clipped."""
        low, high = np.array([hinge.command_range for hinge in self.driven]).T
        return np.asarray((2 * np.asarray(commands) - (high + low)) / (high - low))

    def stroke_actions(self) -> Floats:
        """(3, drives): the nominal stroke's "angles" actions, from 1 and the sine and cosine of
        the phase since its end.
        """
        amplitude, bias, phase, _ = np.array([hinge.wave for hinge in self.driven]).T
        waves = self.scale_angles([bias, -amplitude * np.sin(phase), amplitude * np.cos(phase)])
        return waves - np.outer([0, 1, 1], self.scale_angles(0 * bias))

    def stroke_commands(self, actions: ArrayLike, phase: ArrayLike) -> Floats:
        """The (..., drives) commands under (..., actions) "wingbeat" actions, at these phases."""
        entries = np.moveaxis(np.asarray(actions, float), -1, 0)
        settings = self.topology.settings(entries)
        commands = [
            hinge.command(self.topology.joints[k], hinge.wave, hinge.authority, settings, phase, np)
            for k, hinge in zip(self.topology.drives, self.driven, strict=True)
        ]
        return np.stack(np.broadcast_arrays(entries[0], *commands)[1:], axis=-1)

    def stroke_settings(self, action: ArrayLike) -> dict[str, tuple[float, str]]:
        """Each drive's settings under a "wingbeat" action, as on the left side, with units."""
        shares = self.topology.settings(np.asarray(action))
        settings: dict[str, tuple[float, str]] = {}
        for k, hinge in zip(self.topology.drives, self.driven, strict=True):
            form = self.topology.joints[k]
            sign = 1 if hinge.joint.elastomer else hinge.sign
            signs = (sign, sign, 1, 1)
            units = (*[COMMAND_UNITS[form.drive]] * 2, "rad", "1")
            for n, name in enumerate(form.wave):
                if name:
                    value = signs[n] * (hinge.wave[n] + hinge.authority[n] * shares[name])
                    # An elastomer's peak is its amplitude and its bias together.
                    settings[name] = float(value + settings.get(name, (0, ""))[0]), units[n]
        return settings

    def nominal_motion(self, phase: float) -> tuple[Floats, Floats]:
        """Each joint's angle at this phase of the nominal stroke, and its change in a radian of
        phase. A passive joint is at rest.
        """
        angles, ratios = np.array([hinge.swing(phase) for hinge in self.joints]).T.copy()
        angles[self.topology.cranks] = phase
        ratios[self.topology.cranks] = 1
        return angles, ratios

    def stops(self, angles: ArrayLike) -> tuple[Floats, Floats]:
        """Each joint's lower and upper stop when the joints stand at (..., joints) angles."""
        values = np.asarray(angles, float)
        low, high = (0 * values + end for end in np.transpose([h.range for h in self.joints]))
        for k, (form, hinge) in enumerate(zip(self.topology.joints, self.joints, strict=True)):
            for steerer, (_, shift, slack) in zip(form.steerers, hinge.steering, strict=True):
                low[..., k] += (shift - slack) * values[..., steerer]
                high[..., k] += (shift + slack) * values[..., steerer]
        return low, high

    def travel(self, joint: int) -> tuple[float, float]:
        """The lowest and the highest angle that a joint's stops, or its linkage, can allow."""
        form, hinge = self.topology.joints[joint], self.joints[joint]
        if form.leader is None:
            low, high = hinge.range
            for steerer, (_, shift, slack) in zip(form.steerers, hinge.steering, strict=True):
                low += min((shift - slack) * end for end in self.joints[steerer].range)
                high += max((shift + slack) * end for end in self.joints[steerer].range)
            return low, high
        amplitude, bias, _ = hinge.motion
        ends = [bias - amplitude, bias + amplitude]
        if hinge.ratio:
            ends = [hinge.ratio * end for end in self.travel(form.leader)]
        elif form.uneven:
            ends = hinge.swing(np.linspace(0, math.tau, 720))[0]
        return float(min(ends)), float(max(ends))

    def efforts(self, torques: Floats, rates: Floats) -> Floats:
        """What each of (..., drives) torques takes of `max_torque`, at (..., joints) rates.

        A servo with a top speed spends a part of its voltage on turning.
        """
        droops = [hinge.joint.servo.droop if hinge.joint.servo else 0 for hinge in self.driven]
        held = torques + droops * rates[..., self.topology.drives]
        return np.asarray(np.maximum(np.abs(torques), np.abs(held)))

    @property
    def flapping_joint(self) -> int:
        """The joint that flaps the main wing: its own, or else the nearest that swings it."""
        joints = {joint.link: k for k, joint in enumerate(self.topology.joints)}
        chain = []
        link = self.topology.wings[0].link
        while link:
            if link in joints:
                chain.append(joints[link])
            link = self.topology.links[link].parent
        own = [k for k in chain if self.topology.joints[k].name in ("flap_left", "flap_right")]
        return max(own or chain, key=lambda k: abs(self.joints[k].motion[0]), default=0)

    def poses(self, angles: ArrayLike) -> tuple[Floats, Floats]:
        """Each link's origin (..., links, 3) and rotation (..., links, 3, 3) in body axes."""
        values = np.asarray(angles, float)
        origins = np.zeros((*values.shape[:-1], len(self.links), 3))
        rotations = np.zeros((*origins.shape, 3)) + np.eye(3)
        carried = {joint.link: k for k, joint in enumerate(self.topology.joints)}
        for index, link in enumerate(self.links[1:], 1):
            form = self.topology.links[index]
            above = rotations[..., form.parent, :, :]
            origins[..., index, :] = origins[..., form.parent, :] + above @ link.position
            rotations[..., index, :, :] = above @ link.rotation
            k = carried.get(index)
            if k is not None:
                rotations[..., index, :, :] @= turn(self.topology.joints[k].axis, values[..., k])
        return origins, rotations

    def joint_motions(self, angles: ArrayLike) -> Floats:
        """(links, 6, joints): each link's spin and velocity, in its own axes, for a unit rate."""
        origins, rotations = self.poses(angles)
        motions = np.zeros((len(self.links), 6, len(self.joints)))
        for k, joint in enumerate(self.topology.joints):
            axis = rotations[joint.link] @ joint.axis
            moved = self._below[joint.link]
            motions[moved, :3, k] = axis @ rotations[moved]
            arms = (origins[moved] - origins[joint.link]) @ skew(axis).T
            motions[moved, 3:, k] = np.einsum("li,lij->lj", arms, rotations[moved])
        return motions

    def joint_inertia(self, angles: ArrayLike, added: Floats | float = 0.0) -> Floats:
        """The joints' mass matrix with the body held. `added` joins the links' (6, 6) inertias."""
        motions = self.joint_motions(angles)
        inertias = np.array([link.spatial_inertia for link in self.links]) + added
        armatures = np.diag([hinge.armature for hinge in self.joints])
        return np.asarray((motions.mT @ inertias @ motions).sum(axis=0) + armatures)

    def linkages(self, angles: ArrayLike) -> Floats:
        """The matrix whose column k has each joint's rate when joint k turns at a unit rate."""
        linked = np.eye(len(self.joints))
        values = np.asarray(angles, float)
        for k, (form, hinge) in enumerate(zip(self.topology.joints, self.joints, strict=True)):
            if form.leader is not None:
                linked[k, form.leader] = hinge.ratio or hinge.swing(values[form.leader])[1]
        return linked

    @functools.cached_property
    def _below(self) -> NDArray[np.bool_]:
        """A matrix whose row k marks link k and all that it carries."""
        below = np.eye(len(self.links), dtype=bool)
        for index in range(len(self.links) - 1, 0, -1):
            below[self.topology.links[index].parent] |= below[index]
        return below
