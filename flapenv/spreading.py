"""The options by which a command uses more than one process."""

import argparse
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--workers", type=int, metavar="N", help="local processes, of one thread each"
    )
    where.add_argument(
        "--scheduler", metavar="ADDRESS", help="a Dask scheduler, as tcp://HOST:PORT"
    )


def options(args: argparse.Namespace) -> dict[str, Any]:
    return {"workers": args.workers, "scheduler": args.scheduler}
