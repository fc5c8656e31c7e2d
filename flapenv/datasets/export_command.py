"""Copy a dataset to a padded .npz, or to a CSV of its valid rows."""

import argparse
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA.zarr", help="the dataset")
    out = parser.add_mutually_exclusive_group(required=True)
    out.add_argument("file", nargs="?", metavar="OUT", help="a new file: NAME.npz or NAME.csv")
    out.add_argument("--out", metavar="OUT", help="the same, spelled as in the other commands")
    parser.add_argument("--channels", nargs="+", metavar="NAME", help="only these (default: all)")


def run(args: argparse.Namespace) -> dict[str, Any]:
    import flaplog

    return flaplog.export(args.data, args.out or args.file, channels=args.channels, progress=True)


def describe(result: dict[str, Any]) -> str:
    return (
        f"Wrote {result['episodes']:,} episodes ({result['rows']:,} valid rows, "
        f"{len(result['channels'])} channels, {result['bytes'] / 1e6:,.1f} MB) to {result['path']}"
    )
