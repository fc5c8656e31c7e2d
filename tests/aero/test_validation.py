"""The blade elements against measurements, a vortex lattice and Theodorsen's theory."""

import runpy
from pathlib import Path

import numpy as np
import pytest

CASES = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "validation.py"))


def test_fruit_fly(reference):
    found = CASES["fruit_fly"](reference)
    assert abs(found["mean_lift_ratio"] - 1) < 0.1
    assert min(found["correlation_x"], found["correlation_z"]) > 0.93
    assert found["rms_error"] < 0.25


def test_rotation_timing(reference):
    found = CASES["rotation_timing"](reference)
    assert 1.0 < found["advanced"] < 1.25
    assert 0.4 < found["delayed"] < 0.65


def test_flapping_plate(reference):
    found = CASES["flapping_plate"](reference)
    assert found["correlation"] > 0.98
    assert abs(found["std_ratio"] - 1) < 0.3


def test_lift_follows_the_vortex_lattice():
    errors = CASES["lattice_cases"]()
    assert len(errors) == 5
    assert max(lift for lift, _ in errors.values()) < 0.2


@pytest.mark.parametrize("reduced_frequency", [0.02, 0.1, 0.25, 0.5])
def test_theodorsen(reduced_frequency):
    ratios = CASES["theodorsen"](reduced_frequency)
    assert np.abs(np.abs(ratios) - 1).max() < 0.05
    assert np.abs(np.angle(ratios, deg=True)).max() < 5
