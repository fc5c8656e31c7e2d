"""The periodic flight of least cost, by shooting over one beat under constraints.

Least squares finds a flight that closes, or what stands in the way. Sequential quadratic
programming then moves along such flights to the best.
"""

import math
import warnings
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, least_squares, lsq_linear, minimize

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
)
from flapenv.vehicles.tree import Tree, mirror_halves

TOLERANCE = 1e-6  # on unbalanced force, in weights, and likewise on the other states
NEARLY = 2e-3  # from here, the constrained search can close the orbit
MAX_TILT = math.radians(75)
# Our choices. Each action costs half its square. A change of frequency also costs in proportion,
# so it stays at exactly zero until the other actions have gone about half way.
FREQUENCY_COST = 1.0
COSTLY_SIDESLIP = math.radians(1)  # costs as much as a full action
TIE_BREAK = 1e-3  # the share of that cost which is added to the power
_STAGES = 4  # from the nominal flight to the one that is asked for
_ATTEMPTS = 3
_FAINT = 1e-3  # a leaning to the nominal stroke that hardly keeps a flight from closing
_LEAP = 0.4  # the most that one step moves an unknown
_CRANK_PACE = (-0.8, 3.0)  # the least and most that is added to its frequency, as a share
_STRIDE = 10.0  # of an unknown state, in its scales: the optimiser then moves them freely


class Found(NamedTuple):
    point: Floats
    faults: Floats  # each state's change over a beat, to scale
    scale: Floats

    @property
    def residual(self) -> float:
        return float(np.abs(self.faults).max())


def command_limits(tree: Tree) -> tuple[Floats, Floats, list[int]]:
    """The commands are in range where `matrix @ action + room` >= 0. Also each row's joint."""
    names, rows, rooms, joints = tree.form.action_names("wingbeat"), [], [], []
    for k, hinge in zip(tree.form.drives, tree.driven, strict=True):
        wave = zip(tree.form.joints[k].wave, hinge.authority, strict=True)
        amplitude, bias, *_ = (reach * np.equal(names, name) for name, reach in wave)
        for end in (1, -1):
            for side, limit in zip((1, -1), hinge.command_range, strict=True):
                rows.append(side * (bias + end * amplitude))
                rooms.append(side * (hinge.wave[1] + end * hinge.wave[0] - limit))
                joints.append(k)
    return np.array(rows), np.array(rooms), joints


def search(beat: BeatMap, course: Course, least_power: bool) -> Found:
    """If no flight closes, the one that comes nearest."""
    problem, nominal = Problem(beat, course), Course(beat.vehicle.stroke.speed)
    unknowns = np.zeros(len(problem.bounds.lb))
    for stage in np.linspace(course, nominal, 1 if course == nominal else 1 + _STAGES)[::-1]:
        problem.course = Course(*stage)
        unknowns = problem.approach(unknowns, leaning=0.05, steps=3)
    for _ in range(_ATTEMPTS):
        unknowns = problem.descend(problem.approach(unknowns, _FAINT, steps=8))
        if problem.found(unknowns).residual < NEARLY:
            break
    if problem.found(unknowns).residual < NEARLY:
        unknowns = problem.improve(unknowns, least_power=False)
        if least_power:
            unknowns = problem.improve(unknowns, least_power=True)
    return problem.found(unknowns)


