"""Fit a wing's aerodynamic coefficients to measured loads, and write the calibrated vehicle."""

import math
import os
import warnings
from collections.abc import Collection, MutableMapping
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit
from tqdm import tqdm

import flaplog
from flapenv import checks
from flapenv.aero.kinematics import Floats
from flapenv.calibration.fit import NAMES, PARTS, Case, fit, lag, solve
from flapenv.datasets.measured import MIN_ROWS, Measurements
from flapenv.vehicles.files import PRESETS, VehicleLike, load_vehicle
from flapenv.vehicles.vehicle import Vehicle
from flaplog.files import new_file, refuse_existing

MIN_BEAT_ROWS = 16  # our estimate of what resolves a wing's reversal


def calibrate(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    vehicle: VehicleLike | None = None,
    *,
    loads: Collection[str] | None = None,
    episodes: int = 100,
    progress: bool = False,
) -> dict[str, Any]:
    """Write `vehicle`, by default the dataset's own, to `out` with fitted `wing.coefficients`.

    `loads` picks the channels to fit, by default all. At most `episodes` training episodes are
    fitted, and as many others held out. Errors are rms(model - measured) / rms(measured).
    """
    checks.whole("episodes", episodes, 1, 10**7)
    refuse_existing(Path(out))
    dataset = flaplog.open(data)
    source = dataset.attrs.get("vehicle") if vehicle is None else vehicle
    if source is None:
        raise ValueError(f"{data} names no vehicle: give the one whose wing was measured")
    before = load_vehicle(source)
    measurements = Measurements(dataset, before, loads)
    training = dataset["split"].values == "train"
    fitted, held = (
        _cases(measurements, before, np.flatnonzero(which), episodes)
        for which in (training, ~training)
    )
    if not fitted:
        fitted, held = held, []
    if not fitted:
        raise ValueError(f"{data} has no episode of {MIN_ROWS} rows or more that are all finite")

    start = np.array([getattr(before.wing.coefficients, name) for name in NAMES])
    tested, names = held or fitted, measurements.loads
    measured = np.concatenate([case.measured for case in tested])
    old = np.concatenate([case.model(start) for case in tested])
    _check_plausible(names, measured, old, measurements.assumed)
    with tqdm(desc="calibrate", unit="episode", disable=None if progress else True) as bar:
        found, products = fit(fitted, start, bar.update)
    factors = np.where(found.free, found.factors.round(4), start)
    if held or not found.free.any():
        new = np.concatenate([case.model(factors) for case in tested])
    else:
        new, parts = np.empty_like(old), np.concatenate([case.part for case in fitted])
        for part in np.unique(parts):
            others = solve(np.delete(products, part, axis=0), start).factors
            new[parts == part] = np.concatenate([c.model(others) for c in fitted])[parts == part]
    free = found.free
    if np.linalg.norm(new - measured) > np.linalg.norm(old - measured):
        message = (
            f"the best fit raises the held-out error to {_error(new, measured):.3g}: not taken"
        )
        warnings.warn(message, stacklevel=2)
        factors, new, free = start, old, np.zeros_like(free)

    result = {
        "path": str(out),
        "vehicle": before.name,
        "loads": names,
        "assumed": measurements.assumed,
        "fitted_episodes": len(fitted),
        "skipped_episodes": measurements.skipped,
        "held_out": f"{len(held)} other episode(s)"
        if held
        else f"each of {PARTS} parts in turn, fitted to the others",
        "error_before": _error(old, measured),
        "error_after": _error(new, measured),
        "errors": {
            name: {"before": _error(a, truth), "after": _error(b, truth)}
            for name, a, b, truth in zip(names, old.T, new.T, measured.T, strict=True)
        },
        "coefficients": dict(zip(NAMES, factors.tolist(), strict=True)),
        "coefficients_before": dict(zip(NAMES, start.tolist(), strict=True)),
        "uncertainty": {
            name: float(error) if math.isfinite(error) else None
            for name, error in zip(NAMES, found.uncertainty, strict=True)
        },
        "undetermined": [name for name, fits in zip(NAMES, free, strict=True) if not fits],
    }
    for doubt in _doubts(result, fitted, before, dataset.attrs, *lag(products)):
        warnings.warn(doubt, stacklevel=2)
    with new_file(out) as file:
        file.write(_vehicle_file(source, before, result).encode())
    return result


