"""A dynamics model of each vehicle that flies, with every default, for docs/dynamics-model.md.

    python benchmarks/default_dynamics.py OUT [VEHICLE...]

A vehicle is a preset or a file. Whatever is in OUT already is kept, so a run can be continued.
"""

import sys
import time
import warnings
from pathlib import Path

from policies import kept

import flapenv
from flapenv.evaluation.feedback import gap, steered
from flapenv.vehicles.files import PRESETS

ROBOTS = sorted((Path(__file__).parents[1] / "examples" / "robots").glob("*.toml"))
VEHICLES = [*(name for name in PRESETS if name != "butterfly"), *map(str, ROBOTS)]


def timed(function, *arguments, **keywords):
    began = time.process_time()
    result = function(*arguments, **keywords)
    return result | {"cpu_seconds": time.process_time() - began}


def run(vehicle, out):
    name = Path(vehicle).stem
    data, model = out / f"{name}.zarr", out / name
    collected = kept(
        out / f"{name}-collected.json",
        lambda: timed(flapenv.explore, data, vehicle=vehicle),
    )
    trained = kept(
        out / f"{name}-trained.json", lambda: timed(flapenv.train_dynamics, data, out=model)
    )
    rows = steered(trained["controllers"])
    gaps = (max(abs(gap(row, key) or 0) for row in rows) for key in ("return", "rms_error"))
    margins = [(row["surrogate_ms"], row["truth_ms"]) for row in trained["delay_margins"]]
    print(
        f"{name}: faithful {trained['faithful']}",
        "return {:.1%}, RMS error {:.1%}".format(*gaps),
        f"margins {margins}, R2 {trained['force_r2']}",
        f"CPU s {collected['cpu_seconds']:.0f} + {trained['cpu_seconds']:.0f}",
        sep=", ",
    )
    print(*(f"  {reason}" for reason in trained["reasons"]), sep="\n", flush=True)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "the classic controller leaves free")
    out = Path(sys.argv[1]).resolve()
    out.mkdir(exist_ok=True)
    for vehicle in sys.argv[2:] or VEHICLES:
        try:
            run(vehicle, out)
        except ValueError as error:
            print(f"{vehicle}: refused: {error}", flush=True)
