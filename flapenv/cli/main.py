"""The `flapenv` command.

Each name in `COMMANDS` is a module of this package with a docstring (its help),
`add_arguments(parser)`, `run(args) -> dict` and `describe(result) -> str`. A module named
after a Python keyword ends in an underscore, which its command does not.
"""

import argparse
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module

COMMANDS: tuple[str, ...] = (
    "demo",
    "trim",
    "collect",
    "train",
    "benchmark",
    "import_",
    "calibrate",
    "inspect",
    "export",
    "evaluate",
    "onnx",
    "rebuild",
    "render",
    "timing",
    "rl",
    "optimize",
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="flapenv", description="Simulate flapping-wing flight, log it and learn from it."
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f"flapenv.cli.{name}")
        about = module.__doc__ or ""
        command = commands.add_parser(
            name.rstrip("_"), help=about.partition("\n")[0], description=about
        )
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.set_defaults(module=module)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)

    def tell(message: object, *_: object, **__: object) -> None:
        print(f"flapenv {args.command}: {' '.join(str(message).splitlines())}", file=sys.stderr)

    try:
        # Standard output carries the result alone, whatever a library prints.
        with redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.showwarning = tell
            result = args.module.run(args)
        if args.json:
            from flapenv.workflows.folders import to_json

            print(to_json(result, indent=None))
        else:
            print(args.module.describe(result))
    except (ValueError, OSError, ImportError) as error:
        tell(error)
        return 1
    except KeyboardInterrupt:
        tell("interrupted")
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