class Problem:
    """The unknowns move the point from that of the nominal stroke: first states, then controls."""

    def __init__(self, beat: BeatMap, course: Course) -> None:
        tree, self._beat, self.course = beat.vehicle.tree, beat, course
        self._origin, scale = beat.settled(Course(beat.vehicle.stroke.speed))
        self._scale, mirrored = scale, tree.symmetric and not course.turn_rate
        self._closed = [*(LONGITUDINAL if mirrored else range(BODY)), *range(BODY, beat.size)]
        # The first crank times the beat. Others turn at their own speeds, so they need not close.
        self._closed = [k for k in self._closed if k not in beat.cranks[1:]]
        # Weighted so that a vehicle that cannot fly shows a missing force, not a steady descent.
        self._weights = 1 / scale
        self._weights[POSITION] *= 10
        self._weights[ROTATION] *= 10

        controls = np.eye(len(beat.action_names))
        if mirrored:
            controls = mirror_halves(tree.form.mirror_actions("wingbeat"), 1)
        # Faster and slower are a control each, which makes a cost on their size smooth.
        timing = controls @ beat.quickening != 0
        controls = np.vstack([controls[~timing], controls[timing], -controls[timing]])
        free = [k for k in self._closed if k >= POSITION.stop and k not in beat.cranks]
        self._moves = np.zeros((len(self._origin), len(free) + len(controls) + bool(beat.cranks)))
        self._moves[free, range(len(free))] = _STRIDE * scale[free]
        self._moves[beat.actions, len(free) : len(free) + len(controls)] = controls.T
        self._actions = self._moves[beat.actions]
        self._pace = beat.quickening @ self._actions  # the share that each adds to the frequency
        self._timing = np.asarray(self._pace != 0, float)

        reach = np.where(self._actions.any(axis=0), 1.0, np.inf)
        for tilt in {ROLL, PITCH}.intersection(free):
            reach[free.index(tilt)] = MAX_TILT / (_STRIDE * scale[tilt])
        self.bounds = Bounds(np.where(self._timing, 0, -reach), reach)
        if beat.cranks:
            self._pace[-1], self.bounds.lb[-1], self.bounds.ub[-1] = 1, *_CRANK_PACE
        self._departure = np.vstack([self._actions, self._moves[YAW] / COSTLY_SIDESLIP])
        self._lean = np.vstack([self._departure, np.diag(2 * self._timing)])
        matrix, room, _ = command_limits(tree)
        limits = np.unique(np.column_stack([matrix @ self._actions, room]), axis=0)
        limits = limits[limits[:, :-1].any(axis=1) & np.isfinite(limits[:, -1])]
        self._limits, self._room = limits[:, :-1], limits[:, -1]
        self._latest: dict[str, tuple[object, Floats]] = {}

    def _point(self, unknowns: Floats) -> Floats:
        point = self._origin + self._moves @ unknowns
        point[-1] /= 1 + self._pace @ unknowns
        return point

    def found(self, unknowns: Floats) -> Found:
        faults = np.zeros(self._beat.size)
        faults[self._closed] = self._values(unknowns)[:-1]
        return Found(self._point(unknowns), faults, self._scale)

    def _values(self, unknowns: Floats) -> Floats:
        """The faults that must vanish, and then the power."""
        key = (unknowns.tobytes(), self.course)
        if self._latest.get("values", (None,))[0] != key:
            point, size = self._point(unknowns), self._beat.size
            *end, power = self._beat(point, self.course)
            faults = ((end - point[:size]) * self._weights)[self._closed].clip(-1e3, 1e3)
            self._latest["values"] = key, np.nan_to_num(np.append(faults, power), nan=1e3)
        return self._latest["values"][1].copy()

    def _slopes(self, unknowns: Floats) -> Floats:
        key = (unknowns.tobytes(), self.course)
        if self._latest.get("slopes", (None,))[0] != key:
            beat, point, moves = self._beat, self._point(unknowns), self._moves.copy()
            moves[-1] -= point[-1] ** 2 / self._origin[-1] * self._pace
            slopes = beat.slopes(point[None], self.course, [*self._closed, beat.size])[0] @ moves
            slopes[:-1] = (slopes[:-1] - moves[self._closed]) * self._weights[self._closed, None]
            self._latest["slopes"] = key, np.nan_to_num(slopes, posinf=0, neginf=0)
        return self._latest["slopes"][1].copy()

    def _residuals(self, unknowns: Floats, leaning: float) -> Floats:
        """The faults, the limits that are passed, and a `leaning` to the nominal stroke."""
        beyond = np.minimum(self._limits @ unknowns + self._room, 0)
        return np.hstack(
            [self._values(unknowns)[:-1], 10 * beyond, leaning * self._lean @ unknowns]
        )

    def _jacobian(self, unknowns: Floats, leaning: float) -> Floats:
        beyond = 10 * self._limits * (self._limits @ unknowns + self._room < 0)[:, None]
        return np.vstack([self._slopes(unknowns)[:-1], beyond, leaning * self._lean])

    def approach(self, unknowns: Floats, leaning: float, steps: int) -> Floats:
        """The best of some Gauss-Newton steps. Unlike a descent, they cross the small ridges that
        a wing leaves where it strikes its stop a physics step sooner or later.
        """
        residuals, met = self._residuals(unknowns, leaning), []
        for left in range(steps, -1, -1):
            met.append((np.linalg.norm(residuals), left, unknowns))
            if not left or self.found(unknowns).residual < NEARLY / 10:
                break
            room = np.clip([self.bounds.lb - unknowns, self.bounds.ub - unknowns], -_LEAP, _LEAP)
            step = lsq_linear(self._jacobian(unknowns, leaning), -residuals, room, "bvls").x
            unknowns = np.clip(unknowns + step, self.bounds.lb, self.bounds.ub)
            residuals = self._residuals(unknowns, leaning)
        return min(met)[2]

    def descend(self, start: Floats) -> Floats:
        """Until the flight nearly closes, or comes no nearer."""

        def stop(unknowns: Floats) -> None:
            if self.found(unknowns).residual < NEARLY / 10:
                raise StopIteration

        if self.found(start).residual < NEARLY / 10:
            return start
        options = {"x_scale": "jac", "ftol": 1e-3, "max_nfev": 30, "callback": stop}
        found = least_squares(
            self._residuals, start, self._jacobian, self.bounds, args=[_FAINT], **options
        )
        return np.asarray(found.x)

    def improve(self, start: Floats, least_power: bool) -> Floats:
        """The best of the closed flights that the search meets, or `start` if it meets none."""
        # The power counts ten times, so that it curves about as much as the other cost does.
        unit = 10 / (self._values(start)[-1] or 1.0) if least_power else 0.0
        square = (10 * TIE_BREAK if least_power else 1) * self._departure.T @ self._departure
        linear = FREQUENCY_COST * self._timing * (not least_power)
        best = math.inf, start

        def cost(unknowns: Floats) -> float:
            nonlocal best
            *faults, power = self._values(unknowns)
            total = float(unit * power + unknowns @ (square @ unknowns / 2 + linear))
            beyond = -np.min(self._limits @ unknowns + self._room, initial=0)
            if max(beyond, *np.abs(faults)) < TOLERANCE and total < best[0] + 1e-9:
                best = total, unknowns.copy()
            return total

        constraints = [
            {
                "type": "eq",
                "fun": lambda x: self._values(x)[:-1],
                "jac": lambda x: self._slopes(x)[:-1],
            },
            {
                "type": "ineq",
                "fun": lambda x: self._limits @ x + self._room,
                "jac": lambda _: self._limits,
            },
        ]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Values in x were outside bounds")
            result = minimize(
                cost,
                start,
                jac=lambda x: unit * self._slopes(x)[-1] + square @ x + linear,
                method="SLSQP",
                bounds=self.bounds,
                constraints=constraints,
                options={"ftol": 1e-7, "maxiter": 80},
            )
        if result.success and self.found(result.x).residual < TOLERANCE:
            return np.asarray(result.x)
        # Kinks, as of stops and of positive work, can keep it from settling: close where it got to.
        for reached in (start, result.x):
            cost(self._project(reached))
        return best[1]

    def _project(self, unknowns: Floats) -> Floats:
        """Newton's steps of least size, along the limits that have been reached."""
        for _ in range(8):
            free = (self.bounds.lb + 1e-6 < unknowns) & (unknowns < self.bounds.ub - 1e-6)
            room = self._limits @ unknowns + self._room
            slopes = np.vstack([self._slopes(unknowns)[:-1], self._limits[room < 1e-6]])
            faults = np.append(self._values(unknowns)[:-1], room[room < 1e-6])
            if np.abs(faults).max() < TOLERANCE / 100:
                break
            step = np.linalg.lstsq(slopes * free, faults)[0]
            unknowns = np.clip(unknowns - step, self.bounds.lb, self.bounds.ub)
        return unknowns
