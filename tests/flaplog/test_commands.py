import warnings

import numpy as np
import pytest

import flaplog
from flaplog import tables
from flaplog.text_tables import read_table

HEADER = "time_s,flap_deg,twist_deg\n"
ROWS = "0,30.5,-10.25\n0.01,20.5,5.25\n0.02,-10.5,15.25\n0.03,-40.5,20.25\n"
CLEAN = HEADER + ROWS
FLAP, TWIST = np.radians([[30.5, 20.5, -10.5, -40.5], [-10.25, 5.25, 15.25, 20.25]])


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "motion.csv").write_bytes(text.encode())
        return flaplog.read_commands(tmp_path / "motion.csv")

    return read


def table(header, *columns):
    rows = np.column_stack(columns).tolist()
    return "\n".join([header, *(",".join(map(repr, row)) for row in rows), ""])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.upper().replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   ").replace(".", ","),
        CLEAN.replace(",", " , ").replace("-", "\u2212"),
        CLEAN.replace("\n", ",\n,,,\n\n"),
        '"' + CLEAN.replace(",", '","').replace(".", ",").replace("\n", '"\n"')[:-1],
        'Run 7, 5" wing, left rig\nRate,100\n\n' + CLEAN,
        "# " + CLEAN.replace("\n", "\n# a note, 1, 2, 3\n"),
        "Time (s) Flap (deg) Twist [°]\n" + ROWS.replace(",", " "),
        "t [sec],flapAngleDeg,Twist angle in degrees\n" + ROWS,
        "time,flap,twist\ns,deg,deg\n" + ROWS,
        HEADER + "s,-,-\n" + ROWS,
        "note," + HEADER + "".join(f'"a, b",{row}\n' for row in ROWS.split()),
        table("twist_rad,time_ms,flap_rad", TWIST, 1.7e12 + np.arange(0, 40, 10), FLAP),
        table(
            "time_s,Left flap (rad),flap_R_rad,twist_rad,twist_command_rad",
            *(np.arange(4) / 100, FLAP, -FLAP, 0 * TWIST, TWIST),
        ),
    ],
)
def test_every_spelling_gives_the_same_commands(read, text):
    time, angles = read(text)
    np.testing.assert_allclose(time, [0, 0.01, 0.02, 0.03], rtol=1e-12)
    assert list(angles) == ["flap_left", "twist_left", "flap_right", "twist_right"]
    np.testing.assert_allclose(list(angles.values()), [FLAP, TWIST, -FLAP, TWIST], rtol=1e-12)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("flap_deg", "flap"), "column 'flap': the name gives no unit"),
        (CLEAN.replace("time_s", "time"), "column 'time': the name gives no unit"),
        (CLEAN.replace("flap_deg", "flap_rad"), "'flap_rad', row 2: 30.5 .* degrees"),
        (CLEAN.replace("flap_deg", "flap_left_deg"), "no flap_right column"),
        (CLEAN.replace("twist_deg", "flap_left_deg"), "with and without a side"),
        (CLEAN.replace("twist_deg", "Flap (deg)"), "same quantity"),
        (CLEAN.replace("twist_deg", "pitch_deg"), "no twist column .*'pitch_deg'"),
        (ROWS, "no time column"),
        ("Title\n\n" + CLEAN.replace("0.02", "\n0.005"), "'time_s', row 7: time runs backwards"),
        (CLEAN.replace("0.02", "0.01"), "row 4: time stands still"),
        (CLEAN.replace("0.03", "0.3"), "row 5: time has a gap"),
        (CLEAN.replace("20.5", "NaN"), "'flap_deg', row 3: the value is missing"),
        (CLEAN.replace("20.5", "inf"), "'flap_deg', row 3: 'inf'"),
        (CLEAN.replace("0.01", "#DIV/0!"), "'time_s', row 3: '#DIV/0!'"),
        (CLEAN.replace("30.5,-10.25", ","), "'flap_deg', row 2: the value is missing"),
        (CLEAN.replace("-40.5,20.25", "-4"), "row 5: it has fewer cells"),
        (CLEAN.replace(".", ","), "decimal commas"),
        (CLEAN.replace("5.25", "5,25", 1), "row 3: it has more cells"),
        (CLEAN.replace("5.25", "5,2,5", 1), "row 3: it has more cells"),
        (CLEAN.replace(",", ";").replace(".", ",").replace("0,03", "1.000"), "row 5: .*'1.000'"),
        (HEADER + "0,1,2\n", "at least two rows"),
        (HEADER, "no data"),
        ("", "no data"),
        ("PK\3\4\0\0", "not text in UTF-8"),
    ],
)
def test_a_fault_is_named_with_its_place(read, text, message):
    with pytest.raises(ValueError, match=rf"motion\.csv.*{message}"):
        read(text)


