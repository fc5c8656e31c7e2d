"""The blade elements' loads over a prescribed motion, for the force stand."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flapenv.aero import blade_element as element
from flapenv.aero import downwash, lags
from flapenv.aero.fitted import FITTED, Constants
from flapenv.aero.kinematics import Kinematics, derivative, dots
from flapenv.aero.plates import plate_force
from flapenv.aero.polars import Polar, make_polar
from flapenv.aero.rig import Mounted, Rig
from flapenv.aero.strips import cut, root_gain
from flapenv.aero.wing_flow import (
    CentralFlow,
    MovingWing,
    Panel,
    Strip,
    Wake,
    central_flow,
)
from flapenv.arrays import Floats
from flapenv.vehicles.parts import Surface

TERMS = (*element.Terms._fields, "added_mass")
_PIECE = 2048  # samples, whose arrays stay in the cache
# The rows of a panel's loads are the force of each of the `TERMS`, and then the moment.
_ADDED_MASS, _MOMENT = 2, 3


class RigLoads(NamedTuple):
    """In world axes. A right wing's loads are those of its mirror image."""

    terms: list[Floats]  # of each of `Rig.wings`: (T, terms, 3) forces
    moments: list[Floats]  # likewise: (T, 3), about its hinge
    tail_force: Floats
    tail_moment: Floats  # about the body's origin


class Followed(NamedTuple):
    """What `follow` finds. Time is the last axis of every value."""

    terms: list[list[element.Terms]]  # of each panel of each wing
    sources: list[downwash.Source]
    wakes: list[Wake]


def blade_elements(
    rig: Rig,
    density: float,
    viscosity: float,
    gust: Floats | None = None,
    lead_in: Sequence[slice] = (),
) -> RigLoads:
    """The loads on a rig that starts with no wake, or with the wake of a `lead_in`.

    That lists the stretches of its own samples through which the rig has moved before the first.
    `gust` is a part of the wind whose changes the added mass is not to feel, as in the engines.
    """
    time = rig.wings[0].motion.time
    wings = rig.whole_wings
    polars = [make_polar(parts[0].whole, viscosity, parts[0].root_gap) for parts in wings]
    loads = [[np.zeros((len(time), 4, 3)) for _ in parts] for parts in wings]
    air_at_plates = np.zeros((len(rig.plates), len(time), 3))
    wakes = None
    for piece in lead_in:
        moving = [moving_wing(rig, *each, piece) for each in zip(wings, polars, strict=True)]
        wakes = _follow_wakes(moving, time[piece], FITTED, wakes)[1]
    # Each piece begins on the last sample of the one before.
    for first in range(0, len(time) - 1, _PIECE):
        piece = slice(first, first + _PIECE + 1)
        moving = [moving_wing(rig, *each, piece) for each in zip(wings, polars, strict=True)]
        terms, sources, wakes = follow(moving, time[piece], FITTED, wakes)
        for wing, own_terms, own_loads in zip(moving, terms, loads, strict=True):
            for panel, each, rows in zip(wing.panels, own_terms, own_loads, strict=True):
                _sum_strips(panel.strips, each, rows[piece])
        for air, (_, motion) in zip(air_at_plates, rig.plates, strict=True):
            air[piece] = np.transpose(downwash.at_tail(motion.hinge[piece].T, sources))

    found = {}
    for parts, polar, own_loads in zip(wings, polars, loads, strict=True):
        for part, rows in zip(parts, own_loads, strict=True):
            added = added_mass_loads(part, polar, gust)
            rows[:, _ADDED_MASS, 2] += added[:, 0]
            rows[:, _MOMENT, :2] += added[:, 1:]
            found[id(part)] = density * part.motion.in_world_axes(rows)
    ordered = [found[id(part)] for part in rig.wings]
    tail = np.zeros((2, len(time), 3))
    for (surface, motion), air in zip(rig.plates, air_at_plates, strict=True):
        force = tail_force(surface, motion, air, density)
        tail += force, np.cross(motion.hinge, force)
    terms_found = [rows[:, :_MOMENT] for rows in ordered]
    return RigLoads(terms_found, [rows[:, _MOMENT] for rows in ordered], *tail)


