"""The page that `flapenv trim --out` leaves."""

import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from flapenv.arrays import Floats
from flapenv.engine.trim import Trim
from flapenv.engine.trim.beat import PITCH
from flapenv.reports.page import Page

_MARKERS = {"longitudinal": "o", "lateral": "s", "coupled": "D"}
_DASHES = ("-", "--", ":", "-.")  # for each ten joints, which is all the colours
_PREFIXES = ((1.0, ""), (1e-3, "m"), (1e-6, "µ"), (1e-9, "n"))


def page(flight: Trim, sentences: list[str]) -> Page:
    report = Page(f"Trim of {flight.vehicle.name}")
    for sentence in sentences:
        report.text(sentence)
    report.heading("Stroke")
    caption = "One wingbeat. Where both sides do the same, the left is drawn."
    report.figure("stroke", _stroke(flight), caption)
    report.table(
        ["action", "from -1 to 1"],
        zip(flight.linear.action_names, flight.action.round(4), strict=True),
    )
    report.heading("Modes")
    caption = "A mode grows if it lies outside the circle, or right of the axis."
    report.figure("modes", _modes(flight), caption)
    report.table(
        ["motion", "kind", "factor in a beat", "growth rate (1/s)", "frequency (Hz)"],
        [
            (m.motion, m.kind, abs(m.multiplier), m.eigenvalue.real, m.eigenvalue.imag / math.tau)
            for m in flight.modes
        ],
    )
    return report


def _stroke(flight: Trim) -> Figure:
    figure, series = Figure((9, 7.5), layout="constrained"), flight.series
    (angles, torques), (forces, body) = figure.subplots(2, 2, sharex=True)
    time = np.linspace(0, 1e3 * flight.linear.dt, len(flight.orbit), endpoint=False)
    tree = flight.vehicle.tree
    form, mirrored = tree.form, tree.symmetric and not flight.turn_rate
    (moment, moment_unit), (force, force_unit) = map(_prefix, (series["torque"], series["force"]))
    shown = [k for k, j in enumerate(form.joints) if not (mirrored and j.name.endswith("_right"))]
    for place, k in enumerate(shown):
        name = form.joints[k].name
        look = {"label": name, "color": f"C{place}", "linestyle": _DASHES[place // 10 % 4]}
        if k not in form.cranks:
            angles.plot(time, np.degrees(series["angle"][:, k]), **look)
        if k in form.drives:
            torques.plot(time, series["torque"][:, form.drives.index(k)] / moment, **look)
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


def _modes(flight: Trim) -> Figure:
    figure = Figure((9, 4.3), layout="constrained")
    beat, rates = figure.subplots(1, 2)
    beat.add_patch(Circle((0, 0), 1, fill=False, color="grey", linewidth=0.8))
    rates.axvline(0, color="grey", linewidth=0.8, label="_neutral")
    for motion, marker in _MARKERS.items():
        found = [(m.multiplier, m.eigenvalue) for m in flight.modes if m.motion == motion]
        found += [(factor.conjugate(), rate.conjugate()) for factor, rate in found if rate.imag]
        if found:
            (factors, roots), look = (
                np.transpose(found),
                {"label": motion, "mfc": "none", "mew": 1.5},
            )
            beat.plot(factors.real, factors.imag, marker, **look)
            rates.plot(roots.real, roots.imag / math.tau, marker, **look)
    beat.set(aspect="equal", xlabel="factor in a beat, real part")
    beat.set(ylabel="factor in a beat, imaginary part")
    rates.set(xlabel="growth rate (1/s)", ylabel="frequency (Hz)")
    figure.legend(
        *rates.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False
    )
    return figure
