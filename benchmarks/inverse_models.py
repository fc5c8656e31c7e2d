"""The shipped controller against FlapKAD's inverse models, as controllers on FlapKAD-v0.

    python benchmarks/inverse_models.py DATA.zarr CHECKPOINT...

An inverse model takes no goal, so it is asked for a whole flight, in two ways:

- On the env's references: the nominal stroke's flight, with the reference added to its vertical
  velocity, and the force for that to its coefficients.
- On the dataset's test flights: each flight as it was logged. The shipped controller is given only
  its vertical velocity.
"""

import argparse
import warnings

import numpy as np

import flapenv
import flaplog
from flapenv.make import VectorEnv
from flapenv.workflows.evaluate import FIRST_SEED
from flapenv.workflows.train_control import tracking

ENVS, ROWS = 32, 470


def wanted_flights():
    """(envs, rows, 4): cz_left, cz_right, cz_total and vertical_velocity."""
    envs = VectorEnv("FlapKAD-v0", ENVS, action="wingbeat", control_rate=220.32)
    seen = [envs.reset(seed=FIRST_SEED)[0]]
    reference, vehicle = envs.core.task.reference.copy(), envs.vehicle
    seen += [envs.step(np.zeros((ENVS, 11)))[0] for _ in range(ROWS - 1)]
    flights = np.stack(seen, axis=1)[..., 4:8]
    unit = vehicle.air.density * vehicle.stroke.speed**2 * vehicle.wing.area
    extra = vehicle.mass * np.gradient(reference, envs.dt, axis=1) / unit
    flights[..., 3] -= flights[..., 3].mean(axis=1, keepdims=True)
    return flights + np.stack([extra / 2, extra / 2, extra, reference], axis=2)


def errors(source, flight, seeds=None, **keywords):
    envs = VectorEnv("FlapKAD-v0", ENVS, **keywords)
    options = {} if source == "inverse" else {"flight": flight}
    found = tracking(envs.core, flapenv.controller(source, envs, **options), seeds)
    return found["rms_error"], found["beat_mean_rms_error"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data")
    parser.add_argument("checkpoints", nargs="+")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", ".*whole windows only")
    data, wanted = flaplog.open(args.data), wanted_flights()
    whole = (data["split"].values == "test") & (data["length"].values == ROWS)
    logged = data.isel(episode=np.flatnonzero(whole)[:ENVS])
    replay = {"seeds": logged["seed"].values, "reference": logged["vertical_velocity"].values}
    print("RMS m/s, then of wingbeat means: on the env's references; on the test flights")
    for source in ("inverse", *args.checkpoints):
        figures = (*errors(source, wanted), *errors(source, logged, **replay))
        print(*(f"{figure:7.3f}" for figure in figures), source, flush=True)
