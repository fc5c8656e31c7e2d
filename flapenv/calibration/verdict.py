"""Refuse a fit that has absorbed a mistake in the set-up. Every limit here is our estimate."""

import math

import numpy as np

from flapenv.arrays import Floats
from flapenv.calibration.evidence import Evidence, relative_error
from flapenv.calibration.unknowns import Unknown, Unknowns

FACTORS = {"lift": (1 / 3, 3), "drag": (0.25, 3), "zero_lift_drag": (0, 10)}
OTHER_FACTORS = (0, 4)
ONE_OR_BOTH = (0.58, 1.72)  # past these, a factor suggests a load of twice or half as many wings
MAX_RATIO, MAX_SHIFT = 10, 5  # of any other number to the file's; or as a change in its unknown
DOUBTFUL_RATIO = 3
UNEXPLAINED = 0.5
WORSE, WORSE_BY = 1.25, 0.03  # a ratio of errors, and a share of the load
MEAN_ERROR = 0.1


def _main(measured: Floats) -> list[int]:
    sizes = np.linalg.norm(measured, axis=0)
    return [int(k) for k in np.flatnonzero(sizes > sizes.max() / 3)]


def check_sizes(names: list[str], measured: Floats, model: Floats, assumed: list[str]) -> None:
    """Before a fit."""
    theirs, ours = np.linalg.norm(measured, axis=0), np.linalg.norm(model, axis=0)
    given = f" (assumed: {'; '.join(assumed)})" if assumed else ""
    if not 0.2 * ours.sum() < theirs.sum() < 5 * ours.sum():
        ratio = theirs.sum() / ours.sum() if ours.any() else math.inf
        raise ValueError(
            f"the measured loads are {ratio:.3g} times the model's: check their units, the wind, "
            f"and the vehicle's wing and air.density{given}"
        )
    for k in _main(measured):
        if measured[:, k] @ model[:, k] < -0.5 * theirs[k] * ours[k]:
            raise ValueError(
                f"{names[k]} is opposite to the model's: check its sign and tare, the angles' "
                f"signs and the axes, or leave it out of the loads{given}"
            )


def _factors(unknowns: Unknowns, changes: Floats) -> dict[str, float]:
    pairs = zip(unknowns.each, changes, strict=True)
    return {
        u.name.rpartition(".")[2]: u.value(change) for u, change in pairs if u.factor and change
    }


def moved(unknown: Unknown, change: float) -> str:
    return f"{unknown.name} would go from {unknown.first:.3g} to {unknown.value(change):.3g}"


def implausible(unknowns: Unknowns, changes: Floats) -> list[str]:
    found = []
    for unknown, change in zip(unknowns.each, changes, strict=True):
        value = unknown.value(change)
        if unknown.factor:
            low, high = FACTORS.get(unknown.name.rpartition(".")[2], OTHER_FACTORS)
            wrong = not min(low, unknown.first) <= value <= max(high, unknown.first)
        else:
            wrong = abs(change) > (MAX_SHIFT if unknown.scale else math.log(MAX_RATIO))
        if wrong:
            found.append(moved(unknown, change))
    factors = _factors(unknowns, changes)
    alike = [factors.get(name, 1.0) for name in ("lift", "drag", "added_mass")]
    if max(alike) < ONE_OR_BOTH[0] or min(alike) > ONE_OR_BOTH[1]:
        found.append(f"every load is about {np.median(alike):.2g} times the model's")
    return found


def misfits(evidence: Evidence, measured: Floats, before: Floats, after: Floats) -> list[str]:
    """How the fitted vehicle fails on the data that test it."""
    found = []
    if evidence.kind != "flights" and (error := relative_error(after, measured) or 0) > UNEXPLAINED:
        found.append(f"{error:.0%} of the load would still be unexplained")
    for k in _main(measured):
        name, truth = evidence.names[k], measured[:, k]
        old, new = (relative_error(each[:, k], truth) or 0 for each in (before, after))
        if evidence.kind == "flights" and old > 1:
            continue  # an unstable mode has swamped its forecast, so chance decides which is worse
        if new > max(WORSE * old, old + WORSE_BY):
            found.append(f"the error of {name} would rise from {old:.0%} to {new:.0%}")
        elif evidence.kind != "flights" and abs(truth.mean()) > truth.std() / 2:
            old, new = (each[:, k].mean() / truth.mean() - 1 for each in (before, after))
            if abs(new) > max(MEAN_ERROR, abs(old) + WORSE_BY):
                found.append(
                    f"the mean of {name} would be off by {new:+.0%}, and was by {old:+.0%}"
                )
    return found


def refusal(evidence: Evidence, faults: list[str]) -> ValueError:
    causes = "; and ".join(evidence.causes())
    advice = f"Most likely {causes}" if causes else f"Check {evidence.suspects()}"
    given = f" (assumed: {'; '.join(evidence.assumed)})" if evidence.assumed else ""
    return ValueError(f"no vehicle was written, since {', and '.join(faults)}. {advice}{given}")


def doubts(unknowns: Unknowns, changes: Floats) -> list[str]:
    factors, found = _factors(unknowns, changes), []
    if not changes.any():
        found.append("the data determine no parameter, so none was changed")
    if zeros := [name for name, factor in factors.items() if factor < 1e-4]:
        found.append(
            f"{', '.join(zeros)} fell to zero: the model lacks something that the data show"
        )
    for unknown, change in zip(unknowns.each, changes, strict=True):
        if unknown.scale is None and abs(change) > math.log(DOUBTFUL_RATIO):
            found.append(
                f"{unknown.name} is {math.exp(change):.2g} times the file's: unless that was a "
                "guess, it stands in for something that the model lacks"
            )
    if not 0.55 < (lift := factors.get("lift", 1)) < 1.8:
        found.append(f"lift is {lift:.2f} times the model's: is the load of one wing, or of both?")
    return found
