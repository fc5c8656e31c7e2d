"""Find the options that give a controller its largest delay margin, on seeds of their own."""

from collections.abc import Generator
from typing import Any

import numpy as np

from flapenv import intervals
from flapenv.control.flying import VALIDATION_SEEDS
from flapenv.control.tuning import contenders, mean_error
from flapenv.timing.experiment import Experiment
from flapenv.timing.margin import PASS, PASSING_SHARE, between
from flapenv.timing.sweep import DelayCurve, Need

RESOLUTION = 0.1  # of the delay, at which the bisection ends
FINALISTS = 3
MORE_SEEDS = 4  # the finalists are flown on so many times the seeds


def tune(experiment: Experiment) -> Generator[list[Need], None, dict[str, Any]]:
    """Bisect for the largest delay at which any candidate passes, and drop those that lag."""
    study = experiment.study
    candidates = {
        DelayCurve(experiment.with_options(options), VALIDATION_SEEDS + study.seed): options
        for options in experiment.settings.candidates()
    }
    curves = list(candidates)
    seeds = experiment.first_seeds
    low, high = min(study.sweep.delay_ms), max(study.sweep.delay_ms)
    if len(curves) > 1:  # a weak gain passes a few seeds by luck at any delay, but has no margin
        yield [Need(curve, low, seeds) for curve in curves]
        yield [Need(curve, low, MORE_SEEDS * seeds) for curve in curves if _in_doubt(curve, low)]
        if passing := [curve for curve in curves if curve.passes(low)]:
            curves = passing
        else:  # there is no margin to bisect for, so the one that passes most often is taken
            high = low
    while len(curves) > 1 and high - low > RESOLUTION * high:
        inside = between(low, high, experiment.sample_ms, 1)
        if not inside:
            break
        middle = inside[0]
        yield [Need(curve, middle, seeds) for curve in curves]
        passed = [curve.verdicts[middle] == PASS for curve in curves]
        best = max(each.mean() for each in passed)
        if best >= PASSING_SHARE:
            low = middle
        else:
            high = middle
        if best > PASSING_SHARE / 2:  # far beyond every margin, the order says little
            curves = [curves[k] for k in contenders(passed)]
    for count, kept in ((seeds, FINALISTS), (MORE_SEEDS * seeds, 1)):
        if len(curves) > 1:
            yield [Need(curve, delay, count) for curve in curves for delay in sorted({low, high})]
            curves = _best_first(curves, (low, high))[:kept]
    return candidates[curves[0]]


def _in_doubt(curve: DelayCurve, delay: float) -> bool:
    """Whether more seeds might change the answer to whether this delay passes."""
    share = intervals.rate(curve.verdicts[delay] == PASS)
    return share.low < PASSING_SHARE <= share.high


def _best_first(curves: list[DelayCurve], delays: tuple[float, float]) -> list[DelayCurve]:
    """The contenders, by how many of their flights pass, and then by those flights' error."""
    passed = [np.hstack([curve.verdicts[delay] == PASS for delay in delays]) for curve in curves]
    errors = [np.hstack([curve.errors[delay] for delay in delays]) for curve in curves]
    ranks = {k: (-passed[k].sum(), mean_error(passed[k], errors[k])) for k in contenders(passed)}
    return [curves[k] for k in sorted(ranks, key=ranks.__getitem__)]
