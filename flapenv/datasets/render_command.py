"""Make an MP4 or a GIF of one episode, in slow motion."""

import argparse
from pathlib import Path
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA.zarr")
    add("--episode", type=int, default=0, metavar="K")
    add("--out", metavar="FILE", help="a new .mp4 or .gif (default: DATA-K.mp4 in this folder)")
    add("--speed", type=float, help="1 is real time (default: about a wingbeat a second)")
    add("--start", type=float, default=0.0, metavar="S", help="simulated seconds to skip")
    add("--seconds", type=float, metavar="S", help="simulated seconds to show")
    add("--size", type=int, nargs=2, default=(640, 480), metavar=("WIDTH", "HEIGHT"))
    add("--vehicle", help="a preset or a TOML file, for data that does not describe its own")
    add("--scene", metavar="FILE.xml", help="MJCF to draw around the vehicle")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from flapenv.datasets.film import render

    out = args.out or f"{Path(args.data).stem}-{args.episode}.mp4"
    options = {name: vars(args)[name] for name in ("speed", "start", "seconds", "vehicle", "scene")}
    return render(args.data, out, args.episode, size=tuple(args.size), progress=True, **options)


def describe(result: dict[str, Any]) -> str:
    return (
        f"Wrote {result['frames']:,} frames to {result['path']}: {result['start_s']:.3g} to "
        f"{result['end_s']:.3g} s of the episode's {result['episode_s']:.3g} s, at "
        f"{result['speed']:.2g} times real speed."
    )
