"""Mend a regulator's gains on the trim's exact linearisation, where they have too little margin.

The regulator is designed on the mean over a wingbeat, in which the wake has settled. In a real flow
the wake lags, and takes away most of the damping in roll. The feedback that must make up for it
acts half a beat late, so the loop rings or swings between the actions' limits.

Here the same law, with the same cost, is optimised on the loop as it is flown (Levine and Athans
1970). The cost is summed over the nominal feedback and a stronger one, which gives the margin.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from flapenv.arrays import Floats
from flapenv.control.law import Design
from flapenv.engine.trim.stability import PARTS, Periodic

# Our choices.
GAIN_MARGIN = 1.5
STEPS_PER_BEAT = 2  # any other rate gives the law the same delay, since it averages over a beat
_ITERATIONS = 60
_SLOWEST_RINGING = 8  # beats in a period. A slower motion is no fault of the delay.
_MOST_RINGING = 0.8  # of it may be left after a beat, since the model's damping is uncertain too


class Cost(NamedTuple):
    """The regulator's, over a flight from each of the observed states' costly errors."""

    units: Floats  # of each of the gain's columns
    errors: Floats  # the weight of each one's square, in those units
    effort: Floats  # that of each action's
    beats: int  # of a flight


class _Step(NamedTuple):
    """Over one step, the loop's state z becomes `free @ z + driven @ actions`."""

    free: Floats
    driven: Floats


class ExactLoop:
    """A law's loop with the periodic plant. The law observes the body's `states`.

    The loop's state is the plant's, the last reading, the integrals and the lags. Readings may fall
    anywhere in the stroke, so the loop is followed from two phases of it.
    """

    def __init__(self, plant: Periodic, design: Design, states: list[int]) -> None:
        self._states = states
        sizes = [len(plant.scale), len(states), len(design.integrated), len(design.lagged)]
        own, last, integrals, lags = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1])
        reading = own[states]
        for (_, sideways, yaw), along in zip(design.turned, design.along_nose, strict=True):
            reading[sideways] -= along * reading[yaw]
        mean = (reading + last) / STEPS_PER_BEAT
        self._memory = np.vstack([mean, integrals, lags])  # what the gain multiplies
        self._starts = (own[states] + last).T
        fading = design.fading[:, None]
        summed = integrals + mean[design.integrated] / STEPS_PER_BEAT
        remembered = lags.T @ ((1 - fading) * np.eye(len(design.action))[design.lagged])

        def step(first: int) -> _Step:
            a, b = plant.over(first, parts)
            return _Step(
                np.vstack([a @ own, reading, summed, fading * lags]), own.T @ b + remembered
            )

        parts = PARTS // STEPS_PER_BEAT
        self._beats = [
            [step(first) for first in range(phase, PARTS, parts)] for phase in (0, parts // 2)
        ]

    def rings(self, gain: Floats) -> bool:
        """Whether a quick oscillation lasts under this gain, if it is stronger by the margin."""
        feedback = GAIN_MARGIN * gain @ self._memory
        for beat in self._beats:
            steps = [step.free - step.driven @ feedback for step in reversed(beat)]
            multipliers = np.linalg.eigvals(np.linalg.multi_dot(steps))
            quick = abs(np.angle(multipliers)) > math.tau / _SLOWEST_RINGING
            if (abs(multipliers[quick]) > _MOST_RINGING).any():
                return True
        return False

    def refined(self, gain: Floats, cost: Cost) -> Floats:
        """The gain of least cost, sought from this one. A column of zeros stays so."""
        used = gain.any(axis=0)

        def objective(numbers: Floats) -> tuple[float, Floats]:
            value, gradient = self._cost(numbers.reshape(gain.shape), cost)
            # In its logarithm, the cost of an unstable loop is no cliff.
            return math.log(value), (gradient * used).ravel() / value

        start = (gain * cost.units).ravel()
        options = {"maxiter": _ITERATIONS, "maxcor": 30}
        found = minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
        return np.asarray(found.x.reshape(gain.shape) / cost.units)

    def _cost(self, scaled_gain: Floats, cost: Cost) -> tuple[float, Floats]:
        """With its gradient, by the adjoint. Each column of a state is one flight."""
        memory = self._memory / cost.units[:, None]
        observed = len(self._states)
        starts = (self._starts * cost.units[:observed])[:, cost.errors[:observed] > 0]
        strength = np.repeat([1, GAIN_MARGIN], starts.shape[1])
        errors, effort = cost.errors[:, None], cost.effort[:, None]
        value = 0.0
        gradient = np.zeros(scaled_gain.shape)
        for beat in self._beats:
            state = np.tile(starts, 2)
            flown = []
            for step in beat * cost.beats:
                seen = memory @ state
                actions = -scaled_gain @ seen
                value += (errors * seen**2).sum() + (effort * actions**2).sum()
                state = step.free @ state + step.driven @ (strength * actions)
                flown.append((step, seen, actions))
            by_state = np.zeros(state.shape)
            for step, seen, actions in reversed(flown):
                by_actions = 2 * effort * actions + strength * (step.driven.T @ by_state)
                by_seen = 2 * errors * seen - scaled_gain.T @ by_actions
                by_state = step.free.T @ by_state + memory.T @ by_seen
                gradient -= by_actions @ seen.T
        return value, gradient
