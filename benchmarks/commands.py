"""Whole processes, as a user would time them: start-up, collection, trim; and the force stand."""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np

import flapenv
from flapenv.aero.kinematics import wing_axes

CLI = ("-m", "flapenv.cli.main")
FIRST_STEP = """import gymnasium, flapenv
env = gymnasium.make("FlapKAD-v0"); env.reset(); env.step(env.action_space.sample())"""


def process(*arguments, **environment):
    """Seconds and peak megabytes."""
    began, quiet = time.perf_counter(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        [sys.executable, *arguments], env=os.environ | environment, **quiet
    ) as child:
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, arguments
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def measure():
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        figures["first compile and step s"] = process("-c", FIRST_STEP, NUMBA_CACHE_DIR=folder)[0]
        figures["import to first step s"] = process("-c", FIRST_STEP, NUMBA_CACHE_DIR=folder)[0]
        figures["--help s"] = process(*CLI, "--help")[0]
        for count in (10, 2000, 20_000):
            used = process(*CLI, "collect", f"{folder}/{count}.zarr", "--episodes", str(count))
            figures[f"collect {count} s"], figures[f"collect {count} MB"] = used
    for name in ("ornithopter", "hawkmoth"):
        figures[f"trim {name} s"] = process(*CLI, "trim", name)[0]
    clock = np.arange(10**6) / 1000
    axes = wing_axes(0.5 * np.sin(20 * clock), 0.3 * np.cos(20 * clock))
    for name in ("ornithopter", "hummingbird"):
        wing = flapenv.load_vehicle(name).wing
        flapenv.force_stand(wing, clock[:9], flap=0)
        began = time.perf_counter()
        flapenv.force_stand(wing, clock, *axes, wind=(-5, 0, 0), mirrored=True)
        figures[f"stand, a million samples, {wing.polar} s"] = time.perf_counter() - began
    return figures


if __name__ == "__main__":
    for name, value in measure().items():
        print(f"{name:<48}{value:.4g}")
