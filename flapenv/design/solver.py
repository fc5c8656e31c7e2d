"""Trim's shooting problem, with the vehicle's own numbers among its unknowns.

Sequential quadratic programming moves the orbit, the stroke and the design together, inside a
trust region. Only a design whose orbit closes is ever kept.
"""

import copy
import functools
import math
import warnings
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import Bounds, minimize

from flapenv.arrays import Floats
from flapenv.design.margins import uses
from flapenv.design.variables import Variables, action_effects, flown_waves
from flapenv.engine.batch import SAMPLES_PER_BEAT
from flapenv.engine.parameters import tabulate
from flapenv.engine.trim.beat import BeatMap, Course
from flapenv.engine.trim.search import TOLERANCE, Problem, search
from flapenv.vehicles.vehicle import Vehicle

SPARE = 1e-3  # of margin, beyond what is asked, so that another trim of the result still has it
_NUDGE = 1e-6
_REACH = 0.3  # of the trust region at most: about that share of each number
_STEPS = 10  # of the optimiser in one region
_NEWTON_STEPS = 16
_GAIN = 5e-4  # the least share of the objective that is worth another region
_PENALTY = 20.0  # on a missing margin, against the objective's logarithm
_FAILED = 1e3


class Candidate(NamedTuple):
    unknowns: Floats
    places: Floats  # of the variables
    action: Floats
    residual: float  # how far the orbit is from closing
    power: float
    cost: float  # the logarithm of the power, or minus that of the endurance
    margin: float

    @property
    def closed(self) -> bool:
        return self.residual < 10 * TOLERANCE

    def keeps(self, margin: float) -> bool:
        return self.closed and self.margin >= margin

    def merit(self, margin: float) -> float:
        """The less the better. Any design that keeps the margin beats all that do not."""
        if not self.closed:
            return _FAILED + self.residual
        short = margin + SPARE / 2 - self.margin
        return self.cost + (short > 0) * _PENALTY * (1 + short)


class _Beat(BeatMap):
    def of(self, vehicle: Vehicle) -> Self:
        """The same programs and physics steps, on another vehicle's numbers."""
        if vehicle.tree.form != self.vehicle.tree.form:
            raise ValueError("these numbers change the vehicle's parts")
        other = copy.copy(self)
        other.vehicle, other._values = vehicle, self._values.copy()
        for name, values in tabulate(
            [vehicle], SAMPLES_PER_BEAT * vehicle.stroke.frequency
        ).items():
            other._values[0, self._engine.rows_of(name)] = values.ravel()
        other._steps_a_second *= vehicle.stroke.frequency / self.vehicle.stroke.frequency
        return other

    def joints(self, points: Floats, course: Course) -> tuple[Floats, Floats, Floats]:
        """Of each point's beat: (samples, joints) angles, the drives' torques, the mean power."""
        flown = self._fly(self._start(points, course, 0), SAMPLES_PER_BEAT)[0]
        columns = {row: k for k, row in enumerate(self._taken.tolist())}
        angle, torque = (
            flown[:, :-1, [columns[row] for row in self._engine.rows_of(name)]]
            for name in ("angle", "torque")
        )
        return angle, torque, flown[:, -1, self.size]


