"""One contract, over every task, engine and action mode."""

import itertools
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.env_checker import check_env as check_sb3

import flapenv

EVERYTHING = {"wind": True, "randomize": True, "sensors": True}
KINDS = list(itertools.product(flapenv.ENV_IDS, ("fast", "mujoco"), ("angles", "wingbeat")))
every_kind = pytest.mark.parametrize(("task", "engine", "action"), KINDS)
every_task = pytest.mark.parametrize("task", flapenv.ENV_IDS)


def rollout(env, steps, seed=0, reach=1.0):
    """Env i's actions do not depend on how many there are."""
    random, size = np.random.default_rng(0), env.single_action_space.shape[0]
    results = [env.reset(seed=seed)]
    for _ in range(steps):
        results.append(env.step(reach * random.uniform(-1, 1, (300, size))[: env.num_envs]))
    return results


@every_kind
def test_both_checkers_pass_without_warnings(task, engine, action):
    env = gym.make(task, engine=engine, action=action, **EVERYTHING).unwrapped
    check_env(env, skip_render_check=True)
    check_sb3(env)
    assert env.observation_space.shape == (len(set(env.observation_names)),)
    assert env.action_space.shape == (len(set(env.action_names)),)
    beat = 1 / env.vehicle.stroke.frequency
    assert env.dt == pytest.approx(beat / 48 if action == "angles" else beat / 2)


@every_kind
def test_observations_are_alive_and_rewards_bounded(task, engine, action):
    env = gym.make_vec(task, num_envs=4, engine=engine, action=action)
    (first, _), *steps = rollout(env, 24)
    observations, rewards = (np.array([step[k] for step in steps]) for k in (0, 1))
    assert np.isfinite(observations).all()
    assert np.ptp(observations, axis=(0, 1)).all()
    assert len(np.unique(first, axis=0)) == 4
    assert not np.shares_memory(steps[0][0], steps[1][0])
    assert rewards.min() >= 0 and 0 < rewards.max() <= 1
    for _, reward, terminated, _, info in steps:
        terms = [value for name, value in info["reward_terms"].items() if name[0] != "_"]
        np.testing.assert_allclose(sum(terms), reward, atol=1e-6)
        assert not reward[terminated].any()


@every_task
@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_the_native_vector_env_equals_single_envs(task, mode):
    keywords = {"num_envs": 3, "action": "wingbeat", "max_episode_steps": 7, **EVERYTHING}
    native = gym.make_vec(task, autoreset_mode=mode, **keywords)
    sync = gym.make_vec(
        task, vectorization_mode="sync", vector_kwargs={"autoreset_mode": mode}, **keywords
    )
    assert data_equivalence(native.reset(seed=5), sync.reset(seed=5), exact=True)
    random, endings = np.random.default_rng(0), 0
    for _ in range(20):
        actions = random.uniform(-1, 1, (3, 11))
        (*ours, our_info), (*theirs, their_info) = native.step(actions), sync.step(actions)
        for found, expected in zip(ours, theirs, strict=True):
            np.testing.assert_array_equal(found, expected)
        ended = ours[2] | ours[3]
        endings += ended.sum()
        if mode is AutoresetMode.SAME_STEP and ended.any():
            np.testing.assert_array_equal(our_info["_final_obs"], ended)
            assert data_equivalence(our_info["final_obs"], their_info["final_obs"], exact=True)
        if mode is AutoresetMode.DISABLED and ended.any():
            with pytest.raises(gym.error.ResetNeeded):
                native.step(actions)
            np.testing.assert_array_equal(
                *(e.reset(options={"reset_mask": ended})[0] for e in (native, sync))
            )
    assert endings >= 6


@every_task
def test_results_depend_on_neither_threads_nor_batch_size(task):
    runs = [
        rollout(gym.make_vec(task, num_envs=n, threads=t, action="wingbeat", **EVERYTHING), 30)
        for n, t in ((3, 1), (131, 1), (131, 3))
    ]
    small, large, threaded = (np.array([step[0] for step in run]) for run in runs)
    np.testing.assert_array_equal(large, threaded)
    np.testing.assert_array_equal(large[:, :3], small)


def test_vehicles_in_one_batch_may_differ():
    base = flapenv.load_vehicle("ornithopter")
    stiff = base.replace(body={"mass": 0.25}, servo={"twist": {"bandwidth": 60}})
    mixed, *alone = (
        rollout(gym.make_vec("FlapCruise-v0", num_envs=2, vehicle=v), 10)[-1][0]
        for v in ([base, stiff], base, stiff)
    )
    np.testing.assert_array_equal(mixed, [alone[0][0], alone[1][1]])
    assert not np.allclose(mixed[1], alone[0][1])


