"""Importing a million-row CSV, against pandas reading the same file and doing nothing else.

Each figure is a whole process, start-up included, as a user would time it.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROWS = 1_000_000
HEADER = (
    "time_s,flap_left_deg,twist_left_deg,flap_right_deg,twist_right_deg,force_total_z_N,cz_total"
)


def write_log(path: Path, rows: int) -> None:
    seconds = np.arange(rows) / 1000
    flap, twist = 30 * np.sin(30 * seconds), 15 * np.cos(30 * seconds)
    load = 1 + np.sin(30 * seconds) + np.random.default_rng(0).normal(0, 0.1, rows)
    table = np.column_stack([seconds, flap, twist, -flap, twist, 2 * load, load])
    with path.open("w") as file:
        print(HEADER, file=file)
        for block in np.array_split(table, rows // 10_000):
            file.write(("%.3f" + ",%.7g" * 6 + "\n") * len(block) % tuple(block.ravel().tolist()))


def run(name: str, *arguments: object) -> dict[str, float]:
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise RuntimeError(f"{name} failed")
    return {
        f"{name}_s": time.perf_counter() - start,
        f"{name}_cpu_s": usage.ru_utime + usage.ru_stime,
        f"{name}_peak_mb": usage.ru_maxrss / 1024,
    }


def measure(rows: int = ROWS) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        log, mapping = Path(name, "log.csv"), Path(name, "map.toml")
        write_log(log, rows)
        mapping.write_text("resample_hz = 200\nepisode_rows = 470\n")
        command = "-m", "flapenv.cli.main", "import", log, "--out"
        figures = run("pandas", "-c", "import sys, pandas; pandas.read_csv(sys.argv[1])", log)
        figures |= run("import", *command, Path(name, "whole.zarr"))
        figures |= run("import_resampled", *command, Path(name, "cut.zarr"), "--map", mapping)
    return figures | {"import_over_pandas_ratio": figures["import_s"] / figures["pandas_s"]}


if __name__ == "__main__":
    for key, value in measure().items():
        print(f"{key:<28}{value:10.2f}")
