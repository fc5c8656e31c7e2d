"""A dynamics model offers the forces inside its long calls only if they are right."""

import gymnasium as gym
import numpy as np
import pytest

import flapenv
import flaplog
import surrogates
from flapenv.kinds.dynamics.forces import settle_forces
from flapenv.learned.shipped import MODELS


def shipped(**changes):
    model = surrogates.load_any(MODELS / "ornithopter-dynamics")
    model.description = model.description.model_copy(update=changes)
    return model


def test_forces_that_are_wrong_between_its_steps_are_found():
    model = shipped(forces_inside=False)  # as after a first round of training
    assert settle_forces(model)["force_r2"] > 0.95 and model.description.forces_inside
    model.network(24).head[:, :, :-1] *= 0.5  # the call's last sample is left, and so is the flight
    assert settle_forces(model)["force_r2"] < 0.9 and not model.description.forces_inside


def test_without_them_it_flies_alike_and_still_gives_their_mean(tmp_path):
    states = []
    for offered in (True, False):
        model = shipped(forces_inside=offered)
        envs = gym.make_vec("FlapCruise-v0", 2, surrogate=model, sensors=True)
        recording = flapenv.Record(envs, tmp_path / f"{offered}.zarr")
        recording.reset(seed=0)
        seen = [recording.step(np.full((2, 11), 0.1))[0] for _ in range(3)]
        state = envs.unwrapped.state
        states.append(np.hstack([*seen, state.mean.force, state.mean.specific_force]))
        names = ("cz_total", "force_left_z", "moment_left_x", "specific_force_z")
        assert [hasattr(state, name) for name in names] == [offered] * len(names)
        recording.close()
        recorded = flaplog.open(tmp_path / f"{offered}.zarr")
        assert [name in recorded for name in names] == [offered] * len(names)
    np.testing.assert_allclose(*states, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("offered", "span"), [(True, 24), (False, 1)])
def test_a_task_that_needs_them_is_flown_sample_by_sample(offered, span):
    env = gym.make("FlapKAD-v0", action="wingbeat", surrogate=shipped(forces_inside=offered))
    assert env.unwrapped.core.engine.backend.span == span
