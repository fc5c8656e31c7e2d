import json

import numpy as np
import pandas as pd
import pytest

import flaplog


@pytest.fixture
def path(make_episodes, write):
    episodes = make_episodes(np.random.default_rng(0).integers(1, 9, 140))
    episodes.end_reason[:3] = "=1+1", 'hit "5%", {twice}\n', "-"
    return write(episodes, 10, attrs={"sample_period": 0.01})


def test_npz_holds_the_whole_dataset_without_pickles(path, tmp_path):
    flaplog.export(path, tmp_path / "out.npz")
    data = flaplog.open(path)
    with np.load(tmp_path / "out.npz", allow_pickle=False) as arrays:
        assert set(arrays) == {*data.variables, "attributes"}
        for name in data.variables:
            assert arrays[name].tolist() == data[name].values.tolist()
        assert arrays["cz_total"].dtype == np.float32
        assert json.loads(arrays["attributes"].item()) == data.attrs


def test_csv_holds_the_valid_rows_exactly_and_no_formula(path, tmp_path):
    result = flaplog.export(path, tmp_path / "out.CSV")
    data, rows = flaplog.open(path), pd.read_csv(result["path"])
    valid = data.valid.values
    assert len(rows) == result["rows"] == valid.sum()
    assert (rows[["episode", "step"]] == np.argwhere(valid)).all(axis=None)
    assert (rows.time_s == data.time.values[valid]).all()
    assert (rows.cz_total.astype("f4") == data.cz_total.values[valid]).all()
    assert (rows.action_twist.astype("f4") == data.action.values[valid][:, 1]).all()
    firsts = rows[rows.step == 0]
    assert firsts.seed.tolist() == data.seed.values.tolist()
    assert firsts.split.tolist() == data.split.values.tolist()
    assert firsts.end_reason.tolist()[:3] == ["'=1+1", 'hit "5%", {twice}\n', "'-"]


def test_an_exported_episode_replays_as_commands(write, tmp_path):
    time = np.arange(5000)[None] / 100
    flap, twist = np.sin(time), np.cos(time)
    angles = {"flap_left": flap, "flap_right": -flap, "twist_left": twist, "twist_right": -twist}
    path = write(flaplog.Episodes({"time": time, **angles}, [5000], ["done"], [0]))
    flaplog.export(path, tmp_path / "out.csv")
    for name, values in flaplog.read_commands(tmp_path / "out.csv")[1].items():
        np.testing.assert_allclose(values, angles[name][0], atol=1e-7)


@pytest.mark.parametrize("name", ["out.npz", "out.csv"])
def test_a_failed_export_leaves_nothing_and_overwrites_nothing(path, tmp_path, name):
    (path / "cz_total/c.1.0").unlink()
    with pytest.raises(flaplog.DatasetError):
        flaplog.export(path, tmp_path / name)
    with pytest.raises(ValueError, match="no channel 'lift'; it has time"):
        flaplog.export(path, tmp_path / name, channels=["lift"])
    with pytest.raises(ValueError, match=r"\.npz or \.csv"):
        flaplog.export(path, tmp_path / "out.mat")
    assert list(tmp_path.iterdir()) == [path]
    size = flaplog.export(path, tmp_path / name, channels=["time"])["bytes"]
    with pytest.raises(FileExistsError):
        flaplog.export(path, tmp_path / name, channels=["action"])
    assert (tmp_path / name).stat().st_size == size


@pytest.mark.parametrize("name", ["out.npz", "out.csv"])
def test_an_empty_dataset_exports(make_episodes, write, tmp_path, name):
    assert flaplog.export(write(make_episodes([]), 5), tmp_path / name)["rows"] == 0
