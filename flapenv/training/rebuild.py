"""How each shipped model is made."""

import tempfile
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import flaplog
import surrogates
from flapenv import checks
from flapenv.arrays import Floats, Reals, Singles
from flapenv.control.flying import fly
from flapenv.controllers import controller
from flapenv.datasets.collect import collect
from flapenv.datasets.collect_jobs import Workers
from flapenv.datasets.explore import explore
from flapenv.envs.record import Record
from flapenv.kinds.control.training import train_control
from flapenv.kinds.dynamics.training import train_dynamics
from flapenv.kinds.loads.training import train_loads
from flapenv.learned.shipped import DYNAMICS, SHIPPED
from flapenv.make import VectorEnv
from flaplog.files import refuse_occupied
from surrogates.data import KINEMATICS, RESPONSE
from surrogates.stepwise.control import MIRRORED

# So that a controller does not lean on one exact vehicle.
_VARIED = {"mass": 0.1, "servo": 0.1, "density": 0.05}
# The flights of each task, whose own vehicle is the model's.
_EXPLORED = {
    "hummingbird-dynamics": {"hover": 4096},
    "ornithopter-dynamics": {"cruise": 4096, "kad": 3072},
}
_DYNAMICS_WINDOWS = 9_000_000  # more than the default, since they learn randomised vehicles too


def rebuild(
    name: str, out: str | PathLike[str], *, workers: Workers = None, progress: bool = False
) -> dict[str, Any]:
    """Collect a shipped model's data afresh, and train it into the new folder `out`.

    `workers` is that of `collect`, for the flights in the flow solver.
    """
    checks.one_of("model", name, SHIPPED)
    refuse_occupied(Path(out))
    options: dict[str, Any] = {"out": out, "threads": 1, "progress": progress}
    with tempfile.TemporaryDirectory() as scratch:
        strokes, controlled = Path(scratch, "strokes.zarr"), Path(scratch, "controlled.zarr")
        if name in DYNAMICS:
            paths = [Path(scratch, f"{task}.zarr") for task in _EXPLORED[name]]
            for seed, (path, (task, count)) in enumerate(
                zip(paths, _EXPLORED[name].items(), strict=True)
            ):
                explore(path, task, count, randomize=True, seed=seed, progress=progress)
            return train_dynamics(paths, windows=_DYNAMICS_WINDOWS, **options)
        if name == "hummingbird-flow":
            flow: dict[str, Any] = {"aero": "navier-stokes", "workers": workers}
            explore(controlled, "hover", 70, progress=progress, **flow)
            return train_loads(controlled, windows=2_000_000, **options)
        if name == "ornithopter-wake":
            air: dict[str, Any] = {"aero": "vortex-lattice", "wind": True}
            collect(strokes, 128, seed=10, asymmetric=True, progress=progress, **air)
            paths = [strokes]
            for seed, (speed, count) in enumerate(((7.0, 96), (6.0, 32), (8.5, 32)), 11):
                paths.append(Path(scratch, f"cruise-{seed}.zarr"))
                envs = VectorEnv("FlapCruise-v0", count, speed=speed, duration=1.5, **air)
                _record_noisy(envs, "classic", paths[-1], seed, 0.8, np.eye(len(envs.action_names)))
            return train_loads(paths, windows=3_500_000, **options)
        if name == "ornithopter-forward":
            collect(strokes, 1000, progress=progress)
            _record_noisy(
                VectorEnv("FlapKAD-v0", 1000), "inverse", controlled, 1, 0.1, np.array(MIRRORED)
            )
            names = [*KINEMATICS, *RESPONSE, "length", "split"]
            both = xr.concat(
                [flaplog.open(path)[names] for path in (strokes, controlled)], "episode"
            )
            return surrogates.train(both, horizon=1, windows=4_000_000, device="cpu", **options)
        fixed = name == "inverse-force"
        collect(
            strokes, 200, mount="fixed" if fixed else "free", progress=progress, randomize=_VARIED
        )
        return train_control(strokes, windows=1_000_000 if fixed else 4_000_000, **options)


def _record_noisy(
    envs: VectorEnv, name: str, path: Path, seed: int, largest: float, mix: Floats
) -> None:
    """Record an episode in each env under a controller, with noise from none up to `largest`.

    Each row of `mix` is a direction in which the action gets noise.
    """
    act = controller(name, envs)
    recording = Record(envs, path)
    core = envs.core
    random = np.random.default_rng(seed)
    levels = largest * np.linspace(0, 1, core.size)[:, None] ** 2

    def noisy(observations: Singles) -> Reals:
        return act(observations) + levels * random.normal(size=(core.size, len(mix))) @ mix

    fly(core, noisy, seed << 32)
    recording.close()
