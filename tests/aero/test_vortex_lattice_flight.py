"""The lattice flying in the envs."""

import gymnasium as gym
import numpy as np
import pytest

import flapenv
import flaplog

BIRD = flapenv.load_vehicle("ornithopter")
BARE = {"armature": 0}
LIGHT = BIRD.replace(wing={"mass": BIRD.wing.mass / 10}, servo={"flap": BARE, "twist": BARE})


def flown(path, aero="vortex-lattice", **keywords):
    """One episode on the nominal stroke."""
    keywords = {"action": "wingbeat", "duration": 1.0, **keywords}
    env = flapenv.Record(gym.make("FlapKAD-v0", aero=aero, **keywords), path)
    env.reset(seed=0)
    while not any(env.step(np.zeros(env.action_space.shape, np.float32))[2:4]):
        pass
    env.close()
    return flaplog.open(path).isel(episode=0)


def roughness(values):
    """0.017 for a sinusoid of 48 samples, and 4 for ringing from one sample to the next."""
    values = np.asarray(values)[48:]
    return np.diff(values, 2).std() / values.std()


@pytest.mark.parametrize("vehicle", [BIRD, LIGHT], ids=["preset", "light wings"])
def test_coupling_is_stable_and_near_the_blade_elements(vehicle, tmp_path):
    lattice = flown(tmp_path / "lattice.zarr", vehicle=vehicle)
    elements = flown(tmp_path / "elements.zarr", "blade-element", vehicle=vehicle)
    assert lattice.end_reason == "time_limit"
    for name in ("force_left_z", "moment_left_y", "twist_left_rate", "flap_left_rate"):
        assert roughness(lattice[name]) < 0.05
    found, wanted = lattice.force_left_z.values, elements.force_left_z.values
    assert 0.02 < np.linalg.norm(found - wanted) / np.linalg.norm(wanted) < 0.25
    assert abs(found[:3]).max() < 0.5 * found.max()  # no starting impulse


def test_turbulence_is_not_differentiated_into_noise(tmp_path):
    lattice = flown(tmp_path / "lattice.zarr", wind={"turbulence": 0.5})
    elements = flown(tmp_path / "elements.zarr", "blade-element", wind={"turbulence": 0.5})
    assert roughness(lattice.force_left_z) < 2 * roughness(elements.force_left_z)


def test_an_env_in_a_threaded_batch_flies_as_it_does_alone():
    keywords = {"aero": "vortex-lattice", "wind": {"turbulence": 0.3}}
    batch = gym.make_vec("FlapKAD-v0", num_envs=3, threads=2, **keywords)
    alone = gym.make("FlapKAD-v0", **keywords)
    batch.reset(seed=[5, 6, 7])
    alone.reset(seed=6)
    for actions in np.random.default_rng(0).uniform(-0.2, 0.2, (12, 3, 4)).astype(np.float32):
        assert (batch.step(actions)[0][1] == alone.step(actions[1])[0]).all()
