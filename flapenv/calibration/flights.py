"""Free flights with commands and motion capture, fitted by multiple shooting."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from scipy.spatial.transform import Rotation

from flapenv.arrays import Floats
from flapenv.calibration import evidence, tracking
from flapenv.calibration.disturbances import whitened
from flapenv.calibration.evidence import PARTS, Evidence, Linearised
from flapenv.calibration.shooting import Log, Pieces, lead_rows
from flapenv.calibration.tracking import Observer
from flapenv.calibration.unknowns import ANGLE, Trial, present, scalars
from flapenv.control.firmware import MIXERS
from flapenv.vehicles.tree import ACTION_MODES
from flapenv.vehicles.vehicle import Vehicle

if TYPE_CHECKING:
    from matplotlib.figure import Figure

POSE = (*(f"position_{axis}" for axis in "xyz"), *(f"attitude_{axis}" for axis in "wxyz"))
WIND = ("wind_x", "wind_y", "wind_z")
# Our choices. A piece lasts some of the times in which the vehicle falls half a wing length.
PIECE_FALLS, PIECE_BEATS, PIECE_ROWS = 4, 4, 12
MAX_PIECES, MAX_FORECASTS = 64, 128
AHEAD_S = 0.5  # of a forecast, unless a piece is shorter
VELOCITY_S = 0.1  # of the past, over which the constant velocity is measured
PAST_PIECES = 1.5  # that an observer sees before a forecast, if the flights are long enough
BANDWIDTHS = (12, 3)  # of the observer's state and disturbance, over the duration of a piece
DISTURBED = 0.6  # errors that are this alike from row to row are no sensor's noise
FOLLOWED_PIECES, MAX_FOLLOWED = 5, 40  # the length and the number of a disturbed fit's pieces
BAND, ROWS_A_BEAT = 0.5, 6  # that it counts: of the wingbeat's frequency; at the least
HELD_SHARE = 0.25  # of each flight, if none is set aside


def are_flights(data: xr.Dataset) -> bool:
    mount = (data.attrs.get("config") or {}).get("mount", "free")
    return mount == "free" and all(name in data for name in ("action", *POSE))


def _commands(data: xr.Dataset, vehicle: Vehicle) -> tuple[str, Floats, list[str]]:
    """The kind of action, the matrix from the logged commands to it, and what that assumes."""
    logged, form = [str(name) for name in data["action_name"].values], vehicle.tree.form
    names, signs, assumed = logged, np.ones(len(logged)), []
    firmware, joints = MIXERS
    if {*logged} == {*firmware} and {*joints} == {*form.action_names("angles")}:
        names = [dict(zip(firmware, joints, strict=True))[name] for name in logged]
        pairs = list(zip(logged, names, strict=True))
        signs = np.sign([np.dot(firmware[theirs], joints[ours]) for theirs, ours in pairs])
        assumed.append("the commands are those of the Flapper's firmware")
    recorded = (data.attrs.get("config") or {}).get("action")
    for mode in [recorded] if recorded in ACTION_MODES else ACTION_MODES:
        if sorted(own := form.action_names(mode)) == sorted(names):
            return mode, np.equal.outer(names, own) * signs[:, None], assumed
    choices = ", or else ".join(
        dict.fromkeys(", ".join(form.action_names(m)) for m in ACTION_MODES)
    )
    raise ValueError(
        f"the flights have the commands {', '.join(logged)}, and {vehicle.name} takes {choices}: "
        "import them as action_NAME under those names"
    )


def _logs(data: xr.Dataset, episodes: Sequence[int], matrix: Floats, shortest: int) -> list[Log]:
    found, lengths = [], data["length"].values
    for episode in sorted(episodes):
        own = data.isel(episode=episode, step=slice(count := int(lengths[episode])))
        names = (*POSE, *WIND)
        rows = np.column_stack([own[n].values if n in own else np.zeros(count) for n in names])
        rows = np.hstack([rows, own["action"].values @ matrix], dtype=float)
        flying = np.isfinite(rows).all(axis=1) & rows[:, 3:7].any(axis=1)
        if "airborne" in own:
            flying &= own["airborne"].values > 0.5
        for start, stop in np.flatnonzero(np.diff(flying, prepend=0, append=0)).reshape(-1, 2):
            if stop - start > shortest:
                found.append(Log(episode, *np.hsplit(rows[start:stop], [3, 7, 10])))
    return found


def _places(
    logs: list[Log], before: int, after: int, apart: int, most: int
) -> list[tuple[Log, int]]:
    """Rows with so many before and after them, spread evenly over the logs."""
    rows = [(log, r) for log in logs for r in range(before, len(log.position) - after, apart)]
    return [rows[k] for k in np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)]


def _by_piece(table: Floats) -> Floats:
    order, flat = np.arange(len(table)), table.reshape(len(table), -1, table.shape[3])
    return evidence.grouped(flat, order * PARTS // len(table), order % PARTS)


class FreeFlights(Evidence):
    kind, precision, slack = "flights", 0.02, 4.0
    weakness = (
        "most likely only the controller, and no stick, moved what would show it. If the file's "
        "value is a mere guess, start from the other"
    )

    def __init__(self, data: xr.Dataset, vehicle: Vehicle, episodes: int) -> None:
        action, matrix, self.assumed = _commands(data, vehicle)
        period, beat = float(data.attrs["sample_period"]), 1 / vehicle.stroke.frequency
        self._period, self._length, form = period, vehicle.wing.length, vehicle.tree.form
        seconds = max(PIECE_FALLS * math.sqrt(self._length / 9.81), PIECE_BEATS * beat)
        if PIECE_ROWS * period > 2 * seconds:
            raise ValueError(
                f"logs at {1 / period:.3g} Hz are too slow for {vehicle.name}: it needs "
                f"{PIECE_ROWS / 2 / seconds:.0f} Hz or more"
            )
        rows, lead = max(round(seconds / period), PIECE_ROWS), lead_rows(vehicle, period)
        self._ahead = min(math.ceil(AHEAD_S / period - 1e-6), rows)
        chosen = evidence.split(data, episodes)
        fitted, held = (_logs(data, each, matrix, lead + rows) for each in chosen)
        self.skipped = sum(map(len, chosen)) - len({log.episode for log in fitted + held})
        usual = int(np.median([len(log.wind) for log in fitted + held] or [0]))
        self._past = int(np.clip((usual - lead - self._ahead) // 2, rows // 2, PAST_PIECES * rows))
        self._observer = Observer(self._past, *np.divide(BANDWIDTHS, max(rows, 4 * BANDWIDTHS[0])))
        tested = lead + self._past + self._ahead
        held = [log for log in held if len(log.position) > tested]
        self.held_out = f"{len({log.episode for log in held})} other flight(s)"
        if not (fitted and held):
            whole, self.held_out = fitted or held, "the end of each flight"
            cuts = [
                min(round((1 - HELD_SHARE) * len(g.wind)), len(g.wind) - tested - 1) for g in whole
            ]
            pairs = [(log, max(cut, 0)) for log, cut in zip(whole, cuts, strict=True)]
            fitted = [log.part(slice(cut)) for log, cut in pairs]
            held = [log.part(slice(cut, None)) for log, cut in pairs]
        places = _places(fitted, lead, rows, rows, MAX_PIECES)
        if len(places) < PARTS:
            raise ValueError(
                f"the flights give {len(places)} pieces of {(lead + rows) * period:.2g} s to fit, "
                f"and {PARTS} are needed: log for longer"
            )
        self._pieces = Pieces(vehicle, action, period, places, rows)
        self._fitted, self.count = fitted, len({log.episode for log, _ in places})
        self._places = _places(held, lead, tested - lead, max(self._ahead // 5, 1), MAX_FORECASTS)
        self._forecasts = Pieces(vehicle, action, period, self._places, tested - lead)
        flown = [len(log.wind) - lead - 1 for log in fitted]
        long = min(FOLLOWED_PIECES * rows, int(np.median(flown)), sum(flown) // (3 * PARTS))
        followed = _places(fitted, lead, long, max(long, 1), MAX_FOLLOWED)
        self._followed = self._pieces
        if long > rows and len(followed) >= PARTS:
            self._followed = Pieces(vehicle, action, period, followed, long)
        self._apart = max(int(beat / period / ROWS_A_BEAT), 1)
        self._band = BAND * self._apart * period / beat
        self._alike, self._disturbed = 0.0, False
        self._commands = form.action_names(action)

        self.names = [*(f"way_{axis}" for axis in "xyz"), *(f"turn_{axis}" for axis in "xyz")]
        self.assumed += ["the air is still"] * ("wind_x" not in data)
        self.assumed += ["the battery is full"] * form.battery
        self.extras = {"delay": beat} | {f"offset.{name}": 0.2 for name in self._commands}
        self.extras |= dict.fromkeys(tracking.POSITION, self._length / 2)
        self.extras |= dict.fromkeys(tracking.ROTATION, ANGLE)
        self.defaults = ["*.coefficients.lift", "*.coefficients.drag", "body.inertia", "delay"]
        self.defaults += ["body.center_of_mass"] + ["tracker"] * ("config" not in data.attrs)
        drives = ["*.motor.torque_constant", "*.motor.rotor_inertia", "*.piezo.transmission"]
        drives += ["servo.flap.bandwidth", "*.twist.spring"]
        self.defaults += present(vehicle, ["body.drag_area", *drives])
        self.defaults += [name for name in scalars(vehicle) if name.endswith(".joint.ratio")]
        if action == "angles":  # a servo's horn is seldom at its middle
            steady = zip(self._commands, vehicle.tree.driven, strict=True)
            self.defaults += [f"offset.{n}" for n, h in steady if h.joint.servo and not h.wave[0]]

    def linearise(self, trials: Sequence[Trial], nudges: Floats, guess: Any) -> Linearised:
        if self._disturbed:
            pieces = self._followed
            starts = pieces.guess(trials[0], self._pieces.rows // 4) if guess is None else guess
            table = evidence.columns(self._innovations(pieces, trials, starts), nudges)
            return whitened(table, self._band)._replace(follow=lambda _: starts)
        pieces = self._pieces
        starts = pieces.settled(trials[0]) if guess is None else guess
        table, cost, best, slopes = pieces.project(trials, nudges, starts)
        errors = table[..., -1]
        alike = float(np.mean(errors[:, 1:] * errors[:, :-1]) / np.mean(errors**2))
        self._alike = alike = max(alike, 0)
        independent = max(errors.size * (1 - alike) / (1 + alike), len(table))
        return Linearised(_by_piece(table), cost, independent, lambda step: best + slopes @ step)

    def _innovations(self, pieces: Pieces, trials: Sequence[Trial], starts: Floats) -> Floats:
        """An observer's errors, once it has forgotten its start."""
        rows = np.arange(min(self._pieces.rows, pieces.rows) // 2, pieces.rows, self._apart)
        observer = self._observer._replace(until=pieces.rows, disturbance=0)
        return pieces.follow(trials, starts, rows, observer)

    def reconsider(self) -> bool:
        """A start that knows the disturbances to come would bias the fit, so under disturbances
        an observer follows the flights instead.
        """
        self._disturbed = self._alike > DISTURBED
        if self._disturbed:
            # The model's own faults then bias a fit by more than its scatter shows.
            self.precision, self.max_ratio, self.slack = 0.01, 3.0, 20.0
            self.assumed.append("the disturbances are random")
            self.nudge = 0.04  # past what a mere shift in the wingbeat's phase would change
        return self._disturbed

    def compare(self, trials: Sequence[Trial]) -> tuple[Floats, Floats]:
        """Forecasts from the past alone. A turn is multiplied by the wing's length."""
        pieces, past = self._forecasts, self._past
        starts = np.array([pieces.guess(trial, self._pieces.rows // 2) for trial in trials])
        self._shown = np.unique(np.linspace(past, pieces.rows, 20).astype(int))
        self._errors = pieces.follow(trials, starts, self._shown, self._observer)
        if self._disturbed:
            errors = self._innovations(pieces, trials, starts)[..., None]
            self._unforeseen = [whitened(each, self._band).cost for each in errors]
        measured, sizes = (
            pieces.moved(self._shown[-1:], past)[:, 0],
            np.repeat([1, self._length], 3),
        )
        return sizes * measured, sizes * (measured - self._errors[:, :, -1])

    def worsened(self, measured: Floats, before: Floats, after: Floats) -> bool:
        """Under disturbances a sluggish vehicle may forecast better than the true one."""
        if self._disturbed:
            return self._unforeseen[0] > self._unforeseen[1]
        return super().worsened(measured, before, after)

    def suspects(self) -> str:
        return "the commands' names, signs and ranges, the axes, and the vehicle's mass"

    def details(self, before: Floats, after: Floats) -> dict[str, Any]:
        past, ahead = self._past, self._ahead
        back = min(math.ceil(VELOCITY_S / self._period - 1e-6), past)
        ways = self._forecasts.moved(np.array([past - back, past + ahead]), past)[..., :3]
        found = {"calibrated": after[:, :3], "before": before[:, :3]}
        found |= {"constant_velocity": -ways[:, 0] * ahead / back, **self._learned()}
        errors = {
            n: math.sqrt(np.square(way - ways[:, 1]).sum(1).mean()) for n, way in found.items()
        }
        about = {"ahead_s": ahead * self._period, "forecasts": len(ways)}
        return {"forecast": about | {"position_error_m": errors}}

    def _learned(self) -> dict[str, Floats]:
        """The same forecasts by the models of `train --task dynamics`, if the logs suit them."""
        period = self._period
        if self._ahead * period < AHEAD_S - 1e-6:
            return {}
        from surrogates.logged import forecast, logs, ridge, training

        def stretch(log: Log) -> logs.Stretch:
            axes = Rotation.from_quat(log.attitude, scalar_first=True).as_matrix()
            return logs.Stretch(log.episode, "", period, log.position, axes, log.commands)

        fitted = [stretch(g) for g in self._fitted if len(g.wind) * period >= logs.MIN_STRETCH_S]
        known = min(row for _, row in self._places) + self._past > logs.rows_in(logs.PAST_S, period)
        enough = training.MIN_SECONDS <= period * sum(map(len, fitted)) <= training.MAX_SECONDS
        if logs.thinning(period) > 1 or not (known and enough):
            return {}
        model = training.fit_logs(logs.Logs(fitted, self._commands, {}, period), fitted)
        weights, ways = model.numbers[f"ridge_{logs.HORIZONS_S.index(AHEAD_S)}"], []
        for log in {id(log): log for log, _ in self._places}.values():
            own = stretch(log)
            rows = np.array([row + self._past for each, row in self._places if each is log])
            steps = zip(range(self._ahead), forecast.forecast(model, own, rows), strict=False)
            ends = [ridge.ridge_forecast(weights, own, rows, AHEAD_S)[0], [*steps][-1][1][0]]
            ways.append(np.array(ends) - log.position[rows])
        return dict(zip(("ridge_regression", "learned_model"), np.hstack(ways), strict=True))

    def draw(self, figure: Figure, measured: Floats, before: Floats, after: Floats) -> str:
        log, chosen = self._places[len(self._places) // 2][0], list[tuple[int, int]]()
        for k, (each, row) in enumerate(self._places):
            if (
                each is log
                and len(chosen) < 12
                and (not chosen or row >= chosen[-1][1] + self._ahead)
            ):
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
