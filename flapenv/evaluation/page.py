"""The page of `flapenv evaluate`."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from flapenv.evaluation.feedback import verdict
from flapenv.reports.page import Page

Flight = dict[str, NDArray[Any]]  # one episode's channels
Series = dict[str, dict[str, NDArray[Any]]]  # by model, then by channel
Table = tuple[list[str], list[list[Any]]]

_STYLES: dict[str, dict[str, Any]] = {
    "truth": {"color": "#1c2430", "linewidth": 2.2},
    "surrogate": {"color": "#e8710a", "linewidth": 1.3},
    "blade_element": {"color": "#1a73b5", "linewidth": 1.3, "linestyle": "--"},
}
_UNITS = {"force": "N", "wing_moment": "N m", "vertical_velocity": "m/s"}
_WAYS = {"open_loop": "Open loop", "controlled": "Under a controller"}
_BEATS_SHOWN = 4


def tables(result: dict[str, Any]) -> dict[str, Table]:
    """The figures by heading, for the page and for the terminal."""
    found, speed = _feedback_tables(result), result["speed"]
    if loads := result.get("loads"):
        found["Load error"] = (
            ["", *(f"{_label(m)}: {what}" for m in loads for what in ("RMS", "R2"))],
            [
                [_with_unit(name), *(v for m in loads for v in loads[m][name].values())]
                for name in loads["surrogate"]
            ],
        )
    flown = {title: result[way] for way, title in _WAYS.items() if "return" in result.get(way, ())}
    if loads and flown:
        found["Drift (m)"] = (
            ["", "wingbeats", "episodes", *map(_label, loads)],
            [
                [title, int(beats), row["episodes"], *(row[m] for m in loads)]
                for title, outcome in flown.items()
                for beats, row in outcome["drift_m"].items()
            ],
        )
        found["Return"] = (
            ["", *map(_label, speed)],
            [[title, *outcome["return"].values()] for title, outcome in flown.items()],
        )
    found["Speed (microseconds of CPU)"] = (
        ["", "envs", "a vehicle's step", "a single env's step"],
        [[_label(model), *costs.values()] for model, costs in speed.items()],
    )
    return found


def _feedback_tables(result: dict[str, Any]) -> dict[str, Table]:
    both = [(figure, who) for figure in ("return", "rms_error") for who in ("truth", "surrogate")]
    header = ["", "true return", "its return", "true RMS error", "its RMS error", "out of range"]
    found = {
        f"Under feedback on {task}": (
            header,
            [
                [
                    row["controller"],
                    *(row[who][figure] for figure, who in both),
                    f"{row['out_of_range']} of {row['flights']}",
                ]
                for row in result["controllers"]
                if row["task"] == task
            ],
        )
        for task in dict.fromkeys(row["task"] for row in result["controllers"])
    }
    if margins := result["delay_margins"]:
        rows = [
            [f"{r['controller']}, {r['task']}", r["truth_ms"], r["surrogate_ms"]] for r in margins
        ]
        found["Delay margin (ms)"] = (["", "truth", "surrogate"], rows)
    return found


def summary(result: dict[str, Any]) -> str:
    if result["kind"] == "dynamics":
        return f"{result['surrogate']} against the truth, {result['truth']}, on new seeds."
    piloted = result["controlled"]
    closing = f"and by the {piloted['controller']} controller on {piloted['task']}."
    if piloted["skipped"]:
        closing = f"alone. No controller flew: {piloted['skipped']}."
    return (
        f"{result['surrogate']} against the truth, {result['truth']}: {result['episodes']} "
        f"episodes of {result['beats']} wingbeats, flown open loop {closing}"
    )


def write_report(
    path: Path, result: dict[str, Any], loads: Series, drifts: Series, beat: float
) -> Path:
    page, learned_loads = Page("Surrogate evaluation"), result["kind"] == "loads"
    page.text(summary(result))
    heading, *reasons = verdict(result)
    page.heading(heading.rstrip(":"))
    for reason in reasons:
        page.text(reason.strip())
    way = "episode under a controller" if result["kind"] == "dynamics" else "open-loop episode"
    caption = f"The first {_BEATS_SHOWN} wingbeats of the first {way}."
    if learned_loads:
        caption += " Every model is given the true flight's motion. Forces are on the whole"
        caption += " vehicle and moments on the left wing, in world axes."
    measure = "height" if result["kind"] == "forward" else "position"
    figures = {}
    if loads:
        figures["Load error"] = [("loads", _traces(loads, beat), caption)]
        figures.setdefault("Drift (m)" if "open_loop" in result else "Load error", []).append(
            (
                "drift",
                _drift(drifts, beat),
                f"Distance in {measure} from the true flight of the same seed: each episode and "
                "the mean, for as long as every model flies.",
            )
        )
    for heading, table in tables(result).items():
        page.heading(heading)
        page.table(*table)
        for figure in figures.get(heading, ()):
            page.figure(*figure)
    if learned_loads:
        page.heading("Beyond the training range")
        page.text(
            f"In the open-loop flights, {result['faded_share']:.2%} of samples scored over 1."
        )
        page.figure(
            "beyond-training",
            _sweep(result["beyond_training"]),
            "The nominal stroke, thrown at each speed. From a score of 1 the residual fades, and "
            "the surrogate's error becomes that of the blade elements.",
        )
    return page.write(path)


def _label(model: str) -> str:
    return model.replace("blade_element", "blade elements")


def _with_unit(name: str) -> str:
    return next((f"{name} ({unit})" for key, unit in _UNITS.items() if name.startswith(key)), name)


def _traces(loads: Series, beat: float) -> Figure:
    names = list(loads["truth"])
    rows = -(-len(names) // 3)
    figure = Figure((10, 0.6 + 2.4 * rows), layout="constrained")
    for axes, name in zip(np.ravel(figure.subplots(rows, len(names) // rows)), names, strict=True):
        for model, series in loads.items():
            values = series[name][: round(_BEATS_SHOWN * beat)]
            axes.plot(np.arange(len(values)) / beat, values, label=_label(model), **_STYLES[model])
        axes.set(
            xlabel="time (wingbeats)", ylabel=re.sub("^cz", "coefficient cz", _with_unit(name))
        )
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def _drift(drifts: Series, beat: float) -> Figure:
    figure = Figure((10, 3.4), layout="constrained")
    panels = np.ravel(figure.subplots(1, len(drifts), sharey=True))
    for axes, (way, models) in zip(panels, drifts.items(), strict=True):
        for model, drift in models.items():
            shown = np.ma.masked_invalid(drift[:, round(beat / 2) :])
            beats = 0.5 + np.arange(shown.shape[1]) / beat
            faint = {"color": _STYLES[model]["color"], "linewidth": 0.5, "alpha": 0.35}
            for k, episode in enumerate(shown):
                axes.plot(beats, episode, label=f"_{_label(model)}, episode {k}", **faint)
            axes.plot(beats, shown.mean(axis=0), label=_label(model), **_STYLES[model])
        axes.set(title=_WAYS[way], xlabel="time (wingbeats)", xscale="log", yscale="log")
    panels[0].set_ylabel("drift (m)")
    panels[0].legend()
    return figure


def _sweep(rows: list[dict[str, float]]) -> Figure:
    figure = Figure((10, 3.2), layout="constrained")
    scores, errors = figure.subplots(1, 2)
    speeds = [row["speed"] for row in rows]
    scores.plot(
        speeds, [row["score"] for row in rows], marker="o", label="score", **_STYLES["surrogate"]
    )
    scores.axhline(1, color="#8a94a3", linewidth=1, label="limit")
    scores.set(xlabel="speed (m/s)", ylabel="out-of-distribution score (median)", ylim=0)
    for model in ("surrogate", "blade_element"):
        values = [row[model] for row in rows]
        errors.plot(speeds, values, marker=".", label=_label(model), **_STYLES[model])
    errors.set(xlabel="speed (m/s)", ylabel="RMS force error (N)", ylim=0)
    errors.legend()
    return figure
