"""Writing and reading episodes, against stock xarray and Zarr on the same arrays."""

import tempfile
import time
import warnings
from pathlib import Path

import xarray as xr
from commands import CLI, process

import flapenv
import flaplog


def seconds(function, *arguments, **keywords):
    began = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - began


def write(data, path):
    channels = {name: data[name].values for name in data if "step" in data[name].dims}
    del channels["valid"]
    labels = (data[name].values for name in ("length", "end_reason", "seed"))
    options = {"attrs": {"sample_period": data.sample_period}, "channels": channels}
    options["action_names"] = data["action_name"].values.tolist()
    with flaplog.Writer(path, steps=data.sizes["step"], **options) as writer:
        writer.append(flaplog.Episodes(channels, *labels))


def measure():
    figures = {}
    warnings.simplefilter("ignore")  # of stock Zarr, about its own defaults
    with tempfile.TemporaryDirectory() as folder:
        for count in (2000, 20_000):
            path = Path(folder, f"{count}.zarr")
            flapenv.collect(path, count)
            for name in ("inspect", "export"):
                out = Path(folder, f"{count}.{'html' if name == 'inspect' else 'npz'}")
                used = process(*CLI, name, path, "--out", out)
                figures[f"{name} {count} s"], figures[f"{name} {count} MB"] = used
                out.unlink()
        path = Path(folder, "2000.zarr")
        ours, stock = (
            min(seconds(lambda read=read: read(path).load()) for _ in range(3))
            for read in (flaplog.open, lambda path: xr.open_zarr(path, chunks=None))
        )
        figures |= {"read 2000 s": ours, "read: speed over xarray.open_zarr": stock / ours}
        data = flaplog.open(path).load()
        ours = seconds(write, data, Path(folder, "ours.zarr"))
        stock = seconds(data.drop_encoding().drop_attrs().to_zarr, Path(folder, "stock.zarr"))
        figures |= {"write 2000 s": ours, "write: speed over Dataset.to_zarr": stock / ours}
    return figures


if __name__ == "__main__":
    for name, value in measure().items():
        print(f"{name:<48}{value:.4g}")
