"""The equations of motion of a tree, by the articulated-body method.

Added mass joins each wing's own inertia, so it is stable however light the wing is. A joint
that leads others through linkages is one more coordinate, carried beside each link's six.
"""

import casadi as ca

from flapenv.engine.equations.drives import drive_torques, joint_torques, linkages
from flapenv.engine.equations.kinematics import Frame, body_to_world, frames
from flapenv.engine.equations.loads import added_mass, air_loads, entrained_bias
from flapenv.engine.equations.symbols import SX, Symbols, matrix, symmetric

SPHERE_ADDED_MASS = 0.5  # of the fluid that it displaces, in potential flow
_IN_PLANE = ca.Sparsity.triplet(3, 3, [0, 0, 1, 1, 2], [0, 1, 0, 1, 2])


def rates(s: Symbols) -> dict[str, SX]:
    """The accelerations, the wake's rates, and the loads and torques that cause them."""
    topology, links = s.topology, frames(s)
    air, torques = air_loads(s, links), joint_torques(s)
    inertias, forces = map(list, zip(*(_rigid(s, k, f) for k, f in enumerate(links)), strict=True))
    for k, wing in enumerate(topology.wings):
        added = added_mass(s, k)
        inertias[wing.link] += added
        forces[wing.link] -= added @ entrained_bias(links[wing.link])

    # Each linked joint accelerates by a ratio times a leader's acceleration, plus a bias.
    linked = {k: (link.leader, link.ratio, link.bias) for k, link in linkages(s).items()}
    led, twins = {leader for leader, _, _ in linked.values()}, topology.mirror_joints()[0]
    groups = sorted({tuple(sorted({k, twins[k]} & led)) for k in led})  # alone, or a mirrored pair
    leaders = [k for group in groups for k in group]
    linked |= {k: (k, 1, 0) for k in leaders}
    shared, rows = len(leaders), [[6 + leaders.index(k) for k in group] for group in groups]
    responses = {}  # each joint accelerates by the first, less the second times its link's

    def reduced(index: int) -> tuple[SX, SX]:
        """A link with all that it carries: its inertia, and the load that would accelerate that."""
        link, inertia, force = links[index], inertias[index], forces[index] + air.on_links[index]
        inertia, force = ca.diagcat(inertia, ca.SX(shared, shared)), _longer(force, shared)
        children = {k for k, part in enumerate(topology.links) if part.parent == index}
        # A pair is summed first, so that in mirrored flight its sideways parts cancel exactly.
        for pair in sorted(
            {tuple(sorted({k, topology.links[k].twin} & children)) for k in children}
        ):
            limbs = [_to_parent(links[k], *reduced(k)) for k in pair]
            inertia += sum(limb[0] for limb in limbs)
            force += sum(limb[1] for limb in limbs)
        if (k := link.joint) is not None and k in linked:
            (leader, ratio, bias), spread = linked[k], ca.SX.eye(6 + shared)
            own = 6 + leaders.index(leader)
            spread[:3, own] = ratio * link.axis
            force = spread.T @ (force - inertia[:, :3] @ link.axis * bias)
            force[own] += ratio * (torques[k] - s.armature[k] * bias)
            inertia = symmetric(spread.T @ (inertia @ spread))
            inertia[own, own] += s.armature[k] * ratio * ratio
        elif k is not None:
            resisting = inertia[:, :3] @ link.axis
            inverse = 1 / (ca.dot(resisting[:3], link.axis) + s.armature[k])
            share, torque = resisting * inverse, torques[k] + ca.dot(force[:3], link.axis)
            responses[k] = torque * inverse, share
            inertia, force = symmetric(inertia - share @ resisting.T), force - share * torque
        return inertia, force

    inertia, force = reduced(0)
    eliminated = []
    for group in rows:
        inertia, force, answers = _eliminate(inertia, force, group)
        eliminated.append((group, answers))
    body = _on_mount(s, inertia[:6, :6], force[:6])
    known = _longer(body, shared)

    def answer(free: SX, share: SX, own: SX) -> SX:
        led = sum(sum(share[row] * known[row] for row in group) for group in rows)
        return free - ca.dot(share[:6], own) - led

    for group, answers in reversed(eliminated):
        known[group] = ca.vertcat(*(answer(*each, body) for each in answers))

    carried, joints = [body], [ca.SX(1, 1)] * len(topology.joints)
    for part, link in zip(topology.links[1:], links[1:], strict=True):
        carried.append(link.carried(carried[part.parent]))
        if (joint := link.joint) is None:
            continue
        if joint in linked:
            leader, ratio, bias = linked[joint]
            joints[joint] = ratio * known[6 + leaders.index(leader)] + bias
        else:
            joints[joint] = answer(*responses[joint], carried[-1])
        carried[-1][:3] += link.axis * joints[joint]
    return {
        "element_load": air.elements,
        "wake_rate": air.wake_rate,
        "tail_load": air.on_plates,
        "torque": drive_torques(s),
        "angular_acceleration": body[:3],
        "acceleration": world_acceleration(s, body[3:]),
        "joint_acceleration": joints,
    }


def _longer(column: SX, zeros: int) -> SX:
    return ca.vertcat(column, ca.SX(zeros, 1))


