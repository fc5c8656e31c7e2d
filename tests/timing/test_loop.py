import math
import re

import gymnasium as gym
import numpy as np
import pytest

import flapenv
from flapenv.control import coarse
from flapenv.control.regulator import costly_errors
from flapenv.engine.batch import Engine

SAMPLE_MS = 1000 / 220.32
FAST = {"sample_rate": 1000, "mount": "fixed", "duration": 0.2}  # a sample is a millisecond


def counting():
    """Actions that tell the step at which they were issued."""
    steps = iter(range(10**6))
    return lambda _: np.full(4, (next(steps) + 1) / 1000)


def issued_at(flight):
    """For each row, the step whose action was in force on the way to it."""
    return np.round(flight.action.values[:, 1] * 1000).astype(int) - 1


def rollout(task, steps=40, **keywords):
    env, random = (
        gym.make_vec(task, num_envs=3, wind=True, sensors=True, **keywords),
        np.random.default_rng(0),
    )
    results = [env.reset(seed=0)[0]]
    for _ in range(steps):
        observations, rewards, *_ = env.step(random.uniform(-1, 1, env.action_space.shape))
        results.append(np.column_stack([observations, rewards]))
    return np.array(results[1:])


@pytest.mark.parametrize("task", flapenv.ENV_IDS)
def test_zero_delay_equals_the_bare_env_exactly(task):
    np.testing.assert_array_equal(rollout(task, loop={}), rollout(task))


@pytest.mark.parametrize("task", flapenv.ENV_IDS)
def test_a_sensor_delay_shows_exactly_the_earlier_observation(task):
    step_ms = 1000 * gym.make(task).unwrapped.dt
    bare, late = (
        rollout(task, 4),
        rollout(task, 4, loop={"sensor_delay_ms": step_ms, "observed_actions": 0}),
    )
    np.testing.assert_array_equal(late[1:, :, :-1], bare[:-1, :, :-1])
    np.testing.assert_array_equal(late[..., -1], bare[..., -1])


def test_an_impulse_arrives_after_the_sum_of_the_stages(record):
    loop = {
        "sensor_delay_ms": 1.5,
        "uplink": {"delay_ms": 2.5},
        "compute": {"time_ms": 0.25, "scale": 3},
        "command_ms": 1.25,
        "downlink": {"delay_ms": 4.5},
        "actuator_delay_ms": 3.5,
    }
    reference = np.arange(201) == 50

    def echo(observation):
        return [0, observation[8], 0, 0]

    flight = record("FlapKAD-v0", echo, loop=loop, reference=1.0 * reference, **FAST)
    # The command for row k is given at k - 1, so even the bare env answers in row 51.
    assert np.flatnonzero(flight.action[:, 1] == 1).tolist() == [51 + 14]
    stages = ("sensed", "received", "started", "computed", "sent", "delivered", "applied")
    stamps = [1000 * float(flight[f"{stage}_time"][55]) for stage in stages]
    assert stamps == pytest.approx([50, 54, 54, 54.75, 56, 60.5, 64])
    assert np.flatnonzero(flight.issued_twist_left).tolist() == [55]


def test_delay_is_to_the_sample_inside_a_long_step_and_for_each_env():
    loops = [{"actuator_delay_ms": k * SAMPLE_MS} for k in (0, 5, 30)]
    env = gym.make_vec("FlapKAD-v0", num_envs=3, action="wingbeat", loop=loops)
    env.reset(seed=0)
    for _ in range(2):
        observations = env.step(np.tile(np.eye(11)[0], (3, 1)))[0]
    phases = env.unwrapped.core.engine.get("phase")
    np.testing.assert_allclose(phases, (12 + 48 + 0.25 * (48 - np.array([0, 5, 30]))) % 48)
    names = env.unwrapped.observation_names
    assert observations[0, names.index("issued_1_frequency")] == 1


@pytest.mark.parametrize(
    ("overrun", "first"), [("skip", [0, 10, 20, 30]), ("queue", [0, 5, 10, 15])]
)
def test_overrun_rules(record, overrun, first):
    loop = {"period_ms": 5, "overrun": overrun, "compute": {"time_ms": 7}}
    flight = record("FlapKAD-v0", counting(), loop=loop, **FAST)
    steps, rows = np.unique(issued_at(flight)[8:], return_index=True)
    assert steps[:4].tolist() == first
    assert np.diff(rows[:4]).tolist() == [10 if overrun == "skip" else 7] * 3


def test_a_trace_replays_exactly_from_a_file_as_people_save_it(record, tmp_path):
    (tmp_path / "board.csv").write_text(
        "My board\n\nstep;Compute (us)\n0;1000,0\n1;2500,0\n2;500,0\n"
    )
    (tmp_path / "loop.toml").write_text(
        'period_ms = 10\n[compute]\ntrace_ms = "board.csv"\nscale = 2'
    )
    flight = record("FlapKAD-v0", counting(), loop=tmp_path / "loop.toml", **FAST)
    spent = 1000 * (flight.computed_time - flight.started_time).values[1::10]
    np.testing.assert_allclose(spent, np.resize([2, 5, 1], 20))


