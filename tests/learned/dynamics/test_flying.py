"""The shipped dynamics models in envs, beside the physics."""

import copy
import pickle
import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import flapenv
import surrogates
from flapenv.control.flying import fly
from flapenv.learned.shipped import MODELS
from flapenv.rl.vec_env import make_sb3_env
from flapenv.tasks.signals import Acquisition

FORWARD = "ornithopter-forward"
HUMMINGBIRD, ORNITHOPTER = "hummingbird-dynamics", "ornithopter-dynamics"
EXAMPLES = Path(__file__).parents[3] / "examples"


def pair(task, surrogate, count=8, /, **keywords):
    return [gym.make_vec(task, count, surrogate=each, **keywords) for each in (None, surrogate)]


def trace(envs, actions, seed=0, **start):
    envs.reset(seed=seed, options=start)
    return np.array([envs.step(action)[0] for action in actions])


def with_forces():
    """The hummingbird's model, made to offer the rough forces inside its calls."""
    model = surrogates.load_any(MODELS / HUMMINGBIRD)
    model.description = model.description.model_copy(update={"forces_inside": True})
    return model


def wobble(steps, count, size=0.15):
    return np.random.default_rng(0).uniform(-size, size, (steps, count, 11))


@pytest.mark.parametrize(
    ("task", "surrogate", "pilot", "keywords"),
    [
        ("FlapHover-v0", HUMMINGBIRD, "classic", {"duration": 1.5}),
        ("FlapHover-v0", HUMMINGBIRD, "classic", {"duration": 1.5, "randomize": True}),
        ("FlapTrack-v0", HUMMINGBIRD, "classic", {"duration": 1.5, "sensors": True}),
        ("FlapHover-v0", HUMMINGBIRD, "classic", {"duration": 1.0, "control_rate": 204}),
        (
            "FlapCruise-v0",
            ORNITHOPTER,
            "classic",
            {"loop": {"sensor_delay_ms": 40, "actuator_delay_ms": 50}},
        ),
        ("FlapKAD-v0", ORNITHOPTER, "inverse", {"loop": {"actuator_delay_ms": 60}}),
    ],
)
def test_it_scores_a_controller_as_the_physics_does(task, surrogate, pilot, keywords):
    physics, learned = pair(task, surrogate, wind=True, **keywords)
    assert learned.single_observation_space == physics.single_observation_space
    assert learned.single_action_space == physics.single_action_space
    true, own = (fly(e.core, flapenv.controller(pilot, e), 5) for e in (physics, learned))
    assert own.survived.all()
    for name, share in (("return", 0.03), ("rms_error", 0.15), ("energy_j", 0.1)):
        assert own.figures[name].mean() == pytest.approx(true.figures[name].mean(), rel=share)


def test_a_command_that_lands_inside_a_step_acts_from_then():
    loops = [{"actuator_delay_ms": samples / 1.632} for samples in (0, 3, 7, 10, 14, 17, 21, 24)]
    action = np.zeros((8, 11))
    action[:, [1, 6]] = 0.8  # both amplitudes
    climbs = []
    for envs in pair("FlapHover-v0", HUMMINGBIRD, loop=loops):
        envs.reset(seed=[0] * 8, options={"velocity": [0, 0, 0], "attitude": [1, 0, 0, 0]})
        for each in (0 * action, 0 * action, action):
            envs.step(each)
        climbs.append(envs.state.velocity[:, 2] - envs.state.velocity[-1, 2])
    assert np.ptp(climbs[0]) > 0.02
    np.testing.assert_allclose(climbs[1], climbs[0], atol=0.15 * np.ptp(climbs[0]))


def test_recorded_rows_are_those_of_the_physics_and_change_nothing(record):
    keywords = {"wind": True, "duration": 0.1}  # which ends inside a step
    true, own = (
        record("FlapHover-v0", "classic", surrogate=each, **keywords)
        for each in (None, with_forces())
    )
    np.testing.assert_array_equal(own.wind_x, true.wind_x)
    for name in ("position_x", "vertical_velocity", "angular_velocity_y", "flap_left"):
        assert float((own[name] - true[name]).std()) < 0.25 * float(true[name].std()), name
    # Inside a step, loads are only roughly right.
    assert np.corrcoef(own.cz_total, true.cz_total)[0, 1] > 0.9
    env = gym.make("FlapHover-v0", surrogate=HUMMINGBIRD, **keywords)
    flights = fly(env.unwrapped.core, flapenv.controller("classic", env), 0)
    assert env.unwrapped.state.position[0, 0] == own.position_x[-1]
    assert env.unwrapped.state.flap_left_command[0] == own.flap_left_command[-1]
    rows = np.column_stack([own[f"position_{axis}"] for axis in "xyz"])[1:]
    rms = np.sqrt((rows**2).sum(axis=1).mean())
    assert flights.figures["rms_error"][0] == pytest.approx(rms, rel=1e-5)