def _eliminate(inertia: SX, force: SX, rows: list[int]) -> tuple[SX, SX, list[tuple[SX, SX]]]:
    """Take out one coordinate, or a mirrored pair with neither going first. Each accelerates by
    its answer's first part, less the second times the coordinates that are left.
    """
    answers, lost_inertia, lost_force = [], 0, 0
    for own, other in zip(rows, reversed(rows), strict=True):
        column, load = inertia[:, own], force[own]
        if other != own:
            tie = inertia[other, own] / inertia[other, other]
            column, load = column - tie * inertia[:, other], load - tie * force[other]
        inverse = 1 / column[own]
        answers.append((load * inverse, column * inverse))
        lost_inertia += answers[-1][1] @ inertia[own, :]
        lost_force += inertia[:, own] * answers[-1][0]
    return symmetric(inertia - lost_inertia), force - lost_force, answers


def immersion(s: Symbols, index: int, link: Frame) -> tuple[SX, SX]:
    """The inertia of the fluid that a link's volume carries along, and that fluid's load: buoyancy
    and the terms of its velocity. A wing's added mass is its blade elements'.
    """
    solid = s.topology.links[index].solid
    if not (s.topology.buoyant and solid):
        return ca.SX(6, 6), ca.SX(6, 1)
    displaced, centre = s.density * s.volume[index], s.volume_centre[index]
    lever = ca.vertcat(ca.skew(centre), ca.SX.eye(3))  # from a force there to (moment, force)
    carried = SPHERE_ADDED_MASS * displaced * (solid == "any")
    whirl = ca.cross(link.angular_bias, centre) + ca.cross(link.spin, ca.cross(link.spin, centre))
    force = -displaced * link.gravity - carried * (link.linear_bias + link.gravity + whirl)
    return symmetric(carried * lever @ lever.T), lever @ force


def _rigid(s: Symbols, index: int, link: Frame) -> tuple[SX, SX]:
    """A link's own spatial inertia, and the load of its weight and of its velocity's terms."""
    solid = s.topology.links[index].solid
    if not solid:
        return ca.SX(6, 6), ca.SX(6, 1)
    mass, centre, turning = s.mass[index], ca.SX(s.centre[index]), matrix(s.inertia[index])
    if solid == "plate":
        centre[2], turning = ca.SX(1, 1), ca.project(turning, _IN_PLANE)
    moment = mass * centre
    turning = symmetric(turning - ca.skew(moment) @ ca.skew(centre))
    inertia = ca.blockcat(turning, ca.skew(moment), ca.skew(moment).T, mass * ca.SX.eye(3))
    spin = link.spin
    whirl = ca.vertcat(ca.cross(spin, turning @ spin), ca.cross(spin, ca.cross(spin, moment)))
    fluid, lifted = immersion(s, index, link)
    return inertia + fluid, lifted - whirl - inertia @ ca.vertcat(
        link.angular_bias, link.linear_bias
    )


def _to_parent(link: Frame, inertia: SX, force: SX) -> tuple[SX, SX]:
    same = ca.SX.eye(force.numel() - 6)
    for turn in reversed(link.turns):
        both = ca.diagcat(turn.matrix, turn.matrix, same)
        turned = both.T @ (inertia @ both)
        for top, left in ((0, 0), (0, 3), (3, 3)):
            block = slice(top, top + 3), slice(left, left + 3)
            turned[block] = turn.undone(inertia[block])
        inertia = symmetric(turned)
    shift = ca.blockcat(ca.SX.eye(3), ca.SX(3, 3), -ca.skew(link.offset), ca.SX.eye(3))
    shift = ca.diagcat(shift, same)
    return symmetric(shift.T @ (inertia @ shift)), ca.vertcat(link.passed(force[:6]), force[6:, 0])


def _on_mount(s: Symbols, inertia: SX, force: SX) -> SX:
    """The body's acceleration, in its own axes."""
    up = body_to_world(s.attitude)[2, :].T
    rising = ca.dot(up, force[3:]) / ca.dot(up, inertia[3:, 3:] @ up)
    free = s.free * _solve(inertia, force)
    return ca.vertcat(free[:3], free[3:] + s.sliding * rising * up)


def _solve(inertia: SX, force: SX) -> SX:
    """By eliminating the last unknown, with one division: determinants underflow for an insect."""
    inverse = 1 / inertia[-1, -1]
    if force.numel() == 1:
        return force * inverse
    share = inertia[:-1, -1] * inverse
    rest = symmetric(inertia[:-1, :-1] - share @ inertia[-1, :-1])
    others = _solve(rest, force[:-1] - share * force[-1])
    return ca.vertcat(others, force[-1] * inverse - ca.dot(share, others))


def world_acceleration(s: Symbols, acceleration: SX) -> SX:
    """A sliding body has none sideways, not even from rounding."""
    return ca.vertcat(s.free, s.free, 1) * (body_to_world(s.attitude) @ acceleration)


def derivatives(s: Symbols) -> dict[str, SX]:
    """Of each integrated field, given the accelerations."""
    w, v, spin = s.attitude[0], s.attitude[1:], s.angular_velocity / 2
    return {
        "position": s.velocity,
        "attitude": ca.vertcat(-ca.dot(v, spin), w * spin + ca.cross(v, spin)),
        "velocity": s.acceleration,
        "angular_velocity": s.angular_acceleration,
        "angle": s.rate,
        "rate": s.joint_acceleration,
        "set_point": s.ramp,
        "wake": s.column("wake_rate"),
    }
