"""Loads beside measured wing angles, which are played on the force stand."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from flapenv.arrays import Floats, Mask
from flapenv.calibration import problem
from flapenv.calibration.cell import CELLS, EXPLAINED, IN_WORDS, infer_cell, probe
from flapenv.calibration.parameters import CandidateVehicle
from flapenv.calibration.problem import MIN_EFFECT, PARTS, CalibrationProblem, Doubt, Linearisation
from flapenv.calibration.stand_episode import StandEpisode, Start, find_start
from flapenv.calibration.verdict import check_sizes
from flapenv.datasets.measured import MIN_ROWS, Measurements
from flapenv.vehicles.vehicle import Vehicle

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The parameters that act on the stand.
_OF_WING = ("coefficients", "mass", "center_of_mass", "inertia", "spar", "span", "leading_edge")
SHOWN = (*(f"wing.{name}" for name in (*_OF_WING, "trailing_edge")), "air.", "delay")
# Our choices.
MIN_BEAT_ROWS = 16  # that resolve a wing's reversal
MAX_BIAS = 0.1  # of a parameter, as a change: a fault in the set-up that does more stops the file


class PlayedLoads(CalibrationProblem):
    """The problem of loads that the blade elements must give under measured wing angles."""

    kind = "loads"
    precision = math.inf
    # The downwash tilts the drag, so a drag fitted without the lift would spoil the thrust.
    essential = ("coefficients.lift",)
    # The model is nearly linear in the coefficients.
    step_tolerance = 0.1
    difference_step = 1e-3
    trust_radius = 3.0

    def __init__(
        self,
        data: xr.Dataset,
        vehicle: Vehicle,
        loads: Collection[str] | None,
        episodes: int,
        cell: str | None,
    ) -> None:
        self._vehicle = vehicle
        self._attrs = data.attrs
        measurements = Measurements(data, vehicle, loads)
        recorded = bool(data.attrs.get("config"))
        splits = problem.split(data, episodes)
        self._fitted, held = (_cases(measurements, vehicle, each, recorded) for each in splits)
        if not self._fitted:
            self._fitted = held
            held = []
        if not self._fitted:
            raise ValueError(f"there is no episode of {MIN_ROWS} rows or more that are all finite")
        self._tested = held or self._fitted
        self.held_out = f"{len(held)} other episode(s)"
        if not held:
            self.held_out = problem.IN_TURN.format(PARTS)
            self.parts = np.concatenate([case.part for case in self._fitted])
        self.names = measurements.loads
        self.assumed = measurements.assumed
        self.count = len(self._fitted)
        self.skipped = measurements.skipped
        self.defaults = ["wing.coefficients"]
        self.extras = {"delay": 0.1 / vehicle.stroke.frequency}
        self.floor = MIN_EFFECT**2 * sum(np.square(case.measured).sum() for case in self._fitted)
        # A recording's loads are the air's.
        self.cell = cell or ("tared" if recorded else self._infer_cell())
        if cell is None and self.cell != "tared":
            self.assumed.append(IN_WORDS[self.cell])
        measured, (model,) = self.compare([CandidateVehicle(vehicle, {})])
        check_sizes(self.names, measured, model, self.assumed)

    def _infer_cell(self) -> str:
        wing = self._vehicle.wing
        factors = ({name: value + self.difference_step} for name, value in wing.coefficients)
        vehicles = [self._vehicle.replace(wing={"coefficients": each}) for each in [{}, *factors]]
        candidates = [CandidateVehicle(each, {}) for each in vehicles]
        steps = np.full(len(vehicles) - 1, self.difference_step)
        sums = sum(case.products(candidates, steps, "tared") for case in self._fitted[:PARTS])
        # The lag is fitted too, so that a late load is not taken for an inertia.
        return infer_cell(np.sum(sums, axis=(0, 1)))

    def linearise(
        self, candidates: Sequence[CandidateVehicle], steps: Floats, warm_start: Floats | None
    ) -> Linearisation:
        products = np.sum([case.products(candidates, steps, self.cell) for case in self._fitted], 0)
        self._sums = products.sum(axis=(0, 1))
        kept = [*range(len(steps)), -1]  # without the columns of `causes`
        rows = sum(len(case.measured) for case in self._fitted)
        return Linearisation(products[..., kept, :][..., kept], self._sums[-1, -1], rows)

    def compare(self, candidates: Sequence[CandidateVehicle]) -> tuple[Floats, Floats]:
        """The loads, less the wings' own weight and inertia as the first candidate has them."""
        measured = []
        models = []
        for case in self._tested:
            own = case.own_load(candidates[0].vehicle, self.cell)
            measured.append(case.measured - own)
            models.append([case.model(candidate, self.cell) - own for candidate in candidates])
        return np.concatenate(measured), np.concatenate(models, axis=1)

    def causes(self, fitted: Mask) -> list[Doubt]:
        sums = self._sums
        of_lag, of_inertia, of_weight = range(len(fitted), len(fitted) + 3)
        lag = probe(sums, of_lag, of_lag)
        # Each with the lag fitted too, which would otherwise pass for it.
        inertia = probe(sums, of_inertia, of_inertia)
        weight = probe(sums, of_inertia, of_weight)

        def doubt(text: str, column: int, amount: float) -> Doubt:
            """Make a doubt, which is unsafe if leaving its cause out biases a parameter much."""
            own = np.flatnonzero(fitted)
            bias = amount * np.linalg.lstsq(sums[np.ix_(own, own)], sums[own, column])[0]
            return Doubt(text, unsafe=bool(abs(bias).max(initial=0) > MAX_BIAS))

        found = []
        beat_seconds = self._beat * self._attrs.get("sample_period", math.inf)
        if lag.explained > 0.5 and abs(lag.amount) > 0.005 * beat_seconds:
            text = (
                f"the loads lag the motion by about {1e3 * lag.amount:.3g} ms, which distorts the "
                f"fit: import them with time_offset_s = {-lag.amount:.3g}, or fit delay too"
            )
            found.append(doubt(text, of_lag, lag.amount))
        tared = self.cell == "tared"
        unexpected = inertia.amount > 0.5 if tared else abs(inertia.amount) > 0.1
        if inertia.explained > EXPLAINED and unexpected:
            held = inertia.amount + CELLS[self.cell].inertia
            remedy = "give --cell raw" if tared else "weigh them, or fit wing.mass too"
            text = (
                f"the loads hold about {held:.2g} times the inertia of the file's wings: {remedy}"
            )
            found.append(doubt(text, of_inertia, inertia.amount))
        if weight.explained > EXPLAINED and abs(weight.amount) > 2:
            text = (
                f"the loads have an offset of about {weight.amount:.2g} times the wings' weight: "
                "zero the cell, or import them with tare_s"
            )
            found.append(doubt(text, of_weight, weight.amount))
        return found

    def suspects(self) -> str:
        return "the loads' units, signs, tare and clock, and whether they are of one wing or both"

    @property
    def _beat(self) -> float:
        """The usual number of rows in a wingbeat."""
        return float(np.median([c.beat_rows for c in self._fitted if c.beat_rows] or [math.inf]))

    def doubts(self) -> list[Doubt]:
        found = []
        if self._beat < MIN_BEAT_ROWS:
            text = f"a wingbeat has only {self._beat:.0f} rows, too few to follow its reversals"
            found.append(Doubt(text))
        varied = self._attrs.get("config", {}).get("randomize") or {}
        if any(map(varied.get, ("density", "wing_damage", "parameters"))):
            found.append(Doubt("the air or the wings were randomized, so these are their averages"))
        return found

    def details(self, before: Floats, after: Floats) -> dict[str, Any]:
        return {"cell": self.cell}

    def draw(self, figure: Figure, measured: Floats, before: Floats, after: Floats) -> str:
        case = self._tested[0]
        names = self.names[:6]
        rows = slice(min(round(3 * (case.beat_rows or 100)), len(case.time)))
        for k, axes in enumerate(figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]):
            series = (case.arms[k] * each[rows, k] for each in (measured, before, after))
            problem.overlay(axes, case.time[rows], *series)
            axes.set_ylabel(f"{names[k]}\n({'N m' if names[k][0] == 'm' else 'N'})")
        axes.set_xlabel("time (s)")
        less = "" if self.cell == "tared" else ", less the wings' own load"
        return f"The first wingbeats of an episode that tests the fit{less}."


def _cases(
    measurements: Measurements, vehicle: Vehicle, indices: list[int], recorded: bool
) -> list[StandEpisode]:
    episodes = list(measurements.episodes(indices))
    whole = len(episodes) >= PARTS
    cases = []
    for i, episode in enumerate(episodes):
        start = Start() if recorded else find_start(episode, vehicle)  # an env starts with no wake
        if start.assumed and start.assumed not in measurements.assumed:
            measurements.assumed.append(start.assumed)
        cases.append(StandEpisode(episode, vehicle, i % PARTS if whole else None, start.steady))
    return cases