def test_a_steps_means_are_those_of_its_samples(record):
    flight = record("FlapHover-v0", "classic", surrogate=with_forces(), steps=3)
    env = gym.make("FlapHover-v0", surrogate=HUMMINGBIRD)
    pilot, (observation, _) = flapenv.controller("classic", env), env.reset(seed=0)
    for _ in range(3):
        observation = env.step(pilot(observation))[0]
    mean, last = env.unwrapped.state.mean, flight.isel(step=slice(-24, None))
    assert mean.velocity[0, 2] == pytest.approx(float(last.vertical_velocity.mean()), abs=1e-5)
    assert mean.specific_force[0, 0] == pytest.approx(float(last.specific_force_x.mean()), abs=1e-3)
    lift = float((last.force_left_z + last.force_right_z).mean())
    assert mean.force[0, 2] == pytest.approx(lift, abs=1e-5)


def test_a_flight_depends_on_neither_batch_nor_copying():
    actions, keywords = wobble(6, 21), {"wind": True, "loop": {"actuator_delay_ms": 5}}
    many, one = (
        gym.make_vec("FlapHover-v0", n, surrogate=HUMMINGBIRD, **keywords) for n in (21, 1)
    )
    together = trace(many, actions)
    np.testing.assert_array_equal(trace(one, actions[:3, 19:20], seed=19), together[:3, 19:20])
    many.restore(one.snapshot())
    for twin in (pickle.loads(pickle.dumps(one)), copy.deepcopy(one)):
        np.testing.assert_array_equal(twin.step(actions[3, 19:20])[0][0], together[3, 19])
    np.testing.assert_array_equal(many.step(actions[3, [19] * 21])[0], together[3, [19] * 21])


def test_skipping_inputs_at_rest_changes_no_bit():
    """Alone, its actions and their changes are skipped. Its neighbour's make them count."""
    actions, loops = wobble(3, 2), [{"actuator_delay_ms": delay} for delay in (0, 5)]
    actions[:, 0] = 0
    both = gym.make_vec("FlapHover-v0", 2, surrogate=with_forces(), loop=loops)
    alone = gym.make_vec("FlapHover-v0", 1, surrogate=with_forces())
    for envs in (both, alone):
        trace(envs, actions[:, : envs.num_envs])
    for name in ("position", "velocity", "wing_force", "novelty"):
        np.testing.assert_array_equal(getattr(alone.state, name), getattr(both.state, name)[:1])
    resting = [(~e.core.engine.get("even_inputs").any(axis=0)).sum() for e in (both, alone)]
    assert 15 < resting[0] < resting[1] - 15  # parameters and gusts, and then the actions too


def test_heading_place_and_steady_wind_are_exact_and_so_is_the_mirror():
    wind = np.array([3.0, -2.0, 0.5])
    calm, windy = (
        gym.make_vec("FlapHover-v0", 2, surrogate=HUMMINGBIRD, wind=each) for each in (None, wind)
    )
    actions = wobble(4, 2)
    actions[:, 1] = actions[:, 0] @ calm.vehicle.tree.topology.mirror_actions("wingbeat").T
    trace(calm, actions, position=[0, 0, 0], velocity=[0, 0, 0], attitude=[1, 0, 0, 0])
    trace(windy, actions, position=[-0.1, 0.1, 0], velocity=wind, attitude=[0.6, 0, 0, 0.8])
    spin = calm.state.angular_velocity
    assert abs(spin[0, 0]) > 0.01
    np.testing.assert_allclose(spin[1], spin[0] * [-1, 1, -1], atol=1e-5)
    np.testing.assert_allclose(windy.state.angular_velocity, spin, atol=2e-3)


