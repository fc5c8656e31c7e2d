"""Calibrate the `flapper` preset on two real flights and test it on the other two, both ways."""

import tempfile
import time
from pathlib import Path

from robots import REFERENCE

import flapenv

MAPPING = Path(__file__).parents[1] / "examples" / "flapper-log.toml"

flights = sorted((REFERENCE / "flapper-flights").glob("*.csv"))
for files in (flights, flights[::-1]):  # the last two are held out
    with tempfile.TemporaryDirectory() as folder:
        flapenv.import_files(files, f"{folder}/flights.zarr", MAPPING)
        start = time.perf_counter()
        result = flapenv.calibrate(f"{folder}/flights.zarr", f"{folder}/new.toml", "flapper")
    print(f"fitted to {files[0].stem} and {files[1].stem} in {time.perf_counter() - start:.0f} s")
    for name, each in result["parameters"].items():
        print(f"  {name:<36}{each['before']:10.3g}{each['after']:10.3g}")
    for name, error in result["forecast"]["position_error_m"].items():
        print(f"  {name:<36}{1000 * error:10.1f} mm")
