"""Learn whole wingbeats with a Fourier network, and find the stroke of most lift or lift per power.

With no arguments this is the butterfly study of the Fourier-network paper, on our force stand.
Give a table of your own CFD cycles, or a vehicle and the parameters of its stroke to vary.
"""

import argparse
import re
from textwrap import fill
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("cycles", nargs="?", metavar="CYCLES.csv", help="your own cycles, a block of rows a case")
    add("--parameters", nargs="+", metavar="COLUMN", help="of that table (default: found from it)")
    add("--vehicle", help="a preset or a TOML file, whose own stroke is varied")
    add(
        "--vary", nargs="+", action="extend", metavar="NAME=LOW:HIGH", help="as amplitude_deg=10:30"
    )
    add("--aero", help="for --vehicle: blade-element (default), vortex-lattice or module:name")
    add("--fixed-means", action="store_true", help="scale only the butterfly's oscillations")
    add("--out", metavar="DIR", default="wingbeat-study", help="default: %(default)s")
    add("--grid", type=int, help="values of each parameter to simulate (default: 5)")
    add("--order", type=int, help="of the Fourier series (default: 5)")
    add("--units", type=int, help="hidden units (default: 30 sigmoid, 40 ReLU)")
    add("--folds", type=int, help="of the cross-validation (default: 5)")
    add("--epochs", type=int, help="default: 10,000")
    add("--seed", type=int, help="of the folds and the first weights (default: 0)")


def run(args: argparse.Namespace) -> dict[str, Any]:
    simulated = args.vehicle or args.vary or args.aero
    if args.cycles and (simulated or args.grid):
        raise ValueError("a table of cycles takes no --vehicle, --vary, --aero or --grid")
    if simulated and not (args.vehicle and args.vary):
        raise ValueError("give --vehicle and --vary together, such as --vary amplitude_deg=10:30")
    if args.fixed_means and (args.cycles or simulated):
        raise ValueError("--fixed-means is for the butterfly study alone")
    vary = dict(map(_range, args.vary or ()))
    if len(vary) < len(args.vary or ()):
        raise ValueError("--vary names a parameter twice")

    from flapenv.design.families import butterfly_family, vehicle_family
    from flapenv.design.optimize import optimize

    if vary:
        source = vehicle_family(args.vehicle, vary, args.aero or "blade-element")
    else:
        source = args.cycles or butterfly_family(args.fixed_means)
    names = ("parameters", "grid", "order", "units", "folds", "epochs", "seed")
    options = {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    return optimize(source, args.out, progress=True, **options)


def _range(text: str) -> tuple[str, tuple[float, float]]:
    try:
        name, low, high = re.split("[=:]", text)
        return name.strip().lower(), (float(low), float(high))
    except ValueError:
        raise ValueError(f"--vary takes NAME=LOW:HIGH, not {text!r}") from None


def describe(result: dict[str, Any]) -> str:
    import pandas as pd

    from flapenv.design.page import best_rows, cautions, introduction, score_rows

    def table(header: list[str], rows: list[list[str]]) -> str:
        frame = pd.DataFrame([row[1:] for row in rows], [row[0] for row in rows], header[1:])
        return str(frame.rename_axis(columns=header[0]).to_string())

    parts = (
        fill(introduction(result), 100),
        table(*score_rows(result, "{pooled:.4f} ({case_mean:.4f})"))
        + "\nR2 is over all the curves together (and the mean of each curve's own).",
        table(*best_rows(result)),
        fill(" ".join(cautions(result)), 100),
    )
    return "\n\n".join(parts) + f"\nReport: {result['report']}"
