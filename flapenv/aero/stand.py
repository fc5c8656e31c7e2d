"""A virtual force stand: any wing or vehicle, motion and fluid, with the aerodynamics that fly."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from flapenv import checks
from flapenv.aero import sampling
from flapenv.aero.kinematics import Kinematics, dots
from flapenv.aero.mounting import wing_pose
from flapenv.aero.plates import body_drag
from flapenv.aero.plugins import resolve
from flapenv.aero.prescribed import TERMS, blade_elements
from flapenv.aero.protocol import LoadModel, Loads, Motion, play
from flapenv.aero.rig import Rig, vehicle_rig, wing_rig
from flapenv.arrays import Floats
from flapenv.vehicles.tables import Air
from flapenv.vehicles.vehicle import Vehicle
from flapenv.vehicles.wing import Wing


@dataclass(frozen=True)
class StandLoads:
    """Aerodynamic loads over T samples, in world axes. The wing's own inertia is not in them.

    Attributes:
        wing_force: (T, wings, 3) in N: the wing given, then its mirror image; or a vehicle's wings.
        wing_moment: (T, wings, 3) in N m, about each wing's own hinge. That of a wing with a
            `twist_axis` is the axis's `position`.
        moment: (T, 3) in N m, about the hinge, the point between mirrored ones, or a vehicle's
            origin.
        power: (T,) in W, the work of moving the wings against these loads.
        terms: The parts that sum to `force`, such as that of added mass, (T, 3) each.
        body_force: (T, 3) in N, of a vehicle's tail surfaces and body drag.
    """

    wing_force: Floats
    wing_moment: Floats
    moment: Floats
    power: Floats
    terms: dict[str, Floats]
    body_force: Floats

    @property
    def force(self) -> Floats:
        """The force on everything together, (T, 3) in N."""
        return _sum(self.wing_force) + self.body_force


def force_stand(
    wing: Wing | Vehicle,
    time: ArrayLike,
    chord_axis: ArrayLike | None = None,
    span_axis: ArrayLike | None = None,
    *,
    flap: ArrayLike | None = None,
    twist: ArrayLike | None = None,
    deviation: ArrayLike | None = None,
    angles: Mapping[str, ArrayLike] | None = None,
    body_pitch: ArrayLike | None = None,
    stroke_plane: float | None = None,
    wind: ArrayLike = (0, 0, 0),
    density: float | None = None,
    kinematic_viscosity: float | None = None,
    hinge: ArrayLike | None = None,
    mirrored: bool = False,
    aero: str | LoadModel = "blade-element",
) -> StandLoads:
    """The loads on a wing or a vehicle in a prescribed motion, which starts with no wake behind it.

    Vectors are in world axes, with z up. An angle is in radians, and is a number or a series. A
    motion of under 36 samples a wingbeat is computed between its samples too. One of under 12, or
    too coarse to give the mean force within 2%, is refused.

    Args:
        wing: One wing, or a whole vehicle.
        time: (T,) in seconds.
        chord_axis: (T, 3), the unit vector to a wing's leading edge, in place of angles.
        span_axis: (T, 3), the unit vector to its tip.
        flap: In the stroke plane: tip up, or backwards when that plane is level.
        twist: About the span, with the leading edge towards positive flap.
        deviation: Out of the stroke plane, towards the leading edge.
        angles: A vehicle's joints by name. A name with no side, such as "flap", moves both sides as
            mirror images.
        body_pitch: Nose up.
        stroke_plane: From the body's x-y plane. By default it is a mounted wing's own, or else it
            beats up and down.
        wind: The fluid's velocity in m/s, (3,) or (T, 3).
        density: In kg/m³. By default it is that of the vehicle's air, or of sea level.
        kinematic_viscosity: In m²/s, likewise.
        hinge: Its position in m, (3,) or (T, 3).
        mirrored: Add the wing's mirror image in the plane y = 0, in the same wind. The two feel
            each other, the more the nearer they come, so put `hinge` where it really is.
        aero: "blade-element", "vortex-lattice", "navier-stokes" or a `LoadModel`.

    Returns:
        A `StandLoads`.
    """
    if not isinstance(wing, Wing | Vehicle):
        raise ValueError(f"wing must be a flapenv.Wing or Vehicle, not {type(wing).__name__}")
    plugin = resolve(aero)
    air = wing.air if isinstance(wing, Vehicle) else Air()
    density = checks.non_negative("density", air.density if density is None else density)
    viscosity = air.kinematic_viscosity if kinematic_viscosity is None else kinematic_viscosity
    viscosity = checks.positive("kinematic_viscosity", viscosity)
    given = {"flap": flap, "twist": twist, "deviation": deviation, "body_pitch": body_pitch}
    turns = {name: _angle(name, value, time) for name, value in given.items() if value is not None}
    if isinstance(wing, Vehicle):
        unused = {"chord_axis": chord_axis, "span_axis": span_axis, "hinge": hinge}
        for name, value in (unused | {"stroke_plane": stroke_plane}).items():
            if value is not None:
                raise ValueError(f"{name} is for a single wing: a vehicle moves by its angles")
        if mirrored or not isinstance(angles or {}, Mapping) or turns.keys() & set(angles or ()):
            raise ValueError("a vehicle takes each joint's angle once, by name, and no mirrored=")
        pitch = turns.pop("body_pitch", np.zeros(()))
        turns |= {name: _angle(name, value, time) for name, value in (angles or {}).items()}
        rig = vehicle_rig(wing, time, turns, pitch, wind)
    else:
        if angles is not None:
            raise ValueError("angles is for a vehicle: a wing takes flap, twist and deviation")
        place = (0, 0, 0) if hinge is None else hinge
        if turns and chord_axis is None and span_axis is None:
            own = getattr(wing, "stroke_plane", math.pi / 2)
            plane = own if stroke_plane is None else stroke_plane
            pose = wing_pose(wing, turns.pop("flap", 0.0), **turns, stroke_plane=plane)
            chord_axis, span_axis = pose.chord, pose.span
            place = np.add(place, pose.origin) if pose.origin.any() else place
        elif turns or stroke_plane is not None or chord_axis is None or span_axis is None:
            raise ValueError("give either chord_axis and span_axis, or joint angles such as flap")
        motion = Kinematics.from_axes(time, chord_axis, span_axis, place, wind)
        rig = wing_rig(wing, motion, mirrored)
    return rig_loads(rig, plugin, density, viscosity)


def rig_loads(rig: Rig, plugin: LoadModel | None, density: float, viscosity: float) -> StandLoads:
    """Compute a rig's loads with the blade elements, and then with the plug-in if there is one."""
    distinct = {id(each.motion): each for each in rig.wings}.values()
    parts = max(sampling.parts_needed(each.motion, each.wing.length) for each in distinct)
    rig = rig.changed(lambda motion: sampling.finer(motion, parts))
    found = blade_elements(rig, density, viscosity)
    terms = [force * each.mirror for force, each in zip(found.terms, rig.wings, strict=True)]
    turned = zip(found.moments, rig.wings, strict=True)
    moments = np.stack([moment * (each.side * each.mirror) for moment, each in turned], axis=1)
    forces = np.stack([_sum(each) for each in terms], axis=1)
    if parts > 1:
        sampling.check_mean(_sum(forces), rig.wings[0].motion.time, parts)
        rig = rig.changed(lambda motion: Kinematics(*(v[::parts] for v in vars(motion).values())))
    summed = functools.reduce(np.add, terms)[::parts].transpose(1, 0, 2)
    named = dict(zip(TERMS, summed, strict=True))
    tail = found.tail_force[::parts], found.tail_moment[::parts]
    own = loads = Loads(forces[::parts], moments[::parts], *tail)
    if plugin is not None:
        loads = play(plugin, _record(rig, density, viscosity, own), rig.wings[0].motion.time)
        named["plug_in"] = loads.wing_force.sum(axis=1) - summed.sum(axis=0)
    return _totals(rig, density, loads, named)


