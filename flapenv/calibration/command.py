"""Fit a wing's aerodynamic coefficients to measured loads, and write a new vehicle file."""

import argparse
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA.zarr", help="imported measurements, or a recording")
    add("--out", required=True, metavar="NEW.toml", help="the calibrated vehicle, a new file")
    add("--vehicle", help="a preset or a TOML file (default: the dataset's own)")
    add("--loads", nargs="+", metavar="CHANNEL", help="fit only these (default: all)")
    add("--episodes", type=int, default=100, metavar="N", help="fit at most N (default: 100)")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from flapenv.calibration.calibrate import calibrate

    options = {"loads": args.loads, "episodes": args.episodes}
    return calibrate(args.data, args.out, args.vehicle, **options, progress=True)


def describe(result: dict[str, Any]) -> str:
    lines = [f"Fitted {result['vehicle']} to {result['fitted_episodes']:,} episode(s)."]
    if result["skipped_episodes"]:
        lines.append(f"Skipped {result['skipped_episodes']:,} that are too short or not finite.")
    if result["assumed"]:
        lines.append(f"Not measured, so assumed: {'; '.join(result['assumed'])}.")
    lines.append(f"\n{'coefficient':<22}{'before':>8}{'after':>8}")
    for name, factor in result["coefficients"].items():
        error = result["uncertainty"][name]
        if name not in result["undetermined"]:
            remark = f"+/- {error:.3f}"
        else:
            cause = f"+/- {error:.2f}" if error else "it has next to no effect of its own"
            remark = f"not determined, so left alone: {cause}"
        lines.append(f"{name:<22}{result['coefficients_before'][name]:8.3f}{factor:8.3f}  {remark}")
    lines.append(f"\n{'held-out RMS error':<22}{'before':>8}{'after':>8}  ({result['held_out']})")
    pooled = {"all": {"before": result["error_before"], "after": result["error_after"]}}
    for name, error in (result["errors"] | pooled).items():
        if error["before"] is not None:
            lines.append(f"{name:<22}{error['before']:8.1%}{error['after']:8.1%}")
    return "\n".join([*lines, f"\nWrote {result['path']}"])
