"""Train a sequence model on a dataset and write its checkpoint."""

import argparse
from typing import Any

from flapenv.learned import own_models
from flapenv.reports.text import columns
from flapenv.training import stepwise_command as train_loop


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    """The options that `train` and `benchmark` share."""
    add = parser.add_argument
    add("--window", type=int, default=256, help="rows of history (default: 256)")
    add("--inputs", nargs="+", metavar="CHANNEL", help="input channels, in place of the paper's")
    add("--targets", nargs="+", metavar="CHANNEL", help="target channels, in place of the paper's")
    add("--seconds", type=float, help="train for this long")
    add("--epochs", type=float, help="train for this many passes over the windows")
    add("--windows", type=int, help="train on this many windows")
    add("--device", default="auto", help="auto (the default), cpu, cuda or cuda:N")
    add("--threads", type=int, help="CPU threads (default: Torch's choice)")


def run_options(args: argparse.Namespace) -> dict[str, Any]:
    names = ("window", "inputs", "targets", "seconds", "epochs", "windows", "device", "threads")
    return {name: getattr(args, name) for name in names}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA.zarr", help="the episodes")
    add("--out", required=True, metavar="DIR", help="a new folder for the checkpoint")
    add("--model", help="a name (default: tcn; for dynamics, gated), or your module:name")
    add(
        "--task",
        default="forward",
        help="forward (the default), inverse, dynamics, loads or control",
    )
    add("--horizon", type=int, default=16, help="rows to forecast (default: 16)")
    add("--seed", type=int, default=0)
    add("--learning-rate", type=float, help="the peak rate (default: the model's own)")
    add_run_arguments(parser)
    train_loop.add_arguments(parser)
    parser.epilog = "Training ends at the first budget reached; with none, after 3,000 steps."


def run(args: argparse.Namespace) -> dict[str, Any]:
    args.model = args.model and own_models.register(args.model)
    train_loop.check(args)
    if args.task in train_loop.TASKS:
        return train_loop.run(args)
    from surrogates import train

    return train(
        args.data,
        out=args.out,
        model=args.model or "tcn",
        task=args.task,
        horizon=args.horizon,
        seed=args.seed,
        learning_rate=args.learning_rate,
        progress=True,
        **run_options(args),
    )


def describe(result: dict[str, Any]) -> str:
    if result["task"] in train_loop.TASKS:
        return train_loop.describe(result)
    cost, test = result["training"], result["test"]
    rows = {"pooled": test, **test["channels"]}
    errors = ([name, row["mse"], row["mae"], row["e95"]] for name, row in rows.items())
    return "\n".join(
        [
            f"Trained {result['model']} ({result['parameters']:,} parameters) on "
            f"{cost['windows']:,} windows in {cost['seconds']:.1f} s"
            + ("; it was still improving." if cost["still_improving"] else "."),
            f"Normalised errors over {test['windows']:,} test windows, "
            f"{result['task']}, horizon {result['horizon']}:",
            columns(["", "MSE", "MAE", "E95"], errors),
            f"Checkpoint: {result['checkpoint']}",
        ]
    )
