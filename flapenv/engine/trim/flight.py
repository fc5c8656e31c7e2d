"""A solved shooting problem in a user's terms: its stroke, its power and its limits."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from flapenv.arrays import Floats
from flapenv.engine.fields import INTEGRATED
from flapenv.engine.load_surrogate import SURROGATE_STATE
from flapenv.engine.trim.beat import (
    PITCH,
    ROLL,
    SPIN_X,
    SPIN_Y,
    SPIN_Z,
    VELOCITY_X,
    VELOCITY_Y,
    VELOCITY_Z,
    YAW,
    Course,
)
from flapenv.engine.trim.endurance import endurance
from flapenv.engine.trim.search import MAX_TILT, ShootingProblem, Shot
from flapenv.engine.trim.strokes import BIAS, command_limits
from flapenv.vehicles.hinge import Hinge
from flapenv.vehicles.vehicle import Vehicle

_REACHED = 2e-3  # of an action, or in radians: this near to a limit is at it


class CannotFly(ValueError):
    """No stroke within the vehicle's limits holds this flight."""


@dataclass(frozen=True)
class SteadyFlight:
    """Steady, periodic flight, as `trim` finds it. Angles are in radians, and are a beat's means.

    Attributes:
        speed: In m/s over the ground.
        climb: In m/s.
        turn_rate: In rad/s, to the left.
        gliding: Whether the wings are still. `sink_rate` and `glide_ratio` then say how well.
        action: The "wingbeat" action that flies it.
        stroke: The same by name, in hertz, radians, volts and shares, as `stroke_units` says.
        mirrored: Whether both sides do the same. Names then leave out the side.
        body_pitch: Nose up.
        bank: Right wing down.
        sideslip: Of the nose, to the left of the course.
        aerodynamic_power: The mean, in W.
        servo_power: The drives' positive work, in W.
        electrical_power: In W, from a full battery. It is None if the file has only bare servos.
        endurance: The seconds until the battery is empty, or until no stroke holds this flight on
            the voltage that it still gives.
        unusable_charge: The share of the battery's charge that is then left.
        peak_torque: In N m, by joint.
        swing: The lowest and highest angle of each joint that neither a servo nor a linkage sets.
        limits: Those that the flight has reached, in words.
        residual: How far the orbit is from closing, with a force in weights.
        orbit: (48, states) from the end of the stroke on: the position from the point that follows
            the course and the velocity, in its axes; Z-Y-X angles; the body's spin; the hidden
            states.
        series: The engine's fields over the same beat, such as `angle`, `command` and `torque`.
    """

    vehicle: Vehicle = field(repr=False)
    speed: float
    climb: float
    turn_rate: float
    gliding: bool
    action: NDArray[np.float32]
    stroke: dict[str, float]
    stroke_units: dict[str, str]
    mirrored: bool
    body_pitch: float
    bank: float
    sideslip: float
    aerodynamic_power: float
    servo_power: float
    electrical_power: float | None
    endurance: float | None
    unusable_charge: float | None
    peak_torque: dict[str, float]
    swing: dict[str, tuple[float, float]]
    limits: tuple[str, ...]
    residual: float
    orbit: Floats = field(repr=False)
    series: dict[str, Floats] = field(repr=False)

    @property
    def start(self) -> dict[str, Floats]:
        """The flight at the end of the stroke, as the `start` of a `Rollout`."""
        names = [name for name in (*INTEGRATED, "command", *SURROGATE_STATE) if name != "set_point"]
        return {name: self.series[name][0] for name in names if np.size(self.series.get(name, ()))}

    @property
    def sink_rate(self) -> float:
        """In m/s."""
        return 0 - self.climb

    @property
    def glide_ratio(self) -> float | None:
        """The way that a glide makes for each metre that it sinks."""
        return self.speed / self.sink_rate if self.gliding and self.sink_rate > 0 else None

    @property
    def power(self) -> float:
        """In W: the electrical power if the file gives it, and otherwise the drives' work."""
        return self.servo_power if self.electrical_power is None else self.electrical_power


