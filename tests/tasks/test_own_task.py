"""Tasks that users write, and lists of vehicles."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest

import flapenv
from flapenv.make import TASKS


class Thrift(flapenv.Task):
    variables: ClassVar = {"energy": 0.0, "wanted": (0, 0, 0)}

    def __init__(self, *, budget=1e9):
        self._budget = budget

    def start(self, state, random):
        return {"position": random.ball(0.1), "wanted": random.uniform(-1, 1, 3)}

    def update(self, state):
        return {"energy": state.energy + state.mean.servo_power * self.setup.dt}

    def end(self, state):
        return {"spent": state.energy > self._budget}

    def reward(self, state):
        return {"cost": -state.mean.servo_power, "bonus": 5 * state.terminated}

    def observe(self, state):
        own = {"power": state.mean.servo_power, "energy": state.energy, "wanted": state.wanted}
        return {"height": state.position[:, 2], **own}


def fly(envs, steps, reach=0.1):
    random, size = np.random.default_rng(0), envs.single_action_space.shape[0]
    first, _ = envs.reset(seed=0)
    results = [
        envs.step(random.uniform(-reach, reach, (64, size))[: envs.num_envs]) for _ in range(steps)
    ]
    return np.array([first, *(r[0] for r in results)]), np.array([r[1] for r in results]), results


@pytest.mark.parametrize("task", flapenv.ENV_IDS)
def test_a_built_in_task_is_the_same_in_numpy_as_traced(task):
    own = type("Own", (TASKS[task],), {})
    traced, plain = (
        fly(gym.make_vec("FlapTask-v0", task=kind, num_envs=3, wind=True, sensors=True), 6)
        for kind in (TASKS[task], own)
    )
    np.testing.assert_allclose(plain[0], traced[0], atol=1e-5)
    np.testing.assert_allclose(plain[1], traced[1], atol=1e-5)


def test_a_task_ends_and_pays_as_it_says_and_nothing_else_limits_it():
    env = gym.make("FlapTask-v0", task=Thrift, budget=3.0)
    assert env.unwrapped.observation_names[:4] == ("height", "power", "energy", "wanted_x")
    observation, info = env.reset(seed=0, options={"angular_velocity": [30, 0, 0]})
    while "end_reason" not in info:
        observation, reward, terminated, _, info = env.step(np.zeros(11))
    assert info["end_reason"] == "spent" and terminated and observation[0] < -1
    assert reward == pytest.approx(5 - observation[1]) and observation[2] == pytest.approx(
        3, abs=0.1
    )


def test_a_task_is_independent_of_its_batch_and_sees_its_own_past_under_a_delay():
    few, many = (fly(gym.make_vec("FlapTask-v0", task=Thrift, num_envs=n), 8)[0] for n in (2, 20))
    np.testing.assert_array_equal(many[:, :2], few)
    loop = {"sensor_delay_ms": 2000 / 68, "observed_actions": 0}
    late = fly(gym.make_vec("FlapTask-v0", task=Thrift, num_envs=2, loop=loop), 8)[0]
    np.testing.assert_array_equal(late[2:], few[:-2])
    assert late[3:, :, 1].min() > 0.5


def test_sensors_reach_whatever_a_task_makes_of_the_state():
    true, noisy = (
        fly(gym.make_vec("FlapTask-v0", task=Thrift, num_envs=64, sensors=sensors), 8)[0]
        for sensors in (None, {"position_noise": 0.01})
    )
    assert (noisy - true)[..., 0].std() == pytest.approx(0.01, rel=0.1)
    assert not (noisy - true)[..., 1:].any()


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"observe": lambda _, s: {"x": s.position[0]}}, r"observe must give x a row.*2 env"),
        ({"reward": lambda _, s: s.position}, "reward must give reward one number"),
        ({"reward": lambda _, s: s.time / 0}, "not a finite number"),
        ({"observe": lambda _, s: {"x": np.log(-s.time)}}, "gave x a value that is not finite"),
        ({"start": lambda *_: {"postion": 0}}, "unknown start in Bad 'postion'"),
        ({"start": lambda *_: {"attitude": [2, 0, 0, 0]}}, "unit quaternion"),
        ({"update": lambda _, s: {"position": s.position}}, "declare each variable"),
        ({"variables": {"velocity": 0}}, "velocity is taken"),
    ],
)
def test_a_wrong_task_is_told_what_is_wrong(methods, message):
    with pytest.raises(ValueError, match=message):
        fly(gym.make_vec("FlapTask-v0", task=type("Bad", (Thrift,), methods), num_envs=2), 1)


ORNITHOPTER = flapenv.load_vehicle("ornithopter")
FASTER = ORNITHOPTER.replace(stroke={"speed": 8}, wing={"span": [0, 0.45]})
QUICKER = ORNITHOPTER.replace(stroke={"frequency": 6})


@pytest.mark.parametrize("task", ["FlapKAD-v0", "FlapCruise-v0", "FlapTrack-v0", "FlapForce-v0"])
def test_each_of_a_list_of_vehicles_flies_as_it_would_alone(task):
    keywords = {"duration": 2, "sample_rate": 240, "control_rate": 10, "action": "wingbeat"}
    keywords |= {"num_envs": 3, "wind": True, "randomize": True, "sensors": True}
    vehicles = [ORNITHOPTER, FASTER, QUICKER]
    together = fly(gym.make_vec(task, vehicle=vehicles, **keywords), 5)
    for n, vehicle in enumerate(vehicles):
        alone = fly(gym.make_vec(task, vehicle=vehicle, **keywords), 5)
        for found, expected in zip(together[:2], alone[:2], strict=True):
            np.testing.assert_array_equal(found[:, n], expected[:, n])


@pytest.mark.parametrize(
    ("other", "keywords", "message"),
    [
        (QUICKER, {}, "share their frequency.*give one sample_rate"),
        (QUICKER, {"sample_rate": 240}, "share their frequency.*give a control_rate"),
        (FASTER, {}, "share their lap.*give a duration"),
        (FASTER, {"duration": 1, "path": "figure-eight"}, "share their size and speed"),
        (ORNITHOPTER.replace(surfaces=[]), {}, "share their parts"),
    ],
)
def test_a_list_that_cannot_share_a_batch_is_refused(other, keywords, message):
    with pytest.raises(ValueError, match=message):
        gym.make_vec("FlapTrack-v0", num_envs=2, vehicle=[ORNITHOPTER, other], **keywords)
