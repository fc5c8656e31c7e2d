"""A timing study's page."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from flapenv.reports.page import Page

_AXES = {
    "jitter_ms": "jitter (ms)",
    "loss": "loss",
    "period_ms": "control period (ms)",
    "chunk_length": "chunk length",
}
_SPANS = ("sensor and uplink", "scheduling", "compute", "command", "downlink", "actuator")


def timing_page(result: dict[str, Any]) -> Page:
    page, points = Page(f"Loop timing on {result['task']}"), pd.DataFrame(result["points"])
    controllers, units = result["controllers"], result["error_units"]
    page.text(
        f"Each point flies the same {result['seeds']} seeds. The margin is the largest delay, "
        "added to the loop's own, up to which 90% of them survive with an RMS error under "
        f"{result['error_bound']:.3g} {units}. It is found to one sample. Intervals are of 95%."
    )
    page.table(
        ["controller", "margin (ms)", "wingbeats", "median age of a command there (ms)", ""],
        (
            [
                name,
                c["delay_margin_ms"],
                c["delay_margin_wingbeats"],
                c["median_age_at_margin_ms"],
                remark(c),
            ]
            for name, c in controllers.items()
        ),
    )
    page.heading("Error against delay")
    line = points[points["axis"] == ""]
    page.figure(
        _errors(line, result), "Errors are of the flights that survive. Dashes mark the margins."
    )
    page.heading("Stability map")
    page.figure(_maps(points), "The share of seeds that pass. A dot marks 90% or more.")
    page.heading("Where the time goes")
    page.text(
        "Mean milliseconds, and share, at the smallest delay. Scheduling is the wait for a tick or "
        "a free computer, and the actuator's time includes the wait for the next sample."
    )
    stages = list(next(iter(controllers.values()))["stage_ms"])
    page.table(
        ["controller", *stages, "bare forward pass"],
        ([name, *_shares(c["stage_ms"], c["forward_ms"])] for name, c in controllers.items()),
    )
    page.figure(
        _timelines(controllers),
        "Commands from mid-flight, from their reading until they take force.",
    )
    page.heading("Every delay")
    page.text("Missed deadlines, lost commands and gaps between commands are means for an episode.")
    shown = ["controller", "delay_ms", "pass_rate", "rms_error", "crash_rate", "age_median_ms"]
    shown += ["age_p99_ms", "missed_deadlines", "lost_commands", "command_gaps"]
    page.table([name.replace("_", " ") for name in shown], line[shown].replace(np.nan, None).values)
    return page


def remark(controller: dict[str, Any]) -> str:
    if controller["delay_margin_ms"] is None:
        return "fails at the smallest delay"
    return "or more: no delay in the sweep fails" if controller["margin_is_lower_bound"] else ""


def _plain(name: str) -> str:
    return name.replace("$", r"\$")  # or Matplotlib would read a formula


def _shares(stages: dict[str, float], forward_ms: float | None) -> list[str | None]:
    total = sum(stages.values()) or 1.0
    return [
        None if ms is None else f"{ms:.3g} ({ms / total:.0%})"
        for ms in (*stages.values(), forward_ms)
    ]


def _errors(line: pd.DataFrame, result: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True)
    for name, rows in line.groupby("controller", sort=False):
        for axes, measure in zip(panels, ("rms_error", "crash_rate"), strict=True):
            (curve,) = axes.plot(rows["delay_ms"], rows[measure], ".-", label=_plain(name))
            low, high, colour = rows[f"{measure}_low"], rows[f"{measure}_high"], curve.get_color()
            axes.fill_between(rows["delay_ms"], low, high, color=colour, alpha=0.2, lw=0)
            if (margin := result["delay_margin_ms"][name]) is not None:
                axes.axvline(margin, color=colour, ls="--", lw=1)
    panels[0].axhline(result["error_bound"], color="k", lw=1, label="error bound")
    top = np.nanmax([result["error_bound"], *line["rms_error"]])
    panels[0].set(ylabel=f"RMS error ({result['error_units']})", ylim=(0, 1.15 * top))
    panels[1].set(ylabel="crash rate", ylim=(-0.02, 1.02))
    figure.supxlabel("added delay (ms)", fontsize="medium")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    return figure


def _maps(points: pd.DataFrame) -> Figure:
    others = points["axis"] != ""
    delays = (points[others] if others.any() else points)["delay_ms"].unique()
    points = points[points["delay_ms"].isin(delays)]
    labels = [
        f"{_AXES[a]} {v:g}" if a else "the study's loop"
        for a, v in points[["axis", "value"]].values
    ]
    groups, count = points.assign(label=labels).groupby("controller", sort=False), len(set(labels))
    figure = Figure(figsize=(10, 0.6 + len(groups) * (0.7 + 0.25 * count)), layout="constrained")
    panels = figure.subplots(len(groups), sharex=True, squeeze=False)[:, 0]
    for axes, (name, rows) in zip(panels, groups, strict=True):
        grid = rows.pivot_table("pass_rate", "label", "delay_ms", sort=False).reindex(
            columns=sorted(delays)
        )
        image = axes.imshow(grid, cmap="RdYlBu", vmin=0, vmax=1, aspect="auto")
        axes.plot(*np.nonzero(grid.values >= 0.9)[::-1], "w.", ms=4)
        axes.set_yticks(range(len(grid)), grid.index)
        every = 1 + len(delays) // 24
        axes.set_xticks(range(0, len(delays), every), [f"{d:.3g}" for d in grid.columns[::every]])
        axes.set_title(_plain(name), loc="left", fontsize="medium")
    panels[-1].set_xlabel("added delay (ms)")
    figure.colorbar(image, ax=panels)
    return figure


def _timelines(controllers: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(10, 0.8 + 1.6 * len(controllers)), layout="constrained")
    panels = figure.subplots(len(controllers), sharex=True, squeeze=False)[:, 0]
    colours = [f"C{k}" for k in range(len(_SPANS))]
    for axes, (name, controller) in zip(panels, controllers.items(), strict=True):
        stamps = np.array(controller["timeline_ms"])
        for tick, times in enumerate(stamps - stamps[0, 0]):
            axes.barh(
                tick, np.nan_to_num(np.diff(times)), left=np.nan_to_num(times[:-1]), color=colours
            )
        axes.set(ylabel="command", yticks=[])
        axes.set_title(_plain(name), loc="left", fontsize="medium")
        axes.invert_yaxis()
    panels[-1].set_xlabel("time (ms)")
    figure.legend([Patch(color=c) for c in colours], _SPANS, loc="outside upper center", ncols=6)
    return figure
