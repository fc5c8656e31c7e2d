"""What a load plug-in is told, in world axes, and how its answer is held in each part's own."""

from typing import NamedTuple

import casadi as ca

from flapenv.engine.equations.kinematics import Frame, body_to_world, frames
from flapenv.engine.equations.loads import added_mass, element_load, handed
from flapenv.engine.equations.measure import blade_loads
from flapenv.engine.equations.symbols import SX, Symbols, matrix, only_running
from flapenv.engine.kernels import Kernels


class _Part(NamedTuple):
    """A wing, a surface or the body, in world axes. Its `arm` is from the body's origin."""

    axes: SX
    arm: SX
    velocity: SX
    spin: SX


def _part(s: Symbols, to_world: SX, link: Frame, axes: SX, point: SX) -> _Part:
    """Of what has these axes, as rows, and this origin in a link."""
    turn = to_world @ link.to_body
    return _Part(
        axes=ca.vec(turn @ axes.T),
        arm=to_world @ (link.origin + link.to_body @ point),
        velocity=turn @ (link.velocity + ca.cross(link.spin, point)) + s.wind,
        spin=turn @ link.spin,
    )


def _entrained(s: Symbols, wing: int, link: Frame, turn: SX, blade_load: SX) -> tuple[SX, SX, SX]:
    """The momentum of a wing's added mass, the same in the last call's wind, and its rate.

    Each is a linear and then an angular one, in world axes. `blade_load` is in the link's.
    """

    def in_world(spatial: SX) -> SX:
        return ca.horzcat(turn @ spatial[3:], turn @ spatial[:3])

    inertia = added_mass(s, wing)
    earlier_velocity = link.velocity + turn.T @ (s.wind - s.last_wind)
    momentum = in_world(inertia @ ca.vertcat(link.spin, link.velocity))
    comparable = in_world(inertia @ ca.vertcat(link.spin, earlier_velocity))
    signs = handed(s.topology.wings[wing].side)
    resisting = in_world(signs * element_load(s.element_load[wing]) - blade_load)
    rate = resisting + ca.skew(turn @ link.spin) @ momentum
    return ca.vec(momentum), ca.vec(comparable), ca.vec(rate)


def kernels(s: Symbols) -> Kernels:
    links = frames(s)
    to_world = body_to_world(s.attitude)
    origin = ca.SX(3, 1)
    differences = ca.vertsplit(s.difference, 3)  # each part's force, and then its moment
    difference_force, difference_moment = differences[0::2], differences[1::2]

    parts, forces, moments, residuals, entrained = [], [], [], [], []
    for k, (wing, own) in enumerate(zip(s.topology.wings, blade_loads(s, links), strict=True)):
        signs = handed(wing.side)
        parts.append(_part(s, to_world, links[wing.link], ca.diag(signs[3:]), origin))
        turn = to_world @ links[wing.link].to_body
        load = signs * own
        moments.append(turn @ load[:3])
        forces.append(turn @ load[3:])
        entrained.append(_entrained(s, k, links[wing.link], turn, load))
        residual = ca.vertcat(turn.T @ difference_moment[k], turn.T @ difference_force[k])
        residuals.append(signs * residual)
    for k, link in enumerate(s.topology.plates):
        parts.append(_part(s, to_world, links[link], matrix(s.plate_axes[k]), s.plate_position[k]))
    parts.append(_Part(ca.vec(to_world), origin, s.velocity, to_world @ s.angular_velocity))
    moments.append(to_world @ s.tail_load[:3])
    forces.append(to_world @ s.tail_load[3:])

    described = {f"part_{name}": [getattr(part, name) for part in parts] for name in _Part._fields}
    momentum, comparable, rate = (ca.vertcat(*each) for each in zip(*entrained, strict=True))
    described |= {"blade_force": forces, "blade_moment": moments}
    described |= {
        "entrained_gain": [comparable - s.last_entrained],
        "entrained_rate": [(rate + s.last_entrained_rate) / 2],
    }
    noted = {"last_entrained": momentum, "last_entrained_rate": rate, "last_wind": s.wind}
    held = {
        "residual_moment": [load[:3] for load in residuals],
        "residual_force": [load[3:] for load in residuals],
        "residual_force_body": to_world.T @ difference_force[-1],
        "residual_moment_body": to_world.T @ difference_moment[-1],
    }
    return {
        "describe": described | only_running(s, noted),
        "hold_difference": only_running(s, held),
    }
