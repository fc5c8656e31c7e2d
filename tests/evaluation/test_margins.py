"""A delay margin that is only a lower bound does not pass the verdict by that bound."""

from types import SimpleNamespace

import numpy as np
import pytest

from flapenv.evaluation import margins
from flapenv.timing.margin import FAIL, PASS, UNKNOWN

LONGEST = 400


class Flier:
    """Stands for an experiment, whose seeds give the verdict of the last step reached.

    The first few seeds, which are `unlucky`, always fail.
    """

    sample_ms, has_feedback, batch = 1.0, True, 1024
    end_reasons = ("time_limit", "tumble", "out_of_range")  # of PASS, FAIL and UNKNOWN

    def __init__(self, study, _, steps):
        self.first_seeds = self.most_seeds = study.seeds
        self._unlucky = study.unlucky
        self._steps = {0: PASS} | steps

    def fly(self, ranges):
        return [self._row(each.point.delay_ms, each.first_seed, each.seeds) for each in ranges]

    def _row(self, delay, first, count):
        verdict = self._steps[max(start for start in self._steps if start <= delay)]
        verdicts = np.where(first + np.arange(count) < self._unlucky, FAIL, verdict)
        errors = np.where(verdicts == PASS, 0.0, np.nan)
        timing = {"age_median_ms": delay, "missed_deadlines": 0}
        return {"verdicts": verdicts, "errors": errors, "ends": verdicts, "timing": timing}


def compared(monkeypatch, truth, surrogate, unlucky=0, beat_cost=1e-5):
    own = {"controllers": {"truth": truth, "surrogate": surrogate}, "unlucky": unlucky}
    own |= {"sweep": SimpleNamespace(delay_ms=[0, 50, 200, LONGEST]), "error_bound": 1.0}
    monkeypatch.setattr(margins, "margin_study", lambda *a: SimpleNamespace(seeds=a[-1], **own))
    monkeypatch.setattr(margins, "Experiment", Flier)
    pairing = SimpleNamespace(task="a task", first_seed=0, beat_cost=lambda: beat_cost)
    return margins.compare_margins(pairing, SimpleNamespace(name="a controller"), 50)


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
    row = compared(monkeypatch, truth, surrogate)
    faults = list(margins.margin_faults([row]))
    assert (not faults) == agrees
    assert words in (faults or [margins.margin_words(row)])[0]


@pytest.mark.parametrize(
    ("unlucky", "beat_cost", "seeds"), [(0, 1e-5, 50), (3, 1e-5, 200), (3, 5e-4, 50)]
)
def test_a_vague_true_margin_is_found_on_more_seeds(monkeypatch, unlucky, beat_cost, seeds):
    row = compared(monkeypatch, {101: FAIL}, {101: FAIL}, unlucky, beat_cost)
    assert (row["seeds"], row["truth_ms"]) == (seeds, 100)