def _cases(measurements: Measurements, vehicle: Vehicle, indices: Any, limit: int) -> list[Case]:
    chosen = np.random.default_rng(0).permutation(indices)[:limit].tolist()
    episodes = list(measurements.episodes(chosen))
    whole = len(episodes) >= PARTS
    return [Case(one, vehicle, i % PARTS if whole else None) for i, one in enumerate(episodes)]


def _error(model: Floats, measured: Floats) -> float | None:
    size = np.linalg.norm(measured)
    return float(np.linalg.norm(model - measured) / size) if size else None


def _check_plausible(names: list[str], measured: Floats, model: Floats, assumed: list[str]) -> None:
    """Refuse what coefficients would absorb, though it is a mistake in the set-up."""
    theirs, ours = np.linalg.norm(measured, axis=0), np.linalg.norm(model, axis=0)
    given = f" (assumed: {'; '.join(assumed)})" if assumed else ""
    if not 0.2 * ours.sum() < theirs.sum() < 5 * ours.sum():
        ratio = theirs.sum() / ours.sum() if ours.any() else math.inf
        raise ValueError(
            f"the measured loads are {ratio:.3g} times the model's: check their units, the wind, "
            f"and the vehicle's wing and air.density{given}"
        )
    opposed = (measured * model).sum(axis=0) < -0.5 * theirs * ours
    if (opposed := opposed & (theirs > theirs.max() / 3)).any():
        raise ValueError(
            f"{names[opposed.argmax()]} is opposite to the model's: check its sign, the angles' "
            f"signs and the axes, or leave it out of the loads{given}"
        )


def _doubts(
    result: dict[str, Any],
    cases: list[Case],
    vehicle: Vehicle,
    attrs: dict[str, Any],
    delay: float,
    share: float,
) -> list[str]:
    factors, after = result["coefficients"], result["error_after"]
    beat = np.median([case.beat_rows for case in cases if case.beat_rows] or [math.inf])
    varied = attrs.get("config", {}).get("randomize") or {}
    calm = "the air is still" in result["assumed"]
    calm &= any("at rest along x" in line for line in result["assumed"])
    zeros = [name for name in NAMES if not factors[name] and name not in result["undetermined"]]
    late = share > 0.5 and abs(delay) > 0.005 * beat * attrs.get("sample_period", math.inf)
    doubts = {
        "the data determine no coefficient, so none was changed": len(result["undetermined"])
        == len(NAMES),
        f"the loads lag the motion by about {1e3 * delay:.3g} ms, which distorts the fit: import "
        f"them with time_offset_s = {-delay:.3g}": late,
        "over half of the load is still unexplained: check signs, tare and clocks": after > 0.5,
        f"{', '.join(zeros)} fell to zero: the model lacks something that the data show": zeros,
        f"lift is {factors['lift']:.2f} times the model's: is the load that of one wing, or of "
        "both?": not 0.55 < factors["lift"] < 1.8,
        f"a wingbeat has only {beat:.0f} rows, too few to follow its reversals": beat
        < MIN_BEAT_ROWS,
        f"{vehicle.name} flies at {vehicle.stroke.speed:g} m/s, but the data give no wind: "
        "import wind_x if there was one": calm and vehicle.stroke.speed,
        "the air or the wings were randomized, so these are their averages": varied.get("density")
        or varied.get("wing_damage"),
    }
    return [doubt for doubt, applies in doubts.items() if applies]


def _vehicle_file(source: VehicleLike, vehicle: Vehicle, result: dict[str, Any]) -> str:
    """The vehicle's own file, comments and all, with a new name and the new coefficients."""
    if isinstance(source, str | os.PathLike):
        path = PRESETS.get(source, Path(source)) if isinstance(source, str) else Path(source)
        text = path.read_text(encoding="utf-8-sig")
    else:
        text = tomlkit.dumps(vehicle.model_dump(mode="json", exclude_none=True))
    document = tomlkit.parse(text)

    def spelled(table: MutableMapping[str, Any], key: str) -> str:
        return next((name for name in table if name.lower() == key), key)

    document[spelled(document, "name")] = (
        f"{vehicle.name.removesuffix('-calibrated')[:180]}-calibrated"
    )
    wing: Any = document[spelled(document, "wing")]
    wing.pop(spelled(wing, "coefficients"), None)
    factors = tomlkit.inline_table()
    factors.update(result["coefficients"])
    wing["coefficients"] = factors
    note = "# Calibrated: held-out error {error_before:.3g}, now {error_after:.3g}.".format(
        **result
    )
    if result["undetermined"]:
        note += f" Not fitted: {', '.join(result['undetermined'])}."
    return f"{note}\n{tomlkit.dumps(document)}"
