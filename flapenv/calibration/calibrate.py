"""Fit a vehicle's numbers to measurements, test the fit, and write the calibrated vehicle."""

import math
import os
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

import flaplog
from flapenv import checks
from flapenv.arrays import Floats
from flapenv.calibration import verdict, writing
from flapenv.calibration.cell import CELLS
from flapenv.calibration.flight_logs import are_flights
from flapenv.calibration.flights import FreeFlights
from flapenv.calibration.least_squares import LeastSquares, ParameterEstimate
from flapenv.calibration.parameters import FreeParameters
from flapenv.calibration.problem import CalibrationProblem, Doubt, relative_error
from flapenv.calibration.runs import SteadyRuns
from flapenv.calibration.stand import SHOWN, PlayedLoads
from flapenv.calibration.table import MeansTable
from flapenv.reports.folders import result_folder, to_json
from flapenv.vehicles.files import VehicleLike, load_vehicle
from flapenv.vehicles.placeholder import require_airframe
from flapenv.vehicles.topology import ACTION_MODES
from flapenv.vehicles.vehicle import Vehicle
from flaplog.files import new_file, new_folder, refuse_existing
from flaplog.progress import progress_bar

NEAR_ZERO = 0.2  # of a parameter's scale: a smaller value's precision is judged against this


class CalibrationWarning(UserWarning):
    """One of the `doubts` in a calibration's result."""


class _HeldOut(NamedTuple):
    """Data that were not fitted, and what the old and the new vehicle give for them."""

    measured: Floats
    before: Floats
    after: Floats


