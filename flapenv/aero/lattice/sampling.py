"""The steps that the lattice takes through a recorded motion."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from flapenv.aero.protocol import Motion
from flapenv.aero.sampling import ENOUGH, finer_times, refuse_coarse, samples_per_beat, spline
from flapenv.arrays import Reals

DEFAULT = 48  # samples a beat


def substeps(record: Motion, time: Reals) -> int:
    """How many steps each sample needs."""
    hinges = record.hinge_position / np.array([wing.length for wing in record.wings])[:, None]
    found = samples_per_beat(*(np.asarray(v, float) for v in (record.wing_axes, hinges, time)))
    refuse_coarse(found)
    return 1 if found >= ENOUGH else round(DEFAULT / found + 0.4)


def even_end(record: Motion, time: Reals) -> Motion:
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


def refine(record: Motion, time: Reals, parts: int) -> tuple[Motion, Reals]:
    """The motion with each step cut into equal parts, on splines through the poses."""
    given = time.astype(np.float64)
    fine, through = finer_times(given, parts), functools.partial(spline, given)
    changes: dict[str, Any] = {
        "active": np.ones(len(fine), bool),
        "density": through(record.density, 1)(fine),
        "wind": through(record.wind, 1)(fine),  # a higher degree would ring after a step
    }
    for part, point in (("wing", "hinge"), ("surface", "surface"), ("body", "body")):
        turning, path = (through(getattr(record, n)) for n in (f"{part}_axes", f"{point}_position"))
        u, _, v = np.linalg.svd(turning(fine))
        changes[f"{part}_axes"] = axes = u @ v
        changes[f"{part}_angular_velocity"] = np.cross(axes, turning(fine, 1)).sum(axis=-2) / 2
        changes[f"{point}_position"], changes[f"{point}_velocity"] = path(fine), path(fine, 1)
    held = np.arange(len(fine)) // parts
    return replace(record, blade_element=record.blade_element[held], **changes), fine
