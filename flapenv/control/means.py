"""The means over an env step, for a model that flies stretches of any length.

An engine averages over whatever it was last asked to fly. But a task observes the mean over one env
step, and half a wingbeat's mean acceleration is nothing like that of a quarter, or of ten.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from flapenv.arrays import Indices, Mask, Singles
from flapenv.engine.batch import Engine
from flapenv.engine.fields import FIELDS

KEPT_STRETCHES = 6  # which cover a step, unless readings come at very uneven times


class _Stretch(NamedTuple):
    """One flight of each vehicle, between these clocks."""

    first: Indices
    last: Indices
    means: dict[str, Singles]


class StepMeans:
    """Puts the `observed` means together from a model's latest stretches of flight.

    They are exact if one of those stretches begins an env step before the model's clock.
    """

    def __init__(self, model: Engine, observed: Collection[str], step_samples: int) -> None:
        averaged = (f"mean_{field.name}" for field in FIELDS if field.averaged)
        self.names = [name for name in averaged if name in observed]
        self.stretches: tuple[_Stretch, ...] = ()
        self._model = model
        self._step_samples = step_samples

    def forget(self, mask: Mask) -> None:
        for stretch in self.stretches:
            stretch.last[mask] = 0

    def note(self, first: Indices) -> None:
        """The model has just flown from the clocks `first`."""
        means = {name: self._model.get(name) for name in self.names}
        latest = _Stretch(first, self._model.clock.copy(), means)
        self.stretches = (*self.stretches, latest)[-KEPT_STRETCHES:]

    def shift(self, name: str, change: Singles) -> None:
        """Correct a quantity's past, as its present has been corrected."""
        for stretch in self.stretches:
            stretch.means[name] += change

    def write(self) -> None:
        """Give the model its means. A vehicle that has not flown keeps those of its launch."""
        if not (self.names and self.stretches):
            return
        latest = self.stretches[-1]
        if not ((latest.last - latest.first) % self._step_samples).any():
            return  # each has just flown a whole step or nothing, so the engine's means are right
        begins = self._model.clock - self._step_samples
        counts = np.array([each.last - np.maximum(each.first, begins) for each in self.stretches])
        counts = counts.clip(min=0)
        flown = np.flatnonzero(counts.any(axis=0))
        for name in self.names:
            # Whatever does not count may be of an earlier episode, which diverged.
            means = np.nan_to_num([each.means[name][flown] for each in self.stretches])
            weights = counts[:, flown] / counts[:, flown].sum(axis=0)
            self._model.set(name, np.einsum("sn,sn...->n...", weights, means), flown)
