"""Make one of the shipped models again, from its data on."""

import argparse
from typing import Any

from flapenv.cli.train import describe as describe
from flapenv.plugins.shipped import SHIPPED


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="MODEL", help=", ".join(SHIPPED))
    parser.add_argument("--out", required=True, metavar="DIR", help="a new folder")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from flapenv.workflows.rebuild import rebuild

    return rebuild(args.name, args.out, progress=True)