@pytest.mark.parametrize(
    ("text", "rows", "message"),
    [
        (CLEAN + "0.04,-3", 4, "dropped 1 row, the last"),
        (CLEAN + "0.04,-30.5,-", 4, "dropped 1 row, the last"),
        (CLEAN + "0.04,-30.5,2", 4, "dropped 1 row, the last, as 2 at its end"),
        (CLEAN + "End of data\n", 4, "dropped 1 row.* at row 6"),
        (CLEAN + "0.05,1,2\n", 5, "row 6: time skips a sample"),
    ],
)
def test_doubts_are_said_aloud(read, text, rows, message):
    with pytest.warns(flaplog.TableWarning, match=message):
        assert len(read(text)[0]) == rows


def test_radians_declared_as_degrees_are_refused_and_a_small_motion_is_not(read):
    with pytest.raises(ValueError, match="radians declared as degrees"):
        read(table(HEADER.strip(), range(4), FLAP, TWIST))
    small = np.divide(FLAP, 100)
    angles = read(table("t_s,flap_rad,twist_rad", range(4), small, small))[1]
    np.testing.assert_allclose(angles["flap_left"], small)


def test_equal_flaps_are_read_only_once_their_signs_are_declared(read, tmp_path):
    with pytest.raises(ValueError, match="one wing rises as the other falls"):
        read(table("t_s,flap_l_rad,flap_r_rad,twist_rad", range(4), FLAP, FLAP, TWIST))
    for flap, sign in (("unmirrored", -1), ("mirrored", 1)):
        angles = flaplog.read_commands(tmp_path / "motion.csv", flap)[1]
        np.testing.assert_allclose(angles["flap_right"], np.multiply(sign, FLAP))


def test_an_oversized_file_is_refused(read, monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 10)
    with pytest.raises(ValueError, match="over the limit"):
        read(CLEAN)


def test_a_mangled_file_gives_a_sound_result_or_names_itself(read):
    rng, messages = np.random.default_rng(0), []
    for _ in range(300):
        text = list(CLEAN)
        for place in rng.integers(len(text), size=rng.integers(1, 6)):
            text[place] = rng.choice(["", *',;\t "#\n\r.-e9x'])
        try:
            with warnings.catch_warnings(action="ignore", category=flaplog.TableWarning):
                time, angles = read("".join(text))
        except ValueError as error:
            messages.append(str(error))
        else:
            assert (np.diff(time) > 0).all()
            assert np.isfinite([time, *angles.values()]).all()
    assert all("motion.csv" in message for message in messages)


def test_a_robot_wing_s_run_matches_its_arrays(reference):
    time, angles = flaplog.read_commands(reference / "robot-wing-motion" / "run-000.csv")
    with np.load(reference / "robot-wing-motion" / "runs.npz") as runs:
        np.testing.assert_allclose(angles["flap_left"], runs["stroke"][0], atol=1e-6)
    np.testing.assert_allclose(time, np.arange(470) / 25)


def test_a_cut_flight_log_keeps_its_whole_rows(reference):
    with pytest.warns(flaplog.TableWarning, match="cut short"):
        log = read_table(reference / "lab-files" / "flight-log-cut.csv")
    assert np.shape(log.columns) == (20, 299)
