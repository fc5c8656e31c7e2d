"""What every controller looks like: classic, learned or a user's own."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from flapenv.arrays import Mask, Singles
from flapenv.envs.common import live_cores
from flapenv.envs.core import Core

MUCH_NEARER = 0.1  # than to its own env's: an observation that is, is another env's
STILL_CALLS = 3  # so is one that changes at this many calls in a row, while that env stands still


@runtime_checkable
class Controller(Protocol):
    """Any object with these two methods. Actions run from -1 to 1.

    One that plans ahead may add `chunk(observations)`, which returns (envs, commands, actions) with
    the commands one env step apart. A `Loop` can then play them.
    """

    def reset(self, mask: ArrayLike | None = None) -> None:
        """The next observation of these envs, or of all, is the first of an episode."""

    def __call__(self, observation: ArrayLike) -> Singles:
        """One action for one observation, or (envs, actions) for (envs, observations)."""


class BatchController(ABC):
    """The protocol's checks, for controllers that think in batches.

    It works out which env its observations come from, even if a user has added noise to them, and
    so notices that env's resets and restores by itself.
    """

    horizon = 1  # commands in a chunk
    reads_env: ClassVar[bool] = False  # if so, it refuses the observations of any other env

    def __init__(self, core: Core) -> None:
        self.size = core.size
        self._names = core.observation_names
        self._fresh = np.ones(core.size, bool)
        self._source: Core | None = core  # the env that it is flying, if that is known
        self._episodes = core.episodes.tobytes()
        self._last, self._still = (b"", b""), 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) if self.reads_env else vars(self) | {"_source": None}

    def reset(self, mask: ArrayLike | None = None) -> None:
        chosen = np.ones(self.size, bool) if mask is None else np.atleast_1d(mask)
        if chosen.shape != (self.size,) or chosen.dtype != bool:
            raise ValueError(
                f"mask must be {self.size} booleans, not {chosen.dtype} {chosen.shape}"
            )
        self._fresh |= chosen

    def __call__(self, observation: ArrayLike) -> Singles:
        values = np.ascontiguousarray(observation, np.float32)
        actions = self.act(self._receive(values), self._fresh)
        self._fresh[:] = False
        return actions[0] if values.ndim == 1 else actions

    def chunk(self, observations: ArrayLike) -> Singles:
        """Like a call, but for the later env steps too: (envs, commands, actions) for a batch."""
        values = np.ascontiguousarray(observations, np.float32)
        plans = self.plan(self._receive(values), self._fresh)
        self._fresh[:] = False
        return plans[0] if values.ndim == 1 else plans

    def _receive(self, values: Singles) -> Singles:
        """Check an observation, mark the envs in which an episode has begun, and give a batch."""
        batch = values[None] if values.ndim == 1 else values
        if batch.shape != (self.size, len(self._names)):
            raise ValueError(
                f"this controller was made for {self.size} env(s) that observe "
                f"{', '.join(self._names)}; it got shape {values.shape}"
            )
        source = self._source_of(batch)
        if source is not self._source:
            if self.reads_env:
                raise ValueError(
                    "this controller reads the env that it was made for, and these observations "
                    "are not that env's: make a controller for each env"
                )
            self._source = source
            if source:
                self._fresh |= source.engine.clock == 0
                self._episodes = source.episodes.tobytes()
        if source and (episodes := source.episodes.tobytes()) != self._episodes:
            self._fresh |= source.episodes != np.frombuffer(self._episodes, np.int64)
            self._episodes = episodes
        return batch

    def _source_of(self, batch: Singles) -> Core | None:
        own, given = self._source, batch.tobytes()
        if own and (own.landed or given == own.observations.tobytes()):
            self._still = 0
            return own
        flying, limit = None, 0.0
        if own and own.episodes.any():
            moment = own.episodes.tobytes() + own.engine.clock.tobytes()
            self._still = self._still + (given != self._last[1]) if moment == self._last[0] else 0
            self._last = (moment, given)
            if self._still < STILL_CALLS:
                flying, limit = own, MUCH_NEARER * _distance(batch, own)
        for core in live_cores():
            alike = core.size == self.size and core.observation_names == self._names
            if alike and core.episodes.any() and (distance := _distance(batch, core)) <= limit:
                flying, limit = core, distance
        return flying

    def plan(self, observations: Singles, fresh: Mask) -> Singles:
        """(envs, horizon, actions), whose first command is the one that `act` gives."""
        return self.act(observations, fresh)[:, None]

    @abstractmethod
    def act(self, observations: Singles, fresh: Mask) -> Singles:
        """New actions in [-1, 1]. `fresh` marks the envs that have just begun an episode."""


def _distance(batch: Singles, core: Core) -> float:
    return float(np.linalg.norm(batch - core.observations))
