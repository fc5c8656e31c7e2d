"""The margin's statistics, on made-up seeds whose critical delays have a known distribution."""

import numpy as np
import pytest
from scipy import stats

from flapenv.timing.margin import FAIL, PASS, UNKNOWN, difference, read_margin, search

GRID, SAMPLE_MS = [0.0, 20.0, 40.0, 60.0, 80.0], 0.25
MEAN, SPREAD = 40, 9


def studied(critical, seeds, most=None, wobble=0.0, random=None, beyond=FAIL):
    """With `wobble`, a seed that fails at one delay may pass at a larger one."""
    verdicts = {}

    def fly(wanted):
        for delay, count in wanted.items():
            flown = verdicts.get(delay, np.zeros(0, np.int8))
            limits = critical[len(flown) : count]
            limits = limits + random.normal(0, wobble, len(limits)) if wobble else limits
            verdicts[delay] = np.append(flown, np.where(delay <= limits, PASS, beyond))

    fly(dict.fromkeys(GRID, seeds))
    for wanted in search(verdicts, SAMPLE_MS, seeds, most or seeds):
        fly(wanted)
    return verdicts


@pytest.mark.parametrize(("seeds", "most"), [(20, 20), (50, 50), (50, 6400)])
@pytest.mark.slow
def test_the_margin_does_not_drift_and_its_interval_covers(seeds, most):
    random, wobble = np.random.default_rng(seeds), 1.0
    truth = stats.norm(MEAN, np.hypot(SPREAD, wobble)).ppf(0.1)
    studies = [
        studied(random.normal(MEAN, SPREAD, most), seeds, most, wobble, random) for _ in range(200)
    ]
    value, low, high = np.array([read_margin(each)[:3] for each in studies]).T
    assert np.median(value) == pytest.approx(truth, rel=0.03)
    assert ((low <= truth) & (truth <= high)).mean() >= 0.93
    if most > seeds:
        assert np.maximum(value - low, high - value).max() < 0.1 * value.max()
        assert (abs(value - truth) < 0.1 * truth).mean() >= 0.95


@pytest.mark.slow
def test_paired_seeds_tell_apart_margins_whose_intervals_overlap():
    random, covered = np.random.default_rng(0), []
    for _ in range(20):
        critical = random.normal(MEAN, SPREAD, 100)
        first, second = (studied(critical + shift, 100) for shift in (0, 4))
        low, high = difference(second, first)
        covered.append(
            [low <= 4 <= high, low > 0, read_margin(second).low > read_margin(first).high]
        )
    covers, paired, unpaired = np.mean(covered, axis=0)
    assert covers >= 0.9 and paired > 0.7 and unpaired < 0.2


def test_flights_with_no_known_end_neither_pass_nor_fail():
    found = read_margin(studied(np.full(50, 30.0), 50, beyond=UNKNOWN))
    assert found == (30, 30, None, True)


@pytest.mark.parametrize(("seeds", "failing"), [(2, 0), (10, 1), (20, 2), (50, 5), (54, 5)])
def test_a_margin_is_a_lower_bound_exactly_when_every_delay_passes(seeds, failing):
    def margin(count):
        last = np.where(np.arange(seeds) < count, FAIL, PASS)
        return read_margin({0.0: np.full(seeds, PASS), 10.0: last})

    assert margin(failing).is_lower_bound and margin(failing).high is None
    assert not margin(failing + 1).is_lower_bound


def test_a_controller_that_narrowly_fails_at_every_delay_gets_more_seeds_only_at_the_smallest():
    critical = np.where(np.arange(6400) % 8 == 0, -1.0, 70.0)
    verdicts = studied(critical, 50, 6400)
    assert read_margin(verdicts)[:3] == (None, 0, 0)
    assert [len(verdicts[delay]) for delay in sorted(verdicts)] == [800, 50, 50, 50, 50]
