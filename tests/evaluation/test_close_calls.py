"""A verdict flies further seeds where chance could decide it."""

from types import SimpleNamespace

import numpy as np
import pytest

from flapenv.costs import SMALLEST, Workload
from flapenv.evaluation import feedback
from flapenv.learned.kinds import open_model
from flapenv.truth import BLADE_ELEMENTS


def flights(returns):
    figures = {"return": np.array(returns, float), "rms_error": np.ones(len(returns))}
    return SimpleNamespace(figures=figures, unknown=np.zeros(len(returns), bool))


@pytest.mark.parametrize(
    ("returns", "close"),
    [
        ([101] * 32, False),
        ([90] * 32, False),
        ([100] * 30 + [10] * 2, True),  # over the limit, by two crashes
        ([100] * 31 + [10], True),  # just under it
        ([100] * 16 + [10] * 16, False),
    ],
)
def test_a_few_crashes_make_a_close_call(returns, close):
    assert feedback.is_close_call(flights([100] * 32), flights(returns), steers=True) == close


def test_a_close_call_goes_on_with_the_next_seeds(monkeypatch):
    model = open_model("surrogate", "hummingbird-dynamics")
    (pairing,) = feedback.trained_pairings(model, BLADE_ELEMENTS)

    def row(episodes, most):
        size = Workload(episodes, 20)
        return feedback.fly_cases(pairing, pairing.cases()[:1], size, 60, SMALLEST, most)[0]

    monkeypatch.setattr(feedback, "is_close_call", lambda truth, *_: len(truth.unknown) < 10)
    assert row(4, 1000) == row(16, 0)
    assert row(4, 15)["flights"] == 4


def test_cases_that_seem_to_be_swapped_are_flown_on_the_same_many_seeds(monkeypatch):
    model = open_model("surrogate", "hummingbird-dynamics")
    (pairing,) = feedback.trained_pairings(model, BLADE_ELEMENTS)
    monkeypatch.setattr(feedback, "is_close_call", lambda *_: False)
    monkeypatch.setattr(feedback, "_swapped", lambda rows: [(rows[0], rows[2])])
    rows = feedback.fly_cases(pairing, pairing.cases()[:3], Workload(4, 10), 60, SMALLEST, 16)
    assert [row["flights"] for row in rows] == [16, 4, 16]
