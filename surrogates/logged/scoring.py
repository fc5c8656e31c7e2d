"""Score a model's forecasts on logged flights, beside constant velocity and ridge regression."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from surrogates.logged.forecast import ROWS_AT_ONCE, Rows, forecast
from surrogates.logged.identify import steady_motion
from surrogates.logged.logs import HORIZONS_S, Doubles, Stretch, rows_in, turn_between
from surrogates.logged.model import LoggedDynamics
from surrogates.logged.ridge import ridge_forecast

BASELINES = ("constant_velocity", "ridge")
MEASURES = ("position_error_m", "attitude_error_deg")
EVERY_S = 0.05  # between the starts of forecasts
VELOCITY_S = 0.1  # of the past, over which the constant velocity is measured


def score(model: LoggedDynamics, stretches: Sequence[Stretch]) -> dict[str, Any]:
    """RMS errors by seconds ahead, over all forecasts and for each of the `flights`.

    A horizon that is no whole number of rows is rounded up: `horizons_s` has the true ones.
    """
    period, flights, every = model.description.period, [], []
    low, high = model.numbers["bounds"]
    for episode, group in itertools.groupby(stretches, lambda stretch: stretch.episode):
        own = list(group)
        squares = [
            _squared_errors(model, stretch, some)
            for stretch in own
            for starts in [stretch.starts(EVERY_S)]
            for some in np.array_split(starts, 1 + len(starts) // ROWS_AT_ONCE)
        ]
        motion = np.vstack([steady_motion(model, stretch) for stretch in own])
        about = {
            "episode": episode,
            "airborne_s": period * sum(map(len, own)),
            "fitted_to": any(stretch.digest in model.description.fitted_to for stretch in own),
            "out_of_range_share": float(((motion < low) | (motion > high)).any(axis=1).mean()),
        }
        flights.append(about | _summary(squares))
        every += squares
    horizons = {f"{seconds:g}": period * rows_in(seconds, period) for seconds in HORIZONS_S}
    return _summary(every) | {"horizons_s": horizons, "flights": flights}


def _squared_errors(model: LoggedDynamics, stretch: Stretch, starts: Rows) -> Doubles:
    """(methods, measures, horizons, starts)"""
    period, back = stretch.period, rows_in(VELOCITY_S, stretch.period)
    position, rows = stretch.position, [rows_in(seconds, period) for seconds in HORIZONS_S]
    flown = zip(range(1, rows[-1] + 1), forecast(model, stretch, starts), strict=False)
    poses = {ahead: pose for ahead, pose in flown if ahead in rows}
    squares = np.empty((1 + len(BASELINES), len(MEASURES), len(rows), len(starts)))
    for k, ahead in enumerate(rows):
        coasted = position[starts] + (position[starts] - position[starts - back]) * ahead / back
        ridge = ridge_forecast(model.numbers[f"ridge_{k}"], stretch, starts, HORIZONS_S[k])
        for n, (where, axes) in enumerate([poses[ahead], (coasted, stretch.axes[starts]), ridge]):
            turn = np.degrees(turn_between(axes, stretch.axes[starts + ahead]))
            squares[n, :, k] = np.square([where - position[starts + ahead], turn]).sum(axis=2)
    return squares


def _summary(squares: list[Doubles]) -> dict[str, Any]:
    joined, keys = np.concatenate(squares, axis=3), [f"{seconds:g}" for seconds in HORIZONS_S]
    own, *others = (
        {
            measure: dict(zip(keys, errors, strict=True))
            for measure, errors in zip(MEASURES, method, strict=True)
        }
        for method in np.sqrt(joined.mean(axis=3)).tolist()
    )
    baselines = dict(zip(BASELINES, others, strict=True))
    return own | {"baselines": baselines, "forecasts": joined.shape[3]}
