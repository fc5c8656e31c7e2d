"""Raw load cells and tables of means."""

import csv
import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import flapenv
from flapenv.aero.kinematics import wing_axes
from flapenv.calibration import least_squares
from flapenv.calibration.cell import reaction
from flapenv.cli.main import main
from flapenv.vehicles.numbers import with_numbers
from flapenv.vehicles.rotations import turn
from flapenv.vehicles.tables import Air
from flapenv.vehicles.tree import Rigid

FILE = Path(__file__).parents[2] / "examples" / "my_robot.toml"
ROBOT = flapenv.load_vehicle(FILE)
TRUE = {"lift": 0.75, "drag": 1.2}
NO_ANGLES = {"columns": {"flap_left": False, "twist_left": False}}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load_cell(mapping=None, weight=1.0, mass=1.0, gain=1.0):
    """The air's load on both wings, less their mass times their centres' acceleration."""
    wing, rng = ROBOT.wing.replace(coefficients=TRUE), np.random.default_rng(0)
    (along, out, _), _ = wing.mass_properties()
    for hertz in (12, 20, 14, 18):
        time = np.arange(900) / 1500
        phase = 2 * np.pi * hertz * time + hertz
        flap, twist = np.radians(58) * np.sin(phase), np.radians(45) * np.cos(phase)
        force = flapenv.force_stand(
            wing, time, flap=flap, twist=twist, hinge=wing.hinge, mirrored=True
        ).force
        chord, span = wing_axes(flap, twist, stroke_plane=0)
        moving = np.gradient(np.gradient(along * chord + out * span, time, axis=0), time, axis=0)
        force = gain * (force - 2 * mass * wing.mass * (np.add(moving, [0, 0, 9.81 * weight])))
        columns = {"time_s": time, "flap_left_rad": flap, "twist_left_rad": twist}
        columns |= {
            f"force_total_{a}_N": rng.normal(force[:, k], 0.005) for k, a in ((0, "x"), (2, "z"))
        }
        np.savez(f"{hertz}.npz", **{name: values[60:-2] for name, values in columns.items()})
    flapenv.import_files([f"{hertz}.npz" for hertz in (12, 20, 14, 18)], "rig.zarr", mapping)
    return "rig.zarr"


@pytest.mark.parametrize(
    ("mapping", "weight", "cell", "tolerance"),
    [(None, 1, "raw", 0.02), (None, 0, "zeroed", 0.02), (NO_ANGLES, 1, "raw", 0.1)],
)
def test_a_raw_load_cell_gives_the_wing(mapping, weight, cell, tolerance):
    result = flapenv.calibrate(load_cell(mapping, weight), "new.toml", FILE)
    assert result["cell"] == cell
    for name, true in TRUE.items():
        assert result["coefficients"][name] == pytest.approx(true, rel=tolerance)
    assert result["coefficients"]["added_mass"] == pytest.approx(1, abs=10 * tolerance)
    assert "fit-plots/fit.csv" in Path(result["report"]).read_text()


@pytest.mark.parametrize(
    ("faults", "cell", "message"),
    [
        ({}, "tared", "added_mass would go from 1 to .* times the inertia of the file's wings"),
        ({"mass": 1.7}, None, r"about 1\.7 times the inertia .* fit wing.mass"),
        ({"mass": 0, "gain": 2.6}, None, "every load is about 2.* one wing or both"),
    ],
)
def test_an_implausible_vehicle_is_refused_by_its_cause(faults, cell, message):
    with pytest.raises(ValueError, match=message):
        flapenv.calibrate(load_cell(**faults), "new.toml", FILE, cell=cell)
    assert not list(Path().glob("new*"))


def test_the_cell_weighs_the_wing():
    fit = ["wing.mass", "wing.coefficients.lift", "wing.coefficients.drag"]
    result = flapenv.calibrate(load_cell(mass=1.7), "new.toml", FILE, fit=fit)
    assert flapenv.load_vehicle(result["path"]).wing.mass == pytest.approx(0.85e-3, rel=0.02)


