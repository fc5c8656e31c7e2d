import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import xarray as xr

import flapenv
import flaplog
from flapenv.cli.main import main
from flapenv.datasets import collect as collecting
from flapenv.datasets.programs import stroke_program


def test_episodes_are_varied_mirrored_and_split(tmp_path, capsys):
    assert main(["collect", str(tmp_path / "d.zarr"), "--episodes", "50", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["episodes"] == 50
    data = xr.open_zarr(tmp_path / "d.zarr").load()
    assert data.sizes["step"] == 470 and data.length.min() >= 288
    assert [(data.split == name).sum() for name in ("train", "val", "test")] == [40, 5, 5]
    np.testing.assert_array_equal(data.flap_right, -data.flap_left)
    np.testing.assert_array_equal(data.twist_right, data.twist_left)
    command = data.flap_left_command.values
    assert np.abs(np.diff(command)).max() < 0.12
    # A steady sinusoid obeys a two-term recurrence, and a chirp or a change does not.
    steps = np.diff(command[:, 48:].astype(float))
    sums, middle = steps[:, 2:] + steps[:, :-2], steps[:, 1:-1]
    twice_cos = (sums * middle).sum(axis=1) / (middle**2).sum(axis=1)
    steady = np.abs(sums - twice_cos[:, None] * middle).max(axis=1) < 1e-5
    assert 5 < steady.sum() < 30
    assert np.ptp(np.arccos(twice_cos / 2)) > 0.2 * 2 * np.pi / 48


def test_a_crank_robot_s_chirps_sweep_its_throttle_and_stay_mirrored():
    vehicle = flapenv.load_vehicle("tailed-ornithopter")
    time = np.linspace(0, 10 / vehicle.stroke.frequency, 480)
    left, right, rudder, throttle = stroke_program(vehicle, time, np.arange(12), False).T
    np.testing.assert_allclose(left, right, atol=1e-12)
    assert not rudder.any()
    assert (np.diff(throttle[48:], axis=0) != 0).all(axis=0).any()


def test_the_asymmetric_option_and_the_seed_change_the_flights(tmp_path):
    flapenv.collect(tmp_path / "a.zarr", 4, seed=1, asymmetric=True)
    flapenv.collect(tmp_path / "b.zarr", 4, seed=2)
    first, second = (flaplog.open(tmp_path / name) for name in ("a.zarr", "b.zarr"))
    assert np.abs(first.cz_left - first.cz_right).max() > 0.01
    assert not set(first.seed.values) & set(second.seed.values)


def test_rejections_are_counted_and_batches_do_not_matter(tmp_path, monkeypatch):
    whole = flapenv.collect(tmp_path / "whole.zarr", 30, vehicle="hawkmoth", asymmetric=True)
    assert whole["rejected"]["too_short"] > 0
    assert whole["attempted"] == 30 + sum(whole["rejected"].values())
    monkeypatch.setattr(collecting, "BATCH_ROWS", 7 * 470)
    for count in (11, 30):
        flapenv.collect(
            tmp_path / "parts.zarr", count, vehicle="hawkmoth", asymmetric=True, resume=True
        )
    xr.testing.assert_identical(
        *(flaplog.open(tmp_path / n).load() for n in ("whole.zarr", "parts.zarr"))
    )


def test_a_killed_run_resumes_to_the_same_dataset(tmp_path):
    path, count = tmp_path / "killed.zarr", 1300
    command = [sys.executable, "-m", "flapenv.cli.main", "collect", path, "--episodes", str(count)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not any("attempted" in root.read_text() for root in path.glob("zarr.json")):
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(signal.SIGKILL)
    names = ["cz_total", "action", "seed", "split", "valid"]
    kept = xr.open_zarr(path)[names].load()
    assert 0 < kept.sizes["episode"] < count
    flapenv.collect(path, count, resume=True)
    flapenv.collect(tmp_path / "whole.zarr", count)
    whole = flaplog.open(tmp_path / "whole.zarr")[names].load()
    xr.testing.assert_identical(flaplog.open(path)[names].load(), whole)
    xr.testing.assert_equal(kept, whole.isel(episode=slice(kept.sizes["episode"])))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "exists already"),
        (["--resume", "--seed", "1"], "seed is 0 there but 1 here"),
        (["--resume", "--episodes", "1"], "already holds 2"),
        (["--episodes", "0"], "episodes must be"),
        (["--vehicle", "eagle"], "unknown vehicle"),
    ],
)
def test_refusals_lose_nothing(tmp_path, capsys, arguments, message):
    flapenv.collect(tmp_path / "d.zarr", 2)
    assert main(["collect", str(tmp_path / "d.zarr"), *arguments]) == 1
    assert message in capsys.readouterr().err
    assert flaplog.open(tmp_path / "d.zarr").sizes["episode"] == 2


@pytest.mark.parametrize(("amplitude", "clipped"), [(30, False), (80, True)])
def test_a_command_file_is_replayed_whole(tmp_path, amplitude, clipped):
    clock = np.arange(0, 5.001, 0.01)
    rows = np.column_stack([clock, amplitude * np.cos(np.pi * clock), 5 + 0 * clock])
    np.savetxt(
        tmp_path / "c.csv", rows, delimiter=",", header="time_s,flap_deg,twist_deg", comments=""
    )
    result = flapenv.replay(tmp_path / "c.csv", tmp_path / "d.zarr")
    flight = flaplog.open(tmp_path / "d.zarr").isel(episode=0)
    assert result["clipped"] is clipped
    assert result["joints"]["flap_right"]["clipped_by_deg"] == pytest.approx(10 * clipped, abs=0.01)
    assert flight.time[-1] == pytest.approx(5, abs=0.005) and flight.valid.all()
    wanted = np.radians(np.clip(amplitude * np.cos(np.pi * flight.time), -70, 70))
    np.testing.assert_allclose(flight.flap_left_command, wanted, atol=1e-3)
    np.testing.assert_allclose(flight.flap_right, -wanted, atol=0.07)
    assert not flight.position_z.any()


def test_a_replay_keeps_detail_that_the_usual_samples_would_miss(tmp_path):
    seconds = np.arange(401) / 2000
    rows = np.column_stack([seconds, 10 * np.sin(2 * np.pi * 90 * seconds), 0 * seconds])
    np.savetxt(file := tmp_path / "buzz.txt", rows, header="time_s flap_deg twist_deg", comments="")
    flapenv.replay(file, tmp_path / "fine.zarr")
    flown = flaplog.open(tmp_path / "fine.zarr").isel(episode=0)
    commanded = np.interp(seconds, flown.time, np.degrees(flown.flap_left_command))
    np.testing.assert_allclose(commanded[:-2], rows[:-2, 1], atol=1)
    with pytest.warns(UserWarning, match="falls between the samples at 220 Hz"):
        flapenv.replay(file, tmp_path / "coarse.zarr", sample_rate=220)


def test_the_real_robots_motion_replays(tmp_path, capsys, reference):
    file = reference / "robot-wing-motion" / "run-000.csv"
    assert main(["collect", str(tmp_path / "d.zarr"), "--commands", str(file)]) == 0
    assert "imit" in capsys.readouterr().out
    assert flaplog.open(tmp_path / "d.zarr").time[0, -1] == pytest.approx(469 / 25, abs=0.005)
