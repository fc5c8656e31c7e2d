"""What turns each joint: its drive, its spring and damper, its stops, or a linkage."""

from typing import NamedTuple

import casadi as ca

from flapenv.engine.equations.symbols import SX, Symbols
from flapenv.engine.parameters import LATCH_THROTTLE, STOP_DEPTH
from flapenv.vehicles.hinge import Hinge
from flapenv.vehicles.linkage import overtone_motion


class Linkage(NamedTuple):
    """A follower's angle and rate, and the `ratio` of that rate to its leader's.

    It accelerates by `ratio` times its leader's acceleration, plus `bias`.
    """

    leader: int
    angle: SX
    rate: SX
    ratio: SX
    bias: SX


class _Steering(NamedTuple):
    """A joint that steers another, and its ratios."""

    by: int
    rest: SX
    stops: SX
    slack: SX


def linkages(s: Symbols) -> dict[int, Linkage]:
    """The bias also draws a follower back to its place, so that rounding cannot build up."""
    found = {}
    uneven = [k for k, joint in enumerate(s.topology.joints) if joint.uneven]
    for n, k in enumerate(s.topology.followers):
        leader, (size, middle, lead, decay) = s.topology.joints[k].leader, s.linkage[n].elements()
        assert leader is not None
        turned, turning = s.angle[leader], s.rate[leader]
        if leader in s.topology.cranks:
            sin, cos = ca.sin(turned + lead), ca.cos(turned + lead)
            factors = s.overtones[uneven.index(k)].elements() if k in uneven else []
            overtones = zip(factors[::2], factors[1::2], strict=True)
            more_swing, more_ratio, more_curvature = overtone_motion(overtones, sin, cos)
            angle = middle + size * sin + more_swing
            ratio = size * cos + more_ratio
            bias = (more_curvature - size * sin) * turning**2
        else:
            angle, ratio, bias = size * turned, size, 0
        rate = ratio * turning
        bias += decay * (2 * (rate - s.rate[k]) + decay * (angle - s.angle[k]))
        found[k] = Linkage(leader, angle, rate, ratio, bias)
    return found


def _servo(s: Symbols, drive: int, joint: int) -> SX:
    stiffness, damping = s.gains[drive].elements()
    wanted = stiffness * (s.set_point[drive] - s.angle[joint]) - damping * s.rate[joint]
    most = s.max_torque[drive]
    if s.topology.joints[joint].droops:
        # The back voltage takes from the torque that drives, and the driver limits what brakes.
        place = sum(earlier.droops for earlier in s.topology.joints[:joint])
        lost = s.droop[place] * s.rate[joint]
        wanted = _clip(wanted, -most - lost, most - lost)
    return _clip(wanted, -most, most)


def _clip(value: SX, low: SX, high: SX) -> SX:
    return ca.fmin(ca.fmax(value, low), high)


def _drives(s: Symbols, *kinds: str) -> list[tuple[int, int]]:
    """The index of each drive of these kinds, and of its joint."""
    return [(s.topology.drives.index(k), k) for k in s.topology.driven_by(*kinds)]


def _steady_draw(s: Symbols, sampled: bool = False) -> SX:
    """The power that is drawn whatever the supply's voltage: all but the motors'.

    A `sampled` power stands for the whole sample that has just ended. An actuator's voltage has
    ramped through it, so its capacitor was charged at the voltage of the ramp's middle.
    """
    power = s.battery[0][4] if s.topology.battery else ca.SX(1, 1)
    for n, (drive, k) in enumerate(_drives(s, "servo")):
        power += 1 / s.servo_efficiency[n] * ca.fmax(_servo(s, drive, k) * s.rate[k], 0)
    for n, (drive, k) in enumerate(_drives(s, "piezo", "elastomer")):
        joint, capacitance, coupling = s.topology.joints[k], s.capacitance[n], s.gains[drive][0]
        if joint.drive == "elastomer":  # whose torque is V^2 / 2 times dC / d(angle)
            farads_a_radian = 2 * joint.push * coupling
            capacitance += farads_a_radian * (s.angle[k] - s.rest[k])
            coupling = farads_a_radian * s.set_point[drive]
        current = capacitance * s.ramp[drive] + coupling * s.rate[k]
        drawn = s.set_point[drive] * current
        if sampled:
            drawn -= capacitance * s.ramp[drive] ** 2 * s.sample_period / 2
        power += ca.fmax(drawn, 0)
    return power


def supply_share(s: Symbols) -> SX:
    """The battery's terminal voltage, as a share of its full one. A motor's command sets a duty
    cycle, so its voltage sags by this share too.
    """
    if not s.topology.battery:
        return 1
    full, empty, resistance, _, _ = s.battery[0].elements()
    # Terminal = source - resistance x power / terminal, where the power is quadratic in the share.
    square, linear = full * full, full * (empty + (full - empty) * s.charge)
    for drive, k in _drives(s, "motor", "crank"):
        push = s.gains[drive][0] * s.set_point[drive]
        square += resistance / s.gains[drive][1] * push * push
        linear += resistance * push * s.rate[k]
    margin = linear * linear - 4 * resistance * square * _steady_draw(s)
    return (linear + ca.sqrt(ca.fmax(margin, 1e-12))) / (2 * square)


