"""Find a model's lags, weights, bounds and trim from the logs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy

from surrogates.logged.equations import BAND_HZ, Equations, foreseen, low_pass
from surrogates.logged.logs import GRAVITY, Doubles, Stretch
from surrogates.logged.model import LoggedDynamics, lagged, terms

LAGS_S = np.geomspace(0.0025, 0.32, 15)  # to choose from
# Where logs say little, a lag stays near our estimate for a small servo. For all lags to move an
# octave from it, the misfit must fall by its own standard error: sqrt(6 equations x 2 / 60 tests).
USUAL_LAG_S, OCTAVE_COST = 0.04, 0.45
LAG_SEARCH_S = 600  # of flight, after which further stretches are left out of that search
VELOCITY_HZ = 3.0  # our estimate of the frequency above which a logged velocity is mostly noise
CORRELATED_S = 0.15  # our estimate of the logged time that holds one independent error
SHRINKINGS = 20
MARGIN = 0.25  # of the logged span, by which the bounds lie outside it
MIN_SPANS = (0.2, 0.2, 0.002)  # of a velocity in m/s, a spin in rad/s and a command


def identify(model: LoggedDynamics, stretches: Sequence[Stretch]) -> None:
    """Fill in the model's dynamics, and the bounds within which they hold."""
    own, count = model.numbers, len(model.description.commands)
    own["mean_commands"][:] = np.vstack([s.commands for s in stretches]).mean(axis=0)
    own["lags"][:] = _choose_lags(stretches, own["mean_commands"])
    columns = np.arange(model.description.width)
    errors = sum(len(s) * s.period for s in stretches) / CORRELATED_S
    groups = _equations(stretches, lambda s, velocity: terms(velocity, s.spin[:-1], model.felt(s)))
    for axis in range(6):
        fit = groups[axis // 3].fit(axis % 3, 3 + columns)
        # A curved term is kept only as far as the logs show it: automatic relevance determination.
        weights, noise = fit.weights(), (columns >= 7 + count) * fit.squares / errors
        for _ in range(SHRINKINGS):
            weights = fit.weights(noise / (weights**2 + 1e-12))
        own["weights"][axis] = weights

    felt = np.vstack([model.felt(s) for s in stretches])
    own["directions"][:] = np.linalg.eigh(felt.T @ felt)[1]
    motion = np.vstack([steady_motion(model, s) for s in stretches])
    low, high = np.quantile(motion, [0.0005, 0.9995], axis=0)
    spare = MARGIN * np.maximum(high - low, np.repeat(MIN_SPANS, (3, 3, count)))
    own["bounds"][:] = low - spare, high + spare


def steady_motion(model: LoggedDynamics, stretch: Stretch) -> Doubles:
    """What `bounds` limits. Velocity and spin are rid of the wingbeat and the tracker's noise."""
    motion = np.hstack([stretch.body_velocity, stretch.spin])[:-1]
    commands = model.felt(stretch) @ model.numbers["directions"]
    return np.hstack(
        [scipy.signal.sosfiltfilt(low_pass(BAND_HZ, stretch.period), motion, axis=0), commands]
    )


def trim(model: LoggedDynamics, stretches: Sequence[Stretch]) -> tuple[Doubles, float]:
    """The commands of steady flight, and its speed: a hover, if the logs come near one."""
    own = model.numbers
    velocity = np.vstack([steady_motion(model, s)[:, :3] for s in stretches])
    low, high = own["bounds"][:, :3]
    if (low > 0).any() or (high < 0).any():
        return own["mean_commands"], float(np.linalg.norm(velocity.mean(axis=0)))
    spread = own["directions"] * np.ptp(own["bounds"][:, 6:], axis=0)  # go where the logs went
    rest, effects = own["weights"][:, 0], own["weights"][:, 7 : 7 + len(spread)] @ spread
    change = np.zeros(len(spread))
    for _ in range(3):  # the force may lean, but it must equal the weight
        lift = np.sqrt(max(GRAVITY @ GRAVITY - np.square(rest + effects @ change)[:2].sum(), 0))
        change = np.linalg.lstsq(effects[2:], [lift, 0, 0, 0] - rest[2:], rcond=1e-4)[0]
    commands = own["directions"] @ np.clip(
        own["directions"].T @ spread @ change, *own["bounds"][:, 6:]
    )
    return (own["mean_commands"] + commands).clip(-1, 1), 0.0


def _choose_lags(stretches: Sequence[Stretch], means: Doubles) -> Doubles:
    """One command at a time, from the terms in which no command is multiplied."""
    count, first = len(means), 13  # columns come before the commands': 3 responses and 10 terms

    def candidates(s: Stretch, velocity: Doubles) -> Doubles:
        felt = [lagged(s.commands - means, np.full(count, lag), s.period) for lag in LAGS_S]
        return np.hstack([terms(velocity, s.spin[:-1], velocity[:, :0]), *felt])

    flown = np.cumsum([len(s) * s.period for s in stretches])
    groups = _equations(stretches[: 1 + int((flown < LAG_SEARCH_S).sum())], candidates)
    pasts = [group.past(np.r_[4:10, first : first + count]) for group in groups]

    def misfit(choice: Any) -> float:
        columns = np.r_[3:first, first + count * choice + np.arange(count)]
        left = [foreseen(groups[k // 3].fit(k % 3, columns), pasts[k // 3]) for k in range(6)]
        octaves = np.abs(np.log2(LAGS_S[choice] / USUAL_LAG_S)).mean()
        return float(np.log(np.add(left, 1e-30)).sum() + OCTAVE_COST * octaves)

    choices = np.arange(len(LAGS_S))[:, None]
    best = min(choices.repeat(count, axis=1), key=misfit)
    for command in range(count):
        best = min(np.where(np.arange(count) == command, choices, best), key=misfit)
    return np.asarray(LAGS_S[best])


def _equations(
    stretches: Sequence[Stretch], columns: Callable[[Stretch, Doubles], Doubles]
) -> list[Equations]:
    """Those of the forces and those of the moments: three responses, and then these `columns`.

    The moments get a smoothed velocity, whose noise would hide its effect. The forces must not,
    since smoothing would tell them the velocity to come.
    """
    forces, moments, period = [], [], stretches[0].period
    for s in stretches:
        smooth = scipy.signal.sosfiltfilt(low_pass(VELOCITY_HZ, period, 2), s.velocity, axis=0)
        forces.append(np.hstack([s.response[:, :3], columns(s, s.body_velocity[:-1])]))
        moments.append(np.hstack([s.response[:, 3:], columns(s, np.vecmat(smooth, s.axes)[:-1])]))
    return [Equations(forces, period), Equations(moments, period)]