def steady_flight(problem: ShootingProblem, unknowns: Floats) -> SteadyFlight:
    """The flight that these unknowns give, whether or not it closes."""
    beat, mirrored = problem.beat, problem.mirrored
    vehicle, topology = beat.vehicle, beat.vehicle.tree.topology
    shot = problem.shot(unknowns)
    action = shot.point[beat.actions]
    orbit, series = beat.follow(shot.point, problem.course)

    settings = {} if beat.still else {"frequency": (1 / float(shot.point[-1]), "Hz")}
    steady = [topology.joints[k] for k in topology.driven_by("servo", "motor", "piezo")]
    for name, setting in vehicle.tree.stroke_settings(action).items():
        if not beat.still or name in [joint.wave[BIAS] for joint in steady]:
            settings[short_name(name, mirrored)] = setting
    torques: dict[str, float] = {}
    for k, peak in zip(topology.drives, np.abs(series["torque"]).max(axis=0).tolist(), strict=True):
        name = short_name(topology.joints[k].name, mirrored)
        torques[name] = max(torques.get(name, 0.0), peak)
    seconds = charge = None
    if vehicle.battery and not beat.still:
        seconds, charge = endurance(problem, unknowns) if shot.closes else (0.0, 1.0)
    return SteadyFlight(
        vehicle,
        *problem.course,
        gliding=beat.still is not None,
        action=action.astype(np.float32),
        stroke={name: value for name, (value, _) in settings.items()},
        stroke_units={name: unit for name, (_, unit) in settings.items()},
        mirrored=mirrored,
        body_pitch=-float(orbit[:, PITCH].mean()),
        bank=0.0 if mirrored else float(orbit[:, ROLL].mean()),
        sideslip=0.0 if mirrored else float(orbit[:, YAW].mean()),
        aerodynamic_power=float(series["aerodynamic_power"].mean()),
        servo_power=float(series["servo_power"].mean()),
        electrical_power=float(series["electrical_power"].mean()) if topology.electric else None,
        endurance=seconds,
        unusable_charge=charge,
        peak_torque=torques,
        swing=_swing(vehicle, series["angle"], mirrored),
        limits=_limits(problem, shot.point, series),
        residual=shot.residual,
        orbit=orbit,
        series=series,
    )


def why_not(flight: SteadyFlight, shot: Shot, where: str = "", which: str = "best") -> str:
    """The message for a flight that does not close. `where` names its aerodynamics."""
    reasons = "; ".join([_defects_in_words(flight.vehicle, shot), *flight.limits])
    if flight.gliding:
        return f"{flight.vehicle.name} has no such steady glide{where}: at best, {reasons}"
    doing = flight_in_words(Course(flight.speed, flight.climb, flight.turn_rate))
    return f"{flight.vehicle.name} cannot {doing}{where}: with the {which} stroke found, {reasons}"


def flight_in_words(course: Course, ending: str = "") -> str:
    """A course as a verb: such as "hover", or with the ending "s", "hovers"."""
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
    """A name without its side, where both sides do the same."""
    return name.removesuffix("_left").removesuffix("_right") if mirrored else name


def struck_joints(vehicle: Vehicle, angles: Floats) -> list[int]:
    """The joints that pass their stops."""
    low, high = vehicle.tree.stops(angles)
    return np.flatnonzero(((angles < low) | (angles > high)).any(axis=0)).tolist()


def _is_slack(hinge: Hinge) -> bool:
    """Whether only its stops hold a joint, as they do a loose membrane, which should lie there."""
    return not (hinge.joint.drive or hinge.joint.follows or hinge.joint.spring)


