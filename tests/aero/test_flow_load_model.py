"""What a load model needs of the flow solver's flights, and what it then says of other motions."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import flapenv
import flaplog
from flapenv.kinds.loads.examples import Examples
from flapenv.kinds.loads.shaking import COPIES
from flapenv.learned.kinds import open_model
from surrogates.stepwise.loads import INPUTS

STRIKING = flapenv.load_vehicle(Path(__file__).parents[2] / "examples/robots/colibri.toml")


class Watcher:
    """Leaves the blade elements as they are, and notes the left wing's force and moment."""

    def __init__(self):
        self.answers, self.missed = [], []

    def reset(self, mask):
        pass

    def __call__(self, motion):
        for seen, loads in (
            (self.answers, motion.blade_element),
            (self.missed, motion.missed_mean),
        ):
            seen.append([loads.wing_force[0, 0].copy(), loads.wing_moment[0, 0].copy()])
        return motion.blade_element


def sample_means(finer):
    """Over each 48th of two beats, by the trapezoid rule and with what that misses."""
    beat = STRIKING.stroke.frequency
    keywords = {"mount": "fixed", "action": "wingbeat", "control_rate": beat / 2}
    keywords |= {"sample_rate": 48 * finer * beat, "duration": 4 / beat}
    keywords["wind"] = {"steady": (1.0, 0.5, 0.0), "gust_speed": 0, "turbulence": 0}
    env = gym.make("FlapKAD-v0", vehicle=STRIKING, aero=Watcher(), **keywords).unwrapped
    env.reset(seed=0)
    env.step(np.zeros(env.action_space.shape, np.float32))
    answers = np.array(env.aero.answers[-96 * finer - 1 :])
    plain = (answers[1:] + answers[:-1]) / 2
    mended = plain + env.aero.missed[-96 * finer :]
    return [each.reshape(96, finer, 2, 3).mean(axis=1)[8:] for each in (plain, mended)]


def test_a_strike_between_two_samples_is_in_the_blade_elements_mean():
    true = sample_means(finer=16)[0]
    plain, mended = (np.linalg.norm(each - true, axis=(0, 2)) for each in sample_means(finer=1))
    assert (mended < 0.5 * plain).all()
    assert (mended < 0.04 * np.linalg.norm(true, axis=(0, 2))).all()


def examples(path, **keywords):
    flapenv.collect(path, 3, vehicle="fruit-fly", duration=0.005, **keywords)
    return Examples([flaplog.open(path)], None, None).splits["train"]


def test_only_a_free_hover_in_the_solver_is_shaken_and_its_joints_stay_as_they_were(tmp_path):
    solver = {"aero": "navier-stokes:cells=4,progress=false", "threads": 1}
    (flight,) = examples(tmp_path / "free", **solver)
    assert len(flight.shaken) == COPIES
    joints = [INPUTS.index("flap"), INPUTS.index("twist")]
    spin = INPUTS.index("body_spin_y")
    for inputs in flight.shaken:
        np.testing.assert_allclose(inputs[..., joints], flight.inputs[..., joints], atol=1e-6)
        assert np.abs(inputs - flight.inputs)[..., spin].max() > 1
    assert not examples(tmp_path / "held", mount="fixed", **solver)[0].shaken
    assert not examples(tmp_path / "other", aero=Watcher())[0].shaken


# The solver's own answers, from benchmarks/flow_derivatives.py, in µN m per rad/s.
@pytest.mark.parametrize(("axis", "solver"), [(3, -28.5), (5, -88.8)])
def test_the_shipped_model_has_the_solvers_damping_and_lift_on_a_forced_body(
    benchmarks, axis, solver
):
    oscillation = benchmarks("flow_derivatives").Oscillation
    network = open_model("surrogate", "hummingbird-flow").network
    forced = oscillation(flapenv.trim("hummingbird"), network.description.sample_period, axis)
    found = forced.measure(oscillation.in_model, axis, network)
    assert 1e6 * np.mean(found["cycles"]) == pytest.approx(solver, rel=0.3)
    assert found["lift"] == pytest.approx(0.1119, rel=0.02)