def test_a_spinning_body_pulls_as_eulers_equations_say():
    inertia, centre, rate = (
        np.array([[2, 0.3, 0], [0.3, 3, 0.1], [0, 0.1, 4]]),
        np.array([1, 2, 0.5]),
        1.5,
    )
    link, time = (
        Rigid(np.zeros(3), np.eye(3), 2.0, centre, inertia, None, centre),
        np.linspace(-0.1, 0.1, 41),
    )
    spin = rate * np.array([0.6, 0, 0.8])
    found = reaction(link, Air(), time, np.zeros(3), turn(spin / rate, rate * time))[:, 20]
    force = -2 * np.cross(spin, np.cross(spin, centre))
    moment = np.cross(centre, force) - np.cross(spin, inertia @ spin)
    np.testing.assert_allclose(found[0], [*force, *moment], atol=1e-3)
    np.testing.assert_allclose(found[1], [0, 0, -19.62, -39.24, 19.62, 0])


def on_a_mount(vehicle, name, beats=16, **actions):
    """A channel over the last four beats in an env, for each value of the actions."""
    count = len(next(iter(actions.values())))
    options = {"vehicle": vehicle, "mount": "fixed", "action": "wingbeat", "duration": 10}
    envs = gym.make_vec(
        "FlapKAD-v0", num_envs=count, control_rate=48 * vehicle.stroke.frequency, **options
    )
    engine, action = envs.unwrapped.core.engine, np.zeros(envs.action_space.shape, "f4")
    for start, values in actions.items():
        action[:, [n.startswith(start) for n in engine.action_names]] = np.c_[values]
    envs.reset(seed=0)
    engine.advance(48 * (beats - 4), action)
    return np.array([(engine.advance(1), engine.get(name))[1] for _ in range(48 * 4)])


def test_mean_thrust_gives_the_lift_and_leaves_the_drag(capsys):
    rows = ["Frequency (Hz);Mean thrust [gf];operator"]
    for hertz in (10, 13, 16, 20):
        true = ROBOT.replace(wing={"coefficients": TRUE | {"drag": 1}}, stroke={"frequency": hertz})
        thrust = on_a_mount(true, "force", 12, frequency=[0])[:, 0, 2].mean() / 9.80665e-3
        rows.append(f"{hertz};{thrust:.1f};2".replace(".", ","))
    Path("means.csv").write_text("\n".join([*rows, ""]))
    assert main(["calibrate", "means.csv", "--vehicle", str(FILE), "--out", "new.toml"]) == 0
    out = capsys.readouterr().out
    assert "operator can be left out" in out
    assert flapenv.load_vehicle("new.toml").wing.coefficients.drag == 1
    assert flapenv.load_vehicle("new.toml").wing.coefficients.lift == pytest.approx(0.75, rel=0.02)


def thrusts(lift):
    """A table with the right stroke plane, which is no stroke."""
    hertz = np.array([12.0, 14, 17, 20])
    true = ROBOT.replace(
        wing={"coefficients": {"lift": lift}}, stroke={"authority": {"frequency": 0.4}}
    )
    pace = (hertz / true.stroke.frequency - 1) / 0.4
    force = on_a_mount(true, "force", 12, frequency=pace)[..., 2].mean(axis=0)
    rows = np.column_stack([hertz, 0 * hertz, force / 9.80665e-3])
    np.savetxt("means.csv", rows, delimiter=",", header="frequency_Hz,stroke_plane_deg,Thrust (g)")
    return "means.csv"


def test_a_fit_that_has_not_settled_writes_nothing(monkeypatch):
    monkeypatch.setattr(least_squares, "FIRST_ROUNDS", 1)
    monkeypatch.setattr(least_squares, "MAX_ROUNDS", 0)
    with pytest.raises(ValueError, match="no vehicle was written, since the fit had not settled"):
        flapenv.calibrate(thrusts(0.8), "new.toml", FILE)
    assert not list(Path().glob("new*"))


def test_the_thrust_of_one_wing_is_refused_unless_the_file_expects_so_little():
    with pytest.raises(ValueError, match=r"one wing in place of both.*lift = 0\.5"):
        flapenv.calibrate(thrusts(0.5), "new.toml", FILE)
    weak = ROBOT.replace(wing={"coefficients": {"lift": 0.6}})
    result = flapenv.calibrate("means.csv", "new.toml", weak)
    assert result["coefficients"]["lift"] == pytest.approx(0.5, rel=0.03)
    assert result["doubts"] == []


