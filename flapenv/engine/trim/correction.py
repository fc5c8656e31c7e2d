"""Trim with a load plug-in, which may be costly and noisy, by defect correction.

Newton's method cannot be used on such loads. So the plug-in flies a few beats of the trimmed
flight, and what it adds to the blade elements there is recorded, sample by sample. The blade
elements are trimmed again with that record added, and so on. Once the record no longer changes,
the orbit is the plug-in's own: the blade elements supply only the Jacobian. Noise is averaged out
over the later rounds, and their scatter gives the answer's uncertainty.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from flapenv import intervals
from flapenv.aero.protocol import cost
from flapenv.arrays import Floats
from flapenv.engine.batch import SAMPLES_PER_BEAT
from flapenv.engine.trim import Trim, trim
from flapenv.engine.trim.beat import (
    POWERS,
    SPIN_X,
    SPIN_Z,
    VELOCITY_Y,
    VELOCITY_Z,
    BeatMap,
    Course,
    load_scales,
)
from flapenv.engine.trim.flight import (
    CannotFly,
    SteadyFlight,
    flight_in_words,
    net_force,
    steady_flight,
    why_not,
)
from flapenv.engine.trim.guided import GuidedFlight
from flapenv.engine.trim.search import NEARLY, ShootingProblem
from flapenv.vehicles.vehicle import Vehicle
from flaplog.progress import progress_bar

# Our choices. Work is counted from the plug-in's declared cost, so that an answer repeats.
CPU_SECONDS = 150.0
ROUNDS = (12, 30)  # the fewest and the most, however costly or cheap a beat is
ROUND_BEATS = 2  # the first moves over to the new orbit
SETTLING_BEATS = 2  # before the first round, while the wake forms
LEAST_APPROACH = 5  # rounds that are left out of the mean, or a third of all if that is more
RELAXATION = 0.75  # it converges if the plug-in is under 2 / 0.75 times as sensitive
# The most that a round moves an action, or twice that on the approach: a record holds only nearby.
TRUST_RADIUS = 0.2
HIDDEN_WEIGHT = 10.0  # so that a vehicle that cannot fly is shown to the plug-in as it would flap
MORE_LIFT = 0.05  # in weights: a round that gave so much more than the last is worth a mention
BATCHES = 6  # of rounds, whose means count as independent
CONVERGED = 3e-4  # the RMS change of the record, in weights, at which a plug-in has no noise
# A mean sideways load that counts if it stands out of the noise: in weights, times a wing's length.
LOPSIDED = 2e-3


@dataclass(frozen=True)
class PlugInTrim(SteadyFlight):
    """A `SteadyFlight` with a load plug-in, beside the blade elements' answer.

    Its `modes`, `linear` and `stable` are None. They need derivatives, which a load model has.

    Attributes:
        uncertainty: Half the width of the 95% interval of each power, of `endurance`, `body_pitch`
            and each entry of `stroke`. It is that of the scatter from beat to beat and of the
            search, and leaves out the plug-in's own error, such as that of a coarse grid.
        beats: The wingbeats that the plug-in flew.
        blade_elements: Their `Trim`, or the `CannotFly` that says why they have none.
    """

    uncertainty: dict[str, float]
    beats: int
    blade_elements: Trim | CannotFly
    modes: ClassVar[None] = None
    linear: ClassVar[None] = None
    stable: ClassVar[None] = None


def trim_with_plug_in(
    vehicle: Vehicle, course: Course, objective: str, aero: object, progress: bool = False
) -> PlugInTrim:
    """Steady flight with these aerodynamics, as `flapenv.trim` describes it."""
    correction = _Correction(vehicle, course, objective == "power", aero)
    blade_elements: Trim | CannotFly
    try:
        speed, climb, turn_rate = course
        blade_elements = trim(vehicle, speed, climb=climb, turn_rate=turn_rate, objective=objective)
    except CannotFly as error:
        blade_elements = error
    measured, assumed = correction.iterate(progress)

    problem = correction.problem
    batches = [each.mean(axis=0) for each in np.array_split(measured, min(BATCHES, len(measured)))]
    unknowns = correction.solve(measured.mean(axis=0))
    flight = steady_flight(problem, unknowns)
    shot = problem.shot(unknowns)
    if not shot.closes:
        lifts = [correction.lift(each, unknowns) for each in batches]
        reasons = [
            f"{why_not(flight, shot, ' with these aerodynamics', 'last')}.",
            f"The lift is uncertain by {_half_width(lifts):.1%} of the weight.",
        ]
        if max(lifts) + MORE_LIFT < max(correction.lifts) < 1:
            most = f"about {max(correction.lifts):.0%} of the weight"
            reasons.append(f"An earlier stroke gave more lift, {most}.")
        raise CannotFly(" ".join([*reasons, verdict(blade_elements)]))

    # What the rounds assumed differs from what they measured by about the search's own error.
    *replicas, lagging = [correction.flight(each) for each in (*batches, assumed.mean(axis=0))]
    uncertainty = {
        name: math.hypot(
            _half_width([_figures(each)[name] for each in replicas]),
            value - _figures(lagging)[name],
        )
        for name, value in _figures(flight).items()
    }
    if flight.endurance is not None:
        uncertainty["endurance"] = _endurance_half_width(flight, replicas, lagging)
    if any(each.residual > NEARLY for each in replicas):
        doubt = "it has so little in hand that, within the scatter, it may not fly"
        flight = replace(flight, limits=(*flight.limits, doubt))
    return PlugInTrim(
        **vars(flight),
        uncertainty=uncertainty,
        beats=correction.guided.beats,
        blade_elements=blade_elements,
    )


def verdict(blade_elements: Trim | CannotFly) -> str:
    """The blade elements' answer, in a sentence."""
    if isinstance(blade_elements, CannotFly):
        return f"By the blade elements, {blade_elements}."
    course = Course(blade_elements.speed, blade_elements.climb, blade_elements.turn_rate)
    doing = flight_in_words(course, "s")
    return f"By the blade elements it {doing}, on {blade_elements.power:.3g} W."


