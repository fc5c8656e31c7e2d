"""First guesses of what CAD does not say. All are our rules of thumb, and the file marks them."""

import math
from typing import NamedTuple

from flapenv.cad.entries import WingEntry
from flapenv.vehicles.tables import Air
from flapenv.vehicles.wing import Wing

HOVER_AMPLITUDE = math.radians(60)
CRUISE_AMPLITUDE = math.radians(25)
HOVER_TWIST = math.radians(45)
CRUISE_TWIST = math.radians(10)
HOVER_LIFT = 1.6  # the coefficient, over a beat
CRUISE_LIFT = 0.5
STROUHAL = 0.25  # the tip's travel from top to bottom, over the distance flown in a beat
TRAVEL_USED = 0.75  # of a joint's range


class Swing(NamedTuple):
    """One wing's stroke, in radians."""

    amplitude: float
    bias: float
    twist_amplitude: float
    twist_offset: float


class FlightGuess(NamedTuple):
    """How a robot may fly."""

    hovers: bool
    frequency: float
    speed: float
    loading: float  # N/m², on its wings


def flight(main: WingEntry, wings: list[WingEntry], mass: float) -> FlightGuess:
    """The beat, and the speed, at which the wings would carry the weight."""
    air = Air()
    area = sum(wing.outline.area * (2 if wing.twin else 1) for wing in wings)
    loading = mass * air.gravity / area
    hovers = abs(math.sin(main.stroke_plane)) < math.sqrt(0.5)
    airspeed = math.sqrt(2 * loading / (air.density * (HOVER_LIFT if hovers else CRUISE_LIFT)))
    shape = Wing.from_planform(*main.outline)
    amplitude = swing(main, hovers).amplitude
    if hovers:
        rate = math.sqrt(2) * airspeed / (amplitude * shape.gyration_radius)
        return FlightGuess(True, rate / math.tau, 0.0, loading)
    length = max(wing.outline.span[-1] for wing in wings)
    return FlightGuess(False, STROUHAL * airspeed / (2 * amplitude * length), airspeed, loading)


def swing(wing: WingEntry, hovers: bool) -> Swing:
    """A usual stroke, about the middle of each joint's range and well within it."""
    usual = (HOVER_AMPLITUDE, HOVER_TWIST) if hovers else (CRUISE_AMPLITUDE, CRUISE_TWIST)
    angles = []
    for key, amplitude, drawn in zip(("flap", "twist"), usual, (0, wing.drawn_twist), strict=True):
        joint = wing.joints.get(key)
        low, high = (joint and joint.limits) or (-math.inf, math.inf)
        angles += [min(amplitude, TRAVEL_USED * (high - low) / 2), joint.middle if joint else drawn]
    return Swing(*angles)


def twist_spring(wing: WingEntry, flown: FlightGuess) -> float:
    """The spring that lets a wing's share of the weight twist it by the usual angle."""
    shape = Wing.from_planform(*wing.outline)
    moment = flown.loading * shape.area * shape.mean_chord / 2
    return moment / (HOVER_TWIST / 2 if flown.hovers else CRUISE_TWIST)


def twist_damping(wing: WingEntry, spring: float) -> float:
    """A tenth of the critical damping."""
    mass, centre, inertia = wing.mass
    return 0.2 * math.sqrt(spring * (inertia[1, 1] + mass * centre[0] ** 2))
