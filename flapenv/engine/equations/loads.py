"""The air's loads on wings, plates and the body."""

from typing import NamedTuple

import casadi as ca

from flapenv.aero import blade_element as element
from flapenv.aero import downwash
from flapenv.aero.airframe import whole_wings
from flapenv.aero.fitted import FITTED
from flapenv.aero.ground import ground_gains
from flapenv.aero.plates import body_drag, plate_force
from flapenv.aero.polars import Polar
from flapenv.aero.strips import STRIPS
from flapenv.aero.wing_flow import (
    CentralFlow,
    Inflow,
    MovingWing,
    Panel,
    Strip,
    Wake,
    central_flow,
    force_slope,
    hovering_share,
    loading_target,
    wake_targets,
)
from flapenv.engine.equations.kinematics import Frame
from flapenv.engine.equations.symbols import SX, Symbols, symmetric
from flapenv.kernels.vectors import cross


class _Wing(NamedTuple):
    """A whole wing in flight."""

    panels: list[int]  # their places in `topology.wings`
    moving: MovingWing
    flow: CentralFlow
    wake: Wake


class AirLoads(NamedTuple):
    """Without the terms in acceleration, which are those of `added_mass`."""

    on_links: list[SX]  # (moment, force)
    elements: list[SX]  # on each wing, as `about_hinge` gives them
    on_plates: SX  # all together, about the body's origin and in its axes
    wake_rate: list[SX]


def handed(side: int) -> SX:
    """Times a spatial vector, between a link's axes and its wing's own."""
    return ca.SX([side, 1, side, 1, side, 1])


def wing_motion(link: Frame, side: int) -> tuple[SX, SX]:
    """The hinge's velocity through the air, and the spin, in the wing's own axes."""
    motion = handed(side) * ca.vertcat(link.spin, link.velocity)
    return motion[3:], motion[:3]


def element_load(five: SX) -> SX:
    """(moment, force) from what `about_hinge` gives."""
    return ca.vertcat(five[2:], five[0], ca.SX(1, 1), five[1])


def _shape(s: Symbols, wing: int) -> tuple[Polar, Strip]:
    return Polar(*s.polar[wing].elements()), Strip(*ca.vertsplit(s.strips[wing], STRIPS))


def added_mass(s: Symbols, wing: int) -> SX:
    """The entrained air's spatial inertia, in the axes of the wing's link."""
    polar, strips = _shape(s, wing)
    topology = s.topology.wings[wing]
    parts, signs = element.added_inertia(strips, s.density, polar), handed(topology.side)
    inertia = ca.SX(6, 6)
    inertia[element.ENTRAINED, element.ENTRAINED] = ca.blockcat(
        [[ca.sum1(x) for x in row] for row in parts]
    )
    return symmetric(ca.diag(signs) @ inertia @ ca.diag(signs))


def entrained_bias(link: Frame) -> SX:
    """The rate of the link's spatial velocity through the air, if nothing accelerated."""
    linear = link.linear_bias + link.gravity - ca.cross(link.spin, link.velocity)
    return ca.vertcat(link.angular_bias, linear)


def wing_panel(s: Symbols, index: int, links: list[Frame]) -> Panel:
    wing = s.topology.wings[index]
    link, mirror = links[wing.link], ca.diag(ca.SX([1, wing.side, 1]))
    velocity, spin = wing_motion(link, wing.side)
    axes = [axis.elements() for axis in ca.horzsplit(mirror @ link.to_body @ mirror)]
    strips = _shape(s, index)[1]
    return Panel(strips, s.root_gain[index], velocity.elements(), spin.elements(), axes)


def _wings(s: Symbols, links: list[Frame]) -> list[_Wing]:
    found, states = [], iter(s.wake.elements())
    for whole in whole_wings(s.topology):
        root = whole.panels[0]
        moving = MovingWing(
            polar=_shape(s, root)[0],
            panels=[wing_panel(s, index, links) for index in whole.panels],
            hinge=(links[s.topology.wings[root].link].origin * [1, whole.side, 1]).elements(),
            side=whole.side,
            rounded=whole.rounded,
            followed=whole.followed,
        )
        wake = Wake.of([next(states) for _ in range(whole.wake_size)], whole.rounded)
        found.append(_Wing(whole.panels, moving, central_flow(moving, FITTED), wake))
    return found


