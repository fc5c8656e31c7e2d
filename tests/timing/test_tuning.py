"""The tuner, on made-up flights whose margins are known."""

from types import SimpleNamespace

import numpy as np
import pytest

from flapenv.timing import tuning
from flapenv.timing.margin import PASS


def test_a_gain_that_passes_its_first_seeds_by_luck_is_not_chosen(monkeypatch):
    def line(flier, _):
        return SimpleNamespace(flier=flier, verdicts={}, errors={})

    monkeypatch.setattr(tuning, "Line", line)
    study = SimpleNamespace(seed=0, first_seeds=20, sweep=SimpleNamespace(delay_ms=[0, 100]))
    pilot = SimpleNamespace(candidates=lambda: [{"gain": "weak"}, {"gain": "sound"}])
    flier = SimpleNamespace(study=study, pilot=pilot, sample_ms=1, with_options=lambda o: o["gain"])
    search = tuning.tune(flier)
    with pytest.raises(StopIteration) as end:
        while True:
            for each, delay, count in next(search):
                seeds = np.arange(count)
                lucky = (seeds < 20) | (seeds % 4 > 0)  # 75% in the long run, at any delay
                passed = lucky if each.flier == "weak" else np.full(count, delay < 35)
                each.verdicts[delay] = np.where(passed, PASS, PASS + 1)
                each.errors[delay] = np.ones(count)
    assert end.value.value == {"gain": "sound"}
