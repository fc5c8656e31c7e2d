"""Small motions about a periodic flight: its Floquet modes, and a model for control."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import eig

from flapenv.arrays import Floats
from flapenv.engine.batch import SAMPLES_PER_BEAT
from flapenv.engine.trim.beat import BODY, LONGITUDINAL, POSITION, YAW, BeatMap, Course

PARTS = 8  # of a beat, at whose starts the flight is linearised
FAINTEST_MODE = 1e-3  # a smaller multiplier says little of its mode's rate
LATE_SHARE = 0.02  # of an action's effect. If more comes over a beat late, the drives are slow.
BODY_STATES = tuple(
    f"{name}_{axis}"
    for name in ("position_error", "velocity_error", "rotation", "angular_velocity")
    for axis in "xyz"
)
_MOTION = [3, 4, 5, 9, 10, 11]


@dataclass(frozen=True)
class Mode:
    motion: str  # "longitudinal" or "lateral"; "coupled" if the flight is not symmetric
    multiplier: complex  # over one wingbeat
    eigenvalue: complex  # 1/s. An oscillation stands for its conjugate too.

    @property
    def kind(self) -> str:
        if self.eigenvalue.imag:
            return "unstable oscillation" if self.eigenvalue.real > 0 else "damped oscillation"
        return "divergence" if self.eigenvalue.real > 0 else "decay"


@dataclass(frozen=True)
class Linear:
    """x[k + 1] = A x[k] + B u[k] over one wingbeat of `dt` seconds, wherever in the beat it starts.

    x is the departure from the trimmed flight, and u from its action. The first twelve states are
    named as the tasks observe them: m and m/s along the course, Z-Y-X angles, and rad/s in body
    axes. Slow drives add `lagged_ACTION`, the past of each action as its row filters it.
    """

    A: Floats
    B: Floats
    state_names: tuple[str, ...]
    action_names: tuple[str, ...]
    dt: float


class Periodic(NamedTuple):
    """The exact linearisation, in every state of `Trim.orbit`, over each eighth of the beat."""

    A: Floats  # (8, states, states)
    B: Floats  # (8, states, actions)
    scale: Floats  # a typical size of each state
    cranks: list[int]  # the states that are cranks' angles

    def over(self, first: int, count: int = PARTS) -> tuple[Floats, Floats]:
        """A and B of so many parts together."""
        a, b = np.eye(self.A.shape[1]), np.zeros(self.B.shape[1:])
        for part in np.arange(first, first + count) % PARTS:
            a, b = self.A[part] @ a, self.A[part] @ b + self.B[part]
        return a, b


class Spectrum:
    """A matrix's modes. Each of the `cranks` has a neutral one, in which only its phase shifts."""

    def __init__(self, matrix: Floats, cranks: ArrayLike) -> None:
        self.multipliers, self._left, self._right = eig(matrix, left=True)
        weights = np.abs(self._left * self._right)
        self.shares = weights / weights.sum(axis=0).clip(1e-300)  # of each state in each mode
        likeness = self.shares[np.asarray(cranks, int)].sum(axis=0)
        likeness *= np.exp(-np.abs(self.multipliers - 1) / 0.1)
        ranks = np.argsort(np.argsort(-likeness))
        self.phases = ranks < np.size(cranks)

    def without_phases(self) -> Floats:
        """The projection that removes those modes."""
        left, right = self._left[:, self.phases].conj().T, self._right[:, self.phases]
        return np.asarray(np.eye(len(right)) - (right @ np.linalg.solve(left @ right, left)).real)


def linearise(
    beat: BeatMap, point: Floats, orbit: Floats, course: Course, scale: Floats, strikes: bool
) -> Periodic:
    """A wing that `strikes` a stop needs finer steps, or the slopes would depend on where in a
    step it does.
    """
    samples, points = SAMPLES_PER_BEAT // PARTS, np.tile(point, (PARTS, 1))
    points[:, : beat.size] = orbit[::samples]
    slopes = beat.slopes(points, course, range(beat.size), samples, finer=8 if strikes else 1)
    slowing = -beat.quickening * point[-1] / (1 + beat.quickening @ point[beat.actions])
    pushes = slopes[..., beat.actions] + slopes[..., -1:] * slowing
    return Periodic(slopes[..., : beat.size], pushes, scale, beat.cranks)


