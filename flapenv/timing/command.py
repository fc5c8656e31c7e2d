"""Find how much loop delay a controller stands, and where the time goes."""

import argparse
from typing import Any

from flapenv import spreading


def add_arguments(parser: argparse.ArgumentParser) -> None:
    study = "inverse (default), hover, or a TOML file"
    parser.add_argument("study", nargs="?", default="inverse", metavar="STUDY", help=study)
    parser.add_argument("--out", metavar="DIR", help="a new folder (default: flapenv-timing)")
    parser.add_argument("--measure", action="store_true", help="time the controllers here")
    parser.add_argument("--vehicle", help="a preset or a TOML file, in place of the study's")
    spreading.add_arguments(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from flapenv.timing.run import timing_study

    options = {"vehicle": args.vehicle, "measure": args.measure, **spreading.options(args)}
    return timing_study(args.study, args.out, progress=True, **options)


def describe(result: dict[str, Any]) -> str:
    from flapenv.timing.page import remark

    lines = []
    for name, found in result["controllers"].items():
        margin, beats = found["delay_margin_ms"], found["delay_margin_wingbeats"]
        figure = "" if margin is None else f"delay margin {margin:.1f} ms ({beats:.2f} wingbeats) "
        lines.append(f"{name}: {figure}{remark(found)}".rstrip())
    return "\n".join([*lines, f"Wrote timing.csv, timing.json and timing.html to {result['out']}"])
