"""Controllers notice new episodes, lost readings and observations that are not their env's."""

import copy

import gymnasium as gym
import numpy as np
import pytest

import flapenv
import flaplog

LOOP = {"sensor_delay_ms": 5, "actuator_delay_ms": 15}
FLAPPER = {"vehicle": "flapper", "sample_rate": 1000, "control_rate": 200}
PILOTS = [
    ("classic", "FlapHover-v0"),
    ("classic+predictor", "FlapHover-v0"),
    ("ppo-hover", "FlapHover-v0"),
    ("inverse", "FlapKAD-v0"),
]


def flight(env, pilot, seed=0, noise=0.0, start=None):
    random, seen = np.random.default_rng(0), [env.reset(seed=seed)[0] if start is None else start]
    for _ in range(12):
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
@pytest.mark.parametrize("own", ["unused", "idle"])
def test_on_another_env_a_controller_is_right_or_refuses(name, task, own):
    a, b = (gym.make(task) for _ in range(2))
    wanted, pilot = flight(b, flapenv.controller(name, b)), flapenv.controller(name, a)
    if own != "unused":
        a.reset(seed=7)
    if name in ("classic", "ppo-hover"):
        for _ in range(2):
            np.testing.assert_array_equal(flight(b, pilot), wanted)
            pilot.reset()
        return
    for noise in (0, 1e-3):
        with pytest.raises(ValueError, match="make a controller for each env"):
            flight(b, pilot, noise=noise)


@pytest.mark.parametrize(
    ("name", "task", "keywords"),
    [
        *((*pilot, {}) for pilot in PILOTS),
        ("classic", "FlapAttitude-v0", {}),
        ("mppi", "FlapHover-v0", {}),
        ("firmware", "FlapHover-v0", FLAPPER),
    ],
)
def test_a_lost_reading_is_replaced_by_the_last_good_one(name, task, keywords):
    """And by zero at an episode's start. The other env of the batch notices nothing."""
    options = {"samples": 4, "horizon": 2} if name == "mppi" else {}
    lost = {0: np.nan, 3: np.nan, 4: np.inf, 6: -1e30}

    def commands(stand_in):
        envs = gym.make_vec(task, 2, **keywords)
        pilot, seen = flapenv.controller(name, envs, **options), envs.reset(seed=0)[0]
        good, sent = 0 * seen[0], []
        for step in range(9):
            if step in lost:
                seen[0] = stand_in(step, good)
            else:
                good = seen[0].copy()
            sent.append(pilot(seen))
            seen = envs.step(sent[-1])[0]
        return sent

    found = commands(lambda step, _: lost[step])
    assert np.isfinite(found).all()
    np.testing.assert_array_equal(found, commands(lambda _, good: good))


def test_the_predictor_foresees_each_episode_s_own_random_delay(tmp_path, monkeypatch):
    """The recording says when each command took force, and what the velocity then was."""
    monkeypatch.setattr("flapenv.control.coarse.TOLERANCE", 0)
    envs = gym.make_vec("FlapHover-v0", 6, loop={"random_delay_ms": 60}, duration=0.25)
    envs, foreseen = flapenv.Record(envs, tmp_path / "flights.zarr"), []
    column = envs.unwrapped.observation_names.index("velocity_error_z")

    def inner(observations):
        foreseen.append(observations[:, column])
        return np.full((6, 11), 0.01 * len(foreseen))

    pilot, observations = flapenv.with_predictor(inner, envs), envs.reset(seed=0)[0]
    for _ in range(17):
        observations = envs.step(pilot(observations))[0]
    envs.close()
    flights = flaplog.open(tmp_path / "flights.zarr")
    landed = np.isclose(flights.action[..., 0], 0.08).argmax(axis=1) - 1
    assert np.ptp(landed) > 30
    truth = flights.vertical_velocity.values[range(6), landed]
    np.testing.assert_allclose(foreseen[7], truth, atol=1e-3)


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


def test_a_copy_that_is_made_with_its_env_notices_the_resets_of_that_copy():
    env = gym.make("FlapHover-v0")
    pilot = flapenv.controller("classic", env)
    wanted = flight(env, pilot)
    np.testing.assert_array_equal(flight(*copy.deepcopy((env, pilot))), wanted)


def test_a_mistyped_option_is_refused():
    with pytest.raises(ValueError, match="unknown option of classic 'gian': choose from gain"):
        flapenv.controller("classic+predictor", gym.make("FlapHover-v0"), gian=2)
