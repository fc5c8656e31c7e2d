"""Learn a real robot's dynamics from its flight logs."""

import argparse
import time
from os import PathLike
from pathlib import Path
from typing import Any

import flaplog
from flaplog.files import refuse_occupied
from surrogates.logged.logs import read_logs
from surrogates.logged.model import RESPONSES, term_names
from surrogates.logged.scoring import score
from surrogates.logged.training import fit_logs

_NETWORK_OPTIONS = (
    "model",
    "width",
    "seconds",
    "epochs",
    "windows",
    "seed",
    "learning_rate",
    "threads",
)


def are_logs(data: str | PathLike[str]) -> bool:
    """Whether a dataset lacks a vehicle file. One that was recorded on a logged model does too."""
    vehicle = flaplog.open(data).attrs.get("vehicle")
    return not vehicle or "logged_commands" in vehicle


def run_on_logs(args: argparse.Namespace) -> dict[str, Any]:
    for name in _NETWORK_OPTIONS:
        if getattr(args, name):
            raise ValueError(
                f"flight logs take no --{name.replace('_', '-')}: their model is solved for, in "
                "seconds and without chance"
            )
    return train_logged(args.data, out=args.out)


def train_logged(data: str | PathLike[str], *, out: str | PathLike[str]) -> dict[str, Any]:
    """Write a model of the commands and poses in `data` to the new folder `out`.

    It is fitted to every flight outside the test split, and `test` scores it on the others, or is
    None. `coefficients` gives each response, in m/s2 or rad/s2, for a unit of each term.
    """
    refuse_occupied(folder := Path(out))
    began, logs = time.perf_counter(), read_logs(data)
    fitted = [stretch for stretch in logs.stretches if stretch.split != "test"]
    tested = [stretch for stretch in logs.stretches if stretch.split == "test"]
    model, names = fit_logs(logs, fitted), logs.commands
    own, trimmed = model.numbers, model.description.vehicle
    result = {
        "task": "dynamics",
        "model": model.description.kind,
        "parameters": own["weights"].size + own["lags"].size,
        "training": {
            "seconds": time.perf_counter() - began,
            "flights": len({stretch.episode for stretch in fitted}),
            "airborne_s": sum(len(stretch) * stretch.period for stretch in fitted),
        },
        "trim": dict(zip(names, trimmed["trim"], strict=True)),
        "trim_speed": trimmed["speed"],
        "mean_commands": dict(zip(names, own["mean_commands"].tolist(), strict=True)),
        "lags_s": dict(zip(names, own["lags"].tolist(), strict=True)),
        "coefficients": {
            response: dict(zip(term_names(names), row, strict=True))
            for response, row in zip(RESPONSES, own["weights"].tolist(), strict=True)
        },
        "test": score(model, tested) if tested else None,
    }
    model.save(folder, result)
    return result | {"checkpoint": str(folder)}


def describe(result: dict[str, Any]) -> str:
    from flapenv.evaluation.flights import error_lines

    spent, width = result["training"], max(map(len, ["command", *result["trim"]]))
    headings = ("trim", "forward", "left", "up", "roll", "pitch", "yaw")
    lines = [
        f"Fitted {spent['airborne_s']:.0f} s of {spent['flights']} logged flight(s) in "
        f"{spent['seconds']:.1f} s. A unit of each command gives, in m/s2 and rad/s2:",
        f"  {'command':{width}}" + "".join(f"{heading:>9}" for heading in headings),
    ]
    for name, trim in result["trim"].items():
        row = [trim, *(terms[name] for terms in result["coefficients"].values())]
        lines.append(f"  {name:{width}}" + "".join(f"{value:9.2f}" for value in row))
    untested = ["No flight is in the test split: score another with `flapenv evaluate --flights`."]
    lines += error_lines(result["test"]) if result["test"] else untested
    return "\n".join([*lines, f"Checkpoint: {result['checkpoint']}"])
