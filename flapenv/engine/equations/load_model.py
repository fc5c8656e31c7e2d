"""A learned load model's inputs, in each wing's own axes, and what becomes of its outputs."""

import casadi as ca

from flapenv.engine.equations.kinematics import frames
from flapenv.engine.equations.loads import handed, wing_motion
from flapenv.engine.equations.measure import blade_loads
from flapenv.engine.equations.symbols import Symbols, only_running
from flapenv.engine.programs import Programs


def programs(s: Symbols) -> Programs:
    links, thin = frames(s), ca.if_else(s.density > 0, 1 / s.density, 0)
    joints, inputs = [joint.name for joint in s.form.joints], []
    for wing, load in zip(s.form.wings, blade_loads(s, links), strict=True):
        names = (f"flap_{wing.name}", f"twist_{wing.name}")
        flap, twist = (s.angle[joints.index(name)] if name in joints else 0 for name in names)
        body = handed(wing.side) * ca.vertcat(links[0].spin, links[0].velocity)
        motion = [*wing_motion(links[wing.link], wing.side), wing.side * flap, twist]
        inputs.append([motion, body[3:], body[:3], thin * load[[3, 5, 0, 1, 2]]])
    *wings, body = ca.vertsplit(s.density * s.load_outputs[:-1], 6)
    score = s.load_outputs[-1]
    held = {
        "residual_force": [load[:3] for load in wings],
        "residual_moment": [load[3:] for load in wings],
        "residual_force_body": body[:3],
        "residual_moment_body": body[3:],
        "worst_score": ca.if_else(s.flown, ca.fmax(s.worst_score, score), score),
    }
    return {"gather_inputs": {"load_inputs": inputs}, "hold_outputs": only_running(s, held)}
