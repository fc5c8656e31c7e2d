"""How finely a wingbeat is sampled, and a finer sampling of a recorded motion."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from flapenv.aero.protocol import Floats, Motion

# Samples a beat. On 14 strokes of the ornithopter's wing, mean lift was up to 2.2% from the
# default's at 32, and 11% at 12.
DEFAULT, ENOUGH = 48, 36
FEWEST = 10.5  # for a spline's ends to be right. The harmonics of a stroke at 12 count as 11.
STILL = math.radians(0.5)  # wobble smaller than this is noise, or too small to move the mean


def samples_per_beat(record: Motion, time: Floats) -> float:
    """Of the sinusoid that bends as sharply for its size as the wings' motion does."""
    if len(time) < 4:
        return math.inf
    lengths = np.array([wing.length for wing in record.wings])[:, None]
    hinges = (record.hinge_position / lengths).reshape(len(time), -1)
    line = np.vander(time - time.mean(), 2)
    hinges = hinges - line @ np.linalg.lstsq(line, hinges)[0]  # steady travel is no beat
    pose = np.hstack([record.wing_axes.reshape(len(time), -1), hinges])
    steps = np.diff(time)[:, None]
    bend = np.diff(np.diff(pose, axis=0) / steps, axis=0) * 2 / (1 / steps[1:] + 1 / steps[:-1])
    size = pose.var(axis=0).sum() + len(lengths) * STILL**2
    ratio = ((bend**2).sum(axis=1).mean() / size) ** 0.25
    found = math.pi / math.asin(min(ratio / 2, 1)) if ratio else math.inf
    return found if 0.9 * found <= len(time) else math.inf  # part of a beat tells nothing


def substeps(record: Motion, time: Floats) -> int:
    """How many steps each sample needs."""
    found = samples_per_beat(record, time)
    if found < FEWEST:
        raise ValueError(
            f"the motion is as coarse as a sinusoid of {found:.2g} samples a wingbeat: give the "
            "vortex lattice at least 12, and more for a wide or sharp stroke"
        )
    return 1 if found >= ENOUGH else round(DEFAULT / found + 0.4)


def even_end(record: Motion, time: Floats) -> Motion:
    """The motion with its last rates carried on from those before them.

    A one-sided difference errs unlike a central one, and the added mass turns the step between
    the two errors into a jump of up to a tenth of the peak load.
    """
    if len(time) < 8:
        return record
    before = (time[-4:-1] - time[-1]) / (time[-1] - time[-2])
    weights = np.linalg.inv(np.vander(before))[-1]  # a parabola's value at the last time
    changes: dict[str, Any] = {}
    for name, rates in vars(record).items():
        if name.endswith("_velocity"):
            last = rates[-2] + np.tensordot(weights, rates[-4:-1] - rates[-2], 1)
            changes[name] = np.concatenate([rates[:-1], last[None]])
    return replace(record, **changes)


def refine(record: Motion, time: Floats, parts: int) -> tuple[Motion, Floats]:
    """The motion with each step cut into equal parts, on splines through the poses."""
    from scipy.interpolate import make_interp_spline  # slow to import

    fine = np.interp(np.arange((len(time) - 1) * parts + 1) / parts, np.arange(len(time)), time)

    def spline(values: Any, degree: int = 5) -> Any:
        return make_interp_spline(time, values, degree)

    changes: dict[str, Any] = {
        "active": np.ones(len(fine), bool),
        "density": spline(record.density, 1)(fine),
        "wind": spline(record.wind, 1)(fine),  # a higher degree would ring after a step
    }
    for part, point in (("wing", "hinge"), ("surface", "surface"), ("body", "body")):
        turning, path = (spline(getattr(record, n)) for n in (f"{part}_axes", f"{point}_position"))
        u, _, v = np.linalg.svd(turning(fine))
        changes[f"{part}_axes"] = axes = u @ v
        changes[f"{part}_angular_velocity"] = np.cross(axes, turning(fine, 1)).sum(axis=-2) / 2
        changes[f"{point}_position"], changes[f"{point}_velocity"] = path(fine), path(fine, 1)
    held = np.arange(len(fine)) // parts
    return replace(record, blade_element=record.blade_element[held], **changes), fine