def test_mirrored_flight_stays_exactly_in_its_plane():
    env = flapenv.MirroredActions(gym.make("FlapKAD-v0", surrogate=ORNITHOPTER))
    assert env.action_names == ("flap_left", "twist_left")
    env.reset(seed=0)
    for k in range(100):
        env.step([0.3 + 0.3 * np.cos(k / 8), 0.1])
    state = env.unwrapped.state
    assert state.clock[0] == 100
    assert not state.angular_velocity[0, ::2].any() and state.cz_left == state.cz_right


@pytest.mark.parametrize(
    "keywords",
    [{"options": {"velocity": [30, 0, 0]}}, {"options": {"angular_velocity": [400, 0, 0]}}],
)
def test_beyond_its_data_it_flies_nothing_and_earns_nothing(keywords):
    env = gym.make("FlapHover-v0", surrogate=HUMMINGBIRD)
    first, _ = env.reset(seed=0, **keywords)
    observation, reward, terminated, truncated, info = env.step(np.zeros(11))
    assert (reward, terminated, truncated, info["end_reason"]) == (0, True, False, "out_of_range")
    np.testing.assert_array_equal(observation, first)


def test_a_plan_over_an_envs_ground_does_not_pretend_to_know_its_effect():
    ends = []
    for height, sinking in ((1.0, 0.0), (0.005, 0.0), (0.02, 1.5)):
        env = gym.make("FlapHover-v0", surrogate=HUMMINGBIRD, duration=0.15)
        start = {"position": [0, 0, 0], "velocity": [0, 0, -sinking], "attitude": [1, 0, 0, 0]}
        core = env.unwrapped.core
        for name in ("ground", "floor"):  # as a planner copies them from its env
            core.engine.set(name, -height)
        flights = fly(core, flapenv.controller("classic", env), 0, start)
        ends.append(core.evaluator.end_names[flights.end[0]])
    assert ends == ["time_limit", "out_of_range", "ground"]


def test_stable_baselines_credits_no_value_for_leaving():
    env = make_sb3_env("hover", 2, surrogate=HUMMINGBIRD, duration=1 / 68)
    env.reset()
    env.core.engine.set("velocity", [[0, 0, 0], [30, 0, 0]])
    infos = env.step(np.zeros((2, 11), np.float32))[3]
    found = [(info["end_reason"], info["TimeLimit.truncated"]) for info in infos]
    assert found == [("time_limit", True), ("out_of_range", False)]


def test_a_forecaster_is_out_of_range_on_uneven_or_unlearned_wings():
    envs = gym.make_vec("FlapKAD-v0", 3, surrogate="ornithopter-forward")
    carrier = envs.vehicle.tree.stroke_actions()

    def strokes(_):
        phase = 2 * np.pi / 48 * (envs.core.engine.clock[0] + 1)
        nominal = [1, np.sin(phase), np.cos(phase)] @ carrier
        return np.array([nominal, nominal + [0.1, 0, 0, 0], [-0.8, 0.9, 0.8, 0.9]])  # noqa: RUF005

    flights = fly(envs.core, strokes, 0)
    assert flights.unknown.tolist() == [False, True, True] and flights.survived[0]
    assert envs.core.engine.clock[1] == 0
    with pytest.raises(AttributeError, match="no 'position'"):
        _ = envs.state.position


def test_a_forecaster_shared_among_threads_flies_each_env_as_one_stream_does(monkeypatch):
    actions = np.outer([0.0, 0.2, -0.2], [0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0])

    def flown(**keywords):
        keywords |= {"surrogate": "ornithopter-forward", "action": "wingbeat"}
        envs = gym.make_vec("FlapKAD-v0", 3, **keywords)
        envs.reset(seed=0)
        return [envs.step(actions)[0] for _ in range(2)]

    whole = flown()
    monkeypatch.setattr("flapenv.kinds.forecaster.backend.SHARE", 2)
    np.testing.assert_allclose(flown(threads=2), whole, atol=1e-5)


def test_a_users_task_flies_on_it_and_cannot_read_what_it_lacks():
    flip = runpy.run_path(EXAMPLES / "own_task.py")["Flip"]
    model = surrogates.load_any(MODELS / HUMMINGBIRD)
    envs = pair("FlapTask-v0", model, task=flip, duration=0.1, sensors=True)
    true, own = (fly(e.core, lambda _: wobble(1, 8)[0], 0).figures for e in envs)
    np.testing.assert_allclose(own["rms_error"], true["rms_error"], rtol=0.02)

    class Thrifty(flip):
        def observe(self, state):
            return state.torque

    with pytest.raises(ValueError, match="does not give torque"):
        gym.make("FlapTask-v0", task=Thrifty, surrogate=model)
    with pytest.raises(AttributeError, match="no 'flap_left_torque'"):
        _ = envs[1].state.flap_left_torque


