"""Files as laboratories save them: each gives the right numbers, or an error with the cause."""

import contextlib
import csv
import io
import warnings
from pathlib import Path

import numpy as np
import pytest

import flaplog
from flaplog.importing import import_files
from flaplog.text_tables import read_table
from flaplog.units import size_in_name

SAMPLES = Path(__file__).parents[1] / "data" / "tables"
SIX = np.arange(6)
LIFT = "time_s,force_total_z_N\n0,1.5\n0.1,2.5\n0.2,3.5\n0.3,4.5\n"
FORCES = [1.5, 2.5, 3.5, 4.5]


@pytest.fixture
def load(tmp_path):
    def load(content, mapping=None, **keys):
        if not isinstance(file := content, Path):
            file = tmp_path / "a.csv"
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        with warnings.catch_warnings(action="ignore", category=flaplog.TableWarning):
            import_files(
                file, out := tmp_path / f"{len([*tmp_path.iterdir()])}.zarr", mapping or keys
            )
        return flaplog.open(out).isel(episode=0)

    return load


def sample(name):
    (file,) = (path for path in (SAMPLES / name).iterdir() if path.name != "map.toml")
    return file, next((SAMPLES / name).glob("map.toml"), None)


@pytest.mark.parametrize(
    ("name", "channel", "expected"),
    [
        ("tab-title-spaced-name", "force_total_x", [1] * 8),
        ("micro-sign-force", "force_total_z", 1e-6 * (10 + SIX)),
        ("summary-footer", "force_total_z", 1 + SIX / 10),
        ("mocap-zero-dropout", "position_x", 1 + np.arange(12) / 100),
        ("ned-euler-yaw", "attitude_z", [np.sin(np.radians(-15))] * 6),
        ("lvm-segments", "force_total_z", 1 + np.arange(12) / 10),
        ("vicon-numeric-names", "force_total_z", 1 + np.arange(10) / 10),
        ("openfoam-brackets", "force_total_z", [3] * 6),
    ],
)
def test_a_sample_gives_its_numbers(load, name, channel, expected):
    np.testing.assert_allclose(load(*sample(name))[channel], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("space-missing-cell", "row 5: it has fewer cells"),
        ("scaled-unit", r"10\^-3 N.*no unit that is known"),
        ("thousands", "row 3: the mark in '1,250' could set off thousands or decimals.* decimal"),
        ("empty-row-no-clock", "row 5: it holds no number"),
    ],
)
def test_an_unclear_sample_is_refused(load, name, message):
    with pytest.raises(ValueError, match=message):
        load(*sample(name))


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (LIFT + "Mean,3\nStd. dev.,1.1\n,4\n", {}),
        (LIFT + "\nCount\t4\nEnd\n", {}),
        (LIFT.replace("0.2,", "time_s,force_total_z_N\n0.2,"), {}),
        (LIFT.replace("0.2,", "0.1,2.5\n0.2,"), {}),
        (LIFT.replace("_N\n", "\n,N\n"), {}),
        ("Rate,10\nGain,2\n" + LIFT, {}),
        (LIFT.replace("_N\n", "_N\n0.2\noffset,7\n"), {"skip_rows": 2}),
        ("".join(f"Gain {i}: 2\n" for i in range(20)) + LIFT, {}),
        ("wing,force_total_z_N\na,1.5\na,2.5\na,3.5\na,4.5\nMean,3\n", {"rate_hz": 10}),
        ("10,2\n" + LIFT, {"header_row": 2}),
        (
            LIFT.replace("_N", "_N,note"),
            {
                "header_row": 0,
                "columns": {
                    "time": {"column": 1, "unit": "s"},
                    "force_total_z": {"column": 2, "unit": "N"},
                },
            },
        ),
        ('t_s,force_total_z_mN\n0,"1,500"\n1,"2,500"\n2,"3,500"\n3,"4,500.0"\n', {"decimal": "."}),
        ("t_s;force_total_z_N\n0;1,500\n1;2,500\n2;3,500\n3;4,500\n", {"decimal": ","}),
        ("t_s;force_total_z_N\n0;1,500\n0,1;2,500\n0,2;3,500\n0,3;4,500\n", {}),
        ("force_total_z_N\n\n1.5\n\n2.5\n\n3.5\n\n4.5\n", {"rate_hz": 10}),
        ("force_total_z_N\n1.5\n# paused\n2.5\n3.5\n4.5\n\n", {"rate_hz": 10}),
        (
            LIFT.replace("force_total_z_N", "Fz (V)"),
            {"columns": {"force_total_z": {"column": "Fz", "scale": 1}}},
        ),
    ],
)
def test_notes_summaries_and_settled_doubts_change_nothing(load, text, keys):
    np.testing.assert_allclose(load(text, **keys).force_total_z, FORCES, rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        (LIFT.replace("\n0", "\n7,0"), {}, "has 2 name.s., but row 2 has 3 cells.*header_row"),
        (LIFT.replace("time_s,", "time_s,Air,"), {}, "has 3 name.s., but row 2 has 2 cells"),
        ("t_s,cz_left,T\n0,1,20\n1,20\n2,1,20\n", {}, "row 3: it has fewer cells"),
        ("t_s,cz_left,T\n0,1,20,\n1,20,\n2,1,20,\n", {}, "row 3: it has fewer cells"),
        ("t_s,cz_left,T\n0,1,5,2,0\n1,2,2\n2,1,2\n3,1,2\n", {}, "row 2: it has more cells"),
        (LIFT.replace("0.2,", "force_total_z_N,time_s\n0.2,"), {}, "row 4: another header"),
        ("n,cz_left\n1,1\n2,2\nMean,1.5\n3,3\n", {"rate_hz": 1}, "row 4: 'Mean' is not"),
        ("cz_left\n1\n2\n\n3\n", {"rate_hz": 1}, "row 4: it holds no number"),
        ('cz_left\n950\n"1,250"\n980\n970\n', {"rate_hz": 1}, "thousands or decimals"),
        ("t_s;cz_left\n0;950\n1;1.251\n", {}, "thousands or decimals"),
        ("t_s\tcz_left\n0\t1,251\n1\t2,100\n", {}, "thousands or decimals"),
        (LIFT.replace("_N\n", "_N\ns,mN\n"), {}, r"_N \(mN\).*no unit that is known"),
        (LIFT.replace("_N", " (daN)"), {}, "daN.*no unit that is known"),
        (LIFT.replace("force_total_z_N", "cz_total (%)"), {}, "no unit that is known"),
        (
            LIFT.replace("_N", "_mN"),
            {"columns": {"force_total_z": {"column": 2, "scale": 0.001}}},
            "say which with unit",
        ),
        (LIFT, {"columns": {"moment_total_z": {"column": 2, "unit": "N/m"}}}, "cannot be in 'N/m'"),
        ("t_s\tcz_left\n0\t(2.5)\n1\t1.5\n2\t1.5\n", {}, r"row 2: '\(2.5\)' is not"),
        ("t_s\tcz_left\n0\t950\n1\t1 250\n2\t1 300\n3\t1 350\n", {}, "row 3: '1 250' is not"),
        (LIFT.replace("0,1.5", "about 0,1.5"), {}, "row 2: 'about 0' is not"),
        ("time,cz_left\n1/2/2025 9:00:00,1\n1/2/2025 9:00:01,2\n", {}, "the day and the month"),
        (LIFT.replace("_N\n", "_N\n,x1000\n"), {}, "x1000.*no unit that is known"),
        (LIFT.encode() + b"\x81\n", {}, "not text in UTF-8 or Windows-1252"),
    ],
)
def test_where_two_readings_fit_the_cause_is_named(load, text, keys, message):
    with pytest.raises(ValueError, match=message):
        load(text, **keys)


