"""Fly a controller through whole episodes, and score them on the env's own terms."""

import itertools
import math
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from flapenv.engine import layout as row
from flapenv.engine.measure import End
from flapenv.engine.rows import COLUMNS
from flapenv.envs.core import Core
from flapenv.learned.loads import SCORE
from flapenv.tasks.base import END, ERROR, REWARD
from flapenv.tasks.flight import Flight
from flapenv.tasks.signals import SignalTask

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


class _Errors:
    """The tracking error at each sample of the latest step, as (samples, envs).

    A flight's is taken at every sample, because a policy can time its stroke so that the body's
    ripple crosses zero just when a step ends. A signal task's is a mean over the step already.
    """

    def __init__(self, core: Core) -> None:
        self._core, self._targets = core, {}
        if isinstance(core.task, Flight):
            targets = core.task.references(np.arange(core.size), core.sample_limit + 1)
            columns = {name: k for k, name in enumerate(COLUMNS)}
            self._targets = {columns[f"position_{name[-1]}"]: v for name, v in targets.items()}
            core.engine.keep_rows(np.arange(core.size), core.step_samples)

    def of(self, step: int) -> NDArray[np.float64]:
        core = self._core
        if not self._targets:
            return core.scores[None, :, ERROR]
        first, rows = step * core.step_samples + 1, core.engine.rows.data
        samples = np.arange(first, min(first + core.step_samples, core.sample_limit + 1))
        slots = samples % core.step_samples
        offsets = [rows[:, slots, k] - target[:, samples] for k, target in self._targets.items()]
        return np.asarray(np.linalg.norm(np.array(offsets, float), axis=0).T)


def fly(core: Core, pilot: Callable[[Any], Any], first_seed: int) -> Episodes:
    """One episode in each env, from a new controller. Each figure has a value for each episode,
    but only the rates and the return mean anything for one that crashed.
    """
    core.reset(core.everyone, first_seed + np.arange(core.size))
    steps, rewards, total, squares, work, changes, strayed = np.zeros((7, core.size))
    errors, count, last = _Errors(core), 0, None
    beat = core.engine.sample_rate / core.engine.vehicles[0].stroke.frequency
    each = 1 if isinstance(core.task, Flight) else core.step_samples
    last_beat: deque[NDArray[np.float64]] = deque(maxlen=max(1, round(beat / each)))
    for step in itertools.count():
        if not (flying := ~core.ended).any():
            break
        actions = pilot(core.observations)
        core.step(actions)
        sound = core.scores[:, END] <= End.TIME_LIMIT  # the rest may hold anything
        error = np.where(sound, errors.of(step), 0)
        last_beat.extend(error)
        count += len(error)
        total += error.sum(axis=0)
        squares += np.square(error).sum(axis=0)
        work += np.where(sound, core.engine.get(row.SUM_POWER), 0)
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