@pytest.mark.parametrize("engine", ["fast", "mujoco"])
def test_a_diverged_vehicle_ends_alone_and_says_so(engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sick, sound = (gym.make_vec("FlapHover-v0", num_envs=2, engine=engine) for _ in range(2))
    for env in (sick, sound):
        env.reset(seed=0)
    sick.core.engine.set("stop_stiffness", np.nan, np.array([1]))
    sick, sound = ([env.step(np.zeros((2, 11))) for _ in range(3)] for env in (sick, sound))
    observation, reward, terminated, _, info = sick[0]
    assert terminated.tolist() == [False, True]
    assert info["end_reason"][1] == "diverged"
    assert np.isfinite(observation).all() and reward[1] == 0
    np.testing.assert_array_equal(sick[-1][0][0], sound[-1][0][0])
    assert not list(tmp_path.iterdir())


@every_task
@pytest.mark.parametrize("vehicle", ["ornithopter", "hummingbird", "hawkmoth"])
@pytest.mark.parametrize("action", ["angles", "wingbeat"])
def test_extreme_actions_never_diverge(task, vehicle, action):
    speed = {"speed": 3.0} if task == "FlapCruise-v0" else {}
    env = gym.make_vec(task, num_envs=16, vehicle=vehicle, action=action, **speed, **EVERYTHING)
    for observation, *_, info in rollout(env, 400 if action == "angles" else 40, reach=50)[1:]:
        assert np.isfinite(observation).all()
        assert "diverged" not in info.get("end_reason", ())


def test_envs_pickle_and_run_in_processes_and_threads():
    env = gym.make_vec("FlapHover-v0", num_envs=2, **EVERYTHING)
    expected = rollout(env, 5)[-1][0]
    copies = [pickle.loads(pickle.dumps(env)) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        for run in pool.map(lambda copy: rollout(copy, 5), copies):
            np.testing.assert_array_equal(run[-1][0], expected)
    spawned = {"vectorization_mode": "async", "vector_kwargs": {"context": "spawn"}}
    workers = gym.make_vec("FlapHover-v0", num_envs=2, **spawned, **EVERYTHING)
    np.testing.assert_array_equal(rollout(workers, 5)[-1][0], expected)
    workers.close()


def test_stepping_loads_no_heavy_library():
    code = """import sys, gymnasium, flapenv
env = gymnasium.make("FlapHover-v0"); env.reset(); env.step(env.action_space.sample())
print(sorted({"torch", "mujoco", "zarr", "matplotlib", "pandas"} & sys.modules.keys()))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"vehicle": "eagle"}, "choose from butterfly, hawkmoth, hummingbird, ornithopter"),
        ({"action": "torque"}, "choose from angles, wingbeat"),
        ({"engine": "bullet"}, "choose from fast, mujoco"),
        ({"mount": "boom"}, "choose from free, vertical, fixed"),
        ({"aero": "cfd"}, "choose from blade-element"),
        ({"aero": "vortex-lattice"}, "assumes attached flow"),
        ({"vehicel": "hawkmoth"}, "keyword 'vehicel': choose from vehicle"),
        ({"control_rate": 100}, "does not divide"),
        ({"sample_rate": 10}, "samples a wingbeat"),
        ({"duration": 1e9}, "duration must span"),
        ({"threads": 0}, "threads must be"),
        ({"wind": {"turbulence": -1}}, "wind: turbulence"),
        ({"wind": 3}, "wind must be True or a dict"),
        ({"sensors": {"gyro": 1}}, "unknown key 'gyro'"),
    ],
)
def test_bad_keywords_name_the_valid_choices(keywords, message):
    with pytest.raises(ValueError, match=message):
        gym.make("FlapHover-v0", **keywords)


def test_a_bad_action_is_refused_and_changes_nothing():
    env, twin = (gym.make("FlapKAD-v0").unwrapped for _ in range(2))
    env.reset(seed=1)
    twin.reset(seed=1)
    with pytest.raises(ValueError, match="flap_right of env 0 is nan"):
        env.step([0, 0, np.nan, 0])
    with pytest.raises(ValueError, match=r"shape \(4,\), not \(3,\): flap_left"):
        env.step([0, 0, 0])
    with pytest.raises(ValueError, match="unknown reset option 'pos'"):
        env.reset(options={"pos": [0, 0, 0]})
    np.testing.assert_array_equal(env.step([0.5] * 4)[0], twin.step([0.5] * 4)[0])
