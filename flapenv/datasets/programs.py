"""Open-loop wing commands for data collection: steady strokes, chirps and sudden changes."""

import numpy as np
from numpy.typing import NDArray

from flapenv.arrays import Floats
from flapenv.kernels import streams
from flapenv.vehicles.topology import Topology, mirror_halves
from flapenv.vehicles.vehicle import Vehicle

KINDS = ("steady", "chirp", "changes")
# Our choices, as shares of the stroke's authority.
REACH = 0.7
ASYMMETRY = 0.15


def stroke_program(
    vehicle: Vehicle, time: Floats, seeds: NDArray[np.int64], asymmetric: bool
) -> Floats:
    """(episodes, rows, drives) angles in radians, each episode a function of its seed alone.

    Every stroke grows out of the nominal one over half a beat, since the wings start settled.
    """
    stroke, beats = vehicle.stroke, time * vehicle.stroke.frequency
    mirror = vehicle.tree.topology.mirror_actions("wingbeat")
    alike, opposed = (mirror_halves(mirror, sign) for sign in (1, -1))
    chirped = _quickening(vehicle.tree.topology, alike)
    actions = np.stack(
        [_actions(int(seed), beats, alike, opposed * asymmetric, chirped) for seed in seeds]
    )
    pace = 1 + stroke.authority.frequency * vehicle.tree.topology.pace(np.moveaxis(actions, -1, 0))
    pace = np.broadcast_to(pace, actions.shape[:2])
    phase = np.pi / 2 + 2 * np.pi * np.cumsum(pace * np.diff(beats, prepend=0), axis=1)
    return vehicle.tree.stroke_commands(actions, phase)


def _quickening(topology: Topology, alike: Floats) -> Floats:
    """Which of these actions does most to the frequency, or to the throttle of a crank."""
    paces = [name.startswith(("frequency", "throttle")) for name in topology.setting_names]
    return np.asarray(alike[np.abs(alike @ (paces @ topology.mixer())).argmax()])


def _actions(seed: int, beats: Floats, alike: Floats, opposed: Floats, chirped: Floats) -> Floats:
    """(rows, actions): the course of a "wingbeat" action. A chirp moves it along `chirped`."""
    random = np.random.default_rng([seed, streams.PROGRAM])
    kind = KINDS[random.integers(len(KINDS))]
    changes = int(random.integers(1, 4)) if kind == "changes" else 0
    levels = random.uniform(-REACH, REACH, (1 + changes, len(alike)))
    begins = np.sort([0, *random.uniform(0.1 * beats[-1], 0.9 * beats[-1], changes)])
    lengths = np.array([0.5, *random.uniform(0.25, 1.5, changes)])
    final_pace = random.uniform(-1, 1)
    sides = random.uniform(-ASYMMETRY, ASYMMETRY, (1 + changes, len(opposed)))
    levels = levels @ alike + sides @ opposed
    progress = np.clip((beats - begins[:, None]) / lengths[:, None], 0, 1)
    rises = levels.copy()
    rises[1:] -= levels[:-1]
    course: Floats = rises.T @ (progress**2 * (3 - 2 * progress))
    if kind == "chirp":
        first_pace = levels[0] @ chirped / (chirped @ chirped)
        course += np.outer(chirped, (final_pace - first_pace) * beats / beats[-1])
    return course.T
