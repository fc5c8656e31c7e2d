"""A linear-quadratic regulator with integral action, designed on a trim's linear model.

What no action can hold is left free. With a free heading, the model is that of the errors along
the nose and across it, which is the same whichever way the vehicle points.
"""

import contextlib
import dataclasses
import math
from collections.abc import Iterable

import numpy as np
from scipy.linalg import solve_discrete_are

from flapenv.arrays import Floats
from flapenv.control.law import Design
from flapenv.control.refinement import STEPS_PER_BEAT, Cost, ExactLoop
from flapenv.engine.batch import SAMPLES_PER_BEAT
from flapenv.engine.trim import Trim, trim
from flapenv.engine.trim.beat import BODY, PITCH, ROLL, SPIN_X, SPIN_Z, YAW
from flapenv.engine.trim.stability import Linear
from flapenv.vehicles.vehicle import Vehicle

X, Y, Z, FORWARD_SPEED, SIDEWAYS_SPEED = range(5)  # the first of the body's states
DESIGN_LOAD = 0.2  # of the vehicle's mass, added for the linear model
# Bryson's rule, by our choice: these errors cost as much as a full action. Lengths are in wing
# lengths and times in sqrt(length / g), so that one set serves every size of vehicle.
COSTLY_ERROR = np.repeat([1.0, 1.0, 0.5, 2.0], 3)
INTEGRAL_TIME = 6.0
COSTLY_FREQUENCY = 0.5
REFINED_TIME = 3 * INTEGRAL_TIME  # of the flights on which a gain is refined
MAX_POSITION_ERROR = 2.0  # a farther target is approached as if it were here
MAX_FEEDBACK = 50.0  # full actions for a costly error: with more, any start saturates them
# A heading is left free if its errors take longer than this to fade, or if its rate needs more
# feedback than this: to hold it would take the actions from what matters more.
SLOWEST_HEADING, MAX_HEADING_FEEDBACK = 40.0, 12.0
SLIPPING_AUTHORITY = 1 / 3  # our estimate, from the Flapper
FREEDOMS = {
    X: "position along x",
    Y: "position along y",
    Z: "height",
    FORWARD_SPEED: "speed",
    SIDEWAYS_SPEED: "course",
    YAW: "heading",
}
_LEAK = 1e-7  # in a beat, so that a heading which nothing can hold has a finite cost


class _Uncontrolled(ValueError):
    """A refusal, with the one of the body's states that is most to blame, if that is known."""

    state: int | None = None


def own_time(vehicle: Vehicle) -> float:
    """The time scale of the body's motion, in seconds."""
    return math.sqrt(vehicle.wing.length / (vehicle.air.gravity or 9.81))


def costly_errors(vehicle: Vehicle) -> Floats:
    """The error in each of the body's states that costs as much as a full action."""
    length, time = vehicle.wing.length, own_time(vehicle)
    return np.asarray(COSTLY_ERROR * np.repeat([length, length / time, 1, 1 / time], 3))


def regulators(flight: Trim, states: list[int], free: Iterable[int] = ()) -> list["Regulator"]:
    """The regulators to try on these of the body's states, the preferred one first.

    They leave `free` these states, and whichever others they cannot hold.
    """
    vehicle = flight.vehicle
    found = [_holding_most(flight, flight.linear, states, {*free})]
    # Wings respond least when they carry most, so a design for that serves the lighter too.
    # A load model has not learned so heavy a flight.
    if flight.load_surrogate is None:
        heavier = vehicle.replace(body={"mass": vehicle.body.mass + DESIGN_LOAD * vehicle.mass})
        with contextlib.suppress(ValueError):  # it cannot fly so heavy
            loaded = trim(heavier, flight.speed)
            found.insert(0, Regulator(flight, loaded.linear, states, found[0].ignored))
    if len(vehicle.tree.topology.cranks) > 1:
        with contextlib.suppress(ValueError):
            found.insert(0, Regulator(flight, _slipping(flight.linear), states, found[0].ignored))
    return found


def _slipping(model: Linear) -> Linear:
    """The model with less authority in roll, as it is while two cranks slip out of step.

    A difference of their speeds rolls the vehicle, but it also adds up to a difference of phase.
    That shakes the body in time with the wings, which takes back much of the moment.
    """
    a, b = model.A.copy(), model.B.copy()
    rolling = [Y, SIDEWAYS_SPEED, ROLL, SPIN_X]
    a[rolling, BODY:] *= SLIPPING_AUTHORITY
    b[rolling] *= SLIPPING_AUTHORITY
    return dataclasses.replace(model, A=a, B=b)


def _holding_most(flight: Trim, model: Linear, states: list[int], free: set[int]) -> "Regulator":
    """Only a place or the heading can be let go: a vehicle that tumbles is refused."""
    try:
        return Regulator(flight, model, states, free)
    except _Uncontrolled as error:
        is_lateral = error.state == Y and bool(flight.speed)  # which follows from the heading
        if error.state in (X, Y, Z) and (YAW in free or not is_lateral):
            more = {error.state}
        elif YAW not in free:
            more = {YAW}
        else:
            raise
    return _holding_most(flight, model, states, free | more)


