"""What turns each joint: its drive, its spring and damper, and its stops."""

from collections.abc import Callable

import casadi as ca

from flapenv.engine.equations.symbols import SX, Symbols
from flapenv.vehicles.tree import Hinge

STOP_DEPTH = 0.02  # rad, over which a stop's damping sets in: so its torque has no jump


def _servo(s: Symbols, drive: int, joint: int) -> SX:
    stiffness, damping = s.gains[drive].elements()
    wanted = stiffness * (s.set_point[drive] - s.angle[joint]) - damping * s.rate[joint]
    return ca.fmin(ca.fmax(wanted, -s.max_torque[drive]), s.max_torque[drive])


# The torque of each kind of drive, which `set_point` commands.
DRIVES: dict[str, Callable[[Symbols, int, int], SX]] = {"servo": _servo}


def drive_torques(s: Symbols) -> list[SX]:
    return [DRIVES[s.form.joints[k].drive](s, drive, k) for drive, k in enumerate(s.form.drives)]


def joint_torques(s: Symbols) -> list[SX]:
    driven, torques = dict(zip(s.form.drives, drive_torques(s), strict=True)), []
    for k, joint in enumerate(s.form.joints):
        torque, angle, rate = driven.get(k, ca.SX(1, 1)), s.angle[k], s.rate[k]
        if joint.sprung:
            torque += s.spring[k] * (s.rest[k] - angle) - s.damping[k] * rate
        if joint.stops:
            overrun = angle - ca.fmin(ca.fmax(angle, s.limits[k][0]), s.limits[k][1])
            torque -= s.stop_stiffness[k] * overrun
            if joint.drive != "servo":  # whose own damping serves
                depth = ca.fmin(ca.fabs(overrun), STOP_DEPTH)
                torque -= s.stop_damping[k] / STOP_DEPTH * depth * rate
        torques.append(torque)
    return torques


def commands(s: Symbols, mode: str, phase: SX) -> list[SX]:
    """What the action in force asks of each drive, at this phase of the stroke in radians."""
    names, found = s.form.action_names(mode), []
    for drive, k in enumerate(s.form.drives):
        low, high = s.limits[k].elements()
        if mode == "angles":
            command = (high + low) / 2 + (high - low) / 2 * s.action[drive]
        else:
            actions = [s.action[names.index(name)] if name else 0 for name in s.form.joints[k].wave]
            command = Hinge.command(s.wave[drive], s.wave_authority[drive], actions, phase, ca.sin)
        found.append(ca.fmin(ca.fmax(command, low), high))
    return found
