"""Steady periodic flight, with its power, its limits and its stability."""

import contextlib
import copy
import functools
import math
from dataclasses import dataclass, field

from flapenv import checks
from flapenv.engine.load_surrogate import LoadSurrogate
from flapenv.engine.trim.beat import BODY, BeatMap, Course
from flapenv.engine.trim.flight import (
    CannotFly,
    SteadyFlight,
    flight_in_words,
    steady_flight,
    struck_joints,
    why_not,
)
from flapenv.engine.trim.search import ShootingProblem
from flapenv.engine.trim.stability import PARTS, Linear, Mode, Periodic, averaged, linearise, modes
from flapenv.vehicles.files import VehicleLike, load_vehicle
from flapenv.vehicles.placeholder import require_airframe
from flapenv.vehicles.vehicle import Vehicle

__all__ = [
    "CannotFly",
    "Course",
    "Linear",
    "Mode",
    "SteadyFlight",
    "Trim",
    "flight_in_words",
    "trim",
]
OBJECTIVES = ("nominal", "power")


@dataclass(frozen=True)
class Trim(SteadyFlight):
    """A `SteadyFlight` on the blade elements or a load model, with its stability.

    Attributes:
        modes: The body's, least stable first. Position and heading are neutral, and left out. They
            are None on a load model if a wing strikes its stop. The model sees a strike in one or
            two samples, so its derivatives would depend on where between those it fell.
        linear: The `Linear` model over one wingbeat.
        periodic: The exact linearisation over each eighth of the beat.
        load_surrogate: The load model, or None for the blade elements alone.
    """

    modes: tuple[Mode, ...] | None
    linear: Linear = field(repr=False)
    periodic: Periodic = field(repr=False)
    load_surrogate: LoadSurrogate | None = field(repr=False)

    @property
    def stable(self) -> bool | None:
        """Whether every mode decays, if they are known."""
        if self.modes is None:
            return None
        return all(mode.eigenvalue.real < 0 for mode in self.modes)

    @property
    def out_of_distribution(self) -> float | None:
        """The load model's highest score in the beat, where 1 is the edge of its training range."""
        return None if self.load_surrogate is None else float(self.series["load_score"].max())


def trim(
    vehicle: VehicleLike,
    speed: float | None = None,
    *,
    climb: float = 0.0,
    turn_rate: float = 0.0,
    objective: str = "nominal",
    glide: bool = False,
    load_surrogate: LoadSurrogate | None = None,
) -> Trim:
    """Steady flight on the blade elements or a load model, as `flapenv.trim` describes it."""
    design = load_vehicle(vehicle)
    course = checked_course(design, speed, climb, turn_rate)
    least_power = checks.one_of("objective", objective, OBJECTIVES) == "power"
    if glide and course.climb:
        raise ValueError("a glide sinks at its own rate: give it no climb")
    if glide and speed == 0:
        raise ValueError("a glide needs speed: give one above 0, or none to have it found")
    any_speed = bool(glide) and speed is None
    cached = _trim(design, course, least_power, load_surrogate, bool(glide), any_speed)
    shared = {id(cached.load_surrogate): load_surrogate}  # a network need not be copied
    return copy.deepcopy(cached, shared)


def checked_course(vehicle: Vehicle, speed: float | None, climb: float, turn_rate: float) -> Course:
    """The course that a user's arguments ask for, unless it is plain that it cannot be flown."""
    require_airframe(vehicle, "trim")
    course = Course(
        vehicle.stroke.speed if speed is None else checks.non_negative("speed", speed),
        checks.finite("climb", climb),
        checks.finite("turn_rate", turn_rate),
    )
    airspeed = math.hypot(course.speed, course.climb)
    if airspeed > 10 * vehicle.tip_speed:
        raise CannotFly(f"{airspeed:g} m/s is over ten times the speed of the wing's tip")
    if abs(course.turn_rate) > math.pi * vehicle.stroke.frequency:
        raise CannotFly(f"{course.turn_rate:g} rad/s is over half a turn in each wingbeat")
    return course


@functools.lru_cache(maxsize=32)
def _trim(
    vehicle: Vehicle,
    course: Course,
    least_power: bool,
    load_surrogate: LoadSurrogate | None,
    glide: bool,
    any_speed: bool,
) -> Trim:
    beat = BeatMap(vehicle, load_surrogate, gliding=glide)
    if any_speed:
        course = course._replace(speed=beat.nominal.speed)
    problem = ShootingProblem(beat, course, any_speed=any_speed)
    unknowns = problem.search(least_power)
    if load_surrogate and not glide and not problem.shot(unknowns).closes:
        # The nominal stroke may lie outside what the model learned, where the search loses its way.
        with contextlib.suppress(CannotFly):
            plain = _trim(vehicle, course, False, None, False, False)
            again = problem.search_from(plain.action, plain.orbit[0, :BODY], least_power)
            if problem.shot(again).residual < problem.shot(unknowns).residual:
                unknowns = again
    course = problem.course
    shot = problem.shot(unknowns)
    flight = steady_flight(problem, unknowns)
    if not shot.closes:
        raise CannotFly(why_not(flight, shot, " on the load model" if load_surrogate else ""))
    period = float(shot.point[-1])
    strikes = bool(struck_joints(vehicle, flight.series["angle"]))
    periodic = linearise(beat, shot.point, flight.orbit, course, problem.scale, strikes)
    found = modes(periodic, shot.point, period, problem.mirrored, 1 if glide else PARTS)
    return Trim(
        **vars(flight),
        modes=None if strikes and load_surrogate and not glide else found,
        linear=averaged(periodic, flight.orbit, beat.action_names, period, beat.vehicle),
        periodic=periodic,
        load_surrogate=load_surrogate,
    )
