import csv
import json
import tomllib

import gymnasium as gym
import numpy as np
import pytest

import flapenv
import surrogates
from flapenv.cli.main import main
from flapenv.control.flying import steps
from flapenv.learned.kinds import open_model
from flapenv.timing.checking import TruthCheck, truth_check
from flapenv.timing.command import describe
from flapenv.timing.experiment import Experiment
from flapenv.timing.linear import linear_margin
from flapenv.timing.study import read_study
from flapenv.timing.wording import remarks
from flapenv.truth import Truth

STUDY = """task = "FlapHover-v0"
seeds = 4
env = { duration = 1.5, wind = true }
loop = { sensor_delay_ms = 1, compute = { time_ms = 2 } }
sweep = { delay_ms = [0, 80], loss = [1.0], period_ms = [29.4] }
[controllers]
"=<b>$x^$" = { source = "classic" }
ahead = { source = "classic", predictor = true }
"""


class FlapGauge:
    """A vertical force at the left hinge, of one newton for each radian of flap."""

    def reset(self, mask):
        pass

    def __call__(self, motion):
        force, none = np.zeros_like(motion.hinge_position), motion.blade_element
        force[:, 0, 2] = np.arcsin(motion.wing_axes[:, 0, 1, 2])
        return flapenv.Loads(force, none.wing_moment, none.tail_force, none.tail_moment)


@pytest.mark.slow
def test_a_linear_plants_analytic_delay_margin_is_found_within_one_sample(tmp_path):
    """The flap servo in vacuum, under u = -K angle, has the open loop K / (s^2 + 2 zeta s + 1)."""
    gain, rate, natural = 1.5, 440.0, 2 * np.pi * 10
    crossover = (gain**2 - 1) ** 0.25
    margin = (np.pi - np.angle(1 - crossover**2 + 1j * np.sqrt(2) * crossover)) / (
        crossover * natural
    )
    servo = {"flap": {"bandwidth": 10, "max_torque": 1e3}}
    stroke = {"amplitude": 0.1, "bias": 0, "twist_amplitude": 0, "twist_offset": 0}
    vehicle = flapenv.load_vehicle("ornithopter").replace(
        air={"density": 0, "gravity": 0}, servo=servo, stroke=stroke
    )

    def proportional(env):
        return lambda seen: np.outer(-gain * seen[:, 0] / np.radians(70), [1, 0, -1, 0])

    study = {
        "task": "FlapForce-v0",
        "seeds": 2,
        "error_bound": 0.1,
        "env": {
            "vehicle": vehicle,
            "aero": FlapGauge(),
            "reference": 0,
            "sample_rate": rate,
            "duration": 6,
        },
        "controllers": {"proportional": {"source": proportional}},
        "sweep": {"delay_ms": [0, 16000 / rate]},
    }
    found = flapenv.timing_study(study, tmp_path / "out")["delay_margin_ms"]["proportional"]
    # A command ramps in over the sample after its reading, which is one sample of delay.
    assert found + 1000 / rate == pytest.approx(1000 * margin, abs=1000 / rate)


@pytest.mark.slow
def test_the_command_writes_tables_and_a_page(tmp_path, capsys, open_page):
    (tmp_path / "study.toml").write_text(STUDY)
    command = ["timing", str(tmp_path / "study.toml"), "--json", "--out", str(tmp_path / "out")]
    assert main(command) == 0
    result = json.loads(capsys.readouterr().out)
    plain, ahead = result["controllers"].values()
    assert 0 < plain["delay_margin_ms"] < 40
    assert ahead["delay_margin_ms"] == 80 and ahead["margin_is_lower_bound"]
    assert plain["stage_ms"]["compute"] == pytest.approx(2)
    assert sum(plain["stage_ms"].values()) == pytest.approx(
        result["points"][0]["age_median_ms"], rel=0.02
    )
    low, high = result["delay_margin_interval_ms"]["=<b>$x^$"]
    assert low <= plain["delay_margin_ms"] < high
    assert 0 < plain["linear_delay_margin_ms"] < 40 and ahead["linear_delay_margin_ms"] is None
    assert result["comparisons"][0]["margin_difference_interval_ms"] == [-high, None]
    rows = list(csv.DictReader((tmp_path / "out/timing.csv").read_text().splitlines()))
    assert rows[0]["controller"].startswith("'=")
    assert all(float(row["pass_rate"]) == 0 for row in rows if row["axis"] == "loss")
    page = open_page(tmp_path / "out/timing.html")
    assert 'data-images="3"' in page and "<b>" not in page.replace("=<b>$x^$", "")
    assert main(command) == 1
    assert "exists already" in capsys.readouterr().err


