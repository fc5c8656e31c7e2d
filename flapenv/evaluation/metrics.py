"""How far a model's flights and loads lie from the true ones."""

from typing import Any

import numpy as np

from flapenv.arrays import Floats
from flapenv.evaluation.page import Flight, Series
from flapenv.training.load_data import Channels, flown
from flapenv.vehicles.vehicle import Vehicle
from surrogates.stepwise.loads import LoadNetwork

DRIFT_BEATS = (1, 10, 100)
_RESPONSES = ("cz_total", "vertical_velocity")


def replayed(network: LoadNetwork, vehicle: Vehicle, truths: list[Flight]) -> tuple[Series, Any]:
    """Each model's loads on the true flights' own motion, and the network's scores there.

    Forces are on the whole vehicle, and moments on the first wing, in world axes.
    """
    if "residual_force_body_x" not in truths[0]:
        raise ValueError("the blade elements are no truth for a load model: choose another aero")
    inputs, residuals, frames = zip(*(flown(Channels(f), vehicle) for f in truths), strict=True)
    found, scores = network.predict([part.astype(np.float32) for part in inputs])
    wanted, to_world = np.concatenate(residuals), np.concatenate(frames)
    logged = Channels({name: np.concatenate([f[name] for f in truths]) for name in truths[0]})
    wings = vehicle.tree.form.wings
    force = sum(logged.vector(f"force_{part}") for part in (*(w.name for w in wings), "body"))
    truth = np.hstack([force, logged.vector(f"moment_{wings[0].name}")])
    names = [f"{load}_{axis}" for load in ("force", "wing_moment") for axis in "xyz"]
    series = {}
    for model, added in (("truth", wanted), ("surrogate", found), ("blade_element", 0)):
        error = added - wanted
        force_error = np.matvec(to_world, error[..., :3]).sum(axis=1)
        loads = truth + np.hstack(
            [force_error, wings[0].side * np.matvec(to_world[:, 0], error[:, 0, 3:])]
        )
        series[model] = dict(zip(names, loads.T, strict=True))
    return series, scores


def forecast(flights: dict[str, list[Flight]]) -> Series:
    """Each model's responses in its own flights, for as long as all of them fly."""
    lengths = np.min([[len(flight["time"]) for flight in each] for each in flights.values()], 0)
    return {
        model: {
            name: np.concatenate([f[name][:rows] for f, rows in zip(each, lengths, strict=True)])
            for name in _RESPONSES
        }
        for model, each in flights.items()
    }


def errors(series: Series) -> dict[str, dict[str, dict[str, float | None]]]:
    """By model and channel. A vector's own name stands for the length of its error."""
    truth = series["truth"]
    groups = {name: [name] for name in truth}
    for vector in ("force", "wing_moment"):
        if parts := [name for name in truth if name.startswith(vector)]:
            groups[vector] = parts

    def figures(model: str, names: list[str]) -> dict[str, float | None]:
        missed = sum(float(np.mean((series[model][name] - truth[name]) ** 2)) for name in names)
        spread = sum(float(np.var(truth[name])) for name in names)
        return {"rms_error": missed**0.5, "r2": 1 - missed / spread if spread else None}

    others = [model for model in series if model != "truth"]
    return {
        model: {key: figures(model, names) for key, names in groups.items()} for model in others
    }


def drifts(flights: dict[str, list[Flight]]) -> dict[str, Floats]:
    """(episodes, rows) metres from the true flight; NaN once any model's flight has ended."""
    rows = max(len(flight["time"]) for each in flights.values() for flight in each)
    heights_only = any("position_x" not in each[0] for each in flights.values())
    paths = {}
    for model, each in flights.items():
        paths[model] = np.full((len(each), rows, 1 if heights_only else 3), np.nan)
        for path, flight in zip(paths[model], each, strict=True):
            if heights_only:
                climb = flight["vertical_velocity"] * np.diff(flight["time"], prepend=0)
            place = climb.cumsum()[:, None] if heights_only else Channels(flight).vector("position")
            path[: len(place)] = place
    ended, truth = np.isnan(sum(paths.values())).any(axis=2), paths.pop("truth")
    return {
        model: np.where(ended, np.nan, np.linalg.norm(path - truth, axis=2))
        for model, path in paths.items()
    }


def outcomes(flights: dict[str, list[Flight]], beat: float) -> dict[str, Any]:
    """Mean drift over the episodes that every model is still flying, and mean return."""
    table: dict[str, dict[str, Any]] = {}
    for model, drift in drifts(flights).items():
        for beats in DRIFT_BEATS:
            if (row := round(beats * beat)) < drift.shape[1]:
                flying = drift[~np.isnan(drift[:, row]), row]
                mean = float(flying.mean()) if len(flying) else None
                table.setdefault(str(beats), {"episodes": len(flying)})[model] = mean
    returns = {m: float(np.mean([f["reward"].sum() for f in each])) for m, each in flights.items()}
    return {"drift_m": table, "return": returns}