class Sizing(Problem):
    """The unknowns are trim's, less the actions that variables stand in for, then the variables."""

    def __init__(self, variables: Variables, places: Floats, endurance: bool) -> None:
        self._variables, self._endurance, vehicle = variables, endurance, variables.vehicle(places)
        self._vehicle = functools.lru_cache(64)(lambda key: variables.vehicle(np.array(key)))
        self._stepping = beat = _Beat(vehicle)
        super().__init__(beat, Course(vehicle.stroke.speed))
        effects = action_effects(vehicle) @ self._actions != 0
        kept = (self._pace == 0) & ~effects[variables.waves].any(axis=0)
        self._moves, self._pace = self._moves[:, kept], self._pace[kept]
        self._count, form = int(kept.sum()), vehicle.tree.form
        # The margin alone holds a voltage or a throttle, since the file's nominal one will move.
        electric = np.repeat([not hinge.joint.servo for hinge in vehicle.tree.driven], 4)
        electric[2::4] = electric[3::4] = False
        reach = np.where(effects[electric].any(axis=0), np.inf, self.bounds.ub)[kept]
        self._low, self._high = np.append(-reach, variables.low), np.append(reach, variables.high)
        self._flap = next(
            (k for k, joint in enumerate(form.joints) if joint.name in ("flap_left", "flap_right")),
            0,
        )
        self._equations = len(self._closed) + variables.resonant
        self._designed: tuple[tuple[float, ...], _Beat] | None = None
        self._measured: tuple[bytes, Floats] = b"", np.empty(0)

        found = search(beat, self.course, False).point
        states = np.linalg.lstsq(self._moves[:-1], (found - self._origin)[:-1])[0]
        start = np.clip(np.append(states, places), *self._ends)
        self._size = len(self._measure(start))
        for k in variables.places("stroke.frequency") * bool(form.cranks):
            start[self._count + k] = variables.all[k].place(1 / found[-1])
        self.first = self.close(start)

    def _design(self, places: Floats) -> BeatMap:
        key = tuple(places.tolist())
        if self._designed is None or self._designed[0] != key:
            self._designed, self._latest = (key, self._stepping.of(self._vehicle(key))), {}
        self._beat = self._designed[1]
        self._origin[-1] = 1 / self._beat.vehicle.stroke.frequency
        return self._beat

    def _cost(self, power: float) -> float:
        battery, power = self._beat.vehicle.battery, max(power, 1e-12)
        if self._endurance and battery:
            return -math.log(max(battery.endurance(power), 1e-12))
        return math.log(power)

    def _peaks(self, points: Floats) -> Floats:
        """(points, peaks): how far a resonant stroke is from its nominal one, then each use."""
        beat = self._beat
        assert isinstance(beat, _Beat)
        vehicle, (angle, torque, power) = beat.vehicle, beat.joints(points, self.course)
        used = uses(vehicle, flown_waves(vehicle, points[:, beat.actions]), angle, torque, power)
        mirrored = vehicle.tree.symmetric
        peaks = [v for (name, _), v in used.items() if not (mirrored and name.endswith("_right"))]
        if self._variables.resonant:
            nominal = abs(vehicle.tree.joints[self._flap].motion[0])
            peaks.insert(0, np.ptp(angle[..., self._flap], axis=1) / 2 - nominal)
        return np.nan_to_num(np.column_stack(peaks), nan=_FAILED).clip(-_FAILED, _FAILED)

    def _measure(self, unknowns: Floats) -> Floats:
        """What must vanish, each use of a range, the power and the cost."""
        if self._measured[0] != unknowns.tobytes():
            states, places = np.split(unknowns, [self._count])
            try:
                self._design(places)
            except ValueError:  # there is no such vehicle, so the search backs away
                return np.full(self._size, _FAILED)
            *faults, power = self._values(states)
            peaks = self._peaks(self._point(states)[None])[0]
            self._measured = (
                unknowns.tobytes(),
                np.hstack([faults, peaks, power, self._cost(power)]),
            )
        return self._measured[1].copy()

    def _derive(self, unknowns: Floats, moving: Floats | None = None) -> Floats:
        """The slopes of that. Those of the orbit in the states and the stroke are exact."""
        here, (states, places) = self._measure(unknowns), np.split(unknowns, [self._count])
        slopes, closed = np.zeros((len(here), len(unknowns))), len(self._closed)
        if here[-1] == _FAILED:
            return slopes
        self._design(places)
        exact, power = self._slopes(states), here[-2]
        nudged = self._peaks(self._point(states) + _NUDGE * self._moves.T)
        steepness = (self._cost(power * (1 + _NUDGE)) - here[-1]) / (power * _NUDGE or 1)
        rows = [exact[:-1], (nudged - here[closed:-2]).T / _NUDGE, exact[-1], steepness * exact[-1]]
        slopes[:, : self._count] = np.vstack(rows)
        for k in self._count + np.flatnonzero(np.ones(len(places)) if moving is None else moving):
            for step in (_NUDGE, -_NUDGE):
                if not self._low[k] <= unknowns[k] + step <= self._high[k]:
                    continue
                there = self._measure(unknowns + step * (np.arange(len(unknowns)) == k))
                if there[-1] != _FAILED:
                    slopes[:, k] = (there - here) / step
                    break
        return slopes

    def idle(self) -> list[str]:
        """The variables that change nothing."""
        unknowns, idle = self.first.unknowns, []
        for k, each in enumerate(self._variables.asked, self._count):
            ends = [np.where(np.arange(len(unknowns)) == k, b, unknowns) for b in self._ends]
            low, high = map(self._measure, ends)
            idle += [each.label] * bool(low[-1] != _FAILED and np.array_equal(low, high))
        return idle

    @property
    def _ends(self) -> tuple[Floats, Floats]:
        return self._low, self._high

    def _restep(self, unknowns: Floats) -> None:
        """Take as many physics steps as the envs will take for this design."""
        try:
            self._stepping = _Beat(self._vehicle(tuple(unknowns[self._count :].tolist())))
        except ValueError:
            return
        self._designed, self._measured = None, (b"", np.empty(0))

    def close(self, unknowns: Floats, held: int | None = None) -> Candidate:
        """Trim this design, by Newton's steps of least size. The variable `held` stays."""
        self._restep(unknowns)
        moving = self._variables.trimming & (np.arange(len(self._variables.all)) != held)
        free, met = np.append(np.ones(self._count, bool), moving), []
        for left in range(_NEWTON_STEPS, -1, -1):
            values = self._measure(unknowns)
            faults = values[: self._equations]
            met.append((np.abs(faults).max(), left, unknowns, values))
            if not left or not TOLERANCE < met[-1][0] < _FAILED or left < min(met)[1] - 3:
                break
            if len(met) == 1 or met[-1][0] > met[-2][0] / 4:  # or else the old slopes still serve
                slopes = self._derive(unknowns, moving)[: self._equations]
            step = np.linalg.lstsq(slopes * free, -faults)[0]
            beyond = np.clip(unknowns + step, *self._ends) == unknowns
            step = np.linalg.lstsq(slopes * (free & ~beyond), -faults)[0]
            unknowns = np.clip(unknowns + step / max(1, np.abs(step).max() / 0.4), *self._ends)
        residual, _, unknowns, values = min(met)
        states, places = np.split(unknowns, [self._count])
        action, margin = self._point(states)[self._beat.actions], 1 - values[self._equations : -2]
        return Candidate(unknowns, places, action, residual, values[-2], values[-1], margin.min())

    def sweep(self, start: Candidate, variable: int, count: int) -> list[Candidate]:
        """Across the bounds of one variable, trimmed again at each value that flies."""
        column, found = self._count + variable, [start]
        places = np.linspace(self._low[column], self._high[column], count)
        offsets = places - start.places[variable]
        for side in (places[offsets > 1e-3], places[offsets < -1e-3][::-1]):
            last = start
            for place in side:
                unknowns = last.unknowns.copy()
                unknowns[column] = place
                if not (last := self.close(unknowns, held=variable)).keeps(0):
                    break
                found.append(last)
        return sorted(found, key=lambda each: each.places[variable])

    def best(self, start: Candidate, margin: float, regions: int) -> Candidate:
        """The best design that keeps `margin`, or else the one that comes nearest."""
        best, reach = start, _REACH
        for _ in range(regions):
            self._restep(best.unknowns)
            unknowns, settled = self._descend(best.unknowns, margin, reach)
            found = self.close(unknowns)
            gain = best.merit(margin) - found.merit(margin)
            best = found if gain > 0 else best
            if gain < _GAIN:
                reach /= 3
            if reach < _REACH / 10 or (settled and found.keeps(margin) and gain > -_GAIN):
                break
        return best

    def _descend(self, start: Floats, margin: float, reach: float) -> tuple[Floats, bool]:
        """Also whether it settled inside the region. A last unknown is the margin's shortfall."""
        count, room = self._equations, np.where(np.arange(len(start)) < self._count, 3, 1) * reach
        low, high = np.maximum(self._low, start - room), np.minimum(self._high, start + room)
        derive = functools.lru_cache(1)(lambda key: self._derive(np.frombuffer(key)))

        def slopes(x: Floats, rows: slice, short: float) -> Floats:
            return np.pad(derive(x[:-1].tobytes())[rows], [(0, 0), (0, 1)], constant_values=short)

        def spare(x: Floats) -> Floats:
            return np.asarray(1 - margin - SPARE + x[-1] - self._measure(x[:-1])[count:-2])

        constraints = [
            {
                "type": "eq",
                "fun": lambda x: self._measure(x[:-1])[:count],
                "jac": lambda x: slopes(x, slice(count), 0),
            },
            {"type": "ineq", "fun": spare, "jac": lambda x: -slopes(x, slice(count, -2), -1)},
        ]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Values in x were outside bounds")
            result = minimize(
                lambda x: self._measure(x[:-1])[-1] + _PENALTY * x[-1],
                np.append(start, max(0, -spare(np.append(start, 0)).min())),
                jac=lambda x: slopes(x, slice(-1, None), _PENALTY)[0],
                method="SLSQP",
                bounds=Bounds(np.append(low, 0), np.append(high, np.inf)),
                constraints=constraints,
                options={"ftol": 1e-5, "maxiter": _STEPS},
            )
        found = np.clip(result.x[:-1], low, high)
        return found, bool(result.success and (np.abs(found - start) < 0.99 * room).all())
