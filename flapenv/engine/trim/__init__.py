"""Steady periodic flight, with its power, its limits and its stability."""

import copy
import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flapenv import checks
from flapenv.arrays import Floats
from flapenv.engine.fields import INTEGRATED
from flapenv.engine.trim.beat import PITCH, ROLL, YAW, BeatMap, Course
from flapenv.engine.trim.search import MAX_TILT, TOLERANCE, Found, command_limits, search
from flapenv.engine.trim.stability import Linear, Mode, Periodic, averaged, linearise, modes
from flapenv.vehicles.files import VehicleLike, load_vehicle
from flapenv.vehicles.placeholder import require_airframe
from flapenv.vehicles.vehicle import Vehicle

__all__ = ["CannotFly", "Course", "Linear", "Mode", "Trim", "flight_in_words", "trim"]
OBJECTIVES = ("nominal", "power")
_REACHED = 2e-3  # of an action, or in radians: this near to a limit is at it


class CannotFly(ValueError):
    """No stroke within the vehicle's limits holds this flight."""


@dataclass(frozen=True)
class Trim:
    """Steady, periodic flight, as `trim` finds it. Angles are in radians, and are a beat's means.

    Attributes:
        speed: In m/s over the ground.
        climb: In m/s.
        turn_rate: In rad/s, to the left.
        action: The "wingbeat" action that flies it.
        stroke: The same by name, in hertz, radians, volts and shares, as `stroke_units` says.
        body_pitch: Nose up.
        bank: Right wing down.
        sideslip: Of the nose, to the left of the course.
        aerodynamic_power: The mean, in W.
        servo_power: The drives' positive work, in W.
        electrical_power: In W, from a full battery. It is None if the file has only bare servos.
        endurance: The seconds for which the battery gives that power.
        peak_torque: In N m, by joint.
        swing: The lowest and highest angle of each joint that neither a servo nor a linkage sets.
        limits: Those that the flight has reached, in words.
        residual: How far the orbit is from closing, with a force in weights.
        modes: The body's, least stable first. Position and heading are neutral, and left out.
        linear: The `Linear` model over one wingbeat.
        periodic: The exact linearisation over each eighth of the beat.
        orbit: (48, states) from the end of the stroke on: the position from the point that follows
            the course and the velocity, in its axes; Z-Y-X angles; the body's spin; the hidden
            states.
        series: The engine's fields over the same beat, such as `angle`, `command` and `torque`.
    """

    vehicle: Vehicle
    speed: float
    climb: float
    turn_rate: float
    action: NDArray[np.float32]
    stroke: dict[str, float]
    stroke_units: dict[str, str]
    body_pitch: float
    bank: float
    sideslip: float
    aerodynamic_power: float
    servo_power: float
    electrical_power: float | None
    endurance: float | None
    peak_torque: dict[str, float]
    swing: dict[str, tuple[float, float]]
    limits: tuple[str, ...]
    residual: float
    modes: tuple[Mode, ...]
    linear: Linear
    periodic: Periodic
    orbit: Floats
    series: dict[str, Floats]

    @property
    def start(self) -> dict[str, Floats]:
        """The flight at the end of the stroke, as the `start` of a `Rollout`."""
        names = [*(name for name in INTEGRATED if name != "set_point"), "command"]
        return {name: self.series[name][0] for name in names if self.series[name].size}

    @property
    def stable(self) -> bool:
        return all(mode.eigenvalue.real < 0 for mode in self.modes)


def trim(
    vehicle: VehicleLike,
    speed: float | None = None,
    *,
    climb: float = 0.0,
    turn_rate: float = 0.0,
    objective: str = "nominal",
) -> Trim:
    """Steady flight at `speed` m/s over the ground, by default the vehicle's own. Zero is hover.

    It rises at `climb` m/s and turns left at `turn_rate` rad/s. Of the strokes that hold it within
    the actions' and the drives' ranges, it takes the nearest to the "nominal" one, or that of
    least "power", electrical if the file gives it. If none does, `CannotFly` says why.
    """
    design = load_vehicle(vehicle)
    require_airframe(design, "trim")
    speed = design.stroke.speed if speed is None else checks.non_negative("speed", speed)
    course = Course(speed, checks.finite("climb", climb), checks.finite("turn_rate", turn_rate))
    return copy.deepcopy(_trim(design, course, checks.one_of("objective", objective, OBJECTIVES)))


