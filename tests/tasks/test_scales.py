"""Starts, limits, gusts and noise in the vehicle's own units."""

import gymnasium as gym
import numpy as np
import pytest

import flapenv

ORNITHOPTER = flapenv.load_vehicle("ornithopter")


def started(task, **keywords):
    envs = gym.make_vec(task, num_envs=400, **keywords).unwrapped
    envs.reset(seed=0)
    return envs


def largest(vectors):
    return np.linalg.norm(vectors, axis=1).max()


@pytest.mark.parametrize(
    ("vehicle", "metres", "speed", "seconds"),
    [
        ("hummingbird", 0.05, 0.3, 10),
        ("hawkmoth", 0.05, 0.3, 10),
        ("fruit-fly", 0.05 * 2.6 / 45, 0.3 * (2.6 / 45) ** 0.5, 500 / 218),
        ("flapper", 0.05 * 22 / 7, 0.3 * (22 / 7) ** 0.5, 10),
    ],
)
def test_a_hoverer_starts_within_a_wing_length_or_so(vehicle, metres, speed, seconds):
    envs = started("FlapHover-v0", vehicle=vehicle)
    assert 0.97 * metres < largest(envs.state.position) <= metres
    assert 0.97 * speed < largest(envs.state.velocity) <= speed
    assert envs.core.sample_limit * envs.sample_period == pytest.approx(seconds, rel=1e-3)


def test_a_fly_is_out_of_bounds_at_eleven_wing_lengths():
    env = gym.make("FlapHover-v0", vehicle="fruit-fly")
    for lengths, ended in ((10.5, False), (11.5, True)):
        env.reset(seed=0, options={"position": [2.6e-3 * lengths, 0, 0], "velocity": [0, 0, 0]})
        assert env.step(np.zeros(11))[2] is ended


def test_a_flys_waypoints_come_as_many_beats_apart_and_join_smoothly():
    envs = started("FlapTrack-v0", vehicle="fruit-fly")
    knots, pieces = envs.core.task.goal.knots, envs.core.task.goal.pieces.reshape(400, -1, 4, 3)
    assert np.diff(knots) == pytest.approx(100 * 48)
    ends = np.einsum("npkx,k->npx", pieces, (100 / 218) ** np.arange(4))
    np.testing.assert_allclose(ends[:, :-1], pieces[:, 1:, 0], atol=1e-7)


@pytest.mark.parametrize(
    ("vehicle", "size"), [("butterfly", 1), ("ornithopter", 1), ("fruit-fly", 2.6 / 45)]
)
def test_moderate_wind_and_noise_follow_the_size(vehicle, size):
    config = gym.make(
        "FlapForce-v0", vehicle=vehicle, wind=True, sensors=True
    ).unwrapped.core.config
    found = config["wind"] | config["sensors"]
    expected = {"gust_speed": size**0.5, "turbulence": 0.2 * size**0.5, "length_scale": 3 * size}
    expected |= {"position_noise": 1e-3 * size, "accelerometer_noise": 0.3}
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_vehicles_that_would_get_unlike_wind_are_refused():
    larger = ORNITHOPTER.replace(wing={"span": [0, 0.6]})
    with pytest.raises(ValueError, match="wind=True follows the length of the wing"):
        gym.make_vec("FlapKAD-v0", num_envs=2, vehicle=[ORNITHOPTER, larger], wind=True)


@pytest.mark.parametrize("task", ["FlapKAD-v0", "FlapCruise-v0", "FlapTrack-v0"])
def test_a_forward_flier_starts_near_its_trimmed_pitch(task):
    tail, fin = ORNITHOPTER.surfaces
    raised = ORNITHOPTER.replace(
        stroke={"twist_offset_deg": -10}, surfaces=[tail.replace(incidence_deg=-17.6), fin]
    )
    state = started(task, vehicle=[ORNITHOPTER, raised] * 200).state
    level, pitch = -np.degrees(state.rotation[:, 1].reshape(-1, 2).mean(axis=0))
    assert abs(level) < 1 and pitch > 12
    assert pitch == pytest.approx(np.degrees(flapenv.trim(raised).body_pitch), abs=4)
    assert abs(state.velocity[1::2, 2].mean()) < 0.15  # along its course, not along its nose
