"""Whole env steps from a recording, their export to Minari, and `collect --controller`."""

import gymnasium as gym
import minari
import numpy as np
import pytest

import flapenv
import flaplog
from flapenv.cli.main import main


def flown(env, seed, act):
    """The observations, actions, rewards, terminations and truncations of one episode."""
    observations, steps = [env.reset(seed=seed)[0]], []
    while not (steps and any(steps[-1][2:])):
        action = act(len(steps), observations[-1])
        observation, *outcome, _ = env.step(action)
        observations.append(observation)
        steps.append((action, *outcome))
    return [np.array(each) for each in (observations, *zip(*steps, strict=True))]


@pytest.mark.parametrize("loop", [None, {"actuator_delay_ms": 20, "sensor_delay_ms": 3}])
def test_they_are_what_the_env_returned_and_minari_flies_them_again(loop, tmp_path, monkeypatch):
    env = gym.make("FlapHover-v0", duration=0.3, sensors=True, wind=True, loop=loop)
    env = flapenv.Record(env, tmp_path / "d.zarr", observations=True)
    noise = np.random.default_rng(0).uniform(-0.05, 0.05, (30, 11)).astype(np.float32)
    rolling = np.eye(11, dtype=np.float32)[1] / 2
    true = [flown(env, k, lambda step, _, k=k: noise[step] + k * rolling) for k in range(2)]
    env.close()
    episodes = list(flaplog.env_steps(tmp_path / "d.zarr"))
    assert [each.end_reason for each in episodes] == ["time_limit", "tilt_limit"]

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    command = ["export", str(tmp_path / "d.zarr"), "--minari", "flap/hover-v0"]
    assert main(command) == 0
    assert main(command) == 1  # and it keeps the first
    dataset = minari.load_dataset("flap/hover-v0")
    assert dataset.total_steps == sum(len(each[1]) for each in true)
    for own, stored, wanted in zip(episodes, dataset.iterate_episodes(), true, strict=True):
        for name, values in zip(flaplog.EnvSteps._fields, wanted, strict=False):
            np.testing.assert_allclose(getattr(own, name), values, rtol=1e-6, err_msg=name)
            np.testing.assert_array_equal(getattr(stored, name), getattr(own, name))
    again = flown(dataset.recover_environment(), 1, lambda step, _: stored.actions[step])
    np.testing.assert_array_equal(again[0], stored.observations)


def test_a_minari_dataset_shows_only_once_it_is_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    flapenv.collect(tmp_path / "d.zarr", 3, controller="classic", duration=0.05)
    episodes, seen = list(flaplog.env_steps(tmp_path / "d.zarr")), []

    def watched(*_):
        for episode in episodes:
            yield episode
            seen.extend(minari.list_local_datasets())  # what a kill would leave

    monkeypatch.setattr(flaplog, "env_steps", watched)
    assert flapenv.export_minari(tmp_path / "d.zarr", "flap/hover-v0")["episodes"] == 3
    assert not seen
    assert list(minari.list_local_datasets()) == ["flap/hover-v0"]


def test_a_recording_without_observations_or_a_wrong_id_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    flapenv.collect(tmp_path / "d.zarr", 1)
    with pytest.raises(ValueError, match="observations=True"):
        flapenv.export_minari(tmp_path / "d.zarr", "kad-v0")
    with pytest.raises(ValueError, match="has the form name-v0"):
        flapenv.export_minari(tmp_path / "d.zarr", "kad")
    assert not (tmp_path / "minari/kad-v0").exists()


def test_collect_flies_a_policy_as_an_env_would(tmp_path):
    options = ["--controller", "ppo-cruise", "--episodes", "3", "--duration", "1"]
    assert main(["collect", str(tmp_path / "d.zarr"), *options]) == 0
    *_, episode = flaplog.env_steps(tmp_path / "d.zarr")
    env = gym.make("FlapCruise-v0", duration=1)
    policy = flapenv.controller("ppo-cruise", env)
    observations, actions, *_ = flown(env, episode.seed, lambda _, seen: policy(seen))
    np.testing.assert_allclose(episode.actions, actions, atol=1e-4)
    np.testing.assert_allclose(episode.observations, observations, atol=1e-3)


def test_collect_flies_the_truth_behind_a_surrogate_with_noise_from_each_seed(tmp_path):
    keywords = {"controller": "classic", "truth_of": "ornithopter-dynamics", "duration": 1.0}
    first = {}
    for name, count, noise in (("plain", 20, 0), ("noisy", 20, 0.1), ("few", 2, 0.1)):
        flapenv.collect(tmp_path / name, count, noise=noise, **keywords)
        first[name] = np.array([each.actions[0] for each in flaplog.env_steps(tmp_path / name)])
    config = flaplog.open(tmp_path / "few").attrs["config"]
    assert (config["id"], config["surrogate"]) == ("FlapCruise-v0", None)
    assert (first["noisy"] - first["plain"]).std() == pytest.approx(0.1, rel=0.2)
    np.testing.assert_allclose(first["few"], first["noisy"][:2], atol=1e-6)
    with pytest.raises(ValueError, match="give that model as truth_of"):
        flapenv.collect(tmp_path / "no", controller="classic", surrogate="hummingbird-dynamics")
    assert not (tmp_path / "no").exists()
