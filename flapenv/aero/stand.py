"""A virtual force stand: any wing, motion and fluid, through the aerodynamics that fly."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from flapenv import checks, naming
from flapenv.aero import blade_element as element
from flapenv.aero.kinematics import Floats, Kinematics, dots, wing_axes
from flapenv.aero.prescribed import blade_elements
from flapenv.aero.protocol import LoadModel, Loads, Motion, play, resolve
from flapenv.vehicles.wing import Wing

MIRROR = np.array([1.0, -1.0, 1.0])


@dataclass(frozen=True)
class StandLoads:
    """Aerodynamic loads over T samples, in world axes. The wing's own inertia is not in them."""

    wing_force: Floats  # (T, wings, 3) in N: the wing given, then its mirror image
    wing_moment: Floats  # (T, wings, 3) in N m, about each wing's own hinge
    moment: Floats  # (T, 3) about the hinge; when mirrored, about the point between the hinges
    power: Floats  # (T,) in W: the work of moving the wings against these loads
    terms: dict[str, Floats]  # (T, 3) each, summing to `force`

    @property
    def force(self) -> Floats:
        """(T, 3) in N, on both wings when mirrored."""
        return _sum(self.wing_force)


def force_stand(
    wing: Wing,
    time: ArrayLike,
    chord_axis: ArrayLike | None = None,
    span_axis: ArrayLike | None = None,
    *,
    flap: ArrayLike | None = None,
    twist: ArrayLike | None = None,
    deviation: ArrayLike | None = None,
    body_pitch: ArrayLike | None = None,
    stroke_plane: float | None = None,
    wind: ArrayLike = (0, 0, 0),
    density: float = 1.225,
    kinematic_viscosity: float = 1.5e-5,
    hinge: ArrayLike = (0, 0, 0),
    mirrored: bool = False,
    aero: str | LoadModel = "blade-element",
) -> StandLoads:
    """The loads on a wing in a prescribed motion, which starts with no wake behind it.

    Give either the two unit axes, (T, 3) each, or joint angles in radians as in `wing_axes`.
    `stroke_plane` defaults to a mounted wing's own, or else to beating up and down. `mirrored`
    adds the wing's mirror image in the plane y = 0, in the same wind.
    """
    if not isinstance(wing, Wing):
        raise ValueError(f"wing must be a flapenv.Wing, not {type(wing).__name__}")
    plugin = resolve(naming.new_aero(naming.given(aero)))
    density = checks.non_negative("density", density)
    viscosity = checks.positive("kinematic_viscosity", kinematic_viscosity)
    given = {"flap": flap, "twist": twist, "deviation": deviation, "body_pitch": body_pitch}
    angles = {name: _angle(name, value, time) for name, value in given.items() if value is not None}
    if angles and chord_axis is None and span_axis is None:
        plane = getattr(wing, "stroke_plane", math.pi / 2) if stroke_plane is None else stroke_plane
        chord_axis, span_axis = wing_axes(angles.pop("flap", 0.0), **angles, stroke_plane=plane)
    elif angles or stroke_plane is not None or chord_axis is None or span_axis is None:
        raise ValueError("give either chord_axis and span_axis, or joint angles such as flap")
    motion = Kinematics.from_axes(time, chord_axis, span_axis, hinge, wind)

    terms, moment = blade_elements(wing, motion, motion.wind, density, viscosity)
    sides = [(terms, moment)]
    if mirrored:
        if motion.wind[:, 1].any():
            terms, moment = blade_elements(wing, motion, motion.wind * MIRROR, density, viscosity)
        sides.append((terms * MIRROR, moment * -MIRROR))
    forces = np.stack([_sum(terms) for terms, _ in sides], axis=1)
    moments = np.stack([moment for _, moment in sides], axis=1)
    summed = (sides[0][0] + sides[1][0] if mirrored else terms).transpose(1, 0, 2)
    named = dict(zip(element.Terms._fields, summed, strict=True))
    if plugin is not None:
        forces, moments = _plug_in(plugin, wing, motion, density, forces, moments)
        named["plug_in"] = forces.sum(axis=1) - summed.sum(axis=0)
    return _totals(motion, forces, moments, named)


def _sum(vectors: Floats) -> Floats:
    """Over the middle axis. NumPy's own sum is slow along an axis this short."""
    return np.asarray(functools.reduce(np.add, vectors.transpose(1, 0, 2), 0.0))


def _angle(name: str, value: ArrayLike, time: ArrayLike) -> Floats:
    angle = np.asarray(value, float)
    if angle.shape not in ((), np.shape(time)) or not np.isfinite(angle).all():
        raise ValueError(f"{name} must be finite: one angle, or one for each time {np.shape(time)}")
    return angle


def _totals(
    motion: Kinematics, forces: Floats, moments: Floats, terms: dict[str, Floats]
) -> StandLoads:
    spin = motion.in_world_axes(motion.spin)
    power = -dots(forces[:, 0], motion.hinge_velocity) - dots(moments[:, 0], spin)
    total = _sum(moments)
    if forces.shape[1] == 2:
        power -= dots(forces[:, 1], motion.hinge_velocity * MIRROR)
        power -= dots(moments[:, 1], spin * -MIRROR)
        total += np.cross(motion.hinge * [0, 1, 0], forces[:, 0] - forces[:, 1])
    return StandLoads(forces, moments, total, power, terms)


def _plug_in(
    model: LoadModel,
    wing: Wing,
    motion: Kinematics,
    density: float,
    forces: Floats,
    moments: Floats,
) -> tuple[Floats, Floats]:
    """Play the motion to a plug-in as a batch of one, with a body that stands still."""
    count, wings = forces.shape[:2]

    def pair(values: Floats, mirror: Floats) -> Floats:
        return np.stack([values, values * mirror][:wings], axis=1)

    zero, none = np.zeros((count, 3)), np.zeros((count, 0, 3))
    record = Motion(
        active=np.ones(count, bool),
        dt=math.nan,
        wings=(wing,) * wings,
        root_gaps=(float(abs(motion.hinge[:, 1]).min()) if wings == 2 else math.inf,) * wings,
        surfaces=(),
        density=np.full(count, density),
        wind=motion.wind,
        wing_axes=pair(motion.axes, MIRROR),
        hinge_position=pair(motion.hinge, MIRROR),
        hinge_velocity=pair(motion.hinge_velocity, MIRROR),
        wing_angular_velocity=pair(motion.in_world_axes(motion.spin), -MIRROR),
        surface_axes=np.zeros((count, 0, 3, 3)),
        surface_position=none,
        surface_velocity=none,
        surface_angular_velocity=none,
        body_axes=np.tile(np.eye(3), (count, 1, 1)),
        body_position=zero,
        body_velocity=zero,
        body_angular_velocity=zero,
        blade_element=Loads(forces, moments, zero, zero),
    )
    loads = play(model, record, motion.time)
    return np.asarray(loads.wing_force), np.asarray(loads.wing_moment)
