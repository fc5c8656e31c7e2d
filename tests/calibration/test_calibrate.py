import json
import runpy
import sys
import tomllib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import flapenv
import flaplog
from flapenv.aero.kinematics import wing_axes
from flapenv.cli.main import main
from flapenv.datasets.measured import Measurements

TRUE = {
    **{"lift": 1.25, "drag": 0.8, "zero_lift_drag": 1.5},
    **{"rotation": 0.7, "rotational_drag": 1.4, "added_mass": 1.3},
}
BIRD = flapenv.load_vehicle("ornithopter")
HOVERER = BIRD.replace(
    wing={"polar": "revolving", "stroke_plane_deg": 0}, stroke={"speed": 0, "frequency": 2}
)
FORCES = ("force_left_x", "force_left_y", "force_left_z")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rig(vehicle, rng, rows=300, beat=100, twisting=1.0, before=0):
    """A run of a mounted pair of wings with the TRUE coefficients, as columns of a lab's file.

    The wings have flapped for so many rows `before` it.
    """
    rows += before
    time = np.arange(rows) / (beat * vehicle.stroke.frequency)
    phase = 2 * np.pi * np.arange(rows) / beat * rng.uniform(0.8, 1.2) + rng.uniform(0, 6)
    twist = rng.uniform(-0.3, 0.3) + rng.uniform(0.4, 0.9) * np.sin(phase + rng.uniform(0, 3))
    angles = {
        "flap": rng.uniform(0.1, 0.8) * np.sin(phase),
        "twist": twisting * twist,
        "deviation": twisting * 0.15 * np.sin(2 * phase),
    }
    pitch, wind = rng.uniform(-0.1, 0.2), -vehicle.stroke.speed * rng.uniform(0.3, 1)
    wing = vehicle.wing.replace(coefficients=TRUE)
    options = {"wind": (wind, 0, 0), "hinge": (0, wing.hinge[1], 0), "mirrored": True}
    loads = flapenv.force_stand(wing, time, **angles, body_pitch=pitch, **options)
    chord, span = wing_axes(**angles, body_pitch=pitch, stroke_plane=wing.stroke_plane)
    columns = {"time_s": time, "body_pitch_rad": pitch + 0 * time, "wind_x_m_s": wind + 0 * time}
    columns |= {f"{joint}_left_rad": angle for joint, angle in angles.items()}
    force, moment = loads.wing_force[:, 0], loads.wing_moment[:, 0]
    values = {}
    for k, axis in enumerate("xyz"):
        values |= {f"force_left_{axis}": force[:, k], f"force_total_{axis}": loads.force[:, k]}
        values |= {f"moment_left_{axis}": moment[:, k], f"moment_total_{axis}": loads.moment[:, k]}
    for name, axis in (("chord", chord), ("span", span), ("normal", np.cross(chord, span))):
        values[f"force_left_{name}"] = (force * axis).sum(axis=1)
        values[f"moment_left_{name}"] = (moment * axis).sum(axis=1)
    return [{name: each[before:] for name, each in part.items()} for part in (columns, values)]


def measure(vehicle, names, runs=12, noise=0.05, jitter=0.0, change=None, mapping=None, **options):
    """Import noisy runs of the rig. `jitter` is the angles' noise, in degrees."""
    rng, files = np.random.default_rng(0), []
    for run in range(runs):
        columns, loads = rig(vehicle, rng, **options)
        for name in (name for name in columns if name.endswith("left_rad")):
            columns[name] = rng.normal(columns[name], np.radians(jitter))
        for name in names:
            load = rng.normal(loads[name], noise * np.sqrt(np.mean(loads[name] ** 2)))
            columns[name + ("_N" if name[0] == "f" else "_Nm")] = change(load) if change else load
        files.append(f"run{run}.npz")
        np.savez(files[-1], **columns)
    flapenv.import_files(files, "lab.zarr", mapping)
    return "lab.zarr"


@pytest.mark.parametrize(
    ("vehicle", "names"),
    [
        pytest.param(
            HOVERER, [*FORCES, *(f"moment_left_{a}" for a in "xyz")], marks=pytest.mark.slow
        ),
        (HOVERER, ["force_left_normal", "force_left_chord", "moment_left_span"]),
        (BIRD, ["force_total_x", "force_total_z", "moment_total_y"]),
    ],
)
def test_known_coefficients_come_back_from_noisy_loads(vehicle, names):
    result = flapenv.calibrate(measure(vehicle, names, runs=60), "new.toml", vehicle)
    assert result["undetermined"] == []
    assert result["coefficients"] == pytest.approx(TRUE, rel=0.05)
    assert result["error_before"] > 0.15
    assert result["error_after"] == pytest.approx(0.05, rel=0.1)  # the noise
    fitted = vehicle.replace(
        name="ornithopter-calibrated", wing={"coefficients": result["coefficients"]}
    )
    assert flapenv.load_vehicle("new.toml") == fitted


