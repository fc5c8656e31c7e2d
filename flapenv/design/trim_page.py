"""The page that `flapenv trim --out` leaves."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from flapenv.arrays import Floats
from flapenv.cad.show import show
from flapenv.design.trim_words import comparison, loads_name, sentences
from flapenv.engine.trim import Mode, SteadyFlight, Trim
from flapenv.engine.trim.beat import PITCH
from flapenv.reports.page import Page

_MARKERS = {"longitudinal": "o", "lateral": "s", "coupled": "D"}
_DASHES = ("-", "--", ":", "-.")  # for each ten joints, which is all the colours
_PREFIXES = ((1.0, ""), (1e-3, "m"), (1e-6, "µ"), (1e-9, "n"))
_BESIDE = "0.6"  # the grey of the blade elements' answer


def page(flight: SteadyFlight, beside: Trim | None, result: dict[str, Any]) -> Page:
    """The page of a flight and its command's result, `beside` that of the blade elements."""
    report = Page(f"Trim of {flight.vehicle.name}")
    drawing = show(flight.vehicle, angles=flight.series["angle"])
    report.figure("vehicle", drawing, "The vehicle, on the stroke that was found.")
    for sentence in sentences(result):
        report.text(sentence)
    if "blade_elements" in result:
        report.heading("Beside the blade elements")
        report.table(*comparison(result))
    if beside is not None and not flight.gliding:
        caption = "One wingbeat of each answer, on its own stroke."
        report.figure("loads", _loads(flight, beside, loads_name(result)), caption)
    report.heading("Controls" if flight.gliding else "Stroke")
    if not flight.gliding:
        caption = "One wingbeat. Where both sides do the same, the left is drawn."
        report.figure("stroke", _stroke(flight), caption)
    actions = zip(result["action_names"], flight.action.round(4), strict=True)
    report.table(["action", "from -1 to 1"], actions)
    if isinstance(flight, Trim) and flight.modes is not None:
        report.heading("Modes")
        caption = "A mode grows if it lies outside the circle, or right of the axis."
        report.figure("modes", _modes(flight.modes, beside.modes if beside else None), caption)
        header = ["motion", "kind", "factor in a beat", "growth rate (1/s)", "frequency (Hz)"]
        rows = [
            (m.motion, m.kind, abs(m.multiplier), m.eigenvalue.real, m.eigenvalue.imag / math.tau)
            for m in flight.modes
        ]
        report.table(header, rows)
    return report


def _loads(flight: SteadyFlight, beside: Trim, name: str) -> Figure:
    figure = Figure((9, 3.6), layout="constrained")
    lift, power = figure.subplots(1, 2, sharex=True)
    force, force_unit = _prefix(flight.series["force"])
    watts, power_unit = _prefix(flight.series["aerodynamic_power"])
    phase = np.linspace(0, 1, len(flight.orbit), endpoint=False)
    label = name.replace("$", r"\$")  # or Matplotlib would read it as mathematics
    for each, look in (
        (flight, {"label": f" {label}"}),  # a label that starts with _ would be left out
        (beside, {"label": "blade elements", "color": _BESIDE, "linestyle": "--"}),
    ):
        lift.plot(phase, each.series["force"][:, 2] / force, **look)
        power.plot(phase, each.series["aerodynamic_power"] / watts, **look)
    lift.set(xlabel="share of the beat", ylabel=f"upward force on the wings ({force_unit}N)")
    power.set(xlabel="share of the beat", ylabel=f"power into the air ({power_unit}W)")
    _legend_above(figure, lift)
    return figure


def _stroke(flight: SteadyFlight) -> Figure:
    figure = Figure((9, 7.5), layout="constrained")
    (angles, torques), (forces, body) = figure.subplots(2, 2, sharex=True)
    series, topology = flight.series, flight.vehicle.tree.topology
    time = np.linspace(0, 1e3 / flight.stroke["frequency"], len(flight.orbit), endpoint=False)
    moment, moment_unit = _prefix(series["torque"])
    force, force_unit = _prefix(series["force"])
    shown = [
        k
        for k, joint in enumerate(topology.joints)
        if not (flight.mirrored and joint.name.endswith("_right"))
    ]
    for place, k in enumerate(shown):
        name = topology.joints[k].name
        look = {"label": name, "color": f"C{place}", "linestyle": _DASHES[place // 10 % 4]}
        if k not in topology.cranks:
            angles.plot(time, np.degrees(series["angle"][:, k]), **look)
        if k in topology.drives:
            torques.plot(time, series["torque"][:, topology.drives.index(k)] / moment, **look)
    for part, axis, dashes in zip(series["force"].T, "xyz", ("--", "-.", "-"), strict=True):
        forces.plot(time, part / force, dashes, color="0.2", label=axis.replace("z", "z (up)"))
    forces.axhline(flight.vehicle.weight / force, color="grey", linestyle=":", label="weight")
    body.plot(time, -np.degrees(flight.orbit[:, PITCH]).round(4), color="0.2", label="pitch")
    body.ticklabel_format(axis="y", useOffset=False)
    angles.set(ylabel="joint angle (degrees)")
    torques.set(ylabel=f"drive torque ({moment_unit}N m)")
    forces.set(ylabel=f"force of the air on the wings ({force_unit}N)", xlabel="time (ms)")
    body.set(ylabel="body pitch, nose up (degrees)", xlabel="time (ms)")
    joints = {line.get_label(): line for line in (*angles.lines, *torques.lines)}
    figure.legend(joints.values(), joints, loc="outside upper center", ncols=5, frameon=False)
    forces.legend(ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1), fontsize=8, frameon=False)
    return figure


def _prefix(values: Floats) -> tuple[float, str]:
    """The size of a unit in which the largest is at least 0.1, and its prefix."""
    peak = np.abs(values).max(initial=0)
    return next(((size, prefix) for size, prefix in _PREFIXES if peak >= 0.1 * size), _PREFIXES[0])


def _modes(own: Sequence[Mode], beside: Sequence[Mode] | None) -> Figure:
    figure = Figure((9, 4.3), layout="constrained")
    beat, rates = figure.subplots(1, 2)
    beat.add_patch(Circle((0, 0), 1, fill=False, color="grey", linewidth=0.8))
    rates.axvline(0, color="grey", linewidth=0.8, label="_neutral")
    groups = [
        ([mode for mode in own if mode.motion == motion], marker, {"label": motion})
        for motion, marker in _MARKERS.items()
    ]
    if beside is not None:
        groups.append((list(beside), "x", {"label": "blade elements", "color": _BESIDE}))
    for modes, marker, look in groups:
        found = [(mode.multiplier, mode.eigenvalue) for mode in modes]
        found += [(factor.conjugate(), rate.conjugate()) for factor, rate in found if rate.imag]
        if found:
            factors, roots = np.transpose(found)
            beat.plot(factors.real, factors.imag, marker, mfc="none", mew=1.5, **look)
            rates.plot(roots.real, roots.imag / math.tau, marker, mfc="none", mew=1.5, **look)
    beat.set(aspect="equal", xlabel="factor in a beat, real part")
    beat.set(ylabel="factor in a beat, imaginary part")
    rates.set(xlabel="growth rate (1/s)", ylabel="frequency (Hz)")
    _legend_above(figure, rates)
    return figure


def _legend_above(figure: Figure, axes: Axes) -> None:
    entries = axes.get_legend_handles_labels()
    figure.legend(*entries, loc="outside upper center", ncols=4, frameon=False)
