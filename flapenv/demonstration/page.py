"""The demo's page."""

from typing import Any, NamedTuple

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from flapenv.demonstration import wording
from flapenv.demonstration.comparisons import REFERENCE, ClosedLoop, Overlay
from flapenv.demonstration.flow import FlowFlight
from flapenv.evaluation.feedback import gap, verdict
from flapenv.evaluation.plots import loads_plot
from flapenv.reports.page import Page
from flapenv.timing.page import curves
from flaplog import CHANNELS

Result = dict[str, Any]
Names = tuple[str, ...]
ENVS = 1024  # in the batch that is timed
_SHOWN = ("flap_left", "twist_left", "cz_total", "vertical_velocity")
_FORCES = ("force_x", "force_y", "force_z")
_MODELS = {
    "forward": ("a dynamics model", "the state and a command", "the next state and loads"),
    "control": ("a control model", "a wanted velocity and the readings", "the coming commands"),
    "inverse": ("FlapKAD's inverse model", "a history of the response", "wing angles"),
}


class Traces(NamedTuple):
    """The flights that the page plots."""

    flow: FlowFlight
    flight: xr.Dataset  # one episode of the dataset
    loop: ClosedLoop
    both: Overlay  # the inverse model on the dynamics model, against it in the physics
    replay: Overlay
    tracking: Overlay


def demo_page(result: Result, trained: dict[str, Result], timing: Result, traces: Traces) -> Page:
    page = Page("flapenv: fly, log, learn, close the loop")
    _introduce(page, result)
    _real_flow(page, result, traces.flow)
    _log_and_learn(page, result, trained, traces.flight)
    _closed_loop(page, result, trained["forward"], traces.loop)
    _delay(page, result, timing)
    _speed(page, result)
    _open_loop(page, result, traces)
    return page


def _introduce(page: Page, result: Result) -> None:
    page.text(
        "The air around a flapping wing is slow to compute, and a controller needs thousands of "
        "flights. So flapenv learns fast models that stand in for slow physics, which are called "
        "surrogates, and then tests whether they can be trusted. This page shows that on two "
        "robots, and all of it was computed in this run."
    )
    page.text(
        "The first is a robot hummingbird, which hovers in a Navier-Stokes solver beside a shipped "
        "surrogate of that solver. The second is an ornithopter, a bird-sized robot that flies "
        "forwards on the fast default physics. It must climb and sink at a wanted speed. This run "
        "logged its flights, learned a surrogate and a controller, flew the one on the other, and "
        "found how much delay that loop stands. The results were these."
    )
    for sentence in (wording.flow, wording.headline, wording.margins):
        page.text(sentence(result))


def _real_flow(page: Page, result: Result, flight: FlowFlight) -> None:
    figures = result["flow"]
    page.heading("1. Real flow, and a model of it")
    page.text(
        f"The hummingbird hovered for {figures['beats']} wingbeats in the flow solver, which took "
        f"{figures['seconds']:.0f} s. The default physics, called blade elements, is instant, but "
        "has only formulae for the vortices below. A load model is a surrogate that learns what "
        f"the solver adds to those formulae. The one here is {figures['model']}. It comes with "
        "flapenv, since recording the flights for a new one would take too long for a demo."
    )
    page.picture(
        flight.picture,
        "The wings and their vortices at the end of that flight. Blue vortices are sinking, and "
        "orange ones rising.",
    )
    forces = {
        which: {name: values for name, values in series.items() if name in _FORCES}
        for which, series in flight.loads.items()
    }
    about = (
        "that flight: the whole force in world axes. The truth is the solver, and the surrogate is "
        "the load model, which is given the same motion and has never seen this flight."
    )
    plot = loads_plot(forces, flight.beat_samples, about)
    page.figure("flow-loads", plot.figure, plot.caption)


def _log_and_learn(
    page: Page, result: Result, trained: dict[str, Result], flight: xr.Dataset
) -> None:
    page.heading("2. Fly and log")
    page.text(
        f"The {flight.attrs['vehicle']['name']} flew {result['episodes']:,} episodes of random "
        "strokes, as in the published FlapKAD dataset. It also flew "
        f"{result['explored_episodes']:,} that explore, with gusts, noise and crashes. Flying and "
        f"logging them took {result['collect_seconds']:.0f} s."
    )
    page.figure(
        "flight",
        _flight(flight),
        "One flight. The servos make the wings lag their commands. cz_total is the coefficient of "
        "the wings' vertical force.",
    )

    page.heading("3. Learn")
    page.text(
        "The dynamics model is the surrogate, and the control model is the controller. The third "
        "model is the FlapKAD paper's way from a wanted flight to commands, and is tried last."
    )
    page.table(
        ["folder", "model", "is given", "and gives", "parameters", "training (s)"],
        (
            [name, *_MODELS[name], each["parameters"], round(each["training"]["seconds"])]
            for name, each in trained.items()
        ),
    )


def _closed_loop(page: Page, result: Result, dynamics: Result, loop: ClosedLoop) -> None:
    page.heading("4. Close the loop with both")
    page.figure(
        "closed-loop",
        _beside(loop.traces, ("vertical_velocity", "cz_total", "flap_left"), *wording.PLACES),
        "This run's control model follows a vertical velocity, in the physics and on this run's "
        "dynamics model. All plots show the first new flights, not the best.",
    )
    page.text(
        "A surrogate is of use if controllers fare on it as they do in the physics. The return is "
        "the sum of a flight's rewards. Means leave out the flights that left what the surrogate "
        "has learned. The first row is this run's controller. The others are those by which every "
        'training judges its model, where "inverse" is the control model that comes with flapenv.'
    )
    own = result["closed_loop"] | {"controller": "this run's control model"}
    _agreement(page, [own, *dynamics["controllers"]])
    page.text(" ".join(line.strip() for line in verdict(result)))
    page.figure("each-seed", _each_flight(loop), "Each dot is a seed under this run's controller.")


