import csv
import json

import numpy as np
import pytest

import flapenv
from flapenv.cli.main import main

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
    rows = list(csv.DictReader((tmp_path / "out/timing.csv").read_text().splitlines()))
    assert rows[0]["controller"].startswith("'=")
    assert all(float(row["pass_rate"]) == 0 for row in rows if row["axis"] == "loss")
    page = open_page(tmp_path / "out/timing.html")
    assert 'data-images="3"' in page and "<b>" not in page.replace("=<b>$x^$", "")
    assert main(command) == 1
    assert "exists already" in capsys.readouterr().err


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
        ("time_ms = 2", 'trace_ms = "none.csv"', "none.csv"),
    ],
)
def test_a_bad_study_is_refused_before_anything_is_written(tmp_path, capsys, old, new, message):
    (tmp_path / "study.toml").write_text(STUDY.replace(old, new))
    assert main(["timing", str(tmp_path / "study.toml"), "--out", str(tmp_path / "out")]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_another_vehicle_gets_the_nearest_periods(tmp_path):
    study = {"task": "FlapHover-v0", "seeds": 2, "env": {"duration": 0.2}}
    study["controllers"] = {"classic": {"source": "classic"}}
    study["sweep"] = {"delay_ms": [0], "period_ms": [29.4]}  # a hummingbird's beat
    result = flapenv.timing_study(study, tmp_path, vehicle="hawkmoth")
    assert result["error_bound"] == pytest.approx(0.0519)
    assert result["points"][-1]["value"] == pytest.approx(1000 / 26.3, abs=1e-3)
