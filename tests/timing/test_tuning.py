"""The tuner, on made-up flights whose margins are known."""

from types import SimpleNamespace

import numpy as np
import pytest

from flapenv.timing import tuning
from flapenv.timing.margin import PASS


def tuned(passes):
    """The chosen gain and the delays flown, if `passes(gain, delay, seeds)` says which do."""
    experiment = SimpleNamespace(
        study=SimpleNamespace(seed=0, sweep=SimpleNamespace(delay_ms=[0, 100])),
        settings=SimpleNamespace(candidates=lambda: [{"gain": "weak"}, {"gain": "sound"}]),
        first_seeds=20,
        sample_ms=1,
        with_options=lambda options: options["gain"],
    )
    search, delays = tuning.tune(experiment), set()
    with pytest.raises(StopIteration) as end:
        while True:
            for curve, delay, count in next(search):
                passed = passes(curve.experiment, delay, np.arange(count))
                curve.verdicts[delay] = np.where(passed, PASS, PASS + 1)
                curve.errors[delay] = np.ones(count)
                delays.add(delay)
    return end.value.value["gain"], delays


def test_a_gain_that_passes_its_first_seeds_by_luck_is_not_chosen():
    def passes(gain, delay, seeds):
        lucky = (seeds < 20) | (seeds % 4 > 0)  # 75% in the long run, at any delay
        return lucky if gain == "weak" else np.full(len(seeds), delay < 35)

    assert tuned(passes)[0] == "sound"


def test_if_no_gain_has_a_margin_the_best_is_chosen_at_the_smallest_delay():
    found = tuned(lambda gain, delay, seeds: seeds % (2 if gain == "weak" else 3) > 0)
    assert found == ("sound", {0})