class Regulator:
    """The regulator's problem, from which a design follows for any gain.

    Its states are the body's errors, some of their integrals, and the drives' lags, each divided
    by its unit. It observes `states`, and is designed without those that are `ignored`.

    Attributes:
        free: The keys of `FREEDOMS` that it does not hold.
    """

    def __init__(
        self, flight: Trim, model: Linear, states: list[int], ignored: Iterable[int] = ()
    ) -> None:
        self._flight = flight
        self._observed = states
        self.time = own_time(flight.vehicle)
        self.costly = costly_errors(flight.vehicle)
        self.ignored = {*ignored}
        self._lagged = np.nonzero(model.B[BODY:])[1].copy()
        self._lags = model.A.diagonal()[BODY:]

        wanted = _to_zero(states, flight.speed, YAW in self.ignored)
        self._own_course = False
        if flight.speed and YAW in self.ignored:
            lateral = Y if Y in states else SIDEWAYS_SPEED
            self._own_course = lateral not in self._scaled(model, wanted)[2]
        if self._own_course:
            self.ignored |= {X, Y}.intersection(states)
            wanted = [Z, FORWARD_SPEED]
        a, b, held = self._scaled(model, wanted)
        self.free = self.ignored | ({FORWARD_SPEED}.intersection(wanted) - {*held})
        if self._own_course:
            self.free.add(SIDEWAYS_SPEED)
        if YAW in wanted and YAW not in held and not flight.speed:
            raise self.refusal("no action holds its heading", YAW)

        self._states = [k for k in states if k not in self.ignored]
        costly = self.costly[self._states]
        count = len(self._states)
        self._integrated = np.array(sorted(map(self._states.index, held)), np.int64)
        beats = INTEGRAL_TIME * self.time / flight.linear.dt
        unit = np.append(costly, np.ones(len(self._lagged)))
        self._unit = np.insert(unit, count, costly[self._integrated] * beats)
        total = len(self._unit)
        integrals = count + np.arange(len(held))
        others = np.delete(np.arange(total), integrals)
        self._a = np.eye(total)
        self._a[np.ix_(others, others)] = a
        self._a[integrals, self._integrated] = 1 / beats
        self._b = np.zeros((total, b.shape[1]))
        self._b[others] = b
        self._errors = np.diag(np.arange(total) < count + len(held)).astype(float)
        self._effort = np.diag(
            np.where(np.equal(model.action_names, "frequency"), COSTLY_FREQUENCY**-2, 1)
        )
        self._gains: dict[float, Floats] = {}
        self._check_authority()

    def _scaled(self, model: Linear, wanted: list[int]) -> tuple[Floats, Floats, list[int]]:
        """A and B in their units, without the ignored states; and the `wanted` that they hold."""
        a, b = model.A, model.B
        if self._own_course:  # the sideways speed is then the sideslip's
            turn = np.eye(len(a))
            turn[SIDEWAYS_SPEED, YAW] = -self._flight.speed
            a, b = turn @ a @ np.linalg.inv(turn), turn @ b
        states = [k for k in self._observed if k not in self.ignored]
        kept = [*states, *range(BODY, len(a))]
        unit = np.append(self.costly[states], np.ones(len(self._lagged)))
        a = a[np.ix_(kept, kept)] * unit / unit[:, None]
        b = b[kept] / unit[:, None]
        held = _holdable(a, b, [states.index(k) for k in wanted if k in states])
        return a, b, [states[k] for k in held]

    def _riccati(self, gain: float) -> Floats:
        a, errors = (1 - _LEAK) * self._a, gain**2 * self._errors
        try:  # the solver fails at small gains if the effort is scaled instead
            return np.asarray(solve_discrete_are(a, self._b, errors, self._effort))
        except (np.linalg.LinAlgError, ValueError):
            raise self.refusal("its actions cannot control all of its motions") from None

    def cost_to_go(self, gain: float) -> Floats:
        """The matrix of the cost that follows from errors in the body's twelve states, in SI."""
        count = len(self._states)
        scaled = self._riccati(gain) / np.outer(self._unit, self._unit)
        matrix = np.zeros((BODY, BODY))
        matrix[np.ix_(self._states, self._states)] = scaled[:count, :count]
        return matrix

    def _feedback(self, gain: float) -> Floats:
        a, b = (1 - _LEAK) * self._a, self._b
        effort = self._effort
        cost = self._riccati(gain)
        return np.asarray(np.linalg.solve(effort + b.T @ cost @ b, b.T @ cost @ a) / self._unit)

    def design(self, gain: float, beats_per_step: float) -> Design:
        if gain not in self._gains:
            self._gains[gain] = self._gain_matrix(gain)
        return self._law(self._gains[gain], beats_per_step)

    def _gain_matrix(self, gain: float) -> Floats:
        """The `gain` of a `Design`."""
        flight = self._flight
        matrix = self._by_column(self._feedback(gain), 0)
        # The blade elements' wake is too quick to matter, a crank's phase is neutral, and a flight
        # with no modes has no exact linearisation to trust.
        if flight.load_surrogate is None or flight.periodic.cranks or flight.modes is None:
            return matrix
        loop = ExactLoop(flight.periodic, self._law(matrix, 1 / STEPS_PER_BEAT), self._observed)
        if not loop.rings(matrix):
            return matrix
        cost = Cost(
            units=self._by_column(self._unit, 1),
            errors=self._by_column(gain**2 * self._errors.diagonal(), 0),
            effort=self._effort.diagonal(),
            beats=math.ceil(REFINED_TIME * self.time / flight.linear.dt),
        )
        return loop.refined(matrix, cost)

    def _by_column(self, values: Floats, ignored: float) -> Floats:
        """Values for its own states, with `ignored` put in for the other observed ones."""
        observed = len(self._observed)
        used = [self._observed.index(k) for k in self._states]
        count = observed + values.shape[-1] - len(used)
        columns = np.full((*values.shape[:-1], count), float(ignored))
        columns[..., [*used, *range(observed, count)]] = values
        return columns

    def _law(self, gains: Floats, beats_per_step: float) -> Design:
        flight, states = self._flight, self._observed
        ripple = flight.orbit[:, :BODY].copy()
        ripple[:, :3] -= ripple[:, :3].mean(axis=0)
        ripple[:, FORWARD_SPEED] -= flight.speed
        by_phase = (np.arange(SAMPLES_PER_BEAT + 1) - SAMPLES_PER_BEAT // 4) % SAMPLES_PER_BEAT
        # Each lag's pole for a step is such that the past which it holds is as old as in the model.
        ages = np.maximum((0.5 + self._lags / (1 - self._lags)) / beats_per_step - 0.5, 0)
        used = [states.index(k) for k in self._states]
        # An IMU's estimates are along the nose already.
        turns = YAW in self.ignored and Z in states
        vectors = [k for k in (X, FORWARD_SPEED) if turns and k in states]
        turned = [[states.index(each) for each in (k, k + 1, YAW)] for k in vectors]
        return Design(
            flight.action.astype(float),
            np.ascontiguousarray(ripple[by_phase][:, states]),
            gains,
            np.where(np.less(states, 3), MAX_POSITION_ERROR * self.costly[0], np.inf),
            np.take(used, self._integrated),
            self._lagged,
            ages / (1 + ages),
            np.array(turned, np.int64).reshape(-1, 3),
            flight.speed * self._own_course * np.equal(vectors, FORWARD_SPEED).astype(float),
        )

    def _check_authority(self) -> None:
        scaled = self._feedback(1) * self._unit
        count = len(self._states)
        names = self._flight.linear.state_names
        multipliers, shapes = np.linalg.eig(self._a - self._b @ scaled)
        slowest_heading = self._flight.linear.dt / (SLOWEST_HEADING * self.time)
        for multiplier, shape in zip(multipliers, np.abs(shapes[:count].T), strict=True):
            state = self._states[shape.argmax()]
            if abs(multiplier) > 1 - (slowest_heading if state == YAW else 10 * _LEAK):
                raise self.refusal(f"no action controls its {names[state]}", state)
        strongest = np.abs(scaled[:, :count]).max(axis=0)
        if YAW in self._states and strongest[self._states.index(SPIN_Z)] > MAX_HEADING_FEEDBACK:
            raise self.refusal("its actions have too little authority over its heading", YAW)
        if strongest.max() > MAX_FEEDBACK:
            state = self._states[strongest.argmax()]
            reason = f"its actions have too little authority over its {names[state]}"
            raise self.refusal(reason, state)

    def refusal(self, reason: str, state: int | None = None) -> ValueError:
        name = self._flight.vehicle.name
        error = _Uncontrolled(f"the classic controller cannot stabilise {name}: {reason}")
        error.state = state
        return error


def _to_zero(states: list[int], speed: float, heading_is_free: bool) -> list[int]:
    """The body's states that should end at zero, the most important first."""
    heading = [] if heading_is_free else [YAW]
    if Z not in states:
        return [ROLL, PITCH, *heading]
    if X not in states:
        return [Z, FORWARD_SPEED, *(heading or [SIDEWAYS_SPEED])]
    return [Z, X, Y] if speed else [Z, X, Y, *heading]


def _holdable(a: Floats, b: Floats, wanted: Iterable[int]) -> list[int]:
    """As many of these states, in turn, as the actions can hold at zero in a steady flight."""
    steady = np.hstack([a - np.eye(len(a)), b])
    held = []
    for state in wanted:
        more = np.vstack([steady, np.eye(steady.shape[1])[state]])
        if np.linalg.matrix_rank(more, 1e-7) > np.linalg.matrix_rank(steady, 1e-7):
            steady = more
            held.append(state)
    return held