def averaged(
    periodic: Periodic, orbit: Floats, action_names: tuple[str, ...], period: float
) -> Linear:
    """The hidden states follow the body at once. They follow each action with one lag at most."""
    body, hidden, scale = slice(BODY), slice(BODY, None), periodic.scale
    terms = []
    for part in range(PARTS):
        a, b = periodic.over(part)
        # A change of heading turns the velocity's ripple too, which is no departure from it.
        x, y = (orbit[part * SAMPLES_PER_BEAT // PARTS] - orbit.mean(axis=0))[3:5]
        into = np.eye(len(a))
        into[3:5, YAW] = y, -x
        into /= scale[:, None]
        a, b = into @ a @ np.linalg.inv(into), into @ b
        if periodic.cranks:  # a shift of phase only shifts the ripple, whose mean is zero
            cranks = np.subtract(periodic.cranks, BODY)
            a[:, hidden] = a[:, hidden] @ Spectrum(a[hidden, hidden], cranks).without_phases()
        lasting = a[body, hidden] @ np.linalg.inv(np.eye(len(a) - BODY) - a[hidden, hidden])
        steady = a[body, body] + lasting @ a[hidden, body]
        terms.append((steady, b[body], a[body, hidden] @ b[hidden], lasting @ b[hidden]))
    carry, prompt, following, late = (np.mean(each, axis=0) for each in zip(*terms, strict=True))

    def product(first: Floats, second: Floats) -> Floats:
        return np.asarray((first * second)[_MOTION].sum(axis=0))

    whole, rest = prompt + late, late - following
    slow = product(rest, rest) > LATE_SHARE**2 * product(whole, whole) + 1e-18
    slow = slow.any() & (product(late, late) > 1e-18)
    fading = 1 - product(following, late)[slow] / product(late, late)[slow]
    fading, unit = np.clip(fading, 0, 0.99), scale[body, None]
    a = np.block(
        [
            [carry * unit / unit.T, late[:, slow] * unit],
            [np.zeros((len(fading), BODY)), np.diag(fading)],
        ]
    )
    b = np.vstack([(prompt + late * ~slow) * unit, np.eye(len(slow))[slow] * (1 - fading[:, None])])
    lags = (f"lagged_{name}" for name, lags in zip(action_names, slow, strict=True) if lags)
    return Linear(a, b, (*BODY_STATES, *lags), action_names, period)


def modes(periodic: Periodic, state: Floats, period: float, mirrored: bool) -> tuple[Mode, ...]:
    """Those that belong most to the body, and any other that grows."""
    a, scale = periodic.over(0)[0], periodic.scale
    # Velocities are taken along the new heading, which removes the heading's neutral mode.
    a[3:5] -= np.outer([-state[4], state[3]], a[YAW])
    kept = [k for k in range(POSITION.stop, len(a)) if k != YAW]
    cranks = [kept.index(k) for k in periodic.cranks]
    spectrum = Spectrum((a * scale / scale[:, None])[np.ix_(kept, kept)], cranks)
    multipliers, shares = spectrum.multipliers, np.zeros((len(a), len(kept)))
    shares[kept] = spectrum.shares
    of_body = shares[:BODY].sum(axis=0) * ~spectrum.phases
    chosen = (of_body >= np.sort(of_body)[-8]) | (np.abs(multipliers) > 1) & ~spectrum.phases
    found = []
    for k in np.flatnonzero(chosen & (multipliers.imag >= 0) & (abs(multipliers) > FAINTEST_MODE)):
        motion = "longitudinal" if 2 * shares[LONGITUDINAL, k].sum() > of_body[k] else "lateral"
        multiplier = complex(multipliers[k])
        rate = complex(np.log(multiplier) / period)
        found.append(Mode(motion if mirrored else "coupled", multiplier, rate))
    return tuple(sorted(found, key=lambda m: (m.motion != "longitudinal", -abs(m.multiplier))))
