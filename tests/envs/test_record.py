import gymnasium as gym
import numpy as np
import pytest
import xarray as xr
from gymnasium.vector import AutoresetMode

import flapenv
import flaplog

KEYWORDS = {"wind": True, "randomize": True, "duration": 0.4}


def policy(observations):
    return np.sin(40 * observations[..., :1] + np.arange(11))


def by_seed(path):
    data = flaplog.open(path).load().drop_vars("split")
    return {int(seed): data.isel(episode=k) for k, seed in enumerate(data.seed.values)}


@pytest.mark.parametrize("mode", [*AutoresetMode, "sync"])
def test_vector_and_single_recordings_are_identical(tmp_path, mode):
    how = {"vectorization_mode": mode} if mode == "sync" else {"autoreset_mode": mode}
    envs = flapenv.Record(
        gym.make_vec("FlapHover-v0", num_envs=3, **how, **KEYWORDS), tmp_path / "v.zarr"
    )
    observations, _ = envs.reset(seed=3)
    for _ in range(60):
        observations, _, terminated, truncated, _ = envs.step(policy(observations))
        if mode is AutoresetMode.DISABLED and (terminated | truncated).any():
            observations, _ = envs.reset(options={"reset_mask": terminated | truncated})
    envs.close()
    batched = {
        seed: e for seed, e in by_seed(tmp_path / "v.zarr").items() if e.end_reason != "closed"
    }
    assert len(batched) >= 6

    env = flapenv.Record(gym.make("FlapHover-v0", **KEYWORDS), tmp_path / "s.zarr")
    for seed, episode in batched.items():
        (observation, _), rewards, done = env.reset(seed=seed), [], False
        while not done:
            observation, reward, terminated, truncated, info = env.step(policy(observation))
            rewards.append(reward)
            done = terminated or truncated
        assert episode.end_reason == info["end_reason"]
        assert episode.reward.where(episode.valid).sum() == pytest.approx(sum(rewards))
    env.close()
    for seed, episode in by_seed(tmp_path / "s.zarr").items():
        xr.testing.assert_identical(episode, batched[seed])


def test_a_dataset_holds_enough_to_replay_an_episode(record):
    flight = record(
        "FlapTrack-v0", policy, seed=11, vehicle="hawkmoth", path="figure-eight", **KEYWORDS
    )
    config, actions = dict(flight.attrs["config"]), iter(flight.action.values[1::24])
    task, vehicle = config.pop("id"), flight.attrs["vehicle"]
    again = record(task, lambda _: next(actions), seed=int(flight.seed), vehicle=vehicle, **config)
    xr.testing.assert_identical(again, flight)
    np.testing.assert_allclose(np.diff(flight.time), 1 / (48 * 26.3))


def test_unfinished_episodes_are_kept_and_labelled(tmp_path):
    env = flapenv.Record(gym.wrappers.TimeLimit(gym.make("FlapKAD-v0"), 5), tmp_path / "d.zarr")
    for steps in (0, 2, 5, 3):
        env.reset()
        for _ in range(steps):
            env.step(np.zeros(4))
    env.close()
    env.close()
    data = xr.open_zarr(tmp_path / "d.zarr")
    assert data.length.values.tolist() == [3, 6, 4]
    assert data.end_reason.values.tolist() == ["reset", "time_limit", "closed"]
    assert data.sizes["step"] == 470


def test_chosen_envs_within_the_memory_limit(tmp_path):
    envs = gym.make_vec("FlapHover-v0", num_envs=2000)
    with pytest.raises(ValueError, match=r"choose at most .* with envs="):
        flapenv.Record(envs, tmp_path / "d.zarr")
    envs = flapenv.Record(envs, tmp_path / "d.zarr", envs=[7, 1999])
    envs.reset(seed=0)
    envs.step(np.zeros((2000, 11)))
    envs.close()
    assert flaplog.open(tmp_path / "d.zarr").seed.values.tolist() == [7, 1999]


def test_a_diverged_sample_is_not_logged(tmp_path):
    env = flapenv.Record(gym.make("FlapKAD-v0"), tmp_path / "a.zarr")
    env.reset(seed=0)
    env.step(np.zeros(4))
    env.unwrapped.core.engine.set("stop_stiffness", np.nan)
    env.step(np.zeros(4))
    env.close()
    flight = flaplog.open(tmp_path / "a.zarr").isel(episode=0, step=slice(2))
    assert flight.length == 2
    assert flight.end_reason == "diverged"
    assert np.isfinite(flight.cz_total).all()


def test_refusals_leave_the_env_and_the_data_alone(tmp_path):
    (tmp_path / "mine.zarr").mkdir()
    env = gym.make("FlapKAD-v0")
    with pytest.raises(FileExistsError):
        flapenv.Record(env, tmp_path / "mine.zarr")
    with pytest.raises(ValueError, match="expected a flapenv env"):
        flapenv.Record(gym.make("Pendulum-v1"), tmp_path / "other.zarr")
    env.reset()
    env = flapenv.Record(env, tmp_path / "new.zarr")
    with pytest.raises(gym.error.ResetNeeded):
        env.step(np.zeros(4))
    env.close()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.zarr", "new.zarr"]


@pytest.mark.parametrize(
    ("unlike", "named"),
    [
        ({"wind": True}, "config.wind"),
        ({"duration": 0.2}, "steps is"),
        ({"mount": "vertical"}, "config.mount is vertical in env 0 but free in env 1"),
        ({"action": "wingbeat"}, "config.action"),
    ],
)
def test_unlike_envs_never_share_a_dataset(tmp_path, unlike, named):
    makers = [lambda: gym.make("FlapKAD-v0", **unlike), lambda: gym.make("FlapKAD-v0")]
    envs = gym.vector.SyncVectorEnv([makers[1]] * 2)
    envs.envs[0] = makers[0]()  # Gymnasium itself would refuse other spaces
    with pytest.raises(ValueError, match=named):
        flapenv.Record(envs, tmp_path / "both.zarr")
    assert not (tmp_path / "both.zarr").exists()
    for n, make in enumerate(makers):
        flapenv.Record(envs, tmp_path / f"{n}.zarr", envs=[n]).close()
        flapenv.Record(make(), tmp_path / f"{n}.zarr", resume=True).close()  # the same settings
        envs.closed = False
