"""Refuse a fit that has absorbed a mistake in the set-up. Every limit here is our estimate."""

import math

import numpy as np

from flapenv.arrays import Floats
from flapenv.calibration.parameters import FreeParameter, FreeParameters
from flapenv.calibration.problem import CalibrationProblem, Doubt, relative_error

COEFFICIENTS = {"lift": (1 / 3, 3.0), "drag": (0.25, 3.0), "zero_lift_drag": (0.0, 10.0)}
OTHER_COEFFICIENTS = (0.0, 4.0)
# Past these, every coefficient or else the lift's alone suggests twice or half as many wings.
ONE_OR_BOTH, LIFT_OF_ONE_OR_BOTH = (0.58, 1.72), (0.55, 1.8)
MAX_RATIO, MAX_SHIFT = 10, 5  # of any other number to the file's; or as a change of its parameter
DOUBTFUL_RATIO = 3
UNEXPLAINED = 0.5
WORSE, WORSE_BY = 1.25, 0.03  # a ratio of errors, and a share of the load
MEAN_ERROR = 0.1


def _main_loads(measured: Floats) -> list[int]:
    sizes = np.linalg.norm(measured, axis=0)
    return [int(k) for k in np.flatnonzero(sizes > sizes.max() / 3)]


def _given(assumed: list[str]) -> str:
    return f" (assumed: {'; '.join(assumed)})" if assumed else ""


def check_sizes(names: list[str], measured: Floats, model: Floats, assumed: list[str]) -> None:
    """Before a fit, refuse loads that are far from the model's in size, or opposite to them."""
    theirs = np.linalg.norm(measured, axis=0)
    ours = np.linalg.norm(model, axis=0)
    if not 0.2 * ours.sum() < theirs.sum() < 5 * ours.sum():
        ratio = theirs.sum() / ours.sum() if ours.any() else math.inf
        raise ValueError(
            f"the measured loads are {ratio:.3g} times the model's: check their units, the wind, "
            f"and the vehicle's wing and air.density{_given(assumed)}"
        )
    for k in _main_loads(measured):
        if measured[:, k] @ model[:, k] < -0.5 * theirs[k] * ours[k]:
            raise ValueError(
                f"{names[k]} is opposite to the model's: check its sign and tare, the angles' "
                f"signs and the axes, or leave it out of the loads{_given(assumed)}"
            )


def _short_name(parameter: FreeParameter) -> str:
    return parameter.name.rpartition(".")[2]


def _coefficients(parameters: FreeParameters, changes: Floats) -> dict[str, float]:
    """The new values of the wing's coefficients that were changed."""
    pairs = zip(parameters.each, changes, strict=True)
    return {_short_name(p): p.value(change) for p, change in pairs if p.is_coefficient and change}


def moved(parameter: FreeParameter, change: float) -> str:
    """Put a change into words."""
    before, after = parameter.initial, parameter.value(change)
    return f"{parameter.name} would go from {before:.3g} to {after:.3g}"


def implausible(parameters: FreeParameters, changes: Floats) -> list[str]:
    """The changes that no real vehicle would need."""
    found = []
    for parameter, change in zip(parameters.each, changes, strict=True):
        if parameter.is_coefficient:
            low, high = COEFFICIENTS.get(_short_name(parameter), OTHER_COEFFICIENTS)
            low, high = min(low, parameter.initial), max(high, parameter.initial)
            wrong = not low <= parameter.value(change) <= high
        else:
            wrong = abs(change) > (MAX_SHIFT if parameter.scale else math.log(MAX_RATIO))
        if wrong:
            found.append(moved(parameter, change))
    coefficients = _coefficients(parameters, changes)
    main = [coefficients.get(name, 1.0) for name in ("lift", "drag", "added_mass")]
    if max(main) < ONE_OR_BOTH[0] or min(main) > ONE_OR_BOTH[1]:
        found.append(f"every load is about {np.median(main):.2g} times the model's")
    return found


def misfits(
    problem: CalibrationProblem, measured: Floats, before: Floats, after: Floats
) -> list[str]:
    """Say how the fitted vehicle fails on the data that test it."""
    found = []
    flights = problem.kind == "flights"
    error = relative_error(after, measured) or 0
    if not flights and error > UNEXPLAINED:
        found.append(f"{error:.0%} of the load would still be unexplained")
    for k in _main_loads(measured):
        name = problem.names[k]
        truth = measured[:, k]
        old, new = (relative_error(each[:, k], truth) or 0 for each in (before, after))
        if flights and max(old, relative_error(before, measured) or 0) > 1:
            continue  # an unstable mode has swamped the forecast, so chance decides which is worse
        if new > max(WORSE * old, old + WORSE_BY):
            found.append(f"the error of {name} would rise from {old:.0%} to {new:.0%}")
        elif not flights and abs(truth.mean()) > truth.std() / 2:
            old, new = (each[:, k].mean() / truth.mean() - 1 for each in (before, after))
            if abs(new) > max(MEAN_ERROR, abs(old) + WORSE_BY):
                found.append(
                    f"the mean of {name} would be off by {new:+.0%}, and was by {old:+.0%}"
                )
    return found


def refusal(problem: CalibrationProblem, faults: list[str], causes: list[Doubt]) -> ValueError:
    """The error for a fit with these faults, with their likely causes or else what to check."""
    likely = "; and ".join(cause.text for cause in causes if cause.text not in faults)
    advice = f"Most likely {likely}" if likely else f"Check {problem.suspects()}"
    return ValueError(
        f"no vehicle was written, since {', and '.join(faults)}. {advice}{_given(problem.assumed)}"
    )


def doubts(problem: CalibrationProblem, parameters: FreeParameters, changes: Floats) -> list[Doubt]:
    """List what is suspicious in changes that are possible."""
    if not changes.any():
        return [Doubt("the data determine no parameter, so none was changed")]
    found = []
    coefficients = _coefficients(parameters, changes)
    zeros = ", ".join(name for name, value in coefficients.items() if value < 1e-4)
    if zeros:
        found.append(Doubt(f"{zeros} fell to zero: the model lacks something that the data show"))
    for parameter, change in zip(parameters.each, changes, strict=True):
        if parameter.scale is None and abs(change) > math.log(DOUBTFUL_RATIO):
            text = (
                f"{parameter.name} is {math.exp(change):.2g} times the file's: unless that was a "
                "guess, it stands in for something that the model lacks"
            )
            found.append(Doubt(text))
        elif change and parameter.is_coefficient and _short_name(parameter) == "lift":
            found += _doubt_lift(problem, parameter.initial, parameter.value(change))
    return found


def _doubt_lift(problem: CalibrationProblem, before: float, after: float) -> list[Doubt]:
    """Doubt a lift far from the file's, since a balance cannot tell a weak pair from one wing.

    A file's own guess settles it.
    """
    low, high = LIFT_OF_ONE_OR_BOTH
    if low < after < high or low * before < after < high * before:
        return []
    if problem.kind == "flights":
        return [Doubt(f"lift is {after:.2f} times the model's: is the vehicle's mass right?")]
    text = (
        f"lift is {after:.2f} times the model's, as if the load were of one wing in place of both, "
        f"or the reverse (if it is right, put wing.coefficients.lift = {after:.1f} in the file)"
    )
    return [Doubt(text, unsafe=True)]