@pytest.mark.parametrize(("rows", "before"), [(130, 4000), (300, 4000), (300, 0)])
def test_a_short_episode_gives_the_lift_whether_or_not_its_wake_has_built(rows, before):
    data = measure(HOVERER, FORCES, runs=6, noise=0.02, rows=rows, before=before)
    found = flapenv.calibrate(data, "new.toml", HOVERER)["coefficients"]
    assert [found["lift"], found["drag"]] == pytest.approx([TRUE["lift"], TRUE["drag"]], rel=0.01)


def test_noisy_angles_do_not_shrink_the_added_mass():
    data = measure(HOVERER, FORCES, runs=10, jitter=0.3, rows=900, beat=300)
    found = flapenv.calibrate(data, "new.toml", HOVERER)["coefficients"]
    for name in ("lift", "drag", "rotation", "added_mass"):
        assert found[name] == pytest.approx(TRUE[name], rel=0.05)


def test_what_a_wing_that_never_twists_cannot_show_is_left_alone(capsys):
    measure(BIRD, ["force_total_z"], runs=1, noise=0.01, twisting=0, rows=1200)
    preset = flapenv.vehicles.files.PRESETS["ornithopter"].read_text()
    Path("mine.toml").write_text(
        preset.replace("[wing]", "[Wing]") + "\n[Wing.Coefficients]\nrotation = 0.9  # a guess\n"
    )
    command = ["calibrate", "lab.zarr", "--vehicle", "mine.toml", "--out"]
    assert main([*command, "new.toml"]) == 0
    out = capsys.readouterr().out
    assert "the right wing mirrors the left" in out
    assert "each of 8 parts in turn" in out
    text = Path("new.toml").read_text()
    assert "Not fitted: " in text
    assert preset.splitlines()[0] in text
    written = tomllib.loads(text)["Wing"]["Coefficients"]
    assert (written["rotation"], written["rotational_drag"]) == (0.9, 1)
    assert written["lift"] == pytest.approx(TRUE["lift"], rel=0.05)

    assert main([*command, "new.toml"]) == 1
    assert "exists already" in capsys.readouterr().err
    assert Path("new.toml").read_text() == text
    assert main([*command, "again.toml", "--json"]) == 0
    assert {"rotation", "rotational_drag"} <= {*json.loads(capsys.readouterr().out)["undetermined"]}


def test_held_out_episodes_do_not_reach_the_fit():
    first = flapenv.calibrate(measure(HOVERER, FORCES, runs=4), "one.toml", HOVERER)
    run = dict(np.load("run3.npz"))
    np.savez("run3.npz", **run | {"force_left_z_N": 1.5 * run["force_left_z_N"]})
    flapenv.import_files([f"run{i}.npz" for i in range(4)], "other.zarr")
    second = flapenv.calibrate("other.zarr", "two.toml", HOVERER)
    assert second["coefficients"] == first["coefficients"]
    assert second["error_after"] > 1.5 * first["error_after"]


def test_a_fit_that_fails_on_held_out_runs_is_not_taken():
    gains = iter([1.3] * 3 + [1] * 6)  # a load cell that read high in the one training run
    data = measure(HOVERER, FORCES, runs=3, change=lambda load: next(gains) * load)
    with pytest.warns(UserWarning, match="not taken|none was changed"):
        result = flapenv.calibrate(data, "new.toml", HOVERER.replace(wing={"coefficients": TRUE}))
    assert dict(flapenv.load_vehicle("new.toml").wing.coefficients) == TRUE
    assert result["error_after"] == result["error_before"]
    assert any("not taken" in doubt for doubt in result["doubts"])


@pytest.fixture(scope="module")
def flights(tmp_path_factory):
    path = tmp_path_factory.mktemp("flights") / "flights.zarr"
    vehicle = BIRD.replace(wing={"coefficients": TRUE})
    flapenv.collect(path, 20, vehicle=vehicle, asymmetric=True, wind=True)
    return path


