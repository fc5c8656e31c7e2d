"""Judge whether a surrogate is faithful under feedback, beside the physics that it learned."""

import argparse
from typing import Any

from flapenv import flags
from flapenv.reports.text import columns


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--surrogate", required=True, metavar="DIR", help="a checkpoint, or a shipped model's name")
    add(
        "--flights",
        metavar="DATA.zarr",
        help="logged flights to forecast, for a model of such logs",
    )
    add("--out", metavar="DIR", help="a new folder (default: flapenv-evaluation)")
    add("--aero", help="the truth, which may be module:name (default: that of the training data)")
    add("--episodes", type=int, metavar="N", help="seeds to fly (default: 8, or 32 for dynamics)")
    add("--beats", type=int, default=100, metavar="N", help="wingbeats in each (default: 100)")
    add("--seed", type=int, default=0, metavar="S")


def run(args: argparse.Namespace) -> dict[str, Any]:
    if args.flights is not None:
        from flapenv.evaluation.flights import evaluate_flights

        for flag in flags.changed(args, add_arguments, ["--surrogate", ""]):
            if flag not in ("--surrogate", "--flights", "--out"):
                raise ValueError(f"--flights takes no {flag}")
        return evaluate_flights(args.surrogate, args.flights, args.out)
    from flapenv.evaluation.evaluate import evaluate

    options = {name: getattr(args, name) for name in ("aero", "episodes", "beats", "seed")}
    return evaluate(args.surrogate, args.out, progress=True, **options)


def describe(result: dict[str, Any]) -> str:
    if "position_error_m" in result:
        from flapenv.evaluation.flights import error_lines

        return "\n".join([*error_lines(result), f"Report: {result['report']}"])
    from flapenv.evaluation.feedback import verdict
    from flapenv.evaluation.page import summary, tables

    lines = [summary(result)]
    for heading, (header, rows) in tables(result).items():
        lines += ["", columns([heading, *header[1:]], rows)]
    return "\n".join([*lines, "", *verdict(result), f"Report: {result['report']}"])
