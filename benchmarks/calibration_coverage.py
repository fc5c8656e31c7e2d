"""How often a calibration's stated uncertainty covers its error, on simulated flights.

    python benchmarks/calibration_coverage.py [VEHICLE...]

Each case is one flight of 10 s, by a vehicle whose two fitted numbers are up to 15% off its file's.
"""

import itertools
import sys
import tempfile
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
from scipy.spatial.transform import Rotation

import flapenv
from flapenv.vehicles.numbers import matching, with_numbers

COLIBRI = str(Path(__file__).parents[1] / "examples" / "robots" / "colibri.toml")
VEHICLES = ["hummingbird", "purdue-hummingbird", "flapper", COLIBRI]
FITS = (("body.mass", "body.inertia.0"), ("wing.coefficients.lift", "body.inertia.1"))
CONDITIONS = ((0.0, False), (1.0, False), (0.5, True))  # the noise in mm, and unlogged gusts
POSE = [*(f"position_{axis}_m" for axis in "xyz"), *(f"attitude_{axis}" for axis in "wxyz")]


def log_flight(folder, vehicle, noise, wind, random):
    """A dataset of one flight, with moving sticks. A mm of noise comes with half a degree."""
    env = gym.make_vec("FlapTrack-v0", 1, vehicle=vehicle, wind=wind, duration=11)
    pilot, engine = flapenv.controller("classic", env), env.core.engine
    observation, _ = env.reset(seed=int(random.integers(2**31)))
    stick, rows = np.zeros(env.action_space.shape), []
    for _ in range(int(10 / env.dt)):
        stick = 0.8 * stick + random.normal(0, 0.03, stick.shape)
        action = np.clip(pilot(observation) + stick, -1, 1).astype(np.float32)
        attitude = Rotation.from_quat(engine.get("attitude"), scalar_first=True)
        attitude *= Rotation.from_rotvec(random.normal(0, noise / 2, 3), degrees=True)
        position = random.normal(engine.get("position"), noise / 1000)
        rows.append(np.hstack([position, attitude.as_quat(scalar_first=True), action])[0])
        observation, _, ended, _, _ = env.step(action)
        if ended.any():
            break
    commands = [f"action_{name}" for name in engine.action_names]
    columns = dict(zip(POSE + commands, np.transpose(rows), strict=True))
    np.savez(folder / "log.npz", time_s=np.arange(len(rows)) * env.dt, **columns)
    mapping = {"columns": {name: {"range": [-1, 1]} for name in commands}}
    flapenv.import_files([folder / "log.npz"], folder / "log.zarr", mapping)
    return folder / "log.zarr"


def misses(name, fit, noise, wind, random):
    """Each parameter's error, in its stated uncertainties."""
    guess = flapenv.load_vehicle(name)
    true = {each: matching(guess, each)[0].value * random.uniform(0.87, 1.15) for each in fit}
    with tempfile.TemporaryDirectory() as scratch:
        data = log_flight(Path(scratch), with_numbers(guess, true), noise, wind, random)
        result = flapenv.calibrate(data, f"{scratch}/new.toml", guess, fit=fit, action="wingbeat")
    for each, found in result["parameters"].items():
        error, stated = found["after"] - true[each], found["uncertainty"] or np.inf
        print(f"  {each:<24}{error / true[each]:+8.2%}, stated {stated / true[each]:.2%}")
        yield abs(error) / stated


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    found = []
    cases = itertools.product(sys.argv[1:] or VEHICLES, FITS, CONDITIONS)
    for seed, (name, fit, (noise, wind)) in enumerate(cases, 200):
        print(f"{Path(name).stem}, {noise} mm of noise{', gusts' * wind}")
        try:
            found += misses(name, fit, noise, wind, np.random.default_rng(seed))
        except ValueError as error:  # the numbers drawn are no body's, or the fit was refused
            print(f"  left out: {error}")
    counts = ", ".join(str(sum(miss <= limit for miss in found)) for limit in (1, 2, 3))
    print(f"Of {len(found)} errors, {counts} are within 1, 2 and 3 stated uncertainties.")
    print(f"The worst is {max(found):.1f} times its uncertainty.")
