"""What a fit asks of each kind of measurement."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from flapenv.arrays import Floats, Indices
from flapenv.calibration.unknowns import Trial

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

PARTS = 8  # of the data, and of the wingbeat
MIN_EFFECT = 3e-3  # of the load, that no other unknown can explain: the accuracy of sampled motion
IN_TURN = "each of {} parts in turn, fitted to the others"


class Linearised(NamedTuple):
    """The model about one trial."""

    # X'X for X = [each unknown's slope, measured - model], by part of the data and by a second
    # grouping, such as the phase of the wingbeat.
    products: Floats
    cost: float  # what a better trial lowers, in proportion to the squared errors
    independent: float  # how many errors there are, counting those that move together as one
    # From a step in the unknowns, the `guess` for the trial that it leads to.
    follow: Callable[[Floats], Any] = lambda _: None


class Evidence(ABC):
    kind: str
    names: list[str]  # of the quantities that are compared
    assumed: list[str]  # what stands in for things that were not measured
    defaults: list[str]  # the parameters to fit, unless the user names others
    extras: Mapping[str, float] = {}  # as in `Unknowns`
    count: int  # of the episodes or rows that are fitted
    skipped = 0
    held_out: str  # in words
    parts: Indices | None = None  # of each row of `compare`, if no data are set aside
    floor = 0.0  # an unknown that explains a smaller sum of squares has no effect of its own
    precision = 0.05  # a parameter whose standard error is a larger share is not determined
    max_ratio = math.inf  # a parameter that would grow or shrink by more is left alone
    weakness = ""  # why the data may ask for such a change
    slack = 0.1  # a step that gains less than this many squared errors ends the search
    trusted = 2e-3  # a step this small is taken without a new look
    nudge, reach = 0.01, 0.5  # changes in an unknown: to take a slope, and of the first step

    @abstractmethod
    def linearise(self, trials: Sequence[Trial], nudges: Floats, guess: Any) -> Linearised:
        """About the first trial. In each of the others, one unknown is nudged."""

    @abstractmethod
    def compare(self, trials: Sequence[Trial]) -> tuple[Floats, Floats]:
        """What tests the fit: measured (rows, names), and by the model (trials, rows, names)."""

    @abstractmethod
    def draw(self, figure: Figure, measured: Floats, before: Floats, after: Floats) -> str:
        """Plot what `compare` gave, and return a caption."""

    @abstractmethod
    def suspects(self) -> str:
        """What to check if the fit is implausible."""

    def worsened(self, measured: Floats, before: Floats, after: Floats) -> bool:
        """Whether the fit fails the test of the latest `compare`."""
        return bool(np.linalg.norm(after - measured) > np.linalg.norm(before - measured))

    def reconsider(self) -> bool:
        """After a first fit: whether its errors call for another kind of linearisation."""
        return False

    def causes(self) -> list[str]:
        """Faults in the set-up that the errors of the latest linearisation point to."""
        return []

    def doubts(self) -> list[str]:
        return []

    def details(self, before: Floats, after: Floats) -> dict[str, Any]:
        """More entries for the result."""
        return {}


def split(data: xr.Dataset, limit: int) -> tuple[list[int], list[int]]:
    """Up to `limit` training episodes, and as many others."""
    training = data["split"].values == "train"
    first, second = (
        np.random.default_rng(0).permutation(np.flatnonzero(which))[:limit].tolist()
        for which in (training, ~training)
    )
    return first, second


def columns(errors: Floats, nudges: Floats) -> Floats:
    """X (..., unknowns + 1), from each trial's measured - model (trials, ...)."""
    slopes = np.moveaxis(errors[0] - errors[1:], 0, -1) / nudges
    return np.concatenate([slopes, errors[0][..., None]], axis=-1)


def grouped(table: Floats, parts: Indices, phases: Indices) -> Floats:
    """`Linearised.products` from X (rows, quantities, columns), and the two groups of each row."""
    products = np.zeros((PARTS, PARTS, table.shape[2], table.shape[2]))
    np.add.at(products, (parts, phases), table.mT @ table)
    return products


def relative_error(model: Floats, measured: Floats) -> float | None:
    size = np.linalg.norm(measured)
    return float(np.linalg.norm(model - measured) / size) if size else None


def overlay(axes: Any, x: Floats, measured: Floats, before: Floats, after: Floats) -> None:
    axes.plot(x, measured, ".", color="0.2", markersize=3 if len(x) > 60 else 7, label="measured")
    axes.plot(x, before, "--", color="C0", linewidth=1, label="before")
    axes.plot(x, after, color="C1", label="after")
