"""A calibration problem: what least squares asks of each kind of measurement."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from flapenv.arrays import Floats, Indices, Mask
from flapenv.calibration.parameters import CandidateVehicle

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PARTS = 8  # of the data, and of the wingbeat
MIN_EFFECT = 3e-3  # of the load, that no other parameter explains: the accuracy of sampled motion
IN_TURN = "each of {} parts in turn, fitted to the others"


class Linearisation(NamedTuple):
    """The least-squares problem about one candidate.

    The augmented Jacobian X has a column for each free parameter, and then the residuals,
    measured - model. `products` holds X'X, which is the normal equations and the sum of squares.
    """

    # (parts of the data, second groups such as phases of the wingbeat, columns, columns)
    products: Floats
    cost: float  # what a better candidate lowers, in proportion to the squared residuals
    independent: float  # how many residuals there are, counting those that move together as one
    # From a step in the parameters, the `warm_start` of the candidate that it leads to.
    warm_start: Callable[[Floats], Floats | None] = lambda _: None


class Doubt(NamedTuple):
    """A reason not to trust a fit."""

    text: str
    unsafe: bool = False  # whether it makes the fitted numbers wrong, so that none may be written


class CalibrationProblem(ABC):
    """Measurements of one kind, and the model that predicts them from a vehicle."""

    kind: str
    names: list[str]  # of the quantities that are compared
    assumed: list[str]  # what stands in for things that were not measured
    defaults: list[str]  # the parameters to fit, unless the user names others
    extras: Mapping[str, float] = {}  # as in `FreeParameters`
    count: int  # of the episodes or rows that are fitted
    skipped = 0
    held_out: str  # in words
    parts: Indices | None = None  # of each row of `compare`, if no data are set aside
    floor = 0.0  # a parameter that explains a smaller sum of squares has no effect of its own
    precision = 0.05  # a parameter whose standard error is a larger share is not determined
    max_ratio = math.inf  # a parameter that would grow or shrink by more is left alone
    essential: tuple[str, ...] = ()  # ends of names: fitted unless holding them is more certain
    weakness = ""  # why the data may ask for such a change
    cost_tolerance = 0.1  # a step that gains less than this many squared residuals ends the search
    widening = 1.0  # of the standard errors, if a bias grows with them
    # These are changes of a free parameter.
    own_error = 0.0  # a bias of the method, which no scatter in the data shows
    step_tolerance = 2e-3  # a step this small is taken without a new linearisation
    difference_step = 0.01  # for the Jacobian
    trust_radius = 0.5  # of the first step

    @abstractmethod
    def linearise(
        self, candidates: Sequence[CandidateVehicle], steps: Floats, warm_start: Floats | None
    ) -> Linearisation:
        """Linearise about the first candidate. Each other one differs by one of the `steps`."""

    @abstractmethod
    def compare(self, candidates: Sequence[CandidateVehicle]) -> tuple[Floats, Floats]:
        """The data that test the fit (rows, names), and the model's (candidates, rows, names)."""

    @abstractmethod
    def draw(self, figure: Figure, measured: Floats, before: Floats, after: Floats) -> str:
        """Plot what `compare` gave, and return a caption."""

    @abstractmethod
    def suspects(self) -> str:
        """Say what to check if the fit is implausible."""

    def worsened(self, measured: Floats, before: Floats, after: Floats) -> bool:
        """Whether the fit fails the test of the latest `compare`."""
        return bool(np.linalg.norm(after - measured) > np.linalg.norm(before - measured))

    def reconsider(self) -> bool:
        """Whether a first fit's residuals call for another kind of linearisation."""
        return False

    def causes(self, fitted: Mask) -> list[Doubt]:
        """Faults in the set-up that the residuals of the latest linearisation point to.

        One is unsafe if it biases the parameters that are `fitted`.
        """
        return []

    def doubts(self) -> list[Doubt]:
        """Weaknesses of the data, whatever the fit."""
        return []

    def details(self, before: Floats, after: Floats) -> dict[str, Any]:
        """More entries for the result."""
        return {}


def split(data: xr.Dataset, limit: int) -> tuple[list[int], list[int]]:
    """Choose up to `limit` training episodes, and as many others."""

    def drawn(among: Mask) -> list[int]:
        return list(np.random.default_rng(0).permutation(np.flatnonzero(among))[:limit].tolist())

    training = data["split"].values == "train"
    return drawn(training), drawn(~training)


def augmented_jacobian(residuals: Floats, steps: Floats) -> Floats:
    """Make X (..., parameters + 1), the Jacobian beside the residual.

    `residuals` is each candidate's measured - model, (candidates, ...).
    """
    jacobian = np.moveaxis(residuals[0] - residuals[1:], 0, -1) / steps
    return np.concatenate([jacobian, residuals[0][..., None]], axis=-1)


def grouped_products(augmented: Floats, parts: Indices, phases: Indices) -> Floats:
    """`Linearisation.products` from X (rows, quantities, columns), and each row's two groups."""
    columns = augmented.shape[2]
    products = np.zeros((PARTS, PARTS, columns, columns))
    np.add.at(products, (parts, phases), augmented.mT @ augmented)
    return products


def relative_error(model: Floats, measured: Floats) -> float | None:
    """The RMS error over the RMS of what was measured, or None if that is zero."""
    size = np.linalg.norm(measured)
    return float(np.linalg.norm(model - measured) / size) if size else None


def overlay(axes: Axes, x: Floats, measured: Floats, before: Floats, after: Floats) -> None:
    """Plot measurements under the old and the new vehicle's curves."""
    axes.plot(x, measured, ".", color="0.2", markersize=3 if len(x) > 60 else 7, label="measured")
    axes.plot(x, before, "--", color="C0", linewidth=1, label="before")
    axes.plot(x, after, color="C1", label="after")
