"""Fly a controller through whole episodes, and score them on the env's own terms."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from flapenv.engine import layout as row
from flapenv.engine.measure import End
from flapenv.envs.core import Core
from flapenv.envs.tasks.base import END, ERROR, REWARD
from flapenv.envs.tasks.flight import Flight
from flapenv.envs.tasks.signals import SignalTask
from flapenv.plugins.loads import SCORE

# Held-out episodes have seeds below the first of these.
VALIDATION_SEEDS, TRAINING_SEEDS = 2**60, 2**61
Episodes = dict[str, NDArray[np.float64]]


def tolerance(core: Core) -> float:
    """The error within which a successful episode ends, in the task's units.

    It is 2/7 of a wing length, which is 2 cm for the hummingbird; or half the error at which a
    signal task's reward halves.
    """
    vehicle = core.engine.vehicles[0]
    if isinstance(core.task, SignalTask):
        return core.task._unit(vehicle) / 2
    return round(2 / 7 * vehicle.wing.length, 9)


def fly(core: Core, pilot: Callable[[Any], Any], first_seed: int) -> Episodes:
    """One episode in each env, from a new controller. Each figure has a value for each episode."""
    core.reset(core.everyone, first_seed + np.arange(core.size))
    steps, rewards, errors, squares, work, changes, strayed = np.zeros((7, core.size))
    final, last = np.zeros(core.size), None
    # A signal is judged over its last wingbeat, since one sample of it says little.
    beat = core.engine.sample_rate / core.engine.vehicles[0].stroke.frequency
    ending = 1 if isinstance(core.task, Flight) else max(1, round(beat / core.step_samples))
    whole = math.ceil(core.sample_limit / core.step_samples)
    for step in range(whole):
        if not (flying := ~core.ended).any():
            break
        actions = pilot(core.observations)
        core.step(actions)
        steps += flying
        rewards += flying * core.scores[:, REWARD]
        errors += flying * core.scores[:, ERROR]
        squares += flying * core.scores[:, ERROR] ** 2
        if step >= whole - ending:
            final += core.scores[:, ERROR] ** 2 / min(ending, whole)
        sound = flying & (core.scores[:, END] != End.DIVERGED)
        work += np.where(sound, core.engine.get(row.SUM_POWER), 0)
        strayed += flying & (core.details().get(SCORE, 0.0) > 1)
        changes += 0 if last is None else flying * np.square(actions - last).mean(axis=1)
        last = actions
    survived = core.scores[:, END] == End.TIME_LIMIT
    episodes = {
        "success_rate": survived & (np.sqrt(final) < tolerance(core)),
        "survival_rate": survived,
        "return": rewards,
        "mean_error": errors / steps,
        "rms_error": np.sqrt(squares / steps),
        "final_error": np.sqrt(final),
        "energy_j": work * core.engine.sample_period,
        "action_change": np.sqrt(changes / np.maximum(steps - 1, 1)),
    }
    return episodes | ({SCORE: strayed / steps} if SCORE in core.details() else {})


def summarise(episodes: Episodes) -> dict[str, float]:
    """Means with 95% intervals: Wilson's for the rates, and Student's for the rest.

    A crash cuts errors and energy short, so those are of the episodes that survived.
    """
    summary = {}
    for name, values in episodes.items():
        if name.endswith("_rate"):
            test = stats.binomtest(int(values.sum()), len(values))
            mean, (low, high) = values.mean(), test.proportion_ci(method="wilson")
        else:
            kept = values if name in ("return", SCORE) else values[episodes["survival_rate"] > 0]
            mean, count = kept.mean() if len(kept) else math.nan, len(kept)
            error = kept.std(ddof=1) / math.sqrt(count) if count > 1 else math.nan
            spread = stats.t.ppf(0.975, count - 1) * error
            low, high = mean - spread, mean + spread
        summary |= {name: float(mean), f"{name}_low": float(low), f"{name}_high": float(high)}
    return summary
