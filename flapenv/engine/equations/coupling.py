"""What a load plug-in is told, in world axes, and how its answer is held in each part's own."""

import casadi as ca

from flapenv.engine.equations.kinematics import body_to_world, frames
from flapenv.engine.equations.loads import handed
from flapenv.engine.equations.measure import blade_loads
from flapenv.engine.equations.symbols import SX, Symbols, matrix, only_running
from flapenv.engine.programs import Programs


def programs(s: Symbols) -> Programs:
    links, to_world = frames(s), body_to_world(s.attitude)

    def frame(index: int, axes: SX, point: SX) -> list[SX]:
        """Three axes, and the arm from the body's origin, the velocity and the spin of a point."""
        link = links[index]
        turn, moving = to_world @ link.to_body, link.velocity + ca.cross(link.spin, point)
        arm = to_world @ (link.origin + link.to_body @ point)
        return [ca.vec(turn @ axes.T), arm, turn @ moving + s.wind, turn @ link.spin]

    origin, described, loads, held = ca.SX(3, 1), [], [], []
    for k, (wing, own) in enumerate(zip(s.form.wings, blade_loads(s, links), strict=True)):
        described.append(frame(wing.link, ca.diag(handed(wing.side)[3:]), origin))
        turn, load = to_world @ links[wing.link].to_body, handed(wing.side) * own
        loads.append([turn @ load[3:], turn @ load[:3]])
        force, moment = ca.vertsplit(s.difference[6 * k : 6 * k + 6], 3)
        held.append(handed(wing.side) * ca.vertcat(turn.T @ moment, turn.T @ force))
    for k, link in enumerate(s.form.plates):
        described.append(frame(link, matrix(s.plate_axes[k]), s.plate_position[k]))
    described.append([ca.vec(to_world), origin, s.velocity, to_world @ s.angular_velocity])
    loads.append([to_world @ s.tail_load[3:], to_world @ s.tail_load[:3]])
    others = [s.position, s.position_carry, s.wind, s.density, s.running, 0]
    residuals = {
        "residual_moment": [load[:3] for load in held],
        "residual_force": [load[3:] for load in held],
        "residual_force_body": to_world.T @ s.difference[-6:-3],
        "residual_moment_body": to_world.T @ s.difference[-3:],
    }
    return {
        "describe": {"motion": [described, loads, others]},
        "hold_difference": only_running(s, residuals),
    }