class _Correction:
    """The iteration. A *record* is the residual loads after each sample of one beat."""

    def __init__(self, vehicle: Vehicle, course: Course, least_power: bool, aero: object) -> None:
        self.guided = GuidedFlight(vehicle, course, aero)
        self._least_power = least_power
        self._beat = BeatMap(vehicle, recorded=True)
        self.problem = ShootingProblem(self._beat, course, hidden_weight=HIDDEN_WEIGHT)
        self._unknowns = self.problem.search(least_power)
        self.lifts: list[float] = []  # that each round measured
        self._sideways: list[Floats] = []  # of each beat, while the flight is mirrored

    def iterate(self, progress: bool) -> tuple[Floats, Floats]:
        """Of each round that counts: the record that it measured, and the one that it assumed."""
        seconds = ROUND_BEATS * cost(self.guided.plug_in)
        rounds = int(np.clip(CPU_SECONDS / max(seconds, 1e-9), *ROUNDS))
        approach = max(LEAST_APPROACH, rounds // 3)
        record = np.zeros((SAMPLES_PER_BEAT, len(self.guided.scale)))
        measured, assumed = [], []
        converged = 0
        for number in progress_bar("trimming", progress, range(rounds)):
            point = self.problem.point(self._unknowns)
            count = ROUND_BEATS + (SETTLING_BEATS if number == 0 else 0)
            flown = self.guided.fly(self.problem.beat, point, count)[-ROUND_BEATS:]
            self.lifts.append(self.lift(flown[-1], self._unknowns))
            self._notice_lopsided(flown)
            # On the approach the orbit moves far, so the beat that moves over tells little.
            latest = flown[-1] if number < approach else flown.mean(axis=0)
            measured.append(latest)
            assumed.append(record)
            change = self._usable(latest) - record
            small = np.sqrt(np.mean((change / self.guided.scale) ** 2, axis=0)).max() < CONVERGED
            converged = converged + 1 if small else 0
            if converged == 2:
                return np.array(measured[-2:]), np.array(assumed[-2:])
            record = record + (RELAXATION if number else 1) * change
            self._unknowns = self.solve(
                record, 2 * TRUST_RADIUS if number < approach else TRUST_RADIUS
            )
        return np.array(measured[approach:]), np.array(assumed[approach:])

    def solve(self, record: Floats, radius: float = TRUST_RADIUS) -> Floats:
        """The unknowns of the trim with this record added, which the problem then keeps."""
        self.problem.use(self._beat.with_residuals(self._usable(record)))
        with self.problem.trust_region(self._unknowns, radius):
            return self.problem.solve(self._unknowns, self._least_power, attempts=1)

    def flight(self, record: Floats) -> SteadyFlight:
        """The trim with this record added, or what comes nearest."""
        return steady_flight(self.problem, self.solve(record))

    def lift(self, record: Floats, unknowns: Floats) -> float:
        """The mean lift in weights, of these unknowns with this record added."""
        self.problem.use(self._beat.with_residuals(self._usable(record)))
        return 1 + net_force(self._beat.vehicle, self.problem.shot(unknowns), VELOCITY_Z)

    def _usable(self, record: Floats) -> Floats:
        """Mirrored flight has no sideways control, so it takes the mean of the two sides."""
        return (record + self.guided.mirrored(record)) / 2 if self.problem.mirrored else record

    def _notice_lopsided(self, records: Floats) -> None:
        """Free the sideways states and controls if the beats so far really push sideways."""
        if not self.problem.mirrored:
            return
        self._sideways += [self._sideways_loads(record) for record in records]
        if len(self._sideways) < 2 * ROUND_BEATS:
            return
        noise = 3 * np.std(self._sideways, axis=0, ddof=1)
        if (np.abs(np.mean(self._sideways, axis=0)) > np.maximum(noise, LOPSIDED)).any():
            beat, course = self.problem.beat, self.problem.course
            self.problem = ShootingProblem(beat, course, lopsided=True, hidden_weight=HIDDEN_WEIGHT)
            self._unknowns = self.problem.search(self._least_power)

    def _sideways_loads(self, record: Floats) -> Floats:
        """Roughly the mean side force and rolling and yawing moments, from what a beat does."""
        vehicle, point = self._beat.vehicle, self.problem.point(self._unknowns)
        end = self._beat.with_residuals(record)(point, self.problem.course)
        accelerations = end[[VELOCITY_Y, SPIN_X, SPIN_Z]] / point[-1]
        roll, _, yaw = np.reshape(vehicle.tree.links[0].inertia, (3, 3)).diagonal()
        scales = load_scales(vehicle)
        force, moment = scales["residual_force"], scales["residual_moment"]
        return np.asarray(accelerations * [vehicle.mass / force, roll / moment, yaw / moment])


def _figures(flight: SteadyFlight) -> dict[str, float]:
    figures = {name: getattr(flight, name) for name in (*POWERS, "body_pitch")}
    return {name: value for name, value in figures.items() if value is not None} | flight.stroke


def _endurance_half_width(
    flight: SteadyFlight, replicas: list[SteadyFlight], lagging: SteadyFlight
) -> float:
    """An orbit that all but closes is given no endurance, though it flies: so go by its power."""

    def seconds(other: SteadyFlight) -> float:
        if other.endurance or other.residual > NEARLY:
            return other.endurance or 0.0
        return (flight.endurance or 0.0) * flight.power / other.power

    scatter = _half_width([seconds(each) for each in replicas])
    return math.hypot(scatter, seconds(flight) - seconds(lagging))


def _half_width(values: list[float]) -> float:
    estimate = intervals.mean(values)
    return estimate.high - estimate.value
