"""Write a dataset: of varied strokes, of a controller's flights, or of a file's wing angles.

In Python it is `flapenv.collect`, with --explore `flapenv.explore`, and with --commands
`flapenv.replay`.
"""

import argparse
from typing import Any

from flapenv import flags

_KEYWORDS = (
    *("vehicle", "mount", "engine", "aero", "surrogate"),
    *("sample_rate", "threads", "channels"),
)
_SWITCHES = ("wind", "randomize", "observations")
_OF_CONTROLLER = ("task", "truth_of", "noise", "duration")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("out", metavar="OUT.zarr", help="a new dataset")
    explore = (
        "fly what a model of this task must learn from: hover, cruise, track, kad, force, ... "
        "(default: the flight of the vehicle's file)"
    )
    add("--explore", nargs="?", const="", metavar="TASK", help=explore)
    add("--controller", "--policy", metavar="NAME", help="fly this: classic, a checkpoint, ...")
    add("--task", help="with --controller (default: the one that it was made for)")
    add("--truth-of", metavar="DIR", help="with --controller: fly what this surrogate learned from")
    add("--noise", type=float, metavar="SIZE", help="with --controller: noise on its actions")
    add("--duration", type=float, metavar="SECONDS", help="with --controller: of an episode")
    add("--action", help="with --explore or --controller: angles or wingbeat (default: the task's)")
    episodes = "accepted episodes (default: 2000, or what a costly --aero flies in 38 CPU minutes)"
    add("--episodes", type=int, metavar="N", help=episodes)
    add("--seed", type=int, default=0, metavar="S")
    add("--asymmetric", action="store_true", help="give each wing its own stroke")
    add("--resume", action="store_true", help="continue a broken run, or extend a whole one")
    add("--commands", metavar="FILE", help="replay this table of time, flap and twist instead")
    signs = "with --commands: unmirrored if both flap angles are positive upwards"
    add("--flap", choices=("mirrored", "unmirrored"), help=signs)
    add("--vehicle", help="a preset or a TOML file (default: ornithopter)")
    add("--mount", help="free, vertical or fixed (default: free, or fixed with --commands)")
    add("--engine", help="fast (default) or mujoco")
    built_in = "blade-element (default), vortex-lattice, navier-stokes, navier-stokes:cells=N"
    add("--aero", help=f"{built_in}, or your own as module:name")
    add("--surrogate", metavar="DIR", help="a load model to fly in place of --aero")
    add("--wind", action="store_true", help="add gusts and turbulence")
    add("--randomize", action="store_true", help="vary the vehicle between episodes")
    add("--channels", nargs="+", metavar="NAME", help="keep only these: names, patterns, default")
    add("--observations", action="store_true", help="keep what a controller would have seen")
    add("--sample-rate", type=float, metavar="HZ", help="default: 48 rows a nominal wingbeat")
    add("--threads", type=int, metavar="N", help="default: every core")
    flags.add_workers(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    given = vars(args)
    keywords = flags.given(args, _KEYWORDS)
    keywords |= {name: True for name in _SWITCHES if given[name]}
    where = flags.workers(args)
    if args.workers is None:
        where["workers"] = "auto"
    if args.flap and not args.commands:
        raise ValueError("--flap gives the signs of a file's angles, so it needs --commands")
    if args.controller:
        from flapenv.datasets.collect import collect

        for name in ("explore", "commands", "asymmetric"):
            if given[name] not in (None, False):
                raise ValueError(f"--controller flies its own flights of --task: drop --{name}")
        keywords |= flags.given(args, ("controller", "action", "seed", "resume", *_OF_CONTROLLER))
        return collect(args.out, args.episodes, progress=True, **where, **keywords)
    for name in flags.given(args, _OF_CONTROLLER):
        raise ValueError(f"--{name.replace('_', '-')} needs --controller")
    if args.explore is not None:
        from flapenv.datasets.explore import explore

        for name in ("commands", "asymmetric", "channels", "observations"):
            if given[name]:
                raise ValueError(f"--explore chooses its own flights and channels: drop --{name}")
        keywords |= {"seed": args.seed, "resume": args.resume, **where}
        task = args.explore or None
        return explore(args.out, task, args.episodes, action=args.action, progress=True, **keywords)
    if args.action:
        raise ValueError(
            "--action needs --explore or --controller: FlapKAD's strokes are always angles"
        )
    if args.commands:
        from flapenv.datasets.replay import replay

        if args.episodes not in (None, 1) or args.asymmetric or args.resume:
            raise ValueError(
                "--commands makes one episode: drop --episodes, --asymmetric, --resume"
            )
        if args.workers is not None or args.scheduler:
            raise ValueError("--commands makes one episode: drop --workers and --scheduler")
        return replay(args.commands, args.out, flap=args.flap, seed=args.seed, **keywords)
    from flapenv.datasets.collect import collect

    return collect(
        args.out,
        args.episodes,
        seed=args.seed,
        asymmetric=args.asymmetric,
        resume=args.resume,
        progress=True,
        **where,
        **keywords,
    )


def describe(result: dict[str, Any]) -> str:
    if "joints" not in result:
        rejected = ", ".join(f"{count:,} {why}" for why, count in result["rejected"].items())
        return (
            f"Wrote {result['episodes']:,} episodes to {result['path']} in "
            f"{result['seconds']:.1f} s. Of {result['attempted']:,} flown, rejected: "
            f"{rejected or 'none'}."
        )
    lines = [
        f"Replayed {result['duration_s']:.4g} s ({result['rows']:,} rows) to {result['path']}."
    ]
    if result["end_reason"] != "time_limit":
        lines.append(f"The flight ended before the file did: {result['end_reason']}.")
    lines.append(
        "Limits clipped the motion." if result["clipped"] else "The motion kept within every limit."
    )
    for name, joint in result["joints"].items():
        line = f"  {name}: {joint['rms_error_deg']:.2f} degrees RMS from the file"
        if joint["clipped_share"]:
            line += f"; {joint['clipped_share']:.1%} of rows out of range"
            line += f", by up to {joint['clipped_by_deg']:.1f} degrees"
        if joint["torque_limited_share"]:
            line += f"; {joint['torque_limited_share']:.1%} of rows at full torque"
        lines.append(line)
    return "\n".join(lines)
