"""The periodic flight of least cost, by shooting over one beat under constraints.

A flight's *defects* are its states' changes over the beat. Least squares finds a flight without
any, or what stands in the way. Sequential quadratic programming then moves along such flights to
the best.
"""

import contextlib
import math
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import Bounds, OptimizeResult, least_squares, lsq_linear, minimize

from flapenv.arrays import Floats
from flapenv.engine.trim.beat import (
    BODY,
    LONGITUDINAL,
    PITCH,
    POSITION,
    ROLL,
    ROTATION,
    YAW,
    BeatMap,
    Course,
    X,
    Z,
)
from flapenv.engine.trim.strokes import command_limits
from flapenv.vehicles.topology import mirror_halves

TOLERANCE = 1e-6  # on unbalanced force, in weights, and likewise on the other states
NEARLY = 2e-3  # from here, the constrained search can close the orbit
FAILED = 1e3  # stands for a defect that is larger, or is no number
MAX_TILT = math.radians(75)
MAX_STEP = 0.4  # the most that one of Newton's steps moves an unknown
# Our choices. Each action costs half its square. A change of frequency also costs in proportion,
# so it stays at exactly zero until the other actions have gone about half way.
FREQUENCY_COST = 1.0
COSTLY_SIDESLIP = math.radians(1)  # costs as much as a full action
TIE_BREAK = 1e-3  # the share of that cost which is added to the power
FAINT = 1e-3  # a regularisation that hardly keeps a flight from closing
_TILT_PER_ACTION = math.radians(15)  # that counts as much in a trust region
_STAGES = 4  # from the nominal flight to the one that is asked for
_ATTEMPTS = 3
_CRANK_PACE = (-0.8, 3.0)  # the least and most that is added to its frequency, as a share
_STATE_UNIT = 10.0  # of an unknown state, in its scales: the optimiser then moves them freely


class Shot(NamedTuple):
    """One beat from a point, which is a periodic flight if it `closes`."""

    point: Floats
    defects: Floats  # each state's change over the beat, to scale
    power: float  # the mean, electrical if the vehicle's file gives it

    @property
    def residual(self) -> float:
        """The largest defect."""
        return float(np.abs(self.defects).max())

    @property
    def closes(self) -> bool:
        return self.residual < TOLERANCE


