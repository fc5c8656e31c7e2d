"""Find the options that give a controller its largest delay margin, on seeds of their own."""

from collections.abc import Generator
from typing import Any

import numpy as np

from flapenv.control.flying import VALIDATION_SEEDS
from flapenv.control.tuning import contenders, mean_error
from flapenv.timing.margin import PASS, PASSING_SHARE, between
from flapenv.timing.sweep import Flier, Line, Wanted

RESOLUTION = 0.1  # of the delay, at which the bisection ends
FINALISTS, MORE_SEEDS = 3, 4  # the last few are flown on so many times the seeds


def tune(flier: Flier) -> Generator[Wanted, None, dict[str, Any]]:
    """Bisect for the largest delay at which any candidate passes, and drop those that lag."""
    study, candidates = flier.study, flier.pilot.candidates()
    fliers = [flier.with_options(each) for each in candidates]
    lines = [Line(each, VALIDATION_SEEDS + study.seed) for each in fliers]
    low, high, seeds = min(study.sweep.delay_ms), max(study.sweep.delay_ms), study.first_seeds
    if len(lines) > 1:  # a weak gain passes a few seeds by luck at any delay, but has no margin
        yield [(line, low, MORE_SEEDS * seeds) for line in lines]
        sound = [line for line in lines if (line.verdicts[low] == PASS).mean() >= PASSING_SHARE]
        lines = sound or lines
    while len(lines) > 1 and high - low > RESOLUTION * high:
        if not (middle := between(low, high, flier.sample_ms, 1)):
            break
        yield [(line, middle[0], seeds) for line in lines]
        passed = [line.verdicts[middle[0]] == PASS for line in lines]
        best = max(each.mean() for each in passed)
        low, high = (middle[0], high) if best >= PASSING_SHARE else (low, middle[0])
        if best > PASSING_SHARE / 2:  # far beyond every margin, the order says little
            lines = [lines[k] for k in contenders(passed)]
    for count, kept in ((seeds, FINALISTS), (MORE_SEEDS * seeds, 1)):
        if len(lines) > 1:
            yield [(line, delay, count) for line in lines for delay in dict.fromkeys((low, high))]
            lines = _best_first(lines, (low, high))[:kept]
    return candidates[fliers.index(lines[0].flier)]


def _best_first(lines: list[Line], delays: tuple[float, float]) -> list[Line]:
    """The contenders, by how many of their flights pass, and then by those flights' error."""
    passed = [np.hstack([line.verdicts[delay] == PASS for delay in delays]) for line in lines]
    errors = [np.hstack([line.errors[delay] for delay in delays]) for line in lines]
    ranks = {k: (-passed[k].sum(), mean_error(passed[k], errors[k])) for k in contenders(passed)}
    return [lines[k] for k in sorted(ranks, key=ranks.__getitem__)]