def _sum(vectors: Floats) -> Floats:
    """Sum over the middle axis. NumPy's own sum is slow along an axis this short."""
    return np.asarray(functools.reduce(np.add, vectors.transpose(1, 0, 2), 0.0))


def _angle(name: str, value: ArrayLike, time: ArrayLike) -> Floats:
    angle = np.asarray(value, float)
    if angle.shape not in ((), np.shape(time)) or not np.isfinite(angle).all():
        raise ValueError(f"{name} must be finite: one angle, or one for each time {np.shape(time)}")
    return angle


def _totals(rig: Rig, density: float, loads: Loads, terms: dict[str, Floats]) -> StandLoads:
    """Add the body's drag to the loads, and work out their whole moment and power."""
    forces, moments = (np.asarray(v, np.float64) for v in (loads.wing_force, loads.wing_moment))
    total = _sum(moments)
    power = np.zeros(len(forces))
    on_body = np.zeros((len(forces), 3))
    for k, each in enumerate(rig.wings):
        motion = each.motion
        power -= dots(forces[:, k], motion.hinge_velocity * each.mirror)
        power -= dots(moments[:, k], motion.in_world_axes(motion.spin) * (each.side * each.mirror))
        if rig.body or len(rig.wings) > 1:
            arm = motion.hinge * (each.mirror if rig.body else [0, each.side, 0])
            total += np.cross(arm, forces[:, k])
    if rig.body:
        wind = rig.body.wind
        drag = body_drag(density, rig.drag_area, dots(wind, wind))[:, None] * -wind
        terms["body"] = on_body = loads.tail_force + drag
        total += loads.tail_moment
    return StandLoads(forces, moments, total, power, terms, on_body)


