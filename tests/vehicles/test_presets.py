"""The presets of real robots against what is published of them."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import flapenv
from flapenv.vehicles.numbers import with_numbers

CASES = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "robots.py"))


@pytest.mark.parametrize(
    ("name", "mass", "area"),
    [
        ("purdue-hummingbird", 12.448e-3, 70e-3 * 21.21e-3),
        ("robobee", 100e-6, 54.4e-6),
        ("tailed-ornithopter", 0.904, 0.182),
        ("dragonfly", 0.62e-3, 380e-6),
    ],
)
def test_mass_and_wing_area_are_the_published_ones(name, mass, area):
    vehicle = flapenv.load_vehicle(name)
    assert (vehicle.mass, vehicle.wing.area) == pytest.approx((mass, area), rel=0.03)


def test_purdues_hummingbird_is_predicted():
    found = CASES["purdue"]()
    assert found["hover_volts"] == pytest.approx(9.3, rel=0.15)
    assert found["thrust_at_9.5_volts"] == pytest.approx(0.11, rel=0.25)
    assert found["thrust_at_16_volts"] == pytest.approx(0.225, rel=0.2)


def test_the_flapper_has_its_fitted_thrust_and_drag():
    found = CASES["flapper"]()
    assert found["hover_hz"] == pytest.approx(12.9, rel=0.15)
    assert [found["slope"], found["drag_z"]] == pytest.approx([0.08, 1.0], 0.1)
    # These two are predicted, and the manual says that they fall short by about a half.
    assert 0.4 < found["drag_x"] / 4.2 < 1.3 and 0.5 < found["drag_y"] / 2.7 < 1.3


@pytest.mark.parametrize("height", [0.046, 0.05, 0.055])  # about the preset's estimate
def test_the_flapper_flies_under_its_firmware(examples, height):
    robot = with_numbers(flapenv.load_vehicle("flapper"), {"links.arm.position.2": height})
    fly = runpy.run_path(str(examples / "flapper_firmware.py"))["fly"]
    flight = fly([(15, 15, 45), (0, 0, 0)], seconds=2.5, vehicle=robot)
    (roll, pitch, yaw), level = flight[:, -600:].mean(axis=1)
    # Its loops have no integral, so the drag of flight leaves a part of the tilt undone.
    assert 5 < roll < 15 and 5 < pitch < 15 and yaw == pytest.approx(45, abs=3)
    assert np.abs(level).max() < 3 and np.abs(flight[..., :2]).max() < 25
    assert flight[:, -600:, 2].std(axis=1).max() < 1  # the heading has settled


def test_the_robobees_stroke_is_predicted_at_six_voltages(reference):
    found = CASES["robobee"](reference)
    assert found["predicted_rms_error"] < 0.12 and found["worst_resonance_error_hz"] <= 10


def test_the_tailed_ornithopter_trims_within_its_measured_flight():
    found = CASES["trimmed"]("tailed-ornithopter")
    assert 3.5 < found["beat_hz"] < 4.9 / 1.06 and 12 < found["pitch_deg"] < 28


@pytest.mark.parametrize("name", CASES["ROBOTS"])
def test_the_classic_controller_holds_each_in_gusts(name):
    found = CASES["in_gusts"](name, episodes=8)
    assert found["survived"] == 1 and found["rms_error_wing_lengths"] < 1


@pytest.mark.parametrize("name", ["dragonfly", "fruit-fly"])
def test_insects_hover_on_a_plausible_power(name):
    """Above the ideal of momentum theory, and within what flight muscle gives: some 200 W a kg,
    in a third of the body.
    """
    vehicle = flapenv.load_vehicle(name)
    disc = np.pi * vehicle.wing.length**2
    ideal = 9.81 * np.sqrt(vehicle.weight / (2 * vehicle.air.density * disc))
    assert 1.5 * ideal < CASES["trimmed"](name)["aerodynamic_watts_a_kg"] < 65
