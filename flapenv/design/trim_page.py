"""The page that `flapenv trim --out` leaves."""

import math

import numpy as np
from matplotlib.figure import Figure

from flapenv.engine.trim import Trim
from flapenv.engine.trim.beat import PITCH
from flapenv.reports.page import Page

_MARKERS = {"longitudinal": "o", "lateral": "s", "coupled": "D"}


def page(flight: Trim, sentences: list[str]) -> Page:
    report = Page(f"Trim of {flight.vehicle.name}")
    for sentence in sentences:
        report.text(sentence)
    report.heading("Stroke")
    report.figure(_stroke(flight), "One wingbeat. Where both sides do the same, the left is drawn.")
    report.table(
        ["action", "from -1 to 1"],
        zip(flight.linear.action_names, flight.action.round(4), strict=True),
    )
    report.heading("Modes")
    report.figure(
        _modes(flight), "A mode grows if it lies outside the circle, or right of the axis."
    )
    report.table(
        ["motion", "kind", "factor in a beat", "growth rate (1/s)", "frequency (Hz)"],
        [
            (m.motion, m.kind, abs(m.multiplier), m.eigenvalue.real, m.eigenvalue.imag / math.tau)
            for m in flight.modes
        ],
    )
    return report


def _stroke(flight: Trim) -> Figure:
    figure, series, form = (
        Figure((9, 7.5), layout="constrained"),
        flight.series,
        flight.vehicle.tree.form,
    )
    (angles, torques), (forces, body) = figure.subplots(2, 2, sharex=True)
    time = np.linspace(0, 1e3 * flight.linear.dt, len(flight.orbit), endpoint=False)
    mirrored = flight.vehicle.tree.symmetric and not flight.turn_rate
    for k, joint in enumerate(form.joints):
        if mirrored and joint.name.endswith("_right"):
            continue
        if k not in form.cranks:
            angles.plot(time, np.degrees(series["angle"][:, k]), label=joint.name)
        if k in form.drives:
            torques.plot(time, series["torque"][:, form.drives.index(k)], label=joint.name)
    for force, axis in zip(series["force"].T, ("x", "y", "z (up)"), strict=True):
        forces.plot(time, force, label=axis)
    forces.axhline(flight.vehicle.weight, color="grey", linestyle=":", label="weight")
    body.plot(time, -np.degrees(flight.orbit[:, PITCH]).round(4))
    angles.set(ylabel="joint angle (degrees)")
    torques.set(ylabel="drive torque (N m)")
    forces.set(ylabel="force of the air on the wings (N)", xlabel="time (ms)")
    body.set(ylabel="body pitch, nose up (degrees)", xlabel="time (ms)")
    for axes in (angles, torques, forces):
        axes.legend(fontsize="small", ncols=3, loc="lower left", bbox_to_anchor=(0, 1))
    return figure


def _modes(flight: Trim) -> Figure:
    figure = Figure((9, 4), layout="constrained")
    beat, rates = figure.subplots(1, 2)
    circle = np.exp(1j * np.linspace(0, math.tau, 200))
    beat.plot(circle.real, circle.imag, color="grey", linewidth=0.8)
    rates.axvline(0, color="grey", linewidth=0.8)
    for motion, marker in _MARKERS.items():
        found = np.array([(m.multiplier, m.eigenvalue) for m in flight.modes if m.motion == motion])
        if len(found):
            for axes, values in zip((beat, rates), np.vstack([found, found.conj()]).T, strict=True):
                axes.plot(values.real, values.imag, marker, label=motion)
    beat.set(aspect="equal", xlabel="multiplier of a beat, real part", ylabel="imaginary part")
    rates.set(xlabel="growth rate (1/s)", ylabel="frequency (rad/s)")
    rates.legend(fontsize="small")
    return figure
