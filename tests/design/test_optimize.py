"""`flapenv optimize`, and the butterfly."""

import json

import numpy as np
import pytest

import flapenv
from flapenv.cli.main import main
from flapenv.design.families import StrokeFamily, butterfly_family, vehicle_family
from flapenv.design.optimize import optimize
from flapenv.design.optimize_command import describe
from surrogates.wingbeat import WingbeatModel
from surrogates.wingbeat_cycles import read_cycles

WAVE = np.cos(2 * np.pi * np.arange(32) / 32)


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper") / "study"
    return folder, optimize(out=folder, epochs=20_000)


def command(capsys, *words):
    code = main(["optimize", *map(str, words)])
    return code, *capsys.readouterr()


def test_the_butterfly_has_the_papers_measurements():
    butterfly = flapenv.load_vehicle("butterfly")
    wing = butterfly.wing
    found = butterfly.mass, wing.area, wing.length, wing.mean_chord, wing.aspect_ratio
    assert found == pytest.approx((350e-6, 925e-6, 0.04604, 0.02011, 2.29), rel=0.002)
    units = butterfly_family().units
    reynolds = units["power_W"] / units["force_N"] * wing.mean_chord / 1.455e-5
    assert reynolds == pytest.approx(6130, rel=0.1)


def test_both_readings_of_the_scales_hold_the_measured_stroke():
    whole, fixed = butterfly_family().simulate, butterfly_family(fixed_means=True).simulate
    assert fixed(b=1, w=1) == pytest.approx(whole(b=1, w=1))
    assert np.ptp(fixed(b=0, w=0)[:, 0]) > 5 * np.ptp(whole(b=0, w=0)[:, 0])


@pytest.mark.slow
def test_the_papers_study_reaches_its_scores_and_the_simulator_agrees(paper):
    _, result = paper
    assert [result[key] for key in ("cases", "steps", "outputs", "folds")] == [25, 250, 44, 5]
    sigmoid, relu = result["models"]["sigmoid"], result["models"]["relu"]
    assert (sigmoid["units"], relu["units"]) == (30, 40)
    for name, wanted in zip(result["ceiling"], (0.998, 0.999, 0.999, 0.997), strict=True):
        assert sigmoid["test_on_series"][name]["pooled"] > wanted
        raw = [scores[name]["pooled"] for scores in (relu["test"], sigmoid["test"])]
        assert raw[0] < raw[1] < result["ceiling"][name]["pooled"]
    for goal, key in (("lift", "vertical_force"), ("lift_per_power", "lift_per_power")):
        best = result["best"][goal]
        assert best["simulated"][key] == pytest.approx(best["predicted"][key], rel=0.01)
        assert best["simulated"][key] > 0.999 * best["best_sampled"]


@pytest.mark.slow
def test_its_files_read_back_and_its_page_renders(paper, open_page):
    folder, result = paper
    assert json.loads((folder / "results.json").read_text())["best"] == result["best"]
    cycles, model = (
        read_cycles(folder / "cycles.csv"),
        WingbeatModel.load(folder / "model.safetensors"),
    )
    assert cycles.curves[7] == pytest.approx(butterfly_family().simulate(b=0.5, w=1.0))
    assert model.curves(cycles.parameters) == pytest.approx(cycles.curves, abs=0.1)
    page = open_page(result["report"])
    assert 'data-images="5"' in page and "CFD is not public" in page


def test_a_known_optimum_is_found_between_the_cases(tmp_path):
    def simulate(x):
        return np.column_stack([0 * WAVE, 1 - (x - 0.6) ** 2 + WAVE, WAVE, 1 + x + WAVE])

    best = optimize(StrokeFamily("hill", {"x": (0, 1)}, simulate), tmp_path, grid=8, epochs=1000)[
        "best"
    ]
    assert best["lift"]["parameters"]["x"] == pytest.approx(0.6, abs=0.02)
    assert best["lift_per_power"]["parameters"]["x"] == pytest.approx(1.56**0.5 - 1, abs=0.04)
    assert not best["lift"]["on_boundary"]


def test_the_best_stroke_carries_the_weight_or_none_is_offered(tmp_path):
    def simulate(x):  # lift per power falls as lift rises, so the best just carries the weight
        return np.column_stack([0 * WAVE, x + WAVE, WAVE, x**1.5 + WAVE])

    def study(weight):
        family = StrokeFamily("hover", {"x": (1, 3)}, simulate, weight=weight)
        return optimize(family, tmp_path / str(weight), epochs=300)

    assert 2.2 <= study(2.2)["best"]["lift_per_power"]["simulated"]["vertical_force"] < 2.21
    heavy = study(3.5)
    assert heavy["best"] == {"lift": None, "lift_per_power": None}
    assert "carries the weight of 3.5" in describe(heavy)
    moth = vehicle_family("hawkmoth", {})
    assert moth.weight * moth.units["force_N"] == pytest.approx(1.65e-3 * 9.81, rel=0.01)


