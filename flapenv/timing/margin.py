"""Read a delay margin and its interval from flights, and choose which flights to add.

Every delay flies the same seeds, so the margin is the 10% quantile of the seeds' own critical
delays. Its estimate and its distribution-free interval are those of order statistics, put in terms
of how many seeds fail at each delay.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from flapenv.intervals import CONFIDENCE

PASSING_SHARE = 0.9
PASS, FAIL, UNKNOWN = range(3)
PRECISION = 0.1  # of the margin: seeds are added until both ends of its interval are this near
REFINING_POINTS = 3  # that are put into a gap at once
RESAMPLES = 2000
_FAILING = 1 - PASSING_SHARE
_TAIL = (1 - CONFIDENCE) / 2
Verdicts = Mapping[float, NDArray[np.int8]]  # for each delay, of its first so many seeds


class Margin(NamedTuple):
    """The largest added delay up to which 90% of flights pass, and its interval, in ms."""

    value: float | None  # None if the smallest delay does not pass
    low: float | None  # None if there is no margin to find
    high: float | None  # None if the delays that were flown do not bound it
    is_lower_bound: bool  # no delay fails, or the flights that do not pass have no known end


NO_MARGIN = Margin(None, None, None, is_lower_bound=False)


class _Crossings:
    """Where the share of flights that do not pass crosses a tenth.

    Each of these is the index of the first delay at which it holds, or the number of delays:

    - `doubtful`: that share is not surely under a tenth.
    - `earlier`, `later`: it has reached the order statistic below the quantile, and that above.
    - `surely_missed`: it is surely over a tenth.
    - `surely_failed`: so is the share of those that are known to fail.
    """

    def __init__(self, verdicts: Verdicts) -> None:
        self.delays = sorted(verdicts)
        counts = np.array([np.bincount(verdicts[delay], minlength=3) for delay in self.delays])
        seeds = counts.sum(axis=1)
        failed = counts[:, FAIL]
        missed = failed + counts[:, UNKNOWN]
        rank = _rank(seeds)
        self.doubtful = _first(stats.binom.cdf(missed, seeds, _FAILING) > _TAIL)
        self.earlier = _first(missed >= np.floor(rank))
        self.later = _first(missed >= np.ceil(rank))
        self.surely_missed = _first(stats.binom.sf(missed - 1, seeds, _FAILING) <= _TAIL)
        self.surely_failed = _first(stats.binom.sf(failed - 1, seeds, _FAILING) <= _TAIL)
        self._weight_of_later = float(rank[min(self.later, len(self.delays) - 1)] % 1)
        known_to_fail = (seeds - failed) / seeds < PASSING_SHARE
        self._failure_seen = bool(known_to_fail[: self.later + 1].any())

    def margin(self) -> Margin:
        delays = self.delays
        low = delays[self.doubtful - 1] if self.doubtful else 0.0
        high = delays[self.surely_failed] if self.surely_failed < len(delays) else None
        nearer = self.later if self._weight_of_later > 0.5 else self.earlier
        if nearer == 0:
            return Margin(None, low, high, is_lower_bound=False)
        earlier = delays[max(self.earlier - 1, 0)]
        later = delays[max(self.later - 1, 0)]
        value = earlier + self._weight_of_later * (later - earlier)
        return Margin(value, low, high, is_lower_bound=not self._failure_seen)

    def is_precise(self, sample_ms: float) -> bool:
        """Whether more seeds are of no use. They cannot tell how unknown flights end."""
        value, low, *_ = self.margin()
        if value is None or low is None:
            return not self.surely_missed
        high = self.delays[min(self.surely_missed, len(self.delays) - 1)]
        return max(value - low, high - value) <= PRECISION * value or high - low < 2.1 * sample_ms


def read_margin(verdicts: Verdicts) -> Margin:
    return _Crossings(verdicts).margin()


def search(
    verdicts: Verdicts, sample_ms: float, seeds: int, most_seeds: int
) -> Iterator[dict[float, int]]:
    """Yield how many seeds to have at which delays. The caller then adds those to `verdicts`."""
    while True:
        yield from _try_smallest_delay(verdicts, most_seeds)
        yield from _settle(verdicts, sample_ms, seeds, finely=False)
        if seeds >= most_seeds or _Crossings(verdicts).is_precise(sample_ms):
            yield from _settle(verdicts, sample_ms, seeds, finely=True)
            if seeds >= most_seeds or _Crossings(verdicts).is_precise(sample_ms):
                return
        seeds = min(2 * seeds, most_seeds)


def _try_smallest_delay(verdicts: Verdicts, most_seeds: int) -> Iterator[dict[float, int]]:
    """While it seems to fail, add seeds there alone. If it surely fails, no other delay matters."""
    smallest = min(verdicts)
    while (seeds := len(verdicts[smallest])) < most_seeds:
        crossings = _Crossings(verdicts)
        if crossings.margin().value is not None or crossings.surely_missed == 0:
            return
        yield {smallest: min(2 * seeds, most_seeds)}


def _settle(
    verdicts: Verdicts, sample_ms: float, seeds: int, finely: bool
) -> Iterator[dict[float, int]]:
    """Ask for flights until the interval has these seeds, and it and the margin are resolved."""
    while True:
        crossings = _Crossings(verdicts)
        delays = crossings.delays
        inside = delays[max(crossings.doubtful - 1, 0) : crossings.surely_missed + 1]
        wanted = [delay for delay in inside if len(verdicts[delay]) < seeds]
        if not wanted:
            width = inside[-1] - inside[0]
            coarse = max(width / 6, PRECISION / 4 * inside[0])
            fine = min(width / 10, PRECISION / 10 * inside[0])  # any finer is lost in the interval
            gaps = dict.fromkeys((crossings.doubtful, crossings.surely_missed), coarse)
            gaps |= dict.fromkeys((crossings.earlier, crossings.later), fine if finely else coarse)
            for k, widest in gaps.items():
                gap = delays[k] - delays[k - 1] if 0 < k < len(delays) else 0.0
                if gap > widest:
                    count = min(REFINING_POINTS, int(gap / max(widest, sample_ms)))
                    wanted += between(delays[k - 1], delays[k], sample_ms, count)
        if not wanted:
            return
        yield dict.fromkeys(sorted(wanted), seeds)


def between(low: float, high: float, sample_ms: float, count: int) -> list[float]:
    """Up to `count` delays between these, evenly spread, and whole samples above `low`."""
    inside = math.ceil((high - low) / sample_ms - 1e-6) - 1
    steps = np.linspace(0, inside + 1, max(min(inside, count), 0) + 2).round()[1:-1]
    return list(map(float, low + steps * sample_ms))


def difference(verdicts: Verdicts, other: Verdicts) -> Sequence[float | None]:
    """The interval of one margin less the other, by a bootstrap of the seeds that they share."""
    most = max(len(each) for table in (verdicts, other) for each in table.values())
    if PASSING_SHARE**most > _TAIL:  # too few to hold the quantile, which a bootstrap cannot see
        own, theirs = read_margin(verdicts), read_margin(other)
        least = None if theirs.high is None else (own.low or 0.0) - theirs.high
        return [least, None if own.high is None else own.high - (theirs.low or 0.0)]
    weights = np.random.default_rng(0).standard_exponential((most, RESAMPLES), np.float32)

    def brackets(table: Verdicts) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """In each resample, the delays between which the margin lies."""
        delays = sorted(table)
        edges = np.array([0, *delays, math.inf])
        found = []
        for counted in ((FAIL, UNKNOWN), (FAIL,)):
            drawn = [(np.isin(table[d], counted), weights[: len(table[d])]) for d in delays]
            shares = np.array([hit.astype(np.float32) @ w / w.sum(axis=0) for hit, w in drawn])
            found.append(np.vstack([shares > _FAILING, np.ones(RESAMPLES, bool)]).argmax(axis=0))
        first_missed, first_failed = found
        return edges[first_missed], edges[first_failed + 1]

    low, high = brackets(verdicts)
    other_low, other_high = brackets(other)
    ends = (
        np.quantile(low - other_high, _TAIL, method="lower"),
        np.quantile(high - other_low, 1 - _TAIL, method="higher"),
    )
    return [float(end) if np.isfinite(end) else None for end in ends]


def _rank(seeds: NDArray[np.int64]) -> NDArray[np.float64]:
    """The rank of the order statistic that is as often above the quantile as below.

    This is definition 8 of Hyndman and Fan, which is NumPy's "median_unbiased".
    """
    return np.maximum(_FAILING * (seeds + 1 / 3) + 1 / 3, 1)


def _first(holds: NDArray[np.bool_]) -> int:
    return int(np.append(holds, True).argmax())