@functools.lru_cache(maxsize=32)
def _trim(vehicle: Vehicle, course: Course, objective: str) -> Trim:
    if (speed := math.hypot(course.speed, course.climb)) > 10 * vehicle.tip_speed:
        raise CannotFly(f"{speed:g} m/s is over ten times the speed of the wing's tip")
    if abs(course.turn_rate) > math.pi * vehicle.stroke.frequency:
        raise CannotFly(f"{course.turn_rate:g} rad/s is over half a turn in each wingbeat")
    beat, tree = BeatMap(vehicle), vehicle.tree
    found, mirrored = (
        search(beat, course, objective == "power"),
        tree.symmetric and not course.turn_rate,
    )
    point, period = found.point, float(found.point[-1])
    (orbit, series), action = beat.follow(point, course), point[beat.actions]
    limits = _limits(beat, point, series, mirrored)
    if not found.residual < TOLERANCE:
        raise CannotFly(
            f"{vehicle.name} cannot {flight_in_words(course)}: with the best stroke found, "
            + "; ".join([_faults(found), *limits])
        )
    torques: dict[str, float] = {}
    for k, peak in zip(
        tree.form.drives, np.abs(series["torque"]).max(axis=0).tolist(), strict=True
    ):
        name = short_name(tree.form.joints[k].name, mirrored)
        torques[name] = max(torques.get(name, 0.0), peak)
    settings = {
        short_name(name, mirrored): each for name, each in tree.stroke_settings(action).items()
    }
    settings = {"frequency": (1 / period, "Hz"), **settings}
    power = float(series["electrical_power"].mean()) if tree.form.electric else None
    strikes = bool(_struck(vehicle, series["angle"]))
    periodic = linearise(beat, point, orbit, course, found.scale, strikes)
    return Trim(
        vehicle,
        *course,
        action=action.astype(np.float32),
        stroke={name: value for name, (value, _) in settings.items()},
        stroke_units={name: unit for name, (_, unit) in settings.items()},
        body_pitch=-float(orbit[:, PITCH].mean()),
        bank=0.0 if mirrored else float(orbit[:, ROLL].mean()),
        sideslip=0.0 if mirrored else float(orbit[:, YAW].mean()),
        aerodynamic_power=float(series["aerodynamic_power"].mean()),
        servo_power=float(series["servo_power"].mean()),
        electrical_power=power,
        endurance=vehicle.battery.endurance(power or 0.0) if vehicle.battery else None,
        peak_torque=torques,
        swing=_swing(vehicle, series["angle"], mirrored),
        limits=limits,
        residual=found.residual,
        modes=modes(periodic, point, period, mirrored),
        linear=averaged(periodic, orbit, beat.action_names, period),
        periodic=periodic,
        orbit=orbit,
        series=series,
    )


def flight_in_words(course: Course, ending: str = "") -> str:
    """Such as "hover", or with the ending "s", "hovers"."""
    speed, climb, turn_rate = course
    fly = "flies" if ending else "fly"
    words = f"{fly} {'' if climb else 'level '}at {speed:g} m/s" if speed else f"hover{ending}"
    if climb:
        vertical = "climb" if climb > 0 else "descend"
        words = f"{words}, {vertical}ing" if speed else vertical + ending
        words += f" at {abs(climb):g} m/s"
    if turn_rate:
        words += f", turning {'left' if turn_rate > 0 else 'right'} at {abs(turn_rate):g} rad/s"
    return words


def short_name(name: str, mirrored: bool) -> str:
    """Without its side, where both sides do the same."""
    return name.removesuffix("_left").removesuffix("_right") if mirrored else name


def _swing(vehicle: Vehicle, angles: Floats, mirrored: bool) -> dict[str, tuple[float, float]]:
    found: dict[str, tuple[float, float]] = {}
    for joint, own in zip(vehicle.tree.form.joints, angles.T.tolist(), strict=True):
        if joint.drive not in ("servo", "crank") and joint.leader is None:
            found.setdefault(short_name(joint.name, mirrored), (min(own), max(own)))
    return found


def _struck(vehicle: Vehicle, angles: Floats) -> list[int]:
    """The joints that pass their stops."""
    low, high = np.transpose([hinge.range for hinge in vehicle.tree.joints])
    return np.flatnonzero(((angles < low) | (angles > high)).any(axis=0)).tolist()


def _limits(
    beat: BeatMap, point: Floats, series: dict[str, Floats], mirrored: bool
) -> tuple[str, ...]:
    tree, action = beat.vehicle.tree, point[beat.actions]
    joints = [short_name(joint.name, mirrored) for joint in tree.form.joints]
    found = [
        f"{short_name(name, mirrored)} is at the end of its authority"
        for name, value in zip(beat.action_names, action, strict=True)
        if abs(value) > 1 - _REACHED
    ]
    matrix, room, owners = command_limits(tree)
    found += [
        f"{joints[k]} is at the end of its range"
        for k, left in zip(owners, matrix @ action + room, strict=True)
        if left < _REACHED
    ]
    for k, peak in zip(tree.form.drives, np.abs(series["torque"]).max(axis=0), strict=True):
        if (servo := tree.joints[k].joint.servo) and peak >= 0.999 * servo.max_torque:
            found.append(f"the {joints[k]} servo is at its max_torque")
    found += [f"{joints[k]} strikes its stop" for k in _struck(beat.vehicle, series["angle"])]
    slips = np.unwrap(series["angle"][:, tree.form.cranks], axis=0)
    if tree.form.cranks and not mirrored and np.ptp(slips[-1] - slips[0]) > 10 * _REACHED:
        found.append("the cranks turn at different speeds, so the beat only nearly repeats")
    if np.abs(point[[ROLL, PITCH]]).max() > MAX_TILT - _REACHED:
        found.append(f"the body is tilted by {math.degrees(MAX_TILT):.0f} degrees")
    return tuple(dict.fromkeys(found))


def _faults(found: Found) -> str:
    faults, least = [], found.residual / 10
    for fault, low, high in zip(
        found.faults[[3, 5]], ("thrust", "lift"), ("drag", "weight"), strict=True
    ):
        if abs(fault) > least:
            word = "falls short of" if fault < 0 else "exceeds"
            faults.append(f"{low} {word} {high} by {abs(fault):.1%} of the weight")
    pitching = f"a nose-{'down' if found.faults[10] > 0 else 'up'} moment"
    others = {4: "a side force", 9: "a rolling moment", 10: pitching, 11: "a yawing moment"}
    faults += [f"{words} remains" for k, words in others.items() if abs(found.faults[k]) > least]
    return ", ".join(faults) if faults and found.residual < 100 else "no periodic motion was found"
