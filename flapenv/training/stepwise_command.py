"""The tasks of `flapenv train` whose models are made for the loop: dynamics, loads and control."""

import argparse
from typing import Any

from flapenv import checks, flags
from flapenv.reports.text import columns

# The options that only some tasks take, with their defaults.
_OPTIONS = {"model": None, "window": 256, "inputs": None, "targets": None, "horizon": 16}
_OPTIONS |= {"vehicle": None, "residual": True, "surrogate": None, "width": None}
TASKS: dict[str, tuple[str, ...]] = {
    "loads": ("vehicle", "targets", "residual", "width"),
    "control": ("horizon", "surrogate", "width"),
    "dynamics": ("model", "width"),
}
_FORECASTS = ("model", "window", "inputs", "targets", "horizon")
_SHARED = ("out", "seconds", "epochs", "windows", "seed", "learning_rate", "threads")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--vehicle", help="loads: the preset or TOML file whose wing was measured")
    whole = "loads: learn the wings' whole loads, not what the blade elements miss"
    add("--no-residual", dest="residual", action="store_false", help=whole)
    add("--surrogate", metavar="DIR", help="control: a load model to practise with")
    add("--width", type=int, help="of the layers: dynamics (default: 32), loads or control (64)")


def check(args: argparse.Namespace) -> None:
    """Refuse an option that the task would ignore."""
    checks.one_of("task", args.task, ["forward", "inverse", *TASKS])
    for name, default in _OPTIONS.items():
        if getattr(args, name) != default and name not in TASKS.get(args.task, _FORECASTS):
            flag = "no-residual" if name == "residual" else name
            raise ValueError(f"--task {args.task} takes no --{flag}")
    if args.task in TASKS and args.device not in ("auto", "cpu"):
        raise ValueError(f"--task {args.task} trains on the CPU: drop --device")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from flapenv.training.control import train_control
    from flapenv.training.dynamics import train_dynamics
    from flapenv.training.loads import train_loads
    from flapenv.training.logged import are_logs, run_on_logs

    if args.task == "dynamics" and are_logs(args.data):
        return run_on_logs(args)
    trains: Any = {"control": train_control, "loads": train_loads, "dynamics": train_dynamics}
    options = flags.given(args, (*_SHARED, *TASKS[args.task]))
    return dict(trains[args.task](args.data, progress=True, **options))


def describe(result: dict[str, Any]) -> str:
    if result.get("model") == "logged dynamics":
        from flapenv.training.logged import describe

        return describe(result)
    test, seconds, size = (
        result.get("test", {}),
        result["training"]["seconds"],
        result["parameters"],
    )
    lines = [f"Trained a {result['task']} model ({size:,} parameters) in {seconds:.1f} s."]
    if result["task"] == "dynamics":
        from flapenv.evaluation.feedback import verdict

        lines += verdict(result)
    elif result["task"] == "control":
        lines.append(
            f"It finished {test['finished']} of {test['episodes']} new episodes of {result['env']}."
            f" RMS in {test['units']}: reference {test['reference_rms']:.3g}, error "
            f"{test['rms_error']:.3g}, error over a wingbeat {test['beat_mean_rms_error']:.3g}."
        )
    else:
        lines += [f"Assumed: {fact}." for fact in result["assumed"]]
        if result["skipped_episodes"]:
            lines.append(f"Skipped {result['skipped_episodes']} short or non-finite episode(s).")
        lines.append(f"RMS errors over {test['rows']:,} test rows:")
        errors = ([n, e["blade_element"], e["surrogate"]] for n, e in test["rms_error"].items())
        lines.append(columns(["", "blade elements", "model"], errors))
    return "\n".join([*lines, f"Checkpoint: {result['checkpoint']}"])
