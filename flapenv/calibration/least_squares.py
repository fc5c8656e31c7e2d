"""Least squares for any calibration problem, and how well the data pin each parameter down."""

import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from flapenv.arrays import Floats, Mask
from flapenv.calibration.parameters import FreeParameters
from flapenv.calibration.problem import CalibrationProblem, Linearisation

# Our choices, as changes of a free parameter.
MAX_UNCERTAINTY = 0.1  # past this it is held at the vehicle's value
SIGNIFICANT = 2.0  # standard errors: a change this large is made even if it is less certain
HELD_UNCERTAINTY = 0.25
PRIOR = 1.0  # how far off the file is taken to be, which keeps the search near it
FIRST_ROUNDS, MAX_ROUNDS = 4, 60


class ParameterEstimate(NamedTuple):
    """The fitted changes of the free parameters, and their uncertainty."""

    changes: Floats
    uncertainty: Floats  # standard errors; infinite for a parameter with no effect of its own
    fitted: Mask  # the others are held at the vehicle's values
    covariance: Floats  # of all, with `HELD_UNCERTAINTY` for those that are held


class LeastSquares:
    """A solver that fits all parameters, holds those that the data leave open, and fits the rest.

    Here `sums` is always X'X of an augmented Jacobian: `sums[:-1, :-1]` and `sums[:-1, -1]` are the
    normal equations, and `sums[-1, -1]` is the sum of squared residuals.
    """

    def __init__(
        self, problem: CalibrationProblem, parameters: FreeParameters, tick: Callable[[], object]
    ) -> None:
        self._problem = problem
        self._parameters = parameters
        self._tick = tick
        self.withheld: dict[int, float] = {}  # by parameter, changes past the problem's `max_ratio`
        self.converged = False
        self._at = np.zeros(len(parameters))  # the changes about which `_linear` was taken
        self._linear = self._linearise(self._at, None)

    def run(self) -> ParameterEstimate:
        """Search, and say in `converged` whether the last search had settled."""
        every = np.ones(len(self._at), bool)
        changes = self._descend(every, FIRST_ROUNDS)
        if self._problem.reconsider():
            self._linear = self._linearise(self._at, None)
            self.converged = False
        if not self.converged:
            changes = self._descend(every, MAX_ROUNDS)
        estimate = self._solve(every)
        free = every
        while True:
            excessive = self._excessive(changes * estimate.fitted)
            if excessive:
                self.withheld |= excessive
                estimate = self._solve(np.array([k not in self.withheld for k in range(len(free))]))
            if (estimate.fitted == free).all() or not estimate.fitted.any():
                break
            free = estimate.fitted
            distance = abs(estimate.changes - self._at).max()
            # By way of the linear answer, unless that is far off.
            start = estimate.changes if distance < self._problem.trust_radius else changes
            changes = self._feasible(start * free)
            if distance >= 5 * self._problem.step_tolerance:
                self._linear = self._linearise(changes, self._linear.warm_start(changes - self._at))
                self._at = changes
                changes = self._descend(free, MAX_ROUNDS)
        return estimate._replace(changes=self._feasible(changes * estimate.fitted))

    def left_out(self, part: int, estimate: ParameterEstimate) -> Floats:
        """The changes that a fit without this part of the data would make."""
        sums = np.delete(self._linear.products, part, axis=0).sum(axis=(0, 1))
        free = estimate.fitted
        sums[:-1, -1] += sums[:-1, :-1] @ (self._at * ~free)  # those that are held go back
        changes = (self._at + self._step(sums, free, self._problem.trust_radius)) * free
        return np.asarray(np.maximum(changes, self._parameters.lower_bounds))

    def _excessive(self, changes: Floats) -> dict[int, float]:
        return {
            k: float(changes[k])
            for k, each in enumerate(self._parameters.each)
            if each.scale is None and abs(changes[k]) > math.log(self._problem.max_ratio)
        }

    def _linearise(self, changes: Floats, warm_start: Floats | None) -> Linearisation:
        candidates = [self._parameters.candidate(changes)]
        steps = np.full(len(changes), self._problem.difference_step)
        for k, step in enumerate(np.diag(steps)):
            try:
                candidates.append(self._parameters.candidate(changes + step))
            except ValueError:  # at the edge of what a vehicle can be
                candidates.append(self._parameters.candidate(changes - step))
                steps[k] = -steps[k]
        linear = self._problem.linearise(candidates, steps, warm_start)
        self._tick()
        return linear

    def _try(self, changes: Floats) -> Linearisation | None:
        try:
            return self._linearise(changes, self._linear.warm_start(changes - self._at))
        except ValueError:  # there is no such vehicle, or it cannot be flown
            return None

    def _objective(self, changes: Floats, linear: Linearisation) -> float:
        return linear.cost * (1 + float(changes @ changes) / PRIOR**2 / self._linear.independent)

    def _step(self, sums: Floats, free: Mask, radius: float) -> Floats:
        """Levenberg and Marquardt's step, damped until it lies within the trust radius."""
        prior = sums[-1, -1] / self._linear.independent / PRIOR**2 + 1e-12 * np.trace(sums) + 1e-300
        moving = np.flatnonzero(free)
        lowest = (self._parameters.lower_bounds - self._at)[moving]
        step = np.zeros(len(free))
        damping = 0.0
        while len(moving):
            matrix = sums[np.ix_(moving, moving)] + (prior + damping) * np.eye(len(moving))
            step[moving] = _bounded(matrix, sums[moving, -1] - prior * self._at[moving], lowest)
            if abs(step).max() <= radius:
                break
            damping = max(2 * damping, prior)
        return step

    def _is_vehicle(self, changes: Floats) -> bool:
        with contextlib.suppress(ValueError):
            return bool(self._parameters.candidate(changes))
        return False

    def _feasible(self, changes: Floats, origin: Floats | float = 0.0) -> Floats:
        """Go as much of the way to `changes` as gives a vehicle: not every inertia is a body's."""
        if self._is_vehicle(changes):
            return changes
        taken = origin + np.zeros_like(changes)
        for k in np.argsort(abs(changes - taken)):
            for change in np.linspace(changes[k], taken[k], 11):
                taken[k] = change
                if self._is_vehicle(taken):
                    break
        return taken

    def _proposal(self, free: Mask, radius: float) -> Floats:
        """The changes to try next. Where one is blocked, the others make up for it."""
        lower_bounds = self._parameters.lower_bounds
        sums = self._linear.products.sum(axis=(0, 1))
        wanted = np.maximum(self._at + self._step(sums, free, radius), lower_bounds)
        changes = self._feasible(wanted, self._at)
        blocked = changes != wanted
        if not blocked.any():
            return changes
        made = (changes - self._at) * blocked
        sums[:-1, -1] -= sums[:-1, :-1] @ made
        wanted = self._at + made + self._step(sums, free & ~blocked, radius)
        return self._feasible(np.maximum(wanted, lower_bounds), self._at)

    def _descend(self, free: Mask, rounds: int) -> Floats:
        """A trust-region search in the free parameters, which sets `converged`."""
        radius = self._problem.trust_radius
        self.converged = True
        for _ in range(rounds):
            changes = self._proposal(free, radius)
            distance = abs(changes - self._at).max()
            if distance < self._problem.step_tolerance:
                return changes
            former = self._objective(self._at, self._linear)
            linear = self._try(changes)
            gain = 1 - self._objective(changes, linear) / former if linear else -math.inf
            if linear and gain > 0:
                self._at = changes
                self._linear = linear
                radius = max(radius, 1.5 * distance)
            else:
                radius = distance / 3
            by_chance = self._problem.cost_tolerance / self._linear.independent
            if abs(gain) < by_chance:
                return self._at
        self.converged = False
        return self._at

    def _solve(self, free: Mask) -> ParameterEstimate:
        """In the linear model, hold the least certain parameter until the rest are determined."""
        count = len(self._at)
        shift = np.eye(count + 1)
        shift[:-1, -1] = self._at  # so that the last column is the residual of the first vehicle
        products = shift.T @ self._linear.products @ shift
        total = products.sum(axis=(0, 1))
        total += 1e-12 * (np.trace(total) or 1.0) * np.eye(count + 1)
        least_effect = max(self._problem.floor, 1e-10 * np.trace(total))
        coefficients = np.array(
            [each.initial if each.is_coefficient else -np.inf for each in self._parameters.each]
        )
        essential = [each.name.endswith(self._problem.essential) for each in self._parameters.each]
        limits = np.where(essential, HELD_UNCERTAINTY, MAX_UNCERTAINTY)
        free = free.copy()
        uncertainty = np.full(count, np.inf)
        while free.any():
            pick = np.eye(count + 1)[:, np.append(free, True)]
            sums = pick.T @ total @ pick
            normal = sums[:-1, :-1]
            target = sums[:-1, -1]
            inverse = np.linalg.inv(normal)
            # Noise differs between parts of the data. The model's faults repeat with the wingbeat.
            by_phase = _jackknife(sums, pick.T @ products.sum(axis=0) @ pick)
            by_part = _jackknife(sums, pick.T @ products.sum(axis=1) @ pick)
            errors = np.maximum(by_phase, by_part)
            uncertainty[free] = np.where(1 / np.diag(inverse) > least_effect, errors, np.inf)
            changes = np.zeros(count)
            changes[free] = _bounded(normal, target, self._parameters.lower_bounds[free])
            allowed = limits * np.maximum(coefficients + changes, 1)
            excess = (uncertainty / np.maximum(allowed, abs(changes) / SIGNIFICANT))[free]
            if excess.max() <= 1:
                covariance = self._covariance(total[:-1, :-1], inverse, errors, free)
                uncertainty[free] = np.sqrt(np.diag(covariance))[free]
                for k, change in self.withheld.items():
                    uncertainty[k] = abs(change)
                return ParameterEstimate(changes, uncertainty, free, covariance)
            # Of several with no effect of their own, the one that weighs least is held first.
            order = np.lexsort((-np.diag(normal), excess))
            free[np.flatnonzero(free)[order[-1]]] = False
        return ParameterEstimate(
            np.zeros(count), uncertainty, free, HELD_UNCERTAINTY**2 * np.eye(count)
        )

    def _covariance(self, normal: Floats, inverse: Floats, errors: Floats, free: Mask) -> Floats:
        """The jackknife's errors with the normal equations' correlations, the method's own error,
        and what the error of each held parameter would do to the free ones.
        """
        inherited = np.eye(len(free))[:, ~free]
        inherited[free] = -inverse @ normal[free][:, ~free]
        covariance = HELD_UNCERTAINTY**2 * inherited @ inherited.T
        scales = self._problem.widening * errors / np.sqrt(np.diag(inverse))
        covariance[np.ix_(free, free)] += inverse * np.outer(scales, scales)
        covariance += np.diag(self._problem.own_error**2 * free)
        for k, change in self.withheld.items():
            effect = change * inherited[:, np.sum(~free[:k])] * free
            covariance = covariance + np.outer(effect, effect)
        return np.asarray(covariance)


def _bounded(matrix: Floats, target: Floats, lowest: Floats) -> Floats:
    """The solution of the normal equations, with no entry below `lowest`."""
    size = np.trace(matrix)
    root = np.linalg.cholesky(matrix / size)
    found = lsq_linear(
        root.T, np.linalg.solve(root, target / size), (lowest, np.inf), "bvls", 1e-14
    )
    return np.asarray(np.maximum(found.x, lowest))


def _jackknife(sums: Floats, groups: Floats) -> Floats:
    """Standard errors, from the fits that leave out one group each."""
    rest = sums - groups[groups.any(axis=(1, 2))]
    if len(rest) < 2:
        return np.full(len(sums) - 1, np.inf)
    fits = np.linalg.solve(rest[:, :-1, :-1], rest[:, :-1, -1:])[..., 0]
    return np.asarray(fits.std(axis=0) * math.sqrt(len(rest) - 1))