def moving_wing(rig: Rig, parts: Sequence[Mounted], polar: Polar, piece: slice) -> MovingWing:
    """A wing over some of its samples."""
    panels = []
    for part in parts:
        motion = part.motion
        axes = motion.axes[piece].transpose(1, 2, 0).copy()
        velocity = (motion.hinge_velocity[piece] - motion.wind[piece]).T
        panels.append(
            Panel(
                strips=Strip(*cut(part.wing).T[..., None]),
                root_gain=root_gain(part.whole, part.root_gap, part.wing)[:, None],
                velocity=np.einsum("ijt,jt->it", axes, velocity, order="C"),
                spin=motion.spin[piece].T.copy(),
                axes=axes,
            )
        )
    middle = parts[len(parts) // 2]
    hinge = middle.motion.hinge[piece].T
    followed = any(each.side == middle.side and each.root != middle.root for each in rig.wings)
    return MovingWing(polar, panels, hinge, middle.side, middle.whole.polar == "attached", followed)


def follow(
    wings: Sequence[MovingWing], time: Floats, fit: Constants, earlier: list[Wake] | None = None
) -> Followed:
    """Follow wings through time, from rest or from the ends of some `earlier` wakes."""
    flows, wakes = _follow_wakes(wings, time, fit, earlier)
    sources = [downwash.source(*each, fit) for each in zip(wings, flows, wakes, strict=True)]
    terms = []
    for k, (wing, flow, wake) in enumerate(zip(wings, flows, wakes, strict=True)):
        air = downwash.at_wing(k, sources)
        terms.append([element.loads(wing, panel, flow, wake, air, fit) for panel in wing.panels])
    return Followed(terms, sources, wakes)


def _follow_wakes(
    wings: Sequence[MovingWing], time: Floats, fit: Constants, earlier: list[Wake] | None
) -> tuple[list[CentralFlow], list[Wake]]:
    flows = [central_flow(wing, fit) for wing in wings]
    starts: Sequence[Wake | None] = earlier or [None for _ in wings]
    all_three = zip(wings, flows, starts, strict=True)
    return flows, [lags.follow_wake(wing, flow, time, fit, each) for wing, flow, each in all_three]


def _sum_strips(strips: Strip, terms: element.Terms, rows: Floats) -> None:
    """Write a panel's (samples, 4, 3) loads in its own axes, for a unit density."""
    for k, (x, z, *_) in enumerate(terms):
        rows[:, k, 0] = (strips.area * x).sum(0)
        rows[:, k, 2] = (strips.area * z).sum(0)
    _, _, *moments = element.about_hinge(strips, 1.0, terms.total())
    rows[:, _MOMENT] = np.sum(moments, axis=1).T


def added_mass_loads(part: Mounted, polar: Polar, gust: Floats | None = None) -> Floats:
    """(T, 3): a panel's normal force and its moments about x and y, for a unit density."""
    motion: Kinematics = part.motion
    w = dots(motion.axes[:, 2], motion.hinge_velocity - motion.wind)
    rates = derivative(np.column_stack([w, motion.spin[:, :2]]), motion.time)
    if gust is not None:
        rates[:, 0] += dots(motion.axes[:, 2], derivative(gust * part.mirror, motion.time))
    inertia = np.sum(element.added_inertia(Strip(*cut(part.wing).T), 1.0, polar), axis=2)
    return np.asarray(-rates @ inertia)


def tail_force(
    surface: Surface, motion: Kinematics, air: Floats, density: float, rows: slice = slice(None)
) -> Floats:
    """(T, 3): a plate's force, in this downwash."""
    velocity = (motion.hinge_velocity - motion.wind)[rows] - air
    normal = motion.axes[rows, 2]
    constants = density, surface.area, surface.lift_slope, surface.zero_lift_drag
    normal_force, drag = plate_force(*constants, dots(velocity, velocity), dots(velocity, normal))
    return np.asarray(normal_force[:, None] * normal + drag[:, None] * velocity)