def _swing(vehicle: Vehicle, angles: Floats, mirrored: bool) -> dict[str, tuple[float, float]]:
    found: dict[str, tuple[float, float]] = {}
    for joint, own in zip(vehicle.tree.topology.joints, angles.T.tolist(), strict=True):
        if joint.drive not in ("servo", "crank") and joint.leader is None:
            found.setdefault(short_name(joint.name, mirrored), (min(own), max(own)))
    return found


def _limits(problem: ShootingProblem, point: Floats, series: dict[str, Floats]) -> tuple[str, ...]:
    beat, mirrored = problem.beat, problem.mirrored
    tree = beat.vehicle.tree
    action = point[beat.actions]
    joints = [short_name(joint.name, mirrored) for joint in tree.topology.joints]
    searched = beat.still.steering if beat.still else np.ones(len(action), bool)
    found = [
        f"{short_name(name, mirrored)} is at the end of its authority"
        for name, value in zip(beat.action_names, searched * action, strict=True)
        if abs(value) > 1 - _REACHED
    ]
    if beat.still and beat.still.withheld.any():
        found.append("its actions lack the authority to stop its wings, which were held for it")
    limits = command_limits(beat.vehicle, beat.waves)
    slacks = np.where(
        limits.matrix[:, searched].any(axis=1), limits.matrix @ action + limits.room, 1
    )
    found += [
        f"{joints[k]} is at the end of its range"
        for k, slack in zip(limits.joints, slacks, strict=True)
        if slack < _REACHED
    ]
    efforts = tree.efforts(series["torque"], series["rate"])
    for k, peak in zip(tree.topology.drives, efforts.max(axis=0), strict=True):
        servo = tree.joints[k].joint.servo
        if servo and peak >= 0.999 * servo.max_torque:
            limit = "its top speed for its load" if servo.max_speed else "its max_torque"
            found.append(f"the {joints[k]} servo is at {limit}")
    struck = struck_joints(beat.vehicle, series["angle"])
    found += [f"{joints[k]} strikes its stop" for k in struck if not _is_slack(tree.joints[k])]
    turned = np.unwrap(series["angle"][:, tree.topology.cranks], axis=0)
    if tree.topology.cranks and not mirrored and np.ptp(turned[-1] - turned[0]) > 10 * _REACHED:
        found.append("the cranks turn at different speeds, so the beat only nearly repeats")
    if np.abs(point[[ROLL, PITCH]]).max() > MAX_TILT - _REACHED:
        found.append(f"the body is tilted by {math.degrees(MAX_TILT):.0f} degrees")
    if "load_score" in series and series["load_score"].max() > 1:
        found.append(
            f"the stroke is outside the load model's training range (it scores "
            f"{series['load_score'].max():.2f}), where its loads fade to the blade elements'"
        )
    return tuple(dict.fromkeys(found))


def net_force(vehicle: Vehicle, shot: Shot, state: int) -> float:
    """The mean force that changes a velocity over the beat, in weights."""
    nominal_beats = shot.point[-1] * vehicle.stroke.frequency  # a defect's scale is of one
    return float(shot.defects[state] / nominal_beats)


def _defects_in_words(vehicle: Vehicle, shot: Shot) -> str:
    least = shot.residual / 10
    words = []
    for state, force, against in ((VELOCITY_X, "thrust", "drag"), (VELOCITY_Z, "lift", "weight")):
        if abs(shot.defects[state]) > least:
            net = net_force(vehicle, shot, state)
            verb = "falls short of" if net < 0 else "exceeds"
            words.append(f"{force} {verb} {against} by {abs(net):.1%} of the weight")
    others = {
        VELOCITY_Y: "a side force",
        SPIN_X: "a rolling moment",
        SPIN_Y: f"a nose-{'down' if shot.defects[SPIN_Y] > 0 else 'up'} moment",
        SPIN_Z: "a yawing moment",
    }
    words += [f"{load} remains" for k, load in others.items() if abs(shot.defects[k]) > least]
    return ", ".join(words) if words and shot.residual < 100 else "no periodic motion was found"
