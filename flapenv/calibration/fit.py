"""Least squares for a wing's coefficients, and how well the data pin each one down."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import nnls

from flapenv.aero.kinematics import Floats, Kinematics
from flapenv.aero.prescribed import Neighbours, blade_elements
from flapenv.aero.stand import MIRROR
from flapenv.datasets.measured import SIDES, Measured
from flapenv.vehicles.vehicle import Vehicle
from flapenv.vehicles.wing import Coefficients

NAMES = tuple(Coefficients.model_fields)
PARTS = 8  # of the data, and of the wingbeat
# Our choices.
MAX_UNCERTAINTY = 0.1  # of a factor, or of 1 if that is larger
SIGNIFICANT = 2.0  # standard errors: a change this large is made even if the factor is less certain
HELD_UNCERTAINTY = 0.25  # of a factor that is not fitted
MIN_EFFECT = 3e-3  # of the load, that no other factor can explain: the accuracy of sampled motion
WAKE_CHORDS = 5  # travelled before the stand, which starts with no wake, has built one
BEAT_SAMPLES = 128  # given to the stand, whose differences lose 0.6% of a load at 48
SMOOTHING = 1 / 40  # wingbeats: a Gaussian that keeps the first five harmonics
_STEP, _TOLERANCE, _ROUNDS = 1e-3, 2e-3, 6


class Case:
    """One episode's loads as (rows, channels), with moments over the radius of gyration."""

    def __init__(self, episode: Measured, vehicle: Vehicle, part: int | None) -> None:
        """`part` is the one that the episode lies in. With None it is cut into all of them."""
        self._episode, self._vehicle = episode, vehicle
        wing, (side, motion) = vehicle.wing, next(iter(episode.wings.items()))
        count, first, radius = len(motion.time), episode.margin, wing.gyration_radius
        flow = episode.hinge_velocity(side) + np.cross(motion.spin, [0, radius, 0])
        travel = np.cumsum(np.hypot(flow[:, 0], flow[:, 2]) * np.gradient(motion.time))
        settled = int(np.searchsorted(travel, WAKE_CHORDS * wing.mean_chord))
        first = max(first, min(settled, count // 3))
        self._rows = slice(first, count - episode.margin)
        self._time = motion.time[self._rows]
        self._arms = np.array([radius if name[0] == "m" else 1.0 for name in episode.loads])
        self.measured = self._table(episode.loads)
        place = np.arange(len(self.measured)) * PARTS // len(self.measured)
        self.part = place if part is None else np.full_like(place, part)

        angle = max(episode.angles.values(), key=np.std)[self._rows]
        swing, rate = angle - angle.mean(), np.gradient(angle)
        self.beat_rows, self._phase = None, place
        if np.ptp(angle) > 1e-3:
            self.beat_rows = 2 * math.pi * float(swing.std() / np.sqrt(np.mean(rate**2)))
            turns = np.arctan2(swing, rate * self.beat_rows / (2 * math.pi)) / (2 * math.pi)
            self._phase = np.floor(turns * PARTS).astype(int) % PARTS
        self._refined = min(math.ceil(BEAT_SAMPLES / (self.beat_rows or BEAT_SAMPLES)), 8)
        self._fine = {
            side: _refine(episode, side, vehicle, self._refined) for side in episode.wings
        }

    def _table(self, loads: dict[str, Floats]) -> Floats:
        return np.asarray(np.column_stack(list(loads.values()))[self._rows] / self._arms)

    def model(self, factors: Floats) -> Floats:
        air, wings = self._vehicle.air, self._episode.wings
        coefficients = Coefficients(**dict(zip(NAMES, factors.tolist(), strict=True)))
        wing = self._vehicle.wing.model_copy(update={"coefficients": coefficients})
        fluid, kept = (air.density, air.kinematic_viscosity), slice(None, None, self._refined)
        forces: dict[str, Floats] = {}
        moments: dict[str, Floats] = {}
        for side, motion in wings.items():
            if side == "right" and motion is wings.get("left"):
                forces[side], moments[side] = forces["left"], moments["left"]
                continue
            fine, apart, gust = self._fine[side]
            near = Neighbours(wing, self._vehicle.wing.hinge[1], apart)
            terms, moment = blade_elements(wing, fine, fine.wind, *fluid, near, gust)
            forces[side] = motion.in_wing_axes(terms[kept].sum(axis=1))
            moments[side] = motion.in_wing_axes(moment[kept])
        return self._table(self._episode.channels(forces, moments))

    def add_products(self, factors: Floats, products: Floats) -> None:
        """Linearize the model about `factors`, and add to the sums that `solve` takes."""
        base = self.model(factors)
        slopes = [
            (self.model(factors + step) - base) / _STEP for step in _STEP * np.eye(len(NAMES))
        ]
        target = self.measured - base + np.tensordot(factors, slopes, 1)
        later = -np.gradient(base, self._time, axis=0)  # per second that the loads lag
        columns = np.stack([*slopes, target, later], axis=2)
        # Both sides alike, so nothing is biased: noise left in the motion would shrink a factor.
        width = SMOOTHING * (self.beat_rows or 0)
        kept = slice(None, None, max(int(width), 1))
        if width > 0.5:
            columns = gaussian_filter1d(columns, width, axis=0)[kept]
        each = np.einsum("tci,tcj->tij", columns, columns) * kept.step
        np.add.at(products, (self.part[kept], self._phase[kept]), each)


def _refine(
    episode: Measured, side: str, vehicle: Vehicle, factor: int
) -> tuple[Kinematics, Floats, Floats]:
    """A wing's motion, the tips' squared distance and the gust, at `factor` times the rate."""
    motion, wing = episode.wings[side], vehicle.wing
    time, gust = motion.time, (episode.wind - episode.wind[0]) * SIDES[side]

    def tip(own: str) -> Floats:
        """In body axes, as a left wing's. A wing that was not measured mirrors the other."""
        own = own if own in episode.wings else side
        body = episode.body_axes * np.outer(SIDES[own], SIDES[own])
        return np.asarray(wing.hinge + wing.length * np.matvec(body, episode.wings[own].axes[:, 1]))

    apart = tip("left") - tip("right") * MIRROR
    series = np.stack([motion.axes[:, 0], motion.axes[:, 1], motion.wind, gust, apart], axis=1)
    if factor > 1:
        time = np.interp(np.arange(factor * (len(time) - 1) + 1) / factor, range(len(time)), time)
        series = CubicSpline(motion.time, series)(time)
    chord, span, wind, gust, apart = series.transpose(1, 0, 2)
    return (
        Kinematics.from_axes(time, chord, span, (0, 0, 0), wind),
        np.square(apart).sum(axis=1),
        gust,
    )


@dataclass(frozen=True)
class Fit:
    factors: Floats
    uncertainty: Floats  # standard errors; infinite for a factor with no effect of its own
    free: NDArray[np.bool_]  # the others are held at the vehicle's values


def fit(cases: list[Case], start: Floats, tick: Callable[[], object]) -> tuple[Fit, Floats]:
    """Gauss-Newton, and the sums of its last round. The model is nearly linear, so few are run."""
    factors = start
    for _ in range(_ROUNDS):
        products = np.zeros((PARTS, PARTS, len(NAMES) + 2, len(NAMES) + 2))
        for case in cases:
            case.add_products(factors, products)
            tick()
        found, before = solve(products, start), factors
        factors = found.factors
        if abs(factors - before).max() < _TOLERANCE:
            break
    return found, products


def solve(products: Floats, start: Floats) -> Fit:
    """Fit the factors that the data determine, holding the least certain until the rest are.

    `products` is X'X for X = [slopes, target, lag], by part of the data and phase of the wingbeat.
    """
    products = products[..., :-1, :-1]
    total = products.sum(axis=(0, 1))
    free, uncertainty = np.ones(len(start), bool), np.full(len(start), np.inf)
    ridge = 1e-12 * (np.trace(total) or 1.0) * np.eye(len(start) + 1)
    factors = start.copy()
    while free.any():
        # Columns of the free factors, then the target less what the held ones give.
        pick = np.column_stack([np.eye(len(total))[:, :-1][:, free], np.append(-start * ~free, 1)])
        sums = pick.T @ (total + ridge) @ pick
        effect = 1 / np.diag(np.linalg.inv(sums[:-1, :-1]))
        # Noise differs between parts of the data. The model's own faults repeat with the wingbeat.
        spread = np.maximum(
            *(_jackknife(sums, pick.T @ products.sum(axis=k) @ pick) for k in (0, 1))
        )
        uncertainty[free] = np.where(effect > MIN_EFFECT**2 * total[-1, -1], spread, np.inf)
        root = np.linalg.cholesky(sums).T
        factors = start.copy()
        factors[free] = nnls(root[:, :-1], root[:, -1])[0]
        allowed = np.maximum(
            MAX_UNCERTAINTY * np.maximum(factors, 1), abs(factors - start) / SIGNIFICANT
        )
        doubt = (uncertainty / allowed)[free]
        if doubt.max() <= 1:
            held = total[:-1, :-1][free][:, ~free]
            inherited = HELD_UNCERTAINTY * np.linalg.solve(sums[:-1, :-1], held)
            uncertainty[free] = np.hypot(spread, np.linalg.norm(inherited, axis=1))
            return Fit(factors, uncertainty, free)
        # Of several with no effect of their own, the one that weighs least is held first.
        order = np.lexsort((-np.diag(sums)[:-1], doubt))
        free[np.flatnonzero(free)[order[-1]]] = False
    return Fit(start.copy(), uncertainty, free)


def lag(products: Floats) -> tuple[float, float]:
    """Seconds by which the loads seem to lag the motion, and the share of error that explains."""
    total = products.sum(axis=(0, 1))
    size = np.sqrt(np.diag(total)) + np.finfo(float).tiny ** 0.25
    inverse = np.linalg.inv(total / np.outer(size, size) + 1e-9 * np.eye(len(total)))
    (target, both), (_, later) = inverse[-2:, -2:]
    return float(-both / target * size[-2] / size[-1]), float(both**2 / (target * later))


def _jackknife(sums: Floats, groups: Floats) -> Floats:
    """Standard errors, from the fits that leave out one group each."""
    rest = sums - groups[groups.any(axis=(1, 2))]
    if len(rest) < 2:
        return np.full(len(sums) - 1, np.inf)
    fits = np.linalg.solve(rest[:, :-1, :-1], rest[:, :-1, -1:])[..., 0]
    return np.asarray(fits.std(axis=0) * math.sqrt(len(rest) - 1))