def test_jitter_and_loss_are_seeded_and_never_reorder(record):
    loop = {"period_ms": 2, "downlink": {"delay_ms": 3, "jitter_ms": 10, "loss": 0.3}}
    keywords = FAST | {"duration": 0.99, "loop": loop}
    flight, again, other = (record("FlapKAD-v0", counting(), seed=s, **keywords) for s in (0, 0, 1))
    travel = 1000 * (flight.delivered_time - flight.sent_time).values[1::2]
    assert np.isnan(travel).mean() == pytest.approx(0.3, abs=0.06)
    assert 3 <= np.nanmin(travel) < 3.3 and 12.7 < np.nanmax(travel) <= 13
    assert (np.diff(issued_at(flight)[30:]) >= 0).all()
    np.testing.assert_array_equal(flight.action, again.action)
    assert not np.array_equal(flight.action, other.action)


@pytest.mark.parametrize(
    ("rule", "fallback", "expected"),
    [
        ("first", "hold", [1, 1, 1, 1, 1, 1, 1, 1]),
        ("play", "hold", [1, 2, 3, 4, 5, 5, 5, 5]),
        ("aligned", "hold", [4, 5, 5, 5, 5, 5, 5, 5]),
        ("aligned", "idle", [4, 5, 0, 0, 0, 0, 0, 0]),
    ],
)
def test_chunk_rules_and_the_fallback(rule, fallback, expected):
    loop = {"period_ms": 8, "actuator_delay_ms": 3, "chunk": rule, "fallback": fallback}
    vehicle = flapenv.load_vehicle("ornithopter").replace(stroke={"twist_offset": 0})
    core = gym.make("FlapKAD-v0", vehicle=vehicle, loop=loop, **FAST).unwrapped.core
    core.reset(core.everyone)
    chunk, applied = np.arange(1, 6)[None, :, None] * np.full(4, 0.1), []
    for _ in range(19):
        core.step(chunk)
        applied.append(round(10 * core.engine.get("action")[0, 1]))
    assert applied == [0, 0, 0, *expected, *expected]
    assert core.details()["command_gaps"][0] == (0 if rule == "first" else 2)


def foreseen_and_true(task, sensor_steps, actuator_steps, **keywords):
    """What a predictor shows its controller, and what is observed when each command lands."""
    probe = gym.make(task, **keywords).unwrapped
    size, random, seen = len(probe.observation_names), np.random.default_rng(0), []

    def inner(observations):
        seen.append(observations[0, :size])
        return random.uniform(-0.1, 0.1, (1, len(probe.action_names)))

    step_ms = 1000 * probe.dt
    loop = {
        "sensor_delay_ms": sensor_steps * step_ms,
        "actuator_delay_ms": actuator_steps * step_ms,
    }
    env = gym.make(task, loop=loop, **keywords)
    pilot, observation = flapenv.with_predictor(inner, env), env.reset(seed=0)[0]
    # The same flight, with a sensor that reads just as each command lands.
    lag = math.ceil(actuator_steps)
    loop["sensor_delay_ms"] = (lag - actuator_steps) * step_ms
    twin = gym.make(task, loop=loop, **keywords)
    truth = [twin.reset(seed=0)[0][:size]]
    for _ in range(16):
        action = pilot(observation)
        observation = env.step(action)[0]
        truth.append(twin.step(action)[0][:size])
    units = [9.81 if "specific_force" in name else 1 for name in probe.observation_names]
    return np.divide(seen[1 : len(seen) - lag], units), np.divide(truth[1 + lag : -1], units)


@pytest.mark.parametrize("task", ["FlapHover-v0", "FlapCruise-v0", "FlapTrack-v0", "FlapForce-v0"])
def test_the_predictor_foresees_the_state_in_which_its_command_lands(task, monkeypatch):
    monkeypatch.setattr(coarse, "TOLERANCE", 0)
    np.testing.assert_allclose(*foreseen_and_true(task, 1, 2), atol=2e-3)


def test_under_a_short_delay_it_still_foresees_the_mean_over_a_whole_step():
    np.testing.assert_allclose(*foreseen_and_true("FlapHover-v0", 0.125, 0.25), atol=2e-3)


def test_it_keeps_pace_with_a_crank_that_turns_faster_or_slower_than_its_model():
    loop = {"actuator_delay_ms": 20}
    env = gym.make_vec("FlapHover-v0", 8, vehicle="flapper", randomize=True, loop=loop)
    phase = [env.unwrapped.observation_names.index(f"phase_{part}") for part in ("sin", "cos")]
    classic, sizes = flapenv.controller("classic", env), []

    def inner(observations):
        sizes.append(np.linalg.norm(observations[:, phase], axis=1))
        return classic(observations)

    pilot, observations = flapenv.with_predictor(inner, env), env.reset(seed=0)[0]
    for _ in range(20):
        observations = env.step(pilot(observations))[0]
    np.testing.assert_allclose(sizes, 1, atol=1e-3)


