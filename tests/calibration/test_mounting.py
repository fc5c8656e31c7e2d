"""A wing on a tilted link, whose twist axis misses its hinge, against the whole vehicle's tree."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

import flapenv
import flaplog
from flapenv.calibration.cell import reaction
from flapenv.calibration.stand_episode import StandEpisode
from flapenv.datasets.measured import Measurements
from flapenv.design.families import vehicle_family
from flapenv.kinds.loads import laboratory, recordings
from flapenv.kinds.loads.replay import Replayer

FILE = tomllib.loads((Path(__file__).parents[2] / "examples" / "my_robot.toml").read_text())
FILE["body"]["drag_area"] = 0
FILE["wing"] |= {
    "twist_axis": {"position": [-0.01, 0.03, 0.004], "sweep_deg": 15},
    "spar": {"mass": 1e-3, "center_of_mass": [0.005, 0.02, 0], "inertia": [2e-7, 1e-8, 2e-7]},
}
ON_BODY = flapenv.load_vehicle(FILE)
ROBOT = flapenv.load_vehicle(
    FILE
    | {"wing": FILE["wing"] | {"parent": "shoulder"}}
    | {"links": [{"name": "shoulder", "position": [0.02, 0, 0.03], "rotation_deg": [0, 25, 0]}]}
)
BEAT = 96
PHASE = 2 * np.pi * np.arange(3 * BEAT + 2) / BEAT
TIME = PHASE / (2 * np.pi * ROBOT.stroke.frequency)
ANGLES = {"flap": np.radians(58) * np.sin(PHASE), "twist": np.radians(45) * np.cos(PHASE)}


def misfit(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


@pytest.fixture(scope="module")
def loads():
    return flapenv.force_stand(ROBOT, TIME, **ANGLES)


@pytest.fixture(scope="module")
def data(loads, tmp_path_factory):
    """Those loads as a rig logs them. Its total moment is about the middle of the hinges."""
    folder = tmp_path_factory.mktemp("rig")
    hinge = ROBOT.tree.poses(np.zeros(4))[0][2]
    total = loads.moment - np.cross(hinge * [1, 0, 1], loads.force)
    columns = {"time_s": TIME} | {f"{name}_left_rad": angle for name, angle in ANGLES.items()}
    for k, axis in enumerate("xyz"):
        columns[f"force_left_{axis}_N"] = loads.wing_force[:, 0, k]
        columns[f"moment_left_{axis}_Nm"] = loads.wing_moment[:, 0, k]
        columns[f"moment_total_{axis}_Nm"] = total[:, k]
    np.savez(folder / "run.npz", **columns)
    flapenv.import_files(folder / "run.npz", folder / "rig.zarr")
    return flaplog.open(folder / "rig.zarr")


def test_one_wing_on_the_stand_turns_about_its_twist_axis():
    alone = flapenv.force_stand(
        ON_BODY.wing, TIME, **ANGLES, hinge=ON_BODY.wing.hinge, mirrored=True
    )
    whole = flapenv.force_stand(ON_BODY, TIME, **ANGLES)
    assert misfit(alone.wing_force, whole.wing_force) < 0.01
    assert misfit(alone.wing_moment, whole.wing_moment) < 0.01


def test_a_family_of_strokes_flies_the_wing_as_it_is_mounted(loads):
    family = vehicle_family(ROBOT, {})
    means = np.mean(family.simulate(), axis=0)
    last = slice(2 * BEAT, 3 * BEAT)
    assert misfit(means[:2] * family.units["force_N"], loads.force[last, ::2].mean(axis=0)) < 0.01
    assert means[3] * family.units["power_W"] == pytest.approx(loads.power[last].mean(), rel=0.01)


@pytest.mark.parametrize("name", ["force_left", "moment_left", "moment_total"])
def test_calibration_finds_no_error_in_the_true_vehicle(data, name):
    (episode,) = Measurements(data, ROBOT, [f"{name}_{axis}" for axis in "xyz"]).episodes()
    case = StandEpisode(episode, ROBOT, 0)
    assert misfit(case.air_load(ROBOT), case.measured) < 0.02


def test_a_raw_cell_feels_the_spar_and_the_wing_where_they_are(data):
    names = [f"{load}_left_{axis}" for load in ("force", "moment") for axis in "xyz"]
    (episode,) = Measurements(data, ROBOT, names).episodes()
    case = StandEpisode(episode, ROBOT, 0)
    origins, rotations = ROBOT.tree.poses(np.column_stack([*ANGLES.values()] * 2))
    felt = sum(
        reaction(ROBOT.tree.links[k], ROBOT.air, TIME, origins[:, k], rotations[:, k]).sum(axis=0)
        for k in (2, 3)
    )
    felt[:, 3:] -= np.cross(origins[:, 3], felt[:, :3])
    rows = np.searchsorted(TIME, case.time - 1e-9)
    assert misfit(case.own_load(ROBOT, "raw"), felt[rows] / case.arms) < 0.01


def test_a_load_model_reads_a_rig_s_motion_as_it_does_the_engine_s(data):
    period = 2 * TIME[1]
    ((_, inputs, _),) = laboratory.examples(Measurements(data, ROBOT), ROBOT, period)
    reader = recordings.Imported(data, ROBOT, period, None)
    ((_, rows),) = recordings.episodes(data, reader.channels)
    in_engine = Replayer(ROBOT, period)(reader(rows)).inputs
    # The two start at different rows, so compare each input's RMS over the last whole beats.
    found, wanted = (np.sqrt(np.mean(each[-53:-5, 0] ** 2, axis=0)) for each in (inputs, in_engine))
    np.testing.assert_allclose(found, wanted[: len(found)], rtol=0.04, atol=1e-4 * wanted.max())


@pytest.mark.parametrize("angles", [{}, {"flap_left": False, "twist_left": False}])
def test_a_forward_flier_needs_its_wind(tmp_path, angles):
    columns = {f"{name}_left_rad": 0.5 * angle for name, angle in ANGLES.items()}
    np.savez(tmp_path / "run.npz", time_s=4 * TIME, force_total_z_N=np.sin(PHASE), **columns)
    flapenv.import_files(tmp_path / "run.npz", tmp_path / "rig.zarr", {"columns": angles})
    with pytest.raises(ValueError, match="flies at 7 m/s, but the data give no wind"):
        flapenv.calibrate(tmp_path / "rig.zarr", tmp_path / "new.toml", "ornithopter")
    assert not (tmp_path / "new.toml").exists()