def _delay(page: Page, result: Result, timing: Result) -> None:
    page.heading("5. How much delay does the loop stand?")
    page.text(
        "On a real robot, each command acts some time after the reading that it answers. The delay "
        "margin is the most delay that can be added to a loop with motion capture and a radio, "
        "while 90% of this run's controller's flights still pass."
    )
    page.text(f"{wording.margins(result)} The whole study is in timing/timing.html.")
    page.figure(
        "delay",
        curves(pd.DataFrame(timing["points"]), timing),
        f"The same {timing['seeds']} seeds at each delay. Diamonds are the margins, bars and bands "
        "are 95% intervals, and crosses are the study's own check of the surrogate in the physics.",
    )


def _speed(page: Page, result: Result) -> None:
    page.heading("6. Speed")
    page.text(
        f"These are microseconds for one vehicle's env step, in a batch of {ENVS:,} on one thread. "
        "A dynamics model is fastest where one call flies half a wingbeat. It costs no more when "
        "it stands in for the flow solver, which is far slower than this physics."
    )
    steps = {
        "FlapKAD-v0, one sample, on this run's model": result["step_us"],
        "FlapHover-v0, half a wingbeat, on hummingbird-dynamics": result["hover_step_us"],
    }
    page.table(
        ["env step", "physics (µs)", "surrogate (µs)", "times as fast as the physics"],
        ([name, *us.values(), us["physics"] / us["surrogate"]] for name, us in steps.items()),
    )


def _open_loop(page: Page, result: Result, traces: Traces) -> None:
    def show(name: str, flown: Overlay, scores: str, channels: Names, labels: Names) -> None:
        page.figure(name, _beside(flown, channels, *labels), "Two test episodes.")
        _scores(page, result[scores], channels)

    page.heading("7. Without feedback")
    page.text(
        f"The dynamics model is given the logged commands of {result['test_episodes']} test "
        "episodes, and flies them from their start alone, for as long as they stay in its range."
    )
    show("forward-model", traces.replay, "surrogate", _SHOWN[2:], wording.PLACES)
    page.text(
        "FlapKAD's inverse model is fed the response of a wanted flight, and its forecast of the "
        "wing angles is flown in the physics. It has no feedback, so errors in velocity build up."
    )
    show("inverse-model", traces.tracking, "controller", _SHOWN, ("wanted", "flown"))
    page.text(
        "Here those two fly together, with no physics between them: the inverse model gives the "
        "commands for a wanted flight, and the dynamics model answers. Beside them are the same "
        "commands in the physics."
    )
    show("both-models", traces.both, "both", _SHOWN[2:], wording.PLACES)


def _agreement(page: Page, rows: list[Result]) -> None:
    def figures(row: Result, name: str) -> list[Any]:
        share = gap(row, name)
        return [row["truth"][name], row["surrogate"][name], share and f"{share:+.1%}"]

    header = ["controller", "return in physics", "on surrogate", "gap"]
    header += ["RMS error in physics (m/s)", "on surrogate (m/s)", "gap", "out of range"]
    lines = []
    for row in rows:
        left = f"{row['out_of_range']} of {row['flights']}"
        lines.append([row["controller"], *figures(row, "return"), *figures(row, "rms_error"), left])
    page.table(header, lines)


def _label(name: str) -> str:
    units = CHANNELS[name].units
    return f"{name}\n({'coefficient' if units == '1' else units})"


def _scores(page: Page, errors: dict[str, dict[str, float]], names: Names) -> None:
    rows = ([_label(name), errors[name]["r2"], errors[name]["rms"]] for name in names)
    page.table(["from the second wingbeat on", "R²", "RMS error"], rows)


def _flight(flight: xr.Dataset) -> Figure:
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


def _each_flight(loop: ClosedLoop) -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    known = ~loop.surrogate.unknown
    labels = {"return": "return {}", "rms_error": "RMS error {} (m/s)"}
    for axes, (name, label) in zip(figure.subplots(1, 2), labels.items(), strict=True):
        true = loop.physics.figures[name]
        axes.plot([true.min(), true.max()], [true.min(), true.max()], "0.6", label="equal")
        axes.plot(true[known], loop.surrogate.figures[name][known], "C1.", label="a seed")
        axes.set(xlabel=label.format("in the physics"), ylabel=label.format("on the surrogate"))
        axes.legend()
    return figure


def _beside(traces: Overlay, names: Names, truth: str, model: str) -> Figure:
    figure = Figure(figsize=(10, 0.8 + 1.6 * len(names)), layout="constrained")
    count = min(2, len(traces.scored))
    time = traces.time
    panels = figure.subplots(len(names), count, sharex=True, sharey="row", squeeze=False)
    for line, name in zip(panels, names, strict=True):
        for episode, axes in enumerate(line):
            axes.plot(time, traces.true[name][episode], "0.6", lw=2.5, label=truth)
            axes.plot(time, traces.flown[name][episode], "C1", lw=1, label=model)
            if name == "vertical_velocity" and REFERENCE in traces.true:
                axes.plot(time, traces.true[REFERENCE][episode], "k:", label="wanted")
        line[0].set_ylabel(_label(name))
    for axes in panels[-1]:
        axes.set_xlabel("time (s)")
    figure.align_ylabels()
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure
