"""From a laboratory's files to a calibrated vehicle: a fruit fly's wingbeat, replayed on a robot.

    python examples/lab_data.py DATA_FOLDER OUT_FOLDER

The measurements are those of Muijres, Elzinga, Melis and Dickinson 2014, and are not part of this
project. DATA_FOLDER holds:

    lab-files/fly-angles.csv       t_s, stroke_deg, deviation_deg, rotation_deg
    lab-files/fly-forces.xlsx      no header: time, then Fx, Fy, Fz in body weights, z down
    fruit-fly-robot/planform.csv   span_m, leading_edge_m, trailing_edge_m
"""

import argparse
from pathlib import Path

import numpy as np

import flapenv

MASS = 1.8e-6  # kg
WEIGHT = MASS * 9.81

# t_s and deviation_deg are named like channels, so they need no entry.
MAPPING = {
    "files": {
        "fly-angles.csv": {
            "columns": {
                "flap_left": "stroke_deg",
                "twist_left": {"column": "rotation_deg", "sign": -1},
            },
        },
        "fly-forces.xlsx": {
            "axes": ["forward", "right", "down"],
            "columns": {
                "time": {"column": 1, "unit": "s"},
                "force_total_x": {"column": 2, "scale": WEIGHT},
                "force_total_z": {"column": 4, "scale": WEIGHT},
            },
        },
    },
}


def fruit_fly(planform: Path) -> dict[str, object]:
    """The outline, mass, air and frequency are the experiment's. The rest is our estimate."""
    span, leading, trailing = np.loadtxt(planform, delimiter=",", skiprows=1).T.tolist()
    servo = {"bandwidth": 1000, "max_torque": 1e-6, "range_deg": [-90, 90]}
    return {
        "name": "fruit-fly",
        "air": {"density": 1.2, "kinematic_viscosity": 1.5e-5},
        "body": {"mass": MASS, "inertia": [1.2e-12, 1.3e-12, 0.3e-12]},
        "wing": {
            "span": span,
            "leading_edge": leading,
            "trailing_edge": trailing,
            "polar": "revolving",
            "hinge": [0.0, 0.4e-3, 0.6e-3],
            "stroke_plane_deg": 0,
            "mass": 4e-9,
        },
        "servo": {"flap": servo, "twist": servo},
        "stroke": {"frequency": 188.65, "amplitude_deg": 66, "twist_amplitude_deg": 55},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="holds lab-files/ and fruit-fly-robot/")
    parser.add_argument("out", type=Path, nargs="?", default="fruit-fly", help="for the results")
    args = parser.parse_args()

    files = [args.data / "lab-files" / name for name in MAPPING["files"]]
    imported = flapenv.import_files(files, args.out / "fly.zarr", MAPPING)
    lift = imported["channels"]["force_total_z"]["mean"] / WEIGHT
    print(f"Imported {imported['rows']:,} rows. Mean lift: {lift:.3f} body weights.")

    vehicle = fruit_fly(args.data / "fruit-fly-robot" / "planform.csv")
    result = flapenv.calibrate(args.out / "fly.zarr", args.out / "fly.toml", vehicle)
    for name, factor in result["coefficients"].items():
        fitted = name not in result["undetermined"]
        remark = f"+/- {result['uncertainty'][name]:.2f}" if fitted else "(not determined)"
        print(f"  {name:<16}{factor:.2f} {remark}")
    before, after = result["error_before"], result["error_after"]
    print(f"Held-out RMS error: {before:.3f} before, {after:.3f} after.")
    print(f"Fly it with gym.make('FlapHover-v0', vehicle={result['path']!r}).")


if __name__ == "__main__":
    main()
