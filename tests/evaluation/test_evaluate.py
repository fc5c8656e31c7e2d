"""The verdict on a load model, the one delay margin, and flights that are sized by their cost."""

import dataclasses

import numpy as np
import pytest

import flapenv
from flapenv import costs
from flapenv.costs import Workload
from flapenv.evaluation.margins import compare_margins
from flapenv.evaluation.pairing import Pairing
from flapenv.learned.kinds import open_model
from flapenv.make import VectorEnv
from flapenv.truth import BLADE_ELEMENTS, load_model_of, truth_of

WAKE = "ornithopter-wake"


class Stronger:
    """A quarter more load on the wings, from a plug-in that says it is as slow as a flow solver."""

    cost = 5.0

    def reset(self, mask):
        pass

    def __call__(self, motion):
        loads = motion.blade_element
        force, moment = 1.25 * loads.wing_force, 1.25 * loads.wing_moment
        return dataclasses.replace(loads, wing_force=force, wing_moment=moment)


def test_a_workload_fits_its_budget_and_is_cut_no_further():
    random = np.random.default_rng(0)
    for _ in range(500):
        wanted = Workload(*map(int, random.integers(1, 400, 2)))
        cost, seconds = 10 ** random.uniform(-5, 1), 10 ** random.uniform(0, 3)
        size = costs.affordable_workload(wanted, cost, seconds)
        floor = Workload(*np.minimum(wanted, costs.SMALLEST))
        assert (np.less_equal(floor, size) & np.less_equal(size, wanted)).all()
        assert size.seconds(cost) <= seconds or size == floor
        assert size == wanted or size.seconds(cost) > seconds / 3
        assert size.episodes == wanted.episodes or size.episodes % 2 == 0


@pytest.mark.slow
def test_a_model_of_other_loads_fails_on_both_counts_in_few_flights(tmp_path):
    result = flapenv.evaluate(WAKE, tmp_path, aero=Stronger())
    assert (result["episodes"], result["beats"]) == (4, 20)
    assert len(result["controllers"]) == 1 and not result["delay_margins"]
    assert not {"open_loop", "beyond_training"} & result.keys()
    # The blade elements lack 0.25 of 1.25, whatever the motion.
    plain = result["loads"]["blade_element"]["wing_moment"]
    assert plain["relative_error"] == pytest.approx(0.2, abs=0.005)
    assert result["faithful"] is False
    reasons = " ".join(result["reasons"])
    assert "over the limit of 10%" in reasons and "over the limit of 0.05" in reasons
    assert "chaos" not in reasons
    path = result["path"]["wing_lengths"]["surrogate"]
    length = flapenv.load_vehicle("ornithopter").wing.length
    last = result["controlled"]["drift_m"]["20"]["surrogate"]
    assert path["largest"] >= path["mean_largest"] >= last / length > 0
    assert 0 < result["path"]["wing_lengths"]["disturbed_truth"]["largest"] < 0.002  # no chaos
    assert result["speed"]["truth"]["envs"] == result["speed"]["truth"]["speedup"] == 1


def with_config(name, **changes):
    model = open_model("surrogate", name)
    about = model.network.description
    model.network.description = about.model_copy(update={"config": about.config | changes})
    return model


def test_the_truth_is_made_again_with_the_solvers_options():
    solver = flapenv.NavierStokes(cells=5, progress=False)
    stored = VectorEnv("FlapHover-v0", aero=solver).core.config["aero"]
    truth = truth_of(with_config(WAKE, aero=stored))
    assert VectorEnv("FlapHover-v0", **truth.keywords()).aero.resolution.cells == 5
    assert truth_of(with_config(WAKE, aero="os:getcwd")) is None


def test_a_load_model_is_the_truth_of_the_dynamics_that_it_taught(tmp_path):
    dynamics = with_config("ornithopter-dynamics", surrogate=WAKE)
    truth = truth_of(dynamics)
    assert truth.name == load_model_of(dynamics, truth).name == WAKE
    assert truth_of(with_config("ornithopter-dynamics", surrogate=str(tmp_path / "gone"))) is None


@pytest.mark.slow
def test_its_delay_margin_is_that_of_a_timing_study(tmp_path):
    model = open_model("surrogate", "hummingbird-dynamics")
    shared = {"vehicle": flapenv.load_vehicle("hummingbird"), "sample_rate": 48 * 34, "wind": True}
    pairing = Pairing.of(model, BLADE_ELEMENTS, "FlapHover-v0", shared, 0, False)
    pairing = dataclasses.replace(pairing, first_seed=0)
    row = compare_margins(pairing, pairing.cases()[0], 34)
    study = {"task": "hover", "env": {"wind": True, "duration": 1.0}, "seeds": 50}
    study |= {"controllers": {"c": {"source": "classic"}}, "sweep": {"delay_ms": [0, 50]}}
    margin = flapenv.timing_study(study, tmp_path)["delay_margin_ms"]["c"]
    assert 10 < margin == pytest.approx(row["truth_ms"], abs=row["resolution_ms"])
