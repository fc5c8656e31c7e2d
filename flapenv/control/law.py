"""The classic controller's law: its numbers, its memory and its step."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flapenv.arrays import Floats, Indices, Mask, Singles
from flapenv.control.arithmetic import atan2, cos, floor, least, most, sin
from flapenv.engine.batch import SAMPLES_PER_BEAT
from flapenv.kernels.jit import inline, kernel


class Design(NamedTuple):
    """The numbers of a control law, for one length of step."""

    action: Floats  # at trim
    ripple: Floats  # (49, states) of the trimmed flight, by phase from 0 to 2 pi
    gain: Floats  # (actions, states + integrals + lags)
    bound: Floats  # (states,) on the errors
    integrated: NDArray[np.int64]  # the states whose errors are summed
    lagged: NDArray[np.int64]  # the actions whose past is kept, as its departure from trim
    fading: Floats  # the share of each such past that outlasts an env step
    # With a free heading: (vectors, 3), the states of each level vector's x and y and of the yaw,
    turned: NDArray[np.int64]
    along_nose: Floats  # and the part of each vector's target that turns with the nose


class Law:
    """A design with its memory. `columns` are the observations of its states, then of the phase."""

    def __init__(
        self, design: Design, columns: list[int], beats_per_step: float, size: int
    ) -> None:
        self.design = design
        self.columns = np.array(columns)
        self.beats_per_step = beats_per_step
        steps_in_beat = max(1, round(1 / beats_per_step))
        self.recent = np.zeros((size, steps_in_beat, len(design.bound)))
        # As the gain's columns, and then how many of `recent` are filled.
        self.memory = np.zeros((size, design.gain.shape[1] + 1))

    def __call__(self, observations: Singles, fresh: Mask) -> Singles:
        actions = np.empty((len(observations), len(self.design.action)), np.float32)
        state = (self.recent, self.memory)
        _act(self.design, self.columns, self.beats_per_step, observations, fresh, *state, actions)
        return actions


@inline
def place_in_beat(observation: Singles, columns: Indices) -> tuple[float, float]:
    """The row of the design's ripple before the stroke's phase, and the share of a row beyond."""
    turn = atan2(observation[columns[-1]], observation[columns[-1] + 1]) / (2 * math.pi)
    place = (turn - floor(turn)) * SAMPLES_PER_BEAT
    row = floor(least(SAMPLES_PER_BEAT - 1.0, most(0.0, place)))
    return row, place - row


@inline
def regulate(
    design: Design,
    columns: Indices,
    beats_per_step: float,
    row: int,
    share: float,
    observation: Singles,
    recent: Floats,
    memory: Floats,
    action: Singles,
) -> None:
    """One vehicle's step, from a `recent` and a `memory` that begin at zero.

    `row` and `share` are its `place_in_beat`. `flapenv embed` runs this on symbols to write its C,
    so it must not branch on a value.
    """
    window, states = recent.shape
    filled = len(memory) - 1  # the place of that count
    memory[filled] = least(memory[filled] + 1, window)
    for k in range(states):
        for slot in range(window - 1, 0, -1):
            recent[slot, k] = recent[slot - 1, k]
        recent[0, k] = observation[columns[k]]
    for k in range(len(design.turned)):  # into the axes of a heading that is free
        x, y, yaw = design.turned[k, 0], design.turned[k, 1], design.turned[k, 2]
        heading = recent[0, yaw] - design.ripple[row, yaw]
        forward, left = recent[0, x] + design.along_nose[k], recent[0, y]
        recent[0, x] = cos(heading) * forward + sin(heading) * left - design.along_nose[k]
        recent[0, y] = cos(heading) * left - sin(heading) * forward
    for k in range(states):
        recent[0, k] -= (1 - share) * design.ripple[row, k] + share * design.ripple[row + 1, k]
        total = recent[0, k]
        for slot in range(window - 1, 0, -1):
            total += recent[slot, k]
        memory[k] = least(most(total / memory[filled], -design.bound[k]), design.bound[k])
    largest = 0.0
    for index in range(len(action)):
        wanted = design.action[index]
        for k in range(filled):
            wanted -= design.gain[index, k] * memory[k]
        largest = most(largest, abs(wanted))
        action[index] = least(most(wanted, -1.0), 1.0)
    for k in range(len(design.lagged)):
        index = design.lagged[k]
        at = states + len(design.integrated) + k
        memory[at] += (1 - design.fading[k]) * (action[index] - design.action[index] - memory[at])
    for k in range(len(design.integrated)):  # beyond twice their range, these would wind up
        memory[states + k] += (largest < 2) * beats_per_step * memory[design.integrated[k]]


@kernel
def _act(
    design: Design,
    columns: Indices,
    beats_per_step: float,
    observations: Singles,
    fresh: Mask,
    recent: Floats,
    memory: Floats,
    actions: Singles,
) -> None:
    for n in range(len(observations)):
        if fresh[n]:
            recent[n] = 0.0
            memory[n] = 0.0
        seen = observations[n]
        row, share = place_in_beat(seen, columns)
        regulate(
            design, columns, beats_per_step, int(row), share, seen, recent[n], memory[n], actions[n]
        )
