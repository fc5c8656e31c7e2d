import json
import subprocess
import sys

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest

import flapenv
import flaplog
from flapenv import rl
from flapenv.cli.main import main

WITHOUT_THE_EXTRA = """
import json, sys
sys.modules["stable_baselines3"] = sys.modules["tensorboard"] = None
import gymnasium as gym, flapenv
from flapenv.cli.main import main
pilot = flapenv.controller("ppo-hover", gym.make("FlapHover-v0"))
print(json.dumps([pilot(observation).tolist() for observation in json.load(sys.stdin)]))
sys.exit(main(["rl", "train", "hover", "--out", "run"]))
"""


@pytest.fixture(scope="module")
def flight():
    env = gym.make("FlapHover-v0", wind=True)
    pilot, observations, actions = flapenv.controller("ppo-hover", env), [env.reset(seed=5)[0]], []
    for _ in range(40):
        actions.append(pilot(observations[-1]))
        observations.append(env.step(actions[-1])[0])
    return np.array(observations[:-1]), np.array(actions)


@pytest.mark.parametrize("policy", ["ppo-hover", "ppo-cruise", "ppo-track"])
@pytest.mark.slow
def test_a_shipped_policy_beats_the_classic_controller(policy):
    scores = rl.evaluate(policy, 8, seed=5000, duration=5.0)
    classic, steady = scores["baselines"]["classic"], scores["baselines"]["trim"]
    assert scores["success_rate"] == 1 > steady["success_rate"]
    assert scores["rms_error"] < classic["rms_error"]
    safe = [entry["rms_error"] for entry in scores["gain_sweep"] if entry["survival_rate"] == 1]
    assert classic["rms_error"] <= min(safe)


@pytest.mark.slow
def test_a_fresh_process_without_the_extra_acts_the_same(flight, tmp_path):
    command, given = [sys.executable, "-c", WITHOUT_THE_EXTRA], json.dumps(flight[0].tolist())
    done = subprocess.run(command, input=given, capture_output=True, text=True, cwd=tmp_path)
    assert 'pip install "flapenv[rl]"' in done.stderr
    assert done.returncode == 1
    np.testing.assert_array_equal(json.loads(done.stdout), flight[1])


def test_onnx_acts_the_same(flight, tmp_path):
    about = flapenv.export_onnx("ppo-hover", tmp_path / "hover.onnx")
    session = onnxruntime.InferenceSession(about["path"])
    state = np.zeros((1, about["inputs"]["state"][1]), np.float32)
    for observation, expected in zip(*flight, strict=True):
        action, state = session.run(None, {"observation": observation[None], "state": state})
        np.testing.assert_allclose(action[0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("policy", "task", "keywords", "message"),
    [
        ("ppo-hover", "FlapTrack-v0", {}, "trained for FlapHover-v0"),
        ("ppo-hover", "FlapHover-v0", {"vehicle": "hawkmoth"}, "own vehicle"),
        ("ppo-hover", "FlapHover-v0", {"control_rate": 34}, "control_rate=68"),
        ("ppo-hover", "FlapHover-v0", {"action": "angles"}, "action='wingbeat'"),
        ("ppo-cruise", "FlapCruise-v0", {"speed": 9}, "speed=7"),
    ],
)
def test_a_policy_refuses_another_env(policy, task, keywords, message):
    with pytest.raises(ValueError, match=message):
        flapenv.controller(policy, gym.make(task, **keywords))


def test_the_scores_agree_with_the_recorded_flight(tmp_path, capsys):
    command = [
        "rl",
        "evaluate",
        "ppo-track",
        "--episodes",
        "1",
        "--env",
        "duration=1",
        "--seed",
        "7",
    ]
    assert main([*command, "--no-baselines", "--json", "--record", str(tmp_path / "a.zarr")]) == 0
    scores = json.loads(capsys.readouterr().out)
    data = flaplog.open(tmp_path / "a.zarr").isel(episode=0, step=slice(1, None))
    error = np.sqrt(
        sum((data[f"position_{k}"] - data[f"reference_{k}"]) ** 2 for k in "xyz")
    ).values
    assert scores["return"] == pytest.approx(float(data["reward"].sum()), rel=1e-4)
    assert scores["energy_j"] == pytest.approx(float(data["servo_power"].mean()), rel=1e-4)
    assert scores["rms_error"] == pytest.approx(np.sqrt(np.mean(error**2)), rel=1e-3)
    assert scores["final_error"] == pytest.approx(np.sqrt(np.mean(error[-48:] ** 2)), rel=1e-3)
    assert main(command) == 0
    assert "classic, gain" in capsys.readouterr().out


def test_baselines_flown_beside_the_policy_score_as_when_flown_after_it(monkeypatch):
    monkeypatch.setattr("flapenv.kernels.threads.available", lambda: 2)
    beside, after = (rl.evaluate("ppo-hover", 4, duration=0.3, threads=n) for n in (None, 1))
    assert beside["gain_sweep"]
    np.testing.assert_equal(beside, after)


class Costly:
    """The blade elements, from a plug-in that says it is as slow as a flow solver."""

    cost = 2.0

    def __init__(self):
        self.samples = 0

    def reset(self, mask):
        pass

    def __call__(self, motion):
        self.samples += motion.active.sum()
        return motion.blade_element


@pytest.mark.slow
def test_costly_physics_flies_few_short_episodes_and_tunes_the_baseline_elsewhere():
    truth = Costly()
    with pytest.warns(UserWarning, match="cannot see wing_damage"):
        scores = rl.evaluate("ppo-hover", aero=truth)
    assert (scores["episodes"], scores["duration"]) == (2, pytest.approx(50 / 34))
    assert scores["success_rate"] == 1
    assert 200 < truth.samples / 48 * truth.cost <= 601


def test_a_policy_is_scored_even_where_the_classic_controller_cannot_fly(monkeypatch):
    def refuse(core):
        raise flapenv.CannotFly("it cannot hover")

    monkeypatch.setattr("flapenv.rl.evaluation.ClassicController", refuse)
    with pytest.warns(UserWarning, match="without baselines, since it cannot hover"):
        scores = rl.evaluate("ppo-hover", 2, duration=0.2)
    assert scores["survival_rate"] == 1 and scores["baselines"] == {}
