"""The demo's page."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from flapenv.reports.page import Page
from flaplog import CHANNELS
from surrogates import Checkpoint

Series = Mapping[str, NDArray[Any]]
Traces = tuple[NDArray[Any], Series, Series]  # time, logged, flown with a model
_SHOWN = ("flap_left", "twist_left", "cz_total", "vertical_velocity")


def demo_page(
    result: dict[str, Any],
    flight: Any,
    models: Mapping[str, Checkpoint],
    surrogate: Traces,
    tracking: Traces,
) -> Page:
    page, speed = Page("flapenv: fly, log, learn, plug back in"), result["step_us"]
    page.text(
        f"The {flight.attrs['vehicle']['name']} flew {result['episodes']:,} episodes, logged in "
        f"{result['collect_seconds']:.1f} s. A forward and an inverse TCN then trained for "
        f"{result['training_seconds']:g} s each. All below is on {result['test_episodes']} test "
        "episodes that neither has seen. Plots show the first of them, not the best."
    )
    page.heading("A flight")
    page.figure(_flight(flight), "The servos make the wings lag their commands.")
    page.heading("Predictions")
    page.figure(_forecasts(flight, models), "Each forecast starts from the rows before its dot.")
    page.heading("Surrogate against physics")
    page.text(
        "The forward model is the env's dynamics, under the same commands. In this batch a "
        f"vehicle's step takes {speed['surrogate']:.2g} µs with it, and {speed['physics']:.2g} "
        "µs with the blade elements: a surrogate pays only where truth is costlier, or unknown."
    )
    page.figure(_beside(surrogate, _SHOWN[2:], "physics", "surrogate"), "Two test episodes.")
    _scores(page, result["surrogate"], _SHOWN[2:])
    page.heading("Controller tracking")
    page.text(
        "The inverse model is fed the response of a wanted flight, and its forecast of the wing "
        "angles is flown in the physics. It has no feedback, so errors in velocity build up."
    )
    page.figure(_beside(tracking, _SHOWN, "wanted", "flown"), "Two test episodes.")
    _scores(page, result["controller"], _SHOWN)
    return page


def _label(name: str) -> str:
    units = CHANNELS[name].units
    return name if units == "1" else f"{name}\n({units})"


def _scores(page: Page, errors: dict[str, dict[str, float]], names: tuple[str, ...]) -> None:
    rows = ([_label(name), errors[name]["r2"], errors[name]["rms"]] for name in names)
    page.table(["from the second wingbeat on", "R²", "RMS error"], rows)


def _flight(flight: Any) -> Figure:
    names = (*_SHOWN, "position_z")
    figure = Figure(figsize=(10, 7.5), layout="constrained")
    panels = figure.subplots(len(names), sharex=True)
    for axes, name in zip(panels, names, strict=True):
        axes.plot(flight["time"], flight[name], label="realized")
        if f"{name}_command" in flight:
            axes.plot(flight["time"], flight[f"{name}_command"], "k:", lw=1, label="commanded")
        axes.set_ylabel(_label(name))
    panels[-1].set_xlabel("time (s)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def _forecasts(flight: Any, models: Mapping[str, Checkpoint]) -> Figure:
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    panels, time = figure.subplots(2, 2, sharex=True), flight["time"].values
    for column, (task, model) in zip(panels.T, models.items(), strict=True):
        inputs = np.column_stack([flight[name] for name in model.inputs])
        ends = range(model.window, int(flight["length"]) - model.horizon + 1, model.horizon + 4)
        forecasts = model.predict([inputs[end - model.window : end] for end in ends])
        for axes, name in zip(column, model.targets[-2:], strict=True):
            axes.plot(time[model.window :], flight[name][model.window :], "0.6", label="logged")
            for end, forecast in zip(ends, forecasts[..., model.targets.index(name)], strict=True):
                axes.plot(
                    time[end : end + model.horizon],
                    forecast,
                    "C1.-",
                    markevery=[0],
                    label="forecast",
                )
            axes.set_ylabel(_label(name))
        column[0].set_title(f"{task} model")
        column[1].set_xlabel("time (s)")
    figure.legend(
        panels[0, 0].lines[:2], ("logged", "forecast"), loc="outside upper center", ncols=2
    )
    return figure


def _beside(traces: Traces, names: tuple[str, ...], truth: str, model: str) -> Figure:
    time, logged, flown = traces
    figure = Figure(figsize=(10, 0.8 + 1.6 * len(names)), layout="constrained")
    count = min(2, len(logged[names[0]]))
    panels = figure.subplots(len(names), count, sharex=True, sharey="row", squeeze=False)
    for line, name in zip(panels, names, strict=True):
        for episode, axes in enumerate(line):
            axes.plot(time, logged[name][episode], "0.6", lw=2.5)
            axes.plot(time, flown[name][episode], "C1", lw=1)
        line[0].set_ylabel(_label(name))
    figure.supxlabel("time (s)", fontsize="medium")
    figure.legend(panels[0, 0].lines, (truth, model), loc="outside upper center", ncols=2)
    return figure