def calibrate(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    vehicle: VehicleLike | None = None,
    *,
    fit: Collection[str] | None = None,
    loads: Collection[str] | None = None,
    ignore: Collection[str] | None = None,
    cell: str | None = None,
    action: str | None = None,
    episodes: int | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Write a vehicle's file again, with numbers fitted to measurements.

    A folder beside `out` gets a page of the fit, and its uncertainties for `randomize=`. Errors are
    rms(model - measured) / rms(measured). The result's `doubts` are also given as warnings. A fit
    that is implausible, has not settled or is biased by the set-up raises a ValueError instead.

    Args:
        data: A dataset of loads or of free flights, or a file with a table of means.
        out: The new TOML file.
        vehicle: The one to start from, by default the dataset's own.
        fit: Parameters by their names in the vehicle file, or `delay`. The default suits the data.
        loads: The channels or columns to fit, by default all.
        ignore: The columns of a table to leave out. One that may matter and is not understood
            is never left out unasked.
        cell: Whether the loads are "tared", "zeroed" with the wings on, or "raw". By default this
            is inferred.
        action: Whether a flight's commands are "wingbeat" or "angles" actions. It is asked for if
            the vehicle has the same names for both, and nothing in the data tells.
        episodes: At most so many are fitted, and as many others held out; by default 100.
        progress: Show a progress bar.
    """
    out = Path(out)
    refuse_existing(out)
    fit, loads, ignore = ([one] if isinstance(one, str) else one for one in (fit, loads, ignore))
    source, old, problem = _read(data, vehicle, fit, loads, ignore or (), cell, action, episodes)
    parameters = FreeParameters(old, problem.defaults if fit is None else fit, problem.extras)
    with progress_bar("calibrate", progress, unit="round") as bar:
        solver = LeastSquares(problem, parameters, bar.update)
        estimate = solver.run()
    estimate = estimate._replace(changes=_rounded(parameters, estimate.changes))
    estimate, (measured, before, after), doubts = _judged(problem, parameters, solver, estimate)

    new, extras = parameters.candidate(estimate.changes)
    folder = result_folder(None, str(out.with_name(f"{out.stem}-fit")))
    result = {
        "path": str(out),
        "report": str(folder / "fit.html"),
        "uncertainty_file": str(folder / "uncertainty.json"),
        "vehicle": old.name,
        "data": str(data),
        "kind": problem.kind,
        "loads": problem.names,
        "assumed": problem.assumed,
        "doubts": doubts,
        "fitted_episodes": problem.count,
        "skipped_episodes": problem.skipped,
        "held_out": problem.held_out,
        "error_before": relative_error(before, measured),
        "error_after": relative_error(after, measured),
        "errors": {
            name: {"before": relative_error(a, truth), "after": relative_error(b, truth)}
            for name, a, b, truth in zip(problem.names, before.T, after.T, measured.T, strict=True)
        },
        "coefficients": dict(new.wing.coefficients),
        "coefficients_before": dict(old.wing.coefficients),
        **_parameters(parameters, estimate, problem.precision),
        "extras": dict(extras),
        "randomize": _randomize(parameters, estimate, problem),
        **problem.details(before, after),
    }
    for doubt in doubts:
        warnings.warn(doubt, CalibrationWarning, stacklevel=2)
    with new_file(out) as file, new_folder(folder) as draft:
        file.write(writing.vehicle_file(source, old, new, result).encode())
        (draft / "uncertainty.json").write_text(to_json(result["randomize"]))
        writing.page(problem, result, measured, before, after).write(draft / "fit.html")
    return result


def _read(
    data: str | os.PathLike[str],
    vehicle: VehicleLike | None,
    fit: Collection[str] | None,
    loads: Collection[str] | None,
    ignore: Collection[str],
    cell: str | None,
    action: str | None,
    episodes: int | None,
) -> tuple[VehicleLike, Vehicle, CalibrationProblem]:
    """The vehicle as it was given and as it is read, and the problem that suits the data."""
    limit = 100 if episodes is None else checks.whole("episodes", episodes, 1, 10**7)
    cell = cell and checks.one_of("cell", cell, CELLS)
    action = action and checks.one_of("action", action, ACTION_MODES)
    dataset = None if Path(data).is_file() else flaplog.open(data)
    source = dataset.attrs.get("vehicle") if vehicle is None and dataset is not None else vehicle
    if source is None:
        raise ValueError(f"{data} names no vehicle: give the one that was measured")
    old = load_vehicle(source)
    require_airframe(old, "calibrate")
    if dataset is None:
        if cell or episodes or action:
            raise ValueError("a table of means takes neither cell nor episodes nor action")
        return source, old, MeansTable(Path(data), old, loads, ignore)
    if ignore:
        raise ValueError("ignore is for a table's columns: choose a dataset's channels with loads")
    has_loads = any(
        str(name).startswith(("force_", "moment_", "cz_")) for name in dataset.variables
    )
    playable = _fits_the_stand(dataset, old, fit, loads)
    if not (has_loads and playable) and are_flights(dataset):
        if cell or loads:
            raise ValueError("these are fitted as free flights, which take neither cell nor loads")
        return source, old, FreeFlights(dataset, old, limit, action)
    if action:
        raise ValueError("these are fitted as loads, which take no action")
    kind = PlayedLoads if playable or not has_loads else SteadyRuns
    return source, old, kind(dataset, old, loads, limit, cell)


def _fits_the_stand(
    data: xr.Dataset, vehicle: Vehicle, fit: Collection[str] | None, loads: Collection[str] | None
) -> bool:
    """Whether the measured angles explain these loads, and these parameters act on the stand."""
    names = {str(name) for name in data.variables}
    if not all(name.lower().startswith(SHOWN) for name in fit or ()):
        return False
    if not any("_total_" in name for name in loads or names):
        return True
    return bool(names & {"twist_left", "twist_right"}) and not vehicle.wings


def _rounded(parameters: FreeParameters, changes: Floats) -> Floats:
    """Round the changes to give five digits, so that the file holds what was tested."""
    rounded = changes.copy()
    for k in np.flatnonzero(changes):
        each = parameters.each[k]
        value = float(f"{each.value(changes[k]):.5g}")
        if each.scale:
            rounded[k] = max((value - each.initial) / each.scale, each.lower_bound)
        elif each.initial:
            rounded[k] = math.log(value / each.initial)
    return rounded


def _judged(
    problem: CalibrationProblem,
    parameters: FreeParameters,
    solver: LeastSquares,
    estimate: ParameterEstimate,
) -> tuple[ParameterEstimate, _HeldOut, list[str]]:
    """The estimate that may be written, its test, and the doubts about it; or else a refusal."""
    causes = problem.causes(estimate.fitted)
    faults = verdict.implausible(parameters, estimate.changes)
    if faults:
        raise verdict.refusal(problem, faults, causes)
    tested = _test(problem, parameters, solver, estimate)
    error = relative_error(tested.after, tested.measured) or 0
    withheld = [verdict.moved(parameters.each[k], change) for k, change in solver.withheld.items()]
    if withheld and error > verdict.UNEXPLAINED:
        raise verdict.refusal(problem, withheld, causes)

    doubts = [*causes, *problem.doubts()]
    for fault in withheld:
        why = f"which is implausible, so it was left alone: {problem.weakness}"
        doubts.append(Doubt(f"{fault}, {why}"))
    if not solver.converged:
        advice = "fit fewer parameters, or start from a better guess"
        doubts.append(Doubt(f"the fit had not settled when its search ended ({advice})", True))
    if problem.worsened(*tested):
        doubts.append(Doubt(f"the best fit raises the held-out error to {error:.3g}: not taken"))
        none = np.zeros_like(estimate.fitted)
        # The old numbers are in doubt by as much as the data would have changed them.
        covariance = estimate.covariance + np.outer(estimate.changes, estimate.changes)
        uncertainty = np.hypot(estimate.uncertainty, estimate.changes)
        estimate = ParameterEstimate(np.zeros(len(none)), uncertainty, none, covariance)
        tested = tested._replace(after=tested.before)
    doubts += verdict.doubts(problem, parameters, estimate.changes)
    faults = verdict.misfits(problem, *tested)
    if not faults and estimate.changes.any():
        faults = [doubt.text for doubt in doubts if doubt.unsafe]
    if faults:
        raise verdict.refusal(problem, faults, causes)
    return estimate, tested, [doubt.text for doubt in doubts]


def _test(
    problem: CalibrationProblem,
    parameters: FreeParameters,
    solver: LeastSquares,
    estimate: ParameterEstimate,
) -> _HeldOut:
    """Test the fit. With no data set aside, each part is predicted by a fit to the others."""
    parts = [] if problem.parts is None else np.unique(problem.parts).tolist()
    tried = [estimate.changes, np.zeros(len(parameters))]
    tried += [solver.left_out(part, estimate) for part in parts]
    measured, models = problem.compare([parameters.candidate(changes) for changes in tried])
    after, before, *without_part = models
    for part, model in zip(parts, without_part, strict=True):
        after[problem.parts == part] = model[problem.parts == part]
    return _HeldOut(measured, before, after)


def _parameters(
    parameters: FreeParameters, estimate: ParameterEstimate, precision: float
) -> dict[str, Any]:
    """The result's entries about each parameter."""
    entries = {}
    for k, each in enumerate(parameters.each):
        value = float(f"{each.value(estimate.changes[k]):.12g}")
        error = float(estimate.uncertainty[k] * each.sensitivity(estimate.changes[k]))
        size = max(abs(value), NEAR_ZERO * (each.scale or 0))
        entries[each.name] = {
            "before": each.initial,
            "after": value,
            "uncertainty": error if math.isfinite(error) else None,
            "fitted": bool(estimate.fitted[k]),
            "determined": bool(estimate.fitted[k] and error <= precision * size),
        }
    short = {name.removeprefix("wing.coefficients."): entry for name, entry in entries.items()}
    return {
        "parameters": entries,
        "uncertainty": {name: entry["uncertainty"] for name, entry in short.items()},
        "undetermined": [name for name, entry in short.items() if not entry["determined"]],
        "not_fitted": [name for name, entry in short.items() if not entry["fitted"]],
    }


def _randomize(
    parameters: FreeParameters, estimate: ParameterEstimate, problem: CalibrationProblem
) -> dict[str, Any]:
    """Each vehicle number's standard deviation, and their correlations."""
    names = []
    places = []
    derivatives = []
    for k, each in enumerate(parameters.each):
        for name, value in each.moved(estimate.changes[k]).items():
            if name not in problem.extras and (each.scale or value):
                names.append(name)
                places.append(k)
                derivatives.append(each.scale or value)
    errors = np.sqrt(np.diag(estimate.covariance))[places] + np.finfo(float).tiny ** 0.25
    deviations = errors * derivatives
    signed = errors * np.sign(deviations)
    correlation = estimate.covariance[np.ix_(places, places)] / np.outer(signed, signed)
    np.fill_diagonal(correlation, 1)
    return {
        "parameters": dict(zip(names, abs(deviations).tolist(), strict=True)),
        "order": names,
        "correlation": correlation.round(8).clip(-1, 1).tolist(),
    }
