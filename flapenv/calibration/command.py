"""Fit a vehicle to measured loads, a table of means or free flights, and write its new file.

In Python it is `flapenv.calibrate`.
"""

import argparse
import warnings
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help="imported measurements, a recording, or a table of means")
    add("--out", required=True, metavar="NEW.toml", help="the calibrated vehicle, a new file")
    add("--vehicle", help="a preset or a TOML file (default: the dataset's own)")
    add("--fit", nargs="+", metavar="NAME", help="such as body.inertia (default: to suit the data)")
    add("--loads", nargs="+", metavar="CHANNEL", help="fit only to these (default: all)")
    add("--ignore", nargs="+", metavar="COLUMN", help="leave out these columns of a table")
    add("--cell", help="the loads are tared, zeroed with the wings on, or raw (default: inferred)")
    add("--action", help="a flight's commands are wingbeat or angles actions (default: inferred)")
    add("--episodes", type=int, metavar="N", help="fit at most N (default: 100)")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from flapenv.calibration.calibrate import CalibrationWarning, calibrate

    names = ("fit", "loads", "ignore", "cell", "action", "episodes")
    options = {name: getattr(args, name) for name in names}
    with warnings.catch_warnings(action="ignore", category=CalibrationWarning):  # in the result
        return calibrate(args.data, args.out, args.vehicle, **options, progress=True)


def describe(result: dict[str, Any]) -> str:
    from flapenv.calibration.writing import status

    counted = "row(s)" if result["kind"] == "table" else "episode(s)"
    lines = [f"Fitted {result['vehicle']} to {result['fitted_episodes']:,} {counted}."]
    if result["skipped_episodes"]:
        lines.append(f"Skipped {result['skipped_episodes']:,} that are too short or not finite.")
    if result.get("held_s"):
        lines.append(f"Left out {result['held_s']:.1f} s in which it seems to have been held.")
    if result["assumed"]:
        lines.append(f"Not measured, so assumed: {'; '.join(result['assumed'])}.")
    width = 2 + max(map(len, ["held-out RMS error", *result["parameters"], *result["errors"]]))
    lines.append(f"\n{'parameter':<{width}}{'before':>11}{'after':>11}")
    for name, each in result["parameters"].items():
        error = f"+/- {each['uncertainty']:.2g}" if each["uncertainty"] else ""
        remark = "  ".join(filter(None, [error, status(each)]))
        lines.append(f"{name:<{width}}{each['before']:11.4g}{each['after']:11.4g}  {remark}")
    if result["extras"]:
        lines.append(f"A vehicle file cannot hold {', '.join(result['extras'])}: see its comments.")
    lines.append(
        f"\n{'held-out RMS error':<{width}}{'before':>11}{'after':>11}  ({result['held_out']})"
    )
    pooled = {"all": {"before": result["error_before"], "after": result["error_after"]}}
    for name, error in (result["errors"] | pooled).items():
        if error["before"] is not None:
            lines.append(f"{name:<{width}}{error['before']:11.1%}{error['after']:11.1%}")
    forecast = result.get("forecast")
    if forecast:
        lines.append(
            f"\nRMS error of position {forecast['ahead_s']:.3g} s ahead, on those flights:"
        )
        for name, error in forecast["position_error_m"].items():
            lines.append(f"{name.replace('_', ' '):<{width}}{1000 * error:11.1f} mm")
    if result["doubts"]:
        lines += ["\nDoubts:", *(f"- {doubt}" for doubt in result["doubts"])]
    lines.append(f"\nWrote {result['path']}, and drew the fit in {result['report']}")
    lines.append(f"To fly its uncertainties: randomize={result['uncertainty_file']!r}")
    return "\n".join(lines)