@pytest.mark.slow
def test_the_motion_matches_what_the_engine_logged(flights):
    data = flaplog.open(flights)
    (episode,) = Measurements(data, BIRD).episodes([3])
    row = data.isel(episode=3, step=slice(data.length.values[3]))
    for side, wing in episode.wings.items():
        flow = episode.hinge_velocity(side) + np.cross(wing.spin, [0, BIRD.wing.gyration_radius, 0])
        attack = np.arctan2(-flow[:, 2], flow[:, 0])
        np.testing.assert_allclose(attack[2:], row[f"angle_of_attack_{side}"][2:], atol=0.01)


@pytest.mark.parametrize("loads", [None, ["cz_left", "cz_right"]])
@pytest.mark.slow
def test_free_flights_in_gusts_give_back_their_vehicle(flights, loads):
    result = flapenv.calibrate(flights, "new.toml", "ornithopter", loads=loads, episodes=10)
    assert result["assumed"] == []
    assert result["error_after"] < 0.02 < 0.1 < result["error_before"]
    for name in ("lift", "drag", "rotation", "added_mass"):
        assert result["coefficients"][name] == pytest.approx(TRUE[name], rel=0.05)
    env = gym.make("FlapKAD-v0", vehicle="new.toml")
    env.reset(seed=0)
    assert np.isfinite(env.step(np.zeros(4, "f4"))[0]).all()


def test_a_lag_that_biases_a_plausible_fit_stops_the_file():
    """Half a row late, the loads ask for over twice the true rotational drag."""

    def late(load):
        return 0.45 * load + 0.55 * np.roll(load, 1)

    data = measure(HOVERER, FORCES, runs=4, noise=0.01, change=late)
    with pytest.raises(ValueError, match="no vehicle was written, since the loads lag the motion"):
        flapenv.calibrate(data, "new.toml", HOVERER)
    assert not list(Path().glob("new*"))


def test_a_late_load_cell_is_noticed():
    data = measure(HOVERER, FORCES, runs=4, change=lambda load: np.roll(load, 2))
    with pytest.raises(ValueError, match=r"lag the motion by about (9\.|10)\S* ms"):
        flapenv.calibrate(data, "new.toml", HOVERER)
    result = flapenv.calibrate(data, "new.toml", HOVERER, fit=["wing.coefficients", "delay"])
    assert result["extras"]["delay"] == pytest.approx(0.01, rel=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"change": np.negative}, "force_left_z is opposite to the model's"),
        ({"change": lambda load: 1000 * load}, "times the model's: check their units"),
        ({"mapping": {"columns": {"twist_left": False}}}, "no twist_left"),
        ({"mapping": {"columns": {"force_left_z": False}}}, "no load on a wing"),
        ({"rows": 9}, "no episode of 10 rows"),
        ({"jitter": 30, "rows": 20}, "episode 0: the wing turns"),
        (
            {"mapping": {"columns": {"cz_left": "force_left_z_N", "force_left_z": False}}},
            "without its reference_pressure",
        ),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(options, message):
    data = measure(HOVERER, ["force_left_z"], runs=1, **options)
    with pytest.raises(ValueError, match=message):
        flapenv.calibrate(data, "new.toml", HOVERER)
    with pytest.raises(ValueError, match="names no vehicle"):
        flapenv.calibrate(data, "new.toml")
    assert not Path("new.toml").exists()


def test_the_example_improves_the_fruit_fly(reference, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["lab_data.py", str(reference), "out"])
    runpy.run_path(Path(__file__).parents[2] / "examples" / "lab_data.py", run_name="__main__")
    out = capsys.readouterr().out
    assert "Mean lift: 1.021 body weights" in out
    before, _, after = out.partition("RMS error: ")[2].split()[:3]
    assert float(after) < float(before)
    env = gym.make("FlapKAD-v0", vehicle="out/fly.toml", action="wingbeat")
    env.reset(seed=0)
    assert not env.step(np.zeros(env.action_space.shape, "f4"))[2]

    # The same measurements, as their wing's axes and one wing's force.
    beat = np.loadtxt(reference / "fruit-fly-robot" / "wingbeat.csv", delimiter=",", skiprows=1)
    (episode,) = Measurements(
        flaplog.open("out/fly.zarr"), flapenv.load_vehicle("out/fly.toml")
    ).episodes()
    np.testing.assert_allclose(
        episode.wings["left"].axes[:, :2].reshape(-1, 6), beat[:, 1:7], atol=1e-5
    )
    np.testing.assert_allclose(np.transpose([*episode.loads.values()]), 2 * beat[:, 7:], atol=1e-9)
