import json
import pickle
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import flaplog


def test_import_is_light():
    code = "import sys, flaplog; print({'zarr', 'xarray', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("steps", "lengths"),
    [
        (1, [1, 1]),
        (47, np.random.default_rng(0).integers(1, 48, 300)),
        (16_000, [300] * 32 + [1, 3999, 4000, 4001, 8000, 16_000]),
        (16_000, [4000, 2]),
        (16_000, [4001, 2]),
        (600_001, [600_001, 5]),
    ],
)
@pytest.mark.parametrize("opener", [flaplog.open, xr.open_zarr])
def test_episodes_come_back_padded_with_their_last_row(
    make_episodes, write, opener, steps, lengths
):
    episodes = make_episodes(lengths)
    data = opener(write(episodes, steps)).load()
    assert dict(data.sizes) == {"episode": len(lengths), "step": steps, "action_name": 2}
    for name, values in episodes.channels.items():
        assert data[name].dtype == values.dtype
        for stored, given, length in zip(data[name].values, values, lengths, strict=True):
            assert (stored[:length] == given[:length]).all()
            assert (stored[length:] == given[length - 1]).all()
    assert (data.valid.values == (np.arange(steps) < np.array(lengths)[:, None])).all()
    for name in ("length", "seed", "end_reason"):
        assert data[name].values.tolist() == getattr(episodes, name).tolist()
    assert data.split.values.tolist() == flaplog.split_of(range(len(lengths))).tolist()
    assert data.action_name.values.tolist() == ["flap", "twist"]
    assert data.time.units == "s"


def test_padding_takes_little_disk(make_episodes, write):
    path = write(make_episodes([300] * 64, ["cz_total"]), 16_000)
    assert sum(file.stat().st_size for file in path.rglob("*.*")) < 0.06 * 64 * 16_000 * 4


def test_splits_are_exact_in_every_ten_and_fixed():
    splits = flaplog.split_of(np.arange(20_000))
    assert all(Counter(ten) == {"train": 8, "val": 1, "test": 1} for ten in splits.reshape(-1, 10))
    assert np.flatnonzero(splits[:40] == "test").tolist() == [9, 16, 29, 35]
    # A collection that cycles through its settings has each of them in the test set.
    assert np.bincount(np.flatnonzero(splits[:2000] == "test") % 10).min() > 10


def test_attributes_are_valid_json(make_episodes, write):
    attrs = {"a": np.float32(0.5), "b": (np.arange(2), np.inf), "c": Path("x")}
    path = write(make_episodes([3]), attrs=attrs)
    stored = json.loads((path / "zarr.json").read_text(), parse_constant=pytest.fail)["attributes"]
    assert [stored[key] for key in "abc"] == [0.5, [[0, 1], "Infinity"], "x"]


@pytest.mark.parametrize("key", ["cz_total/c.0.0", "length/c.0", "split/c.0", "action_name/c.0"])
@pytest.mark.parametrize("damage", ["remove", "empty", "cut", "flip"])
def test_a_damaged_chunk_is_named(make_episodes, write, key, damage):
    path = write(make_episodes([5, 9]))
    content = bytearray((path / key).read_bytes())
    content[len(content) // 2] ^= damage == "flip"
    (path / key).write_bytes({"empty": b"", "cut": content[:-1]}.get(damage, content))
    if damage == "remove":
        (path / key).unlink()
    with pytest.raises(flaplog.DatasetError, match=re.escape(str(path / key))):
        flaplog.open(path).load()


def test_checks_survive_pickling(make_episodes, write):
    path = write(make_episodes([5]))
    data = pickle.loads(pickle.dumps(flaplog.open(path)))
    (path / "time/c.0.0").unlink()
    with pytest.raises(flaplog.DatasetError, match="missing"):
        data.load()


def test_what_is_no_readable_dataset_is_refused(make_episodes, write, tmp_path):
    with pytest.raises(FileNotFoundError, match="no dataset"):
        flaplog.open(tmp_path / "absent")
    with pytest.raises(flaplog.DatasetError, match="not a flaplog dataset"):
        flaplog.open(tmp_path)
    root = write(make_episodes([5])) / "zarr.json"
    text = root.read_text()
    for changed, message in [
        (text.replace('"format_version": 1', '"format_version": 2'), "format version 2"),
        (text[:100], "damaged"),
        (text.replace('"shape": [1, 5]', '"shape": [2, 5]'), "damaged"),
    ]:
        root.write_text(changed)
        with pytest.raises(flaplog.DatasetError, match=message):
            flaplog.open(root.parent)


def test_episodes_check_their_shapes_and_select(make_episodes):
    episodes = make_episodes([3, 4, 5])
    assert episodes.select([True, False, True]).length.tolist() == [3, 5]
    assert episodes.select([2]).seed == episodes.seed[2]
    assert len(episodes.select([])) == 0
    for length, message in [([3, 6], "up to 6 rows"), ([0, 1], "one row"), ([1], "one shape")]:
        with pytest.raises(ValueError, match=message):
            flaplog.Episodes({"time": np.zeros((2, 5))}, length, ["", ""], [0, 0])


def test_screening_gives_the_first_reason_from_valid_rows():
    names = "flow_speed_left", "flow_speed_right", "cz_total"
    channels = {name: np.ones((7, 300)) for name in names} | {"action": np.ones((7, 300, 2))}
    for values in channels.values():
        values[0, 288:], values[0, 290:] = 99, np.nan  # padding
    channels["action"][1, 299, 1] = np.inf
    channels["flow_speed_right"][3, 0] = 20.1
    channels["cz_total"][4, 7] = -5.1
    channels["cz_total"][5, 7] = 5
    channels["cz_total"][6, 0] = np.nan
    episodes = flaplog.Episodes(channels, [288, 300, 287, 300, 300, 300, 9], [""] * 7, range(7))
    limits = flaplog.Screening(max_wing_speed=20, max_load=5)
    reasons = ["", "non_finite", "too_short", "wing_speed", "aggregate_load", "", "non_finite"]
    assert flaplog.screen(episodes, limits).tolist() == reasons
    assert len(flaplog.screen(episodes.select([]), limits)) == 0
    with pytest.raises(ValueError, match="max_load"):
        flaplog.Screening(max_load=np.nan)


def test_the_manual_lists_every_channel_with_its_units():
    manual = (Path(__file__).parents[2] / "docs" / "datasets.md").read_text()
    table = manual.split("## Channels")[1].split("\n## ")[0]

    def expand(name):
        if not (choice := re.search(r"\{(.*?)\}", name)):
            return [name]
        options = (name.replace(choice[0], option, 1) for option in choice[1].split(","))
        return [full for option in options for full in expand(option)]

    listed = {
        name: units
        for pattern, units in re.findall(r"^\| `(.*?)` \| (.*?) \|", table, re.M)
        for name in expand(pattern)
    }
    assert listed == {name: channel.units for name, channel in flaplog.CHANNELS.items()}
