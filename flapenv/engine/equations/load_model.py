"""A learned load model's inputs, in flight and from a recording, and the use of its outputs."""

import casadi as ca

from flapenv.engine.equations.kinematics import Frame, body_to_world, frames
from flapenv.engine.equations.loads import handed, wing_motion
from flapenv.engine.equations.measure import blade_loads
from flapenv.engine.equations.symbols import SX, Symbols, only_running, stacked
from flapenv.engine.programs import Programs
from flapenv.engine.sides import other_joints, wing_kinds


def programs(s: Symbols) -> Programs:
    return _flying(s) if "load_outputs" in s.layout.places else _recalling(s)


def _inputs(s: Symbols, links: list[Frame], loads: list[SX]) -> list[SX]:
    """Of the left side, then the right. `loads` are the blade elements', per unit of density."""
    joints, wings = [joint.name for joint in s.form.joints], []
    for wing, load in zip(s.form.wings, loads, strict=True):
        names = (f"flap_{wing.name}", f"twist_{wing.name}")
        flap, twist = (s.angle[joints.index(name)] if name in joints else 0 for name in names)
        body = handed(wing.side) * ca.vertcat(links[0].spin, links[0].velocity)
        motion = [*wing_motion(links[wing.link], wing.side), wing.side * flap, twist]
        wings.append(stacked([motion, body[3:], body[:3], load[[3, 5, 0, 1, 2]]]))
    wings.append(ca.SX(wings[0].numel(), 1))  # for a wing that is not there
    (twins, signs), others = s.form.mirror_joints(), other_joints(s.form)
    angles = [s.angle[k] for k in others], [signs[k] * s.angle[twins[k]] for k in others]
    return [[[wings[kind[side]] for kind in wing_kinds(s.form)], angles[side]] for side in (0, 1)]


def _flying(s: Symbols) -> Programs:
    links, thin = frames(s), ca.if_else(s.density > 0, 1 / s.density, 0)
    inputs, score = _inputs(s, links, [thin * load for load in blade_loads(s, links)]), s.load_score
    trust = ca.fmin(ca.fmax((s.faded_score - score) / (s.faded_score - 1), 0), 1)
    *wings, body = ca.vertsplit(s.density * trust * s.load_outputs, 6)
    held = {
        "residual_force": [load[:3] for load in wings],
        "residual_moment": [load[3:] for load in wings],
        "residual_force_body": body[:3],
        "residual_moment_body": body[3:],
        "worst_score": ca.if_else(s.flown, ca.fmax(s.worst_score, score), score),
    }
    return {"gather_inputs": {"load_inputs": inputs}, "hold_outputs": only_running(s, held)}


def _recalling(s: Symbols) -> Programs:
    """A recording has no accelerations, but has the loads that followed from them."""
    links, to_world, loads, axes = frames(s), body_to_world(s.attitude), [], []
    for k, wing in enumerate(s.form.wings):
        turn = to_world @ links[wing.link].to_body
        whole = handed(wing.side) * ca.vertcat(turn.T @ s.wing_moment[k], turn.T @ s.wing_force[k])
        loads.append(whole - ca.vertcat(s.residual_moment[k], s.residual_force[k]))
        axes.append(turn @ ca.diag(handed(wing.side)[3:]))
    matrices = [ca.vec(matrix.T) for matrix in (*axes, to_world)]
    return {"recall_inputs": {"load_inputs": _inputs(s, links, loads), "load_axes": matrices}}