class _PartMotions(NamedTuple):
    """The motions of several parts in world axes. Each array starts with (T, parts)."""

    axes: Floats
    position: Floats
    velocity: Floats
    angular_velocity: Floats


def _stacked(motions: list[tuple[Kinematics, Floats]], count: int) -> _PartMotions:
    """Stack motions of `count` samples, each as seen in its mirror."""
    shape = (count, len(motions), 3)
    parts = _PartMotions(np.zeros((*shape, 3)), np.zeros(shape), np.zeros(shape), np.zeros(shape))
    for k, (motion, mirror) in enumerate(motions):
        side = mirror[1]
        parts.axes[:, k] = motion.axes * mirror
        parts.position[:, k] = motion.hinge * mirror
        parts.velocity[:, k] = motion.hinge_velocity * mirror
        parts.angular_velocity[:, k] = motion.in_world_axes(motion.spin) * side * mirror
    return parts


def _record(rig: Rig, density: float, viscosity: float, own: Loads) -> Motion:
    """The whole motion as a plug-in sees it, with time in the place of the batch."""
    first = rig.wings[0].motion
    count = len(first.time)
    body = rig.body or Kinematics.from_axes(first.time, (1, 0, 0), (0, 1, 0), (0, 0, 0), first.wind)
    wings = _stacked([(each.motion, each.mirror) for each in rig.wings], count)
    surfaces = _stacked([(motion, np.ones(3)) for _, motion in rig.plates], count)
    bodies = _stacked([(body, np.ones(3))], count)
    return Motion(
        active=np.ones(count, bool),
        dt=math.nan,
        wings=tuple(each.wing for each in rig.wings),
        root_gaps=tuple(each.root_gap for each in rig.wings),
        surfaces=tuple(surface for surface, _ in rig.plates),
        density=np.full(count, density),
        wind=body.wind,
        blade_element=own,
        kinematic_viscosity=viscosity,
        wing_roots=tuple(each.root for each in rig.wings),
        wing_axes=wings.axes,
        hinge_position=wings.position,
        hinge_velocity=wings.velocity,
        wing_angular_velocity=wings.angular_velocity,
        surface_axes=surfaces.axes,
        surface_position=surfaces.position,
        surface_velocity=surfaces.velocity,
        surface_angular_velocity=surfaces.angular_velocity,
        body_axes=bodies.axes[:, 0],
        body_position=bodies.position[:, 0],
        body_velocity=bodies.velocity[:, 0],
        body_angular_velocity=bodies.angular_velocity[:, 0],
    )
