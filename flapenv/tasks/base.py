"""A task draws the start, observes and rewards. The engine flies, and applies the task's limits."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from flapenv.engine import layout as row
from flapenv.engine.batch import Engine
from flapenv.engine.layout import Block
from flapenv.engine.measure import End
from flapenv.engine.memory import Mask
from flapenv.jit import inline
from flapenv.vehicles.vehicle import Vehicle

Seeds = NDArray[np.int64]
Scores = NDArray[np.float64]  # (envs, 3 + terms): `End`, reward, tracking error, reward terms
END, REWARD, ERROR, TERMS = range(4)


class Task(ABC):
    """A subclass's keyword-only arguments become keywords of its env."""

    vehicle: ClassVar[str]  # the defaults of the env's keywords
    action: ClassVar[str]
    mount: ClassVar[str] = "free"

    error_units: ClassVar[str]  # of the tracking error
    observation_names: tuple[str, ...]
    reward_terms: tuple[str, ...]  # at least 0 each, and at most 1 together

    def __init__(self, engine: Engine, samples: int) -> None:
        """`samples` is the length of a whole episode."""
        self.engine, self.samples = engine, samples

    @staticmethod
    @abstractmethod
    def default_samples(vehicle: Vehicle, sample_rate: float) -> int: ...

    @abstractmethod
    def start(self, mask: Mask, seeds: Seeds) -> None:
        """Write the start of the masked vehicles, which stand at rest at the origin."""

    @abstractmethod
    def observe(
        self, flat: Block, mask: Mask, step_samples: int, observations: Block, scores: Scores
    ) -> None:
        """Fill the masked rows from these blocks: the engine's, past ones, or a model's."""

    @abstractmethod
    def absorb(self, model: Engine, observations: Block) -> None:
        """The reverse: write whatever state the observations tell of into a model."""

    @abstractmethod
    def references(self, envs: NDArray[np.int64], rows: int) -> dict[str, Block]:
        """The goal of these envs' current episodes as (envs, rows) channels."""


@inline
def closeness(squared_error: float, scale: float) -> float:
    """1 without error, one half at `scale`, and never flat, so there is always a way uphill."""
    return 1 / (1 + squared_error / (scale * scale))


@inline
def open_score(flat: Block, at: int, scores: Scores, n: int) -> bool:
    """Start one env's score at zero. False if it diverged, and so keeps its last observation."""
    for k in range(scores.shape[1]):
        scores[n, k] = 0.0
    scores[n, END] = flat[at + row.ENDED]
    return bool(scores[n, END] != End.DIVERGED.value)


@inline
def close_score(flat: Block, at: int, scores: Scores, n: int, step_samples: int) -> None:
    """Sum the terms. A short last step earns its share, and a crash earns nothing."""
    crashed = scores[n, END] > End.TIME_LIMIT.value
    share = 0.0 if crashed else flat[at + row.SUM_COUNT] / step_samples
    total = 0.0
    for k in range(TERMS, scores.shape[1]):
        scores[n, k] *= share
        total += scores[n, k]
    scores[n, REWARD] = np.float32(total)  # as a recording holds it
