"""A vehicle as MuJoCo's MJCF. It is built as a tree, so a user's text stays text."""

import math
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
from numpy.typing import ArrayLike

from flapenv.vehicles.vehicle import Surface, Vehicle
from flapenv.vehicles.wing import Wing

SIDES = {"left": 1.0, "right": -1.0}
MAX_OUTLINE = 64  # stations in a wing's mesh
THICKNESS = 0.004  # of a wing or a surface, in wing lengths: for contacts and pictures only
# The vehicle's parts touch the scene, and never each other.
_SOLID = {"contype": 1, "conaffinity": 0}
_GHOST = {"contype": 0, "conaffinity": 0}


def to_mjcf(vehicle: Vehicle, servo_gains: Sequence[tuple[float, float]] = ()) -> str:
    """A free body named `vehicle`, with the joints flap_left, twist_left, flap_right, twist_right.

    With the flap's and the twist's (stiffness, damping), the joints also get position actuators.
    It has no aerodynamics of its own.
    """
    root = Element("mujoco", model="".join(filter(str.isprintable, vehicle.name)))
    _add(root, "compiler", angle="radian", inertiafromgeom="false")
    _add(root, "option", gravity=(0, 0, -vehicle.air.gravity))
    assets, actuators = SubElement(root, "asset"), SubElement(root, "actuator")
    body = _add(SubElement(root, "worldbody"), "body", name="vehicle")
    _add(body, "freejoint", name="vehicle")
    _add(body, "inertial", pos=(0, 0, 0), mass=vehicle.body.mass, diaginertia=vehicle.body.inertia)
    half = half_size(vehicle)
    _add(body, "geom", name="hull", type="box", size=half, group=3, **_SOLID)
    _add(body, "geom", type="ellipsoid", size=half, rgba=(0.25, 0.3, 0.38, 1), **_GHOST)
    for surface in vehicle.surfaces:
        _add_surface(body, surface, THICKNESS * vehicle.wing.length)

    wing, servos = vehicle.wing, {"flap": vehicle.servo.flap, "twist": vehicle.servo.twist}
    centre, inertia = wing.mass_properties()
    lean = (wing.stroke_plane - math.pi / 2) / 2
    for side, y in SIDES.items():
        mirror, name = np.array([1, y, 1]), f"wing_{side}"
        frame = {"pos": wing.hinge * mirror, "quat": (math.cos(lean), 0, math.sin(lean), 0)}
        part = _add(body, "body", name=name, **frame)
        for (joint, servo), axis in zip(servos.items(), ((1, 0, 0), (0, -1, 0)), strict=True):
            _add(part, "joint", name=f"{joint}_{side}", axis=axis, armature=servo.armature)
        # A flat plate sits exactly on MuJoCo's limit for an inertia, which rounding could cross.
        moments = (*np.diag(inertia) * (1, 1, 1 - 1e-9), y * inertia[0, 1], 0, 0)
        _add(part, "inertial", pos=centre * mirror, mass=wing.mass, fullinertia=moments)
        vertices, faces = _plate(wing)
        faces = faces if y > 0 else faces[:, ::-1]
        _add(assets, "mesh", name=name, vertex=vertices * mirror, face=faces, inertia="shell")
        _add(part, "geom", name=name, type="mesh", mesh=name, rgba=(0.95, 0.6, 0.15, 1), **_SOLID)
        for (joint, servo), (kp, kv) in zip(servos.items(), servo_gains, strict=False):
            limits = (-servo.max_torque, servo.max_torque)
            name = f"{joint}_{side}"
            _add(actuators, "position", name=name, joint=name, kp=kp, kv=kv, forcerange=limits)
    indent(root)
    return tostring(root, encoding="unicode")


def half_size(vehicle: Vehicle) -> np.ndarray:
    """Of the uniform box that has the body's mass and inertia, which stands for it in contacts."""
    inertia = np.array(vehicle.body.inertia)
    squares = 1.5 * (inertia.sum() - 2 * inertia) / vehicle.body.mass
    return np.asarray(np.sqrt(np.maximum(squares, (THICKNESS * vehicle.wing.length) ** 2)))


def _add(parent: Element, tag: str, **attributes: str | ArrayLike) -> Element:
    texts = {
        key: value if isinstance(value, str) else " ".join(map(repr, np.ravel(value).tolist()))
        for key, value in attributes.items()
    }
    return SubElement(parent, tag, texts)


def _add_surface(body: Element, surface: Surface, thickness: float) -> None:
    """Drawn twice as wide as it is long, on a boom."""
    chord, colour = math.sqrt(surface.area / 2), (0.3, 0.55, 0.8, 1)
    across = (0, 1, 0) if surface.orientation == "horizontal" else (0, 0, -1)
    axes = (*np.cross(across, surface.normal), *across)
    size, at = (chord / 2, chord, thickness / 2), surface.position
    _add(body, "geom", type="box", size=size, pos=at, xyaxes=axes, rgba=colour, **_SOLID)
    if math.hypot(*at) > thickness:
        _add(body, "geom", type="capsule", size=2 * thickness, fromto=(0, 0, 0, *at), **_GHOST)


def _plate(wing: Wing) -> tuple[np.ndarray, np.ndarray]:
    """A closed thin mesh of the planform."""
    kept = np.unique(np.linspace(0, len(wing.span) - 1, MAX_OUTLINE).round().astype(int))
    span, front, back = (
        np.take(e, kept) for e in (wing.span, wing.leading_edge, wing.trailing_edge)
    )
    half = np.full(len(span), THICKNESS * wing.length / 2)
    back = np.minimum(back, front - half)
    ring = ((front, half), (back, half), (back, -half), (front, -half))
    vertices = np.array([(x, span, z) for x, z in ring]).transpose(2, 0, 1).reshape(-1, 3)
    last = len(vertices) - 4
    quads = [
        (a, a + 4, a // 4 * 4 + (a + 1) % 4 + 4, a // 4 * 4 + (a + 1) % 4) for a in range(last)
    ]
    quads += [(0, 1, 2, 3), (last + 3, last + 2, last + 1, last)]
    return vertices, np.array(quads)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
