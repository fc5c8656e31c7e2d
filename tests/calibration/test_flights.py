"""Multiple shooting, on flights from an env: which shares no loop with the fit."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter
from scipy.spatial.transform import Rotation

import flapenv
import flaplog
from flapenv.calibration.flight_logs import commands_of
from flapenv.calibration.flights import FreeFlights
from flapenv.calibration.parameters import CandidateVehicle
from flapenv.vehicles.numbers import with_numbers

GUESS = flapenv.load_vehicle("hummingbird").replace(body={"center_of_mass": [0.0, 0.0, -3e-3]})
TRUE = {
    "wing.coefficients.lift": 1.3,
    "wing.coefficients.drag": 0.7,
    "body.inertia.0": 1.3 * 4.24e-6,
    "body.inertia.1": 1.3 * 3.97e-6,
    "body.inertia.2": 0.7 * 2.44e-6,
    "body.center_of_mass.2": -1.3 * 3e-3,
    "servo.flap.bandwidth": 0.7 * 130,
    "body.drag_area": 1.3e-3,
}


def log_flights(folder, vehicle, flights=6, seconds=2.0, marker=(0, 0, 0), **env):
    """Motion capture at 100 Hz, good to 1 mm and half a degree. Commands act 10 ms late."""
    options = {"sample_rate": 1700, "control_rate": 100, "duration": seconds + 1, **env}
    envs = gym.make_vec("FlapHover-v0", num_envs=flights, vehicle=vehicle, **options)
    controller, rng = flapenv.controller("classic", envs), np.random.default_rng(0)
    observation, rows = envs.reset(seed=0)[0], []
    sent = stick = np.zeros(envs.action_space.shape)
    for _ in range(round(100 * seconds)):
        stick = 0.85 * stick + rng.normal(0, 0.08, stick.shape)
        acting, sent = sent, np.clip(controller(observation) + stick, -1, 1)
        observation, _, ended, _, _ = envs.step(acting.astype("f4"))
        assert not ended.any()
        state = envs.unwrapped.state
        attitude = Rotation.from_quat(state.attitude, scalar_first=True)
        position = state.position + attitude.apply(marker)
        attitude *= Rotation.from_rotvec(rng.normal(0, 0.5, (flights, 3)), degrees=True)
        position = rng.normal(position, 1e-3)
        rows.append(np.hstack([position, attitude.as_quat(scalar_first=True), sent]))
    names = [*(f"position_{axis}_m" for axis in "xyz"), *(f"attitude_{axis}" for axis in "wxyz")]
    commands = [f"action_{name}" for name in envs.unwrapped.core.engine.action_names]
    # A logged command holds until the next row, and this one was sent a step before it is logged.
    table = np.array(rows).swapaxes(0, 1)
    table[:, :-1, 7:] = table[:, 1:, 7:].copy()
    files = [folder / f"flight{k}.npz" for k in range(flights)]
    for file, own in zip(files, table, strict=True):
        np.savez(
            file,
            time_s=np.arange(len(own)) / 100,
            **dict(zip(names + commands, own.T, strict=True)),
        )
    mapping = {"columns": {name: {"column": name, "range": [-1, 1]} for name in commands}}
    flapenv.import_files(files, folder / "flights.zarr", mapping)
    return folder / "flights.zarr"


@pytest.mark.slow
def test_eight_parameters_and_a_delay_come_back_from_noisy_flights(tmp_path):
    data = log_flights(tmp_path, with_numbers(GUESS, TRUE))
    result = flapenv.calibrate(data, tmp_path / "new.toml", GUESS, fit=[*TRUE, "delay"])
    found = result["parameters"]
    for name, true in TRUE.items():
        assert not found[name]["determined"] or found[name]["after"] == pytest.approx(
            true, rel=0.05
        )
    assert sum(found[name]["determined"] for name in TRUE) >= 4
    assert not found["body.drag_area"]["determined"]  # a hover is too slow to show it
    assert result["extras"]["delay"] == pytest.approx(0.01, abs=5e-4)
    errors = result["forecast"]["position_error_m"]
    # The sensors' noise limits even the true vehicle's forecast.
    truth = CandidateVehicle(with_numbers(GUESS, TRUE), {"delay": 0.01})
    measured, (forecast,) = FreeFlights(flaplog.open(data), GUESS, 100).compare([truth])
    floor = np.sqrt(np.square(forecast - measured)[:, :3].sum(axis=1).mean())
    assert (
        errors["calibrated"] < 1.1 * floor < min(errors["before"], errors["constant_velocity"]) / 2
    )
    written = flapenv.load_vehicle(result["path"])
    assert written.body.inertia[1] == found["body.inertia.1"]["after"]
    assert json.loads(Path(result["uncertainty_file"]).read_text()) == result["randomize"]
    assert result["randomize"]["order"] == list(result["randomize"]["parameters"])


@pytest.mark.slow
def test_gusts_under_feedback_and_a_marker_do_not_pass_for_inertia(tmp_path):
    true = {"body.inertia.0": 0.7 * 4.24e-6, "body.inertia.1": 0.7 * 3.97e-6}
    gusts = flapenv.Wind(turbulence=0.3, length_scale=0.2)
    vehicle = with_numbers(GUESS, true)
    data = log_flights(tmp_path, vehicle, flights=12, seconds=4, marker=(0, 0, 0.03), wind=gusts)
    fit = [*true, "delay", "tracker.position.2", "wing.coefficients.lift"]
    result = flapenv.calibrate(data, tmp_path / "new.toml", GUESS, fit=fit)
    found = {name: entry["after"] for name, entry in result["parameters"].items()}
    expected = true | {"delay": 0.01, "tracker.position.2": 0.03, "wing.coefficients.lift": 1}
    # Gusts that were not logged hide the pitch's inertia, and the result must say so.
    determined = {name for name, entry in result["parameters"].items() if entry["determined"]}
    assert determined >= {"tracker.position.2", "wing.coefficients.lift"}
    for name, entry in result["parameters"].items():
        assert abs(found[name] - expected[name]) < 3 * entry["uncertainty"], name
    for name in ("body.inertia.0", "delay"):
        assert result["parameters"][name]["uncertainty"] < 0.04 * found[name]
    for name in determined | {"body.inertia.0", "delay"}:
        assert found[name] == pytest.approx(expected[name], rel=0.1)


def test_a_log_without_noise_gives_the_mass_of_a_crank_robot_on_a_draining_battery(
    tmp_path, examples
):
    guess = flapenv.load_vehicle(examples / "robots" / "colibri.toml")
    guess = guess.replace(battery={"capacity_ah": 0.004})  # of which the flight takes a third
    true = with_numbers(guess, {"body.mass": 1.06 * guess.body.mass})
    env = flapenv.Record(gym.make("FlapTrack-v0", vehicle=true), tmp_path / "real.zarr")
    with pytest.warns(UserWarning, match="leaves free"):
        pilot = flapenv.controller("classic", env)
    observation, info = env.reset(seed=0)
    while "end_reason" not in info:
        observation, _, _, _, info = env.step(pilot(observation))
    env.close()
    pose = [name for name in flaplog.CHANNELS if name.startswith(("position", "attitude"))]
    flaplog.export(tmp_path / "real.zarr", tmp_path / "log.csv", channels=["time", "action", *pose])
    flapenv.import_files([tmp_path / "log.csv"], tmp_path / "log.zarr")
    options = {"fit": ["body.mass"], "action": "wingbeat"}
    result = flapenv.calibrate(tmp_path / "log.zarr", tmp_path / "new.toml", guess, **options)
    mass = result["parameters"]["body.mass"]
    assert mass["determined"] and abs(mass["after"] - true.body.mass) < 2 * mass["uncertainty"]


def test_a_short_log_gives_the_lift_unless_it_is_in_the_wrong_unit(tmp_path):
    lift = "wing.coefficients.lift"
    data = log_flights(tmp_path, with_numbers(GUESS, {lift: 1.2}), flights=4, seconds=2.5)
    result = flapenv.calibrate(data, tmp_path / "new.toml", GUESS, fit=[lift, "delay"])
    assert result["coefficients"]["lift"] == pytest.approx(1.2, rel=0.02)

    columns = {f"action_{n}": {"range": [-1, 1]} for n in flaplog.open(data).action_name.values}
    columns |= {f"position_{a}": {"column": f"position_{a}_m", "scale": 1000} for a in "xyz"}
    flapenv.import_files(tmp_path.glob("*.npz"), tmp_path / "mm.zarr", {"columns": columns})
    with pytest.raises(ValueError, match=r"cannot be of a flight.*times its weight"):
        flapenv.calibrate(tmp_path / "mm.zarr", tmp_path / "other.toml", GUESS)


@pytest.mark.parametrize("held_rows", [0, 800])
def test_the_time_in_a_hand_is_left_out(tmp_path, examples, held_rows):
    """A body bobs under its throttle, and is then held still with the throttle low."""
    sticks = lfilter([0.05], [1, -0.95], np.random.default_rng(0).normal(size=(3, 3000)))
    thrust = lfilter([0, 0.2], [1, -0.8], 8 * sticks[0])  # in m/s², lagging by 50 ms
    height = 2 + np.cumsum(lfilter([0.01], [1, -0.98], thrust)) / 100
    height = np.pad(height, (0, held_rows), "edge")
    sticks = np.pad(sticks, [(0, 0), (0, held_rows)], constant_values=-0.8)
    names = ["action_throttle", "action_pitch", "action_roll"]
    level = ["position_x_m", "position_y_m", "attitude_x", "attitude_y", "attitude_z"]
    columns = dict(zip(names, sticks, strict=True)) | dict.fromkeys(level, 0 * height)
    columns |= {"position_z_m": height, "attitude_w": 1 + 0 * height}
    np.savez(tmp_path / "a.npz", time_s=np.arange(len(height)) / 100, **columns)
    mapping = {"columns": {name: {"range": [-1, 1]} for name in names}}
    flapenv.import_files([tmp_path / "a.npz"], tmp_path / "a.zarr", mapping)
    robot = flapenv.load_vehicle(examples / "robots" / "colibri.toml")
    problem = FreeFlights(flaplog.open(tmp_path / "a.zarr"), robot, 100, action="angles")
    assert problem.held_s == pytest.approx(held_rows / 100, rel=0.1)


def test_flights_that_cannot_be_fitted_are_refused_by_cause(tmp_path):
    data = log_flights(tmp_path, GUESS, flights=1, seconds=1)
    for vehicle, options, message in (
        (GUESS, {}, "log for longer"),
        ("flapper", {}, "flapper takes dihedral, yaw"),
        (GUESS, {"cell": "raw"}, "neither cell nor loads"),
    ):
        with pytest.raises(ValueError, match=message):
            flapenv.calibrate(data, tmp_path / "new.toml", vehicle, **options)


def test_commands_that_two_kinds_of_action_share_are_not_guessed():
    """A crank's "wingbeat" throttle counts from the nominal one, and its "angles" one from half."""
    robot = flapenv.load_vehicle("flapper")
    data = xr.Dataset(coords={"action_name": list(robot.tree.topology.action_names("angles"))})
    with pytest.raises(ValueError, match="--action wingbeat"):
        commands_of(data, robot, None)
    assert commands_of(data, robot, "wingbeat")[0] == "wingbeat"
    raw = data.assign_attrs(action_ranges={"throttle_left": [0, 65535]})
    assert commands_of(raw, robot, None)[0] == "angles"
