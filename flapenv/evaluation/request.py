"""What a kind's evaluation is asked, and what it gives back.

The table of kinds names a function `(model, request) -> Findings` for each kind of surrogate.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from flapenv import costs
from flapenv.costs import Workload
from flapenv.evaluation.pairing import Pairing
from flapenv.learned.kinds import Model
from flapenv.truth import Truth, truth_of
from flapenv.vehicles.vehicle import Vehicle

DEFAULT_BEATS = 100
# The CPU seconds that an evaluation spends in the truth: on the flights that its verdict rests on,
# and on each further figure. A costly truth goes without those that do not fit.
VERDICT_SECONDS = 420.0
EXTRA_SECONDS = 30.0


@dataclass(frozen=True)
class EvaluationRequest:
    """The arguments of `flapenv.evaluate`. A size that is None follows from the truth's cost."""

    aero: Any = None
    episodes: int | None = None
    beats: int | None = None
    seed: int = 0
    progress: bool = False
    task: str | None = None  # a built-in one's id
    vehicle: Vehicle | None = None
    controllers: tuple[Any, ...] = ()  # the user's own, as `flapenv.controller` takes them
    env: dict[str, Any] = field(default_factory=dict)  # further keywords

    def with_controllers(self, pairing: Pairing) -> Pairing:
        """The pairing in which the user's own controllers come first."""
        return replace(pairing, controllers=self.controllers)

    def truth(self, model: Model) -> Truth:
        """The `aero` that was asked for, or else the physics of the model's data."""
        found = truth_of(model) if self.aero is None else Truth(self.aero)
        if found is None:
            raise ValueError(
                f"{model.name} did not learn from a built-in model, so its truth cannot be flown: "
                "give an aero to compare it with. Its held-out errors are in its metrics.json"
            )
        return found

    def wanted(self, default_episodes: int) -> Workload:
        return Workload(self.episodes or default_episodes, self.beats or DEFAULT_BEATS)

    @property
    def smallest(self) -> Workload:
        """What is flown whatever it costs: all that was asked for by number."""
        return Workload(self.episodes or costs.FEWEST_FLIGHTS, self.beats or costs.FEWEST_BEATS)


class Plot(NamedTuple):
    """A figure of the report, under the table of this heading if there is one."""

    heading: str
    name: str
    figure: Figure
    caption: str


@dataclass(frozen=True)
class Findings:
    """`figures` is the result, as JSON can hold it. It has at least `faithful` and `reasons`."""

    figures: dict[str, Any]
    plots: list[Plot] = field(default_factory=list)