@pytest.mark.slow
def test_a_measured_trace_repeats_its_study(tmp_path):
    study = {
        "task": "FlapHover-v0",
        "seeds": 3,
        "env": {"duration": 0.5},
        "sweep": {"delay_ms": [5]},
    }
    pilot = {"source": "classic", "compute": {"scale": 100}}
    measured = flapenv.timing_study(
        study | {"controllers": {"c": pilot}}, tmp_path / "a", measure=True
    )
    pilot["compute"]["trace_ms"] = tmp_path / "a" / measured["controllers"]["c"]["trace"]
    again = flapenv.timing_study(study | {"controllers": {"c": pilot}}, tmp_path / "b")
    assert again["points"] == measured["points"]
    assert (
        measured["controllers"]["c"]["stage_ms"]["compute"]
        > 100 * measured["controllers"]["c"]["forward_ms"]
        > 0
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[0, 80]", "[-5]", "sweep.delay_ms.0: Input should be greater than or equal to 0"),
        ('"FlapHover-v0"', '"FlapForce-v0"', "classic controller flies FlapHover-v0"),
        ("seeds = 4", "seeds = 4_000_000", "over the limit"),
        ("predictor = true", "options = { gian = 1 }", "unknown option of classic 'gian'"),
        ("predictor = true", "tune = { gain = [1, -1] }", "gain must be a positive number"),
        ("seeds = 4", 'passing_ends = ["landed"]', "unknown passing end 'landed'"),
        ("time_ms = 2", 'trace_ms = "none.csv"', "none.csv"),
    ],
)
def test_a_bad_study_is_refused_before_anything_is_written(tmp_path, capsys, old, new, message):
    (tmp_path / "study.toml").write_text(STUDY.replace(old, new))
    assert main(["timing", str(tmp_path / "study.toml"), "--out", str(tmp_path / "out")]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_another_vehicle_gets_the_nearest_periods(tmp_path):
    study = {"task": "FlapHover-v0", "seeds": 2, "env": {"duration": 0.2}}
    study["controllers"] = {"classic": {"source": "classic"}}
    study["sweep"] = {"delay_ms": [0], "period_ms": [29.4]}  # a hummingbird's beat
    result = flapenv.timing_study(study, tmp_path, vehicle="hawkmoth")
    assert result["error_bound"] == pytest.approx(0.0519)
    assert result["points"][-1]["value"] == pytest.approx(1000 / 26.3, abs=1e-3)
    study["controllers"]["classic"]["env"] = {"vehicle": "hummingbird"}
    with pytest.raises(ValueError, match=r"env\.vehicle of its own"):
        flapenv.timing_study(study, tmp_path / "b", vehicle="hawkmoth")


@pytest.mark.slow
def test_a_tuned_study_resumes_and_is_repeated_from_its_output(tmp_path, monkeypatch, examples):
    study = {"task": "FlapHover-v0", "seeds": 6, "sweep": {"delay_ms": [20, 24]}}
    study["env"] = {"vehicle": examples / "my_robot.toml", "duration": 1.0, "wind": True}
    study["controllers"] = {"c": {"source": "classic", "tune": {"gain": [30, 0.2, 1e-4]}}}
    seeds, fly = [], Experiment.fly

    def counted(experiment, ranges):
        if len(seeds) == stop:
            raise KeyboardInterrupt
        seeds.append(ranges[0].first_seed)
        return fly(experiment, ranges)

    monkeypatch.setattr(Experiment, "fly", counted)
    stop = 2
    with pytest.raises(KeyboardInterrupt):
        flapenv.timing_study(study, tmp_path / "a", seed=7)
    with pytest.raises(FileExistsError, match="interrupted study"):
        flapenv.timing_study(study, tmp_path / "a", seed=7)
    with pytest.raises(ValueError, match="other seed"):
        flapenv.timing_study(study, tmp_path / "a", resume=True)
    stop = -1
    result = flapenv.timing_study(study, tmp_path / "a", seed=7, resume=True)
    assert result["controllers"]["c"]["tuned"] == {"gain": 0.2}
    assert seeds[0] > 10**9 and seeds[-1] == 7
    count = len(seeds)
    assert main(["timing", str(tmp_path / "a"), "--out", str(tmp_path / "b")]) == 0
    assert len(seeds) == 2 * count
    first, again = ((tmp_path / name / "timing.json").read_text() for name in "ab")
    assert first == again
    written = tomllib.loads((tmp_path / "a/study.toml").read_text())
    assert written == result["study"] and written["env"]["wind"]["gust_speed"] > 0
    assert "body" in written["env"]["vehicle"]


class Deadline(flapenv.Task):
    """A command must arrive within a time that each episode draws, evenly from 10 to 110 ms."""

    mount, duration, variables = "fixed", 0.12, {"deadline": 0.0}

    def start(self, state, random):
        return {"deadline": random.uniform(0.01, 0.11, 1)[:, 0]}

    def observe(self, state):
        return state.time

    def reward(self, state):
        return 0.0

    def end(self, state):
        arrived = state.action[:, 0] > 0
        return {"arrived": arrived, "late": ~arrived & (state.time > state.deadline)}


@pytest.mark.slow
def test_a_controller_without_feedback_has_no_margin(tmp_path, open_page):
    flapenv.collect(tmp_path / "d.zarr", 10, duration=0.3)
    options = {"task": "inverse", "model": "nlinear", "window": 16, "windows": 64}
    surrogates.train(tmp_path / "d.zarr", out=tmp_path / "m", **options)
    study = {"task": "kad", "seeds": 2, "error_bound": 100, "env": {"duration": 0.1}}
    study["controllers"] = {"closed": {"source": "inverse"}, "open": {"source": tmp_path / "m"}}
    result = flapenv.timing_study(study | {"sweep": {"delay_ms": [0, 20]}}, tmp_path / "out")
    assert [point["pass_rate"] for point in result["points"]] == [1] * 4
    assert result["delay_margin_ms"] == {"closed": 20, "open": None}
    assert result["delay_margin_interval_ms"]["open"] == [None, None]
    assert result["comparisons"][0]["margin_difference_interval_ms"] == [None, None]
    (line,) = (line for line in describe(result).splitlines() if line.startswith("open"))
    assert "no feedback, and so no delay margin" in line and " ms" not in line
    assert "no feedback" in open_page(tmp_path / "out/timing.html")


def prompt(env):
    return lambda observations: np.full(env.action_space.shape, 0.1)


@pytest.mark.slow
def test_a_users_task_gets_enough_seeds_for_its_known_margin(tmp_path):
    study = {"task": Deadline, "env": {"control_rate": 48 * 34}, "passing_ends": ["arrived"]}
    study |= {"controllers": {"c": {"source": prompt}}, "sweep": {"delay_ms": [0, 40]}}
    result = flapenv.timing_study(study, tmp_path / "a")
    margin, (low, high) = result["delay_margin_ms"]["c"], result["delay_margin_interval_ms"]["c"]
    assert 0.9 * margin <= low < 20 < high <= 1.1 * margin
    assert "rms_error" not in result["points"][0]
    assert result["study"]["task"].endswith("test_study:Deadline")


@pytest.mark.slow
def test_a_study_on_a_surrogate_flies_its_truth_too(tmp_path):
    study = {"task": "FlapKAD-v0", "seeds": 2, "error_bound": 0.3, "sweep": {"delay_ms": [5]}}
    study["env"] = {"duration": 0.2}
    study["controllers"] = {
        "learned": {"source": "inverse", "env": {"surrogate": "ornithopter-forward"}},
        "physics": {"source": "inverse"},
    }
    result = flapenv.timing_study(study, tmp_path)
    point = result["controllers"]["learned"]["truth"]["points"][0]
    learned, physics = (row["rms_error"] for row in result["points"])
    assert point["surrogate"]["rms_error"] == learned != physics == point["truth"]["rms_error"]
    assert result["controllers"]["physics"]["truth"] is None
    study = read_study(study | {"check_truth": False})
    assert truth_check(Experiment(study, "learned", study.controllers["learned"])) is None


@pytest.mark.parametrize(("name", "gain"), [("hummingbird", 0.2), ("hawkmoth", 1.0)])
@pytest.mark.slow
def test_small_motions_grow_beyond_the_linear_margin_and_not_before(name, gain):
    """At a fixed frequency, each sensor delay holds the readings at another phase of the stroke.

    The model resolves an eighth of a beat, which is over a tenth of these margins.
    """
    vehicle = flapenv.load_vehicle(name).replace(stroke={"authority": {"frequency": 0}})
    study = {"task": "FlapHover-v0", "env": {"vehicle": vehicle}, "sweep": {"delay_ms": [0]}}
    study = read_study(
        study | {"controllers": {"c": {"source": "classic", "options": {"gain": gain}}}}
    )
    margin = 3 + linear_margin(Experiment(study, "c", study.controllers["c"]), age_ms=3)
    loops = [
        {
            "sensor_delay_ms": early,
            "actuator_delay_ms": share * margin - early,
            "observed_actions": 0,
        }
        for share in (0.85, 1.1)
        for early in np.arange(4) * 125 / vehicle.stroke.frequency
        if early < share * margin
    ]
    envs = gym.make_vec("FlapHover-v0", len(loops), vehicle=vehicle, loop=loops)
    pilot, rest = flapenv.controller("classic", envs, gain=gain), {"attitude": [1, 0, 0, 0]}
    rest |= {"position": [0, 0, 0], "velocity": [0, 0, 0]}
    actions = np.array([sent[:, 0] for _, sent in steps(envs.core, pilot, 0, rest)])
    swings = actions[-100::2].std(axis=0).max(axis=1) + (
        envs.core.engine.clock < envs.core.sample_limit
    )
    before = np.array(
        [each["sensor_delay_ms"] + each["actuator_delay_ms"] < margin for each in loops]
    )
    assert swings[before].max() < 0.01 < swings[~before].max(), (margin, swings)


def test_a_failure_at_the_smallest_delay_says_how(tmp_path):
    study = {"task": "hover", "seeds": 3, "env": {"duration": 0.6}, "sweep": {"delay_ms": [0]}}
    study["error_bound"] = 1e-3
    study["controllers"] = {
        "late": {"source": "classic", "compute": {"time_ms": 2000}},
        "prompt": {"source": "classic"},
    }
    result = flapenv.timing_study(study, tmp_path)
    assert result["task"] == result["study"]["task"] == "FlapHover-v0"
    late, prompt = describe(result).splitlines()[:2]
    assert "ended as tilt_limit" in late and "commands 2,000." in late and "missed dead" in late
    error = result["points"][1]["rms_error"]
    failure = result["controllers"]["prompt"]["first_failure"]
    assert failure["median_rms_error"] == pytest.approx(error, rel=0.5)
    assert "of 3 flights, 3 had an RMS error over the bound of 0.001" in prompt


def test_a_truth_that_disagrees_is_told_by_its_widest_gap():
    points = [
        {"delay_ms": delay, "truth": {"pass_rate": true}, "surrogate": {"pass_rate": learned}}
        for delay, true, learned in ((40, 1, 1), (55, 0.7, 0.92), (70, 0.2, 0.1))
    ]
    truth = {"name": "physics", "agrees": False, "seeds": 50, "beats": 20, "points": points}
    found = {"tuned": {}, "margin_is_lower_bound": False, "first_failure": None}
    (said,) = remarks(found | {"has_feedback": True, "truth": truth}, "m")
    assert "disagrees" in said and "at 55.0 ms, 70% pass in it and 92% on the model" in said


class Costly:
    """The blade elements, from a plug-in that says it is as slow as a flow solver."""

    cost = 1.0

    def reset(self, mask):
        pass

    def __call__(self, motion):
        return motion.blade_element


@pytest.mark.slow
def test_costly_physics_flies_few_seeds_and_has_no_linear_margin(tmp_path):
    study = {"task": "hover", "env": {"aero": Costly(), "duration": 1.0}}
    study |= {"controllers": {"c": {"source": "classic"}}, "sweep": {"delay_ms": [0, 1, 2]}}
    result = flapenv.timing_study(study, tmp_path)
    assert {row["seeds"] for row in result["points"]} <= {4, 6}  # 600 s, for 3 x 34 beats
    assert result["linear_delay_margin_ms"] == {"c": None}
    assert result["margin_is_lower_bound"] == {"c": True}
    assert "delay margin at least 2.0 ms" in describe(result)


def test_a_costly_truth_checks_the_same_controller_on_short_flights():
    study = {"task": "cruise", "env": {"surrogate": "ornithopter-wake", "duration": 60}}
    study["env"]["randomize"] = True
    study["controllers"] = {"c": {"source": "classic", "predictor": True}}
    study = read_study(study | {"sweep": {"delay_ms": [0]}})
    model = open_model("surrogate", "ornithopter-wake")
    with pytest.warns(UserWarning, match="cannot see wing_damage"):
        check = TruthCheck(Experiment(study, "c", study.controllers["c"]), model, Truth(Costly()))
    needs = check.needs(100.0)
    assert {(seeds, round(curve.experiment.beats)) for curve, _, seeds in needs} == {(4, 20)}
    for curve, _, _ in needs:
        assert curve.experiment.config["randomize"]["mass"] > 0
        assert curve.experiment.config["randomize"]["wing_damage"] == 0
        settings = curve.experiment.settings
        assert settings.options["surrogate"] == settings.predictor == "ornithopter-wake"
