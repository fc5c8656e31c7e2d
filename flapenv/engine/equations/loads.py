"""The air's loads on wings, plates and the body."""

from typing import NamedTuple

import casadi as ca

from flapenv.aero import blade_element as element
from flapenv.aero.plates import body_drag, plate_force
from flapenv.aero.polars import Polar
from flapenv.aero.strips import STRIPS
from flapenv.engine.equations.kinematics import Frame
from flapenv.engine.equations.symbols import SX, Symbols, symmetric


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


def _shape(s: Symbols, wing: int) -> tuple[Polar, element.Strip]:
    return Polar(*s.polar[wing].elements()), element.Strip(*ca.vertsplit(s.strips[wing], STRIPS))


def added_mass(s: Symbols, wing: int) -> SX:
    """The entrained air's spatial inertia, in the axes of the wing's link."""
    polar, strips = _shape(s, wing)
    parts, signs = element.added_inertia(strips, s.density, polar), handed(s.form.wings[wing].side)
    inertia = ca.SX(6, 6)
    inertia[element.ENTRAINED, element.ENTRAINED] = ca.blockcat(
        [[ca.sum1(x) for x in row] for row in parts]
    )
    return symmetric(ca.diag(signs) @ inertia @ ca.diag(signs))


def entrained_bias(link: Frame) -> SX:
    """The rate of the link's spatial velocity through the air, if nothing accelerated."""
    linear = link.linear_bias + link.gravity - ca.cross(link.spin, link.velocity)
    return ca.vertcat(link.angular_bias, linear)


def air_loads(s: Symbols, links: list[Frame]) -> AirLoads:
    on_links, elements, wake_rate = [ca.SX(6, 1) for _ in links], [], list[SX]()
    for k, wing in enumerate(s.form.wings):
        (polar, strips), (velocity, spin) = _shape(s, k), wing_motion(links[wing.link], wing.side)
        flow = (strips.chord, *element.local_flow(strips, velocity, spin), spin[1])
        if wing.polar == "attached":
            lags = ca.vertsplit(s.wake[len(wake_rate)], STRIPS)
            terms = element.attached(polar, *flow, *lags)
            target, *rates = element.lag_target(polar, *flow)
            # A wake that settles within a physics step is as good as settled, and must stay stable.
            fastest = 1.5 * s.substeps / s.sample_period
            wake_rate.append(
                [
                    ca.fmin(rate, fastest) * (target - lag)
                    for rate, lag in zip(rates, lags, strict=True)
                ]
            )
        else:
            terms = element.revolving(polar, element.vortex_strength(polar, velocity), *flow)
        parts = element.about_hinge(strips, s.loaded * s.density, terms.total())
        elements.append(ca.vertcat(*map(ca.sum1, parts)))
        residual = ca.vertcat(s.residual_moment[k], s.residual_force[k])
        on_links[wing.link] = handed(wing.side) * (element_load(elements[-1]) + residual)

    on_plates = ca.SX(6, 1)
    for k, index in enumerate(s.form.plates):
        link, load = links[index], _plate_load(s, k, links[index])
        on_links[index] += load
        force = link.to_body @ load[3:]
        on_plates += ca.vertcat(link.to_body @ load[:3] + ca.cross(link.origin, force), force)
    on_links[0] += ca.vertcat(s.residual_moment_body, s.residual_force_body + drag(s, links[0]))
    return AirLoads(on_links, elements, on_plates, wake_rate)


def drag(s: Symbols, body: Frame) -> SX:
    return body_drag(s.density, s.drag_area, ca.sumsqr(body.velocity)) * body.velocity


def _plate_load(s: Symbols, plate: int, link: Frame) -> SX:
    position, normal = s.plate_position[plate], s.plate_axes[plate][6:]
    velocity = link.velocity + ca.cross(link.spin, position)
    flow = ca.sumsqr(velocity), ca.dot(velocity, normal)
    push, friction = plate_force(s.density, *s.plate_constants[plate].elements(), *flow)
    force = push * normal + friction * velocity
    return ca.vertcat(ca.cross(position, force), force)
