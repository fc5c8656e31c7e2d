"""Fly, log, learn and plug back in, and leave one HTML report. It takes about two minutes."""

import argparse
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", help="a new folder (default: flapenv-demo)")
    parser.add_argument("--episodes", type=int, default=1000, metavar="N")
    parser.add_argument("--seconds", type=float, default=30, metavar="S", help="to train a model")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from flapenv.tour.demo import demo

    return demo(args.out, episodes=args.episodes, seconds=args.seconds, progress=True)


def describe(result: dict[str, Any]) -> str:
    surrogate, tracking, speed = result["surrogate"], result["controller"], result["step_us"]
    return (
        f"Surrogate against physics: R2 {surrogate['cz_total']['r2']:.3f} on cz_total, at "
        f"{speed['surrogate']:.2g} us a vehicle-step (physics: {speed['physics']:.2g}).\n"
        f"Inverse controller: R2 {tracking['cz_total']['r2']:.3f} on cz_total, and "
        f"{tracking['vertical_velocity']['rms']:.2f} m/s RMS error in vertical velocity.\n"
        f"Done in {result['seconds']:.0f} s. Open {result['report']}"
    )