def test_a_predictor_on_it_hides_a_delay():
    envs = gym.make_vec("FlapHover-v0", 4, duration=1.5, loop={"actuator_delay_ms": 50})
    plain = flapenv.controller("classic", envs)
    assert fly(envs.core, plain, 0).crashed.all()
    assert fly(envs.core, flapenv.with_predictor(plain, envs, HUMMINGBIRD), 0).succeeded.all()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"mount": "fixed"}, "has learned the free mount"),
        ({"randomize": {"mass": 0.5}}, "has learned mass at 0.85 to 1.15"),
        ({"vehicle": "hawkmoth"}, "trained at a sample period"),
        ({"engine": "mujoco"}, "cannot follow engine="),
        ({"surrogate": 3}, "not int"),
        ({"surrogate": torch.nn.Identity()}, "must return a dict of specific_force"),
    ],
)
def test_what_it_cannot_follow_is_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        gym.make("FlapHover-v0", **{"surrogate": HUMMINGBIRD} | keywords)


class Rocket(torch.nn.Module):
    """A steady push along its own z, a steady yaw acceleration, and a count of its calls."""

    memory_size = 1

    def forward(self, state):
        each = torch.ones(len(state["up"]), 1)
        return {
            "specific_force": each * torch.tensor([0, 0, 12.0]),
            "angular_acceleration": each * torch.tensor([0, 0, 2.0]),
            "memory": state["memory"] + 1,
            "novelty": state["memory"][:, 0] / 99.5,
        }


def test_a_users_module_gets_gravity_kinematics_memory_and_a_range():
    envs = gym.make_vec("FlapHover-v0", 2, surrogate=Rocket())
    start = {"position": [0, 0, 0], "velocity": [0, 0, 0], "attitude": [1, 0, 0, 0]}
    for _ in range(2):
        flights, state = fly(envs.core, lambda _: np.zeros((2, 11)), 0, start), envs.state
        assert flights.unknown.all() and (state.clock == 100).all()
    assert "energy_j" not in flights.figures
    rising = 12 - envs.vehicle.air.gravity
    np.testing.assert_allclose(state.position[:, 2], rising / 2 * state.time**2, rtol=1e-4)
    np.testing.assert_allclose(state.rotation[:, 2], state.time**2, rtol=1e-4)


class Dropping(torch.nn.Module):
    """Holds its weight up, but for what its dropout takes."""

    def __init__(self):
        super().__init__()
        self.dropout, self.frozen = torch.nn.Dropout(0.5), torch.nn.Identity().eval()

    def forward(self, state):
        force = self.dropout(9.0 * state["up"])
        return {"specific_force": force, "angular_acceleration": 0 * force}


def test_a_users_module_flies_in_evaluation_mode_and_keeps_its_own():
    module = Dropping()
    envs = gym.make_vec("FlapHover-v0", 16, surrogate=module)
    trace(envs, np.zeros((2, 16, 11)), velocity=[0, 0, 0], attitude=[1, 0, 0, 0])
    rising = 9 - envs.vehicle.air.gravity
    np.testing.assert_allclose(envs.state.velocity[:, 2], rising * envs.state.time, rtol=1e-4)
    assert [part.training for part in module.modules()] == [True, True, False]


def test_a_subclass_of_a_task_keeps_its_models():
    class Same(Acquisition):
        pass

    class Lazy(Acquisition):
        def reward(self, state):
            return -abs(state.vertical_velocity)

    class Thrown(Acquisition):
        def start(self, random):
            return {"velocity": [1, 0, 0]}

    def flown(task):
        envs = gym.make_vec("FlapTask-v0", 2, task=task, surrogate=FORWARD, duration=0.1)
        return fly(envs.core, flapenv.controller("inverse", envs), 0).figures

    built_in, same, lazy = map(flown, (Acquisition, Same, Lazy))
    np.testing.assert_array_equal(same["return"], built_in["return"])
    np.testing.assert_array_equal(lazy["rms_error"], built_in["rms_error"])
    assert (lazy["return"] < 0).all()
    with pytest.raises(ValueError, match="forecasts only"):
        flown(Thrown)
