"""Instruments' own formats, times in workbooks, and which file goes with which."""

import pickle
import struct
import sys
from pathlib import Path

import h5py
import nptdms
import numpy as np
import openpyxl
import pytest

import flaplog
from flaplog.importing import import_files

LVM = (Path(__file__).parents[1] / "data/tables/lvm-segments/input.lvm").read_text()
TIME, LIFT = np.arange(20) / 100, 2 + np.cos(np.arange(20) / 3)
NEWTONS = {"columns": {"force_total_z": "Lift"}}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(files, /, **mapping):
    import_files(files, out := f"{len([*Path().iterdir()])}.zarr", mapping)
    return flaplog.open(out).load()


def save(name, text):
    Path(name).write_text(text)
    return name


def close(found, expected):
    np.testing.assert_allclose(np.squeeze(found), expected, rtol=1e-6, atol=1e-9)


def test_labview_s_real_files(reference):
    folder = reference / "lab-files"
    data = load(folder / "labview-no-clock.lvm", columns={"force_total_z": "Excitation (Trigger)"})
    close(data.time, 3.90625e-5 * np.arange(10))
    close(data.force_total_z[0, 0], 0.914018)
    data = load(folder / "labview-empty-channels.lvm", columns={"extra_volts": "Dev0/Ai2"})
    close(data.time, np.arange(7) / 1000)
    close(data.extra_volts[0, 0], 7.254639)


def test_labview_s_segments_and_units_and_no_pickle():
    class Payload:
        def __reduce__(self):
            return Path("ran").mkdir, ()

    save("a.lvm", LVM.replace("Newtons", "mN"))
    Path("a.lvm.pkl").write_bytes(pickle.dumps(Payload()))
    close(load("a.lvm", **NEWTONS).force_total_z, (1 + np.arange(12) / 10) / 1000)
    assert not Path("ran").exists()
    again = LVM[: LVM.rindex("Channels")]
    again += again[again.index("Channels") :]
    assert load(save("b.lvm", again), **NEWTONS).length.values.tolist() == [6, 6]
    with pytest.raises(ValueError, match="segments differ"):
        load(save("c.lvm", LVM.replace("Newtons", "mN", 1)), **NEWTONS)
    with pytest.raises(ValueError, match="different clocks"):
        load(save("d.lvm", LVM.replace("Delta_X\t0.001", "Delta_X\t0.002")), **NEWTONS)


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "lvm_read", None)
    with pytest.raises(ValueError, match=r"needs lvm_read: pip install 'flapenv\[formats\]'"):
        load(save("a.lvm", LVM))


def test_tdms_gives_each_group_s_clock_and_units():
    with nptdms.TdmsWriter("a.tdms") as file:
        for part in np.split(1000 * LIFT, 2):
            timing = {"wf_increment": 0.01, "wf_start_offset": 0.0, "unit_string": "mN"}
            file.write_segment([nptdms.ChannelObject("Cell", "Lift", part, timing)])
        file.write_segment([nptdms.ChannelObject("Cell", "Heat", TIME[:3], {"wf_increment": 2.0})])
    with pytest.raises(ValueError, match="'Cell/Lift', 'Cell/Heat'"):
        load("a.tdms", **NEWTONS)
    data = load("a.tdms", sheet="Cell/Lift", **NEWTONS)
    close(data.time, TIME)
    close(data.force_total_z, LIFT)


def test_matlab_7_3_is_read_as_older_versions_are():
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        log = file.create_group("log")
        log.attrs["MATLAB_class"] = np.bytes_("struct")
        # MATLAB stores an array transposed.
        for name, values in {"t_s": TIME[None], "loads": np.array([0 * LIFT, LIFT])}.items():
            log.create_dataset(name, data=values).attrs["MATLAB_class"] = np.bytes_("double")
    with Path("a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    data = load("a.mat", columns={"cz_total": {"array": "log.loads", "column": 2}})
    close(data.time, TIME)
    close(data.cz_total, LIFT)


def test_px4_s_topics_are_joined_in_our_axes():
    def message(kind, payload):
        return struct.pack("<HB", len(payload), ord(kind)) + payload

    topics = {"local": ("float y;float z;", [TIME, -LIFT]), "motors": ("float[2] u;", [TIME, TIME])}
    log = b"ULog\x01\x12\x35\x01" + bytes(8)
    for name, (fields, _) in topics.items():
        log += message("F", f"{name}:uint64_t timestamp;{fields}".encode())
    for i, (name, (_, columns)) in enumerate(topics.items()):
        log += message("A", struct.pack("<BH", 0, i) + name.encode())
        for k, row in enumerate(np.transpose(columns)):
            log += message("D", struct.pack("<HQff", i, 5_000_000 + 10_000 * k, *row))
    Path("a.ulg").write_bytes(log)
    columns = {f"position_{axis}": {"column": axis, "unit": "m"} for axis in "yz"}
    columns["action_motor"] = {"column": "u[1]", "range": [0, 1]}
    data = load("a.ulg", sheet=["local", "motors"], columns=columns)
    close([data.time, data.position_y, data.position_z], [TIME, -TIME, LIFT])
    close(data.action[0, 1:], 2 * TIME[:-1] - 1)


@pytest.mark.parametrize(
    ("day", "style"), [(0.4, "hh:mm:ss"), (45000.99999, "yyyy-mm-dd hh:mm"), (1.5, "[h]:mm:ss")]
)
def test_a_workbook_s_times_keep_their_microseconds(day, style):
    book = openpyxl.Workbook()
    book.active.append(["Time", "cz_total"])
    for i, lift in enumerate(LIFT):
        book.active.append([day + (0.862 + i / 4000) / 86400, lift])
        book.active.cell(i + 2, 1).number_format = style
    book.save("a.xlsx")
    data = load("a.xlsx")
    assert data.attrs["sample_period"] == pytest.approx(1 / 4000, rel=1e-3)
    close(data.cz_total, LIFT)


def series(name, channel, value=1):
    Path(name).parent.mkdir(exist_ok=True)
    return save(name, f"t_s,{channel}\n" + "".join(f"{time},{value}\n" for time in range(3)))


@pytest.mark.parametrize(
    ("motion", "force", "marks"),
    [
        ("motion_{}.csv", "nano17_{}.csv", "12"),
        ("motion_{}.csv", "nano17_0{}_2025.csv", "12"),
        ("motion_{}.csv", "force-{}.csv", "ab"),
        ("run{}/motion.csv", "run{}/force.csv", "12"),
    ],
)
def test_files_are_never_joined_against_their_names(motion, force, marks):
    motions = [series(motion.format(mark), "cz_left", i) for i, mark in enumerate(marks)]
    forces = [series(force.format(mark), "cz_right", i) for i, mark in enumerate(marks)]
    close(load(motions + forces).cz_right[:, 0], [0, 1])
    with pytest.raises(ValueError, match="would be joined"):
        load(motions + forces[::-1])


@pytest.mark.parametrize(
    "rule",
    [
        {"axes": ["forward", "right", "down"]},
        {"axes": ["forward", "up", "right"]},
        {"columns": {"force_total_z": {"column": 2, "sign": -1}}},
    ],
)
def test_a_file_that_a_pattern_misses_does_not_keep_other_conventions(rule):
    files = [series(name, "force_total_z_N") for name in ("force_1.csv", "force-2.csv")]
    with pytest.raises(ValueError, match=r"force-2\.csv matches no pattern"):
        load(files, files={"force_*": rule})
    load([files[0], series("motion.csv", "cz_left")], files={"force_*": rule})