@pytest.mark.parametrize(
    ("si", "expected", "names"),
    [
        ("N", 1, ["Fz_N", "Fz/N", "Fz [N]", "Fz(N)", "Fz 2 N", "Lift in newtons", "Fz (wing) (N)"]),
        ("N", 1e-3, ["Fz_mN", "FZ (MN)", "Fz_mN (left)", "Fz_mN (mN)"]),
        ("N", 1e-6, ["Fz (\u00b5N)", "Fz_\u03bcN"]),
        ("N", 1e3, ["Fz (kN)"]),
        (
            "N",
            None,
            ["Fz", "Fz (10^-3 N)", "Fz x1000 (N)", "Fz_1e-3_N", "Fz (N/1000)", "Fz (0.1 N)"],
        ),
        ("N", None, ["Fz (?N)", "Fz_\ufffdN", "Fz (Âµ N)", "Fz (-N)", "Fz_micro_N", "Fz_N (V)"]),
        ("N", None, ["Fz (10⁻³ N)", "Fz_mV/N", "Fz (N/m)", "Fz (N m)", "Fz_N_m", "Fz (N²)"]),
        ("N m", 1e-3, ["Tz (N·mm)", "Tz_N_mm", "Tz [mN-m]", "Tz (N*mm)", "Tz_Nmm"]),
        ("N m", None, ["Tz (N/m)", "Tz (N m^-1)", "Tz_N_per_m", "Tz (m)"]),
        ("m", None, ["x (m/s)", "x_N_m", "x (1/m)", "x_per_m", "x (µm)"]),
        ("m/s", 1, ["u_m_s", "u (m/s)", "u [m s^-1]", "u (m s⁻¹)", "u_m/s"]),
        ("m/s2", 1, ["a (m/s^2)", "a (m/s²)", "a_m_s2", "a (m s-2)"]),
        ("s", 1e-3, ["t_ms", "t/ms", "timeMillis", "t_ms_raw"]),
        ("s", None, ["u_m_s", "u (m/s)", "t (1/s)", "t (0.1 s)", "rate_rad_s", "t_10_ms"]),
        (
            "rad",
            None,
            ["rate_deg_s", "rate (deg/s)", "rate_deg_per_s", "T (°C)", "T_deg_C", "a (0.01 deg)"],
        ),
    ],
)
def test_a_unit_is_understood_whole_or_not_at_all(si, expected, names):
    assert {name: size_in_name(name, si) for name in names} == dict.fromkeys(names, expected)


