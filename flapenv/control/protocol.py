"""What every controller looks like: classic, learned or a user's own."""

from abc import ABC, abstractmethod
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flapenv.engine.layout import Mask
from flapenv.envs.core import Core

Floats = NDArray[np.float32]


@runtime_checkable
class Controller(Protocol):
    def reset(self, mask: ArrayLike | None = None) -> None:
        """The next observation of these envs, or of all, is the first of an episode."""

    def __call__(self, observation: ArrayLike) -> Floats:
        """One action for one observation, or (envs, actions) for (envs, observations)."""


class BatchController(ABC):
    """The protocol's checks, for controllers that think in batches."""

    horizon = 1  # commands in a chunk

    def __init__(self, core: Core) -> None:
        self.size = core.size
        self._names = core.observation_names
        self._fresh = np.ones(core.size, bool)

    def reset(self, mask: ArrayLike | None = None) -> None:
        chosen = np.ones(self.size, bool) if mask is None else np.atleast_1d(mask)
        if chosen.shape != (self.size,) or chosen.dtype != bool:
            raise ValueError(
                f"mask must be {self.size} booleans, not {chosen.dtype} {chosen.shape}"
            )
        self._fresh |= chosen

    def __call__(self, observation: ArrayLike) -> Floats:
        values = np.ascontiguousarray(observation, np.float32)
        batch = values[None] if values.ndim == 1 else values
        if batch.shape != (self.size, len(self._names)):
            raise ValueError(
                f"this controller was made for {self.size} env(s) that observe "
                f"{', '.join(self._names)}; it got shape {values.shape}"
            )
        actions = self.act(batch, self._fresh)
        self._fresh[:] = False
        return actions[0] if values.ndim == 1 else actions

    def chunk(self, observations: Floats) -> Floats:
        """Like a call on a batch, but with the commands for the later env steps too."""
        plans = self.plan(observations, self._fresh)
        self._fresh[:] = False
        return plans

    def plan(self, observations: Floats, fresh: Mask) -> Floats:
        """(envs, horizon, actions), whose first command is the one that `act` gives."""
        return self.act(observations, fresh)[:, None]

    @abstractmethod
    def act(self, observations: Floats, fresh: Mask) -> Floats:
        """New actions in [-1, 1]. `fresh` marks the envs that have just begun an episode."""
