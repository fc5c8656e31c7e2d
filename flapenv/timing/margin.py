"""Read a delay margin and its interval from flights, and choose which flights to add.

Every delay flies the same seeds, so the margin is the 10% quantile of the seeds' own critical
delays. Its estimate and its distribution-free interval are those of order statistics, put in terms
of how many seeds fail at each delay.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from flapenv.intervals import CONFIDENCE

PASSING_SHARE = 0.9
PASS, FAIL, UNKNOWN = range(3)
PRECISION = 0.1  # of the margin: seeds are added until both ends of its interval are this near
REFINING_POINTS = 3  # that are put into a gap at once
RESAMPLES = 2000
_FAILING, _TAIL = 1 - PASSING_SHARE, (1 - CONFIDENCE) / 2
Verdicts = Mapping[float, NDArray[np.int8]]  # for each delay, of its first so many seeds


class Margin(NamedTuple):
    """In milliseconds. A `value` of None fails at the smallest delay, and a `high` has no bound."""

    value: float | None
    low: float
    high: float | None
    is_lower_bound: bool  # no delay fails, or the flights that do not pass have no known end


class _Curve:
    """Each attribute is the index of the first delay at which something holds, or their number."""

    def __init__(self, verdicts: Verdicts) -> None:
        self.delays = sorted(verdicts)
        counts = np.array([np.bincount(verdicts[delay], minlength=3) for delay in self.delays])
        self.seeds, failed = counts.sum(axis=1), counts[:, FAIL]
        missed, rank = failed + counts[:, UNKNOWN], _rank(self.seeds)
        self.doubtful = _first(stats.binom.cdf(missed, self.seeds, _FAILING) > _TAIL)
        self.earlier, self.later = (_first(missed >= f(rank)) for f in (np.floor, np.ceil))
        self.surely_missed, self.surely_failed = (
            _first(stats.binom.sf(count - 1, self.seeds, _FAILING) <= _TAIL)
            for count in (missed, failed)
        )
        last = min(self.later, len(self.delays) - 1)
        self._share, self._seen = float(rank[last] % 1), failed[last] >= np.floor(rank[last])

    def margin(self) -> Margin:
        delays, value = self.delays, None
        if self.later if self._share > 0.5 else self.earlier:
            earlier, later = (delays[max(k - 1, 0)] for k in (self.earlier, self.later))
            value = earlier + self._share * (later - earlier)
        low = delays[self.doubtful - 1] if self.doubtful else 0.0
        high = delays[self.surely_failed] if self.surely_failed < len(delays) else None
        return Margin(value, low, high, value is not None and not self._seen)

    def is_precise(self, sample_ms: float) -> bool:
        """As far as more seeds could help: they cannot tell how unknown flights end."""
        value, low, *_ = self.margin()
        if value is None:
            return not self.surely_missed
        high = self.delays[min(self.surely_missed, len(self.delays) - 1)]
        return max(value - low, high - value) <= PRECISION * value or high - low < 2.1 * sample_ms


def read_margin(verdicts: Verdicts) -> Margin:
    return _Curve(verdicts).margin()


def search(
    verdicts: Verdicts, sample_ms: float, seeds: int, most_seeds: int
) -> Iterator[dict[float, int]]:
    """Yield how many seeds to have at which delays. The caller then adds those to `verdicts`."""
    while True:
        yield from _settle(verdicts, sample_ms, seeds, finely=False)
        if seeds >= most_seeds or _Curve(verdicts).is_precise(sample_ms):
            yield from _settle(verdicts, sample_ms, seeds, finely=True)
            if seeds >= most_seeds or _Curve(verdicts).is_precise(sample_ms):
                return
        seeds = min(2 * seeds, most_seeds)


def _settle(
    verdicts: Verdicts, sample_ms: float, seeds: int, finely: bool
) -> Iterator[dict[float, int]]:
    """Until the whole interval has this many seeds, and its ends and the margin are resolved."""
    while True:
        curve = _Curve(verdicts)
        delays = curve.delays
        inside = delays[max(curve.doubtful - 1, 0) : curve.surely_missed + 1]
        wanted = [delay for delay in inside if len(verdicts[delay]) < seeds]
        if not wanted:
            coarse = max((inside[-1] - inside[0]) / 6, PRECISION / 4 * inside[0])
            gaps = dict.fromkeys((curve.doubtful, curve.surely_missed), coarse)
            gaps |= dict.fromkeys((curve.earlier, curve.later), 0.0 if finely else coarse)
            for k, widest in gaps.items():
                if 0 < k < len(delays) and (gap := delays[k] - delays[k - 1]) > widest:
                    count = min(REFINING_POINTS, int(gap / (widest or sample_ms)))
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
        least = None if theirs.high is None else own.low - theirs.high
        return [least, None if own.high is None else own.high - theirs.low]
    weights = np.random.default_rng(0).standard_exponential((most, RESAMPLES), np.float32)

    def brackets(table: Verdicts) -> tuple[Any, Any]:
        delays = sorted(table)
        edges, found = np.array([0, *delays, math.inf]), []
        for counted in ((FAIL, UNKNOWN), (FAIL,)):
            drawn = [(np.isin(table[d], counted), weights[: len(table[d])]) for d in delays]
            shares = np.array([hit.astype(np.float32) @ w / w.sum(axis=0) for hit, w in drawn])
            found.append(np.vstack([shares > _FAILING, np.ones(RESAMPLES, bool)]).argmax(axis=0))
        return edges[found[0]], edges[found[1] + 1]

    (low, high), (other_low, other_high) = brackets(verdicts), brackets(other)
    ends = (
        np.quantile(low - other_high, _TAIL, method="lower"),
        np.quantile(high - other_low, 1 - _TAIL, method="higher"),
    )
    return [float(end) if np.isfinite(end) else None for end in ends]


def _rank(seeds: NDArray[np.int64]) -> NDArray[np.float64]:
    """Of the order statistic that is as often above the quantile as below, whatever the number of
    seeds: definition 8 of Hyndman and Fan, which is NumPy's "median_unbiased".
    """
    return np.maximum(_FAILING * (seeds + 1 / 3) + 1 / 3, 1)


def _first(holds: NDArray[np.bool_]) -> int:
    return int(np.append(holds, True).argmax())