class ShootingProblem:
    """Periodic flight along a course, as equations in some unknowns.

    The unknowns move the point from that of the nominal stroke: first states, then controls. A
    symmetric vehicle that flies straight is `mirrored`, unless its loads are `lopsided`. Its
    sideways states and controls then stay at zero. A `hidden_weight` over 1 makes a flight that
    cannot close leave its defects to the body, while its joints move as they really would.

    A glide finds its own sink rate, and with `any_speed` its own speed. Its sink rate takes the
    place of the power.
    """

    def __init__(
        self,
        beat: BeatMap,
        course: Course,
        lopsided: bool = False,
        hidden_weight: float = 1.0,
        any_speed: bool = False,
    ) -> None:
        self.use(beat)
        self.course = course
        self.mirrored = beat.vehicle.tree.symmetric and not course.turn_rate and not lopsided
        self._origin, self.scale = beat.settled(beat.nominal)
        states = [*(LONGITUDINAL if self.mirrored else range(BODY)), *range(BODY, beat.size)]
        # The first crank times the beat. Others turn at their own speeds, so they need not close.
        drifting = [*beat.cranks[1:], *[Z] * bool(beat.still), *[X] * any_speed]
        self._closed = [k for k in states if k not in drifting]
        self._any_speed = any_speed
        # Weighted so that a vehicle that cannot fly shows a missing force, not a steady descent.
        self._weights = 1 / self.scale
        self._weights[POSITION] *= 10
        self._weights[ROTATION] *= 10
        self._weights[BODY:] *= hidden_weight

        free = [k for k in self._closed if k >= POSITION.stop and k not in beat.cranks]
        controls = self._controls()
        # What a unit of each unknown adds to the point. With cranks, the last is their pace.
        self._moves = np.zeros((len(self._origin), len(free) + len(controls) + bool(beat.cranks)))
        self._moves[free, range(len(free))] = _STATE_UNIT * self.scale[free]
        self._moves[beat.actions, len(free) : len(free) + len(controls)] = controls.T
        self.actions = self._moves[beat.actions]  # the same, of the actions alone
        self._pace = beat.quickening @ self.actions  # the share that each adds to the frequency
        self._timing = np.asarray(self._pace != 0, float)

        largest = np.where(self.actions.any(axis=0), 1.0, np.inf)
        for tilt in {ROLL, PITCH}.intersection(free):
            largest[free.index(tilt)] = MAX_TILT / (_STATE_UNIT * self.scale[tilt])
        self.bounds = Bounds(np.where(self._timing, 0, -largest), largest)
        if beat.cranks:
            self._pace[-1] = 1
            self.bounds.lb[-1], self.bounds.ub[-1] = _CRANK_PACE

        self._departure = np.vstack([self.actions, self._moves[YAW] / COSTLY_SIDESLIP])
        self._regulariser = np.vstack([self._departure, np.diag(2 * self._timing)])
        matrix, room, _ = command_limits(beat.vehicle, beat.waves)
        room = room + matrix @ self._origin[beat.actions]
        limits = np.unique(np.column_stack([matrix @ self.actions, room]), axis=0)
        limits = limits[limits[:, :-1].any(axis=1) & np.isfinite(limits[:, -1])]
        self._limits, self._room = limits[:, :-1], limits[:, -1]

    def _controls(self) -> Floats:
        """(controls, actions): the combinations of actions that the search may use."""
        beat = self.beat
        controls = np.eye(len(beat.action_names))
        if self.mirrored:
            controls = mirror_halves(beat.vehicle.tree.topology.mirror_actions("wingbeat"), 1)
        if beat.still:
            controls = controls[~controls[:, ~beat.still.steering].any(axis=1)]
        # Faster and slower are a control each, which makes a cost on their size smooth.
        timing = controls @ beat.quickening != 0
        return np.vstack([controls[~timing], controls[timing], -controls[timing]])

    def use(self, beat: BeatMap) -> None:
        """From now on, shoot with this variant of the first beat map."""
        self.beat = beat
        self._latest: dict[str, tuple[object, Floats]] = {}

    @contextlib.contextmanager
    def trust_region(self, centre: Floats, radius: float) -> Iterator[None]:
        """For a while, keep each control, and the body's tilt, this near to those of `centre`."""
        whole = self.bounds
        tilt = np.abs(self._moves[[ROLL, PITCH]]).max(axis=0) / _TILT_PER_ACTION
        size = np.maximum(self.actions.any(axis=0), tilt)  # of each unknown, in actions
        room = np.divide(radius, size, out=np.full(len(size), np.inf), where=size > 0)
        low, high = np.maximum(whole.lb, centre - room), np.minimum(whole.ub, centre + room)
        self.bounds = Bounds(low, high)
        try:
            yield
        finally:
            self.bounds = whole

    def search(self, least_power: bool) -> Floats:
        """The unknowns of the best flight or, if none closes, of the one that comes nearest."""
        wanted, nominal = self.course, self.beat.nominal
        unknowns = np.zeros(len(self.bounds.lb))
        for stage in np.linspace(wanted, nominal, 1 if wanted == nominal else 1 + _STAGES)[::-1]:
            self.course = Course(*stage)
            unknowns = self.approach(unknowns, regularisation=0.05, steps=3)
        self.course = wanted
        unknowns = self.solve(unknowns, least_power)
        if self.beat.still:
            # A turn's radius depends on its speed, so that takes some rounds.
            for _ in range(_STAGES * (bool(wanted.turn_rate) and self._any_speed)):
                self._follow_glide(unknowns)
                unknowns = self.solve(unknowns, least_power)
            self._follow_glide(unknowns)
        return unknowns

    def search_from(self, action: ArrayLike, body: Floats, least_power: bool) -> Floats:
        """The same, from a like flight's action and the states of its body."""
        point = self.beat.settled(self.course, action)[0]
        point[:BODY] = body
        change = (point - self._origin)[:-1]
        unknowns = lsq_linear(self._moves[:-1], change, self.bounds, "bvls").x
        if self.beat.cranks:
            unknowns[-1] = np.clip(self._origin[-1] / point[-1] - 1, *_CRANK_PACE)
        return self.solve(self.approach(unknowns, 0.05, steps=3, towards=unknowns), least_power)

    def _follow_glide(self, unknowns: Floats) -> None:
        """Make the course that which these unknowns fly, if they fly one."""
        if self.shot(unknowns).residual < NEARLY:
            point = self.point(unknowns)
            gained = self.beat(point, self.course) / point[-1]
            speed, climb, turn_rate = self.course
            speed += self._any_speed * float(gained[X])
            self.course = Course(speed, climb + float(gained[Z]), turn_rate)

    def solve(self, unknowns: Floats, least_power: bool, attempts: int = _ATTEMPTS) -> Floats:
        """The same as `search`, from unknowns that are near the answer."""
        for _ in range(attempts):
            unknowns = self._descend(self.approach(unknowns, FAINT, steps=8))
            if self.shot(unknowns).residual < NEARLY:
                unknowns = self._optimise(unknowns, least_power=False)
                return self._optimise(unknowns, least_power=True) if least_power else unknowns
        return unknowns

    def point(self, unknowns: Floats) -> Floats:
        point = self._origin + self._moves @ unknowns
        point[-1] /= 1 + self._pace @ unknowns
        return point

    def shot(self, unknowns: Floats) -> Shot:
        values = self._values(unknowns)
        defects = np.zeros(self.beat.size)
        defects[self._closed] = values[:-1]
        return Shot(self.point(unknowns), defects, float(values[-1]))

    def overrun(self, unknowns: Floats) -> float:
        """The most by which a command passes its range, or zero."""
        return float(-np.min(self._slack(unknowns), initial=0))

    def _slack(self, unknowns: Floats) -> Floats:
        return np.asarray(self._limits @ unknowns + self._room)

    def _values(self, unknowns: Floats) -> Floats:
        """The defects that must vanish, and then the power."""
        key = (unknowns.tobytes(), self.course)
        if self._latest.get("values", (None,))[0] != key:
            point = self.point(unknowns)
            *end, power = self.beat(point, self.course)
            if self.beat.still:
                power = -self.course.climb - end[Z] / point[-1]
            defects = ((end - point[: self.beat.size]) * self._weights)[self._closed]
            values = np.append(defects.clip(-FAILED, FAILED), power)
            self._latest["values"] = key, np.nan_to_num(values, nan=FAILED)
        return self._latest["values"][1].copy()

    def _jacobian(self, unknowns: Floats) -> Floats:
        """Of `_values`."""
        key = (unknowns.tobytes(), self.course)
        if self._latest.get("jacobian", (None,))[0] != key:
            point = self.point(unknowns)
            moves = self._moves.copy()
            moves[-1] -= point[-1] ** 2 / self._origin[-1] * self._pace
            outputs = [*self._closed, Z if self.beat.still else self.beat.size]
            found = self.beat.jacobian(point[None], self.course, outputs)[0] @ moves
            if self.beat.still:
                found[-1] /= -point[-1]
            found[:-1] = (found[:-1] - moves[self._closed]) * self._weights[self._closed, None]
            self._latest["jacobian"] = key, np.nan_to_num(found, posinf=0, neginf=0)
        return self._latest["jacobian"][1].copy()

    def _residuals(
        self, unknowns: Floats, regularisation: float, towards: Floats | float = 0.0
    ) -> Floats:
        """For least squares: the defects, the limits that are passed, and a pull on the stroke."""
        beyond = np.minimum(self._slack(unknowns), 0)
        pull = regularisation * self._regulariser @ (unknowns - towards)
        return np.hstack([self._values(unknowns)[:-1], 10 * beyond, pull])

    def _residual_jacobian(self, unknowns: Floats, regularisation: float) -> Floats:
        beyond = 10 * self._limits * (self._slack(unknowns) < 0)[:, None]
        pull = regularisation * self._regulariser
        return np.vstack([self._jacobian(unknowns)[:-1], beyond, pull])

    def approach(
        self, unknowns: Floats, regularisation: float, steps: int, towards: Floats | float = 0.0
    ) -> Floats:
        """The best of some Gauss-Newton steps, regularised `towards` a stroke or the nominal one.

        Unlike a descent, they cross the small ridges that a wing leaves where it strikes its stop
        a physics step sooner or later.
        """
        met = []
        for left in range(steps, -1, -1):
            residuals = self._residuals(unknowns, regularisation, towards)
            met.append((np.linalg.norm(residuals), left, unknowns))
            if not left or self.shot(unknowns).residual < NEARLY / 10:
                break
            room = [self.bounds.lb - unknowns, self.bounds.ub - unknowns]
            jacobian = self._residual_jacobian(unknowns, regularisation)
            step = lsq_linear(jacobian, -residuals, np.clip(room, -MAX_STEP, MAX_STEP), "bvls").x
            unknowns = np.clip(unknowns + step, self.bounds.lb, self.bounds.ub)
        return min(met)[2]

    def _descend(self, start: Floats) -> Floats:
        """By least squares, until the flight nearly closes or comes no nearer."""

        def stop(unknowns: Floats) -> None:
            if self.shot(unknowns).residual < NEARLY / 10:
                raise StopIteration

        if self.shot(start).residual < NEARLY / 10:
            return start
        options = {"x_scale": "jac", "ftol": 1e-3, "max_nfev": 30, "callback": stop}
        found = least_squares(
            self._residuals, start, self._residual_jacobian, self.bounds, args=[FAINT], **options
        )
        return np.asarray(found.x)

    def _optimise(self, start: Floats, least_power: bool) -> Floats:
        """The best of the closed flights that the search meets, or `start` if it meets none."""
        # The power counts ten times, so that it curves about as much as the other cost does.
        per_watt = 10 / (self._values(start)[-1] or 1.0) if least_power else 0.0
        square = (10 * TIE_BREAK if least_power else 1) * self._departure.T @ self._departure
        linear = FREQUENCY_COST * self._timing * (not least_power)
        least, best = math.inf, start

        def cost(unknowns: Floats) -> float:
            nonlocal least, best
            *defects, power = self._values(unknowns)
            total = float(per_watt * power + unknowns @ (square @ unknowns / 2 + linear))
            if max(self.overrun(unknowns), *np.abs(defects)) < TOLERANCE and total < least + 1e-9:
                least, best = total, unknowns.copy()
            return total

        result = sequential_quadratic(
            cost,
            start,
            jac=lambda x: per_watt * self._jacobian(x)[-1] + square @ x + linear,
            bounds=self.bounds,
            constraints=[
                {
                    "type": "eq",
                    "fun": lambda x: self._values(x)[:-1],
                    "jac": lambda x: self._jacobian(x)[:-1],
                },
                {"type": "ineq", "fun": self._slack, "jac": lambda _: self._limits},
            ],
            options={"ftol": 1e-7, "maxiter": 80},
        )
        if result.success and self.shot(result.x).closes:
            return np.asarray(result.x)
        # Kinks, as of stops and of positive work, can keep it from settling: close where it got to.
        for reached in (start, result.x):
            cost(self._project(reached))
        return best

    def _project(self, unknowns: Floats) -> Floats:
        """Newton's steps of least size, along the limits that have been reached."""
        for _ in range(8):
            free = (self.bounds.lb + 1e-6 < unknowns) & (unknowns < self.bounds.ub - 1e-6)
            slack = self._slack(unknowns)
            reached = slack < 1e-6
            jacobian = np.vstack([self._jacobian(unknowns)[:-1], self._limits[reached]])
            defects = np.append(self._values(unknowns)[:-1], slack[reached])
            if np.abs(defects).max() < TOLERANCE / 100:
                break
            step = np.linalg.lstsq(jacobian * free, defects)[0]
            unknowns = np.clip(unknowns - step, self.bounds.lb, self.bounds.ub)
        return unknowns


def sequential_quadratic(cost: Any, start: Floats, **arguments: Any) -> OptimizeResult:
    """SciPy's SLSQP, without its warning that it has clipped a step to the bounds."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Values in x were outside bounds")
        return minimize(cost, start, method="SLSQP", **arguments)