def test_any_way_of_saving_gives_the_same_table_and_a_lost_cell_never_shifts_one(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "a.txt"
    titles = ["Run 3 at 12 Hz", "Rig 2, 14 March", "Rate: 100", "", "# 1 2 3", "5 7"]
    for _ in range(150):
        separator = rng.choice([*"\t;|, "])
        decimal, width = rng.choice([*".,"]), rng.integers(3, 6)
        values = rng.normal(0, 30, (rng.integers(4, 9), width)).round(2)
        names = ["t (µs)", "Air speed", "Angle (°)", "7", "Fz"][:width]
        rows = [[repr(x).replace(".", decimal) for x in row] for row in values.tolist()]
        if broken := rng.random() < 0.3:
            del rows[rng.integers(len(rows) - 1)][rng.integers(width)]
        text = io.StringIO(newline="")
        text.writelines(f"{title}\n" for title in rng.choice(titles, rng.integers(4)))
        ending = rng.choice(["\n", "\r\n"])
        csv.writer(text, delimiter=separator, lineterminator=ending).writerows([names, *rows])
        path.write_bytes(text.getvalue().encode(rng.choice(["utf-8-sig", "cp1252", "utf-16"])))
        with pytest.raises(ValueError, match="fewer cells") if broken else contextlib.nullcontext():
            table = read_table(path)
            assert table.names == names
            np.testing.assert_allclose(np.transpose(table.columns), values)


def test_a_mapped_name_is_found_in_capitals(load):
    columns = {"time": {"column": "timeTick", "unit": "s"}}
    assert list(load(LIFT.replace("time_s", "TIMETICK"), columns=columns).force_total_z) == FORCES


def test_a_lone_column_may_be_named_in_words(tmp_path):
    (file := tmp_path / "trace.csv").write_text("Compute time (ms)\n0.5\n0.75\n1\n")
    table = read_table(file)
    assert (table.names, table.columns[0].tolist()) == (["Compute time (ms)"], [0.5, 0.75, 1])


@pytest.mark.parametrize("cell", ["#DIV/0!", "about 1"])
def test_a_spoilt_first_sample_is_neither_the_header_nor_its_units(load, cell):
    rows = [f"2025-03-14 09:26:5{k},{k or cell}\n" for k in range(5)]
    with pytest.raises(ValueError, match=f"'force_total_z_N', row 2: '{cell}' is not"):
        load("".join(["time,force_total_z_N\n", *rows]))


def test_labview_s_lines_may_end_in_spaces(load, tmp_path):
    file, mapping = sample("lvm-segments")
    (spaced := tmp_path / "a.lvm").write_text(file.read_text().replace("\n", "  \n"))
    np.testing.assert_allclose(load(spaced, mapping).force_total_z, 1 + np.arange(12) / 10, 1e-6)
