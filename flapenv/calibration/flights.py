"""Free flights with commands and motion capture, fitted by multiple shooting."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from flapenv.arrays import Floats
from flapenv.calibration import problem, tracking
from flapenv.calibration.disturbances import whitened
from flapenv.calibration.flight_logs import (
    as_stretch,
    commands_of,
    flown_logs,
    rotations,
    without_holding,
)
from flapenv.calibration.parameters import ANGLE, CandidateVehicle, present
from flapenv.calibration.problem import PARTS, CalibrationProblem, Linearisation
from flapenv.calibration.shooting import Log, Pieces, lead_rows
from flapenv.calibration.tracking import PoseObserver
from flapenv.datasets.flight_check import check_flights
from flapenv.vehicles.numbers import matching
from flapenv.vehicles.vehicle import Vehicle

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Our choices. A piece lasts some of the times in which the vehicle falls half a wing length.
PIECE_FALLS, PIECE_BEATS, PIECE_ROWS = 4, 4, 12
MAX_PIECES, MAX_FORECASTS = 64, 128
AHEAD_S, NEARLY_AHEAD = 0.5, 0.8  # of a forecast, unless a piece is under this share of that
VELOCITY_S = 0.1  # of the past, over which the constant velocity is measured
PAST_PIECES = 1.5  # that an observer sees before a forecast, if the flights are long enough
BANDWIDTHS = (12, 3)  # of the observer's state and disturbance, over the duration of a piece
DISTURBED = 0.6  # errors that are this alike from row to row are no sensor's noise
FAINTLY_DISTURBED = 0.2  # and from here, they may bias a fit as much
STRAYING, START_ROUNDS = 0.7, 3  # likewise as flown, after so many rounds on the starts alone
FOLLOWED_PIECES, MAX_FOLLOWED = 5, 40  # the length and the number of a disturbed fit's pieces
BAND, ROWS_A_BEAT = 0.5, 6  # that it counts: of the wingbeat's frequency; at the least
# What a fit misses by beyond its scatter, from fits to simulated flights of five vehicles.
# The observer cannot follow a crank's phase, and feedback biases what the data say least about.
CALM_BIAS, DISTURBED_BIAS, DISTURBED_WIDENING = 0.001, 0.008, 2.0
HELD_SHARE = 0.25  # of each flight, if none is set aside


def _places(
    logs: list[Log], before: int, after: int, apart: int, most: int
) -> list[tuple[Log, int]]:
    """Choose rows with so many before and after them, spread evenly over the logs."""
    rows = [(log, r) for log in logs for r in range(before, len(log) - after, apart)]
    return [rows[k] for k in np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)]


def _by_piece(table: Floats) -> Floats:
    """X'X by groups of neighbouring pieces, and by groups of every eighth piece."""
    order = np.arange(len(table))
    flat = table.reshape(len(table), -1, table.shape[3])
    return problem.grouped_products(flat, order * PARTS // len(table), order % PARTS)


def _autocorrelation(errors: Floats) -> float:
    """How alike (pieces, rows, quantities) are from one row to the next, or 0."""
    return max(float(np.mean(errors[:, 1:] * errors[:, :-1]) / np.mean(errors**2)), 0)


class FreeFlights(CalibrationProblem):
    """The problem of poses that the vehicle must reach under the logged commands."""

    kind = "flights"
    precision = 0.02
    cost_tolerance = 4.0
    own_error = CALM_BIAS
    difference_step = 0.04  # past what a mere shift in the wingbeat's phase would change
    weakness = (
        "most likely only the controller, and no stick, moved what would show it. If the file's "
        "value is a mere guess, start from the other"
    )

    def __init__(
        self, data: xr.Dataset, vehicle: Vehicle, episodes: int, action: str | None = None
    ) -> None:
        action, matrix, self.assumed = commands_of(data, vehicle, action)
        period = self._period = float(data.attrs["sample_period"])
        beat = 1 / vehicle.stroke.frequency
        topology = vehicle.tree.topology
        self._length = vehicle.wing.length
        self._commands = topology.action_names(action)
        seconds = max(PIECE_FALLS * math.sqrt(self._length / 9.81), PIECE_BEATS * beat)
        if PIECE_ROWS * period > 2 * seconds:
            raise ValueError(
                f"logs at {1 / period:.3g} Hz are too slow for {vehicle.name}: it needs "
                f"{PIECE_ROWS / 2 / seconds:.0f} Hz or more"
            )
        rows = max(round(seconds / period), PIECE_ROWS)  # of a piece
        lead = lead_rows(vehicle, period)
        chosen = problem.split(data, episodes)
        fitted, held = (flown_logs(data, each, matrix, lead + rows) for each in chosen)
        logs = fitted + held
        self.skipped = sum(map(len, chosen)) - len({log.episode for log in logs})
        self.held_s = 0.0  # in a hand, and so left out
        if "config" not in data.attrs and vehicle.air.gravity:  # a recording of ours may tumble
            positions = [log.position for log in logs]
            check_flights(period, positions, [*map(rotations, logs)], gravity=vehicle.air.gravity)
            free = without_holding(logs, period, lead + rows)
            self.held_s = period * (sum(map(len, logs)) - sum(map(len, free)))
            logs = free
            fitted, held = ([log for log in free if log.episode in each] for each in chosen)

        # A forecast runs for `_ahead` rows, after an observer has seen `_past` rows.
        ahead = math.ceil(AHEAD_S / period - 1e-6)
        self._ahead = ahead if rows >= NEARLY_AHEAD * ahead else rows
        usual = int(np.median([len(log) for log in logs] or [0]))
        self._past = int(np.clip((usual - lead - self._ahead) // 2, rows // 2, PAST_PIECES * rows))
        bandwidths = np.divide(BANDWIDTHS, max(rows, 4 * BANDWIDTHS[0]))
        self._observer = PoseObserver(self._past, *bandwidths)
        tested = self._past + self._ahead
        fitted, held = self._set_aside(fitted, held, lead + tested)
        self._fitted = fitted
        places = _places(fitted, lead, rows, rows, MAX_PIECES)
        if len(places) < PARTS:
            raise ValueError(
                f"the flights give {len(places)} pieces of {(lead + rows) * period:.2g} s to fit, "
                f"and {PARTS} are needed: log for longer"
            )
        self.count = len({log.episode for log, _ in places})
        self._pieces = Pieces(vehicle, action, period, places, rows)
        self._places = _places(held, lead, tested, max(self._ahead // 5, 1), MAX_FORECASTS)
        self._forecasts = Pieces(vehicle, action, period, self._places, tested)

        # If the flights prove disturbed, an observer follows longer pieces instead.
        self._disturbed = False
        self._autocorrelation = 0.0  # of the errors, from one row to the next
        flown = [len(log) - lead - 1 for log in fitted]
        long = min(FOLLOWED_PIECES * rows, int(np.median(flown)), sum(flown) // (3 * PARTS))
        followed = _places(fitted, lead, long, max(long, 1), MAX_FOLLOWED)
        self._followed = self._pieces
        if long > rows and len(followed) >= PARTS:
            self._followed = Pieces(vehicle, action, period, followed, long)
        self._apart = max(int(beat / period / ROWS_A_BEAT), 1)
        self._band = BAND * self._apart * period / beat

        self.names = [*(f"way_{axis}" for axis in "xyz"), *(f"turn_{axis}" for axis in "xyz")]
        self.assumed += ["the air is still"] * ("wind_x" not in data)
        self.assumed += ["each flight begins on a full battery"] * topology.battery
        self.extras = {"delay": beat} | {f"offset.{name}": 0.2 for name in self._commands}
        self.extras |= dict.fromkeys(tracking.POSITION, self._length / 2)
        self.extras |= dict.fromkeys(tracking.ROTATION, ANGLE)
        self.defaults = ["*.coefficients.lift", "*.coefficients.drag", "body.inertia", "delay"]
        self.defaults += ["body.center_of_mass"] + ["tracker"] * ("config" not in data.attrs)
        drives = ["*.motor.torque_constant", "*.motor.rotor_inertia", "*.piezo.transmission"]
        drives += ["servo.flap.bandwidth", "*.twist.spring", "*.elastomer.transmission"]
        drives += [f"*.steering.*.{kind}_ratio" for kind in ("rest", "stops", "slack")]
        self.defaults += present(vehicle, ["body.drag_area", *drives])
        self.defaults += [each.name for each in matching(vehicle, "*.joint.ratio")]
        if action == "angles":  # a servo's horn is seldom at its middle
            steady = zip(self._commands, vehicle.tree.driven, strict=True)
            self.defaults += [f"offset.{n}" for n, h in steady if h.joint.servo and not h.wave[0]]
        else:  # and nor is the neutral of a robot's own input
            self.defaults += [f"offset.{each.name}" for each in vehicle.inputs]

    def _set_aside(self, fitted: list[Log], held: list[Log], rows: int) -> tuple[list[Log], ...]:
        """The logs to fit, and those of over `rows` to test on: if need be, the end of each."""
        held = [log for log in held if len(log) > rows]
        if fitted and held:
            self.held_out = f"{len({log.episode for log in held})} other flight(s)"
            return fitted, held
        self.held_out = "the end of each flight"
        beginnings = []
        ends = []
        for log in fitted or held:
            cut = max(min(round((1 - HELD_SHARE) * len(log)), len(log) - rows - 1), 0)
            beginnings.append(log.part(slice(cut)))
            ends.append(log.part(slice(cut, None)))
        return beginnings, ends

    def linearise(
        self, candidates: Sequence[CandidateVehicle], steps: Floats, warm_start: Floats | None
    ) -> Linearisation:
        starts = warm_start
        if self._disturbed:
            if starts is None:
                starts = self._followed.guess(candidates[0], self._pieces.rows // 4)
            innovations = self._innovations(self._followed, candidates, starts)
            linear = whitened(problem.augmented_jacobian(innovations, steps), self._band)
            return linear._replace(warm_start=lambda _: starts)
        if starts is None:
            starts = self._pieces.settled(candidates[0])
        table, _, cost, best, jacobian = self._pieces.project(candidates, steps, starts)
        errors = table[..., -1]
        alike = _autocorrelation(errors)
        self._autocorrelation = alike
        self._latest = candidates[0], best
        independent = max(errors.size * (1 - alike) / (1 + alike), len(table))
        return Linearisation(
            _by_piece(table), cost, independent, lambda step: best + jacobian @ step
        )

    def _innovations(
        self, pieces: Pieces, candidates: Sequence[CandidateVehicle], starts: Floats
    ) -> Floats:
        """An observer's errors, once it has forgotten its start."""
        rows = np.arange(min(self._pieces.rows, pieces.rows) // 2, pieces.rows, self._apart)
        observer = self._observer._replace(until=pieces.rows, disturbance=0)
        return pieces.follow(candidates, starts, rows, observer)

    def reconsider(self) -> bool:
        """Under disturbances, change to following the flights with an observer.

        A start that knows the disturbances to come would bias the fit. A chaotic vehicle disturbs
        itself: it strays from every start, though the linear model always promises a better one.
        """
        candidate, starts = self._latest
        for _ in range(START_ROUNDS):
            _, flown, _, starts, _ = self._pieces.project([candidate], np.zeros(0), starts)
        self._disturbed = self._autocorrelation > DISTURBED or _autocorrelation(flown) > STRAYING
        if self._disturbed or self._autocorrelation > FAINTLY_DISTURBED:
            self.own_error, self.widening = DISTURBED_BIAS, DISTURBED_WIDENING
            self.precision = 0.025
        if self._disturbed:
            self.max_ratio = 3.0
            self.cost_tolerance = 20.0
            self.assumed.append("the disturbances are random")
        return self._disturbed

    def compare(self, candidates: Sequence[CandidateVehicle]) -> tuple[Floats, Floats]:
        """Forecast from the past alone. A turn is multiplied by the wing's length."""
        pieces = self._forecasts
        past = self._past
        starts = np.array(
            [pieces.guess(candidate, self._pieces.rows // 2) for candidate in candidates]
        )
        self._shown = np.unique(np.linspace(past, pieces.rows, 20).astype(int))
        self._errors = pieces.follow(candidates, starts, self._shown, self._observer)
        if self._disturbed:
            errors = self._innovations(pieces, candidates, starts)[..., None]
            self._innovation_costs = [whitened(each, self._band).cost for each in errors]
        measured = pieces.moved(self._shown[-1:], past)[:, 0]
        sizes = np.repeat([1, self._length], 3)
        return sizes * measured, sizes * (measured - self._errors[:, :, -1])

    def worsened(self, measured: Floats, before: Floats, after: Floats) -> bool:
        """Whether the fit fails its test.

        Under disturbances a sluggish vehicle may forecast better than the true one.
        """
        if self._disturbed:
            new, old = self._innovation_costs[:2]
            return new > old
        return super().worsened(measured, before, after)

    def suspects(self) -> str:
        return "the commands' names, signs and ranges, the axes, and the vehicle's mass"

    def details(self, before: Floats, after: Floats) -> dict[str, Any]:
        past = self._past
        ahead = self._ahead
        back = min(math.ceil(VELOCITY_S / self._period - 1e-6), past)
        ways = self._forecasts.moved(np.array([past - back, past + ahead]), past)[..., :3]
        found = {"calibrated": after[:, :3], "before": before[:, :3]}
        found |= {"constant_velocity": -ways[:, 0] * ahead / back, **self._learned()}
        errors = {
            n: math.sqrt(np.square(way - ways[:, 1]).sum(1).mean()) for n, way in found.items()
        }
        about = {"ahead_s": ahead * self._period, "forecasts": len(ways)}
        return {"forecast": about | {"position_error_m": errors}, "held_s": self.held_s}

    def _learned(self) -> dict[str, Floats]:
        """The same forecasts by the models of `train --task dynamics`, if the logs suit them."""
        period = self._period
        if self._ahead * period < AHEAD_S - 1e-6:
            return {}
        from surrogates.logged import forecast, logs, ridge, training

        fitted = [
            as_stretch(g, period) for g in self._fitted if len(g) * period >= logs.MIN_STRETCH_S
        ]
        known = min(row for _, row in self._places) + self._past > logs.rows_in(logs.PAST_S, period)
        enough = training.MIN_SECONDS <= period * sum(map(len, fitted)) <= training.MAX_SECONDS
        if logs.thinning(period) > 1 or not (known and enough):
            return {}
        model = training.fit_logs(logs.Logs(fitted, self._commands, {}, period), fitted)
        weights = model.numbers[f"ridge_{logs.HORIZONS_S.index(AHEAD_S)}"]
        ways = []
        for log in dict.fromkeys(log for log, _ in self._places):
            own = as_stretch(log, period)
            rows = np.array([row + self._past for each, row in self._places if each is log])
            steps = zip(range(self._ahead), forecast.forecast(model, own, rows), strict=False)
            ends = [ridge.ridge_forecast(weights, own, rows, AHEAD_S)[0], [*steps][-1][1][0]]
            ways.append(np.array(ends) - log.position[rows])
        return dict(zip(("ridge_regression", "learned_model"), np.hstack(ways), strict=True))

    def draw(self, figure: Figure, measured: Floats, before: Floats, after: Floats) -> str:
        log = self._places[len(self._places) // 2][0]
        chosen: list[tuple[int, int]] = []  # forecasts that do not overlap, and their first rows
        for k, (each, row) in enumerate(self._places):
            overlaps = chosen and row < chosen[-1][1] + self._ahead
            if each is log and len(chosen) < 12 and not overlaps:
                chosen.append((k, row))
        span = np.arange(chosen[0][1], chosen[-1][1] + self._shown[-1] + 1)
        # The vehicle that was written comes first, unless it is the old one.
        errors = self._errors[[1, int(after is before)]]
        for n, axes in enumerate(figure.subplots(3, sharex=True)):
            axes.plot(self._period * span, log.position[span, n], color="0.2", label="measured")
            for k, row in chosen:
                rows = row + self._shown
                old, new = log.position[rows, n] - errors[:, k, :, n]
                axes.plot(self._period * rows, old, "--", color="C0", linewidth=1, label="before")
                axes.plot(self._period * rows, new, color="C1", label="after")
            axes.set_ylabel(f"{'xyz'[n]} (m)")
        axes.set_xlabel("time in the air (s)")
        return "A flight that was not fitted, and forecasts from its past and its commands."
