"""Fly a controller through whole episodes, and score them on the env's own terms."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from flapenv.engine.ends import End
from flapenv.envs.core import Core
from flapenv.learned.loads import SCORE
from flapenv.tasks.running import END, ERROR, REWARD

# Held-out episodes have seeds below the first of these.
VALIDATION_SEEDS, TRAINING_SEEDS = 2**60, 2**61
Episodes = dict[str, NDArray[np.float64]]


def tolerance(core: Core) -> float:
    """The error within which a successful episode ends, in the task's units."""
    return core.task.tolerance(core.engine.vehicles[0]) or math.inf


def fly(core: Core, pilot: Callable[[Any], Any], first_seed: int) -> Episodes:
    """One episode in each env, from a new controller. Each figure has a value for each episode,
    but only the rates and the return mean anything for one that crashed.
    """
    core.reset(core.everyone, first_seed + np.arange(core.size))
    steps, rewards, total, squares, work, changes, strayed = np.zeros((7, core.size))
    count, last, core.runner.every_sample = np.zeros(core.size), None, True
    beat = core.engine.sample_rate / core.engine.vehicles[0].stroke.frequency
    last_beat: deque[NDArray[np.float64]] = deque(maxlen=max(1, round(beat / core.step_samples)))
    while (flying := ~core.ended).any():
        actions = pilot(core.observations)
        core.step(actions)
        sound = core.scores[:, END] <= End.TIME_LIMIT  # the rest may hold anything
        error, flown = np.where(sound, core.scores[:, ERROR], 0), core.engine.get("flown")
        last_beat.append(error)
        count += flown
        total += flown * error
        squares += flown * error**2
        work += np.where(sound, flown * core.engine.get("mean_servo_power"), 0)
        steps += flying
        rewards += flying * core.scores[:, REWARD]
        strayed += flying & (core.details().get(SCORE, 0.0) > 1)
        changes += 0 if last is None else np.square(actions - last).mean(axis=1)
        last = actions
    survived = core.scores[:, END] == End.TIME_LIMIT
    final = np.sqrt(np.square(last_beat).mean(axis=0))
    episodes = {
        "success_rate": survived & (final < tolerance(core)),
        "survival_rate": survived,
        "return": rewards,
        "mean_error": total / count,
        "rms_error": np.sqrt(squares / count),
        "final_error": final,
        "energy_j": work * core.engine.sample_period,
        "action_change": np.sqrt(changes / np.maximum(steps - 1, 1)),
    }
    return episodes | ({SCORE: strayed / steps} if SCORE in core.details() else {})


def summarise(episodes: Episodes) -> dict[str, float]:
    """Means with 95% intervals: Wilson's for the rates, and Student's for the rest.

    A crash cuts errors and energy short, so those are of the episodes that survived.
    """
    summary: dict[str, float] = {}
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
