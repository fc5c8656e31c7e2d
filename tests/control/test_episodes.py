"""Controllers notice new episodes, and which env they are flying."""

import copy

import gymnasium as gym
import numpy as np
import pytest

import flapenv

LOOP = {"sensor_delay_ms": 5, "actuator_delay_ms": 15}
PILOTS = [
    ("classic", "FlapHover-v0"),
    ("classic+predictor", "FlapHover-v0"),
    ("ppo-hover", "FlapHover-v0"),
    ("inverse", "FlapKAD-v0"),
]


def flight(env, pilot, seed=0, noise=0.0, beside=lambda: None, start=None):
    random, seen = np.random.default_rng(0), [env.reset(seed=seed)[0] if start is None else start]
    for _ in range(12):
        beside()
        seen.append(env.step(pilot(seen[-1] + noise * random.normal(size=seen[-1].shape)))[0])
    return np.array(seen)


@pytest.mark.parametrize(("name", "task"), PILOTS)
@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_second_episode_is_flown_as_by_a_new_controller(name, task, noise):
    env, twin = (gym.make(task, loop=LOOP) for _ in range(2))
    wanted = flight(twin, flapenv.controller(name, twin), 1, noise)
    pilot = flapenv.controller(name, env)
    flight(env, pilot, 0, noise)
    np.testing.assert_array_equal(flight(env, pilot, 1, noise), wanted)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_autoresets_are_noticed(mode):
    envs = gym.make_vec("FlapHover-v0", 8, loop=LOOP, duration=1.0, autoreset_mode=mode)
    pilot, observations = flapenv.controller("classic+predictor", envs), envs.reset(seed=0)[0]
    for _ in range(150):
        observations, _, crashed, _, _ = envs.step(pilot(observations))
        assert not crashed.any()


@pytest.mark.parametrize(("name", "task"), PILOTS)
@pytest.mark.parametrize("own", ["unused", "idle", "flying"])
def test_on_another_env_a_controller_is_right_or_refuses(name, task, own):
    a, b = (gym.make(task) for _ in range(2))
    wanted, pilot = flight(b, flapenv.controller(name, b)), flapenv.controller(name, a)
    if own != "unused":
        a.reset(seed=7)
    beside = a.reset if own == "flying" else list
    if name in ("classic", "ppo-hover"):
        for _ in range(2):
            np.testing.assert_array_equal(flight(b, pilot, beside=beside), wanted)
        return
    for noise in (0, 1e-3):
        with pytest.raises(ValueError, match="make a controller for each env"):
            flight(b, pilot, noise=noise, beside=beside)


def test_the_observations_of_an_env_in_another_process_are_refused():
    env = gym.make("FlapKAD-v0")
    pilot = flapenv.controller("inverse", env)
    recorded = flight(env, pilot)
    env.reset(seed=0)
    with pytest.raises(ValueError, match="make a controller for each env"):
        list(map(pilot, recorded))


def test_after_a_restore_the_predictor_foresees_the_flight():
    env, seen = gym.make("FlapTrack-v0", loop={"actuator_delay_ms": 2000 / 68}), []

    def inner(observations):
        seen.append(observations[0])
        return np.zeros((1, 11))

    flight(env, flapenv.controller("classic", env))
    saved, pilot = env.unwrapped.snapshot(), flapenv.with_predictor(inner, env)
    flight(env, pilot, 1)
    seen.clear()
    truth = flight(env, pilot, start=env.unwrapped.restore(saved))
    np.testing.assert_allclose(np.array(seen)[:6, :6], truth[2:8, :6], atol=0.02)


def test_a_copy_flies_on_from_where_it_was():
    env = gym.make("FlapHover-v0")
    pilot = flapenv.controller("classic", env)
    last = flight(env, pilot)[-1]
    np.testing.assert_array_equal(copy.deepcopy(pilot)(last), pilot(last))


def test_a_mistyped_option_is_refused():
    with pytest.raises(ValueError, match="unknown option of classic 'gian': choose from gain"):
        flapenv.controller("classic+predictor", gym.make("FlapHover-v0"), gian=2)
