"""What trim, gradients and controller design need of a trained load model."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Protocol

from flapenv.arrays import Reals

if TYPE_CHECKING:
    from flapenv.engine.backend import Backend
    from flapenv.engine.batch import Engine

# What is added to the blade elements' loads, and held through a sample.
RESIDUAL_LOADS = (
    "residual_force",
    "residual_moment",
    "residual_force_body",
    "residual_moment_body",
)
# All that a load model carries from one sample to the next.
SURROGATE_STATE = ("load_memory", *RESIDUAL_LOADS)


class LoadSurrogate(Hashable, Protocol):
    """A trained load model, apart from any batch. Two with the same weights are equal."""

    @property
    def name(self) -> str:
        """What messages call it."""

    @property
    def sample_period(self) -> float:
        """The seconds between the samples that it learned from."""

    @property
    def starting(self) -> Reals:
        """The matrix from one side's inputs at the start of a flight to that side's memory."""

    def attach(self, engine: "Engine") -> "Backend":
        """Add its fields to an engine, and return the backend that would fly with it there."""

    def lay_out(self, steps: Any, engine: "Engine") -> None:
        """Describe its network to a builder that has the methods of `network.Steps`."""