def test_own_cycles_stay_text_and_a_power_through_zero_has_no_best_ratio(tmp_path, capsys):
    rows = [f"{x};{k / 32};{x + v};{x - 1 + v}" for x in range(5) for k, v in enumerate(WAVE)]
    path = tmp_path / "cfd.csv"
    path.write_text("\n".join(["<b>$\\x$;phase;lift;power", *rows, ""]))
    code, text, _ = command(capsys, path, "--out", tmp_path / "out", "--epochs", 50)
    assert code == 0 and "has no maximum" in text and "run them in your solver" in text
    assert "<b>" not in (tmp_path / "out" / "report.html").read_text()


def test_a_vehicles_stroke_is_varied_in_three_parameters(tmp_path, capsys):
    vary = "--vary", "amplitude_deg=50:60", "frequency=24:28", "twist_amplitude_deg=40:60"
    options = "--grid", 2, "--epochs", 300, "--out", tmp_path, "--json"
    code, text, _ = command(capsys, "--vehicle", "hawkmoth", *vary, *options)
    most = json.loads(text)["best"]["lift"]["parameters"]
    assert code == 0 and (most["amplitude_deg"], most["frequency"]) == pytest.approx((60, 28))


def test_the_lattice_and_the_blade_elements_give_a_stroke_a_like_mean_lift():
    elements, lattice = (
        vehicle_family("ornithopter", {}, aero).simulate(twist_offset_deg=6).mean(axis=0)
        for aero in ("blade-element", "vortex-lattice")
    )
    assert lattice[1] == pytest.approx(elements[1], rel=0.2)


class Doubled:
    calls = 0

    def reset(self, mask):
        Doubled.calls += 1

    def __call__(self, motion):
        own = motion.blade_element
        return flapenv.Loads(
            2 * own.wing_force, 2 * own.wing_moment, own.tail_force, own.tail_moment
        )


def test_a_plug_in_flies_the_butterfly_and_no_stroke_twice(tmp_path):
    Doubled.calls = 0
    result = optimize(out=tmp_path, aero=Doubled(), grid=2, folds=2, epochs=200)
    most = result["best"]["lift"]
    plain = butterfly_family().simulate(**most["parameters"]).mean(axis=0)
    assert most["simulated"]["vertical_force"] == pytest.approx(2 * plain[1])
    assert "(Doubled)" in result["notes"]
    best = {tuple(each["parameters"].values()) for each in result["best"].values()}
    assert Doubled.calls == len(best | {(0, 0), (0, 2), (2, 0), (2, 2)})


def test_a_costly_study_is_refused_before_it_flies(tmp_path):
    Doubled.calls = 0
    with pytest.raises(ValueError, match="folds must be"):
        optimize(out=tmp_path, aero=Doubled(), folds=99)
    with pytest.raises(ValueError, match="top of a module"):
        optimize(StrokeFamily("own", {"x": (0, 1)}, lambda x: x), tmp_path, workers=2)
    assert not Doubled.calls


@pytest.mark.slow
def test_workers_fly_the_same_strokes_in_the_flow_solver(tmp_path, capsys):
    aero = "navier-stokes:cells=4"
    vary = "--vehicle", "hawkmoth", "--vary", "amplitude_deg=50:70", "--aero", aero
    options = "--grid", 2, "--folds", 2, "--epochs", 50, "--workers", 1, "--out", tmp_path
    assert command(capsys, *vary, *options)[0] == 0
    curves = read_cycles(tmp_path / "cycles.csv").curves
    here = vehicle_family("hawkmoth", {}, aero).simulate(amplitude_deg=70)
    assert curves[1].mean(axis=0) == pytest.approx(here.mean(axis=0), abs=1e-4)
    assert 1.4 < curves[1, :, 1].mean() / curves[0, :, 1].mean() < 2.4  # about (70 / 50) squared


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--vehicle ornithopter", "together"),
        ("--vehicle ornithopter --vary amplitude_deg=10", "NAME=LOW:HIGH"),
        ("--vehicle ornithopter --vary span=1:2", "choose from frequency"),
        ("--vehicle ornithopter --vary speed=5:4", "must rise"),
        ("--vehicle ornithopter --vary amplitude_deg=10:80", "servo.flap.range"),
        ("--grid 100", "number of cases"),
        ("--grid 2", "folds must be"),
        ("--order 0", "order must be"),
        ("missing.csv", "missing.csv"),
        ("cycles.csv --workers 2", "strokes that are simulated"),
        ("--vehicle hawkmoth --vary frequency=20:30 --aero vortex-lattice", "attached"),
    ],
)
def test_bad_requests_name_their_cause_and_leave_nothing(words, message, tmp_path, capsys):
    code, _, error = command(capsys, *words.split(), "--out", tmp_path / "out")
    assert code == 1 and message in error and not (tmp_path / "out").exists()


@pytest.mark.slow
def test_an_earlier_study_is_not_overwritten(paper):
    with pytest.raises(FileExistsError):
        optimize(out=paper[0])
