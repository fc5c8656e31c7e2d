"""Least squares for any evidence, and how well the data pin each unknown down."""

import contextlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from flapenv.arrays import Floats, Mask
from flapenv.calibration.evidence import Evidence, Linearised
from flapenv.calibration.unknowns import Trial, Unknowns

# Our choices, as changes in an unknown.
MAX_UNCERTAINTY = 0.1  # past this it is held at the vehicle's value
SIGNIFICANT = 2.0  # standard errors: a change this large is made even if it is less certain
HELD_UNCERTAINTY = 0.25
PRIOR = 1.0  # how far off the file is taken to be, which keeps the search near it
_FIRST_ROUNDS, _ROUNDS = 4, 20


class Fit(NamedTuple):
    changes: Floats
    uncertainty: Floats  # standard errors; infinite for an unknown with no effect of its own
    free: Mask  # the others are held at the vehicle's values
    covariance: Floats  # of all, with `HELD_UNCERTAINTY` for those that are held


class Fitting:
    """Fits every unknown; then holds those that the data do not determine, and fits the rest."""

    def __init__(self, evidence: Evidence, unknowns: Unknowns, tick: Callable[[], object]) -> None:
        self._evidence, self._unknowns, self._tick = evidence, unknowns, tick
        self._at = np.zeros(len(unknowns))
        self.withheld: dict[int, float] = {}  # by unknown, changes past the evidence's `max_ratio`
        self._linear = self._linearise(self._at, None)

    def run(self) -> Fit:
        every = np.ones(len(self._at), bool)
        changes, converged = self._descend(every, _FIRST_ROUNDS)
        if self._evidence.reconsider():
            self._linear, converged = self._linearise(self._at, None), False
        if not converged:
            changes, converged = self._descend(every)
        found, free = self.solve(every), every
        while True:
            if wild := self._wild(changes * found.free):
                self.withheld |= wild
                found = self.solve(np.array([k not in self.withheld for k in range(len(free))]))
            if (found.free == free).all() or not found.free.any():
                break
            free, size = found.free, abs(found.changes - self._at).max()
            # By way of the linear answer, unless that is far off.
            changes = self._possible(
                (found.changes if size < self._evidence.reach else changes) * free
            )
            if size >= 5 * self._evidence.trusted:
                self._linear = self._linearise(changes, self._linear.follow(changes - self._at))
                self._at = changes
                changes, converged = self._descend(free)
        self.converged = converged
        return found._replace(changes=self._possible(changes * found.free))

    def _wild(self, changes: Floats) -> dict[int, float]:
        return {
            k: float(changes[k])
            for k, each in enumerate(self._unknowns.each)
            if each.scale is None and abs(changes[k]) > math.log(self._evidence.max_ratio)
        }

    def left_out(self, part: int, found: Fit) -> Floats:
        """The changes that a fit without this part of the data would make."""
        sums, free = np.delete(self._linear.products, part, axis=0).sum(axis=(0, 1)), found.free
        sums[:-1, -1] += sums[:-1, :-1] @ (self._at * ~free)  # those that are held go back
        changes = (self._at + self._step(sums, free, self._evidence.reach)) * free
        return np.asarray(np.maximum(changes, self._unknowns.lowest))

    def _linearise(self, changes: Floats, guess: Any) -> Linearised:
        trials, nudges = (
            [self._unknowns.trial(changes)],
            np.full(len(changes), self._evidence.nudge),
        )
        for k, step in enumerate(np.diag(nudges)):
            trial: Trial
            try:
                trial = self._unknowns.trial(changes + step)
            except ValueError:  # at the edge of what a vehicle can be
                trial, nudges[k] = self._unknowns.trial(changes - step), -nudges[k]
            trials.append(trial)
        linear = self._evidence.linearise(trials, nudges, guess)
        self._tick()
        return linear

    def _try(self, changes: Floats) -> Linearised | None:
        try:
            return self._linearise(changes, self._linear.follow(changes - self._at))
        except ValueError:  # there is no such vehicle, or it cannot be flown
            return None

    def _objective(self, changes: Floats, linear: Linearised) -> float:
        return linear.cost * (1 + float(changes @ changes) / PRIOR**2 / self._linear.independent)

    def _step(self, sums: Floats, free: Mask, reach: float) -> Floats:
        """Levenberg and Marquardt's, damped until it is within reach."""
        prior = sums[-1, -1] / self._linear.independent / PRIOR**2 + 1e-12 * np.trace(sums) + 1e-300
        step, damping, own = np.zeros(len(free)), 0.0, np.flatnonzero(free)
        while len(own):
            matrix = sums[np.ix_(own, own)] + (prior + damping) * np.eye(len(own))
            lowest = (self._unknowns.lowest - self._at)[own]
            step[own] = _bounded(matrix, sums[own, -1] - prior * self._at[own], lowest)
            if abs(step).max() <= reach:
                break
            damping = max(2 * damping, prior)
        return step

    def _allowed(self, changes: Floats) -> bool:
        with contextlib.suppress(ValueError):
            return bool(self._unknowns.trial(changes))
        return False

    def _possible(self, changes: Floats, origin: Floats | float = 0.0) -> Floats:
        """As much of the way to `changes` as gives a vehicle: not every inertia is a body's."""
        if self._allowed(changes):
            return changes
        taken = origin + 0 * changes
        for k in np.argsort(abs(changes - taken)):
            for change in np.linspace(changes[k], taken[k], 11):
                taken[k] = change
                if self._allowed(taken):
                    break
        return taken

    def _descend(self, free: Mask, rounds: int = _ROUNDS) -> tuple[Floats, bool]:
        reach = self._evidence.reach
        for _ in range(rounds):
            sums = self._linear.products.sum(axis=(0, 1))
            step = self._step(sums, free, reach)
            wanted = np.maximum(self._at + step, self._unknowns.lowest)
            changes = self._possible(wanted, self._at)
            if (blocked := changes != wanted).any():  # the others make up for those
                part = (changes - self._at) * blocked
                sums[:-1, -1] -= sums[:-1, :-1] @ part
                wanted = self._at + part + self._step(sums, free & ~blocked, reach)
                changes = self._possible(np.maximum(wanted, self._unknowns.lowest), self._at)
            if (size := abs(changes - self._at).max()) < self._evidence.trusted:
                return changes, True
            linear, old = self._try(changes), self._objective(self._at, self._linear)
            gain = 1 - self._objective(changes, linear) / old if linear else -math.inf
            if linear and gain > 0:
                self._at, self._linear, reach = changes, linear, max(reach, 1.5 * size)
            else:
                reach = size / 3
            if (
                abs(gain) < self._evidence.slack / self._linear.independent
            ):  # no more than chance gives
                return self._at, True
        return self._at, False

    def solve(self, free: Mask) -> Fit:
        """In the linear model, hold the least certain unknown until the rest are determined."""
        count = len(self._at)
        shift = np.eye(count + 1)
        shift[:-1, -1] = self._at  # so that the last column is the error of the first vehicle
        products = shift.T @ self._linear.products @ shift
        total = products.sum(axis=(0, 1))
        total += 1e-12 * (np.trace(total) or 1.0) * np.eye(count + 1)
        free, uncertainty = free.copy(), np.full(count, np.inf)
        sizes = np.array([each.first if each.factor else -np.inf for each in self._unknowns.each])
        covariance = HELD_UNCERTAINTY**2 * np.eye(count)
        while free.any():
            pick = np.eye(count + 1)[:, np.append(free, True)]
            sums, changes = pick.T @ total @ pick, np.zeros(count)
            inverse = np.linalg.inv(sums[:-1, :-1])
            # Noise differs between parts of the data. The model's faults repeat with the wingbeat.
            spread = np.maximum(
                *(_jackknife(sums, pick.T @ products.sum(axis=k) @ pick) for k in (0, 1))
            )
            least = max(self._evidence.floor, 1e-10 * np.trace(total))
            uncertainty[free] = np.where(1 / np.diag(inverse) > least, spread, np.inf)
            changes[free] = _bounded(sums[:-1, :-1], sums[:-1, -1], self._unknowns.lowest[free])
            allowed = MAX_UNCERTAINTY * np.maximum(sizes + changes, 1)
            doubt = (uncertainty / np.maximum(allowed, abs(changes) / SIGNIFICANT))[free]
            if doubt.max() <= 1:
                # What a held unknown's error would do to the others.
                inherited = np.eye(count)[:, ~free]
                inherited[free] = -inverse @ total[:-1, :-1][free][:, ~free]
                covariance = HELD_UNCERTAINTY**2 * inherited @ inherited.T
                scales = spread / np.sqrt(np.diag(inverse))
                covariance[np.ix_(free, free)] += inverse * np.outer(scales, scales)
                for k, change in self.withheld.items():
                    effect = change * inherited[:, np.sum(~free[:k])] * free
                    covariance, uncertainty[k] = covariance + np.outer(effect, effect), abs(change)
                uncertainty[free] = np.sqrt(np.diag(covariance))[free]
                return Fit(changes, uncertainty, free, covariance)
            # Of several with no effect of their own, the one that weighs least is held first.
            order = np.lexsort((-np.diag(sums)[:-1], doubt))
            free[np.flatnonzero(free)[order[-1]]] = False
        return Fit(np.zeros(count), uncertainty, free, covariance)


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
