"""A delay margin that is only a lower bound does not pass the verdict by that bound."""

from types import SimpleNamespace

import numpy as np
import pytest

from flapenv.evaluation import margins
from flapenv.timing.margin import FAIL, PASS, UNKNOWN

LONGEST = 400


class Flier:
    """Stands for an experiment, whose every seed gives the verdict of the last step reached."""

    sample_ms, has_feedback, batch = 1.0, True, 1024
    first_seeds = most_seeds = margins.SEEDS
    end_reasons = ("time_limit", "tumble", "out_of_range")  # of PASS, FAIL and UNKNOWN
    study = SimpleNamespace(sweep=SimpleNamespace(delay_ms=[0, 50, 200, LONGEST]))

    def __init__(self, steps):
        self._steps = {0: PASS} | steps

    def fly(self, ranges):
        return [self._row(each.point.delay_ms, each.seeds) for each in ranges]

    def _row(self, delay, seeds):
        verdict = self._steps[max(start for start in self._steps if start <= delay)]
        errors = np.full(seeds, 0.0 if verdict == PASS else np.nan)
        timing = {"age_median_ms": delay, "missed_deadlines": 0}
        verdicts = [verdict] * seeds
        return {"verdicts": verdicts, "errors": errors, "ends": verdicts, "timing": timing}


@pytest.mark.parametrize(
    ("truth", "surrogate", "words", "agrees"),
    [
        ({101: FAIL}, {111: FAIL}, "is 110 ms on it, and 100 ms", True),
        ({101: FAIL}, {121: FAIL}, "differ by over 15%", False),
        ({101: FAIL}, {111: UNKNOWN}, "at least 110 ms on it", False),
        ({101: FAIL}, {111: UNKNOWN, 117: FAIL}, "may differ by over 15%", False),
        ({101: FAIL}, {111: UNKNOWN, 116: FAIL}, "is 110 to 115 ms on it", True),
        ({101: FAIL}, {81: UNKNOWN, 101: FAIL}, "flights leave what it has learned", False),
        ({}, {}, "at least 400 ms on it, and at least 400 ms", True),
        ({}, {391: FAIL}, "no delay that was flown fails", False),
        ({391: FAIL}, {}, "may differ by over 15%", False),
    ],
)
def test_both_ends_of_a_margin_must_agree(monkeypatch, truth, surrogate, words, agrees):
    fliers = {"truth": Flier(truth), "surrogate": Flier(surrogate)}
    study = SimpleNamespace(sweep=Flier.study.sweep, controllers=fliers, error_bound=1.0)
    monkeypatch.setattr(margins, "margin_study", lambda *_: study)
    monkeypatch.setattr(margins, "Experiment", lambda _, name, flier: flier)
    pairing = SimpleNamespace(task="a task", first_seed=0)
    row = margins.compare_margins(pairing, SimpleNamespace(name="a controller"), 50)
    faults = list(margins.margin_faults([row]))
    assert (not faults) == agrees
    assert words in (faults or [margins.margin_words(row)])[0]
