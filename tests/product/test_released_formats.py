"""Files that a release wrote must open, whole, in every later one. Never edit an archive.

A release with a new format adds one: python tests/product/test_released_formats.py format-N
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch

import flapenv
import flaplog
import surrogates
from flapenv import rl
from flapenv.rl.run import open_run
from surrogates.models import MODELS, resolve_options
from surrogates.wingbeat import WingbeatModel

DATA = Path(__file__).parents[1] / "data"


def readings(folder):
    """Every stored number of the dataset, and what each model makes of fixed inputs."""
    data = flaplog.open(folder / "flights.zarr")
    found = {f"flights/{name}": np.array(data[name].values.tolist()) for name in data.variables}
    found["flights/mass"] = flapenv.load_vehicle(data.attrs["vehicle"]).mass
    for path in sorted((folder / "models").iterdir()):
        model = surrogates.load_any(path)
        if isinstance(model, surrogates.Checkpoint):
            found[path.name] = model.predict(model.example[None, : model.window])
        else:
            inputs = [torch.full_like(value, 0.1) for value in model.blank(1).values()]
            found[path.name] = np.concatenate([out.numpy().ravel() for out in model(*inputs)])
    found["run"] = open_run(folder / "models" / "policy")[0].steps
    found["wingbeat"] = WingbeatModel.load(folder / "wingbeat.safetensors").series([1.0, 0.5])
    return found


@pytest.mark.parametrize("name", ["format-1"])
def test_released_files_open_with_the_same_contents(name, tmp_path):
    shutil.unpack_archive(DATA / f"{name}.zip", tmp_path)
    found = readings(tmp_path)
    with np.load(tmp_path / "expected.npz") as expected:
        assert {"flights/cz_total", "tcn", "loads", "control", "policy"} < set(expected)
        for key, values in expected.items():
            if key.startswith("flights/"):
                np.testing.assert_array_equal(found[key], values, err_msg=key)
            else:
                np.testing.assert_allclose(found[key], values, rtol=1e-3, atol=1e-3, err_msg=key)


def make(folder, scratch):
    flapenv.collect(folder / "flights.zarr", 2, duration=0.02)
    flights, models = scratch / "flights.zarr", folder / "models"
    flapenv.collect(flights, 10, duration=0.3, mount="fixed", aero="vortex-lattice")
    for name in MODELS:
        sizes = {"width": 8} if "width" in resolve_options(name, {}) else {}
        options = {"window": 32, "horizon": 2, "windows": 256, "options": sizes}
        surrogates.train(flights, out=models / name, model=name, **options)
    flapenv.train_loads(flights, out=models / "loads", width=4, windows=2048)
    control = {"surrogate": "ornithopter-wake", "width": 4, "windows": 2048}
    flapenv.train_control(flights, out=models / "control", **control)
    rl.train("hover", scratch / "run", steps=1, recipe={"width": 4}, duration=0.1)
    logs = shutil.ignore_patterns("checkpoints", "tensorboard", ".lock")
    shutil.copytree(scratch / "run", models / "policy", ignore=logs)
    flapenv.optimize(out=scratch / "study", grid=3, folds=2, units=4, epochs=50)
    shutil.copy(scratch / "study" / "model.safetensors", folder / "wingbeat.safetensors")
    np.savez_compressed(folder / "expected.npz", **readings(folder))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as kept, tempfile.TemporaryDirectory() as spare:
        make(Path(kept), Path(spare))
        shutil.make_archive(str(DATA / sys.argv[1]), "zip", kept)