def test_a_coarse_look_ahead_errs_by_little_and_only_where_it_passes_its_trial():
    foreseen, truth = foreseen_and_true("FlapHover-v0", 1, 9)
    errors = np.abs(foreseen - truth)[:, :12] / costly_errors(flapenv.load_vehicle("hummingbird"))
    assert 1e-3 < errors.max() < 0.02
    striking = foreseen_and_true("FlapHover-v0", 0, 3, vehicle="purdue-hummingbird")
    np.testing.assert_allclose(*(each[:, :9] for each in striking), atol=1e-4)


def test_between_ticks_the_predictor_keeps_its_forecast_and_flies_nothing(monkeypatch):
    step_ms, seen, flown = 1000 * gym.make("FlapHover-v0").unwrapped.dt, [], []

    class Inner:
        def __call__(self, observations):
            seen.append(observations[0, :6])
            return np.full((1, *env.action_space.shape), 0.1)

    loop = {"period_ms": 2 * step_ms, "actuator_delay_ms": 2 * step_ms}
    env = gym.make("FlapHover-v0", loop=loop, control_rate=1000 / step_ms)
    pilot, stale = flapenv.with_predictor(Inner(), env), [env.reset(seed=0)[0]]
    play = Engine.play
    monkeypatch.setattr(Engine, "play", lambda *given: (flown.append(len(seen)), play(*given)))
    for _ in range(8):
        stale.append(env.step(pilot(stale[-1]))[0])
    np.testing.assert_allclose(seen, np.array(stale)[2::2, :6].repeat(2, axis=0), atol=2e-3)
    assert set(flown) == {0, 2, 4, 6}


@pytest.mark.parametrize(
    ("loop", "message"),
    [
        (
            {"actuator_delay_ms": -1},
            "actuator_delay_ms: Input should be greater than or equal to 0",
        ),
        ({"compute": {"trace_ms": []}}, "trace_ms is empty"),
        ({"period_ms": 7}, "not a whole number of samples"),
        ({"delay": 3}, "unknown key 'delay'"),
        ({"overrun": "wait"}, "'skip' or 'queue'"),
    ],
)
def test_a_bad_loop_is_refused_with_the_cause(loop, message):
    with pytest.raises(ValueError, match=message):
        gym.make("FlapKAD-v0", loop=loop)


LOOP_FILE = """sensor_period_ms = 5
sensor_delay_ms = 2
uplink = { delay_ms = 1, jitter_ms = 1, loss = 0.1 }
period_ms = 4
overrun = "queue"
compute = { time_ms = 3, jitter_ms = 1, trace_ms = [1, 2], scale = 2 }
command_ms = 0.5
downlink = { delay_ms = 1, jitter_ms = 1, loss = 0.1 }
actuator_delay_ms = 1
random_delay_ms = 2
chunk_length = 8
observed_actions = 3
"""


def test_a_mangled_loop_file_flies_or_is_refused_clearly(tmp_path):
    random, path, flown = np.random.default_rng(0), tmp_path / "loop.toml", 0
    values = ["0", "-1", "1", "1e-300", "1e-5", "9999", "1e300", "nan", '"a"', "true", "[]", "{}"]
    for _ in range(300):
        text = LOOP_FILE
        for _ in range(random.integers(1, 3)):
            spans = [found.span() for found in re.finditer(r"\d[\d.]*", text)]
            start, end = spans[random.integers(len(spans))]
            text = text[:start] + random.choice(values) + text[end:]
        path.write_text(text.replace("observed_actions = 3", random.choice(["", "chunk = 'play'"])))
        try:
            env = gym.make("FlapKAD-v0", loop=path, **FAST)
        except (ValueError, FileNotFoundError) as error:
            assert len(str(error)) > 20
        else:
            env.reset(seed=0)
            assert np.isfinite([env.step(np.full(4, 0.1))[0] for _ in range(30)]).all()
            flown += 1
    assert flown > 20


def test_a_choice_takes_any_case_and_an_empty_file_or_column_is_no_loop(tmp_path):
    assert flapenv.Loop(overrun="QUEUE").overrun == "queue"
    (tmp_path / "loop.toml").touch()
    with pytest.raises(ValueError, match="is empty"):
        gym.make("FlapKAD-v0", loop=tmp_path / "loop.toml")
    (tmp_path / "trace.csv").write_text("tick,compute_ms\n1,\n2,\n3,\n")
    with pytest.raises(ValueError, match=r"compute_ms.*missing"):
        flapenv.Loop(compute={"trace_ms": tmp_path / "trace.csv"})