def _windings(s: Symbols) -> list[tuple[SX, SX]]:
    """Each motor's magnetic torque at its joint, and the electrical power that it draws."""
    share, found = supply_share(s), []
    for drive, k in _drives(s, "motor", "crank"):
        per_command, damping = s.gains[drive].elements()
        push = per_command * s.set_point[drive] * share
        torque = push - damping * s.rate[k]
        found.append((torque, 1 / damping * push * torque))
    return found


def electrical_power(s: Symbols) -> SX:
    """A motor that brakes gives power back. Servos and actuators do not."""
    return _steady_draw(s, sampled=True) + sum(power for _, power in _windings(s))


def drive_torques(s: Symbols) -> list[SX]:
    torques = {drive: _servo(s, drive, k) for drive, k in _drives(s, "servo")}
    torques |= {drive: s.gains[drive][0] * s.set_point[drive] for drive, _ in _drives(s, "piezo")}
    for drive, k in _drives(s, "elastomer"):
        torques[drive] = s.topology.joints[k].push * s.gains[drive][0] * s.set_point[drive] ** 2
    for (drive, k), (torque, _), friction in zip(
        _drives(s, "motor", "crank"), _windings(s), s.friction, strict=True
    ):
        (dry, viscous, loss, slip), rate = friction.elements(), s.rate[k]
        # The gear's loss is a friction that grows with the load, whichever way the power flows.
        rubbing = (dry + loss * ca.fabs(torque)) / ca.sqrt(rate * rate + slip * slip)
        torques[drive] = torque - (rubbing + viscous) * rate
    return [torques[drive] for drive in sorted(torques)]


def joint_torques(s: Symbols) -> list[SX]:
    topology = s.topology
    driven = dict(zip(topology.drives, drive_torques(s), strict=True))
    ratios = iter(s.steering)
    latches = iter(s.latch)
    torques, reactions = [], []
    for k, joint in enumerate(topology.joints):
        torque = driven.get(k, ca.SX(1, 1))
        if joint.latched:
            torque += _latch(s, k, next(latches))
        steering = [_Steering(by, *next(ratios).elements()) for by in joint.steerers]
        torque, borne = _elastic(s, k, torque, steering)
        torques.append(torque)
        reactions.append(borne)
    # A pair is summed first, so that in mirrored flight what it does to one steerer cancels.
    for k, twin in enumerate(topology.mirror_joints()[0]):
        pair = [reactions[k], reactions[twin]] if twin > k else [reactions[k]] * (twin == k)
        for by in sorted({by for borne in pair for by in borne}):
            torques[by] = torques[by] + sum(borne.get(by, 0) for borne in pair)
    return torques


def _elastic(s: Symbols, k: int, torque: SX, steering: list[_Steering]) -> tuple[SX, dict[int, SX]]:
    """A joint's torque with that of its spring and its stops, and the load on each steerer.

    By virtual work, a steerer bears each torque times the ratio by which it moves its source.
    """
    joint, angle, rate = s.topology.joints[k], s.angle[k], s.rate[k]
    borne: dict[int, SX] = {each.by: 0 for each in steering}
    if joint.sprung:
        rest = s.rest[k] + sum(each.rest * s.angle[each.by] for each in steering)
        pull = s.spring[k] * (rest - angle)
        torque += pull - s.damping[k] * rate
        for each in steering:
            borne[each.by] -= each.rest * pull
    if not joint.stops:
        return torque, borne
    shift = sum(each.stops * s.angle[each.by] for each in steering)
    slack = sum(each.slack * s.angle[each.by] for each in steering)
    overrun = angle - _clip(angle, s.limits[k][0] + shift - slack, s.limits[k][1] + shift + slack)
    push = s.stop_stiffness[k] * overrun
    torque -= push
    # The ratio by which each steerer moves the stop that is touched.
    side = ca.if_else(overrun > 0, 1, -1)
    ratios = [(each.by, each.stops + side * each.slack) for each in steering]
    if joint.drive != "servo":  # whose own damping serves
        depth = ca.fmin(ca.fabs(overrun), STOP_DEPTH)
        closing = rate - sum(ratio * s.rate[by] for by, ratio in ratios)
        drag = s.stop_damping[k] / STOP_DEPTH * depth * closing
        torque -= drag
        push += drag
    for by, ratio in ratios:
        borne[by] += ratio * push
    return torque, borne


def _latch(s: Symbols, crank: int, numbers: SX) -> SX:
    """A detent that catches a crank whose throttle is cut, as strong as its stalled motor."""
    angle, stiffness, damping, most = numbers.elements()
    wanted = stiffness * ca.sin(angle - s.angle[crank]) - damping * s.rate[crank]
    cut = s.set_point[s.topology.drives.index(crank)] < LATCH_THROTTLE
    return ca.if_else(cut, _clip(wanted, -most, most), 0)


def commands(s: Symbols, mode: str, phase: SX) -> list[SX]:
    """What the action in force asks of each drive, at this phase of the stroke in radians."""
    settings, found = s.topology.settings(s.action.elements()), []
    for drive, k in enumerate(s.topology.drives):
        joint, (low, high) = s.topology.joints[k], s.command_limits[drive].elements()
        if mode == "angles":
            command = (high + low) / 2 + (high - low) / 2 * s.action[drive]
        else:
            wave = s.wave[drive], s.wave_authority[drive]
            command = Hinge.command(joint, *wave, settings, phase, ca)
        found.append(_clip(command, low, high))
    return found
