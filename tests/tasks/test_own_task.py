"""Tasks that users write, and lists of vehicles."""

from operator import attrgetter
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest

import flapenv
from flapenv.make import TASKS
from flapenv.tasks.flight import Hover
from flapenv.tasks.signals import Acquisition
from flapenv.tasks.traceable import METHODS, is_traceable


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


def rewritten(kind, *methods):
    """A subclass whose own methods do what the inherited ones did."""

    def calling(name):
        return lambda *arguments: getattr(kind, name)(*arguments)

    return type("Own", (kind,), {name: calling(name) for name in methods})


@pytest.mark.parametrize("task", flapenv.ENV_IDS)
def test_a_built_in_task_is_the_same_in_numpy_as_traced(task):
    traced, plain = (
        fly(gym.make_vec("FlapTask-v0", task=kind, num_envs=3, wind=True, sensors=True), 6)
        for kind in (TASKS[task], rewritten(TASKS[task], *METHODS))
    )
    np.testing.assert_allclose(plain[0], traced[0], atol=3e-5)
    np.testing.assert_allclose(plain[1], traced[1], atol=1e-5)


def endings(kind, **keywords):
    """The sample at which each of 64 wild flights ends, why, and where."""
    core = gym.make_vec("FlapTask-v0", task=kind, num_envs=64, **keywords).unwrapped.core
    core.reset(core.everyone, np.arange(64))
    random = np.random.default_rng(0)
    while not core.ended.all():
        core.step(random.uniform(-1, 1, (64, len(core.engine.action_names))))
    return np.column_stack([core.engine.clock, core.engine.end, core.engine.get("position")])


@pytest.mark.parametrize(
    "members",
    [
        {},
        {"duration": 3.0, "tolerance": lambda *_: 1.0},
        {"reward": lambda _, state: -state.time},
        {"observe": lambda _, state: state.velocity},
        {"error": lambda _, state: state.time},
        {"variables": {"steps": 2}, "update": lambda _, state: {"steps": state.steps + 1}},
    ],
    ids=lambda members: " ".join(members) or "empty",
)
def test_a_subclass_that_inherits_its_ending_ends_at_the_same_sample(members):
    built_in = endings(Hover)
    assert (built_in[:, 0] % 24).any()  # inside an env step
    np.testing.assert_array_equal(endings(type("Own", (Hover,), members)), built_in)


@pytest.mark.parametrize("task", flapenv.ENV_IDS)
def test_an_empty_subclass_is_the_built_in_task_bit_for_bit(task):
    kinds = (TASKS[task], type("Own", (TASKS[task],), {}))
    envs = [gym.make_vec("FlapTask-v0", task=kind, num_envs=3, sensors=True) for kind in kinds]
    built_in, own = (fly(each, 6) for each in envs)
    np.testing.assert_array_equal(own[0], built_in[0])
    np.testing.assert_array_equal(own[1], built_in[1])
    assert envs[1].unwrapped.core.evaluator.compiled and is_traceable(kinds[1])


def test_what_a_subclass_writes_itself_is_never_frozen_into_a_trace():
    class Shrinking(Hover):
        factor = 1.0

        def _offset(self, state):
            return self.factor * super()._offset(state)

    class Stricter(Acquisition):
        MAX_TILT = 0.0

    env = gym.make("FlapTask-v0", task=Shrinking)
    env.reset(seed=0)
    assert not env.step(np.zeros(11))[2]
    env.unwrapped.core.task.factor = 1e3
    assert env.step(np.zeros(11))[4]["end_reason"] == "out_of_bounds"
    assert np.median(endings(Stricter)[:, 0]) == 1 < endings(Acquisition)[:, 0].min()


@pytest.mark.parametrize("task", flapenv.ENV_IDS)
def test_the_duration_of_a_subclass_holds(task):
    env = gym.make("FlapTask-v0", task=type("Own", (TASKS[task],), {"duration": 2.0}))
    seconds = env.unwrapped.core.sample_limit * env.unwrapped.sample_period
    assert seconds == pytest.approx(2, rel=0.01)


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


def observing(*names):
    members = {"observe": lambda _, state: {name: attrgetter(name)(state) for name in names}}
    return type("Own", (flapenv.Task,), members | {"reward": lambda *_: 0.0})


@pytest.mark.parametrize(
    "name", ["force", "mean.force", "wing_force", "force_left_z", "force_right_x", "force_body"]
)
def test_force_sensors_reach_every_force_that_a_task_can_observe(name):
    true, noisy = (
        fly(gym.make_vec("FlapTask-v0", task=observing(name), num_envs=64, sensors=sensors), 8)[0]
        for sensors in (None, {"force_noise": 0.5})
    )
    errors = (noisy - true).reshape(-1, true.shape[2]) / flapenv.load_vehicle("hummingbird").weight
    np.testing.assert_allclose(
        errors.T @ errors / len(errors), np.eye(errors.shape[1]) / 4, atol=0.05
    )


@pytest.mark.parametrize("name", ["cz_total", "flap_left", "position", "moment_left_x"])
def test_sensors_that_a_task_does_not_observe_are_refused(name):
    with pytest.raises(ValueError, match="observes no gyro, force sensor"):
        gym.make("FlapTask-v0", task=observing(name), sensors={"force_noise": 1, "gyro_bias": 1})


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


def test_gradients_pass_through_a_subclass_until_it_has_a_reward_of_its_own():
    from flapenv.gradients.stepping import stepping

    def stepped(members):
        return stepping(gym.make("FlapTask-v0", task=type("Own", (Hover,), members)).unwrapped.core)

    assert stepped({}).core.evaluator.compiled
    with pytest.raises(ValueError, match="gradients need"):
        stepped({"reward": lambda _, state: -state.time})
