"""The named state, and going back to a snapshot."""

import pickle

import gymnasium as gym
import numpy as np
import pytest

import flapenv

LOOP = {"sensor_delay_ms": 20, "downlink": {"delay_ms": 30, "jitter_ms": 20, "loss": 0.2}}
CASES = [
    ("FlapTrack-v0", {"wind": True, "randomize": True, "sensors": True, "loop": LOOP}),
    ("FlapForce-v0", {"action": "wingbeat"}),
    ("FlapHover-v0", {"engine": "mujoco", "randomize": True}),
    ("FlapCruise-v0", {"surrogate": "ornithopter-wake"}),
]


def fly(envs, steps):
    """Every env takes the same actions, through the end of an episode."""
    random, results = np.random.default_rng(0), []
    for _ in range(steps):
        actions = np.tile(random.uniform(-0.1, 0.1, 11), (envs.num_envs, 1))
        results.append(np.column_stack(envs.step(actions)[:4]))
    return np.array(results)


@pytest.mark.parametrize(("task", "keywords"), CASES)
def test_a_snapshot_resumes_exactly_and_one_env_fills_a_batch(task, keywords):
    one, many = (gym.make_vec(task, num_envs=n, max_episode_steps=8, **keywords) for n in (1, 11))
    for envs in (one, many):
        envs.reset(seed=3)
        last = fly(envs, 5)[-1, :, :-3]
        saved = envs.snapshot()
        future = fly(envs, 6)
        for _ in range(2):
            np.testing.assert_array_equal(envs.restore(saved), last)
            np.testing.assert_array_equal(fly(envs, 6), future)
        if envs is one:
            kept, expected = pickle.loads(pickle.dumps(saved)), future
    assert not np.array_equal(future[:, 1], expected[:, 0])
    many.restore(kept)
    np.testing.assert_array_equal(fly(many, 6), expected.repeat(11, axis=1))


def test_a_single_env_flies_again_after_its_end():
    env = gym.make("FlapKAD-v0", duration=0.02)
    first, _ = env.reset(seed=0)
    saved = env.unwrapped.snapshot()
    while not env.step(np.zeros(4))[3]:
        pass
    np.testing.assert_array_equal(env.unwrapped.restore(saved), first)
    assert not env.step(np.zeros(4))[3]


def test_a_snapshot_of_another_env_is_refused(tmp_path):
    envs = gym.make_vec("FlapHover-v0", num_envs=2)
    with pytest.raises(gym.error.ResetNeeded):
        envs.snapshot()
    envs.reset(seed=0)
    for message, keywords in {
        "2 envs fits only as many": {"num_envs": 3},
        "another wind": {"num_envs": 2, "wind": True},
        "another.*vehicle": {"num_envs": 2, "vehicle": "hawkmoth"},
    }.items():
        with pytest.raises(ValueError, match=message):
            gym.make_vec("FlapHover-v0", **keywords).restore(envs.snapshot())
    recorded = flapenv.Record(envs, tmp_path / "a.zarr")
    with pytest.raises(ValueError, match="being recorded"):
        envs.restore(envs.snapshot())
    recorded.close()


def test_the_state_is_named_true_and_left_alone_by_later_steps():
    envs = gym.make_vec("FlapHover-v0", num_envs=9)
    envs.reset(seed=0)
    before = envs.state
    seen, state = envs.step(np.zeros((9, 11)))[0], envs.state
    np.testing.assert_array_equal(state.position, seen[:, :3])
    np.testing.assert_allclose(state.rotation, seen[:, 6:9], atol=1e-6)
    np.testing.assert_array_equal(state.mean.specific_force, seen[:, 12:15])
    np.testing.assert_array_equal(state.flap_right_rate, state.rate[:, 2])
    assert state.time == pytest.approx(np.full(9, envs.dt)) and not before.time.any()
    assert all(len(getattr(state, name)) == 9 for name in set(dir(state)) - {"mean"})
    with pytest.raises(AttributeError, match=r"no 'height': choose from .*position"):
        _ = state.height
    with pytest.raises(AttributeError, match="cannot be written"):
        state.position = 0
