"""The range of inputs that a forecaster has learned from: how large, how lively and how smooth."""

import numpy as np
from numpy.typing import NDArray

from surrogates.data import Floats, Split

MEMORY = 32  # rows over which a signal's mean and liveliness are averaged
SETTLING = 2 * MEMORY  # rows before which a signal may be quieter than any that was learned
TAIL, SLACK = 1e-4, 0.15  # the share of rows that is cut at each end; of the range, what is added
EPISODES = 512


class Watch:
    """Follows n normalised signals a row at a time. `memory` has a column for each."""

    def __init__(self, count: int, channels: int) -> None:
        # The latest value, its change, its mean, and the mean sizes of its change and its bend.
        self.memory = np.zeros((5, count, channels), np.float32)

    def reset(self, rows: Floats, mask: NDArray[np.bool_]) -> None:
        self.memory[:, mask] = 0
        self.memory[0, mask] = self.memory[2, mask] = rows[mask]

    def step(self, rows: Floats, mask: NDArray[np.bool_]) -> None:
        old, change = self.memory, rows - self.memory[0]
        new = np.stack([rows, change, rows, np.abs(change), np.abs(change - old[1])])
        new[2:] = old[2:] + (new[2:] - old[2:]) / MEMORY
        np.copyto(old, new, where=mask[:, None])

    def outside(self, envelope: Floats, settled: NDArray[np.bool_]) -> NDArray[np.bool_]:
        low, high = envelope[:, :, None]
        below = self.memory < low
        below[3:] &= settled[:, None]
        return np.asarray((below | (self.memory > high)).any(axis=(0, 2)))


def fit_envelope(split: Split, slack: float = SLACK) -> Floats:
    """(2, 5, channels): the lowest and the highest of each of a `Watch`'s figures."""
    firsts, step = np.cumsum(split.lengths) - split.lengths, -(-len(split.lengths) // EPISODES)
    firsts, lengths = firsts[::step], split.lengths[::step].clip(max=4096)
    watch, seen = Watch(len(firsts), split.inputs.shape[1]), []
    watch.reset(split.inputs[firsts], lengths > 0)
    for row in range(lengths.max()):
        watch.step(split.inputs[firsts + np.minimum(row, lengths - 1)], row < lengths)
        seen.append(watch.memory[:, row < lengths])
    low, high = np.quantile(np.concatenate(seen, axis=1), [TAIL, 1 - TAIL], axis=1)
    settled = np.concatenate(seen[SETTLING:] or seen, axis=1)
    quietest = np.quantile(settled[3:], TAIL, axis=1) / (1 + 2 * slack)
    low, high = low - slack * (high - low), high + slack * (high - low)
    low[3:] = quietest
    return np.asarray(np.stack([low, high]) + np.reshape([-1e-5, 1e-5], (2, 1, 1)), np.float32)
