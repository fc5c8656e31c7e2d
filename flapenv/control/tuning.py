"""Choose among a baseline's settings, so that what is compared with it meets it at its best."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from flapenv import intervals
from flapenv.arrays import Mask


def contenders(passed: Sequence[Mask]) -> list[int]:
    """The settings whose flights do not pass clearly less often than another's."""
    floor = max(intervals.rate(each).low for each in passed)
    return [k for k, each in enumerate(passed) if each.mean() >= floor]


def mean_error(passed: Mask, errors: NDArray[np.float64]) -> float:
    """Of a setting's passing flights, by which contenders are told apart."""
    return float(errors[passed].mean()) if passed.any() else np.inf
