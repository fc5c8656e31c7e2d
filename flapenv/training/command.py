"""Train a model on a dataset and write its checkpoint.

In Python it is `surrogates.train` for the forward and inverse tasks. The others are
`flapenv.train_dynamics` (or `flapenv.train_logged`, on flight logs), `flapenv.train_loads` and
`flapenv.train_control`.
"""

import argparse
import inspect
from typing import Any

from flapenv import checks
from flapenv.learned import own_models
from flapenv.learned.kinds import KINDS, ModelKind, kind_named, open_model
from flapenv.learned.shipped import SHIPPED

_FLAGS = {"residual": "--no-residual", "start": "--from"}  # not spelled as their keywords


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
    add("data", nargs="+", metavar="DATA.zarr", help="the episodes; for dynamics or loads, several")
    add("--out", required=True, metavar="DIR", help="a new folder for the checkpoint")
    add("--task", help=f"{', '.join(_tasks())} (default: forward, or that of --from)")
    _add_trainer_arguments(parser)
    parser.epilog = "Training ends at the first budget reached; with none, after 3,000 steps."


def _add_trainer_arguments(parser: argparse.ArgumentParser) -> None:
    """The options that go to a trainer, if it has a keyword of that name."""
    add = parser.add_argument
    defaults = "default: tcn; for dynamics, gated; for control, planner"
    add("--model", help=f"a network's name, or your own as module:name ({defaults})")
    further = "dynamics, control: a trained model to go on training"
    add("--from", dest="start", metavar="DIR", help=further)
    add("--horizon", type=int, default=16, help="rows to forecast (default: 16)")
    add("--seed", type=int, default=0)
    add("--learning-rate", type=float, help="the peak rate (default: the model's own)")
    add_run_arguments(parser)
    add("--vehicle", help="loads: the preset or TOML file whose wings were measured or computed")
    whole = "loads: learn the wings' whole loads, not what the blade elements miss"
    add("--no-residual", dest="residual", action="store_false", help=whole)
    add("--surrogate", metavar="DIR", help="control: a load model to practise with")
    add("--expert", metavar="DIR", help="control: a control model to imitate")
    add("--width", type=int, help="of the layers: dynamics (32), loads (32 or 64), control (64)")


def run(args: argparse.Namespace) -> dict[str, Any]:
    options = _changed_options(args)
    if "model" in options:
        options["model"] = own_models.register(options["model"])
    task = args.task or _task_of(args.start)
    first, *others = args.data
    kind = _kind_for(task, first)
    if others and not kind.pools_data:
        raise ValueError(f"{kind.title} (--task {task}) learns from one dataset")
    trainer = kind.part("trainer")
    keywords = inspect.signature(trainer).parameters
    if "device" not in keywords and options.pop("device", "cpu") != "cpu":
        raise ValueError(f"--task {task} trains on the CPU: drop --device")
    for name in options:
        if name not in keywords:
            flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
            raise ValueError(f"{kind.title} (--task {task}) takes no {flag}")
    offered = {"task": task, "progress": True}
    options |= {name: value for name, value in offered.items() if name in keywords}
    return {"kind": kind.name, **trainer(args.data if others else first, out=args.out, **options)}


def describe(result: dict[str, Any]) -> str:
    summary = kind_named(result["kind"]).part("summary")
    return f"{summary(result)}\nCheckpoint: {result['checkpoint']}"


def _tasks() -> list[str]:
    return list(dict.fromkeys(task for kind in KINDS for task in kind.tasks))


def _task_of(start: str | None) -> str:
    """The task of a model that is to be trained further, and without one the default."""
    tasks = () if start is None else open_model("model", start, SHIPPED).kind.tasks
    return (*tasks, "forward")[0]


def _kind_for(task: str, data: str) -> ModelKind:
    """The first kind of this task that learns from such data."""
    checks.one_of("task", task, _tasks())
    *special, general = (kind for kind in KINDS if task in kind.tasks)
    return next((kind for kind in special if kind.part("learns_from")(data)), general)


def _changed_options(args: argparse.Namespace) -> dict[str, Any]:
    """The trainer's options that differ from their defaults."""
    bare = argparse.ArgumentParser()
    _add_trainer_arguments(bare)
    defaults = vars(bare.parse_args([]))
    return {name: getattr(args, name) for name in defaults if getattr(args, name) != defaults[name]}