def ground_effect(s: Symbols, links: list[Frame], up: SX) -> list[SX]:
    """The shares of lift and of drag that the ground adds to each wing. `up` is in body axes."""
    found: dict[int, SX] = {}
    for panels, moving, flow, wake in _wings(s, links):
        hinge = links[s.topology.wings[panels[0]].link].origin
        height = s.position[2] - s.floor + ca.dot(up, hinge)
        hovering = hovering_share(wake.loading, Inflow.of(moving.polar, flow, wake.span, FITTED))
        gains = ground_gains(moving, s.lifting_pair[panels[0]].elements(), height, hovering)
        found |= dict.fromkeys(panels, ca.vertcat(*gains))
    return [found[k] for k in sorted(found)]


def _wake_rates(s: Symbols, wing: _Wing) -> SX:
    _, moving, flow, wake = wing
    targets, paces = wake_targets(moving, flow, FITTED)
    inflow = Inflow.of(moving.polar, flow, wake.span, FITTED)
    polar, (chord, _, normal) = moving.polar, moving.middle.axes
    shape = force_slope(polar), polar.length
    target, pace = loading_target(wake.loading, inflow, (chord, normal), (flow.u, flow.w), *shape)
    targets, paces = targets._replace(loading=target), paces._replace(loading=(pace,) * 3)
    # A wake that settles within a physics step is as good as settled, and must stay stable.
    fastest = 1.5 * s.substeps / s.sample_period
    lags = zip(paces.flat(), targets.flat(), wake.flat(), strict=True)
    rates = [ca.fmin(pace, fastest) * (target - state) for pace, target, state in lags]
    # Its vectors are held in body axes, which turn under them.
    spin = (handed(moving.side)[:3] * s.angular_velocity).elements()
    scalars = Wake.of([0] * len(rates), moving.rounded)
    vectors = scalars._replace(loading=wake.loading, span=wake.span, passing=wake.passing)
    turning = vectors.turned(lambda vector: cross(spin, vector))
    return ca.vertcat(*rates) - ca.vertcat(*turning.flat())


def air_loads(s: Symbols, links: list[Frame]) -> AirLoads:
    on_links: list[SX] = [ca.SX(6, 1) for _ in links]
    elements: list[SX] = [ca.SX(5, 1) for _ in s.topology.wings]
    wings = _wings(s, links)
    sources = [downwash.source(*wing[1:], FITTED) for wing in wings]
    for place, (panels, moving, flow, wake) in enumerate(wings):
        air = downwash.at_wing(place, sources)
        for k, panel in zip(panels, moving.panels, strict=True):
            ground = (1 + s.ground_effect[k]).elements()
            terms = element.loads(moving, panel, flow, wake, air, FITTED, ground)
            parts = element.about_hinge(panel.strips, s.loaded * s.density, terms.total())
            elements[k] = ca.vertcat(*map(ca.sum1, parts))
            residual = ca.vertcat(s.residual_moment[k], s.residual_force[k])
            load = element_load(elements[k]) + residual
            on_links[s.topology.wings[k].link] = handed(moving.side) * load

    on_plates = ca.SX(6, 1)
    for k, index in enumerate(s.topology.plates):
        link, load = links[index], _plate_load(s, k, links[index], sources)
        on_links[index] += load
        force = link.to_body @ load[3:]
        on_plates += ca.vertcat(link.to_body @ load[:3] + ca.cross(link.origin, force), force)
    on_links[0] += ca.vertcat(s.residual_moment_body, s.residual_force_body + drag(s, links[0]))
    return AirLoads(on_links, elements, on_plates, [_wake_rates(s, wing) for wing in wings])


def drag(s: Symbols, body: Frame) -> SX:
    return body_drag(s.density, s.drag_area, ca.sumsqr(body.velocity)) * body.velocity


def _plate_load(s: Symbols, plate: int, link: Frame, sources: list[downwash.Source]) -> SX:
    position, normal = s.plate_position[plate], s.plate_axes[plate][6:]
    air = downwash.at_tail((link.origin + link.to_body @ position).elements(), sources)
    velocity = link.velocity + ca.cross(link.spin, position) - link.to_body.T @ ca.vertcat(*air)
    flow = ca.sumsqr(velocity), ca.dot(velocity, normal)
    area, lift_slope, zero_lift_drag = s.plate_constants[plate].elements()
    normal_force, friction = plate_force(s.density, area, lift_slope, zero_lift_drag, *flow)
    force = normal_force * normal + friction * velocity
    return ca.vertcat(ca.cross(position, force), force)