def test_a_doubt_is_in_the_json_the_summary_the_file_and_the_page(capsys):
    doubt = "the data determine no parameter"
    command = ["calibrate", thrusts(1), "--vehicle", str(FILE), "--fit", "body.mass", "--out"]
    assert main([*command, "one.toml", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [text.startswith(doubt) for text in result["doubts"]] == [True]
    assert doubt in Path("one.toml").read_text() and doubt in Path(result["report"]).read_text()
    assert main([*command, "two.toml"]) == 0
    assert doubt in capsys.readouterr().out


def test_stroke_against_voltage_and_frequency_gives_a_piezos_resonance():
    bee = flapenv.load_vehicle("robobee")
    true = {"wing.flap.spring": 80e-6, "wing.flap.piezo.transmission": 3500}
    wide = with_numbers(bee, true | {"stroke.authority.frequency": 0.3})
    volts, pace = np.repeat([-0.6, 0], 5), np.tile(np.linspace(-1, 1, 5), 2)
    flap = on_a_mount(wide, "flap_left", voltage_amplitude=volts, frequency=pace)
    with Path("means.csv").open("w", newline="") as file:
        columns = 2 * (111 + 39 * volts), 170 * (1 + 0.3 * pace), np.degrees(np.ptp(flap, axis=0))
        csv.writer(file).writerows([("Voltage", "Frequency", "Angle"), *zip(*columns, strict=True)])
    result = flapenv.calibrate("means.csv", "new.toml", "robobee", fit=true)
    assert {n: each["after"] for n, each in result["parameters"].items()} == pytest.approx(
        true, rel=0.02
    )
    assert "spring = 2.390e-6  # fitted" in (text := Path("new.toml").read_text())
    assert text.count("# calibrated") == 2


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("frequency_Hz,thrust\n10,7\n12,10\n14,13", {}, "'thrust' has no unit"),
        ("frequency_Hz,thrust_N\n10,7\n12,10\n14,13", {}, "times the model's: check their units"),
        ("frequency_Hz,thrust_gf\n10,-7\n12,-10\n14,-13", {}, "opposite"),
        ("frequency_Hz,thrust_gf\n600,7\n720,10\n840,13", {}, "the data beat at 600"),
        ("voltage_V,thrust_gf\n3,7\n4,10\n5,13", {}, "take no voltage"),
        ("time_s,thrust_gf\n0,7\n1,10\n2,13", {}, "import"),
        (
            "frequency_Hz,thrust_gf\n10,7\n12,10\n14,13",
            {"fit": "body.mas"},
            "nearest are body.mass",
        ),
        ("frequency_Hz,thrust_gf\n10,7\n12,10\n14,13", {"cell": "raw"}, "neither cell nor"),
    ],
)
def test_a_faulty_table_is_refused(text, options, message):
    Path("means.csv").write_text(text + "\n")
    with pytest.raises(ValueError, match=message):
        flapenv.calibrate("means.csv", "new.toml", FILE, **options)


def test_episodes_draw_from_a_fits_uncertainties():
    Path("fit.json").write_text(
        '{"parameters": {"air.density": 0.1, "wing.coefficients.lift": 0.1, "body.mass": 0.001},'
        ' "order": ["body.mass", "air.density", "wing.coefficients.lift"],'
        ' "correlation": [[1, -0.9, 0], [-0.9, 1, 0], [0, 0, 1]]}'
    )
    envs = gym.make_vec("FlapKAD-v0", num_envs=256, vehicle=FILE, randomize="fit.json")
    engine = envs.unwrapped.core.engine
    envs.reset(seed=0)
    mass, density = engine.get("mass")[:, 0], engine.get("density")
    assert (mass.mean(), density.mean()) == pytest.approx((0.029, 1.225), rel=0.02)
    assert (mass.std(), density.std()) == pytest.approx((0.001, 0.1), rel=0.3)
    assert np.corrcoef(mass, density)[0, 1] == pytest.approx(-0.9, abs=0.1)
    assert len(np.unique(engine.get("polar"), axis=0)) > 50
    stored = envs.unwrapped.core.config["randomize"]
    single = gym.make("FlapKAD-v0", vehicle=FILE, randomize=stored)
    single.reset(seed=int(envs.unwrapped.core.seeds[7]))
    assert single.unwrapped.core.engine.get("mass")[0, 0] == mass[7]
    with pytest.raises(ValueError, match="only the fast engine"):
        gym.make("FlapKAD-v0", vehicle=FILE, randomize=stored, engine="mujoco")
    with pytest.raises(ValueError, match="order must name each"):
        gym.make("FlapKAD-v0", randomize=stored | {"order": ["body.mass"]})
    with pytest.raises(ValueError, match="symmetric and positive"):
        gym.make("FlapKAD-v0", randomize=stored | {"correlation": np.full((3, 3), 2).tolist()})
